"""Joins each row of output to the input row that it came from."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from ._columns import Keep, find_all, free_name
from ._errors import Error
from ._retype import cast, with_views, without_views

# A page that repeats wide rows is cut, so that the copies in one batch stay below this.
_COPIED_BYTES = 16 << 20


def check_filters(keep: Keep, others: list[str]) -> None:
    """The server filters by the function's own names, so none may stand for another column of the result."""
    for name in keep.filtered:
        if name in others:
            raise ValueError(
                f"with `keep`, filters apply only to the function's own columns, and {name!r} is the name of "
                "another; filter the input before the call, or rename its column"
            )


class Beside:
    """The join for one stream, whose two schemas are known."""

    def __init__(self, keep: Keep, given: pa.Schema, output: pa.Schema) -> None:
        self._has_parents = keep.has_parents
        taken = set(given.names)
        renamed = [field.with_name(free_name(field.name, taken)) for field in output]
        check_filters(keep, [new.name for new, old in zip(renamed, output, strict=True) if new != old])
        fields = [*given, *renamed]
        names = [field.name for field in fields[: len(fields) - keep.has_parents]]
        # Places among the input's columns followed by the output's.
        self._places = find_all(names, keep.columns, "columns") or list(range(len(names)))
        if keep.shows_parents:
            self._places.append(len(fields) - 1)
        self.schema = pa.schema([fields[at] for at in self._places])
        self._width = len(given)
        self._kept = sorted({at for at in self._places if at < self._width})
        self._plain: tuple[int, pa.RecordBatch] | None = None

    def join(self, given: pa.RecordBatch, first_row: int, output: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """`output` is a page of the answer to `given`, before which the stream had `first_row` rows."""
        if not self._has_parents:
            if output.num_rows != given.num_rows:
                raise Error("bad_reply", f"{given.num_rows} rows were answered with {output.num_rows}")
            yield self._assemble([given.column(at) for at in self._kept], output)
        elif output.num_rows:
            if self._plain is None or self._plain[0] != first_row:
                # pyarrow cannot take rows from views. One copy serves all the pages of an answer.
                columns = [given.column(at) for at in self._kept]
                plain = [cast(column, without_views(column.type)) for column in columns]
                self._plain = first_row, pa.record_batch(plain, names=[""] * len(plain))
            yield from self._repeat(given, self._plain[1], first_row, output)

    def _repeat(
        self, given: pa.RecordBatch, plain: pa.RecordBatch, first_row: int, output: pa.RecordBatch
    ) -> Iterator[pa.RecordBatch]:
        import pyarrow.compute as pc  # It is slow to import.

        parents: Any = output.column(output.num_columns - 1)
        low, high = pc.min(parents).as_py(), pc.max(parents).as_py()
        if parents.null_count or low < first_row or high >= first_row + given.num_rows:
            raise Error("bad_reply", "a row's parent is not in the batch that it answers")
        repeats = pc.max(pc.value_counts(parents).field("counts")).as_py()
        used = plain.slice(low - first_row, high - low + 1)
        if repeats > 1 and repeats * pa.ipc.get_record_batch_size(used) > _COPIED_BYTES:
            half = output.num_rows // 2
            yield from self._repeat(given, plain, first_row, output.slice(0, half))
            yield from self._repeat(given, plain, first_row, output.slice(half))
            return
        rows = pc.subtract(parents, pa.scalar(first_row))
        kinds = [given.schema.field(at).type for at in self._kept]
        taken = [
            with_views(_take(column, rows), kind) for column, kind in zip(plain.columns, kinds, strict=True)
        ]
        yield self._assemble(taken, output)

    def _assemble(self, kept: list[Any], output: pa.RecordBatch) -> pa.RecordBatch:
        columns = dict(zip(self._kept, kept, strict=True)) | dict(enumerate(output.columns, self._width))
        return pa.record_batch([columns[at] for at in self._places], schema=self.schema)


def _take(column: Any, rows: Any) -> Any:
    try:
        return column.take(rows)
    except pa.ArrowNotImplementedError:
        # Slow, but it serves the types with no kernel, such as run ends.
        return pa.concat_arrays([column.slice(row, 1) for row in rows.to_pylist()])
