"""Appending to the inbox, each request exactly once."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import msgspec
import pyarrow as pa
from sqlalchemy import Connection, bindparam, select

from ridgewatch.config import Config
from ridgewatch.engine.batch import to_bytes
from ridgewatch.ingest.events import Reader, Rows
from ridgewatch.ingest.faults import Receipt
from ridgewatch.ingest.repeats import Calls, Memory
from ridgewatch.records import Command
from ridgewatch.store import tallies
from ridgewatch.store.database import Database
from ridgewatch.store.tables import calls, inbox, receipts

log = logging.getLogger(__name__)

Kind = Literal["events", "history", "command"]
MAX_HINTS = 200  # different hints that are logged in one run

APPEND = inbox.insert()
RECALL = select(receipts).where(receipts.c.key.in_(bindparam("keys", expanding=True)))
NOTE_CALLS = calls.insert().returning(calls.c.id)
LATER_CALLS = select(calls).where(calls.c.id > bindparam("after")).order_by(calls.c.id)


class Key(NamedTuple):
    """What makes a request the same as an earlier one."""

    digest: str
    checksum: int  # of the body, to notice a key that is used for two different requests


class Raced(Exception):
    """Another replica stored one of the same keys first."""


@dataclass(slots=True)
class Post:
    """One request, with what it holds for each monitor, and after `append` its answer."""

    parts: Mapping[str, Rows | Calls | pa.Table | Command]  # a table is history
    key: Key | None = None
    answer: list[Receipt] = field(default_factory=list)
    reused: bool = False


class Outcome(msgspec.Struct):
    """What became of a command."""

    error: str | None = None


def ticket(key: Key, monitor: str) -> str:
    return f"{key.digest}/{monitor}"


class Inbox:
    """`append` is for one thread at a time."""

    def __init__(self, database: Database, config: Config, ids: Mapping[str, int]) -> None:
        self.database, self.ids = database, ids
        self.readers = {name: Reader(monitor) for name, monitor in config.monitors.items()}
        self._memory, self._last_calls = Memory(), 0
        self._hints: set[tuple[str, str]] = set()
        self._remember = database.insert(receipts).on_conflict_do_nothing().returning(receipts.c.key)

    def append(self, posts: Sequence[Post], now: float) -> None:
        """Store a group of requests in one transaction, and fill in their answers."""
        has_calls = any(isinstance(part, Calls) for post in posts for part in post.parts.values())
        admitted: list[bytes] = []
        try:
            with self.database.write(alone=has_calls) as connection:
                if has_calls:
                    self._learn_calls(connection)
                last_calls = self._append(connection, posts, admitted, now)
        except Exception as error:
            self._memory.forget(b"".join(admitted))
            if not isinstance(error, Raced):
                raise
            self.append(posts, now)
        else:
            self._last_calls = last_calls

    def outcome(self, key: Key, monitor: str) -> Outcome | None:
        """None until the command has been applied."""
        with self.database.read() as connection:
            row = connection.execute(RECALL, {"keys": [ticket(key, monitor)]}).first()
        return msgspec.msgpack.decode(row.answer, type=Outcome) if row else None

    def _append(
        self, connection: Connection, posts: Sequence[Post], admitted: list[bytes], now: float
    ) -> int:
        keys = [post.key.digest for post in posts if post.key]
        known = {row.key: row for row in connection.execute(RECALL, {"keys": keys})} if keys else {}
        first: dict[str, Post] = {}  # of the posts in this group that share a key
        fresh = []
        for post in posts:
            if post.key is None:
                fresh.append(post)
            elif row := known.get(post.key.digest):
                post.answer = msgspec.msgpack.decode(row.answer, type=list[Receipt])
                post.reused = row.checksum != post.key.checksum
            elif (twin := first.setdefault(post.key.digest, post)) is post:
                fresh.append(post)
            else:
                post.answer, post.reused = twin.answer, twin.key != post.key

        if rows := self._rows(connection, fresh, admitted, now):
            connection.execute(APPEND, rows)
        answers = [
            {
                "key": digest,
                "at": now,
                "checksum": post.key.checksum,
                "answer": msgspec.msgpack.encode(post.answer),
            }
            for digest, post in sorted(first.items())
            if post.key
        ]
        if answers and len(connection.execute(self._remember, answers).all()) < len(answers):
            raise Raced
        if not any(admitted):
            return self._last_calls
        return int(connection.execute(NOTE_CALLS, {"at": now, "keys": b"".join(admitted)}).scalar_one())

    def _rows(
        self, connection: Connection, posts: list[Post], admitted: list[bytes], now: float
    ) -> list[dict[str, object]]:
        """The inbox rows of new posts: all events of one monitor become a single batch."""
        rows: list[dict[str, object]] = []

        def queue(name: str, kind: Kind, payload: bytes, events: int = 0, ticket: str | None = None) -> None:
            rows.append(
                {
                    "monitor_id": self.ids[name],
                    "kind": kind,
                    "events": events,
                    "ticket": ticket,
                    "payload": payload,
                }
            )

        events: defaultdict[str, list[tuple[Post, Rows]]] = defaultdict(list)
        for post in posts:
            post.answer.clear()
            for name, part in post.parts.items():
                if isinstance(part, Rows):
                    events[name].append((post, part))
                elif isinstance(part, Calls):
                    unseen, keys = self._memory.admit(part)
                    admitted.append(keys)
                    events[name].append((post, unseen))
                elif isinstance(part, pa.Table):
                    queue(name, "history", to_bytes(part), len(part))
                else:
                    queue(
                        name, "command", msgspec.msgpack.encode(part), 0, post.key and ticket(post.key, name)
                    )

        rejections = []
        for name, bodies in events.items():
            batch, answers = self.readers[name].check([part for _, part in bodies], now)
            for (post, _), receipt in zip(bodies, answers, strict=True):
                post.answer.append(receipt)
            self._log_hints(name, answers)
            rejections += self._rejections(name, [receipt for receipt in answers if receipt.rejected])
            if len(batch):
                queue(name, "events", to_bytes(batch), len(batch))
        tallies.add(self.database, connection, rejections)
        return rows

    def _log_hints(self, name: str, answers: list[Receipt]) -> None:
        for receipt in answers:
            if receipt.hint and (name, receipt.hint) not in self._hints and len(self._hints) < MAX_HINTS:
                self._hints.add((name, receipt.hint))
                log.warning("%s: %s", name, receipt.hint)

    def _rejections(self, name: str, answers: list[Receipt]) -> list[tallies.Tally]:
        totals: Counter[str] = Counter()
        example = None
        for receipt in answers:
            totals.update(receipt.reasons)
            mostly = receipt.rejected > receipt.accepted  # otherwise the hint is about rows that were kept
            example = receipt.hint if mostly and receipt.hint else receipt.errors[0].message
        return [
            tallies.Tally(self.ids[name], tallies.REJECTED + why, n, example) for why, n in totals.items()
        ]

    def _learn_calls(self, connection: Connection) -> None:
        """Take note of the calls that other replicas, or this one before a restart, have stored."""
        for row in connection.execute(LATER_CALLS, {"after": self._last_calls}):
            self._memory.learn(row._mapping["keys"])
            self._last_calls = row.id
