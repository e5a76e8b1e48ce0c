"""Catalogs that are declared in Python, as DuckDB and the client see them."""

import pickle
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, NamedTuple

import anabranch
import anabranch.dask
import connector_api
import dask.dataframe as dd
import haybarn
import pandas as pd
import pyarrow as pa
import pytest
from anabranch import At, AttachOptions, Predicates, Principal
from anabranch.catalog import Catalog, Column, ForeignKey, Macro, Schema, Statistics, Table, View
from conftest import VgiServers, python_flags, shared
from connector_api import CUSTOMERS, ORDERS

CONNECTOR = Path(__file__).parents[2] / "python/examples/connector.py"
TRANSPORTS = pytest.mark.parametrize("transport", ["unix", "http"])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    tokens = tmp_path_factory.mktemp("catalogs") / "tokens"
    tokens.write_text("ada ada-token\nbo bo-token\n")
    flags = [f"--python={CONNECTOR}", *python_flags("catalogs"), "--token-file", tokens]
    with VgiServers() as start:
        yield from shared(start(*flags))


@pytest.fixture
def client(server):
    with anabranch.connect(server.listeners["flight"], token="ada-token") as client:
        yield client


@pytest.fixture
def attach(server, duckdb):
    """Attaches a catalog as `c`, and gives a function from a query to its rows."""

    def attach(catalog, transport="http", user="ada", **options):
        options |= {"bearer_token": f"{user}-token"} if transport == "http" else {}
        given = "".join(f", {name} '{value}'" for name, value in options.items())
        location = server.listeners[f"vgi-{transport}"]
        duckdb.execute("DETACH DATABASE IF EXISTS c")
        duckdb.execute(f"ATTACH '{catalog}' AS c (TYPE vgi, LOCATION '{location}'{given})")
        return lambda query: duckdb.execute(query).fetchall()

    return attach


@pytest.fixture
def api():
    with connector_api.Api() as api:
        yield api


def rows(reader):
    return [tuple(row.values()) for row in reader.read_all().to_pylist()]


def orders(*regions):
    return [
        (each["id"], each["customer"], each["region"], date.fromisoformat(each["day"]), each["cents"])
        for each in ORDERS
        if each["region"] in regions
    ]


def test_the_example_is_short():
    assert len(CONNECTOR.read_text().splitlines()) < 80


@TRANSPORTS
def test_the_example_reads_only_what_a_query_needs(attach, api, transport):
    sql = attach("shop", transport, url=api.url)
    assert sql("SELECT schema, name FROM (SHOW ALL TABLES) ORDER BY name") == [
        ("crm", "customers"),
        ("sales", "eu_totals"),
        ("sales", "orders"),
    ]
    assert api.requests == []

    assert sql("FROM c.sales.orders WHERE region = 'us' ORDER BY id") == orders("us")
    assert api.requests == [("/orders", {"region": "us", "page": page}) for page in "123"]

    api.requests.clear()
    found = sql(
        "FROM c.sales.orders WHERE region IN ('eu', 'apac', 'moon') "
        "AND day > '2026-01-20' AND day <= '2026-01-25' ORDER BY id"
    )
    assert found == [each for each in orders("eu", "apac") if 20 < each[3].day <= 25]
    days = {"since": "2026-01-20", "until": "2026-01-25", "page": "1"}
    assert api.requests == [("/orders", {"region": region, **days}) for region in ["apac", "eu", "moon"]]


@pytest.mark.parametrize(("regions", "parameters"), [("?", [["eu", None, "us"]]), ("['us', 'eu', 'us']", [])])
def test_a_list_gives_the_regions_too(attach, duckdb, api, regions, parameters):
    attach("shop", url=api.url)
    found = duckdb.execute(f"FROM c.sales.orders WHERE region IN {regions} ORDER BY id", parameters)
    assert found.fetchall() == orders("eu", "us")


@TRANSPORTS
def test_the_examples_view_joins_its_other_schema(attach, api, transport):
    names, totals = {each["id"]: each["name"] for each in CUSTOMERS}, Counter()
    for _, customer, _, _, cents in orders("eu"):
        totals[names[customer]] += cents
    sql = attach("shop", transport, url=api.url)
    found = sql("SELECT name, cents FROM c.sales.eu_totals JOIN c.crm.customers ON id = customer_id")
    assert sorted(found) == sorted(totals.items())
    assert {query.get("region") for _, query in api.requests} == {"eu", None}


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("true", "requires WHERE filters on: region"),
        ("length(region) = 2", "needs a filter that compares `region`"),
        ("region > 'a'", "missing_filter.*lists the values of `region`"),
        ("region LIKE 'e%'", "missing_filter.*lists the values of `region`"),
        ("region = 'eu' OR region IS NULL", "missing_filter"),
        ("region = 'eu' OR id = 1", "filter"),
    ],
)
def test_a_query_that_does_not_list_its_regions_fails(attach, api, condition, message):
    with pytest.raises(haybarn.Error, match=message):
        attach("shop", url=api.url)(f"FROM c.sales.orders WHERE {condition}")
    assert api.requests == []


def test_the_example_takes_its_token_from_a_secret(attach, client):
    with connector_api.Api("s3cret") as api:
        sql, shop = attach("shop", url=api.url), client.catalog("shop", url=api.url)
        with pytest.raises(anabranch.Error, match="401"):
            shop.scan("customers").read_all()
        secrets = [anabranch.Secret("shop", {"token": "s3cret"})]
        assert shop.scan("customers", secrets=secrets).read_all().to_pylist() == CUSTOMERS
        sql("CREATE SECRET (TYPE shop, token 's3cret')")
        assert sql("SELECT count(*) FROM c.crm.customers") == [(len(CUSTOMERS),)]


def test_the_client_lists_and_reads_the_example(client, api):
    assert repr(client.catalogs()[1]) == "<catalog shop(url: Utf8): A shop's customers and orders.>"
    assert client.catalogs()[1].options[0].description == "The API's base URL."
    shop = pickle.loads(pickle.dumps(client.catalog("shop", url=api.url)))
    assert repr(shop).splitlines()[2:] == [
        "  view sales.eu_totals",
        "  table crm.customers(id: int64, name: string)",
    ]
    scan = shop.scan("Sales.Orders", filters=[("region", "=", "eu")])
    assert scan.schema == shop.arrow_schema("sales.orders")
    assert rows(scan) == orders("eu")
    assert rows(shop.scan("orders", filters=[("region", "in", ["us"]), ("id", "<", 5)], columns="id")) == [
        (1,),
        (4,),
    ]


@pytest.mark.parametrize(
    ("use", "reason", "message"),
    [
        (lambda shop: shop.scan("sales.orders"), "missing_filter", "`region`"),
        (lambda shop: shop.scan("orders", filters=[("region", ">", "a")]), "missing_filter", "lists"),
        (lambda shop: shop.scan("sales.order"), "unknown_table", "orders"),
        (lambda shop: shop.scan("sales.eu_totals"), "unknown_table", "is a view"),
        (lambda shop: shop.scan("eu_totals"), "unknown_table", "is a view"),
        (lambda shop: shop.scan("customers", {"n": 1}), "invalid_argument", "takes no arguments"),
        (lambda shop: shop.scan("customers", at=1), "invalid_argument", "time travel"),
        (lambda shop: shop.call("scaled", pa.table({"n": [1]})), "unknown_function", "does not list"),
    ],
)
def test_wrong_use_of_a_catalog_names_its_cause(client, api, use, reason, message):
    with pytest.raises(anabranch.Error, match=message) as raised:
        use(client.catalog("shop", url=api.url)).read_all()
    assert raised.value.reason == reason


def test_wrong_options_are_refused(client):
    for name, options, message in [
        ("shop", {}, "missing its required option 'url'"),
        ("firm", {"regin": "eu"}, "no option 'regin'"),
        ("firm", {"region": "moon"}, "must be one of"),
        ("firm", {"factor": 1.5}, "factor"),
        ("frim", {}, "unknown_catalog"),
    ]:
        with pytest.raises(anabranch.Error, match=message):
            client.catalog(name, **options)
    with pytest.raises(anabranch.Error, match="through a catalog with the option `factor`"):
        client.call("scaled", pa.table({"n": [1]})).read_all()


@TRANSPORTS
def test_duckdb_shows_all_that_is_declared(attach, transport):
    sql = attach("firm", transport)
    [(comment, tags)] = sql("SELECT comment, tags FROM duckdb_databases() WHERE database_name = 'c'")
    assert (comment, tags["owner"]) == ("A firm.", "ops")
    assert sql("SELECT comment FROM duckdb_schemas() WHERE schema_name = 'hr'") == [("People.",)]
    people = "WHERE table_name = 'people'"
    assert sql(f"SELECT comment, tags FROM duckdb_tables() {people}") == [
        ("Who works here.", {"kind": "staff"})
    ]
    assert sql(f"SELECT column_name, comment, is_nullable FROM duckdb_columns() {people}") == [
        ("id", "Their number.", False),
        ("name", "What to call them.", True),
        ("team", None, True),
        ("shout", None, True),
    ]
    assert sql(f"SELECT column_default FROM duckdb_columns() {people} AND column_name = 'name'") == [
        ("'nobody'",)
    ]
    assert sorted(
        sql(f"SELECT constraint_type, constraint_column_names FROM duckdb_constraints() {people}")
    ) == [
        ("CHECK", ["id"]),
        ("FOREIGN KEY", ["team"]),
        ("NOT NULL", ["id"]),
        ("PRIMARY KEY", ["id"]),
        ("UNIQUE", ["name", "team"]),
    ]
    assert sql("SELECT rowid, * FROM c.hr.people") == [(70, 1, "ada", 0, "ADA"), (80, 2, "bo", 2, "BO")]
    assert sql("SELECT sum(n), any_value(text) FROM c.hr.ten, c.hr.hello") == [(45, "hello")]
    assert sql("SELECT c.plus(1), c.plus(1, b := 2), (SELECT sum(n) FROM c.upto(4))") == [(11, 3, 6)]
    assert "Min: 0, Max: 2" in sql("SELECT stats(n)::TEXT FROM c.hr.teams LIMIT 1")[0][0]


@pytest.mark.parametrize("column", ["text", "again", "bytes", "label", "coded", "share", "n"])
def test_true_statistics_change_no_answer(attach, column):
    sql = attach("bounded")
    for query in [
        "FROM {t} ORDER BY {c}, text, again, n",
        "SELECT {c}, count(*) FROM {t} GROUP BY ALL ORDER BY ALL",
        "SELECT n FROM {t} WHERE {c} = (SELECT max({c}) FROM c.plain) ORDER BY n",
        "SELECT a.n, b.n FROM {t} a JOIN {t} b USING ({c}) ORDER BY ALL",
    ]:
        assert sql(query.format(t="c.known", c=column)) == sql(query.format(t="c.plain", c=column)) != []


def test_the_end_of_the_day_is_not_taken_for_its_start(attach):
    assert attach("bounded")("SELECT hour(start) FROM c.shifts WHERE start < '24:00'") == [(9,), (23,)]


def test_the_client_lists_all_that_is_declared(client):
    firm = client.catalog("firm")
    main, hr = firm.schemas
    assert (firm.info.tags, hr.comment, hr.tags) == ({"owner": "ops"}, "People.", {"tier": "1"})
    assert [each.default for each in firm.info.options][:2] == ["eu", "1"]
    assert hr.functions == {"times": "scaled", "say": "say"}
    assert main.views == (
        View("three", "SELECT scaled(n) AS n FROM sequence(3)", column_comments={"n": "Scaled."}),
    )
    assert main.macros == (
        Macro("plus", ["a", "b"], "a + b", defaults={"b": 10}, comment="Adds."),
        Macro("upto", "count", "FROM sequence(count)", is_table=True),
    )
    assert firm.table("people") == Table(
        "people",
        comment="Who works here.",
        tags={"kind": "staff"},
        columns=[
            Column("key", pa.int64(), row_id=True),
            Column("id", pa.int64(), nullable=False, comment="Their number."),
            Column("name", pa.string(), comment="What to call them.", default="'nobody'"),
            Column("team", pa.int64()),
            Column("shout", pa.string(), generated="upper(name)"),
        ],
        primary_key="id",
        unique=[("name", "team")],
        checks="id > 0",
        foreign_keys=[ForeignKey("hr", "teams", {"team": "n"})],
    )
    assert (firm.table("teams").estimated_rows, firm.table("shelves").requires) == (3, (("shelf", "n"),))
    assert firm.scan("people").schema == firm.arrow_schema("people")
    with pytest.raises(LookupError, match="no table 'three'"):
        firm.table("three")
    with pytest.raises(ValueError, match="read it with scan"):
        firm.open("people")


@TRANSPORTS
def test_functions_read_the_options_in_duckdb(attach, transport):
    user = "ada" if transport == "http" else ""
    assert attach("firm", transport)("FROM c.seen") == [
        (f"{user}: Options(region='eu', factor=1, since=None, labels=['a'])",)
    ]
    sql = attach("firm", transport, region="us", factor=3, since="2026-01-02", labels="[x, y]")
    assert sql("FROM c.seen") == [
        (f"{user}: Options(region='us', factor=3, since=datetime.date(2026, 1, 2), labels=['x', 'y'])",)
    ]
    assert sql("SELECT c.hr.times(2), c.greeting('hi')") == [(6, f"hi, {user}")]
    assert sql("FROM c.three ORDER BY n") == [(0,), (3,), (6,)]
    assert sql("FROM c.repeated(7)") == [(7,)] * 3
    assert sql("FROM c.shifted((SELECT 1::BIGINT))") == [(4,)]
    assert sql("SELECT c.scaled_sum(range) FROM range(4)") == [(18,)]
    assert sql("FROM c.counted((FROM range(4)))") == [(f"4 in us for {user}",)]


def test_functions_read_the_options_in_every_kind_of_call(client):
    firm, table = client.catalog("firm", factor=3), pa.table({"n": [1, 2]})
    assert rows(firm.call("hr.times", table, keep=True)) == [(1, 3), (2, 6)]
    assert rows(firm.scan("hr.say", ["a"])) == [("a",)]
    assert firm.fan_out("counted", table)[0].to_pylist() == ["2 in eu for ada"]
    with firm.open("scaled_sum") as execution:
        client.attach(execution.id).run(0, table)
        assert execution.finalize(1)[0].to_pylist() == [9]
    frame = dd.from_pandas(pd.DataFrame({"n": range(4)}), npartitions=2)
    assert anabranch.dask.map(firm, "hr.times", frame).compute()["result"].tolist() == [0, 3, 6, 9]
    assert anabranch.dask.reduce(firm, "scaled_sum", frame)[0].to_pylist() == [18]


def test_a_job_keeps_the_answers_of_other_options_apart(client):
    for factor in [2, 5, 2]:
        reader = client.catalog("firm", factor=factor).call("scaled", pa.table({"n": [1]}), job="scaling")
        assert rows(reader) == [(factor,)]
    assert reader.counts.reused == 1


def test_a_table_travels_in_time(attach, client):
    sql, firm = attach("firm"), client.catalog("firm")
    assert sql("FROM c.history") == rows(firm.scan("history")) == [(2, None)]
    assert sql("FROM c.history AT (VERSION => 1)") == rows(firm.scan("history", at=1)) == [(1,)]
    then = [(2, "TIMESTAMP 2026-01-02 03:04:05")]
    assert sql("FROM c.history AT (TIMESTAMP => TIMESTAMP '2026-01-02 03:04:05')") == then
    assert rows(firm.scan("history", at=datetime(2026, 1, 2, 3, 4, 5))) == then
    assert rows(client.scan("history", at=At("tag", "v1"))) == [(2, "TAG v1")]
    with pytest.raises(haybarn.Error, match="does not support time travel"):
        sql("FROM c.hr.people AT (VERSION => 1)")
    with pytest.raises(TypeError, match="`at` is a version's number"):
        firm.scan("history", at="1")


DAY, MOMENT, PRICE = date(2026, 1, 2), datetime(2026, 1, 2, 3), Decimal("1.25")


@pytest.mark.parametrize(
    ("filters", "count", "told"),
    [
        (None, 4, {}),
        ([("n", "in", [3, 9, 1, 3]), ("n", "<", 9)], 2, {"n": ([1, 3], (1, 9))}),
        ([("n", ">", 1), ("n", "<=", 3)], 2, {"n": ([2, 3], (1, 3))}),
        ([("n", ">=", 0), ("n", "<=", 1024)], 3, {"n": (None, (0, 1024))}),
        ([[("n", ">=", 2), ("n", "<=", 3)], [("n", "is", None)]], 3, {}),
        ([[("n", "=", 3)], [("n", "=", 1)]], 2, {"n": ([1, 3], (1, 3))}),
        ([("n", ">", 1)], 2, {"n": (None, (1, None))}),
        ([[("n", ">", 2)], [("n", "is", None)]], 2, {}),
        ([[("n", "=", 2)], [("word", "=", "b")]], 4, {}),
        ([("n", "!=", 2)], 2, {}),
        ([("x", "<", float("nan"))], 4, {}),
        ([("word", "starts_with", "b")], 4, {"word": (None, ("b", "c"))}),
        ([("day", "=", DAY)], 4, {"day": ([DAY], (DAY, DAY))}),
        ([("day", "<", pa.scalar(2**30, pa.date32()))], 4, {}),
        ([("moment", "<=", MOMENT)], 4, {"moment": (None, (None, MOMENT))}),
        ([("price", "=", PRICE)], 4, {"price": ([PRICE], (PRICE, PRICE))}),
    ],
)
def test_predicates_are_python_values_that_never_leave_a_row_out(client, filters, count, told):
    assert (
        rows(client.catalog("firm").scan("typed", filters=filters, columns="told")) == [(repr(told),)] * count
    )


@TRANSPORTS
def test_a_plan_and_its_pieces_both_see_the_filters(attach, transport):
    sql = attach("firm", transport)
    assert sql("FROM c.shelves WHERE shelf IN (9, 1) AND n > 3 ORDER BY ALL") == [(1, 4), (9, 4)]
    assert sql("FROM c.shelves WHERE n = 2 ORDER BY ALL") == [(shelf, 2) for shelf in range(4)]


def test_a_long_list_of_keys_reaches_a_scan(attach):
    keys = ", ".join(map(str, [2, 3, *range(5, 40_000, 2)]))
    assert attach("firm")(f"SELECT n FROM c.typed WHERE n IN ({keys})") == [(2,), (3,)]


@TRANSPORTS
def test_a_scan_whose_worker_is_killed_goes_on_with_the_same_filters(attach, tmp_path, transport):
    mark = tmp_path / "runs"
    found = attach("anabranch", transport)(f"FROM c.dying('{mark}') WHERE shelf IN (2, 1) AND n >= 10")
    assert found == [(shelf, n) for shelf in [1, 2] for n in range(10, 20_000)]
    assert mark.read_text().splitlines() == ["[1, 2] 10 None"] * 2


@TRANSPORTS
def test_filters_that_tighten_do_not_change_what_a_scan_sees(attach, tmp_path, transport):
    mark = tmp_path / "runs"
    query = f"SELECT n FROM c.dying('{mark}') WHERE shelf IN (2, 1) AND n >= 10 ORDER BY n LIMIT 3"
    assert attach("anabranch", transport)(query) == [(10,), (10,), (11,)]
    assert mark.read_text().splitlines() == ["[1, 2] 10 None"] * 2


@pytest.mark.parametrize("user", ["ada", "bo"])
def test_a_catalog_is_computed_for_each_principal(attach, server, user):
    sql = attach("tenants", user=user, plan=f"{user} plus")
    assert sql("SELECT schema, name FROM (SHOW ALL TABLES) ORDER BY name") == [(user, "loud"), (user, "plan")]
    assert sql(f"FROM c.{user}.loud") == [(f"{user} plus".upper(),)]
    with anabranch.connect(server.listeners["flight"], token=f"{user}-token") as client:
        tenants = client.catalog("tenants", plan="free")
        assert [each.name for each in tenants.schemas] == ["main", user]
        assert rows(tenants.scan("plan")) == [("free",)]
        assert rows(tenants.call("greeting", pa.table({"text": ["hi"]}))) == [(f"hi, {user}",)]


def test_on_attach_refuses_with_its_message(attach, client):
    with pytest.raises(haybarn.Error, match="PermissionError: bo has not paid"):
        attach("tenants", user="bo", plan="unpaid")
    for plan, message in [
        ("unpaid", "PermissionError: ada has not paid"),
        ("wrong", "must give schemas, and gave a Table"),
        ("unknown", 'table "lost".*sequense'),
    ]:
        with pytest.raises(anabranch.Error, match=message):
            client.catalog("tenants", plan=plan)


def test_on_attach_has_the_deadline_and_its_worker_is_replaced():
    source = Path(__file__).parent / "udfs/catalogs.py"
    with anabranch.start(source, call_deadline=1, python_workers=1) as client:
        with pytest.raises(anabranch.Error, match="deadline_exceeded"):
            client.catalog("tenants", plan="slow")
        assert rows(client.scan("say", ["back"])) == [("back",)]
        assert rows(client.catalog("tenants", plan="free").scan("plan")) == [("free",)]


def test_a_table_that_has_changed_since_its_listing_is_refused(client, tmp_path):
    def attached(column):
        (tmp_path / "shape").write_text(column)
        return client.catalog("tenants", plan="free", shape=str(tmp_path / "shape"))

    old, new = attached("old"), attached("new")
    assert rows(new.scan("shaped")) == [(0,)]
    with pytest.raises(anabranch.Error, match="schema_changed"):
        old.scan("shaped").read_all()


class Row(NamedTuple):
    n: int


def test_a_catalog_that_no_file_defines_is_shipped():
    @dataclass
    class Size:
        rows: int = 2

    local = Catalog("local", options=Size)

    @local.table("main", name="numbers")
    def read(size: AttachOptions[Size], where: Predicates) -> Iterator[Row]:
        yield from map(Row, where.values("n", range(size.rows)))

    @local.on_attach
    def more(size, principal):
        return Schema("more", tables=[Table(f"first_{size.rows}", read)])

    assert list(read(Size(), Predicates(values={"n": [7]}))) == [(7,)]
    with anabranch.start(local) as client:
        assert rows(client.catalog("local").scan("numbers")) == [(0,), (1,)]
        assert rows(client.catalog("local", rows=3).scan("more.first_3")) == [(0,), (1,), (2,)]


@anabranch.table
def upto(count: int) -> Iterator[Row]:
    yield from map(Row, range(count))


@anabranch.scalar
def same(n: int) -> int:
    return n


@dataclass
class Leaky:
    key: Annotated[anabranch.Secret, anabranch.SecretType("http")]


@dataclass
class Vague:
    items: set[int]


def add(table):
    Catalog("c").add(Schema("main", tables=[table]))


def refined(*columns):
    add(Table("t", upto, {"count": 1}, columns=columns))


def spoofable(user: Principal) -> str: ...
def filtering(n: int, *, where: Predicates) -> int: ...
def timeless(at: At) -> Row: ...
def untyped(options: AttachOptions[dict]) -> Row: ...


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: Catalog("c", options=dict), "fields of a dataclass"),
        (lambda: Catalog("c", options=Leaky), "SQL can read the option 'key'"),
        (lambda: Catalog("c", options=Vague), "'items'.*use a list"),
        (lambda: Catalog("c", tags={"a": 1}), "Catalog 'c': `tags` must be a dict of texts"),
        (lambda: Catalog("c").add(View("v", "SELECT 1")), "`add` takes a Schema"),
        (lambda: Catalog("c").table(upto), "takes the name of a schema"),
        (lambda: Catalog("c").table("main")(same), "'same' is no table function"),
        (lambda: Catalog("c").table("main", require="n")(upto), "require"),
        (lambda: Catalog("c").on_attach(lambda: None), "of the options and the principal"),
        (lambda: Catalog("c").add(Schema("main", functions=[len])), "needs a decorator"),
        (lambda: Schema("s", tables=[View("v", "SELECT 1")]), "`tables` must be a list of Table"),
        (lambda: Table("t", "f", requires=[["a", 1]]), "`requires` must be a list of names"),
        (lambda: Table("t", "f", estimated_rows=-1), "whole number"),
        (lambda: Macro("m", ["a", "b"], "a", defaults={"a": 1}), "for the last of the parameters"),
        (lambda: add(Table("t", upto)), "needs the argument 'count'"),
        (lambda: add(Table("t", upto, {"cont": 1})), "no constant 'cont'"),
        (lambda: add(Table("t", "sequence", columns=[Column("n")])), "'n' needs a type"),
        (lambda: refined(Column("m")), "gives no column 'm'"),
        (lambda: refined(Column("n", str)), "gives the column 'n' as int64"),
        (lambda: refined(Column("n", generated="1")), "must leave it out"),
        (lambda: refined(Column("n", statistics=Statistics(0, 1))), "unchanging=True"),
        (lambda: anabranch.scalar(spoofable), "'user' is no column"),
        (lambda: anabranch.scalar(filtering), "only a table function can take 'where'"),
        (lambda: anabranch.table(timeless), re.escape("At | None")),
        (lambda: anabranch.table(untyped), "fields of a dataclass"),
    ],
)
def test_a_wrong_declaration_names_its_cause(declare, message):
    with pytest.raises(TypeError, match=message):
        declare()


def test_the_server_refuses_a_catalog_that_cannot_work():
    wrong = Catalog("wrong")
    wrong.add(Schema("main", tables=[Table("t", upto, {"count": 1}, requires="m")]))
    with pytest.raises(anabranch.Error, match='table "t": it requires a filter on `m`'):
        anabranch.start(wrong)


def test_the_client_reads_catalogs_that_are_declared_in_rust(conformance_server):
    with anabranch.connect(conformance_server.listeners["flight"]) as client:
        listed = {each.name: each for each in client.catalogs()}
        assert [(each.name, each.default) for each in listed["attach_options_required"].options] == [
            ("api_key", None),
            ("region", "us-east-1"),
        ]
        example = client.catalog("example")
        assert rows(example.scan("data.rff_simple", filters=[("a", "=", 2)])) == [(2, 20)]
        assert rows(example.scan("versioned_data", at=1)) == [(1,), (2,), (3,)]
        assert example.scan("versioned_data", at=datetime(2021, 6, 1)).read_all().num_rows == 5
        assert example.arrow_schema("generated_sequence").names == ["n"]
        assert rows(example.scan("sequence", [2])) == [(0,), (1,)]
        given = {"opt_int8": 5, "opt_date": DAY, "opt_list": [4], "opt_struct": {"a": 2, "b": "y"}}
        [echoed] = (
            client.catalog("attach_options", **given).scan("echo_attach_options").read_all().to_pylist()
        )
        assert echoed.items() >= {**given, "opt_string": "hello"}.items()


def test_a_plain_call_has_no_key_that_an_older_server_would_refuse(client):
    assert not {"at", "attach", "table"} & client._scan_request("sequence", [1], {}).call.keys()
