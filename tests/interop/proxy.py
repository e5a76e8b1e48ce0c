"""A proxy on loopback or a Unix socket, which balances connections and can lose them."""

import socket
import struct
import threading
from contextlib import suppress
from itertools import cycle
from urllib.parse import urlsplit

from pyarrow import flight


class Link:
    """One connection: `near` leads to the client, and `far` to the server."""

    def __init__(self, near, far):
        self.near, self.far = near, far
        self.is_cut = False
        self.awaits_reply = False

    def cut(self, reset=False):
        """Ends both directions. The client sees a plain close, or a reset."""
        self.is_cut = True
        with suppress(OSError):
            if reset:
                self.near.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            # Only a shutdown wakes a thread that is blocked on a socket. That of reading sends nothing.
            self.near.shutdown(socket.SHUT_RD if reset else socket.SHUT_RDWR)
        with suppress(OSError):
            self.far.shutdown(socket.SHUT_RDWR)


class Proxy:
    """Gives each new connection to the next server. Closing it cuts them all."""

    def __init__(self, *servers, listener="flight"):
        urls = [urlsplit(server.listeners[listener]) for server in servers]
        if urls[0].scheme == "unix":
            self.targets = cycle(url.path for url in urls)
            self.listener = socket.create_server(f"{urls[0].path}.proxy", family=socket.AF_UNIX)
            self.location = f"unix://{self.listener.getsockname()}"
        else:
            self.targets = cycle(("127.0.0.1", url.port) for url in urls)
            self.listener = socket.create_server(("127.0.0.1", 0))
            self.location = f"{urls[0].scheme}://127.0.0.1:{self.listener.getsockname()[1]}"
        self.links = {}
        self.forwarding = True
        self.closed = threading.Event()
        self.acceptor = start(self.accept)

    def connect(self, scheme="grpc", **options):
        """A client with a connection of its own."""
        url = f"{scheme}://127.0.0.1:{self.listener.getsockname()[1]}"
        return flight.connect(url, generic_options=[("grpc.use_local_subchannel_pool", 1)], **options)

    def black_hole(self):
        """Stops forwarding and keeps the sockets open, so that neither end is told."""
        self.forwarding = False

    def accept(self):
        with suppress(OSError):
            while True:
                link = Link(self.listener.accept()[0], socket.socket(self.listener.family))
                self.links = {each: thread for each, thread in self.links.items() if thread.is_alive()}
                self.links[link] = start(self.serve, link, next(self.targets))

    def serve(self, link, target):
        with link.near, link.far, suppress(OSError):
            link.far.connect(target)
            if self.listener.family == socket.AF_INET:
                for each in (link.near, link.far):
                    each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            requests = start(self.pump, self.forward_requests, link, link.far)
            self.pump(self.forward_replies, link, link.near)
            requests.join()
            if not self.forwarding:
                self.closed.wait()

    def pump(self, forward, link, sink):
        """Forwards one direction, and then passes its end on."""
        try:
            forward(link)
            if self.forwarding and not link.is_cut:
                sink.shutdown(socket.SHUT_WR)
        except OSError:
            if self.forwarding and not link.is_cut:
                link.cut()

    def forward_requests(self, link):
        self.copy(link.near, link.far)

    def forward_replies(self, link):
        self.copy(link.far, link.near)

    def copy(self, source, sink):
        while (data := source.recv(1 << 18)) and self.forwarding:
            sink.sendall(data)

    def close(self):
        with suppress(OSError):
            self.listener.shutdown(socket.SHUT_RDWR)
        self.acceptor.join()
        self.listener.close()
        self.closed.set()
        for link, thread in self.links.items():
            link.cut()
            thread.join()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def start(work, *args):
    thread = threading.Thread(target=work, args=args, daemon=True)
    thread.start()
    return thread
