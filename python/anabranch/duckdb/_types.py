"""The types and values that pass between Arrow and DuckDB unchanged."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from .._retype import cast, retyped

_EXTENSIONS = ["arrow.bool8", "arrow.json", "arrow.uuid"]
# By the id of a type, which leaves out its unit or width.
_SUBSTITUTES: dict[int, pa.DataType] = {
    pa.string().id: pa.large_string(),
    pa.large_string().id: pa.large_string(),
    pa.string_view().id: pa.large_string(),
    pa.binary().id: pa.large_binary(),
    pa.binary(1).id: pa.large_binary(),
    pa.large_binary().id: pa.large_binary(),
    pa.binary_view().id: pa.large_binary(),
    pa.float16().id: pa.float32(),
    pa.date64().id: pa.date32(),
    pa.duration("us").id: pa.duration("us"),
    pa.time32("s").id: pa.time64("us"),
}
_AS_THEY_ARE = [pa.bool_(), pa.float32(), pa.float64(), pa.date32(), pa.month_day_nano_interval()]


def for_duckdb(kind: Any) -> Any:
    """The type to give a result. pyarrow's cast to it refuses to lose anything, where DuckDB's would round.

    Types that are one to DuckDB give the same.
    """
    is_a: Any = pa.types
    if kind.id in _SUBSTITUTES:
        return _SUBSTITUTES[kind.id]
    if is_a.is_integer(kind) or is_a.is_time64(kind) or kind in _AS_THEY_ARE:
        return kind
    if isinstance(kind, pa.BaseExtensionType) and kind.extension_name in _EXTENSIONS:
        return kind
    if is_a.is_timestamp(kind):
        return pa.timestamp("ns" if kind.unit == "ns" else "us", kind.tz and "UTC")
    if is_a.is_decimal(kind) and 0 <= kind.scale <= kind.precision <= 38:
        return pa.decimal128(kind.precision, kind.scale)
    if is_a.is_dictionary(kind):
        return for_duckdb(kind.value_type)
    if is_a.is_list(kind) or is_a.is_large_list(kind):
        return pa.large_list(for_duckdb(kind.value_type))
    if is_a.is_fixed_size_list(kind) and kind.list_size:
        return pa.list_(for_duckdb(kind.value_type), kind.list_size)
    if is_a.is_map(kind):
        return pa.map_(for_duckdb(kind.key_type), for_duckdb(kind.item_type))
    if is_a.is_struct(kind) and len({each.name.lower() for each in kind if each.name}) == kind.num_fields:
        return pa.struct([(each.name, for_duckdb(each.type)) for each in kind])
    raise ValueError(f"DuckDB has no type for {kind}")


def as_constants(array: Any) -> Any:
    """A server takes a constant of an extension type for its storage, so true would become 1."""
    plain = {"arrow.bool8": pa.bool_(), "arrow.json": pa.large_string()}
    array = cast(array, retyped(array.type, lambda it: plain.get(getattr(it, "extension_name", ""), it)))
    for leaf in _leaves(array):
        if isinstance(leaf.type, pa.BaseExtensionType):
            raise TypeError(f"a constant cannot be of the type {leaf.type}; cast it, as to VARCHAR")
    return array


def check_values(array: Any) -> None:
    """Refuses a value that means one thing in DuckDB and another in Arrow, on its way in or out."""
    for leaf in _leaves(array):
        kind = leaf.type
        if pa.types.is_date32(kind) or pa.types.is_timestamp(kind):
            _check_finite(leaf.view(pa.int32() if pa.types.is_date32(kind) else pa.int64()))
        elif kind == pa.month_day_nano_interval():
            _check_intervals(leaf)
        elif kind == pa.decimal128(38, 0):
            # A HUGEINT comes as this type, and may have 39 digits.
            leaf.validate(full=True)


def _check_finite(moments: Any) -> None:
    bounds: Any = pc.min_max(moments).as_py()
    if any(abs(bound or 0) >= 2 ** (moments.type.bit_width - 1) - 1 for bound in bounds.values()):
        raise ValueError("Arrow has no infinite date or timestamp")


def _check_intervals(intervals: Any) -> None:
    """DuckDB counts microseconds, so a remainder also shows that they wrapped around as nanoseconds."""
    if any(each.nanoseconds % 1000 for each in intervals.drop_null().to_pylist()):
        raise ValueError("an interval's time must be whole microseconds, and below 292 years")


def _leaves(array: Any) -> Iterator[Any]:
    kind = array.type
    if not pa.types.is_nested(kind):
        yield array
        return
    if pa.types.is_struct(kind):
        children = array.flatten()
    elif pa.types.is_union(kind):
        children = [array.field(at) for at in range(kind.num_fields)]
    else:
        children = [array.values if pa.types.is_map(kind) else array.flatten()]
    for child in children:
        yield from _leaves(child)
