"""A caller gets its error even from a handler that never returns."""

import json
from concurrent.futures import ThreadPoolExecutor

import anabranch
import pyarrow as pa
import pytest
from command import RefusedError, run
from observe import get, metric, observed_servers
from protocol import call, exchange, path
from pyarrow import flight

QUICK = pa.table({"seconds": [0.0]})
FOR_EVER = pa.table({"seconds": [1e6]})


@pytest.fixture
def start_server(tmp_path):
    yield from observed_servers(tmp_path)


def test_four_calls_of_a_quick_function_loop_for_ever(start_server):
    server = start_server("--call-deadline=2", binary="conformance-worker")

    def loop(_):
        with (
            server.connect() as client,
            pytest.raises(flight.FlightTimedOutError, match="call_deadline"),
        ):
            exchange(client, path("spin"), FOR_EVER)

    with server.connect() as client, ThreadPoolExecutor(4) as callers:
        # After these, the function's calls run on the threads that serve the network.
        for _ in range(50):
            exchange(client, path("spin"), QUICK)
        list(callers.map(loop, range(4)))
        status, health = get(server.listeners["admin"], "/healthz")
        assert (status, json.loads(health)["stuck_functions"]) == (503, ["spin"])
        assert metric(server, "overdue_calls") == 4
        assert exchange(client, path("echo"), QUICK).table == QUICK


def test_each_client_can_set_a_deadline_without_making_the_server_look_ill(start_server, tmp_path):
    server = start_server(binary="conformance-worker")
    url, late = server.listeners["flight"], "the caller's deadline = 500ms"
    with server.connect() as client, pytest.raises(flight.FlightTimedOutError, match=late):
        exchange(client, call("sleep", deadline=0.5), FOR_EVER)
    with anabranch.connect(url) as client:
        assert client.call("sleep", QUICK, deadline=60).read_all().num_rows == 1
        with pytest.raises(anabranch.Error, match=late):
            client.call("sleep", FOR_EVER, deadline=0.5).read_all()
    (tmp_path / "in.csv").write_text("seconds\n1000000.5\n")
    with pytest.raises(RefusedError, match=late):
        run("sleep", tmp_path / "in.csv", "--server", url, "--deadline=0.5")
    assert get(server.listeners["admin"], "/healthz")[0] == 200


@pytest.mark.parametrize("deadline", [-1, "NaN", "Infinity", 1e300])
def test_a_deadline_that_is_no_length_of_time_is_refused(client, deadline):
    with pytest.raises(pa.ArrowInvalid, match="deadline"):
        exchange(client, call("echo", deadline=deadline), None)
