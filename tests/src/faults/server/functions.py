"""The harness's functions in Python. They keep every id, and fail after they have changed their state.

In the folder FAULTS_WEATHER, the file `stormy` lets faults happen, and `faults` lists those that did.
"""

import ctypes
import os
import random
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NamedTuple

import anabranch
import pyarrow as pa

WEATHER = Path(os.environ["FAULTS_WEATHER"])
SCHEMA = pa.schema([pa.field("id", pa.uint64(), nullable=False), ("padding", pa.binary())])
# With 10 bytes for each, this many ids make a state that stays in its worker.
LARGE_STATE = (16 << 10) // 10 + 1
DEADLINE = 3


def brings(fault, odds):
    happens = random.randrange(odds) == 0 and (WEATHER / "stormy").exists()
    if happens:
        # A worker that started while the disk was full cannot write.
        with suppress(OSError), (WEATHER / "faults").open("a") as faults:
            faults.write(f"{fault}\n")
    return happens


def stumble(where, odds=500):
    if brings(f"segfault in {where}", odds):
        ctypes.string_at(0)
    if brings("endless loop", 4 * odds):
        while True:
            pass
    if brings("transient handler error", 90):
        raise anabranch.TransientError("injected")


class Ids:
    @classmethod
    def setup(cls):
        """pyarrow imports pandas when it first makes an array, which must not miss a deadline."""
        pa.array([0])

    def __init__(self):
        self.ids = []

    def process(self, batch):
        is_large = len(self.ids) >= LARGE_STATE
        self.ids += batch["id"].to_pylist()
        stumble(*(["process, with a state past 16 KiB", 60] if is_large else ["process"]))

    def merge(self, other):
        self.ids += other.ids
        stumble("finalize", 2000)

    def finish(self):
        """Each run gives another order, so that a result that was made twice shows."""
        random.shuffle(self.ids)
        for start in range(0, len(self.ids), 1000):
            ids = self.ids[start : start + 1000]
            yield {"id": ids, "padding": pa.nulls(len(ids))}
            stumble("finalize")


@anabranch.buffering(returns=SCHEMA, deadline=DEADLINE)
class keep(Ids):
    pass


@anabranch.table_in_out(returns=SCHEMA, deadline=DEADLINE, deterministic=True)
class echo_and_keep(Ids):
    def process(self, batch):
        super().process(batch)
        return batch


@anabranch.aggregate(deadline=DEADLINE)
class keep_as_groups:
    setup = Ids.setup

    def __init__(self):
        self.rows = 0

    def update(self, padding: bytes):
        self.rows += 1
        if random.randrange(100) == 0:
            stumble("process", 100)

    def merge(self, other):
        self.rows += other.rows

    def finish(self) -> bytes | None:
        """An id that came once looks like a row from a state, and any other like one that does not belong."""
        return None if self.rows == 1 else b""


@anabranch.scalar(returns=pa.uint64(), deadline=DEADLINE, volatile=True)
class draw:
    setup = Ids.setup

    def __call__(self, id: int):
        return drawn(id, 0)


class Drawn(NamedTuple):
    drawn: Annotated[int, pa.uint64()]


@anabranch.row_transform(deadline=DEADLINE)
class draw_pages:
    setup = Ids.setup

    def __call__(self, id: int) -> Iterator[Drawn]:
        for page in range(id % 4 + 1):
            yield Drawn(drawn(id, page))


def drawn(id, page):
    if id % 13 == 0:
        raise ValueError("a bad row")
    if random.randrange(4) == 0:
        stumble("a job")
    return (id << 8 | page) << 32 | random.getrandbits(32)
