"""Sends the requests of a recording in `tests/formats`, and gives the answers in the form that it keeps.

A recording is a list of scenes. A scene names its server and has steps, each with a request and its `answer`.
A message is `{"json": ...}`, or `{"protobuf": BASE64, "type": NAME}`. A batch is an IPC stream in base64.
"""

import base64
import json
import math
import os
import re
import shutil
from contextlib import suppress

import pyarrow as pa
import vgi_wire
from pyarrow import flight

# A scan of Parquet files remembers when each was changed, which git does not.
MODIFIED = 1_700_000_000
# About 31 years.
FOREVER = "1e9"


def copy_data(folder, home):
    shutil.copytree(folder / "data", home / "data")
    for file in (home / "data").iterdir():
        os.utime(file, (MODIFIED, MODIFIED))


def start(start_vgi, kind, folder, home, store):
    """A server of the kind `anonymous`, `tokens`, `conformance` or `small jobs`."""
    flags = ["--execution-lease", FOREVER, "--cursor-lifetime", FOREVER, "--log", "error"]
    flags += ["--job-retention", FOREVER, "--cursor-key-file", folder / "cursor-key.txt"]
    flags += ["--max-job-bytes=200"] * (kind == "small jobs")
    if kind == "conformance":
        return start_vgi(*flags, store=store, binary="conformance-worker")
    if kind == "tokens":
        flags += ["--token-file", folder / "tokens.txt"]
    return start_vgi(*flags, "--data-dir", home / "data", store=store)


def token(principal):
    return f"{principal}-test-token-not-a-secret"


def kept(data, type):
    """A message that the server sent."""
    data = bytes(data or b"")
    if data.startswith(b"{"):
        return {"json": json.loads(data)}
    return {"protobuf": base64.b64encode(data).decode(), "type": type}


def cell(value):
    match value:
        case dict():
            return [[key, cell(item)] for key, item in value.items()]
        case list() | tuple():
            return [cell(item) for item in value]
        case None | int() | str():
            return value
        case float() if math.isfinite(value):
            return value
    return str(value)


def heads(schema):
    return [f"{field.name}: {field.type}" for field in schema]


def contents(table):
    rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
    return {"columns": heads(table.schema), "rows": cell(list(rows))}


def batch_in(text):
    return vgi_wire.decode(base64.b64decode(text))


def failure(status, error):
    """Keeps the server's words, without what pyarrow and gRPC put around them."""
    words = re.split(r"\. (?:Detail|gRPC client debug)", str(error).split("with message: ")[-1])[0]
    reason, _, message = words.partition(": ")
    return {"error": status, "reason": reason, "message": message}


class Player:
    """`ids` has the execution that now stands for each recorded one."""

    def __init__(self, server):
        self.server, self.ids = server, {}

    def play(self, step):
        self.token = step.get("principal") and token(step["principal"])
        headers = [(b"authorization", f"Bearer {self.token}".encode())] if self.token else []
        self.options = flight.FlightCallOptions(headers=headers, timeout=vgi_wire.PATIENCE_SECONDS)
        try:
            with self.server.connect() as self.client:
                return getattr(self, step["method"])(step)
        except (pa.ArrowException, flight.FlightError) as error:
            return failure(type(error).__name__, error)

    def wire(self, message):
        is_json = "json" in message
        data = json.dumps(message["json"]).encode() if is_json else base64.b64decode(message["protobuf"])
        for recorded, live in self.ids.items():
            data = data.replace(recorded.encode(), live.encode())
        return data

    def descriptor(self, step):
        if "path" in step:
            return flight.FlightDescriptor.for_path(step["path"])
        return flight.FlightDescriptor.for_command(self.wire(step["request"]))

    def output(self, reader):
        chunks = list(reader)
        table = pa.Table.from_batches([chunk.data for chunk in chunks], reader.schema)
        replies = [kept(chunk.app_metadata, "Reply") for chunk in chunks]
        counts = replies[-1].get("json", {}).get("counts") if replies else None
        return contents(table) | {"replies": replies} | ({"reused": counts["reused"]} if counts else {})

    def do_action(self, step):
        types = {"open": "Opened", "status": "Status", "jobs": "Jobs"}
        type = types.get(step["action"], "Released")
        results = self.client.do_action((step["action"], self.wire(step["request"])), self.options)
        return {"results": [kept(result.body, type) for result in results]}

    def do_get(self, step):
        return self.output(self.client.do_get(flight.Ticket(self.wire(step["request"])), self.options))

    def do_exchange(self, step):
        """Each input has a `batch`, `metadata` or both."""
        writer, reader = self.client.do_exchange(self.descriptor(step), self.options)
        # The reader reports why a write failed.
        with suppress(pa.ArrowException, flight.FlightError):
            if batches := [input["batch"] for input in step["inputs"] if "batch" in input]:
                writer.begin(batch_in(batches[0]).schema)
            for input in step["inputs"]:
                if "batch" not in input:
                    writer.write_metadata(self.wire(input["metadata"]))
                elif "metadata" in input:
                    writer.write_with_metadata(batch_in(input["batch"]), self.wire(input["metadata"]))
                else:
                    writer.write_batch(batch_in(input["batch"]))
            writer.done_writing()
        with writer:
            return self.output(reader)

    def get_schema(self, step):
        return {"columns": heads(self.client.get_schema(self.descriptor(step), self.options).schema)}

    def get_flight_info(self, step):
        info = self.client.get_flight_info(self.descriptor(step), self.options)
        return {
            "columns": heads(info.schema),
            "total_records": info.total_records,
            "opened": kept(info.app_metadata, "Opened"),
            "tickets": [kept(endpoint.ticket.ticket, "Request") for endpoint in info.endpoints],
        }

    def list_flights(self, step):
        infos = self.client.list_flights(self.wire(step["request"]), self.options)
        return {"functions": [kept(info.app_metadata, "FunctionInfo") for info in infos]}

    def list_actions(self, _):
        return {"actions": [action.type for action in self.client.list_actions(self.options)]}

    def vgi(self, step):
        """Goes on with a stream over HTTP, from its `tokens` or from an `init`. After its `turns`, if it
        says `to_end`, it ticks until the output ends."""
        client = vgi_wire.HttpClient(self.server.listeners["vgi-http"], token=self.token)
        tokens, batches = dict(step.get("tokens", {})), []

        def post(route, body):
            output = client.post(route, body)[-1]
            tokens.pop(vgi_wire.CURSOR, None)
            for reply in output:
                tokens.update({key: text for key, text in reply.keys.items() if key.endswith("_state#b64")})
                batches.append(reply.batch)

        try:
            if "init" in step:
                post("init/init", base64.b64decode(step["init"]))
            for turn in step.get("turns", []):
                post("init/exchange", vgi_wire.encode(batch_in(turn["batch"]), tokens | turn["keys"]))
            while step.get("to_end") and vgi_wire.CURSOR in tokens:
                post("init/exchange", vgi_wire.encode(vgi_wire.no_rows(vgi_wire.NO_COLUMNS), tokens))
        except vgi_wire.VgiError as error:
            return failure(error.status, error)
        return contents(pa.Table.from_batches(batches))
