"""What a function returns, as columns and batches of the declared types."""

from __future__ import annotations

import collections.abc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args, get_origin

import pyarrow as pa

from .._input import Input
from .casts import MisfitError, cast, family, from_numpy
from .codecs import Codec
from .hints import HintError, Hints, is_record, unwrap
from .nested import Records

_STREAMS = [
    list,
    *(getattr(collections.abc, name) for name in ["Sequence", "Iterable", "Iterator", "Generator"]),
    *(getattr(collections.abc, f"Async{name}") for name in ["Iterable", "Iterator", "Generator"]),
]


@dataclass
class Output:
    """The output of a function that gives a table."""

    schema: Any
    """None is the input's. A callable gives it from the input's and the constants."""
    row: Any
    """The hint of a row, if the function gives rows and not batches."""
    is_several: bool
    """Whether a call gives any number of those, and not one."""
    records: Records | None = None

    @classmethod
    def of(cls, hint: Any, returns: Any, hints: Hints) -> Output:
        bare = unwrap(hint).bare
        is_several = (get_origin(bare) or bare) in _STREAMS
        item = unwrap(get_args(bare)[0] if get_args(bare) else Any).bare if is_several else bare
        is_row = is_record(item) or (is_several and (get_origin(item) or item) in (dict, tuple))
        if not is_row and not _is_batch(item):
            raise HintError(
                f"it must give batches, or rows that are a NamedTuple, dataclass or TypedDict, not {item}"
            )
        if is_record(returns):
            returns = pa.schema(hints.codec(returns).type)
        elif isinstance(returns, Mapping | list):
            returns = pa.schema(returns)
        if not (returns is None or isinstance(returns, pa.Schema) or callable(returns)):
            raise HintError(
                "`returns` must be a pa.Schema, the class of a row, or a function that gives a schema"
            )
        if not is_row:
            return cls(returns, None, is_several)
        if callable(returns):
            return cls(returns, item, is_several)
        records = rows_codec(item, returns, hints)
        return cls(pa.schema(records.type) if returns is None else returns, item, is_several, records)


def rows_codec(row: Any, schema: Any, hints: Hints) -> Records:
    if schema is None and not is_record(row):
        raise HintError("rows that are plain dicts or tuples need `returns=`, with their schema")
    records = hints.codec(row, None if schema is None else pa.struct(schema))
    assert isinstance(records, Records)
    return records


def _is_batch(hint: Any) -> bool:
    """Also a dict of columns, and a batch with its parent rows."""
    is_other = (get_origin(hint) or hint) in (Any, type(None), dict, tuple)
    return is_other or hasattr(hint, "__arrow_c_stream__") or hint is pa.RecordBatch


def as_column(values: Any, kind: Any, codec: Callable[[], Codec]) -> Any:
    """An Arrow or NumPy array, a series or a list, as an array of this type."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return cast(values, kind)
    if isinstance(values, list | tuple | range):
        return codec().convert(values)
    if getattr(values, "dtype", None) is None:
        raise MisfitError(f"a column is an array or a list, and not a {type(values).__name__}")
    if getattr(values, "ndim", 1) == 2 and family(kind) == "list":
        return cast(
            pa.FixedSizeListArray.from_arrays(
                cast(from_numpy(values.reshape(-1)), kind.value_type), values.shape[1]
            ),
            kind,
        )
    if getattr(values.dtype, "kind", None) == "O" and getattr(values.dtype, "name", None) == "object":
        return codec().convert(values)
    try:
        is_stream = hasattr(values, "__arrow_c_stream__")
        return cast(pa.chunked_array(values) if is_stream else from_numpy(values), kind)
    except pa.ArrowException as error:
        raise MisfitError(str(error)) from None


def as_batch(table: Any, schema: Any) -> Any:
    """A batch, table, frame or dict of columns, as one batch of this schema. Columns are found by name."""
    if isinstance(table, pa.RecordBatch) and table.schema.equals(schema):
        return table
    if isinstance(table, Mapping):
        names, columns = list(table), list(table.values())
    elif hasattr(table, "__arrow_c_stream__") or isinstance(table, pa.RecordBatch):
        if not isinstance(table, pa.Table | pa.RecordBatch):
            source = Input(table)
            table = pa.Table.from_batches(list(source), source.schema)
        names, columns = table.schema.names, table.columns
    else:
        raise MisfitError(f"it must give a batch, a table or a frame, and gave a {type(table).__name__}")
    if names != schema.names:
        if sorted(names) != sorted(set(schema.names)):
            raise MisfitError(f"it gave the columns {names}, and must give {schema.names}; see `returns=`")
        columns = [columns[names.index(name)] for name in schema.names]
    return batch_of([_field(*each) for each in zip(columns, schema, strict=True)], schema)


def batch_of(columns: Sequence[Any], schema: Any) -> Any:
    if len(lengths := set(map(len, columns))) > 1:
        raise MisfitError(f"its columns differ in length: {sorted(lengths)}")
    return pa.RecordBatch.from_arrays(list(columns), schema=schema)


def _field(values: Any, field: Any) -> Any:
    try:
        return as_column(values, field.type, lambda: Hints({}).codec(Any, field.type))
    except MisfitError as error:
        raise MisfitError(f"column {field.name!r}: {error}") from None
