"""The SQL that stands for a function. All of it is temporary, so nothing reaches a database's file."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import duckdb
import pyarrow as pa

from ._catalog import identifier, literal, new_mark
from ._exchanges import Exchanges
from ._results import Result
from ._signature import Signature
from ._udf import OMITTED, Udf

_SLOTS = "anabranch_slots"
_OMITTED = f"{{{OMITTED.field(0).name}: 1}}"
# DuckDB sends these as other types, with other values, and only SQL can tell.
_CHANGED = literal(r"[( ](BIT|TIME WITH TIME ZONE|UHUGEINT|VARIANT)[,)\[]")
_QUOTED = literal("'[^']*'|\"[^\"]*\"")


@dataclass
class Macro:
    name: str
    signature: Signature
    results: list[Result]
    refusal: Exception | None
    """Why there are no results."""
    mark: str = field(default_factory=new_mark)

    def create(self, connection: duckdb.DuckDBPyConnection, exchanges: Exchanges) -> None:
        if self.refusal:
            self._create_refusal(connection)
            return
        calls: dict[str, str] = {}
        for result in self.results:
            if str(result.type) not in calls:
                name = f"{self.mark}_{len(calls)}"
                calls[str(result.type)] = self._create_udf(connection, exchanges, name, result.type)
        if len(calls) == 1:
            self._create_call(connection, *calls.values())
        else:
            self._create_choice(connection, [calls[str(result.type)] for result in self.results])

    def _create_udf(
        self, connection: duckdb.DuckDBPyConnection, exchanges: Exchanges, name: str, result: pa.DataType
    ) -> str:
        """Returns the call of it."""
        udf = Udf(exchanges, self.signature, result)
        options: Any = {"type": "arrow", "null_handling": "special", "side_effects": udf.has_side_effects}
        connection.create_function(name, udf.answer, None, _sql_type(connection, result), **options)
        types = f"regexp_replace(typeof({_SLOTS}), {_QUOTED}, '', 'g')"
        query = "current_query_id()" if udf.is_for_one_query else "NULL"
        return f"{name}({_SLOTS}, regexp_extract({types}, {_CHANGED}, 1), {query})"

    def _create_call(self, connection: duckdb.DuckDBPyConnection, call: str) -> None:
        # A macro repeats an argument wherever it is named, and the lambda lets it be named once.
        slots = ", ".join(map(identifier, self.signature.slots))
        value = f"list_transform([row({slots})], lambda {_SLOTS}: {call})[1]"
        self._create(connection, scalar=value, table=f"SELECT unnest({value}, max_depth := 2)")

    def _create_choice(self, connection: duckdb.DuckDBPyConnection, calls: list[str]) -> None:
        """Lets DuckDB choose among overloads whose results differ.

        A typed parameter casts its argument, so these are only there to choose by.
        """
        choosers = [f"argument_{at + 1}" for at in range(max(len(it.parameters) for it in self.results))]
        untyped = ", ".join([*choosers, _SLOTS])
        overloads: dict[str, str] = {}
        for result, call in zip(self.results, calls, strict=True):
            kinds = result.parameters + [OMITTED] * (len(choosers) - len(result.parameters))
            typed = [
                f"{chooser} {_sql_type(connection, kind)}" if kind else chooser
                for chooser, kind in zip(choosers, kinds, strict=True)
            ]
            overloads.setdefault(", ".join([*typed, _SLOTS]), call)
        # The server says best why a call fits none.
        overloads.setdefault(untyped, calls[0])
        # DuckDB binds a new macro with no types, and would find the overloads ambiguous.
        _define(connection, self.mark, f"({untyped}) AS NULL")
        arguments = [f"{_SLOTS}[{at + 1}]" for at in range(len(choosers))]
        self._create_call(connection, f"{self.mark}({', '.join([*arguments, _SLOTS])})")
        _define(connection, self.mark, ", ".join(f"({each}) AS {call}" for each, call in overloads.items()))

    def _create_refusal(self, connection: duckdb.DuckDBPyConnection) -> None:
        """Fails as a query is bound, before a missing column can be blamed."""
        rows = f"FROM query({self.mark}())"
        # DuckDB binds a new macro too, so the error goes in last.
        _define(connection, self.mark, "() AS 'SELECT NULL'")
        self._create(connection, scalar=f"({rows})", table=rows)
        _define(connection, self.mark, f"() AS error({literal(str(self.refusal))})")

    def _create(self, connection: duckdb.DuckDBPyConnection, *, scalar: str, table: str) -> None:
        """Makes the macro that queries call, with the body that suits the function's kind."""
        parameters = [
            identifier(name) + ("" if at < self.signature.required else f" := {_OMITTED}")
            for at, name in enumerate(self.signature.slots)
        ]
        body = scalar if self.signature.kind == "scalar" else f"TABLE {table}"
        _define(connection, self.name, f"({', '.join(parameters)}) AS {body}")


def _define(connection: duckdb.DuckDBPyConnection, name: str, definition: str) -> None:
    connection.execute(f"CREATE OR REPLACE TEMP MACRO {identifier(name)}{definition}")


def _sql_type(connection: duckdb.DuckDBPyConnection, kind: Any) -> Any:
    return connection.from_arrow(pa.table([pa.nulls(0, kind)], names=["x"])).types[0]
