"""Running totals of what went wrong, which all replicas add to."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import Connection

from ridgewatch.store.database import Database
from ridgewatch.store.tables import tallies

REJECTED = "rejected:"  # followed by the reason
FAILED_BATCH = "failed_batch"  # events of the batches that made the engine raise
FAILED_SEGMENT = "failed_segment"
PAUSED = "paused"  # has a text while the monitor's stored state raises an error


class Tally(NamedTuple):
    monitor_id: int
    name: str
    total: int
    text: str | None = None


def storable(text: str) -> str:
    """Text of a bounded length, without the characters that a database refuses."""
    return text[:500].encode(errors="replace").decode().replace("\0", "?")


def add(database: Database, connection: Connection, additions: Iterable[Tally]) -> None:
    now = time.time()
    rows = [
        {**tally._asdict(), "at": now, "text": tally.text and storable(tally.text)}
        for tally in sorted(additions, key=lambda tally: tally[:2])  # one order of locks, so no deadlock
    ]
    if rows:
        insert = database.insert(tallies)
        new = insert.excluded
        changes = {"total": tallies.c.total + new.total, "at": new.at, "text": new.text}
        connection.execute(
            insert.on_conflict_do_update(index_elements=tallies.primary_key, set_=changes), rows
        )
