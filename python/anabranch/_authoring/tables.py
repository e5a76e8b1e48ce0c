"""A table or a schema, completed from the declarations of its functions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from .._contents import Column, Schema, Table
from .declaration import Declaration, declaration_of
from .hints import HintError, Hints


def name_of(function: Any) -> str:
    """The name under which the server has it."""
    if isinstance(function, str) and function:
        return function
    if (declaration := declaration_of(function)) is None:
        raise TypeError(f"{function!r} needs a decorator such as @anabranch.table, or must name a function")
    return declaration.name


def listed_in(schema: Schema) -> list[tuple[str, Any]]:
    """Each function, with its name there."""
    if isinstance(schema.functions, Mapping):
        return list(schema.functions.items())
    return [(name_of(each), each) for each in schema.functions]


def functions_of(schema: Schema) -> Iterator[Any]:
    yield from (table.function for table in schema.tables)
    yield from (function for _, function in listed_in(schema))


def columns_of(table: Table) -> list[tuple[pa.Field[Any], Column]]:
    """None at all, if its function must be asked for them. It refuses a table that cannot work."""
    declaration = declaration_of(table.function)
    try:
        if declaration is not None:
            _check_call(table, declaration)
        if not table.unchanging and any(each.statistics for each in table.columns):
            raise HintError("engines take statistics for facts, so they need `unchanging=True`")
        output = declaration.output if declaration else None
        if output is None or not isinstance(output.schema, pa.Schema):
            return [(_field(each), each) for each in table.columns]
        return _refined(table, output.schema, output.records.comments if output.records else {})
    except HintError as error:
        raise TypeError(f"Table {table.name!r}: {error}") from None


def _check_call(table: Table, declaration: Declaration) -> None:
    if declaration.kind != "table":
        raise HintError(f"{declaration.name!r} is no table function")
    constants = {each.name: each for each in declaration.parameters if each.role == "constant"}
    if unknown := sorted(table.arguments.keys() - constants.keys()):
        raise HintError(f"its function has no constant {unknown[0]!r}")
    for name, constant in constants.items():
        if constant.default is None and not constant.is_optional and name not in table.arguments:
            raise HintError(f"its function needs the argument {name!r}")


def _refined(table: Table, given: Any, comments: Mapping[str, str]) -> list[tuple[pa.Field[Any], Column]]:
    """The function's columns with what the table adds to them, and then the generated ones."""
    said = {each.name: each for each in table.columns}
    if len(said) < len(table.columns):
        raise HintError("it has two columns of one name")
    columns = []
    for field in given:
        column = said.pop(field.name, Column(field.name))
        if column.generated is not None:
            raise HintError(f"the column {field.name!r} is generated, so its function must leave it out")
        if column.type is not None and _field(column).type != field.type:
            raise HintError(f"its function gives the column {field.name!r} as {field.type}")
        comment = column.comment or comments.get(field.name, "")
        columns.append(
            (field.with_nullable(field.nullable and column.nullable), replace(column, comment=comment))
        )
    for column in said.values():
        if column.generated is None:
            raise HintError(f"its function gives no column {column.name!r}; it gives {given.names}")
        columns.append((_field(column), column))
    return columns


def _field(column: Column) -> pa.Field[Any]:
    if column.type is None:
        raise HintError(f"the column {column.name!r} needs a type")
    kind: Any = column.type if isinstance(column.type, pa.DataType) else Hints({}).codec(column.type).type
    field: pa.Field[Any] = pa.field(column.name, kind, column.nullable)
    return field
