"""Runs queries on one transport, and counts their verdicts."""

import random
import time
from typing import NamedTuple

from .engine import EngineLostError
from .faults import FAULTS
from .generator import draw, draw_crowd
from .rig import Rig
from .verdicts import ViolationError, judge

# A fault can miss: a query may end before the kill, or have no call that panics.
MOST_TRIES = 20
CROWD_EVERY = 400


class Case(NamedTuple):
    """All that decides a query and its fault, but for timing."""

    seed: int
    transport: str
    mode: str
    number: int

    def __str__(self):
        return "/".join(map(str, self))

    @classmethod
    def parse(cls, text):
        seed, transport, mode, number = text.split("/")
        return cls(int(seed), transport, mode, int(number))

    @property
    def fault(self):
        names = list(FAULTS[self.transport])
        return names[self.number % len(names)] if self.mode == "faulty" else None


def cases(seed, transport, clean, faulty):
    counts = {"clean": clean, "faulty": faulty}
    return [Case(seed, transport, mode, number) for mode in counts for number in range(counts[mode])]


def run(cases, tally):
    """The cases are of one transport, and the clean ones come first."""
    with Rig(cases[0].transport) as rig:
        for case in cases:
            if case.fault and not rig.cutters:
                rig.add_cutters()
            Trial(rig, case).run(tally)


class Trial:
    def __init__(self, rig, case):
        self.rig, self.case = rig, case
        self.rng = random.Random(str(case))
        self.query = self.fault = None

    def run(self, tally):
        try:
            verdict = self.faulty() if self.case.fault else self.clean()
            if exited := [alias for alias, server in self.rig.servers.items() if server.has_exited()]:
                raise ViolationError(f"the server of {exited} exited by itself")
        except (ViolationError, EngineLostError) as violation:
            verdict = "FAILED"
            tally.fail(self.report(violation))
            self.rig.recover()
        transport, mode = self.case.transport, "under a fault" if self.fault else "clean"
        tally.add(verdict, (f"transport, {mode}", transport))
        tally.add(verdict, *((f"kind, {mode}", kind) for kind in self.query.kinds))
        if self.fault:
            tally.add(verdict, ("fault that struck", f"{transport}: {self.fault}"))

    def draw(self):
        case, is_airport = self.case, self.rig.is_airport
        if case.mode == "clean" and case.number % CROWD_EVERY == 0 and not is_airport:
            return draw_crowd(self.rng)
        return draw(self.rng, is_airport, calling="unsteady_" if case.fault == "panic" else "")

    def clean(self):
        rig, self.fault = self.rig, None
        self.query = query = self.draw()
        self.expected = rig.engine.run(query.plain, query.settings)
        if errors := [outcome for outcome in self.expected if isinstance(outcome, str)]:
            raise ViolationError(f"the plain query failed: {errors[0]}")
        for cutter in rig.cutters.values():
            cutter.aim(None)
        start = time.monotonic()
        outcomes = rig.engine.run(query.ours, query.settings)
        self.seconds = time.monotonic() - start
        return judge(rig.transport, query, self.expected, outcomes, under_fault=False)

    def faulty(self):
        """Draws queries until the fault strikes one. Each runs clean first."""
        rig, inject = self.rig, FAULTS[self.case.transport][self.case.fault]
        for _ in range(MOST_TRIES):
            if self.clean() == "error":
                continue
            self.fault = self.case.fault
            attempt = inject(rig, self.query, self.rng, self.seconds)
            # Neither a panic nor a death behind the relay breaks DuckDB's connection.
            is_broken = self.fault != "panic" and (rig.transport, self.fault) != ("stdio", "kill -9")
            if is_broken and self.query.has_literal_call:
                attempt = attempt._replace(is_unguarded=True)
            verdict = judge(rig.transport, self.query, self.expected, *attempt)
            if attempt.has_struck:
                rig.settle()
                return verdict
        self.fault = None
        raise ViolationError(f"the fault `{self.case.fault}` struck none of {MOST_TRIES} queries")

    def report(self, violation):
        case, query = self.case, self.query
        return "\n".join(
            [
                str(violation),
                f"seed {case.seed}, {case.transport}, {query.threads} threads, fault: {self.fault}",
                f"again: --replay {case}",
                f"settings: {'; '.join(query.settings)};",
                f"ours:  {'; '.join(query.ours)};",
                f"plain: {'; '.join(query.plain)};",
            ]
        )
