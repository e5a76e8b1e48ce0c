"""A catalog as one client has attached it, and the calls that are made through it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import pyarrow as pa

from ._caller import Caller
from ._connection import Connection
from ._contents import Schema, Table
from ._functions import printable
from ._listing import parse_catalog, parse_schema
from ._request import Arguments, Options, Request
from ._values import encode_values

T = TypeVar("T")


class AttachedCatalog(Caller):
    """A catalog with your options, as it was listed by `Client.catalog`. It can be shared and pickled.

    `scan` reads its tables, and every kind of call gives its functions the options. A name is `schema.name`,
    or is bare if `main` or just one schema has it.
    """

    def __init__(self, connection: Connection, name: str, options: Mapping[str, object]) -> None:
        super().__init__(connection)
        self._attach = {"catalog": name, "arrow_options": encode_values("option", options.items())}
        wire = connection.retrying(lambda: connection.action("attach", self._attach))
        self.info = parse_catalog(wire)
        self.schemas: tuple[Schema, ...] = tuple(map(parse_schema, wire["schemas"]))
        self._references = [
            (schema["name"], table["name"], {key: table[key] for key in ["schema", "name", "fingerprint"]})
            for schema in wire["schemas"]
            for table in schema["tables"]
        ]
        self._functions = [
            (schema["name"], each["key"], each["value"])
            for schema in wire["schemas"]
            for each in schema["functions"]
        ]

    def table(self, name: str) -> Table:
        """What was listed of a table. It raises `LookupError` if there is none."""
        found = _find(name, ((each.name, it.name, it) for each in self.schemas for it in each.tables))
        if found is None:
            raise LookupError(f"the catalog {self.info.name!r} has no table {name!r}")
        return found

    def arrow_schema(self, table: str) -> pa.Schema:
        """The columns that a scan of a table gives: all but the generated ones."""
        read = (each for each in self.table(table).columns if each.generated is None)
        return pa.schema([pa.field(each.name, each.type, each.nullable) for each in read])

    def _request(self, name: str, arguments: Arguments, options: Options) -> Request:
        request = Request(name, arguments, options)
        function = _find(name, self._functions)
        if function is None and _find(name, self._references) is not None:
            raise ValueError(f"{name!r} is a table, and takes no input; read it with scan()")
        request.call.update(function=function or name, attach=self._attach)
        return request

    def _scan_request(self, name: str, arguments: Arguments, options: Options) -> Request:
        table: Any = _find(name, self._references)
        if (table is None or arguments) and _find(name, self._functions):
            return self._request(name, arguments, options)
        if table is None:
            # The server may have it by now, and otherwise says best why not.
            schema, dot, rest = name.partition(".")
            table = {"schema": schema, "name": rest} if dot else {"schema": self._first_schema, "name": name}
        elif options.get("at") is not None:
            # It may have had other columns then, and a reader has its own schema.
            table = {**table, "fingerprint": ""}
        request = Request(name, arguments, options)
        request.call.update(function="", attach=self._attach, table=table)
        return request

    @property
    def _first_schema(self) -> str:
        names = [each.name for each in self.schemas]
        return names[0] if names and "main" not in names else "main"

    def __repr__(self) -> str:
        lines = [repr(self.info)]
        for schema in self.schemas:
            for table in schema.tables:
                columns = ", ".join(f"{each.name}: {each.type}" for each in table.columns)
                needs = " and ".join(" or ".join(any_of) for any_of in table.requires)
                lines.append(f"  table {schema.name}.{table.name}({columns}){needs and f', by {needs}'}")
            lines += [f"  view {schema.name}.{each.name}" for each in schema.views]
            lines += [f"  macro {schema.name}.{each.name}" for each in schema.macros]
        lines += [f"  function {schema}.{name}" for schema, name, _ in self._functions]
        return "\n".join(map(printable, lines))


def _find(wanted: str, entries: Iterable[tuple[str, str, T]]) -> T | None:
    """Among what has a schema and a name. As in SQL, ASCII case does not count."""
    folded = _folded(wanted)
    known = [(_folded(f"{schema}.{name}"), _folded(name), entry) for schema, name, entry in entries]
    found = (
        [(path, entry) for path, _, entry in known if path == folded]
        or [(path, entry) for path, _, entry in known if path == b"main." + folded]
        or [(path, entry) for path, name, entry in known if name == folded]
    )
    if len(found) > 1:
        raise ValueError(f"{wanted!r} could be any of {[path.decode() for path, _ in found]}")
    return found[0][1] if found else None


def _folded(name: str) -> bytes:
    return name.encode().lower()
