"""The stored tables that queries start from. Each has the numbers from 0 in its column `n`."""

import pyarrow as pa
import pyarrow.parquet as pq

# Each size, with how often it is drawn. A chunk has 2,048 rows, and a thread takes a row group of 122,880.
SIZES = {0: 30, 1: 40, 7: 200, 60: 300, 300: 200, 2047: 25, 2048: 35, 2049: 35, 4096: 30, 6000: 20}
SIZES |= {18_000: 8, 250_000: 3}
CREATE = "; ".join(f"CREATE TABLE t{size} AS FROM range({size}) t(n)" for size in SIZES)


def write_files(directory):
    """The same tables as Parquet files, of several row groups each."""
    for size in SIZES:
        table = pa.table({"n": pa.array(range(size), pa.int64())})
        pq.write_table(table, directory / f"t{size}.parquet", row_group_size=size // 5 + 1)
