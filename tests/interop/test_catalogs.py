"""The conformance worker's catalogs, in DuckDB over VGI and Airport, in pyarrow, and on the command line."""

import json
import subprocess

import haybarn
import pytest
from conftest import BINARY, open_duckdb
from protocol import encode
from pyarrow import flight

EMPLOYEES = [(1, "Alice"), (2, "Bob"), (3, "Carol"), (4, "Dave"), (5, "Eve")]
ON_VGI = pytest.mark.parametrize("way", ["unix", "http"])


@pytest.fixture(params=["unix", "http", "airport"])
def way(request):
    return request.param


@pytest.fixture
def attach(conformance_server, way):
    with open_duckdb("httpfs", "airport" if way == "airport" else "vgi") as database:

        def attach(catalog="example", alias="x", options=""):
            kind, listener = ("airport", "flight") if way == "airport" else ("vgi", f"vgi-{way}")
            location = conformance_server.listeners[listener]
            database.execute(f"ATTACH '{catalog}' AS {alias} (TYPE {kind}, LOCATION '{location}' {options})")
            return lambda query: database.execute(query).fetchall()

        yield attach


@pytest.fixture
def sql(attach):
    return attach()


def test_tables_are_listed_with_their_comments_and_defaults(sql):
    assert sql("SELECT schema_name, comment FROM duckdb_tables() WHERE table_name = 'products'") == [
        ("data", "What is for sale.")
    ]
    columns = "SELECT column_name, data_type, column_default, comment FROM duckdb_columns()"
    assert sql(f"{columns} WHERE table_name = 'products'") == [
        ("id", "BIGINT", None, "Its key."),
        ("name", "VARCHAR", "'unknown'", "What it is called."),
        ("quantity", "BIGINT", "0", None),
        ("price", "DOUBLE", "9.99", "In dollars."),
    ]


def test_tables_are_read_with_projections_filters_and_joins(sql):
    assert sql("SELECT id, name FROM x.data.employees") == EMPLOYEES
    assert sql("SELECT name, id, name FROM x.DATA.Employees WHERE id > 4") == [("Eve", 5, "Eve")]
    assert sql("SELECT count(*), sum(n) FROM x.data.large_sequence WHERE n >= 999990") == [(10, 9999945)]
    assert sql("SELECT count(*) FROM x.data.funny_numbers") == [(123456,)]
    joined = "x.data.employees e JOIN x.data.departments d ON d.id = e.department_id"
    assert sql(f"SELECT e.name FROM {joined} WHERE d.name = 'Sales' ORDER BY 1") == [("Carol",), ("Dave",)]


def test_a_function_of_one_name_is_its_own_in_each_schema_and_catalog(attach):
    for twin in "ab":
        attach(f"twin_{twin}", twin)
    places = ["x.main.test_same_name_bind", "x.data.test_same_name_bind"]
    places += ["a.test_same_name_catalog", "b.test_same_name_catalog"]
    sql = attach()
    assert sql("SELECT " + ", ".join(f"{each}(1)" for each in places)) == [
        ("main:1", "data:1", "twin_a:1", "twin_b:1")
    ]
    with pytest.raises(haybarn.Error, match="sequence"):
        sql("FROM a.sequence(1)")


@pytest.mark.parametrize("condition", ["a % 2 = 1", "a IS NOT NULL", "a <> 2", "a = 1 OR b = 30", "b = 10"])
def test_a_filter_that_only_mentions_a_required_column_is_refused(sql, condition):
    with pytest.raises(haybarn.Error, match=r"missing_filter|requires WHERE filters"):
        sql(f"FROM x.data.rff_simple WHERE {condition}")


@pytest.mark.parametrize(
    ("condition", "expected"),
    [("a = 2", [2]), ("a IN (1, 3, 9)", [1, 3]), ("a BETWEEN 2 AND 5", [2, 3]), ("a = 1 OR a = 3", [1, 3])],
)
def test_a_filter_that_compares_it_is_enough(sql, condition, expected):
    assert sql(f"SELECT a, b FROM x.data.rff_simple WHERE {condition}") == [(a, 10 * a) for a in expected]


def test_a_table_travels_in_time(sql):
    assert sql("SELECT count(*), max(seen_version) FROM x.data.tt_pushdown_cols AT (VERSION => 1)") == [
        (5, 1)
    ]
    for version in ["1", "''"]:
        with pytest.raises(haybarn.Error, match="does not support time travel"):
            sql(f"FROM x.data.employees AT (VERSION => {version})")
    assert sql("SELECT score FROM x.data.versioned_data AT (VERSION => 2) WHERE id = 2") == [(20.0,)]


@pytest.mark.parametrize(
    "statement",
    [
        "INSERT INTO x.data.employees VALUES (9, 'a', 'b', 1)",
        "UPDATE x.data.rowid_first SET name = 'a'",
        "DELETE FROM x.data.rowid_first",
        "CREATE TABLE x.data.t (n INTEGER)",
        "DROP TABLE x.data.employees",
        "CREATE SCHEMA x.other",
    ],
)
def test_a_change_is_refused(sql, statement):
    # Airport itself refuses to update or delete without a row id.
    with pytest.raises(haybarn.Error, match=r"(?i)read-only|does not support|rowid"):
        sql(statement)
    assert sql("SELECT id, name FROM x.data.employees") == EMPLOYEES


@ON_VGI
def test_constraints_generated_columns_and_row_ids_are_shown(sql):
    constraints = "SELECT constraint_text FROM duckdb_constraints() WHERE constraint_type <> 'NOT NULL'"
    assert sorted(sql(f"{constraints} AND table_name IN ('employees', 'departments')")) == [
        ("CHECK((budget >= 0))",),
        ("FOREIGN KEY (department_id) REFERENCES data.departments(id)",),
        ("PRIMARY KEY(id)",),
        ("PRIMARY KEY(id)",),
        ('UNIQUE("name")',),
        ("UNIQUE(email)",),
    ]
    assert sql("SELECT label, n FROM x.data.generated_sequence WHERE doubled = 6") == [("item_3", 3)]
    assert sql("SELECT rowid, * FROM x.data.rowid_middle WHERE rowid = 7") == [(7, "item_7", "val_7")]


@ON_VGI
def test_views_and_macros_run_under_any_alias(attach):
    sql = attach(alias='"my db"')
    assert sql(
        'SELECT sum(value), (SELECT count(*) FROM "my db".even_numbers) FROM "my db".data.small_numbers'
    ) == [(45, 50)]
    assert sql('SELECT "my db".vgi_clamp(range * 60, lo := 5) FROM "my db".vgi_range_table(3)') == [
        (5,),
        (60,),
        (100,),
    ]


@ON_VGI
@pytest.mark.parametrize("empty", ["x.data.departments WHERE id > 10", "x.sequence(10) WHERE n > 9"])
def test_statistics_spare_a_scan(sql, empty):
    assert "EMPTY_RESULT" in sql(f"EXPLAIN FROM {empty}")[0][1]


@ON_VGI
def test_each_attach_keeps_its_own_options(attach):
    attach("attach_options", "plain")
    sql = attach("attach_options", "given", ", OPT_INT32 7, opt_list [4], opt_date '2030-01-02'")
    shown = "SELECT opt_int32, opt_list, opt_date::TEXT, opt_string FROM {}.echo_attach_options()"
    assert sql(shown.format("given")) == [(7, [4], "2030-01-02", "hello")]
    assert sql(shown.format("plain")) == [(-32, [1, 2, 3], "2026-01-02", "hello")]
    with pytest.raises(haybarn.Error, match="no data_version_spec"):
        attach("attach_options", "old", ", data_version_spec '1'")


def test_options_have_their_defaults_unless_one_is_required(attach):
    assert attach("attach_options")("SELECT opt_int64 FROM x.echo_attach_options()") == [(-64,)]
    with pytest.raises(haybarn.Error, match="required option 'api_key'"):
        attach("attach_options_required", "y")("FROM y.echo_attach_options()")


@ON_VGI
def test_a_table_gets_the_secret_that_its_function_declares(sql):
    assert sql("FROM x.data.secret_demo_table") == []
    sql("CREATE SECRET s (TYPE vgi_example, api_key 'k')")
    assert sql("SELECT key, value FROM x.data.secret_demo_table") == [("api_key", "k")]


def test_flight_lists_tables_with_descriptors_that_read_them(conformance_server):
    with conformance_server.connect() as client:

        def read(descriptor):
            endpoints = client.get_flight_info(descriptor).endpoints
            return [row for each in endpoints for row in client.do_get(each.ticket).read_all().to_pylist()]

        infos = {
            json.loads(it.app_metadata)["name"]: it for it in client.list_flights(encode({"tables": {}}))
        }
        assert infos["generated_sequence"].schema.names == ["n"]
        assert json.loads(infos["rff_or"].app_metadata)["required_filters"] == [{"names": ["a", "b"]}]
        for descriptor in [
            infos["employees"].descriptor,
            flight.FlightDescriptor.for_path("example", "data", "employees"),
        ]:
            assert [(row["id"], row["name"]) for row in read(descriptor)] == EMPLOYEES
        with pytest.raises(ValueError, match="missing_filter"):
            read(infos["rff_or"].descriptor)
        assert all("kind" in json.loads(each.app_metadata) for each in client.list_flights())


def functions(*arguments):
    done = subprocess.run(
        [BINARY.parent / "conformance-worker", "functions", *arguments], capture_output=True
    )
    return [" ".join(line.split()) for line in (done.stdout + done.stderr).decode().splitlines()]


@pytest.mark.parametrize(
    ("arguments", "lines"),
    [
        ("", ["CATALOG OPTIONS DESCRIPTION", "example What the suite asks for.", "twin_b"]),
        (
            "example",
            [
                "data.products What is for sale.",
                "data.small_numbers",
                "main.vgi_clamp(val, lo := 0, hi := 100)",
            ],
        ),
        (
            "example.data.employees",
            ["id Int64, not null", "foreign key department_id to data.departments (id)"],
        ),
        ("example.data.rff_or", ["needs a filter on a or b"]),
        ("example.main.first_ten", ["SELECT * FROM sequence(10)", "n The number."]),
        ("attach_options_required --option api_key=k", ["region Utf8, default 'us-east-1'"]),
        ("example.data.other", ['error: there is no table or view "other" there']),
    ],
)
def test_the_command_line_explains_catalogs(arguments, lines):
    assert set(lines) <= set(functions(*arguments.split()))
