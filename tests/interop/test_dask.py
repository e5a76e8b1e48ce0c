"""`anabranch.dask`, on Dask's threads. test_replicas.py has a cluster of processes."""

import datetime
import hashlib
from decimal import Decimal

import anabranch
import anabranch.dask
import dask
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pytest
from observe import metric, observed_servers


@pytest.fixture
def client(server):
    return anabranch.connect(server.listeners["flight"])


@pytest.fixture
def start(tmp_path):
    yield from observed_servers(tmp_path)


def frame_of(meta, *partitions):
    """A frame whose partitions keep the dtypes that pandas gave them, whatever it declares."""
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed([dask.delayed(part) for part in partitions], meta=meta, verify_meta=False)


def numbers(count=1000, partitions=7):
    return dd.from_pandas(pd.DataFrame({"n": range(count)}), npartitions=partitions)


def test_reduce_uses_a_substream_for_each_partition_and_leaves_nothing(start, monkeypatch):
    server = start()
    counts, finalize = [], anabranch.Execution.finalize
    monkeypatch.setattr(anabranch.Execution, "finalize", lambda it, n: counts.append(n) or finalize(it, n))
    client = anabranch.connect(server.listeners["flight"])
    assert anabranch.dask.reduce(client, "sum_columns", numbers()).to_pylist() == [{"n": 499_500}]
    assert (counts, metric(server, "stored_executions")) == ([7], 0)


def test_empty_partitions_and_an_index_that_is_not_data(client):
    frame = numbers()
    odd_and_small = frame[(frame.n < 10) & (frame.n % 4 != 0)]
    assert anabranch.dask.reduce(client, "sum_columns", odd_and_small).to_pylist() == [{"n": 33}]
    assert anabranch.dask.reduce(client, "profile", frame[frame.n < 0].n)["rows"].to_pylist() == [0]
    assert anabranch.dask.map(client, "echo", odd_and_small).compute()["n"].tolist() == [1, 2, 3, 5, 6, 7, 9]


def test_sessions_span_partitions_and_groups_merge(client):
    events = pd.DataFrame({"visitor": list("ababab"), "at": [0, 0, 10, 100, 20, 105]})
    frame = dd.from_pandas(events, npartitions=3)
    sessions = anabranch.dask.reduce(
        client, "sessionize", frame, {"key": "visitor", "time": "at", "gap_seconds": 10}
    )
    assert [tuple(row.values()) for row in sessions.to_pylist()] == [
        ("a", 0, 20, 3),
        ("b", 0, 0, 1),
        ("b", 100, 105, 2),
    ]
    groups = anabranch.dask.reduce(client, "approx_distinct", frame, group_by="visitor")
    assert dict(zip(*groups.to_pydict().values(), strict=True)) == {"a": 3, "b": 3}


def test_partitions_whose_dtypes_drift(client):
    day = datetime.datetime(2026, 1, 2)
    first = pd.DataFrame(
        {
            "n": [2**60 + 1],
            "text": pd.Series(["a"], dtype=object),
            "flag": [True],
            "tag": pd.Categorical(["x"]),
            "at": pd.Series([day], dtype="M8[us]"),
        }
    )
    gaps = pd.DataFrame(
        {
            "n": [2, None],
            "text": ["b", None],
            "flag": [False, None],
            "tag": pd.Categorical(["t1", None], [f"t{n}" for n in range(300)]),
            "at": pd.Series([day, None], dtype="M8[ns]"),
        }
    )
    nothing = pd.DataFrame({name: [None] for name in first})
    not_numbers = pd.DataFrame({name: [float("nan")] for name in reversed(first.columns)})
    frame = frame_of(first.iloc[:0], nothing, first, nothing.iloc[:0], gaps, not_numbers)
    expected = {
        "n": [None, 2**60 + 1, 2, None, None],
        "text": [None, "a", "b", None, None],
        "flag": [None, True, False, None, None],
        "tag": [None, "x", "t1", None, None],
        "at": [None, day, day, None, None],
    }
    assert anabranch.dask.reduce(client, "sum_columns", frame).to_pylist() == [{"n": 2**60 + 3}]
    mapped = anabranch.dask.map(client, "echo", frame)
    assert pa.Table.from_pandas(mapped.compute(), preserve_index=False).to_pydict() == expected
    for partition in dask.compute(*mapped.to_delayed()):
        assert partition.dtypes.to_dict() == mapped.dtypes.to_dict()


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        ("int64", [1.5]),
        ("int8", [300]),
        ("float32", [0.1]),
        ("float64", [2**60 + 1]),
        ("int64", ["1"]),
        (object, [1]),
        (object, [b"bytes"]),
        ("M8[s]", [pd.Timestamp("2026-01-01 00:00:00.5")]),
        ("M8[us]", [pd.Timestamp("2026-01-01", tz="UTC")]),
    ],
)
def test_drift_that_would_change_a_value_is_an_error(client, dtype, values):
    frame = frame_of(pd.DataFrame({"x": pd.Series(dtype=dtype)}), pd.DataFrame({"x": values}))
    with pytest.raises(ValueError, match="column 'x' of a partition does not fit"):
        anabranch.dask.reduce(client, "profile", frame)


@pytest.mark.parametrize(
    ("kind", "fits", "changes"),
    [
        (pa.list_(pa.int64()), [1, None], [1.5]),
        (pa.list_(pa.float32()), [0.5], [0.1]),
        (pa.list_(pa.string()), ["ab"], "ab"),
        (pa.struct({"a": pa.int64(), "b": pa.int64()}), {"a": 1}, {"a": 1, "c": 2}),
        (pa.map_(pa.string(), pa.int64()), {"a": 1}, {"a": 1.5}),
    ],
)
def test_objects_that_would_change_are_an_error(client, kind, fits, changes):
    def echo(value):
        column = pd.DataFrame({"x": pd.Series([value, None], dtype=object)})
        return anabranch.dask.map(
            client, "echo", frame_of(column.iloc[:0], column), types={"x": kind}
        ).compute()

    assert pa.array(echo(fits)["x"]).to_pylist() == pa.array([fits, None], kind).to_pylist()
    with pytest.raises(ValueError, match="would change"):
        echo(changes)


@pytest.mark.parametrize(
    ("kind", "value"), [(pa.timestamp, pd.Timestamp(1001)), (pa.duration, pd.Timedelta(1001))]
)
def test_objects_keep_their_nanoseconds_or_are_an_error(client, kind, value):
    column = pd.DataFrame({"x": pd.Series([value], dtype=object)})
    frame = frame_of(column.iloc[:0], column)
    assert anabranch.dask.map(client, "echo", frame, types={"x": kind("ns")}).compute()["x"].tolist() == [
        value
    ]
    with pytest.raises(ValueError, match="does not fit"):
        anabranch.dask.map(client, "echo", frame, types={"x": kind("us")}).compute()


def test_a_column_out_of_place_is_a_warning_before_any_row_is_sent(conformance_server):
    client = anabranch.connect(conformance_server.listeners["flight"])
    first, second = (each.name for each in client.functions("quotient")[0].parameters)
    swapped = pd.DataFrame({second: [2], first: [6]})
    with pytest.warns(UserWarning, match=f"the column {second!r} as its parameter {first!r}"):
        anabranch.dask.map(client, "quotient", frame_of(swapped.iloc[:0], swapped))


def test_types_name_what_object_columns_hold(client):
    first = pd.DataFrame({"price": [Decimal("1.5")], "tags": [[1]]})
    frame = frame_of(first.iloc[:0], first, pd.DataFrame({"price": [Decimal("100.25")], "tags": [[]]}))
    types = {"price": pa.decimal128(10, 2), "tags": pa.list_(pa.int64())}
    total = anabranch.dask.reduce(client, "sum_columns", frame, types=types)
    assert total.to_pylist() == [{"price": Decimal("101.75")}]
    with pytest.raises(ValueError, match="not a column"):
        anabranch.dask.reduce(client, "sum_columns", frame, types={"prize": pa.int64()})


def test_a_map_is_lazy_and_can_be_computed_later_and_twice(start):
    server = start()
    with anabranch.connect(server.listeners["flight"]) as client:
        exploded = anabranch.dask.map(client, "explode", numbers(100), filters=[("i", "<", 50)])
    assert metric(server, "stored_executions") == 0
    server.restart()
    expected = [i for n in range(100) for i in range(min(n, 50))]
    for _ in range(2):
        assert exploded.compute()["i"].tolist() == expected
    assert len(exploded) == len(expected)
    assert anabranch.dask.reduce(client, "sum_columns", exploded).to_pylist() == [{"i": sum(expected)}]


def test_a_scalar_s_output_lines_up_with_its_frame(client):
    frame = dd.from_pandas(pd.DataFrame({"name": list("abcde")}, index=[10, 20, 30, 40, 50]), npartitions=2)
    digests = anabranch.dask.map(client, "sha256", frame["name"])
    joined = frame.assign(digest=digests[digests.columns[0]]).compute()
    assert joined["digest"].tolist() == [hashlib.sha256(name.encode()).hexdigest() for name in "abcde"]


def test_maps_that_differ_in_an_argument_are_told_apart(client):
    maps = [anabranch.dask.map(client, "echo", numbers(), filters=[("n", "<", n)]) for n in [3, 5]]
    assert [len(output) for output in dask.compute(*maps)] == [3, 5]


def test_errors(client):
    with pytest.raises(ValueError, match="use reduce"):
        anabranch.dask.map(client, "sum_columns", numbers())
    with pytest.raises(ValueError, match="use map"):
        anabranch.dask.reduce(client, "echo", numbers())
    with pytest.raises(TypeError, match="expected a Dask"):
        anabranch.dask.reduce(client, "sum_columns", numbers().compute())
    for run in [anabranch.dask.map, anabranch.dask.reduce]:
        with pytest.raises(anabranch.Error, match=r"^unknown_function"):
            run(client, "nothing", numbers())
    with pytest.raises(anabranch.Error, match=r"^invalid_argument"):
        anabranch.dask.reduce(client, "sum_columns", numbers() + 2**62)
