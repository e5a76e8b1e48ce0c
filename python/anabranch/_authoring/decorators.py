"""The decorators, one for each kind of function."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, overload

from .declaration import ATTRIBUTE, Declaration, Options, declaration_of, declare
from .hints import HintError, Hints

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T", bound=Callable[..., Any])


class Site(NamedTuple):
    """Where the author has called us: the file and line, and the names in scope."""

    place: str
    names: dict[str, Any]

    @classmethod
    def of_caller(cls, depth: int = 2) -> Site:
        frame = sys._getframe(depth)
        return cls(f"{frame.f_code.co_filename}:{frame.f_lineno}", dict(frame.f_locals))


def decorate(kind: str, target: Any, options: Options, site: Site) -> Declaration:
    name = getattr(target, "__name__", None)
    try:
        if isinstance(target, str):
            raise HintError("options are keywords, as in `name=`")
        if name is None or inspect.ismethod(target) or not hasattr(target, "__dict__"):
            raise HintError("it takes a `def` or a class with type hints; write one that calls this")
        if declaration_of(target):
            raise HintError("it is declared already")
        hints = Hints({**site.names, name: target} if isinstance(target, type) else site.names)
        declaration = declare(kind, target, options, site.place, hints)
    except HintError as error:
        raise TypeError(f"{site.place}: {kind} {name or target!r}: {error}") from None
    setattr(target, ATTRIBUTE, declaration)
    return declaration


class Decorator:
    """Declares a function, with or without options. What it decorates stays callable as plain Python."""

    def __init__(self, kind: str, doc: str) -> None:
        self._kind = kind
        self.__doc__ = doc

    @overload
    def __call__(self, target: T, /, **options: Unpack[Options]) -> T: ...

    @overload
    def __call__(self, /, **options: Unpack[Options]) -> Callable[[T], T]: ...

    def __call__(self, target: Any = None, /, **options: Unpack[Options]) -> Any:
        site = Site.of_caller()

        def apply(target: T) -> T:
            decorate(self._kind, target, options, site)
            return target

        return apply if target is None else apply(target)

    def __repr__(self) -> str:
        return f"anabranch.{self._kind}"


scalar = Decorator(
    "scalar",
    "One value for each row: a function, or a class with `__call__` that is built once in each worker.",
)
row_transform = Decorator(
    "row_transform", "Any number of rows for each row: a function, or a class with `__call__`."
)
table = Decorator(
    "table",
    "Rows from constants alone: a function, or a class with `__call__`, and `plan` to cut it into pieces.",
)
table_in_out = Decorator(
    "table_in_out",
    "An answer to each batch: a function, or a class with `process`, whose instance is the state.",
)
buffering = Decorator(
    "buffering", "An answer once all input is in: a class with `process`, `merge` and `finish`."
)
aggregate = Decorator(
    "aggregate",
    "One value for each group: a class with `update`, `merge` and `finish`.",
)
