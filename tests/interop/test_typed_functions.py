"""The functions of the example `typed`, from DuckDB and pyarrow, against DuckDB's own SQL."""

from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import anabranch
import haybarn
import pyarrow as pa
import pytest
from conftest import VgiServers, open_duckdb, shared

SALES = """
    SELECT n,
        CASE WHEN n % 11 > 0 THEN make_timestamp(n * 987654321987 - 2e15::BIGINT) END AS local,
        local::TIMESTAMPTZ AS sold,
        CASE WHEN n % 13 > 0 THEN ((n - 2500) * 0.37)::DECIMAL(9, 2) END AS price,
        CASE WHEN n % 17 > 0 THEN range(n % 5) END AS counts,
        CASE WHEN n % 19 > 0 THEN {'days': (n % 90)::INT, 'fee': nullif(n % 3, 0) * 1.25} END AS terms
    FROM range(5000) t(n)
"""
INVOICE = """
    CASE WHEN sold IS NOT NULL AND price IS NOT NULL AND counts IS NOT NULL AND terms IS NOT NULL THEN {
        'due': (local + to_days(terms.days))::TIMESTAMPTZ,
        'total': (price * coalesce(list_sum(counts), 0)::INT + coalesce(terms.fee, 0))::DECIMAL(18, 2)
    } END
"""
# A call, and the same in SQL.
SCALARS = {
    "a.invoice(sold, price, counts, terms)": INVOICE,
    "a.later(local, to_days(n::INT) + to_microseconds(n))": "local + to_days(n::INT) + to_microseconds(n)",
    "a.between(local, TIMESTAMP '2000-01-01')": "TIMESTAMP '2000-01-01' - local",
    "a.reversed([n, NULL, counts[2]])": "[counts[2], NULL, n]",
    "a.json_list(counts)": "counts::TEXT::JSON",
    "a.uuid_of(n)": "printf('%032x', n)::UUID",
    "a.spell(n::SMALLINT)": "n::TEXT",
    "a.spell(n / 4)": "(n / 4)::TEXT",
}


@pytest.fixture(scope="module")
def typed():
    with VgiServers() as start:
        yield from shared(start(binary="examples/typed"))


@pytest.fixture(params=["vgi", "airport"])
def extension(request):
    return request.param


@pytest.fixture
def database(typed, extension):
    with open_duckdb("httpfs", extension, threads=2) as database:
        database.sql("SET TimeZone = 'UTC'")
        if extension == "vgi":
            typed.attach(database)
        else:
            database.sql(f"ATTACH 'anabranch' AS a (TYPE airport, LOCATION '{typed.listeners['flight']}')")
        database.sql(f"CREATE TABLE sales AS {SALES}")
        yield database


@pytest.fixture
def client(typed):
    with anabranch.connect(typed.listeners["flight"]) as client:
        yield client


def assert_same(database, call, expected):
    found = f"SELECT {call} AS found, {expected} AS expected FROM sales"
    summary = "count(*) FILTER (found IS DISTINCT FROM expected), count(found) > 3000"
    types = "any_value(typeof(found)), any_value(typeof(expected))"
    wrong, has_values, kind, wanted = database.sql(f"SELECT {summary}, {types} FROM ({found})").fetchone()
    assert (wrong, has_values, kind) == (0, True, wanted), call


@pytest.mark.parametrize("setting", ["arrow_lossless_conversion = false", "arrow_lossless_conversion = true"])
def test_scalars_give_the_values_and_types_of_sql(database, setting):
    database.sql(f"SET {setting}")
    for call, expected in SCALARS.items():
        assert_same(database, call, expected)


def test_other_layouts_and_zones_change_nothing(database):
    database.sql(f"CREATE TABLE expected AS SELECT n, {INVOICE} AS invoice FROM sales")
    database.sql("SET TimeZone = 'Asia/Kathmandu'; SET arrow_output_version = '1.5'")
    database.sql("SET arrow_output_list_view = true; SET arrow_large_buffer_size = true")
    call = "a.invoice(sold, price, counts, terms)"
    assert_same(database, call, "(SELECT invoice FROM expected e WHERE e.n = sales.n)")


def test_what_would_change_is_an_error(database):
    sold, terms = "TIMESTAMPTZ '2024-01-01'", "{'days': 1, 'fee': 0.5}"
    for call, message in {
        "a.later(TIMESTAMP '2024-01-01', INTERVAL 1 MONTH)": "a month has no fixed length",
        "a.later(TIMESTAMP 'infinity', INTERVAL 1 DAY)": "infinite or out of range",
        f"a.invoice({sold}, 1.00, [1, NULL], {terms})": "an item of a list is NULL",
        f"a.invoice({sold}, 9999999999999999.99, [2], {terms})": "too many digits",
        "a.spell(true)": "fails is_signed_integer.*fails is_floating",
    }.items():
        with pytest.raises(haybarn.Error, match=message):
            database.sql(f"SELECT {call}").fetchall()


def test_a_finer_argument_is_refused_unless_duckdb_has_cast_it(database, extension):
    for call, cast in {
        "a.invoice(TIMESTAMPTZ '2024-01-01', 1.005, [1], {'days': 1, 'fee': 0.0}).total": Decimal("1.01"),
        "a.later('2024-01-01 00:00:00.000000999'::TIMESTAMP_NS, INTERVAL 0 DAY)": datetime(2024, 1, 1),
    }.items():
        if extension == "vgi":
            # The manual warns of this. The server never sees the other digits.
            assert database.sql(f"SELECT {call}").fetchall() == [(cast,)]
        else:
            with pytest.raises(haybarn.Error, match="cannot be held exactly"):
                database.sql(f"SELECT {call}").fetchall()


@pytest.mark.parametrize("extension", ["vgi"])
def test_an_iterator_is_a_lateral_join(database):
    found = "SELECT n, number, date FROM sales, a.days(local::DATE, (n % 4)::UINTEGER)"
    expected = "SELECT n, i + 1, local::DATE + i::INT FROM sales, range(n % 4) r(i) WHERE local IS NOT NULL"
    rows = database.sql(f"{found} ORDER BY ALL").fetchall()
    assert len(rows) > 5000
    assert rows == database.sql(f"{expected} ORDER BY ALL").fetchall()


def test_overloads_that_return_different_types(database, extension):
    if extension == "vgi":
        assert_same(database, "a.widen(n::SMALLINT)", "n")
        assert_same(database, "a.widen(n::FLOAT / 4)", "n / 4")
    else:
        with pytest.raises(haybarn.CatalogException, match="widen does not exist"):
            database.sql("SELECT a.widen(1)")


@pytest.mark.parametrize("extension", ["vgi"])
def test_duckdb_lists_the_real_types(database):
    listed = "SELECT parameter_types, return_type FROM duckdb_functions() WHERE function_name = ?"
    moment, money = "TIMESTAMP WITH TIME ZONE", "DECIMAL(18,2)"
    assert database.execute(listed, ["invoice"]).fetchall() == [
        (
            [moment, money, "BIGINT[]", f'STRUCT("days" INTEGER, fee {money})'],
            f"STRUCT(due {moment}, total {money})",
        )
    ]
    assert database.execute(listed, ["uuid_of"]).fetchall() == [(["BIGINT"], "UUID")]
    assert database.execute(listed, ["spell"]).fetchall() == [(["ANY"], "VARCHAR")]


def test_flight_lists_the_real_types(client):
    [invoice] = client.functions("invoice")
    assert [each.type for each in invoice.parameters] == [
        'Timestamp(µs, "UTC")',
        "Decimal128(18, 2)",
        "List(Int64)",
        'Struct("days": Int32, "fee": Decimal128(18, 2))',
    ]


def test_pyarrow_may_spell_each_type_its_own_way(client):
    with open_duckdb() as database:
        database.sql("SET TimeZone = 'UTC'")
        sales = database.sql(f"SELECT sold, price, counts, terms, {INVOICE} AS invoice FROM ({SALES})")
        sales = sales.to_arrow_table()
    spelled = {
        "sold": pa.timestamp("ns", "Asia/Tokyo"),
        "price": pa.decimal256(50, 20),
        "counts": pa.large_list(pa.int8()),
        "terms": pa.struct({"fee": pa.decimal64(9, 3), "days": pa.uint8()}),
    }
    data = pa.table({name: sales[name].cast(kind) for name, kind in spelled.items()})
    assert client.call("invoice", data).read_all()["result"] == sales["invoice"]


def test_pyarrow_is_told_which_row_would_be_rounded(client):
    sold, terms = datetime(2024, 1, 1, tzinfo=UTC), {"days": 0, "fee": None}
    prices = [Decimal("1.500"), Decimal("1.005")]
    data = pa.table({"sold": [sold] * 2, "price": prices, "counts": [[2]] * 2, "terms": [terms] * 2})
    good, bad = client.call("invoice", data, on_error="column").read_all().to_pylist()
    assert good == {"result": {"due": sold, "total": Decimal(3)}, "error": None}
    assert bad["result"] is None
    assert "cannot be held exactly as Decimal128(18, 2)" in bad["error"]


def test_pyarrow_gets_extension_types_and_overloads(client):
    def call(function, column):
        result = client.call(function, pa.table({"x": column})).read_all()["result"]
        return result.type, result.to_pylist()

    assert call("uuid_of", [255, None]) == (pa.uuid(), [UUID(int=255), None])
    assert call("json_list", [[1, 2]]) == (pa.json_(), ["[1, 2]"])
    assert call("widen", pa.array([1], pa.int8())) == (pa.int64(), [1])
    assert call("widen", pa.array([1.5], pa.float32())) == (pa.float64(), [1.5])
