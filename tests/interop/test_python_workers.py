"""The pool of Python workers: through crashes, deadlines and set-ups, a result is exact or it is an error."""

import os
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anabranch
import pyarrow as pa
import pytest
from conftest import BINARY, VgiServers, python_flags


class Trouble:
    def __init__(self, home, start):
        self.home, self._start = home, start

    def start(self, *flags, files=None):
        with (self.home / "log").open("w") as log:
            self.server = self._start(*(files or python_flags("trouble")), *flags, stderr=log)
        self.client = anabranch.connect(self.server.listeners["flight"])
        return self

    def call(self, function, *hows, **options):
        return self.client.call(function, pa.table({"how": hows}), **options).read_all()[0].to_pylist()

    def noted(self, what):
        return (
            [int(pid) for pid in (self.home / what).read_text().split()]
            if (self.home / what).exists()
            else []
        )


@pytest.fixture
def trouble(tmp_path, monkeypatch):
    monkeypatch.setenv("TROUBLE", str(tmp_path))
    with VgiServers() as start:
        yield Trouble(tmp_path, start)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def eventually(holds):
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def failure(work, *arguments, **options):
    with pytest.raises(anabranch.Error) as caught:
        work(*arguments, **options)
    return caught.value


def batches(*hows):
    return [pa.record_batch({"how": pa.array([None, how], pa.string())}) for how in hows]


def test_an_exception_has_its_type_and_the_users_own_lines(trouble):
    error = failure(trouble.start().call, "act", "raise")
    assert error.reason == "handler_failed"
    for text in [
        "ValueError: no good",
        'trouble.py", line',
        "in act\n    misbehave(how)",
        "from KeyError: 'missing'",
    ]:
        assert text in error.message
    assert "anabranch/_" not in error.message
    assert "SystemExit: 5" in failure(trouble.call, "act", "quit").message
    assert "StopIteration" in failure(trouble.call, "act", "stop").message
    assert trouble.call("act", "nothing") == trouble.noted("raise"), "the worker stays"


def test_what_is_printed_goes_to_the_log_as_text(trouble):
    trouble.start().call("act", "print")
    eventually(lambda: "to stderr \ufffd" in (trouble.home / "log").read_text())
    log = (trouble.home / "log").read_text()
    assert "to stdout" in log
    assert "\x1b" not in log


def test_run_shows_prints_beside_its_output(trouble):
    command = [BINARY, "run", "act", *python_flags("trouble"), "--format=csv"]
    done = subprocess.run(command, input="how\nprint\n", capture_output=True, text=True, check=True)
    assert done.stdout == f"result\n{trouble.noted('print')[0]}\n"
    assert done.stderr.startswith("to stdout")


@pytest.mark.parametrize("ballast", [0, 100_000])
def test_a_call_whose_worker_dies_is_repeated_from_the_snapshot(trouble, ballast):
    hows = [None, "segfault_once", None, "kill_once", "exit_once", "transient_once", None]
    counted = trouble.start().client.call("count", batches(*hows), {"ballast": ballast}).read_all()
    assert counted["rows"].to_pylist() == [2, 4, 6, 8, 10, 12, 14, -14]
    assert (
        len(set(trouble.noted("segfault_once") + trouble.noted("kill_once") + trouble.noted("exit_once")))
        >= 4
    )


def test_a_finalize_whose_worker_dies_starts_over(trouble):
    counted = trouble.start().client.fan_out("count", [batches(None)] * 3, {"at_last": "kill_once"})
    assert counted["rows"].to_pylist() == [2, 2, 2, -6]
    assert len(set(trouble.noted("kill_once"))) == 2


def test_a_large_state_that_cannot_be_replayed_is_an_error(trouble):
    reader = trouble.start().client.call(
        "count_unsteadily", batches(None, None, "kill_once"), {"ballast": 100_000}
    )
    assert "not declared deterministic" in failure(reader.read_all).message


def test_a_crash_that_comes_again_fails_the_call_and_says_where(trouble):
    error = failure(trouble.start().call, "act", "segfault")
    assert (error.reason, len(trouble.noted("segfault"))) == ("worker_died", 4)
    assert all(text in error.message for text in ["SIGSEGV", "trouble.py", "in misbehave"])
    assert failure(trouble.call, "act_once", "kill").reason == "worker_died"
    assert len(trouble.noted("kill")) == 1
    assert trouble.call("act", "nothing")


def test_an_idle_worker_that_was_killed_is_replaced(trouble):
    [first] = trouble.start("--python-workers=1").call("act_once", "nothing")
    os.kill(first, signal.SIGKILL)
    eventually(lambda: not Path(f"/proc/{first}").exists())
    assert trouble.call("act", "nothing") != [first]


def test_a_worker_past_its_deadline_is_killed(trouble):
    error = failure(trouble.start("--python-workers=1").call, "act", "loop", deadline=0.5)
    assert error.reason == "deadline_exceeded"
    assert trouble.call("act", "nothing") != trouble.noted("loop")
    assert not is_running(*trouble.noted("loop"))


def test_a_call_whose_caller_left_may_finish_but_not_go_on_for_ever(trouble):
    trouble.start("--python-workers=1")
    for how, survives in [("nap_0.3", True), ("loop", False)]:
        with trouble.client.call("act", pa.table({"how": [how]})):
            eventually(lambda how=how: trouble.noted(how))
        assert (trouble.call("act", "nothing") == trouble.noted(how)) == survives


def test_waiting_for_a_worker_and_its_set_up_is_outside_the_deadline(trouble, monkeypatch):
    monkeypatch.setenv("SET_UP", "nap_1.5")
    trouble.start("--python-workers=1")
    with ThreadPoolExecutor() as threads:
        busy = threads.submit(trouble.call, "act", "nap_2")
        eventually(lambda: trouble.noted("nap_2"))
        assert trouble.call("model", "nothing", "nothing") == 2 * busy.result()
    assert len(trouble.noted("set_up")) == 1


def test_workers_start_on_demand_and_keep_to_their_limits(trouble):
    trouble.start("--python-workers=3")
    assert len({trouble.call("act", "nothing")[0] for _ in range(5)}) == 1
    used = set()
    with ThreadPoolExecutor(8) as threads:
        while len(used) < 3:
            used.update(pid for [pid] in threads.map(lambda _: trouble.call("act", "nap_0.1"), range(16)))
    assert len(used) == 3
    assert set(trouble.call("model", *["nap_0.02"] * 50)) == set(trouble.noted("set_up"))
    assert len(trouble.noted("set_up")) == 2


@pytest.mark.parametrize(
    ("how", "cause"),
    [("raise", "ValueError: no good"), ("segfault", "SIGSEGV"), ("loop", "python_setup_timeout")],
)
def test_a_set_up_that_fails_does_so_once(trouble, monkeypatch, how, cause):
    monkeypatch.setenv("SET_UP", how)
    trouble.start("--python-setup-timeout=8")
    for _ in range(2):
        error = failure(trouble.call, "model", *["nothing"] * 10)
        assert (error.reason, cause in error.message) == ("setup_failed", True)
    assert len(trouble.noted("set_up")) == 1
    assert trouble.call("act", "nothing")


def test_a_set_up_that_was_killed_or_says_so_is_tried_again(trouble, monkeypatch):
    monkeypatch.setenv("SET_UP", "kill_once transient_once")
    assert trouble.start().call("model", "nothing") == trouble.noted("set_up")[2:]


def test_a_worker_that_outgrows_its_memory_is_killed(trouble):
    error = failure(trouble.start("--memory-budget=128MiB", "--max-restarts=1").call, "act", "hog")
    assert (error.reason, "python_worker_memory" in error.message) == ("memory_exhausted", True)
    assert trouble.call("act", "nothing")


def test_a_state_keeps_to_its_limits(trouble):
    client = trouble.start("--max-state-bytes=1MiB").client
    assert (
        failure(client.call("count", batches(None), {"ballast": 2 << 20}).read_all).reason
        == "state_too_large"
    )
    assert "cannot pickle '_thread.lock'" in failure(client.call("locked", batches(None)).read_all).message


def test_a_large_state_stays_in_its_worker(trouble):
    counted = trouble.start().client.call("count", batches(None) * 1000, {"ballast": 50_000_000}).read_all()
    assert counted["rows"][-1].as_py() == -2000
    assert len(trouble.noted("pickled")) <= 3, "until it is seen not to grow, and for the commit"


@pytest.mark.parametrize("how", ["nothing", "loop"])
def test_no_worker_or_child_of_one_outlives_a_killed_server(trouble, how):
    trouble.start("--python-workers=1").call("act", "child")
    reader = trouble.client.call("act", pa.table({"how": [how]}))
    eventually(lambda: trouble.noted(how))
    trouble.server.kill()
    eventually(lambda: not any(map(is_running, trouble.noted(how) + trouble.noted("child_pid"))))
    reader.close()


def test_a_generator_goes_on_after_a_crash_if_it_gives_the_same_rows(trouble):
    found = trouble.start().client.scan("rows", {"count": 10_000, "halfway": "kill_once"}).read_all()
    assert found["n"].to_pylist() == list(range(10_000))
    reader = trouble.client.scan("rows", {"count": 10_000, "halfway": "exit_once", "varies": True})
    assert failure(reader.read_all).reason == "replay_diverged"


def test_a_replay_is_compared_in_all_of_a_long_vector(trouble):
    assert failure(trouble.start().client.scan("vectors").read_all).reason == "replay_diverged"


def test_neither_a_secret_nor_a_task_that_was_left_behind_tells_anyone(trouble, caplog):
    trouble.start("--python-workers=1")
    secrets = [anabranch.Secret("any", {"short": "user", "long": "user:SECRET\nSECRET"})]
    for padding in ["0", "975"]:
        assert "SEC" not in failure(trouble.call, "indiscreet", padding, secrets=secrets).message
    trouble.call("indiscreet", "another")
    assert caplog.records == []


def test_hashes_agree_among_workers(trouble):
    before = trouble.start("--python-workers=1").call("indiscreet", "text")
    trouble.call("act", "kill_once")
    assert trouble.call("indiscreet", "text") == before


@pytest.mark.parametrize("transport", ["unix", "http"])
def test_a_generator_runs_once_and_is_closed_when_its_reader_stops(trouble, duckdb, transport):
    trouble.start().server.attach(duckdb, transport)
    assert duckdb.sql("SELECT count(*), sum(n) FROM a.rows(20000)").fetchall() == [(20_000, 199_990_000)]
    assert len(trouble.noted("started")) == 1
    assert duckdb.sql(f"FROM a.rows({10**15}) LIMIT 2").fetchall() == [(0,), (1,)]
    eventually(lambda: len(trouble.noted("closed")) == 2)


def test_a_slow_generator_is_paged_within_its_deadline(trouble):
    assert trouble.start().client.scan("trickle", [30]).read_all()["n"].to_pylist() == list(range(30))


def test_no_worker_runs_a_file_that_has_changed(trouble):
    source, interpreter = python_flags("trouble")
    copy = Path(shutil.copy(source.partition("=")[2], trouble.home))
    trouble.start("--python-workers=1", files=[f"--python={copy}", interpreter])
    original = copy.read_text()
    copy.write_text(original.replace("return os.getpid()", "return 0"))
    assert trouble.call("act", "nothing") != [0]
    assert "trouble.py has changed" in failure(trouble.call, "act", "kill_once").message
    copy.write_text(original)
    assert trouble.call("act", "nothing") != [0]
