"""What a catalog holds, as an author declares it and as a client lists it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, TypeAlias

import pyarrow as pa

Names: TypeAlias = str | Sequence[str]


@dataclass(repr=False)
class _Part:
    def __repr__(self) -> str:
        """Without the fields that have their defaults, or are empty."""
        shown = []
        for each in sorted(fields(self), key=lambda each: bool(each.kw_only)):
            if (value := getattr(self, each.name)) not in (each.default, {}):
                text = str(value) if isinstance(value, pa.DataType) else repr(value)
                shown.append(f"{each.name}={text}" if each.kw_only else text)
        return f"{type(self).__name__}({', '.join(shown)})"

    def _refusal(self, name: str, wanted: str) -> TypeError:
        title = f"{type(self).__name__} {getattr(self, 'name', '')!r}".removesuffix(" ''")
        return TypeError(f"{title}: `{name}` must be {wanted}, and is {getattr(self, name)!r}")

    def _expect(self, kind: Any, wanted: str, *names: str) -> None:
        for name in names:
            if not isinstance(getattr(self, name), kind):
                raise self._refusal(name, wanted)

    def _expect_count(self, name: str, bits: int) -> None:
        count = getattr(self, name)
        if count is not None and not (type(count) is int and 0 <= count < 2**bits):
            raise self._refusal(name, "a whole number from 0")

    def _list(self, name: str, kind: Any, wanted: str) -> None:
        """Makes it a tuple. One item alone stands for a list of it."""
        given = getattr(self, name)
        items = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
        if not all(isinstance(each, kind) for each in items):
            raise self._refusal(name, f"a list of {wanted}")
        setattr(self, name, items)

    def _dict(self, name: str, kind: Any = str) -> None:
        given = getattr(self, name)
        if not isinstance(given, Mapping) or not all(
            isinstance(key, str) and isinstance(value, kind) for key, value in given.items()
        ):
            raise self._refusal(name, f"a dict of {'texts' if kind is str else 'values'} by name")
        setattr(self, name, dict(given))

    def _groups(self, name: str) -> None:
        self._list(name, str | list | tuple, "names, or of lists of names")
        groups = tuple((each,) if isinstance(each, str) else tuple(each) for each in getattr(self, name))
        if not all(isinstance(each, str) for group in groups for each in group):
            raise self._refusal(name, "a list of names, or of lists of names")
        setattr(self, name, groups)


@dataclass(repr=False)
class Named(_Part):
    name: str
    _: KW_ONLY
    comment: str = ""
    tags: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._expect(str, "text", "name", "comment")
        self._dict("tags")


@dataclass(repr=False)
class Statistics(_Part):
    """Bounds on a column of an `unchanging` table. An engine takes them for facts, and may skip the scan."""

    min: object
    max: object
    _: KW_ONLY
    has_nulls: bool = True
    distinct: int | None = None
    """About how many distinct values there are."""
    ascii_length: int | None = None
    """If all text is ASCII, how long it is at most."""

    def __post_init__(self) -> None:
        self._expect(bool, "True or False", "has_nulls")
        self._expect_count("distinct", 64)
        self._expect_count("ascii_length", 32)


@dataclass(repr=False)
class Column(_Part):
    """A table's column."""

    name: str
    type: Any = None
    """An Arrow type, or a hint such as `int`. A column that a decorated function gives needs none."""
    _: KW_ONLY
    comment: str = ""
    nullable: bool = True
    """With False, a scan that reads a NULL there fails."""
    default: str | None = None
    """The SQL expression that the source fills in. It is only shown."""
    generated: str | None = None
    """The SQL expression by which an engine computes it, so that the function leaves it out."""
    row_id: bool = False
    """Whether DuckDB hides it from `*`, and reads it as `rowid`."""
    statistics: Statistics | None = None

    def __post_init__(self) -> None:
        self._expect(str, "text", "name", "comment")
        self._expect(str | None, "SQL text", "default", "generated")
        self._expect(bool, "True or False", "nullable", "row_id")
        self._expect(Statistics | None, "a Statistics", "statistics")


@dataclass(repr=False)
class ForeignKey(_Part):
    """Columns that refer to a key of a table in the same catalog."""

    schema: str
    table: str
    columns: Mapping[str, str]
    """Each column here, with the one there."""

    def __post_init__(self) -> None:
        self._expect(str, "text", "schema", "table")
        self._dict("columns")


@dataclass(repr=False)
class Table(Named):
    """A name for a call of a table function. Keys and checks are shown, and not enforced."""

    function: Callable[..., Any] | str = ""
    """A decorated function, or the name of any that the server has. A listing leaves it out."""
    arguments: Mapping[str, object] = field(default_factory=dict)
    _: KW_ONLY
    columns: Sequence[Column] = ()
    """What to add to those that a decorated function declares. For any other, all of them or none."""
    requires: str | Sequence[Names] = ()
    """The columns that a scan needs a filter on. Of an inner list, one is enough."""
    primary_key: Names = ()
    unique: str | Sequence[Names] = ()
    """Its other keys, each a column or a list of columns."""
    checks: str | Sequence[str] = ()
    """Conditions in SQL that each row meets."""
    foreign_keys: Sequence[ForeignKey] = ()
    estimated_rows: int | None = None
    unchanging: bool = False
    """Promises that its rows never change, so that its columns may have statistics."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._dict("arguments", object)
        self._list("columns", Column, "Column")
        self._list("primary_key", str, "names")
        self._list("checks", str, "SQL texts")
        self._list("foreign_keys", ForeignKey, "ForeignKey")
        self._groups("requires")
        self._groups("unique")
        self._expect_count("estimated_rows", 64)
        self._expect(bool, "True or False", "unchanging")


@dataclass(repr=False)
class View(Named):
    """A `SELECT` that the client's engine runs. Its bare names are those of its schema."""

    sql: str
    _: KW_ONLY
    column_comments: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._expect(str, "text", "sql")
        self._dict("column_comments")


@dataclass(repr=False)
class Macro(Named):
    """An expression or a query with parameters, which DuckDB expands."""

    parameters: Names
    sql: str
    _: KW_ONLY
    defaults: Mapping[str, object] = field(default_factory=dict)
    """For its last parameters."""
    is_table: bool = False
    """Whether it is a query, and not an expression."""
    parameter_comments: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._list("parameters", str, "names")
        self._expect(str, "text", "sql")
        self._dict("defaults", object)
        self._expect(bool, "True or False", "is_table")
        self._dict("parameter_comments")
        if set(self.parameters[::-1][: len(self.defaults)]) != set(self.defaults):
            raise self._refusal("defaults", f"for the last of the parameters {list(self.parameters)}")


@dataclass(repr=False)
class Schema(Named):
    """Tables, views, macros and functions under one name. Schemas of one name add up."""

    _: KW_ONLY
    tables: Sequence[Table] = ()
    views: Sequence[View] = ()
    macros: Sequence[Macro] = ()
    functions: Sequence[Callable[..., Any] | str] | Mapping[str, Callable[..., Any] | str] = ()
    """Those that its callers and views can call: decorated ones, or names. A dict gives them other names."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._list("tables", Table, "Table")
        self._list("views", View, "View")
        self._list("macros", Macro, "Macro")
        if isinstance(self.functions, Mapping):
            self._dict("functions", object)
        else:
            self._list("functions", object, "functions")
