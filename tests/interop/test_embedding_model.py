"""The example that embeds text, with the real model, from DuckDB."""

import re
import sys
from pathlib import Path

import pyarrow as pa
import pytest

EXAMPLE = Path(__file__).parents[2] / "python/examples/embed.py"
NOTES = [
    "The cat sleeps on the sofa.",
    "Interest rates rose again in March.",
    "Boil the pasta for nine minutes.",
]


def test_sql_finds_the_nearest_text_and_each_worker_loads_the_model_once(
    start_vgi, duckdb, tmp_path, monkeypatch
):
    for name in ["HF_HUB_DISABLE_TELEMETRY", "ORT_DISABLE_TELEMETRY"]:
        monkeypatch.setenv(name, "1")
    with (tmp_path / "log").open("w") as log:
        flags = [f"--python={EXAMPLE}", f"--python-interpreter={sys.executable}", "--python-workers=2"]
        start_vgi(*flags, stderr=log).attach(duckdb)
    duckdb.execute(
        "CREATE TABLE notes AS SELECT text, a.embed(text) AS vector FROM ("
        "SELECT unnest(?) AS text UNION ALL SELECT 'Order ' || n FROM range(600) t(n) UNION ALL SELECT NULL)",
        [NOTES],
    )
    nearest = "SELECT text FROM notes ORDER BY array_inner_product(vector, a.embed(?)) DESC LIMIT 1"
    for question, note in zip(
        ["a napping kitten", "central bank policy", "cooking spaghetti"], NOTES, strict=True
    ):
        assert duckdb.execute(nearest, [question]).fetchall() == [(note,)]
    assert duckdb.sql("SELECT text FROM notes WHERE vector IS NULL").fetchall() == [(None,)]

    workers = re.findall(r"loading Xenova.* worker=(\d+)", (tmp_path / "log").read_text())
    assert len(workers) == len(set(workers)) in (1, 2)

    # Alone, in this process, and with no padding.
    monkeypatch.syspath_prepend(EXAMPLE.parent)
    import embed

    [alone] = embed.embed()(pa.array(NOTES[:1]))
    [(served,)] = duckdb.execute("SELECT vector FROM notes WHERE text = ?", NOTES[:1]).fetchall()
    assert served == pytest.approx(alone.tolist(), abs=1e-5)
