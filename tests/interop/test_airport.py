"""DuckDB with the `airport` extension, on the Flight port. The built-ins are `a`, and the fixtures `x`.

Their strict catalogs are `sa` and `sx`.
"""

import datetime
import hashlib
import json
import re
import time
from contextlib import contextmanager
from decimal import Decimal

import haybarn
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import Server, open_duckdb, shared
from protocol import path
from pyarrow import flight

# Airport hangs on an answer that ends with a multiple of 2048 rows.
SIZES = [0, 1, 2047, 2048, 2049, 4096, 10_000]
AS_AIRPORT = flight.FlightCallOptions(headers=[(b"airport-user-agent", b"test")])
EITHER_CATALOG = pytest.mark.parametrize("s", ["", "s"], ids=["plain", "strict"])


@contextmanager
def connect():
    with open_duckdb("httpfs", "airport", threads=4) as database:
        yield database


def attach(database, server, alias, catalog=None):
    location = server.listeners["flight"]
    database.execute(f"ATTACH '{catalog or server.catalog}' AS {alias} (TYPE airport, LOCATION '{location}')")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def server(data):
    yield from shared(Server("memory", "--data-dir", data))


@pytest.fixture(scope="module")
def database(server, conformance_server):
    with connect() as database:
        attach(database, server, "a")
        attach(database, conformance_server, "x")
        attach(database, server, "sa", "anabranch_strict")
        attach(database, conformance_server, "sx", "example_strict")
        yield database


@pytest.fixture
def sql(database):
    with database.cursor() as session:
        yield lambda query: session.execute(query).fetchall()


def digest(data):
    return hashlib.sha256(data).hexdigest()


def numbers(count):
    return f"(SELECT range AS n FROM range({count}))"


def offered(sql, alias):
    return {
        name
        for (name,) in sql(f"SELECT function_name FROM duckdb_functions() WHERE database_name = '{alias}'")
    }


def test_only_what_airport_calls_correctly_is_listed(sql):
    assert offered(sql, "a") == {
        *["echo", "partial_sum", "profile", "read_parquet"],
        *["sequence", "sessionize", "sha256", "sum_columns"],
    }
    fixtures = offered(sql, "x")
    assert {"upper_case", "multiply_by_setting", "repeat_inputs"} <= fixtures
    assert not {"double", "null_handling", "return_secret_value", "scoped_secret_demo"} & fixtures
    with pytest.raises(haybarn.CatalogException, match="write_parquet does not exist"):
        sql(f"FROM a.write_parquet({numbers(1)}, path := 'never.parquet')")


@pytest.mark.parametrize(
    ("function", "why"),
    [("write_parquet", "effects"), ("explode", "row transform"), ("approx_distinct", "its kind")],
)
def test_the_rest_is_refused_on_the_wire_too(client, function, why):
    writer, reader = client.do_exchange(path(function), AS_AIRPORT)
    writer.begin(pa.schema({"n": pa.int64()}))
    with pytest.raises(pa.ArrowInvalid, match=f"not_offered: .*{why}"):
        reader.read_all()


@pytest.mark.parametrize(
    "body", [b"", b"\xc1", b"\x80", b"\x81\xa1k" * 100_000, b"\xdb\xff\xff\xff\xff"], ids=len
)
def test_damaged_msgpack_is_refused(client, body):
    with pytest.raises(pa.ArrowInvalid, match="bad_request"):
        list(client.do_action(("table_function_flight_info", body), AS_AIRPORT))
    with pytest.raises(pa.ArrowInvalid, match="bad_request"):
        client.do_get(flight.Ticket(body), AS_AIRPORT).read_all()


def test_what_is_not_a_function_call_is_refused(sql, server):
    with pytest.raises(haybarn.Error, match="not_offered: with Airport, ATTACH"):
        sql(f"FROM airport_take_flight('{server.listeners['flight']}', ['sequence'])")
    with pytest.raises(haybarn.Error, match="read-only"):
        sql("CREATE TABLE a.main.t (n INTEGER)")


def test_a_wrong_catalog_is_named(server):
    with connect() as database:
        attach(database, server, "a", catalog="other")
        with pytest.raises(haybarn.Error, match=r"""unknown_catalog: .*"other".* 'anabranch' ?"""):
            database.execute("SELECT a.sha256('')")


def test_a_schema_that_does_not_exist_is_refused(sql, client):
    for call in ["SELECT a.other.sha256('')", "FROM a.other.sequence(1)", f"FROM a.other.echo({numbers(1)})"]:
        with pytest.raises((haybarn.CatalogException, haybarn.BinderException)):
            sql(call)
    headers = [(b"airport-user-agent", b"test"), (b"airport-list-flights-filter-schema", b"other")]
    with pytest.raises(KeyError, match="unknown_schema"):
        list(client.list_flights(options=flight.FlightCallOptions(headers=headers)))


def test_a_scalars_null_does_not_come_back_in_later_chunks(sql):
    nulls = f"SELECT n FROM {numbers(10_000)} WHERE a.sha256(nullif(n, 5)::VARCHAR) IS NULL"
    assert sql(nulls) == [(5,)]


@pytest.mark.parametrize("count", SIZES)
def test_a_scalar(sql, count):
    rows = sql(f"SELECT a.sha256(n::VARCHAR) FROM {numbers(count)}")
    assert rows == [(digest(str(n).encode()),) for n in range(count)]


def test_a_scalars_overloads_nulls_and_constants(sql):
    assert sql("SELECT a.sha256(s) FROM (VALUES ('é'), (NULL)) t(s)") == [(digest("é".encode()),), (None,)]
    assert sql(r"SELECT a.sha256('\xFF'::BLOB), a.main.sha256(NULL)") == [(digest(b"\xff"), None)]
    assert sql("SELECT a.sha256(s::ENUM('p', 'q')) FROM (VALUES ('q')) t(s)") == [(digest(b"q"),)]
    assert sql("SELECT x.quotient(7::TINYINT, 2), x.multiply_by_setting(5)") == [(3, 5)]


@pytest.mark.parametrize(
    "setting",
    [
        "SET arrow_large_buffer_size = true",
        "SET arrow_lossless_conversion = true",
        "SET arrow_output_version = '1.5'; SET produce_arrow_string_view = true",
    ],
)
def test_duckdbs_arrow_settings_change_no_result(server, setting):
    with connect() as database:
        attach(database, server, "a")
        database.execute(setting)
        assert database.sql("SELECT a.sha256('abc')").fetchall() == [(digest(b"abc"),)]
        row = "SELECT 'abc' AS s, true AS b, [1.5] AS l"
        assert database.sql(f"FROM a.echo(({row}))").fetchall() == [("abc", True, [Decimal("1.5")])]


def test_four_threads_call_nested_scalars_and_feed_a_table(sql):
    # DuckDB gives a thread to each row group, of 122,880 rows.
    count = 500_000
    sql(f"CREATE TEMP TABLE big AS FROM {numbers(count)}")
    assert sql("SELECT sum(x.quotient(x.quotient(n * 6, 2), 3)) FROM big") == [(sum(range(count)),)]
    assert sql("FROM a.sum_columns((FROM big))") == [(sum(range(count)),)]
    assert sql("SELECT count(DISTINCT n), sum(n) FROM a.echo((FROM big))") == [(count, sum(range(count)))]


@pytest.mark.parametrize("count", SIZES)
def test_a_table_function(sql, count):
    assert sql(f"FROM a.sequence({count})") == [(n,) for n in range(count)]
    assert sql(f"SELECT count(*) FROM a.sequence({count}, batch_size := 4096)") == [(count,)]


def test_named_arguments_have_their_defaults(sql):
    assert sql("FROM x.sequence(3, increment := 5)") == [(0,), (5,), (10,)]
    assert sql("FROM x.sequence(3, batch_size := 1, increment := NULL)") == [(0,), (1,), (2,)]


def test_limit_stops_a_scan_and_leaves_nothing_open(sql, client):
    assert sql("FROM a.sequence(1000000000000000) LIMIT 3") == [(0,), (1,), (2,)]
    assert sql("FROM a.echo((FROM range(1000000000000))) LIMIT 2") == [(0,), (1,)]
    sql("SELECT 1")
    deadline = time.monotonic() + 30
    while list(client.do_action(("activity", b""))):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_projection_keeps_each_column_in_its_place(sql):
    scan = "FROM x.nested_sequence(3)"
    assert sql(f"SELECT history, n {scan}") == [([0], 0), ([0, 1], 1), ([0, 1, 2], 2)]
    assert sql(f"SELECT metadata.label {scan} WHERE n = 2") == [("row_2",)]
    assert sql(f"SELECT count(*) {scan}") == [(3,)]


def test_a_filter_reaches_the_function(sql):
    assert sql("FROM a.sequence(1000000000000000) WHERE n BETWEEN 5 AND 6") == [(5,), (6,)]


@pytest.fixture(scope="module")
def typed(data, database):
    """The same rows as `typed.parquet` on the server and as the table `typed` in DuckDB."""
    index = range(-20, 20)
    moments = [datetime.datetime(2020, 1, 1) + datetime.timedelta(hours=i) for i in index]
    columns = {
        "i": pa.array(index),
        "j": pa.array(-i for i in index),
        "k": pa.array(i % 3 for i in index),
        "tiny": pa.array(index, pa.int8()),
        "huge": pa.array([2**64 - 21 + i for i in index], pa.uint64()),
        "f": pa.array([i / 10 for i in index], pa.float32()),
        "d": pa.array([float("nan"), -0.0, *(i / 10 for i in index[2:])]),
        "short": pa.array([Decimal(i) / 4 for i in index], pa.decimal128(10, 2)),
        "long": pa.array([Decimal(i) / 4 for i in index], pa.decimal128(30, 2)),
        "s": pa.array(f"{'aAé%'[i % 4]}{i}" for i in index),
        "tag": pa.array("pq"[i % 2] for i in index).dictionary_encode(),
        "b": pa.array(i % 3 == 0 for i in index),
        "day": pa.array(moment.date() for moment in moments),
        "ms": pa.array(moments, pa.timestamp("ms")),
        "us": pa.array(moments, pa.timestamp("us")),
        "ns": pa.array(moments, pa.timestamp("ns")),
        "zoned": pa.array(moments, pa.timestamp("us", "UTC")),
        "fine": pa.array([i * 100 for i in index], pa.timestamp("ns", "UTC")),
    }
    table = pa.table(columns).take([*range(len(index)), None])
    pq.write_table(table, data / "typed.parquet")
    database.from_arrow(table).create("typed")


def compare(sql, query):
    """Checks a query on `{}` against DuckDB alone. Counts the rows that it keeps, and that were sent."""
    remote = query.format("a.read_parquet('typed.parquet')")
    rows = sql(remote)
    assert rows == sql(query.format("typed"))
    [(_, plan)] = sql(f"EXPLAIN (ANALYZE, FORMAT json) {remote}")
    operator = json.loads(plan)
    while operator["children"]:
        operator = operator["children"][0]
    return len(rows), operator["operator_cardinality"]


@pytest.mark.usefixtures("typed")
@pytest.mark.parametrize(
    "condition",
    [
        *[f"j {operator} 3" for operator in ["=", "<>", "<", "<=", ">", ">="]],
        "j IS DISTINCT FROM 3",
        "j IS NOT DISTINCT FROM 3",
        "j IS NULL",
        "j IS NOT NULL",
        "j BETWEEN 2 AND 5",
        "j > 2 AND j < 5",
        "j IN (1, 5, 9)",
        "j NOT IN (1, 5, 9)",
        "5 < j OR (k = 1 AND tiny > 10)",
        "huge > 18446744073709551610",
        "f = 0.1",
        "d > 1.5",
        "d = 0",
        "short > 1.25",
        "long < -1.25",
        "s > 'a'",
        "s IN ('a0', 'é2', 'none')",
        "s LIKE 'é%'",
        "s LIKE '%1'",
        "NOT contains(s, '%')",
        "b",
        "NOT b",
        "day = '2020-01-01'",
        *[f"{column} > '2020-01-01 03:00:00'" for column in ["ms", "us", "ns"]],
        "zoned <= '2020-01-01 03:00:00+02'",
    ],
)
def test_a_filter_is_applied_by_the_server(sql, condition):
    kept, sent = compare(sql, f"SELECT i FROM {{}} WHERE {condition}")
    assert 0 < kept == sent < 41


@pytest.mark.usefixtures("typed")
@pytest.mark.parametrize(
    "condition",
    [
        "j % 2 = 0",
        "j = 1 OR j % 7 = 0",
        "NOT (j > 1 AND j % 7 = 0)",
        "j IN (1, NULL)",
        "i < j",
        "d = 'nan'",
        "s COLLATE nocase = 'a1'",
        "s COLLATE nocase IN ('a1', 'a5')",
        "tag = 'q'",
        "fine = '1970-01-01 00:00:00+00'",
    ],
)
def test_a_filter_that_may_mean_something_else_is_left_to_duckdb(sql, condition):
    kept, sent = compare(sql, f"SELECT i FROM {{}} WHERE {condition}")
    assert 0 < kept < sent == 41


@pytest.mark.usefixtures("typed")
@pytest.mark.parametrize(
    "query",
    [
        "SELECT i FROM {} t(j, i) WHERE i > 3",
        "SELECT i, j FROM {} t(j, i) WHERE i > 3",
        "SELECT i + j FROM (SELECT i, j, k FROM {} t(k, i, j)) WHERE j > 0",
        "SELECT k FROM (FROM {}) WHERE j > 3",
        "SELECT (SELECT sum(i) FROM {0} WHERE j > 3), (SELECT sum(i) FROM {0} WHERE j < 3)",
    ],
)
def test_a_filter_never_lands_on_another_column_or_scan(sql, query):
    rows = sql(query.format("a.read_parquet('typed.parquet')"))
    assert rows == sql(query.format("typed")) != []


@pytest.mark.usefixtures("typed")
def test_a_filter_passes_through_a_view_if_its_column_is_certain(sql):
    assert compare(sql, "SELECT i FROM (FROM {}) WHERE s = 'a0'") == (1, 1)


def test_dictionaries_arrive_as_their_values(sql, data):
    tags = pa.array(["q", None, "p"]).dictionary_encode()
    nested = {"tag": tags, "pair": pa.StructArray.from_arrays([tags], ["tag"])}
    table = pa.table({**nested, "tags": pa.ListArray.from_arrays([0, 2, 2, 3], tags)})
    pq.write_table(table, data / "tags.parquet")
    assert sql("FROM a.read_parquet('tags.parquet')") == [tuple(row.values()) for row in table.to_pylist()]
    assert sql("FROM a.echo((SELECT 'q'::ENUM('p', 'q') AS e, [e], MAP {e: e}))") == [
        ("q", ["q"], {"q": "q"})
    ]


def test_a_column_that_is_marked_as_a_row_id_is_like_any_other(sql, data):
    marked = pa.field("id", pa.int64(), metadata={"is_rowid": "1"})
    pq.write_table(pa.table([[1], ["one"]], pa.schema([marked, ("s", pa.string())])), data / "ids.parquet")
    assert sql("FROM a.read_parquet('ids.parquet')") == [(1, "one")]


def test_a_prepared_scan_fails_once_its_columns_have_changed(sql, data):
    pq.write_table(pa.table({"v": [1]}), data / "replaced.parquet")
    sql("PREPARE scan AS FROM a.read_parquet('replaced.parquet')")
    pq.write_table(pa.table({"v": [2]}), data / "replaced.parquet")
    assert sql("EXECUTE scan") == [(2,)]
    pq.write_table(pa.table({"v": [2.5]}), data / "replaced.parquet")
    with pytest.raises(haybarn.Error, match="schema_changed"):
        sql("EXECUTE scan")
    assert sql("FROM a.read_parquet('replaced.parquet')") == [(2.5,)]


def test_a_prepared_scan_fails_once_a_column_has_another_extension_type(sql, data):
    raw = pa.array([bytes(16)], pa.binary(16))
    pq.write_table(pa.table({"v": raw}), data / "extended.parquet")
    sql("PREPARE scan AS FROM a.read_parquet('extended.parquet')")
    pq.write_table(pa.table({"v": raw.cast(pa.uuid())}), data / "extended.parquet")
    with pytest.raises(haybarn.Error, match="schema_changed"):
        sql("EXECUTE scan")


def test_only_the_strict_catalog_refuses_a_scan_that_the_server_did_not_bind(start_server):
    server = start_server()
    with connect() as database:
        for alias, catalog in [("a", "anabranch"), ("sa", "anabranch_strict")]:
            attach(database, server, alias, catalog)
            database.execute(f"PREPARE scan_{alias} AS FROM {alias}.sequence(1)")
            assert database.execute(f"EXECUTE scan_{alias}").fetchall() == [(0,)]
        server.restart()
        assert database.execute("EXECUTE scan_a").fetchall() == [(0,)]
        with pytest.raises(haybarn.Error, match="unknown_bind"):
            database.execute("EXECUTE scan_sa").fetchall()
        assert database.execute("FROM sa.sequence(1)").fetchall() == [(0,)]


@pytest.mark.parametrize("count", SIZES)
@EITHER_CATALOG
def test_a_table_in_out_function(sql, s, count):
    assert sql(f"FROM {s}a.echo({numbers(count)})") == [(n,) for n in range(count)]
    doubled = sql(f"FROM {s}x.repeat_inputs(2, {numbers(count)}) ORDER BY n")
    assert doubled == [(n // 2,) for n in range(2 * count)]


@pytest.mark.parametrize("count", SIZES[1:])
@EITHER_CATALOG
def test_a_final_batch(sql, s, count):
    for function in ["partial_sum", "sum_columns"]:
        assert sql(f"FROM {s}a.{function}({numbers(count)})") == [(sum(range(count)),)]


@pytest.mark.parametrize("count", SIZES)
@EITHER_CATALOG
def test_a_buffering_function_gives_any_number_of_rows(sql, s, count):
    assert sql(f"FROM {s}x.buffer_input({numbers(count)})") == [(n,) for n in range(count)]


def test_an_empty_input_is_finalized(sql):
    assert sql(f'SELECT "column", rows FROM a.profile({numbers(0)})') == [("n", 0)]


def test_beside_a_table_named_arguments_come_first_by_position(sql):
    clicks = "(SELECT 'ada' AS who, unnest([0, 5, 100]) AS second)"
    assert sql(f"FROM a.sessionize('who', 'second', 10, {clicks})") == [
        ("ada", 0, 5, 2),
        ("ada", 100, 100, 1),
    ]


def test_calls_nest_and_a_limit_cuts_no_total_short(sql):
    total = "FROM a.sum_columns((FROM a.echo((FROM a.sequence(10000))))) LIMIT 1"
    assert sql(total) == [(sum(range(10_000)),)]
    assert sql(f"SELECT n FROM a.echo({numbers(5000)}) WHERE n > 4998") == [(4999,)]


@EITHER_CATALOG
def test_a_union_is_exact_once_it_is_materialized(sql, s):
    both = f"WITH u AS MATERIALIZED (FROM {numbers(4096)} UNION ALL FROM {numbers(4096)})"
    for function in ["echo", "sum_columns"]:
        assert sql(f"{both} SELECT sum(n) FROM {s}a.{function}((FROM u))") == [(2 * sum(range(4096)),)]


JOINED = f"(SELECT n FROM {numbers(9000)} JOIN range(5000) s(x) ON n = x)"


def test_a_join_is_taken_if_no_rows_flow(sql):
    twice = f"(FROM {JOINED} WHERE n IN (FROM range(4000)))"
    assert sql(f"FROM a.sum_columns({twice})") == [(sum(range(4000)),)]
    assert sql(f"FROM a.echo((FROM {JOINED} WHERE n < 2048)) ORDER BY n") == [(n,) for n in range(2048)]


@pytest.mark.parametrize("function", ["echo", "buffer_input"])
def test_a_join_whose_rows_flow_needs_materializing_or_the_flag(sql, start_vgi, function):
    rows, query = [(n,) for n in range(5000)], f"FROM x.{function}({JOINED}) ORDER BY n"
    with pytest.raises(haybarn.Error, match=r"several_pipelines: .* materialize it first"):
        sql(query)
    assert sql(f"WITH t AS MATERIALIZED {JOINED} FROM x.{function}((FROM t)) ORDER BY n") == rows
    with connect() as database:
        attach(database, start_vgi("--airport-joins", binary="conformance-worker"), "x")
        assert database.execute(query).fetchall() == rows


def test_the_strict_catalog_says_to_materialize_a_join(sql):
    with pytest.raises(haybarn.Error, match=r"several_pipelines: .* materialize it first"):
        sql(f"FROM sa.sum_columns({JOINED})")
    total = sql(f"WITH t AS MATERIALIZED {JOINED} FROM sa.sum_columns((FROM t))")
    assert total == [(sum(range(5000)),)]


def union(*counts):
    return f"({' UNION ALL '.join(f'FROM {numbers(count)}' for count in counts)})"


@pytest.mark.parametrize("threads", [1, 2, 8])
@pytest.mark.parametrize(
    "table",
    [
        union(2048, 2048),
        union(6000, 10),
        union(4096, 0),
        union(0, 2048, 5),
        f"(SELECT coalesce(n, m) AS n FROM {numbers(5000)} FULL JOIN range(2500, 5010) t(m) ON n = m)",
    ],
    ids=range(5),
)
def test_the_strict_catalog_refuses_a_table_of_several_pipelines(server, conformance_server, table, threads):
    with open_duckdb("httpfs", "airport", threads=threads) as database:
        attach(database, server, "a", "anabranch_strict")
        attach(database, conformance_server, "x", "example_strict")
        for query in 5 * [
            f"SELECT sum(n) FROM a.echo({table})",
            f"SELECT sum(n) FROM x.repeat_inputs(2, {table})",
            f"SELECT count(*) FROM a.sessionize('n', 'n', 1, {table})",
            f"FROM a.sessionize('n', 'n', 1, {table}) LIMIT 1",
            f"FROM a.sum_columns({table}) LIMIT 1",
        ]:
            with pytest.raises(haybarn.Error, match=r"several_pipelines|already closed"):
                database.sql(query).execute()


@pytest.mark.parametrize("threads", [1, 2, 8])
@pytest.mark.parametrize("counts", [(2048, 2048), (6000, 10), (4096, 0), (0, 2048, 5)], ids=str)
def test_a_union_gives_every_row_or_an_error(server, conformance_server, counts, threads):
    table, rows = union(*counts), sum(counts)
    with open_duckdb("httpfs", "airport", threads=threads) as database:
        attach(database, server, "a")
        attach(database, conformance_server, "x")
        for call, right in 10 * [
            (f"a.echo({table})", rows),
            (f"x.repeat_inputs(2, {table})", 2 * rows),
            (f"x.buffer_input({table})", rows),
        ]:
            try:
                outcome = database.execute(f"SELECT count(*) FROM {call}").fetchone()[0]
            except haybarn.Error as error:
                outcome = str(error)
            assert outcome == right or re.search("several_pipelines|already closed", str(outcome))


def test_no_row_that_waited_is_lost(sql):
    # A row is left over from each of these 2,100 chunks, which is more than the last chunk holds.
    count = 2100 * 2048
    assert sql(f"SELECT count(*), sum(n) FROM a.echo({numbers(count)})") == [(count, sum(range(count)))]
    assert sql(f"FROM a.echo((FROM {numbers(10**12)} LIMIT 4096))") == [(n,) for n in range(4096)]
    assert sql(f"FROM a.echo({numbers(10**12)}) LIMIT 2 OFFSET 2047") == [(2047,), (2048,)]
    mixed = "SELECT n, repeat('x', n % 50), [n, NULL], {'b': n % 3 = 0}, 'q'::ENUM('q') FROM " + numbers(5000)
    assert sql(f"FROM a.echo(({mixed}))") == sql(mixed)


def test_rows_that_wait_past_the_limit_are_sent_unless_a_chunk_comes_twice(start_vgi):
    server = start_vgi("--max-joined-reply-bytes=1MiB", binary="conformance-worker")
    with connect() as database:
        attach(database, server, "x")
        total = database.execute(f"SELECT count(*), sum(n) FROM x.repeat_inputs(10, {numbers(100_000)})")
        assert total.fetchall() == [(1_000_000, 10 * sum(range(100_000)))]
        assert len(database.execute(f"FROM x.repeat_inputs(50, {numbers(10**12)}) LIMIT 3").fetchall()) == 3
        with pytest.raises(haybarn.Error, match=r"reply_too_large: .*max_joined_reply_bytes"):
            # DuckDB may report the failure of a streamed query as an interrupt, so this one is not streamed.
            database.sql("FROM x.repeat_inputs(10, (SELECT 1::BIGINT n FROM range(100_000)))").execute()


def test_a_good_query_logs_nothing(sql, capfd):
    assert sql(f"FROM sa.sum_columns({numbers(3)})") == [(3,)]
    assert sql(f"SELECT count(*) FROM x.buffer_input({numbers(5000)})") == [(5000,)]
    sql("SELECT 1")
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT x.quotient(1, 3000 - range) FROM range(5000)", "cannot divide 1 by 0"),
        ("SELECT a.sha256(range) FROM range(5)", "fits no overload"),
        ("FROM a.sequence(-1)", "`count` must be >= 0"),
        ("FROM x.generator_exception(3)", "Intentional failure after 3 batches"),
        (f"FROM x.repeat_inputs(0, {numbers(1)})", "at least 1"),
        (f"FROM x.exception_process(NULL, {numbers(10_000)})", "in process"),
        (f"FROM x.exception_finalize(NULL, {numbers(4096)})", "in finalize"),
        ("FROM a.sum_columns((SELECT 9223372036854775807 FROM range(2)))", "invalid_argument"),
        ("FROM a.sum_columns((SELECT if(range < 5000, 1, error('upstream')) FROM range(9000)))", "upstream"),
    ],
)
def test_a_failure_fails_the_query(sql, query, message):
    with pytest.raises(haybarn.Error, match=message):
        sql(query)
    assert sql("FROM a.sequence(1)") == [(0,)]


@pytest.mark.parametrize(
    "query",
    [
        "FROM a.sequence(1000000000000)",
        f"FROM a.echo({numbers(10**12)})",
        f"SELECT a.sha256(n::VARCHAR) FROM {numbers(10**12)}",
    ],
)
@pytest.mark.parametrize("catalog", ["anabranch", "anabranch_strict"])
def test_a_server_that_dies_is_not_the_end_of_the_data(start_server, catalog, query):
    server = start_server()
    with connect() as database:
        attach(database, server, "a", catalog)
        result = database.execute(query)
        assert result.fetchone()
        server.kill()
        # DuckDB stops a query's other threads with an interrupt, and a streamed result can report that first.
        with pytest.raises(haybarn.Error, match=r"Airport|Interrupted"):
            all(iter(lambda: result.fetchmany(10_000), []))


def test_a_token_comes_from_a_secret(start_server, tmp_path):
    (tmp_path / "tokens").write_text("ada ada-token\n")
    server = start_server("--token-file", tmp_path / "tokens")
    secret = "CREATE OR REPLACE SECRET s (TYPE airport, auth_token '{}', SCOPE '{}')"
    with connect() as database:
        attach(database, server, "nobody")
        with pytest.raises(haybarn.Error, match="unauthenticated"):
            database.execute("SELECT nobody.sha256('')")

        database.execute(secret.format("ada-token", server.listeners["flight"]))
        attach(database, server, "a")
        query = "SELECT a.sha256(n::VARCHAR) FROM a.sum_columns((FROM a.sequence(4)))"
        assert database.execute(query).fetchall() == [(digest(b"6"),)]

        database.execute(secret.format("wrong", server.listeners["flight"]))
        with pytest.raises(haybarn.Error, match="unauthenticated"):
            database.execute("SELECT a.sha256(range::VARCHAR) FROM range(2)").fetchall()
