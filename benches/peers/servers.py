"""Starts each server in a child process, with a new store, and gives its address for a `with` block."""

import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

HERE = Path(__file__).parent
HOME = Path(os.environ["PEERS_HOME"]).absolute()
PYARROW_COMMAND = [sys.executable, str(HERE / "pyarrow_server.py")]

Server = Callable[[], AbstractContextManager[str]]


@contextmanager
def anabranch(listener: str, *flags: str, binary: str = "") -> Iterator[str]:
    with scratch() as (store, socket):
        command = [binary or os.environ["ANABRANCH_BINARY"], "serve", f"--store={store}/state.db", *flags]
        listeners = {"flight": "127.0.0.1:0", listener: socket if listener == "vgi-unix" else "127.0.0.1:0"}
        command += [f"--{name}={address}" for name, address in listeners.items()]
        with running(command, rf"(?s){listener} (\S+).*ready", store) as url:
            yield url


@contextmanager
def pyarrow() -> Iterator[str]:
    with scratch() as (store, _), running(PYARROW_COMMAND, r"flight (\S+)\nready", store) as url:
        yield url


@contextmanager
def vgi_crate(flag: str, **settings: str) -> Iterator[str]:
    """`flag` is `--unix`, `--http` or `--http-uncompressed`."""
    with scratch() as (store, socket):
        command = [str(HOME / "vgi-rust/target/release/vgi-peer"), flag]
        if flag == "--unix":
            command += [socket, "--idle-timeout", "0"]
        # The crate keeps its SQLite file in TMPDIR.
        with running(command, r"(?:UNIX|PORT):(.+)", store, TMPDIR=store, **settings) as address:
            yield f"unix://{address}" if flag == "--unix" else f"http://127.0.0.1:{address}"


@contextmanager
def vgi_python() -> Iterator[str]:
    with scratch() as (store, socket):
        command = [str(HOME / "venv/bin/python"), str(HERE / "vgi_python_worker.py")]
        command += ["--unix", socket, "--idle-timeout", "0"]
        with running(command, r"UNIX:(.+)", store, VGI_WORKER_SQLITE_PATH=f"{store}/state.db") as address:
            yield f"unix://{address}"


@contextmanager
def scratch() -> Iterator[tuple[str, str]]:
    """A directory for a store, and a path for a socket.

    /tmp is often kept in memory, and target can be too deep for the address of a socket.
    """
    with TemporaryDirectory(dir=HOME) as store, TemporaryDirectory() as sockets:
        yield store, f"{sockets}/vgi.sock"


@contextmanager
def running(command: list[str], ready: str, directory: str, **settings: str) -> Iterator[str]:
    """Runs a command, and gives the group of the pattern `ready` once its output matches that."""
    inherited = {
        key: value for key, value in os.environ.items() if not key.startswith(("ANABRANCH_", "VGI_"))
    }
    log = Path(directory, "stderr")
    with (
        log.open("w") as stderr,
        subprocess.Popen(
            command, env=inherited | settings, stdout=subprocess.PIPE, stderr=stderr, text=True
        ) as process,
    ):
        try:
            output = ""
            while not (match := re.search(ready, output)):
                if not (line := process.stdout.readline()):
                    raise RuntimeError(f"{command[0]} ended before it was ready:\n{log.read_text()}")
                output += line
            yield match[1]
        finally:
            process.kill()
