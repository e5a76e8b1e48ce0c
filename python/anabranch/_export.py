"""From a table to a pandas or Polars frame with the same values."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from ._retype import cast, retyped, without_views

_DAY = {"s": 86_400, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}


def pandas_frame(pandas: Any, table: pa.Table) -> Any:
    """NumPy's dtypes would round integers at their first NULL, and take NaN for NULL."""
    # pandas cannot even print a view. `Table.to_pandas` would give columns of one name one type.
    columns = [_cast_all(column, without_views(column.type)) for column in table.columns]
    arrays = {at: pandas.arrays.ArrowExtensionArray(column) for at, column in enumerate(columns)}
    frame = pandas.DataFrame(arrays, index=pandas.RangeIndex(table.num_rows), copy=False)
    frame.columns = table.column_names
    return frame


def polars_frame(polars: Any, table: pa.Table) -> Any:
    if len(set(table.column_names)) < table.num_columns:
        raise ValueError(f"Polars cannot hold columns of the same name: {table.column_names}")
    refusals = pa.ArrowException, ValueError, polars.exceptions.PolarsError, polars.exceptions.PanicException
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        try:
            for chunk in column.chunks:
                _check_times(chunk)
            held = _cast_all(column, retyped(column.type, _for_polars))
            columns[name] = polars.from_arrow(pa.table({"column": held})).to_series()
        except refusals as error:
            problem = f"Polars cannot hold the column {name!r}, of {column.type}, unchanged: {error}"
            raise ValueError(problem) from None
    return polars.DataFrame(columns) if columns else polars.from_arrow(table)


def _cast_all(column: Any, kind: Any) -> Any:
    return pa.chunked_array([cast(chunk, kind) for chunk in column.chunks], kind)


def _for_polars(kind: Any) -> Any:
    """Polars lets seconds overflow as it converts them, and has one width of decimal. pyarrow checks."""
    if pa.types.is_timestamp(kind) and kind.unit == "s":
        return pa.timestamp("ms", kind.tz)
    if pa.types.is_duration(kind) and kind.unit == "s":
        return pa.duration("ms")
    if pa.types.is_decimal(kind):
        return pa.decimal128(min(kind.precision - min(kind.scale, 0), 38), max(kind.scale, 0))
    if pa.types.is_map(kind):
        key, item = (each.with_type(retyped(each.type, _for_polars)) for each in kind.field(0).type)
        return kind if (key, item) == (kind.key_field, kind.item_field) else pa.map_(key, item)
    if pa.types.is_dictionary(kind) or isinstance(kind, pa.BaseExtensionType):
        inner = kind.value_type if pa.types.is_dictionary(kind) else kind.storage_type
        changed = retyped(inner, _for_polars)
        return kind if changed == inner else changed
    return kind


def _check_times(array: Any) -> None:
    """Polars makes NULL of a time such as DuckDB's 24:00:00."""
    import pyarrow.compute as pc  # It is slow to import.

    for leaf in _leaves(array):
        if pa.types.is_time(leaf.type) and leaf.null_count < len(leaf):
            ticks = leaf.view(pa.int32() if leaf.type.bit_width == 32 else pa.int64())
            if pc.min(ticks).as_py() < 0 or pc.max(ticks).as_py() >= _DAY[leaf.type.unit]:
                raise ValueError("a time is outside the day")


def _leaves(array: Any) -> Iterator[Any]:
    if isinstance(array, pa.StructArray):
        children = array.flatten()
    elif isinstance(array, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        children = [array.values]
    elif isinstance(array, pa.DictionaryArray):
        children = [array.dictionary]
    elif isinstance(array, pa.ExtensionArray):
        children = [array.storage]
    else:
        children = []
        yield array
    for child in children:
        yield from _leaves(child)
