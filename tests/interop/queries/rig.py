"""A DuckDB with both catalogs attached over one transport, and the servers behind them."""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from conftest import CATALOGS

from . import tables
from .cutter import Cutter
from .engine import WATCHDOG_SECONDS, Engine
from .processes import descendants, kill
from .servers import LISTENERS, Launched, Served

TRANSPORTS = ["stdio", "launch", "unix", "tcp", "http", "airport"]
BINARIES = {"a": "anabranch", "x": "conformance-worker"}


class Rig(ExitStack):
    def __init__(self, transport):
        super().__init__()
        self.transport = transport
        self.is_airport = transport == "airport"
        self.servers, self.cutters = {}, {}

    def __enter__(self):
        with ExitStack() as stack:
            self.home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            (self.home / "data").mkdir()
            tables.write_files(self.home / "data")
            kind = Served if self.transport in LISTENERS else Launched
            for alias, binary in BINARIES.items():
                self.servers[alias] = kind(binary, self.transport, self.home)
                stack.callback(self.servers[alias].kill)
            stack.callback(lambda: self.engine.close())
            self.start_engine()
            self.push(stack.pop_all())
        return self

    def start_engine(self):
        extensions = ["httpfs", "airport" if self.is_airport else "vgi"]
        self.engine = Engine(extensions, {"XDG_RUNTIME_DIR": str(self.home), "TMPDIR": str(self.home)})
        self.engine.rows(f"{tables.CREATE}; SET GLOBAL http_retry_wait_ms = 20")
        self.attach()

    def attach(self):
        for alias, binary in BINARIES.items():
            location = (self.cutters or self.servers)[alias].location
            options = f"TYPE {'airport' if self.is_airport else 'vgi'}, LOCATION '{location}'"
            self.engine.rows(f"DETACH DATABASE IF EXISTS {alias}")
            self.engine.rows(f"ATTACH '{CATALOGS[binary]}' AS {alias} ({options})")
        self.settle()

    def add_cutters(self):
        """From now on, connections go through a proxy. DuckDB makes its own to a worker that it starts."""
        if self.transport in LISTENERS:
            for alias, server in self.servers.items():
                self.cutters[alias] = self.enter_context(Cutter(server.server, LISTENERS[self.transport]))
            self.attach()

    def settle(self):
        """Waits until both catalogs answer, as they must once a fault is over."""
        deadline = time.monotonic() + WATCHDOG_SECONDS
        for alias, server in self.servers.items():
            while isinstance(error := self.engine.run([f"FROM {alias}.sequence(1)"])[0], str):
                if time.monotonic() > deadline:
                    raise RuntimeError(f"the catalog {alias} does not answer over {self.transport}: {error}")
                time.sleep(0.02)
            server.note_start()

    def kill_relays(self):
        """Kills the processes on stdio, and leaves the shared workers. Says whether there was one."""
        # DuckDB starts each relay through a shell, and a relay starts the shared worker.
        relays = descendants(self.engine.process.pid) - {server.pid for server in self.servers.values()}
        for pid in relays:
            kill(pid)
        return bool(relays)

    def recover(self):
        """Replaces whatever a failure has left dead or unusable."""
        for server in self.servers.values():
            if server.has_exited():
                server.restart()
        if not self.engine.is_usable():
            self.engine.close()
            self.start_engine()
        self.settle()
