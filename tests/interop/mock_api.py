"""A REST API on loopback, whose routes a test sets and whose requests it can read."""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: Message
    body: str
    time: float
    # As it was sent. A proxy is sent a whole URL.
    target: str


@dataclass
class Response:
    """A body that is not text or bytes is sent as JSON."""

    body: object = ""
    status: int = 200
    headers: dict = field(default_factory=dict)
    # Promises this many bytes more than it sends, and then hangs up.
    missing_bytes: int = 0


def redirect(location, status=302):
    return Response(status=status, headers={"Location": location})


def page(items, next_link):
    return Response(items, headers={"Link": f'<{next_link}>; rel="next"'})


def in_turn(*responses):
    """A route that gives each response once, and then keeps to the last."""
    waiting = list(responses)
    return lambda _: waiting.pop(0) if len(waiting) > 1 else waiting[0]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def answer(self):
        url = urlsplit(self.path)
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        query = dict(parse_qsl(url.query))
        response = self.server.respond(
            Request(self.command, url.path, query, self.headers, sent, time.time(), self.path)
        )
        body = response.body if isinstance(response.body, str | bytes) else json.dumps(response.body)
        body = body.encode() if isinstance(body, str) else body
        self.send_response(response.status)
        for name, value in {"Content-Length": len(body) + response.missing_bytes, **response.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)
        self.close_connection = response.missing_bytes > 0

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def log_message(self, *_):
        pass


class Api(ThreadingHTTPServer):
    """`routes` has a response, or a function of the request, by path. Other paths answer with their name."""

    request_queue_size = 128

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}"
        self.routes, self.requests = {}, []
        # Routes that stall wait for this.
        self.released = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def respond(self, request):
        self.requests.append(request)
        route = self.routes.get(request.path, Response(request.path))
        response = route(request) if callable(route) else route
        return response if isinstance(response, Response) else Response(response)

    def stall(self, _):
        self.released.wait(60)
        return "late"

    def wait_for_requests(self, count):
        deadline = time.monotonic() + 90
        while len(self.requests) < count:
            assert time.monotonic() < deadline, f"only {len(self.requests)} of {count} requests came"
            time.sleep(0.01)

    def header(self, name):
        """What each path was sent in this header."""
        return {request.path: request.headers[name] for request in self.requests}

    def reset(self):
        self.released.set()
        self.routes, self.requests, self.released = {}, [], threading.Event()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
