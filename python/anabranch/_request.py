"""A call with its options, as the protocol spells it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from typing import Any, Literal, TypeAlias, TypedDict

from ._columns import Columns, Keep
from ._filters import Filters, encode_filters
from ._functions import Function
from ._spent import list_whole
from ._values import encode_values

Arguments: TypeAlias = Mapping[str, object] | Sequence[object] | None
"""A function's constants: a dict by name, or a list by position."""


@dataclass(frozen=True)
class Secret:
    """A credential for a function. No repr or error shows its values."""

    type: str
    """The type that the function asks for, such as `http`."""
    values: Mapping[str, object] = field(repr=False)
    """Its fields by name, such as `bearer_token`."""
    _: KW_ONLY
    scope: str | Sequence[str] = ()
    """The prefixes of the URLs or paths that it is for."""
    name: str = ""
    """Its name, for a function that asks for a secret by name."""


@dataclass(frozen=True)
class At:
    """A point in the history of a table, as in SQL's `AT (VERSION => 3)`."""

    unit: str
    """Such as `VERSION` or `TIMESTAMP`."""
    value: str
    """As the caller spelled it."""


class Options(TypedDict, total=False):
    """The keywords that every kind of call takes. A scan has no input, and refuses `inputs` and `keep`."""

    inputs: str | Sequence[str] | None
    """The input columns to pass, in the order of the parameters. Those of `group_by` go along."""
    keep: bool
    """Puts the input's columns before those of each output row of a scalar or a row transform."""
    columns: str | Sequence[str] | None
    """The output columns to keep."""
    filters: Filters | None
    """The output rows to keep, as in `[("n", ">=", 10)]`. A list of such lists keeps rows that pass any."""
    at: At | int | datetime | None
    """For a scan, the version or the time to read."""
    group_by: str | Sequence[str] | None
    """The input columns that an aggregate groups by."""
    parent_row: bool
    """Gives a row transform's output a last column with the number of each row's input row."""
    settings: Mapping[str, object] | None
    """Settings by name."""
    secrets: Sequence[Secret] | None
    """Credentials for the function."""
    max_workers: int | None
    """Lowers the number of handler calls that run at once."""
    deadline: float | None
    """Lowers how many seconds each handler call may take."""
    job: str | None
    """Records each row's answer under this name, and reuses those that are recorded."""
    on_error: Literal["fail", "column", "null"] | None
    """What a row that fails does: it fails the call, gives its message in a last column `error`, or NULL."""
    max_errors: int | str | None
    """How many rows may fail before the call does, as in `100` or `"5%"`."""


class Request:
    """It is no dataclass or dict, because engines log the reprs of a failed task's arguments."""

    def __init__(self, function: str, arguments: Arguments, options: Options) -> None:
        if not isinstance(function, str):
            raise TypeError(f"a function is called by its name, and not as a {type(function).__name__}")
        if unknown := sorted(options.keys() - Options.__annotations__.keys()):
            raise TypeError(f"unknown option {unknown[0]!r}; a function's own arguments go in `arguments`")
        columns, filters = options.get("columns"), options.get("filters")
        if filters is not None and not isinstance(filters, Sequence):
            raise TypeError(
                f"`filters` is a list of (column, operator, value), not a {type(filters).__name__}"
            )
        kept, self.group_by = _names(columns), _names(options.get("group_by"))
        if columns is not None and not kept:
            raise ValueError("`columns` is empty; leave it out to keep them all")
        self.inputs, self.keep = _names(options.get("inputs")), options.get("keep", False)
        if options.get("inputs") is not None and not self.inputs:
            raise ValueError("`inputs` is empty; leave it out to pass every column")
        if not all(isinstance(name, str) for name in self.inputs):
            raise TypeError("`inputs` is a column's name, or a list of names")
        if not isinstance(self.keep, bool):
            raise TypeError("`keep` is True or False; to keep only some columns, name them in `columns` too")
        self.secrets = encode_secrets(options.get("secrets"))
        self.call: dict[str, Any] = {
            "function": function,
            "arrow_arguments": encode_values("argument", _named(arguments)),
            "arrow_settings": encode_values("setting", (options.get("settings") or {}).items()),
            "columns": kept,
            "filters": encode_filters(filters) if filters else "",
            "group_by": self.group_by,
            "parent_row": options.get("parent_row", False),
            "max_workers": options.get("max_workers"),
            "secrets": self.secrets,
        }
        # A server from before deadlines refuses the key.
        if (deadline := options.get("deadline")) is not None:
            if not 0 < deadline < math.inf:
                raise ValueError("`deadline` is a number of seconds above zero")
            self.call["deadline"] = deadline
        if (at := options.get("at")) is not None:
            self.call["at"] = _encode_at(at)
        for name in ["job", "on_error", "max_errors"]:
            if (value := options.get(name)) is not None:
                # The protocol takes empty text for none, and a share such as 0.05 would be mistaken.
                if value == "" or not isinstance(value, int | str if name == "max_errors" else str):
                    raise ValueError(f"`{name}` cannot be {value!r}")
                self.call.update({name: str(value), "progress": True})
        self._filtered = _filtered(filters or [])

    def bind(self, overloads: Sequence[Function]) -> Columns | None:
        """What the client does with the columns, if anything. With `keep`, it changes the call to suit."""
        keep = None
        if self.keep:
            kinds = sorted({overload.kind for overload in overloads})
            if kinds not in (["scalar"], ["row transform"]):
                raise ValueError(
                    "`keep` needs a scalar or a row transform, whose rows each come from one input row; "
                    f"the kind of {self.call['function']!r} is {' or '.join(kinds)}"
                )
            keep = Keep(
                has_parents=kinds == ["row transform"],
                shows_parents=self.call["parent_row"],
                columns=self.call["columns"],
                filtered=self._filtered,
            )
            # The names in `columns` may be the input's too, so the client picks them.
            self.call.update(columns=[], parent_row=keep.has_parents or keep.shows_parents)
        return Columns(inputs=self.inputs, group_by=self.group_by, keep=keep) if self.inputs or keep else None


def _encode_at(at: object) -> dict[str, str]:
    if isinstance(at, At):
        return {"unit": at.unit, "value": str(at.value)}
    if isinstance(at, bool) or not isinstance(at, int | datetime):
        raise TypeError(
            f"`at` is a version's number, a datetime or an anabranch.At, not a {type(at).__name__}"
        )
    return {"unit": "VERSION" if isinstance(at, int) else "TIMESTAMP", "value": str(at)}


def _filtered(filters: Sequence[Any]) -> list[str]:
    """The columns of filters that are known to be well formed."""
    return [name for each in filters for name in ([each[0]] if isinstance(each[0], str) else _filtered(each))]


def _named(arguments: Arguments) -> list[tuple[str, object]]:
    if isinstance(arguments, Mapping):
        return list(arguments.items())
    if arguments is None or isinstance(arguments, list | tuple):
        return [("", value) for value in arguments or []]
    raise TypeError(f"`arguments` is a dict by name or a list by position, not a {type(arguments).__name__}")


def _names(names: str | Sequence[str] | None) -> list[str]:
    if names is None or isinstance(names, str):
        return [] if names is None else [names]
    return list_whole(names)


def encode_secrets(secrets: Sequence[Secret] | None) -> list[dict[str, object]]:
    return [_encode_secret(secret) for secret in list_whole(secrets or [])]


def _encode_secret(secret: Secret) -> dict[str, object]:
    if not isinstance(secret, Secret):
        raise TypeError(f"`secrets` is a list of anabranch.Secret, and has a {type(secret).__name__}")
    if not isinstance(secret.values, Mapping):
        raise TypeError(f"a secret's `values` is a dict by name, not a {type(secret.values).__name__}")
    values = encode_values("secret's value", secret.values.items())
    return {"name": secret.name, "type": secret.type, "scope": _names(secret.scope), "arrow_values": values}
