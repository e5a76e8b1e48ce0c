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
        converted = array.cast(to)
    except pa.ArrowException as error:
        raise MisfitError(f"{array.type} does not fit {to}: {error}") from None
    if pa.types.is_floating(array.type):
        _check_floats(array, converted)
    return converted


def _check_floats(floats: Any, converted: Any) -> None:
    import pyarrow.compute as pc  # It is slow to import.

    if pa.types.is_integer(converted.type):
        if (pc.max(pc.abs(floats.cast(pa.float64()))).as_py() or 0) >= 2**53:
            raise MisfitError(
                "a float this large is no exact integer; pandas makes floats of integers with NULLs"
            )
    elif pc.is_inf(converted.cast(pa.float64())).true_count > pc.is_inf(floats.cast(pa.float64())).true_count:
        raise MisfitError(f"a value is too large for {converted.type}")


def from_numpy(values: Any) -> Any:
    """pyarrow ends NumPy's text at a NUL, and overlooks the 10 of a unit such as `10ms`."""
    if values.dtype.kind in "US":
        return pa.array(values.tolist(), pa.string() if values.dtype.kind == "U" else pa.binary())
    if values.dtype.kind in "mM" and values.dtype.name.partition("[")[2][:1].isdigit():
        raise MisfitError(f"Arrow has no unit for {values.dtype}")
    return pa.array(values)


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
