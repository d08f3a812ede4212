"""Which definitions of monitors exist, and which replica holds each.

A definition keeps its own inbox, state and incidents. An edited monitor therefore starts afresh beside its
history, replicas with the old and the new configuration can run together, and undoing the edit brings the old
fits back.
"""

import json
import logging
import time
from typing import NamedTuple

import msgspec
from sqlalchemy import ColumnElement, Connection, select

from ridgewatch.config import Config
from ridgewatch.records import Incident, moment
from ridgewatch.store.database import Database
from ridgewatch.store.tables import incidents, monitors

log = logging.getLogger(__name__)


class Hold(NamedTuple):
    id: int
    name: str
    holder: str | None
    version: int
    retired_at: float | None


def relearning(changed: str, since: float) -> str:
    return (
        f"Relearning since {moment(since):%Y-%m-%d %H:%M} UTC, because the configuration changed "
        f"({changed}). Earlier fits and incidents are kept."
    )


def register(database: Database, config: Config) -> dict[str, int]:
    """The id of each configured monitor, which is new if its definition is."""
    ids = {}
    with database.write(alone=True) as connection:
        for name, monitor in config.monitors.items():
            named = select(monitors).where(monitors.c.name == name).order_by(monitors.c.id)
            earlier = connection.execute(named).all()
            if same := [row.id for row in earlier if row.fingerprint == monitor.fingerprint]:
                ids[name] = same[0]
                continue
            now, changed, definition = time.time(), None, monitor.definition
            if earlier:
                before = json.loads(earlier[-1].definition)
                changed = ", ".join(key for key, value in definition.items() if before.get(key) != value)
                log.warning("%s: %s", name, relearning(changed, now))
            new = monitors.insert().values(
                name=name,
                fingerprint=monitor.fingerprint,
                definition=json.dumps(definition),
                created_at=now,
                changed=changed,
                version=0,
                revision=0,
                processed=0,
            )
            ids[name] = connection.execute(new.returning(monitors.c.id)).scalar_one()
    return ids


HOLDS = select(*(monitors.c[name] for name in Hold._fields))


def holds(database: Database) -> list[Hold]:
    with database.read() as connection:
        return [Hold(*row) for row in connection.execute(HOLDS)]


def swap(connection: Connection, hold: Hold, **values: object) -> bool:
    """Lock and update a monitor's row, unless a pass has been committed since `hold` was read."""
    unchanged = monitors.update().where(monitors.c.id == hold.id, monitors.c.version == hold.version)
    return connection.execute(unchanged.values(**values)).rowcount == 1


def claim(database: Database, hold: Hold, replica: str) -> bool:
    """Tell the others that this replica is loading the monitor."""
    with database.write() as connection:
        if not swap(connection, hold, holder=replica, retired_at=None, revision=monitors.c.revision + 1):
            return False
        if hold.retired_at:
            supersede(connection, hold.id, hold.retired_at, None)
    return True


def release(database: Database, replica: str) -> None:
    with database.write() as connection:
        connection.execute(monitors.update().where(monitors.c.holder == replica).values(holder=None))


def retire(database: Database, hold: Hold) -> None:
    """Close the incidents of a definition that nobody runs any more."""
    now = time.time()
    with database.write() as connection:
        if swap(connection, hold, holder=None, retired_at=now):
            supersede(connection, hold.id, None, now)


def supersede(
    connection: Connection,
    monitor_id: int,
    before: float | None,
    after: float | None,
    *only: ColumnElement[bool],
) -> None:
    """Resolve the open incidents at the time `after`, or reopen those that were resolved so at `before`."""
    chosen = select(incidents).where(incidents.c.monitor_id == monitor_id, incidents.c.resolved_at == before)
    for row in connection.execute(chosen.where(*only)).all():
        incident = msgspec.msgpack.decode(row.record, type=Incident)
        incident.resolved_at, incident.resolution = (moment(after), "superseded") if after else (None, None)
        values = {"resolved_at": after, "record": msgspec.msgpack.encode(incident)}
        connection.execute(incidents.update().where(incidents.c.id == row.id).values(values))
