"""From whatever a caller has to batches that fit in a message."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, product
from typing import Any, Protocol, TypeAlias

import pyarrow as pa

from ._objects import whole_column
from ._reader import Reader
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

    def __init__(self, data: Data, *, had_rows: bool = False) -> None:
        """`had_rows` says that an earlier reading found rows, so that finding none is an error."""
        data = _as_table(data)
        source = _opened(data)
        if isinstance(source, Reader):
            batches = source._hand_over()
        elif isinstance(data, pa.Table):
            batches = iter(source)
        else:
            batches = read_whole(data, source, lambda: _opened(data))
        self._batches: Iterator[pa.RecordBatch] = map(_checked, batches)
        self.schema: pa.Schema | None = None
        self.rows = 0
        self._had_rows = had_rows
        if isinstance(source, Reader | pa.RecordBatchReader):
            self.schema = source.schema
        elif (first := next(self._batches, None)) is not None:
            self.schema, self._batches = first.schema, chain([first], self._batches)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        # The source goes with the iterator, so that dropping that stops a source that is another call.
        batches, self._batches = self._batches, iter(())
        for batch in batches:
            if batch.schema != self.schema:
                raise ValueError(f"the input's schema changed from\n{self.schema}\nto\n{batch.schema}")
            self.rows += batch.num_rows
            yield from _cut(batch)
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
    # DuckDB ends a stream early, with no error, once its connection starts another query. That could be the
    # one that reads our output. Its builds have several module names.
    if type(data).__name__ == "DuckDBPyRelation":
        # Without `execute`, a relation that was fetched from would give only some of its other rows.
        return pa.RecordBatchReader.from_stream(data.execute()).read_all()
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


def _cut(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    pieces = min(pa.ipc.get_record_batch_size(batch) // _BATCH_BYTES, batch.num_rows)
    if pieces < 2:
        yield _compact(batch) if pieces else batch
        return
    rows = -(-batch.num_rows // pieces)
    for start in range(0, batch.num_rows, rows):
        # The bytes may be spread unevenly over the rows.
        yield from _cut(_compact(batch.slice(start, rows)))


def _compact(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Copies views, which Polars has for text. A slice of them would be sent with all its parent's bytes."""
    plain = [_without_views(field.type) for field in batch.schema]
    if plain == batch.schema.types:
        return batch
    columns = [
        column if column.type == kind else pa.concat_arrays([column]).cast(kind).cast(column.type)
        for column, kind in zip(batch.columns, plain, strict=True)
    ]
    return pa.record_batch(columns, schema=batch.schema)


def _without_views(kind: Any) -> Any:
    def inside(field: Any) -> Any:
        return field.with_type(_without_views(field.type))

    if pa.types.is_struct(kind):
        return pa.struct([inside(field) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(inside(kind.value_field))
    if pa.types.is_large_list(kind):
        return pa.large_list(inside(kind.value_field))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(inside(kind.value_field), kind.list_size)
    if pa.types.is_string_view(kind):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(kind) else kind
