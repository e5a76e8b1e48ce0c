"""The faults. Each runs a query, and tries to strike it.

The query has just run without a fault, which shows how long it takes and how much it sends.
"""

from functools import partial
from typing import NamedTuple


class Attempt(NamedTuple):
    outcomes: list
    has_struck: bool
    # Whether it struck where no server can keep DuckDB from taking it for the end of the data.
    is_unguarded: bool = False


def panic(rig, query, rng, _seconds):
    def plan(odds):
        return rig.engine.rows(f"SELECT x.plan_panics({rng.getrandbits(31)}, {odds})")[0][0].as_py()

    before = plan(rng.choice([2, 3, 5]))
    outcomes = rig.engine.run(query.ours, query.settings)
    return Attempt(outcomes, plan(0) > before)


def cut(place, rig, query, rng, _seconds, reset):
    cutters = list(rig.cutters.values())
    places = [(cutter, cutter.passed[place]) for cutter in cutters if cutter.passed[place]]
    if not places:
        return Attempt([], has_struck=False)
    cutter, count = rng.choice(places)
    cutter.aim(place, rng.randrange(count), reset)
    outcomes = rig.engine.run(query.ours, query.settings)
    attempt = Attempt(outcomes, cutter.has_struck, cutter.is_unguarded)
    cutter.aim(None)
    return attempt


def kill_server(rig, query, rng, seconds):
    """The restart comes at once, so that a client which repeats a request can reach the new process."""
    alias, _ = rng.choice(query.calls)
    rig.engine.send(query.ours, query.settings)
    is_running = not rig.engine.is_done(rng.uniform(0, seconds))
    if is_running:
        rig.servers[alias].restart()
    return Attempt(rig.engine.receive(), is_running)


def kill_relays(rig, query, rng, seconds):
    rig.engine.send(query.ours, query.settings)
    has_struck = not rig.engine.is_done(rng.uniform(0, seconds)) and rig.kill_relays()
    return Attempt(rig.engine.receive(), has_struck)


PLACES = {
    "in a request": "request byte",
    "in a reply": "reply byte",
    "between messages": "message",
    "for a lost reply": "reply",
}
CLOSES = {f"close {name}": partial(cut, place, reset=False) for name, place in PLACES.items()}
RESETS = {f"reset {name}": partial(cut, place, reset=True) for name, place in PLACES.items()}
EVERYWHERE = {"panic": panic, "kill -9": kill_server}

# A Unix socket cannot be reset.
FAULTS = {
    "stdio": EVERYWHERE | {"kill -9 of the relays": kill_relays},
    "launch": EVERYWHERE,
    "unix": EVERYWHERE | CLOSES,
    "tcp": EVERYWHERE | CLOSES | RESETS,
    "http": EVERYWHERE | CLOSES | RESETS,
    "airport": EVERYWHERE | CLOSES | RESETS,
}
