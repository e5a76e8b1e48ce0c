"""The VGI wire, including what no real client would send."""

import base64
import socket
import struct

import pyarrow as pa
import pytest
from protocol import compare_n, snapshot
from vgi_wire import (
    CANCEL,
    CONTINUE,
    NUMBERS,
    Call,
    VgiError,
    connect,
    encode,
    numbers,
    record,
    request,
)

SUM = Call("partial_sum", input=NUMBERS)
ECHO = Call("echo", input=NUMBERS)
PAIRS = pa.schema({"a": pa.int64(), "b": pa.int64()})


@pytest.fixture(params=["unix", "http"])
def transport(request):
    return f"vgi-{request.param}"


@pytest.fixture
def vgi(vgi_server, transport):
    with connect(vgi_server.listeners[transport]) as client:
        yield client


@pytest.fixture
def example(conformance_server, transport):
    with connect(conformance_server.listeners[transport]) as client:
        yield client


@pytest.fixture
def unix(vgi_server):
    with connect(vgi_server.listeners["vgi-unix"]) as client:
        yield client


def fed(client, *batches, **fields):
    stream = client.feed(SUM, **fields)
    for batch in batches:
        assert stream.send(batch).values == []
    stream.close()
    return stream.execution_id


def explode(client, page_size):
    return client.feed(Call("explode", input=NUMBERS, page_size=page_size))


class TestInit:
    def test_each_primary_init_gets_a_new_execution_without_a_bind(self, vgi):
        ids = {vgi.init(Call("sequence", 3)).execution_id for _ in range(2)}
        ids |= {vgi.feed(call).execution_id for call in [SUM, SUM, ECHO, ECHO]}
        assert [len(id) for id in ids] == [16] * 6

    def test_a_secondary_init_shares_the_work_of_the_first(self, vgi):
        call = Call("sequence", 100, batch_size=5)
        first = vgi.init(call)
        second = vgi.init(call, execution_id=first.execution_id, init_opaque_data=b"mine")
        assert (second.execution_id, second.header["opaque_data"]) == (first.execution_id, b"mine")
        begun = first.tick().values + second.tick().values
        assert sorted(begun + first.values() + second.values()) == list(range(100))

    def test_streams_of_a_scan_never_share_rows_because_they_share_a_name(self, vgi):
        call = Call("sequence", 100, batch_size=5)
        first = vgi.init(call, substream_id=b"same")
        second = vgi.init(call, substream_id=b"same", execution_id=first.execution_id)
        assert sorted(first.values() + second.values()) == list(range(100))

    def test_a_stream_that_joins_a_finished_scan_is_empty(self, vgi):
        first = vgi.init(Call("sequence", 3))
        assert first.values() == [0, 1, 2]
        assert vgi.init(Call("sequence", 3), execution_id=first.execution_id).values() == []

    def test_no_limit_on_streams_reads_99999(self, vgi):
        assert vgi.feed(ECHO).header["max_workers"] == 99999

    def test_more_streams_than_max_workers_all_finish(self, example):
        call = Call("sequence", 10, batch_size=1)
        first = example.init(call)
        assert first.header["max_workers"] == 1
        streams = [first, *(example.init(call, execution_id=first.execution_id) for _ in range(8))]
        begun = first.tick().values
        assert begun + [n for stream in reversed(streams) for n in stream.values()] == list(range(10))

    @pytest.mark.parametrize(
        ("call", "fields"),
        [
            (Call("sequence", 3, input=NUMBERS), {}),
            (Call("sequence", 3), {"phase": "INPUT"}),
            (ECHO, {}),
            (Call("echo"), {"phase": "INPUT"}),
        ],
    )
    def test_the_phase_and_the_input_must_suit_the_kind(self, vgi, call, fields):
        with pytest.raises(VgiError, match="cannot start with"):
            vgi.init(call, **fields)

    def test_every_input_gets_exactly_one_batch(self, vgi):
        stream = vgi.feed(ECHO)
        assert [stream.send(numbers(*values)).values for values in [[1, 2], [], [3]]] == [[1, 2], [], [3]]
        stream.close()


class TestFinalize:
    def test_executions_finalize_apart_while_a_sibling_is_open(self, vgi):
        sibling = vgi.feed(SUM, substream_id=b"open")
        sibling.send(numbers(100))
        executions = [fed(vgi, numbers(n, n), substream_id=bytes([n])) for n in range(3)]
        assert [vgi.finalize(SUM, id).values() for id in executions] == [[0], [2], [4]]
        sibling.send(numbers(100))
        sibling.close()
        assert vgi.finalize(SUM, sibling.execution_id).values() == [200]

    @pytest.mark.parametrize("names", [[b"a", b"b", b"c"], [None] * 3])
    def test_one_finalize_sees_the_latest_state_of_every_substream(self, vgi, names):
        id = fed(vgi, numbers(1), numbers(2), numbers(3), substream_id=names[0])
        fed(vgi, numbers(10), numbers(20), execution_id=id, substream_id=names[1])
        fed(vgi, numbers(100), execution_id=id, substream_id=names[2])
        assert vgi.finalize(SUM, id, substream_id=names[0]).values() == [136]

    def test_a_substream_may_have_no_batches(self, example):
        call = Call("substream_partial_sum", input=NUMBERS)
        stream = example.feed(call)
        stream.close()
        assert example.finalize(call, stream.execution_id).values() == [0]

    def test_a_repeat_gives_the_same_total_or_an_error(self, vgi, transport):
        id = fed(vgi, numbers(1, 2))
        assert vgi.finalize(SUM, id).values() == [3]
        if transport == "vgi-http":
            assert vgi.finalize(SUM, id).values() == [3]
        else:
            with pytest.raises(VgiError, match="unknown_execution"):
                vgi.finalize(SUM, id)

    def test_input_afterwards_is_refused(self, vgi):
        stream = vgi.feed(SUM)
        stream.send(numbers(1))
        assert vgi.finalize(SUM, stream.execution_id).values() == [1]
        with pytest.raises(VgiError, match="sealed"):
            stream.send(numbers(2))
        with pytest.raises(VgiError, match=r"sealed|unknown_execution"):
            vgi.feed(SUM, execution_id=stream.execution_id)

    @pytest.mark.parametrize("id", [bytes(16), b"short"])
    def test_an_unknown_execution_is_refused(self, vgi, id):
        with pytest.raises(VgiError, match="unknown_execution"):
            vgi.finalize(SUM, id)

    @pytest.mark.parametrize(("batch", "keys"), [(numbers(), CONTINUE), (numbers(2), CONTINUE)])
    def test_it_fails_after_a_failed_turn(self, vgi, batch, keys):
        id = fed(vgi, numbers(1))
        stream = vgi.feed(SUM, execution_id=id)
        with pytest.raises(VgiError):
            stream.send(batch, keys)
        with pytest.raises(VgiError, match=r"substream|no output is pending"):
            vgi.finalize(SUM, id)

    def test_it_fails_after_a_cancelled_substream(self, vgi):
        stream = vgi.feed(SUM)
        stream.send(numbers(1))
        assert stream.tick(CANCEL) is None
        with pytest.raises(VgiError, match="substream"):
            vgi.finalize(SUM, stream.execution_id)

    def test_it_fails_after_a_dropped_connection(self, unix):
        stream = unix.feed(SUM)
        stream.send(numbers(1))
        stream.connection.socket.shutdown(socket.SHUT_WR)
        with pytest.raises(VgiError, match="input_not_ended"):
            next(stream.output)
        with pytest.raises(VgiError, match="input_not_ended"):
            unix.finalize(SUM, stream.execution_id)

    def test_it_has_the_columns_of_the_input_phase_and_no_empty_batch(self, vgi):
        call = Call("partial_sum", input=PAIRS)
        stream = vgi.feed(call, projection_ids=[1])
        schema = stream.send(pa.record_batch([[1, 2], [10, 20]], PAIRS)).batch.schema
        stream.close()
        (result,) = vgi.finalize(call, stream.execution_id).batches()
        assert (result.schema, result["b"].to_pylist()) == (schema, [30])

    def test_a_function_without_one_gives_an_empty_stream(self, vgi):
        stream = vgi.feed(ECHO)
        stream.close()
        assert vgi.finalize(ECHO, stream.execution_id).batches() == []


class TestPages:
    @pytest.mark.parametrize(("page_size", "count"), [(1, 10), (3, 4), (4, 3), (10, 1)])
    def test_no_empty_page_trails(self, vgi, page_size, count):
        stream = explode(vgi, page_size)
        pages = stream.pages(numbers(4, 0, 6))
        assert len(pages) == count
        assert [i for page in pages for i in page.values] == [*range(4), *range(6)]
        assert [parent for page in pages for parent in page.parents] == [0] * 4 + [2] * 6
        assert [page.values for page in stream.pages(numbers(0))] == [[]]

    @pytest.mark.parametrize("version", ["2.0.0", "2.1.0"])
    def test_an_older_client_gets_them_joined(self, vgi, version):
        vgi.version = version
        (page,) = explode(vgi, 2).pages(numbers(3, 2))
        assert (page.values, page.parents) == ([0, 1, 2, 0, 1], [0, 0, 0, 1, 1])

    def test_continue_with_nothing_pending_is_refused(self, vgi):
        stream = explode(vgi, 2)
        stream.pages(numbers(3))
        with pytest.raises(VgiError, match="no output is pending"):
            stream.tick(CONTINUE)

    @pytest.mark.parametrize(("keys", "message"), [(None, "while output is pending"), (CONTINUE, "no rows")])
    def test_rows_are_refused_while_pages_remain(self, vgi, keys, message):
        stream = explode(vgi, 2)
        assert stream.send(numbers(3)).more
        with pytest.raises(VgiError, match=message):
            stream.send(numbers(1), keys)


class TestPushdown:
    def test_a_projection_counts_only_if_declared(self, example):
        declared = example.init(Call("order_echo", 1), projection_ids=[1, 0])
        assert [list(row.items()) for row in declared.rows()] == [[("s", "row_0"), ("n", 0)]]
        undeclared = example.feed(Call("repeat_inputs", 1, input=PAIRS), projection_ids=[1])
        assert undeclared.send(pa.record_batch([[1], [2]], PAIRS)).batch.schema.names == ["a", "b"]

    def test_join_keys_filter_and_a_malformed_batch_of_them_fails_init(self, vgi):
        keys = {"kind": "external", "batch_index": 1, "column_index": 0, "column_name": "n"}
        is_in = {"node": "in", "expression": compare_n("eq")["left"], "negated": False, "set": keys}

        def scan(first):
            join_keys = [first, encode(numbers(2, 5))]
            filters = base64.b64decode(snapshot(is_in))
            return vgi.init(Call("sequence", 9), pushdown_filters=filters, join_keys=join_keys)

        assert scan(encode(numbers(7))).values() == [2, 5]
        with pytest.raises(VgiError, match="join"):
            scan(b"not a batch")

    def test_order_hints_reach_the_handler(self, example):
        hints = {"column_name": "s", "direction": "DESC", "null_order": "NULLS_FIRST", "limit": 7}
        stream = example.init(Call("order_echo", 1), **{f"order_by_{key}": hints[key] for key in hints})
        assert list(stream.rows()[0].values()) == [0, "row_0", *hints.values()]

    def test_the_at_clause_reaches_the_handler(self, example):
        assert example.init(Call("versioned").having(at_unit="VERSION", at_value="2")).values() == [1, 2]
        with pytest.raises(VgiError, match="no TIMESTAMP 2024-01-02 03:04:05"):
            example.init(Call("versioned").having(at_unit="TIMESTAMP", at_value="2024-01-02 03:04:05"))

    def test_sample_hints_reach_the_handler(self, example):
        stream = example.init(Call("sample_echo", 1), tablesample_percentage=12.5, tablesample_seed=42)
        assert list(stream.rows()[0].values()) == [0, "row_0", 12.5, 42]


class TestSecrets:
    def test_bind_asks_once(self, example):
        call = Call("scoped_secret_demo", "s3://bucket/key")
        asked = example.bind(call)
        assert (asked["lookup_secret_types"], asked["lookup_scopes"]) == (
            ["vgi_example"],
            ["s3://bucket/key"],
        )
        assert example.bind(call.having(resolved_secrets_provided=True))["lookup_secret_types"] == []
        assert example.init(call).rows()[0]["found"] is False

    def test_bind_does_not_ask_for_one_that_it_was_given(self, example):
        call = Call("return_secret_value", input=pa.schema([]))
        assert example.bind(call)["lookup_secret_types"] == ["vgi_example"]
        call.having(secrets=record(mine={"type": "vgi_example", "secret_string": "s"}))
        assert example.bind(call)["lookup_secret_types"] == []


class TestUnaryExecutions:
    def test_buffering_combines_every_state_and_ends_with_its_destructor(self, vgi):
        call = Call("sum_columns", input=NUMBERS)
        sink = vgi.init(call, phase="TABLE_BUFFERING")
        sink.close()
        id = sink.execution_id

        def process(n):
            reply = vgi.call("table_buffering_process", execution_id=id, input_batch=encode(numbers(n)))
            return reply["state_id"][0].as_py()

        combined = vgi.call("table_buffering_combine", execution_id=id, state_ids=[process(1), process(2)])
        (state,) = combined["finalize_state_ids"][0].as_py()
        with pytest.raises(VgiError, match="sealed"):
            process(4)
        result = vgi.init(call, phase="TABLE_BUFFERING_FINALIZE", execution_id=id, finalize_state_id=state)
        assert result.values() == [3]
        vgi.call("table_buffering_destructor", execution_id=id)
        with pytest.raises(VgiError, match="unknown_execution"):
            process(8)

    def test_a_group_that_was_never_updated_has_no_state(self, example):
        id = example.call("aggregate_bind", **Call("vgi_sum", input=NUMBERS).fields)["execution_id"][
            0
        ].as_py()

        def aggregate(step, cell, **columns):
            return example.call(
                f"aggregate_{step}", execution_id=id, **{cell: encode(pa.record_batch(columns))}
            )

        aggregate("update", "input_batch", **{"__vgi_group_id": [0, 1, 0], "n": [1, 10, 2]})
        aggregate("combine", "merge_batch", source_group_id=[1, 8], target_group_id=[5, 9])
        result = aggregate("finalize", "group_ids_batch", group_id=[7, 5, 0, 9])["result_batch"][0].as_py()
        assert pa.ipc.open_stream(result).read_all()["result"].to_pylist() == [None, 10, 3, None]


class TestSignals:
    def test_logs_keep_their_order_and_are_not_data(self, example):
        assert example.init(Call("logging_generator", 2)).values() == [0, 1]
        assert example.logs == [("INFO", "Starting generation of 2 values"), ("INFO", "Generation complete")]

    def test_cancel_skips_the_handler_and_is_no_error(self, example):
        failing, cancelled = (example.init(Call("generator_exception", 1)) for _ in range(2))
        assert failing.tick().values == cancelled.tick().values == [0]
        with pytest.raises(VgiError, match="Intentional failure after 1 batches"):
            failing.tick()
        assert cancelled.tick(CANCEL) is None
        cancelled.close()


class TestVersions:
    @pytest.mark.parametrize("minor", [0, 1, 2])
    def test_each_is_answered_in_its_own_layout(self, vgi, minor):
        vgi.version = f"2.{minor}.7"
        attached = vgi.call("catalog_attach", name="anabranch").schema.names
        assert attached[17:] == (["supports_catalog_contents"] if minor >= 1 else [])

        (schema,) = vgi.items("catalog_schemas", attach_opaque_data=b"")
        assert ("attach_opaque_data" in schema.schema.names) == (minor < 2)

        function, *_ = vgi.items("catalog_schema_contents_functions", path=["main"], type="TABLE_FUNCTION")
        blob = pa.dictionary(pa.int32(), pa.binary()) if minor == 2 else pa.binary()
        assert function.schema.types[5:8] == [blob] * 3
        added = ["input_rows_per_call"] if minor == 2 else []
        assert function.schema.names[38:] == [
            "input_from_args",
            *added,
            "required_settings",
            "required_secrets",
        ]

    @pytest.mark.parametrize("version", ["1.4.0", "2.3.0", "2.20.0", "3.0.0", "two"])
    def test_others_are_refused_with_both_sides_named(self, vgi, version):
        vgi.version = version
        with pytest.raises(VgiError, match=rf"{version}.*2\.0, 2\.1 and 2\.2") as refusal:
            vgi.ask("catalog_catalogs")
        assert refusal.value.kind == "protocol_version_mismatch"


@pytest.mark.parametrize("method", ["catalog_table_create", "catalog_schema_drop", "catalog_view_rename"])
def test_ddl_is_refused(vgi, method):
    with pytest.raises(VgiError, match=f"{method}.*catalog is read-only") as refusal:
        vgi.call(method, name="t")
    assert refusal.value.kind == "method_not_implemented"


class TestConnections:
    @pytest.mark.parametrize("sends_input", [False, True])
    def test_one_goes_on_after_a_failed_init(self, unix, sends_input):
        connection = unix.connect()
        with pytest.raises(VgiError, match="unknown_function"):
            unix.init(Call("missing"), connection)
        if sends_input:
            connection.write(encode(numbers(1)))
        assert unix.init(Call("sequence", 2), connection).values() == [0, 1]

    def test_one_goes_on_after_ticks_that_come_too_late(self, unix):
        stream = unix.init(Call("sequence", 0))
        assert [stream.tick(), stream.tick(), stream.tick(CANCEL)] == [None] * 3
        stream.close()
        assert unix.init(Call("sequence", 2), stream.connection).values() == [0, 1]

    @pytest.mark.parametrize("listener", ["vgi-unix", "vgi-tcp"])
    def test_a_bad_frame_fails_its_own_connection_alone(self, start_vgi, listener):
        whole = request("bind", {"request": record(**ECHO.fields)})
        large = request("bind", {"request": bytes(200_000)})
        faults = [
            (whole[:length], "input_not_ended") for length in [*range(1, len(whole), 61), len(whole) - 8]
        ]
        faults += [
            (b"GET / HT", "not an Arrow IPC stream"),
            (struct.pack("<iI", -1, 2**31 - 1), "max_message_bytes"),
            (struct.pack("<iI", -1, 8) + b"\x7f" * 8, "bad_request"),
            # The refusal comes from the header alone, before the body is read.
            (large[:2000], "max_message_bytes"),
        ]
        with connect(start_vgi("--max-message-bytes", "100kB").listeners[listener]) as client:
            bystander = client.feed(SUM)
            for data, message in faults:
                connection = client.connect()
                connection.write(data)
                connection.socket.shutdown(socket.SHUT_WR)
                with pytest.raises(VgiError, match=message):
                    connection.read()
                bystander.send(numbers(1))
            bystander.close()
            assert client.finalize(SUM, bystander.execution_id).values() == [len(faults)]
