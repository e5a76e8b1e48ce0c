"""`anabranch run`, as a user types it."""

import subprocess

import pyarrow as pa
from conftest import BINARY


class RefusedError(Exception):
    """The command exited with 1. The text is its stderr."""


def run(*arguments, **options):
    """Its stdout."""
    done = subprocess.run([BINARY, "run", *map(str, arguments)], capture_output=True, **options)
    if done.returncode == 1:
        raise RefusedError(done.stderr.decode())
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def read(*arguments, function="echo", **options):
    return pa.ipc.open_stream(run(function, *arguments, "--format=arrow", **options)).read_all()


def scan(path, *arguments, **options):
    """`read_parquet`, with the file's folder as the data directory."""
    flags = [f"--data-dir={path.parent}", f"--arg=path={path.name}", *arguments]
    return read(*flags, function="read_parquet", **options)
