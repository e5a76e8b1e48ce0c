"""The memory budget bounds the process, and what nobody can come back for is freed."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import haybarn
import pyarrow as pa
import pytest
from conftest import open_duckdb
from loads import BOUND, LOADS, Rig, mix
from observe import MIB, metric, peak_rss, until
from protocol import call, exchange, ticket


@pytest.mark.parametrize(
    "load", [*LOADS, partial(mix, seed=1, rounds=2)], ids=[*(load.__name__ for load in LOADS), "mix"]
)
def test_a_load_stays_near_the_budget_and_another_principal_is_served(load):
    with Rig(scale=0.25) as rig:
        with rig.bystander():
            load(rig)
        assert peak_rss(rig.server) < BOUND
        until(lambda: metric(rig.server, "memory_bytes") == 0)


@pytest.fixture
def start(start_vgi):
    return partial(start_vgi, "--admin=127.0.0.1:0")


@pytest.mark.parametrize("transport", ["unix", "http"])
def test_a_message_from_duckdb_that_cannot_fit_is_refused(start, duckdb, transport):
    start("--memory-budget=4MiB").attach(duckdb, transport)
    with pytest.raises(haybarn.Error, match="memory_exhausted"):
        duckdb.sql("SELECT a.sha256(range || repeat('x', 5000)) FROM range(2000)").fetchall()
    assert len(duckdb.sql("SELECT a.sha256(range::TEXT) FROM range(2000)").fetchall()) == 2000


def test_a_compressed_batch_counts_as_it_will_be(start):
    zeros, options = pa.table({"n": pa.repeat(0, 4 * MIB)}), pa.ipc.IpcWriteOptions(compression="zstd")
    with (
        start("--memory-budget=16MiB").connect() as client,
        pytest.raises(pa.ArrowException, match="a message would take"),
    ):
        exchange(client, call("sum_columns"), zeros, end=True, options=options)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT sum(d) FROM (SELECT a.approx_distinct(range) d FROM range(1e12::BIGINT) GROUP BY range % 6)",
        "FROM a.sum_columns((FROM range(1e12::BIGINT)))",
    ],
    ids=["aggregate", "buffering"],
)
def test_what_a_killed_duckdb_held_is_freed(start, query):
    server = start()
    script = (
        "import sys, conftest; duckdb = conftest.open_duckdb('vgi');"
        "duckdb.execute(f\"ATTACH 'anabranch' AS a (TYPE vgi, LOCATION '{sys.argv[1]}')\");"
        "duckdb.execute(sys.argv[2]).fetchall()"
    )
    command = [sys.executable, "-c", script, server.listeners["vgi-unix"], query]
    with subprocess.Popen(command, cwd=Path(__file__).parent) as duckdb:
        try:
            until(lambda: metric(server, "substreams") > 0)
        finally:
            duckdb.kill()
    until(lambda: metric(server, "substreams") == metric(server, "memory_bytes") == 0)


def test_finished_queries_over_http_leave_the_store(start, duckdb):
    server = start("--max-executions-per-principal=10")
    server.attach(duckdb, "http")
    for count in range(0, 1_000_000, 40_000):
        assert duckdb.sql(f"SELECT count(*) FROM a.sequence({count}, batch_size := 4096)").fetchall() == [
            (count,)
        ]
        assert duckdb.sql(f"SELECT count(*) FROM (FROM a.sequence({count + 1}) LIMIT 1)").fetchall() == [(1,)]
        assert duckdb.sql("FROM a.partial_sum((FROM range(4)))").fetchall() == [(6,)]
    until(lambda: metric(server, "stored_executions") == 0)


def test_scans_whose_endpoints_were_read_make_room(start):
    with start("--max-executions=5").connect() as client:
        for _ in range(20):
            info = client.get_flight_info(call("sequence", arguments={"count": 100_000}))
            for _ in range(2):
                assert (
                    sum(client.do_get(each.ticket).read_all().num_rows for each in info.endpoints) == 100_000
                )


def test_a_reply_on_a_socket_is_never_cut_short_to_make_room(start):
    server = start("--memory-budget=4MiB")

    def counts(_):
        with open_duckdb("vgi", threads=1) as duckdb:
            server.attach(duckdb)
            # Each reply then has a header that is larger than the socket's buffer.
            duckdb.sql("SET vgi_batch_lateral = false")
            found = set()
            for _ in range(10):
                with suppress(haybarn.Error):
                    found.update(
                        duckdb.sql(
                            "SELECT count(*) FROM range(5) t(r), a.explode(100_000 + r * 0)"
                        ).fetchone()
                    )
            return found

    with ThreadPoolExecutor(16) as threads:
        assert set().union(*threads.map(counts, range(16))) <= {500_000}
    assert counts(0) == {500_000}


def test_one_long_value_does_not_make_the_batches_of_a_file_small(start, duckdb, tmp_path):
    query = "SELECT if(range = 7, repeat('x', 900_000), 'short') v FROM range(100_000)"
    duckdb.sql(f"COPY ({query}) TO '{tmp_path}/one.parquet'")
    with start("--memory-budget=256MiB", f"--data-dir={tmp_path}").connect() as client:
        rows = client.do_get(
            ticket(call={"function": "read_parquet", "arguments": {"path": "one.parquet"}})
        ).read_all()
    assert (rows.num_rows, rows["v"].num_chunks) == (100_000, 13)


def test_sessions_that_are_merged_on_disk_are_those_of_sql(start, duckdb):
    start("--memory-budget=16MiB").attach(duckdb)
    for keys in [1, 300, 100_000]:
        events = f"SELECT hash(n) % {keys} k, hash(-n) % 1_000_000 s FROM range(400_000) r(n)"
        duckdb.sql(f"CREATE OR REPLACE TABLE t AS {events}")
        ours = duckdb.sql("""FROM a.sessionize((FROM t), key := 'k', "time" := 's', gap_seconds := 9)""")
        theirs = duckdb.sql("""
            WITH gaps AS (SELECT *, (s - lag(s) OVER (PARTITION BY k ORDER BY s) > 9) IS TRUE gap FROM t),
                numbered AS (SELECT *, sum(gap::INT) OVER (PARTITION BY k ORDER BY s) AS session FROM gaps)
            SELECT k, min(s), max(s), count(*) FROM numbered GROUP BY k, session ORDER BY ALL""")
        assert ours.fetchall() == theirs.fetchall()
