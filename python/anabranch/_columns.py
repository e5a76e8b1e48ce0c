"""Which of the input's columns go to the function, and which go beside its output."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches

import pyarrow as pa

_MOST_LISTED = 30


@dataclass(frozen=True, kw_only=True)
class Keep:
    """What `keep=True` asks for. The server knows nothing of it."""

    has_parents: bool
    """Whether the server's last column is `parent_row`. Without it, the output is row for row."""
    shows_parents: bool
    """Whether the caller asked for that column too."""
    columns: Sequence[str]
    """The columns to give, of the input's and the function's. With none, all."""
    filtered: Sequence[str]
    """The names in the call's filters."""


@dataclass(frozen=True, kw_only=True)
class Columns:
    """The `inputs` and `keep` of a call that has either."""

    inputs: Sequence[str]
    group_by: Sequence[str]
    keep: Keep | None

    def needed(self, names: Sequence[str]) -> list[int]:
        """The places of the columns that the call uses at all."""
        if self.keep or not self.inputs:
            return list(range(len(names)))
        return sorted({*find_all(names, self.inputs, "inputs"), *find_all(names, self.group_by, "group_by")})

    def pick(self, schema: pa.Schema) -> tuple[pa.Schema, list[int]]:
        """The function's input, which is its arguments and then the keys of its groups, and their places."""
        if not self.inputs:
            return schema, list(range(len(schema)))
        arguments = find_all(schema.names, self.inputs, "inputs")
        keys = find_all(schema.names, self.group_by, "group_by")
        # The server finds a key by its name, so the same column goes by another name as an argument.
        taken = set(self.group_by)
        fields = [
            schema.field(at).with_name(free_name(f"argument {at}", taken)) if at in keys else schema.field(at)
            for at in arguments
        ]
        picked = pa.schema(fields + [schema.field(at) for at in keys])
        return picked.with_metadata(schema.metadata) if schema.metadata else picked, arguments + keys


def free_name(name: str, taken: set[str]) -> str:
    """Takes the first of `name`, `name_1`, `name_2` and so on that is free."""
    free, suffix = name, 0
    while free in taken:
        suffix += 1
        free = f"{name}_{suffix}"
    taken.add(free)
    return free


def find_all(names: Sequence[str], wanted: Sequence[str], option: str) -> list[int]:
    counts, places = Counter(names), {name: at for at, name in enumerate(names)}
    for name in wanted:
        if not counts[name]:
            raise ValueError(f"`{option}` names {name!r}, and there is no such column; {_hint(name, names)}")
        if counts[name] > 1:
            raise ValueError(f"`{option}` names {name!r}, and more than one column has that name; rename one")
    return [places[name] for name in wanted]


def _hint(typed: str, names: Sequence[str]) -> str:
    lowered = {name.lower(): name for name in names}
    if close := get_close_matches(typed.lower(), lowered, n=1):
        return f"did you mean {lowered[close[0]]!r}?"
    rest = len(names) - _MOST_LISTED
    return f"the columns are {list(names[:_MOST_LISTED])}" + (f" and {rest} more" if rest > 0 else "")
