"""Functions that fail in every way. Each notes what it did in the folder that TROUBLE names."""

import asyncio
import ctypes
import logging
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

import anabranch
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

HOME = Path(os.environ["TROUBLE"])
# As many a library does, which keeps a Python from exiting by itself.
threading.Thread(target=time.sleep, args=[600]).start()


def note(what):
    """How often it was noted before."""
    with (HOME / what).open("a") as file:
        print(os.getpid(), file=file)
    return len((HOME / what).read_text().split()) - 1


def misbehave(how):
    is_first = note(how) == 0
    match how.split("_"):
        case [_, "once"] if not is_first:
            pass
        case ["segfault", *_]:
            ctypes.string_at(0)
        case ["kill", *_]:
            os.kill(os.getpid(), signal.SIGKILL)
        case ["exit", *_]:
            os._exit(3)
        case ["transient", *_]:
            raise anabranch.TransientError("later")
        case ["loop", *_]:
            # It keeps the GIL, so no thread or signal handler in the worker can end it.
            re.match("(a+)+$", "a" * 100 + "b")
        case ["hog", *_]:
            hoard = [bytearray(b"x") * (10 << 20) for _ in range(40)]
            time.sleep(len(hoard))
        case ["child"]:
            (HOME / "child_pid").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
        case ["quit"]:
            sys.exit(5)
        case ["stop"]:
            next(iter([]))
        case ["nap", seconds]:
            time.sleep(float(seconds))
        case ["print"]:
            print("to stdout \x1b[31m")
            os.write(2, b"to stderr \xff\n")
        case ["raise"]:
            try:
                {}["missing"]
            except KeyError as error:
                raise ValueError("no good") from error


@anabranch.scalar(input_rows_per_call=1, volatile=True)
def act(how: str) -> int:
    misbehave(how)
    return os.getpid()


@anabranch.scalar(restarts=False)
def act_once(how: str) -> int:
    return act(how)


@anabranch.scalar(deadline=1, input_rows_per_call=1, max_workers=2)
class model:
    def __init__(self):
        note("set_up")
        for how in os.environ.get("SET_UP", "").split():
            misbehave(how)

    def __call__(self, how: str) -> int:
        return act(how)


@anabranch.table_in_out(returns=pa.schema({"rows": pa.int64()}), deterministic=True)
class count:
    """Counts rows, and misbehaves after it has."""

    @classmethod
    def setup(cls):
        cls.lock = threading.Lock()

    def __init__(self):
        self.rows, self.ballast = 0, b""

    def __getstate__(self):
        note("pickled")
        return vars(self)

    def process(self, batch, *, ballast: int = 0):
        with self.lock:
            self.rows += len(batch)
        self.ballast = self.ballast or bytes(ballast)
        for how in batch["how"].drop_null().to_pylist():
            misbehave(how)
        return {"rows": [self.rows]}

    def merge(self, other):
        self.rows += other.rows

    def finish(self, *, at_last: str = "nothing"):
        misbehave(at_last)
        return {"rows": [-self.rows]}


@anabranch.table_in_out(returns=pa.schema({"rows": pa.int64()}))
class count_unsteadily(count):
    pass


@anabranch.table_in_out
class locked:
    def process(self, batch):
        self.lock = threading.Lock()


class Row(NamedTuple):
    n: int


@anabranch.table
def rows(count: int, *, halfway: str = "nothing", varies: bool = False) -> Iterator[Row]:
    runs = note("started")
    try:
        for n in range(count):
            if n == count // 2:
                misbehave(halfway)
            yield Row(n + runs * varies)
    finally:
        note("closed")


@anabranch.table(deadline=2)
def trickle(count: int) -> Iterator[Row]:
    for n in range(count):
        time.sleep(0.1)
        yield Row(n)


class Vector(NamedTuple):
    vector: NDArray[np.int8]


@anabranch.table
def vectors() -> Iterator[Vector]:
    """Each run differs, where a `repr` would not show it."""
    runs = note("started")
    for n in range(3000):
        if n == 2500:
            misbehave("kill_once")
        yield Vector(np.eye(1, 1200, 600 + runs, np.int8)[0])


@anabranch.scalar
async def indiscreet(
    how: str, *, key: Annotated[anabranch.Secret | None, anabranch.SecretType("any")]
) -> int:
    async def later():
        await asyncio.sleep(0.05)
        logging.getLogger("anabranch").warning("left behind by %s", how)

    if key is None:
        await asyncio.sleep(0.3)
        return hash(how)
    indiscreet.task = asyncio.ensure_future(later())
    raise KeyError("x" * int(how) + key.values["long"])
