"""The decorators, one for each kind of function."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, overload

from .declaration import ATTRIBUTE, Options, declaration_of, declare
from .hints import HintError, Hints

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T", bound=Callable[..., Any])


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
        caller = sys._getframe(1)
        place, names = f"{caller.f_code.co_filename}:{caller.f_lineno}", dict(caller.f_locals)

        def decorate(target: T) -> T:
            name = getattr(target, "__name__", None)
            try:
                if isinstance(target, str):
                    raise HintError("options are keywords, as in `name=`")
                if name is None or inspect.ismethod(target) or not hasattr(target, "__dict__"):
                    raise HintError("it takes a `def` or a class with type hints; write one that calls this")
                if declaration_of(target):
                    raise HintError("it is declared already")
                hints = Hints({**names, name: target} if isinstance(target, type) else names)
                setattr(target, ATTRIBUTE, declare(self._kind, target, options, place, hints))
            except HintError as error:
                raise TypeError(f"{place}: {self._kind} {name or target!r}: {error}") from None
            return target

        return decorate if target is None else decorate(target)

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
