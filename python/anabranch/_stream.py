"""One Flight stream, driven by threads of its own.

A thread that waits inside gRPC cannot be interrupted, so the caller's thread waits only on a condition. One
thread receives, and another sends, because a server takes no input while its output is unread.
"""

from __future__ import annotations

import atexit
import json
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import flight

from ._beside import Beside
from ._errors import Error, translated
from ._input import Input
from ._jobs import parse_counts
from ._progress import Tally

_READ_AHEAD = 2
# The server holds back a sender by the bytes that it gets, which say nothing of the columns that are kept.
_KEPT_BYTES, _KEPT_BATCHES = 32 << 20, 4
_LEVELS = {"error": logging.ERROR, "warn": logging.WARNING, "info": logging.INFO}
_log = logging.getLogger("anabranch")
_threads: dict[threading.Thread, Stream] = {}


class Stream:
    """What the threads share. It never refers to its `Reader`, so that one can be dropped."""

    def __init__(self, tally: Tally) -> None:
        self.tally = tally
        self._changed = threading.Condition()
        self._schema: pa.Schema | None = None
        self._batches: deque[pa.RecordBatch] = deque()
        self._is_complete = False
        self._error: BaseException | None = None
        self._replies: flight.FlightStreamReader | None = None

    def start(self, work: Callable[[], None]) -> None:
        """Runs `work` on a thread. If it fails, so does the stream."""

        def run() -> None:
            _threads[thread] = self
            try:
                work()
            except BaseException as error:
                self._fail(error)
            finally:
                del _threads[thread]

        thread = threading.Thread(target=run, name="anabranch", daemon=True)
        thread.start()

    def receive(
        self,
        replies: flight.FlightStreamReader,
        on_schema: Callable[[pa.Schema], pa.Schema] = lambda schema: schema,
        on_reply: Callable[[Any, Any], Iterable[pa.RecordBatch | None]] = lambda _, batch: [batch],
    ) -> None:
        """The two callbacks turn the server's schema and batches into the caller's."""
        with self._changed:
            self._replies = replies
            if self._error is not None:
                replies.cancel()
        try:
            schema = replies.schema
            with self._failing():
                schema = on_schema(schema)
            with self._changed:
                self._schema = schema
                self._changed.notify_all()
            for chunk in replies:
                reply = json.loads(chunk.app_metadata.to_pybytes()) if chunk.app_metadata else {}
                if "counts" in reply:
                    self.tally.counts = parse_counts(reply["counts"])
                for line in reply.get("logs", []):
                    _log.log(_LEVELS.get(line["level"], logging.DEBUG), "%r", line["message"])
                with self._failing():
                    for batch in on_reply(reply, chunk.data):
                        if batch is not None and batch.num_rows and not self._put(batch):
                            break
        finally:
            # A reader that is kept must not keep the connection.
            with self._changed:
                replies.cancel()
                self._replies = None

    @contextmanager
    def _failing(self) -> Iterator[None]:
        """Records an error before the cancel that follows it, which the sender would report in its place."""
        try:
            yield
        except Exception as error:
            self._fail(error)
            raise

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        """Waits for something that `wake` or the schema's arrival announces, or for a failure."""
        with self._changed:
            self._changed.wait_for(lambda: self._error is not None or is_ready())

    def wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _put(self, batch: pa.RecordBatch) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._error is not None or len(self._batches) < _READ_AHEAD)
            if self._error is None:
                self._batches.append(batch)
                self.tally.given += batch.num_rows
                self._changed.notify_all()
            return self._error is None

    def complete(self) -> None:
        with self._changed:
            self._is_complete = True
            self._changed.notify_all()

    def _fail(self, error: BaseException) -> None:
        """The first error stands. A cancel, unlike a close, never looks like the end of the input."""
        with self._changed:
            if self._error is None and (self._batches or not self._is_complete):
                self._error = error
                self._batches.clear()
                if self._replies is not None:
                    self._replies.cancel()
                self._changed.notify_all()

    def close(self) -> None:
        self._fail(ValueError("the reader was closed before its end"))

    @property
    def has_failed(self) -> bool:
        return self._error is not None

    def wait_for_schema(self) -> pa.Schema:
        with self._changed:
            while self._schema is None:
                self._wait()
            return self._schema

    def take(self, input_rows: int | None = None) -> pa.RecordBatch | None:
        """The next batch, or None at the end. After a failure it raises every time.

        With `input_rows`, the end is that of the answer to so many rows, counted from the stream's start.
        """
        with self._changed:
            while not self._batches:
                is_at_end = self._is_complete if input_rows is None else self.tally.answered == input_rows
                if is_at_end and self._error is None:
                    return None
                self._wait()
            self._changed.notify_all()
            return self._batches.popleft()

    def _wait(self) -> None:
        if isinstance(self._error, StopIteration):
            raise RuntimeError("the input raised StopIteration") from self._error
        if self._error is not None:
            raise self._error
        self._changed.wait()


class _Sent(NamedTuple):
    """A batch that waits for its answer."""

    rows: int
    kept: pa.RecordBatch | None
    kept_bytes: int


class Exchange:
    """A call with input, which is ended by `end` and in no other way."""

    def __init__(self, stream: Stream, source: Input, *, commits: bool) -> None:
        self._stream = stream
        self._source = source
        self._writing = threading.Lock()
        self._is_closed = False
        self._has_ended = False
        self._awaits_commit = commits
        self._unanswered: deque[_Sent] = deque()
        self._answered_rows = 0
        # Each thread adds to one of these.
        self._bytes_kept = self._bytes_freed = 0
        self._beside: Beside | None = None

    def run(self, writer: flight.FlightStreamWriter, replies: flight.FlightStreamReader) -> None:
        """Receives on this thread, and sends on another."""
        try:
            self._stream.start(lambda: self._send(writer))
            self._stream.receive(replies, self._on_schema, self._on_reply)
            # When a write fails, pyarrow throws unread replies away, and the stream may still end well.
            if not self._has_ended or self._unanswered or self._awaits_commit:
                raise Error("bad_reply", "the call ended before all of its input was answered")
        finally:
            replies.cancel()
            with self._writing, suppress(Error), translated():
                self._is_closed = True
                writer.close()

    def _on_schema(self, schema: pa.Schema) -> pa.Schema:
        if self._source.keep is None or self._source.schema is None:
            return schema
        self._beside = Beside(self._source.keep, self._source.schema, schema)
        return self._beside.schema

    def _on_reply(self, reply: Any, batch: pa.RecordBatch | None) -> Iterator[pa.RecordBatch | None]:
        if reply.get("committed") or reply.get("final"):
            self._awaits_commit &= not reply.get("committed")
            if self._beside and batch is not None and batch.num_rows:
                raise Error("bad_reply", "the function gave rows that come from no input row")
            yield batch
            return
        if not self._unanswered:
            raise Error("bad_reply", "the server answered a batch that was not sent")
        sent = self._unanswered[0]
        if reply.get("more") and batch is not None and not batch.num_rows:
            return
        if self._beside and sent.kept is not None and batch is not None:
            yield from self._beside.join(sent.kept, self._answered_rows, batch)
        else:
            yield batch
        if not reply.get("more"):
            self._unanswered.popleft()
            self._answered_rows += sent.rows
            self._stream.tally.answered = self._answered_rows
            self._bytes_freed += sent.kept_bytes
            self._stream.wake()

    def _has_room(self) -> bool:
        """Nothing is sent before the join is known to work, because a function may have effects."""
        is_light = self._bytes_kept - self._bytes_freed < _KEPT_BYTES
        return self._beside is not None and (is_light or len(self._unanswered) < _KEPT_BATCHES)

    def _send(self, writer: flight.FlightStreamWriter) -> None:
        schema = self._source.sent_schema
        if schema is not None and not self._write(writer.begin, schema):
            return
        for batch, whole in self._source.pieces():
            sent = _Sent(batch.num_rows, None, 0)
            if self._source.keep:
                self._stream.wait_until(self._has_room)
                sent = _Sent(batch.num_rows, whole, whole.get_total_buffer_size())
                self._bytes_kept += sent.kept_bytes
            self._unanswered.append(sent)
            if not self._write(writer.write_batch, batch):
                return
        self._has_ended = True
        # No half-close follows. pyarrow sends one when the replies end, and two at once abort the process.
        self._write(writer.write_metadata, b'{"end": true}')

    def _write(self, write: Callable[[Any], object], message: object) -> bool:
        with self._writing, translated():
            if self._is_closed or self._stream.has_failed:
                return False
            write(message)
            return True


@atexit.register
def _stop_threads() -> None:
    """A thread that comes back from gRPC while Python shuts down can crash the process."""
    threads = _threads.copy()
    for stream in threads.values():
        stream.close()
    deadline = time.monotonic() + 1
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
