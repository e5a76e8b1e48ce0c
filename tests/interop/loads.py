"""Loads that would each take far more memory than a server's budget.

Run it on a release build, with ANABRANCH_BINARY, for the table in docs/performance.md.
"""

import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from subprocess import PIPE, Popen
from tempfile import TemporaryDirectory

import anabranch
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from conftest import Server, open_duckdb
from mock_api import Api
from observe import ADMIN, MIB, peak_rss
from protocol import call, ticket
from pyarrow import flight

BUDGET = 256 * MIB
BOUND = BUDGET * 5 // 4 + 128 * MIB
AS_ADA = flight.FlightCallOptions(headers=[(b"authorization", b"Bearer ada-token")])
BATCH_ROWS = 100_000


class Rig:
    """A server that Ada loads. `scale` is the share of each load's rows to send, for a slow build."""

    def __init__(self, scale=1.0, budget=BUDGET, flags=()):
        self.scale, self.exits = scale, ExitStack()
        self.home = Path(self.exits.enter_context(TemporaryDirectory()))
        self.api = self.exits.enter_context(Api())
        (self.home / "tokens").write_text("ada ada-token\nbo bo-token\n")
        (self.home / "data").mkdir()
        access = [
            f"--token-file={self.home}/tokens",
            f"--data-dir={self.home}/data",
            f"--allow-host={self.api.host}",
        ]
        self.server = Server(
            self.home / "state.db",
            f"--memory-budget={budget}",
            "--log=error",
            *access,
            *flags,
            listeners=ADMIN,
        )
        self.exits.callback(self.server.kill)

    def client(self, principal="ada"):
        return anabranch.connect(self.server.listeners["flight"], token=f"{principal}-token")

    def rows(self, count):
        return int(count * self.scale)

    @contextmanager
    def bystander(self):
        """Yields a list that gets how long each of Bo's calls took. None of them may fail."""
        command = [sys.executable, Path(__file__).with_name("bystander.py"), self.server.listeners["flight"]]
        with Popen(command, stdin=PIPE, stdout=PIPE, text=True) as process:
            assert process.stdout.readline() == "ready\n"
            seconds = []
            yield seconds
            seconds += map(float, process.communicate()[0].split())
        assert process.returncode == 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.exits.close()


@contextmanager
def unless_refused():
    try:
        yield
    except (anabranch.Error, pa.ArrowException) as error:
        # A client that is stopped inside a reply sees only that the reply is cut off.
        if not any(word in str(error) for word in ["memory_exhausted", "Incomplete message"]):
            raise


def packed_batches(rig):
    """A dictionary, a run and a column of NULLs, each of which is gigabytes once it is unpacked."""
    rows, run = rig.rows(500_000), rig.rows(400_000_000)
    text = pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int8()), rows), ["x" * 4000])
    sevens = pa.RunEndEncodedArray.from_arrays(pa.array([run], pa.int32()), [7])
    nulls = pa.Array.from_buffers(pa.null(), run, [None])
    with rig.client() as client:
        for function, column, name, expected in [
            ("profile", text, "rows", rows),
            ("sum_columns", sevens, "v", 7 * run),
            ("approx_distinct", nulls, "result", 0),
        ]:
            assert client.call(function, pa.table({"v": column})).read_all()[name].to_pylist() == [expected]


def large_cells(rig):
    """Files of a few kilobytes that hold a gigabyte, with and without a footer that says so."""
    rows, name = rig.rows(2000), f"cells-{threading.get_ident()}"
    cells = pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int8()), rows), ["x" * 500_000])
    pq.write_table(
        pa.table({"v": cells}), rig.home / f"data/{name}-0.parquet", store_schema=False, compression="zstd"
    )
    with open_duckdb() as duckdb:
        query = f"SELECT repeat('x', 500_000) v FROM range({rows})"
        options = "STRING_DICTIONARY_PAGE_SIZE_LIMIT 1000000"
        duckdb.sql(f"COPY ({query}) TO '{rig.home}/data/{name}-1.parquet' ({options})")
    with rig.client() as client:
        batches = client.scan("read_parquet", {"path": f"{name}-*.parquet"})
        assert sum(pc.sum(pc.binary_length(batch["v"])).as_py() for batch in batches) == 2 * rows * 500_000


def messages(rig, function="sum_columns", count=1):
    """A hundred streams send 8 MB messages at once, and read nothing."""
    batch = pa.record_batch({"n": pa.arange(0, 1_000_000)})

    def send(writer):
        with suppress(pa.ArrowException):
            writer.begin(batch.schema)
            for _ in range(count):
                writer.write_batch(batch)

    with rig.server.connect() as client, ThreadPoolExecutor(100) as senders:
        streams = [client.do_exchange(call(function), AS_ADA) for _ in range(100)]
        wait([senders.submit(send, writer) for writer, _ in streams], timeout=4)
        time.sleep(1)
        for _, reader in streams:
            reader.cancel()
        senders.shutdown()
        for writer, _ in streams:
            with suppress(pa.ArrowException):
                writer.close()


def unread_replies(rig):
    """The same, with four messages each that are all sent back."""
    messages(rig, "echo", 4)


def unread_scans(rig):
    """Fifty scans of the largest batches, which nobody reads."""
    scan = ticket(call={"function": "sequence", "arguments": {"count": 10**12, "batch_size": 1 << 24}})
    with rig.server.connect() as client:
        readers = []
        for _ in range(50):
            with unless_refused():
                readers.append(client.do_get(scan, AS_ADA))
        time.sleep(3)
        for reader in readers:
            reader.cancel()


def large_bodies(rig):
    """`http_fetch` of 64 bodies of 16 MiB."""
    rig.api.routes["/large"] = b"x" * (16 * MIB)
    with rig.client() as client, unless_refused():
        for batch in client.call("http_fetch", pa.table({"url": [f"{rig.api.url}/large"] * 64})):
            assert set(pc.binary_length(batch["body"]).to_pylist()) == {16 * MIB}


def scattered(count, start, end):
    """Batches of `key` and `n`. Over the rows 0 to `count`, each key comes once and in no order."""
    for first in range(start, end, BATCH_ROWS):
        n = pa.arange(first, min(first + BATCH_ROWS, end))
        mixed = pc.multiply(n, 1_000_003)
        yield pa.record_batch(
            {"key": pc.subtract(mixed, pc.multiply(pc.divide(mixed, count), count)), "n": n}
        )


def each_key_once(rig, function, count, is_right, *arguments, **options):
    with rig.client() as client, client.open(function, *arguments, **options) as execution:

        def send(half):
            rows = scattered(count, half * count // 2, (half + 1) * count // 2)
            execution.run(half, rows)

        with ThreadPoolExecutor(2) as senders:
            list(senders.map(send, range(2)))
        seen = 0
        for batch in execution.finalize(2).to_batches():
            assert batch["key"].equals(pa.arange(seen, seen + batch.num_rows))
            assert is_right(batch)
            seen += batch.num_rows
        assert seen == count


def many_groups(rig, count=6_000_000):
    """`approx_distinct` of six million groups."""

    def is_right(batch):
        return pc.all(pc.equal(batch["result"], 1)).as_py()

    each_key_once(rig, "approx_distinct", rig.rows(count), is_right, group_by=["key"])


def many_keys(rig, count=4_000_000):
    """`sessionize` of four million keys."""
    count = rig.rows(count)

    def is_right(batch):
        mixed = pc.subtract(pc.multiply(batch["start"], 1_000_003), batch["key"])
        is_its_time = pc.equal(pc.multiply(pc.divide(mixed, count), count), mixed)
        return (
            pc.all(pc.and_(is_its_time, pc.equal(batch["events"], 1))).as_py()
            and batch["end"] == batch["start"]
        )

    each_key_once(rig, "sessionize", count, is_right, {"key": "key", "time": "n", "gap_seconds": 1})


LOADS = [
    packed_batches,
    large_cells,
    messages,
    unread_replies,
    unread_scans,
    large_bodies,
    many_groups,
    many_keys,
]


def mix(rig, seed, rounds=3):
    """Three loads at a time. Any may now be refused, but what it gives must still be right."""

    def keep_loading(loads):
        for load in loads:
            with unless_refused():
                load(rig)

    chance = random.Random(seed)
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(keep_loading, [chance.choices(LOADS, k=rounds) for _ in range(3)]))


def measure(name, load, **options):
    with Rig(**options) as rig, rig.bystander() as seconds:
        start = time.perf_counter()
        load(rig)
        took, peak = time.perf_counter() - start, peak_rss(rig.server) / MIB
    print(f"| {name} | {took:.1f} | {peak:.0f} | {max(seconds) * 1000:.0f} |", flush=True)


def main(names):
    ample = {"budget": 128 << 30, "flags": ["--max-state-bytes=16GiB"]}
    cases = {load.__name__: (load, {}) for load in LOADS}
    cases |= {f"mix {seed}": (partial(mix, seed=seed), {}) for seed in range(1, 6)}
    for load in [many_groups, many_keys]:
        cases[f"30 million: {load.__name__}"] = (partial(load, count=30_000_000), {})
        cases[f"30 million: {load.__name__}, with memory to spare"] = (partial(load, count=30_000_000), ample)
    print("| Load | Seconds | Peak RSS, MiB | Slowest small call, ms |\n|---|---|---|---|")
    for name, (load, options) in cases.items():
        if not names or any(wanted in name for wanted in names):
            measure(name, load, **options)


if __name__ == "__main__":
    main(sys.argv[1:])
