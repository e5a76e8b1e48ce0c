"""The messages between a server and its worker: three lengths, and then JSON, a blob and an Arrow stream."""

from __future__ import annotations

import json
import select
import socket
import struct
from typing import Any, NamedTuple

import pyarrow as pa

VERSION = 3
_LENGTHS = struct.Struct("<3Q")
_decode = json.JSONDecoder().raw_decode


class Message(NamedTuple):
    head: dict[str, Any]
    blob: Any = b""
    data: Any = b""


class Wire:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._read = open(connection.fileno(), "rb", 1 << 16, closefd=False).read  # noqa: SIM115
        self._arrivals = select.poll()
        self._arrivals.register(connection, select.POLLIN)

    def receive(self) -> Message | None:
        # A read that waits is also woken, for nothing, when the server takes the last reply.
        self._arrivals.poll()
        lengths = self._read(_LENGTHS.size)
        if len(lengths) < _LENGTHS.size:
            return None
        head, blob, data = map(self._read, _LENGTHS.unpack(lengths))
        return Message(_decode(head.decode())[0], blob, data)

    def send(self, message: Message) -> None:
        head = json.dumps(message.head).encode() if message.head else b"{}"
        lengths = _LENGTHS.pack(len(head), len(message.blob), len(message.data))
        self._connection.sendall(b"".join([lengths, head, message.blob, message.data]))


class Streams:
    """Reads or writes streams of one batch each.

    Opening a stream costs more than a small call does. So where the schema is that of the last one, and has
    no dictionary, only the batch is worked on.
    """

    def __init__(self) -> None:
        self._schema: Any = None
        self._start = b""

    def read(self, stream: bytes) -> Any:
        if self._schema is not None and stream.startswith(self._start):
            return pa.ipc.read_record_batch(pa.py_buffer(stream).slice(len(self._start)), self._schema)
        batch = read_batch(stream)
        self._learn(batch.schema, stream)
        return batch

    def write(self, batch: Any) -> Any:
        if self._schema is not None and batch.schema.equals(self._schema):
            return b"".join([self._start, batch.serialize()])
        stream = write_batch(batch)
        self._learn(batch.schema, stream)
        return stream

    def _learn(self, schema: Any, stream: Any) -> None:
        if sum(1 for _ in pa.ipc.MessageReader.open_stream(stream)) == 2:
            self._schema, self._start = (
                schema,
                bytes(stream[: 8 + int.from_bytes(bytes(stream[4:8]), "little")]),
            )


def read_batch(stream: bytes) -> Any:
    return pa.ipc.open_stream(stream).read_next_batch()


def write_batch(batch: Any) -> Any:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def row_of(arrays: list[Any]) -> Any:
    """A stream of arrays that have no names."""
    return write_batch(pa.RecordBatch.from_arrays(arrays, [""] * len(arrays)))
