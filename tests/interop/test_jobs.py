"""Jobs from each client: a run that is stopped goes on where it was, and pays for nothing twice."""

import random
import signal
import subprocess
import sys
import threading
from pathlib import Path

import anabranch
import anabranch.dask
import dask.dataframe as dd
import haybarn
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import BINARY, python_flags
from mock_api import Api, page
from random_tables import any_batches

ROWS = 20_000


@pytest.fixture
def api():
    with Api() as api:
        yield api
        api.released.set()


class Enrichment:
    """Runs one client over the same rows again and again, each time in another order and other batches."""

    def __init__(self, home, api, command, rows=ROWS):
        self.home, self.api, self.command = home, api, command
        self.ids, self.rng = list(range(rows)), random.Random(17)

    def start(self, batch_rows):
        self.rng.shuffle(self.ids)
        table = pa.table({"id": self.ids, "url": [f"{self.api.url}/{n}" for n in self.ids]})
        with pa.ipc.new_stream(self.home / "users.arrows", table.schema) as writer:
            writer.write_table(table, batch_rows)
        command = [*self.command, self.home / "users.arrows"]
        command += ["--output"] * (self.command[0] == BINARY) + [self.home / "out.parquet"]
        return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)

    def stop_at_four_fifths(self, stop):
        client = self.start(batch_rows=len(self.ids))
        self.api.wait_for_requests(len(self.ids) * 4 // 5)
        stop(client)
        client.communicate(timeout=60)
        assert client.returncode != 0

    def finish(self, column="body"):
        for batch_rows in [777, 4096]:
            paid, client = len(self.api.requests), self.start(batch_rows)
            said = client.communicate()[1]
            assert client.returncode == 0, said
            rows = pq.read_table(self.home / "out.parquet", columns=["id", column]).to_pylist()
            assert sorted(tuple(row.values()) for row in rows) == [(n, f"/{n}") for n in sorted(self.ids)]
        assert len(self.api.requests) == paid <= len(self.ids) + 200
        return said


STOPS = {"Ctrl-C": lambda process: process.send_signal(signal.SIGINT), "kill -9": subprocess.Popen.kill}


@pytest.mark.parametrize("how", [*STOPS, "kill -9 of the server"])
@pytest.mark.parametrize("client", ["run", "python", "duckdb"])
def test_a_run_that_is_stopped_goes_on(start_vgi, api, tmp_path, client, how):
    server = start_vgi("--allow-host", api.host)
    location = server.listeners["vgi-unix" if client == "duckdb" else "flight"]
    command = [sys.executable, Path(__file__).with_name("enrich.py"), client, location]
    if client == "run":
        here = [f"--allow-host={api.host}", f"--store={tmp_path}/jobs.db"]
        where = here if how in STOPS else [f"--server={location}"]
        command = [BINARY, "run", "http_fetch", "--input=url", "--keep", "--job=users", *where]
    enrichment = Enrichment(tmp_path, api, command)
    enrichment.stop_at_four_fifths(STOPS.get(how, lambda _: server.kill()))
    if how not in STOPS:
        server.start()
    said = enrichment.finish()
    assert client != "run" or said == "20,000 rows done, 20,000 reused\n"


def test_a_function_in_python_goes_on_after_kill_9_on_postgres(api, tmp_path, postgres):
    flags = ["--input=url", "--keep", "--job=users", f"--store={postgres}", *python_flags("paid")]
    enrichment = Enrichment(tmp_path, api, [BINARY, "run", "look_up", *flags], rows=4000)
    enrichment.stop_at_four_fifths(STOPS["kill -9"])
    enrichment.finish("result")


def test_a_walk_of_1000_pages_goes_on_from_its_last(start_server, api):
    server, reached = start_server("--allow-host", api.host), threading.Event()

    def numbered(request):
        number = int(request.query.get("page", 1))
        if number == 801 and not reached.is_set():
            reached.set()
            server.kill()
        return page([number], f"/a?page={number + 1}") if number < 1000 else [number]

    def walk():
        client = anabranch.connect(server.listeners["flight"])
        return client.call("http_paginate", pa.table({"url": [f"{api.url}/a"]}), job="walk").read_all()

    api.routes["/a"] = numbered
    with pytest.raises(anabranch.UnavailableError):
        walk()
    server.start()
    for _ in range(2):
        assert walk().to_pylist() == [{"page": n, "item": str(n)} for n in range(1, 1001)]
        assert len(api.requests) == 1001


def test_principals_have_their_own_jobs_and_no_secret_is_stored(start_server, api, keys, tmp_path):
    server = start_server("--allow-host", api.host, "--token-file", keys / "tokens")
    ada, bo = (anabranch.connect(server.listeners["flight"], token=f"{name}-token") for name in ["ada", "bo"])

    def pays(client, token):
        before, secret = len(api.requests), anabranch.Secret("http", {"bearer_token": token}, scope=api.url)
        urls = pa.table({"url": [f"{api.url}/{n}?key=hunter2" for n in [1, 2, 1]]})
        reader = client.call("http_fetch", urls, secrets=[secret], job="j")
        assert reader.read_all()["body"].to_pylist() == ["/1", "/2", "/1"]
        assert reader.counts.reused == 3 - (len(api.requests) - before)
        return len(api.requests) - before

    assert [pays(ada, "hunter2"), pays(ada, "renewed"), bo.jobs(), pays(bo, "hunter2")] == [2, 0, [], 2]
    assert not any(b"hunter2" in file.read_bytes() for file in tmp_path.glob("state.db*"))
    assert [(job.name, job.rows, job.retention.days) for job in ada.jobs()] == [("j", 2, 7)]
    ada.delete_job("j")
    with pytest.raises(anabranch.Error, match="unknown_job"):
        ada.delete_job("j")
    assert [pays(ada, "hunter2"), pays(bo, "hunter2")] == [2, 0]


def test_dask_python_and_duckdb_share_a_job(start_vgi, api, duckdb):
    server = start_vgi("--allow-host", api.host)
    client, urls = anabranch.connect(server.listeners["flight"]), [f"{api.url}/{n}" for n in range(300)]
    frame = dd.from_pandas(pd.DataFrame({"url": urls[:200]}), npartitions=4)
    assert len(anabranch.dask.map(client, "http_fetch", frame, job="j").compute()) == 200
    assert client.fan_out("http_fetch", pa.table({"url": urls[100:]}), threads=3, job="j").num_rows == 200
    server.attach(duckdb, "http")
    duckdb.execute("SET anabranch_job = 'j'")
    query = f"SELECT body FROM range(300) t(n), a.http_fetch('{api.url}/' || n) ORDER BY n"
    assert duckdb.execute(query).fetchall() == [(f"/{n}",) for n in range(300)]
    assert len(api.requests) == 300
    # The setting leaves alone what cannot be recorded.
    assert duckdb.execute("FROM a.sum_columns((FROM range(4)))").fetchall() == [(6,)]


def test_a_reply_too_large_for_duckdb_is_not_paid_for_twice(start_vgi, api, duckdb):
    api.routes["/a"] = "x" * 10_000
    server = start_vgi("--allow-host", api.host, "--max-joined-reply-bytes=2MB")
    server.attach(duckdb)
    duckdb.execute("SET anabranch_job = 'j'; SET threads = 2")
    query = "SELECT count(body) FROM range({}, {}) t(n), a.http_fetch('" + api.url + "/a?' || n)"
    with pytest.raises(haybarn.Error, match="max_joined_reply_bytes"):
        duckdb.sql(query.format(0, 1000)).execute()
    assert [duckdb.execute(query.format(n, n + 100)).fetchall() for n in range(0, 1000, 100)] == [
        [(100,)]
    ] * 10
    # Each thread has a substream, with 32 rows under way.
    assert len(api.requests) <= 1000 + 2 * 32


def test_every_type_comes_back_from_a_job_as_it_went_in(conformance_server):
    client = anabranch.connect(conformance_server.listeners["flight"])
    for seed in range(150):
        table = pa.Table.from_batches(any_batches(random.Random(seed)))
        for column in (table.select([name]) for name in table.column_names):
            for _ in range(2):
                reader = client.call("blended_any", column, job=str(seed))
                result = reader.read_all()[0]
                assert (result.type, repr(result.to_pylist())) == (
                    column[0].type,
                    repr(column[0].to_pylist()),
                )
            assert reader.counts.reused == len(column)
    for shape in [[2, 3], [3, 2]]:
        tensors = pa.array([range(6)], pa.list_(pa.int8(), 6)).cast(pa.fixed_shape_tensor(pa.int8(), shape))
        reader = client.call("blended_any", pa.table({"t": tensors}), job="j")
        assert (reader.read_all().num_rows, reader.counts.reused) == (1, 0)
    ordered = pa.array(["low"], pa.dictionary(pa.int8(), pa.string(), ordered=True))
    with pytest.raises(anabranch.Error, match="order of the dictionary"):
        client.call("blended_any", pa.table({"level": ordered}), job="j").read_all()
