"""The caller's end of a stream."""

from __future__ import annotations

import importlib
import threading
import weakref
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ._export import pandas_frame, polars_frame
from ._jobs import RowCounts
from ._progress import showing

if TYPE_CHECKING:
    from ._stream import Stream

_READ_TWICE = "this reader has been read from; keep the table from read_all() to use it twice"


class Reader:
    """The output of a call, as it arrives. It is whole only if reading it ends without an exception.

    Iterate over its record batches, call `read_all`, or hand it to anything that takes `__arrow_c_stream__`.
    It can be read once, by one consumer. Closing or dropping it stops the work behind it.
    """

    def __init__(self, stream: Stream, progress: bool | None = False) -> None:
        self._stream = stream
        self._progress = progress
        self._consumer: object = None
        self._claiming = threading.Lock()
        self._stop = weakref.finalize(self, stream.close)
        try:
            self._schema = stream.wait_for_schema()
        except BaseException:
            self.close()
            raise

    @property
    def schema(self) -> pa.Schema:
        """The schema of the output."""
        return self._schema

    @property
    def counts(self) -> RowCounts:
        """How many input rows are answered so far, and how many failed, were retried or were reused."""
        tally = self._stream.tally
        return replace(tally.counts, answered=tally.done)

    def __iter__(self) -> Reader:
        return self

    def __next__(self) -> pa.RecordBatch:
        return self._next_for(self._stream)

    def _next_for(self, consumer: object) -> pa.RecordBatch:
        """The first to read gets every batch. Two that shared them would each take a part for the whole."""
        with self._claiming:
            if self._consumer is None:
                self._consumer = consumer
        if self._consumer is not consumer:
            raise ValueError(_READ_TWICE)
        batch = self._stream.take()
        if batch is None:
            raise StopIteration
        return batch

    def read_all(self) -> pa.Table:
        """Waits for the batches that have not been read yet."""
        try:
            with showing([self._stream.tally], self._progress):
                return pa.Table.from_batches(list(self), self._schema)
        except BaseException:
            self.close()
            raise

    def to_pandas(self) -> Any:
        """`read_all`, as a pandas frame. Its columns have Arrow dtypes, so no value changes."""
        # The import comes first, so that the output is still there if it fails.
        return pandas_frame(importlib.import_module("pandas"), self.read_all())

    def to_polars(self) -> Any:
        """`read_all`, as a Polars frame. A column that Polars cannot hold unchanged raises `ValueError`."""
        return polars_frame(importlib.import_module("polars"), self.read_all())

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Hands the batches to another library."""
        batches: Any = pa.RecordBatchReader.from_batches(self._schema, self._hand_over())
        return batches.__arrow_c_stream__(requested_schema)

    def _hand_over(self) -> Iterator[pa.RecordBatch]:
        """The batches, for a new consumer. Only reading claims them, since DuckDB asks more than once."""
        if self._consumer is not None:
            raise ValueError(_READ_TWICE)
        consumer = object()
        # Unlike a generator, this does not look finished after it has raised.
        return iter(lambda: self._next_for(consumer), None)

    def _detach(self) -> Stream:
        """Gives up the stream, which no longer stops when this reader is dropped."""
        self._stop.detach()
        return self._stream

    def close(self) -> None:
        """Cancels the call, unless it is over. Input that is still being sent does not count as ended."""
        self._stop()

    def __enter__(self) -> Reader:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<anabranch.Reader of {self._schema.names}>"
