"""Measures Anabranch beside its outside peers, checks every result, and prints Markdown tables."""

import argparse
import subprocess
import sys

import duckdb_cases
import flight_cases
import guard_cases
import python_cases
import report
import servers
from measure import Case, compare

# These are defined and measured in benches/compare.
RUST_CLIENT_CASES = ["Flight echo, pipelined, 2048 rows", "Flight echo, pipelined, 65536 rows"]


def main() -> None:
    parser = argparse.ArgumentParser("benches/peers/run", description=__doc__, allow_abbrev=False)
    parser.add_argument("filter", nargs="?", default="", help="run only the cases whose name has this text")
    parser.add_argument("--rounds", type=int, default=15, metavar="N", help="pairs in a case (default: 15)")
    parser.add_argument("--quick", action="store_true", help="run each case once on little data")
    parser.add_argument("--list", action="store_true", help="list the cases, and run none")
    parser.add_argument("--guards", metavar="BINARY", help="instead, compare with this build of 0.1.0")
    options = parser.parse_args()

    rust_names = [name for name in RUST_CLIENT_CASES if options.filter in name]
    cases = [
        case for each in (flight_cases, duckdb_cases, python_cases) for case in each.cases(options.quick)
    ]
    if options.guards:
        rust_names, cases = [], list(guard_cases.cases(options.quick, options.guards))
    cases = [case for case in cases if options.filter in case.name]
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not rust_names and not cases:
        parser.error(f"no case has {options.filter!r} in its name")

    if options.list:
        lines = [f"{name}: pyarrow's server" for name in rust_names]
        print(*lines, *(f"{case.name}: {case.baseline}" for case in cases), sep="\n")
        return
    if rust_names:
        run_rust_client(options.filter, options.rounds, options.quick)
    if cases:
        run(cases, options.rounds, options.quick)


def run_rust_client(text: str, rounds: int, quick: bool) -> None:
    options = [text, "--quick" if quick else f"--rounds={rounds}", "--peer", *servers.PYARROW_COMMAND]
    if subprocess.run(["cargo", "bench", "--bench", "compare", "--", *options]).returncode:
        sys.exit("error: the Rust client's cases failed")
    print()


def run(cases: list[Case], rounds: int, quick: bool) -> None:
    print(report.header(rounds, quick), flush=True)
    for case in cases:
        print(report.row(case, compare(case, 1 if quick else rounds)), flush=True)


if __name__ == "__main__":
    main()
