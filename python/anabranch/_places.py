"""Columns bind to parameters by position. This warns where their names suggest another order."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from ._functions import Function


@dataclass(frozen=True)
class Places:
    """Where the columns of one call's input go."""

    overloads: Sequence[Function] = ()
    group_by: Sequence[str] = ()

    def check(self, schema: pa.Schema | None) -> None:
        """Warns, unless some overload takes the columns as their names suggest."""
        names = [name for name in ([] if schema is None else schema.names) if name not in self.group_by]
        doubts = [_doubt(overload, names) for overload in self.overloads if _takes(overload, len(names))]
        if doubts and all(doubts):
            advice = "Columns bind by position: select them in order, or rename them if this is meant"
            warnings.warn(f"{doubts[0]}. {advice}", stacklevel=_callers_level())


def _takes(function: Function, count: int) -> bool:
    columns = [each for each in function.parameters if each.column]
    return count == len(columns) or any(each.varargs for each in columns)


def _doubt(function: Function, names: list[str]) -> str | None:
    columns = [each for each in function.parameters if each.column]
    known = {each.name.lower() for each in columns}
    has_known_name = any(name.lower() in known for name in names)
    for place, name in enumerate(names):
        parameter = columns[min(place, len(columns) - 1)]
        is_misplaced = name.lower() in known - {parameter.name.lower()}
        # A row transform's varargs may be empty, so a column that was left in by mistake is no error.
        is_optional = parameter.varargs and function.kind == "row transform"
        is_stray = is_optional and has_known_name and not _words(name) & _words(parameter.name)
        if is_misplaced or is_stray:
            return f"{function.name} takes the column {name!r} as its parameter {parameter.name!r}"
    return None


def _words(name: str) -> set[str]:
    return set(name.lower().split("_"))


def _callers_level() -> int:
    """The `stacklevel` of the first frame outside this package."""
    level, frame = 0, inspect.currentframe()
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        level, frame = level + 1, frame.f_back
    return level
