"""Random tables, written by `run` in each format, and read back by it and by readers that are not ours."""

import json
import random
import re
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command import RefusedError, read, run
from pyarrow import csv
from random_tables import any_batches

SEEDS = range(100)


def written(seed, folder, suffix):
    """The table, and its file unless that was refused."""
    batches, source, file = any_batches(random.Random(seed)), folder / "source", folder / f"{seed}.{suffix}"
    with pa.ipc.new_stream(source, batches[0].schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
    try:
        run("echo", source, f"--output={file}")
    except RefusedError as refusal:
        if suffix != "arrow" or "more values than it has keys" not in str(refusal):
            raise AssertionError(f"seed {seed}, {batches[0].schema}") from refusal
        assert not file.exists()
        file = None
    return pa.Table.from_batches(batches), file


def exact(table):
    """In this form NaN equals itself, and -0.0 is not 0.0."""
    return repr(table.to_pylist())


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "arrows"])
def test_binary_formats(tmp_path, suffix):
    theirs = {
        "parquet": lambda file: pq.ParquetFile(file).read(),
        "arrow": lambda file: pa.ipc.open_file(file).read_all(),
        "arrows": lambda file: pa.ipc.open_stream(file).read_all(),
    }
    refused = 0
    for seed in SEEDS:
        table, file = written(seed, tmp_path, suffix)
        refused += file is None
        for reader in [read, theirs[suffix]] if file else []:
            assert exact(reader(file)) == exact(table), (seed, table.schema)
    assert refused < len(SEEDS) / 10


def means(found, value):
    """Whether what was read from text is the value. Text has no types, so a number may come as a string."""
    if value is None or found is None:
        return value is found
    if isinstance(value, list | dict) and isinstance(found, str):
        found = json.loads(found, parse_float=Decimal)
    if isinstance(value, list) and isinstance(found, dict):
        value = dict(value)
    match value:
        case dict():
            return all(means(found.get(key), value.get(key)) for key in {*found, *value})
        case list():
            return len(found) == len(value) and all(map(means, found, value))
        case bool():
            return str(found).lower() == str(value).lower()
        case float():
            return repr(float(found) + 0.0) == repr(value + 0.0)
        case int() | Decimal():
            return Decimal(str(found)) == value
        case str():
            return found == value
        case bytes():
            return found == value.hex()
    if hasattr(value, "total_seconds"):
        sign, seconds = re.fullmatch(r"(-?)P(?:0D|T([\d.]+)S)", found).groups()
        return (
            Decimal(sign + (seconds or "0")) * 1000 == value // pd.Timedelta(milliseconds=1).to_pytimedelta()
        )
    if hasattr(value, "year"):
        return pd.Timestamp(found) == pd.Timestamp(value)
    return type(value).fromisoformat(found) == value


def assert_means(rows, table, seed, is_lossy=lambda _: False):
    assert len(rows) == table.num_rows, seed
    for found, row in zip(rows, table.to_pylist(), strict=True):
        for name, value in row.items():
            assert is_lossy(value) or means(found[name], value), (seed, table.schema, found[name], value)


def as_text(table):
    """The flags that keep what a reader of text could take for another type."""

    def is_text(type):
        type = (
            getattr(type, "value_type", type)
            if not pa.types.is_nested(type) or "run_end" in str(type)
            else type
        )
        return pa.types.is_nested(type) or re.search("string|binary", str(type))

    return [f"--type={field.name}=text" for field in table.schema if is_text(field.type)]


@pytest.mark.parametrize(("suffix", "delimiter"), [("csv", ","), ("tsv", "\t")])
def test_delimited(tmp_path, suffix, delimiter):
    for seed in SEEDS:
        table, file = written(seed, tmp_path, suffix)

        def is_lossy(value, is_one_column=table.num_columns == 1):
            return is_one_column and value in (None, "", b"")

        ours = read(file, "--keep-empty", "--skip-footer=0", *as_text(table))
        assert_means(ours.to_pylist(), table, seed, is_lossy)
        options = csv.ConvertOptions(
            column_types=dict.fromkeys(table.column_names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )
        theirs = csv.read_csv(
            file, None, csv.ParseOptions(delimiter=delimiter, newlines_in_values=True), options
        )
        assert_means(theirs.to_pylist(), table, seed, is_lossy)


def test_ndjson(tmp_path):
    for seed in SEEDS:
        table, file = written(seed, tmp_path, "ndjson")
        lines = file.read_text().split("\n")[:-1]
        assert_means([json.loads(line, parse_float=Decimal) for line in lines], table, seed)
        if lines:
            assert_means(read(file, *as_text(table)).to_pylist(), table, seed)
