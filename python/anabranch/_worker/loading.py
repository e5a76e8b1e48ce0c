"""Finds the functions and catalogs of a file, a module, or a shipment from `anabranch.start`."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
import sysconfig
import zlib
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from .._authoring import shipping
from .._authoring.catalogs import Catalog
from .._authoring.declaration import Declaration, declaration_of
from .._authoring.tables import functions_of
from .._server import LOADING
from .failures import RefusalError


def load(sources: Sequence[str]) -> tuple[list[Declaration], list[Catalog]]:
    found: dict[int, Declaration] = {}
    all_catalogs: dict[int, Catalog] = {}
    for source in sources:
        os.environ[LOADING] = source
        contents = _contents(source)
        del os.environ[LOADING]
        # Unlike `isinstance`, this does not wake a lazy proxy.
        catalogs = [each for each in contents if issubclass(type(each), Catalog)]
        contents += [it for each in catalogs for schema in each._schemas for it in functions_of(schema)]
        declarations = list(filter(None, map(declaration_of, contents)))
        if not declarations and not catalogs:
            raise RefusalError(
                f"{source} has no function with a decorator such as @anabranch.scalar, and no catalog"
            )
        all_catalogs.update((id(each), each) for each in catalogs)
        found.update((id(each.target), each) for each in declarations)
    _check_overloads(list(found.values()))
    return list(found.values()), list(all_catalogs.values())


def _contents(source: str) -> list[Any]:
    path = Path(source)
    if path.suffix not in (".py", shipping.SUFFIX) and "/" not in source:
        return list(vars(importlib.import_module(source)).values())
    if not path.is_file():
        raise RefusalError(f"there is no file {source}")
    return (
        shipping.receive(path)
        if path.suffix == shipping.SUFFIX
        else list(vars(_run(path.absolute())).values())
    )


class _Uncached(SourceFileLoader):
    """Cached code passes for a file that was changed within the same second, to the same length."""

    def get_code(self, name: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def _run(path: Path) -> ModuleType:
    """Imports a file under its own name, by which pickles know its classes, with its neighbours in reach."""
    name = path.stem.replace(".", "_")
    if (taken := sys.modules.get(name)) is not None:
        if Path(getattr(taken, "__file__", None) or "").resolve() == path.resolve():
            return taken
        raise RefusalError(f"{path.name} has the name of a module that is loaded already; rename it")
    spec = importlib.util.spec_from_file_location(name, path, loader=_Uncached(name, str(path)))
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))
    spec.loader.exec_module(module)
    return module


def _check_overloads(declarations: list[Declaration]) -> None:
    seen: dict[Any, Declaration] = {}
    for each in declarations:
        types = tuple((p.name if p.is_named else "", str(p.type), p.is_varargs) for p in each.parameters)
        first, twin = seen.setdefault(each.name, each), seen.setdefault((each.name, types), each)
        if first.kind != each.kind or twin is not each:
            other = first if twin is each else twin
            raise RefusalError(f"{each.place}: {each.name!r} is declared already, at {other.place}")


def checksums() -> dict[str, int]:
    """Of the user's own files that are loaded, so that no two workers run different code."""
    installed = (
        *(sysconfig.get_path(name) for name in ["stdlib", "platstdlib"]),
        str(Path(__file__).parents[1]),
    )
    files = (
        vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is ModuleType
    )
    own = (each for each in files if each and not each.startswith(installed) and "-packages/" not in each)
    return {each: zlib.crc32(Path(each).read_bytes()) for each in own if Path(each).is_file()}
