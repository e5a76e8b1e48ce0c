"""Tests a function in the ways that engines and failures will run it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from ._authoring.declaration import declaration_of
from ._client import Client
from ._errors import Error
from ._input import Data, Input
from ._request import Arguments, Options
from ._server import start

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["check"]


class _Run(NamedTuple):
    restarts: bool
    substreams: int
    batch_size: int | None

    def __str__(self) -> str:
        batches = "" if self.batch_size is None else f", in batches of {self.batch_size}"
        plural = "" if self.substreams == 1 else "s"
        return f"on {self.substreams} substream{plural}{batches}{', with restarts' if self.restarts else ''}"


def check(
    function: Callable[..., Any],
    data: Data | None = None,
    arguments: Arguments = None,
    *,
    batch_sizes: Sequence[int] = (1, 7, 2048),
    substreams: Sequence[int] = (1, 2, 5),
    agree: Callable[[pa.Table, pa.Table], bool] | None = None,
    **options: Unpack[Options],
) -> pa.Table:
    """Returns the output for `data` as one batch on one substream, if every other run gives those rows.

    It tries each batch size and number of substreams on a private server, with and without restarts. With
    restarts each call is made, undone and made again, which finds what a function keeps outside its state.
    A table function takes no `data`. `agree` compares two outputs, whose rows may be in different orders.
    A difference raises `AssertionError`, and names the run.
    """
    declaration = declaration_of(function)
    if declaration is None:
        raise TypeError(f"{function!r} needs a decorator such as @anabranch.scalar")
    if (data is None) != (declaration.kind == "table"):
        raise TypeError("a table function takes no data, and every other kind needs some")
    if min(batch_sizes, default=0) < 1 or min(substreams, default=0) < 1:
        raise ValueError("a check needs batch sizes and numbers of substreams, all above zero")
    table = None if data is None else _whole(data)
    shows_parents = bool(options.get("parent_row"))
    if declaration.kind == "row_transform":
        options["parent_row"] = True

    def output(client: Client, run: _Run) -> pa.Table:
        if table is None:
            return client.scan(declaration.name, arguments, **options).read_all()
        partitions = _partitions(table, run)
        return client.fan_out(declaration.name, partitions, arguments, threads=run.substreams, **options)

    def visible(rows: pa.Table) -> pa.Table:
        is_ours = declaration.kind == "row_transform" and not shows_parents
        return rows.remove_column(rows.num_columns - 1) if is_ours else rows

    with start(function) as plain, start(function, rehearse_restarts=True) as restarting:
        expected = output(plain, _Run(False, 1, None))
        shapes = [(1, None)] if table is None else list(product(substreams, [None, *batch_sizes]))
        for run in (_Run(restarts, *shape) for restarts in [False, True] for shape in shapes):
            try:
                rows = output(restarting if run.restarts else plain, run)
            except Error as error:
                raise AssertionError(f"{run}, it failed: {error}") from None
            if agree is not None and not agree(visible(expected), visible(rows)):
                raise AssertionError(f"{run}, its output does not agree")
            if agree is None and (difference := _difference(expected, rows)):
                raise AssertionError(f"{run}, {difference}")
    return visible(expected)


def _whole(data: Data) -> pa.Table:
    source = Input(data)
    return pa.Table.from_batches(list(source), source.schema).combine_chunks()


def _partitions(table: pa.Table, run: _Run) -> list[Any]:
    bounds = [table.num_rows * index // run.substreams for index in range(run.substreams + 1)]
    parts = (table.slice(bounds[index], bounds[index + 1] - bounds[index]) for index in range(run.substreams))
    return [pa.Table.from_batches(part.to_batches(run.batch_size), table.schema) for part in parts]


def _difference(expected: pa.Table, output: pa.Table) -> str | None:
    if output.num_rows != expected.num_rows:
        return f"it gave {output.num_rows} rows, where a plain run gave {expected.num_rows}"
    # As text, in which NaN equals itself and every type can be sorted.
    ours, theirs = (sorted(map(repr, each.to_pylist())) for each in (expected, output))
    pairs = (pair for pair in zip(theirs, ours, strict=True) if pair[0] != pair[1])
    return next((f"it gave the row {row}, where a plain run gave {plain}" for row, plain in pairs), None)
