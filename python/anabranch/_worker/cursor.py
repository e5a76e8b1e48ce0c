"""Cuts what generators give into pages, and finds its place again after a restart.

A generator cannot be pickled. So a snapshot has how many items the one in hand gave, and their checksum. In
another worker it starts over, and must give those again.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from operator import length_hint
from time import monotonic
from typing import Any, NamedTuple

import pyarrow as pa

from .failures import RefusalError

PAGE_ROWS = 2048
# A slow source gives what it has this often, so that no deadline covers all of it.
_PAGE_SECONDS = 0.5

Answers = Callable[[Any, int], Iterable[Iterable[Any]]]
"""Gives the items of each row of a source, from the row of this number on."""


class Page(NamedTuple):
    items: list[Any]
    parents: list[int]
    more: bool


class Cursor:
    def __init__(self, source: Any, rows: int = 1, *, is_replayable: bool = True) -> None:
        """`source` is an input batch, a pickled piece with any predicates, or a state to finish."""
        self._source = source
        self._rows = rows
        self.is_replayable = is_replayable
        self._row = self._given = self._checksum = 0
        self._answers: Iterator[Iterable[Any]] | None = None
        self._items: Iterator[Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        # The server finds a live cursor by its snapshot, so no two may be equal.
        return {**vars(self), "_answers": None, "_items": None, "_token": os.urandom(16)}

    def page(self, answers: Answers, most: int) -> Page:
        if self._answers is None:
            self._answers = iter(answers(self._source, self._row))
        items: list[Any] = []
        parents: list[int] = []
        if self._items is None and self._given:
            self._items = self._replayed(iter(next(self._answers)))
        until = monotonic() + _PAGE_SECONDS
        while self._row < self._rows and len(items) < most and monotonic() < until:
            if self._items is None:
                self._items = iter(next(self._answers))
            start, has_ended = len(items), True
            for item in self._items:
                items.append(item)
                if len(items) >= most or monotonic() >= until:
                    has_ended = length_hint(self._items, 1) == 0
                    break
            parents += [self._row] * (len(items) - start)
            if has_ended:
                self._row, self._given, self._checksum, self._items = self._row + 1, 0, 0, None
            elif self.is_replayable:
                self._given += len(items) - start
                self._checksum = _summed(items[start:], self._checksum)
        return Page(items, parents, self._row < self._rows)

    def _replayed(self, items: Iterator[Any]) -> Iterator[Any]:
        left, checksum = self._given, 0
        while chunk := list(islice(items, min(left, 16))):
            left, checksum = left - len(chunk), _summed(chunk, checksum)
        if left or checksum != self._checksum:
            message = "its worker was lost during a generator, which gave other rows when it was run again"
            raise RefusalError(message, "replay_diverged")
        return items


def _summed(items: list[Any], checksum: int) -> int:
    """It comes to the same wherever the items are cut."""
    if not isinstance(items[0], pa.RecordBatch):
        return zlib.crc32("".join(map(repr, items)).encode(errors="surrogatepass"), checksum)
    for batch in items:
        checksum = zlib.crc32(batch.serialize(), checksum)
    return checksum
