"""Our exceptions, and how pyarrow's become them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
from pyarrow import flight


class Error(Exception):
    """A call failed."""

    __module__ = "anabranch"

    reason: str
    """A stable word to match on, such as `unknown_function`."""
    message: str
    """The cause, for people to read. Its wording may change."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}"


class UnavailableError(Error):
    """The server said that a retry can help, or the connection to it failed."""

    __module__ = "anabranch"


class TransientError(Exception):
    """What a function raises if another try may succeed. Its state is put back, and it is called again."""

    __module__ = "anabranch"


# What pyarrow puts around the message of a status.
_PREFIX = re.compile(r"\A(?:(?:Flight|gRPC) [^:]*with message: |Flight RPC failed with message: )")
_SUFFIX = re.compile(r"\. (?:gRPC client debug context|Client context|Detail): .*", re.DOTALL)
# gRPC starts some of its own messages with the name of a system call.
_REASON = re.compile(r"(?!(?:sendmsg|recvmsg|connect):)([a-z0-9_]+): (.*)", re.DOTALL)
# A proxy that loses its server resets the stream or drops the status, which gRPC reports as any of these.
_LOST = (
    flight.FlightUnavailableError,
    flight.FlightInternalError,
    flight.FlightServerError,
    flight.FlightCancelledError,
    flight.FlightTimedOutError,
    pa.ArrowCancelled,
    OSError,
)


@contextmanager
def translated() -> Iterator[None]:
    """Raises the failure of a Flight call as an `Error`."""
    try:
        yield
    except (pa.ArrowException, flight.FlightError, OSError) as error:
        raise _translate(error) from None


def _translate(error: Exception) -> Error:
    text = _SUFFIX.sub("", _PREFIX.sub("", str(error)))
    if ours := _REASON.fullmatch(text):
        kind = UnavailableError if isinstance(error, flight.FlightUnavailableError) else Error
        return kind(ours[1], ours[2])
    if text.startswith(("failed to connect", "DNS resolution failed", "errors resolving")):
        return UnavailableError("connection_failed", text)
    if isinstance(error, _LOST):
        return UnavailableError("connection_lost", text)
    return Error("remote_error", text)
