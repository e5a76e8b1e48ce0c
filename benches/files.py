"""Times `anabranch run` on many files and on wide ones, checks each result, and prints a Markdown table.

Run it with the Python of tests/interop/install, and name the binary.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq

ROUNDS = 9
ROWS = 1000

# Takes the command's output.
Check = Callable[[str], bool]


def report(name: str, arguments: list[str], is_right: Check) -> None:
    seconds, peaks = [], []
    for _ in range(ROUNDS):
        # A child that Python forks would count Python's own memory in its peak.
        command = ["/usr/bin/time", "--format=%M", "--output=peak", sys.argv[1], "run", *arguments]
        start = time.perf_counter()
        output = subprocess.check_output(command, text=True)
        seconds.append(time.perf_counter() - start)
        peaks.append(int(Path("peak").read_text()) / 1024)
        if not is_right(output):
            sys.exit(f"error: {name} gave a wrong result")
    print(f"| {name} | {median(seconds):.2f} | {median(peaks):.0f} |", flush=True)


def many_files(count: int) -> None:
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table({"n": range(ROWS)}), sink)
    files = {
        "parquet": sink.getvalue().to_pybytes(),
        "csv": "\n".join(["n", *map(str, range(ROWS))]).encode(),
    }
    for format, contents in files.items():
        for number in range(count):
            folder = Path(f"{format}{count}/k={number // 10}")
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{number}.{format}").write_bytes(contents)
        total = f"n\n{count * sum(range(ROWS))}\n"
        arguments = ["sum_columns", f"{format}{count}", "--hive-partitioning", "--input=n"]
        report(f"`run`, {count:,} {format} files", arguments, total.__eq__)
    scan = ["read_parquet", "--data-dir=.", f"--arg=path=parquet{count}", "--arg=hive_partitioning=true"]
    report(f"`read_parquet`, {count:,} files", [*scan, "--output=out.arrow"], has_shape(count * ROWS, 2))


def has_shape(rows: int, columns: int) -> Check:
    return lambda _: pa.ipc.open_file("out.arrow").read_all().shape == (rows, columns)


def wide(columns: int) -> None:
    names = [f"c{number}" for number in range(columns)]
    Path("wide.csv").write_text(",".join(names) + "\n" + (",".join(["1"] * columns) + "\n") * 100)
    report(f"{columns:,} columns, CSV to Parquet", ["echo", "wide.csv", "--output=wide.parquet"], "".__eq__)
    scan = ["read_parquet", "--data-dir=.", "--arg=path=wide.parquet", f"--columns={','.join(names[::2])}"]
    report(
        f"{columns:,} columns, every other one", [*scan, "--output=out.arrow"], has_shape(100, columns // 2)
    )
    Path("sparse.ndjson").write_text("".join(f'{{"{name}":1}}\n' for name in names))
    ones = ",".join(["1"] * columns)
    report(f"{columns:,} keys, one in each JSON row", ["sum_columns", "sparse.ndjson"], lambda it: ones in it)


def main() -> None:
    sys.argv[1] = os.path.abspath(sys.argv[1])
    print("| Case | Seconds | Peak RSS, MiB |\n|---|---|---|")
    with TemporaryDirectory() as home:
        os.chdir(home)
        many_files(1_000)
        many_files(10_000)
        wide(1_600)
        wide(16_000)


if __name__ == "__main__":
    main()
