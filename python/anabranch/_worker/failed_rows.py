"""Notes which rows an exception came from, so that the others of their batch need not be called again."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from operator import length_hint
from typing import Any


class RowStoppedError(BaseException):
    """A row has failed, and the call stops. What watches for the exceptions of rows lets it pass."""


class FailedRows:
    """Those of the request in hand. A live cursor keeps this object from one request to the next."""

    def __init__(self) -> None:
        self.found: list[tuple[int, Exception]] = []
        self.goes_on = False

    def _add(self, row: int, error: Exception) -> None:
        self.found.append((row, error))
        if not self.goes_on:
            raise RowStoppedError

    def values(self, work: Callable[[Iterable[Any]], list[Any]], rows: Sequence[Any]) -> list[Any]:
        """The value that `work` makes of each row in turn, and None for one that fails."""
        if not self.goes_on:
            untaken = iter(rows)
            try:
                return work(untaken)
            except Exception as error:
                self._add(len(rows) - length_hint(untaken) - 1, error)
        values = []
        for place, row in enumerate(rows):
            try:
                values += work([row])
            except Exception as error:
                self._add(place, error)
                values.append(None)
        return values

    async def awaited(self, row: int, result: Awaitable[Any]) -> Any:
        try:
            return await result
        except Exception as error:
            self._add(row, error)

    def items(self, row: int, make: Callable[..., Iterable[Any] | None], *arguments: Any) -> Iterable[Any]:
        """The items that `make` gives for a row, up to its failure."""
        try:
            items = make(*arguments) or []
        except Exception as error:
            self._add(row, error)
            return ()
        return items if isinstance(items, list) else self._watched(row, items)

    def _watched(self, row: int, items: Iterable[Any]) -> Iterator[Any]:
        try:
            yield from items
        except Exception as error:
            self._add(row, error)
