"""Connections that never authenticate time out, and cannot crowd out real clients."""

import os
import socket
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from urllib.parse import urlsplit

import anabranch
import pyarrow as pa
import pytest
from conftest import Server
from observe import PATIENCE, get, until
from pyarrow import flight

TABLE = pa.table({"n": [1, 2, 3]})
LISTENERS = {
    "admin": "http://127.0.0.1:0",
    "vgi-http": "http://127.0.0.1:0",
    "vgi-tcp": "tcp://127.0.0.1:0",
}
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
OPENINGS = {
    "flight": [b"", b"P", PREFACE],
    "vgi-http": [b"", b"POST /vg", PREFACE, b"POST /vgi.v2/bind HTTP/1.1\r\nHost: x\r\n\r\n"],
    "vgi-tcp": [b"", b"\xff\xff"],
    "admin": [b"", b"GET /he", b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"],
}


class FewDescriptors(Server):
    def start(self):
        self.command = ["sh", "-c", 'ulimit -n 256 && exec "$@"', "sh", *self.command]
        super().start()


@pytest.fixture
def server(tmp_path, keys):
    flags = ["--token-file", keys / "tokens", "--input-timeout=15"]
    server = FewDescriptors(tmp_path / "state.db", *flags, listeners=LISTENERS)
    yield server
    server.kill()


def connect(server, listener, opening):
    connection = socket.create_connection(("127.0.0.1", urlsplit(server.listeners[listener]).port), PATIENCE)
    connection.sendall(opening)
    return connection


def wait_for_close(connection):
    """Raises `TimeoutError` if the connection stays open."""
    with suppress(ConnectionResetError):
        while connection.recv(65536):
            pass


def echo(client):
    return client.call("echo", TABLE).read_all()


def test_every_listener_closes_on_strangers_and_keeps_its_clients(server):
    token = flight.FlightCallOptions(headers=[(b"authorization", b"Bearer ada-token")])
    with ExitStack() as stack:
        client = stack.enter_context(server.connect())
        writer, reader = client.do_exchange(flight.FlightDescriptor.for_path("echo"), token)
        writer.begin(TABLE.schema)
        # This one has made no call yet, so it must reconnect by itself.
        late = stack.enter_context(anabranch.connect(server.listeners["flight"], token="bo-token"))
        strangers = [
            stack.enter_context(connect(server, listener, opening))
            for listener, openings in OPENINGS.items()
            for opening in openings
        ]
        for stranger in strangers:
            writer.write_table(TABLE)
            assert reader.read_chunk().data == TABLE.to_batches()[0]
            wait_for_close(stranger)
        writer.close()
        assert echo(late) == TABLE


@pytest.mark.parametrize("listener", OPENINGS)
def test_more_strangers_than_descriptors_leave_room_for_clients(server, listener):
    with ExitStack() as stack:
        for _ in range(300):
            stack.enter_context(connect(server, listener, b"P"))
        assert len(os.listdir(f"/proc/{server.process.pid}/fd")) < 128
        assert get(server.listeners["admin"], "/healthz")[0] == 200
        with anabranch.connect(server.listeners["flight"], token="ada-token") as client:
            assert echo(client) == TABLE


def test_an_authenticated_request_with_half_a_body_times_out(server):
    head = (
        b"POST /vgi.v2/bind HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer ada-token\r\n"
        b"Content-Type: application/vnd.apache.arrow.stream\r\nContent-Length: 1000\r\n\r\nabc"
    )
    with connect(server, "vgi-http", head) as connection, connection.makefile("rb") as reply:
        assert b"input_timeout = 15s" in reply.read()


def test_refused_requests_earn_no_time(server):
    connection = HTTPConnection(urlsplit(server.listeners["vgi-http"]).netloc, timeout=PATIENCE)
    connection.connect()
    first = connection.sock

    def was_closed():
        try:
            connection.request("POST", "/vgi.v2/bind")
            with connection.getresponse() as response:
                assert (response.status, bool(response.read())) == (401, True)
        except ConnectionError:
            return True
        return connection.sock is not first

    with closing(connection):
        until(was_closed)
