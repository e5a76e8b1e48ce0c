"""Functions in Python, beside a plain loop, Daft, DuckDB's own UDFs, vgi-python, and the same in Rust."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial

import addresses
import anabranch
import haybarn
import pyarrow as pa
import pyarrow.compute as pc
import servers
from duckdb_cases import SETTINGS, attach, connect
from measure import Case, Work, expect
from pyarrow import flight

FUNCTIONS = servers.HERE / "python_functions.py"
FLAGS = [f"--python={FUNCTIONS}", f"--python-interpreter={sys.executable}"]
DAFT = {"process": "Daft, in a process", "batch": "Daft, a batch function"}
BATCH = pa.record_batch({"n": pa.arange(0, 2048)})

table = cache(addresses.table)


def cases(quick: bool) -> Iterator[Case]:
    rows, batches = (10_000, 10) if quick else (1_000_000, 1000)
    rate = partial(Case, unit="million rows/s", amount=rows / 1e6)
    regex = partial(rate, "Python regex", ours=partial(from_python, rows))
    yield regex(baseline="a plain loop", theirs=partial(plain_loop, rows))
    for set_up, baseline in DAFT.items():
        yield regex(baseline=baseline, theirs=partial(daft, rows, set_up))

    total = (rows * (rows - 1) // 2,)
    queries = {
        "regex": (
            "SELECT count(d), sum(length(d)) FROM (SELECT {}domain(text) d FROM t)",
            addresses.totals(rows),
        ),
        "columns": ("SELECT sum({}doubled(n)) // 2 FROM t", total),
        "state": ("SELECT sum(n) FROM {}running_sum((SELECT n FROM t))", total),
    }
    ours = partial(on_worker, partial(servers.anabranch, "vgi-unix", *FLAGS), "anabranch")
    for name, query in queries.items():
        side = partial(database, rows, *query)
        compared = partial(rate, f"Python {name}, DuckDB", ours=partial(side, ours))
        for kind in ["native", "arrow"] if name == "regex" else []:
            yield compared(baseline=f"DuckDB's UDF, {kind}", theirs=partial(side, partial(own_udf, kind)))
        theirs = partial(side, partial(on_worker, servers.vgi_python, "example"))
        yield compared(baseline="vgi-python", theirs=theirs)

    in_rust = partial(servers.anabranch, "flight", binary=os.environ["RUST_DOUBLED_BINARY"])
    yield Case(
        name="Python columns, lock-step, 2048 rows",
        unit="µs a batch",
        amount=1e6 / batches,
        ours=partial(lock_step, partial(servers.anabranch, "flight", *FLAGS), batches),
        baseline="the same in Rust",
        theirs=partial(lock_step, in_rust, batches),
        is_time=True,
    )
    timed = partial(Case, unit="ms", amount=1e3, is_time=True)
    sides = {"ours": partial(large_state, 5 * batches), "theirs": partial(large_state, batches // 2)}
    yield timed("Python state of 50 MB, ten times the batches", baseline="a tenth of that", **sides)
    yield timed(
        "Python start to the first result",
        ours=first_result,
        baseline="a Python with pyarrow",
        theirs=bare_start,
    )


def checked(rows: int, domains: Callable[[pa.Table], pa.Array | pa.ChunkedArray]) -> Work:
    texts, expected = table(rows).select(["text"]), addresses.totals(rows)

    def work() -> None:
        found = domains(texts)
        expect((len(found) - found.null_count, pc.sum(pc.binary_length(found)).as_py()), expected)

    return work


@contextmanager
def from_python(rows: int) -> Iterator[Work]:
    with anabranch.start(FUNCTIONS) as client:
        yield checked(rows, lambda texts: client.call("domain", texts, progress=False).read_all()[0])


@contextmanager
def plain_loop(rows: int) -> Iterator[Work]:
    yield checked(rows, lambda texts: addresses.domains(texts[0]))


@contextmanager
def daft(rows: int, set_up: str) -> Iterator[Work]:
    command = [servers.HOME / "daft/bin/python", servers.HERE / "daft_peer.py", set_up, str(rows)]
    environment = {
        **os.environ,
        "DO_NOT_TRACK": "1",
        "DAFT_PROGRESS_BAR": "0",
        "PYTHONPATH": str(servers.HERE),
    }
    pipe, expected = subprocess.PIPE, addresses.totals(rows)
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, text=True) as peer:

        def work() -> None:
            print(file=peer.stdin, flush=True)
            expect(tuple(map(int, peer.stdout.readline().split())), expected)

        yield work


@contextmanager
def database(rows: int, sql: str, expected: object, functions: Callable[..., object]) -> Iterator[Work]:
    with connect(threads=2) as db, functions(db) as prefix:
        db.from_arrow(table(rows)).create("t")
        yield lambda: expect(db.execute(sql.format(prefix)).fetchone(), expected)


@contextmanager
def on_worker(server: servers.Server, catalog: str, db: haybarn.DuckDBPyConnection) -> Iterator[str]:
    with server() as url:
        attach(db, url, catalog, SETTINGS[", cache off"])
        yield "worker."


@contextmanager
def own_udf(kind: str, db: haybarn.DuckDBPyConnection) -> Iterator[str]:
    function = addresses.domains if kind == "arrow" else addresses.domain
    db.create_function("domain", function, ["VARCHAR"], "VARCHAR", type=kind, null_handling="special")
    yield ""


@contextmanager
def lock_step(server: servers.Server, batches: int) -> Iterator[Work]:
    expected = pc.add(BATCH[0], BATCH[0])

    def work() -> None:
        writer, reader = connection.do_exchange(flight.FlightDescriptor.for_path("doubled"))
        with writer:
            writer.begin(BATCH.schema)
            for _ in range(batches):
                writer.write_batch(BATCH)
                expect(reader.read_chunk().data[0], expected)

    with server() as url, flight.connect(url) as connection:
        yield work


@contextmanager
def large_state(batches: int) -> Iterator[Work]:
    def work() -> None:
        total = client.call("running_sum", [BATCH] * batches, {"state_bytes": 50_000_000}, progress=False)
        expect(total.read_all()[0].to_pylist(), [batches * pc.sum(BATCH[0]).as_py()])

    with anabranch.start(FUNCTIONS) as client:
        yield work


@contextmanager
def first_result() -> Iterator[Work]:
    @anabranch.scalar
    def shout(text: str) -> str:
        return text.upper()

    def work() -> None:
        client = started.enter_context(anabranch.start(shout))
        expect(client.call("shout", pa.table({"text": ["a"]})).read_all()[0].to_pylist(), ["A"])

    with ExitStack() as started:
        yield work


@contextmanager
def bare_start() -> Iterator[Work]:
    command = [sys.executable, "-c", "import os, pyarrow; pyarrow.array(['a']); os._exit(0)"]
    yield partial(subprocess.check_call, command)
