"""The client, and `connect`."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import pyarrow as pa

from ._columns import Columns
from ._connection import Connection
from ._execution import Execution, join_outputs
from ._functions import Function, Functions
from ._input import Data, Input, count_rows, narrowed, slices
from ._jobs import Job, parse_job
from ._places import Places
from ._progress import Tally, check_progress, showing
from ._reader import Reader
from ._request import Arguments, Options, Request, Secret, encode_secrets

if TYPE_CHECKING:
    from typing_extensions import Unpack

Pem: TypeAlias = str | os.PathLike[str] | bytes


def connect(
    url: str = "grpc://127.0.0.1:8815",
    *,
    token: str | None = None,
    tls_ca: Pem | None = None,
    tls_cert: Pem | None = None,
    tls_key: Pem | None = None,
    retries: int = 10,
) -> Client:
    """Connects to `grpc://HOST:PORT` or `grpc+tls://HOST:PORT`, and checks that the server lets us in.

    `tls_ca` has the authorities to trust, and `tls_cert` and `tls_key` are the client's own certificate. Each
    is the path of a PEM file, or its bytes. `retries` bounds the repeats of a request that is safe to repeat.
    """
    # These errors quote nothing, because a credential may be in the wrong place.
    address = re.fullmatch(r"grpc(?:\+tcp|\+tls)?://(?:[\w.-]+|\[[0-9a-fA-F:.]+\]):([0-9]{1,5})/?", url)
    if not address or int(address[1]) > 65535:
        raise ValueError("the URL must be grpc://HOST:PORT or grpc+tls://HOST:PORT")
    if token is not None and not re.fullmatch(r"[!-~]+", token):
        raise ValueError("a token must be printable ASCII, with no space or line end")
    if (tls_cert is None) != (tls_key is None):
        raise ValueError("`tls_cert` and `tls_key` go together")
    if not url.startswith("grpc+tls:") and (tls_ca is not None or tls_cert is not None):
        raise ValueError("certificates need a URL that starts with grpc+tls://")
    if retries < 0:
        raise ValueError("`retries` cannot be negative")
    pems = _pem("tls_ca", tls_ca), _pem("tls_cert", tls_cert), _pem("tls_key", tls_key)
    connection = Connection(url, retries, token, *pems)
    # Enough to get past a dead replica, and few enough to report a wrong address at once.
    connection.retrying(connection.check, at_most=2)
    return Client(connection)


def _pem(option: str, source: Pem | None) -> bytes | None:
    if source is None:
        return None
    if isinstance(source, str) and ("\n" in source or "-----BEGIN " in source):
        source = source.encode()
    pem = source if isinstance(source, bytes) else Path(source).read_bytes()
    if b"-----BEGIN " not in pem:
        raise ValueError(f"`{option}` is not in PEM")
    return pem


class Client:
    """A client, from `connect`. Threads can share it. It can be pickled, and a pickle holds its credentials.

    In each call, `arguments` has the function's constants, as a dict by name or a list by position. `Options`
    lists the keywords. A long wait for a whole result shows a bar in a terminal or a notebook.
    `progress=False` never shows one, and `progress=True` shows it at once, wherever stderr goes.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._overloads: dict[str, list[Function]] = {}

    def __setstate__(self, state: dict[str, object]) -> None:
        # A client that version 0.1.0 pickled lacks this.
        self.__dict__.update({"_overloads": {}, **state})

    def functions(self, name: str | None = None) -> list[Function]:
        """Lists each overload of every function, or of the one with this name."""
        return Functions(self._connection.retrying(lambda: self._connection.functions(name)))

    def jobs(self) -> list[Job]:
        """Lists your jobs, by name."""
        listed = self._connection.retrying(lambda: self._connection.action("jobs", {}))
        return [parse_job(job) for job in listed["jobs"]]

    def delete_job(self, name: str) -> None:
        """Deletes a job, so that its rows are called for again."""
        self._connection.action("delete_job", {"name": name})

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
        request = Request(function, arguments, options)
        places, columns = self._bind(function, request)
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
        """Reads a table function on one stream, in order."""
        check_progress(progress)
        request = Request(function, arguments, options)
        if request.inputs or request.keep:
            raise ValueError(f"a scan has no input, so it takes no `{'keep' if request.keep else 'inputs'}`")
        return self._connection.get({"call": request.call}, progress=progress)

    def open(self, function: str, arguments: Arguments = None, **options: Unpack[Options]) -> Execution:
        """Opens a fan-out, whose partitions can run in any thread, process or machine."""
        request = Request(function, arguments, options)
        return self._open(request, *self._bind(function, request))

    def _open(self, request: Request, places: Places, columns: Columns | None) -> Execution:
        # If an answer is lost, the execution that it named expires.
        opened = self._connection.retrying(lambda: self._connection.action("open", request.call))
        return Execution(self._connection, opened["execution_id"], request.secrets, places, columns)

    def attach(self, execution_id: str, *, secrets: Sequence[Secret] | None = None) -> Execution:
        """A handle on an execution that is open already. The server keeps no secrets, so give them again.

        Nor does it know of `inputs` and `keep`, which only the handle from `open` and its pickles apply.
        """
        return Execution(self._connection, execution_id, encode_secrets(secrets), Places())

    def _bind(self, function: str, request: Request) -> tuple[Places, Columns | None]:
        """Where a function takes its input, and which. The server is asked once for each function."""
        if function not in self._overloads:
            overloads = self.functions(function)
            # The server would ignore a scan's input, and may end the call while it is still being sent.
            if any(overload.kind == "table" for overload in overloads):
                raise ValueError(f"{function!r} is a table function, and takes no input; read it with scan()")
            self._overloads[function] = list(overloads)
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
        request = Request(function, arguments, options)
        places, columns = self._bind(function, request)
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

    def close(self) -> None:
        """Closes each connection once its call has ended. A later call connects again."""
        self._connection.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<anabranch.Client at {self._connection.url}>"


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
