"""`--tables`: the files of the data directory as tables, against DuckDB's own reading of them."""

import random
import subprocess

import haybarn
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import BINARY, VgiServers, open_duckdb, shared

PRICES = pa.table({"price": [10, 20], "quantity": [1, 2]})


@pytest.fixture(scope="module")
def server(data_dir):
    with VgiServers() as start:
        yield from shared(start("--data-dir", data_dir, "--tables"))


@pytest.fixture
def data(data_dir):
    yield data_dir
    subprocess.run(["find", data_dir, "-mindepth", "1", "-delete"], check=True)


@pytest.fixture(params=["unix", "http", "airport"])
def attach(request, server):
    is_airport = request.param == "airport"
    kind, listener = ("airport", "flight") if is_airport else ("vgi", f"vgi-{request.param}")
    with open_duckdb("httpfs", kind) as database:

        def attach():
            database.execute("DETACH DATABASE IF EXISTS a")
            database.execute(
                f"ATTACH 'anabranch' AS a (TYPE {kind}, LOCATION '{server.listeners[listener]}')"
            )
            return lambda query: database.execute(query).fetchall()

        yield attach


def write(path, table=PRICES, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, **options)


def names(sql):
    return {name for (name,) in sql("SELECT table_name FROM duckdb_tables() WHERE database_name = 'a'")}


def test_each_file_and_folder_is_a_table(data, attach):
    assert names(attach()) == set()
    files = ["plain.parquet", "LOUD.PARQUET", "short.pq", 'it\'s [1] "é".parquet', "v1.2.parquet"]
    files += [
        "spark.parquet/part-0.parquet",
        "both.parquet",
        "both/a.parquet",
        "case.parquet",
        "Case.parquet",
    ]
    for file in [*files, ".hidden.parquet", "notes.pdf"]:
        write(data / file)
    (data / "empty").mkdir()
    (data / "spark.parquet/_SUCCESS").touch()
    sql = attach()
    assert names(sql) == {"plain", "LOUD", "short", 'it\'s [1] "é"', "v1.2", "spark", "both.parquet", "both"}
    for name in names(sql):
        quoted = name.replace('"', '""')
        assert sql(f'FROM a.main."{quoted}"') == [(10, 1), (20, 2)]


def test_a_file_that_cannot_be_a_table_keeps_no_other_from_being_listed(data, attach):
    write(data / "good.parquet")
    (data / "torn.parquet").write_bytes((data / "good.parquet").read_bytes()[:-9])
    write(data / "wide.parquet", pa.table({"n": pa.array([1], pa.decimal256(50, 0))}))
    write(data / "twice.parquet", pa.table({"n": [1], "N": [2]}))
    sql = attach()
    assert names(sql) == {"good"}
    for name in ["torn", "wide", "twice"]:
        # Airport asks for no table by name, so the reason is only in the server's log.
        with pytest.raises(haybarn.Error, match=rf"the table .*{name}|Table with name {name} does not exist"):
            sql(f"FROM a.{name}")


def test_what_a_file_says_of_its_columns_is_not_taken_for_sql(data, attach):
    marks = {"default": "((", "generated_expression": "7", "is_row_id": "1", "is_rowid": "1"}
    write(data / "t.parquet", PRICES.cast(pa.schema([each.with_metadata(marks) for each in PRICES.schema])))
    assert attach()("FROM a.t") == [(10, 1), (20, 2)]


@pytest.mark.parametrize(
    "changed",
    [
        PRICES.select(["quantity", "price"]),
        PRICES.select(["price"]),
        PRICES.append_column("more", [[5, 6]]),
        PRICES.rename_columns(["cost", "quantity"]),
        PRICES.set_column(0, "price", [["ten", "twenty"]]),
        PRICES.set_column(0, "price", [[10.5, 20.5]]),
    ],
    ids=["swapped", "fewer", "more", "renamed", "text", "float"],
)
def test_a_table_whose_columns_change_after_attach_is_an_error(data, attach, changed):
    write(data / "t.parquet")
    sql = attach()
    sql("PREPARE p AS SELECT price FROM a.t")
    assert sql("EXECUTE p") == [(10,), (20,)]
    write(data / "t.parquet", changed)
    for query in [
        "FROM a.t",
        "SELECT quantity FROM a.t",
        "SELECT count(*) FROM a.t WHERE price > 0",
        "EXECUTE p",
    ]:
        with pytest.raises(haybarn.Error, match="schema_changed"):
            sql(query)
    assert attach()("FROM a.t") == [tuple(row.values()) for row in changed.to_pylist()]


def test_new_rows_need_no_new_attach(data, attach):
    write(data / "t/a.parquet")
    sql = attach()
    assert sql("SELECT max(price) FROM a.t") == [(20,)]
    write(data / "t/b.parquet", pa.table({"price": [500], "quantity": pa.array([None], pa.int64())}))
    assert sql("SELECT price FROM a.t WHERE price > 100 AND quantity IS NULL") == [(500,)]


def test_seeded_queries_of_a_dataset_agree_with_duckdb(data, attach):
    dice = random.Random(7)
    for year in [2024, 2025, 2026]:
        rows = range(3000)
        columns = {
            "n": [dice.choice([None, dice.randrange(100)]) for _ in rows],
            "x": [dice.choice([None, float("nan"), dice.uniform(-5, 5)]) for _ in rows],
            "s": pa.array([dice.choice([None, "", "é", "ab", "b"]) for _ in rows]).dictionary_encode(),
            "r": [{"a": dice.randrange(9), "b": [dice.randrange(9)]} for _ in rows],
        }
        write(data / f"events/year={year}/part.parquet", pa.table(columns), row_group_size=700)
    conditions = ["n < 30", "n IN (1, 50, 99)", "n IS NULL", "x > 0", "s = 'é'", "s LIKE 'a%'", "r.a = 3"]
    conditions += ["year = 2025", "year <> 2024", "n % 7 = 0", "true"]
    sql = attach()
    sql(f"CREATE TABLE own AS FROM read_parquet('{data}/events/*/*.parquet', hive_partitioning := true)")
    for _ in range(25):
        shown = ", ".join(dice.choices(["n", "x::TEXT", "s", "r", "r.b", "year"], k=dice.randint(1, 4)))
        where = dice.choice([" AND ", " OR "]).join(dice.sample(conditions, dice.randint(1, 3)))
        query = f"SELECT {shown}, count(*) FROM {{}} WHERE {where} GROUP BY ALL ORDER BY ALL"
        assert sql(query.format("a.events")) == sql(query.format("own")), query


def test_two_thousand_tables_are_listed(data, attach):
    write(data / "t0.parquet")
    for number in range(1, 2000):
        (data / f"t{number}.parquet").hardlink_to(data / "t0.parquet")
    sql = attach()
    assert sql("FROM a.t1999") == [(10, 1), (20, 2)]
    assert len(names(sql)) == 2000


def test_the_flag_needs_a_data_directory_and_the_command_line_shows_the_tables(data):
    write(data / "t.parquet")

    def functions(*arguments):
        done = subprocess.run([BINARY, "functions", "--tables", *arguments], capture_output=True, text=True)
        return " ".join((done.stdout + done.stderr).split())

    assert "cannot use --tables: no_data_dir" in functions()
    assert "Tables: main.t " in functions("--data-dir", data, "anabranch")
    (data / "torn.parquet").write_bytes(b"PAR1")
    assert "Left out: the table anabranch.main.torn: " in functions("--data-dir", data, "anabranch")
    assert "Columns: price Int64 quantity Int64" in functions("--data-dir", data, "anabranch.main.t")
