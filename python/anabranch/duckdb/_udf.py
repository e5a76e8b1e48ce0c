"""What DuckDB calls with each chunk of up to 2,048 rows."""

from __future__ import annotations

from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from .._retype import cast, without_views
from .._values import encode_values
from ._exchanges import Call, Exchanges
from ._results import ADVICE, result_type
from ._signature import Signature
from ._types import as_constants, check_values, for_duckdb

OMITTED = pa.struct([("anabranch_omitted", pa.int32())])
"""The type of a slot that a query left out. NULL would not do, since it is a value."""


class Udf:
    def __init__(self, exchanges: Exchanges, signature: Signature, result: pa.DataType) -> None:
        self._exchanges = exchanges
        self._signature = signature
        self._result = result
        self._is_transform = signature.kind == "row transform"
        stabilities = {each.stability for each in signature.overloads}
        self._is_repeatable = "volatile" not in stabilities and not signature.overloads[0].has_effects
        # An exchange counts the rows that fail, and may hold what is consistent only within a query.
        self.is_for_one_query = exchanges.counts_errors or "consistent_within_query" in stabilities
        # Without this, DuckDB may call once for equal rows, or twice for a row that it filters on.
        self.has_side_effects = self.is_for_one_query or not self._is_repeatable

    def answer(self, *chunk: Any) -> pa.Table:
        """Takes a struct of the slots, the name of any type that DuckDB has changed, and the query's id."""
        struct, changed, query = chunk
        slots = struct.combine_chunks().flatten()
        name, rows = self._signature.name, len(changed)
        if kind := changed[0].as_py():
            raise TypeError(f"DuckDB changes a {kind} on its way to `{name}`; cast it, as to VARCHAR")
        given = {slot: each for slot, each in enumerate(slots) if each.type != OMITTED}
        placement, defaults = self._signature.place(given)
        given = {slot: self._argument(slot, each) for slot, each in given.items()}
        # A batch with no columns still has a length.
        batch = pa.record_batch([pa.nulls(rows)], names=[""]).select([])
        for slot in placement.columns:
            batch = batch.append_column(self._signature.slots[slot], given[slot])

        constants = [(key, as_constants(given[slot])) for slot, key in placement.constants]

        def answer_alike(batch: pa.RecordBatch, row: int) -> Any:
            values = [*((key, column[row]) for key, column in constants), *defaults.items()]
            call = Call(name, encode_values("argument", values), self._is_transform, query[0].as_py())
            return self._call(call, batch)

        groups = _groups([column for _, column in constants], rows)
        if groups is None:
            return pa.table([answer_alike(batch, 0)], names=["result"])
        answers = pa.concat_arrays([answer_alike(_take(batch, group), group[0]) for group in groups])
        order = pa.array([row for group in groups for row in group])
        return pa.table([answers.take(pc.sort_indices(order))], names=["result"])

    def _argument(self, slot: int, array: Any) -> Any:
        check_values(array)
        # DuckDB's sums are HUGEINTs, which come as decimals.
        if array.type == pa.decimal128(38, 0) and self._signature.takes_integers(slot):
            return array.cast(pa.int64())
        return cast(array, without_views(array.type))

    def _call(self, call: Call, batch: pa.RecordBatch) -> Any:
        output, start = self._exchanges.answer(call, batch, self._check, is_repeatable=self._is_repeatable)
        if self._is_transform:
            answer = _lists(output, start, batch.num_rows, self._result)
        elif output.num_columns > 1:
            answer = _structs(output, self._result)
        else:
            answer = output.column(0).cast(self._result).combine_chunks()
        check_values(answer)
        return answer

    def _check(self, schema: pa.Schema) -> None:
        """DuckDB would cast another type to the one that it expects, and might round."""
        actual = result_type(schema, self._signature.kind)
        if actual != pa.null() and for_duckdb(actual) != self._result:
            raise TypeError(
                f"`{self._signature.name}` was registered as giving {self._result}, and this call gives "
                f"{for_duckdb(actual)}; cast its arguments, or {ADVICE}"
            )


def _groups(constants: list[Any], rows: int) -> list[list[int]] | None:
    """The rows that share their constants, or None if all do. Bytes are compared, since 0.0 equals -0.0."""
    if not constants:
        return None
    batch = pa.record_batch(constants, names=[""] * len(constants))
    if batch.serialize().equals(batch.take(pa.repeat(0, rows)).serialize()):
        return None
    groups: dict[bytes, list[int]] = {}
    for row in range(rows):
        groups.setdefault(batch.take([row]).serialize().to_pybytes(), []).append(row)
    return list(groups.values())


def _take(batch: pa.RecordBatch, rows: list[int]) -> pa.RecordBatch:
    return batch.take(rows) if batch.num_columns else batch.slice(0, len(rows))


def _structs(output: pa.Table, kind: Any) -> Any:
    columns = [output.column(at).cast(field.type).combine_chunks() for at, field in enumerate(kind)]
    return pa.StructArray.from_arrays(columns, fields=list(kind))


def _lists(output: pa.Table, start: int, rows: int, kind: Any) -> Any:
    """The output of each input row, as a list. The first has the number `start` in its exchange."""
    parents = output.column(output.num_columns - 1)
    counts = [0] * rows
    for parent, count in zip(*(each.to_pylist() for each in pc.value_counts(parents).flatten()), strict=True):
        counts[parent - start] = count
    # The pages of several rows may alternate. The sort is stable.
    structs = _structs(output, kind.value_type).take(pc.sort_indices(parents))
    return pa.LargeListArray.from_arrays(pa.array(accumulate(counts, initial=0), pa.int64()), structs)
