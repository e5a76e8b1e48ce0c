"""The Python client's `inputs`, `keep`, frames, progress bar and reprs, against a real server."""

import hashlib
import io
import itertools
import math
import os
import pickle
import random
import re
import subprocess
import sys
import threading
import warnings
from decimal import Decimal
from pathlib import Path

import anabranch
import anabranch.dask
import command
import dask.dataframe as dd
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from mock_api import Api
from observe import until
from random_tables import any_batches

ORDERS = pa.table({"i": [7, 8, 9, 10, 11], "name": ["a", "b", None, "a", "e"], "n": [2, 0, 5, None, 3]})
EXPLODED = [{**row, "i_1": i} for row in ORDERS.to_pylist() for i in range(row["n"] or 0)]
PAGED = {"page_size": 2}
BIG = 2**62 + 1
LONG = "too long to be inside a view"


@pytest.fixture
def client(server):
    with anabranch.connect(server.listeners["flight"]) as client:
        yield client


def digest(text):
    return None if text is None else hashlib.sha256(text.encode()).hexdigest()


def explode(client, data, **options):
    return client.call("explode", data, PAGED, inputs="n", keep=True, **options)


def batches(table, rows=2):
    return table.to_batches(max_chunksize=rows)


@pytest.mark.parametrize(
    ("function", "flags", "options"),
    [
        ("echo", "-i n -i i", {"inputs": ["n", "i"]}),
        ("sha256", "-i name", {"inputs": "name"}),
        ("sha256", "-i name -k", {"inputs": "name", "keep": True}),
        ("explode", "-i n -k", {"inputs": "n", "keep": True}),
        ("explode", "-i n -k --columns i_2,name", {"inputs": "n", "keep": True, "columns": ["i_2", "name"]}),
        ("explode", "-i n -k --columns name", {"inputs": "n", "keep": True, "columns": "name"}),
        ("explode", "-i n -k --columns i_2", {"inputs": "n", "keep": True, "columns": "i_2"}),
        ("approx_distinct", "-i n --group-by name", {"inputs": "n", "group_by": "name"}),
        ("approx_distinct", "-i name --group-by name", {"inputs": "name", "group_by": "name"}),
    ],
)
@pytest.mark.parametrize("rows", [5, 0])
def test_inputs_and_keep_give_what_run_gives(client, tmp_path, function, flags, options, rows):
    table = ORDERS.append_column("i_1", ORDERS["i"]).slice(0, rows)
    with pa.ipc.new_stream(tmp_path / "in.arrow", table.schema) as writer:
        writer.write_table(table)
    expected = command.read(tmp_path / "in.arrow", *flags.split(), function=function)
    stream = pa.RecordBatchReader.from_batches(table.schema, batches(table))
    for got in [
        client.call(function, stream, **options).read_all(),
        client.fan_out(function, table, **options),
    ]:
        if "group_by" in options:
            got, expected = got.sort_by("name"), expected.sort_by("name")
        assert got == expected


def test_keep_is_exact_with_pages_filters_and_parent_rows(client):
    empty = batches(ORDERS)[0].slice(0, 0)
    assert explode(client, [empty, *batches(ORDERS), empty]).read_all().to_pylist() == EXPLODED

    table = ORDERS.rename_columns(["parent_row", "name", "n"])
    options = {"inputs": "n", "keep": True, "parent_row": True, "filters": [("i", ">=", 2)]}
    rows = enumerate(table.to_pylist())
    expected = [{**row, "i": i, "parent_row_1": at} for at, row in rows for i in range(2, row["n"] or 0)]
    assert client.call("explode", batches(table), PAGED, **options).read_all().to_pylist() == expected
    assert client.fan_out("explode", table, PAGED, threads=3, **options).to_pylist() == expected
    narrow = client.fan_out("explode", table, PAGED, columns="name", **options)
    assert narrow.to_pylist() == [{key: row[key] for key in ["name", "parent_row_1"]} for row in expected]


def test_keep_alone_passes_every_column(client):
    got = client.call("sha256", ORDERS.select(["name"]), keep=True).read_all()
    assert [list(row.values()) for row in got.to_pylist()] == [
        [x, digest(x)] for x in ORDERS["name"].to_pylist()
    ]


def test_keep_follows_a_batch_that_is_cut(client):
    texts = [f"{at:01000}" for at in range(9000)]
    got = client.call("sha256", pa.table({"at": range(9000), "t": texts}), inputs="t", keep=True).read_all()
    assert got["at"].num_chunks > 1
    assert [each.to_pylist() for each in got.columns] == [list(range(9000)), texts, list(map(digest, texts))]


@pytest.mark.parametrize(
    "column",
    [
        pa.array(["x", LONG, None, "y"], pa.string_view()),
        pa.array([b"x", LONG.encode(), None, b""], pa.binary_view()),
        pa.array([["x"], [LONG, None], None, []], pa.list_(pa.string_view())),
        pa.array([{"s": "x"}, {"s": LONG}, None, {"s": None}], pa.struct([("s", pa.string_view())])),
        pa.array([[], [("k", LONG)], None, [("a", "b")]], pa.map_(pa.string(), pa.string_view())),
        pa.array([[0], [1, 2], None, [3]], pa.list_view(pa.int64())),
        pa.array(["x", "y", None, "x"]).dictionary_encode(),
        pa.RunEndEncodedArray.from_arrays([2, 4], [BIG, None]),
        pa.array([b"a" * 16, b"b" * 16, None, b"c" * 16], pa.uuid()),
        pa.nulls(4),
    ],
    ids=lambda column: str(column.type),
)
def test_a_kept_column_has_its_type_and_values(client, column):
    table = pa.table({"x": column, "n": [1, 3, 2, 1]}).slice(1)
    got = explode(client, batches(table)).read_all()
    got.validate(full=True)
    assert got["x"].type == column.type
    assert got["x"].to_pylist() == [column.to_pylist()[at] for at in [1, 1, 1, 2, 2, 3]]


def test_kept_views_of_short_values_can_go_to_another_library(client):
    table = pa.table({"x": pa.array(["a", None], pa.string_view()), "n": [2, 1]})
    assert explode(client, table).to_polars()["x"].to_list() == ["a", "a", None]


@pytest.mark.parametrize("seed", range(40))
def test_keep_repeats_the_rows_of_any_table(client, seed):
    rng = random.Random(seed)
    parts = any_batches(rng)
    counts = [[rng.randrange(4) for _ in range(len(part))] for part in parts]
    data = [
        part.append_column("count", pa.array(each, pa.int64()))
        for part, each in zip(parts, counts, strict=True)
    ]
    got = client.call("explode", data, PAGED, inputs="count", keep=True).read_all().drop_columns("i")
    rows = [
        part.slice(at, 1) for part in data for at, n in enumerate(part["count"].to_pylist()) for _ in range(n)
    ]
    assert got.schema == data[0].schema
    # As text, because NaN equals nothing.
    assert repr(got.to_pylist()) == repr([row.to_pylist()[0] for row in rows])


def test_each_batch_keeps_its_own_dictionary(client):
    parts = [pa.record_batch({"x": pa.array([x]).dictionary_encode(), "n": [2]}) for x in "ab"]
    assert explode(client, parts).read_all()["x"].to_pylist() == list("aabb")


def test_keep_reads_only_a_little_ahead_of_the_caller(client):
    wide, made = pa.record_batch({"x": [b"x" * (4 << 20)], "n": [1]}), itertools.count(1)
    count = 0

    def endless():
        nonlocal count
        for count in made:  # noqa: B007
            yield wide

    with explode(client, endless()) as reader:
        for read, _ in enumerate(itertools.islice(reader, 300)):
            assert count - read < 20
    until(lambda: not [thread for thread in threading.enumerate() if thread.name == "anabranch"])


def test_a_wide_row_that_is_repeated_comes_in_small_batches(client):
    table = pa.table({"x": [b"a", b"x" * (1 << 20), b"b"], "n": [500, 200, 500]})
    seen = []
    for batch in client.call("explode", table, inputs="n", keep=True):
        assert batch.nbytes < 20 << 20
        seen += zip(map(len, batch["x"].to_pylist()), batch["i"].to_pylist(), strict=True)
    assert seen == [(len(row["x"]), i) for row in table.to_pylist() for i in range(row["n"])]


def test_an_input_that_fails_fails_a_call_with_keep(client):
    def failing():
        yield from batches(ORDERS)
        raise KeyError("the source broke")

    with pytest.raises(KeyError, match="the source broke"):
        explode(client, failing()).read_all()


@pytest.mark.parametrize(
    ("function", "options", "error", "words"),
    [
        (
            "sha256",
            {"inputs": "Nmae"},
            ValueError,
            "'Nmae', and there is no such column; did you mean 'name'",
        ),
        ("sha256", {"inputs": "zzz"}, ValueError, r"the columns are \['i', 'name', 'n'\]"),
        ("sha256", {"inputs": []}, ValueError, "`inputs` is empty"),
        ("sha256", {"inputs": [1]}, TypeError, "a list of names"),
        ("sha256", {"keep": ["name"]}, TypeError, "True or False"),
        ("sha256", {"progress": "no"}, TypeError, "True, False or None"),
        ("approx_distinct", {"inputs": "n", "group_by": "nam"}, ValueError, "`group_by` names 'nam'"),
        ("echo", {"keep": True}, ValueError, "the kind of 'echo' is table-in-out"),
        ("approx_distinct", {"keep": True}, ValueError, "is aggregate"),
        ("explode", {"inputs": "n", "keep": True, "columns": "i1"}, ValueError, "did you mean 'i_1'"),
        ("explode", {"inputs": "n", "keep": True, "filters": [("i", "=", 1)]}, ValueError, "own columns"),
        ("explode", {"inputs": "n", "keep": True, "filters": [[("n", "=", 1)]]}, ValueError, "own columns"),
        ("sha256", {"inputs": "name", "keep": True, "parent_row": True}, anabranch.Error, "row transform"),
    ],
)
def test_a_mistake_is_a_clear_error(client, function, options, error, words):
    for call in [client.call, client.fan_out]:
        with pytest.raises(error, match=words):
            call(function, ORDERS, **options)


def test_a_name_that_two_columns_have_is_refused_only_if_it_is_used(client):
    table = ORDERS.rename_columns(["x", "x", "n"])
    with pytest.raises(ValueError, match="more than one column"):
        client.call("sha256", table, inputs="x")
    assert explode(client, table).read_all().column_names == ["x", "x", "n", "i"]


@pytest.mark.parametrize("options", [{"inputs": "n"}, {"keep": True}])
def test_a_scan_refuses_them(client, options):
    with pytest.raises(ValueError, match=f"a scan has no input, so it takes no `{next(iter(options))}`"):
        client.scan("sequence", [3], **options)


def test_named_columns_are_no_warning_and_a_mistake_has_no_effects(start_server):
    with Api() as api, warnings.catch_warnings():
        warnings.simplefilter("error")
        client = anabranch.connect(start_server("--allow-host", api.host).listeners["flight"])
        table = pa.table({"email": ["e"], "url": [f"{api.url}/a"]})
        with pytest.raises(ValueError, match="did you mean 'status'"):
            client.call("http_fetch", table, inputs="url", keep=True, columns="statu")
        for inputs in ["url", ["url", "email"]]:
            got = client.call("http_fetch", table, inputs=inputs, keep=True, columns=["email", "status"])
            assert got.read_all().to_pylist() == [{"email": "e", "status": 200}]
        assert [request.body for request in api.requests] == ["", "e"]


def test_a_frames_unused_columns_need_no_arrow_type(client):
    frame = pd.DataFrame({"odd": [object(), 1], "n": [1, 2]})
    assert client.call("sum_columns", frame, inputs="n").read_all().to_pylist() == [{"n": 3}]
    for data in [frame, [frame], [lambda: frame]]:
        assert client.fan_out("sum_columns", data, inputs="n").to_pylist() == [{"n": 3}]


def test_a_pickled_handle_applies_inputs_and_keep(client):
    with client.open("explode", PAGED, inputs="n", keep=True) as execution:
        copy = pickle.loads(pickle.dumps(execution))
        assert copy.run(0, batches(ORDERS)).to_pylist() == EXPLODED
        assert copy.run(1, ORDERS.slice(0, 0)).column_names == list(EXPLODED[0])
        assert copy.run(2, []).shape == copy.finalize(3).shape == (0, 0)


def test_a_handle_that_was_pickled_before_these_options_still_runs(client):
    with client.open("sum_columns") as execution:
        old = pickle.loads(pickle.dumps(execution))
        del old._columns
        pickle.loads(pickle.dumps(old)).run(0, ORDERS.select(["n"]))
        assert execution.finalize(1).to_pylist() == [{"n": 10}]


def test_partitions_whose_kept_columns_differ_are_an_error(client):
    with pytest.raises(ValueError, match="partitions need the same columns"):
        client.fan_out("explode", [ORDERS, ORDERS.drop_columns("name")], inputs="n", keep=True)
    assert client.fan_out("explode", [[], ORDERS], inputs="n", keep=True).to_pylist() == EXPLODED


def test_dask_takes_inputs_and_keep(client):
    local = ORDERS.to_pandas(types_mapper=pd.ArrowDtype).set_axis(range(10, 15))
    frame = dd.from_pandas(local, npartitions=3)
    exploded = anabranch.dask.map(client, "explode", frame, PAGED, inputs="n", keep=True).compute()
    assert pa.Table.from_pandas(exploded, preserve_index=False).to_pylist() == EXPLODED
    hashed = anabranch.dask.map(client, "sha256", frame, inputs="name", keep=True).compute()
    assert (hashed.at[14, "i"], hashed.loc[14].iloc[-1]) == (11, digest("e"))

    odd = frame.assign(odd=frame["i"].astype("float64") * 1j)
    sums = anabranch.dask.reduce(client, "sum_columns", odd, inputs=["n", "i"], types={"name": pa.string()})
    assert (sums.column_names, sums.to_pylist()) == (["n", "i"], [{"n": 10, "i": 45}])
    with pytest.raises(ValueError, match="`keep` needs a scalar or a row transform"):
        anabranch.dask.reduce(client, "sum_columns", frame, keep=True)
    with pytest.raises(ValueError, match="did you mean 'name'"):
        anabranch.dask.map(client, "sha256", frame, inputs="nam")


EXACT = pa.table(
    {
        "int": [BIG, None],
        "unsigned": pa.array([2**64 - 1, None], pa.uint64()),
        "nested": [[{"a": BIG}, {"a": None}], None],
        "decimal": pa.array([Decimal("1234567890123456789012345.67"), None], pa.decimal256(50, 2)),
        "view": pa.array([LONG, None], pa.string_view()),
        "category": pa.array(["a", None]).dictionary_encode(),
        "seconds": pa.array([86_400, None], pa.timestamp("s")),
        "time": pa.array([86_399, None], pa.time32("s")),
        "": [True, None],
    }
)


def test_to_pandas_changes_no_value(client):
    frame = client.call("echo", EXACT).to_pandas()
    assert {name: pa.array(frame[name]).to_pylist() for name in frame} == EXACT.to_pydict()
    assert frame["int"][0] == BIG
    assert frame["view"].str.upper()[0] == LONG.upper()
    floats = client.call("echo", pa.table({"x": [math.nan, None]})).to_pandas()
    assert floats["x"].isna().tolist() == [False, True]
    twice = client.call("echo", pa.table([[1], ["b"]], ["x", "x"])).to_pandas()
    assert (list(twice.columns), twice.iloc[0].tolist()) == (["x", "x"], [1, "b"])
    assert client.call("echo", EXACT.slice(0, 0)).to_pandas().dtypes.equals(frame.dtypes)


def test_to_polars_changes_no_value(client):
    frame = client.call("echo", EXACT).to_polars()
    assert frame.to_dict(as_series=False) == EXACT.to_pydict()
    assert client.call("echo", EXACT.slice(0, 0)).to_polars().schema == frame.schema
    assert client.scan("sequence", [3]).to_polars().to_series().equals(pl.Series([0, 1, 2]))


@pytest.mark.parametrize(
    "column",
    [
        pa.array([BIG], pa.timestamp("s")),
        pa.array([[BIG]], pa.list_(pa.duration("s"))),
        pa.array([[("k", BIG)]], pa.map_(pa.string(), pa.timestamp("s"))),
        pa.array([BIG], pa.timestamp("s")).dictionary_encode(),
        pa.array([Decimal(10**50)], pa.decimal256(60, 0)),
        pa.array([{"t": 86_400 * 10**6}], pa.struct([("t", pa.time64("us"))])),
        pa.array([(1, 2, 3)], pa.month_day_nano_interval()),
    ],
    ids=lambda column: str(column.type),
)
def test_a_value_that_polars_would_change_is_an_error(client, column):
    with pytest.raises(ValueError, match="Polars cannot hold the column 'x'"):
        client.call("echo", pa.table({"x": column})).to_polars()


def test_a_missing_library_leaves_the_output_to_be_read(client, monkeypatch):
    reader = client.call("echo", ORDERS)
    monkeypatch.setitem(sys.modules, "polars", None)
    with pytest.raises(ImportError):
        reader.to_polars()
    assert reader.read_all() == ORDERS


def test_the_package_imports_neither_library():
    script = "import sys, anabranch; print(sorted({'pandas', 'polars'} & sys.modules.keys()))"
    package = {**os.environ, "PYTHONPATH": str(Path(anabranch.__file__).parents[1])}
    assert subprocess.check_output([sys.executable, "-c", script], env=package, text=True) == "[]\n"


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


def stderr(monkeypatch, kind, delay):
    monkeypatch.setattr("anabranch._progress._DELAY", delay)
    monkeypatch.setattr(sys, "stderr", kind())
    return sys.stderr


def left_on_screen(out):
    line = ""
    for text in out.getvalue().split("\r"):
        line = text + line[len(text) :]
    return line.strip(" ")


@pytest.mark.parametrize("kind", [Terminal, Notebook])
def test_a_long_wait_shows_the_rows_done_and_is_erased_after_a_failure(client, monkeypatch, kind):
    out = stderr(monkeypatch, kind, 0.01)

    def slow():
        yield pa.record_batch({"n": [2] * 1500})
        until(lambda: re.search(r"\r0:\d\d:\d\d 1,500 rows done, 3,000 out", out.getvalue()))
        raise KeyError("the source broke")

    with pytest.raises(KeyError):
        client.call("explode", slow()).to_pandas()
    assert left_on_screen(out) == ""


def test_a_fan_out_shows_one_bar_with_its_total(client, monkeypatch):
    out, finalize = stderr(monkeypatch, Terminal, 0.01), anabranch.Execution.finalize

    def slow(execution, count):
        until(lambda: f"[{'#' * 20}] 5/5 rows done, 10 out" in out.getvalue())
        return finalize(execution, count)

    monkeypatch.setattr(anabranch.Execution, "finalize", slow)
    assert client.fan_out("explode", ORDERS, inputs="n").num_rows == 10
    assert set(re.findall(r"/(\d+) rows", out.getvalue())) == {"5"}
    assert left_on_screen(out) == ""


@pytest.mark.parametrize(
    ("kind", "delay", "progress", "is_shown"),
    [
        (Terminal, 0, None, True),
        (Terminal, 3600, None, False),
        (Terminal, 0, False, False),
        (io.StringIO, 0, None, False),
        (io.StringIO, 3600, True, True),
    ],
)
def test_when_the_bar_shows(client, monkeypatch, kind, delay, progress, is_shown):
    for words, wait in [
        ("/5 rows done", lambda: client.call("echo", ORDERS, progress=progress).read_all()),
        ("/5 rows done", lambda: client.fan_out("echo", batches(ORDERS), progress=progress)),
        (" rows", lambda: client.scan("sequence", [5], progress=progress).to_polars()),
    ]:
        out = stderr(monkeypatch, kind, delay)
        assert len(wait()) == 5
        assert words in out.getvalue() if is_shown else out.getvalue() == ""
        assert left_on_screen(out) == ""


def test_a_closed_stderr_does_not_fail_the_call(client, monkeypatch):
    stderr(monkeypatch, io.StringIO, 0).close()
    assert client.call("echo", ORDERS, progress=True).read_all() == ORDERS


def test_a_list_of_functions_has_a_line_for_each(client):
    functions = client.functions()
    assert functions == list(functions)
    lines = repr(functions).splitlines()
    assert len(lines) == len(functions) > 10
    for line, function in zip(lines, functions, strict=True):
        assert line[1:].startswith(f"<{function.kind} {function.signature}: {function.description[:10]}")
