"""Functions with every shape of parameter and result, for `anabranch.duckdb`."""

import os
import time
import uuid
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple

import anabranch
import pyarrow as pa

# A value of each type, which is as fine or as large as the type allows.
SAMPLES = {
    "uint64": pa.array([2**64 - 1], pa.uint64()),
    "decimal": pa.array([Decimal("1.005")], pa.decimal256(30, 3)),
    "view": pa.array(["more than twelve bytes"], pa.string_view()),
    "dictionary": pa.array(["a"]).dictionary_encode(),
    "zoned": pa.array([1001], pa.timestamp("ns", "Asia/Tokyo")),
    "seconds": pa.array([1], pa.timestamp("s")),
    "duration": pa.array([2000], pa.duration("ns")),
    "uuid": pa.array([uuid.UUID(int=1).bytes], pa.uuid()),
    "nested": pa.array(
        [{"a": [1, None], "m": [("k", 1.5)]}],
        pa.struct({"a": pa.list_(pa.int8(), 2), "m": pa.map_(pa.string(), pa.float32())}),
    ),
    "fine_duration": pa.array([1001], pa.duration("ns")),
    "fine_interval": pa.array([(0, 0, 1001)], pa.month_day_nano_interval()),
    "late_date": pa.array([2**31 - 1], pa.date32()),
    "late_seconds": pa.array([2**62], pa.timestamp("s")),
    "wide_decimal": pa.array([1], pa.decimal256(40, 0)),
}


@anabranch.scalar
def shout(text: str) -> str:
    return text.upper()


@anabranch.scalar
def twice(n: int) -> int:
    return 2 * n


@anabranch.scalar
def or_else(text: str | None, *, other: str | None = "nothing") -> str | None:
    return other if text is None else text


@anabranch.scalar
def price(text: str) -> float:
    return float(text)


@anabranch.scalar
def cents(amount: Annotated[Decimal, pa.decimal128(18, 2)]) -> int:
    return int(100 * amount)


@anabranch.scalar
def year_of(moment: datetime) -> int:
    return moment.year


@anabranch.scalar
def seen(value: pa.Array) -> pa.StringArray:
    return [f"{value.type} {each}" for each in value.to_pylist()]


@anabranch.scalar
def labelled(n: int, *, label: Any) -> str:
    return f"{n} {label}"


@anabranch.scalar
def joined(*parts: str) -> str:
    return "+".join(parts)


@anabranch.scalar
def greet(name: str, *, language: Literal["de", "fr"], system: str = "", main: str = "") -> list[str]:
    return [{"de": "Hallo", "fr": "Salut"}[language], name + system + main]


@anabranch.scalar(name="grow")
def grow_number(n: int) -> int:
    return n + 1


@anabranch.scalar(name="grow")
def grow_text(text: str) -> str:
    return text + "!"


@anabranch.scalar(name="grow")
def grow_pair(n: int, by: float) -> float:
    return n + by


@anabranch.scalar(name="grow")
def grow_other(value: Any) -> list[str]:
    return [str(value)]


@anabranch.scalar(volatile=True, max_workers=1)
def ticket() -> int:
    # The count is a file's length, since each call may come to another worker.
    with open(os.environ["TICKETS_FILE"], "ab", buffering=0) as file:
        file.write(b".")
        return file.tell()


@anabranch.scalar(volatile=True, max_workers=1)
def tickets(n: int) -> list[int]:
    return [ticket() for _ in range(n)]


@anabranch.scalar(input_rows_per_call=1)
def slow(n: int) -> int:
    time.sleep(1)
    return n


@anabranch.scalar
def signed(
    text: str,
    *,
    mark: anabranch.Setting[str] = "-",
    key: Annotated[anabranch.Secret, anabranch.SecretType("signer", "key")],
) -> str:
    return f"{text}{mark}{len(key.values['key'])}"


@anabranch.scalar(name="upper")
def not_duckdbs(text: str) -> str:
    return "ours"


class Word(NamedTuple):
    word: str
    place: int


@anabranch.row_transform
def words(text: str, *, least: int) -> Iterator[Word]:
    yield from (Word(word, place) for place, word in enumerate(text.split()) if len(word) >= least)


@anabranch.row_transform
def inverse(n: int) -> Iterator[Word]:
    yield Word(str(1 / n), n)


@anabranch.row_transform(returns=lambda schema: pa.schema({"value": schema.types[0]}))
def same(value: pa.Array) -> pa.RecordBatch:
    return pa.record_batch({"value": value})


@anabranch.row_transform(returns=lambda _, *, of: pa.schema({"value": SAMPLES[of].type}))
def sample(n: pa.Int64Array, *, of: str) -> pa.RecordBatch:
    return pa.record_batch({"value": pa.concat_arrays([SAMPLES[of]] * len(n))})
