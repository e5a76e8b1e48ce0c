"""Files that say something untrue, that change, or that hold what text cannot."""

import gzip
import os
import signal
import struct
import subprocess
import time
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command import RefusedError, read, run, scan
from conftest import BINARY
from protocol import call

READERS = pytest.mark.parametrize("reader", [read, scan])
PLAIN = {"compression": "none", "use_dictionary": False, "store_schema": False}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "t.parquet"


def edit_footer(file, edit):
    whole = file.read_bytes()
    start = len(whole) - 8 - struct.unpack("<I", whole[-8:-4])[0]
    footer = edit(whole[start:-8])
    assert footer != whole[start:-8]
    file.write_bytes(whole[:start] + footer + struct.pack("<I", len(footer)) + b"PAR1")


def write_int96(file, ticks, unit):
    table = pa.table({"at": pa.array(ticks, pa.timestamp(unit))})
    pq.write_table(table, file, use_deprecated_int96_timestamps=True, store_schema=False)
    return table


@READERS
def test_the_year_9999_of_spark_stays(reader, file):
    table = write_int96(file, [datetime(9999, 12, 31), None], "us")
    assert reader(file) == table


def test_the_nanoseconds_of_impala_stay(file):
    table = write_int96(file, [1_600_000_000_000_000_001], "ns")
    assert read(file) == scan(file, "--arg=int96_unit=ns") == table
    with pytest.raises(RefusedError, match=r"`at` has a time with nanoseconds.*int96_unit"):
        scan(file)
    write_int96(file.with_name("far.parquet"), [datetime(9999, 12, 31)], "us")
    with pytest.raises(RefusedError, match="`at` has a time outside"):
        scan(file.with_name("far.parquet"), "--arg=int96_unit=ns")


@READERS
def test_a_footer_that_counts_other_rows(reader, file):
    table = pa.table({"n": range(6)})
    # In Thrift's compact form, the total of 6 is followed by the list of row groups.
    total = b"\x16\x0c\x19\x1c"
    pq.write_table(table, file, **PLAIN)
    edit_footer(file, lambda footer: footer.replace(total, b"\x16\x00\x19\x1c", 1))
    assert reader(file) == table
    for edit in [
        lambda footer: footer.replace(total, b"\x16\x08\x19\x1c", 1),
        lambda footer: footer.replace(b"\x16\x0c", b"\x16\x08"),
        lambda footer: footer.replace(b"\x16\x0c", b"\x16\x10"),
    ]:
        pq.write_table(table, file, **PLAIN)
        edit_footer(file, edit)
        with pytest.raises(RefusedError, match=r"t\.parquet.*rows"):
            reader(file)


@READERS
def test_a_page_that_fails_its_checksum(reader, file):
    table = pa.table({"good": [1], "bad": [123456789]})
    pq.write_table(table, file, write_page_checksum=True, write_statistics=False, **PLAIN)
    assert reader(file) == table
    file.write_bytes(file.read_bytes().replace(struct.pack("<q", 123456789), struct.pack("<q", 123456788)))
    with pytest.raises(RefusedError, match=r"t\.parquet.*`bad`.*checksum"):
        reader(file)


@READERS
def test_a_dictionary_offset_of_zero_means_none(reader, file):
    table = pa.table({"n": range(6)})
    pq.write_table(table, file, **PLAIN)
    # The data page is at 4, and the statistics follow. The dictionary's offset is the field between them.
    edit_footer(file, lambda footer: footer.replace(b"\x26\x08\x3c", b"\x26\x08\x26\x00\x1c", 1))
    assert pq.ParquetFile(file).metadata.row_group(0).column(0).dictionary_page_offset == 0
    assert reader(file) == table


@READERS
def test_a_field_of_dremios_own_is_skipped(reader, file):
    table = pa.table({"n": range(6)})
    pq.write_table(table, file, **PLAIN)
    # After the counts of encodings comes field 16. This puts a list of one struct before it, as field 15.
    encodings = b"\x15\x00\x15\x00\x15\x02\x00"
    own = b"\x29\x1c\x16\x2c\x00"
    edit_footer(file, lambda footer: footer.replace(encodings + b"\x3c", encodings + own + b"\x1c", 1))
    assert reader(file) == pq.read_table(file) == table


def test_a_minimum_above_the_maximum_is_not_believed(start_vgi, duckdb, file):
    low, high = (struct.pack("<Q", n) for n in (41, 2**63 + 41))
    pq.write_table(pa.table({"k": pa.array([41, 2**63 + 41], pa.uint64())}), file, store_schema=False)
    edit_footer(file, lambda footer: high.join(part.replace(high, low) for part in footer.split(low)))
    start_vgi("--data-dir", file.parent).attach(duckdb)
    assert duckdb.sql("FROM a.read_parquet('t.parquet') WHERE k = 41").fetchall() == [(41,)]


@pytest.mark.parametrize("writer", [pa.ipc.new_stream, pa.ipc.new_file])
def test_arrow_is_read_in_old_forms_and_checked(tmp_path, writer):
    file, table = tmp_path / "t", pa.table({"text": ["plain", "zzzz"]})
    with writer(file, table.schema, options=pa.ipc.IpcWriteOptions(use_legacy_format=True)) as out:
        out.write_table(table)
    assert read(file) == read(input=file.read_bytes()) == table
    file.write_bytes(file.read_bytes().replace(b"zzzz", b"\xff" * 4))
    with pytest.raises(RefusedError, match=r"UTF-?8"):
        read(file)


@pytest.mark.parametrize("format", ["csv", "ndjson", "parquet", "arrow"])
@pytest.mark.parametrize("codec", ["gzip", "zstd"])
def test_compressed_input(tmp_path, format, codec):
    plain = run("sequence", "--arg=count=30000", f"--format={format}")
    packed = b"".join(pa.compress(half, codec, asbytes=True) for half in (plain[:1000], plain[1000:]))
    (tmp_path / "t").write_bytes(packed)
    assert read(tmp_path / "t")["n"] == read(input=packed)["n"] == pa.chunked_array([range(30000)])
    with pytest.raises(RefusedError, match=f"{codec} data is damaged or cut short"):
        read(input=packed[:-20])


def test_the_name_under_a_gz_counts(tmp_path):
    (tmp_path / "t.tsv.gz").write_bytes(gzip.compress(b"a\n\n"))
    assert read(tmp_path / "t.tsv.gz").column_names == ["a"]


@pytest.mark.parametrize("format", ["csv", "ndjson", "table"])
@pytest.mark.parametrize("type", [pa.timestamp("us"), pa.timestamp("us", "UTC"), pa.duration("s")], ids=str)
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_time_that_has_no_text_is_an_error(file, format, type, is_nested):
    times = pa.array([2**63 - 1], type)
    pq.write_table(pa.table({"until": pa.ListArray.from_arrays([0, 1], times) if is_nested else times}), file)
    with pytest.raises(RefusedError, match=r"`until`.*text cannot hold"):
        run("echo", file, f"--format={format}")


def test_an_offset_with_seconds_is_not_rounded(file):
    moment = datetime(1850, 1, 1, tzinfo=UTC)
    pq.write_table(pa.table({"at": [moment.astimezone(ZoneInfo("America/New_York"))]}), file)
    assert datetime.fromisoformat(run("echo", file).split()[1].decode()) == moment


def test_lists_and_maps_have_the_names_of_the_standard(file):
    run("echo", f"--output={file}", input=b'{"all": [[1.5]]}')
    assert pq.ParquetFile(file).schema.column(0).path == "all.list.element.list.element"
    assert polars.read_parquet(file).to_dicts() == [{"all": [[1.5]]}]


def start_echo(*arguments):
    """A run that has begun its output, and waits for a reader."""
    process = subprocess.Popen([BINARY, "run", *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    process.stdout.read(1)
    return process


@pytest.mark.parametrize("how", ["echo", "read_parquet"])
def test_a_file_that_is_rewritten_within_a_row_group(file, how):
    def write(version):
        pq.write_table(pa.table({"version": pa.repeat(version, 1_000_000)}), file, **PLAIN)

    write(1)
    source = [file] if how == "echo" else [f"--data-dir={file.parent}", f"--arg=path={file.name}"]
    with start_echo(how, *source) as process:
        write(2)
        output, error = process.communicate()
    assert (process.returncode, b"2" in output) == (1, False)
    assert b"changed while it was read" in error


@pytest.mark.parametrize(("mode", "code"), [("r+", 1), ("a", 0)])
def test_text_may_grow_while_it_is_read_and_not_change(tmp_path, mode, code):
    file = tmp_path / "t.csv"
    file.write_text("n\n" + "1\n" * 1_000_000)
    with start_echo("echo", file) as process:
        with file.open(mode) as text:
            text.write("n\n" + "2\n" * 1_100_000)
        error = process.communicate()[1]
    assert (process.returncode, b"changed while it was read" in error) == (code, bool(code))


def test_a_drain_that_runs_out_leaves_no_draft(start_server, tmp_path):
    folder = tmp_path / "data"
    folder.mkdir()
    server = start_server(f"--data-dir={folder}", "--drain-timeout=0")
    batch = pa.record_batch({"n": pa.array(range(100_000)).cast(pa.string())})
    with server.connect() as client:
        writer, _ = client.do_exchange(call("write_parquet", arguments={"path": "f", "compression": "zstd"}))
        writer.begin(batch.schema)
        for _ in range(100):
            writer.write_batch(batch)
        writer.write_metadata(b'{"end": true}')
        while not os.listdir(folder):
            time.sleep(0.001)
        server.process.send_signal(signal.SIGTERM)
        server.process.wait()
    assert os.listdir(folder) in ([], ["f"])
