"""The way to a server: its address and credentials, the Flight calls, and retries."""

from __future__ import annotations

import json
import logging
import random
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pyarrow import flight

from ._errors import UnavailableError, translated
from ._functions import Function, parse_function
from ._input import Input
from ._jobs import RowCounts
from ._progress import Tally
from ._reader import Reader
from ._stream import Exchange, Stream

T = TypeVar("T")

_FIRST_WAIT, _LONGEST_WAIT = 0.1, 5.0
# For requests that run no function, or only its bind.
_CONTROL_TIMEOUT = 60.0
_MAX_IDLE = 16
_GRPC_OPTIONS: list[tuple[str, int | str]] = [
    # Otherwise all clients of a process share one connection.
    ("grpc.use_local_subchannel_pool", 1),
    # A peer that vanishes without a word must not hang a call.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
]
_log = logging.getLogger("anabranch")


@dataclass(eq=False)
class Connection:
    """A pool of connections, which are made as they are needed.

    Calls that run at once never share one. A proxy such as HAProxy 2 stalls a whole connection for one stream
    that is not being read, which would deadlock a call that feeds another.
    """

    url: str
    retries: int
    token: str | None = field(repr=False)
    tls_ca: bytes | None = field(repr=False)
    tls_cert: bytes | None = field(repr=False)
    tls_key: bytes | None = field(repr=False)
    _idle: deque[flight.FlightClient] = field(default_factory=lambda: deque(maxlen=_MAX_IDLE), repr=False)

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_idle": deque(maxlen=_MAX_IDLE)}

    def close(self) -> None:
        # Calls that are under way go back to the old pool, and end with it.
        self._idle = deque(maxlen=_MAX_IDLE)

    @contextmanager
    def _borrow(self) -> Iterator[Any]:
        """A client for one call. After a failure it is not used again, so a retry connects afresh."""
        idle = self._idle
        with translated():
            try:
                client = idle.pop()
            except IndexError:
                client = self._connect()
            yield client
        idle.append(client)

    def _connect(self) -> flight.FlightClient:
        tls: Any = {"tls_root_certs": self.tls_ca, "cert_chain": self.tls_cert, "private_key": self.tls_key}
        return flight.FlightClient(self.url, generic_options=_GRPC_OPTIONS, **tls)

    def _options(self, timeout: float | None = None) -> flight.FlightCallOptions:
        headers: Any = [] if self.token is None else [(b"authorization", f"Bearer {self.token}".encode())]
        return flight.FlightCallOptions(timeout=timeout, headers=headers)

    def check(self) -> None:
        with self._borrow() as client:
            client.list_actions(self._options(_CONTROL_TIMEOUT))

    def functions(self, name: str | None) -> list[Function]:
        with self._borrow() as client:
            infos = client.list_flights(_encode({"function": name}), self._options(_CONTROL_TIMEOUT))
            return [parse_function(info.app_metadata) for info in infos]

    def action(self, name: str, body: Mapping[str, object]) -> Any:
        with self._borrow() as client:
            [result] = client.do_action((name, _encode(body)), self._options(_CONTROL_TIMEOUT))
        return json.loads(result.body.to_pybytes())

    def get(self, request: Mapping[str, object], *, progress: bool | None = False) -> Reader:
        stream, ticket = Stream(Tally()), flight.Ticket(_encode(request))

        def receive() -> None:
            with self._borrow() as client:
                stream.receive(client.do_get(ticket, self._options()))
            stream.complete()

        stream.start(receive)
        return Reader(stream, progress)

    def exchange(
        self,
        request: Mapping[str, object],
        source: Input,
        *,
        progress: bool | None = False,
        tally: Tally | None = None,
    ) -> Reader:
        tally = tally or Tally()
        # A retry counts from nothing.
        tally.total, tally.answered, tally.given, tally.counts = source.total, 0, 0, RowCounts()
        stream, descriptor = Stream(tally), flight.FlightDescriptor.for_command(_encode(request))

        def receive() -> None:
            with self._borrow() as client:
                exchange = Exchange(stream, source, commits="substream" in request)
                exchange.run(*client.do_exchange(descriptor, self._options()))
            stream.complete()

        stream.start(receive)
        return Reader(stream, progress)

    def retrying(self, attempt: Callable[[], T], *, at_most: int | None = None) -> T:
        wait = _FIRST_WAIT
        for _ in range(self.retries if at_most is None else min(at_most, self.retries)):
            try:
                return attempt()
            except UnavailableError as error:
                _log.info("trying again after %r", str(error))
            # Partitions that failed together should not come back together.
            time.sleep(wait * random.uniform(0.75, 1.25))
            wait = min(2 * wait, _LONGEST_WAIT)
        return attempt()


def _encode(message: Mapping[str, object]) -> bytes:
    return json.dumps(message).encode()
