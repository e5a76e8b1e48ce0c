"""Folders of Parquet files as one table, against DuckDB's own reader."""

import random
from datetime import date
from decimal import Decimal

import haybarn
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from command import RefusedError, read, scan
from conftest import open_duckdb

SALES = pa.table(
    {
        "n": range(60),
        "year": [[2023, 2024, None][n % 3] for n in range(60)],
        "city": [["São Paulo", "a/b=c", "007", None][n % 4] for n in range(60)],
        "day": [date(2024, 1, 1 + n % 2) for n in range(60)],
        "at": [f"2024-01-01 0{n % 2}:30:00" for n in range(60)],
        "month": [f"{1 + n % 2:02}" for n in range(60)],
    }
)
KEYS = SALES.column_names[1:]


@pytest.fixture(scope="module")
def database(files_server):
    with open_duckdb("httpfs", "vgi", threads=3) as database:
        files_server.attach(database)
        files_server.attach(database, "http", alias="h")
        yield database


@pytest.fixture
def folder(data_dir, tmp_path):
    return data_dir / tmp_path.name


def write(folder, *tables):
    folder.mkdir()
    for name, table in zip("abcd", tables, strict=False):
        pq.write_table(table, folder / f"{name}.parquet")


@pytest.mark.parametrize("writer", ["pyarrow", "duckdb", "duckdb, with the keys in the files"])
def test_hive_keys_are_those_of_duckdb(database, folder, writer):
    if writer == "pyarrow":
        ds.write_dataset(SALES, folder, format="parquet", partitioning=KEYS, partitioning_flavor="hive")
    else:
        keys = '", "'.join(KEYS)
        options = f'PARTITION_BY ("{keys}"), WRITE_PARTITION_COLUMNS {"keys" in writer}'
        database.execute(f"COPY SALES TO '{folder}' (FORMAT parquet, {options})")
    theirs = f"read_parquet('{folder}/**/*.parquet', hive_partitioning := true)"
    right = database.sql(f"FROM {theirs} ORDER BY n").to_arrow_table()
    assert right.select(SALES.column_names) == SALES
    assert read(folder, "--hive-partitioning").sort_by("n") == right
    for tail in [
        "",
        "WHERE year = 2024 AND n > 9",
        "WHERE year IS NULL OR city = '007'",
        "WHERE day > '2024-01-01'",
    ]:
        for catalog in "ah":
            ours = f"{catalog}.read_parquet('{folder}', hive_partitioning := true)"
            found, wanted = (database.sql(f"FROM {it} {tail} ORDER BY n") for it in (ours, theirs))
            assert (found.description, found.fetchall()) == (wanted.description, wanted.fetchall()), tail


@pytest.mark.parametrize("condition", ["k = 1", "k IN (0, 1) AND n > 0", "k < 2 AND k > 0"])
def test_a_filter_on_a_key_opens_no_other_partition(database, folder, condition):
    for k in [0, 1, 2, "__HIVE_DEFAULT_PARTITION__"]:
        (folder / f"k={k}").mkdir(parents=True)
        (folder / f"k={k}/f.parquet").write_text("not Parquet")
    # The first file gives the columns.
    for k in [0, 1]:
        pq.write_table(pa.table({"n": [k]}), folder / f"k={k}/f.parquet")
    query = f"SELECT n FROM a.read_parquet('{folder}', hive_partitioning := true)"
    assert database.sql(f"{query} WHERE {condition}").fetchall() == [(1,)]
    with pytest.raises(haybarn.Error, match=r"k=2/f.parquet"):
        database.sql(query).fetchall()


def test_files_with_other_keys_are_refused(folder):
    for path in ["year=1/month=1", "year=2"]:
        (folder / path).mkdir(parents=True)
        pq.write_table(pa.table({"n": [1]}), folder / path / "f.parquet")
    with pytest.raises(RefusedError, match=r"year=2/f.parquet.*`month`"):
        read(folder, "--hive-partitioning")


WORDS = [f"word {n}" for n in range(300)]
REQUIRED_ITEMS = pa.list_(pa.field("item", pa.int64(), nullable=False))
SPELLINGS = [
    (pa.array(["a"]), pa.array(["b"], pa.large_string())),
    (pa.array(["a"], pa.dictionary(pa.int8(), pa.string())), pa.array(WORDS)),
    (pa.array([[1]], REQUIRED_ITEMS), pa.array([[None, 2], None], pa.large_list(pa.int64()))),
    (pa.nulls(2), pa.array([1.5])),
    (pa.array([[]]), pa.array([["a"]])),
    (
        pa.array([{"a": "x", "b": None}]),
        pa.array([{"a": "y", "b": 1}], pa.struct({"a": "large_string", "b": "int8"})),
    ),
    (
        pa.array([[("k", "v")]], pa.map_(pa.string(), pa.string())),
        pa.array([[]], pa.map_(pa.string(), pa.large_string())),
    ),
    (pa.array([1], pa.timestamp("us", "UTC")), pa.array([2], pa.timestamp("us", "+00:00"))),
    (pa.array([Decimal("1.5")], pa.decimal128(9, 1)), pa.array([Decimal("2.5")], pa.decimal256(9, 1))),
]


@pytest.mark.parametrize("reader", [read, scan])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("columns", SPELLINGS, ids=lambda pair: str(pair[0].type))
def test_spellings_of_one_type_are_one_table(folder, reader, order, columns):
    write(folder, *(pa.table({"x": column}) for column in columns[::order]))
    assert reader(folder)["x"].to_pylist() == [x for column in columns[::order] for x in column.to_pylist()]


@pytest.mark.parametrize("reader", [read, scan])
def test_the_name_of_an_item_and_the_type_of_mere_nulls_do_not_count(folder, reader):
    write(folder, pa.table({"x": [[1]], "y": ["a"]}))
    other = pa.table({"x": [[2]], "y": pa.nulls(1, pa.int32())})
    pq.write_table(other, folder / "b.parquet", use_compliant_nested_type=False)
    assert reader(folder).to_pydict() == {"x": [[1], [2]], "y": ["a", None]}


def test_a_top_n_over_files_of_several_spellings(database, folder):
    folder.mkdir()
    rng = random.Random(1)
    words = [f"{rng.random()}" for _ in range(60)]
    for n, word in enumerate(words):
        column = pa.array([word], rng.choice([pa.string(), pa.large_string()]))
        pq.write_table(pa.table({"x": column}), folder / f"{n}.parquet")
    found = database.sql(f"FROM a.read_parquet('{folder}') ORDER BY x LIMIT 3").fetchall()
    assert [word for (word,) in found] == sorted(words)[:3]


def test_a_key_replaces_a_column_in_any_case(database, folder):
    for key in ["2023", "null"]:
        (folder / f"Year={key}").mkdir(parents=True)
        pq.write_table(pa.table({"year": [1], "n": [2]}), folder / f"Year={key}/f.parquet")
    ours, theirs = (
        database.sql(f"FROM {reader}('{folder}/*/*', hive_partitioning := true) ORDER BY 1").to_arrow_table()
        for reader in ["a.read_parquet", "read_parquet"]
    )
    assert ours == theirs


def test_union_by_name_is_that_of_duckdb(database, folder):
    write(
        folder,
        pa.table({"id": pa.array([1], pa.int32()), "price": [2], "user": [{"a": 1}]}),
        pa.table({"user": [{"b": "x", "a": 2}], "id": [2**40], "tag": ["new"]}),
        pa.table({"price": [2.5], "id": pa.array([3], pa.uint8())}),
    )
    right = database.sql(f"FROM read_parquet('{folder}/*', union_by_name := true)").to_arrow_table()
    assert read(folder, "--union-by-name") == scan(folder, "--arg=union_by_name=true") == right
    ours = f"SELECT id FROM a.read_parquet('{folder}', union_by_name := true)"
    assert database.sql(f"{ours} WHERE tag IS NULL AND price > 2").fetchall() == [(3,)]
    with pytest.raises(RefusedError, match=r"b\.parquet.*a\.parquet.*`user`.*union_by_name"):
        scan(folder)


@pytest.mark.parametrize("other", [["text"], [1.5]])
def test_union_by_name_changes_no_value(folder, other):
    write(folder, pa.table({"x": [2**53 + 1]}), pa.table({"x": other}))
    with pytest.raises(RefusedError, match=r"\.parquet.*`x`"):
        read(folder, "--union-by-name")
