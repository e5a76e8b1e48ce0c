"""From a column to Python's objects and back. Whatever would be cut or guessed on the way is refused."""

from __future__ import annotations

import numbers
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa

from .casts import MisfitError, cast, family, plain

_NONE = type(None)


class Codec:
    """Values that pyarrow itself converts exactly."""

    is_mutable = False
    """Whether a value can change after a function has given it, as a buffer that it uses again does."""

    def __init__(self, kind: Any) -> None:
        self.type = kind

    def read(self, array: Any) -> list[Any]:
        values: list[Any] = array.to_pylist()
        return values

    def frozen(self, value: Any) -> Any:
        """A copy that nothing else can change, and whose `repr` has all of it."""
        return value

    def convert(self, values: Iterable[Any]) -> Any:
        return self.write(list(map(self.frozen, values) if self.is_mutable else values))

    def write(self, values: Sequence[Any]) -> Any:
        """An array of values that are frozen."""
        try:
            return self._build(values)
        except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
            advice = "; quantize it, or declare another scale" if "Rescaling" in str(error) else ""
            cause = str(error).replace("Expected bytes, got", "it is")
            raise MisfitError(f"a value does not fit {self.type}: {cause}{advice}") from None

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


class Float(Codec):
    def _build(self, values: Sequence[Any]) -> Any:
        if set(map(type, values)) - {float, int, _NONE}:
            # pyarrow takes NumPy's largest unsigned integers for negative ones.
            values = [int(each) if isinstance(each, numbers.Integral) else each for each in values]
        return cast(pa.array(values, pa.float64()), self.type)


class Bytes(Codec):
    is_mutable = True

    def frozen(self, value: Any) -> Any:
        return bytes(value) if isinstance(value, bytearray | memoryview) else value


class Choices(Codec):
    """A `Literal`."""

    def __init__(self, inner: Codec, choices: Sequence[Any]) -> None:
        super().__init__(inner.type)
        self._inner = inner
        self._choices = list(choices)

    def read(self, array: Any) -> list[Any]:
        values = self._inner.read(array)
        self._check(values)
        return values

    def _build(self, values: Sequence[Any]) -> Any:
        self._check(values)
        return self._inner.write(values)

    def _check(self, values: Sequence[Any]) -> None:
        if set(values) - {None, *self._choices}:
            raise MisfitError(f"a value is none of {self._choices}")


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
        if pa.types.is_time(plain(array.type)):
            _check_within_day(cast(array, pa.time64("us")))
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
    if re.search(r"[.,]\d{6}0*[1-9]|[T ]\d\d(:?\d\d)?[.,]", text):
        raise ValueError("Python would cut the fraction short, or take it for one of a second")
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


def _check_within_day(times: Any) -> None:
    # pyarrow would read 24:00 as 00:00.
    latest = max(filter(None, times.view(pa.int64()).to_pylist()), default=0)
    if timedelta(microseconds=latest).days:
        raise MisfitError("a time cannot hold 24:00")


def _in_microseconds(kind: Any) -> Any:
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    return pa.time64("us") if pa.types.is_time(kind) else pa.duration("us")


def _interval(months: int, days: int, nanoseconds: int) -> timedelta:
    if months or nanoseconds % 1000:
        raise MisfitError("a timedelta cannot hold an interval with months or nanoseconds")
    return timedelta(days=days, microseconds=nanoseconds // 1000)
