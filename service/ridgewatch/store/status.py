"""The daemon's account of itself, as `GET /v1/status` gives it."""

from datetime import datetime

from msgspec import Struct

from ridgewatch.records import Mark


class MonitorStatus(Struct, kw_only=True):
    """Totals count events, across restarts and replicas: accepted = processed + backlog + superseded."""

    accepted: int = 0
    processed: int = 0
    backlog: int = 0
    superseded: int = 0  # still waiting when the monitor's definition changed
    rejected: int = 0
    late: int = 0  # this and the next three are among the processed, but were not learned from
    over_limit: int = 0
    skipped: int = 0
    set_aside: int = 0
    rejections: dict[str, int] = {}  # by reason
    last_rejection: str | None = None
    segments: int = 0
    max_segments: int = 0
    open_incidents: int = 0
    evaluated_at: datetime | None = None
    notes: list[str] = []  # what an operator should know, as sentences


class Status(Struct, kw_only=True):
    version: str
    stale: bool  # the database is away, and this is the last state that was read
    refreshed_at: datetime
    monitors: dict[str, MonitorStatus]


class StoredMark(Struct):
    monitor: str
    mark: Mark
