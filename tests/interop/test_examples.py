"""The examples that take more than fits in memory, under every client, against DuckDB's own answer."""

import anabranch
import haybarn
import pyarrow as pa
import pytest
from conftest import open_duckdb

ROWS = 300_000
TABLE = f"SELECT nullif(hash(n) % 50_021, 0)::INT k, n, 'row ' || n AS text FROM range({ROWS}) t(n)"
CASES = {
    "deduplicate": (
        {"key": "k", "keep": "last"},
        "SELECT k, max(n) n, arg_max(text, n) AS text FROM t GROUP BY k ORDER BY k",
    ),
    "external_sort": ({"column": "k", "descending": True}, "FROM t ORDER BY k DESC NULLS LAST, n"),
}


@pytest.fixture(params=CASES)
def case(request, start_vgi):
    arguments, answer = CASES[request.param]
    server = start_vgi("--memory-budget=16MiB", binary=f"examples/{request.param}")
    with open_duckdb("httpfs", "vgi", "airport", threads=2) as duckdb:
        duckdb.sql(f"CREATE TABLE t AS {TABLE}")
        yield request.param, arguments, server, duckdb, duckdb.sql(answer).to_arrow_table()


def test_over_flight_in_one_call_and_in_a_fan_out(case):
    function, arguments, server, duckdb, expected = case
    batches = duckdb.sql("FROM t").to_arrow_table().combine_chunks().to_batches(5000)
    with anabranch.connect(server.listeners["flight"]) as client:
        assert client.call(function, pa.Table.from_batches(batches), arguments).read_all() == expected
        with client.open(function, arguments) as execution:
            for id in [2, 0, 1]:
                execution.run(id, batches[20 * id :][:20])
            assert execution.finalize(3) == expected


@pytest.mark.parametrize("transport", ["unix", "http"])
def test_from_duckdb(case, transport):
    function, arguments, server, duckdb, expected = case
    server.attach(duckdb, transport)
    named = ", ".join(f'"{name}" := {value!r}' for name, value in arguments.items())
    # DuckDB's threads send a key's rows in any order, so only the keys are compared.
    assert duckdb.sql(f"SELECT k FROM a.{function}((FROM t), {named})").to_arrow_table()["k"] == expected["k"]


def test_airport_gives_the_whole_answer_or_a_refusal(case):
    function, arguments, server, duckdb, expected = case
    duckdb.sql(f"ATTACH 'anabranch' AS a (TYPE airport, LOCATION '{server.listeners['flight']}')")
    constants = ", ".join(map(repr, arguments.values()))

    def keys(table):
        return duckdb.sql(f"SELECT k FROM a.{function}({constants}, ({table}))").to_arrow_table()["k"]

    assert keys("FROM t") == expected["k"]
    with pytest.raises(haybarn.Error, match=r"several_pipelines|already closed"):
        keys("FROM t WHERE n < 10 UNION ALL FROM t WHERE n >= 10")
