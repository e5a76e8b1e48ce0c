"""The codecs of lists, vectors, dicts and records."""

from __future__ import annotations

import dataclasses
import zlib
from collections.abc import Mapping, Sequence
from itertools import accumulate, chain, pairwise
from operator import attrgetter
from typing import Any

import pyarrow as pa

from .casts import MisfitError, cast, from_numpy
from .codecs import Codec


class Lists(Codec):
    is_mutable = True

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
        return _with_nulls(list(map(self._container, lists)), array)

    def _read_items(self, items: Any, lists: Any) -> Any:
        return self._item.read(items)

    def frozen(self, value: Any) -> Any:
        if value is None:
            return None
        is_sequence = isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray)
        if not is_sequence and not hasattr(value, "dtype"):
            raise MisfitError(f"a value of type {type(value).__name__} does not fit {self.type}")
        return list(map(self._item.frozen, value) if self._item.is_mutable else value)

    def _build(self, values: Sequence[Any]) -> Any:
        items = self._write_items([each for each in values if each])
        lists = pa.LargeListArray.from_arrays(_offsets(values, pa.int64()), items, mask=_mask(values))
        return cast(lists, self.type)

    def _write_items(self, lists: list[Any]) -> Any:
        return self._item.write(list(chain.from_iterable(lists)))


class _Vector:
    """NumPy's own `repr` leaves out the middle of a long array."""

    def __init__(self, array: Any) -> None:
        self.array = array.copy()

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Any:
        return iter(self.array.tolist())

    def __repr__(self) -> str:
        return f"{len(self)}:{zlib.crc32(self.array.tobytes())}"


class Vectors(Lists):
    """NumPy arrays of one dimension."""

    def __init__(self, kind: Any, item: Codec) -> None:
        super().__init__(kind, item, lambda items: items)

    def _read_items(self, items: Any, lists: Any) -> Any:
        if items.null_count and lists.flatten().null_count:
            raise MisfitError("a NumPy vector cannot hold a NULL")
        # What is left lies under NULL lists, and would make NumPy take every item for a float.
        items = items.fill_null(pa.scalar(0).cast(items.type)) if items.null_count else items
        return items.to_numpy(zero_copy_only=False, writable=True)

    def frozen(self, value: Any) -> Any:
        if getattr(value, "ndim", 1) != 1:
            raise MisfitError("a vector has one dimension")
        is_plain = type(value).__name__ == "ndarray" and value.dtype.kind in "biuf"
        return _Vector(value) if is_plain else super().frozen(value)

    def _write_items(self, lists: list[Any]) -> Any:
        import numpy as np

        dtypes = {each.array.dtype if isinstance(each, _Vector) else None for each in lists}
        if len(dtypes) != 1 or not isinstance(lists[0], _Vector):
            return super()._write_items(lists)
        return cast(from_numpy(np.concatenate([each.array for each in lists])), self._item.type)


class Dicts(Codec):
    is_mutable = True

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

    def frozen(self, value: Any) -> Any:
        if value is None:
            return None
        if not isinstance(value, Mapping) or None in value:
            raise MisfitError(f"{self.type} needs a dict whose keys are not None")
        return [(self._key.frozen(key), self._value.frozen(each)) for key, each in value.items()]

    def _build(self, values: Sequence[Any]) -> Any:
        pairs = [pair for each in values for pair in each or ()]
        keys, items = (
            self._key.write([key for key, _ in pairs]),
            self._value.write([item for _, item in pairs]),
        )
        maps: Any = pa.MapArray
        return maps.from_arrays(_offsets(values, pa.int32()), keys, items, type=self.type, mask=_mask(values))


class Records(Codec):
    """Dataclasses, named tuples and dicts, as structs or as the rows of a table."""

    is_mutable = True

    def __init__(self, kind: Any, fields: dict[str, Codec], record: Any, comments: dict[str, str]) -> None:
        super().__init__(kind)
        self.comments = comments
        self._fields = fields
        self._record = record
        self._has_mutable_fields = any(codec.is_mutable for codec in fields.values())

    def read(self, array: Any) -> list[Any]:
        # Unlike `field`, `flatten` hides what lies under a NULL.
        columns = [
            codec.read(each) for codec, each in zip(self._fields.values(), array.flatten(), strict=True)
        ]
        rows = _with_nulls(list(zip(*columns, strict=True)), array)
        return [row and self._record(**dict(zip(self._fields, row, strict=True))) for row in rows]

    def frozen(self, value: Any) -> Any:
        if value is None:
            return None
        values = (
            tuple(value) if type(value) is self._record and isinstance(value, tuple) else self._values(value)
        )
        if not self._has_mutable_fields:
            return values
        return tuple(codec.frozen(each) for codec, each in zip(self._fields.values(), values, strict=True))

    def _values(self, row: Any) -> tuple[Any, ...]:
        names = self._fields
        if type(row) is self._record and not isinstance(row, dict):
            return attrgetter(*names)(row) if len(names) > 1 else (getattr(row, *names),)
        if hasattr(row, "_asdict"):
            row = row._asdict()
        elif dataclasses.is_dataclass(row):
            row = {each.name: getattr(row, each.name) for each in dataclasses.fields(row)}
        if isinstance(row, tuple) and len(row) == len(names):
            return row
        optional: frozenset[str] = getattr(self._record, "__optional_keys__", frozenset())
        if isinstance(row, Mapping) and names.keys() - optional <= row.keys() <= names.keys():
            return tuple(map(row.get, names))
        found = f"the fields {list(row)}" if isinstance(row, Mapping) else f"a {type(row).__name__}"
        raise MisfitError(f"a row needs the fields {list(names)}, and this is {found}")

    def _build(self, values: Sequence[Any]) -> Any:
        nothing = (None,) * len(self._fields)
        columns = self.columns([nothing if each is None else each for each in values])
        return pa.StructArray.from_arrays(columns, fields=list(self.type), mask=_mask(values))

    def columns(self, rows: Sequence[Any]) -> list[Any]:
        """An array for each field of rows that are frozen."""
        columns, transposed = [], list(zip(*rows, strict=True)) or [()] * len(self._fields)
        for (name, codec), values in zip(self._fields.items(), transposed, strict=True):
            try:
                columns.append(codec.write(values))
            except MisfitError as error:
                raise MisfitError(f"field {name!r}: {error}") from None
        return columns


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
