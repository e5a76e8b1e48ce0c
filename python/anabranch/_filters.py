"""Filters, from tuples like those of `pyarrow.parquet` to VGI Filter Encoding v2."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import pyarrow as pa

from ._objects import splits_microseconds
from ._spent import list_whole
from ._values import encode_row, one_value

Condition: TypeAlias = tuple[str, str, object]
Filters: TypeAlias = Sequence[Condition] | Sequence[Sequence[Condition]]
"""Conditions `(column, operator, value)` that must all hold, or a list of such lists of which one must."""
_Node: TypeAlias = dict[str, object]

_COMPARISONS = {"=": "eq", "==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
_CALLS = ["starts_with", "ends_with", "contains"]
_OPERATORS = [*_COMPARISONS, "in", "not in", "is", "is not", *_CALLS]
_BY_NAME = 2**64 - 1
_ENCODING = "vgi.filters.v2"


def encode_filters(filters: Filters) -> str:
    """A snapshot with one required predicate, so that the server is exact or refuses."""
    values: list[pa.Array[Any]] = []
    groups: Sequence[Any] = [filters] if all(map(_is_condition, filters)) else filters
    if not all(isinstance(group, Sequence) and group and all(map(_is_condition, group)) for group in groups):
        raise TypeError("filters are a list of (column, operator, value), or a list of such lists")
    expression = _join("or", [_join("and", [_node(each, values) for each in group]) for group in groups])
    predicate = {"id": "filters", "revision": 0, "mode": "required", "source": "query"}
    document = {
        "encoding": _ENCODING,
        "semantics": "vgi.duckdb.standard.v1",
        "kind": "snapshot",
        "predicates": [{**predicate, "expression": expression}],
    }
    fields = [pa.field("filter_spec", pa.string(), nullable=False)]
    fields += [pa.field(f"value_{index}", value.type) for index, value in enumerate(values)]
    schema = pa.schema(fields).with_metadata(
        {"vgi_filter_encoding": _ENCODING, "vgi_filter_version": "2", "vgi_evaluation_context": "vgi.none.v1"}
    )
    return encode_row(pa.record_batch([pa.array([json.dumps(document)]), *values], schema=schema))


def _is_condition(item: object) -> bool:
    return isinstance(item, tuple | list) and len(item) == 3 and isinstance(item[0], str)


def _join(connective: str, children: list[_Node]) -> _Node:
    return children[0] if len(children) == 1 else {"node": connective, "children": children}


def _node(condition: Condition, values: list[pa.Array[Any]]) -> _Node:
    name, operator, value = condition

    def reference(literal: object) -> int:
        values.append(one_value(literal, f"the value in the filter on {name!r}"))
        if splits_microseconds(values[-1]):
            raise ValueError(f"the filter on {name!r} has a duration with nanoseconds, which filters ignore")
        return len(values) - 1

    if operator not in _OPERATORS:
        raise ValueError(f"the filter on {name!r} has the operator {operator!r}; use one of {_OPERATORS}")
    if (value is None) != (operator in ("is", "is not")):
        raise ValueError(f"in the filter on {name!r}, None and the operators 'is' and 'is not' go together")
    column = {"node": "column_ref", "column_index": _BY_NAME, "column_name": name}
    if value is None:
        return {"node": "is_null", "expression": column, "negated": operator == "is not"}
    if operator in ("in", "not in"):
        if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
            raise TypeError(f"in the filter on {name!r}, {operator!r} needs a list of values")
        members = {"kind": "literal", "value_ref": reference(list_whole(value))}
        return {"node": "in", "expression": column, "set": members, "negated": operator == "not in"}
    literal = {"node": "literal", "value_ref": reference(value)}
    if operator in _CALLS:
        return {"node": "call", "function": operator, "arguments": [column, literal]}
    return {"node": "comparison", "op": _COMPARISONS[operator], "left": column, "right": literal}
