"""`run` and the data directory on a real S3 server. Every client has an endpoint and keys."""

import gzip
import io
import re
import signal
import subprocess
import time

import haybarn
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from command import RefusedError, read, run
from conftest import BINARY
from seaweed import SECRET, Meter, Seaweed, variables


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    server = Seaweed(tmp_path_factory.mktemp("s3"))
    yield server
    server.kill()


@pytest.fixture
def meter(seaweed, monkeypatch):
    """Whatever the test starts reaches the server through this."""
    with Meter(seaweed) as meter:
        for name, value in variables(meter.location).items():
            monkeypatch.setenv(name, value)
        yield meter


def parquet(table, **options):
    pq.write_table(table, out := io.BytesIO(), compression="none", use_dictionary=False, **options)
    return out.getvalue()


def test_a_hive_dataset_and_its_pruning(seaweed, meter, start_vgi, duckdb):
    table = pa.table({"n": range(1200), "k": [n % 4 for n in range(1200)], "é": ["a b+c"] * 1200})
    options = {"format": "parquet", "partitioning": ["k", "é"], "partitioning_flavor": "hive"}
    ds.write_dataset(table, "bucket/lake/sales", filesystem=seaweed.files, **options)
    seaweed.put("lake/sales/_temporary/0/k=1/part.parquet", b"unfinished")
    seaweed.put("lake/sales_old/k=1/part.parquet", b"another table")
    for path in ["sales", "sales/", "sales/k=*/*/*.parquet", "sales/**"]:
        assert read(f"s3://bucket/lake/{path}", "--hive-partitioning").sort_by("n") == table

    start_vgi("--data-dir", "s3://bucket/lake").attach(duckdb)
    meter.requests.clear()
    query = "SELECT count(*), min(n) FROM a.read_parquet('sales', hive_partitioning := true) WHERE k = 2"
    assert duckdb.sql(query).fetchall() == [(300, 2)]
    # The first file gives the columns.
    assert set(re.findall(rb"GET /bucket/lake/sales/k(?:=|%3D)(\d)", b"".join(meter.requests))) == {
        b"0",
        b"2",
    }


def test_a_listing_of_several_pages(seaweed, meter):
    for n in range(1010):
        seaweed.put(f"many/{n:04}.csv.gz", gzip.compress(f"n\n{n}\n".encode()))
    assert read("s3://bucket/many/*0.csv.gz")["n"].to_pylist() == list(range(0, 1010, 10))


@pytest.mark.parametrize("way", ["run", "unix", "http"])
def test_one_column_of_twenty_is_all_that_is_fetched(seaweed, meter, start_vgi, duckdb, way):
    table = pa.table({f"c{n}": pa.array(range(n, n + 100_000)) for n in range(20)})
    seaweed.put("wide.parquet", file := parquet(table, row_group_size=50_000))
    if way == "run":
        total = read("s3://bucket/wide.parquet", "--input=c7", function="sum_columns")["c7"][0].as_py()
    else:
        start_vgi("--data-dir", "s3://bucket").attach(duckdb, way)
        [(total,)] = duckdb.sql("SELECT sum(c7) FROM a.read_parquet('wide.parquet')").fetchall()
    assert total == pc.sum(table["c7"]).as_py()
    assert len(file) / 20 < sum(meter.replies) < len(file) / 10


@pytest.mark.parametrize("suffix", ["csv", "ndjson", "parquet", "arrow", "arrows"])
def test_what_is_written_reads_back(seaweed, meter, suffix):
    run("sequence", "--arg=count=1000", f"--output=s3://bucket/out/a b.{suffix}")
    assert read(f"s3://bucket/out/a b.{suffix}")["n"].to_pylist() == list(range(1000))
    assert read(input=seaweed.get(f"out/a b.{suffix}"))["n"].to_pylist() == list(range(1000))


def test_write_parquet_in_several_parts(seaweed, meter, start_vgi, duckdb):
    start_vgi("--data-dir", "s3://bucket/w").attach(duckdb)
    rows = "SELECT range n, repeat(range::TEXT, 200) t FROM range(40000)"
    duckdb.execute(f"COPY ({rows}) TO 'big.parquet' (FORMAT 'a.write_parquet', compression 'none')")
    assert b"partNumber=3" in b"".join(meter.requests)
    written = pq.read_table(io.BytesIO(seaweed.get("w/big.parquet")))
    assert written.sort_by("n") == duckdb.sql(rows).to_arrow_table()
    assert duckdb.sql("SELECT count(t) FROM a.read_parquet('s3://bucket/w/big.parquet')").fetchall() == [
        (40000,)
    ]
    for path in ["../wide.parquet", "s3://bucket/wide.parquet", "s3://other/w/big.parquet", "/w/big.parquet"]:
        with pytest.raises(haybarn.Error, match="outside_data_dir"):
            duckdb.sql(f"FROM a.read_parquet('{path}')")


@pytest.mark.parametrize("end", ["a failure", "a signal"])
def test_a_write_that_does_not_end_leaves_nothing(seaweed, meter, end):
    seaweed.put("kept.arrows", b"older")
    batch = pa.record_batch({"n": range(1_000_000)})
    command = [BINARY, "run", "echo", "--output=s3://bucket/kept.arrows"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as process:
        writer = pa.ipc.new_stream(process.stdin, batch.schema)
        for _ in range(4):
            writer.write_batch(batch)
        while not seaweed.unfinished_uploads():
            time.sleep(0.05)
        if end == "a signal":
            process.send_signal(signal.SIGINT)
            process.wait()
    assert process.returncode == (130 if end == "a signal" else 1)
    assert (seaweed.get("kept.arrows"), seaweed.unfinished_uploads()) == (b"older", 0)


def versions(version):
    return parquet(pa.table({"version": pa.repeat(version, 1_000_000)}), row_group_size=100_000)


def start_scan():
    command = [BINARY, "run", "read_parquet", "--data-dir=s3://bucket", "--arg=path=v.parquet"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    process.stdout.read(1)
    return process


def test_an_object_that_is_replaced_in_mid_scan(seaweed, meter):
    seaweed.put("v.parquet", versions(1))
    with start_scan() as process:
        seaweed.put("v.parquet", versions(2))
        output, error = process.communicate()
    assert (process.returncode, b"2" in output) == (1, False)
    assert b"file_changed" in error


def test_mistakes_name_their_cause_and_no_secret(meter, monkeypatch):
    with pytest.raises(RefusedError, match=r"s3://bucket/absent.csv: no file"):
        read("s3://bucket/absent.csv")
    with pytest.raises(RefusedError, match=r"--data-dir.*NoSuchBucket"):
        run("read_parquet", "--data-dir=s3://absent", "--arg=path=f")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", f"wrong-{SECRET}")
    monkeypatch.setenv("AWS_SESSION_TOKEN", f"token-{SECRET}")
    for arguments in [
        ["echo", "s3://bucket/ready"],
        ["sequence", "--arg=count=1", "--output=s3://bucket/f.csv"],
    ]:
        with pytest.raises(RefusedError, match="403") as refusal:
            run(*arguments)
        assert SECRET not in str(refusal.value)


def test_a_server_that_dies_in_mid_scan(tmp_path, monkeypatch):
    server = Seaweed(tmp_path)
    try:
        for name, value in variables(server.listeners["s3"]).items():
            monkeypatch.setenv(name, value)
        server.put("v.parquet", versions(1))
        with start_scan() as process:
            server.kill()
            error = process.communicate()[1]
    finally:
        server.kill()
    assert process.returncode == 1
    assert b"storage_unavailable" in error
