"""Tells the server what its functions are, as data."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from .._authoring.declaration import Declaration
from .._authoring.parameters import Parameter
from .wire import Message, row_of


class Row:
    """JSON cannot spell Arrow's types and values, so it names them by their place in one row."""

    def __init__(self) -> None:
        # A row needs a column.
        self._columns: list[Any] = [pa.nulls(1)]

    def value(self, array: Any) -> int | None:
        if array is None:
            return None
        self._columns.append(array)
        return len(self._columns) - 1

    def type(self, kind: Any) -> int | None:
        return None if kind is None else self.value(pa.nulls(1, kind))

    def message(self, described: object) -> Message:
        return Message({"described": described}, data=row_of(self._columns))


def describe_parameter(each: Parameter, row: Row) -> dict[str, Any]:
    choices = [] if each.choices is None else [each.choices.slice(at, 1) for at in range(len(each.choices))]
    return {
        **{name: getattr(each, name) for name in ["name", "role", "doc", "accepts"]},
        **{name: getattr(each, name) for name in ["is_optional", "is_named", "is_varargs"]},
        "data_type": row.type(each.type),
        "default": row.value(each.default),
        "choices": list(map(row.value, choices)),
    }


def describe_function(each: Declaration, row: Row) -> dict[str, Any]:
    schema = each.output and each.output.schema
    # A stateless function pages if it can give several things, and a stateful one if it has `resume`.
    pages = each.output is not None and (each.output.is_several or each.output.row is not None)
    return {
        **{name: option for name, option in each.options.items() if name not in ("returns", "concurrency")},
        **{
            name: getattr(each, name)
            for name in ["name", "kind", "description", "has_set_up", "rows_at_once"]
        },
        "input_rows_per_call": each.rows_per_call,
        "parameters": [describe_parameter(one, row) for one in each.taking("column", "constant", "setting")],
        "secrets": [
            {"parameter": one.name, "is_optional": one.is_optional, **vars(one.secret_type)}
            for one in each.taking("secret")
        ],
        "facts": [
            {"parameter": one.name, "fact": one.role, "options": [option.name for option in one.fields]}
            for one in each.taking("options", "principal", "at")
        ],
        "takes_predicates": bool(each.taking("predicates")),
        "returns": row.type(each.value and each.value.type),
        "schema": row.type(pa.struct(schema) if isinstance(schema, pa.Schema) else None),
        "binds": callable(schema),
        "takes_nulls": each.takes_arrays or any(one.is_optional for one in each.parameters),
        "has_resume": "resume" in each.methods if each.is_stateful else pages and each.kind != "table",
        "has_finalize": "finish" in each.methods,
    }
