"""VGI over HTTP: a stream lives in its cursor, so it outlasts a process and a turn can be repeated."""

import base64
import os
import time
from itertools import count

import haybarn
import pyarrow as pa
import pytest
from protocol import compare_n, snapshot
from proxy import Proxy
from vgi_wire import (
    CALL,
    CONTINUE,
    CURSOR,
    NUMBERS,
    Call,
    HttpClient,
    VgiError,
    delta,
    encode,
    numbers,
    record,
    request,
)

SUM = Call("partial_sum", input=NUMBERS)
CATALOGS = request("catalog_catalogs", {})


def http(server, **options):
    return HttpClient(server.listeners["vgi-http"], **options)


def refused(status, message, action, *arguments, **options):
    with pytest.raises(VgiError, match=message) as refusal:
        action(*arguments, **options)
    assert refusal.value.status == status


@pytest.fixture
def vgi(vgi_server):
    return http(vgi_server)


@pytest.fixture
def server(start_vgi):
    return start_vgi()


class TestAfterKill:
    def test_a_scan_keeps_its_place_and_its_filters(self, server):
        at_least_5 = base64.b64decode(snapshot(compare_n("ge"), values=[5]))
        stream = http(server).init(Call("sequence", 1000, batch_size=10), pushdown_filters=at_least_5)
        read = stream.tick().values + stream.tick(delta("lt", 300, revision=2)).values
        server.restart()
        # An older revision changes nothing, so the history has survived too.
        read += stream.tick(delta("lt", 900, revision=1)).values
        server.restart()
        assert read + stream.values() == list(range(5, 300))

    def test_streams_of_one_scan_give_each_row_once(self, server):
        call = Call("sequence", 200, batch_size=5)
        first = http(server).init(call)
        second = http(server).init(call, execution_id=first.execution_id)
        read = first.tick().values + second.tick().values
        server.restart()
        assert sorted(read + second.values() + first.values()) == list(range(200))

    def test_a_paged_answer_goes_on(self, server):
        stream = http(server).feed(Call("explode", input=NUMBERS, page_size=4))
        pages = [stream.send(numbers(3, 6))]
        server.restart()
        refused(200, "while output is pending", stream.send, numbers(1))
        pages += [stream.tick(CONTINUE), stream.tick(CONTINUE)]
        assert [page.values for page in pages] == [[0, 1, 2, 0], [1, 2, 3, 4], [5]]
        assert [page.parents for page in pages] == [[0, 0, 0, 1], [1, 1, 1, 1], [1]]
        assert [page.more for page in pages] == [True, True, False]

    def test_a_state_too_large_for_a_cursor_waits_in_the_store(self, server):
        rows = 60_000
        stream = http(server).feed(Call("explode", input=NUMBERS, page_size=rows // 3))
        parents = stream.send(numbers(*[1] * rows)).parents
        assert len(stream.tokens[CURSOR]) < 1000
        server.restart()
        before = dict(stream.tokens)
        lost = stream.tick(CONTINUE)
        stream.tokens = before
        assert stream.tick(CONTINUE).parents == lost.parents
        last = stream.tick(CONTINUE)
        assert (parents + lost.parents + last.parents, last.more) == (list(range(rows)), False)

    def test_a_finalize_has_the_exact_total(self, server):
        client = http(server)
        first = client.feed(SUM, substream_id=b"first")
        second = client.feed(SUM, substream_id=b"second", execution_id=first.execution_id)
        first.send(numbers(1, 2))
        second.send(numbers(10))
        server.restart()
        first.send(numbers(100))
        server.restart()
        result = client.finalize(SUM, first.execution_id)
        server.restart()
        assert result.values() == [113]


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_each_turn_may_reach_another_replica(start_vgi, store, request, tmp_path):
    (tmp_path / "key").write_bytes(os.urandom(32))
    url = request.getfixturevalue("postgres") if store == "postgres" else None
    replicas = [http(start_vgi("--cursor-key-file", tmp_path / "key", store=url)) for _ in range(2)]
    stream = replicas[0].feed(SUM)
    for n in range(1, 6):
        stream.client = replicas[n % 2]
        stream.send(numbers(n))
    assert replicas[0].finalize(SUM, stream.execution_id).values() == [15]


def test_replicas_on_postgres_must_be_given_a_cursor_key(start_vgi, postgres, capfd):
    with pytest.raises(RuntimeError, match="exited with code 1"):
        start_vgi(store=postgres)
    assert "--cursor-key-file" in capfd.readouterr().err


class TestRepeats:
    def test_an_input_counts_once(self, vgi):
        stream = vgi.feed(SUM)
        start = dict(stream.tokens)
        for n in [1, 10, 100]:
            before = dict(stream.tokens)
            stream.send(numbers(n))
            stream.tokens = before
            stream.send(numbers(n))
        # A copy of the first request arrives long after its time.
        vgi.post("init/exchange", encode(numbers(1), start))
        assert vgi.finalize(SUM, stream.execution_id).values() == [111]

    def test_an_init_can_be_repeated_only_until_its_substream_takes_input(self, vgi):
        again = {"substream_id": b"one", "execution_id": vgi.feed(SUM, substream_id=b"one").execution_id}
        vgi.feed(SUM, **again).send(numbers(1))
        refused(200, "substream_reused", vgi.feed, SUM, **again)

    def test_a_tick_gives_the_same_rows(self, vgi):
        stream, read = vgi.init(Call("sequence", 100, batch_size=5)), []
        while len(read) < 100:
            before = dict(stream.tokens)
            lost = stream.tick().values
            stream.tokens = before
            assert stream.tick().values == lost
            read += lost
        assert (read, stream.values()) == (list(range(100)), [])

    def test_a_failed_turn_blocks_finalize_until_it_is_repeated(self, vgi):
        stream = vgi.feed(SUM)
        stream.send(numbers(1))
        refused(200, "schema|type", stream.send, pa.record_batch({"n": ["ten"]}))
        refused(200, "missing_substreams", vgi.finalize, SUM, stream.execution_id)
        stream.send(numbers(10))
        assert vgi.finalize(SUM, stream.execution_id).values() == [11]


class TestCursors:
    @pytest.mark.parametrize("key", [CURSOR, CALL])
    def test_a_changed_one_is_refused(self, vgi, key):
        stream, other = vgi.feed(SUM), vgi.feed(SUM)
        good = dict(stream.tokens)
        token = base64.b64decode(good[key])
        flipped = [token[:at] + bytes([token[at] ^ 1]) + token[at + 1 :] for at in [0, 30, len(token) - 1]]
        changed = [base64.b64encode(bad).decode() for bad in [*flipped, token[:-1], b""]]
        for bad in [*changed, "not base64", other.tokens[key], good[CALL if key == CURSOR else CURSOR]]:
            stream.tokens = good | {key: bad}
            refused(400, "invalid_cursor", stream.send, numbers(1))
        stream.tokens = good
        stream.send(numbers(2))
        assert vgi.finalize(SUM, stream.execution_id).values() == [2]

    def test_an_expired_one_is_refused(self, start_vgi):
        stream = http(start_vgi("--cursor-lifetime", "0.01")).feed(SUM)
        time.sleep(0.05)
        refused(400, "expired", stream.send, numbers(1))

    def test_one_under_another_key_is_refused(self, vgi, server):
        stream = vgi.feed(SUM)
        stream.client = http(server)
        refused(400, "invalid_cursor", stream.send, numbers(1))

    def test_another_principal_can_use_neither_it_nor_the_execution(self, start_vgi, tmp_path):
        (tmp_path / "tokens").write_text("ada ada-test-token-0123456789\nbo bo-test-token-0123456789\n")
        server = start_vgi("--token-file", tmp_path / "tokens")
        ada, bo = (http(server, token=f"{name}-test-token-0123456789") for name in ["ada", "bo"])
        stream = ada.feed(SUM)
        stream.send(numbers(1))
        stream.client = bo
        refused(400, "invalid_cursor", stream.send, numbers(10))
        refused(200, "unknown_execution", bo.feed, SUM, execution_id=stream.execution_id)
        refused(200, "unknown_execution", bo.finalize, SUM, stream.execution_id)
        for token in [None, "wrong"]:
            refused(401, "unauthenticated", http(server, token=token).finalize, SUM, stream.execution_id)
        assert ada.finalize(SUM, stream.execution_id).values() == [1]


class TestUnsequencedCalls:
    """DuckDB's own calls, through a proxy that loses every fifth reply to them."""

    ONES = "(SELECT 1 AS n FROM range(20000))"

    @pytest.fixture
    def ask(self, start_vgi, duckdb):
        def ask(query, *flags, losing=None):
            server = start_vgi(*flags, binary="conformance-worker", store="memory")
            with LosingProxy(server, losing) as proxy:
                duckdb.execute(f"ATTACH OR REPLACE 'example' AS x (TYPE vgi, LOCATION '{proxy.location}')")
                rows = duckdb.execute(query).fetchall()
                assert (proxy.lost > 0) == bool(losing)
                return rows

        return ask

    @pytest.mark.parametrize("losing", [None, "aggregate_update"])
    def test_an_aggregate_counts_each_of_its_equal_chunks_once(self, ask, losing):
        assert ask(f"SELECT x.vgi_sum(n) FROM {self.ONES}", losing=losing) == [(20000,)]

    def test_a_buffering_function_refuses_a_batch_that_comes_twice(self, ask):
        distinct = "FROM x.sum_all_columns((FROM range(20000)))"
        assert ask(distinct) == [(sum(range(20000)),)]
        with pytest.raises(haybarn.Error, match="repeated_request"):
            ask(distinct, losing="table_buffering_process")
        with pytest.raises(haybarn.Error, match="repeated_request"):
            ask(f"FROM x.sum_all_columns({self.ONES})")

    def test_the_operator_can_have_every_request_counted(self, ask):
        query = f"FROM x.sum_all_columns({self.ONES})"
        assert ask(query, "--vgi-http-unsequenced") == [(20000,)]
        [(total,)] = ask(query, "--vgi-http-unsequenced", losing="table_buffering_process")
        assert total > 20000


class LosingProxy(Proxy):
    def __init__(self, server, method):
        self.route, self.calls, self.lost = f"POST /vgi.v2/{method} ".encode(), count(1), 0
        super().__init__(server, listener="vgi-http")

    def forward_requests(self, link):
        while data := link.near.recv(1 << 18):
            if data.startswith(self.route):
                link.awaits_reply = next(self.calls) % 5 == 0
            link.far.sendall(data)

    def forward_replies(self, link):
        while data := link.far.recv(1 << 18):
            if link.awaits_reply:
                self.lost += 1
                return link.cut()
            link.near.sendall(data)


class TestStatus:
    @pytest.mark.parametrize(
        ("verb", "path", "status"),
        [
            ("HEAD", "/health", 200),
            ("OPTIONS", "/health", 200),
            ("GET", "/vgi.v2/bind", 405),
            ("POST", "/vgi.v1/bind", 404),
        ],
    )
    def test_of_a_route(self, vgi, verb, path, status):
        assert vgi.fetch(verb, path)[0].status == status

    @pytest.mark.parametrize(
        ("status", "message", "route", "body"),
        [
            (200, "unknown_function", "bind", request("bind", {"request": record(function_name="x")})),
            (400, "ends inside", "catalog_catalogs", CATALOGS[:-20]),
            (400, "ends inside", "catalog_catalogs", b""),
            (400, "after its stream", "catalog_catalogs", CATALOGS * 2),
            (400, "route", "bind", CATALOGS),
            (400, "9.0.0", "bind", request("bind", {}, "9.0.0")),
            (400, "no protocol", "bind", request("bind", {}, protocol=None)),
            (400, "invalid_cursor", "init/exchange", encode(numbers(1))),
            (404, "other.v1", "bind", request("bind", {}, protocol="other.v1")),
            (404, "does not offer", "missing", request("missing", {})),
        ],
        ids=lambda value: "" if isinstance(value, bytes) else None,
    )
    def test_of_a_failure(self, vgi, status, message, route, body):
        refused(status, message, vgi.post, route, body)

    @pytest.mark.parametrize("headers", [{"content_type": "application/json"}, {"content_encoding": "br"}])
    def test_of_another_media_type(self, vgi, headers):
        refused(415, "content", vgi.post, "catalog_catalogs", CATALOGS, **headers)


def test_a_body_may_be_zstd_and_the_limit_holds_either_way(start_vgi):
    client = http(start_vgi("--max-message-bytes", "20kB"))

    def post_zstd(body):
        return client.unary("catalog_catalogs", body, content_encoding="zstd")

    packed = pa.compress(CATALOGS, "zstd", asbytes=True)
    assert post_zstd(packed) == client.unary("catalog_catalogs", CATALOGS)
    refused(400, "zstd", post_zstd, CATALOGS)
    refused(400, "zstd", post_zstd, packed[:-3])

    expands = pa.compress(bytes(50_000_000), "zstd", asbytes=True)
    assert len(expands) < 20_000
    refused(413, "max_message_bytes", post_zstd, expands)
    refused(413, "max_message_bytes", client.unary, "catalog_catalogs", bytes(20_001))
