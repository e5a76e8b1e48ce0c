"""The example of a command line in an async `main`: its flags, its resource, and its check of callers."""

import hashlib
import http.client
import json
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from urllib.parse import urlsplit

import anabranch
import haybarn
import pyarrow as pa
import pytest
from conftest import BINARY, open_duckdb
from pyarrow import flight
from test_duckdb_transports import Workers

PATIENCE = 60
PROGRAM = BINARY.parent / "examples/own_main"
TEXTS = pa.table({"text": ["river", "rivver"]})
CLOSED = "closed a dictionary of 2 words"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "words").write_text("river\nbank\n")
    (tmp_path / "texts.csv").write_text("text\nriver\nflag\nvariable\nfile\n")
    return tmp_path


def run(*arguments, **variables):
    environment = {**os.environ, **variables}
    return subprocess.run(
        [PROGRAM, *arguments], env=environment, input="", capture_output=True, text=True, timeout=PATIENCE
    )


@contextmanager
def listening(*flags):
    """A server that may not be ready, with the URLs of its Flight and admin ports."""
    command = [PROGRAM, "serve", "--store=memory", "--flight=127.0.0.1:0", "--admin=127.0.0.1:0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, *(process.stdout.readline().split()[1] for _ in range(2))
        finally:
            process.kill()


def probe(admin, path):
    with closing(http.client.HTTPConnection(urlsplit(admin).netloc, timeout=PATIENCE)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, json.loads(response.read())["status"]


def call(url, function, token=None):
    with anabranch.connect(url, token=token) as client:
        return client.call(function, TEXTS).read_all()["result"].to_pylist()


def test_a_flag_wins_over_a_variable_and_a_variable_over_the_file(home):
    for word in ["flag", "variable", "file"]:
        (home / word).write_text(word)
    (home / "a.toml").write_text("words = 'file'\ndrain_timeout = 1")

    def known(*flags, **variables):
        ran = run("run", "is_word", "texts.csv", "--keep", "--format=csv", *flags, **variables)
        assert (ran.returncode, ran.stderr) == (0, "closed a dictionary of 1 words\n")
        return [line.split(",")[0] for line in ran.stdout.splitlines() if line.endswith("true")]

    assert known("--config=a.toml", "--words=flag", ANABRANCH_WORDS="variable") == ["flag"]
    assert known("--config=a.toml", ANABRANCH_WORDS="variable") == ["variable"]
    assert known(ANABRANCH_CONFIG="a.toml") == ["file"]


def test_wrong_usage_is_explained_and_help_shows_no_value(home):
    (home / "a.toml").write_text("word = 'words'")
    (home / "tokens").write_text("ada ada-token")
    for arguments, code, message in [
        (["serve"], 2, "--words is required"),
        (["serve", "--config=a.toml"], 2, "did you mean `words`?"),
        (["status", "--words=words"], 2, "unexpected argument"),
        (["serve", "--words=words", "--keys=keys", "--token-file=tokens"], 1, "takes no --token-file"),
    ]:
        ran = run(*arguments, ANABRANCH_FLIGHT="127.0.0.1:0")
        assert (ran.returncode, ran.stdout) == (code, "")
        assert message in ran.stderr

    shown = run("serve", "--help", ANABRANCH_WORDS="hunter2", SPELLING_KEYS="hunter2").stdout
    assert [text in shown for text in ["--words", "SPELLING_KEYS", "hunter2"]] == [True, True, False]


def test_a_listing_sets_nothing_up():
    ran = run("functions", "--words=absent")
    assert (ran.returncode, ran.stderr) == (0, "")
    assert "is_word" in ran.stdout


def test_the_set_up_gates_readiness_and_outlasts_a_caller_and_ends_in_its_hook(home, monkeypatch):
    # A second set-up would wait for ever, since the pipe is written once.
    os.mkfifo("pipe")
    monkeypatch.setenv("ANABRANCH_WORD", "mistyped")
    with listening("--words=pipe") as (process, url, admin), ThreadPoolExecutor() as pool:
        with flight.connect(url) as client, pytest.raises(flight.FlightTimedOutError):
            client.get_flight_info(
                flight.FlightDescriptor.for_path("is_word"), flight.FlightCallOptions(timeout=0.1)
            )
        early = pool.submit(call, url, "is_word")
        try:
            assert (probe(admin, "/readyz"), probe(admin, "/healthz")) == ((503, "setting_up"), (200, "ok"))
        finally:
            (home / "pipe").write_text("river\nbank\n")

        assert process.stdout.readline() == "ready\n"
        assert (early.result(), probe(admin, "/readyz")) == ([True, False], (200, "ok"))
        process.terminate()
        log = process.stderr.read()
        assert (process.wait(PATIENCE), log.count(CLOSED)) == (0, 1)
        assert "did you mean ANABRANCH_WORDS?" in log


def test_a_signal_during_the_set_up_stops_it():
    os.mkfifo("pipe")
    with listening("--words=pipe") as (process, _, _):
        process.terminate()
        assert (process.wait(PATIENCE), process.stdout.read()) == (0, "")
        assert "closed" not in process.stderr.read()


def test_a_set_up_that_fails_ends_the_server_before_it_is_ready():
    with listening("--words=absent") as (process, _, _):
        assert (process.wait(PATIENCE), process.stdout.read()) == (1, "")
        assert "error: setup_failed: cannot set up the dictionary: No such file" in process.stderr.read()


def test_callers_are_checked_by_the_program_and_known_to_its_handlers(home, start_vgi, duckdb, monkeypatch):
    def write_keys(*names):
        digests = [f"{name} {hashlib.sha256(f'{name}-key'.encode()).hexdigest()}\n" for name in names]
        (home / "keys").write_text("".join(digests))

    write_keys("editor", "reader")
    monkeypatch.setenv("SPELLING_KEYS", "keys")
    with (home / "log").open("w") as log:
        server = start_vgi("--words=words", "--log=debug", binary="examples/own_main", stderr=log)
    url = server.listeners["flight"]
    assert call(url, "propose", "editor-key") == ['editor proposes "river"', 'editor proposes "rivver"']
    assert call(url, "is_word", "reader-key") == [True, False]
    with pytest.raises(anabranch.Error, match="permission_denied"):
        call(url, "propose", "reader-key")
    with flight.connect(url) as client:
        wrong = flight.FlightCallOptions(headers=[(b"authorization", b"Bearer wrong-key")])
        with pytest.raises(flight.FlightUnauthenticatedError):
            list(client.list_flights(options=wrong))

    server.attach(duckdb, "http", options="bearer_token 'editor-key'")
    assert duckdb.sql("SELECT a.propose('weir'), a.is_word('bank')").fetchall() == [
        ('editor proposes "weir"', True)
    ]
    with open_duckdb("httpfs", "airport") as airport:
        airport.sql(f"CREATE SECRET s (TYPE airport, auth_token 'reader-key', SCOPE '{url}')")
        airport.sql(f"ATTACH 'anabranch' AS a (TYPE airport, LOCATION '{url}')")
        assert airport.sql("SELECT a.is_word('bank')").fetchall() == [(True,)]
        write_keys("editor")
        with pytest.raises(haybarn.Error, match="unauthenticated"):
            airport.sql("SELECT a.is_word(range::VARCHAR) FROM range(2)").fetchall()

    server.process.terminate()
    assert server.process.wait(PATIENCE) == 0
    log = (home / "log").read_text()
    assert 'editor proposes "weir"' in log
    assert "editor-key" not in log


def test_duckdb_starts_it_and_shares_a_worker_only_under_the_same_values(home, duckdb, monkeypatch):
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        monkeypatch.setenv("XDG_RUNTIME_DIR", directory)
        monkeypatch.setenv("ANABRANCH_WORDS", str(home / "words"))
        workers = Workers(directory)
        stack.callback(workers.kill)
        duckdb.sql(f"ATTACH 'anabranch' AS a (TYPE vgi, LOCATION '{PROGRAM} worker')")
        assert duckdb.sql("SELECT a.is_word('bank')").fetchall() == [(True,)]
        for variables, count in [({}, 1), ({"SPELLING_KEYS": "keys"}, 2)]:
            assert (run("worker", **variables).returncode, len(workers.pids())) == (0, count)
