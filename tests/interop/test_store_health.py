"""What an operator sees when the store takes no writes, and a slow reader behind the shipped nginx."""

import re
import sqlite3
import subprocess
import time
from contextlib import ExitStack, closing

from balancer import CONFIG, balancer
from conftest import Server
from observe import ADMIN, certify, get, until
from protocol import encode
from pyarrow import flight


def readiness(server):
    return get(server.listeners["admin"], "/readyz")[0]


def test_a_server_is_not_ready_while_sqlite_takes_no_writes(tmp_path):
    with ExitStack() as stack:
        server = Server(tmp_path / "state.db", listeners=ADMIN)
        stack.callback(server.kill)
        until(lambda: readiness(server) == 200)
        with closing(sqlite3.connect(tmp_path / "state.db", isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            assert readiness(server) == 503
        until(lambda: readiness(server) == 200)


def test_a_replica_is_not_ready_while_postgres_is_read_only(postgres):
    def alter(change):
        statements = ["-c", f"ALTER SYSTEM {change}", "-c", "SELECT pg_reload_conf()"]
        subprocess.run(["psql", "--no-psqlrc", "--quiet", *statements, postgres], check=True)

    with ExitStack() as stack:
        server = Server(postgres, listeners=ADMIN)
        stack.callback(server.kill)
        until(lambda: readiness(server) == 200)
        alter("SET default_transaction_read_only = on")
        try:
            until(lambda: readiness(server) == 503)
        finally:
            alter("RESET default_transaction_read_only")
        until(lambda: readiness(server) == 200)


def test_a_reader_may_pause_behind_nginx(tmp_path):
    """Time runs 30 times as fast here, so the default keepalive would be 1 s, and the pause is 150 s."""
    shipped = re.search(r"ANABRANCH_KEEPALIVE: (\d+)", CONFIG.with_name("compose.yaml").read_text())
    keepalive = int(shipped[1] if shipped else 30) // 30
    certificate = certify(tmp_path)
    flags = [f"--keepalive={keepalive}", f"--tls-cert={tmp_path}/tls.crt", f"--tls-key={tmp_path}/tls.key"]
    rows = 20_000_000
    with ExitStack() as stack:
        server = Server("memory", *flags)
        stack.callback(server.kill)
        url = stack.enter_context(balancer(tmp_path, [server, server]))
        client = stack.enter_context(flight.connect(url, tls_root_certs=certificate))
        call = {"function": "sequence", "arguments": {"count": rows}}
        reader = client.do_get(flight.Ticket(encode({"call": call})))
        first = reader.read_chunk().data.num_rows
        time.sleep(5)
        assert first + sum(chunk.data.num_rows for chunk in reader) == rows
