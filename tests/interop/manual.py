"""Reads the code blocks of a page. As a program, it runs one page's blocks in the working directory.

Each page gets a process of its own, because gRPC reads its environment only once.
"""

import io
import json
import os
import re
import socket
import subprocess
import sys
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import tomllib
from conftest import open_duckdb

ROOT = Path(__file__).parents[2]
PORTS = ["8000", "8815", "8817", "9090"]

# How the commands start that would build or install, and what runs them in place of this file.
RUN_ELSEWHERE = {
    "cargo install --locked --path runtime/server": ".ci/release",
    "cargo test ": ".ci/run",
    "cargo run --example ": ".ci/run",
    "cargo bench": "the benchmarks",
    "cargo run --release --bin commit-cost": "the benchmarks",
}


@dataclass
class Block:
    line: int
    language: str
    tag: str
    code: str

    @property
    def is_marked(self):
        """Whether its first line is a comment that says what else it needs."""
        return re.match(r"(#|--) Needs \S.*\.\n", self.code) is not None


def blocks(page):
    text = (ROOT / page).read_text()
    fences = re.finditer(r"^ *```(\w*) ?(.*)\n((?:.*\n)*?) *```$", text, re.MULTILINE)
    return [Block(text.count("\n", 0, fence.start()) + 1, *fence.groups()) for fence in fences]


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


class Reader:
    """Types the blocks in, as a reader would: in order, and with a server left running."""

    def __init__(self):
        self.ports = dict(zip(PORTS, free_ports(len(PORTS)), strict=True))
        self.server = self.database = None
        self.printed = ""
        self.variables = {"__name__": "__main__"}
        sys.path.append(os.getcwd())
        os.environ["ANABRANCH_FLIGHT"] = self.moved("127.0.0.1:8815")
        os.environ["ANABRANCH_IDLE_TIMEOUT"] = "1"  # So that no worker outlives the test.
        os.environ["PYTHONUNBUFFERED"] = "1"  # So that http.server says at once that it serves.

    def moved(self, code):
        for match in re.finditer(r"://(?:\S+@)?([\w.-]+)|([\w-]+\.[\w.-]+):\d", code):
            host = match[1] or match[2]
            assert host in ["127.0.0.1", "localhost"], f"a block that names {host} needs a mark"
        ports = rf"(:|http\.server )({'|'.join(PORTS)})\b"
        return re.sub(ports, lambda port: f"{port[1]}{self.ports[port[2]]}", code)

    def sh(self, code):
        script = "\n".join(line for line in code.splitlines() if not line.startswith(tuple(RUN_ELSEWHERE)))
        servers = r"^(anabranch serve|python3 -m http\.server)\b"
        script, serves = re.subn(servers, r"exec \g<0>", self.moved(script), flags=re.MULTILINE)
        command = ["bash", "-euo", "pipefail", "-c", script]
        if not serves:
            ran = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            assert ran.returncode == 0, ran.stdout
            self.printed = ran.stdout
            return
        self.stop()
        self.server = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        is_ready = (line == "ready\n" or line.startswith("Serving HTTP") for line in self.server.stdout)
        assert any(is_ready), "the server did not start"

    def output(self, code):
        """The last command must have printed these lines, in this order."""
        printed = iter(self.printed.splitlines())
        assert all(line in printed for line in code.splitlines() if line != "..."), self.printed

    def python(self, code):
        if file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code)
            return
        with redirect_stdout(io.StringIO()) as printed:
            exec(self.moved(code), self.variables)
        if expected := re.findall(r"print\(.*\)  # (.*)", code):
            assert printed.getvalue().splitlines() == expected, printed.getvalue()

    def sql(self, code):
        if "ATTACH" in code:
            self.database = open_duckdb("httpfs", "vgi", "airport")
        for tokens in Path().rglob("tokens"):
            code = code.replace("'TOKEN'", repr(tokens.read_text().split()[1]))
        for statement in self.database.extract_statements(self.moved(code)):
            rows = self.database.execute(statement).fetchall()
            assert rows or statement.type.name != "SELECT", f"no rows from {statement.query}"

    def json(self, code):
        json.loads(code)

    def toml(self, code):
        tomllib.loads(code)

    def stop(self):
        if self.server:
            self.server.kill()
            self.server.communicate()


def run(page, prelude):
    reader = Reader()
    try:
        reader.sh(prelude)
        for block in blocks(page):
            kind = "output" if block.tag == "output" else block.language
            if not block.is_marked and kind not in ["rust", "text"]:
                print(f"{page}:{block.line}", flush=True)
                getattr(reader, kind)(block.code)
    finally:
        reader.stop()


if __name__ == "__main__":
    run(*sys.argv[1:])
