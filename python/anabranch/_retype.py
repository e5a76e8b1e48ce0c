"""Other types for the same values, where a library or a kernel lacks one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pyarrow as pa


def retyped(kind: Any, change: Callable[[Any], Any]) -> Any:
    """The type, with `change` applied to each type in it that is no struct or plain list."""

    def inside(field: Any) -> Any:
        return field.with_type(retyped(field.type, change))

    if pa.types.is_struct(kind):
        return pa.struct([inside(field) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(inside(kind.value_field))
    if pa.types.is_large_list(kind):
        return pa.large_list(inside(kind.value_field))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(inside(kind.value_field), kind.list_size)
    return change(kind)


def without_views(kind: Any) -> Any:
    plain = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}
    return retyped(kind, lambda leaf: plain.get(leaf.id, leaf))


def cast(array: Any, kind: Any) -> Any:
    """Copies first, so that a slice leaves the rest of its parent behind."""
    return array if array.type == kind else pa.concat_arrays([array]).cast(kind)


def with_views(array: Any, kind: Any) -> Any:
    """Undoes a cast to the type `without_views`."""
    if array.type == kind:
        return array
    # pyarrow 19 casts short values to views with a null buffer, and crashes when it hands those to another
    # library. IPC makes it an empty one.
    batch, sink = pa.record_batch([array.cast(kind)], names=[""]), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return pa.ipc.open_stream(sink.getvalue()).read_next_batch().column(0)
