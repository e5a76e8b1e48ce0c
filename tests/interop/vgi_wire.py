"""A raw VGI client on pyarrow, for sockets and HTTP. It sends what it is told to, even out of order."""

import base64
import http.client
import io
import json
import socket
import struct
from contextlib import ExitStack, closing
from dataclasses import dataclass
from urllib.parse import urlsplit

import pyarrow as pa
from protocol import compare_n, filter_document

ARROW_STREAM = "application/vnd.apache.arrow.stream"
CALL, CURSOR = "vgi_rpc.call_state#b64", "vgi_rpc.stream_state#b64"
CANCEL = {"vgi_rpc.cancel": ""}
CONTINUE = {"vgi.status": "CONTINUE"}
NO_COLUMNS = pa.schema([])
NUMBERS = pa.schema({"n": pa.int64()})
PATIENCE_SECONDS = 30


class VgiError(Exception):
    """An error that the server sent. Over HTTP it also has a status."""

    def __init__(self, keys):
        super().__init__(keys["vgi_rpc.log_message"])
        self.code, self.kind = keys.get("vgi_rpc.error_code"), keys.get("vgi_rpc.error_kind")
        self.status = None


def numbers(*values):
    return pa.record_batch([list(values)], NUMBERS)


def no_rows(schema):
    return pa.RecordBatch.from_pylist([], schema)


def encode(batch, keys=None):
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch, custom_metadata=keys)
    return sink.getvalue()


def row(fields):
    return pa.record_batch({name: pa.array([value]) for name, value in fields.items()})


def record(**fields):
    return encode(row(fields))


def decode(blob):
    return pa.ipc.open_stream(blob).read_next_batch()


def request(method, params, version="2.2.0", **keys):
    """The bytes that open a call."""
    head = {"method": method, "protocol": "vgi.v2", "request_version": "1", "protocol_version": version}
    return encode(row(params), {f"vgi_rpc.{key}": value for key, value in (head | keys).items() if value})


def delta(op, value, revision=1):
    """The keys of a tick that bounds the column `n`."""
    update = {"operation": "upsert", "id": "top", "revision": revision, "mode": "advisory", "source": "top_n"}
    updates = [update | {"expression": compare_n(op)}]
    return {"vgi_pushdown_filters": filter_document([value], kind="delta", updates=updates)}


class Call:
    """A function with its arguments. `input` is the schema of what it is fed."""

    def __init__(self, function, *positional, input=None, **named):
        self.input = input
        arguments = {f"positional_{place}": value for place, value in enumerate(positional)}
        arguments |= {f"named_{name}": value for name, value in named.items()}
        self.fields = {"function_name": function, "arguments": record(args=arguments)}
        if input is not None:
            self.fields["input_schema"] = input.serialize().to_pybytes()

    def having(self, **fields):
        self.fields |= fields
        return self

    def init(self, **fields):
        """The parameters of an init."""
        return {"request": record(bind_call=record(**self.fields), **fields)}


@dataclass
class Reply:
    batch: pa.RecordBatch
    keys: dict

    @property
    def values(self):
        return self.batch.column(0).to_pylist()

    @property
    def more(self):
        return self.keys.get("vgi.status") == "HAVE_MORE_OUTPUT"

    @property
    def parents(self):
        packed = base64.b64decode(self.keys.get("vgi_rpc.parent_row#b64", ""))
        return [parent for (parent,) in struct.iter_unpack("<i", packed)]


def replies(source, logs):
    """The data batches of the next stream in `source`. Its logs go to `logs`, and its error is raised."""
    batches = pa.ipc.open_stream(source).iter_batches_with_custom_metadata()
    for batch, metadata in batches:
        keys = {key.decode(): value.decode() for key, value in (metadata or {}).items()}
        match keys.get("vgi_rpc.log_level"):
            case None:
                yield Reply(batch, keys)
            case "EXCEPTION":
                assert not list(batches), "an error must end its stream"
                assert json.loads(keys["vgi_rpc.log_extra"])["exception_message"]
                raise VgiError(keys)
            case "TRACE" if not keys["vgi_rpc.log_message"]:
                assert batch.num_rows == 0
            case level:
                assert batch.num_rows == 0
                logs.append((level, keys["vgi_rpc.log_message"]))


class Client(ExitStack):
    """What the transports have in common. Leaving its `with` block closes every connection."""

    def __init__(self, url, version="2.2.0"):
        super().__init__()
        self.url, self.version, self.logs = urlsplit(url), version, []

    def call(self, method, **fields):
        """Calls a method that takes a record."""
        return self.ask(method, request=record(**fields))

    def ask(self, method, **params):
        """The reply's record, as a batch."""
        (reply,) = self.unary(method, request(method, params, self.version))
        return decode(reply.values[0]) if reply.batch.num_rows else None

    def items(self, method, **params):
        return [decode(item) for item in self.ask(method, **params)["items"][0].as_py()]

    def bind(self, call):
        return self.call("bind", **call.fields).to_pylist()[0]

    def feed(self, call, **fields):
        return self.init(call, phase="INPUT", **fields)

    def finalize(self, call, execution_id, **fields):
        return self.init(call, phase="FINALIZE", execution_id=execution_id, **fields)


class Stream:
    """An init, and the turns that follow it."""

    def __init__(self, call, fields, header):
        self.header = header.batch.to_pylist()[0]
        self.execution_id = self.header["execution_id"]
        self.is_exchange = call.input is not None and fields.get("phase") in (None, "INPUT")
        self.input = call.input if self.is_exchange else NO_COLUMNS

    def tick(self, keys=None):
        """The reply to a batch without rows, or None if the output has ended."""
        return self.send(no_rows(self.input), keys)

    def pages(self, batch):
        pages = [self.send(batch)]
        while pages[-1].more:
            pages.append(self.tick(CONTINUE))
        return pages

    def batches(self):
        batches = [reply.batch for reply in iter(self.tick, None)]
        self.close()
        return batches

    def values(self):
        return [value for batch in self.batches() for value in batch.column(0).to_pylist()]

    def rows(self):
        return [row for batch in self.batches() for row in batch.to_pylist()]


class Connection:
    def __init__(self, url):
        self.socket = socket.socket(socket.AF_UNIX if url.scheme == "unix" else socket.AF_INET)
        self.socket.settimeout(PATIENCE_SECONDS)
        self.socket.connect(url.path if url.scheme == "unix" else (url.hostname, url.port))
        self.source = self.socket.makefile("rb")

    def write(self, data):
        self.socket.sendall(data)

    def read(self, logs=None):
        return list(replies(self.source, [] if logs is None else logs))

    def close(self):
        self.source.close()
        self.socket.close()


class SocketClient(Client):
    """Each call gets a connection of its own, unless it is given one."""

    def connect(self):
        return self.enter_context(closing(Connection(self.url)))

    def unary(self, method, body, connection=None):
        connection = connection or self.connect()
        connection.write(body)
        return connection.read(self.logs)

    def init(self, call, connection=None, **fields):
        connection = connection or self.connect()
        (header,) = self.unary("init", request("init", call.init(**fields), self.version), connection)
        return SocketStream(call, fields, header, connection, self.logs)


class SocketStream(Stream):
    def __init__(self, call, fields, header, connection, logs):
        super().__init__(call, fields, header)
        self.connection, self.unsent = connection, io.BytesIO()
        self.writer = pa.ipc.new_stream(self.unsent, self.input)
        self.output = replies(connection.source, logs)

    def send(self, batch, keys=None):
        self.writer.write_batch(batch, custom_metadata=keys)
        self.flush()
        return next(self.output, None)

    def close(self):
        self.writer.close()
        self.flush()
        assert not list(self.output), "the server sent a batch that answers nothing"

    def flush(self):
        self.connection.write(self.unsent.getvalue())
        self.unsent.seek(0)
        self.unsent.truncate()


class HttpClient(Client):
    def __init__(self, url, version="2.2.0", token=None):
        super().__init__(url, version)
        self.token = token

    def fetch(self, verb, path, body=None, **headers):
        """The response, and its body."""
        sent = {"content-type": ARROW_STREAM, "authorization": self.token and f"Bearer {self.token}"}
        sent |= {name.replace("_", "-"): value for name, value in headers.items()}
        with closing(http.client.HTTPConnection(self.url.netloc, timeout=PATIENCE_SECONDS)) as connection:
            connection.request(verb, path, body, {name: value for name, value in sent.items() if value})
            response = connection.getresponse()
            assert response.headers["vgi-accept-max-response-bytes-support"] == "true"
            return response, response.read()

    def post(self, route, body, **headers):
        """The data batches of each stream in the response."""
        response, body = self.fetch("POST", f"/vgi.v2/{route}", body, **headers)
        source, streams = pa.BufferReader(body), []
        try:
            while source.tell() < len(body):
                streams.append(list(replies(source, self.logs)))
        except VgiError as error:
            assert response.headers["x-vgi-rpc-error"] == "true"
            error.status = response.status
            raise
        assert response.status == 200
        return streams

    def unary(self, method, body, **headers):
        (stream,) = self.post(method, body, **headers)
        return stream

    def init(self, call, **fields):
        (header,), output = self.post("init/init", request("init", call.init(**fields), self.version))
        return HttpStream(call, fields, header, self, output)


class HttpStream(Stream):
    """Set `client` to go on with another server, and `tokens` to go on from another turn."""

    def __init__(self, call, fields, header, client, output):
        super().__init__(call, fields, header)
        self.client, self.tokens = client, {}
        assert self.take(output) is None, "a repeated init would lose the rows of the first"

    def send(self, batch, keys=None):
        while CURSOR in self.tokens:
            (output,) = self.client.post("init/exchange", encode(batch, self.tokens | (keys or {})))
            if self.is_exchange and keys != CANCEL:
                assert CURSOR in output[0].keys, "an exchange's cursor rides on its reply"
                self.take(output)
                (reply,) = output
                return reply
            if reply := self.take(output):
                return reply
        return None

    def take(self, output):
        """Keeps the tokens, and returns the batch that carries none."""
        self.tokens = {key: token for key, token in self.tokens.items() if key == CALL}
        self.tokens |= {key: one.keys[key] for one in output for key in (CALL, CURSOR) if key in one.keys}
        data = [reply for reply in output if CURSOR not in reply.keys]
        assert len(data) <= 1
        return data[0] if data else None

    def close(self):
        """Nothing announces the end of a stream over HTTP."""


def connect(url, version="2.2.0"):
    return (HttpClient if url.startswith("http") else SocketClient)(url, version)
