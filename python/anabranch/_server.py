"""`start`: a server of the caller's own, which ends when the caller does."""

from __future__ import annotations

import json
import logging
import os
import secrets
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from ._authoring import shipping
from ._authoring.catalogs import Catalog
from ._authoring.declaration import declaration_of
from ._client import Client
from ._connection import Connection
from ._errors import Error

LOADING = "_ANABRANCH_LOADING"
"""The variable that a worker has while it imports its sources."""
_PRINTS = "anabranch_python::print"
# A call's failure is raised to its caller, and need not be logged too.
_QUIET = [
    "anabranch::cli::lifecycle",
    "anabranch_core::substream",
    "anabranch_core::tally",
    "anabranch_flight::wire",
]
_LOG = ",".join(["warn", f"{_PRINTS}=info", *(f"{module}=off" for module in _QUIET)])
_log = logging.getLogger("anabranch")


def start(*functions: Callable[..., Any] | Catalog | str | os.PathLike[str], **settings: object) -> Server:
    """Starts a private server with the built-in functions and these, and returns a client of it.

    Each is a decorated function or class or a catalog, also from a notebook, or names a file or module.
    `settings` are those of `anabranch serve`, as in `python_workers=4` or `allow_host=["example.com"]`.
    """
    if LOADING in os.environ:
        raise RuntimeError('a worker is importing this file; put `start` under `if __name__ == "__main__":`')
    # A deeper directory would be too long for the address of a socket.
    home = Path(
        tempfile.mkdtemp(prefix="anabranch-", dir=None if len(tempfile.gettempdir()) < 60 else "/tmp")
    )
    try:
        token = secrets.token_urlsafe()
        (home / "tokens").write_text(f"owner {token}\n")
        ours = {
            "flight": "127.0.0.1:0",
            "vgi_unix": home / "vgi.sock",
            "token_file": home / "tokens",
            "store": "memory",
            "drain_timeout": 0,
            "log": _LOG,
            "log_format": "json",
            "python": _sources(functions, home / f"functions{shipping.SUFFIX}"),
            "python_interpreter": sys.executable,
            "stop_with_stdin": True,
            "anonymous_tokens": "token_file" not in settings,
        }
        process = _Process([_binary(), "serve", *_flags({**ours, **settings})], home)
    except BaseException:
        shutil.rmtree(home)
        raise
    try:
        listeners = process.listeners()
    except BaseException:
        process.stop()
        raise
    # Nothing restarts this server, so waiting long for it would not help.
    connection = Connection(listeners["flight"], 2, token, None, None, None)
    return Server(connection, listeners["vgi-unix"], weakref.finalize(connection, process.stop))


class Server(Client):
    """The client that `start` returns. Its server ends when it is closed or dropped, or with this process."""

    duckdb_location: str
    """For DuckDB's `ATTACH 'anabranch' (TYPE vgi, LOCATION '...')`."""

    def __init__(self, connection: Connection, duckdb_location: str, stop: Callable[[], object]) -> None:
        super().__init__(connection)
        self.duckdb_location = duckdb_location
        self._stop = stop

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a plain client, which cannot stop the server."""
        return Client, (self._connection,)

    def close(self) -> None:
        """Stops the server."""
        super().close()
        self._stop()

    def __enter__(self) -> Server:
        return self


def _sources(functions: Iterable[Any], shipment: Path) -> list[str]:
    sources = [os.fspath(each) for each in functions if isinstance(each, str | os.PathLike)]
    objects = [each for each in functions if not isinstance(each, str | os.PathLike)]
    for each in objects:
        if declaration_of(each) is None and not isinstance(each, Catalog):
            raise TypeError(f"{each!r} needs a decorator such as @anabranch.scalar")
    if objects:
        shipping.ship(objects, shipment)
        sources.append(str(shipment))
    return sources


def _binary() -> str:
    """That of this environment, even if it is not activated."""
    places = [
        sysconfig.get_path("scripts"),
        sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user")),
    ]
    found = os.environ.get("ANABRANCH_BINARY") or shutil.which(
        "anabranch", path=os.pathsep.join([*places, *os.get_exec_path()])
    )
    if found is None:
        raise Error("no_server", "the program `anabranch` was not found; pip install 'anabranch[server]'")
    return found


def _flags(settings: dict[str, object]) -> Iterator[str]:
    for name, value in settings.items():
        flag = f"--{name.replace('_', '-')}"
        for each in value if isinstance(value, list | tuple) else [value]:
            if each is not None and each is not False:
                yield flag if each is True else f"{flag}={each}"


class _Process:
    def __init__(self, command: list[str], home: Path) -> None:
        self._home = home
        self._owner = os.getpid()
        self._complaints: deque[str] = deque(maxlen=100)
        # Variables that were meant for another server must not open ports or a store here.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("ANABRANCH_")}
        # Workers import the package that this process did, however it found that.
        package = str(Path(__file__).parents[1])
        if "-packages" not in package:
            environment["PYTHONPATH"] = os.pathsep.join(
                filter(None, [package, environment.get("PYTHONPATH")])
            )
        pipe = subprocess.PIPE
        # In a session of its own, the Ctrl-C that interrupts a call does not reach it.
        self._process: Any = subprocess.Popen(
            command,
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            env=environment,
            encoding="utf-8",
            start_new_session=True,
        )
        self._relay = threading.Thread(target=self._relay_log, name="anabranch-log", daemon=True)
        self._relay.start()

    def listeners(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for line in self._process.stdout:
            if line == "ready\n":
                return found
            name, _, url = line.strip().partition(" ")
            found[name] = url
        self._relay.join()
        complaint = "".join(self._complaints).partition("\nUsage: ")[0].strip().removeprefix("error: ")
        raise Error("no_server", complaint)

    def _relay_log(self) -> None:
        """Through `sys.stderr`, since a notebook shows nothing else."""
        with self._process.stderr as lines:
            for line in lines:
                try:
                    event = dict(json.loads(line))
                except (TypeError, ValueError):
                    self._complaints.append(line)
                    continue
                if event.get("target") == _PRINTS:
                    print(event["message"], file=sys.stderr)
                else:
                    level = logging.getLevelName(str(event.get("level")).replace("TRACE", "DEBUG"))
                    _log.log(
                        level, "%s", ": ".join(event[key] for key in ["message", "error"] if key in event)
                    )

    def stop(self) -> None:
        if os.getpid() != self._owner:
            return
        self._process.terminate()
        try:
            self._process.wait(5)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        if self._relay is not threading.current_thread():
            self._relay.join(1)
        self._process.stdin.close()
        self._process.stdout.close()
        shutil.rmtree(self._home, ignore_errors=True)
