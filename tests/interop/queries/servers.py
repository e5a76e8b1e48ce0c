"""The two ways in which a catalog is served: by `serve`, and by a worker that DuckDB starts."""

import os
import socket
import struct
from contextlib import suppress

from conftest import BINARY, Server

from .processes import kill

LISTENERS = {"unix": "vgi-unix", "tcp": "vgi-tcp", "http": "vgi-http", "airport": "flight"}
# A planned panic may strike the same call many times in a row.
FLAGS = ["--max-restarts=12", "--restart-backoff=0.0001", "--log=error"]


class Served:
    """A `serve` process on SQLite."""

    def __init__(self, binary, transport, home):
        listeners = {
            "vgi-unix": f"unix://{home}/{binary}.sock",
            "vgi-tcp": "tcp://127.0.0.1:0",
            "vgi-http": "http://127.0.0.1:0",
        }
        flags = [*FLAGS, f"--data-dir={home}/data"]
        self.server = Server(home / f"{binary}.db", *flags, binary=binary, listeners=listeners)
        self.location = self.server.listeners[LISTENERS[transport]]

    def note_start(self):
        pass

    def has_exited(self):
        return self.server.process.poll() is not None

    def kill(self):
        self.server.kill()

    def restart(self):
        self.server.restart()


class Launched:
    """The shared worker behind stdio or the launcher. It is found by its socket, which is under `home`."""

    def __init__(self, binary, transport, home):
        self.program, self.home, self.pid = BINARY.with_name(binary), home, None
        command = " ".join([str(self.program), "worker", *FLAGS, f"--data-dir={home}/data"])
        self.location = f"launch:{command}" if transport == "launch" else f"{command} --idle-timeout=300"

    def note_start(self):
        """Finds the process, once a query has made DuckDB start it."""
        for path in filter(lambda path: path.is_socket(), self.home.rglob("*")):
            with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
                probe.connect(str(path))
                pid, *_ = struct.unpack("3i", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
                if self.program.samefile(f"/proc/{pid}/exe"):
                    self.pid = pid

    def has_exited(self):
        return self.pid is not None and not os.path.exists(f"/proc/{self.pid}/exe")

    def kill(self):
        if self.pid is None or self.has_exited():
            self.note_start()
        if self.pid is not None and not self.has_exited():
            kill(self.pid)
        self.pid = None

    def restart(self):
        """DuckDB starts the next one by itself."""
        self.kill()
