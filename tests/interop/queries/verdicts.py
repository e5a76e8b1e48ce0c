"""What an outcome may be: the right rows, or an error. Without a fault, only an error that the docs name."""

from collections import Counter
from typing import NamedTuple


class NamedError(NamedTuple):
    text: str
    page: str
    transport: str
    # The kind of function, or the shape from `Relations.shapes`, that a query must have.
    cause: str


NAMED_ERRORS = [
    NamedError("repeated_request", "docs/duckdb.md", "http", "buffering"),
    NamedError("Destination already closed", "docs/engines.md", "airport", "table in parts"),
    NamedError("several_pipelines", "docs/engines.md", "airport", "table in parts"),
]
# After one of these, DuckDB refuses every query.
FATAL = ("INTERNAL Error", "FATAL Error")


class ViolationError(Exception):
    """An outcome that is not allowed."""


def judge(transport, query, expected, outcomes, under_fault, is_unguarded=False):
    """Gives `right`, `error`, or `unguarded` for wrong rows that no server could prevent, or raises."""
    verdict = "right"
    for index, (right, outcome) in enumerate(zip(expected, outcomes, strict=False)):
        if not isinstance(outcome, str):
            if not in_order(outcome).equals(in_order(right)):
                if is_unguarded:
                    return "unguarded"
                raise ViolationError(f"wrong rows from statement {index + 1}: {difference(right, outcome)}")
            continue
        if any(fatal in outcome for fatal in FATAL):
            raise ViolationError(f"DuckDB failed inside: {outcome.splitlines()[0]}")
        # A statement may need the one before it.
        if not (under_fault or verdict == "error" or is_named(transport, query, outcome)):
            raise ViolationError(f"an error that the docs do not name: {outcome}")
        verdict = "error"
    return verdict


def is_named(transport, query, error):
    causes = query.kinds | query.shapes
    return any(e.transport == transport and e.cause in causes and e.text in error for e in NAMED_ERRORS)


def in_order(table):
    return table.sort_by([(name, "ascending") for name in table.column_names])


def difference(right, got):
    if right.schema != got.schema:
        return f"the columns are {got.schema.types}, and not {right.schema.types}"
    right, got = (Counter(zip(*table.to_pydict().values(), strict=True)) for table in (right, got))
    missing, extra = right - got, got - right
    return (
        f"of {right.total()} rows, {missing.total()} are missing, such as {list(missing)[:3]}, "
        f"and {extra.total()} are extra, such as {list(extra)[:3]}"
    )
