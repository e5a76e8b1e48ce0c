"""Python values as the one-row IPC streams that carry constants."""

from __future__ import annotations

import base64
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa

from ._objects import whole_times


def one_value(value: Any, what: str) -> pa.Array[Any]:
    """An array of just the value. An error names `what` and never the value, which may be a secret."""
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        value = pa.scalar(value, pa.uint64()) if 0 < value < 2**64 else Decimal(value)
    with suppress(pa.ArrowException, TypeError, ValueError, OverflowError):
        scalar: Any = value if isinstance(value, pa.Scalar) else pa.scalar(value)
        array: pa.Array[Any] = pa.repeat(scalar, 1)
        return array if isinstance(value, pa.Scalar) else whole_times([value], array, from_pandas=False)
    raise TypeError(f"no Arrow type fits {what}, which is a {type(value).__name__}; pass a pyarrow scalar")


def encode_values(noun: str, values: Iterable[tuple[str, object]]) -> str:
    columns = [(name, one_value(value, f"the {noun} {name!r}")) for name, value in values]
    if not columns:
        return ""
    return encode_row(pa.record_batch([array for _, array in columns], names=[name for name, _ in columns]))


def encode_row(row: pa.RecordBatch) -> str:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, row.schema) as writer:
        writer.write_batch(row)
    return base64.b64encode(sink.getvalue().to_pybytes()).decode()
