"""Fetches a file of URLs under a job, from Python or from DuckDB, for a test to stop and run again."""

import sys

import pyarrow as pa
import pyarrow.parquet as pq


def from_python(location, table):
    import anabranch

    return (
        anabranch.connect(location).call("http_fetch", table, inputs="url", keep=True, job="users").read_all()
    )


def from_duckdb(location, table):
    from conftest import open_duckdb

    database = open_duckdb("vgi")
    database.execute(
        f"ATTACH 'anabranch' AS a (TYPE vgi, LOCATION '{location}'); SET anabranch_job = 'users'"
    )
    database.register("users", table)
    return database.execute("FROM users, a.http_fetch(url)").to_arrow_table()


if __name__ == "__main__":
    client, location, source, output = sys.argv[1:]
    table = pa.ipc.open_stream(source).read_all()
    pq.write_table({"python": from_python, "duckdb": from_duckdb}[client](location, table), output)
