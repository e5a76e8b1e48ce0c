"""What real APIs do to `http_fetch`: rate limits, encodings, headers and proxies."""

import gzip
import json
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import anabranch
import pyarrow as pa
import pytest
from mock_api import Api, Response, in_turn
from observe import metric, observed_servers


@pytest.fixture
def api():
    with Api() as api:
        yield api
        api.released.set()


class Rig:
    def __init__(self, server, api):
        self.server, self.api, self.client = server, api, anabranch.connect(server.listeners["flight"])

    def fetch(self, paths, columns=(), options=None, **arguments):
        table = pa.table({"url": [self.api.url + path for path in paths], **dict(columns)})
        reader = self.client.call("http_fetch", table, arguments, inputs=table.column_names, **options or {})
        return reader.read_all().to_pylist()


@pytest.fixture
def start(api, tmp_path):
    for start in observed_servers(tmp_path):
        yield lambda *flags, start=start: Rig(start("--allow-host", api.host, *flags), api)


def paths(count):
    return [f"/a?n={n}" for n in range(count)]


def reset_at(end):
    return {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(end) + 1}


@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (429, lambda _: {"Retry-After": 2}),
        (403, lambda _: {"Retry-After": 2}),
        (403, reset_at),
        (429, lambda _: {}),
    ],
)
def test_a_rate_limit_pauses_the_host_outside_the_deadline(start, api, status, headers):
    def limited(request):
        end = api.requests[min(100, len(api.requests) - 1)].time + 2
        is_limited = len(api.requests) > 100 and request.time < end
        return Response(status=status, headers=headers(end)) if is_limited else request.query["n"]

    api.routes["/a"] = limited
    rig = start("--call-deadline=1.5")
    rows = rig.fetch(paths(400), method="POST")
    assert [row["body"] for row in rows] == [str(n) for n in range(400)]
    assert len(api.requests) < 500
    assert metric(rig.server, "retries_total") == len(api.requests) - 400


def test_past_the_longest_wait_nothing_more_is_sent_with_those_credentials(start, api):
    api.routes["/a"] = lambda request: (
        Response(status=429, headers={"Retry-After": 61}) if request.headers["X-Api-Key"] == "spent" else "ok"
    )
    rig = start("--http-max-wait=60")
    rows = rig.fetch(paths(4000), headers={"X-Api-Key": "spent"})
    assert len(api.requests) <= 32
    assert (
        rows[-1]["error"] == "not sent: the host's rate limit lasts 61 s, which is past http_max_wait = 60 s"
    )
    assert all(row["error"] for row in rows)
    assert rig.fetch(paths(1), headers={"X-Api-Key": "fresh"})[0]["body"] == "ok"


def test_a_lone_row_outlasts_a_short_limit_and_a_long_pause_is_announced(start, api, caplog):
    api.routes["/a"] = lambda request: (
        Response(status=429) if request.time < api.requests[0].time + 2 else "ok"
    )
    api.routes["/b"] = in_turn(Response(status=429, headers={"Retry-After": 4}), "ok")
    assert [row["body"] for row in start().fetch(["/a", "/b"])] == ["ok", "ok"]
    assert f"{api.url} limits our rate, so its requests pause for 4 s" in caplog.text


def test_a_403_that_no_wait_would_mend_is_not_repeated(start, api):
    api.routes["/a"] = Response(
        status=403, headers={**reset_at(time.time() + 999), "x-ratelimit-remaining": 7}
    )
    assert [row["status"] for row in start().fetch(paths(3))] == [403] * 3
    assert len(api.requests) == 3


def test_bodies_are_decoded(start, api):
    text = "né 東京"

    def coded(body, coding="identity", charset="utf-8"):
        return Response(
            body, headers={"Content-Encoding": coding, "Content-Type": f"text/plain; charset={charset}"}
        )

    api.routes = {
        "/gzip": coded(gzip.compress(text.encode()), "gzip"),
        "/deflate": coded(zlib.compress(text.encode()), "deflate"),
        "/br": coded(pa.compress(text.encode(), "brotli", asbytes=True), "br"),
        "/zstd": coded(pa.compress(text.encode(), "zstd", asbytes=True), "zstd"),
        "/wide": coded(gzip.compress(text.encode("utf-16")), "gzip", '"UTF-16"'),
        "/mislabelled": coded(text.encode(), charset="ISO-8859-1"),
        "/latin": coded("né".encode("latin-1"), charset="ISO-8859-1"),
        "/cut": coded(gzip.compress(text.encode())[:-4], "gzip"),
        "/bomb": coded(gzip.compress(bytes(5 << 20)), "gzip"),
    }
    *good, cut, bomb = start().fetch(api.routes, max_body_bytes=1000)
    assert [row["body"] for row in good] == [text] * 6 + ["né"]
    assert "not valid gzip" in cut["error"]
    assert "max_body_bytes" in bomb["error"]


def test_bytes_and_response_headers_on_request(start, api):
    api.routes["/a"] = Response(b"\xff\0", headers={"ETag": "7", "Set-Cookie": "session=hunter2"})
    [row] = start().fetch(["/a"], binary=True, response_headers=True)
    assert (row["body"], dict(row["headers"])["etag"], row["error"]) == (b"\xff\0", "7", None)
    assert "hunter2" not in str(row)


def test_each_row_has_its_own_headers_and_an_empty_post_its_length(start, api):
    api.routes["/a"] = in_turn(Response(status=503), "ok")
    columns = {"body": pa.nulls(2, pa.string()), "headers": ['{"Idempotency-Key": "7"}', "no colon"]}
    good, bad = start().fetch(["/a"] * 2, columns, method="POST", headers={"X-Shop": "a"})
    sent = [
        [request.headers[name] for name in ["Idempotency-Key", "X-Shop", "Content-Length"]]
        for request in api.requests
    ]
    assert (good["body"], sent) == ("ok", [["7", "a", "0"]] * 2)
    assert "headers must be" in bad["error"]


def test_a_proxy_is_used_only_if_it_is_named(start, api, monkeypatch):
    with Api() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        plain, proxied = start(), start(f"--http-proxy=http://ada:pw@{proxy.host}")
        plain.fetch(["/direct"])
        proxied.fetch(["/through"])
        assert [request.path for request in api.requests] == ["/direct"]
        assert [(it.target, it.headers["Proxy-Authorization"]) for it in proxy.requests] == [
            (f"{api.url}/through", "Basic YWRhOnB3")
        ]


def test_failed_rows_are_seen_while_their_batch_runs(start, api, caplog):
    api.routes = {"/denied": Response(status=401), "/slow": api.stall}
    rig, stray = start(), anabranch.Secret("http", {"bearer_token": "t"}, scope=f"{api.url}/elsewhere")
    with ThreadPoolExecutor() as pool, rig.server.connect() as stock:
        call = pool.submit(rig.fetch, ["/slow"] + ["/denied"] * 10 + paths(20), options={"secrets": [stray]})
        deadline = time.monotonic() + 30
        while [(it["rows"], it["failed"]) for it in activity(stock)] != [(30, 10)]:
            assert time.monotonic() < deadline, activity(stock)
        assert metric(rig.server, "failed_rows_total") == 10
        api.released.set()
        assert len(call.result()) == 31
    assert "no secret has a scope that covers" in caplog.text
    assert "HTTP 401" in caplog.text


def activity(stock):
    return [json.loads(result.body.to_pybytes()) for result in stock.do_action(("activity", b""))]
