"""Each function gives the replies of one protocol in pieces, and says of each whether it starts a message."""

import struct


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
