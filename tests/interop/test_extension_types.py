"""DuckDB's extension types in the built-ins and in filters, against its own SQL on the same rows."""

import haybarn
import pyarrow.parquet as pq
import pytest
from conftest import open_duckdb

LOW, HIGH = "00000000-0000-0000-0000-0000000000ff", "ffffffff-0000-0000-0000-000000000000"
MIDDLE = "80000000-0000-0000-0000-000000000001"
# For each type, a middling value and then others. Their stored bytes are in another order, where that can be.
VALUES = {
    "BOOLEAN": ["true", "false"],
    "HUGEINT": ["255", "-1", "256", "-99999999999999999999999", "1"],
    "UHUGEINT": ["255", "256", "99999999999999999999999", "1"],
    "BIGNUM": ["255", "-300", "256", "99999999999999999999999", "0"],
    "UUID": [MIDDLE, HIGH, LOW, "7fffffff-ffff-ffff-ffff-ffffffffffff"],
    "TIMETZ": ["03:00:00+00", "06:00:00.5+05:30", "01:00:00-08", "24:00:00-00:00:01", "04:00:00+01"],
    "BIT": ["101", "001", "11111111", "100000001"],
    "JSON": ["[1]", "{}", "1"],
}
NUMBERS = ["HUGEINT", "UHUGEINT", "BIGNUM"]
NESTINGS = ["x", "[x]", "{'a': x}", "MAP {1: [x]}"]


@pytest.fixture(scope="module")
def database(files_server):
    with open_duckdb("vgi", threads=2) as database:
        files_server.attach(database)
        yield database


@pytest.fixture
def sql(database, type):
    """Runs a query on a table `t`, whose `x` has NULL and each of the type's values twice."""
    database.execute("SET arrow_lossless_conversion = true")
    values = f"unnest(?::VARCHAR[])::{type}"
    rows = f"SELECT row_number() OVER () AS id, x FROM (SELECT {values} AS x)"
    database.execute(f"CREATE OR REPLACE TABLE t AS {rows}", [[None, *VALUES[type] * 2]])
    return lambda query: database.execute(query).fetchall()


@pytest.mark.parametrize("type", VALUES)
def test_profile(sql, type):
    found = sql(
        f"""SELECT type, min::{type}::TEXT, max::{type}::TEXT, "distinct" FROM a.profile((SELECT x FROM t))"""
    )
    ends = [f"(SELECT x::TEXT FROM t ORDER BY x {way} NULLS LAST LIMIT 1)" for way in ["ASC", "DESC"]]
    assert found == sql(f"SELECT '{type}', {', '.join(ends)}, count(DISTINCT x) FROM t")
    [figures] = sql("SELECT mean, p50 FROM a.profile((SELECT x FROM t))")
    if type in NUMBERS:
        [expected] = sql("SELECT avg(x::DOUBLE), quantile_disc(x::DOUBLE, 0.5) FROM t")
        assert figures == pytest.approx(expected, rel=1e-15)
    else:
        assert figures == (None, None)


@pytest.mark.parametrize("function", ["sum_columns", "partial_sum"])
@pytest.mark.parametrize("type", VALUES)
def test_sums(sql, type, function):
    [(ids,)] = sql("SELECT sum(id) FROM t")
    total = [2 * sum(map(int, VALUES[type]))] if type in NUMBERS else []
    assert sql(f"SELECT sum(COLUMNS(*)) FROM a.{function}((SELECT x, id FROM t))") == [(*total, ids)]


@pytest.mark.parametrize("key", NESTINGS)
@pytest.mark.parametrize("type", VALUES)
def test_keys(sql, type, key):
    assert sql(f"SELECT a.approx_distinct({key}) FROM t") == sql(f"SELECT count(DISTINCT {key}) FROM t")
    call = f"""a.sessionize((SELECT {key} AS k, id FROM t), key := 'k', "time" := 'id', gap_seconds := 99)"""
    expected = sql(f"SELECT ({key})::TEXT, min(id), count(*) FROM t GROUP BY x ORDER BY x")
    assert sql(f"SELECT key::TEXT, start, events FROM {call}") == expected


@pytest.mark.parametrize("type", ["JSON"])
@pytest.mark.parametrize("key", NESTINGS)
@pytest.mark.parametrize(
    "values",
    [
        "INTERVAL 1 DAY, INTERVAL 24 HOUR, INTERVAL 1 MONTH, INTERVAL 30 DAY, INTERVAL 23 HOUR",
        "INTERVAL 1 DAY - INTERVAL 1 HOUR, INTERVAL 23 HOUR, INTERVAL 47 HOUR - INTERVAL 24 HOUR",
        "0::DOUBLE, '-0'::DOUBLE, 'nan'::DOUBLE, -'nan'::DOUBLE",
    ],
)
def test_keys_that_sql_finds_equal(sql, values, key):
    rows = f"(SELECT {key} AS k, 0 AS moment FROM (SELECT unnest([{values}]) AS x))"
    assert sql(f"SELECT a.approx_distinct(k) FROM {rows}") == sql(f"SELECT count(DISTINCT k) FROM {rows}")
    call = f"""a.sessionize({rows}, key := 'k', "time" := 'moment', gap_seconds := 0)"""
    assert sql(f"SELECT events FROM {call} ORDER BY 1") == sql(
        f"SELECT count(*) FROM {rows} GROUP BY k ORDER BY 1"
    )


@pytest.mark.parametrize("nesting", NESTINGS)
@pytest.mark.parametrize("type", VALUES)
def test_a_written_file(sql, data_dir, type, nesting):
    sql(f"CREATE OR REPLACE TABLE source AS SELECT id, {nesting} AS x FROM t")
    sql("CREATE OR REPLACE TABLE copied AS FROM source LIMIT 0")
    sql("COPY source TO 'written.parquet' (FORMAT 'a.write_parquet')")
    sql("COPY copied FROM 'written.parquet' (FORMAT 'a.read_parquet')")
    readers = ["copied", "a.read_parquet('written.parquet')"]
    # Parquet has no type for the others, so only a reader of the Arrow schema knows them.
    if type not in ["TIMETZ", "BIT", "BIGNUM"]:
        readers.append(f"'{data_dir}/written.parquet'")
    for reader in readers:
        assert sql(f"SELECT x::TEXT FROM {reader} ORDER BY id") == sql(
            "SELECT x::TEXT FROM source ORDER BY id"
        )


@pytest.mark.parametrize("lossless", [True, False])
@pytest.mark.parametrize("type", VALUES)
def test_filters_and_top_n(sql, database, data_dir, type, lossless):
    sql("CREATE OR REPLACE TABLE source AS SELECT id, x, [x] AS list, {'a': x} AS struct FROM t")
    pq.write_table(database.sql("FROM source").to_arrow_table(), data_dir / "f.parquet", row_group_size=2)
    sql(f"SET arrow_lossless_conversion = {lossless}")
    value, other = (f"'{text}'::{type}" for text in VALUES[type][:2])
    conditions = [f"x {op} {value}" for op in ["=", "<>", "<", ">=", "IS DISTINCT FROM"]]
    conditions += [
        f"x IN ({value}, {other})",
        f"x = {value} OR x > {other}",
        f"struct.a > {value}",
        "x IS NULL",
    ]
    nested = [f"list = [{value}]", f"struct = {{'a': {value}}}", f"list_contains(list, {value})"]
    conditions += [*nested, "x IN (SELECT x FROM source WHERE id IN (2, 3))"]
    tails = [f"WHERE {condition} ORDER BY id" for condition in conditions]
    tails += [f"ORDER BY x {way}, id LIMIT 3" for way in ["ASC", "DESC", "NULLS FIRST"]]
    if (type, lossless) == ("TIMETZ", False):
        # DuckDB passes on only a nested literal, and sends that without its offset.
        with pytest.raises(haybarn.Error, match=r"cannot be compared with TIME\[\] exactly"):
            sql(f"FROM a.read_parquet('f.parquet') WHERE {nested[0]}")
        tails = [tail for tail in tails if not any(condition in tail for condition in nested)]
    for tail in tails:
        found = sql(f"SELECT id FROM a.read_parquet('f.parquet') {tail}")
        assert found == sql(f"SELECT id FROM source {tail}"), tail
