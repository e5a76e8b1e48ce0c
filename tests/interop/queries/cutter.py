"""A proxy that counts the places at which it could cut a connection, and cuts at the one that it is told."""

import struct
import threading
from collections import Counter

from proxy import Proxy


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
            self.has_struck = False

    def room(self, place, count=1):
        """Counts places. If the cut is among them, gives how many come before it."""
        with self.lock:
            before = self.index - self.passed[place]
            self.passed[place] += count
            if place == self.place and 0 <= before < count:
                self.has_struck = True
                return before
        return None

    def forward_requests(self, link):
        while data := link.near.recv(1 << 18):
            link.awaits_reply = True
            if not self.send(link, link.far, data, self.room("request byte", len(data))):
                return

    def forward_replies(self, link):
        with link.far.makefile("rb") as replies:
            for data, starts_message in self.split(replies):
                starts_reply, link.awaits_reply = link.awaits_reply, False
                cuts = [
                    self.room("reply", starts_reply),
                    self.room("message", starts_message),
                    self.room("reply byte", len(data)),
                ]
                if not self.send(link, link.near, data, next((at for at in cuts if at is not None), None)):
                    return

    def send(self, link, sink, data, cut_at):
        sink.sendall(data[:cut_at])
        if cut_at is not None:
            link.cut(self.reset)
        return cut_at is None


# Each of these gives a stream in pieces, and says of each whether a message starts with it.


def arrow_messages(stream):
    while prefix := stream.read(8):
        size = int.from_bytes(prefix[4:], "little")
        header = stream.read(size)
        yield prefix + header, True
        if 0 < size == len(header):
            yield from pieces(stream, body_length(header))


def body_length(header):
    """Reads the fourth field of the flatbuffer `Message`, which is left out if it is 0."""
    [table] = struct.unpack_from("<I", header)
    fields = table - struct.unpack_from("<i", header, table)[0]
    [size] = struct.unpack_from("<H", header, fields)
    offset = struct.unpack_from("<H", header, fields + 10)[0] if size > 10 else 0
    return struct.unpack_from("<q", header, table + offset)[0] if offset else 0


def http2_frames(stream):
    while header := stream.read(9):
        yield header, True
        yield from pieces(stream, int.from_bytes(header[:3], "big"))


def http_replies(stream):
    """The head of a reply is one message, and its body another."""
    while head := stream.readline():
        while not head.endswith(b"\r\n\r\n") and (line := stream.readline()):
            head += line
        yield head, True
        length = head.lower().partition(b"\ncontent-length:")[2].split(maxsplit=1)
        if length and (body := stream.read(int(length[0]))):
            yield body, True


def pieces(stream, size):
    """Gives bytes as they arrive, because a server may hold back the end of a message."""
    while size and (data := stream.read1(size)):
        size -= len(data)
        yield data, False
