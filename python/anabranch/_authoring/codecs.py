"""From a column to Python's objects and back. Whatever would be cut or guessed on the way is refused."""

from __future__ import annotations

import dataclasses
import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import accumulate, chain, pairwise
from operator import attrgetter
from typing import Any

import pyarrow as pa

from .casts import MisfitError, cast, family, plain

_NONE = type(None)


class Codec:
    """Values that pyarrow itself converts exactly."""

    def __init__(self, kind: Any) -> None:
        self.type = kind

    def read(self, array: Any) -> list[Any]:
        values: list[Any] = array.to_pylist()
        return values

    def write(self, values: Sequence[Any]) -> Any:
        try:
            return self._build(values)
        except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
            raise MisfitError(f"a value does not fit {self.type}: {error}") from None

    def _build(self, values: Sequence[Any]) -> Any:
        return pa.array(values, self.type)

    def _expect(self, values: Sequence[Any], allowed: Any, but_not: Any = ()) -> None:
        for kind in set(map(type, values)) - {_NONE}:
            if not issubclass(kind, allowed) or issubclass(kind, but_not):
                raise MisfitError(f"a value of type {kind.__name__} does not fit {self.type}")


class Integer(Codec):
    def _build(self, values: Sequence[Any]) -> Any:
        self._expect(values, numbers.Integral)
        return super()._build(values)


class Decimals(Codec):
    def read(self, array: Any) -> list[Any]:
        values = super().read(array)
        return values if family(array.type) == "decimal" else _parsed(values, Decimal, "a decimal")


class Date(Codec):
    def _build(self, values: Sequence[Any]) -> Any:
        self._expect(values, date, but_not=datetime)
        return super()._build(values)


class Clock(Codec):
    """Timestamps, times of day and durations. Python's objects have microseconds."""

    def read(self, array: Any) -> list[Any]:
        if family(array.type) == "text":
            return _parsed(array.to_pylist(), _moment, "a time in ISO 8601, in microseconds at most")
        if pa.types.is_interval(array.type):
            return [None if each is None else _interval(*each) for each in array.to_pylist()]
        is_finer = getattr(plain(array.type), "unit", None) == "ns"
        return super().read(cast(array, _in_microseconds(plain(array.type))) if is_finer else array)

    def _build(self, values: Sequence[Any]) -> Any:
        self._expect(values, {"timestamp": datetime, "time": time, "duration": timedelta}[family(self.type)])
        needs_zone = getattr(self.type, "tz", None) is not None
        for each in values:
            if each is not None and (getattr(each, "tzinfo", None) is not None) != needs_zone:
                zoned = "Annotated[datetime, pa.timestamp('us', 'UTC')] holds times with a zone"
                raise MisfitError(
                    f"{each} has {'no' if needs_zone else 'a'} zone, unlike {self.type}; {zoned}"
                )
        # Those of pandas can be finer.
        is_finer = any(getattr(each, "nanosecond", 0) or getattr(each, "nanoseconds", 0) for each in values)
        if is_finer and self.type.unit != "ns":
            raise MisfitError(f"a value has nanoseconds, which {self.type} cannot hold")
        return cast(pa.array(values, self.type if is_finer else _in_microseconds(self.type)), self.type)


def _parsed(values: list[Any], parse: Callable[[Any], Any], what: str) -> list[Any]:
    try:
        return [None if each is None else parse(each) for each in values]
    except (ArithmeticError, ValueError):
        raise MisfitError(f"some text is not {what}") from None


def _moment(text: str) -> datetime:
    if re.search(r"[.,]\d{6}0*[1-9]", text):
        raise ValueError("Python would cut the fraction short")
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


def _in_microseconds(kind: Any) -> Any:
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    return pa.time64("us") if pa.types.is_time(kind) else pa.duration("us")


def _interval(months: int, days: int, nanoseconds: int) -> timedelta:
    if months or nanoseconds % 1000:
        raise MisfitError("a timedelta cannot hold an interval with months or nanoseconds")
    return timedelta(days=days, microseconds=nanoseconds // 1000)


class Lists(Codec):
    def __init__(self, kind: Any, item: Codec, container: Any = list) -> None:
        super().__init__(kind)
        self._item = item
        self._container = container

    def read(self, array: Any) -> list[Any]:
        if pa.types.is_fixed_size_list(array.type):
            array = array.cast(pa.large_list(array.type.value_field))
        offsets = array.offsets.to_pylist()
        first = offsets[0]
        items = self._read_items(array.values.slice(first, offsets[-1] - first), array)
        lists = (items[start - first : end - first] for start, end in pairwise(offsets))
        return _with_nulls(list(map(self._wrap, lists)), array)

    def _read_items(self, items: Any, lists: Any) -> Any:
        return self._item.read(items)

    def _wrap(self, items: Any) -> Any:
        return self._container(items)

    def _build(self, values: Sequence[Any]) -> Any:
        self._expect(values, object, but_not=(str, bytes, Mapping, set, frozenset))
        items = self._write_items([each for each in values if each is not None and len(each)])
        lists = pa.LargeListArray.from_arrays(_offsets(values, pa.int64()), items, mask=_mask(values))
        return cast(lists, self.type)

    def _write_items(self, lists: list[Any]) -> Any:
        return self._item.write(list(chain.from_iterable(lists)))


class Vectors(Lists):
    """NumPy arrays of one dimension."""

    def _read_items(self, items: Any, lists: Any) -> Any:
        if items.null_count and lists.flatten().null_count:
            raise MisfitError("a NumPy vector cannot hold a NULL")
        # What is left lies under NULL lists, and would make NumPy take every item for a float.
        items = items.fill_null(pa.scalar(0).cast(items.type)) if items.null_count else items
        return items.to_numpy(zero_copy_only=False, writable=True)

    def _wrap(self, items: Any) -> Any:
        return items

    def _write_items(self, lists: list[Any]) -> Any:
        import numpy as np

        vectors = [np.asanyarray(each) for each in lists]
        if any(each.ndim != 1 or np.ma.is_masked(each) for each in vectors):
            raise MisfitError("a vector has one dimension, and no masked values")
        if len({each.dtype for each in vectors}) != 1:
            return self._item.write([item for each in vectors for item in each.tolist()])
        return cast(pa.array(np.concatenate(vectors)), self._item.type)


class Dicts(Codec):
    def __init__(self, kind: Any, key: Codec, value: Codec) -> None:
        super().__init__(kind)
        self._key = key
        self._value = value

    def read(self, array: Any) -> list[Any]:
        pairs = list(zip(self._key.read(array.keys), self._value.read(array.items), strict=True))
        bounds = list(pairwise(array.offsets.to_pylist()))
        dicts = [dict(pairs[start:end]) for start, end in bounds]
        if any(len(each) != end - start for each, (start, end) in zip(dicts, bounds, strict=True)):
            raise MisfitError("a dict cannot hold a map that has a key twice")
        return _with_nulls(dicts, array)

    def _build(self, values: Sequence[Any]) -> Any:
        self._expect(values, Mapping)
        dicts = [each for each in values if each is not None]
        keys = self._key.write([key for each in dicts for key in each])
        items = self._value.write([item for each in dicts for item in each.values()])
        if keys.null_count:
            raise MisfitError("a map's key cannot be None")
        offsets = _offsets(values, pa.int32())
        maps: Any = pa.MapArray
        return maps.from_arrays(offsets, keys, items, type=self.type, mask=_mask(values))


class Records(Codec):
    """Dataclasses, named tuples and dicts, as structs or as the rows of a table."""

    def __init__(self, kind: Any, fields: dict[str, Codec], record: Any) -> None:
        super().__init__(kind)
        self._fields = fields
        self._record = record

    def read(self, array: Any) -> list[Any]:
        # Unlike `field`, `flatten` hides what lies under a NULL.
        columns = [
            codec.read(each) for codec, each in zip(self._fields.values(), array.flatten(), strict=True)
        ]
        rows = _with_nulls(list(zip(*columns, strict=True)), array)
        return [row and self._record(**dict(zip(self._fields, row, strict=True))) for row in rows]

    def _build(self, values: Sequence[Any]) -> Any:
        return pa.StructArray.from_arrays(self.columns(values), fields=list(self.type), mask=_mask(values))

    def columns(self, rows: Sequence[Any]) -> list[Any]:
        """An array for each field."""
        columns = []
        for (name, codec), values in zip(self._fields.items(), self._transposed(rows), strict=True):
            try:
                columns.append(codec.write(values))
            except MisfitError as error:
                raise MisfitError(f"field {name!r}: {error}") from None
        return columns

    def _transposed(self, rows: Sequence[Any]) -> list[Sequence[Any]]:
        names, kinds = tuple(self._fields), set(map(type, rows))
        if len(kinds) == 1 and getattr(next(iter(kinds)), "_fields", None) == names:
            return list(zip(*rows, strict=True))
        if kinds == {self._record} and dataclasses.is_dataclass(self._record):
            return [list(map(attrgetter(name), rows)) for name in names]
        return list(zip(*map(self._values, rows), strict=True)) or [()] * len(names)

    def _values(self, row: Any) -> Sequence[Any]:
        names = self._fields
        if row is None:
            return [None] * len(names)
        if hasattr(row, "_asdict"):
            row = row._asdict()
        elif dataclasses.is_dataclass(row):
            row = {each.name: getattr(row, each.name) for each in dataclasses.fields(row)}
        if isinstance(row, tuple) and len(row) == len(names):
            return row
        optional: frozenset[str] = getattr(self._record, "__optional_keys__", frozenset())
        if isinstance(row, Mapping) and names.keys() - optional <= row.keys() <= names.keys():
            return [row.get(name) for name in names]
        found = f"the fields {list(row)}" if isinstance(row, Mapping) else f"a {type(row).__name__}"
        raise MisfitError(f"a row needs the fields {list(names)}, and this is {found}")


def _with_nulls(values: list[Any], array: Any) -> list[Any]:
    if not array.null_count:
        return values
    return [
        each if is_valid else None
        for each, is_valid in zip(values, array.is_valid().to_pylist(), strict=True)
    ]


def _offsets(values: Sequence[Any], kind: Any) -> Any:
    return pa.array(list(accumulate((0 if each is None else len(each) for each in values), initial=0)), kind)


def _mask(values: Sequence[Any]) -> Any:
    nulls = [each is None for each in values]
    return pa.array(nulls) if any(nulls) else None
