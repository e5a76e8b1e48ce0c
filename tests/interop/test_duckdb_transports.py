"""DuckDB over each transport, the processes behind `worker`, and tokens."""

import os
import signal
import socket
import stat
import struct
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import haybarn
import pyarrow as pa
import pytest
from conftest import BINARY
from protocol import Execution
from pyarrow import flight
from vgi_wire import NUMBERS, Call, VgiError, decode, encode, record, replies, request

ROWS = 20_000_000
SCAN = f"SELECT * FROM a.sequence({ROWS})"
ECHO = f"SELECT * FROM a.echo((FROM range({ROWS})))"
TOKENS = {"ada": "ada-token-0123456789", "bo": "bo-token-0123456789"}


class Workers:
    """The workers that clients start, all of which put their sockets under one directory."""

    def __init__(self, directory):
        self.directory = Path(directory)
        # The extension pools its processes by LOCATION, so each test needs a command of its own.
        self.command = self.directory / "program"
        self.command.symlink_to(BINARY)

    def sockets(self):
        return [path for path in self.directory.rglob("*") if path.is_socket()]

    def pids(self):
        pids = []
        for path in self.sockets():
            with suppress(ConnectionError, FileNotFoundError), socket.socket(socket.AF_UNIX) as probe:
                probe.connect(str(path))
                pids.append(
                    struct.unpack("3i", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
                )
        return pids

    def kill(self):
        for pid in self.pids():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not self.pids())


@pytest.fixture
def workers(monkeypatch):
    with tempfile.TemporaryDirectory() as directory:
        monkeypatch.setenv("XDG_RUNTIME_DIR", directory)
        monkeypatch.setenv("TMPDIR", directory)
        monkeypatch.setenv("PATH", str(BINARY.parent), prepend=os.pathsep)
        workers = Workers(directory)
        yield workers
        workers.kill()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def attach(duckdb, location):
    duckdb.execute(f"ATTACH 'anabranch' AS a (TYPE vgi, LOCATION '{location}')")


def any_request():
    """A stream that names no method. The answer is an error, and the connection stays open."""
    sink, batch = pa.BufferOutputStream(), pa.record_batch({"n": [1]})
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue().to_pybytes()


def relay(*flags, **options):
    """Runs a relay for one request."""
    command = [BINARY, "worker", *flags]
    return subprocess.run(command, input=any_request(), capture_output=True, timeout=120, **options)


def assert_answers(*flags, **options):
    done = relay(*flags, **options)
    assert (done.returncode, done.stderr) == (0, b"")
    assert pa.ipc.open_stream(done.stdout).read_all().num_rows == 0


def test_the_first_example(workers, duckdb):
    duckdb.execute("ATTACH 'anabranch' AS a (TYPE vgi, LOCATION 'anabranch worker')")
    rows = duckdb.execute("SELECT t.n, e.i FROM range(5) t(n), a.explode(t.n) e").fetchall()
    assert sorted(rows) == [(n, i) for n in range(5) for i in range(n)]


@pytest.mark.parametrize("transport", ["stdio", "launcher", "unix", "tcp", "http"])
def test_an_execution_spans_connections(transport, workers, vgi_server, duckdb):
    if transport in ["stdio", "launcher"]:
        attach(duckdb, ("launch:" if transport == "launcher" else "") + f"{workers.command} worker")
    else:
        vgi_server.attach(duckdb, transport)
    duckdb.execute("SET threads = 4")
    quarters = " UNION ALL ".join(f"FROM range({start}, 40000, 4) t(n)" for start in range(4))
    total = sum(range(40000))
    for query, expected in [
        ("SELECT sum(n) FROM a.sequence(300000)", sum(range(300000))),
        ("SELECT sum(n) FROM a.sequence(300000, batch_size := 100000)", sum(range(300000))),
        ("SELECT count(*) FROM range(5000) t(n) WHERE a.sha256(n::TEXT) = sha256(n::TEXT)", 5000),
        (f"SELECT sum(n) FROM a.partial_sum(({quarters}))", total),
        (f"SELECT n FROM a.sum_columns(({quarters}))", total),
    ]:
        assert duckdb.execute(query).fetchall() == [(expected,)], query
        with pytest.raises(haybarn.Error, match="overflow"):
            duckdb.execute(f"FROM a.sum_columns((SELECT {2**62} AS n FROM range(2)))").fetchall()
    assert len(workers.pids()) == (transport in ["stdio", "launcher"])


def test_the_launched_worker_exits_when_idle(workers):
    path = workers.directory / "w.sock"
    command = [BINARY, "worker", "--unix", path, "--idle-timeout", "1.0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as worker:
        assert worker.stdout.readline() == f"UNIX:{path}\n"
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(str(path))
            with pytest.raises(subprocess.TimeoutExpired):
                worker.wait(1.5)
        assert worker.wait(60) == 0
        assert worker.stdout.read() == ""
    assert not path.exists()


def test_relays_that_start_together_share_one_private_worker(workers):
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda _: assert_answers(), range(16)))
    [path] = workers.sockets()
    assert [stat.S_IMODE(file.stat().st_mode) for file in [path.parent, path]] == [0o700, 0o600]
    commands = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            commands.append(file.read_bytes())
    assert sum(bytes(path) in command for command in commands) == 1


def test_other_settings_get_another_worker(workers):
    config = workers.directory / "a.toml"
    for expected in [1, 2]:
        config.write_text(f"flight = '127.0.0.1:0'\nmax_restarts = {expected}")
        for _ in range(2):
            assert_answers("--config", config)
        assert len(workers.pids()) == expected
    assert_answers()
    assert_answers("--max-restarts", "1")
    assert_answers(env=os.environ | {"ANABRANCH_MAX_RESTARTS": "1"})
    assert_answers(cwd=workers.directory)
    assert len(workers.pids()) == 6


def test_a_relay_is_served_even_as_the_worker_exits(workers):
    for step in range(20):
        assert_answers("--idle-timeout", "0.1")
        time.sleep(0.07 + step * 0.002)
    wait_until(lambda: not workers.sockets())


def test_a_worker_that_cannot_start_says_why(workers):
    done = relay("--store", "/dev/null/state.db")
    assert done.returncode == 1
    assert b"cannot open the store" in done.stderr


@pytest.mark.parametrize("flaw", ["open to others", "a link"])
def test_a_directory_that_is_not_private_is_refused(workers, flaw):
    directory = workers.directory / f"anabranch-{os.geteuid()}"
    if flaw == "a link":
        directory.symlink_to(tempfile.mkdtemp(dir=workers.directory))
    else:
        directory.mkdir()
        directory.chmod(0o755)
    done = relay()
    assert done.returncode == 1
    assert b"not a directory of this user alone" in done.stderr
    assert not list(directory.iterdir())


def test_a_relay_fails_when_its_worker_dies_and_the_next_starts_another(workers):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([BINARY, "worker"], **pipes) as first:
        first.stdin.write(any_request())
        first.stdin.flush()
        pa.ipc.open_stream(first.stdout).read_all()
        workers.kill()
        assert first.wait(60) == 1
        assert b"went away" in first.stderr.read()
    assert_answers()


def assert_fails_after(duckdb, query, kill):
    duckdb.execute("SET threads = 1")
    assert duckdb.execute(query).fetchone() == (0,)
    kill()
    with pytest.raises(haybarn.Error):
        duckdb.fetchall()


@pytest.mark.parametrize("query", [SCAN, ECHO], ids=["scan", "echo"])
@pytest.mark.parametrize("prefix", ["", "launch:"], ids=["stdio", "launcher"])
def test_a_crash_of_a_worker_is_an_error(workers, duckdb, prefix, query):
    attach(duckdb, f"{prefix}{workers.command} worker")
    assert_fails_after(duckdb, query, workers.kill)


@pytest.mark.parametrize("query", [SCAN, ECHO], ids=["scan", "echo"])
@pytest.mark.parametrize("transport", ["unix", "tcp", "http"])
def test_a_crash_of_a_server_is_an_error(start_vgi, duckdb, transport, query):
    server = start_vgi()
    server.attach(duckdb, transport)
    assert_fails_after(duckdb, query, server.kill)


@contextmanager
def hanging_api(on_request):
    """The address of an API that never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(60)
        request = pool.submit(lambda: (listener.accept()[0], on_request())[0])
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        request.result().close()


def test_the_relay_reports_a_crash_even_under_literal_arguments(workers, duckdb):
    with hanging_api(workers.kill) as api:
        attach(duckdb, f"{workers.command} worker --allow-host {api}")
        with pytest.raises(haybarn.Error, match="worker_died"):
            duckdb.execute(f"FROM a.http_fetch('http://{api}/')").fetchall()


@pytest.mark.parametrize("transport", ["stdio", "unix", "tcp"])
def test_an_interrupt_does_not_wait_for_the_handler(workers, start_vgi, duckdb, transport):
    with hanging_api(duckdb.interrupt) as api:
        if transport == "stdio":
            attach(duckdb, f"{workers.command} worker --allow-host {api}")
        else:
            start_vgi("--allow-host", api).attach(duckdb, transport)
        with pytest.raises(haybarn.Error, match=r"(?i)interrupt"):
            duckdb.execute(f"FROM a.http_fetch((SELECT 'http://{api}/'), timeout_seconds := 3600)").fetchall()


def test_an_aggregate_with_order_by_keeps_every_group(workers, duckdb):
    attach(duckdb, f"{workers.command} worker")
    duckdb.execute("SET threads = 2; CREATE TABLE t AS SELECT range v, hash(range % 3000) k FROM range(9000)")
    counts = "SELECT a.approx_distinct(v ORDER BY -v) AS d FROM t GROUP BY k"
    assert duckdb.execute(f"SELECT d, count(*) FROM ({counts}) GROUP BY d").fetchall() == [(3, 3000)]


@pytest.mark.parametrize("killed", [False, True])
def test_an_update_counts_once_or_fails_if_its_relay_was_killed(workers, killed):
    def ask(relay, method, **fields):
        relay.stdin.write(request(method, {"request": record(**fields)}))
        relay.stdin.flush()
        (reply,) = replies(relay.stdout, [])
        return decode(reply.values[0])

    def start():
        return subprocess.Popen([BINARY, "worker"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    with start() as first:
        bound = ask(first, "aggregate_bind", **Call("approx_distinct", input=NUMBERS).fields)
        execution = {"execution_id": bound["execution_id"][0].as_py()}
        rows = encode(pa.record_batch({"__vgi_group_id": [0], "n": [1]}))
        ask(first, "aggregate_update", input_batch=rows, **execution)
        # DuckDB ends a relay with both of these.
        first.kill() if killed else (first.stdin.close(), first.terminate())
    groups = encode(pa.record_batch({"group_id": [0]}))
    with start() as second, pytest.raises(VgiError, match="counted twice") if killed else nullcontext():
        result = ask(second, "aggregate_finalize", group_ids_batch=groups, **execution)
        assert decode(result["result_batch"][0].as_py())["result"].to_pylist() == [1]


@pytest.mark.parametrize("crash", [True, False])
def test_only_a_crash_resets_a_tcp_connection(start_vgi, crash):
    server = start_vgi()
    host, port = server.listeners["vgi-tcp"].removeprefix("tcp://").split(":")
    with socket.create_connection((host, port)) as client, client.makefile("rb") as replies:
        client.sendall(any_request())
        pa.ipc.open_stream(replies).read_all()
        if crash:
            server.kill()
            with pytest.raises(ConnectionResetError):
                replies.read()
        else:
            server.process.terminate()
            assert b"shutting_down" in replies.read()
            assert server.process.wait(60) == 0


@pytest.mark.parametrize("transport", ["unix", "tcp"])
def test_a_drain_lets_an_open_stream_finish(start_vgi, duckdb, transport):
    server = start_vgi("--drain-timeout", "3600")
    server.attach(duckdb, transport)
    duckdb.execute("SET threads = 1")
    assert duckdb.execute("FROM a.echo((FROM range(500000)))").fetchone() == (0,)
    server.process.terminate()
    wait_until(lambda: not Path(server.listeners["vgi-unix"].removeprefix("unix://")).exists())
    assert server.process.poll() is None
    assert len(duckdb.fetchall()) == 499_999
    assert server.process.wait(60) == 0


@pytest.mark.parametrize("transport", ["unix", "tcp", "http"])
def test_an_attached_catalog_outlives_a_restart(start_vgi, duckdb, transport):
    server = start_vgi()
    server.attach(duckdb, transport)
    for count in [3, 4]:
        assert duckdb.execute(f"SELECT count(*) FROM a.sequence({count})").fetchall() == [(count,)]
        server.restart()


@pytest.fixture
def guarded(start_vgi, tmp_path):
    """A server that needs a token, and must not log one."""
    (tmp_path / "tokens").write_text("".join(f"{name} {token}\n" for name, token in TOKENS.items()))
    with tempfile.TemporaryFile() as log:
        server = start_vgi("--token-file", tmp_path / "tokens", "--log", "trace", stderr=log)
        yield server
        server.kill()
        log.seek(0)
        lines = log.read()
    assert b"DEBUG" in lines
    assert b"token-0123456789" not in lines


def test_duckdb_needs_a_token_over_http(guarded, duckdb):
    for options in ["", "bearer_token 'wrong-token-0123456789'"]:
        with pytest.raises(haybarn.Error, match=r"401|[Aa]uthentication"):
            guarded.attach(duckdb, "http", options=options)
    guarded.attach(duckdb, "http", options=f"bearer_token '{TOKENS['ada']}'")
    assert duckdb.execute("FROM a.partial_sum((FROM a.sequence(5)))").fetchall() == [(10,)]


def flight_client(server, token):
    class Sender(flight.ClientMiddleware):
        def sending_headers(self):
            return {"authorization": f"Bearer {token}"}

    class Factory(flight.ClientMiddlewareFactory):
        def start_call(self, info):
            return Sender()

    return flight.connect(server.listeners["flight"], middleware=[Factory()])


def test_flight_needs_a_token_and_keeps_principals_apart(guarded):
    for stranger in [guarded.connect(), flight_client(guarded, "wrong-token-0123456789")]:
        with stranger, pytest.raises(flight.FlightUnauthenticatedError, match="unauthenticated:"):
            list(stranger.list_flights())
    with flight_client(guarded, TOKENS["ada"]) as ada, flight_client(guarded, TOKENS["bo"]) as bo:
        execution = Execution.open(ada, "partial_sum")
        execution.commit(0, pa.table({"n": [1, 2]}))
        with pytest.raises(pa.ArrowKeyError, match="unknown_execution"):
            execution.through(bo).finalize(1)
        assert execution.finalize(1).to_pylist() == [{"n": 3}]
