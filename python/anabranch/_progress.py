"""A progress bar on stderr, for a caller who waits."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TextIO

from ._jobs import RowCounts

_DELAY, _REDRAW = 2.0, 0.2
_BAR_WIDTH = 20
# Two bars would overwrite each other.
_line = threading.Lock()


@dataclass
class Tally:
    """How far one stream has come. Only the thread that receives it counts."""

    total: int | None = None
    """The rows of input, if that is known."""
    answered: int | None = None
    """The rows of input that have their whole answer. A scan has no input."""
    given: int = 0
    """The rows of output."""
    counts: RowCounts = field(default_factory=RowCounts)
    """What the server last said of the rows, which may be of a batch that is not fully answered."""

    @property
    def done(self) -> int:
        """The input rows that have their answer, by either count."""
        return max(self.answered or 0, self.counts.answered)


def check_progress(progress: object) -> None:
    if progress is not None and not isinstance(progress, bool):
        raise TypeError(f"`progress` is True, False or None, not a {type(progress).__name__}")


@contextmanager
def showing(tallies: Sequence[Tally], progress: bool | None) -> Iterator[None]:
    """Shows their sum during the `with`: at once if `progress`, and if it is None, to a person who waits."""
    out = sys.stderr
    if out is None or not (_is_watched(out) if progress is None else progress):
        yield
        return
    ended = threading.Event()
    arguments = out, tallies, 0 if progress else _DELAY, ended
    thread = threading.Thread(target=_draw, args=arguments, name="anabranch-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def _is_watched(out: TextIO) -> bool:
    # A notebook's stderr is no terminal.
    if any(kind.__module__.partition(".")[0] in ("ipykernel", "marimo") for kind in type(out).__mro__):
        return True
    with suppress(AttributeError, OSError, ValueError):
        return out.isatty()
    return False


def _draw(out: TextIO, tallies: Sequence[Tally], delay: float, ended: threading.Event) -> None:
    start = time.monotonic()
    if delay and ended.wait(delay):
        return
    while not _line.acquire(blocking=False):
        if ended.wait(_REDRAW):
            return
    try:
        # A stderr that is closed or broken must not fail the call.
        with suppress(OSError, ValueError):
            width = 0
            while True:
                # Notebooks know no escape codes, and a line that wrapped could not be erased.
                text = _text(tallies, time.monotonic() - start).ljust(width)[: _columns(out) - 1]
                width = len(text)
                out.write(f"\r{text}")
                out.flush()
                if ended.wait(_REDRAW):
                    break
            out.write(f"\r{' ' * width}\r")
            out.flush()
    finally:
        _line.release()


def _columns(out: TextIO) -> int:
    with suppress(AttributeError, OSError, ValueError):
        return os.get_terminal_size(out.fileno()).columns or 80
    return 80


def _text(tallies: Sequence[Tally], seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    elapsed = f"{minutes // 60}:{minutes % 60:02}:{second:02}"
    given = sum(tally.given for tally in tallies)
    if all(tally.answered is None for tally in tallies):
        return f"{elapsed} {given:,} rows"
    done = sum(tally.done for tally in tallies)
    counts = {
        name: sum(getattr(it.counts, name) for it in tallies) for name in ["reused", "failed", "retries"]
    }
    out = f"{given:,} out" + "".join(f", {count:,} {name}" for name, count in counts.items() if count)
    total = sum(tally.total or 0 for tally in tallies)
    if not total or any(tally.total is None for tally in tallies):
        return f"{elapsed} {done:,} rows done, {out}"
    bar = ("#" * (_BAR_WIDTH * done // total)).ljust(_BAR_WIDTH, "-")
    return f"{elapsed} [{bar}] {done:,}/{total:,} rows done, {out}"
