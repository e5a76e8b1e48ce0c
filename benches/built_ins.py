"""Measures the CPU of `sessionize` and `profile` beside an engine's own way. It takes the binary."""

import csv
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import quantiles

import polars as pl

sys.path.append(str(Path(__file__).parents[1] / "tests/interop"))
import conftest

ROWS, ROUNDS = 4_000_000, int(os.environ.get("ROUNDS", 15))
EVENTS = f"""
    SELECT (hash(n) % 100_000)::BIGINT AS visitor, TIMESTAMP '2026-01-01' + to_seconds(n // 10) AS clicked,
        'page ' || hash(n, 1) % 1000 AS page, (hash(n, 2) % 1_000_000) / 100 AS price
    FROM range({ROWS}) t(n)
"""
OURS = """
    FROM a.sessionize(
        (SELECT visitor, clicked FROM events), key := 'visitor', "time" := 'clicked', gap_seconds := 1800
    )
"""
WINDOWS = """
    WITH marked AS (
        SELECT visitor, clicked, clicked - lag(clicked) OVER visits > INTERVAL 1800 SECONDS AS starts
        FROM events WINDOW visits AS (PARTITION BY visitor ORDER BY clicked)
    ), numbered AS (
        SELECT *, sum(coalesce(starts, true)::INT) OVER (PARTITION BY visitor ORDER BY clicked) AS visit
        FROM marked
    )
    SELECT visitor AS key, min(clicked) AS start, max(clicked) AS "end", count(*) AS events
    FROM numbered GROUP BY visitor, visit
"""


def cpu_seconds(server: int) -> float:
    """Of this process, the children that it has waited for, and the server."""
    ticks = Path(f"/proc/{server}/stat").read_text().rpartition(")")[2].split()[11:13]
    children = os.times().children_user + os.times().children_system
    return time.process_time() + children + sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def compare(case: str, baseline: str, server: int, *sides: Callable[[], object]) -> None:
    seconds: list[list[float]] = [[], []]
    expected = sides[1]()
    for number in range(ROUNDS):
        for side in [number % 2, 1 - number % 2]:
            before = cpu_seconds(server)
            assert sides[side]() == expected
            seconds[side].append(cpu_seconds(server) - before)
    ratios = [ours / theirs for ours, theirs in zip(*seconds, strict=True)]
    ours, theirs, ratio = ("{1:.2f} ({0:.2f}-{2:.2f})".format(*quantiles(it)) for it in [*seconds, ratios])
    print(f"| {case} | ↓ CPU seconds | {ours} | {baseline} | {theirs} | {ratio} |", flush=True)


def profile(file: str) -> object:
    output = subprocess.check_output([conftest.BINARY, "run", "profile", file], text=True)
    found = {row["column"]: row for row in csv.DictReader(output.splitlines())}
    return int(found["page"]["rows"]), found["page"]["max"], round(float(found["price"]["mean"]), 6)


def describe(file: str) -> object:
    frame = pl.read_parquet(file)
    frame.select(pl.all().to_physical().approx_n_unique())
    found = frame.describe(percentiles=[0.25, 0.5, 0.75, 0.95, 0.99]).rows_by_key("statistic", named=True)
    return int(found["count"][0]["page"]), found["max"][0]["page"], round(found["mean"][0]["price"], 6)


if __name__ == "__main__":
    conftest.BINARY = Path(sys.argv[1]).absolute()
    with (
        tempfile.TemporaryDirectory() as data,
        conftest.VgiServers() as start,
        conftest.open_duckdb("vgi") as db,
    ):
        server, file = start("--log=warn"), f"{data}/events.parquet"
        db.execute(f"ATTACH 'anabranch' AS a (TYPE vgi, LOCATION '{server.listeners['vgi-unix']}')")
        db.execute(f"CREATE TABLE events AS {EVENTS}; COPY events TO '{file}'")

        def digest(query: str) -> Callable[[], object]:
            sums = 'count(*), sum(hash(key, start, "end", events))'
            return lambda: db.execute(f"SELECT {sums} FROM ({query})").fetchall()

        pid = server.process.pid
        compare("`sessionize` through DuckDB", "its window functions", pid, digest(OURS), digest(WINDOWS))
        compare("`profile` of a Parquet file", "Polars", pid, lambda: profile(file), lambda: describe(file))
