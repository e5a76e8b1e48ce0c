"""What the Python client makes of its input: sources that are used up, times in objects, and column names."""

import collections
import datetime
import gc
import pickle
import warnings
import weakref

import anabranch
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from mock_api import Api
from observe import until

BATCH = pa.record_batch({"n": [1, 2, 3]})
TABLE = pa.Table.from_batches([BATCH] * 3)
TOTAL = [{"n": 18}]


@pytest.fixture
def client(server):
    with anabranch.connect(server.listeners["flight"]) as client:
        yield client


def used_up():
    return pytest.raises(ValueError, match=r"has been read from|is used up")


def reader(batches):
    return pa.RecordBatchReader.from_batches(BATCH.schema, batches)


class Exported:
    """A C stream of whatever `batches` gives."""

    def __init__(self, batches):
        self.batches = batches

    def __arrow_c_stream__(self, requested_schema=None):
        return reader(iter(self.batches)).__arrow_c_stream__(requested_schema)


class Iterated:
    """An iterable over whatever `batches` gives."""

    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        yield from iter(self.batches)


class Flaky:
    """Three equal batches. It raises once, after the first, and then goes on."""

    def __init__(self):
        self.steps = iter([BATCH, None, BATCH, BATCH])

    def __iter__(self):
        return self

    def __next__(self):
        if (batch := next(self.steps)) is None:
            raise OSError("a blip")
        return batch


ONE_SHOT = {
    "iterator": iter,
    "generator": lambda batches: (batch for batch in batches),
    "map": lambda batches: map(pa.record_batch, batches),
    "reader": reader,
    "C stream": lambda batches: Exported(iter(batches)),
    "iterable": lambda batches: Iterated(iter(batches)),
}
one_shot = pytest.mark.parametrize("make", ONE_SHOT.values(), ids=ONE_SHOT)


@one_shot
def test_a_one_shot_source_is_read_once_by_any_entry_point(client, make):
    source = make(TABLE.to_batches())
    with client.open("sum_columns") as execution:
        execution.run(0, source)
        for again in [
            lambda: execution.run(0, source),
            lambda: execution.run(0, lambda: source),
            lambda: client.call("sum_columns", source).read_all(),
            lambda: client.fan_out("sum_columns", source),
            lambda: client.fan_out("sum_columns", [source]),
        ]:
            with used_up():
                again()
        assert execution.finalize(1).to_pylist() == TOTAL


@one_shot
def test_the_rest_of_a_source_that_failed_is_not_taken_for_the_whole(client, make):
    source = make(Flaky())
    with client.open("sum_columns") as execution:
        with pytest.raises(OSError, match="a blip"):
            execution.run(0, source)
        with used_up():
            execution.run(0, source)
        with pytest.raises(anabranch.Error, match="missing_substreams"):
            execution.finalize(1)


def test_a_spent_source_behind_a_new_one_does_not_empty_its_partition(client, duckdb):
    batches, relation = iter(TABLE.to_batches()), duckdb.from_arrow(TABLE.to_reader())
    for source in [lambda: reader(batches), relation]:
        with client.open("sum_columns") as execution:
            execution.run(0, source)
            with used_up():
                execution.run(0, source)
            assert execution.finalize(1).to_pylist() == TOTAL


def test_duckdb_s_results(client, duckdb):
    query = "SELECT range AS n FROM range(5000)"
    stream, relation = duckdb.cursor().execute(query).to_arrow_reader(), duckdb.sql(query)
    assert relation.fetchone() == (0,)
    for source in [stream, relation, relation]:
        assert client.call("sum_columns", source).read_all().to_pylist() == [{"n": sum(range(5000))}]
    with used_up():
        client.call("sum_columns", stream)


def test_a_source_that_starts_afresh_can_be_used_again(client):
    batches = TABLE.to_batches()
    frames = [TABLE.to_pandas(), pl.from_arrow(TABLE), TABLE.to_struct_array()]
    for source in [TABLE, batches, collections.deque(batches), Exported(batches), Iterated(batches), *frames]:
        for _ in range(2):
            assert client.call("sum_columns", source).read_all().to_pylist() == TOTAL
        assert client.fan_out("sum_columns", [source, source]).to_pylist() == [{"n": 36}]


@pytest.mark.parametrize("wrap", [Exported, Iterated])
def test_a_source_that_starts_afresh_can_be_run_again_after_a_failure(client, wrap):
    source = wrap(Flaky())
    with client.open("sum_columns") as execution:
        with pytest.raises(OSError, match="a blip"):
            execution.run(0, source)
        source.batches = TABLE.to_batches()
        execution.run(0, source)
        assert execution.finalize(1).to_pylist() == TOTAL


def test_an_empty_source_is_not_used_up_and_a_list_can_empty_a_partition(client):
    empty = iter([])
    with client.open("sum_columns") as execution:
        for number, source in [(0, TABLE), (1, empty), (1, empty), (2, TABLE), (2, [])]:
            execution.run(number, source)
        assert execution.finalize(3).to_pylist() == TOTAL


def test_an_iterator_in_an_option_is_read_once(client):
    filters = [("n", "in", iter([1, 2]))]
    assert client.call("echo", BATCH, filters=filters).read_all().num_rows == 2
    with used_up():
        client.call("echo", BATCH, filters=filters)


def test_remembering_a_source_does_not_keep_it_alive(client):
    inner = Iterated([BATCH])
    alive = weakref.ref(inner)
    # A `map` takes no weak reference, and holds its function to the end.
    client.call("echo", map(lambda batch, _=inner: batch, [BATCH])).read_all()
    del inner
    until(lambda: client.call("echo", iter([BATCH])).read_all() and gc.collect() >= 0 and alive() is None)


MOMENT, SPAN = pd.Timestamp(1_600_000_000_000_000_001), pd.Timedelta(-1)
COARSE = datetime.datetime(2020, 1, 1)
FAR = datetime.datetime(9999, 1, 1)


def objects(values):
    return pd.DataFrame({"x": pd.Series(values, dtype=object)})


@pytest.mark.parametrize(
    "values",
    [
        [COARSE, None, MOMENT],
        [MOMENT.tz_localize("Asia/Tokyo"), MOMENT.tz_localize("UTC")],
        [datetime.timedelta(1), SPAN],
        [[COARSE], None, [None, MOMENT]],
        [{"at": MOMENT, "spans": [SPAN], "far": FAR}, None],
        [COARSE, FAR],
    ],
    ids=range(6),
)
def test_times_in_objects_arrive_whole(client, values):
    assert client.call("echo", objects(values)).read_all()["x"].to_pylist() == values
    assert client.fan_out("echo", objects(values)["x"])["x"].to_pylist() == values


def test_times_in_categories_and_beside_nat_arrive_whole(client):
    categories = pd.Categorical.from_codes([1, -1, 0], pd.Index([MOMENT, COARSE], dtype=object))
    frame = objects([pd.NaT, MOMENT, float("nan")]).assign(y=categories)
    expected = {"x": [None, MOMENT, None], "y": [COARSE, None, MOMENT]}
    assert client.call("echo", frame).read_all().to_pydict() == expected


@pytest.mark.parametrize(
    "values",
    [
        [MOMENT, FAR],
        [SPAN, datetime.timedelta(999_999)],
        [MOMENT, MOMENT.tz_localize("UTC")],
        [COARSE.date(), MOMENT],
        [datetime.time(1, tzinfo=datetime.timezone(datetime.timedelta(hours=2)))],
    ],
    ids=range(5),
)
def test_times_that_no_type_holds_are_an_error(client, values):
    with pytest.raises(ValueError, match="no Arrow type holds the column 'x'"):
        client.call("echo", objects(values))
    with pytest.raises(TypeError, match="no Arrow type fits the value in the filter"):
        client.call("echo", BATCH, filters=[("n", "in", values)])


@pytest.mark.parametrize("condition", [("x", "=", SPAN), ("x", "in", [SPAN]), ("x", "=", {"a": [SPAN]})])
def test_a_duration_that_a_filter_would_cut_is_an_error(client, condition):
    with pytest.raises(ValueError, match="has a duration with nanoseconds"):
        client.call("echo", objects([SPAN]), filters=[condition])


def test_a_nested_literal_keeps_its_nanoseconds(client):
    frame = objects([[MOMENT + SPAN], [MOMENT], [MOMENT - SPAN]]).assign(row=range(3))
    for literal in [[MOMENT], np.array([MOMENT], dtype=object)]:
        kept = client.call("echo", frame, filters=[("x", "=", literal)]).read_all()
        assert kept["row"].to_pylist() == [1]


@pytest.fixture
def fetching(start_server):
    """A client whose server may call a mock API, and a URL there."""
    with Api() as api:
        yield anabranch.connect(start_server("--allow-host", api.host).listeners["flight"]), f"{api.url}/a"


def test_columns_whose_names_and_places_disagree_are_a_warning(fetching):
    client, url = fetching
    stray, swapped = pa.table({"url": [url], "email": ["e"]}), pa.table({"link": [url], "URL": ["u"]})
    with pytest.warns(UserWarning, match="the column 'email' as its parameter 'row_body'") as caught:
        assert client.call("http_fetch", stray).read_all()["status"].to_pylist() == [200]
    assert [each.filename for each in caught] == [__file__]
    with pytest.warns(UserWarning, match="the column 'URL' as its parameter 'row_body'"):
        client.fan_out("http_fetch", swapped)
    with client.open("http_fetch") as execution, pytest.warns(UserWarning, match="'email'"):
        pickle.loads(pickle.dumps(execution)).run(0, stray)


def test_ordinary_names_are_no_warning_and_cost_one_listing(fetching, monkeypatch):
    client, url = fetching
    listed, functions = [], client._connection.functions
    monkeypatch.setattr(client._connection, "functions", lambda name: listed.append(name) or functions(name))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for names in [["url"], ["link"], ["url", "body"], ["url", "request_body"], ["link", "note"]]:
            client.call("http_fetch", pa.table([[url]] * len(names), names)).read_all()
        client.call("sha256", pa.table({"text": ["a"]})).read_all()
        client.call("approx_distinct", pa.table({"tag": [1], "value": [2]}), group_by="tag").read_all()
    assert listed == ["http_fetch", "sha256", "approx_distinct"]
