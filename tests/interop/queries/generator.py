"""Random queries: a relation, the statements that read it, and DuckDB's settings."""

import re
from dataclasses import dataclass

from .relations import Relations
from .sql import ours, plain

KINDS = {
    "scalar": "unsteady_minus double null_handling sha256 upper_case",
    "table": "unsteady_rows sequence read_parquet",
    "row transform": "unsteady_explode explode blended_paged blended_sliced",
    "table-in-out": "unsteady_echo echo",
    "table-in-out, finalized": "unsteady_hold partial_sum",
    "buffering": "unsteady_buffer echo_buffering sum_columns profile sessionize",
    "aggregate": "unsteady_sum unsteady_concat vgi_sum vgi_count approx_distinct",
}
KIND_OF = {function: kind for kind, functions in KINDS.items() for function in functions.split()}
CALL = re.compile(r"\b([ax])\.(?:main\.)?(\w+)\(")
LITERAL_CALL = re.compile(r"explode\(\d+,")
VGI_SWITCHES = ["vgi_exchange_input_dedup", "vgi_result_cache"]


@dataclass
class Query:
    threads: int
    settings: list
    # Each statement gives rows, and they run in this order on one connection.
    ours: list
    plain: list
    shapes: set

    @property
    def calls(self):
        """The catalog and the name of each function that it calls."""
        return sorted(set(CALL.findall(" ".join(self.ours))))

    @property
    def has_literal_call(self):
        """Whether it gives a row transform only literals. DuckDB then ignores a broken connection."""
        return LITERAL_CALL.search(" ".join(self.ours)) is not None

    @property
    def kinds(self):
        return {KIND_OF[function] for _, function in self.calls}


def draw(rng, is_airport, calling=""):
    """A query that calls a function whose name starts with `calling`."""
    while True:
        query = any_query(rng, is_airport)
        if any(function.startswith(calling) for _, function in query.calls):
            return query


def draw_crowd(rng):
    """A query that `draw` seldom gives, because it is slow: see `Relations.crowd`."""
    while "ORDER BY" not in (sql := Relations(rng, False, False).crowd().sql):
        pass
    threads = rng.choice([2, 2, 3, 4])
    sql = stored(sql)
    return Query(threads, [f"SET threads = {threads}"], [ours(sql)], [plain(sql)], set())


def stored(sql):
    """DuckDB fills a table on all its threads, whereas it may stream a result from one."""
    return f"CREATE TEMP TABLE result AS {sql}; FROM result"


def any_query(rng, is_airport):
    form = rng.choice(["select"] * 11 + ["stored"] * 3 + ["prepared", "prepared with a parameter"])
    relations = Relations(rng, is_airport, form == "prepared with a parameter")
    relation = relations.relation(rng.choice([1, 1, 1, 1, 2, 2, 2, 3, 4]))
    columns = rng.choice(["*"] * 6 + ["v", "s, k", "count(*)", "DISTINCT k"])
    sql = f"SELECT {columns} FROM {relation}"
    if form == "select":
        statements = [sql]
    elif form == "stored":
        statements = [stored(sql)]
    else:
        executions = [f"EXECUTE q({n})" if "$1" in sql else "EXECUTE q" for n in (3, 2048, 3)]
        statements = [f"PREPARE q AS {sql}; {executions[0]}", *executions[1:]]

    threads = rng.randint(1, 8)
    settings = [f"SET threads = {threads}", f"SET preserve_insertion_order = {rng.random() < 0.7}"]
    if not is_airport:
        settings += [f"SET {switch} = {rng.random() < 0.7}" for switch in VGI_SWITCHES]
    return Query(threads, settings, [*map(ours, statements)], [*map(plain, statements)], relations.shapes)
