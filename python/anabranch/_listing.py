"""What a server says about its catalogs."""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from ._contents import Column, ForeignKey, Macro, Schema, Table, View
from ._functions import Parameter, _known, printable


@dataclass(frozen=True, kw_only=True, repr=False)
class CatalogInfo:
    """A catalog without its contents, from `Client.catalogs`."""

    name: str
    comment: str
    tags: Mapping[str, str]
    options: tuple[Parameter, ...]
    """Its attach options. One without a default is required."""

    def __repr__(self) -> str:
        options = ", ".join(
            f"{each.name}: {each.type}" if each.default is None else f"{each.name} := {each.default}"
            for each in self.options
        )
        comment = self.comment.partition("\n")[0]
        return f"<{printable(f'catalog {self.name}({options})' + (comment and f': {comment}'))}>"


def parse_catalog(wire: Mapping[str, Any]) -> CatalogInfo:
    options = tuple(Parameter(**_known(Parameter, each)) for each in wire["options"])
    return CatalogInfo(**_head(wire), options=options)


def parse_schema(wire: Mapping[str, Any]) -> Schema:
    return Schema(
        **_head(wire),
        tables=list(map(_table, wire["tables"])),
        views=[
            View(**_head(each), sql=each["sql"], column_comments=_pairs(each["column_comments"]))
            for each in wire["views"]
        ],
        macros=list(map(_macro, wire["macros"])),
        functions=_pairs(wire["functions"]),
    )


def _table(wire: Mapping[str, Any]) -> Table:
    return Table(
        **_head(wire),
        columns=list(map(_column, _stream(wire["arrow_schema"]).schema, wire["columns"])),
        requires=[each["names"] for each in wire["required_filters"]],
        unique=[each["names"] for each in wire["unique"]],
        foreign_keys=[
            ForeignKey(each["schema"], each["table"], _pairs(each["columns"]))
            for each in wire["foreign_keys"]
        ],
        **{name: wire[name] for name in ["primary_key", "checks", "estimated_rows"]},
    )


def _column(field: Any, wire: Mapping[str, Any]) -> Column:
    said = {name: wire[name] for name in ["comment", "default", "generated", "row_id"]}
    return Column(field.name, field.type, nullable=field.nullable, **said)


def _macro(wire: Mapping[str, Any]) -> Macro:
    rows = _stream(wire["arrow_defaults"]).read_all().to_pylist() if wire["arrow_defaults"] else []
    return Macro(
        **_head(wire),
        parameters=wire["parameters"],
        sql=wire["sql"],
        defaults=rows[0] if rows else {},
        is_table=wire["table"],
        parameter_comments=_pairs(wire["parameter_comments"]),
    )


def _head(wire: Mapping[str, Any]) -> dict[str, Any]:
    return {"name": wire["name"], "comment": wire["comment"], "tags": _pairs(wire["tags"])}


def _pairs(wire: Sequence[Mapping[str, str]]) -> dict[str, str]:
    return {each["key"]: each["value"] for each in wire}


def _stream(text: str) -> Any:
    return pa.ipc.open_stream(base64.b64decode(text))
