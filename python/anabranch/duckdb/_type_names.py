"""Reads a type as a server's listing writes it, such as `List(non-null Decimal128(38, 18))`."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import pyarrow as pa

_NUMBERS = "Int8 Int16 Int32 Int64 UInt8 UInt16 UInt32 UInt64 Float16 Float32 Float64"
_PLAIN: dict[str, pa.DataType] = {
    **{name: getattr(pa, name.lower())() for name in _NUMBERS.split()},
    **dict.fromkeys(["Utf8", "LargeUtf8", "Utf8View"], pa.string()),
    **dict.fromkeys(["Binary", "LargeBinary", "BinaryView"], pa.binary()),
    "Boolean": pa.bool_(),
    "Date32": pa.date32(),
    "Date64": pa.date64(),
    "Interval(MonthDayNano)": pa.month_day_nano_interval(),
}


def parse_type(text: str) -> Any:
    """None for `ANY`, and for a type that is rare or has metadata. Layouts and nullability are not kept."""
    try:
        return _type(text)
    except (KeyError, TypeError, ValueError):
        return None


def _type(text: str) -> Any:
    text = text.removeprefix("non-null ")
    if text in _PLAIN:
        return _PLAIN[text]
    name, _, inside = text.removesuffix(")").partition("(")
    return _MAKERS[name](*_split(inside))


def _split(text: str) -> list[str]:
    """At the commas that are in no parentheses or quotes. The name of a list's field is left out."""
    parts, depth = [""], 0
    for token in re.findall(r'"[^"]*"|.', text):
        depth += (token == "(") - (token == ")")
        if token == "," and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts if not part.startswith(" field: ")]


def _field(text: str) -> Any:
    field = re.fullmatch(r'"([^"\\]*)": (.*)', text)
    if field is None:
        raise ValueError(text)
    return pa.field(field[1], _type(field[2]))


def _fixed_size_list(text: str) -> Any:
    size, _, item = text.partition(" x ")
    return pa.list_(_type(item), int(size))


def _unit(text: str) -> Any:
    return text.replace("µ", "u")


_MAKERS: dict[str, Callable[..., Any]] = {
    "Decimal128": lambda precision, scale: pa.decimal128(int(precision), int(scale)),
    "Duration": lambda unit: pa.duration(_unit(unit)),
    "FixedSizeBinary": lambda size: pa.binary(int(size)),
    "FixedSizeList": _fixed_size_list,
    "LargeList": lambda item: pa.list_(_type(item)),
    "List": lambda item: pa.list_(_type(item)),
    "Map": lambda entries, _: pa.map_(*(each.type for each in _field(entries).type)),
    "Struct": lambda *fields: pa.struct(map(_field, fields)),
    "Time32": lambda unit: pa.time32(_unit(unit)),
    "Time64": lambda unit: pa.time64(_unit(unit)),
    "Timestamp": lambda unit, zone="": pa.timestamp(_unit(unit), zone.strip('"') or None),
}
