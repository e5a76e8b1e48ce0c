"""Runs a function over a Dask DataFrame, with a substream for each partition."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from dask.base import compute
from dask.delayed import delayed

from ._attached import AttachedCatalog
from ._caller import Caller
from ._client import Client
from ._columns import Columns
from ._execution import Execution, join_outputs
from ._frames import conform, frame_schema
from ._input import Input
from ._request import Arguments, Options, Request

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["map", "reduce"]


def map(
    client: Client | AttachedCatalog,
    function: str,
    frame: dd.DataFrame | dd.Series,
    arguments: Arguments = None,
    *,
    types: Mapping[str, pa.DataType] | None = None,
    **options: Unpack[Options],
) -> dd.DataFrame:
    """Returns a lazy frame of the output of a function that has no finalize. Its columns have Arrow dtypes.

    Each partition is a call of its own, which stores nothing, so the frame can be computed at any time and
    any number of times. A scalar's output keeps the index. `types` has the Arrow types of input columns whose
    dtype does not tell it.
    """
    request = client._request(function, arguments, options)
    overloads = client._listed(request)
    if any(overload.has_finalize for overload in overloads):
        raise ValueError(f"{function!r} has a finalize, which must see all the partitions; use reduce()")
    places, columns = client._bind(request)
    frame, schema = _narrowed(_as_frame(frame), types or {}, columns)
    keeps_index = all(overload.kind == "scalar" for overload in overloads)
    places.check(schema)
    mapper = _Mapper(client, request, schema, keeps_index, columns)
    mapped = frame.map_partitions(mapper, meta=mapper(frame._meta), enforce_metadata=False)
    return mapped if keeps_index else mapped.clear_divisions()


def reduce(
    client: Client | AttachedCatalog,
    function: str,
    frame: dd.DataFrame | dd.Series,
    arguments: Arguments = None,
    *,
    types: Mapping[str, pa.DataType] | None = None,
    **options: Unpack[Options],
) -> pa.Table:
    """Computes the frame now, runs a function that has a finalize over all of it, and returns the result.

    A partition that Dask runs twice counts once. `types` is as for `map`.
    """
    request = client._request(function, arguments, options)
    if not any(overload.has_finalize for overload in client._listed(request)):
        raise ValueError(f"{function!r} has no finalize, so there is nothing to reduce; use map()")
    places, columns = client._bind(request)
    frame, schema = _narrowed(_as_frame(frame), types or {}, columns)
    partitions = frame.to_delayed()
    with client._open(request, places, columns) as execution:
        # A worker's warning would not reach the caller.
        places.check(schema)
        run = delayed(_run_partition, pure=False)
        outputs = compute(*(run(execution, schema, *each) for each in enumerate(partitions)))
        return join_outputs([*outputs, execution.finalize(len(partitions))])


def _as_frame(frame: Any) -> Any:
    if not isinstance(frame, dd.DataFrame | dd.Series):
        raise TypeError(f"expected a Dask DataFrame or Series, not a {type(frame).__name__}")
    return frame.to_frame() if isinstance(frame, dd.Series) else frame


def _narrowed(frame: Any, types: Mapping[str, pa.DataType], columns: Columns | None) -> tuple[Any, pa.Schema]:
    """The frame without the columns that the call does not use, which Dask then need not read."""
    names = [str(name) for name in frame.columns]
    if columns and len(needed := columns.needed(names)) < len(names):
        unused = set(names) - {names[at] for at in needed}
        frame = frame[[frame.columns[at] for at in needed]]
        types = {name: kind for name, kind in types.items() if name not in unused}
    return frame, frame_schema(frame._meta, types)


def _run_partition(execution: Execution, schema: pa.Schema, number: int, partition: Any) -> pa.Table:
    return execution.run(number, conform(partition, schema))


class _Mapper:
    # One that an earlier version pickled lacks this.
    _columns: Columns | None = None

    def __init__(
        self, client: Caller, request: Request, schema: pa.Schema, keeps_index: bool, columns: Columns | None
    ) -> None:
        self._columns = columns
        self._connection = client._connection
        self._request = request
        self._schema = schema
        self._keeps_index = keeps_index

    def __call__(self, partition: Any) -> Any:
        table, call = conform(partition, self._schema), {"call": self._request.call}
        output = self._connection.retrying(
            lambda: self._connection.exchange(call, Input(table, columns=self._columns)).read_all()
        )
        # With NumPy's dtypes, a partition's integers would become floats at their first NULL.
        frame = output.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
        return frame.set_axis(partition.index) if self._keeps_index else frame
