"""Lets Ctrl-C stop the calls under way.

DuckDB notices the signal, but then waits for its threads to finish their tasks. A task can be a whole scan,
and each row of it a request that is paid for.
"""

from __future__ import annotations

import signal
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType

from ._exchanges import Exchanges

_watched: weakref.WeakSet[Exchanges] = weakref.WeakSet()


@dataclass
class _Handler:
    earlier: Callable[[int, FrameType | None], object]

    def __call__(self, number: int, frame: FrameType | None) -> None:
        """If the program's own handler does not raise, queries go on."""
        try:
            self.earlier(number, frame)
        except BaseException:
            for exchanges in list(_watched):
                exchanges.interrupt()
            raise


def watch(exchanges: Exchanges) -> None:
    _watched.add(exchanges)
    handler = signal.getsignal(signal.SIGINT)
    if callable(handler) and not isinstance(handler, _Handler) and _may_set_handlers():
        signal.signal(signal.SIGINT, _Handler(handler))


def unwatch(exchanges: Exchanges) -> None:
    _watched.discard(exchanges)
    handler = signal.getsignal(signal.SIGINT)
    if not _watched and isinstance(handler, _Handler) and _may_set_handlers():
        signal.signal(signal.SIGINT, handler.earlier)


def _may_set_handlers() -> bool:
    return threading.current_thread() is threading.main_thread()
