"""The work of the regex cases, which every side shares."""

import re

import pyarrow as pa

_ADDRESS = re.compile(r"[\w.]+@([\w.]+)")


def domain(text: str) -> str | None:
    found = _ADDRESS.search(text)
    return found[1] if found else None


def domains(texts: pa.Array | pa.ChunkedArray) -> pa.Array:
    return pa.array([domain(text) for text in texts.to_pylist()], pa.string())


def table(rows: int) -> pa.Table:
    texts = [
        f"order {n} went to " + (f"user{n}@host{n % 100}.example.com" if n % 10 else "nobody")
        for n in range(rows)
    ]
    return pa.table({"n": pa.array(range(rows), pa.int64()), "text": texts})


def totals(rows: int) -> tuple[int, int]:
    """How many domains there are, and their length together."""
    lengths = [len(f"host{n % 100}.example.com") for n in range(rows) if n % 10]
    return len(lengths), sum(lengths)
