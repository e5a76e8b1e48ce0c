"""Leaves executions whose states release 0.1.0 computed wrongly. ANABRANCH_BINARY must name a build of it."""

import gzip
import json
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

HERE = Path(__file__).absolute().parent
sys.path.append(str(HERE.parents[1] / "interop"))

from conftest import Server  # noqa: E402
from protocol import Execution  # noqa: E402
from recording import FOREVER  # noqa: E402
from test_formats import EARLY  # noqa: E402

with tempfile.TemporaryDirectory() as home:
    store, ids = Path(home) / "state.db", {}
    server = Server(store, "--execution-lease", FOREVER)
    with server.connect() as client:
        for name, (function, table) in EARLY.items():
            execution = Execution.open(client, function)
            execution.commit(0, table)
            ids[name] = execution.id
    server.process.terminate()
    assert server.process.wait() == 0
    with closing(sqlite3.connect(store)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    (HERE / "store.sqlite.gz").write_bytes(gzip.compress(store.read_bytes(), mtime=0))
    (HERE / "executions.json").write_text(json.dumps(ids, indent=1) + "\n")
