"""Times the two sides of a case alternately, so that a busy machine slows both alike."""

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from statistics import quantiles
from typing import NamedTuple

# Does a case's work once, and raises unless the result is right.
Work = Callable[[], None]
# Does what is not timed, such as starting a server.
Side = Callable[[], AbstractContextManager[Work]]


@dataclass
class Case:
    name: str
    unit: str
    amount: float  # The figure for a side that takes one second.
    ours: Side
    baseline: str
    theirs: Side
    is_time: bool = False  # Whether the figure grows with the time, as a rate does not.


def expect(result: object, expected: object) -> None:
    if result != expected:
        raise RuntimeError(f"a result is {result}, and should be {expected}")


class Spread(NamedTuple):
    """The median, and the quartiles around it."""

    low: float
    median: float
    high: float


class Comparison(NamedTuple):
    ours: Spread
    theirs: Spread
    ratio: Spread


def compare(case: Case, rounds: int) -> Comparison:
    with case.ours() as our_work, case.theirs() as their_work:
        ours: list[float] = []
        theirs: list[float] = []
        sides = [(our_work, ours), (their_work, theirs)]
        for warm_up, _ in sides:
            warm_up()
        for _ in range(rounds):
            for work, figures in sides:
                start = time.perf_counter()
                work()
                took = time.perf_counter() - start
                figures.append(case.amount * took if case.is_time else case.amount / took)
            sides.reverse()
    ratios = [our / their for our, their in zip(ours, theirs, strict=True)]
    return Comparison(spread(ours), spread(theirs), spread(ratios))


def spread(samples: Sequence[float]) -> Spread:
    return Spread(*quantiles(samples, method="inclusive"))
