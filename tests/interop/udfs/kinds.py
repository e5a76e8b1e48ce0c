"""A function of each kind and form, for the tests to call."""

import asyncio
import functools
import logging
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple, TypedDict

import anabranch
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


class Word(NamedTuple):
    word: str
    length: int


@dataclass
class Number:
    n: int


class Pair(TypedDict):
    n: int
    text: str


@anabranch.scalar
def shout(text: str) -> str:
    """Makes text loud."""
    return text.upper()


@anabranch.scalar
def joined(first: str, second: str | None, *, glue: str) -> str:
    return glue.join([first, second or "nothing"])


@anabranch.scalar
def repeat(text: str, *, times: Annotated[int, "How often."] = 2) -> str:
    return text * times


@anabranch.scalar
def largest(*numbers: int) -> int:
    return max(numbers)


@anabranch.scalar
async def slowly(n: int) -> int:
    await asyncio.sleep(n % 3 / 1000)
    return n + 1


@anabranch.scalar(returns=pa.float64(), max_workers=2, input_rows_per_call=64)
class score:
    def __init__(self):
        self.weight = 0.5

    def __call__(self, text: pa.StringArray) -> pa.Array:
        assert len(text) <= 64
        return pc.multiply(pc.utf8_length(text), self.weight)


@anabranch.scalar
def greet(
    name: str,
    *,
    greeting: anabranch.Setting[str] = "hello",
    key: Annotated[anabranch.Secret, anabranch.SecretType("greeter", "api_key")],
) -> str:
    logging.getLogger("anabranch").warning("greeting with %s", key.values["api_key"])
    if name == "nobody":
        raise ValueError(f"https://example.com/?key={key.values['api_key']} knows nobody")
    return f"{greeting} {name} {len(key.values['api_key'])}"


def backwards(function):
    @functools.wraps(function)
    def wrapper(text):
        return function(text)[::-1]

    return wrapper


@backwards
@anabranch.scalar
def wrapped(text: str) -> str:
    return f"{text}!"


@anabranch.scalar
class reused:
    def __init__(self):
        self.buffer = np.zeros(1, np.int64)

    def __call__(self, n: int) -> NDArray[np.int64]:
        return np.add(n, 1, out=self.buffer)


@anabranch.row_transform
def words(text: str, *, least: int = 1) -> Iterator[Word]:
    yield from (Word(word, len(word)) for word in text.split() if len(word) >= least)


@anabranch.row_transform
async def words_later(text: str) -> AsyncIterator[Word]:
    for word in text.split():
        await asyncio.sleep(0)
        yield Word(word, len(word))


@anabranch.row_transform
def measure(text: str) -> Word | None:
    return Word(text, len(text)) if text else None


@anabranch.row_transform
def upto(n: int) -> Iterator[Number]:
    return map(Number, range(n))


@anabranch.row_transform
async def upto_later(n: int) -> AsyncIterator[Number]:
    row = Number(0)
    for row.n in range(n):
        yield row


@anabranch.row_transform(returns=Word)
def split(text: pa.StringArray):
    lists = pc.ascii_split_whitespace(text)
    found = pc.list_flatten(lists)
    return {"length": pc.utf8_length(found), "word": found}, pc.list_parent_indices(lists)


@anabranch.table
def pairs(count: int, *, case: Literal["upper", "lower"] = "lower") -> Iterator[Pair]:
    row = {}
    for n in range(count):
        row.update(n=n, text=getattr(f"Row {n}", case)())
        yield row


@anabranch.table(returns=Number)
class ranges:
    def plan(self, *, count: int) -> list[range]:
        return [range(start, min(start + 1000, count)) for start in range(0, count, 1000)]

    async def __call__(self, piece) -> AsyncIterator[pa.Table]:
        for start in piece[::300]:
            yield pa.table({"n": range(start, min(start + 300, piece.stop))})


def one_column(*, name):
    return pa.schema({name: pa.int64()})


@anabranch.table(returns=one_column)
def named(*, name: str) -> Iterator[tuple]:
    yield from [(1,), (2,)]


@anabranch.table_in_out
def evens(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch.filter(pc.equal(pc.bit_wise_and(batch["n"], 1), 0))


@anabranch.table_in_out(returns=lambda schema: schema.append(pa.field("copy", pa.int8())))
def copies(batch: pa.RecordBatch, *, count: int = 2) -> Iterator[pa.RecordBatch]:
    for copy in range(count):
        yield batch.append_column("copy", pa.repeat(copy, len(batch)))


@anabranch.table_in_out(returns=Number)
@dataclass
class one_by_one:
    waiting: list = field(default_factory=list)
    seen: int = 0

    def process(self, batch):
        self.waiting = batch["n"].to_pylist()
        self.seen += len(batch)

    def resume(self):
        page, self.waiting = self.waiting[:500], self.waiting[500:]
        return {"n": page} if page else None

    def merge(self, other):
        self.seen += other.seen

    def finish(self):
        return {"n": [-self.seen]}


@anabranch.buffering(returns=pa.schema({"total": pa.int64()}))
@dataclass
class total:
    so_far: int = 0

    def process(self, batch: pa.RecordBatch) -> None:
        self.so_far += pc.sum(batch[0], min_count=0).as_py()

    def merge(self, other: "total") -> None:
        self.so_far += other.so_far

    def finish(self) -> pa.Table:
        return pa.table({"total": [self.so_far]})


@anabranch.buffering
class tally:
    """Its state outgrows what travels with each call."""

    def __init__(self):
        self.counts = Counter()

    async def process(self, batch):
        self.counts.update(filter(None, batch["text"].to_pylist()))

    def merge(self, other):
        self.counts += other.counts

    def finish(self) -> Iterator[Word]:
        for text, count in sorted(self.counts.items()):
            yield Word(text, count)


@anabranch.aggregate
@dataclass
class average:
    total: int = 0
    count: int = 0

    def update(self, n: int) -> None:
        self.total += n
        self.count += 1

    def merge(self, other: "average") -> None:
        self.total += other.total
        self.count += other.count

    def finish(self) -> float:
        return self.total / self.count


@anabranch.aggregate
class uniques:
    def __init__(self):
        self.seen = set()

    def update(self, n: pa.Int64Array) -> None:
        self.seen.update(n.drop_null().to_pylist())

    def merge(self, other) -> None:
        self.seen |= other.seen

    def finish(self) -> int:
        return len(self.seen)
