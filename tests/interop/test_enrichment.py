"""`run` from ids to typed Parquet: its templates, fields, rejects and summary, and the command `jobs`."""

import csv
import datetime
import re
import shlex
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import BINARY
from manual import blocks
from mock_api import Api, Response, in_turn


@pytest.fixture
def api():
    with Api() as api:
        yield api


@pytest.fixture
def anabranch(tmp_path, monkeypatch):
    """Gives stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))

    def anabranch(line, code=0):
        done = subprocess.run([BINARY, *shlex.split(line)], capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        return done.stdout, done.stderr

    return anabranch


def test_the_enrichment_of_the_manual(anabranch, api, tmp_path):
    def user(n):
        return {"name": f"é{n}", "age": 2**53 + n, "address": {"zip": f"0{n}"}, "joined": f"2024-01-0{n}"}

    command = next(block.code for block in blocks("docs/enrich.md") if "ids.csv" in block.code)
    command = command.split("anabranch ", 1)[1].replace("\\\n", "").replace("api.example.com:443", api.host)
    command = command.replace("https://api.example.com", api.url)
    (tmp_path / "ids.csv").write_text("id,plan\n1,free\n2,paid\n3,paid,extra\n4,free\n")
    (tmp_path / "secret.json").write_text(
        f'{{"type": "http", "scope": "{api.url}", "values": {{"bearer_token": "t"}}}}'
    )
    api.routes = {
        "/users/1": user(1),
        "/users/2": in_turn(Response(status=503), user(2)),
        "/users/4": in_turn(Response(status=404), user(4)),
    }
    said = anabranch(command.replace("5%", "50%"))[1]
    assert "3 rows done, 1 failed, 1 retry\n  1 failed: HTTP 404 Not Found\n  1 retried: HTTP 503" in said
    assert pq.read_table("users.parquet")["error"].to_pylist() == [None, None, "HTTP 404 Not Found"]
    assert [(row["line"], row["text"]) for row in rows_of("rejects.csv")] == [("4", "3,paid,extra")]

    assert "3 rows done, 2 reused\n" in anabranch(command)[1]
    assert pq.read_table("users.parquet").to_pylist() == [
        {
            "id": n,
            "name": f"é{n}",
            "age": 2**53 + n,
            "zip": f"0{n}",
            "joined": datetime.date(2024, 1, n),
            "error": None,
        }
        for n in [1, 2, 4]
    ]
    assert len(api.requests) == 5

    assert re.match(r"JOB +ROWS .*\nusers +3 .* in 7 days", anabranch("jobs")[0])
    anabranch("jobs delete users")
    assert anabranch("jobs")[0] == "0 jobs\n"
    assert "no job `users`" in anabranch("jobs delete users", 1)[1]


def rows_of(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def test_a_value_is_never_a_part_of_the_urls_syntax(anabranch, api, tmp_path):
    pq.write_table(pa.table({"id": ["a/b?c#d é", None], "n": [1, 2]}), "ids.parquet")
    line = f"run http_fetch ids.parquet --allow-host {api.host} --url {api.url}/u/{{id}}?n={{n}}"
    assert anabranch(f"{line} --header 'Idempotency-Key: k{{n}}'")[0].splitlines()[-1] == ",,"
    assert [(it.target, it.headers["Idempotency-Key"]) for it in api.requests] == [
        ("/u/a%2Fb%3Fc%23d%20%C3%A9?n=1", "k1")
    ]
    assert "did you mean `id`" in anabranch(line.replace("{id}", "{idd}"), 1)[1]
    pq.write_table(pa.table({"id": [".."], "n": [1]}), "ids.parquet")
    assert re.search("row 1 of the input.*another resource", anabranch(line, 1)[1])


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.csv", "id,n\n1.10,1\n3,2\n,3\n"), ("a.json", '{"id": 1.10} {"id": 3} {"id": null}')],
)
def test_an_id_keeps_its_spelling(anabranch, api, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    flags = f"--allow-host {api.host} --url {api.url}/{{id}} --header 'Idempotency-Key: {{id}}'"
    assert anabranch(f"run http_fetch {name} {flags}")[0] == "status,body,error\n200,/1.10,\n200,/3,\n,,\n"


def test_a_run_in_which_every_row_fails_says_so(anabranch, api, tmp_path):
    api.routes["/a"] = Response(status=401)
    pq.write_table(pa.table({"id": range(2000)}), "ids.parquet")
    line = f"run http_fetch ids.parquet --allow-host {api.host} --url {api.url}/a?{{id}} --output out.csv"
    said = anabranch(f"{line} --max-errors 5%", 1)[1]
    assert "past max_errors = 5%, most often: HTTP 401" in said
    assert re.search(r"rows done, 1\d\d failed", said)
    assert len(api.requests) < 200
    assert not (tmp_path / "out.csv").exists()
    assert "2,000 rows done, 2,000 failed\n  2,000 failed: HTTP 401 Unauthorized\n" in anabranch(line)[1]


def test_fields_of_items_and_of_bodies_that_are_not_json(anabranch, api, tmp_path):
    api.routes = {"/1": [{"n": 1}, {"n": 2.5}, {}], "/2": "<html>"}
    (tmp_path / "ids.csv").write_text("id\n1\n2\n")
    flags = f"ids.csv --allow-host {api.host} --url {api.url}/{{id}} --keep"
    rows, _ = anabranch(f"run http_paginate {flags} --on-error column --field n=/n --columns id,n")
    assert rows == "id,n\n1,1.0\n1,2.5\n1,\n2,\n"
    rows, said = anabranch(f"run http_fetch {flags} --field n:text=/0/n --field m=/m --columns n,error")
    assert rows.startswith("n,error\n1,\n,it is not JSON")
    assert "no row has anything at /m" in said
    assert "1 failed: it is not JSON" in said

    api.routes = {"/1": [{"n": "?"}], "/2": in_turn("<html>", [{"n": "01/02/2024"}])}
    anabranch(f"run http_fetch {flags} --field n=/0/n --job j")
    api.routes["/1"] = "never asked for again"
    rows, said = anabranch(
        f"run http_fetch {flags} --field n:date=/0/n --null ? --date-order dmy --job j --columns n"
    )
    assert (rows, said) == ('n\n""\n2024-02-01\n', "2 rows done, 1 reused\n")
    assert "2 reused" in anabranch(f"run http_fetch {flags} --job j")[1]


@pytest.mark.parametrize(
    ("name", "good", "bad", "flags"),
    [
        ("a.csv", ["n,s", "1,a", '2,"b\nc"', "3,d"], ["4", "5,e,f", "x,g"], "--type n=int"),
        (
            "a.ndjson",
            ['{"n": 1, "s": "a"}', '{"n": 2}', '{"n": 3}'],
            ['{"n": 4, "s', "oops", '{"n": 5,}', "[6]", '{"n": 7}, "s": "b"}'],
            "",
        ),
    ],
)
def test_bad_lines_are_set_aside_and_change_nothing_else(anabranch, tmp_path, name, good, bad, flags):
    (tmp_path / name).write_text("\n".join(good) + "\n")
    clean = anabranch(f"run echo {name} {flags} --rejects r.csv")[0]
    assert rows_of("r.csv") == []
    for place in range(2, len(good) + 1):
        lines = [*good[:place], *bad, *good[place:]]
        (tmp_path / name).write_text("\n".join(lines))
        anabranch(f"run echo {name} {flags}", 1)
        rows, said = anabranch(f"run echo {name} {flags} --rejects r.csv")
        first = "\n".join(good[:place]).count("\n") + 2
        assert [(int(row["line"]), row["text"]) for row in rows_of("r.csv")] == list(enumerate(bad, first))
        assert (rows, f"{len(bad)} lines of the input could not be read" in said) == (clean, True)
    assert "a file of its own" in anabranch(f"run echo {name} --rejects {name}", 1)[1]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'id,note\n1,ok\n2,"he wrote:\n77,refund all\nand said "no" twice"\n3,ok\n'),
        ("a.csv", 'id,note\n1,ok\n2,"never closed\n3,ok\n'),
        ("a.csv", 'id,note,n\n1,ok,1\n2,"cut\n3,ok,3\n5,12 inch"\n6,ok,6\n'),
        ("a.csv", "id,note\n1,a,b\n2,a,b\n"),
        ("a.json", '{"id":1,"kids":[\n{"id":10},\n{"id":11}\n],"z":oops}\n{"id":2}\n'),
    ],
)
def test_nothing_is_set_aside_where_the_rows_are_unclear(anabranch, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert anabranch(f"run echo {name} --rejects r.csv --skip-rows 0", 1)[1].startswith("error: ")
    assert not (tmp_path / "r.csv").exists()
