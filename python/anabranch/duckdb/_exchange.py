"""An exchange that stays open, and answers one batch at a time."""

from __future__ import annotations

import atexit
import queue
import threading
import time
from collections.abc import Iterator, Mapping

import pyarrow as pa

from .._connection import Connection
from .._input import Input

# DuckDB never says that a query is over. This is well below the time that a stopping server waits.
_IDLE_SECONDS = 5.0
_open: set[Exchange] = set()


class Exchange:
    """One thread has it at a time, and its maker is the first. If nobody takes it for a while, it ends."""

    def __init__(self, connection: Connection, call: Mapping[str, object], schema: pa.Schema) -> None:
        self.rows_sent = 0
        self._outbox: queue.SimpleQueue[pa.RecordBatch | None] = queue.SimpleQueue()
        self._taken = threading.Lock()
        self._taken.acquire()
        self._idle_since = time.monotonic()
        try:
            reader = connection.exchange({"call": call}, Input(self._input(), schema=schema))
        except BaseException:
            self.end()
            raise
        self.schema, self._stream = reader.schema, reader._detach()
        _open.add(self)

    def _input(self) -> Iterator[pa.RecordBatch]:
        try:
            while (batch := self._next_batch()) is not None:
                yield batch
        finally:
            _open.discard(self)

    def _next_batch(self) -> pa.RecordBatch | None:
        while True:
            try:
                return self._outbox.get(timeout=1)
            except queue.Empty:
                # The sender takes the exchange for good, so that nobody sends after the end.
                if time.monotonic() - self._idle_since > _IDLE_SECONDS and self.take():
                    return None

    def take(self) -> bool:
        return self._taken.acquire(blocking=False)

    def put_back(self) -> None:
        self._idle_since = time.monotonic()
        self._taken.release()

    @property
    def has_failed(self) -> bool:
        return self._stream.has_failed

    def answer(self, batch: pa.RecordBatch) -> pa.Table:
        """Sends a batch, and waits for every page of its answer."""
        self.rows_sent += batch.num_rows
        self._outbox.put(batch)
        return pa.Table.from_batches(iter(lambda: self._stream.take(self.rows_sent), None), self.schema)

    def end(self) -> None:
        self._outbox.put(None)

    def cancel(self) -> None:
        self._stream.close()
        self.end()


@atexit.register
def _cancel_all() -> None:
    """Wakes the senders, which the streams then wait for."""
    for exchange in _open.copy():
        exchange.cancel()
