"""`anabranch.duckdb`, on a stock DuckDB with no extension."""

import hashlib
import json
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anabranch
import duckdb
import pyarrow as pa
import pytest
from anabranch.duckdb import _exchange, _exchanges, register
from anabranch.duckdb._type_names import parse_type
from conftest import Server, python_flags, shared
from mock_api import Api, Response, page


def connect(path=":memory:", **options):
    return duckdb.connect(path, config={"autoinstall_known_extensions": False, "threads": 4}, **options)


def rows(database, query, *parameters):
    return database.execute(query, parameters).fetchall()


def refuses(database, query, message):
    with pytest.raises(duckdb.Error, match=message):
        rows(database, query)


def wait_until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def substreams(server, function):
    with server.connect() as flight:
        listed = [json.loads(each.body.to_pybytes()) for each in flight.do_action(("activity", b""))]
    return [each for each in listed if each["function"] == function]


def leftovers(database):
    ours = "database_name = 'temp' OR function_name LIKE '%anabranch%'"
    return rows(database, f"SELECT function_name FROM duckdb_functions() WHERE {ours}")


@pytest.fixture(scope="module")
def api_server():
    with Api() as api:
        yield api


@pytest.fixture
def api(api_server):
    yield api_server
    api_server.reset()


@pytest.fixture(scope="module")
def server(tmp_path_factory, api_server):
    flags = [*python_flags("stock_duckdb"), f"--allow-host={api_server.host}"]
    home = tmp_path_factory.mktemp("store")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TICKETS_FILE", str(home / "tickets"))
        yield from shared(Server(home / "state.db", *flags))


@pytest.fixture(scope="module")
def client(server):
    with anabranch.connect(server.listeners["flight"]) as client:
        yield client


@pytest.fixture
def empty():
    with connect() as database:
        yield database


@pytest.fixture(scope="module")
def database(client):
    """Has every function, and a table that several threads read."""
    with connect() as database:
        database.execute("CREATE TABLE numbers AS SELECT range AS n FROM range(250_000)")
        with pytest.warns(UserWarning, match="'upper' is taken"):
            register(database, client)
        yield database


def test_a_rust_scalar_a_python_scalar_and_http_fetch_run_under_a_job(empty, client, api):
    query = """
        SELECT a_sha256(n::VARCHAR), a_shout(body), status
        FROM range(?) t(n), a_http_fetch(? || n) ORDER BY n
    """
    for count in [30, 50]:
        with register(empty, client, prefix="a_", job="first"):
            assert rows(empty, query, count, f"{api.url}/user") == [
                (hashlib.sha256(b"%d" % n).hexdigest(), f"/USER{n}", 200) for n in range(count)
            ]
        assert len(api.requests) == count
    assert [job.rows for job in client.jobs() if job.name == "first"] == [150]


def test_scalars_and_row_transforms_agree_with_sql_on_several_threads(database):
    assert rows(database, "SELECT count(*) FROM numbers WHERE twice(n) = 2 * n") == [(250_000,)]
    summary = "SELECT count(*), sum(hash(n, i)) FROM numbers, "
    expected = rows(database, summary + "range(n % 3) r(i)")
    assert rows(database, summary + "explode(n % 3)") == expected


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT shout(NULL), or_else(NULL), or_else(NULL, other := NULL)", [(None, "nothing", None)]),
        ("SELECT or_else(NULL, 'it''s'), joined('a'), joined('a', 'b', 'c')", [("it's", "a", "a+b+c")]),
        ("SELECT greet('Ada', 'de', main := '!', system := '?')", [(["Hallo", "Ada?!"],)]),
        ("SELECT grow(1), grow('a'), grow(1, 0.5), grow([1])", [(2, "a!", 1.5, ["[1]"])]),
        ("SELECT twice(sum(n)), twice(sum(n))::VARCHAR FROM range(4) t(n)", [(12, "12")]),
        ("SELECT cents(1.5), year_of(TIMESTAMP '2020-01-01'), twice((SELECT 2))", [(150, 2020, 4)]),
        ("SELECT list_transform([1, 2], lambda n: twice(twice(n)))", [([4, 8],)]),
        ("SELECT seen(1.005), seen(1::UTINYINT)", [("decimal128(4, 3) 1.005", "uint8 1")]),
        ("SELECT shout('a BIT, b'::ENUM('a BIT, b')), shout(NULL::UUID)", [("A BIT, B", None)]),
        ("FROM words('a bb ccc', least := 2)", [("bb", 1), ("ccc", 2)]),
        ("FROM explode(0)", []),
        ("FROM explode(NULL)", []),
        ("FROM range(0) t(n), explode(n)", []),
        ("FROM range(2) t(n) LEFT JOIN explode(n) ON true ORDER BY n", [(0, None), (1, 0)]),
        ("SELECT list(i) = range(5000) FROM explode(5000, page_size := 70)", [(True,)]),
        ("SELECT e.i FROM (VALUES (1), (1)) t(i), explode(i) e", [(0,), (0,)]),
    ],
)
def test_calls(database, query, expected):
    assert rows(database, query) == expected


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT twice(1.5)", "must be Int64"),
        ("SELECT twice(1.5::DOUBLE)", "must be Int64"),
        ("SELECT twice('1')", "must be Int64"),
        ("SELECT twice(9223372036854775808::HUGEINT)", "out of bounds"),
        ("SELECT cents(1.005)", "cannot be held exactly"),
        ("SELECT year_of('2020-01-01 00:00:00.000000001'::TIMESTAMP_NS)", "invalid_input|handler_failed"),
        ("SELECT seen(170141183460469231731687303715884105727::HUGEINT)", "precision"),
        ("SELECT seen(1::UHUGEINT)", "DuckDB changes a UHUGEINT"),
        ("SELECT seen({'a': ['1'::BIT]})", "DuckDB changes a BIT"),
        ("SELECT seen('01:00:00+02'::TIMETZ)", "DuckDB changes a TIME WITH TIME ZONE"),
        ("SELECT seen(1::VARIANT)", "DuckDB changes a VARIANT"),
        ("SELECT seen([INTERVAL 3000000 HOURS])", "292 years"),
        ("SELECT seen(MAP {'a': '-infinity'::TIMESTAMP})", "no infinite"),
        ("SELECT twice()", "does not support the supplied arguments"),
        ("SELECT joined(parts_2 := 'a')", "do not fit joined"),
        (f"SELECT joined({', '.join(['chr(97)'] * 17)})", "do not fit joined"),
        ("FROM explode(1, 2)", "do not fit explode"),
        ("FROM words('a')", "`least` is required"),
        ("SELECT greet('Ada', 'it')", "must be one of"),
        ("SELECT price('free')", "handler_failed: .* could not convert string to float: 'free'"),
        ("SELECT signed('a') + 1", "missing_secret"),
        ("SELECT value FROM range(3) t(n), same(n)", "`arguments` and `types`"),
    ],
)
def test_a_call_that_cannot_be_exact_says_why(database, query, message):
    refuses(database, query, message)
    assert rows(database, "SELECT price('1.5'), twice(1)") == [(1.5, 2)]


def test_duckdbs_other_arrow_layouts_change_nothing(empty, client):
    registration = register(empty, client, only=["or_else", "labelled"])
    query = (
        "SELECT or_else(NULL, repeat('long', 4) || n), labelled(n, [n]), labelled(n, true) FROM range(2) t(n)"
    )
    empty.execute("SET arrow_output_version = '1.5'")
    for setting in ["arrow_output_list_view", "arrow_large_buffer_size", "arrow_lossless_conversion"]:
        empty.execute(f"SET {setting} = true")
        assert rows(empty, query) == [("long" * 4 + str(n), f"{n} [{n}]", f"{n} True") for n in range(2)]
    refuses(empty, "SELECT labelled(1, 1::HUGEINT)", "a constant cannot be of the type")
    registration.close()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("uint64", "18446744073709551615::UBIGINT"),
        ("decimal", "1.005::DECIMAL(30, 3)"),
        ("view", "'more than twelve bytes'"),
        ("dictionary", "'a'"),
        ("zoned", "'1970-01-01 00:00:00.000001001+00'::TIMESTAMPTZ_NS"),
        ("seconds", "TIMESTAMP '1970-01-01 00:00:01'"),
        ("duration", "INTERVAL 2 MICROSECONDS"),
        ("uuid", "'00000000-0000-0000-0000-000000000001'::UUID"),
        ("nested", "{'a': [1, NULL]::TINYINT[2], 'm': MAP {'k': 1.5::FLOAT}}"),
    ],
)
def test_a_result_keeps_its_value(database, client, name, expected):
    register(database, client, only="sample", prefix="one_", arguments={"of": name})
    ours = rows(database, "SELECT typeof(value), value::VARCHAR FROM range(2) t(n), one_sample(n)")
    assert ours == rows(database, f"SELECT typeof({expected}), ({expected})::VARCHAR FROM range(2)")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("fine_duration", "would lose data"),
        ("fine_interval", "whole microseconds"),
        ("late_date", "no infinite"),
        ("late_seconds", "out of bounds"),
    ],
)
def test_a_result_that_duckdb_would_change_is_an_error(database, client, name, message):
    register(database, client, only="sample", prefix="one_", arguments={"of": name})
    refuses(database, "FROM one_sample(1)", message)


def test_arguments_and_types_decide_a_result_and_each_call_is_checked(empty, client):
    with pytest.raises(ValueError, match="`arguments` and `types`"):
        register(empty, client, only="same")
    with pytest.raises(ValueError, match="DuckDB has no type for decimal256"):
        register(empty, client, only="sample", arguments={"of": "wide_decimal"})
    register(empty, client, only=["same", "sample"], types={"value": pa.int32()}, arguments={"of": "view"})
    assert rows(empty, "FROM same(1), sample(1, \"of\" := 'dictionary')") == [(1, "a")]
    refuses(empty, "FROM same(1.5)", "was registered as giving")
    refuses(empty, "FROM sample(1, \"of\" := 'uint64')", "was registered as giving")


def test_a_constant_may_vary_by_row(database, server, monkeypatch):
    monkeypatch.setattr(_exchange, "_IDLE_SECONDS", 600)
    query = "SELECT labelled(n, label := n % 40) FROM range(2100) t(n)"
    assert rows(database, query) == [(f"{n} {n % 40}",) for n in range(2100)]
    wait_until(lambda: len(substreams(server, "labelled")) <= _exchanges._MAX_IDLE)
    zeros = "SELECT labelled(1, x::DOUBLE) FROM (VALUES ('0'), ('-0'), ('nan'), (NULL)) t(x) WHERE x NOT NULL"
    assert rows(database, zeros) == [("1 0.0",), ("1 -0.0",), ("1 nan",)]
    paged = "FROM range(4) t(n), explode(n, page_size := n + 1) ORDER BY ALL"
    assert rows(database, paged) == [(n, i) for n in range(4) for i in range(n)]


def test_http_functions_take_varargs_and_named_arguments(database, api):
    api.routes["/echo"] = lambda request: f"{request.method} {request.body} {request.headers['X-A']}"
    fetch = """
        SELECT body FROM range(2) t(n),
        http_fetch(?, 'note ' || n, method := 'POST', headers := {'X-A': 'b'}, timeout_seconds := 20.5)
        ORDER BY n
    """
    assert rows(database, fetch, f"{api.url}/echo") == [("POST note 0 b",), ("POST note 1 b",)]
    api.routes.update({"/0": page([1, 2], "/next"), "/1": page([3], "/next"), "/next": [4]})
    pages = "SELECT n, item::INT FROM range(2) t(n), http_paginate(? || n) ORDER BY ALL"
    assert rows(database, pages, f"{api.url}/") == [(0, 1), (0, 2), (0, 4), (1, 3), (1, 4)]


def test_a_result_of_another_type_is_refused_before_any_request(database, api):
    refuses(database, f"FROM http_fetch('{api.url}/a', \"binary\" := true)", "was registered as giving")
    assert not api.requests


@pytest.mark.parametrize(
    ("query", "calls"),
    [
        ("SELECT ticket(), ticket() FROM range(3000)", 6000),
        ("SELECT x, x FROM (SELECT ticket() AS x FROM range(5)) WHERE x >= 0 AND x < 1e9", 5),
        ("SELECT twice(unnest(tickets(3)))", 3),
        ("SELECT grow((SELECT ticket()))", 1),
    ],
)
def test_a_volatile_scalar_is_called_once_for_each_row(database, query, calls):
    [(before,)] = rows(database, "SELECT ticket()")
    rows(database, query)
    assert rows(database, "SELECT ticket()") == [(before + calls + 1,)]


def test_a_volatile_row_transform_is_called_once_for_each_row(database, api):
    query = "SELECT status, body FROM range(6) t(n), http_fetch(? || n % 2) WHERE status = 200 AND body != ''"
    assert len(rows(database, query, f"{api.url}/")) == len(api.requests) == 6


def test_on_error(empty, client):
    prices = "SELECT price(text) FROM (VALUES ('1.5'), ('free')) t(text)"
    register(empty, client, only="price", on_error="null")
    assert rows(empty, prices) == [(1.5,), (None,)]
    register(empty, client, only=["price", "inverse"], on_error="column")
    [(good,), (bad,)] = rows(empty, prices)
    assert good == {"result": 1.5, "error": None}
    assert bad["result"] is None
    assert "'free'" in bad["error"]
    inverses = "SELECT word, error LIKE '%ZeroDivision%' FROM range(2) t(n), inverse(n) ORDER BY n"
    assert rows(empty, inverses) == [(None, True), ("1.0", None)]
    with pytest.raises(anabranch.Error, match="is for scalars"):
        register(empty, client, only="inverse", on_error="null")


def test_max_errors_counts_for_each_query(empty, client):
    register(empty, client, only="price", on_error="null", max_errors=2)
    for _ in range(2):
        assert rows(empty, "SELECT price('free') FROM range(2)") == [(None,), (None,)]
    refuses(empty, "SELECT price('free' || n) FROM range(3) t(n)", "too_many_errors")


def test_secrets_settings_and_deadlines_pass_through(empty, client, api):
    secrets = [
        anabranch.Secret("signer", {"key": "hunter2"}),
        anabranch.Secret("http", {"bearer_token": "hunter2"}, scope=f"{api.url}/"),
    ]
    registration = register(empty, client, prefix="a_", secrets=secrets, settings={"mark": "#"})
    api.routes["/"] = Response(status=401)
    assert rows(empty, "SELECT a_signed('a'), status FROM a_http_fetch(?)", f"{api.url}/") == [("a#7", 401)]
    assert api.header("Authorization") == {"/": "Bearer hunter2"}
    definitions = rows(empty, "SELECT macro_definition FROM duckdb_functions() WHERE database_name = 'temp'")
    assert "hunter2" not in f"{definitions} {registration!r} {vars(registration)}"
    register(empty, client, only="slow", deadline=0.05)
    refuses(empty, "SELECT slow(1)", "deadline_exceeded")


def test_a_name_that_is_taken_is_left_alone(empty, client):
    empty.execute("CREATE MACRO Twice(n) AS 'mine'; CREATE TEMP MACRO shout(n) AS TABLE SELECT 1")
    before = leftovers(empty)
    for name in ["twice", "upper", "sha256"]:
        with pytest.raises(ValueError, match=f"'{name}' is taken"):
            register(empty, client, only=["price", name])
    assert leftovers(empty) == before
    with pytest.warns(UserWarning, match="is taken") as warned:
        names = register(empty, client).names
    assert [str(each.message).split()[0] for each in warned] == ["'twice'", "'upper'"]
    assert {"shout", "explode"} <= set(names)
    assert not {"twice", "upper", "sha256", "same"} & set(names)
    assert rows(empty, "SELECT twice(1), upper('a'), shout('a') FROM shout(1)") == [("mine", "A", "A")]


def test_a_prefix_stays_text(empty, client):
    with register(empty, client, only=["upper", "explode"], prefix="a\"; '.b"):
        query = """SELECT "a""; '.bupper"('a') FROM "a""; '.bexplode"(1)"""
        assert rows(empty, query) == [("ours",)]
    assert not leftovers(empty)


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"only": "twise"}, anabranch.Error, "unknown_function"),
        ({"only": [print]}, TypeError, "names of functions"),
        ({"only": "sequence"}, ValueError, "client.scan"),
        ({"only": "profile"}, ValueError, "client.call"),
        ({"arguments": {"leest": 1}}, ValueError, "a constant of none"),
        ({"arguments": [1]}, TypeError, "a dict by name"),
        ({"types": {"least": pa.int8()}}, ValueError, "a column of none"),
        ({"types": {"value": "INTEGER"}}, TypeError, "pyarrow types"),
        ({"on_error": "ignore"}, anabranch.Error, "ignore"),
        ({"settings": {"nark": 1}}, anabranch.Error, "nark"),
    ],
)
def test_a_mistake_registers_nothing(database, client, options, kind, message):
    with database.cursor() as cursor:
        with pytest.raises(kind, match=message):
            register(cursor, client, prefix="a_", **options)
        assert not rows(cursor, "FROM duckdb_functions() WHERE database_name = 'temp'")


def test_a_catalog_is_not_registered(empty, client):
    with pytest.raises(TypeError, match="from_arrow"):
        register(empty, client.catalog("anabranch"))


def test_a_later_registration_replaces_an_earlier_one(empty, client):
    first = register(empty, client, only=["or_else", "grow"])
    count = len(leftovers(empty))
    second = register(empty, client, only=["or_else", "grow"], arguments={"other": "second"})
    assert len(leftovers(empty)) == count
    first.close()
    assert rows(empty, "SELECT or_else(NULL), or_else(NULL, 'mine'), grow(1)") == [("second", "mine", 2)]
    second.close()
    assert not leftovers(empty)


def test_closing_keeps_a_result_that_is_unread(empty, client):
    with register(empty, client, only="twice"):
        empty.execute("FROM range(3)")
    assert empty.fetchall() == [(0,), (1,), (2,)]
    refuses(empty, "SELECT twice(1)", "is closed|does not exist")


def test_a_file_is_not_written_and_a_cursor_registers_for_itself(client, tmp_path):
    path = tmp_path / "mine.duckdb"
    with connect(path) as database:
        database.execute("CREATE TABLE t (n INT); BEGIN; INSERT INTO t VALUES (4)")
        register(database, client, only="twice")
        database.execute("INSERT INTO t SELECT twice(n) FROM t; COMMIT")
    with connect(path, read_only=True) as database, database.cursor() as cursor:
        assert not rows(database, "FROM duckdb_functions() WHERE NOT internal")
        register(database, client, only="twice")
        refuses(cursor, "SELECT twice(1)", "does not exist")
        with register(cursor, client, only="twice"):
            assert rows(cursor, "SELECT twice(n) FROM t") == [(8,), (16,)]
        assert rows(database, "SELECT twice(n) FROM t") == [(8,), (16,)]


def test_a_thread_keeps_its_exchange_until_it_is_closed(database, client, server, monkeypatch):
    monkeypatch.setattr(_exchange, "_IDLE_SECONDS", 600)
    with register(database, client, only="sha256", prefix="kept_"):
        for _ in range(2):
            rows(database, "SELECT max(kept_sha256(n::VARCHAR)) FROM numbers WHERE n % 10 = 0")
        kept = substreams(server, "sha256")
        assert len(kept) <= 4
        assert sum(each["rows"] for each in kept) == 50_000
    wait_until(lambda: not substreams(server, "sha256"))


def test_an_idle_exchange_ends_by_itself(empty, client, server, monkeypatch):
    monkeypatch.setattr(_exchange, "_IDLE_SECONDS", 0)
    register(empty, client, only="sha256", prefix="a_")
    query = "SELECT a_sha256('a') = sha256('a'), a_sha256('\\xFF'::BLOB) = sha256('\\xFF'::BLOB)"
    assert rows(empty, query) == [(True, True)]
    wait_until(lambda: not substreams(server, "sha256"))
    assert rows(empty, query) == [(True, True)]


def test_calls_go_on_after_the_servers_idle_timeout_and_its_restart(empty, start_server):
    server = start_server("--input-timeout=1")
    register(empty, anabranch.connect(server.listeners["flight"], retries=2), only="explode")
    for upset in [lambda: wait_until(lambda: not substreams(server, "explode")), server.restart, server.kill]:
        assert rows(empty, "FROM explode(2)") == [(0,), (1,)]
        upset()
    refuses(empty, "FROM explode(2)", "connection_failed")


def test_a_volatile_call_that_is_cut_off_is_not_sent_again(empty, start_server, api):
    server = start_server(f"--allow-host={api.host}")
    register(empty, anabranch.connect(server.listeners["flight"]), only="http_fetch")
    api.routes["/stall"] = api.stall
    with ThreadPoolExecutor() as pool:
        query = pool.submit(refuses, empty, f"FROM http_fetch('{api.url}/stall')", "connection_lost")
        api.wait_for_requests(1)
        server.restart()
        query.result()
    assert rows(empty, "SELECT body FROM http_fetch(?)", f"{api.url}/again") == [("/again",)]
    assert len(api.requests) == 2


@pytest.mark.parametrize("how", ["interrupt", "close", "ctrl-c", "the connection's interrupt"])
def test_a_query_can_be_stopped(empty, client, api, how):
    registration = register(empty, client, only="http_fetch")
    answered = []
    api.routes["/stall"] = lambda request: answered.append(api.stall(request))
    stops = {
        "interrupt": registration.interrupt,
        "close": registration.close,
        "ctrl-c": lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT),
        "the connection's interrupt": lambda: (empty.interrupt(), api.released.set()),
    }
    query = "SELECT count(status) FROM range(100_000) t(n), http_fetch(CASE WHEN n % 2048 = 0 THEN ? END)"
    with ThreadPoolExecutor() as pool:
        stopped = pool.submit(lambda: (api.wait_for_requests(1), stops[how]()))
        with pytest.raises((duckdb.Error, RuntimeError, KeyboardInterrupt)):
            rows(empty, query, f"{api.url}/stall")
        stopped.result()
    assert not answered or how == "the connection's interrupt"
    assert len(api.requests) < 40
    if how != "close":
        assert rows(empty, "SELECT body FROM http_fetch(?)", f"{api.url}/again") == [("/again",)]


def test_a_program_gets_its_handler_back_and_exits_with_an_exchange_open(server):
    program = f"""
import signal, sys, anabranch
assert "duckdb" not in sys.modules
import anabranch.duckdb, duckdb
database = duckdb.connect(config={{"autoinstall_known_extensions": False}})
client = anabranch.connect("{server.listeners["flight"]}")
signal.signal(signal.SIGINT, signal.default_int_handler)
anabranch.duckdb.register(database, client, only="twice").close()
assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
anabranch.duckdb.register(database, client, only="twice")
print(database.sql("SELECT twice(21)").fetchall())
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "[(42,)]\n", "")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('Timestamp(µs, "+01:00")', pa.timestamp("us", "+01:00")),
        ("FixedSizeList(3 x non-null Float32, field: 'l')", pa.list_(pa.float32(), 3)),
        ('Struct("a, (b": List(Decimal128(9, 2)))', pa.struct({"a, (b": pa.list_(pa.decimal128(9, 2))})),
        (
            'Map("entries": non-null Struct("key": non-null Utf8, "value": UInt8), unsorted)',
            pa.map_(pa.string(), pa.uint8()),
        ),
        ('List(Utf8, metadata: {"ARROW:extension:name": "arrow.json"})', None),
        ("ANY", None),
    ],
)
def test_the_names_of_types_are_read(text, expected):
    assert parse_type(text) == expected


def test_a_scan_streams_into_a_relation_that_can_be_read_once(empty, client):
    endless = empty.from_arrow(client.scan("sequence", {"count": 10**15}))
    assert endless.filter("n % 2 = 1").limit(3).fetchall() == [(1,), (3,), (5,)]
    short = empty.from_arrow(client.scan("sequence", {"count": 10}))
    assert short.sum("n").fetchall() == [(45,)]
    for relation in [endless, short]:
        with pytest.raises(duckdb.Error, match="has been read from"):
            relation.fetchall()


def test_the_other_kinds_take_and_give_relations(database, client):
    relation = database.sql("SELECT twice(n) AS n, n % 2 AS odd FROM range(100) t(n)")

    def call(function, columns, **options):
        return database.from_arrow(client.call(function, relation, **options)).select(columns).fetchall()

    assert call("echo", "*") == relation.fetchall()
    assert call("sum_columns", "n, odd") == [(9900, 50)]
    assert call("profile", "rows") == [(100,), (100,)]
    assert sorted(call("approx_distinct", "*", group_by="odd")) == [(0, 50), (1, 50)]


def test_a_relation_streams_through_a_function_from_a_cursor(empty, client):
    def echoed(query):
        source = empty.cursor().sql(query).to_arrow_reader(10_000)
        return empty.from_arrow(client.call("echo", source))

    assert echoed("FROM range(1_000_000_000_000_000)").limit(2).fetchall() == [(0,), (1,)]
    with pytest.raises((duckdb.Error, OSError), match="too far"):
        echoed("SELECT if(n < 3e6, n, error('too far')) AS n FROM range(4_000_000) t(n)").sum("n").fetchall()
