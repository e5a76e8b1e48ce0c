"""Situations that broke other services for remote functions, played against a real process."""

import json
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pyarrow as pa
import pytest
from conftest import BINARY
from observe import PATIENCE, certify, get, grpc_serving, metric, observed_servers, until
from protocol import Execution, call, exchange, path, read_reply
from proxy import Proxy
from pyarrow import flight

BATCH = pa.record_batch({"n": [1, 2, 3]})


@pytest.fixture
def start_server(tmp_path):
    yield from observed_servers(tmp_path)


@pytest.fixture
def worker(conformance_server):
    with conformance_server.connect() as client:
        yield client


def test_no_open_substream_does_not_mean_done(client):
    execution = Execution.open(client, "sum_columns")
    for branch in range(3):
        with pytest.raises(pa.ArrowException, match="missing_substreams:"):
            execution.finalize(3)
        execution.commit(branch, [BATCH])
    assert execution.finalize(3).to_pylist() == [{"n": 18}]


def test_a_large_reply_is_one_batch(worker):
    batch = pa.record_batch({"n": range(1250)})
    answer = exchange(worker, call("repeat_inputs", arguments={"repeat_count": 1000}), [batch])
    assert [batch.num_rows for batch in answer.batches] == [1_250_000]
    assert not answer.replies[0]["more"]


def test_an_empty_batch_is_answered_in_its_place(client):
    writer, reader = client.do_exchange(path("sha256"))
    writer.begin(pa.schema({"value": pa.string()}))
    for rows in [3, 0, 3]:
        writer.write_batch(pa.record_batch({"value": pa.repeat("a", rows)}))
        assert read_reply(reader)[0].num_rows == rows
    writer.close()


def test_an_empty_result_has_its_schema(worker):
    table = exchange(worker, path("blended_drop"), pa.table({"x": [1.0]})).table
    assert table == pa.schema({"v": pa.int64()}).empty_table()


def test_a_long_error_keeps_its_start_and_its_status(worker):
    with pytest.raises(flight.FlightInternalError, match="MARKER é🦀"):
        exchange(worker, path("fail"), pa.table({"message": ["MARKER " + "é🦀" * 11_000]}))


@pytest.mark.parametrize("batch_size", [1, 7, 100])
def test_a_bad_row_has_the_same_outcome_at_any_batch_size(worker, batch_size):
    table = pa.table({"dividend": range(100), "divisor": range(-60, 40)})
    with pytest.raises(pa.ArrowInvalid, match="cannot divide 60 by 0"):
        exchange(worker, path("quotient"), table.to_batches(batch_size))


def test_a_restart_halfway_through_a_sum_gives_an_error_and_then_the_total(start_server):
    server = start_server()
    execution = Execution.open(server.connect(), "partial_sum")
    execution.commit(0, [BATCH])
    _writer, reader = execution.begin(1, [BATCH])
    server.restart()

    with pytest.raises(flight.FlightUnavailableError):
        reader.read_all()
    execution = execution.through(server.connect())
    with pytest.raises(pa.ArrowException, match="missing_substreams:"):
        execution.finalize(2)
    execution.commit(1, [BATCH, BATCH])
    assert execution.finalize(2).to_pylist() == [{"n": 18}]


def test_hung_calls_time_out_and_are_reported_while_other_functions_go_on(start_server):
    server = start_server("--call-deadline=1", binary="conformance-worker")
    client = server.connect()

    def hang(_):
        with pytest.raises(flight.FlightTimedOutError, match="call_deadline"):
            exchange(client, path("sleep"), pa.table({"seconds": [3600.0]}))

    with ThreadPoolExecutor(4) as callers:
        list(callers.map(hang, range(4)))
    assert exchange(client, path("echo"), [BATCH]).batches == [BATCH]
    with pytest.raises(flight.FlightUnavailableError, match="workers_stuck:"):
        exchange(client, path("sleep"), pa.table({"seconds": [0.0]}))
    assert metric(server, "overdue_calls") == 4
    status, health = get(server.listeners["admin"], "/healthz")
    assert (status, json.loads(health)["stuck_functions"]) == (503, ["sleep"])
    assert get(server.listeners["admin"], "/readyz")[0] == 200
    assert grpc_serving(server)

    server.process.terminate()
    assert server.process.wait(PATIENCE) == 0


def test_a_client_that_falls_silent_leaves_nothing_behind(start_server, tmp_path):
    flags = ["--keepalive=1", "--execution-lease=2"]
    server = start_server(*flags, binary="conformance-worker")
    with Proxy(server) as proxy, closing(sqlite3.connect(tmp_path / "state.db")) as store:

        def stored():
            tables = ["executions", "states", "spool_chunks"]
            return [store.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in tables]

        execution = Execution.open(proxy.connect(), "buffer_input")
        execution.commit(0, [BATCH])
        _writer, reader = execution.begin(1, [BATCH])
        assert all(stored())
        assert metric(server, "substreams") > 0

        proxy.black_hole()
        until(lambda: metric(server, "substreams") == metric(server, "memory_bytes") == 0)
        until(lambda: not any(stored()))
        reader.cancel()


def test_a_lost_network_does_not_hold_up_shutdown(start_server):
    server = start_server("--drain-timeout=1", "--keepalive=3600")
    with Proxy(server) as proxy:
        client = proxy.connect()
        writer, reader = client.do_exchange(path("explode"))
        writer.begin(BATCH.schema)
        writer.write_batch(pa.record_batch({"n": [2**62]}))
        read_reply(reader)
        proxy.black_hole()
        server.process.terminate()
        assert server.process.wait(20) == 0
        reader.cancel()


def test_replicas_with_their_own_stores_never_give_a_partial_total(start_server, tmp_path):
    certificate = certify(tmp_path)
    tls = ["--tls-cert", tmp_path / "tls.crt", "--tls-key", tmp_path / "tls.key"]
    with Proxy(*(start_server(*tls, store=f"{name}.db") for name in "ab")) as balancer:
        clients = [balancer.connect("grpc+tls", tls_root_certs=certificate) for _ in range(3)]
        for client in clients:
            assert exchange(client, call("partial_sum"), [BATCH], end=True).table.to_pylist() == [{"n": 6}]

        execution = Execution.open(clients[0], "partial_sum")
        elsewhere, back_home = execution.through(clients[1]), execution.through(clients[2])
        execution.commit(0, [BATCH])
        for use in (lambda: elsewhere.commit(1, None), lambda: elsewhere.finalize(1)):
            with pytest.raises(pa.ArrowKeyError, match="unknown_execution:"):
                use()
        with pytest.raises(pa.ArrowException, match="missing_substreams:"):
            back_home.finalize(2)
        back_home.commit(1, [BATCH])
        assert execution.finalize(2).to_pylist() == [{"n": 12}]


def from_the_future(store):
    with closing(sqlite3.connect(store)) as db:
        db.execute("PRAGMA user_version = 1000")


def cut_short(store):
    store.write_bytes(store.read_bytes()[: store.stat().st_size // 2])


def overwritten(store):
    half = store.stat().st_size // 2
    store.write_bytes(store.read_bytes()[:half] + b"\xff" * half)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(from_the_future, "format version 1000"), (cut_short, "damaged"), (overwritten, "damaged")],
)
def test_a_store_that_cannot_be_read_is_refused_and_left_alone(start_server, tmp_path, spoil, message):
    server, store = start_server(), tmp_path / "state.db"
    Execution.open(server.connect(), "partial_sum").commit(0, [BATCH])
    server.process.terminate()
    server.process.wait(PATIENCE)
    # This folds in any log that is left, from which SQLite could otherwise read the spoilt pages.
    with closing(sqlite3.connect(store)) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    spoil(store)

    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    command = [BINARY, "serve", "--flight=127.0.0.1:0", "--store", store]
    refusal = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (refusal.returncode, refusal.stdout) == (1, "")
    assert message in refusal.stderr
    assert str(store) in refusal.stderr
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before
