"""A function together with one call's constants, settings, secrets and facts."""

from __future__ import annotations

import inspect
import json
import sys
from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from typing import Any
from urllib.parse import quote

import pyarrow as pa

from .._authoring.casts import MisfitError
from .._authoring.declaration import Declaration
from .._authoring.hints import HintError, Hints
from .._authoring.nested import Records
from .._authoring.outputs import as_batch, batch_of, rows_codec
from .._authoring.parameters import Parameter
from .._export import pandas_frame, polars_frame
from .._input import cut
from .._request import At, Secret
from .awaiting import awaited, pulled
from .cursor import PAGE_ROWS
from .failed_rows import FailedRows
from .narrowing import read_predicates
from .wire import Streams

_SHORTEST_SECRET = 4


class Binding:
    def __init__(self, declaration: Declaration, target: Any, given: Any, input_schema: Any) -> None:
        """`target` is what set-up made of the author's function, and `given` a row of the constants."""
        self.declaration = declaration
        self._target = target
        self._secrets: list[str] = []
        constants = [each for each in declaration.parameters if each.role not in ("column", "predicates")]
        self._take({each.name: self._read(each, given.column(each.name)) for each in constants})
        fixed, last = declaration.columns, declaration.columns[-1:]
        self._columns = (fixed + last * len(input_schema))[: len(input_schema)]
        self.inputs, self.outputs = Streams(), Streams()
        self.failed_rows = FailedRows()
        self.records: Records | None = None
        self.schema = input_schema

    def _take(self, constants: dict[str, Any]) -> None:
        self._constants = constants
        self._keywords = {
            name: {each.name: constants[each.name] for each in method.keywords if each.name in constants}
            for name, method in self.declaration.methods.items()
        }

    def narrowed(self, stream: bytes) -> Binding:
        """The same with a scan's predicates, if it takes them."""
        if not (wanted := self.declaration.taking("predicates")):
            return self
        predicates, narrowed = read_predicates(stream, self.schema), copy(self)
        narrowed._take({**self._constants, **{each.name: predicates for each in wanted}})
        return narrowed

    def _read(self, parameter: Parameter, array: Any) -> Any:
        if array.null_count:
            return None
        if parameter.role == "options":
            return parameter.read_options(array)
        if parameter.role == "at":
            return At(array[0]["unit"].as_py().upper(), array[0]["value"].as_py())
        if parameter.secret_type is None:
            return parameter.read(array)[0]
        [secret] = array.to_pylist()
        for text in (each for each in secret["values"].values() if isinstance(each, str)):
            self._secrets += [text, repr(text)[1:-1], json.dumps(text)[1:-1], quote(text, safe="")]
        return Secret(
            parameter.secret_type.name, secret["values"], scope=secret["scope"], name=secret["name"]
        )

    def settle_schema(self) -> None:
        """Puts the output's schema in the place of the input's. It may run the author's code."""
        value, output = self.declaration.value, self.declaration.output
        if output is None:
            assert value is not None
            self.schema = pa.schema({"result": value.type})
        elif callable(output.schema):
            wanted = inspect.signature(output.schema).parameters
            keywords = {name: each for name, each in self._constants.items() if name in wanted}
            positional = [] if self.declaration.kind == "table" else [self.schema]
            self.schema = pa.schema(awaited(output.schema(*positional, **keywords)))
            try:
                self.records = output.row and rows_codec(output.row, self.schema, Hints({}))
            except HintError as error:
                raise MisfitError(str(error)) from None
        elif output.schema is not None:
            self.schema, self.records = output.schema, output.records

    def without_secrets(self, text: str) -> str:
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "***") if len(secret) >= _SHORTEST_SECRET else text
        return text

    def method(self, name: str, state: Any = None) -> Callable[..., Any]:
        """One of the author's methods, with the constants that it takes."""
        owner = self._target if state is None else state
        method: Callable[..., Any] = owner if name == "__call__" else getattr(owner, name)
        return partial(method, **self._keywords[name]) if self._keywords[name] else method

    def positional_constants(self) -> list[Any]:
        return [self._constants[each.name] for each in self.declaration.methods["__call__"].positional]

    def new_state(self) -> Any:
        return self.declaration.target()

    def columns(self, batch: Any) -> list[Any]:
        """Arrays, or lists of objects."""
        return list(map(Parameter.read, self._columns, batch.columns))

    def rows(self, batch: Any) -> list[tuple[Any, ...] | None]:
        """The arguments for each row, or None where one is NULL that may not be."""
        columns = self.columns(batch)
        rows: list[Any] = list(zip(*columns, strict=True)) if columns else [()] * batch.num_rows
        for parameter, array, values in zip(self._columns, batch.columns, columns, strict=True):
            # A dictionary can hold NULLs that its array does not count.
            if not parameter.is_optional and (array.null_count or pa.types.is_dictionary(array.type)):
                rows = [None if value is None else row for row, value in zip(rows, values, strict=True)]
        return rows

    def table(self, batch: Any) -> Any:
        """A batch as the class that the function's hint names."""
        wanted = self.declaration.batch_class
        if wanted in (Any, pa.RecordBatch):
            return batch
        table, library = pa.Table.from_batches([batch]), wanted.__module__.partition(".")[0]
        frame = {"pandas": pandas_frame, "polars": polars_frame}.get(library)
        return table if frame is None else frame(sys.modules[library], table)

    @property
    def page_items(self) -> int:
        return 1 if self.records is None else PAGE_ROWS

    def items(self, result: Any) -> Iterator[Any] | list[Any]:
        """What a function gave, as rows or as batches of a size to send."""
        assert self.declaration.output is not None
        if result is None:
            return []
        if not self.declaration.output.is_several:
            return [self.records.frozen(result)] if self.records else list(cut(as_batch(result, self.schema)))
        if isinstance(result, str | bytes | dict) or hasattr(result, "_fields"):
            raise MisfitError(f"it must yield or return a list, and returned a {type(result).__name__}")
        if self.records:
            frozen = self.records.frozen
            return list(map(frozen, result)) if isinstance(result, list) else map(frozen, pulled(result))
        return (piece for table in pulled(result) for piece in cut(as_batch(table, self.schema)))

    def batch(self, items: list[Any]) -> Any:
        """A page of those as one batch, or None."""
        if self.records is None or not items:
            return items[0] if items else None
        if None in items:
            raise MisfitError("a row cannot be None")
        return batch_of(self.records.columns(items), self.schema)
