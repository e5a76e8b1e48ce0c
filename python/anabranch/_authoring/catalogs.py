"""A catalog, as its author declares it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar

from .._contents import Column, ForeignKey, Named, Names, Schema, Table
from .declaration import Options, declaration_of
from .decorators import Site, decorate
from .hints import HintError, Hints
from .parameters import attach_options
from .tables import columns_of, functions_of, name_of

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T", bound=Callable[..., Any])


class TableOptions(TypedDict, total=False):
    """The fields of a `Table`, but for its function."""

    name: str
    comment: str
    tags: Mapping[str, str]
    arguments: Mapping[str, object]
    columns: Sequence[Column]
    requires: str | Sequence[Names]
    primary_key: Names
    unique: str | Sequence[Names]
    checks: str | Sequence[str]
    foreign_keys: Sequence[ForeignKey]
    estimated_rows: int | None
    unchanging: bool


@dataclass(repr=False)
class Catalog(Named):
    """What a client attaches. A server finds one at the top of a module, with the functions that it uses."""

    _: KW_ONLY
    options: type | None = None
    """A dataclass, whose fields are the attach options. SQL can read them, so a credential is a secret."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._schemas: list[Schema] = []
        self._computes: list[Callable[..., Any]] = []
        try:
            hints = Hints(Site.of_caller(3).names)
            self._options = None if self.options is None else attach_options("options", self.options, hints)
        except HintError as error:
            raise TypeError(f"Catalog {self.name!r}: {error}") from None

    def add(self, *schemas: Schema) -> None:
        """Adds schemas. One whose name is here already adds to that."""
        for schema in schemas:
            if not isinstance(schema, Schema):
                raise TypeError(f"Catalog {self.name!r}: `add` takes a Schema, and not {schema!r}")
            # So that a mistake is told with the line that made it.
            for function in functions_of(schema):
                name_of(function)
            for table in schema.tables:
                columns_of(table)
        self._schemas += schemas

    def table(
        self, schema: str, /, *, returns: Any = None, **options: Unpack[TableOptions]
    ) -> Callable[[T], T]:
        """Makes a table of a table function, with its name, its docstring and its columns.

        Unless `@anabranch.table` has declared it already, this does, as `CATALOG_SCHEMA_TABLE`, with
        `returns` as its schema where the hints do not say.
        """
        if not isinstance(schema, str):
            raise TypeError(f'Catalog {self.name!r}: `table` takes the name of a schema, as in table("main")')
        site = Site.of_caller()

        def add(target: T) -> T:
            name = options.get("name", getattr(target, "__name__", ""))
            own: Options = {"name": f"{self.name}_{schema}_{name}"}
            if returns is not None:
                own["returns"] = returns
            declared = declaration_of(target) if returns is None else None
            declaration = declared or decorate("table", target, own, site)
            fields: dict[str, Any] = {"name": name, "comment": declaration.description, **options}
            self.add(Schema(schema, tables=[Table(function=target, **fields)]))
            return target

        return add

    def on_attach(self, compute: T) -> T:
        """Has `compute(options, principal)` return or yield further schemas, each time a client attaches.

        It may be `async`, and runs in a worker. If it raises, the attach is refused. Later calls use its
        answer for a minute. Its tables can be of any function that the server has, and it lists none.
        """
        try:
            inspect.signature(compute).bind("options", "principal")
        except TypeError:
            message = f"Catalog {self.name!r}: `on_attach` takes a function of the options and the principal"
            raise TypeError(message) from None
        self._computes.append(compute)
        return compute
