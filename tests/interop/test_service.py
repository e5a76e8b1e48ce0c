"""The example of a whole service, on a real PostgreSQL and under a real HTTP client."""

import http.client
import json
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import pytest
from conftest import BINARY

PATIENCE = 60
PROGRAM = BINARY.parent / "examples/service"
PSQL = ["psql", "--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--set", "ON_ERROR_STOP=1"]
COMPLETE = {"complete": True}
# December is a table of its own, so that a lock holds up one substream and no other.
TABLES = """
    CREATE TABLE tokens AS SELECT sha256((shop || '-token')::bytea) digest, shop
    FROM unnest('{ada,bo}'::text[]) shop;
    CREATE TABLE sales (shop text, day date, product text, cents bigint) PARTITION BY RANGE (day);
    CREATE TABLE earlier PARTITION OF sales FOR VALUES FROM (MINVALUE) TO ('2026-12-01');
    CREATE TABLE december PARTITION OF sales FOR VALUES FROM ('2026-12-01') TO (MAXVALUE);
    INSERT INTO sales SELECT shop, date '2025-12-20' + n, 'product ' || n % 3, n * length(shop)
    FROM tokens, generate_series(0, 400) n;
"""
ANSWER = """
    SELECT json_build_object('month', extract(month FROM day), 'product', product, 'cents', sum(cents))
    FROM sales WHERE shop = '{}' AND extract(year FROM day) = 2026 GROUP BY extract(month FROM day), product
"""


class Service:
    def __init__(self, postgres, stack):
        self.postgres, self.stack = postgres, stack
        self.sql(TABLES)
        environment = {"DATABASE_URL": postgres, "LISTEN": "127.0.0.1:0"}
        self.process = subprocess.Popen(PROGRAM, env=environment, stdout=subprocess.PIPE, text=True)
        stack.enter_context(self.process)
        stack.callback(self.process.kill)
        self.url = urlsplit(self.process.stdout.readline().strip())

    def sql(self, statements):
        return subprocess.check_output([*PSQL, self.postgres], input=statements, text=True)

    def expected(self, shop):
        return in_order(map(json.loads, self.sql(ANSWER.format(shop)).splitlines()))

    def get(self, token, year=2026):
        connection = http.client.HTTPConnection(self.url.netloc, timeout=PATIENCE)
        self.stack.callback(connection.close)
        headers = {"authorization": f"Bearer {token}"} if token else {}
        connection.request("GET", f"/sales/{year}", headers=headers)
        return connection.getresponse()

    @contextmanager
    def holding_december(self, then=""):
        with subprocess.Popen(
            [*PSQL, self.postgres], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as psql:
            print("BEGIN; LOCK december; SELECT 'locked';", file=psql.stdin, flush=True)
            assert psql.stdout.readline() == "locked\n"
            yield
            psql.communicate(f"{then}; COMMIT;")

    def wait_until_refused(self):
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            try:
                socket.create_connection((self.url.hostname, self.url.port)).close()
            except (ConnectionRefusedError, ConnectionResetError):
                return
            time.sleep(0.01)
        pytest.fail("the service still takes connections")


def in_order(rows):
    return sorted(rows, key=lambda row: (row["month"], row["product"]))


def eleven_months(response):
    rows = [json.loads(response.readline()) for _ in range(11 * 3)]
    assert {row["month"] for row in rows} == set(range(1, 12))
    return rows


@pytest.fixture
def service(postgres):
    with ExitStack() as stack:
        yield Service(postgres, stack)


def test_each_shop_gets_its_own_rows_and_a_failure_never_looks_complete(service):
    for token in [None, "wrong"]:
        response = service.get(token)
        assert (response.status, response.read()) == (401, b"")
    for shop in ["ada", "bo"]:
        *rows, last = map(json.loads, service.get(f"{shop}-token").read().splitlines())
        assert (len(rows), in_order(rows), last) == (36, service.expected(shop), COMPLETE)
    assert json.loads(service.get("ada-token", year=1999).read()) == COMPLETE

    overflow = f"INSERT INTO december VALUES ('ada', '2026-12-24', 'product 0', {2**63 - 1})"
    with service.holding_december(then=overflow):
        response = service.get("ada-token")
        eleven_months(response)
    with pytest.raises(http.client.IncompleteRead) as cut:
        response.read()
    assert (response.status, cut.value.partial) == (200, b"")


def test_a_stream_in_flight_finishes_after_sigterm_and_then_the_pool_closes(service):
    expected = service.expected("ada")
    with service.holding_december():
        response = service.get("ada-token")
        rows = eleven_months(response)
        service.process.send_signal(signal.SIGTERM)
        service.wait_until_refused()
    *december, last = map(json.loads, response.read().splitlines())
    assert (in_order(rows + december), last) == (expected, COMPLETE)
    assert (service.process.wait(PATIENCE), service.process.stdout.read()) == (0, "closed the pool\n")


def test_without_its_database_it_never_listens(tmp_path):
    environment = {"DATABASE_URL": f"host={tmp_path} user=ada password=hunter2", "LISTEN": "127.0.0.1:0"}
    ran = subprocess.run(PROGRAM, env=environment, capture_output=True, text=True, timeout=PATIENCE)
    assert (ran.returncode, ran.stdout) == (1, "")
    assert "cannot set up the database" in ran.stderr
    assert "hunter2" not in ran.stderr
