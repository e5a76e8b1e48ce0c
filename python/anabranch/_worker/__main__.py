"""Starts a worker. Its stdin is the socket for requests, its stdout the lifeline, and its stderr the log."""

from __future__ import annotations

import faulthandler
import fcntl
import os
import select
import signal
import socket
import sys
import threading
from typing import Any

from .requests import Worker
from .wire import Wire


def _die_with_server(lifeline: int) -> None:
    """Nothing is ever written to the lifeline, so it stirs only when the server's end closes."""

    def die_if_closed(timeout: float | None) -> None:
        if select.select([lifeline], [], [], timeout)[0]:
            os.killpg(0, signal.SIGKILL)

    if sys.platform == "linux":
        # The kernel then kills the process group, even while a C extension keeps the GIL.
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        die_if_closed(0)
    else:
        threading.Thread(target=die_if_closed, args=[None], daemon=True).start()


def main() -> None:
    if os.getpgrp() != os.getpid() or os.isatty(0):
        sys.exit("error: only an Anabranch server can start a worker")
    requests = socket.socket(fileno=os.dup(0))
    _die_with_server(os.dup(1))
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    stream: Any
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(line_buffering=True, encoding="utf-8", errors="backslashreplace")
    faulthandler.enable(all_threads=False)
    Worker().serve(Wire(requests))


main()
