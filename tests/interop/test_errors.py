"""A refusal has the right status, starts with a stable reason, and names its cause.

pyarrow raises ArrowInvalid for INVALID_ARGUMENT, FAILED_PRECONDITION and RESOURCE_EXHAUSTED,
ArrowKeyError for NOT_FOUND, and FlightInternalError for ABORTED.
"""

import pyarrow as pa
import pytest
from protocol import Execution, action, call, command, encode, exchange, path
from pyarrow import flight

NUMBERS = pa.table({"n": [1, 2, 3]})


def test_an_unknown_function_gets_a_suggestion(client):
    with pytest.raises(pa.ArrowKeyError, match=r"unknown_function:.*partial_sun.*partial_sum"):
        exchange(client, path("partial_sun"), NUMBERS)
    with pytest.raises(pa.ArrowKeyError, match="unknown_function:"):
        Execution.open(client, "partial_sun")


def test_a_very_long_message_keeps_its_status(client):
    with pytest.raises(pa.ArrowKeyError, match="unknown_function:"):
        exchange(client, path("é" * 50_000), NUMBERS)


def test_an_unknown_execution(client):
    execution = Execution.open(client, "partial_sum")
    execution.release()
    for use in (execution.committed, lambda: execution.commit(0, NUMBERS), lambda: execution.finalize(1)):
        with pytest.raises(pa.ArrowKeyError, match="unknown_execution:"):
            use()


def test_a_close_without_end_is_not_a_result(client):
    with pytest.raises(flight.FlightInternalError, match="input_not_ended:"):
        exchange(client, call("partial_sum"), NUMBERS)


@pytest.mark.parametrize(
    ("descriptor", "cause"),
    [
        (call("echo", colums=["n"]), "colums"),
        (call("echo", columns=["absent"]), "absent"),
        (call("explode", arguments={"page_sise": 1}), "page_sise"),
        (call("explode", arguments={"page_size": 0}), "page_size"),
        (call("explode", arguments={"page_size": 1.5}), "page_size"),
        (call("explode", arguments={"page_size": "many"}), "page_size"),
        (call("explode", arguments={"page_size": 2**64}), "page_size"),
        (path("sha256"), "Int64"),
        (command(), "call"),
        (flight.FlightDescriptor.for_command(b'{"call": '), "line 1 column 9"),
    ],
)
def test_a_bad_request_names_its_cause(client, descriptor, cause):
    with pytest.raises(pa.ArrowInvalid, match=cause):
        exchange(client, descriptor, NUMBERS)


def test_finalize_needs_the_count_of_substreams(client):
    execution = Execution.open(client, "partial_sum")
    execution.commit(0, NUMBERS)
    with pytest.raises(pa.ArrowInvalid, match="substreams"):
        client.do_get(flight.Ticket(encode({"finalize": {"execution_id": execution.id}}))).read_all()


def test_an_unknown_action_is_named(client):
    with pytest.raises(pa.ArrowException, match="opne"):
        action(client, "opne", function="echo")


def test_text_that_is_not_utf8_is_refused(client):
    text = pa.array([b"\xff\xfe"]).view(pa.string())
    with pytest.raises(pa.ArrowInvalid, match=r"(?i)utf-?8"):
        exchange(client, path("echo"), [pa.record_batch({"text": text})])


def test_a_dictionary_key_out_of_range_is_refused(client):
    words = pa.DictionaryArray.from_arrays([0, 5], ["a"], safe=False)
    with pytest.raises(pa.ArrowInvalid, match="out of bounds"):
        exchange(client, path("echo"), [pa.record_batch({"word": words})])


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_a_message_past_the_limit_names_the_setting(start_server, compression):
    client = start_server("--max-message-bytes", "1MiB").connect()
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with pytest.raises(pa.ArrowInvalid, match="max_message_bytes"):
        exchange(client, path("echo"), pa.table({"n": pa.repeat(7, 2**18)}), options=options)
    assert exchange(client, path("echo"), NUMBERS).table == NUMBERS


def test_a_state_past_the_limit_names_the_setting(start_server):
    execution = Execution.open(start_server("--max-state-bytes", "16").connect(), "partial_sum")
    with pytest.raises(pa.ArrowInvalid, match="max_state_bytes = 16"):
        execution.commit(0, pa.table({f"c{index}": [2**40] for index in range(20)}))
    assert execution.committed() == []


def test_grpc_compression_is_refused_as_grpc_prescribes(server):
    gzip = [("grpc.default_compression_algorithm", 2), ("grpc.use_local_subchannel_pool", 1)]
    with (
        flight.connect(server.listeners["flight"], generic_options=gzip) as client,
        pytest.raises(pa.ArrowNotImplementedError, match="unsupported_compression"),
    ):
        list(client.do_action(("open", b'{"function": "echo"}' + b" " * 4096)))
