"""Queries from DuckDB on one thread, on Anabranch and on the other VGI workers."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product
from typing import NamedTuple

import haybarn
import servers
from measure import Case, Work, expect

os.environ["QUERY_FARM_TELEMETRY_OPT_OUT"] = "1"


class Query(NamedTuple):
    function: str
    argument: str
    rows: int
    stateful: bool = False
    is_aggregate: bool = False


QUERIES = [
    Query("echo", "(FROM numbers)", 2_000_000),
    Query("sequence", "{rows}", 4_000_000),
    Query("partial_sum", "(FROM numbers)", 2_000_000, stateful=True),
]
SETTINGS = {"": "", ", cache off": "SET vgi_result_cache = false; SET vgi_exchange_input_dedup = false"}
LISTENERS = {"socket": "vgi-unix", "HTTP": "vgi-http"}


def peers(transport: str, stateful: bool) -> Iterator[tuple[str, servers.Server]]:
    if transport == "HTTP":
        yield "vgi crate", partial(servers.vgi_crate, "--http")
        yield "vgi crate, uncompressed", partial(servers.vgi_crate, "--http-uncompressed")
        return
    on_socket = partial(servers.vgi_crate, "--unix")
    yield "vgi crate", on_socket
    if stateful:
        yield "vgi crate, memory store", partial(on_socket, VGI_WORKER_SHARED_STORAGE="memory")
    yield "vgi-python", servers.vgi_python


def cases(quick: bool) -> Iterator[Case]:
    for transport, query, (suffix, settings) in product(LISTENERS, QUERIES, SETTINGS.items()):
        rows = 10_000 if quick else query.rows // (5 if transport == "HTTP" else 1)
        side = partial(database, query=query._replace(rows=rows), settings=settings)
        for name, peer in peers(transport, query.stateful):
            yield Case(
                name=f"DuckDB {query.function}, {transport}{suffix}",
                unit="million rows/s",
                amount=rows / 1e6,
                ours=partial(side, partial(servers.anabranch, LISTENERS[transport]), "anabranch"),
                baseline=name,
                # The vgi crate's default name for a catalog, which the Python worker takes too.
                theirs=partial(side, peer, "example"),
            )


@contextmanager
def database(server: servers.Server, catalog: str, query: Query, settings: str) -> Iterator[Work]:
    rows = query.rows
    sql = f"SELECT count(n), sum(n) FROM worker.{query.function}({query.argument.format(rows=rows)})"
    expected = (1 if query.stateful else rows, rows * (rows - 1) // 2)
    if query.is_aggregate:
        sql, expected = f"SELECT worker.{query.function}({query.argument}) FROM numbers", (10,)

    with server() as url, connect(threads=1) as db:
        attach(db, url, catalog, settings)
        db.execute("CREATE TABLE numbers AS FROM range(?) t(n)", [rows])
        yield lambda: expect(db.execute(sql).fetchall(), [expected])


def connect(threads: int) -> haybarn.DuckDBPyConnection:
    db = haybarn.connect(config={"threads": threads, "autoinstall_known_extensions": False})
    return db.execute("SET enable_progress_bar = false")


def attach(db: haybarn.DuckDBPyConnection, url: str, catalog: str, settings: str) -> None:
    extension = "airport" if url.startswith("grpc") else "vgi"
    for name in ["httpfs", extension]:
        db.load_extension(f"{os.environ['DUCKDB_EXTENSIONS']}/{name}.duckdb_extension")
    db.execute(f"{settings}; ATTACH '{catalog}' AS worker (TYPE {extension}, LOCATION '{url}')")
