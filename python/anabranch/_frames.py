"""One Arrow schema for all the partitions of a frame.

pandas picks types from the values at hand: integers with a gap become floats, a column of None has no type,
and categories differ. An execution has one input schema, so each partition is converted to it, without loss.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from ._objects import whole_column


def frame_schema(meta: Any, types: Mapping[str, pa.DataType]) -> pa.Schema:
    """The schema for frames like the empty `meta`. As in Dask, a column of objects is taken for text."""
    names = [str(name) for name in meta.columns]
    if unknown := sorted(types.keys() - set(names)):
        raise ValueError(f"`types` names {unknown[0]!r}, which is not a column of the frame")

    def inferred(index: int) -> Any:
        kind = _decoded(pa.array(meta.iloc[:, index])).type
        return pa.large_string() if pa.types.is_null(kind) else kind

    return pa.schema(
        [(name, types[name] if name in types else inferred(at)) for at, name in enumerate(names)]
    )


def conform(partition: Any, schema: pa.Schema) -> pa.Table:
    """The partition's columns, with the schema's types. The index is left out."""
    names = [str(name) for name in partition.columns]
    if names != schema.names:
        if sorted(names) != sorted(set(schema.names)):
            raise ValueError(f"a partition has the columns {names}, and its frame declares {schema.names}")
        partition = partition.iloc[:, [names.index(name) for name in schema.names]]
    if not names:
        return pa.table({"": pa.nulls(len(partition))}).select([])
    columns = []
    for index, field in enumerate(schema):
        try:
            columns.append(_convert(partition.iloc[:, index], field.type))
        except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
            problem = f"the column {field.name!r} of a partition does not fit {field.type}: {error}"
            raise ValueError(f"{problem}. Give its type in `types`") from None
    return pa.table(columns, schema=schema)


def _convert(column: Any, kind: Any) -> Any:
    if column.dtype == object and pa.types.is_nested(kind):
        return _unchanged(column, pa.array(column, kind, from_pandas=True))
    array = whole_column(column, pa.array(column, from_pandas=True))
    if array.type != kind:
        array = _decoded(array)
    if array.type == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if _family(array.type) != _family(kind):
        raise ValueError(f"it holds {array.type}")
    converted = array.cast(kind)
    # Even a safe cast rounds floats.
    if not converted.cast(array.type).equals(array):
        raise ValueError(f"its {array.type} values would change")
    return converted


def _unchanged(objects: Any, array: Any) -> Any:
    """pyarrow cuts fractions and nanoseconds off objects, drops keys and splits text, all with no error."""
    if not _is_same(objects, array.to_pylist()):
        raise ValueError(f"its values would change as {array.type}")
    return array


def _is_same(given: Any, kept: Any) -> bool:
    if isinstance(kept, dict) and isinstance(given, Mapping):
        return all(key in kept and _is_same(value, kept[key]) for key, value in given.items())
    if isinstance(kept, dict | list | tuple):
        # A map comes back as pairs, and a struct may be given as a tuple.
        given = given.items() if isinstance(given, Mapping) else given
        kept = kept.values() if isinstance(kept, dict) else kept
        return not isinstance(given, str) and len(given) == len(kept) and all(map(_is_same, given, kept))
    return kept is None or bool(given == kept)


def _decoded(array: Any) -> Any:
    return array.cast(array.type.value_type) if pa.types.is_dictionary(array.type) else array


def _family(kind: Any) -> object:
    """Types that differ only in how they hold a value, and not in what it means."""
    if pa.types.is_dictionary(kind):
        return _family(kind.value_type)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return "number"
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return "text"
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()):
        return "binary"
    if pa.types.is_timestamp(kind):
        return "local time" if kind.tz is None else "instant"
    return kind.id
