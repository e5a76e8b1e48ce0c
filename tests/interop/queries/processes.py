"""Finds and kills the processes that the harness's DuckDB starts."""

import os
import select
import signal
from collections import defaultdict
from contextlib import suppress
from pathlib import Path


def descendants(ancestor):
    children = defaultdict(list)
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent, *_ = path.read_text().rpartition(")")[2].split()
            if state != "Z":
                children[int(parent)].append(int(path.parent.name))
    found = [*children[ancestor]]
    for pid in found:
        found += children[pid]
    return set(found)


def kill(pid):
    """Sends SIGKILL to a process that is not our child, and waits for its end."""
    with suppress(ProcessLookupError), open(os.pidfd_open(pid)) as handle:
        signal.pidfd_send_signal(handle.fileno(), signal.SIGKILL)
        select.select([handle], [], [])
