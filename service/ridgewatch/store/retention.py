"""Deleting what is old, so that the database stops growing."""

from sqlalchemy import ColumnElement, Table, exists, select, tuple_

from ridgewatch.config import Config
from ridgewatch.engine import ARCHIVE
from ridgewatch.store import tables
from ridgewatch.store.database import Database
from ridgewatch.store.ledger import DAY

KEY_LIFE = DAY  # how long an Idempotency-Key is honoured
CALL_LIFE = 900  # senders give up on a batch within minutes
FULL_HISTORY_DAYS = 2  # after these, a day keeps its last fit, and those that mark a restart
MAX_SET_ASIDE = 100  # batches
STEP = 2_000  # rows that one transaction deletes, so that ingest never waits long


def sweep(database: Database, config: Config, now: float) -> None:
    """Any replica may do this at any time."""
    cutoff = now - config.retention_days * DAY
    monitors, history, fits, state = tables.monitors, tables.fit_history, tables.fits, tables.state

    def delete(table: Table, *conditions: ColumnElement[bool]) -> None:
        key = list(table.primary_key)
        while True:
            with database.read() as connection:
                rows = [
                    tuple(row) for row in connection.execute(select(*key).where(*conditions).limit(50 * STEP))
                ]
            if not rows:
                return
            for start in range(0, len(rows), STEP):
                step = rows[start : start + STEP]
                chosen = key[0].in_([row[0] for row in step]) if len(key) == 1 else tuple_(*key).in_(step)
                with database.write() as connection:
                    connection.execute(table.delete().where(chosen, *conditions))

    delete(tables.receipts, tables.receipts.c.at < now - KEY_LIFE)
    delete(tables.calls, tables.calls.c.at < now - CALL_LIFE)
    delete(tables.incidents, tables.incidents.c.resolved_at < cutoff)
    delete(tables.marks, tables.marks.c.at < cutoff)
    delete(state, state.c.key.startswith(ARCHIVE), state.c.at < cutoff)

    aside = tables.set_aside
    newest = select(aside.c.id).order_by(aside.c.id.desc()).limit(MAX_SET_ASIDE).correlate(None)
    delete(aside, (aside.c.at < cutoff) | aside.c.id.not_in(newest))

    later = history.alias()
    same_day = (later.c[name] == history.c[name] for name in ("monitor_id", "segment", "target", "day"))
    outdated = exists().where(*same_day, later.c.id > history.c.id)
    delete(history, history.c.day <= now // DAY - FULL_HISTORY_DAYS, history.c.reason == "update", outdated)
    delete(history, history.c.day < cutoff // DAY)

    watched = exists().where(*(tables.segments.c[name] == fits.c[name] for name in ("monitor_id", "segment")))
    delete(fits, fits.c.at < cutoff, ~watched)

    abandoned = select(monitors.c.id).where(monitors.c.retired_at < cutoff)
    for table in (tables.inbox, state, tables.segments, fits):
        delete(table, table.c.monitor_id.in_(abandoned))
