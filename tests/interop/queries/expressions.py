"""Random values, conditions and aggregates over a row of `k BIGINT, v BIGINT, s VARCHAR`.

The built-ins are in the catalog `a`, and the functions of `conformance-worker` in `x`.
"""

from .sql import either


def number(sql):
    """Any value as a small BIGINT, so that no sum of such values overflows."""
    return f"(hash({sql}) % 1000003)::BIGINT"


def bounded(sql):
    return f"({sql} % 1000003)::BIGINT"


class Expressions:
    def __init__(self, rng, is_airport, has_parameter):
        self.rng = rng
        self.is_airport = is_airport
        self.has_parameter = has_parameter

    def pick(self, *options):
        return self.rng.choice(options)

    def chance(self, probability):
        return self.rng.random() < probability

    def constant(self):
        if self.has_parameter and self.chance(0.5):
            return "$1::BIGINT"
        return f"{self.pick(0, 1, 2, 3, 5, 40, 2047, 2048, 5000, -1)}::BIGINT"

    def integer(self, depth=2):
        if depth == 0 or self.chance(0.35):
            return self.pick("k", "k", "v", "v", "v", self.constant())
        left, right = self.integer(depth - 1), self.integer(depth - 1)
        options = [either(f"x.unsteady_minus({left}, {right})", f"({left} - {right})")] * 4
        options += [f"({left} % 5)", f"nullif({left}, {right})"]
        options += [f"CASE WHEN {self.condition(depth - 1)} THEN {left} ELSE {right} END"]
        if not self.is_airport:
            options += [either(f"x.double({left})", f"(2 * {left})")]
            options += [either(f"x.null_handling({left})", f"coalesce({left}, -5000)")]
        return self.pick(*options)

    def text(self):
        inner = self.pick("s", "s", "s", f"({self.integer(1)})::VARCHAR")
        digest = either(f"a.sha256({inner})", f"sha256({inner})")
        return self.pick(inner, inner, digest, either(f"x.upper_case({inner})", f"upper({inner})"))

    def condition(self, depth=2):
        """Most are of the forms that DuckDB pushes into a scan."""
        column, comparison = self.pick("k", "v"), self.pick("=", "<>", "<>", "<", "<=", ">", ">=", ">=")
        if depth and self.chance(0.3):
            left, right = self.condition(depth - 1), self.condition(depth - 1)
            return self.pick(f"({left} AND {right})", f"({left} OR {right})", f"(NOT {left})")
        if depth and self.chance(0.3):
            return f"({self.integer(depth)} {comparison} {self.integer(0)})"
        return self.pick(
            *[f"({column} {comparison} {self.constant()})"] * 3,
            f"({column} BETWEEN 1 AND {self.constant()})",
            f"({column} {self.pick('IN', 'NOT IN')} (1, 4, 6, {self.constant()}))",
            f"({self.pick(column, 's')} IS {self.pick('', 'NOT ', 'NOT ')}NULL)",
            f"({column} IS DISTINCT FROM {self.constant()})",
            f"(s {comparison} '1')",
            f"(s {self.pick('LIKE', 'NOT LIKE')} '{self.pick('1%', '%1', '%é%')}')",
        )

    def aggregate(self, ordered=False, over="", may_be_distinct=True):
        """A BIGINT from an aggregate. `ordered` puts an ORDER BY inside it, and `over` makes it a window."""
        distinct = "DISTINCT " * (may_be_distinct and self.chance(0.2))
        value = self.pick("v", "v", "k", "1::BIGINT", self.integer(1))
        where = f" FILTER ({self.condition(1)})" * self.chance(0.25)
        # DuckDB finds a window function only if its schema is named too.
        a, x = ("a.main", "x.main") if over else ("a", "x")
        direction = self.pick("", " DESC", " DESC NULLS FIRST")

        def call(with_functions, without, argument):
            keys = self.pick(f"v{direction}, s", f"s{direction}", "-v, k, s")
            order = f" ORDER BY {argument + direction if distinct else keys}" * ordered
            inside = f"({distinct}{argument}{order}){where}{over}"
            return either(with_functions + inside, without + inside)

        if self.is_airport:
            return bounded(call("sum", "sum", value))
        if ordered and self.chance(0.6):
            return number(call(f"{x}.unsteady_concat", "string_agg", "s"))
        if self.chance(0.15):
            # So few distinct values are counted exactly.
            few = f"{value} % 20){where}{over}"
            return either(f"{a}.approx_distinct({few}", f"count(DISTINCT {few}")
        # In a window's frame, DuckDB never updates an aggregate that has no argument, whatever serves it.
        if self.chance(0.1) and not over:
            return either(f"x.vgi_count(){where}", f"count(*){where}")
        return bounded(call(f"{x}.{self.pick('unsteady_sum', 'unsteady_sum', 'vgi_sum')}", "sum", value))
