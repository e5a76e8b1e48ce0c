"""`http_fetch` and `http_paginate`, called by pyarrow and DuckDB, against mock APIs on loopback."""

import json
import re
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from email.utils import formatdate
from pathlib import Path

import haybarn
import pyarrow as pa
import pytest
from conftest import VgiServers, shared
from mock_api import Api, Response, in_turn, page, redirect
from protocol import call, exchange, read_reply
from pyarrow import flight

TOKEN = "hunter2-hunter2"
BEARER = f"Bearer {TOKEN}"
FUNCTIONS = ["http_fetch", "http_paginate"]
DUCKDB_CHUNK = 2048
# Long enough for a request that should not be made to arrive.
QUIET = 0.3


@pytest.fixture(scope="module")
def mocks():
    with Api() as api, Api() as other, Api() as forbidden:
        yield api, other, forbidden


@pytest.fixture(autouse=True)
def forbidden(mocks):
    """The host that is not allowed. It must see nothing in any test."""
    yield mocks[2]
    seen = mocks[2].requests
    for mock in mocks:
        mock.reset()
    assert seen == []


@pytest.fixture
def api(mocks):
    return mocks[0]


@pytest.fixture
def other(mocks):
    """A second allowed host."""
    return mocks[1]


@pytest.fixture(scope="module")
def http_server(mocks):
    with VgiServers() as start:
        yield from shared(start("--allow-host", mocks[0].host, "--allow-host", mocks[1].host))


@pytest.fixture
def client(http_server):
    with http_server.connect() as client:
        yield client


@pytest.fixture
def sql(http_server, duckdb):
    http_server.attach(duckdb)
    return lambda query: duckdb.execute(query).fetchall()


def url_batch(urls):
    return pa.record_batch({"url": pa.array(urls, pa.string())})


def answer(client, function, urls, secrets=(), **arguments):
    return exchange(client, call(function, arguments=arguments, secrets=secrets), [url_batch(urls)])


def fetch(client, *urls, **arguments):
    return [tuple(row.values()) for row in answer(client, "http_fetch", urls, **arguments).table.to_pylist()]


def paginate(client, *urls, **arguments):
    rows = answer(client, "http_paginate", urls, **arguments).table.to_pylist()
    return [(row["page"], json.loads(row["item"])) for row in rows]


def warnings(answer):
    return json.dumps([reply.get("logs") for reply in answer.replies])


def begin(client, function, urls):
    writer, reader = client.do_exchange(call(function))
    batch = url_batch(urls)
    writer.begin(batch.schema)
    writer.write_batch(batch)
    return writer, reader


def cancel(writer, reader):
    reader.cancel()
    with suppress(flight.FlightCancelledError, pa.ArrowCancelled):
        writer.close()


def secret(*scope, name="shop", token=TOKEN):
    return {"name": name, "type": "http", "scope": scope, "values": {"bearer_token": token}}


def test_rows_keep_their_order_when_later_ones_finish_first(client, api):
    def first_row_last(request):
        if request.query["n"] == "0":
            api.wait_for_requests(100)
        return request.query["n"]

    api.routes["/row"] = first_row_last
    rows = fetch(client, *[f"{api.url}/row?n={n}" for n in range(100)])
    assert rows == [(200, str(n), None) for n in range(100)]


@pytest.mark.parametrize(("flags", "workers"), [([], 32), (["--http-workers", "3"], 3)])
def test_callers_share_the_requests_in_flight(start_server, api, flags, workers):
    client = start_server("--allow-host", api.host, *flags).connect()
    api.routes["/slow"] = api.stall
    with ThreadPoolExecutor() as callers:
        calls = [callers.submit(fetch, client, *[f"{api.url}/slow"] * 40) for _ in range(2)]
        api.wait_for_requests(workers)
        time.sleep(QUIET)
        in_flight = len(api.requests)
        api.released.set()
    assert in_flight == workers
    assert [call.result() for call in calls] == [[(200, "late", None)] * 40] * 2


@pytest.mark.parametrize("headers", [{"X-Shop": "a: b"}, '{"X-Shop": "a: b"}', "Accept: */*\nX-Shop: a: b"])
@pytest.mark.parametrize("method", ["POST", "PUT"])
def test_method_headers_and_body(client, api, method, headers):
    assert fetch(client, f"{api.url}/a", method=method, headers=headers, body="é") == [(200, "/a", None)]
    assert [(sent.method, sent.headers["X-Shop"], sent.body) for sent in api.requests] == [
        (method, "a: b", "é")
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"method": "FETCH"}, "method"),
        ({"headers": {"X-Key": f"{TOKEN}\r\nX-More: 1"}}, "x-key has a value"),
        ({"headers": TOKEN}, "headers must be"),
        ({"headers": {"Host": "elsewhere"}}, "header host"),
        ({"headers": {"Content-Length": "1"}, "body": "longer"}, "header content-length"),
        ({"timeout_seconds": 0}, "timeout_seconds"),
        ({"rate_limit": 0}, "rate_limit"),
        ({"secret": "shop"}, "named `shop`"),
        ({"secret": "shop", "secrets": [secret()]}, "needs a scope"),
        ({"secrets": [secret("localhost:80")]}, "scope of secret `shop`"),
        ({"secrets": [secret("http://localhost/?tenant=1")]}, "scope of secret `shop`"),
        ({"secrets": [secret("http://localhost/", token=f"{TOKEN}\n")]}, "cannot go in a header"),
    ],
)
def test_bad_options_fail_the_call_before_any_request(client, api, arguments, cause):
    with pytest.raises(pa.ArrowInvalid, match=cause) as error:
        fetch(client, api.url, **arguments)
    assert TOKEN not in str(error.value)
    assert api.requests == []


def test_a_row_fails_alone(client, api, forbidden):
    api.routes = {
        "/missing": Response("no such user", 404),
        "/binary": b"\xff\xfe",
        "/cut": Response("half", missing_bytes=4),
        "/circle": redirect("/circle"),
        "/nowhere": Response(status=302),
        "/away": redirect(forbidden.url),
    }
    failures = {
        f"{api.url}/missing": (404, "no such user", "HTTP 404"),
        f"{api.url}/binary": (200, None, "not UTF-8"),
        f"{api.url}/cut?key={TOKEN}": (None, None, "body"),
        f"{api.url}/circle": (None, None, "redirected more than 10 times"),
        f"{api.url}/nowhere": (302, "", "HTTP 302"),
        f"{api.url}/away": (None, None, "--allow-host"),
        forbidden.url: (None, None, "--allow-host"),
        f"http://{api.host}@{forbidden.host}/": (None, None, "--allow-host"),
        f"ftp://{api.host}/": (None, None, "http://"),
        "not a URL": (None, None, "not a URL"),
    }
    first, null, *failed, last = fetch(client, f"{api.url}/a", None, *failures, f"{api.url}/z", retries=0)
    assert (first, null, last) == ((200, "/a", None), (None, None, None), (200, "/z", None))
    for (status, body, error), (*expected, cause) in zip(failed, failures.values(), strict=True):
        assert [status, body] == expected
        assert cause in error
        assert TOKEN not in error


def test_https_needs_a_certificate_that_is_trusted(start_server, keys, monkeypatch):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(keys / "server.pem", keys / "server.key")
    with Api(tls) as api:
        server = start_server("--allow-host", api.host)
        [(status, _, error)] = fetch(server.connect(), api.url, retries=0)
        assert (status, api.requests) == (None, [])
        assert "certificate" in error
        monkeypatch.setenv("SSL_CERT_FILE", str(keys / "ca.pem"))
        server.restart()
        assert fetch(server.connect(), api.url) == [(200, "/", None)]


def test_a_timeout(client, api):
    api.routes["/slow"] = api.stall
    rows = fetch(client, f"{api.url}/slow", timeout_seconds=0.2, retries=0)
    assert rows == [(None, None, "the request timed out (see timeout_seconds)")]


def test_the_body_limit(client, api):
    api.routes = {"/fits": "x" * 100_000, "/over": "x" * 100_001}
    rows = fetch(client, f"{api.url}/fits", f"{api.url}/over", max_body_bytes=100_000)
    assert rows == [
        (200, "x" * 100_000, None),
        (None, None, "the body is larger than max_body_bytes = 100000"),
    ]
    assert len(api.requests) == 2


def test_only_passing_failures_are_retried(client, api):
    api.routes = {
        "/flaky": in_turn(Response(status=429), Response("half", missing_bytes=4), "whole"),
        "/down": Response("sorry", 500),
        "/refused": Response(status=400),
    }
    rows = fetch(client, *[api.url + path for path in api.routes], retries=2)
    assert rows[:2] == [(200, "whole", None), (500, "sorry", "HTTP 500 Internal Server Error")]
    assert [status for status, _, _ in rows[2:]] == [400]
    paths = [request.path for request in api.requests]
    assert [paths.count(path) for path in api.routes] == [3, 3, 1]


def test_retry_after_is_honoured_as_seconds_and_as_a_date(client, api):
    date = int(time.time()) + 2
    api.routes = {
        "/seconds": in_turn(Response(status=429, headers={"Retry-After": 1}), "ok"),
        "/date": in_turn(Response(status=503, headers={"Retry-After": formatdate(date, usegmt=True)}), "ok"),
    }
    assert fetch(client, f"{api.url}/seconds", f"{api.url}/date") == [(200, "ok", None)] * 2
    seconds, dated = ([sent.time for sent in api.requests if sent.path == path] for path in api.routes)
    assert seconds[1] - seconds[0] >= 1
    assert dated[1] >= date


@pytest.mark.parametrize(
    ("arguments", "statuses"),
    [
        ({"method": "POST"}, [503]),
        ({"method": "PATCH"}, [503]),
        ({"method": "PUT"}, [503, 200]),
        ({"method": "POST", "idempotent": True}, [503, 200]),
        ({"method": "POST", "headers": {"Idempotency-Key": "7"}}, [503, 200]),
    ],
)
def test_a_request_is_repeated_only_if_that_is_safe(client, api, arguments, statuses):
    api.routes["/order"] = in_turn(Response(status=503), "ok")
    assert fetch(client, f"{api.url}/order", body="one", **arguments)[0][0] == statuses[-1]
    assert [request.body for request in api.requests] == ["one"] * len(statuses)


def test_redirects_of_a_post(client, api, other):
    api.routes = {
        "/303": redirect("/see", 303),
        "/307": redirect("/same", 307),
        "/out": redirect(other.url, 307),
    }
    see, same, out = fetch(client, *[api.url + path for path in api.routes], method="POST", body="one")
    assert (see, same) == ((200, "/see", None), (200, "/same", None))
    sent = {request.path: (request.method, request.body) for request in api.requests}
    assert (sent["/see"], sent["/same"]) == (("GET", ""), ("POST", "one"))
    assert "another origin" in out[2]
    assert other.requests == []


def test_all_callers_of_both_functions_share_the_rate_limit(start_server, api):
    server = start_server("--allow-host", api.host, "--http-rate-limit", "20")
    api.routes["/a"] = [1]
    urls, start = [f"{api.url}/a"] * 8, time.time()
    with ThreadPoolExecutor() as callers:
        # A caller cannot raise the limit.
        calls = [callers.submit(answer, server.connect(), name, urls, rate_limit=1000) for name in FUNCTIONS]
    assert [call.result().table.num_rows for call in calls] == [8, 8]
    assert all(request.time - start >= n / 20 for n, request in enumerate(api.requests))


def test_a_caller_can_lower_the_rate(client, api):
    start = time.time()
    assert fetch(client, *[api.url] * 6, rate_limit=10) == [(200, "/", None)] * 6
    assert api.requests[-1].time - start >= 0.5


def test_a_secret_goes_only_to_its_scope(client, api, other):
    inside = ["/shop", "/shop/a", "/shop/a%2Fb"]
    outside = ["/", "/shopping", "/shop/../up", "/shop/%2e%2e/over", "/shop/..%2Fout", "/shop/..;/x"]
    urls = [api.url + path for path in [*inside, *outside, "/shop/admin/a"]] + [f"{other.url}/shop/a"]
    secrets = [
        secret(f"{api.url}/shop/"),
        secret(f"{api.url}/shop/admin", name="admin", token="narrower"),
        secret(name="unscoped", token="anywhere"),
        # As text, this is a prefix of the other host's URLs.
        secret(other.url[:-1], name="prefix"),
        secret(f"https://{other.host}", name="tls"),
    ]
    assert [status for status, _, _ in fetch(client, *urls, secrets=secrets)] == [200] * len(urls)
    sent = {path: value for path, value in api.header("Authorization").items() if value}
    assert sent == {**dict.fromkeys(inside, BEARER), "/shop/admin/a": "Bearer narrower"}
    assert other.header("Authorization") == {"/shop/a": None}


@pytest.mark.parametrize(
    ("function", "lead"), [("http_fetch", redirect), ("http_paginate", lambda to: page([1], to))]
)
def test_credentials_do_not_follow_a_redirect_or_a_next_link(client, api, other, function, lead):
    # A walk may not leave its scope on the same host.
    public = {"/public": None} if function == "http_fetch" else {}
    api.routes = {"/shop/a": lead("/public" if public else f"{other.url}/shop/b"), "/shop/c": [1]}
    api.routes["/public"] = lead(f"{other.url}/shop/b")
    other.routes["/shop/b"] = lead(f"{api.url}/shop/c")
    answer(client, function, [f"{api.url}/shop/a"], [secret(f"{api.url}/shop")], headers={"X-Key": TOKEN})
    assert api.header("Authorization") == {"/shop/a": BEARER, **public, "/shop/c": BEARER}
    assert [TOKEN in str(request.headers) for request in other.requests] == [False]


def test_a_secret_reaches_neither_the_log_nor_the_store(start_server, api, tmp_path, capfd):
    server = start_server("--allow-host", api.host, "--log", "trace")
    fetch(server.connect(), api.url, secrets=[secret(api.url)])
    server.kill()
    assert api.header("Authorization") == {"/": BEARER}
    log = capfd.readouterr().err
    assert "http_fetch" in log
    assert TOKEN not in log
    assert not any(TOKEN.encode() in file.read_bytes() for file in tmp_path.glob("state.db*"))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_with_no_host_allowed_the_call_names_the_flag(vgi_server, duckdb, forbidden, function):
    with pytest.raises(flight.FlightUnauthorizedError, match="--allow-host"):
        answer(vgi_server.connect(), function, [forbidden.url])
    vgi_server.attach(duckdb)
    with pytest.raises(haybarn.Error, match="--allow-host"):
        duckdb.execute(f"FROM a.{function}('{forbidden.url}')").fetchall()


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_cancel_stops_the_requests(client, api, function):
    api.routes["/slow"] = lambda request: api.stall(request) and Response(status=503)
    stream = begin(client, function, [f"{api.url}/slow"] * 500)
    api.wait_for_requests(32)
    cancel(*stream)
    # This needs a worker, and none is free until the stalled requests are dropped.
    api.routes["/next"] = [1]
    assert answer(client, function, [f"{api.url}/next"]).table.num_rows == 1
    assert time.time() - api.requests[0].time < 20, "the requests ran until their timeout"
    api.released.set()
    time.sleep(QUIET)
    assert len(api.requests) == 33


def test_link_pagination(client, api):
    links = '</a>; rel="prev"; title="x, rel=next; y", <c?ids=1,2>; REL="last next"'
    api.routes = {
        "/a": page([1, {"b": None}], f"{api.url}/b"),
        "/b": in_turn(Response(status=500), Response([], headers={"Link": links})),
        "/c": Response(status=204, headers={"Link": "</d>; rel=next"}),
        "/d": "\ufeff[3]",
        "/single": [10**30 + 1],
    }
    rows = paginate(client, f"{api.url}/a", None, f"{api.url}/single")
    assert rows == [(1, 1), (1, {"b": None}), (4, 3), (1, 10**30 + 1)]


@pytest.mark.parametrize("end", [{}, {"next": None}, {"next": ""}, {"next": False}])
def test_cursor_pagination(client, api, end):
    metas = {"0": {"next": "a&b=c"}, "a&b=c": {"next": 2**64 + 1}, str(2**64 + 1): {"next": f"{api.url}/z"}}
    api.routes = {
        "/a": lambda request: {"data": [request.query], "meta": metas[request.query["after"]]},
        "/z": {"data": ["last"], "meta": end},
    }
    rows = paginate(
        client, f"{api.url}/a?size=1&after=0", items="/data", cursor="/meta/next", cursor_param="after"
    )
    assert [item for _, item in rows] == [*({"size": "1", "after": after} for after in metas), "last"]


@pytest.mark.parametrize(("name", "pointer"), [("items", "data"), ("cursor", "meta.next"), ("cursor", "")])
def test_a_pointer_without_its_slash_is_explained(client, api, name, pointer):
    with pytest.raises(pa.ArrowInvalid, match=f"`{name}` must be a JSON pointer"):
        paginate(client, api.url, **{name: pointer})


def test_a_cursor_that_does_not_advance_fails_unless_its_page_is_empty(client, api):
    api.routes["/a"] = lambda request: {"data": [] if "after" in request.query else [1], "next": "x"}
    assert paginate(client, f"{api.url}/a", items="/data", cursor="/next", cursor_param="after") == [(1, 1)]
    with pytest.raises(pa.ArrowInvalid, match="cursor_param"):
        paginate(client, f"{api.url}/a", items="/data", cursor="/next")


def test_a_cursor_that_is_not_on_the_first_page_gets_a_warning(client, api):
    api.routes["/a"] = {"data": [1]}
    assert "/nxet" in warnings(
        answer(client, "http_paginate", [f"{api.url}/a"], items="/data", cursor="/nxet")
    )


def test_pages_with_the_same_items_are_not_a_loop(client, api):
    api.routes = {"/a": page([1], "/b"), "/b": page([1], "/c"), "/c": [1]}
    assert paginate(client, f"{api.url}/a") == [(1, 1), (2, 1), (3, 1)]


@pytest.mark.parametrize(
    ("first", "back"),
    [("/a", "/a"), ("/a", "/a#top"), ("/a", "/a?page=1"), ("/alias", "/a"), ("/a", "/alias")],
)
def test_a_loop_stops_with_each_page_once(client, api, first, back):
    api.routes = {"/a": page([1], "/b"), "/b": page([2], back), "/alias": redirect("/a")}
    result = answer(client, "http_paginate", [api.url + first])
    assert result.table["item"].to_pylist() == ["1", "2"]
    assert "earlier page" in warnings(result)


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (Response(status=500), "HTTP 500"),
        (Response(status=404), "HTTP 404"),
        (Response("[2]", missing_bytes=1), "body"),
        (Response("<html>"), "not JSON"),
        (Response({"error": "quota"}), "no array"),
        (Response([2], headers={"Link": "/c; rel=next"}), "Link header"),
        (page([2], "/c"), "max_pages = 2"),
    ],
)
def test_a_failing_page_fails_the_call(client, api, second, cause):
    api.routes = {"/a": page([1], "/b"), "/b": second}
    with pytest.raises(
        (pa.ArrowInvalid, flight.FlightUnavailableError), match=f"page [23] of .*{cause}"
    ) as error:
        paginate(client, f"{api.url}/a?key={TOKEN}", retries=0, max_pages=2)
    assert TOKEN not in str(error.value)


def test_a_next_link_to_a_host_that_is_not_allowed_fails_the_call(client, api, forbidden):
    api.routes["/a"] = page([1], forbidden.url)
    with pytest.raises(pa.ArrowInvalid, match=r"page 2 .*--allow-host"):
        paginate(client, f"{api.url}/a", secrets=[secret(api.url)])


def test_a_page_arrives_before_the_next_is_fetched(client, api):
    api.routes = {"/a": page([1], "/b"), "/b": api.stall}
    writer, reader = begin(client, "http_paginate", [f"{api.url}/a"])
    batch, reply = read_reply(reader)
    assert (batch.to_pylist(), reply["more"]) == ([{"page": 1, "item": "1"}], True)
    api.wait_for_requests(2)
    cancel(writer, reader)


@pytest.mark.parametrize("transport", ["unix", "http"])
def test_duckdb_enriches_each_row(http_server, duckdb, api, transport):
    http_server.attach(duckdb, transport)
    duckdb.execute(f"CREATE SECRET shop (TYPE http, BEARER_TOKEN '{TOKEN}', SCOPE '{api.url}')")
    api.routes = {"/3": Response("gone", 404), "/5": in_turn(Response(status=500), "/5")}
    query = f"SELECT n, body, error FROM range(50) t(n), a.http_fetch('{api.url}/' || n) ORDER BY n"
    expected = [(n, "gone", "HTTP 404 Not Found") if n == 3 else (n, f"/{n}", None) for n in range(50)]
    assert duckdb.execute(query).fetchall() == expected
    assert set(api.header("Authorization").values()) == {BEARER}


@pytest.mark.parametrize("headers", ["{'X-Shop': 'a'}", "MAP {'X-Shop': 'a'}", "'X-Shop: a'"])
def test_duckdb_posts_a_body_for_each_row(sql, api, headers):
    api.routes["/a"] = lambda request: f"{request.method} {request.headers['X-Shop']} {request.body}"
    rows = sql(f"""SELECT f.body FROM (VALUES ('one'), (NULL)) t(note),
        a.http_fetch('{api.url}/a', note, method := 'POST', headers := {headers}, body := 'none') f
        ORDER BY note""")
    assert rows == [("POST a one",), ("POST a none",)]


def test_duckdb_secrets_go_each_to_its_own_host(sql, api, other):
    sql(f"CREATE SECRET shop (TYPE http, BEARER_TOKEN '{TOKEN}', SCOPE '{api.url}/')")
    sql(f"CREATE SECRET bank (TYPE http, EXTRA_HTTP_HEADERS MAP {{'X-Key': 'k'}}, SCOPE '{other.url}')")
    api.routes["/a"] = redirect(f"{other.url}/b")
    assert sql(f"FROM a.http_fetch('{api.url}/a')") == [(200, "/b", None)]
    assert (api.header("Authorization"), api.header("X-Key")) == ({"/a": BEARER}, {"/a": None})
    assert (other.header("Authorization"), other.header("X-Key")) == ({"/b": None}, {"/b": "k"})


def test_a_duckdb_secret_for_a_path_is_named_and_one_without_a_scope_is_not_sent(sql, api):
    sql(f"CREATE SECRET shop (TYPE http, BEARER_TOKEN '{TOKEN}', SCOPE '{api.url}/shop/')")
    sql("CREATE SECRET anywhere (TYPE http, BEARER_TOKEN 'anywhere')")
    api.routes = {"/shop/a": page([1], "/shop/c"), "/shop/c": [2]}
    assert sql(f"FROM a.http_paginate('{api.url}/shop/a', secret := 'shop')") == [(1, "1"), (2, "2")]
    sql(f"FROM a.http_fetch('{api.url}/b')")
    assert api.header("Authorization") == {"/shop/a": BEARER, "/shop/c": BEARER, "/b": None}


@pytest.mark.parametrize("function", FUNCTIONS)
def test_duckdb_fetches_every_repeated_row(sql, api, function):
    api.routes["/a"] = [1]
    sql(f"CREATE TABLE t AS SELECT n, '{api.url}/a' AS url FROM range(20) r(n)")
    # The function gets 20 equal URLs, which the extension would fold into one were it not volatile.
    assert len(sql(f"FROM t, a.{function}(url || repeat('x', n // 100))")) == 20
    assert len(api.requests) == 20
    assert len(sql(f"FROM t, a.{function}(url || '#' || n)")) == 20
    assert [request.path for request in api.requests] == ["/a"] * 40


def test_duckdb_plans_one_request_for_rows_that_are_equal_in_the_columns_mentioned(sql, api):
    sql(f"CREATE TABLE t AS SELECT n, '{api.url}/a' AS url FROM range(20) r(n)")
    assert sql("SELECT body FROM t, a.http_fetch(url)") == [("/a",)] * 20
    assert len(api.requests) == 1


@pytest.mark.parametrize("transport", ["unix", "http"])
def test_duckdb_gets_every_page_of_a_function_that_has_one_worker(duckdb, api, transport):
    api.routes = {"/0": page([1, 2], "/more"), "/1": page([3], "/more"), "/more": [4]}
    with VgiServers() as start:
        server = start("--allow-host", api.host, "--http-workers", "1")
        server.attach(duckdb, transport)
        lateral = f"SELECT n, item FROM range(2) t(n), a.http_paginate('{api.url}/' || n) ORDER BY ALL"
        assert duckdb.execute(lateral).fetchall() == [(0, "1"), (0, "2"), (0, "4"), (1, "3"), (1, "4")]
        literal = f"SELECT item FROM a.http_paginate('{api.url}/0')"
        assert duckdb.execute(literal).fetchall() == [("1",), ("2",), ("4",)]
        with server.connect() as client:
            listed = [json.loads(info.app_metadata) for info in client.list_flights()]
        assert [int(info["max_workers"]) for info in listed if info["name"] == "http_paginate"] == [1]


def test_duckdb_gets_every_page_or_an_error(sql, api):
    api.routes = {"/0": page([1, 2], "/more"), "/1": [], "/2": page([3], "/more"), "/more": [4]}
    query = f"SELECT n, page, item FROM range(3) t(n), a.http_paginate('{api.url}/' || n) ORDER BY ALL"
    assert sql(query) == [(0, 1, "1"), (0, 1, "2"), (0, 2, "4"), (2, 1, "3"), (2, 2, "4")]
    api.routes["/more"] = Response(status=404)
    for failing in [query, f"FROM a.http_paginate('{api.url}/0')"]:
        with pytest.raises(haybarn.Error, match=r"page 2 .*HTTP 404"):
            sql(failing)


def test_a_limit_in_duckdb_fetches_only_the_chunk_that_was_sent(sql, api):
    assert len(sql(f"FROM range(50000) t(n), a.http_fetch('{api.url}/' || n) LIMIT 5")) == 5
    time.sleep(QUIET)
    assert len(api.requests) <= DUCKDB_CHUNK


def test_a_limit_on_the_input_fetches_only_its_rows(sql, api):
    assert len(sql(f"FROM (FROM range(50000) LIMIT 5) t(n), a.http_fetch('{api.url}/' || n)")) == 5
    assert len(api.requests) == 5


def test_the_examples_in_the_docs_run(sql, api):
    manual = (Path(__file__).parents[2] / "docs/functions.md").read_text()
    examples = [block for block in re.findall(r"```sql\n(.*?)```", manual, re.DOTALL) if "https://" in block]
    sql("CREATE TABLE users AS SELECT 7 AS id; CREATE TABLE notes AS SELECT 8 AS id, '{}' AS note_json")
    api.routes["/orders"] = lambda request: {"data": [2], "meta": {"next": None if request.query else "abc"}}
    for example in examples:
        assert sql(example.replace("https://api.example.com", api.url)), example
    sent = [(request.method, request.path) for request in api.requests]
    assert sent[:2] == [("GET", "/users/7"), ("POST", "/notes")]
    assert api.requests[1].headers["Idempotency-Key"] == "8"
    assert api.requests[-1].query == {"after": "abc"}
