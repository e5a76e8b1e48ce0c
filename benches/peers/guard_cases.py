"""What the guards for DuckDB cost: queries on one thread, beside a build of release 0.1.0, which has none."""

from collections.abc import Iterator
from functools import partial

import servers
from duckdb_cases import LISTENERS, SETTINGS, Query, database
from measure import Case

ECHO = Query("echo", "(FROM numbers)", 2_000_000)
SEQUENCE = Query("sequence", "{rows}", 4_000_000)
SUM = Query("sum_columns", "(FROM numbers)", 2_000_000, stateful=True)
# Its count is exact for so few values.
DISTINCT = Query("approx_distinct", "n % 10", 2_000_000, is_aggregate=True)
QUERIES = {"socket": [ECHO, SEQUENCE, DISTINCT], "HTTP": [SUM, DISTINCT], "Airport": [ECHO, SUM]}


def cases(quick: bool, unguarded: str) -> Iterator[Case]:
    for transport, queries in QUERIES.items():
        listener = LISTENERS.get(transport, "flight")
        settings = "" if transport == "Airport" else SETTINGS[", cache off"]
        for query in queries:
            rows = 10_000 if quick else query.rows // (5 if transport == "HTTP" else 1)
            side = partial(database, catalog="anabranch", query=query._replace(rows=rows), settings=settings)
            yield Case(
                name=f"DuckDB {query.function}, {transport}",
                unit="million rows/s",
                amount=rows / 1e6,
                ours=partial(side, partial(servers.anabranch, listener)),
                baseline="no guards",
                theirs=partial(
                    side, partial(servers.anabranch, listener, "--vgi-http-unsequenced", binary=unguarded)
                ),
            )
