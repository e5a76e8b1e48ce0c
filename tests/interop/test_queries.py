"""A short run of the query harness in `queries`, which compares DuckDB's results with those of plain SQL."""

import random
from pathlib import Path

import pyarrow as pa
import pytest
from queries import kills, trials
from queries.faults import FAULTS
from queries.generator import KINDS, draw
from queries.rig import TRANSPORTS
from queries.tally import Tally
from queries.verdicts import NAMED_ERRORS, ViolationError, judge

SEED = 1
CLEAN = 100


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_query_gives_the_right_rows_or_an_error(transport):
    tally, faults = Tally(), FAULTS[transport]
    trials.run(trials.cases(SEED, transport, CLEAN, 3 * len(faults)), tally)
    print(tally)
    assert tally.failures == []
    for kind in KINDS.keys() - ({"row transform", "aggregate"} if transport == "airport" else set()):
        assert tally.counts["kind, clean", kind]["right"] > 0, kind
    for fault in faults:
        assert tally.counts["fault that struck", f"{transport}: {fault}"].total() == 3, fault
    assert tally.counts["fault that struck", f"{transport}: panic"]["right"] > 0, "no restart succeeded"


@pytest.mark.parametrize("target", kills.TARGETS)
def test_a_kill_in_a_long_stream_is_an_error(target):
    tally, each_once = Tally(), len(list(kills.streams()))
    kills.run(SEED, target, each_once, tally)
    assert tally.failures == []
    assert tally.counts["kills by target", target] == {"error": each_once}


@pytest.mark.parametrize("error", NAMED_ERRORS, ids=lambda error: error.text)
def test_the_docs_name_each_error_of_a_clean_run(error):
    assert error.text in " ".join((Path(__file__).parents[2] / error.page).read_text().split())


def rows(*values):
    return pa.table({"v": pa.array(values, pa.int64())})


@pytest.mark.parametrize(
    ("outcome", "under_fault"),
    [
        (rows(1, None), True),
        (rows(1, 1, None, None), True),
        (rows(1, 1, 0), True),
        ("INTERNAL Error: an assertion failed", True),
        ("IO Error: the connection closed", False),
        (NAMED_ERRORS[0].text, False),
    ],
)
def test_a_violation_is_noticed(outcome, under_fault):
    query, expected = draw(random.Random(SEED), is_airport=False), [rows(1, None, 1)]
    assert judge("unix", query, expected, [rows(None, 1, 1)], under_fault) == "right"
    with pytest.raises(ViolationError):
        judge("unix", query, expected, [outcome], under_fault)
