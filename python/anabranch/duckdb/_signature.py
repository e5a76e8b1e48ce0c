"""One list of parameters for all of a function's overloads, and the way from it back to a call.

A macro has no varargs, cannot ask for a name, and its overloads are ambiguous once they have defaults. So
there is one macro, with a slot for each position and name, and a default that stands for nothing.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from itertools import takewhile, zip_longest
from typing import NamedTuple

from .._functions import Function, Parameter

_MAX_VARARGS = 16


class Placement(NamedTuple):
    """Where the arguments of a call go."""

    columns: tuple[int, ...]
    """The slots that are input."""
    constants: tuple[tuple[int, str], ...]
    """The other slots, each with the name to send it under. One that goes by position has none."""


class Signature:
    def __init__(self, overloads: list[Function], arguments: Mapping[str, object]) -> None:
        self.overloads = overloads
        self.name, self.kind = overloads[0].name, overloads[0].kind
        self.defaults = dict(arguments)
        self._by_position = list(zip_longest(*map(positional, overloads)))
        named = dict.fromkeys(each.name for it in overloads for each in it.parameters if each.named)
        # One argument too many must not pass for the first of the named.
        self._named = {len(self._by_position) + 1 + at: name for at, name in enumerate(named)}
        self.slots = _distinct([*self._position_names(), "too_many_arguments", *named])
        self.required = len(list(takewhile(lambda it: all(map(_is_one_column, it)), self._by_position)))

    def _position_names(self) -> list[str]:
        names: list[str] = []
        for parameters in self._by_position:
            first, *others = dict.fromkeys(each.name for each in parameters if each)
            is_numbered = others or any(each and each.varargs for each in parameters)
            names.append(f"{'argument' if others else first}_{len(names) + 1}" if is_numbered else first)
        return names

    def takes_integers(self, slot: int) -> bool:
        if slot in self._named:
            every = [each for overload in self.overloads for each in overload.parameters]
            parameters = [each for each in every if each.name == self._named[slot]]
        else:
            parameters = [each for each in self._by_position[slot] if each]
        return all(re.fullmatch(r"U?Int\d+", each.type) for each in parameters)

    def place(self, given: Collection[int]) -> tuple[Placement, dict[str, object]]:
        """Where these slots go, and the defaults to add. The server chooses among overloads by type."""
        placements, left_out = set(), set()
        for overload in self.overloads:
            if placement := self._place(overload, given):
                placements.add(placement)
                left_out.update(self._left_out(overload, given))
        if len(placements) == 1:
            return placements.pop(), {name: it for name, it in self.defaults.items() if name in left_out}
        signatures = " or ".join(each.signature for each in self.overloads)
        if placements:
            raise TypeError(f"only types could tell the columns from the constants of {signatures}")
        raise TypeError(f"the arguments do not fit {signatures}")

    def _place(self, overload: Function, given: Collection[int]) -> Placement | None:
        parameters = positional(overload)
        if any(slot >= len(parameters) and slot not in self._named for slot in given):
            return None
        columns = [slot for slot, each in enumerate(parameters) if each.column]
        constants = [slot for slot, each in enumerate(parameters) if not each.column]
        # What comes after a gap would move up, unless it goes by name.
        in_order = [slot for slots in [columns, constants] for slot in takewhile(given.__contains__, slots)]
        for slot, each in enumerate(parameters):
            is_needed = _is_one_column(each) or (each.varargs and slot in given)
            if is_needed and slot not in in_order:
                return None
        keys = [(slot, "" if slot in in_order else parameters[slot].name) for slot in constants]
        keys += self._named.items()
        return Placement(
            tuple(slot for slot in columns if slot in given), tuple(key for key in keys if key[0] in given)
        )

    def _left_out(self, overload: Function, given: Collection[int]) -> list[str]:
        names = {**dict(enumerate(each.name for each in positional(overload))), **self._named}
        passed = {names[slot] for slot in given}
        return [each.name for each in overload.parameters if not each.column and each.name not in passed]


def positional(overload: Function) -> list[Parameter]:
    """The parameter at each position."""
    parameters = [each for each in overload.parameters if not each.named]
    return [each for each in parameters for _ in range(_MAX_VARARGS if each.varargs else 1)]


def _is_one_column(parameter: Parameter | None) -> bool:
    return parameter is not None and parameter.column and not parameter.varargs


def _distinct(names: list[str]) -> list[str]:
    """DuckDB ignores the case of a name."""
    distinct: dict[str, str] = {}
    for name in names:
        while name.lower() in distinct:
            name += "_"
        distinct[name.lower()] = name
    return list(distinct.values())
