"""How each kind of function answers a batch, gives its next page, or finishes."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import pyarrow as pa

from .._authoring.casts import MisfitError, cast
from .._authoring.outputs import as_batch, as_column
from .awaiting import awaited, gathered
from .binding import Binding
from .cursor import PAGE_ROWS, Cursor
from .failures import pickled, unpickled

# The rows that are awaited together, as a multiple of the concurrency. The slowest of them holds up the next.
_WINDOW = 8


class Answer(NamedTuple):
    batch: Any = None
    state: Any = None
    parents: Any = None
    more: bool = False


def process(binding: Binding, state: Any, batch: Any) -> Answer:
    declaration = binding.declaration
    if declaration.kind == "scalar":
        return Answer(pa.RecordBatch.from_arrays([_scalar(binding, batch)], schema=binding.schema))
    if declaration.is_stateful:
        state = binding.new_state() if state is None else state
        return _stateful(
            binding, state, awaited(binding.method("process", state)(binding.table(batch))), is_first=True
        )
    if declaration.takes_arrays:
        return _transform_columns(binding, batch)
    assert declaration.output is not None
    if declaration.kind == "table_in_out" and not declaration.output.is_several and not binding.records:
        result = awaited(binding.method("__call__")(binding.table(batch)))
        return Answer(None if result is None else as_batch(result, binding.schema))
    return resume(binding, Cursor(batch, batch.num_rows if declaration.kind == "row_transform" else 1))


def resume(binding: Binding, state: Any) -> Answer:
    if not isinstance(state, Cursor):
        return _stateful(binding, state, awaited(binding.method("resume", state)()), is_first=False)
    items, parents, more = state.page(partial(_answers, binding), binding.page_items)
    has_parents = items and binding.declaration.kind == "row_transform"
    return Answer(
        binding.batch(items),
        state if more else None,
        pa.array(parents, pa.uint32()) if has_parents else None,
        more,
    )


def plan(binding: Binding, predicates: bytes) -> list[bytes]:
    declaration, binding = binding.declaration, binding.narrowed(predicates)
    pieces = awaited(binding.method("plan")()) if "plan" in declaration.methods else [None]
    # Each is pickled apart, so that a function which changes its piece starts over from the same one.
    sources = map(pickled, pieces)
    return [pickled(Cursor((each, predicates) if declaration.pins_predicates else each)) for each in sources]


def merge(binding: Binding, state: Any, snapshot: bytes) -> Any:
    """An empty snapshot is that of a substream which had no input."""
    if not snapshot or state is None:
        return unpickled(snapshot) if snapshot else state
    returned = awaited(binding.method("merge", state)(unpickled(snapshot)))
    _check_in_place("merge", returned, state)
    return state


def finish(binding: Binding, state: Any) -> Answer:
    return resume(binding, Cursor(binding.new_state() if state is None else state, is_replayable=False))


def _check_in_place(name: str, returned: Any, state: Any) -> None:
    """A method that returns a new state would otherwise have its work thrown away."""
    if returned is not None and returned is not state:
        raise MisfitError(
            f"`{name}` must change the state in place, and returned a {type(returned).__name__}"
        )


def _scalar(binding: Binding, batch: Any) -> Any:
    declaration, function = binding.declaration, binding.method("__call__")
    codec = declaration.value
    assert codec is not None
    if declaration.takes_arrays:
        return as_column(awaited(function(*binding.columns(batch))), codec.type, lambda: codec)
    failed = binding.failed_rows
    if declaration.methods["__call__"].is_async:

        async def call(row: Any) -> Any:
            return None if row is None else codec.frozen(await function(*row))

        placed = list(enumerate(binding.rows(batch)))
        return codec.write(
            gathered(lambda it: failed.awaited(it[0], call(it[1])), placed, binding.declaration.concurrency)
        )
    is_plain = batch.num_columns == 1 and not codec.is_mutable

    # `map` would take a StopIteration from the function for the end of the rows.
    def work(rows: Iterable[Any]) -> list[Any]:
        if codec.is_mutable:
            return [None if row is None else codec.frozen(function(*row)) for row in rows]
        if not is_plain:
            return [None if row is None else function(*row) for row in rows]
        if declaration.columns[0].is_optional:
            return [function(value) for value in rows]
        return [None if value is None else function(value) for value in rows]

    return codec.write(failed.values(work, binding.columns(batch)[0] if is_plain else binding.rows(batch)))


def _transform_columns(binding: Binding, batch: Any) -> Answer:
    result, parents = awaited(binding.method("__call__")(*binding.columns(batch))), None
    if isinstance(result, tuple) and len(result) == 2:
        result, parents = result[0], cast(pa.array(result[1]), pa.uint32())
    output = None if result is None else as_batch(result, binding.schema)
    if parents is not None and (parents.null_count or len(parents) != (0 if output is None else len(output))):
        raise MisfitError("it must give one parent row for each row, and none that is NULL")
    return Answer(output, parents=parents)


def _stateful(binding: Binding, state: Any, result: Any, *, is_first: bool) -> Answer:
    if binding.declaration.kind == "buffering":
        _check_in_place("process", result, state)
        return Answer(state=state)
    more = "resume" in binding.declaration.methods and (is_first or result is not None)
    if isinstance(result, list) and binding.records:
        return Answer(binding.batch(list(map(binding.records.frozen, result))), state, more=more)
    return Answer(None if result is None else as_batch(result, binding.schema), state, more=more)


def _answers(binding: Binding, source: Any, first_row: int) -> Iterator[Iterable[Any]]:
    declaration = binding.declaration
    if declaration.is_stateful:
        yield binding.items(awaited(binding.method("finish", source)()))
        return
    if isinstance(source, tuple):
        source, binding = source[0], binding.narrowed(source[1])
    function = binding.method("__call__")
    if declaration.kind == "table":
        arguments = [unpickled(source)] if "plan" in declaration.methods else binding.positional_constants()
        yield binding.items(awaited(function(*arguments)))
    elif declaration.kind == "table_in_out":
        yield binding.items(awaited(function(binding.table(source))))
    elif not declaration.methods["__call__"].is_async:

        def items(row: Any) -> Iterable[Any]:
            return binding.items(function(*row))

        for place, row in enumerate(binding.rows(source.slice(first_row)), first_row):
            yield () if row is None else binding.failed_rows.items(place, items, row)
    else:
        rows = list(enumerate(binding.rows(source.slice(first_row)), first_row))
        window = _WINDOW * binding.declaration.concurrency
        for start in range(0, len(rows), window):
            yield from _awaited_together(binding, rows[start : start + window])


def _awaited_together(binding: Binding, rows: list[tuple[int, Any]]) -> Iterator[Iterable[Any]]:
    """An async generator runs for up to a page beside the others, and then alone."""
    function, records = binding.method("__call__"), binding.records
    assert records is not None
    unfinished: list[Any] = []

    async def begin(row: Any) -> Iterable[Any]:
        if row is None:
            return ()
        result = function(*row)
        if not isinstance(result, AsyncGenerator):
            return binding.items(await result)
        first = []
        unfinished.append(result)
        async for item in result:
            first.append(records.frozen(item))
            if len(first) == PAGE_ROWS:
                return chain(first, binding.items(result))
        unfinished.remove(result)
        return first

    async def watched(placed: tuple[int, Any]) -> Iterable[Any]:
        (place, row), failed = placed, binding.failed_rows
        begun = await failed.awaited(place, begin(row))
        return failed.items(place, lambda: begun)

    try:
        yield from gathered(watched, rows, binding.declaration.concurrency)
    finally:
        for generator in unfinished:
            awaited(generator.aclose())


def update(binding: Binding, parts: list[list[bytes]], batch: Any) -> list[bytes | None]:
    """Adds rows to an aggregate's groups. The batch's last column has each row's place in `parts`."""
    states = [_merged(binding, each) for each in parts]
    groups = batch.column(batch.num_columns - 1).to_pylist()
    batch = batch.remove_column(batch.num_columns - 1)
    members: list[list[int]] = [[] for _ in states]
    for row, group in enumerate(groups):
        members[group].append(row)
    calls: Iterable[Iterable[Any]]
    if not binding.declaration.takes_arrays:
        rows = binding.rows(batch)
        calls = ([rows[row] for row in each if rows[row] is not None] for each in members)
    else:
        calls = ([binding.columns(batch if len(members) == 1 else batch.take(each))] for each in members)
    for group, each in enumerate(calls):
        if each:
            state = states[group] = binding.new_state() if states[group] is None else states[group]
            method = binding.method("update", state)
            for arguments in each:
                if (returned := method(*arguments)) is not None:
                    _check_in_place("update", awaited(returned), state)
    return [None if state is None else pickled(state) for state in states]


def values(binding: Binding, parts: list[list[bytes]]) -> Any:
    """The value of each of an aggregate's groups. One that had no rows has NULL."""
    assert binding.declaration.value is not None
    states = (_merged(binding, each) for each in parts)
    # Lazily, so that each value is frozen before the next `finish` can change it.
    results = (None if state is None else awaited(binding.method("finish", state)()) for state in states)
    return binding.declaration.value.convert(results)


def _merged(binding: Binding, parts: list[bytes]) -> Any:
    state = None
    for part in parts:
        state = merge(binding, state, part)
    return state
