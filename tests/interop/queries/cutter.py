"""A proxy that counts the places at which it could cut a connection, and cuts at the one that it is told."""

import io
import threading
from collections import Counter

from proxy import Proxy

from .framing import arrow_messages, http2_frames, http_replies

BUFFER_BYTES = 1 << 18


class Cutter(Proxy):
    """The places are each `request byte` and `reply byte`, and the start of each `reply` and `message`."""

    def __init__(self, server, listener):
        self.split = {"flight": http2_frames, "vgi-http": http_replies}.get(listener, arrow_messages)
        self.lock = threading.Lock()
        self.aim(None)
        super().__init__(server, listener=listener)

    def aim(self, place, index=0, reset=False):
        """Counts from 0 again, and cuts at this one of the places."""
        with self.lock:
            self.place, self.index, self.reset = place, index, reset
            self.passed = Counter()
            self.has_struck = self.is_unguarded = False

    def count(self, place, count):
        """Counts places. If the cut is among them, gives how many come before it."""
        with self.lock:
            before = self.index - self.passed[place]
            self.passed[place] += count
            if place == self.place and 0 <= before < count:
                self.has_struck = True
                return before
        return None

    def forward_requests(self, link):
        while data := link.near.recv(BUFFER_BYTES):
            link.awaits_reply = True
            at = self.count("request byte", len(data))
            link.far.sendall(data[:at])
            if at is not None:
                return link.cut(self.reset)

    def forward_replies(self, link):
        replies = Replies(link)
        for data, starts_message in self.split(io.BufferedReader(replies, BUFFER_BYTES)):
            starts_reply, replies.is_new = replies.is_new, False
            places = {"reply": starts_reply, "message": starts_message, "reply byte": len(data)}
            cuts = [at for place, count in places.items() if (at := self.count(place, count)) is not None]
            replies.unsent += data[: min(cuts, default=None)]
            if cuts:
                # On a socket, the `vgi` extension takes a close outside a message's body for the end of the
                # data. A server can choose to pause inside a body, but every reply has headers to cut in.
                is_at_pause = starts_reply and cuts == [0]
                self.is_unguarded = self.split is arrow_messages and starts_message and not is_at_pause
                replies.forward()
                return link.cut(self.reset)
        replies.forward()


class Replies(io.RawIOBase):
    """Reads from the server. What it got in one piece is forwarded in one, so the proxy adds no pause."""

    def __init__(self, link):
        self.link, self.unsent = link, bytearray()
        # Whether the next byte is the first since a request.
        self.is_new = False

    def readable(self):
        return True

    def readinto(self, buffer):
        self.forward()
        size = self.link.far.recv_into(buffer)
        self.is_new, self.link.awaits_reply = self.link.awaits_reply, False
        return size

    def forward(self):
        if self.unsent:
            self.link.near.sendall(self.unsent)
            self.unsent.clear()
