"""Each recipe of `docs/apis.md` gives every item of an API in its style, or an error."""

import json
import re
from contextlib import nullcontext, suppress

import anabranch
import haybarn
import pyarrow as pa
import pytest
from conftest import VgiServers, open_duckdb, shared
from manual import blocks
from mock_api import Api, Response, in_turn, page
from paged_apis import STYLES, Shelf

HOST = "https://api.example.com"
RECIPES = {
    match[1]: match[0]
    for block in blocks("docs/apis.md")
    for match in re.finditer(rf"FROM a.http_paginate\('{HOST}(/\w+).*?;", block.code, re.DOTALL)
}
# Where the API itself gives no way on, or no sure one.
MAY_FAIL = {
    "an empty page": ["/charges", "/search", "/products"],
    "smaller pages": ["/products"],
    "larger pages": ["/products"],
    "a lasting failure": STYLES,
    "an error as a page": STYLES,
}


@pytest.fixture(scope="module")
def rig():
    with Api() as api, VgiServers() as start, open_duckdb("vgi") as duckdb:
        for server in shared(start("--allow-host", api.host)):
            server.attach(duckdb)
            yield api, duckdb, anabranch.connect(server.listeners["flight"])


@pytest.fixture
def api(rig):
    rig[0].reset()
    return rig[0]


@pytest.fixture
def walk(rig, api):
    def walk(path, secrets=(), **arguments):
        urls = pa.table({"url": [api.url + path]})
        items = rig[2].call("http_paginate", urls, arguments, secrets=secrets).read_all()["item"]
        return [json.loads(item) for item in items.to_pylist()]

    return walk


def ids(count):
    return [{"id": f"i{n}"} for n in range(count)]


@pytest.mark.parametrize("quirk", [None, "a passing failure", *MAY_FAIL])
@pytest.mark.parametrize("path", STYLES)
def test_a_recipe_gives_every_item_or_an_error(rig, api, path, quirk):
    for count in [0, 1, 5, 15, 17, 20, 23, 24, 31]:
        api.routes[path] = Shelf(count, quirk).route(STYLES[path])
        may_fail = count > 10 and path in MAY_FAIL.get(quirk, [])
        with suppress(haybarn.Error) if may_fail else nullcontext():
            rows = rig[1].execute(RECIPES[path].replace(HOST, api.url)).fetchall()
            assert [json.loads(item) for _, item in rows] == ids(count)


@pytest.mark.parametrize(
    ("path", "items"),
    [
        ("/files", "/files"),
        ("/query", "/records"),
        ("/charges", "/data"),
        ("/search", "/issues"),
        ("/products", "/items"),
    ],
)
def test_a_first_page_that_says_there_is_more_is_never_the_whole(api, walk, path, items):
    for arguments, named in [({}, "`cursor`, `next_url`"), ({"cursor": "/nxet"}, 'cursor = "/nxet"')]:
        api.routes[path] = Shelf(12, None).route(STYLES[path])
        with pytest.raises(anabranch.Error, match=f"says that there is more.*{named}"):
            walk(path, items=items, **arguments)
    api.routes[path] = Shelf(12, None).route(STYLES[path])
    assert walk(path, items=items, single_page=True) == ids(5)
    with pytest.raises(anabranch.Error, match=f'no array at "/itmes", but one at "{items}"'):
        walk(path, items="/itmes", single_page=True)


@pytest.mark.parametrize(
    ("path", "arguments", "cause"),
    [
        ("/query", {"items": "/records", "cursor": "/nextRecordsUrl"}, "use `next_url`"),
        ("/search", {"items": "/issues", "offset_param": "start"}, 'offset_param = "start"'),
        ("/products", {"items": "/items", "page_param": "p"}, 'page_param = "p"'),
        ("/charges", {"items": "/data", "last_item": "/id"}, 'cursor_param = "cursor"'),
        ("/charges", {"items": "/data", "last_item": "/key"}, 'last_item = "/key"'),
        ("/search", {"items": "/issues", "offset_param": "startAt", "total": "/all"}, 'total = "/all"'),
        ("/search", {"offset_param": "startAt", "page_param": "page"}, "give one"),
    ],
)
def test_a_wrong_argument_is_named_within_two_pages(api, walk, path, arguments, cause):
    api.routes[path] = Shelf(12, None).route(STYLES[path])
    with pytest.raises(anabranch.Error, match=cause):
        walk(path, **arguments)
    assert len(api.requests) <= 2


def test_counting_starts_at_the_urls_own_value(api, walk):
    api.routes = {path: Shelf(12, None).route(style) for path, style in STYLES.items()}
    assert walk("/search?startAt=4", items="/issues", offset_param="startAt") == ids(12)[4:]
    assert walk("/products?page=2", items="/items", page_param="page") == ids(12)[5:]


@pytest.mark.parametrize(
    ("response", "cause"), [(Response([1], 206), "status 206"), (page([1], "/a"), "leads to itself")]
)
def test_a_part_with_no_way_on_is_an_error(api, walk, response, cause):
    api.routes["/a"] = response
    with pytest.raises(anabranch.Error, match=cause):
        walk("/a")


def test_a_link_that_leaves_the_secrets_scope_is_an_error(api, walk):
    api.routes = {"/orgs/a": page([1], "/repositories/7"), "/repositories/7": [2]}
    with pytest.raises(anabranch.Error, match="outside the scope"):
        walk("/orgs/a", [anabranch.Secret("http", {"bearer_token": "t"}, scope=f"{api.url}/orgs/")])
    assert len(api.requests) == 1


def test_the_rest_of_the_query_is_sent_as_it_was_written(api, walk):
    api.routes["/files"] = Shelf(6, None).route(STYLES["/files"])
    walk("/files?q=a%20b+%E9&flag", items="/files", cursor="/nextPageToken", cursor_param="pageToken")
    assert api.requests[1].target == "/files?q=a%20b+%E9&flag&pageToken=5%2B%2F1%3D"


FIRST = {"data": [1, 2], "next": "a", "kind": "list"}


@pytest.mark.parametrize(
    "second",
    [
        {"detail": "Request was throttled."},
        {"Note": "too many calls"},
        {"kind": "list", "status": "OVER_QUERY_LIMIT", "data": []},
        {"ok": False, "data": []},
        {"errors": ["busy"], "data": []},
    ],
)
def test_an_error_under_the_status_200_is_not_the_end(api, walk, second):
    api.routes["/a"] = in_turn(FIRST, second)
    with pytest.raises(anabranch.Error, match="it has no items, and"):
        walk("/a", items="/data", cursor="/next")


@pytest.mark.parametrize(
    ("later", "arguments", "items"),
    [
        ([{}], {}, []),
        ([{"kind": "list", "nextSyncToken": "s"}], {}, []),
        ([{"data": [], "message": "success", "error": 0}], {}, []),
        ([{"data": [3], "next": None, "filter": {"done": False}}], {}, [3]),
        ([{**FIRST, "next": "b"}, {"data": [1, 2]}], {}, [1, 2, 1, 2]),
        (
            [{"data": [3, 4], "next": "b", "total": 4}, {"data": [5], "total": 4}],
            {"total": "/total"},
            [3, 4, 5],
        ),
    ],
)
def test_a_walk_that_only_looks_odd_is_whole(api, walk, later, arguments, items):
    api.routes["/a"] = in_turn({**FIRST, "total": 4} if arguments else FIRST, *later)
    assert walk("/a", items="/data", cursor="/next", **arguments) == [1, 2, *items]


@pytest.mark.parametrize(
    "sign",
    [{"id": "req", "has_more": True}, {"offset": "itr"}, {"meta": {"after": "t3"}}, {"page": 1, "pages": 3}],
)
def test_other_signs_of_more(api, walk, sign):
    api.routes["/a"] = {"data": [1], **sign}
    with pytest.raises(anabranch.Error, match="says that there is more"):
        walk("/a", items="/data")


@pytest.mark.parametrize(
    "empty", [{"data": [], "total_pages": 3}, {"data": [], "next": 3}, page({"data": []}, "/b")]
)
def test_an_empty_numbered_page_that_says_there_is_more_is_not_the_end(api, walk, empty):
    api.routes["/a"] = in_turn({"data": [1]}, empty)
    with pytest.raises(anabranch.Error, match="says that there is more"):
        walk("/a", items="/data", page_param="page")


def test_offsets_that_pass_the_total_are_an_error(api, walk):
    api.routes["/a"] = lambda _: {"data": [len(api.requests)] * 2, "total": 3}
    with pytest.raises(anabranch.Error, match="more items have come"):
        walk("/a", items="/data", offset_param="mistyped", total="/total")
