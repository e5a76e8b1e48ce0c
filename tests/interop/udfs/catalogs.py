"""Catalogs with every feature that Python can declare."""

import asyncio
import os
import signal
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date, datetime
from datetime import time as datetime_time
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import anabranch
import pyarrow as pa
from anabranch import At, AttachOptions, Predicates, Principal
from anabranch.catalog import Catalog, Column, ForeignKey, Macro, Schema, Statistics, Table, View


@dataclass
class Options:
    region: Annotated[Literal["eu", "us"], "Where the data is."] = "eu"
    factor: int = 1
    since: date | None = None
    labels: list[str] = field(default_factory=lambda: ["a"])


@dataclass
class Factor:
    factor: int


class Number(NamedTuple):
    n: int


class Text(NamedTuple):
    text: str


class Person(NamedTuple):
    key: int
    id: int
    name: Annotated[str, "What to call them."]
    team: int


@anabranch.scalar
def scaled(n: int, *, options: AttachOptions[Factor]) -> int:
    return n * options.factor


@anabranch.scalar
def greeting(text: str, *, user: Principal) -> str:
    return f"{text}, {user}"


@anabranch.row_transform
def repeated(n: int, *, options: AttachOptions[Factor]) -> list[Number]:
    return [Number(n)] * options.factor


@anabranch.table_in_out
def shifted(batch: pa.RecordBatch, *, options: AttachOptions[Factor]) -> dict:
    return {batch.schema.names[0]: [n + options.factor for n in batch[0].to_pylist()]}


@anabranch.aggregate
@dataclass
class scaled_sum:
    total: int = 0

    def update(self, n: int) -> None:
        self.total += n

    def merge(self, other: "scaled_sum") -> None:
        self.total += other.total

    def finish(self, *, options: AttachOptions[Factor]) -> int:
        return self.total * options.factor


@anabranch.buffering(returns=Text)
@dataclass
class counted:
    rows: int = 0

    def process(self, batch: pa.RecordBatch) -> None:
        self.rows += batch.num_rows

    def merge(self, other: "counted") -> None:
        self.rows += other.rows

    def finish(self, *, options: AttachOptions[Options], user: Principal) -> Text:
        return Text(f"{self.rows} in {options.region} for {user}")


@anabranch.table
def say(text: str) -> Text:
    return Text(text)


firm = Catalog("firm", options=Options, comment="A firm.", tags={"owner": "ops"})
firm.add(
    Schema(
        "main",
        functions=[scaled, greeting, repeated, shifted, scaled_sum, counted, "sequence"],
        views=[View("three", "SELECT scaled(n) AS n FROM sequence(3)", column_comments={"n": "Scaled."})],
        macros=[
            Macro("plus", ["a", "b"], "a + b", defaults={"b": 10}, comment="Adds."),
            Macro("upto", "count", "FROM sequence(count)", is_table=True),
        ],
    ),
    Schema(
        "hr",
        comment="People.",
        tags={"tier": "1"},
        functions={"times": scaled, "say": say},
        tables=[
            Table("ten", "sequence", {"count": 10}),
            Table("hello", say, {"text": "hello"}),
            Table(
                "teams",
                "sequence",
                {"count": 3},
                columns=[Column("n", int, statistics=Statistics(0, 2, has_nulls=False, distinct=3))],
                primary_key="n",
                estimated_rows=3,
                unchanging=True,
            ),
        ],
    ),
)


@firm.table(
    "hr",
    tags={"kind": "staff"},
    columns=[
        Column("key", row_id=True),
        Column("id", nullable=False, comment="Their number."),
        Column("name", default="'nobody'"),
        Column("shout", str, generated="upper(name)"),
    ],
    primary_key="id",
    unique=[("name", "team")],
    checks="id > 0",
    foreign_keys=[ForeignKey("hr", "teams", {"team": "n"})],
)
def people() -> list[Person]:
    """Who works here."""
    return [Person(70, 1, "ada", 0), Person(80, 2, "bo", 2)]


@firm.table("main")
def seen(options: AttachOptions[Options], user: Principal) -> Text:
    return Text(f"{user}: {options}")


def _columns_at(at):
    return pa.schema({"n": pa.int64(), **({} if at == At("VERSION", "1") else {"at": pa.string()})})


@firm.table("main")
@anabranch.table(returns=_columns_at)
def history(*, at: At | None) -> dict:
    return {"n": [1]} if at == At("VERSION", "1") else {"n": [2], "at": [at and f"{at.unit} {at.value}"]}


class Typed(NamedTuple):
    n: int | None
    x: float
    word: str
    day: date
    moment: datetime
    price: Annotated[Decimal, pa.decimal128(5, 2)]
    told: str


@firm.table("main")
def typed(*, where: Predicates) -> Iterator[Typed]:
    """Tells what it knows of each column that has a filter."""
    known = {name: (where.values(name, None), where.bounds(name)) for name in Typed._fields}
    told = repr({name: each for name, each in known.items() if each != (None, (None, None))})
    for n in [1, 2, 3, None]:
        yield Typed(n, 1.5, "b", date(2026, 1, 2), datetime(2026, 1, 2, 3), Decimal("1.25"), told)


class Cell(NamedTuple):
    shelf: int
    n: int


@firm.table("main", requires=[("shelf", "n")])
class shelves:
    def plan(self, *, where: Predicates) -> list[int]:
        return where.values("shelf", range(4))

    def __call__(self, shelf: int, *, where: Predicates) -> Iterator[Cell]:
        low, high = where.bounds("n")
        yield from (Cell(shelf, n) for n in range(low or 0, 5 if high is None else min(high + 1, 5)))


@anabranch.table
def dying(mark: str, *, where: Predicates) -> Iterator[Cell]:
    """Its worker is killed once, in the middle. The file has a line for what each run saw."""
    shelves, (low, high) = where.values("shelf"), where.bounds("n")
    with Path(mark).open("a") as file:
        print(shelves, low, high, file=file)
    for shelf in shelves:
        for n in range(low, 20_000 if high is None else high + 1):
            if n == 15_000 and len(Path(mark).read_text().splitlines()) == 1:
                os.kill(os.getpid(), signal.SIGKILL)
            yield Cell(shelf, n)


@dataclass
class Tenancy:
    plan: str
    shape: str = ""


tenants = Catalog("tenants", options=Tenancy)
tenants.add(Schema("main", functions=[greeting]))


@tenants.on_attach
def own(options: Tenancy, principal: str) -> Schema:
    if options.plan == "unpaid":
        raise PermissionError(f"{principal} has not paid")
    if options.plan == "slow":
        time.sleep(600)
    if options.plan == "wrong":
        return [Table("lost", "sequence")]
    if options.plan == "unknown":
        return Schema("main", tables=[Table("lost", "sequense")])
    tables = [Table("plan", say, {"text": options.plan})]
    if options.shape:
        tables.append(Table("shaped", "sequence", {"count": 1}, columns=_shaped(Path(options.shape))))
    return Schema(principal or "nobody", tables=tables)


def _shaped(file):
    return [Column("n", int), Column(file.read_text(), int, generated="n")]


@tenants.on_attach
async def views(options: Tenancy, principal: str):
    await asyncio.sleep(0)
    yield Schema(principal or "nobody", views=[View("loud", "SELECT upper(text) FROM plan")])


WORDS = ["zebra", "mango from the south of India", "apple", "mangé"]
BOUNDED = {
    "text": pa.array(WORDS),
    "again": pa.array(WORDS[::-1], pa.string_view()),
    "bytes": pa.array([each.encode() for each in WORDS]),
    "label": pa.array(WORDS).dictionary_encode(),
    "coded": pa.array([10, 300, 20, 10], pa.dictionary(pa.int8(), pa.int64())),
    "share": pa.array([1.5, 2.5, 1.5, 2.0]).dictionary_encode(),
    "n": pa.array([3, -1, 2**40, 0]),
}
bounded = Catalog("bounded")


@bounded.table("main", name="plain", returns=pa.table(BOUNDED).schema)
def mixed() -> pa.Table:
    return pa.table(BOUNDED)


_known = [
    Column(name, statistics=Statistics(min(it.to_pylist()), max(it.to_pylist())))
    for name, it in BOUNDED.items()
]
bounded.add(Schema("main", tables=[Table("known", mixed, columns=_known, unchanging=True)]))


class Shift(NamedTuple):
    start: datetime_time


@bounded.table("main")
def shifts(*, where: Predicates) -> list[Shift]:
    _, high = where.bounds("start")
    return [Shift(each) for each in [datetime_time(9), datetime_time(23)] if high is None or each <= high]
