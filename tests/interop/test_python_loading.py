"""From source to a running function: files, modules, `start`, `check`, and what each says of wrong use."""

import os
import pickle
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

import anabranch
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from anabranch.testing import check
from conftest import BINARY
from test_python_workers import eventually, is_running

PRELUDE = "import anabranch, pyarrow as pa; from typing import *\n"
SHOUT = f"{PRELUDE}@anabranch.scalar\ndef shout(text: str) -> str:\n    return text.upper()\n"
METHODS = "\n def merge(self, other): ...\n def finish(self) -> int: ..."


def listing(*flags, **options):
    command = [BINARY, "functions", f"--python-interpreter={sys.executable}", *flags]
    return subprocess.run(command, capture_output=True, text=True, **options)


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("@anabranch.scalar\ndef f(x) -> int: ...", "'x' needs a type hint"),
        ("@anabranch.scalar\ndef f(x: int): ...", "its result is not known"),
        ("@anabranch.scalar\ndef f(x: pa.Array) -> pa.Array: ...", "its result is not known"),
        ("@anabranch.scalar\ndef f(x: list) -> int: ...", "has no Arrow type"),
        ("@anabranch.scalar\ndef f(x: int | str) -> int: ...", "has no Arrow type"),
        ("@anabranch.scalar\ndef f(x: 'Later') -> int: ...", "name 'Later' is not defined"),
        ("@anabranch.scalar\ndef f(x: int = 1) -> int: ...", "put it after a *"),
        ("@anabranch.scalar\ndef f(x: int, *, k: int = 1.5) -> int: ...", "the default of 'k'"),
        ("@anabranch.scalar\ndef f(x: int, y: pa.Array) -> int: ...", "all arrays, or all values"),
        ("@anabranch.scalar\ndef f(x: int, **more: int) -> int: ...", "must name them"),
        ("@anabranch.scalar\ndef f(x: int) -> int: yield x", "row transform"),
        ("@anabranch.scalar(returns=pa.string())\ndef f(x: int) -> int: ...", "int cannot be string"),
        ("@anabranch.scalar(workers=2)\ndef f(x: int) -> int: ...", "there is no option 'workers'"),
        ("@anabranch.scalar(max_workers=0)\ndef f(x: int) -> int: ...", "a whole number from 1"),
        ("@anabranch.scalar('f')\ndef f(x: int) -> int: ...", "options are keywords"),
        ("anabranch.scalar(pa.Table.from_pydict)", "write one that calls this"),
        ("@anabranch.scalar\ndef f(x: set[int]) -> int: ...", "use a list"),
        ("@anabranch.table_in_out\ndef f(batch: list): ...", "takes its batch as"),
        (
            "@anabranch.table_in_out\nclass f:\n seen = []\n def process(self, batch): ...",
            "would share `seen`",
        ),
        ("anabranch.start()", "under `if __name__"),
        ("@anabranch.scalar\ndef f(*, k: anabranch.Secret) -> int: ...", "needs its type"),
        ("@anabranch.scalar\nclass f: ...", "needs a method `__call__`"),
        ("@anabranch.row_transform\ndef f(x: int) -> Iterator[int]: ...", "rows that are a NamedTuple"),
        ("@anabranch.row_transform\ndef f(x: int) -> Iterator[dict]: ...", "need `returns=`"),
        ("@anabranch.table\ndef f(): ...", "its columns are not known"),
        ("@anabranch.table_in_out\ndef f(batch, k: int): ...", "constants go after a *"),
        ("@anabranch.table_in_out\nclass f:\n def process(self, batch): yield batch", "cannot yield"),
        ("@anabranch.buffering\ndef f(batch): ...", "it must be a class"),
        ("@anabranch.aggregate\nclass f:\n def update(self, x: int): ...", "needs a method `merge`"),
        (
            f"@anabranch.aggregate\nclass f:\n def __init__(self, a): ...\n def update(self): ...{METHODS}",
            "no arguments",
        ),
        ("def f(:", "SyntaxError"),
        ("import nothing_of_the_kind", "ModuleNotFoundError"),
    ],
)
def test_wrong_use_fails_when_the_file_loads_with_its_line(tmp_path, source, complaint):
    (tmp_path / "wrong.py").write_text(PRELUDE + source)
    done = listing(f"--python={tmp_path}/wrong.py")
    assert done.returncode == 1
    assert complaint in done.stderr
    assert re.search(r'wrong\.py(:|", line )2\b', done.stderr)


def test_sources_that_cannot_be_used_are_named(tmp_path):
    for name, text in [("empty.py", ""), ("json.py", SHOUT), ("one.py", SHOUT), ("two.py", SHOUT)]:
        (tmp_path / name).write_text(text)
    for names, complaint in [
        (["none.py"], "there is no file"),
        (["empty.py"], "has no function with a decorator"),
        (["json.py"], "rename it"),
        (["one.py", "two.py"], "two.py:2: 'shout' is declared already, at"),
    ]:
        assert complaint in listing(*(f"--python={tmp_path / name}" for name in names)).stderr
    command = [BINARY, "functions", f"--python={tmp_path}/one.py"]
    missing = subprocess.run([*command, "--python-interpreter=/no/python"], capture_output=True, text=True)
    assert "cannot run /no/python" in missing.stderr
    bare = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    assert (
        "lacks the package `anabranch`"
        in listing(f"--python={tmp_path}/one.py", env=bare, cwd=tmp_path).stderr
    )


def test_a_module_a_neighbour_and_a_name_that_is_taken(tmp_path):
    (tmp_path / "pack").mkdir()
    (tmp_path / "pack/loud.py").write_text(SHOUT)
    (tmp_path / "pack/mine.py").write_text("from loud import shout\n" + SHOUT.replace("shout", "echo"))
    assert "shout(text: Utf8)" in listing("--python=pack.loud", cwd=tmp_path).stdout
    listed = listing(f"--python={tmp_path}/pack/mine.py").stdout
    assert re.findall(r"(?m)^(?:echo|shout)\(.*?\)", listed) == ["echo(text: Utf8)", "shout(text: Utf8)"]


def test_duckdb_starts_a_worker_that_follows_the_file(tmp_path, duckdb):
    location = (
        f"{BINARY} worker --idle-timeout 1 --python {tmp_path}/f.py --python-interpreter {sys.executable}"
    )
    for alias, method, expected in [("a", "upper", "AB"), ("b", "title", "Ab")]:
        (tmp_path / "f.py").write_text(SHOUT.replace("upper", method))
        duckdb.execute(f"ATTACH 'anabranch' AS {alias} (TYPE vgi, LOCATION '{location}', pool false)")
        assert duckdb.sql(f"SELECT {alias}.shout('ab')").fetchall() == [(expected,)]


def test_functions_that_no_file_defines():
    cell = """
        from __future__ import annotations
        from dataclasses import dataclass, field
        import anabranch, pyarrow as pa

        import functools

        @functools.cache
        def factor(depth):
            return factor(depth - 1) if depth else 10

        @dataclass
        class Part:
            n: int

        @anabranch.aggregate
        @dataclass
        class scaled:
            parts: list[Part] = field(default_factory=list)
            def update(self, n: int):
                print("saw", n)
                self.parts.append(Part(factor(2) // n))
            def merge(self, other: scaled):
                self.parts += other.parts
            def finish(self) -> list[Part]:
                return self.parts

        with anabranch.start(scaled) as client:
            print(client.fan_out("scaled", pa.table({"n": [1, 2]})).to_pylist())
            client.call("scaled", pa.table({"n": [0]})).read_all()
    """
    # As a notebook runs a cell: its text is in `linecache`, and in no file.
    notebook = f"""
        import linecache
        text = {textwrap.dedent(cell)!r}
        linecache.cache["<cell>"] = (len(text), None, text.splitlines(True), "<cell>")
        exec(compile(text, "<cell>", "exec"))
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(notebook)], capture_output=True, text=True)
    assert done.stdout == "[{'result': [{'n': 10}, {'n': 5}]}]\n", done.stderr
    for text in ["saw 2\n", "ZeroDivisionError", "in update\n    self.parts.append(Part(factor(2) // n))"]:
        assert text in done.stderr


def test_a_private_server_ends_with_its_owner():
    script = """
        import os, anabranch, pyarrow as pa
        @anabranch.scalar
        def pids(n: int) -> list[int]:
            return [os.getpid(), os.getppid()]
        client = anabranch.start(pids)
        print(*client.call("pids", pa.table({"n": [1]})).read_all()[0][0].as_py(), flush=True)
        input()
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as owner:
        pids = list(map(int, owner.stdout.readline().split()))
        assert [is_running(pid) for pid in pids] == [True, True]
        owner.kill()
    eventually(lambda: not any(map(is_running, pids)))


def test_a_private_server_is_private_and_takes_settings(tmp_path):
    (tmp_path / "f.py").write_text(SHOUT)
    with anabranch.start(tmp_path / "f.py", python_workers=1, data_dir=tmp_path) as client:
        with pytest.raises(anabranch.Error, match="unauthenticated"):
            anabranch.connect(client._connection.url)
        with pickle.loads(pickle.dumps(client)) as copy:
            assert copy.call("shout", pa.table({"text": ["a"]})).read_all().to_pylist() == [{"result": "A"}]
        assert client.call("write_parquet", pa.table({"n": [1]}), {"path": "n.parquet"}).read_all()
        socket = Path(client.duckdb_location.removeprefix("unix://"))
    assert (tmp_path / "n.parquet").exists()
    assert not socket.parent.exists()
    with pytest.raises(anabranch.Error, match="--python-workers"):
        anabranch.start(python_worker=1)
    with pytest.raises(TypeError, match="needs a decorator"):
        anabranch.start(len)


def test_a_batch_comes_as_its_hint_says():
    @anabranch.table_in_out
    def in_pandas(batch: pd.DataFrame) -> pd.DataFrame:
        return batch.assign(n=batch["n"] + 2)

    @anabranch.table_in_out
    def in_polars(batch: pl.DataFrame) -> pl.DataFrame:
        return batch.with_columns(pl.col("n") + 2)

    with anabranch.start(in_pandas, in_polars) as client:
        for name in ["in_pandas", "in_polars"]:
            added = client.call(name, pa.table({"n": [2**53 + 1, None]})).read_all()
            assert added["n"].to_pylist() == [2**53 + 3, None]


def test_each_group_keeps_the_value_that_its_finish_gave():
    @anabranch.aggregate
    class last:
        BUFFER: ClassVar[list[int]] = []

        def update(self, n: int):
            self.n = n

        def merge(self, other):
            self.n = other.n

        def finish(self) -> list[int]:
            self.BUFFER[:] = [self.n]
            return self.BUFFER

    with anabranch.start(last) as client:
        values = client.call("last", pa.table({"n": [5, 6], "g": [0, 1]}), group_by="g").read_all()
    assert values["result"].to_pylist() == [[5], [6]]


def test_check_passes_what_is_sound_and_names_the_run_that_differs():
    class Word(NamedTuple):
        word: str

    @anabranch.row_transform
    def words(text: str) -> Iterator[Word]:
        return map(Word, text.split())

    @anabranch.scalar
    def centred(n: pa.Int64Array) -> pa.Int64Array:
        return [each - n[0].as_py() for each in n.to_pylist()]

    @anabranch.aggregate
    @dataclass
    class forgetful:
        total: int = 0

        def update(self, n: int):
            self.total += n

        def merge(self, other):
            pass

        def finish(self) -> int:
            return self.total

    @anabranch.scalar(max_workers=1)
    class numbered:
        last = 0

        def __call__(self, n: int) -> int:
            self.last = 0 if n == 0 and self.last == 9 else self.last + (n > 0)
            return self.last

    assert check(words, pa.table({"text": ["a b", None, "c"]}))["word"].to_pylist() == ["a", "b", "c"]
    numbers = pa.table({"n": range(10)})
    with pytest.raises(AssertionError, match="on 1 substream, in batches of 1, it gave the row"):
        check(centred, numbers)
    with pytest.raises(AssertionError, match="on 2 substreams, it gave the row"):
        check(forgetful, numbers)
    with pytest.raises(AssertionError, match="on 1 substream, in batches of 1, with restarts"):
        check(numbered, numbers, substreams=[1])
