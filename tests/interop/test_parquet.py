"""`read_parquet` and `write_parquet`, against pyarrow's and DuckDB's own readers and writers."""

import math
import struct
from datetime import datetime
from decimal import Decimal

import haybarn
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import open_duckdb
from protocol import Execution, call, compare_n, exchange, path, read_reply, snapshot
from pyarrow import flight
from test_echo import ARRAYS

NUMBERS = pa.table({"n": range(1000), "text": [f"row {n}" for n in range(1000)]})


@pytest.fixture
def client(files_server):
    with files_server.connect() as client:
        yield client


@pytest.fixture
def folder(data_dir, tmp_path):
    """The test's own part of the data directory."""
    (data_dir / tmp_path.name).mkdir()
    return data_dir / tmp_path.name


@pytest.fixture(scope="module")
def database(files_server):
    with open_duckdb("vgi", threads=4) as database:
        files_server.attach(database)
        database.execute("CALL enable_logging(level := 'debug')")
        yield database


@pytest.fixture
def sql(database):
    database.execute("CALL truncate_duckdb_logs()")
    with database.cursor() as session:
        yield lambda query: session.execute(query).fetchall()


def scan(client, file, **options):
    return exchange(client, call("read_parquet", arguments={"path": str(file)}, **options), None)


def writing(file, **arguments):
    return call("write_parquet", arguments={"path": str(file), **arguments})


def write(client, file, table, **arguments):
    return exchange(client, writing(file, **arguments), table, end=True).table.to_pylist()


def groups_read(answer):
    return sum("reading row group" in log["message"] for reply in answer.replies for log in reply["logs"])


def groups_read_by_duckdb(sql):
    [(count,)] = sql(
        "SELECT count(*) FROM duckdb_logs() WHERE type = 'VGI' AND message LIKE '%reading row group%'"
    )
    sql("CALL truncate_duckdb_logs()")
    return count


def names(folder):
    return sorted(entry.name for entry in folder.iterdir())


@pytest.mark.parametrize("compression", ["none", "snappy", "gzip", "zstd", "lz4", "brotli"])
def test_a_file_is_read_in_order(client, folder, compression):
    pq.write_table(NUMBERS, folder / "f.parquet", row_group_size=300, compression=compression)
    answer = scan(client, f"{folder.name}/f.parquet")
    assert (answer.table, groups_read(answer)) == (NUMBERS, 4)


def test_a_glob_reads_its_files_in_name_order(client, folder):
    (folder / "deep/er").mkdir(parents=True)
    for n, name in enumerate(
        ["a.parquet", "b[1].parquet", "deep/er/c.parquet", "z.other", ".hidden.parquet"]
    ):
        pq.write_table(NUMBERS.slice(n, 1), folder / name)
    pq.write_table(NUMBERS.slice(0, 0), folder / "empty.parquet")
    globs = {
        "*.parquet": [0, 1],
        "**/*.parquet": [0, 1, 2],
        "**": [0, 1, 2, 3],
        "*/e?/[a-c].*": [2],
        "b[1].parquet": [1],
        "deep": [2],
    }
    assert {glob: scan(client, folder / glob).table["n"].to_pylist() for glob in globs} == globs
    assert scan(client, folder / "empty.parquet").table == NUMBERS.slice(0, 0)
    for glob, cause in {
        "*.csv": "no file matches",
        "no.parquet": "No such file",
        "*/../*": "cannot have `..`",
    }.items():
        with pytest.raises(pa.ArrowInvalid, match=cause):
            scan(client, folder / glob)


def test_endpoints_share_the_row_groups(client, folder):
    pq.write_table(NUMBERS, folder / "f.parquet", row_group_size=100)
    info = client.get_flight_info(
        call("read_parquet", arguments={"path": f"{folder}/f.parquet", "batch_size": 30})
    )
    parts = [client.do_get(endpoint.ticket).read_all() for endpoint in info.endpoints]
    assert (info.total_records, pa.concat_tables(parts).sort_by("n")) == (1000, NUMBERS)


def test_only_the_columns_and_row_groups_that_matter_are_read(client, sql, folder):
    file = folder / "f.parquet"
    pq.write_table(NUMBERS, file, row_group_size=100)
    answer = scan(client, file, columns=["text"], filters=snapshot(compare_n("ge"), values=[799]))
    assert (answer.table, groups_read(answer)) == (NUMBERS.select(["text"]).slice(799), 3)

    spoil(file, column=1)
    assert scan(client, file, columns=["n"]).table == NUMBERS.select(["n"])
    assert sql(f"SELECT count(*) FROM a.read_parquet('{file}')") == [(1000,)]
    with pytest.raises(pa.ArrowInvalid, match=r"f\.parquet.*cannot be read as Parquet"):
        scan(client, file)


def spoil(file, column):
    """Overwrites the start of a column's pages in the last row group."""
    footer = pq.read_metadata(file)
    with file.open("r+b") as pages:
        pages.seek(footer.row_group(footer.num_row_groups - 1).column(column).data_page_offset)
        pages.write(b"\xff" * 20)


# Four row groups of two rows.
AWKWARD = pa.table(
    {
        "id": range(8),
        "x": [1.0, math.nan, math.nan, math.nan, -0.0, None, 5.0, math.inf],
        "n": [1, 2, None, None, 5, None, 7, 8],
        "big": pa.array([1, 2, 3, 2**63, 2**63 + 1, 2**64 - 1, 0, 0], pa.uint64()),
        "word": ["", "a", "b", "é", None, "z" * 5000, "é" * 100, "🦀"],
        "label": pa.array(list("aabbccdd")).dictionary_encode(),
        "price": pa.array([Decimal(n) / 4 for n in range(-4, 4)], pa.decimal128(20, 2)),
        "moment": pa.array([datetime(2020 + n, 1, 1) for n in range(8)], pa.timestamp("ms")),
        "nested": [{"n": 100 + n} for n in range(8)],
    }
)
CONDITIONS = [
    *(f"x {op} {value}::DOUBLE" for op in ["=", "<>", "<", ">="] for value in ["0", "1", "9", "'NaN'"]),
    *("n IS NULL", "n IS NOT NULL", "n <> 5", "n IN (2, 7)", "n < 2 OR n IS NULL", "n IS DISTINCT FROM 5"),
    *("big > 9223372036854775807", "big < 4", "word > 'z'", "word = ''", "word = repeat('é', 100)"),
    *("label = 'c'", "price < -0.5", "moment >= '2025-01-01'", "nested.n = 103", "n > 1 AND x > 9"),
]


@pytest.mark.parametrize("writer", ["pyarrow", "pyarrow without statistics", "duckdb", "anabranch"])
def test_statistics_never_hide_a_row(client, database, folder, writer):
    files = [folder / f"{group}.parquet" for group in range(4)]
    for group, file in enumerate(files):
        rows = AWKWARD.slice(2 * group, 2)
        if writer == "duckdb":
            database.from_arrow(rows).write_parquet(str(file))
        elif writer == "anabranch":
            write(client, file, rows)
        else:
            pq.write_table(rows, file, write_statistics=writer == "pyarrow")
    database.from_arrow(AWKWARD).query("rows", "CREATE OR REPLACE TABLE awkward AS FROM rows")
    tails = [f"WHERE {condition} ORDER BY id" for condition in CONDITIONS]
    tails += [f"ORDER BY {key} {way}, id LIMIT 2" for key in "xn" for way in ["DESC", "NULLS FIRST"]]
    for tail in tails:
        found = database.execute(f"SELECT id FROM a.read_parquet('{folder}/*') {tail}").fetchall()
        assert found == database.execute(f"SELECT id FROM awkward {tail}").fetchall(), tail


def test_a_minimum_that_is_nan_is_not_believed(sql, folder):
    file = folder / "f.parquet"
    pq.write_table(pa.table({"x": [1.5, 2.5]}), file)
    content = file.read_bytes()
    footer = len(content) - pq.read_metadata(file).serialized_size - 8
    file.write_bytes(
        content[:footer] + content[footer:].replace(struct.pack("<d", 1.5), struct.pack("<d", math.nan))
    )
    assert sql(f"FROM a.read_parquet('{file}') WHERE x < 2") == [(1.5,)]


@pytest.fixture(scope="module")
def sorted_file(data_dir):
    numbers = pa.array(range(100_000))
    table = pa.table(
        {
            "n": numbers,
            "moment": numbers.cast(pa.timestamp("us")),
            "text": [f"{n:06}" for n in range(100_000)],
        }
    )
    pq.write_table(table, data_dir / "sorted.parquet", row_group_size=1000)
    return "a.read_parquet('sorted.parquet')"


@pytest.mark.parametrize("key", ["n", "moment", "text"])
@pytest.mark.parametrize(("way", "expected"), [("ASC", range(10)), ("DESC", range(99_999, 99_989, -1))])
def test_top_n_reads_few_of_a_hundred_row_groups(sql, sorted_file, key, way, expected):
    assert sql(f"SELECT n FROM {sorted_file} ORDER BY {key} {way} LIMIT 10") == [(n,) for n in expected]
    assert 0 < groups_read_by_duckdb(sql) < 10


def test_duckdb_hears_of_each_row_group_that_is_read(sql, sorted_file):
    assert sql(f"SELECT sum(n) FROM {sorted_file}") == [(sum(range(100_000)),)]
    assert groups_read_by_duckdb(sql) == 100
    assert sql(f"SELECT count(*) FROM {sorted_file} WHERE n BETWEEN 4999 AND 6000") == [(1002,)]
    assert groups_read_by_duckdb(sql) == 3


@pytest.mark.parametrize(
    "other",
    [
        NUMBERS.select(["n"]),
        NUMBERS.select(["text", "n"]),
        NUMBERS.set_column(0, "n", NUMBERS["n"].cast("int32")),
    ],
    ids=["fewer", "reordered", "retyped"],
)
def test_files_that_differ_are_refused(client, folder, other):
    pq.write_table(NUMBERS, folder / "a.parquet")
    pq.write_table(other, folder / "b.parquet")
    with pytest.raises(pa.ArrowInvalid, match=r"b\.parquet.*same columns as.*a\.parquet"):
        scan(client, folder / "*")


def test_files_may_differ_in_nullability(client, folder):
    pq.write_table(pa.table([[1]], pa.schema([pa.field("n", pa.int64(), False)])), folder / "a.parquet")
    pq.write_table(pa.table({"n": [None, 2]}), folder / "b.parquet")
    assert scan(client, folder / "*").table["n"].to_pylist() == [1, None, 2]


def test_a_file_that_is_replaced_during_a_scan_fails_it(client, folder):
    file = folder / "f.parquet"
    pq.write_table(NUMBERS, file)
    [endpoint] = client.get_flight_info(call("read_parquet", arguments={"path": str(file)})).endpoints
    write(client, file, NUMBERS.slice(1))
    with pytest.raises(pa.ArrowInvalid, match="file_changed"):
        client.do_get(endpoint.ticket).read_all()


@pytest.mark.parametrize(
    "damage",
    [
        lambda _: b"",
        lambda _: b"n,text\n1,one\n",
        lambda whole: whole[:-9],
        lambda whole: whole[len(whole) // 2 :],
    ],
    ids=["empty", "csv", "no end", "no start"],
)
def test_a_damaged_file_is_named(client, folder, damage):
    pq.write_table(NUMBERS, folder / "a.parquet")
    (folder / "b.parquet").write_bytes(damage((folder / "a.parquet").read_bytes()))
    with pytest.raises(pa.ArrowInvalid, match=r"b\.parquet.*cannot be read as Parquet"):
        scan(client, folder / "*")


def test_old_timestamps_do_not_wrap_around(client, folder):
    moments = [datetime(1, 1, 1), datetime(9999, 12, 31, 1, 2, 3, 4)]
    table = pa.table({"nested": [{"n": 1, "all": moments}] * 2, "n": [1, 2], "moment": moments})
    pq.write_table(table, folder / "f.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert scan(client, folder / "f.parquet").table.to_pylist() == table.to_pylist()


def test_an_interval_is_refused_before_it_loses_its_months(sql, folder):
    sql(f"COPY (SELECT 1 AS n, INTERVAL '1 month 2 days' AS span) TO '{folder}/f.parquet'")
    assert sql(f"SELECT n FROM a.read_parquet('{folder}/f.parquet')") == [(1,)]
    with pytest.raises(haybarn.Error, match="`span` holds intervals"):
        sql(f"FROM a.read_parquet('{folder}/f.parquet')")


@pytest.mark.parametrize("compression", ["snappy", "zstd", "none"])
def test_a_written_file_has_the_rows_in_order(client, folder, compression):
    file = f"{folder.name}/f.parquet"
    report = write(client, file, NUMBERS.to_batches(70), compression=compression, row_group_size=400)
    assert report == [{"path": file, "rows": 1000}]
    assert (pq.read_table(folder / "f.parquet"), names(folder)) == (NUMBERS, ["f.parquet"])
    footer = pq.read_metadata(folder / "f.parquet")
    assert footer.num_row_groups == 3
    assert footer.row_group(0).column(0).compression == compression.replace("none", "uncompressed").upper()


@pytest.mark.parametrize("array", ARRAYS, ids=lambda array: str(array.type))
def test_every_type_comes_back_or_is_refused(client, folder, array):
    table = pa.table({"value": array})
    if pa.types.is_union(array.type) or array.type in [pa.month_day_nano_interval(), pa.struct([])]:
        with pytest.raises(pa.ArrowInvalid, match=r"`value`.*Parquet cannot hold"):
            write(client, folder / "f.parquet", table)
        assert names(folder) == []
        return
    write(client, folder / "f.parquet", table)
    found = scan(client, folder / "f.parquet").table["value"].combine_chunks()
    assert found == array or found.to_pylist() == array.to_pylist()


def test_no_rows_make_a_file_of_no_rows(client, folder):
    assert write(client, folder / "f.parquet", NUMBERS.slice(0, 0))[0]["rows"] == 0
    assert pq.read_table(folder / "f.parquet") == NUMBERS.slice(0, 0)


def test_with_no_rows_duckdb_calls_only_the_copy_format(sql, folder):
    nothing, file = "(FROM range(10) WHERE range > 10)", folder / "f.parquet"
    assert (sql(f"FROM a.write_parquet({nothing}, path := '{file}')"), names(folder)) == ([], [])
    sql(f"COPY {nothing} TO '{file}' (FORMAT 'a.write_parquet')")
    assert pq.read_table(file).to_pydict() == {"range": []}


@pytest.fixture
def older(folder):
    """A file that must outlive the test as it is, with nothing left beside it."""
    file = folder / "f.parquet"
    file.write_bytes(b"older")
    yield file
    assert (file.read_bytes(), names(folder)) == (b"older", ["f.parquet"])


def test_an_upload_that_is_cut_off_writes_nothing(client, older):
    for file in [older, older.with_name("new.parquet")]:
        with pytest.raises(flight.FlightError, match="input_not_ended"):
            exchange(client, writing(file), NUMBERS)

        writer, reader = client.do_exchange(writing(file))
        writer.begin(NUMBERS.schema)
        writer.write_table(NUMBERS)
        read_reply(reader)
        reader.cancel()
        with pytest.raises((flight.FlightCancelledError, pa.ArrowCancelled)):
            writer.close()


def test_a_path_descriptor_cannot_name_a_file(client, data_dir):
    before = names(data_dir)
    with pytest.raises(pa.ArrowInvalid, match="`path`"):
        exchange(client, path("write_parquet"), NUMBERS)
    assert names(data_dir) == before


def test_a_query_that_fails_writes_nothing(sql, older):
    failing = "SELECT CASE WHEN range < 9000 THEN range ELSE error('halfway') END AS n FROM range(10000)"
    for query in [
        f"FROM a.write_parquet(({failing}), path := '{older}')",
        f"COPY ({failing}) TO '{older}' (FORMAT 'a.write_parquet')",
    ]:
        with pytest.raises(haybarn.Error, match="halfway"):
            sql(query)


def test_a_fan_out_writes_once_every_substream_is_in(client, folder):
    file = folder / "f.parquet"
    file.write_bytes(b"older")
    file.chmod(0o600)
    execution = Execution.open(client, "write_parquet", arguments={"path": str(file)})
    execution.commit(1, NUMBERS.slice(400))
    execution.cancel_midway(0, NUMBERS.to_batches())
    with pytest.raises(pa.ArrowInvalid, match="missing_substreams"):
        execution.finalize(2)
    assert (file.read_bytes(), names(folder)) == (b"older", ["f.parquet"])

    for _ in range(2):
        execution.commit(0, NUMBERS.slice(0, 400))
    assert [execution.finalize(2)["rows"].to_pylist() for _ in range(2)] == [[1000]] * 2
    assert (pq.read_table(file), file.stat().st_mode & 0o777, names(folder)) == (
        NUMBERS,
        0o600,
        ["f.parquet"],
    )


def test_a_place_that_cannot_be_written_is_refused_before_any_input(client, folder):
    causes = {folder: "not a file", folder / "no/f.parquet": "No such file", f"{folder}/new/": "name a file"}
    for file, cause in causes.items():
        writer, reader = client.do_exchange(writing(file))
        writer.begin(NUMBERS.schema)
        with pytest.raises(pa.ArrowInvalid, match=cause):
            reader.read_chunk()


def test_copy_to_and_from(sql, folder):
    columns = """
        range AS n, 'row ' || range AS text, range / 4 AS x, (range / 8)::DECIMAL(12, 3) AS price,
        [range, NULL] AS list, {'odd': range % 2 = 1} AS struct, to_timestamp(range) AS moment,
        'ab'::BLOB AS bytes, DATE '2026-01-01' AS day
    """
    sql(f"CREATE TEMP TABLE source AS SELECT {columns} FROM range(5000)")
    sql("CREATE TEMP TABLE copied AS FROM source LIMIT 0")
    for file in [f"{folder.name}/ours.parquet", f"{folder}/ours.parquet"]:
        assert sql(f"COPY source TO '{file}' (FORMAT 'a.write_parquet', compression 'zstd')") == [(5000,)]
    sql(f"COPY source TO '{folder}/theirs.parquet'")
    assert names(folder) == ["ours.parquet", "theirs.parquet"]
    assert sql(f"COPY copied FROM '{folder.name}/ours.parquet' (FORMAT 'a.read_parquet')") == [(5000,)]
    assert sql(f"COPY copied FROM '{folder.name}/theirs.parquet' (FORMAT 'a.read_parquet')") == [(5000,)]

    def rows(source):
        return sql(f"SELECT row::TEXT FROM ({source}) row ORDER BY row.n")

    assert rows(f"FROM '{folder}/ours.parquet'") == rows("FROM source")
    assert rows("FROM copied") == rows("FROM source UNION ALL FROM source")


def test_copy_from_never_changes_a_value(sql, folder):
    pq.write_table(pa.table({"n": [1, 300], "x": [0.5, 1.5]}), folder / "f.parquet")
    causes = {
        "n INT": "2 columns",
        "n INT, x INT": "`x` of the file is Float64",
        "n TINYINT, x DOUBLE": "300",
    }
    for columns, cause in causes.items():
        sql(f"CREATE OR REPLACE TEMP TABLE narrow ({columns})")
        with pytest.raises(haybarn.Error, match=cause):
            sql(f"COPY narrow FROM '{folder}/f.parquet' (FORMAT 'a.read_parquet')")
        assert sql("FROM narrow") == []


def test_no_path_leaves_the_data_directory(client, sql, data_dir, folder, tmp_path):
    private = tmp_path / "private.parquet"
    pq.write_table(NUMBERS, private)
    content = private.read_bytes()
    (folder / "to_file").symlink_to(private)
    (folder / "to_folder").symlink_to(tmp_path)
    (folder / "relative").symlink_to(f"../../{tmp_path.name}")
    (folder / "dangling").symlink_to(tmp_path / "new.parquet")
    (folder / "chain").symlink_to("to_file")
    up = f"../{tmp_path.name}"
    assert (data_dir / up / private.name).samefile(folder / "relative" / private.name)

    folders = [
        up,
        f"{folder.name}/../{up}",
        f"{data_dir}/{up}",
        tmp_path,
        folder / "to_folder",
        folder / "relative",
    ]
    files = [f"{outside}/{name}" for outside in folders for name in [private.name, "new.parquet"]]
    files += [f"{folder.name}/{link}" for link in ["to_file", "dangling", "chain"]]
    for file in [*files, *(f"{outside}/*" for outside in folders), folder / "to_f*", folder / "*/*.parquet"]:
        with pytest.raises(flight.FlightUnauthorizedError, match="outside_data_dir"):
            scan(client, file)
    for file in files:
        with pytest.raises(flight.FlightUnauthorizedError, match="outside_data_dir"):
            write(client, file, NUMBERS.slice(1))
    sql("CREATE TEMP TABLE numbers AS SELECT 1 AS n, 'one' AS text")
    for way, format in [("TO", "write_parquet"), ("FROM", "read_parquet")]:
        with pytest.raises(haybarn.Error, match="outside --data-dir"):
            sql(f"COPY numbers {way} '{private}' (FORMAT 'a.{format}')")
    assert (private.read_bytes(), names(tmp_path)) == (content, [private.name])


def test_a_folder_that_becomes_a_link_before_finalize_is_not_followed(client, folder, tmp_path):
    (folder / "out").mkdir()
    execution = Execution.open(client, "write_parquet", arguments={"path": f"{folder}/out/f.parquet"})
    execution.commit(0, NUMBERS)
    (folder / "out").rmdir()
    (folder / "out").symlink_to(tmp_path)
    with pytest.raises(flight.FlightUnauthorizedError, match="outside_data_dir"):
        execution.finalize(1)
    assert names(tmp_path) == []


def test_a_path_that_stays_inside_is_followed(client, folder):
    (folder / "sub").mkdir()
    (folder / "sub/up").symlink_to("..")
    write(client, folder / "sub/up/f.parquet", NUMBERS)
    for file in ["sub/../f.parquet", "sub/up/*.parquet", "**/f.parquet"]:
        assert scan(client, f"{folder.name}/{file}").table == NUMBERS


def test_without_a_data_directory_the_error_names_the_flag(server):
    with server.connect() as client:
        with pytest.raises(flight.FlightUnauthorizedError, match="--data-dir"):
            scan(client, "f.parquet")
        with pytest.raises(flight.FlightUnauthorizedError, match="--data-dir"):
            write(client, "f.parquet", NUMBERS)


def test_a_scan_over_http_goes_on_within_a_row_group(files_server, duckdb, folder):
    pq.write_table(NUMBERS, folder / "f.parquet", row_group_size=400)
    files_server.attach(duckdb, "http")
    query = f"FROM a.read_parquet('{folder}/f.parquet', batch_size := 150) ORDER BY n"
    assert duckdb.execute(query).to_arrow_table() == NUMBERS
