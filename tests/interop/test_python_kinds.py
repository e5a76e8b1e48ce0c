"""Each kind of function in Python gives what DuckDB's own SQL gives, under every client."""

import logging
from pathlib import Path

import anabranch
import anabranch.dask
import command
import dask.dataframe as dd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import Server, VgiServers, open_duckdb, python_flags, shared
from pyarrow import flight

KINDS = python_flags("kinds")
ROWS = 9000
TABLE = pa.table(
    {
        "n": [None if n % 97 == 0 else n for n in range(ROWS)],
        "text": [None if n % 13 == 0 else f"row {n} of é{'x' * (n % 5)}" for n in range(ROWS)],
        "g": [n % 7 for n in range(ROWS)],
    }
)
WORDS = "SELECT w, length(w) FROM (SELECT unnest(string_split(text, ' ')) w FROM t)"
UPTO = "SELECT unnest(range(n * 1500)) FROM (FROM t WHERE n < 5)"

# A function, the query of its input, its arguments, the same in SQL, and SQL that needs no function.
CASES = [
    ("shout", "SELECT text FROM t", {}, "SELECT a.shout(text) FROM t", "SELECT upper(text) FROM t"),
    (
        "joined",
        "SELECT n::VARCHAR AS first, text AS second FROM t",
        {"glue": "+"},
        "SELECT a.joined(n::VARCHAR, text, '+') FROM t",
        "SELECT n || '+' || coalesce(text, 'nothing') FROM t",
    ),
    ("repeat", "SELECT text FROM t", {}, "SELECT a.repeat(text) FROM t", "SELECT text || text FROM t"),
    (
        "repeat",
        "SELECT text FROM t",
        {"times": 3},
        "SELECT a.repeat(text, 3) FROM t",
        "SELECT repeat(text, 3) FROM t",
    ),
    (
        "largest",
        "SELECT n, g FROM t",
        {},
        "SELECT a.largest(n, g) FROM t",
        "SELECT if(n IS NULL, NULL, greatest(n, g)) FROM t",
    ),
    (
        "wrapped",
        "SELECT text FROM t",
        {},
        "SELECT a.wrapped(text) FROM t",
        "SELECT '!' || reverse(text) FROM t",
    ),
    ("reused", "SELECT g FROM t", {}, "SELECT a.reused(g) FROM t", "SELECT [g + 1] FROM t"),
    ("slowly", "SELECT n FROM t", {}, "SELECT a.slowly(n) FROM t", "SELECT n + 1 FROM t"),
    ("score", "SELECT text FROM t", {}, "SELECT a.score(text) FROM t", "SELECT length(text) / 2 FROM t"),
    (
        "words",
        "SELECT text FROM t",
        {"least": 3},
        "FROM (SELECT text FROM t) s, a.words(s.text, least := 3) w SELECT w.*",
        f"{WORDS} WHERE length(w) >= 3",
    ),
    *(
        (name, "SELECT text FROM t", {}, f"SELECT w.* FROM t, a.{name}(t.text) w", WORDS)
        for name in ["words_later", "split"]
    ),
    (
        "measure",
        "SELECT text FROM t",
        {},
        "SELECT w.* FROM t, a.measure(t.text) w",
        "SELECT text, length(text) FROM t WHERE text IS NOT NULL",
    ),
    *(
        (
            name,
            "SELECT n * 1500 AS n FROM t WHERE n < 5",
            {},
            f"SELECT u.* FROM (SELECT n * 1500 AS n FROM t WHERE n < 5) s, a.{name}(s.n) u",
            UPTO,
        )
        for name in ["upto", "upto_later"]
    ),
    (
        "pairs",
        None,
        {"count": 5000, "case": "upper"},
        "FROM a.pairs(5000, \"case\" := 'upper')",
        "SELECT n, 'ROW ' || n FROM range(5000) t(n)",
    ),
    ("ranges", None, {"count": 4321}, "FROM a.ranges(count := 4321)", "FROM range(4321)"),
    ("named", None, {"name": "x"}, "SELECT x FROM a.named(name := 'x')", "FROM range(1, 3)"),
    ("evens", "FROM t", {}, "FROM a.evens((FROM t))", "FROM t WHERE n % 2 = 0"),
    ("copies", "FROM t", {"count": 3}, "FROM a.copies((FROM t), count := 3)", "FROM t, range(3)"),
    (
        "one_by_one",
        "SELECT g AS n FROM t",
        {},
        "FROM a.one_by_one((SELECT g AS n FROM t))",
        "SELECT g FROM t UNION ALL SELECT -count(*) FROM t",
    ),
    ("total", "SELECT n FROM t", {}, "FROM a.total((SELECT n FROM t))", "SELECT sum(n) FROM t"),
    (
        "tally",
        "SELECT text FROM t",
        {},
        "FROM a.tally((SELECT text FROM t))",
        "SELECT text, count(*) FROM t WHERE text IS NOT NULL GROUP BY ALL",
    ),
    ("average", "SELECT n FROM t", {}, "SELECT a.average(n) FROM t", "SELECT avg(n) FROM t"),
    ("uniques", "SELECT n FROM t", {}, "SELECT a.uniques(n) FROM t", "SELECT count(DISTINCT n) FROM t"),
]
each_case = pytest.mark.parametrize(
    ("name", "source", "arguments", "sql", "plain"), CASES, ids=[case[0] for case in CASES]
)


@pytest.fixture(scope="module")
def served():
    with VgiServers() as start:
        yield from shared(start(*KINDS))


@pytest.fixture(scope="module")
def rehearsing():
    """Each call is made, undone and made again."""
    with VgiServers() as start:
        yield from shared(start(*KINDS, "--rehearse-restarts"))


@pytest.fixture
def db():
    with open_duckdb("httpfs", "vgi", "airport") as connection:
        connection.from_arrow(TABLE).create("t")
        yield connection


def rows(table):
    found = table if isinstance(table, list) else zip(*table.to_pydict().values(), strict=True)
    return sorted(found, key=lambda row: [(value is None, value) for value in row])


def expected(db, sql):
    return rows(db.sql(sql).fetchall())


@each_case
@pytest.mark.parametrize("server", ["served", "rehearsing"])
def test_from_python(request, server, db, name, source, arguments, sql, plain):
    client = anabranch.connect(request.getfixturevalue(server).listeners["flight"])
    if source is None:
        assert rows(client.scan(name, arguments).read_all()) == expected(db, plain)
        return
    data = db.sql(source).to_arrow_table()
    assert rows(client.call(name, data, arguments).read_all()) == expected(db, plain)
    partitions = [data.slice(0, 2).to_batches(), [], data.slice(2).to_batches(700)]
    assert rows(client.fan_out(name, partitions, arguments)) == expected(db, plain)


@each_case
@pytest.mark.parametrize("transport", ["unix", "http"])
def test_from_duckdb(served, transport, db, name, source, arguments, sql, plain):
    served.attach(db, transport)
    assert expected(db, sql) == expected(db, plain)


@each_case
def test_from_the_command_line(tmp_path, db, name, source, arguments, sql, plain):
    flags = [*KINDS, "--substreams=2", *(f"--arg={key}={value}" for key, value in arguments.items())]
    if source is not None:
        pq.write_table(db.sql(source).to_arrow_table(), tmp_path / "input.parquet")
        flags.append(tmp_path / "input.parquet")
    assert rows(command.read(*flags, function=name)) == expected(db, plain)


def test_order_and_parent_rows_are_kept_through_slices_and_pages(served):
    client = anabranch.connect(served.listeners["flight"])
    loud = client.call("shout", TABLE.select(["text"])).read_all()
    assert loud["result"].to_pylist() == [text and text.upper() for text in TABLE["text"].to_pylist()]
    counts = [5000, None, 0, *[2] * 3000, 2048]
    found = client.call("upto", pa.table({"n": counts}), parent_row=True).read_all()
    wanted = [(n, row) for row, count in enumerate(counts) for n in range(count or 0)]
    assert list(zip(*found.to_pydict().values(), strict=True)) == wanted


@pytest.mark.parametrize(("name", "builtin"), [("average", "avg(n)"), ("uniques", "count(DISTINCT n)")])
def test_aggregates_group(served, db, name, builtin):
    plain = expected(db, f"SELECT g, {builtin} FROM t GROUP BY g")
    client = anabranch.connect(served.listeners["flight"])
    partitions = [TABLE.select(["n", "g"]).slice(start, 3000).to_batches(100) for start in (0, 3000, 6000)]
    assert rows(client.fan_out(name, partitions, group_by="g")) == plain
    served.attach(db)
    assert expected(db, f"SELECT g, a.{name}(n) FROM t GROUP BY g") == plain
    window = "SELECT {} OVER (ORDER BY n ROWS 40 PRECEDING) FROM t WHERE n < 500"
    assert expected(db, window.format(f"a.main.{name}(n)")) == expected(db, window.format(builtin))


def test_a_group_without_rows_is_null(served, db):
    served.attach(db)
    assert db.sql("SELECT a.average(n) FROM t WHERE n IS NULL").fetchall() == [(None,)]
    assert db.sql("SELECT a.average(n) FROM t WHERE g > 7").fetchall() == [(None,)]


def test_groups_spill_past_the_memory_budget(start_server):
    client = anabranch.connect(start_server(*KINDS, "--memory-budget=32MiB").listeners["flight"])
    keys = list(range(100_000))
    data = pa.table({"n": keys + [key + 2 for key in keys], "g": keys * 2})
    means = client.call("average", data.to_batches(8192), group_by="g").read_all()
    assert means.to_pydict() == {"g": keys, "result": [key + 1 for key in keys]}


def test_from_stock_pyarrow_dask_and_airport(served, db):
    writer, reader = served.connect().do_exchange(flight.FlightDescriptor.for_path("shout"))
    writer.begin(pa.schema({"text": pa.string()}))
    writer.write_table(pa.table({"text": ["a"]}))
    writer.done_writing()
    assert reader.read_all().to_pylist() == [{"result": "A"}]

    client = anabranch.connect(served.listeners["flight"])
    frame = dd.from_pandas(TABLE.select(["g"]).to_pandas(), npartitions=3)
    assert rows(anabranch.dask.reduce(client, "total", frame)) == expected(db, "SELECT sum(g) FROM t")

    db.execute(f"ATTACH 'anabranch' AS a (TYPE airport, LOCATION '{served.listeners['flight']}')")
    assert expected(db, "SELECT a.shout(text) FROM t") == expected(db, "SELECT upper(text) FROM t")


def test_replicas_finalize_each_others_states(postgres, db, request):
    replicas = [Server(postgres, *KINDS) for _ in range(2)]
    request.addfinalizer(lambda: [each.kill() for each in replicas])
    one, other = (anabranch.connect(each.listeners["flight"]) for each in replicas)
    with one.open("tally") as execution:
        execution.run(0, TABLE.slice(0, 4000))
        other.attach(execution.id).run(1, TABLE.slice(4000))
        counted = other.attach(execution.id).finalize(2)
    assert rows(counted) == expected(db, "SELECT text, count(*) FROM t WHERE text IS NOT NULL GROUP BY ALL")


def test_settings_secrets_and_logs(served, db, caplog):
    client, names = anabranch.connect(served.listeners["flight"]), pa.table({"name": ["ada"]})
    secrets = [anabranch.Secret("greeter", {"api_key": "s3cr3t-key"})]
    with caplog.at_level(logging.INFO, "anabranch"):
        greeted = client.call("greet", names, secrets=secrets, settings={"greeting": "hi"}).read_all()
    assert greeted["result"].to_pylist() == ["hi ada 10"]
    assert [(each.levelname, each.message) for each in caplog.records] == [("WARNING", "'greeting with ***'")]
    with pytest.raises(anabranch.Error, match=r"key=\*\*\* knows nobody"):
        client.call("greet", pa.table({"name": ["nobody"]}), secrets=secrets).read_all()
    with pytest.raises(anabranch.Error, match="missing_secret"):
        client.call("greet", names).read_all()

    served.attach(db)
    db.execute("CREATE SECRET (TYPE greeter, api_key 'four'); SET greeting = 'hey'")
    assert db.sql("SELECT a.greet('bo')").fetchall() == [("hey bo 4",)]


def test_they_are_listed_and_checked_like_any_other(served):
    client = anabranch.connect(served.listeners["flight"])
    [shout], [repeat], [total] = (client.functions(name) for name in ["shout", "repeat", "total"])
    assert (shout.signature, shout.description, total.description) == (
        "shout(text: Utf8)",
        "Makes text loud.",
        "",
    )
    assert repeat.parameters[1].description == "How often."
    with pytest.raises(anabranch.Error, match="must be one of upper, lower"):
        client.scan("pairs", {"count": 1, "case": "title"})
    with pytest.raises(anabranch.Error, match="must be Utf8, but is Int64"):
        client.call("shout", pa.table({"text": [1]}))


def test_decorated_code_stays_plain_python(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent / "udfs")
    import kinds

    assert kinds.shout("a") == "A"
    assert list(kinds.words("to be", least=2)) == [("to", 2), ("be", 2)]
    assert kinds.total(3).finish().to_pylist() == [{"total": 3}]
