"""From the repository's root: PYTHONPATH=tests/interop target/interop/venv/bin/python -m queries --help

ANABRANCH_BINARY names a build to test in place of the debug one, with `conformance-worker` beside it.
"""

import argparse
import sys
import time

from . import kills, trials
from .rig import TRANSPORTS
from .tally import Tally


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m queries", description=sys.modules[__package__].__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=1)
    add("--queries", type=int, default=600, help="how many in all, shared among the transports")
    add("--faults", type=int, default=0, help="how many of them a fault must strike")
    add("--transports", nargs="+", choices=TRANSPORTS, default=TRANSPORTS)
    add("--replay", type=trials.Case.parse, metavar="CASE", help="run only this one, as a failure names it")
    add("--repeat", type=int, default=1, help="how often to replay it, since a race needs luck")
    add("--kills", type=int, metavar="N", help="instead, kill each socket transport N times in a long stream")
    arguments = parser.parse_args()
    if not 0 <= arguments.faults <= arguments.queries:
        parser.error("--faults must be from 0 to --queries")
    return arguments


def main():
    arguments, tally, start = parse_arguments(), Tally(), time.monotonic()
    seed, transports = arguments.seed, arguments.transports
    if arguments.replay:
        trials.run([arguments.replay] * arguments.repeat, tally)
    elif arguments.kills:
        for target, transport in kills.TARGETS.items():
            if transport in transports:
                kills.run(seed, target, arguments.kills, tally)
    else:
        for index, transport in enumerate(transports):
            totals = arguments.queries - arguments.faults, arguments.faults
            shares = [len(range(index, total, len(transports))) for total in totals]
            if cases := trials.cases(seed, transport, *shares):
                trials.run(cases, tally)
            print(f"{transport}: done after {time.monotonic() - start:.0f} s", flush=True)
    print(f"{tally} in {time.monotonic() - start:.0f} s")
    return bool(tally.failures) or not tally.counts


if __name__ == "__main__":
    sys.exit(main())
