"""The kinds of call, which a client and an attached catalog have alike."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ._columns import Columns
from ._connection import Connection
from ._execution import Execution, join_outputs
from ._functions import Function
from ._input import Data, Input, count_rows, narrowed, slices
from ._places import Places
from ._progress import Tally, check_progress, showing
from ._reader import Reader
from ._request import Arguments, Options, Request

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Caller:
    """Makes calls.

    In each call, `arguments` has the function's constants, as a dict by name or a list by position. `Options`
    lists the keywords. A long wait for a whole result shows a bar in a terminal or a notebook.
    `progress=False` never shows one, and `progress=True` shows it at once, wherever stderr goes.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._overloads: dict[str, list[Function]] = {}

    def _request(self, name: str, arguments: Arguments, options: Options) -> Request:
        return Request(name, arguments, options)

    def _scan_request(self, name: str, arguments: Arguments, options: Options) -> Request:
        return self._request(name, arguments, options)

    def _listed(self, request: Request) -> list[Function]:
        """The overloads of its function."""
        return self._connection.retrying(lambda: self._connection.functions(request.call["function"]))

    def call(
        self,
        function: str,
        data: Data,
        arguments: Arguments = None,
        *,
        progress: bool | None = None,
        **options: Unpack[Options],
    ) -> Reader:
        """Calls a function on one stream. Another thread reads `data` while you read the output.

        If `data` raises, the call is cancelled and the reader raises that exception. A call is never retried.
        """
        check_progress(progress)
        request = self._request(function, arguments, options)
        places, columns = self._bind(request)
        source = Input(data, columns=columns)
        places.check(source.schema)
        return self._connection.exchange({"call": request.call}, source, progress=progress)

    def scan(
        self,
        function: str,
        arguments: Arguments = None,
        *,
        progress: bool | None = None,
        **options: Unpack[Options],
    ) -> Reader:
        """Reads a table function, or a catalog's table, on one stream, in order."""
        check_progress(progress)
        request = self._scan_request(function, arguments, options)
        if request.inputs or request.keep:
            raise ValueError(f"a scan has no input, so it takes no `{'keep' if request.keep else 'inputs'}`")
        return self._connection.get({"call": request.call}, progress=progress)

    def open(self, function: str, arguments: Arguments = None, **options: Unpack[Options]) -> Execution:
        """Opens a fan-out, whose partitions can run in any thread, process or machine."""
        request = self._request(function, arguments, options)
        return self._open(request, *self._bind(request))

    def _open(self, request: Request, places: Places, columns: Columns | None) -> Execution:
        # If an answer is lost, the execution that it named expires.
        opened = self._connection.retrying(lambda: self._connection.action("open", request.call))
        return Execution(self._connection, opened["execution_id"], request.secrets, places, columns)

    def _bind(self, request: Request) -> tuple[Places, Columns | None]:
        """Where a function takes its input, and which. The server is asked once for each function."""
        if (function := request.call["function"]) not in self._overloads:
            overloads = self._listed(request)
            # The server would ignore a scan's input, and may end the call while it is still being sent.
            if any(overload.kind == "table" for overload in overloads):
                raise ValueError(f"{function!r} is a table function, and takes no input; read it with scan()")
            self._overloads[function] = overloads
        overloads = self._overloads[function]
        # Columns that the caller named are where they are meant to be.
        return Places() if request.inputs else Places(overloads, request.group_by), request.bind(overloads)

    def fan_out(
        self,
        function: str,
        data: Data | list[Any],
        arguments: Arguments = None,
        *,
        threads: int = 4,
        progress: bool | None = None,
        **options: Unpack[Options],
    ) -> pa.Table:
        """Runs partitions on local threads, and returns their output in order, then the finalize's.

        A list has the partitions, each as `Execution.run` takes it. Other data is read into memory, and cut
        into a partition for each thread.
        """
        if threads < 1:
            raise ValueError("`threads` must be at least 1")
        check_progress(progress)
        request = self._request(function, arguments, options)
        places, columns = self._bind(request)
        data = narrowed(data, columns)
        partitions = (list(data) or [[]]) if isinstance(data, list | tuple) else slices(data, threads)
        tallies = [Tally(count_rows(partition), answered=0) for partition in partitions]
        with self._open(request, places, columns) as execution, showing(tallies, progress):
            pool = ThreadPoolExecutor(threads, "anabranch-fan-out")
            try:
                runs = [
                    pool.submit(execution._run, at, each, tallies[at]) for at, each in enumerate(partitions)
                ]
                for run in as_completed(runs):
                    run.result()
            finally:
                # After a failure, the release stops the partitions that are running.
                pool.shutdown(wait=False, cancel_futures=True)
            outputs, start = [], 0
            for output, rows in (run.result() for run in runs):
                outputs.append(_shift_parents(output, start) if options.get("parent_row") else output)
                start += rows
            if request.keep:
                _check_alike(outputs)
            return join_outputs([*outputs, execution.finalize(len(partitions))])


def _check_alike(outputs: list[pa.Table]) -> None:
    """The server compares only the columns that it gets, and a join would fill the gaps with NULL."""
    shapes = [[(each.name, each.type) for each in output.schema] for output in outputs if output.num_columns]
    for shape in shapes:
        if shape != shapes[0]:
            raise ValueError(
                f"with `keep`, partitions need the same columns, and gave {shapes[0]} and {shape}"
            )


def _shift_parents(output: pa.Table, start: int) -> pa.Table:
    """Counts parent rows over the whole input, as one call would."""
    import pyarrow.compute as pc  # It is slow to import, and only this needs it.

    if not output.num_rows:
        return output
    last = output.num_columns - 1
    return output.set_column(last, output.field(last), pc.add(output.column(last), pa.scalar(start)))
