"""What the API, the metrics and the pages read. A `segment` here is a `records.segment_id`."""

import time
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import version
from threading import Lock
from typing import Any, TypeVar

import msgspec
from sqlalchemy import ColumnElement, Select, Table, false, select

from ridgewatch.config import Config
from ridgewatch.engine import describe
from ridgewatch.engine.keeping import storage
from ridgewatch.engine.keeping.storage import Stored
from ridgewatch.errors import Unavailable
from ridgewatch.records import (
    Fit,
    Incident,
    Mark,
    SegmentDetail,
    SegmentReport,
    moment,
    segment_id,
    segment_label,
)
from ridgewatch.store import snapshot, tables
from ridgewatch.store.database import PATIENCE, Database
from ridgewatch.store.status import Status, StoredMark

T = TypeVar("T")
STALE_AFTER = 10  # seconds without a refresh


class Reader:
    """`status`, `reports` and `open_incidents` answer from memory; the others may raise `Unavailable`."""

    def __init__(self, database: Database, config: Config, ids: Mapping[str, int]) -> None:
        self.database, self.config, self.ids = database, config, ids
        self.version = version("ridgewatch")
        self.snapshot = snapshot.Snapshot()
        self._refreshing = Lock()
        self.refresh()

    def refresh(self) -> None:
        if not self._refreshing.acquire(timeout=PATIENCE):
            raise Unavailable("it does not answer")
        try:
            with self.database.read() as connection:
                self.snapshot = snapshot.take(connection, self.config, self.ids, self.snapshot)
        finally:
            self._refreshing.release()

    @property
    def stale(self) -> bool:
        return self.database.failing or time.time() - self.snapshot.at > STALE_AFTER

    def status(self) -> Status:
        last = self.snapshot
        return Status(
            version=self.version, stale=self.stale, refreshed_at=moment(last.at), monitors=last.monitors
        )

    def reports(self, monitor: str | None = None) -> list[SegmentReport]:
        verdicts = self.snapshot.verdicts
        return [report for name in verdicts if monitor in (None, name) for report in verdicts[name].reports]

    def open_incidents(self) -> list[Incident]:
        return [incident for verdicts in self.snapshot.verdicts.values() for incident in verdicts.incidents]

    def incidents(
        self,
        monitor: str | None = None,
        segment: str | None = None,
        open: bool | None = None,
        limit: int = 200,
        offset: int = 0,
    ) -> list[Incident]:
        """Newest first. While the database is away, the open ones come from memory."""
        table = tables.incidents
        query = _select(table, segment=segment).where(*_named(table, monitor))
        if open is not None:
            query = query.where(table.c.resolved_at.is_(None) if open else table.c.resolved_at.is_not(None))
        query = query.order_by(table.c.fired_at.desc(), table.c.id).limit(limit).offset(offset)
        if not open:
            return self._records(query, Incident)
        if not self.stale:
            with suppress(Unavailable):
                return self._records(query, Incident)
        remembered = (
            incident
            for incident in self.open_incidents()
            if monitor in (None, incident.monitor) and segment in (None, segment_id(incident.segment))
        )
        return sorted(remembered, key=lambda i: (-i.fired_at.timestamp(), i.id))[offset : offset + limit]

    def incident(self, id: str) -> Incident | None:
        return next(iter(self._records(_select(tables.incidents, id=id), Incident)), None)

    def fits(
        self, monitor: str | None = None, segment: str | None = None, target: str | None = None
    ) -> list[Fit]:
        """The latest fit of each segment and target."""
        ids = [id for name, id in self.ids.items() if monitor in (None, name)]
        query = _select(tables.fits, segment=segment, target=target).where(tables.fits.c.monitor_id.in_(ids))
        return sorted(
            self._records(query, Fit), key=lambda f: (f.monitor, segment_label(f.segment), f.target)
        )

    def fit_history(
        self, monitor: str, segment: str, target: str | None = None, limit: int = 500
    ) -> list[Fit]:
        """Newest first, those of the monitor's earlier definitions included."""
        table = tables.fit_history
        query = _select(table, segment=segment, target=target).where(*_named(table, monitor))
        return self._records(query.order_by(table.c.id.desc()).limit(limit), Fit)

    def earlier_fit(self, monitor: str, segment: str, target: str, version: int) -> Fit | None:
        """A fit that the monitor, as now defined, could go back to."""
        table = tables.fit_history
        query = _select(table, monitor_id=self.ids[monitor], segment=segment, target=target, version=version)
        return next(iter(self._records(query.order_by(table.c.id.desc()).limit(1), Fit)), None)

    def marks(self, monitor: str | None = None, limit: int = 100) -> list[StoredMark]:
        """Newest first."""
        table = tables.marks
        query = select(tables.monitors.c.name, table.c.record).where(
            table.c.monitor_id == tables.monitors.c.id, *_named(table, monitor)
        )
        with self.database.read() as connection:
            rows = connection.execute(query.order_by(table.c.at.desc(), table.c.id).limit(limit)).all()
        return [StoredMark(name, msgspec.msgpack.decode(record, type=Mark)) for name, record in rows]

    def state(self, monitor: str, segment: str) -> Stored | None:
        """What the engine has stored for a segment, watched or retired."""
        if monitor not in self.ids or "\0" in segment:
            return None
        table = tables.state
        wanted = (table.c.monitor_id == self.ids[monitor]) & table.c.key.in_(storage.keys(segment))
        with self.database.read() as connection:
            rows = connection.execute(select(table.c.key, table.c.value).where(wanted))
            return storage.find({row.key: row.value for row in rows}, segment)

    def detail(self, monitor: str, segment: str) -> SegmentDetail | None:
        stored = self.state(monitor, segment)
        return describe(monitor, self.config.monitors[monitor], stored) if stored else None

    def _records(self, query: Select[Any], kind: type[T]) -> list[T]:
        with self.database.read() as connection:
            return snapshot.records(connection, query, kind)


def _equal(table: Table, column: str, value: object) -> ColumnElement[bool]:
    """PostgreSQL's text cannot hold a NUL, so a value with one matches nothing."""
    return false() if isinstance(value, str) and "\0" in value else table.c[column] == value


def _select(table: Table, **wanted: object) -> Select[Any]:
    """The records of the rows with these values; None stands for any."""
    given = (_equal(table, column, value) for column, value in wanted.items() if value is not None)
    return select(table.c.record).where(*given)


def _named(table: Table, monitor: str | None) -> list[ColumnElement[bool]]:
    """The condition that a row belongs to any definition of a monitor."""
    if monitor is None:
        return []
    return [
        table.c.monitor_id.in_(select(tables.monitors.c.id).where(_equal(tables.monitors, "name", monitor)))
    ]
