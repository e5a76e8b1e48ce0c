"""Times DuckDB as it attaches and lists 2,000 tables, each a Parquet file. The argument is the binary."""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import pyarrow as pa
import pyarrow.parquet as pq

sys.path.append(str(Path(__file__).parents[1] / "tests/interop"))
import conftest

TABLES, COLUMNS, RUNS = 2000, 10, 15
WAYS = {"VGI on a socket": "vgi-unix", "VGI over HTTP": "vgi-http", "Airport": "flight"}


def timed(server: conftest.Server, listener: str) -> float:
    kind = "airport" if listener == "flight" else "vgi"
    with conftest.open_duckdb("httpfs", kind) as database:
        started = time.perf_counter()
        database.execute(f"ATTACH 'anabranch' AS a (TYPE {kind}, LOCATION '{server.listeners[listener]}')")
        listed = database.execute(
            "SELECT count(*) FROM duckdb_columns() WHERE database_name = 'a'"
        ).fetchall()
        assert listed == [(TABLES * COLUMNS,)]
        return time.perf_counter() - started


if __name__ == "__main__":
    conftest.BINARY = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as data, conftest.VgiServers() as start:
        for number in range(TABLES):
            pq.write_table(pa.table({f"c{n}": [number] for n in range(COLUMNS)}), f"{data}/t{number}.parquet")
        server = start("--data-dir", data, "--tables", "--log=warn")
        print("| Client | Seconds |\n|---|---|")
        for way, listener in WAYS.items():
            print(f"| {way} | {median(timed(server, listener) for _ in range(RUNS)):.2f} |", flush=True)
