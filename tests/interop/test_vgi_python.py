"""vgi-python's own client, which speaks protocol 2.2."""

import os
from urllib.parse import urlsplit

import pyarrow as pa
import pytest
from vgi.arguments import Arguments
from vgi.catalog import SchemaObjectType
from vgi.client import Client, ClientError
from vgi_wire import numbers


@pytest.fixture(params=["tcp", "http"])
def client(request, conformance_server, monkeypatch):
    # The client opens no more substreams than it has processors.
    monkeypatch.setattr(os, "cpu_count", lambda: 4)
    with connect(conformance_server, request.param) as client:
        yield client


def connect(server, transport):
    url = server.listeners[f"vgi-{transport}"]
    address = urlsplit(url)
    return Client.from_tcp(address.hostname, address.port) if transport == "tcp" else Client.from_http(url)


def target(function, *positional, **named):
    named = {name: pa.scalar(value) for name, value in named.items()}
    arguments = Arguments(positional=tuple(map(pa.scalar, positional)), named=named)
    return {"function_name": function, "schema_path": ["main"], "arguments": arguments}


def column(batches, name):
    return [value for batch in batches for value in batch[name].to_pylist()]


def transform(client, batch, function, **named):
    """The batches that answer one batch, and the parent of each of their rows."""
    parents = []
    batches = client.table_in_out_function(
        **target(function, **named),
        input=iter([batch]),
        parent_row_callback=parents.extend,
        has_finalize=False,
    )
    return list(batches), parents


def test_the_catalog_lists_functions(client):
    attached = client.catalog_attach(name="example", data_version_spec=None, implementation_version=None)
    handle = {"attach_opaque_data": attached.attach_opaque_data}
    assert [list(schema.path) for schema in client.schemas(**handle)] == [["main"], ["data"]]
    listed = client.schema_contents(**handle, path=["main"], type=SchemaObjectType.TABLE_FUNCTION)
    limits = {function.name: function.input_rows_per_call for function in listed}
    assert (limits["blended_sliced"], limits["blended_paged"]) == (3, None)


def test_a_table_is_read_by_the_call_that_its_catalog_names(client):
    attached = client.catalog_attach(name="example", data_version_spec=None, implementation_version=None)
    table = {"attach_opaque_data": attached.attach_opaque_data, "schema_path": ["data"], "name": "employees"}
    assert client.table_get(**table).primary_key_constraints == [[0]]
    scan = client.table_scan_function_get(**table)
    batches = client.table_function(
        **target(scan.function_name, *[it.as_py() for it in scan.positional_arguments])
    )
    assert column(batches, "id") == [1, 2, 3, 4, 5]


def test_a_scalar(client):
    batches = client.scalar_function(**target("double"), input=iter([numbers(1, None, 3)]))
    assert column(batches, "result") == [2, None, 6]


def test_a_parallel_scan_gives_each_row_once(client):
    batches = client.table_function(**target("partitioned_sequence", 5000))
    assert sorted(column(batches, "n")) == list(range(5000))


def test_the_client_fetches_every_page(client):
    batches, parents = transform(client, numbers(4, 0, 6), "blended_paged", page_size=3)
    assert (column(batches, "i"), parents) == ([*range(4), *range(6)], [0] * 4 + [2] * 6)


def test_a_page_that_fails_is_an_error_and_not_an_end(client):
    with pytest.raises(ClientError, match="page"):
        transform(client, numbers(6), "blended_paged", fail_on_page=2)


@pytest.mark.parametrize("page_size", [1000, 4])
def test_the_server_slices_input_and_parents_index_the_whole(client, page_size):
    batches, parents = transform(client, numbers(*[2] * 7), "blended_sliced", page_size=page_size)
    assert column(batches, "call_rows") == [3] * 12 + [1] * 2
    assert (column(batches, "i"), parents) == ([0, 1] * 7, sorted([*range(7)] * 2))


@pytest.mark.parametrize(
    "values",
    [
        pa.array([1, None], pa.int8()),
        pa.array(["a", "b", "a"]).dictionary_encode(),
        pa.array([{"tags": ["x"], "weight": 0.5}, None]),
    ],
    ids=lambda values: str(values.type),
)
def test_an_any_argument_keeps_its_type(client, values):
    (batch,), _ = transform(client, pa.record_batch({"value": values}), "blended_any")
    assert batch["value"] == values


def test_one_finalize_covers_several_substreams(client, monkeypatch):
    opened = []
    spawn = client._spawn_worker
    monkeypatch.setattr(client, "_spawn_worker", lambda *args: opened.append(args) or spawn(*args))
    batches = (numbers(*range(start, start + 10)) for start in range(0, 120, 10))
    result = client.table_in_out_function(**target("substream_partial_sum"), input=batches)
    assert column(result, "n") == [sum(range(120))]
    assert len(opened) == 3


def test_buffering_sees_all_the_input(client):
    batches = (numbers(n) for n in range(10))
    assert column(client.table_buffering_function(**target("sum_all_columns"), input=batches), "n") == [45]


def test_an_error_reaches_the_caller(client):
    with pytest.raises(ClientError, match="Intentional failure after 2 batches"):
        list(client.table_function(**target("generator_exception", 2)))


def test_an_aggregate_counts_equal_batches(client):
    result = client.aggregate_function(
        function_name="vgi_sum", schema_path=["main"], input=[numbers(1, 2)] * 3
    )
    assert result.column(0).to_pylist() == [9]


def test_a_schema_that_does_not_exist_is_refused(client):
    with pytest.raises(ClientError, match="unknown_schema"):
        list(client.table_function(**target("sequence", 2) | {"schema_path": ["sales"]}))


@pytest.mark.parametrize("transport", ["tcp", "http"])
def test_a_server_that_dies_is_an_error(start_vgi, transport):
    server = start_vgi(binary="conformance-worker")
    with connect(server, transport) as client:
        batches = client.table_function(**target("sequence", 10**12))
        next(batches)
        server.kill()
        with pytest.raises(ClientError):
            list(batches)
