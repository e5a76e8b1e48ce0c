"""Tells the server what its functions are, as data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from .._authoring.declaration import Declaration
from .._authoring.parameters import Parameter
from .wire import Message, row_of


def describe(declarations: Sequence[Declaration]) -> Message:
    """JSON cannot spell Arrow's types and values, so it names them by their place in one row."""
    row: list[Any] = []

    def value(array: Any) -> int | None:
        if array is None:
            return None
        row.append(array)
        return len(row) - 1

    def kind(arrow_type: Any) -> int | None:
        return None if arrow_type is None else value(pa.nulls(1, arrow_type))

    def parameter(each: Parameter) -> dict[str, Any]:
        choices = (
            [] if each.choices is None else [each.choices.slice(at, 1) for at in range(len(each.choices))]
        )
        return {
            **{name: getattr(each, name) for name in ["name", "role", "doc", "accepts"]},
            **{name: getattr(each, name) for name in ["is_optional", "is_named", "is_varargs"]},
            "data_type": kind(each.type),
            "default": value(each.default),
            "choices": list(map(value, choices)),
        }

    def function(each: Declaration) -> dict[str, Any]:
        schema = each.output and each.output.schema
        # A stateless function pages if it can give several things, and a stateful one if it has `resume`.
        pages = each.output is not None and (each.output.is_several or each.output.row is not None)
        return {
            **{
                name: option
                for name, option in each.options.items()
                if name not in ("returns", "concurrency")
            },
            **{
                name: getattr(each, name)
                for name in ["name", "kind", "description", "has_set_up", "rows_at_once"]
            },
            "input_rows_per_call": each.rows_per_call,
            "parameters": [parameter(one) for one in each.parameters if not one.secret_type],
            "secrets": [
                {"parameter": one.name, "is_optional": one.is_optional, **vars(one.secret_type)}
                for one in each.parameters
                if one.secret_type
            ],
            "returns": kind(each.value and each.value.type),
            "schema": kind(pa.struct(schema) if isinstance(schema, pa.Schema) else None),
            "binds": callable(schema),
            "takes_nulls": each.takes_arrays or any(one.is_optional for one in each.parameters),
            "has_resume": "resume" in each.methods if each.is_stateful else pages and each.kind != "table",
            "has_finalize": "finish" in each.methods,
        }

    functions = list(map(function, declarations))
    return Message({"functions": functions}, data=row_of([*row, pa.nulls(1)]))
