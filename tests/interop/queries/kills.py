"""Kills in the middle of a long stream, where a closed socket could pass for the end of the data."""

import random
import time
from itertools import cycle, islice

from .engine import EngineLostError
from .rig import Rig

# What is killed, on which transport.
TARGETS = {"stdio": "stdio", "stdio relay": "stdio", "launch": "launch", "unix": "unix", "tcp": "tcp"}
ENDLESS = 10**15
# Each row takes a number from a sequence, which another connection can watch.
WATCHED = "nextval('progress') > 0"
# An input is watched before it is sent. A kill before its first exchange would only start another worker.
INPUT_UNDER_WAY = 5 * 2048
MOST_TRIES = 20


def streams():
    """The name, the catalog, the query and the right count of each stream."""
    for size, batch, rows in [("small", 10, 20_000), ("large", 500_000, 3_000_000)]:
        for name, alias, source, count in [
            ("scan", "a", f"a.sequence({ENDLESS}, batch_size := {batch})", ENDLESS),
            ("finalize output", "x", f"x.count_at_finalize({rows}, {batch}, (SELECT 1))", rows),
            ("buffering output", "x", f"x.count_after_buffering({rows}, {batch}, (SELECT 1))", rows),
        ]:
            yield f"{name}, {size} batches", alias, f"SELECT count(n) FROM {source} WHERE {WATCHED}", count
    for size, value in [("small", "range"), ("large", "repeat('wide', 500) || range")]:
        table = f"(SELECT {value} AS n FROM range({ENDLESS}) WHERE {WATCHED})"
        yield f"table-in-out input, {size} batches", "a", f"SELECT count(n) FROM a.echo({table})", ENDLESS
    table = f"(SELECT 1 AS n FROM range({ENDLESS}) WHERE {WATCHED})"
    yield "input before a finalize", "a", f"SELECT sum(n) FROM a.partial_sum({table})", ENDLESS


def run(seed, target, kills, tally):
    rng = random.Random(f"{seed}/{target}")
    with Rig(TARGETS[target]) as rig:
        for name, alias, sql, count in islice(cycle(streams()), kills):
            threads = rng.choice([1, 1, 2, 4, 8])
            kill = rig.kill_relays if target == "stdio relay" else rig.servers[alias].restart
            try:
                failure = kill_during(rig, sql, count, threads, kill, rng)
            except EngineLostError as lost:
                failure = str(lost)
                rig.recover()
            if failure:
                tally.fail(f"{failure}\nseed {seed}, {target}, {threads} threads\n{sql}")
            tally.add(
                "FAILED" if failure else "error", ("kills by target", target), ("kills by stream", name)
            )


def kill_during(rig, sql, count, threads, kill, rng):
    """Gives what went wrong, if anything. A kill that comes after the last row is made again."""
    for _ in range(MOST_TRIES):
        rig.engine.rows("CREATE OR REPLACE SEQUENCE progress")
        watch = (
            f"FROM duckdb_sequences() WHERE last_value > {1 if sql.endswith(WATCHED) else INPUT_UNDER_WAY}"
        )
        rig.engine.send([sql], [f"SET threads = {threads}"], watch=watch)
        has_begun = rig.engine.receive()
        time.sleep(rng.uniform(0, 0.03))
        kill()
        [outcome] = rig.engine.receive()
        rig.settle()
        if not has_begun:
            return f"the query ended before its first row: {outcome}"
        if isinstance(outcome, str):
            return None
        if (got := outcome[0][0].as_py()) != count:
            return f"a short result: {got} of {count}"
    return f"the query outran {MOST_TRIES} kills"
