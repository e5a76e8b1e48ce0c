"""Python objects as Arrow arrays, with their times whole.

pyarrow takes a time's type from the first object, with microseconds at best, and cuts the others to fit.
"""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime, time
from typing import Any

import pyarrow as pa


def whole_times(objects: Any, array: Any, *, from_pandas: bool) -> pa.Array[Any]:
    """`array`, which pyarrow made from `objects`, made again in nanoseconds if some of them need that."""
    kind = _fitting_type(objects, array.type)
    whole: pa.Array[Any] = array if kind == array.type else pa.array(objects, kind, from_pandas=from_pandas)
    return whole


def whole_column(column: Any, array: Any) -> Any:
    """The same for a pandas column of any dtype."""
    if column.dtype == object:
        return whole_times(column, array, from_pandas=True)
    if column.dtype == "category" and column.cat.categories.dtype == object:
        array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        values = whole_times(column.cat.categories, array.dictionary, from_pandas=True)
        return pa.DictionaryArray.from_arrays(array.indices, values, ordered=array.type.ordered)
    return array


def splits_microseconds(array: Any) -> bool:
    """Whether a duration at any depth is no whole number of microseconds."""
    if pa.types.is_struct(array.type):
        return any(map(splits_microseconds, array.flatten()))
    if pa.types.is_list(array.type) or pa.types.is_large_list(array.type):
        return splits_microseconds(array.flatten())
    is_fine = array.type == pa.duration("ns")
    return is_fine and any(ticks % 1000 for ticks in array.drop_null().cast(pa.int64()).to_pylist())


def _fitting_type(objects: Iterable[Any], kind: Any) -> Any:
    if not _has_times(kind):
        return kind
    if pa.types.is_list(kind):
        items = [item for each in objects if isinstance(each, Iterable) for item in each]
        return pa.list_(_fitting_type(items, kind.value_type))
    if pa.types.is_struct(kind):
        rows = [each for each in objects if isinstance(each, dict)]
        return pa.struct([field.with_type(_fitting_type(_named(rows, field), field.type)) for field in kind])
    if pa.types.is_duration(kind):
        return pa.duration("ns") if any(getattr(each, "nanoseconds", 0) > 0 for each in objects) else kind
    if pa.types.is_time(kind) and any(isinstance(each, time) and each.tzinfo for each in objects):
        raise ValueError("a time of day would lose its zone")
    # pandas' NaT is a datetime too, and the only one that differs from itself.
    moments = [each for each in objects if isinstance(each, datetime) and each == each]
    has_nanoseconds = any(getattr(each, "nanosecond", 0) for each in moments)
    if pa.types.is_timestamp(kind):
        if any((each.tzinfo is None) != (kind.tz is None) for each in moments):
            raise ValueError("some times have a zone, and some have none")
        return pa.timestamp("ns", kind.tz) if has_nanoseconds else kind
    if has_nanoseconds or any(each.time() != time() for each in moments):
        raise ValueError("a time among dates would be cut to its day")
    return kind


def _named(rows: list[dict[Any, Any]], field: Any) -> list[Any]:
    return [row.get(field.name, row.get(field.name.encode())) for row in rows]


def _has_times(kind: Any) -> bool:
    if pa.types.is_list(kind) or pa.types.is_struct(kind):
        return any(_has_times(kind.field(index).type) for index in range(kind.num_fields))
    return pa.types.is_temporal(kind) and not pa.types.is_interval(kind)
