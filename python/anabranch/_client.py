"""The client, and `connect`."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import pyarrow as pa

from ._connection import Connection
from ._execution import Execution, join_outputs
from ._functions import Function
from ._input import Data, Input, slices
from ._places import Places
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
    lists the keywords.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._overloads: dict[str, list[Function]] = {}

    def __setstate__(self, state: dict[str, object]) -> None:
        # A client that version 0.1.0 pickled lacks this.
        self.__dict__.update({"_overloads": {}, **state})

    def functions(self, name: str | None = None) -> list[Function]:
        """Lists each overload of every function, or of the one with this name."""
        return self._connection.retrying(lambda: self._connection.functions(name))

    def call(
        self, function: str, data: Data, arguments: Arguments = None, **options: Unpack[Options]
    ) -> Reader:
        """Calls a function on one stream. Another thread reads `data` while you read the output.

        If `data` raises, the call is cancelled and the reader raises that exception. A call is never retried.
        """
        request = Request(function, arguments, options)
        places, source = self._places(function, request), Input(data)
        places.check(source.schema)
        return self._connection.exchange({"call": request.call}, source)

    def scan(self, function: str, arguments: Arguments = None, **options: Unpack[Options]) -> Reader:
        """Reads a table function on one stream, in order."""
        return self._connection.get({"call": Request(function, arguments, options).call})

    def open(self, function: str, arguments: Arguments = None, **options: Unpack[Options]) -> Execution:
        """Opens a fan-out, whose partitions can run in any thread, process or machine."""
        request = Request(function, arguments, options)
        places = self._places(function, request)
        # If an answer is lost, the execution that it named expires.
        opened = self._connection.retrying(lambda: self._connection.action("open", request.call))
        return Execution(self._connection, opened["execution_id"], request.secrets, places)

    def attach(self, execution_id: str, *, secrets: Sequence[Secret] | None = None) -> Execution:
        """A handle on an execution that is open already. The server keeps no secrets, so give them again."""
        return Execution(self._connection, execution_id, encode_secrets(secrets), Places())

    def _places(self, function: str, request: Request) -> Places:
        """Where a function takes its input. The server is asked once for each function."""
        if function not in self._overloads:
            overloads = self.functions(function)
            # The server would ignore a scan's input, and may end the call while it is still being sent.
            if any(overload.kind == "table" for overload in overloads):
                raise ValueError(f"{function!r} is a table function, and takes no input; read it with scan()")
            self._overloads[function] = overloads
        return Places(self._overloads[function], request.group_by)

    def fan_out(
        self,
        function: str,
        data: Data | list[Any],
        arguments: Arguments = None,
        *,
        threads: int = 4,
        **options: Unpack[Options],
    ) -> pa.Table:
        """Runs partitions on local threads, and returns their output in order, then the finalize's.

        A list has the partitions, each as `Execution.run` takes it. Other data is read into memory, and cut
        into a partition for each thread.
        """
        if threads < 1:
            raise ValueError("`threads` must be at least 1")
        partitions = (list(data) or [[]]) if isinstance(data, list | tuple) else slices(data, threads)
        with self.open(function, arguments, **options) as execution:
            pool = ThreadPoolExecutor(threads, "anabranch-fan-out")
            try:
                runs = [pool.submit(execution._run, *each) for each in enumerate(partitions)]
                for run in as_completed(runs):
                    run.result()
            finally:
                # After a failure, the release stops the partitions that are running.
                pool.shutdown(wait=False, cancel_futures=True)
            outputs, start = [], 0
            for output, rows in (run.result() for run in runs):
                outputs.append(_shift_parents(output, start) if options.get("parent_row") else output)
                start += rows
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


def _shift_parents(output: pa.Table, start: int) -> pa.Table:
    """Counts parent rows over the whole input, as one call would."""
    import pyarrow.compute as pc  # It is slow to import, and only this needs it.

    if not output.num_rows:
        return output
    last = output.num_columns - 1
    return output.set_column(last, output.field(last), pc.add(output.column(last), pa.scalar(start)))
