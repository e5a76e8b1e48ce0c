"""What a server says about its functions."""

from __future__ import annotations

import json
from dataclasses import dataclass, fields
from textwrap import shorten
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Parameter:
    """A parameter or a setting."""

    name: str
    """Its key in `arguments` or `settings`."""
    type: str
    """Its type, as the signature shows it."""
    description: str
    """What it means."""
    column: bool
    """Whether it comes from the input, and not from `arguments`."""
    default: str | None = None
    """Its default as text, if it has one."""
    varargs: bool = False
    """Whether it takes any number of columns or values."""
    named: bool = False
    """Whether it is a constant that can be given only by name."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Function:
    """One overload of a function."""

    name: str
    """The name to call it by."""
    signature: str
    """Its name and parameters, for people to read."""
    kind: str
    """`scalar`, `table`, `row transform`, `table-in-out`, `buffering` or `aggregate`. More may be added."""
    description: str
    """What it does."""
    parameters: tuple[Parameter, ...]
    """Its columns and constants."""
    settings: tuple[Parameter, ...]
    """The settings that it reads."""
    has_finalize: bool
    """Whether it gives rows after all of its input has been seen."""
    has_effects: bool
    """Whether it changes anything outside the server, which a retry would repeat."""
    stability: str = "consistent"
    """When equal arguments give equal results: `consistent`, `consistent_within_query` or `volatile`."""
    return_type: str | None = None
    """The type of its result, as a signature shows types, if that does not depend on the call."""

    def __repr__(self) -> str:
        summary = " ".join(self.description.split()).partition(". ")[0].removesuffix(".")
        text = f"{self.kind} {self.signature}" + (
            f": {shorten(summary, 80, placeholder='...')}" if summary else ""
        )
        return f"<{printable(text)}>"


class Functions(list[Function]):
    """A list that shows one function on each line."""

    def __repr__(self) -> str:
        return "[" + ",\n ".join(map(repr, self)) + "]"


def printable(text: str) -> str:
    """A server's words must not steer the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def parse_function(metadata: bytes) -> Function:
    info = json.loads(metadata)
    for key in ["parameters", "settings"]:
        info[key] = tuple(Parameter(**_known(Parameter, each)) for each in info.get(key, []))
    return Function(**_known(Function, info))


def _known(kind: type[Function | Parameter], info: dict[str, Any]) -> dict[str, Any]:
    return {each.name: info[each.name] for each in fields(kind) if each.name in info}
