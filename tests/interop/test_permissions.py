"""A token file's `functions=`, under every client. `ada` may call all, and `bo` little."""

import json

import anabranch
import haybarn
import pyarrow as pa
import pytest
from conftest import VgiServers, open_duckdb, shared
from protocol import call, path, ticket
from pyarrow import flight
from vgi_wire import HttpClient, VgiError

BOS = {"upper_case", "vgi_avg", "vgi_count", "echo"}
TOKENS = "ada ada-token\nbo bo-token functions=upper_case,vgi_avg,vgi_c*,echo\n"
# Each kind of function, with what `ada` gets.
CALLS = {
    "SELECT {}.multiply_by_setting(range) FROM range(7, 8)": [(7,)],
    "SELECT count(*) FROM {}.logging_generator(3)": [(3,)],
    "FROM {}.repeat_inputs(2, (SELECT 5))": [(5,), (5,)],
}
VGI_CALLS = {
    **CALLS,
    "SELECT {}.vgi_sum(range) FROM range(4)": [(6,)],
    "FROM {}.buffer_input((SELECT 5))": [(5,)],
    "FROM {}.row_sum(1, 2)": [(3,)],
    "SELECT count(*) FROM {}.versioned": [(3,)],
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    tokens = tmp_path_factory.mktemp("permissions") / "tokens"
    tokens.write_text(TOKENS)
    with VgiServers() as start:
        yield from shared(start("--token-file", tokens, binary="conformance-worker"))


def bearer(name):
    return flight.FlightCallOptions(headers=[(b"authorization", f"Bearer {name}-token".encode())])


def listed(duckdb, catalog):
    query = f"SELECT function_name FROM duckdb_functions() WHERE database_name = '{catalog}'"
    query += " AND function_type NOT LIKE '%macro'"
    return {name for (name,) in duckdb.sql(query).fetchall()}


def test_pyarrow_lists_only_what_it_may_call_and_is_refused_the_rest(server):
    scan = {"function": "logging_generator", "arguments": {"count": 3}}

    def exchange(client, options):
        writer, reader = client.do_exchange(path("null_handling"), options)
        with writer:
            writer.begin(pa.schema({"n": pa.int64()}))
            writer.done_writing()
            reader.read_all()

    ways_in = [
        exchange,
        lambda client, options: client.do_get(ticket(call=scan), options).read_all(),
        lambda client, options: client.get_schema(call(**scan), options),
        lambda client, options: client.get_flight_info(call(**scan), options),
        # How RisingWave and Databend ask for a signature.
        lambda client, options: client.get_flight_info(path("null_handling"), options),
        lambda client, options: list(client.do_action(("open", json.dumps(scan).encode()), options)),
        lambda client, options: list(client.list_flights(b'{"function": "vgi_sum"}', options)),
    ]
    with server.connect() as client:
        assert {info.descriptor.path[0].decode() for info in client.list_flights(options=bearer("bo"))} == BOS
        for way_in in ways_in:
            way_in(client, bearer("ada"))
            # pyarrow's `get_schema` raises the second.
            with pytest.raises((flight.FlightUnauthorizedError, OSError), match="permission_denied"):
                way_in(client, bearer("bo"))


def test_the_python_client_is_told_why_and_gets_no_hint_of_other_functions(server):
    texts = pa.table({"text": ["a"]})
    with anabranch.connect(server.listeners["flight"], token="bo-token") as client:
        assert client.call("upper_case", texts).read_all()["result"].to_pylist() == ["A"]
        for function, reason in [
            ("null_handling", "permission_denied"),
            ("null_handlin", "unknown_function"),
        ]:
            with pytest.raises(anabranch.Error) as refusal:
                client.call(function, texts).read_all()
            assert (refusal.value.reason, "did you mean" in refusal.value.message) == (reason, False)


def test_a_stored_execution_is_refused_once_a_restart_has_taken_its_function_away(start_server, tmp_path):
    (tmp_path / "tokens").write_text("bo bo-token functions=sum_columns")
    server = start_server("--token-file", tmp_path / "tokens")
    with anabranch.connect(server.listeners["flight"], token="bo-token") as client:
        execution = client.open("sum_columns")
        execution.run(0, pa.table({"n": [1, 2]}))

    (tmp_path / "tokens").write_text("bo bo-token functions=echo")
    server.restart()
    with server.connect() as client, pytest.raises(flight.FlightUnauthorizedError, match="permission_denied"):
        client.do_get(
            ticket(finalize={"execution_id": execution.id, "substreams": 1}), bearer("bo")
        ).read_all()


def test_duckdb_gets_a_catalog_for_each_token_over_vgi(server, duckdb, tmp_path):
    for name in ["ada", "bo"]:
        server.attach(duckdb, "http", alias=name, options=f"bearer_token '{name}-token'")
    # A setting that only the other catalog has must not get in the way.
    duckdb.sql("SET multiplier = 1")
    assert listed(duckdb, "bo") == BOS
    assert duckdb.sql("SELECT bo.upper_case('a'), bo.vgi_avg(range) FROM range(3)").fetchall() == [("A", 1)]
    assert duckdb.sql("SELECT DISTINCT database_name FROM duckdb_tables()").fetchall() == [("ada",)]
    for query, rows in VGI_CALLS.items():
        assert duckdb.sql(query.format("ada")).fetchall() == rows
        with pytest.raises(haybarn.CatalogException):
            duckdb.sql(query.format("bo")).fetchall()

    copy = f"COPY (SELECT 'a') TO '{tmp_path}/lines' (FORMAT '{{}}.example_lines_out', null_string 'NA')"
    with pytest.raises(haybarn.CatalogException):
        duckdb.sql(copy.format("bo"))
    duckdb.sql(copy.format("ada"))


def test_vgis_catalog_keeps_settings_secrets_and_tables_to_their_functions(server):
    ada, bo = (HttpClient(server.listeners["vgi-http"], token=f"{name}-token") for name in ["ada", "bo"])
    for client, is_shown in [(ada, True), (bo, False)]:
        [attached] = client.call("catalog_attach", name="example").to_pylist()
        assert (b"multiplier" in b"".join(attached["settings"]), bool(attached["secret_types"])) == (
            is_shown,
        ) * 2

    table = {"schema_path": ["main"], "name": "versioned"}
    assert (len(ada.items("catalog_table_get", **table)), bo.items("catalog_table_get", **table)) == (1, [])
    for method in ["catalog_table_scan_function_get", "catalog_table_scan_branches_get"]:
        assert ada.ask(method, **table)
        with pytest.raises(VgiError, match="unknown_table"):
            bo.ask(method, **table)


def test_airport_lists_by_token_and_what_it_has_prepared_does_not_outlast_the_permission(start_vgi, tmp_path):
    (tmp_path / "tokens").write_text("bo bo-token")
    server = start_vgi("--token-file", tmp_path / "tokens", binary="conformance-worker")
    url = server.listeners["flight"]
    with open_duckdb("httpfs", "airport") as duckdb:
        duckdb.sql(f"CREATE SECRET s (TYPE airport, auth_token 'bo-token', SCOPE '{url}')")
        duckdb.sql(f"ATTACH 'example' AS earlier (TYPE airport, LOCATION '{url}')")
        for number, (query, rows) in enumerate(CALLS.items()):
            duckdb.sql(f"PREPARE call_{number} AS {query.format('earlier')}")
            assert duckdb.sql(f"EXECUTE call_{number}").fetchall() == rows

        (tmp_path / "tokens").write_text(TOKENS)
        server.restart()
        duckdb.sql(f"ATTACH 'example' AS later (TYPE airport, LOCATION '{url}')")
        assert listed(duckdb, "later") == {"upper_case", "echo"}
        assert duckdb.sql("SELECT later.upper_case('a')").fetchall() == [("A",)]
        for number in range(len(CALLS)):
            with pytest.raises(haybarn.Error, match="permission_denied"):
                duckdb.sql(f"EXECUTE call_{number}").fetchall()


def test_a_socket_takes_no_token_and_is_not_limited(server, duckdb):
    server.attach(duckdb, "unix")
    assert duckdb.sql("SELECT a.vgi_sum(range) FROM range(4)").fetchall() == [(6,)]
