"""The functions of python.rs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import anabranch


class Square(NamedTuple):
    n: int
    square: int


@anabranch.scalar
def py_suffix(text: str, *, suffix: str = ".") -> str:
    if not suffix:
        raise ValueError("an empty suffix")
    return text + suffix


@anabranch.aggregate
@dataclass
class py_sum:
    total: int = 0

    def update(self, n: int) -> None:
        self.total += n

    def merge(self, other: "py_sum") -> None:
        self.total += other.total

    def finish(self) -> int:
        return self.total


@anabranch.table
def py_squares(count: int) -> Iterator[Square]:
    yield from (Square(n, n * n) for n in range(count))


@anabranch.row_transform
def py_count_to(count: int) -> Iterator[Square]:
    yield from (Square(n, n * n) for n in range(count))
