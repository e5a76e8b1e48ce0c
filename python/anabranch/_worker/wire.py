"""The messages between a server and its worker: three lengths, and then JSON, a blob and an Arrow stream."""

from __future__ import annotations

import json
import socket
import struct
from typing import Any, NamedTuple

import pyarrow as pa

VERSION = 1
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

    def receive(self) -> Message | None:
        lengths = self._read(_LENGTHS.size)
        if len(lengths) < _LENGTHS.size:
            return None
        head, blob, data = map(self._read, _LENGTHS.unpack(lengths))
        return Message(_decode(head.decode())[0], blob, data)

    def send(self, message: Message) -> None:
        head = json.dumps(message.head).encode() if message.head else b"{}"
        lengths = _LENGTHS.pack(len(head), len(message.blob), len(message.data))
        self._connection.sendall(b"".join([lengths, head, message.blob, message.data]))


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
