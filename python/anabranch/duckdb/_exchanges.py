"""The open exchanges of one registration.

A thread takes one for a batch, and puts it back. So a call in a query has as many as it has threads.
"""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa

from .._connection import Connection
from .._errors import Error, UnavailableError
from ._exchange import Exchange

# A few calls in a query, for each of DuckDB's threads. Constants that vary would otherwise have no bound.
_MAX_IDLE = 16 + 4 * (os.cpu_count() or 1)


class Call(NamedTuple):
    """What two batches must have in common, besides their schema, to share an exchange."""

    function: str
    arrow_arguments: str
    parent_row: bool
    query: int | None = None


class Exchanges:
    def __init__(
        self, server: Connection, options: dict[str, Any], database: duckdb.DuckDBPyConnection
    ) -> None:
        self.on_error: str = options.get("on_error", "fail")
        self.counts_errors = self.on_error != "fail" or "max_errors" in options
        self._server = server
        self._options = options
        # The connection owns the UDFs, which own this.
        self._database = weakref.ref(database)
        # A signal's handler may take it while its thread has it.
        self._lock = threading.RLock()
        self._idle: list[tuple[object, Exchange]] = []
        self._busy: set[Exchange] = set()
        self._interrupts = 0
        self._is_closed = False

    def output_schema(self, call: Call, schema: pa.Schema) -> pa.Schema:
        exchange = self._server.retrying(lambda: self._open(call, schema))
        exchange.end()
        return exchange.schema

    def answer(
        self, call: Call, batch: pa.RecordBatch, check: Callable[[pa.Schema], None], *, is_repeatable: bool
    ) -> tuple[pa.Table, int]:
        """The output, and how many rows its exchange had been sent before. `check` sees its schema first."""
        key, interrupts = (call, batch.schema.serialize().to_pybytes()), self._interrupts

        def attempt() -> tuple[pa.Table, int]:
            self._check_wanted(interrupts)
            exchange = self._take(key) or self._open(call, batch.schema)
            self._busy.add(exchange)
            start = exchange.rows_sent
            try:
                self._check_wanted(interrupts)
                check(exchange.schema)
                output = exchange.answer(batch)
            except BaseException as error:
                exchange.cancel()
                self._check_wanted(interrupts)
                raise _for_retrying(error, is_repeatable) from None
            finally:
                self._busy.discard(exchange)
            self._put_back(key, exchange)
            return output, start

        return self._server.retrying(attempt)

    def _open(self, call: Call, schema: pa.Schema) -> Exchange:
        fields = {name: value for name, value in call._asdict().items() if name != "query"}
        return Exchange(self._server, {**self._options, **fields}, schema)

    def _take(self, key: object) -> Exchange | None:
        with self._lock:
            for at in reversed(range(len(self._idle))):
                if self._idle[at][0] == key:
                    _, exchange = self._idle.pop(at)
                    if not exchange.has_failed and exchange.take():
                        return exchange
                    exchange.end()
        return None

    def _put_back(self, key: object, exchange: Exchange) -> None:
        with self._lock:
            exchange.put_back()
            self._idle.append((key, exchange))
            self._trim()

    def _trim(self) -> None:
        while len(self._idle) > (0 if self._is_closed else _MAX_IDLE):
            self._idle.pop(0)[1].end()

    def _check_wanted(self, interrupts: int) -> None:
        if self._is_closed:
            raise ValueError("this function's registration is closed")
        if self._interrupts != interrupts:
            raise InterruptedError("the query was interrupted")

    def interrupt(self) -> None:
        if (database := self._database()) is not None:
            with suppress(duckdb.ConnectionException):
                database.interrupt()
        self._interrupts += 1
        self._cancel_busy()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._trim()
        self._cancel_busy()

    def _cancel_busy(self) -> None:
        for exchange in self._busy.copy():
            exchange.cancel()


def _for_retrying(error: BaseException, is_repeatable: bool) -> BaseException:
    """Makes the failure of a batch an `UnavailableError` if the batch may be sent again, and only then."""
    # The server had stopped waiting before the batch came.
    if isinstance(error, Error) and error.reason == "idle":
        return UnavailableError(error.reason, error.message)
    if isinstance(error, UnavailableError) and not is_repeatable:
        return Error(error.reason, error.message)
    return error
