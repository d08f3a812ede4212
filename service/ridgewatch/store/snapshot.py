"""The current state of every monitor, kept in memory so that it can be served while the database is away."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import msgspec
from sqlalchemy import Connection, Row, Select, func, select

from ridgewatch.config import Config
from ridgewatch.errors import listed
from ridgewatch.records import Incident, Mark, SegmentReport, moment, segment_label
from ridgewatch.store import tables, tallies
from ridgewatch.store.ledger import DAY
from ridgewatch.store.registry import relearning
from ridgewatch.store.status import MonitorStatus
from ridgewatch.store.tables import inbox, incidents, marks, monitors, segments

T = TypeVar("T")
EXPORTED_MARKS = 10

# One statement, so that an event on its way from the inbox is counted exactly once.
BACKLOG = select(func.coalesce(func.sum(inbox.c.events), 0)).where(inbox.c.monitor_id == monitors.c.id)
PROGRESS = select(monitors, BACKLOG.scalar_subquery().label("backlog"))
TALLIES = select(tables.tallies).order_by(tables.tallies.c.at)


@dataclass(frozen=True, eq=False)
class Verdicts:
    """What one monitor exports. It is read again only when its revision changes."""

    revision: int
    reports: list[SegmentReport]
    incidents: list[Incident]  # the open ones, newest first
    marks: list[Mark]

    @cached_property
    def capped(self) -> list[str]:
        return sorted({field for report in self.reports for field in report.capped})


@dataclass(frozen=True)
class Snapshot:
    at: float = 0.0
    monitors: dict[str, MonitorStatus] = field(default_factory=dict)
    verdicts: dict[str, Verdicts] = field(default_factory=dict)


def records(connection: Connection, query: Select[Any], kind: type[T]) -> list[T]:
    return list(map(msgspec.msgpack.Decoder(kind).decode, connection.scalars(query)))


def take(connection: Connection, config: Config, ids: Mapping[str, int], last: Snapshot) -> Snapshot:
    snapshot = Snapshot(time.time())
    progress, totals = connection.execute(PROGRESS).all(), connection.execute(TALLIES).all()
    for name, monitor in config.monitors.items():
        definitions = {row.id: row for row in progress if row.name == name}
        current = definitions[ids[name]]
        verdicts = last.verdicts.get(name)
        if verdicts is None or verdicts.revision != current.revision:
            verdicts = _verdicts(connection, current.id, current.revision)
        status = MonitorStatus(
            processed=sum(row.processed for row in definitions.values()),
            backlog=sum(row.backlog for row in definitions.values() if row is current or not row.retired_at),
            superseded=sum(
                row.backlog for row in definitions.values() if row is not current and row.retired_at
            ),
            segments=len(verdicts.reports),
            max_segments=monitor.max_segments,
            open_incidents=len(verdicts.incidents),
            evaluated_at=moment(current.evaluated_at) if current.evaluated_at else None,
        )
        status.accepted = status.processed + status.backlog + status.superseded
        if current.changed is not None and current.created_at > snapshot.at - DAY:
            status.notes.append(relearning(current.changed, current.created_at))
        if verdicts.capped:
            status.notes.append(
                f"Too many distinct values of {listed(verdicts.capped)} to tell them all apart."
            )
        _add_tallies(status, [row for row in totals if row.monitor_id in definitions], snapshot.at)
        snapshot.monitors[name], snapshot.verdicts[name] = status, verdicts
    return snapshot


def _verdicts(connection: Connection, monitor_id: int, revision: int) -> Verdicts:
    reports = select(segments.c.record).where(segments.c.monitor_id == monitor_id)
    still_open = select(incidents.c.record).where(
        incidents.c.monitor_id == monitor_id, incidents.c.resolved_at.is_(None)
    )
    recent = select(marks.c.record).where(marks.c.monitor_id == monitor_id).order_by(marks.c.at.desc())
    return Verdicts(
        revision,
        sorted(records(connection, reports, SegmentReport), key=lambda report: segment_label(report.segment)),
        records(connection, still_open.order_by(incidents.c.fired_at.desc(), incidents.c.id), Incident),
        records(connection, recent.limit(EXPORTED_MARKS), Mark),
    )


def _add_tallies(status: MonitorStatus, rows: Sequence[Row[Any]], now: float) -> None:
    for row in rows:
        if row.name.startswith(tallies.REJECTED):
            reason = row.name.removeprefix(tallies.REJECTED)
            status.rejections[reason] = status.rejections.get(reason, 0) + row.total
            status.rejected += row.total
            status.last_rejection = row.text
            continue
        name = "set_aside" if row.name == tallies.FAILED_BATCH else row.name
        if hasattr(status, name):
            setattr(status, name, getattr(status, name) + row.total)
        if row.text and row.at > now - DAY:
            status.notes.append(row.text)
