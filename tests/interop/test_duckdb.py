"""DuckDB with the `vgi` extension, which speaks protocol 2.0. The built-ins are `a`, and the fixtures `x`."""

import hashlib
import json

import haybarn
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import open_duckdb

ROWS = 50_000
FOUR_BRANCHES = " UNION ALL ".join(
    f"SELECT range AS n FROM range({i * ROWS}, {(i + 1) * ROWS})" for i in range(4)
)
TOTAL = sum(range(4 * ROWS))


@pytest.fixture(scope="module", params=["unix", "http"])
def database(request, vgi_server, conformance_server):
    """The tests of a transport share it, because loading the extensions takes longer than most of them."""
    with open_duckdb("httpfs", "vgi", threads=4) as database:
        vgi_server.attach(database, request.param, "a")
        conformance_server.attach(database, request.param, "x")
        yield database


@pytest.fixture
def sql(database):
    with database.cursor() as session:
        yield lambda query, *parameters: session.execute(query, parameters).fetchall()


def test_a_scalar(sql):
    digest = hashlib.sha256(b"abc").hexdigest()
    assert sql("SELECT a.sha256(s) FROM (VALUES ('abc'), (NULL)) t(s)") == [(digest,), (None,)]
    assert sql("SELECT sum(x.double(range)) FROM range(5000)") == [(2 * sum(range(5000)),)]


def test_a_parallel_scan_gives_each_row_once(sql):
    query = f"SELECT count(*), count(DISTINCT n), sum(n) FROM a.sequence({ROWS})"
    assert sql(query) == [(ROWS, ROWS, sum(range(ROWS)))]


def test_filters_and_join_keys_apply_to_a_scan(sql):
    assert sql("SELECT n FROM a.sequence(10000) WHERE n > 9997 OR n = 3 ORDER BY n") == [
        (3,),
        (9998,),
        (9999,),
    ]
    assert sql("SELECT n FROM a.sequence(10000) JOIN (VALUES (5), (7000)) t(n) USING (n) ORDER BY n") == [
        (5,),
        (7000,),
    ]


def test_limit_stops_an_endless_scan(sql):
    for _ in range(3):
        assert sql("SELECT n FROM x.sequence(1000000000000000) LIMIT 3") == [(0,), (1,), (2,)]
    assert len(sql("SELECT n FROM a.sequence(1000000000000000) LIMIT 3")) == 3
    assert len(sql("FROM a.echo((FROM range(1000000000000000))) LIMIT 3")) == 3


def test_a_tightened_filter_reaches_the_handler(sql):
    rows = sql("SELECT n, pushed_filters FROM x.dynamic_filter_echo(2000) ORDER BY n LIMIT 150")
    assert [n for n, _ in rows] == list(range(150))
    # The rows come from two batches, and each was made under the bound of its own tick.
    texts = {text for _, text in rows}
    assert len(texts) == 2
    assert all("ConstantFilter(n <" in text for text in texts)


def test_top_n_spares_a_scan_the_rest_of_its_rows(sql):
    assert sql("SELECT n FROM a.sequence(1000000000000000) ORDER BY n LIMIT 3") == [(0,), (1,), (2,)]


def test_echo_over_union_all(sql):
    query = f"SELECT count(*), sum(n) FROM a.echo(({FOUR_BRANCHES}))"
    assert sql(query) == [(4 * ROWS, TOTAL)]


def test_partial_sums_add_up(sql):
    assert sql(f"SELECT sum(n) FROM a.partial_sum(({FOUR_BRANCHES}))") == [(TOTAL,)]


def test_a_projected_finalize(sql):
    source = "(SELECT range AS p, 10 * range AS q, 100 * range AS r FROM range(4))"
    assert sql(f"SELECT r, p FROM a.partial_sum({source})") == [(600, 6)]
    assert sql(f"SELECT r, p FROM x.echo_buffering({source}) WHERE q = 20") == [(200, 2)]


def test_a_row_transform_takes_literals_and_columns(sql):
    assert sql("FROM a.explode(3)") == [(0,), (1,), (2,)]
    assert sql("SELECT s.* FROM (VALUES (1.0, -2.0)) t(p, q), x.row_sum(p, q, absolute := true) s") == [
        (3.0,)
    ]


def test_a_paged_lateral_call_loses_no_row(sql):
    rows = sql("SELECT t.n, e.i FROM range(100) t(n), a.explode(t.n, page_size := 7) e ORDER BY ALL")
    assert rows == [(n, i) for n in range(100) for i in range(n)]


def test_sliced_input_keeps_its_parents(sql):
    rows = sql("SELECT t.n, e.i FROM range(20) t(n), x.blended_sliced(t.n, page_size := 4) e ORDER BY ALL")
    assert rows == [(n, i) for n in range(20) for i in range(n)]


def test_buffering_gives_one_exact_total(sql):
    assert sql(f"FROM a.sum_columns(({FOUR_BRANCHES}))") == [(TOTAL,)]


def test_a_buffered_result_goes_on_past_batches_that_a_filter_empties(sql):
    query = "SELECT n FROM x.echo_buffering((FROM range(10000) t(n))) WHERE n IN (1, 9999) ORDER BY n"
    assert sql(query) == [(1,), (9999,)]


def test_an_aggregate(sql):
    query = f"SELECT n % 3 AS g, {{}}(n) FROM ({FOUR_BRANCHES}) GROUP BY g ORDER BY g"
    assert sql(query.format("x.vgi_sum")) == sql(query.format("sum"))
    assert sql("SELECT x.vgi_sum(range), x.vgi_count() FROM range(0)") == [(None, 0)]


def test_an_aggregate_keeps_its_distinct_and_its_order(sql):
    assert sql("SELECT x.vgi_sum(DISTINCT range % 10) FROM range(5000)") == [(45,)]
    query = "SELECT {}(range ORDER BY -range) FROM range(5000) GROUP BY range % 3 ORDER BY 1"
    assert sql(query.format("x.vgi_sum")) == sql(query.format("sum"))


def test_a_prepared_aggregate_starts_afresh_each_time(sql):
    sql("CREATE TEMP TABLE t AS FROM range(10) t(n)")
    sql("PREPARE total AS SELECT x.vgi_sum(n) FROM t")
    assert [sql("EXECUTE total") for _ in range(3)] == [[(45,)]] * 3


def test_copy_to_and_from(sql, tmp_path):
    path = tmp_path / "rows.txt"
    sql("CREATE TEMP TABLE t AS FROM (VALUES (1, 'one'), (2, NULL)) t(n, s)")
    sql(f"COPY t TO '{path}' (FORMAT 'x.example_lines_out', null_string 'NA')")
    assert path.read_text() == "1,one\n2,NA\n"
    sql(f"COPY t FROM '{path}' (FORMAT 'x.example_lines', null_string 'NA')")
    assert sql("FROM t") == [(1, "one"), (2, None)] * 2


def test_time_travel(sql):
    assert sql("FROM x.versioned AT (VERSION => 2)") == [(1, 2), (2, 2)]
    assert sql("SELECT count(*), min(version) FROM x.versioned") == [(3, 3)]
    with pytest.raises(haybarn.Error, match="no VERSION 9"):
        sql("FROM x.versioned AT (VERSION => 9)")


def test_a_setting(sql):
    assert sql("SELECT x.multiply_by_setting(7)") == [(7,)]
    sql("SET multiplier = 6")
    assert sql("SELECT x.multiply_by_setting(7)") == [(42,)]


def test_secrets(sql):
    sql("CREATE SECRET scoped (TYPE vgi_example, secret_string 'near', SCOPE 's3://bucket/')")
    found = "SELECT found FROM x.scoped_secret_demo(?)"
    assert (sql(found, "s3://bucket/key"), sql(found, "s3://other/key")) == ([(True,)], [(False,)])
    sql("DROP SECRET scoped")
    sql("CREATE SECRET anywhere (TYPE vgi_example, secret_string 'far', port 8080)")
    ((text,),) = sql("SELECT x.return_secret_value()")
    assert json.loads(text).items() >= {"secret_string": "far", "port": 8080}.items()
    assert "far" not in sql("SELECT secret_string FROM duckdb_secrets()")[0][0]


def test_logs(sql):
    sql("CALL enable_logging(level := 'info')")
    assert sql("FROM x.logging_generator(2)") == [(0,), (1,)]
    logged = "\n".join(message for (message,) in sql("SELECT message FROM duckdb_logs() WHERE type = 'VGI'"))
    assert logged.index("Starting generation of 2 values") < logged.index("Generation complete")


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("FROM a.sequence(-1)", "must be >= 0"),
        ("FROM x.generator_exception(2)", "Intentional failure after 2 batches"),
        ("FROM x.exception_process((FROM range(10000)))", "Intentional exception on batch"),
        ("FROM x.exception_finalize((FROM range(3)))", "Intentional exception during finalize"),
        ("FROM a.partial_sum((SELECT 9223372036854775807 FROM range(2)))", "overflows"),
        ("FROM range(5, 6) t(n), x.blended_paged(t.n, fail_on_page := 2)", "page"),
        ("CREATE TABLE a.main.t (n INTEGER)", "cannot be changed|read-only"),
    ],
)
def test_an_error_names_its_cause_and_spoils_nothing(sql, query, message):
    with pytest.raises(haybarn.Error, match=message):
        sql(query)
    assert sql("FROM a.sequence(1)") == sql("FROM x.sequence(1)") == [(0,)]


def test_a_window_needs_an_aggregate_that_takes_a_column(sql):
    frame = "OVER (ORDER BY n ROWS 2 PRECEDING) FROM range(4) t(n) ORDER BY n"
    assert sql(f"SELECT x.main.vgi_sum(n) {frame}") == [(0,), (1,), (3,), (6,)]
    with pytest.raises(haybarn.Error, match="must take a column"):
        sql(f"SELECT x.main.vgi_count() {frame}")


@pytest.mark.parametrize("transport", ["unix", "http"])
@pytest.mark.parametrize("column", ["price", "item.price"])
def test_a_prepared_scan_refuses_columns_that_changed_places(start_vgi, duckdb, tmp_path, transport, column):
    def write(**columns):
        pq.write_table(
            pa.Table.from_pylist([columns if column == "price" else {"item": columns}]), tmp_path / "f"
        )

    start_vgi("--data-dir", tmp_path).attach(duckdb, transport)
    write(price=100, qty=1)
    duckdb.execute(f"PREPARE total AS SELECT sum({column}) FROM a.read_parquet('f')")
    write(price=200, qty=1)
    assert duckdb.execute("EXECUTE total").fetchall() == [(200,)]
    write(qty=1, price=300)
    with pytest.raises(haybarn.Error, match="schema_changed"):
        duckdb.execute("EXECUTE total").fetchall()
