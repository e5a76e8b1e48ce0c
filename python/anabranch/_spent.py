"""Refuses a source that an earlier reading has used up, since its rest would pass for the whole."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


class _Reading:
    """The record that a source has been read. It is kept while the caller can still reach the source."""

    def __init__(self, source: object) -> None:
        self.reached_end = False
        key = id(source)
        try:
            self.source: object = weakref.ref(source, lambda _: _readings.pop(key, None))
        except TypeError:
            # Built-in iterators take no weak reference. Holding one keeps its id from being reused.
            self.source = source

    def references(self) -> int:
        return sys.getrefcount(self.source)


_readings: dict[int, _Reading] = {}
_held: dict[int, _Reading] = {}


def read_whole(source: object, items: Iterable[T], again: Callable[[], Iterable[object]]) -> Iterator[T]:
    """Gives `items`, which come from `source`, or raises if an earlier reading took some of them.

    An iterator is read only once. Any other source may or may not start afresh, which `again` tests.
    """
    if isinstance(source, Iterator):
        if id(source) in _readings:
            raise _used_up(source)
    elif isinstance(source, Collection):
        return iter(items)
    return _read(source, items, again)


def list_whole(source: Iterable[T]) -> list[T]:
    return list(read_whole(source, source, lambda: source))


def _read(source: object, items: Iterable[T], again: Callable[[], Iterable[object]]) -> Iterator[T]:
    key, fresh = id(source), _Reading(source)
    reading = _readings.setdefault(key, fresh)
    if reading.source is source:
        _held[key] = reading
    is_repeat, may_be_rest = reading is not fresh, not reading.reached_end
    reading.reached_end = is_filled = False
    try:
        if is_repeat and isinstance(source, Iterator):
            raise _used_up(source)
        for item in items:
            is_filled = True
            yield item
        # A source that only gave its rest has nothing left now, whereas one that starts afresh has.
        if is_repeat and (not is_filled or (may_be_rest and not any(True for _ in again()))):
            raise _used_up(source)
        reading.reached_end = True
        if not is_filled:
            _forget(key)
    finally:
        del source, items, again, fresh
        _forget_unreachable()


def _forget(key: int) -> None:
    _held.pop(key, None)
    _readings.pop(key, None)


def _forget_unreachable() -> None:
    """Lets go of each held source that nobody else refers to."""
    only_ours = _Reading(object()).references()
    for key, reading in _held.copy().items():
        if reading.references() <= only_ours:
            _forget(key)


def _used_up(source: object) -> ValueError:
    return ValueError(
        f"this {type(source).__name__} has been read from, and cannot give all of its data again; "
        "pass a new one, or a table or list that holds the data"
    )
