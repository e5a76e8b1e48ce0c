"""An exception, as its caller gets it: its type and text, and then the user's own lines of the traceback."""

from __future__ import annotations

import os
import pickle
import traceback
from collections.abc import Callable
from pathlib import Path

from .._authoring.casts import MisfitError
from .._authoring.parameters import BadInputError
from .._authoring.predicates import MissingFilterError
from .._errors import TransientError

_PLUMBING = (f"{Path(__file__).parents[1]}/", f"{Path(os.__file__).parent}/asyncio/", "<frozen ")
_LIBRARIES = (f"{Path(os.__file__).parent}/",)
_MOST_FRAMES, _MOST_CAUSES, _LONGEST_TEXT = 8, 3, 1000


class RefusalError(Exception):
    """The worker's own words, which need no type and no traceback."""

    def __init__(self, message: str, reason: str = "handler_failed") -> None:
        super().__init__(message)
        self.reason = reason


def failure(error: BaseException, blanked: Callable[[str], str]) -> tuple[str, str]:
    """Its reason and its message. Secrets are `blanked` before any text is cut."""
    if isinstance(error, RefusalError):
        return error.reason, str(error)
    if isinstance(error, MissingFilterError):
        return "missing_filter", str(error)
    if isinstance(error, MisfitError | BadInputError):
        return "invalid_output" if isinstance(error, MisfitError) else "invalid_input", str(error)
    parts: list[str] = []
    cause: BaseException | None = error
    while cause is not None and len(parts) < _MOST_CAUSES:
        parts.append(_told(cause, blanked))
        cause = cause.__cause__ or (None if cause.__suppress_context__ else cause.__context__)
    return "handler_unavailable" if isinstance(error, TransientError) else "handler_failed", "\n  from ".join(
        parts
    )


def _told(error: BaseException, blanked: Callable[[str], str]) -> str:
    text = blanked("".join(traceback.format_exception_only(error))).strip()
    frames = [each for each in traceback.extract_tb(error.__traceback__) if not _is_plumbing(each.filename)]
    # A library's frames say little, but for the one that raised.
    frames = [each for each in frames[:-1] if not _is_library(each.filename)] + frames[-1:]
    lines = [
        f'  File "{each.filename}", line {each.lineno}, in {each.name}'
        + (f"\n    {each.line}" if each.line else "")
        for each in frames[-_MOST_FRAMES:]
    ]
    return "\n".join([text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}...", *lines])


def _is_plumbing(file: str) -> bool:
    return file.startswith(_PLUMBING)


def _is_library(file: str) -> bool:
    return "-packages/" in file or file.startswith(_LIBRARIES)


def pickled(state: object) -> bytes:
    try:
        return pickle.dumps(state, 5)
    except Exception as error:
        advice = "keep what cannot be pickled in the class, and make it in `setup`"
        raise RefusalError(f"its state cannot be pickled: {error}; {advice}", "invalid_state") from None


def unpickled(snapshot: bytes) -> object:
    try:
        return pickle.loads(snapshot)
    except Exception as error:
        raise RefusalError(f"its state cannot be read back: {error!r}", "invalid_state") from None
