"""A fan-out: partitions that run anywhere, and one finalize."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa

from ._columns import Columns
from ._connection import Connection
from ._errors import Error
from ._input import Data, Input, Partition, holds_its_rows, narrowed, rereadable
from ._places import Places
from ._progress import Tally


class Execution:
    """A handle on a fan-out, from `Client.open`. Leaving its `with` releases the execution.

    Threads can share it, and it can be pickled for other processes. A pickle holds the credentials.
    """

    def __init__(
        self,
        connection: Connection,
        execution_id: str,
        secrets: Sequence[object],
        places: Places,
        columns: Columns | None = None,
    ) -> None:
        self._connection = connection
        self._id = execution_id
        self._secrets = secrets
        self._places = places
        self._columns = columns
        self._had_rows: set[int] = set()

    def __setstate__(self, state: dict[str, object]) -> None:
        # A handle that version 0.1.0 pickled lacks these.
        self.__dict__.update({"_places": Places(), "_had_rows": set(), "_columns": None, **state})

    @property
    def id(self) -> str:
        """The server's name for the execution."""
        return self._id

    def run(self, partition: int, data: Partition) -> pa.Table:
        """Runs the partition with this number, from 0, and returns its output once it has committed.

        A partition counts once, however often it is run. After an `UnavailableError` it is run again if
        `data` can be read again: a table, a batch, a list of batches, a pandas or Polars frame, a DuckDB
        relation, or a function that returns the data afresh. A reader or iterator that an earlier run has
        read from raises `ValueError`. The `inputs` and `keep` of `Client.open` apply to it.
        """
        return self._run(partition, data)[0]

    def _run(self, partition: int, data: Partition, tally: Tally | None = None) -> tuple[pa.Table, int]:
        """The output, and the number of input rows."""
        number = operator.index(partition)
        request = {"substream": self._reference(id=number)}
        # A new generator or query can hide a source that is used up, and would replace the rows with none.
        may_be_spent = not holds_its_rows(data)
        data = narrowed(data, self._columns)

        def attempt(data: Data) -> tuple[pa.Table, int]:
            source = Input(data, had_rows=may_be_spent and number in self._had_rows, columns=self._columns)
            self._places.check(source.schema)
            try:
                return self._connection.exchange(request, source, tally=tally).read_all(), source.rows
            finally:
                if source.rows:
                    self._had_rows.add(number)

        if read := rereadable(data):
            return self._connection.retrying(lambda: attempt(read()))
        assert not callable(data)
        return attempt(data)

    def finalize(self, partitions: int) -> pa.Table:
        """Returns the result, provided that exactly the partitions 0 to `partitions` - 1 have committed.

        No partition can run after it. Asking again gives the same rows, so it retries too.
        """
        request = {"finalize": self._reference(substreams=operator.index(partitions))}
        result = self._connection.retrying(lambda: self._connection.get(request).read_all())
        if self._columns and self._columns.keep:
            if result.num_rows:
                raise Error("bad_reply", "the function gave rows that come from no input row")
            # The server's columns are not those of the partitions' output.
            return pa.table({})
        return result

    def release(self) -> None:
        """Stops the execution's work and deletes it, unless it is gone already."""
        try:
            self._connection.retrying(
                lambda: self._connection.action("release", {"execution_id": self._id}), at_most=3
            )
        except Error as error:
            if error.reason != "unknown_execution":
                raise

    def _reference(self, **fields: int) -> dict[str, object]:
        return {"execution_id": self._id, "secrets": self._secrets, **fields}

    def __enter__(self) -> Execution:
        return self

    def __exit__(self, *_: object) -> None:
        # It will expire anyway, so this failure must not take the place of a result or of another error.
        with suppress(Error):
            self.release()

    def __repr__(self) -> str:
        return f"<anabranch.Execution {self._id} at {self._connection.url}>"


def join_outputs(outputs: Sequence[pa.Table]) -> pa.Table:
    """Empty partitions may have no columns, and the others may differ in nullability."""
    filled = [output for output in outputs if output.num_rows]
    if not filled:
        return max(outputs, key=lambda output: output.num_columns)
    if all(output.schema == filled[0].schema for output in filled):
        return pa.concat_tables(filled)
    return pa.concat_tables(filled, promote_options="default")
