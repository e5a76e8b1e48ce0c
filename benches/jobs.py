"""Times `anabranch run` under a job: its first run, and runs that only reuse. The argument is the binary."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def timed(binary: str, home: Path, ids: np.ndarray, reuses: bool) -> str:
    pq.write_table(pa.table({"id": pa.array(ids).cast(pa.string())}), home / "ids.parquet")
    command = [binary, "run", "sha256", home / "ids.parquet", "--store", home / "jobs.db", "--job=j"]
    timing = ["/usr/bin/time", "--format=%e %M", *command, "--output", home / "out.arrows"]
    *summary, figures = subprocess.run(timing, check=True, capture_output=True, text=True).stderr.splitlines()
    assert summary == [f"{len(ids):,} rows done, {len(ids):,} reused"] * reuses, summary
    seconds, kib = map(float, figures.split())
    return f"{len(ids) / seconds:,.0f} | {kib / 1024:.0f}"


if __name__ == "__main__":
    print("| Rows | Run | Rows a second | Peak RSS, MiB |\n|---|---|---|---|")
    for rows in [1_000_000, 10_000_000]:
        ids = np.arange(rows)
        runs = {"The first": ids, "Again": ids, "Again, shuffled": np.random.default_rng(1).permutation(ids)}
        with tempfile.TemporaryDirectory() as home:
            for number, (name, order) in enumerate(runs.items()):
                print(
                    f"| {rows:,} | {name} | {timed(sys.argv[1], Path(home), order, number > 0)} |", flush=True
                )
