"""Carries functions and catalogs to the workers, even if no file defines them, as in a notebook."""

from __future__ import annotations

import linecache
import marshal
import pickle
import sys
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

SUFFIX = ".pickle"
_HOME = "anabranch_shipped"
_CACHED: Any = type(cache(len))


def ship(functions: Sequence[Any], path: Path) -> None:
    import cloudpickle

    by_value: list[Any] = []
    sources: dict[str, list[str]] = {}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, each: Any) -> Any:
            if isinstance(each, CodeType):
                # A traceback needs the file's name, which cloudpickle drops, and a notebook cell's lines.
                sources[each.co_filename] = linecache.getlines(each.co_filename)
                return marshal.loads, (marshal.dumps(each),)
            if isinstance(each, _CACHED) and each.__module__ == "__main__":
                # cloudpickle would send only its name.
                return _cached, (each.__wrapped__, each.cache_parameters()), vars(each)
            reduced = super().reducer_override(each)
            if reduced is not NotImplemented and _can_move(each):
                by_value.append(each)
            return reduced

    with path.open("wb") as file:
        pickle.dump(sys.path, file)
        pickler = Pickler(file)
        for function in functions:
            try:
                pickler.dump(function)
            except (TypeError, pickle.PicklingError) as error:
                advice = "make what it uses in a class's `__init__`, which runs in the worker"
                name = getattr(function, "__name__", function)
                raise TypeError(f"{name} cannot be sent to a worker: {error}; {advice}") from None
        pickler.dump((list(functions), list(by_value), dict(sources)))


def receive(path: Path) -> list[Any]:
    with path.open("rb") as file:
        sys.path[:0] = [each for each in pickle.load(file) if each not in sys.path]
        unpickler = pickle.Unpickler(file)
        while not isinstance(loaded := unpickler.load(), tuple):
            pass
    functions, by_value, sources = loaded
    for name, lines in sources.items():
        linecache.cache[name] = (sum(map(len, lines)), None, lines, name)
    # A state is pickled by the name of its class, so each needs a module that has it.
    home = sys.modules.setdefault(_HOME, ModuleType(_HOME))
    for each in by_value:
        name = each.__name__
        while hasattr(home, name):
            name += "_"
        each.__module__, each.__qualname__ = _HOME, name
        setattr(home, name, each)
    return list(functions)


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def _can_move(each: Any) -> bool:
    """The user's classes, and their functions that are no methods."""
    is_function = (
        isinstance(each, FunctionType) and each.__qualname__.rpartition("<locals>.")[2].isidentifier()
    )
    return (is_function or isinstance(each, type)) and each.__module__ not in sys.stdlib_module_names
