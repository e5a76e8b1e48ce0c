"""Leaves every kind of unfinished work in a store. Each scene has the steps that finish it."""

import base64
import os
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal

import pyarrow as pa
import pytest
import recording
from protocol import Execution, action, call, compare_n, exchange, ipc, snapshot, ticket
from vgi_wire import CONTINUE, CURSOR, NUMBERS, Call, HttpClient, delta, no_rows, numbers, request

END = {"json": {"end": True}}
NOON = datetime(2026, 1, 1, 12, tzinfo=timezone.utc)
# So many pending rows are just too many for a cursor.
LARGE = 16_500


def figures(*ns):
    return pa.record_batch(
        {
            "n": [None, *(n * 2**53 + 1 for n in ns)],
            "unsigned": pa.array([1, *map(abs, ns)], pa.uint64()),
            # Only an exact sum keeps the tenths beside these, which cancel.
            "x": [0.1, *(n * 2.0**300 for n in ns)],
            "infinite": [1.0, *(float("inf") if n == 1 else 0.5 for n in ns)],
            "price": pa.array([None, *(Decimal(n) / 4 for n in ns)], pa.decimal128(10, 2)),
            "wide": pa.array([0, *(-(10**45) * n * n for n in ns)], pa.decimal256(60, 0)),
        }
    )


def mixed(*ns):
    """Has a column for each way in which a sketch hashes a value."""
    columns = {
        "n": (pa.int64(), lambda n: n),
        "x": (pa.float64(), lambda n: n / 4),
        "price": (pa.decimal128(10, 2), lambda n: Decimal(n) / 4),
        "flag": (pa.bool_(), lambda n: n > 0),
        "text": (pa.string(), lambda n: f"é{n}"),
        "view": (pa.string_view(), lambda n: f"longer than twelve bytes {n}"),
        "coded": (pa.dictionary(pa.int8(), pa.string()), str),
        "blob": (pa.binary(), lambda n: bytes([n % 256])),
        "large_blob": (pa.large_binary(), lambda n: bytes([n % 256]) * 40),
        "fixed": (pa.binary(2), lambda n: bytes([n % 256, 0])),
        "day": (pa.date32(), lambda n: date(2026, 1, 1) + timedelta(n)),
        "list": (pa.list_(pa.int64()), lambda n: [n, None]),
        "struct": (pa.struct({"a": pa.string(), "b": pa.list_(pa.float64())}), lambda n: (str(n), [n / 2])),
    }
    return pa.record_batch(
        {name: pa.array([None, *map(make, ns)], type) for name, (type, make) in columns.items()}
    )


def grouped(*ns):
    return pa.record_batch(
        {
            "side": [[None, "odd"][n % 2] for n in ns],
            "tags": [[int(n > 2)] for n in ns],
            "value": [{"id": n, "names": [str(n), None]} for n in ns],
        }
    )


def many(count):
    """A sketch is a list, then a set, and then an array of registers. Each group's reaches one of these."""
    sizes = {0: 3, 1: 100, 2: count}
    pairs = [(group, value) for group, size in sizes.items() for value in range(size)]
    groups, values = zip(*pairs, strict=True)
    return pa.record_batch({"group": pa.array(groups, pa.int8()), "value": pa.array(values, pa.int16())})


def clicks(*minutes):
    times = pa.array([NOON + timedelta(minutes=minute) for minute in minutes], pa.timestamp("us", "UTC"))
    return pa.record_batch({"user": [["ada", None][minute % 2] for minute in minutes], "at": times})


# The last partition comes after the store was copied. It repeats some values, which must count once.
FAN_OUTS = {
    "sum_columns": ({"function": "sum_columns"}, [figures(1, 2), figures(-7), figures(4)]),
    "partial_sum": ({"function": "partial_sum"}, [figures(1, 2), figures(-7), figures(4)]),
    "profile": ({"function": "profile"}, [mixed(-3, 0, 1, 2, 90), mixed(-3, 0, 2, 7)]),
    "approx_distinct without groups": ({"function": "approx_distinct"}, [numbers(1, 2, 3), numbers(3, 4)]),
    "approx_distinct of nested values, by nested keys": (
        {"function": "approx_distinct", "group_by": ["side", "tags"]},
        [grouped(1, 2, 3), grouped(5), grouped(1, 2, 3, 4, 5, 7)],
    ),
    "approx_distinct at each size": (
        {"function": "approx_distinct", "group_by": ["group"]},
        [many(1700), many(400)],
    ),
    "sessionize": (
        {"function": "sessionize", "arguments": {"key": "user", "time": "at", "gap_seconds": 1800.5}},
        [clicks(0, 1, 200), clicks(60, 3), clicks(30, 101)],
    ),
    "a call with columns, filters and a limit on workers": (
        {
            "function": "approx_distinct",
            "group_by": ["n"],
            "columns": ["n"],
            "filters": snapshot(compare_n("ge"), values=[2]),
            "max_workers": 2,
        },
        [pa.record_batch({"n": ns, "value": ns}) for ns in [[1, 2], [0, 3]]],
    ),
}


def step(method, request, expect=None, **fields):
    return {"method": method, "request": {"json": request}, **fields, "expect": expect or {}}


def commit(id, substream, batch, expect=None, **fields):
    request = {"substream": {"execution_id": id, "id": substream}}
    return step("do_exchange", request, expect, inputs=[{"batch": ipc(batch), "metadata": END}], **fields)


def finalize(id, substreams, expect, **fields):
    return step("do_get", {"finalize": {"execution_id": id, "substreams": substreams}}, expect, **fields)


def status(id, expect=None, **fields):
    return step("do_action", {"execution_id": id}, expect, action="status", **fields)


def rows(values):
    return {"rows": [[value] for value in values]}


def begun(client, parts, **options):
    execution = Execution.open(client, **options)
    for number, part in enumerate(parts):
        execution.commit(number, [part])
    return execution


def fan_outs(client):
    for name, (options, parts) in FAN_OUTS.items():
        id = begun(client, parts[:-1], **options).id
        in_one_call = recording.contents(exchange(client, call(**options), parts, end=True).table)
        yield name, [commit(id, len(parts) - 1, parts[-1]), finalize(id, len(parts), in_one_call)]

    copy = {"copy": {"format": "write_parquet", "path": "copied.parquet"}}
    plain = {"arguments": {"path": "written.parquet", "compression": "zstd", "row_group_size": 2}}
    for path, options in {"written.parquet": plain, "copied.parquet": copy}.items():
        id = begun(client, [numbers(1, 2), numbers(3)], function="write_parquet", **options).id
        scan = {"call": {"function": "read_parquet", "arguments": {"path": path}}}
        read = step("do_get", scan, rows([1, 2, 3, 4]))
        yield f"the spool of {path}", [commit(id, 2, numbers(4)), finalize(id, 3, None), read]


def stages(client):
    id = begun(client, [], function="explode", arguments={"page_size": 2}, parent_row=True).id
    yield "only opened", [status(id), commit(id, 0, numbers(1, 2), {"rows": [[0, 0], [0, 1], [1, 1]]})]

    execution = begun(client, [numbers(1000)], function="sum_columns")
    execution.commit(0, [numbers(1)])
    execution.commit(1, None)
    execution.cancel_midway(2, [numbers(100)])
    id = execution.id
    missing = finalize(id, 3, {"reason": "missing_substreams"})
    other_schema = commit(id, 2, pa.record_batch({"other": [1]}), {"reason": "invalid_input"})
    ending = [commit(id, 2, numbers(10)), finalize(id, 3, rows([11]))]
    yield "repeated, empty and abandoned attempts", [status(id), missing, other_schema, *ending]

    execution = begun(client, [numbers(1, 2)], function="write_parquet", arguments={"path": "done.parquet"})
    id, result = execution.id, recording.contents(execution.finalize(1))
    late = commit(id, 1, numbers(3), {"reason": "sealed"})
    release = step("do_action", {"execution_id": id}, action="release")
    steps = [status(id), late, finalize(id, 1, result), release, status(id, {"reason": "unknown_execution"})]
    yield "a recorded result", steps

    execution = begun(client, [numbers(2**62), numbers(2**62)], function="sum_columns")
    must_fail("overflow", execution.finalize, 2)
    id = execution.id
    yield "sealed without a result", [status(id), finalize(id, 2, {"reason": "invalid_argument"})]


def must_fail(cause, action, *arguments):
    with pytest.raises(pa.ArrowException, match=cause):
        action(*arguments)


def scans(client, data):
    def read(id, substream, values):
        return step("do_get", {"substream": {"execution_id": id, "id": substream}}, rows(values))

    options = {"function": "read_parquet", "arguments": {"path": "part-*.parquet"}, "columns": ["n"]}
    id = action(client, "open", **options, order_by={"column": "n", "limit": 100})["execution_id"]
    # A file that seems changed stops the first reader at its third piece.
    os.utime(data / "part-1.parquet")
    must_fail("file_changed", lambda: client.do_get(ticket(substream={"execution_id": id})).read_all())
    os.utime(data / "part-1.parquet", (recording.MODIFIED, recording.MODIFIED))
    yield "a half-read scan", [read(id, 1, range(12, 24)), read(id, 0, range(12))]

    table = pa.record_batch({"id": pa.array([], pa.int32()), "letter": pa.array([], pa.string())})
    copy = {"format": "read_parquet", "path": "part-0.parquet", "expected_schema": ipc(table)}
    id = Execution.open(client, "read_parquet", copy=copy, columns=["id"]).id
    yield "a COPY FROM", [read(id, 0, range(8))]


def resume(stream, expect, *turns, **fields):
    turns = [{"batch": ipc(batch), "keys": keys} for batch, keys in turns]
    return {"method": "vgi", "tokens": stream.tokens, "turns": turns, **fields, "expect": expect}


def cursors(vgi, with_large):
    at_least_5 = base64.b64decode(snapshot(compare_n("ge"), values=[5]))
    stream = vgi.init(Call("sequence", 100, batch_size=2), pushdown_filters=at_least_5)
    assert stream.tick().values + stream.tick(delta("lt", 30, revision=2)).values == [5, 6, 7, 8]
    older = (no_rows(stream.input), delta("lt", 90, revision=1))
    yield "the cursor of a filtered scan", [resume(stream, rows(range(9, 30)), older, to_end=True)]

    stream = vgi.init(Call("read_parquet", "part-0.parquet", batch_size=3))
    assert stream.tick().values == [0, 1, 2]
    rest = {"rows": [[n, "abcdefgh"[n]] for n in range(3, 8)]}
    yield "a cursor inside a row group", [resume(stream, rest, to_end=True)]

    more = (no_rows(NUMBERS), CONTINUE)
    stream = vgi.feed(Call("explode", input=NUMBERS, page_size=4))
    assert stream.send(numbers(3, 6)).values == [0, 1, 2, 0]
    yield "a cursor between pages", [resume(stream, rows([1, 2, 3, 4, 5]), more, more)]

    if with_large:
        stream = vgi.feed(Call("explode", input=NUMBERS, page_size=2))
        assert stream.send(numbers(3, *[1] * LARGE)).values == [0, 1]
        assert len(stream.tokens[CURSOR]) < 1000
        yield "a cursor whose state waits in the store", [resume(stream, rows([2, 0]), more)]

    total = Call("partial_sum", input=NUMBERS)
    first = vgi.feed(total, substream_id=b"first")
    first.send(numbers(1, 2))
    vgi.feed(total, substream_id=b"second", execution_id=first.execution_id).send(numbers(10))
    init = request("init", total.init(phase="FINALIZE", execution_id=first.execution_id))
    result = {"method": "vgi", "init": base64.b64encode(init).decode(), "to_end": True, "expect": rows([113])}
    yield "the cursor of an input", [resume(first, {}, (numbers(100), {})), result]

    stream = vgi.feed(total)
    stream.send(numbers(5))
    stream = vgi.finalize(total, stream.execution_id)
    yield "the cursor of a result", [resume(stream, rows([5]), to_end=True)]


def principals(server):
    player = recording.Player(server)
    opened = player.play(step("do_action", {"function": "sum_columns"}, action="open", principal="ada"))
    id = opened["results"][0]["json"]["execution_id"]
    player.play(commit(id, 0, numbers(1, 2), principal="ada"))
    unknown = status(id, {"reason": "unknown_execution"}, principal="bo")
    yield "a principal's execution", [unknown, finalize(id, 1, rows([3]), principal="ada")]

    stream = HttpClient(server.listeners["vgi-http"], token=recording.token("ada")).init(Call("sequence", 3))
    refused = resume(stream, {"reason": "invalid_cursor"}, to_end=True, principal="bo")
    yield "a principal's cursor", [refused, resume(stream, rows(range(3)), to_end=True, principal="ada")]


def settings(client):
    id = Execution.open(client, "multiply_by_setting", settings={"multiplier": 3}).id
    yield "a call with settings", [commit(id, 0, numbers(2), rows([6]))]


def jobs(server):
    """A row is reused only if its key is made as it was."""

    def recorded(kind, batch, expect, principal=None, **options):
        request = {"call": {"job": "é", **options}}
        again = step("do_exchange", request, expect, inputs=[{"batch": ipc(batch)}], principal=principal)
        recording.Player(server(kind)).play(again)
        return again

    table, whole = mixed(-3, 0, 2), {"reused": 4}
    columns = [table.select([name]) for name in table.column_names]
    steps = [recorded("conformance", it, whole, function="blended_any") for it in columns]
    options = {"function": "multiply_by_setting", "settings": {"multiplier": 3}}
    steps.append(recorded("conformance", numbers(2), rows([6]) | {"reused": 1}, **options))
    yield "conformance", "a job's answers of each type", steps

    expect = rows([*range(40), 0, 1])
    walk = recorded("small jobs", numbers(40, 2), expect, function="explode", arguments={"page_size": 2})
    yield "anonymous", "a job that stopped between two pages", [step("do_action", {}, action="jobs"), walk]

    own = recorded("tokens", pa.record_batch({"text": ["abc"]}), {"reused": 1}, "ada", function="sha256")
    listings = [step("do_action", {}, action="jobs", principal=name) for name in ["ada", "bo"]]
    yield "tokens", "a principal's job", [*listings, own]

    id = begun(server("conformance").connect(), [], function="quotient", on_error="null", max_errors="1").id
    halves = [pa.record_batch({"dividend": [4, 4], "divisor": divisors}) for divisors in [[2, 0], [0, 0]]]
    steps = [
        commit(id, 0, halves[0], rows([2, None])),
        commit(id, 1, halves[1], {"reason": "too_many_errors"}),
    ]
    yield "conformance", "a call with row errors", steps


def leave(server, data, with_large):
    """`server` gives the server of a kind. `with_large` adds a state too large for a cursor."""
    client, vgi = server("anonymous").connect(), HttpClient(server("anonymous").listeners["vgi-http"])
    for name, steps in [*fan_outs(client), *stages(client), *scans(client, data), *cursors(vgi, with_large)]:
        yield {"name": name, "server": "anonymous", "steps": steps}
    for name, steps in settings(server("conformance").connect()):
        yield {"name": name, "server": "conformance", "steps": steps}
    for name, steps in principals(server("tokens")):
        yield {"name": name, "server": "tokens", "steps": steps}
    for kind, name, steps in jobs(server):
        yield {"name": name, "server": kind, "steps": steps}
