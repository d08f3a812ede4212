"""One pass over a monitor: what it reads, and the single transaction that records it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

from msgspec.msgpack import encode
from sqlalchemy import ColumnElement, Connection, Table, select

from ridgewatch.errors import Unavailable
from ridgewatch.records import Mark, Output, SegmentReport, segment_id
from ridgewatch.store import tables, tallies
from ridgewatch.store.database import Database
from ridgewatch.store.inbox import Kind, Outcome
from ridgewatch.store.registry import Hold, supersede, swap
from ridgewatch.store.tables import inbox, monitors, state
from ridgewatch.store.tallies import Tally

MAX_PASS_EVENTS = 100_000  # bounds the memory and the length of a pass
MAX_PASS_ENTRIES = 2_000
MAX_PARAMETERS = 5_000  # of one statement; the databases allow some 30,000
DAY = 86_400


class Entry(NamedTuple):
    """A row of the inbox."""

    id: int
    kind: Kind
    events: int
    ticket: str | None
    payload: bytes


@dataclass
class Pass:
    """All that came of some entries."""

    entries: Sequence[Entry]
    at: float
    output: Output = field(default_factory=Output)
    outcomes: dict[str, Outcome] = field(default_factory=dict)  # by ticket
    marks: list[Mark] = field(default_factory=list)
    tallies: list[Tally] = field(default_factory=list)
    error: str | None = None  # set when the entries are set aside


def pending(database: Database, monitor_id: int, limit: int = MAX_PASS_ENTRIES) -> list[Entry]:
    """The oldest entries, as many as suit one pass."""
    sizes = select(inbox.c.id, inbox.c.events).where(inbox.c.monitor_id == monitor_id)
    with database.read() as connection:
        rows = connection.execute(sizes.order_by(inbox.c.id).limit(limit)).all()
        ahead = accumulate((row.events for row in rows), initial=0)
        ids = [row.id for row, events in zip(rows, ahead, strict=False) if events < MAX_PASS_EVENTS]
        if not ids:
            return []
        chosen = select(*(inbox.c[name] for name in Entry._fields)).where(inbox.c.id.in_(ids))
        return sorted(Entry(*row) for row in connection.execute(chosen))


class StoredState(Mapping[str, bytes]):
    """The stored state, but for the keys that start with `without`.

    Values are read one by one, so that an engine that loads them does not hold each twice.
    """

    def __init__(self, database: Database, monitor_id: int, *, without: str) -> None:
        self._recall = partial(recall, database, monitor_id)
        wanted = (state.c.monitor_id == monitor_id) & ~state.c.key.startswith(without, autoescape=True)
        with database.read() as connection:
            self._keys = dict.fromkeys(connection.scalars(select(state.c.key).where(wanted)))

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __getitem__(self, key: str) -> bytes:
        if key not in self._keys:
            raise KeyError(key)
        if (value := self._recall(key)) is None:
            raise Unavailable("another replica is changing the state")
        return value


def recall(database: Database, monitor_id: int, key: str) -> bytes | None:
    query = select(state.c.value).where(state.c.monitor_id == monitor_id, state.c.key == key)
    with database.read() as connection:
        value: bytes | None = connection.scalar(query)
    return value


def commit(database: Database, hold: Hold, replica: str, done: Pass) -> bool:
    """Record a pass and delete its entries. False, with nothing written, if another replica was first."""
    now, output = done.at, done.output
    exported = bool(output.reports or output.retired or output.lost or output.incidents or done.marks)
    with database.write() as connection:
        if not swap(
            connection,
            hold,
            holder=replica,
            version=hold.version + 1,
            revision=monitors.c.revision + int(exported),
            evaluated_at=now,
            processed=monitors.c.processed + sum(entry.events for entry in done.entries),
        ):
            return False
        write = Writer(database, connection, hold.id)
        write.delete(inbox, "id", [entry.id for entry in done.entries])
        write.output(output, now)
        write.insert(
            tables.marks, ({"at": mark.at.timestamp(), "record": encode(mark)} for mark in done.marks)
        )
        if done.error:
            failed = {"at": now, "error": tallies.storable(done.error)}
            write.insert(tables.set_aside, (failed | {"payload": entry.payload} for entry in done.entries))
        if done.outcomes:
            rows = [
                {"key": k, "at": now, "checksum": 0, "answer": encode(v)} for k, v in done.outcomes.items()
            ]
            connection.execute(database.insert(tables.receipts).on_conflict_do_nothing(), rows)
        tallies.add(database, connection, done.tallies)
    return True


@dataclass
class Writer:
    """Writes rows that belong to one monitor."""

    database: Database
    connection: Connection
    monitor_id: int

    def output(self, output: Output, now: float) -> None:
        for lost in output.lost:  # the engine can no longer end its incidents
            supersede(self.connection, self.monitor_id, None, now, tables.incidents.c.segment == lost)
        self.delete(tables.segments, "segment", output.lost)
        self.delete(state, "key", [key for key, value in output.state.items() if value is None])
        self.upsert(
            state, ({"key": k, "at": now, "value": v} for k, v in output.state.items() if v is not None)
        )
        self.upsert(
            tables.segments, ({"segment": segment_id(r.segment), "record": encode(r)} for r in output.reports)
        )
        self.delete(tables.segments, "segment", [segment_id(segment) for segment in output.retired])
        fits = [
            (fit, {"segment": segment_id(fit.segment), "target": fit.target, "record": encode(fit)})
            for fit in output.fits
        ]
        self.upsert(tables.fits, ({**row, "at": now} for _, row in fits))
        self._forget_fits(output.reports)
        self.insert(
            tables.fit_history,
            (
                {
                    **row,
                    "version": fit.version,
                    "reason": fit.reason,
                    "day": int(fit.fitted_at.timestamp() // DAY),
                }
                for fit, row in fits
            ),
        )
        self.upsert(
            tables.incidents,
            (
                {
                    "id": incident.id,
                    "segment": segment_id(incident.segment),
                    "fired_at": incident.fired_at.timestamp(),
                    "resolved_at": incident.resolved_at and incident.resolved_at.timestamp(),
                    "record": encode(incident),
                }
                for incident in output.incidents
            ),
        )

    def _forget_fits(self, reports: list[SegmentReport]) -> None:
        """Those of targets that are learning again from nothing."""
        unfitted = defaultdict(list)
        for report in reports:
            for name, target in report.targets.items():
                if target.state == "learning" and not target.coefficients:
                    unfitted[name].append(segment_id(report.segment))
        for name, segments in unfitted.items():
            self.delete(tables.fits, "segment", segments, tables.fits.c.target == name)

    def insert(self, table: Table, rows: Iterable[dict[str, Any]]) -> None:
        if owned := self._owned(rows):
            self.connection.execute(table.insert(), owned)

    def upsert(self, table: Table, rows: Iterable[dict[str, Any]]) -> None:
        if owned := self._owned(rows):
            insert = self.database.insert(table)
            changes = {
                column.name: insert.excluded[column.name] for column in table.c if not column.primary_key
            }
            self.connection.execute(
                insert.on_conflict_do_update(index_elements=table.primary_key, set_=changes), owned
            )

    def delete(self, table: Table, column: str, values: Sequence[object], *more: ColumnElement[bool]) -> None:
        for start in range(0, len(values), MAX_PARAMETERS):
            chosen = table.c[column].in_(values[start : start + MAX_PARAMETERS])
            self.connection.execute(
                table.delete().where(table.c.monitor_id == self.monitor_id, chosen, *more)
            )

    def _owned(self, rows: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
        return [{"monitor_id": self.monitor_id, **row} for row in rows]
