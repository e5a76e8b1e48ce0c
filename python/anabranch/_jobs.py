"""Jobs, and what became of a call's rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any


@dataclass(frozen=True)
class Job:
    """A job, from `Client.jobs`."""

    name: str
    rows: int
    """How many rows have a whole answer. Equal rows count once."""
    bytes: int
    idle: timedelta
    """How long ago it was last used."""
    retention: timedelta
    """How long it is kept after its last use."""


@dataclass(frozen=True)
class RowCounts:
    """What has become of a call's input rows so far, from `Reader.counts`."""

    answered: int = 0
    """The rows that have their answer, which may be a failure."""
    reused: int = 0
    """Those that got it from their job, without a call."""
    failed: int = 0
    retries: int = 0
    """How often a call or a request was made again."""
    failure_causes: Mapping[str, int] = field(default_factory=dict)
    """The commonest messages, each with how often at least."""
    retry_causes: Mapping[str, int] = field(default_factory=dict)


def parse_job(wire: Mapping[str, Any]) -> Job:
    idle, retention = (timedelta(seconds=wire[key]) for key in ["idle_seconds", "retention_seconds"])
    return Job(wire["name"], wire["rows"], wire["bytes"], idle, retention)


def parse_counts(wire: Mapping[str, Any]) -> RowCounts:
    def causes(key: str) -> dict[str, int]:
        return {cause["message"]: cause["count"] for cause in wire[key]}

    answered, reused, failed, retries = (wire[key] for key in ["answered", "reused", "failed", "retries"])
    return RowCounts(answered, reused, failed, retries, causes("failure_causes"), causes("retry_causes"))
