"""Tells the server what its catalogs hold, as data."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from .._authoring.catalogs import Catalog
from .._authoring.tables import columns_of, listed_in, name_of
from .._contents import Column, Macro, Named, Schema, Statistics, Table
from .._values import one_value
from .awaiting import awaited, pulled
from .describing import Row, describe_parameter
from .failures import RefusalError


def describe_catalog(catalog: Catalog, row: Row) -> dict[str, Any]:
    options = catalog._options.fields if catalog._options else []
    return {
        **_head(catalog),
        "options": [describe_parameter(each, row) for each in options],
        "schemas": [_schema(each, row) for each in catalog._schemas],
        "has_on_attach": bool(catalog._computes),
    }


def describe_attached(catalog: Catalog, given: Any, row: Row) -> list[dict[str, Any]]:
    """Runs its `on_attach`, with a row that has the options and the principal."""
    options = catalog._options and catalog._options.read_options(given.column("options"))
    schemas: list[Any] = []
    for compute in catalog._computes:
        result = awaited(compute(options, given.column("principal")[0].as_py()))
        is_several = hasattr(result, "__iter__") or hasattr(result, "__aiter__")
        schemas += pulled(result) if is_several else [] if result is None else [result]
    for each in schemas:
        if not isinstance(each, Schema):
            raise RefusalError(f"`on_attach` must give schemas, and gave a {type(each).__name__}")
    return [_schema(each, row) for each in schemas]


def _head(part: Named, *names: str) -> dict[str, Any]:
    return {"tags": list(part.tags.items()), **_fields(part, "name", "comment", *names)}


def _fields(part: object, *names: str) -> dict[str, Any]:
    return {name: getattr(part, name) for name in names}


def _schema(schema: Schema, row: Row) -> dict[str, Any]:
    return {
        **_head(schema),
        "tables": [_table(each, row) for each in schema.tables],
        "views": [
            {**_head(each, "sql"), "column_comments": list(each.column_comments.items())}
            for each in schema.views
        ],
        "macros": [_macro(each, row) for each in schema.macros],
        # Overloads are listed together.
        "functions": list(dict.fromkeys((name, name_of(each)) for name, each in listed_in(schema))),
    }


def _table(table: Table, row: Row) -> dict[str, Any]:
    return {
        **_head(table, "primary_key", "unique", "checks", "requires", "estimated_rows", "unchanging"),
        "function": name_of(table.function),
        "arguments": [
            (name, row.value(one_value(value, f"the argument {name!r} of the table {table.name!r}")))
            for name, value in table.arguments.items()
        ],
        "columns": [_column(field, column, row) for field, column in columns_of(table)],
        "foreign_keys": [(key.schema, key.table, list(key.columns.items())) for key in table.foreign_keys],
    }


def _column(field: Any, column: Column, row: Row) -> dict[str, Any]:
    return {
        **_fields(column, "comment", "default", "generated", "row_id"),
        "field": row.type(pa.struct([field])),
        "statistics": column.statistics and _statistics(column.statistics, column.name, row),
    }


def _statistics(statistics: Statistics, column: str, row: Row) -> dict[str, Any]:
    bounds = _fields(statistics, "min", "max").items()
    return {
        **{name: row.value(one_value(bound, f"the {name} of {column!r}")) for name, bound in bounds},
        **_fields(statistics, "has_nulls", "distinct", "ascii_length"),
    }


def _macro(macro: Macro, row: Row) -> dict[str, Any]:
    defaults = {name: one_value(value, f"the default of {name!r}") for name, value in macro.defaults.items()}
    return {
        **_head(macro, "sql", "is_table"),
        "parameters": [(name, row.value(defaults.get(name))) for name in macro.parameters],
        "parameter_comments": list(macro.parameter_comments.items()),
    }
