"""Records Flight conversations, each once in JSON and once in protobuf."""

import base64
import json

import pyarrow as pa
import recording
from google.protobuf import descriptor_pb2, json_format, message_factory
from protocol import COLUMN_N, compare_n, delta, ipc, snapshot
from vgi_wire import numbers, row

TIME = "2026-01-01T00:00:00Z"
SECRET = {
    "name": "example",
    "type": "vgi_example",
    "provider": "config",
    "scope": ["s3://bucket/"],
    # A value of every kind.
    "values": {
        "api_key": "not-a-secret",
        "use_ssl": True,
        "offset": -5,
        "serial": 2**64 - 1,
        "timeout": 1.5,
        "ports": [1, 2],
        "owner": {"name": "ada"},
        "nothing": None,
    },
    "arrow_values": ipc(pa.record_batch({"port": pa.array([443], pa.int32())})),
}


def tagged(value):
    """A plain value as the message `Value`."""
    match value:
        case None:
            return {}
        case list():
            return {"list": {"values": [tagged(item) for item in value]}}
        case dict():
            return {"object": {"values": {key: tagged(item) for key, item in value.items()}}}
    kind = {bool: "bool", int: "int", float: "float", str: "text"}[type(value)]
    return {"uint" if kind == "int" and value >= 2**63 else kind: value}


def canonical(value, message):
    """Our JSON as protobuf's, which differs in how it writes a `Value`."""
    if message is None:
        return value
    if message.name == "Value":
        return tagged(value)
    if message.GetOptions().map_entry:
        return {key: tagged(item) for key, item in value.items()}
    if isinstance(value, list):
        return [canonical(item, message) for item in value]
    return {key: canonical(item, message.fields_by_name[key].message_type) for key, item in value.items()}


class Talk:
    """One scene. It speaks JSON if it has no protobuf `classes`."""

    def __init__(self, server, classes):
        self.player, self.classes, self.steps = recording.Player(server), classes, []

    def message(self, type, /, **fields):
        if not self.classes:
            return {"json": fields}
        message = self.classes[f"anabranch.v1.{type}"]()
        json_format.ParseDict(canonical(fields, message.DESCRIPTOR), message)
        return recording.kept(message.SerializeToString(deterministic=True), type)

    def ask(self, method, fails=None, **fields):
        step = {"method": method, **fields}
        answer = self.player.play(step)
        assert answer.get("reason") == fails, (step, answer)
        self.steps.append(step | {"answer": answer})
        return answer

    def id_in(self, opened):
        if not self.classes:
            return opened["json"]["execution_id"]
        data = base64.b64decode(opened["protobuf"])
        return self.classes["anabranch.v1.Opened"].FromString(data).execution_id

    def open(self, function, **fields):
        request = self.message("Call", function=function, **fields)
        return self.id_in(self.ask("do_action", action="open", request=request)["results"][0])

    def act(self, action, id, fails=None):
        self.ask("do_action", fails, action=action, request=self.message("ExecutionRef", execution_id=id))

    def send(self, method, fails=None, **request):
        return self.ask(method, fails, request=self.message("Request", **request))

    def scan(self, function, fails=None, **fields):
        self.send("do_get", fails, call={"function": function, **fields})

    def exchange(self, *inputs, fails=None, **request):
        self.ask("do_exchange", fails, request=self.message("Request", **request), inputs=inputs)

    def input(self, batch=None, **metadata):
        input = {} if batch is None else {"batch": ipc(batch)}
        return input | ({"metadata": self.message("Input", **metadata)} if metadata else {})

    def list(self, function):
        self.ask("list_flights", request=self.message("ListFunctions", function=function))


def listing(talk):
    talk.list("")
    talk.list("sha256")
    talk.ask("list_actions")


def calls(talk):
    end = talk.input(end=True)
    talk.exchange(talk.input(numbers(1, 2)), talk.input(numbers(3)), end, call={"function": "sum_columns"})
    talk.exchange(talk.input(row({"text": "abc"}), end=True), call={"function": "sha256"})
    paged = {"function": "explode", "arguments": {"page_size": 2}, "parent_row": True}
    talk.exchange(talk.input(numbers(3, 1)), talk.input(numbers(0)), call=paged)
    pairs = pa.record_batch({"key": ["a", "a", "b"], "value": [1, 2, 2]})
    talk.exchange(talk.input(pairs), end, call={"function": "approx_distinct", "group_by": ["key"]})
    filtered = {"function": "echo", "columns": ["text"], "filters": snapshot(compare_n("ge"), values=[2])}
    letters = pa.record_batch({"n": [1, 2, 3], "text": ["a", "b", "c"]})
    talk.exchange(talk.input(letters), talk.input(letters, **json.loads(delta("lt", 3))), call=filtered)
    copy = {"function": "write_parquet", "copy": {"format": "write_parquet", "path": "copied.parquet"}}
    talk.exchange(talk.input(letters), end, call=copy)
    if not talk.classes:
        talk.ask("do_exchange", path="sum_columns", inputs=[talk.input(numbers(1, 2))])
        talk.scan("sequence", arguments={"count": "2"}, maxWorkers="1", parentRow=None)


def fan_out(talk):
    id = talk.open("sum_columns", max_workers=2, secrets=[SECRET])
    finalize = {"execution_id": id, "substreams": 2, "secrets": [SECRET]}
    for number in [1, 1, 0]:
        talk.send("do_get", "missing_substreams", finalize=finalize)
        substream = {"execution_id": id, "id": number, "secrets": [SECRET]}
        talk.exchange(talk.input(numbers(number, 10), end=True), substream=substream)
    talk.act("status", id)
    talk.send("do_get", finalize=finalize)
    talk.exchange(talk.input(numbers(1), end=True), fails="sealed", substream={"execution_id": id, "id": 2})
    talk.act("status", id)
    talk.act("release", id)
    talk.act("status", id, "unknown_execution")


def scans(talk):
    scan = {"function": "sequence", "arguments": {"count": 20, "batch_size": 2}, "max_workers": 2}
    talk.send("get_schema", call=scan)
    info = talk.send("get_flight_info", call=scan)
    for ticket in info["tickets"]:
        talk.ask("do_get", request=ticket)
    info = talk.send("get_flight_info", call=scan | {"secrets": [SECRET]})
    talk.ask("do_get", "secrets_not_sent", request=info["tickets"][0])

    talk.scan("sequence", arrow_arguments=ipc(row({"": 3, "batch_size": 2})))
    talk.scan("sequence", arguments={"count": 2}, if_none_match="tag", if_modified_since=TIME)
    keys = {"kind": "external", "batch_index": 0, "column_index": 0, "column_name": "n"}
    among = snapshot({"node": "in", "expression": COLUMN_N, "set": keys, "negated": False})
    talk.scan("sequence", arguments={"count": 9}, filters=among, join_keys=[ipc(numbers(2, 7))])
    order = {"column": "n", "descending": True, "nulls_first": True, "limit": 100}
    talk.scan("read_parquet", arguments={"path": "part-0.parquet"}, order_by=order)
    table = pa.record_batch({"id": pa.array([], pa.int32()), "letter": pa.array([], pa.string())})
    copy = {"format": "read_parquet", "path": "part-0.parquet", "expected_schema": ipc(table)}
    talk.scan("read_parquet", copy=copy)


def refusals(talk):
    talk.scan("no_such_function", "unknown_function")
    talk.scan("sequence", "invalid_argument", arguments={"count": -1})
    talk.exchange(talk.input(numbers(1)), fails="input_not_ended", call={"function": "sum_columns"})


def beyond_the_built_ins(talk):
    """No built-in function takes these fields, or sets them."""
    for function in ["versioned", "sample_echo", "multiply_by_setting", "return_secret_value"]:
        talk.list(function)
    talk.scan("versioned", at={"unit": "VERSION", "value": 2})
    talk.scan("sample_echo", arguments={"count": 1}, sample={"percentage": 12.5, "seed": -3})
    order = {"column": "n", "descending": True, "nulls_first": True, "limit": 7}
    talk.scan("order_echo", arguments={"count": 1}, order_by=order)
    two = talk.input(numbers(2))
    for settings in [{"settings": {"multiplier": 3}}, {"arrow_settings": ipc(row({"multiplier": 4}))}]:
        talk.exchange(two, call={"function": "multiply_by_setting", **settings})
    no_columns = talk.input(numbers(2).select([]))
    talk.exchange(no_columns, call={"function": "return_secret_value", "secrets": [SECRET]})
    talk.exchange(two, call={"function": "blended_paged", "arguments": {"cache_ttl": 60}})
    cached = talk.input(numbers(2), if_none_match="v1", if_modified_since=TIME)
    talk.exchange(two, cached, call={"function": "blended_paged", "arguments": {"revalidate": True}})


def jobs(talk):
    call = {"function": "quotient", "job": "j", "on_error": "column", "max_errors": "50%"}
    rows = talk.input(pa.record_batch({"dividend": [4, 4, 4], "divisor": [2, 0, 2]}))
    talk.exchange(rows, call=call)
    talk.ask("do_action", action="jobs", request=talk.message("ListJobs"))
    for fails in [None, "unknown_job"]:
        talk.ask("do_action", fails, action="delete_job", request=talk.message("JobRef", name="j"))


def record(server, folder):
    """`server` gives the server of a kind."""
    files = descriptor_pb2.FileDescriptorSet.FromString((folder / "proto.binpb").read_bytes()).file
    for encoding, classes in {"JSON": None, "protobuf": message_factory.GetMessages(files)}.items():
        for scene in [listing, calls, fan_out, scans, refusals, beyond_the_built_ins, jobs]:
            kind = "conformance" if scene in [beyond_the_built_ins, jobs] else "anonymous"
            talk = Talk(server(kind), classes)
            scene(talk)
            yield {"name": f"{scene.__name__} in {encoding}", "server": kind, "steps": talk.steps}
