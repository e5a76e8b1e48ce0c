"""A short run of the fault harness on functions in Python."""

import subprocess
import sys

from conftest import BINARY


def test_results_are_exact_while_workers_crash_loop_and_are_killed():
    command = [BINARY.parent / "faults", "--executions=250", "--kills=1", f"--python={sys.executable}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for line in [
        "250 checked: executions",
        "50 checked: jobs",
        "fault: segfault in",
        "fault: kill -9 of a worker",
    ]:
        assert line in done.stdout
