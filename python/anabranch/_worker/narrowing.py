"""Reads what the server says of a scan's filters."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import pyarrow as pa

from .._authoring.casts import MisfitError
from .._authoring.parameters import codec_for_any
from .._authoring.predicates import Predicates
from .wire import read_batch


def read_predicates(stream: bytes, schema: Any) -> Predicates:
    """The stream has a struct for each column that they narrow."""
    row, values, bounds = read_batch(stream), {}, {}
    for name, column in zip(row.schema.names, row.columns, strict=True):
        listed, low, high = column.flatten()
        if not listed.null_count and (found := _read(listed.flatten())) is not None:
            values[name] = found
        bounds[name] = _bound(low), _bound(high)
    return Predicates(values=values, bounds=bounds, columns=schema.names)


def _bound(array: Any) -> Any:
    [bound] = _read(array) or [None]
    # Python has no place for NaN in its order.
    return bound if bound == bound else None


def _read(array: Any) -> list[Any] | None:
    """None if Python has no such values, as with nanoseconds, so that they count as not known."""
    with suppress(MisfitError, OverflowError, ValueError, pa.ArrowException):
        return codec_for_any(array.type).read(array)
    return None
