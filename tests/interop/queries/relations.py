"""Random relations. Each has the columns `k BIGINT, v BIGINT, s VARCHAR`, so that they nest freely.

Each is one multiset of rows, whatever the plan: a limit or a window sorts by every column.
"""

from dataclasses import dataclass, replace
from itertools import count

from .expressions import Expressions, bounded, number
from .sql import either
from .tables import SIZES

# A relation that could grow past this is made smaller first.
MOST_ROWS = 20_000
TEXTS = "['1', '', NULL, 'é1', 'longer than a string that is inlined', '10']"


@dataclass(frozen=True)
class Relation:
    sql: str
    most_rows: int
    # Whether it holds a union or a join, which DuckDB may run as several pipelines.
    has_parts: bool = False

    def __str__(self):
        return f"({self.sql})"

    def then(self, sql, most_rows=None):
        return replace(self, sql=sql, most_rows=self.most_rows if most_rows is None else most_rows)


class Relations(Expressions):
    def __init__(self, *args):
        super().__init__(*args)
        self.names = (f"r{n}" for n in count())
        # What the query has that may explain an error.
        self.shapes = set()

    def relation(self, depth):
        relation = self.source()
        for remaining in reversed(range(depth)):
            relation = self.step(relation, remaining)
        return relation

    def step(self, source, depth):
        """Puts one more operator on a relation. Any other input that it needs is at most `depth` deep."""
        if self.chance(0.7):
            return self.unary(source)
        if self.chance(0.25):
            return self.pick(self.shared, self.shared, self.recursive)(source)
        return self.binary(source, self.relation(self.rng.randint(0, depth)))

    def unary(self, source):
        operators = [self.project, self.filter, self.limit, self.summary, self.passed, self.passed]
        if not self.is_airport:
            operators += [self.lateral, self.lateral, self.grouped, self.grouped, self.window]
        return self.pick(*operators)(source)

    def binary(self, left, right):
        return self.pick(self.join, self.join, self.set_operation, self.subquery)(left, right)

    # Sources

    def source(self):
        [size] = self.rng.choices(list(SIZES), SIZES.values())
        batch = self.pick(*[rows for rows in (1, 5, 100, 2047, 2048, 2049, 50_000) if size <= 30 * rows])
        keys = self.pick(1, 3, 3, 50, size // 3 + 1, size + 1)
        if self.chance(0.25):
            piece = size // self.pick(1, 2, 9) + 1
            columns = f"if(n % 11 = 3, NULL, n % {keys}) k, n v, if(n % 7 = 2, NULL, n % 13)::VARCHAR s"
            scan = f"FROM x.unsteady_rows({size}, {keys}, {piece}, {batch})"
            return Relation(either(scan, f"SELECT {columns} FROM t{size}"), size)
        scans = [f"a.sequence({size}, batch_size := {batch})", f"a.read_parquet('t{size}.parquet')"]
        if not self.is_airport:
            scans += [f"a.explode({size}, page_size := {batch}) t(n)"]
        numbers = self.pick(
            f"t{size}", f"t{size}", f"range({size}) t(n)", either(self.pick(*scans), f"t{size}")
        )
        if self.chance(0.1):
            # All full chunks are then equal.
            return Relation(f"SELECT 1::BIGINT k, 2::BIGINT v, 'same' s FROM {numbers}", size)
        k = self.pick("n", f"n % {keys}", f"nullif(n % {keys}, 1)", number(f"n % {keys}"), f"n // {keys}")
        v = self.pick("n", "n", "n", "n % 10 - 3", "if(n % 4 = 0, NULL, n)", "if(n < 2048, NULL, n)")
        s = self.pick("n::VARCHAR", f"{TEXTS}[n % 6 + 1]", f"{TEXTS}[n % 6 + 1]", "NULL::VARCHAR")
        return Relation(f"SELECT {k} k, {v} v, {s} s FROM {numbers}", size)

    # Operators on one relation

    def project(self, source):
        k = self.pick("k", "k", bounded(self.integer()))
        return source.then(f"SELECT {k} k, {bounded(self.integer())} v, {self.text()} s FROM {source}")

    def filter(self, source):
        return source.then(f"FROM {source} WHERE {self.condition()}")

    def limit(self, source, rows=None):
        rows = rows or self.pick(0, 1, 3, 50, 2048, 3000)
        if self.chance(0.25):
            # Which rows pass is open, but not how many.
            unordered = f"(FROM {source} LIMIT {rows})"
            return source.then(f"SELECT count(*) k, count(*) v, 'rows' s FROM {unordered}", 1)
        order = ", ".join(c + self.pick("", " DESC", " NULLS FIRST") for c in self.rng.sample("kvs", 3))
        offset = self.pick("", "", " OFFSET 2")
        # DuckDB's own Top-N can crash when it is to keep no rows.
        tail = f"ORDER BY {order} LIMIT {rows}{offset}" if rows else "LIMIT 0"
        return source.then(f"FROM {source} {tail}", min(rows, source.most_rows))

    def at_most(self, rows, source):
        return source if source.most_rows <= rows else self.limit(source, rows)

    def table_call(self, function, source, *arguments, **named):
        """A call with a table. Airport wants every argument by position, and the table last."""
        if source.has_parts:
            self.shapes.add("table in parts")
        if self.is_airport:
            arguments = [*arguments, *named.values(), source]
        else:
            arguments = [*arguments, source, *(f'"{name}" := {value}' for name, value in named.items())]
        return f"{function}({', '.join(map(str, arguments))})"

    def passed(self, source):
        """Through a table-in-out or buffering function that gives its input back."""
        held = self.pick(0, 1, 100, 2048, 5000)
        function, *arguments = self.pick(
            ["a.echo"],
            ["x.unsteady_echo"],
            ["x.echo_buffering"],
            *[["x.unsteady_hold", held], ["x.unsteady_buffer", held]] * 2,
        )
        return source.then(either(f"FROM {self.table_call(function, source, *arguments)}", source.sql))

    def summary(self, source):
        """A built-in that answers at the end. DuckDB does not start one for an input of no rows."""
        return self.pick(self.totals, self.totals, self.profile, self.sessions)(source)

    def totals(self, source):
        # `partial_sum` gives a row for each substream.
        call = self.table_call(self.pick("a.sum_columns", "a.partial_sum"), source)
        sums = f"{bounded('coalesce(sum(k), 0)')} k, {bounded('coalesce(sum(v), 0)')} v, 'sums' s"
        having = "" if self.is_airport else " HAVING count(*) > 0"
        return source.then(f"SELECT {sums} FROM {either(call, str(source))}{having}", 1)

    def profile(self, source):
        profiled = f"""SELECT "rows" k, nulls v, max s FROM {self.table_call("a.profile", source)}"""
        counted = f"SELECT count(*) k, count(*) - count(v) v, max(v)::VARCHAR s FROM {source}"
        # Airport does start it for no rows, unless DuckDB's planner can tell that there are none.
        sql = either(f"""{profiled} WHERE "column" = 'v' AND "rows" > 0""", f"{counted} HAVING count(*) > 0")
        return source.then(f"SELECT k::BIGINT k, v::BIGINT v, s FROM ({sql})", 1)

    def sessions(self, source):
        gap = self.pick(1, 3, 100)
        call = self.table_call("a.sessionize", source, key="'k'", time="'v'", gap_seconds=gap)
        by_key = "OVER (PARTITION BY k ORDER BY v)"
        starts = f"SELECT k, v, (v - lag(v) {by_key} > {gap}) IS TRUE AS starts FROM {source} WHERE v NOTNULL"
        numbered = f"SELECT k, v, sum(starts::INTEGER) {by_key} AS session FROM ({starts})"
        sessions = f"(SELECT k, min(v), max(v), count(*) FROM ({numbered}) GROUP BY k, session)"
        table = f"{either(call, sessions)} t(k, v, until, events)"
        return source.then(f"SELECT k, v, until || ':' || events s FROM {table}")

    def lateral(self, source):
        # With a large input, the rows that a remainder of 2 adds are enough.
        most = 2 if source.most_rows > MOST_ROWS else self.pick(2, 4, 4, 9)
        n = f"t.{self.pick('k', 'v')} % {most}"
        page = self.pick(
            *[rows for rows in (1, 7, 500, 2048, 5000) if source.most_rows <= 20 * rows] or [2048]
        )
        function = self.pick("a.explode", "x.unsteady_explode", "x.unsteady_explode", "x.blended_paged")
        if source.most_rows <= 300 and self.chance(0.2):
            function = "x.blended_sliced"
        call = either(f"{function}({n}, page_size := {page})", f"(SELECT unnest(range({n})) i)")
        join = self.pick(f", {call} e", f", {call} e WHERE i <> 1", f" LEFT JOIN LATERAL {call} e ON true")
        columns = self.pick("k, v + i v, s", "i k, v, s", "k, v, s")
        return source.then(f"SELECT {columns} FROM {source} t{join}", source.most_rows * (most - 1))

    def grouped(self, source):
        ordered = self.chance(0.35)
        key = self.pick("k", "k", "k", "k % 3", "v % 50")
        sets = self.pick(
            *["g"] * 5, "g, h", "ROLLUP (g, h)", "CUBE (g, h)", "GROUPING SETS ((g), (h), ())", "()"
        )
        # An ORDER BY inside an aggregate costs calls for each group.
        if ordered and not self.chance(0.02 if source.most_rows <= 6000 else 0):
            key = f"{key} % 4"
        first, second = self.aggregate(ordered), self.aggregate(ordered and self.chance(0.5))
        v, s = (
            first,
            self.pick("'one'", first, second, f"concat({second}, ':', {self.aggregate()}, ':', {first})"),
        )
        k = "0::BIGINT" if sets == "()" else "g"
        having = f" HAVING {self.aggregate()} <> 1" * self.chance(0.1)
        keyed = f"(SELECT *, {key} g, v % 2 h FROM {source})"
        sql = f"SELECT {k} AS c1, {v} AS c2, ({s})::VARCHAR AS c3 FROM {keyed} GROUP BY {sets}{having}"
        most_rows = 1 if sets == "()" else source.most_rows if sets == "g" else 2 * source.most_rows + 4
        return source.then(f"FROM ({sql}) t(k, v, s)", most_rows)

    def crowd(self):
        """Thousands of groups of an ordered aggregate, which DuckDB's threads fill and destroy one by one."""
        size = self.pick(4096, 6000)
        source = f"(SELECT {number(f'n % {size // 3}')} k, n v, n::VARCHAR s FROM t{size})"
        value = self.aggregate(ordered=True)
        return Relation(f"SELECT k, {value} AS v, 'crowd' s FROM {source} GROUP BY k", size)

    def window(self, source):
        ordered = self.chance(0.15)
        # An ORDER BY or a DISTINCT inside a window's aggregate costs calls for each row.
        source = self.at_most(60 if ordered else 6000, source)
        partition = self.pick("", "PARTITION BY k % 3 ", "PARTITION BY k " * (source.most_rows <= 300))
        frame = self.pick(
            "",
            "ORDER BY v",
            "ORDER BY v, k, s ROWS UNBOUNDED PRECEDING",
            "ORDER BY v, k, s ROWS BETWEEN 2 PRECEDING AND 40 FOLLOWING",
            "ORDER BY v DESC, k, s ROWS BETWEEN 3 FOLLOWING AND 5 FOLLOWING",
            "ORDER BY s, v, k ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING EXCLUDE CURRENT ROW",
            "ORDER BY v RANGE BETWEEN 3 PRECEDING AND CURRENT ROW",
            "ORDER BY k GROUPS BETWEEN 1 PRECEDING AND 1 FOLLOWING EXCLUDE TIES",
        )
        value = self.aggregate(ordered, f" OVER ({partition}{frame})", source.most_rows <= 60)
        return source.then(f"FROM (SELECT k, {value}, s FROM {source}) t(k, v, s)")

    # Operators on two relations

    def join(self, left, right):
        kind = self.pick("", "", "", "LEFT ", "RIGHT ", "FULL ", "SEMI ", "ANTI ")
        on = self.pick("l.k = r.k", "l.v = r.k", "l.k IS NOT DISTINCT FROM r.k", "l.k = r.k AND l.v >= r.v")
        if self.chance(0.1):
            on = either("x.unsteady_minus(l.v, 1)", "l.v - 1") + " = r.k"
        most_rows = (left.most_rows + 1) * (right.most_rows + 1)
        if most_rows > MOST_ROWS:
            right = right.then(f"SELECT k, min(v) v, max(s) s FROM {right} GROUP BY k")
            most_rows = left.most_rows + right.most_rows * (kind in ("RIGHT ", "FULL "))
        columns = "coalesce(l.k, r.k) k, coalesce(l.v, 7) - coalesce(r.v, 0) v, coalesce(r.s, l.s) s"
        if kind in ("SEMI ", "ANTI "):
            columns, most_rows = "l.*", left.most_rows
        return Relation(f"SELECT {columns} FROM {left} l {kind}JOIN {right} r ON {on}", most_rows, True)

    def set_operation(self, left, right):
        operation = self.pick(*["UNION ALL"] * 5, "UNION", "EXCEPT ALL", "INTERSECT")
        return Relation(f"{left} {operation} {right}", left.most_rows + right.most_rows, True)

    def subquery(self, outer, inner):
        # A correlated table argument can invalidate DuckDB's database, so no table here mentions `o`.
        matching = f"FROM {inner} i WHERE i.k = o.k"
        forms = [
            f"FROM {outer} WHERE {self.pick('k', 'v')} {self.pick('IN', 'NOT IN')} (SELECT k FROM {inner})",
            f"FROM {outer} WHERE v <= (SELECT {self.aggregate()} FROM {inner})",
            f"FROM {outer} o WHERE {self.pick('', 'NOT ')}EXISTS ({matching})",
            f"SELECT k, (SELECT {self.aggregate()} + 0 * min(i.v) {matching}) v, s FROM {outer} o",
        ]
        # DuckDB takes all of a recursive CTE within a correlated subquery to be correlated.
        sql = self.pick(*forms[: 2 if "RECURSIVE" in inner.sql else 4])
        return Relation(sql, outer.most_rows, True)

    # Common table expressions

    def shared(self, source):
        name, how = next(self.names), self.pick("", "MATERIALIZED ", "NOT MATERIALIZED ")
        named = source.then(f"FROM {name}")
        body = self.binary(self.unary(named), named) if self.chance(0.7) else self.unary(named)
        return body.then(f"WITH {name} AS {how}{source} FROM {body}")

    def recursive(self, source):
        """Each round runs the same operator again, on the rows of the round before."""
        name, source = next(self.names), self.at_most(2049, source)
        step = self.unary(source.then(f"SELECT k, v, s FROM {name}"))
        last = f"(SELECT max(round) FROM {name})"
        rounds = (
            f"SELECT *, 0 round FROM {source} UNION ALL SELECT *, {last} + 1 FROM {step} WHERE {last} < 2"
        )
        growth = step.most_rows // max(source.most_rows, 1) + 1
        most_rows = source.most_rows + step.most_rows * (1 + growth)
        return Relation(f"WITH RECURSIVE {name} AS ({rounds}) SELECT k, v, s FROM {name}", most_rows, True)
