"""What hints mean in Arrow. Each value crosses unchanged, or is refused."""

from __future__ import annotations

import random
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, TypedDict

import anabranch
import cloudpickle
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.typing import NDArray

UTC = timezone.utc


@dataclass
class Point:
    x: float
    tags: list[str]
    seen: date | None = None


class Line(NamedTuple):
    start: Point
    price: Annotated[Decimal, pa.decimal128(10, 2)]


class Loose(TypedDict, total=False):
    a: int
    b: bytes


POINT = pa.struct({"x": pa.float64(), "tags": pa.list_(pa.string()), "seen": pa.date32()})
POINTS = [Point(1.5, ["a", "é"], date(2024, 2, 29)), Point(-0.0, [])]
# A hint, its Arrow type, and values.
HINTS = {
    "bool": (bool, pa.bool_(), [True, False]),
    "int": (int, pa.int64(), [-(2**63), 2**63 - 1]),
    "uint": (Annotated[int, pa.uint64()], pa.uint64(), [2**64 - 1]),
    "float": (float, pa.float64(), [0.1, float("inf")]),
    "str": (str, pa.string(), ["", "é\0"]),
    "bytes": (bytes, pa.binary(), [b"\xff", b""]),
    "date": (date, pa.date32(), [date.min, date.max]),
    "time": (time, pa.time64("us"), [time.max]),
    "datetime": (datetime, pa.timestamp("us"), [datetime.min, datetime.max]),
    "zoned": (
        Annotated[datetime, pa.timestamp("ms", "UTC")],
        pa.timestamp("ms", "UTC"),
        [datetime(2020, 1, 1, tzinfo=UTC)],
    ),
    "timedelta": (timedelta, pa.duration("us"), [timedelta(-3, 4, 5)]),
    "decimal": (Decimal, pa.decimal128(38, 18), [Decimal("1.500000000000000001")]),
    "list": (list[list[int | None]], pa.list_(pa.list_(pa.int64())), [[[1, None], []], []]),
    "tuple": (tuple[str, ...], pa.list_(pa.string()), [("a", "b"), ()]),
    "dict": (dict[str, Point], pa.map_(pa.string(), POINT), [{"p": POINTS[0], "q": POINTS[1]}, {}]),
    "dataclass": (Point, POINT, POINTS),
    "named": (
        list[Line],
        pa.list_(pa.struct({"start": POINT, "price": pa.decimal128(10, 2)})),
        [[Line(POINTS[0], Decimal("0.10"))]],
    ),
    "typed": (Loose, pa.struct({"a": pa.int64(), "b": pa.binary()}), [{"a": 1, "b": b"x"}]),
    "vector": (
        NDArray[np.float32],
        pa.list_(pa.float32()),
        [np.array([0.5, 2], np.float32), np.array([], np.float32)],
    ),
    "fixed": (
        Annotated[np.ndarray, pa.list_(pa.int64(), 2)],
        pa.list_(pa.int64(), 2),
        [np.array([2**62 + 1, 2])],
    ),
}

# What a function is declared to return, and a value that does not fit.
MISFITS = [
    (int, 1.5),
    (int, Decimal("1.5")),
    (int, 2**63),
    (int, "1"),
    (float, 2**60 + 1),
    (float, "1"),
    (float, np.uint64(2**64 - 1)),
    (Annotated[float, pa.float32()], 1e300),
    (Literal["a"], "b"),
    (list[str], pd.DataFrame({"a": [1]})),
    (NDArray[np.int64], [2**53 + 1, 1.0]),
    (NDArray[np.int64], np.array([2.0**53])),
    (NDArray[np.float64], pa.array([1.0, None])),
    (str, 1),
    (str, "\ud800"),
    (bool, 2),
    (date, datetime(2020, 1, 1, 12)),
    (date, 5),
    (datetime, datetime(2020, 1, 1, tzinfo=UTC)),
    (datetime, pd.Timestamp("2020-01-01 00:00:00.000000001")),
    (HINTS["zoned"][0], datetime(2020, 1, 1)),
    (HINTS["zoned"][0], datetime(2020, 1, 1, microsecond=1, tzinfo=UTC)),
    (time, time(1, tzinfo=UTC)),
    (timedelta, 5),
    (Annotated[Decimal, pa.decimal128(4, 1)], Decimal("1.25")),
    (list[str], "abc"),
    (list[int], [1.5]),
    (list[int], {1: 2}),
    (Point, {"x": 1, "tags": [], "seen": None, "more": 1}),
    (Point, {"x": 1}),
    (Point, (1,)),
    (NDArray[np.int64], np.array([1.5])),
    (NDArray[np.float64], np.ones((2, 2))),
    (HINTS["fixed"][0], np.arange(3)),
]


def declared(name, takes, gives, body, **options):
    body.__annotations__ = {"value": takes, "return": gives}
    return anabranch.scalar(name=name, **options)(body)


def constantly(result):
    return lambda value: result


def plain(value):
    """As pyarrow takes it."""
    if isinstance(value, Point | Line):
        return {
            key: plain(each)
            for key, each in (vars(value) if isinstance(value, Point) else value._asdict()).items()
        }
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    return [plain(each) for each in value] if isinstance(value, list | tuple) else value


@pytest.fixture(scope="module")
def client():
    functions = []
    for name, (hint, _, _) in HINTS.items():
        functions.append(declared(f"same_{name}", hint, hint, lambda value: value))
        functions.append(declared(f"show_{name}", hint, str, lambda value: repr(value)))
    for at, (hint, misfit) in enumerate(MISFITS):
        functions.append(declared(f"misfit_{at}", int, hint, constantly(misfit)))
    for name, kind in [
        ("column", pa.int32()),
        ("texts", pa.string()),
        ("moments", pa.timestamp("s")),
        ("matrix", pa.list_(pa.float32(), 2)),
    ]:
        make = lambda value: cloudpickle.loads(value[0].as_py())  # noqa: E731
        functions.append(declared(name, pa.BinaryArray, Any, make, returns=kind))

    @anabranch.scalar
    def constants(
        *, on: date, at: datetime, price: Decimal, some: list[int], clock: time | None = None
    ) -> str:
        return repr((on, at, price, some, clock))

    # The workers cannot import this module, as they could not a notebook.
    cloudpickle.register_pickle_by_value(__import__(__name__))
    with anabranch.start(*functions, constants) as client:
        yield client


def call(client, name, array):
    return client.call(name, pa.table({"value": array})).read_all()["result"]


@pytest.mark.parametrize("name", HINTS)
def test_values_cross_unchanged(client, name):
    _, kind, values = HINTS[name]
    values = random.Random(1).choices([*values, None], k=3000)
    array = pa.array([plain(each) for each in values], kind)
    assert call(client, f"same_{name}", array).combine_chunks().equals(array)
    shown = [
        each and each.replace("zoneinfo.ZoneInfo(key='UTC')", repr(UTC))
        for each in call(client, f"show_{name}", array).to_pylist()
    ]
    assert shown == [None if each is None else repr(each) for each in values]


@pytest.mark.parametrize("at", range(len(MISFITS)))
def test_a_result_that_does_not_fit_is_refused(client, at):
    with pytest.raises(anabranch.Error, match="invalid_output"):
        call(client, f"misfit_{at}", [1])


@pytest.mark.parametrize(
    ("name", "array", "shown"),
    [
        ("int", pa.array([1], pa.uint8()), "1"),
        ("str", pa.array(["a"]).dictionary_encode(), "'a'"),
        ("date", pa.array([date(2020, 1, 2)], pa.date64()), "datetime.date(2020, 1, 2)"),
        ("datetime", pa.array([10**9], pa.timestamp("ns")), "datetime.datetime(1970, 1, 1, 0, 0, 1)"),
        (
            "datetime",
            pa.array([0], pa.timestamp("s", "+02:00")),
            "datetime.datetime(1970, 1, 1, 2, 0, tzinfo=",
        ),
        ("datetime", pa.array(["2020-01-02T03:04"]), "datetime.datetime(2020, 1, 2, 3, 4)"),
        ("decimal", pa.array([Decimal("1.50")]), "Decimal('1.50')"),
        ("decimal", pa.array([7]), "Decimal('7')"),
        ("tuple", pa.array([["a"]], pa.large_list(pa.field("l", pa.string_view()))), "('a',)"),
        ("vector", pa.array([[1, 2]], pa.list_(pa.int8(), 2)), "array([1., 2.], dtype=float32)"),
        ("typed", pa.array([{"b": b"x", "a": 1}]), "{'a': 1, 'b': b'x'}"),
    ],
)
def test_other_spellings_of_a_type_are_taken(client, name, array, shown):
    assert call(client, f"show_{name}", array)[0].as_py().startswith(shown)


@pytest.mark.parametrize(
    ("name", "array"),
    [
        ("datetime", pa.array([1], pa.timestamp("ns"))),
        ("datetime", pa.array(["2020-01-02T03:04:05.0000001"])),
        ("datetime", pa.array(["2020-01-02T10.5"])),
        ("zoned", pa.array([1], pa.timestamp("us", "UTC"))),
        ("zoned", pa.array([0], pa.timestamp("ms"))),
        ("time", pa.array([1], pa.time64("ns"))),
        ("time", pa.array([86_400 * 10**6], pa.time64("us"))),
        ("date", pa.array([2**30], pa.date32())),
        ("decimal", pa.array([0.1])),
        ("timedelta", pa.array([(1, 0, 0)], pa.month_day_nano_interval())),
        ("vector", pa.array([[0.1]])),
        ("vector", pa.array([[1.0, None]])),
        ("fixed", pa.array([[1, 2, 3]])),
        ("typed", pa.array([{"a": 1, "b": b"", "c": 2}])),
        ("dict", pa.array([[("p", None), ("p", None)]], pa.map_(pa.string(), POINT))),
    ],
)
def test_input_that_would_change_is_refused(client, name, array):
    with pytest.raises(anabranch.Error, match=r"invalid_(input|argument)"):
        call(client, f"show_{name}", array)


def test_a_column_may_be_of_any_library(client):
    def made(name, column):
        return call(client, name, [cloudpickle.dumps(column)] * 2).to_pylist()

    for make in [list, np.array, pd.Series, pl.Series, pa.array, lambda values: pa.chunked_array([values])]:
        assert made("column", make([1, 2])) == [1, 2]
        for misfit in [[1.5, 2.0], ["1", "2"], [2**40, 1], [1]]:
            with pytest.raises(anabranch.Error, match="invalid_output"):
                made("column", make(misfit))
    assert made("matrix", np.array([[1.0, 2], [3, 4]]).T) == [[1, 3], [2, 4]]
    assert made("texts", np.array(["a\0b", ""])) == ["a\0b", ""]
    with pytest.raises(anabranch.Error, match="no unit"):
        made("moments", np.array([1, 2], "datetime64[10s]"))


def test_constants_are_converted_exactly(client):
    arguments = {"on": "2020-01-02", "at": "2020-01-02T03:04:05Z", "price": "1.10", "some": [1.0]}
    [shown] = client.call("constants", pa.table({"n": [1]}).select([]), arguments).read_all()[0].to_pylist()
    assert shown == repr(
        (date(2020, 1, 2), datetime(2020, 1, 2, 3, 4, 5, tzinfo=UTC), Decimal("1.10"), [1], None)
    )
    for name, text in [
        ("on", "2020-01-02T03:00:00"),
        ("on", "2020-01-01T19:00:00-05:00"),
        ("clock", "01:02:03.123456789"),
    ]:
        with pytest.raises(anabranch.Error, match="cannot be held"):
            client.call("constants", pa.table({}), {**arguments, name: text})


@pytest.mark.parametrize(
    ("name", "literal"),
    [
        ("bool", "true"),
        ("date", "DATE '2024-02-29'"),
        ("time", "TIME '01:02:03.000004'"),
        ("datetime", "TIMESTAMP '2024-02-29 01:02:03.000004'"),
        ("zoned", "TIMESTAMPTZ '2024-02-29 01:02:03+05'"),
        ("timedelta", "INTERVAL 50 HOURS"),
        ("decimal", "12.34"),
        ("list", "[[1, NULL], []]"),
        ("vector", "[0.5, 2]::FLOAT[]"),
        ("fixed", "[1, 2]::BIGINT[2]"),
        ("dataclass", "{'x': 1.5, 'tags': ['a'], 'seen': DATE '2020-01-01'}"),
        ("dict", "MAP {'p': {'x': 1.5, 'tags': ['a'], 'seen': NULL::DATE}}"),
    ],
)
def test_values_of_duckdb_cross_unchanged(client, duckdb, name, literal):
    duckdb.execute(f"ATTACH 'anabranch' AS a (TYPE vgi, LOCATION '{client.duckdb_location}')")
    query = f"SELECT a.same_{name}(v) = v FROM (VALUES ({literal}), (NULL)) t(v)"
    assert duckdb.sql(query).fetchall() == [(True,), (None,)]
