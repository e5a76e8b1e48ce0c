"""What a call can carry: filters, hints and secrets."""

import json

import pyarrow as pa
import pytest
from protocol import (
    COLUMN_N,
    Execution,
    call,
    command,
    compare_n,
    delta,
    exchange,
    ipc,
    read_reply,
    snapshot,
    ticket,
)
from pyarrow import flight

TABLE = pa.table({"n": [1, 2, 3, 4], "word": ["a", "b", "c", "d"]})
TOKEN = "hunter2-hunter2"
SECRETS = [{"name": "shop", "type": "http", "values": {"bearer_token": TOKEN}}]


def test_a_filter_can_use_a_column_that_is_not_asked_for(client):
    descriptor = call("echo", columns=["word"], filters=snapshot(compare_n("gt"), values=[2]))
    assert exchange(client, descriptor, TABLE).table.to_pydict() == {"word": ["c", "d"]}


def test_join_keys_fill_a_set(client):
    keys = {"kind": "external", "batch_index": 0, "column_index": 0, "column_name": "key"}
    filters = snapshot({"node": "in", "expression": COLUMN_N, "set": keys, "negated": False})
    join_keys = [ipc(pa.record_batch({"key": range(0, 200_000, 2)}))]
    answer = exchange(client, call("echo", filters=filters, join_keys=join_keys), TABLE)
    assert answer.table["n"].to_pylist() == [2, 4]
    with pytest.raises(pa.ArrowInvalid, match="invalid_filter"):
        client.get_schema(call("sequence", arguments={"count": 1}, filters=filters))


def test_a_delta_applies_to_the_batch_that_carries_it_unless_it_is_stale(client):
    writer, reader = client.do_exchange(call("echo", filters=snapshot()))
    writer.begin(TABLE.schema)
    steps = [(b"{}", 4), (delta("lt", 4), 3), (b"{}", 3), (delta("lt", 2, 3), 1), (delta("lt", 9, 2), 1)]
    for metadata, rows in steps:
        writer.write_with_metadata(TABLE.to_batches()[0], metadata)
        assert read_reply(reader)[0].num_rows == rows
    writer.close()


def test_an_order_is_a_hint_but_a_sample_or_a_version_is_binding(client):
    def scan(**options):
        request = {"function": "sequence", "arguments": {"count": 3}, **options}
        return client.do_get(ticket(call=request)).read_all()["n"].to_pylist()

    assert scan(order_by={"column": "n", "descending": True, "limit": 1}) == [0, 1, 2]
    with pytest.raises(pa.ArrowInvalid, match="sample"):
        scan(sample={"percentage": 10})
    with pytest.raises(pa.ArrowInvalid, match="history"):
        scan(at={"unit": "VERSION", "value": 1})


def test_a_listing_has_the_metadata(client):
    [info] = client.list_flights(b'{"function": "sequence"}')
    listed = json.loads(info.app_metadata)
    assert (listed["kind"], listed["filter_pushdown"], listed["sampling"]) == ("table", True, False)
    assert "sequence(" in listed["examples"][0]["sql"]


def test_a_secret_reaches_neither_the_store_nor_the_log_nor_an_error(start_server, tmp_path, capfd):
    server = start_server("--log", "trace")
    client = server.connect()
    execution = Execution.open(client, "sum_columns", secrets=SECRETS)
    lent = {"execution_id": execution.id, "secrets": SECRETS}
    exchange(client, command(substream=lent), TABLE.select(["n"]), end=True)
    assert client.do_get(ticket(finalize={**lent, "substreams": 1})).read_all().to_pylist() == [{"n": 10}]

    info = client.get_flight_info(call("sequence", arguments={"count": 3}, secrets=SECRETS))
    assert TOKEN.encode() not in info.serialize()
    substream = json.loads(info.endpoints[0].ticket.ticket)["substream"]
    assert client.do_get(ticket(substream={**substream, "secrets": SECRETS})).read_all().num_rows == 3

    malformed = [
        TOKEN,
        [TOKEN],
        [{"token": TOKEN}],
        [{"values": {"token": TOKEN}}],
        [{"type": "http", "scope": TOKEN}],
        [{"type": "http", "values": TOKEN}],
        [{"type": "http", "values": {"token": [TOKEN, 1]}}],
        [{"type": "http", "arrow_values": TOKEN}],
        [{"type": "http", "arrow_values": ipc(pa.record_batch({"token": [TOKEN, TOKEN]}))}],
    ]
    tickets = [ticket(call={"function": "sequence", "secrets": secrets}) for secrets in malformed]
    tickets += [ticket(finalize={**lent, "substreams": 1, "secrets": secrets}) for secrets in malformed]
    tickets += [ticket(substream=json.dumps(lent)), flight.Ticket(json.dumps({"substream": lent})[:-6])]
    for refused in tickets:
        with pytest.raises(pa.ArrowInvalid, match="bad_request") as error:
            client.do_get(refused).read_all()
        assert TOKEN not in str(error.value)

    server.kill()
    log = capfd.readouterr().err
    assert "bad_request" in log
    assert TOKEN not in log
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("state.db*"))
    assert b"sum_columns" in stored
    assert TOKEN.encode() not in stored
