"""What a connection's catalog holds: the names that are taken, and what earlier registrations made."""

from __future__ import annotations

import re
import uuid
from collections.abc import Collection

import duckdb

_MARK = re.compile("_anabranch_[0-9a-f]{32}")
_FUNCTIONS = """
    SELECT DISTINCT function_name, function_type, if(database_name = 'temp', macro_definition, NULL)
    FROM system.main.duckdb_functions() WHERE function_type != 'pragma'
"""
_KEYWORDS = "SELECT keyword_name FROM system.main.duckdb_keywords() WHERE keyword_category != 'unreserved'"
# DuckDB rewrites calls of these, and lists them neither as functions nor as keywords.
_REWRITTEN = ["date", "ifnull", "try", "unlist"]


def new_mark() -> str:
    """Starts the names of one macro's helpers. UDFs belong to the whole database, so it is unique."""
    return f"_anabranch_{uuid.uuid4().hex}"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''").replace("\0", r"\0") + "'"


class Names:
    """The names of functions. DuckDB ignores their case, and keeps those of table functions apart."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self.replaced: list[str] = []
        """The marks of the earlier macros whose names have been claimed."""
        words = [*_REWRITTEN, *(word for (word,) in connection.execute(_KEYWORDS).fetchall())]
        self._taken = {(word, is_table) for word in words for is_table in [False, True]}
        self._marks: dict[tuple[str, bool], str] = {}
        for name, kind, definition in connection.execute(_FUNCTIONS).fetchall():
            key = name.lower(), kind.startswith("table")
            if mark := _MARK.search(definition or ""):
                self._marks[key] = mark[0]
            else:
                self._taken.add(key)

    def claim(self, name: str, kind: str) -> bool:
        """Takes the name, if it is free or an earlier registration has it."""
        key = name.lower(), kind == "row transform"
        if key in self._taken:
            return False
        self._taken.add(key)
        if key in self._marks:
            self.replaced.append(self._marks[key])
        return True


def remove(connection: duckdb.DuckDBPyConnection, marks: Collection[str]) -> None:
    """Drops the UDFs and macros that have these marks, in their names or their definitions."""
    if not marks:
        return
    # `execute` would throw away a result that the user has yet to fetch. `sql` raises instead.
    for name, kind, definition in connection.sql(_FUNCTIONS).fetchall():
        mark = _MARK.search(f"{name} {definition}")
        if mark is None or mark[0] not in marks:
            continue
        if kind == "scalar":
            connection.remove_function(name)
        else:
            noun = "MACRO TABLE" if kind == "table_macro" else "MACRO"
            connection.sql(f"DROP {noun} IF EXISTS temp.main.{identifier(name)}")
