"""Answers a server's requests, one at a time."""

from __future__ import annotations

import logging
import os
from contextvars import ContextVar
from functools import partial
from typing import Any

import pyarrow as pa

from .._authoring.catalogs import Catalog
from .._authoring.declaration import Declaration
from . import calls
from .awaiting import awaited, in_loop
from .binding import Binding
from .cursor import Cursor
from .describing import Row, describe_function
from .failed_rows import RowStoppedError
from .failures import RefusalError, failure, pickled, unpickled
from .listing import describe_attached, describe_catalog
from .loading import checksums, load
from .wire import VERSION, Message, Wire, read_batch, row_of

# The server takes a snapshot of such a state after every call, so it comes and goes with the batch.
_SMALL_STATE = 16 << 10
# One more than the server passes on, which then says that some were dropped.
_MOST_LOGS = 1001


class _Logs(logging.Handler):
    """Collects what functions say to the logger `anabranch`, for their callers."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[tuple[int, str]] = []
        # A task keeps the list of the call that made it, so one that outlives that tells no later caller.
        self._owner: ContextVar[list[tuple[int, str]]] = ContextVar("lines")

    def begin(self) -> None:
        self.lines = []
        self._owner.set(self.lines)

    def emit(self, record: logging.LogRecord) -> None:
        lines = self._owner.get(self.lines)
        if len(lines) < _MOST_LOGS:
            lines.append((record.levelno, self.format(record)))


class Worker:
    def __init__(self) -> None:
        self._declarations: list[Declaration] = []
        self._catalogs: list[Catalog] = []
        self._set_up: dict[int, Any] = {}
        # Bindings, large states and live cursors, by the server's numbers for them.
        self._kept: dict[int, Any] = {}
        self._logs = _Logs()
        logger = logging.getLogger("anabranch")
        logger.addHandler(self._logs)
        logger.setLevel(logging.DEBUG)
        logger.propagate = False

    def serve(self, wire: Wire) -> None:
        process = os.getpid()
        while request := wire.receive():
            reply = self._answer(request)
            # A child that the author's code forked, and that came back here, must not answer too.
            if os.getpid() != process:
                os._exit(0)
            wire.send(reply)
            del request, reply

    def _answer(self, request: Message) -> Message:
        head = request.head
        for number in head.get("forget", ()):
            self._kept.pop(number, None)
        self._logs.begin()
        failed_rows: list[tuple[int, Exception]] = []
        if binding := self._kept.get(head.get("binding", -1)):
            binding.failed_rows.found, binding.failed_rows.goes_on = failed_rows, head["goes_on"]
        try:
            reply: Message = getattr(self, f"_on_{head['op']}")(request)
        except RowStoppedError:
            reply = Message({})
        except BaseException as error:
            return Message({"failure": self._told(head, error)})
        if failed_rows:
            reply.head["failed_rows"] = [(row, *self._told(head, error)) for row, error in failed_rows]
            failed_rows.clear()
        if self._logs.lines:
            reply.head["logs"] = [(level, self._sendable(head, text)) for level, text in self._logs.lines]
        return reply

    def _told(self, head: dict[str, Any], error: BaseException) -> tuple[str, str]:
        reason, message = failure(error, partial(self._sendable, head))
        return reason, self._sendable(head, message)

    def _sendable(self, head: dict[str, Any], text: str) -> str:
        binding = self._kept.get(head.get("binding", -1))
        return (binding.without_secrets(text) if binding else text).encode(errors="backslashreplace").decode()

    def _on_load(self, request: Message) -> Message:
        if request.head["version"] != VERSION:
            raise RefusalError("the package `anabranch` and the server are of different releases")
        self._declarations, self._catalogs = load(request.head["sources"])
        row = Row()
        functions = [describe_function(each, row) for each in self._declarations]
        catalogs = [describe_catalog(each, row) for each in self._catalogs]
        reply = row.message({"functions": functions, "catalogs": catalogs})
        reply.head["checksums"] = checksums()
        return reply

    def _on_set_up(self, request: Message) -> Message:
        declaration = self._declarations[request.head["function"]]
        build = declaration.target.setup if declaration.is_stateful else declaration.target
        is_async = any(method.is_async for method in declaration.methods.values())
        self._set_up[request.head["function"]] = awaited(in_loop(build) if is_async else build())
        return Message({})

    def _on_attach(self, request: Message) -> Message:
        catalog, row = self._catalogs[request.head["catalog"]], Row()
        return row.message(describe_attached(catalog, read_batch(request.blob), row))

    def _on_forget(self, request: Message) -> Message:
        return Message({})

    def _on_bind(self, request: Message) -> Message:
        declaration = self._declarations[request.head["function"]]
        target = self._set_up.get(request.head["function"], declaration.target)
        input_schema = pa.ipc.open_stream(request.data).schema
        binding = Binding(declaration, target, read_batch(request.blob), input_schema)
        self._kept[request.head["binding"]] = binding
        binding.settle_schema()
        return Message({}, data=binding.schema.serialize())

    def _binding(self, request: Message) -> Binding:
        binding: Binding = self._kept[request.head["binding"]]
        return binding

    def _take_state(self, request: Message) -> Any:
        """A call that fails does not put it back, so a state that is half changed is never used."""
        if request.head.get("is_kept"):
            return self._kept.pop(request.head["state"])
        return unpickled(request.blob) if request.blob else None

    def _on_process(self, request: Message) -> Message:
        binding = self._binding(request)
        answer = calls.process(binding, self._take_state(request), binding.inputs.read(request.data))
        return self._reply(request, answer)

    def _on_resume(self, request: Message) -> Message:
        return self._reply(request, calls.resume(self._binding(request), self._take_state(request)))

    def _on_snapshot(self, request: Message) -> Message:
        state = self._take_state(request)
        return self._keep(request, {}, state, pickled(state))

    def _on_plan(self, request: Message) -> Message:
        pieces = calls.plan(self._binding(request), request.data)
        return Message({}, data=row_of([pa.array(pieces, pa.large_binary())]))

    def _on_merge(self, request: Message) -> Message:
        state = calls.merge(self._binding(request), self._take_state(request), request.data)
        return self._keep(request, {}, state, None)

    def _on_finish(self, request: Message) -> Message:
        return self._reply(request, calls.finish(self._binding(request), self._take_state(request)))

    def _on_update(self, request: Message) -> Message:
        states = calls.update(self._binding(request), _parts(request), read_batch(request.data))
        return Message({}, data=row_of([pa.array(states, pa.large_binary())]))

    def _on_values(self, request: Message) -> Message:
        return Message({}, data=row_of([calls.values(self._binding(request), _parts(request))]))

    def _reply(self, request: Message, answer: calls.Answer) -> Message:
        batch, state, parents, more = answer
        head = {"more": True} if more else {}
        if parents is not None and batch is not None:
            head["has_parents"], batch = True, batch.append_column("", parents)
        data = b"" if batch is None else self._binding(request).outputs.write(batch)
        if state is None:
            return Message(head, data=data)
        if isinstance(state, Cursor):
            is_due = state.is_replayable
        else:
            is_due = not request.head.get("is_kept") and len(request.blob) <= _SMALL_STATE
        return self._keep(request, head, state, pickled(state) if is_due else None, data)

    def _keep(
        self, request: Message, head: dict[str, Any], state: Any, snapshot: bytes | None, data: Any = b""
    ) -> Message:
        """Keeps a state here, unless its snapshot is small and says all."""
        is_live = isinstance(state, Cursor)
        if state is not None and (snapshot is None or len(snapshot) > _SMALL_STATE or is_live):
            self._kept[request.head["state"]] = state
            head["kept"] = "cursor" if is_live else "state"
        return Message(head, snapshot or b"", data)


def _parts(request: Message) -> list[list[bytes]]:
    parts: list[list[bytes]] = read_batch(request.blob).column(0).to_pylist()
    return parts
