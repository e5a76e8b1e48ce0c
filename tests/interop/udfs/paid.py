"""Functions for jobs and row errors."""

import os
import signal
from collections.abc import Iterator
from typing import NamedTuple
from urllib.request import ProxyHandler, build_opener

import anabranch
import pyarrow as pa

OPENER = build_opener(ProxyHandler({}))


@anabranch.scalar
def look_up(url: str) -> str:
    with OPENER.open(url) as response:
        return response.read().decode()


def checked(n):
    if n == 54_321:
        os.kill(os.getpid(), signal.SIGKILL)
    if n in (7, 99_999):
        raise ValueError(f"no good: {n}")
    return 2 * n


@anabranch.scalar
def by_row(n: int) -> int:
    return checked(n)


@anabranch.scalar
def by_column(n: pa.Int64Array) -> pa.Int64Array:
    return [checked(value) for value in n.to_pylist()]


class Doubled(NamedTuple):
    result: int


@anabranch.row_transform
def yielded(n: int) -> Iterator[Doubled]:
    if n in (7, 54_321):
        yield Doubled(-1)
    yield Doubled(checked(n))


@anabranch.row_transform
async def awaited(n: int) -> Doubled:
    return Doubled(checked(n))
