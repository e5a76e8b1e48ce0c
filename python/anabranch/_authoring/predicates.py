"""What a scan's filters say of its columns, for a function that wants to read less."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar, overload

T = TypeVar("T")
_REQUIRED: Any = object()


class MissingFilterError(Exception):
    """The query does not list the values that a function needs."""


class Predicates:
    """The hint of a table function's parameter that takes the query's filters, as they were at its start.

    The server still filters the output, so the function may give more rows than pass, but never fewer. To
    call one in a test, make them by hand, as in `Predicates(values={"region": ["eu"]})`.
    """

    def __init__(
        self,
        *,
        values: Mapping[str, Sequence[Any]] | None = None,
        bounds: Mapping[str, tuple[Any, Any]] | None = None,
        columns: Collection[str] | None = None,
    ) -> None:
        self._values = values or {}
        self._bounds = bounds or {}
        self._columns = columns

    @overload
    def values(self, column: str) -> list[Any]: ...

    @overload
    def values(self, column: str, default: T) -> list[Any] | T: ...

    def values(self, column: str, default: Any = _REQUIRED) -> Any:
        """The only values that the column can have in rows that pass, sorted, as `=` and `IN` list them.

        So does a range of up to 1,024 integers. If the query lists none, this gives the `default`, and
        without one the scan fails with `missing_filter`.
        """
        self._check(column)
        if column in self._values:
            return list(self._values[column])
        if default is _REQUIRED:
            raise MissingFilterError(f"it needs a filter that lists the values of `{column}`, as = and IN do")
        return default

    def bounds(self, column: str) -> tuple[Any, Any]:
        """A least and a greatest value, both included, outside which no row passes. NaN is above all others.

        Each is None if there is none, and both are if a row may pass where the column is NULL.
        """
        self._check(column)
        return self._bounds.get(column, (None, None))

    def _check(self, column: str) -> None:
        if self._columns is not None and column not in self._columns:
            raise LookupError(f"its output has no column {column!r}; it has {list(self._columns)}")

    def __repr__(self) -> str:
        return f"Predicates(values={self._values!r}, bounds={self._bounds!r})"
