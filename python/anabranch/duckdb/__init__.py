"""Makes scalars and row transforms SQL functions of a stock DuckDB connection, with no extension.

Each function is a temporary macro over an Arrow UDF. The macro has the names and defaults of the parameters.
The UDF takes any types, so that DuckDB casts nothing and the server's rules of conversion hold.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Literal

import duckdb
import pyarrow as pa

from .._client import Client
from .._functions import Function
from .._request import Options, Request, Secret
from . import _ctrl_c
from ._catalog import Names, remove
from ._exchanges import Exchanges
from ._macros import Macro
from ._results import find_results
from ._signature import Signature

__all__ = ["Registration", "register"]

_KINDS = ["scalar", "row transform"]
# DuckDB's own function of this name gives the same digest, so nobody needs a warning.
_SAME_IN_DUCKDB = {"sha256(value: Utf8)", "sha256(value: Binary)"}


def register(
    connection: duckdb.DuckDBPyConnection,
    client: Client,
    *,
    only: str | Sequence[str] | None = None,
    prefix: str = "",
    arguments: Mapping[str, object] | None = None,
    types: Mapping[str, pa.DataType] | None = None,
    job: str | None = None,
    on_error: Literal["fail", "column", "null"] | None = None,
    max_errors: int | str | None = None,
    secrets: Sequence[Secret] | None = None,
    settings: Mapping[str, object] | None = None,
    deadline: float | None = None,
    max_workers: int | None = None,
) -> Registration:
    """Registers every scalar and row transform, or `only` these, each under `prefix` and its name.

    A name that DuckDB or its user has taken is left alone, with a warning. One from an earlier `register` is
    replaced. A function that cannot work says why when it is called. With `only`, both raise here instead.

    `arguments` has the constants for calls that leave them out, and `types` has the types of columns, both by
    parameter. A result whose type depends on them needs them. The other keywords are those of `Options`.
    """
    if not isinstance(connection, duckdb.DuckDBPyConnection):
        raise TypeError(f"expected a connection from duckdb.connect(), not {type(connection)}")
    if not isinstance(client, Client):
        raise TypeError(f"expected a client, not {type(client)}; give a catalog's scan to `from_arrow`")
    if duckdb.__version__.startswith(("0.", "1.")):
        raise ValueError(f"`register` needs DuckDB 2.0 or later, and this is {duckdb.__version__}")
    if not isinstance(arguments, Mapping | None):
        raise TypeError(f"`arguments` is a dict by name, not a {type(arguments).__name__}")
    options = Options(
        job=job,
        on_error=on_error,
        max_errors=max_errors,
        secrets=secrets,
        settings=settings,
        deadline=deadline,
        max_workers=max_workers,
    )
    exchanges = Exchanges(client._connection, Request("", None, options).call, connection)
    signatures = [Signature(overloads, arguments or {}) for overloads in _chosen(client, only)]
    _check_parameters(signatures, arguments or {}, types or {})

    names, macros, refusals = Names(connection), [], []
    for signature in signatures:
        name = prefix + signature.name
        if not names.claim(name, signature.kind):
            _report_taken(name, signature, is_asked_for=only is not None)
            continue
        results, refusal = find_results(exchanges, signature, types or {})
        if refusal:
            refusals.append(refusal)
        macros.append(Macro(name, signature, results, refusal))
    # What no function accepts is a mistake in the options.
    if refusals and (only is not None or len(refusals) == len(macros)):
        raise refusals[0]

    registration = Registration(connection, exchanges, macros)
    try:
        for macro in macros:
            macro.create(connection, exchanges)
    except BaseException:
        registration.close()
        raise
    remove(connection, names.replaced)
    _ctrl_c.watch(exchanges)
    return registration


class Registration:
    """What `register` made. The functions last until `close`, or as long as the connection."""

    names: tuple[str, ...]
    """The functions that can be called, by their names in SQL."""

    def __init__(
        self, connection: duckdb.DuckDBPyConnection, exchanges: Exchanges, macros: Sequence[Macro]
    ) -> None:
        self.names = tuple(macro.name for macro in macros if macro.results)
        self._connection = connection
        self._exchanges = exchanges
        self._marks = [macro.mark for macro in macros]

    def interrupt(self) -> None:
        """Stops the connection's query at once. Its own `interrupt` waits for the calls under way."""
        self._exchanges.interrupt()

    def close(self) -> None:
        """Cancels the calls under way, ends the exchanges, and removes the functions."""
        self._exchanges.close()
        _ctrl_c.unwatch(self._exchanges)
        # The connection may be closed, or have an unread result. Functions that stay then refuse every call.
        with suppress(duckdb.Error):
            remove(self._connection, self._marks)

    def __enter__(self) -> Registration:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<anabranch.duckdb.Registration of {list(self.names)}>"


def _chosen(client: Client, only: str | Sequence[str] | None) -> list[list[Function]]:
    """The overloads of each function to register."""
    if only is None:
        listed = [each for each in client.functions() if each.kind in _KINDS]
    else:
        names = [only] if isinstance(only, str) else dict.fromkeys(only)
        if not all(isinstance(name, str) for name in names):
            raise TypeError("`only` has the names of functions, as text")
        listed = [each for name in names for each in client.functions(name)]
    by_name: dict[str, list[Function]] = {}
    for each in listed:
        if each.kind not in _KINDS:
            raise ValueError(
                f"only scalars and row transforms can be registered, and the kind of {each.name!r} is "
                f"{each.kind}; use client.{'scan' if each.kind == 'table' else 'call'}() with a relation"
            )
        by_name.setdefault(each.name, []).append(each)
    return list(by_name.values())


def _check_parameters(
    signatures: Sequence[Signature], arguments: Mapping[str, object], types: Mapping[str, object]
) -> None:
    overloads = [overload for signature in signatures for overload in signature.overloads]
    known = {(each.name, each.column) for overload in overloads for each in overload.parameters}
    for name in arguments:
        if (name, False) not in known:
            raise ValueError(f"`arguments` has {name!r}, which is a constant of none of these functions")
    for name, kind in types.items():
        if (name, True) not in known:
            raise ValueError(f"`types` has {name!r}, which is a column of none of these functions")
        if not isinstance(kind, pa.DataType):
            raise TypeError(f"`types` is a dict of pyarrow types, and has a {type(kind).__name__}")


def _report_taken(name: str, signature: Signature, *, is_asked_for: bool) -> None:
    message = f"{name!r} is taken in DuckDB, so it is not registered; give it a `prefix`"
    if is_asked_for:
        raise ValueError(message)
    if name != "sha256" or {each.signature for each in signature.overloads} != _SAME_IN_DUCKDB:
        warnings.warn(message, stacklevel=3)
