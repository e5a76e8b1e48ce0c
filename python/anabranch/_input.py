"""From whatever a caller has to batches that fit in a message."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, product
from typing import Any, Protocol, TypeAlias

import pyarrow as pa

from ._beside import check_filters
from ._columns import Columns
from ._objects import whole_column
from ._reader import Reader
from ._retype import cast, with_views, without_views
from ._spent import read_whole

# Far below a server's default limit on a message, and enough to make the cost of each one small.
_BATCH_BYTES = 2 << 20


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: None = None) -> object: ...


Data: TypeAlias = ArrowStream | pa.Table | pa.RecordBatch | Iterable[pa.RecordBatch]
"""A table, a frame, anything with `__arrow_c_stream__`, or record batches."""
Partition: TypeAlias = Data | Callable[[], Data]
"""Data, or a function that returns all of it afresh for each attempt."""


class Input:
    """One reading of some data. It has no schema if it is an iterable with no batches."""

    def __init__(
        self,
        data: Data,
        *,
        had_rows: bool = False,
        columns: Columns | None = None,
        schema: pa.Schema | None = None,
    ) -> None:
        """`had_rows` says that an earlier reading found rows, so that finding none is an error.

        With a `schema`, an iterable's first batch is not waited for.
        """
        data = _as_table(narrowed(data, columns))
        self.total = count_rows(data)
        source = _opened(data)
        if isinstance(source, Reader):
            batches = source._hand_over()
        elif isinstance(data, pa.Table):
            batches = iter(source)
        else:
            batches = read_whole(data, source, lambda: _opened(data))
        self._batches: Iterator[pa.RecordBatch] = map(_checked, batches)
        self.schema = schema
        self.rows = 0
        self._had_rows = had_rows
        if isinstance(source, Reader | pa.RecordBatchReader):
            self.schema = source.schema
        elif schema is None and (first := next(self._batches, None)) is not None:
            self.schema, self._batches = first.schema, chain([first], self._batches)
        self.keep = columns.keep if columns else None
        self.sent_schema = self.schema
        self._picked: list[int] | None = None
        if columns and self.schema is not None:
            self.sent_schema, self._picked = columns.pick(self.schema)
            if self.keep:
                check_filters(self.keep, self.schema.names)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return (sent for sent, _ in self.pieces())

    def pieces(self) -> Iterator[tuple[pa.RecordBatch, pa.RecordBatch]]:
        """Each batch to send, and the same rows with all of their columns."""
        # The source goes with the iterator, so that dropping that stops a source that is another call.
        batches, self._batches = self._batches, iter(())
        for batch in batches:
            if batch.schema != self.schema:
                raise ValueError(f"the input's schema changed from\n{self.schema}\nto\n{batch.schema}")
            self.rows += batch.num_rows
            sent, start = batch, 0
            if self._picked is not None and batch.num_columns:
                sent = pa.record_batch([batch.column(at) for at in self._picked], schema=self.sent_schema)
            for piece in cut(sent):
                yield piece, batch.slice(start, piece.num_rows)
                start += piece.num_rows
        if self._had_rows and not self.rows:
            raise ValueError(
                "the partition had rows in an earlier run, and has none now: its source is used up"
            )


def _opened(data: Any) -> Any:
    """Something to iterate over for the batches."""
    if isinstance(data, pa.Table):
        return data.to_reader()
    if hasattr(data, "__arrow_c_stream__") and not isinstance(data, Reader | pa.RecordBatchReader):
        return pa.RecordBatchReader.from_stream(data)
    if isinstance(data, str | bytes | dict) or not isinstance(data, Iterable):
        raise TypeError(f"the input must be Arrow data or a data frame, not a {type(data).__name__}")
    return data


def holds_its_rows(partition: Partition) -> bool:
    """Whether the rows are in memory, so that no reading can use them up."""
    is_frame = any(
        _is_from(partition, *each) for each in product(["pandas", "polars"], ["DataFrame", "Series"])
    )
    return is_frame or isinstance(partition, pa.Table | pa.RecordBatch | list | tuple)


def count_rows(partition: Any) -> int | None:
    """The number of rows, if it is known without reading them."""
    if isinstance(partition, list | tuple):
        are_batches = all(isinstance(each, pa.RecordBatch) for each in partition)
        return sum(map(len, partition)) if are_batches else None
    return len(partition) if holds_its_rows(partition) else None


def narrowed(data: Any, columns: Columns | None) -> Any:
    """Drops a pandas frame's unused columns, which would take time to convert and may have no Arrow type."""
    if columns is None or not _is_from(data, "pandas", "DataFrame"):
        return data
    # pyarrow has its own names for labels of several levels.
    if data.columns.nlevels > 1:
        return data
    names = [name.decode() if isinstance(name, bytes) else str(name) for name in data.columns]
    needed = columns.needed(names)
    return data if len(needed) == len(names) else data.iloc[:, needed]


def rereadable(partition: Partition) -> Callable[[], Data] | None:
    """A way to get the same rows again, if that is sure. Exporting a stream twice may give only its rest."""
    if callable(partition):
        return partition
    data = _as_table(partition)
    return (lambda: data) if isinstance(data, pa.Table | list | tuple) else None


def slices(data: Data, count: int) -> list[Data]:
    """Reads the data whole, and cuts it into at most `count` even parts."""
    table = _as_table(data)
    if not isinstance(table, pa.Table):
        source = Input(table)
        if source.schema is None:
            return [[]]
        table = pa.Table.from_batches(list(source), source.schema)
    count = max(1, min(count, table.num_rows))
    bounds = [table.num_rows * index // count for index in range(count + 1)]
    return [table.slice(bounds[index], bounds[index + 1] - bounds[index]) for index in range(count)]


def _as_table(data: Any) -> Any:
    """A table, for frames and relations. Streams are left as they are."""
    if _is_from(data, "pandas", "Series") or _is_from(data, "polars", "Series"):
        data = data.to_frame()
    if _is_from(data, "pandas", "DataFrame"):
        return _from_pandas(data)
    # A connection that streams a relation can run no other query, such as the one that reads our output.
    # DuckDB 1 would end the stream early, with no error. Its builds have several module names.
    if type(data).__name__ == "DuckDBPyRelation":
        # Without `execute`, a relation of DuckDB 1 that was fetched from would give only some of its rows.
        relation = data.execute() if hasattr(type(data), "execute") else data
        return pa.RecordBatchReader.from_stream(relation).read_all()
    if _is_from(data, "polars", "DataFrame"):
        return pa.RecordBatchReader.from_stream(data).read_all()
    return pa.Table.from_batches([data]) if isinstance(data, pa.RecordBatch) else data


def _from_pandas(frame: Any) -> pa.Table:
    # pandas would export the index of a filtered frame as one more column.
    table = pa.Table.from_pandas(frame, preserve_index=False)
    for index, (field, dtype) in enumerate(zip(table.schema, frame.dtypes, strict=True)):
        if dtype.kind != "O":
            continue
        try:
            column = whole_column(frame.iloc[:, index], table.column(index))
        except (pa.ArrowException, ValueError, OverflowError) as error:
            raise ValueError(f"no Arrow type holds the column {field.name!r} unchanged: {error}") from None
        if column.type != field.type:
            table = table.set_column(index, field.with_type(column.type), column)
    return table


def _is_from(data: object, module: str, name: str) -> bool:
    return isinstance(data, getattr(sys.modules.get(module), name, ()))


def _checked(batch: object) -> pa.RecordBatch:
    if not isinstance(batch, pa.RecordBatch):
        raise TypeError(f"the input must give pyarrow record batches, and gave a {type(batch).__name__}")
    return batch


def cut(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    pieces = min(pa.ipc.get_record_batch_size(batch) // _BATCH_BYTES, batch.num_rows)
    if pieces < 2:
        yield _compact(batch) if pieces else batch
        return
    rows = -(-batch.num_rows // pieces)
    for start in range(0, batch.num_rows, rows):
        # The bytes may be spread unevenly over the rows.
        yield from cut(_compact(batch.slice(start, rows)))


def _compact(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Copies views, which Polars has for text. A slice of them would be sent with all its parent's bytes."""
    plain = [without_views(field.type) for field in batch.schema]
    if plain == batch.schema.types:
        return batch
    columns = [
        with_views(cast(column, kind), column.type) for column, kind in zip(batch.columns, plain, strict=True)
    ]
    return pa.record_batch(columns, schema=batch.schema)
