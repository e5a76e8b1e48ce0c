"""Gives an array the declared type, exactly or not at all."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

_FAMILIES = {
    "number": ["integer", "floating"],
    "text": ["string", "large_string", "string_view"],
    "bytes": ["binary", "large_binary", "binary_view", "fixed_size_binary"],
    "list": ["list", "large_list", "fixed_size_list"],
    **{name: [name] for name in ["boolean", "decimal", "date", "time", "timestamp", "duration"]},
    **{name: [name] for name in ["struct", "map"]},
}


class MisfitError(Exception):
    """A value does not fit its declared type."""


def family(kind: Any) -> str:
    """A name for the types that differ from this one only in width, unit or layout."""
    kind = plain(kind)
    for name, members in _FAMILIES.items():
        if any(getattr(pa.types, f"is_{member}")(kind) for member in members):
            return name
    return str(kind)


def plain(kind: Any) -> Any:
    """The type without its dictionary."""
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def cast(array: Any, to: Any) -> Any:
    """Only a float may be rounded, to a narrower one."""
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks() if array.num_chunks != 1 else array.chunk(0)
    if array.type == to:
        return array
    if not _keeps_meaning(array.type, to):
        raise MisfitError(f"{array.type} is not {to}")
    try:
        if pa.types.is_dictionary(to):
            array = array.cast(to.value_type).dictionary_encode()
        return array.cast(to)
    except pa.ArrowException as error:
        raise MisfitError(f"{array.type} does not fit {to}: {error}") from None


def _keeps_meaning(given: Any, to: Any) -> bool:
    """pyarrow's safe cast still parses text, cuts a time to its day, and drops fields and zones."""
    given, to = plain(given), plain(to)
    if pa.types.is_null(given) or (pa.types.is_integer(given) and pa.types.is_decimal(to)):
        return True
    if family(given) != family(to):
        return False
    match family(to):
        case "timestamp":
            return (given.tz is None) == (to.tz is None)
        case "list":
            return _keeps_meaning(given.value_type, to.value_type)
        case "map":
            pairs = [(given.key_type, to.key_type), (given.item_type, to.item_type)]
            return all(_keeps_meaning(*pair) for pair in pairs)
        case "struct":
            return [each.name for each in given] == [each.name for each in to] and all(
                _keeps_meaning(ours.type, theirs.type) for ours, theirs in zip(given, to, strict=True)
            )
    return True
