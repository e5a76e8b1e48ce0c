"""Rows that fail alone, in functions in Python, from Flight and from DuckDB."""

import anabranch
import haybarn
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from conftest import VgiServers, python_flags, shared

NUMBERS = pa.table({"n": range(100_000)})
BAD = [7, 54_321, 99_999]


@pytest.fixture(scope="module")
def server():
    with VgiServers() as start:
        yield from shared(start(*python_flags("paid")))


@pytest.fixture
def client(server):
    return anabranch.connect(server.listeners["flight"])


@pytest.mark.parametrize(
    ("function", "batch_rows"),
    [
        ("by_row", 33),
        ("by_row", 100_000),
        ("by_column", 30_000),
        ("yielded", 8192),
        ("awaited", 999),
    ],
)
def test_three_bad_rows_give_three_errors_though_one_kills_its_worker(client, function, batch_rows):
    reader = client.call(function, NUMBERS.to_batches(batch_rows), on_error="column", keep=True)
    table = reader.read_all()
    assert table["result"].to_pylist() == [None if n in BAD else 2 * n for n in range(100_000)]
    first, killed, last = table.filter(pc.is_valid(table["error"])).to_pylist()
    assert [row["n"] for row in [first, killed, last]] == BAD
    assert (first["error"], last["error"]) == ("ValueError: no good: 7", "ValueError: no good: 99999")
    assert "SIGKILL" in killed["error"]
    assert (reader.counts.answered, reader.counts.failed) == (100_000, 3)


@pytest.mark.parametrize("function", ["by_row", "by_column", "yielded", "awaited"])
def test_by_default_the_error_names_the_row(client, function):
    with pytest.raises(anabranch.Error, match=r"(?s)no good: 99999.*\(row 9999: n = 99999\)"):
        client.call(function, NUMBERS.slice(90_000).to_batches(3000)).read_all()


@pytest.mark.parametrize("transport", ["unix", "http"])
def test_duckdb_gets_nulls_or_a_column_up_to_max_errors(server, duckdb, transport):
    server.attach(duckdb, transport)
    scalar, lateral = (
        "SELECT count(a.by_row(n)) FROM range(100) t(n)",
        "FROM range(6, 9) t(n), a.yielded(n) ORDER BY n",
    )
    with pytest.raises(haybarn.Error, match="n = 7"):
        duckdb.sql(scalar).execute()
    duckdb.execute("SET anabranch_on_error = 'null'")
    assert duckdb.execute(scalar).fetchall() == [(99,)]
    duckdb.execute("SET anabranch_on_error = 'column'")
    assert duckdb.execute(lateral).fetchall() == [
        (6, 12, None),
        (7, None, "ValueError: no good: 7"),
        (8, 16, None),
    ]
    duckdb.execute("SET anabranch_max_errors = 0")
    with pytest.raises(haybarn.Error, match="past max_errors = 0"):
        duckdb.sql(lateral).execute()
