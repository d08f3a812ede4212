"""Moves the inbox through the engines.

A pass reads entries, runs the engine, and commits the result with the entries' deletion, provided that the
monitor's version is still the one that the engine was built from. That alone makes every event count once,
however many replicas try. `holder` only saves the others the work.
"""

import logging
import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

import msgspec
import pyarrow as pa

from ridgewatch.config import Config
from ridgewatch.engine import ARCHIVE, CommandError, Engine
from ridgewatch.engine.batch import from_bytes
from ridgewatch.errors import Unavailable
from ridgewatch.records import Command, Mark, Output, segment_label
from ridgewatch.store import ledger, registry, tallies
from ridgewatch.store.database import Database
from ridgewatch.store.inbox import Outcome
from ridgewatch.store.ledger import DAY, Entry, Pass
from ridgewatch.store.registry import Hold
from ridgewatch.store.tallies import FAILED_BATCH, FAILED_SEGMENT, PAUSED, Tally

log = logging.getLogger(__name__)

HEARTBEAT = 2  # seconds between the commits of a monitor with nothing to do
TAKEOVER = 6  # seconds without a commit after which a holder is presumed dead
RETRY = 30  # seconds before a monitor whose engine fails on no input at all is tried again
BUSY = 20_000  # after a pass of this many events, the next starts at once
ALONE = 0.25  # seconds of a pass for which large posts wait
UNLEARNED = ("late", "over_limit", "skipped", "set_aside")  # among the engine's counts


@dataclass
class Desk:
    """A replica's work on one monitor."""

    engine: Engine | None = None
    version: int = -1  # of the stored state that the engine equals
    committed_at: float = 0.0
    suspects: int = 0  # entries to take one at a time, since together they made the engine raise
    paused_until: float = 0.0
    warned: set[str] = field(default_factory=set)


class Processor:
    """For one thread at a time."""

    def __init__(self, database: Database, config: Config, ids: Mapping[str, int], replica: str) -> None:
        """A replica that restarts under the same name takes its monitors back at once."""
        self.database, self.config, self.replica = database, config, replica
        self._desks = {id: Desk() for id in ids.values()}
        self._alone_until = 0.0
        self._seen: dict[int, tuple[Hold, float]] = {}  # each monitor's row, and since when it has been so

    def step(self, now: float) -> bool:
        """A pass over each monitor that falls to this replica. True if more work is likely to be waiting."""
        busy = False
        holds = registry.holds(self.database)
        stalled = {hold.id for hold in holds if self._stalled(hold)}
        load = Counter(hold.holder for hold in holds if hold.id in self._desks and hold.id not in stalled)
        for hold in holds:
            desk = self._desks.get(hold.id)
            if desk is None:
                replaced = hold.name in self.config.monitors and hold.holder in (None, self.replica)
                if (replaced or hold.id in stalled) and not hold.retired_at:
                    registry.retire(self.database, hold)
            elif time.monotonic() < desk.paused_until:
                continue
            elif hold.holder == self.replica:
                busy |= self._pass(desk, hold, now)
            elif not hold.holder or hold.id in stalled or load[hold.holder] > load[self.replica] + 1:
                load[hold.holder] -= 1
                load[self.replica] += 1
                desk.engine = None
                busy |= self._pass(desk, hold, now)
            else:
                desk.engine = None
        return busy

    def wants_room(self) -> bool:
        """For any thread to ask. Beside a decoder, an engine loses a third of its time to passing the GIL."""
        return time.monotonic() < self._alone_until

    def release(self) -> None:
        """Let another replica take over at once."""
        registry.release(self.database, self.replica)

    def _stalled(self, hold: Hold) -> bool:
        """Judged by this replica's own clock, so that clocks need not agree."""
        if not self.database.shared:
            return True
        if hold.id not in self._seen or self._seen[hold.id][0] != hold:
            self._seen[hold.id] = hold, time.monotonic()
        return time.monotonic() - self._seen[hold.id][1] > TAKEOVER

    def _pass(self, desk: Desk, hold: Hold, now: float) -> bool:
        # The engine goes back on the desk only if what it did is committed.
        engine, desk.engine = desk.engine if desk.version == hold.version else None, None
        if (engine is None or hold.retired_at) and not registry.claim(self.database, hold, self.replica):
            return False
        entries = ledger.pending(self.database, hold.id, 1 if desk.suspects else ledger.MAX_PASS_ENTRIES)
        try:
            loading, engine = engine is None, engine or self._load(hold)
            self._alone_until = time.monotonic() + ALONE
            try:
                done = self._run(engine, hold, entries, now)
            finally:
                self._alone_until = 0.0
            if loading:  # ends a pause, whichever replica noted it
                done.tallies.append(Tally(hold.id, PAUSED, 0))
            due = entries or done.output != Output() or time.monotonic() - desk.committed_at >= HEARTBEAT
            if due and not ledger.commit(self.database, hold, self.replica, done):
                return False
        except Unavailable:
            raise
        except Exception as error:
            return self._fail(desk, hold, entries, now, error)
        desk.version = hold.version
        if due:
            desk.version, desk.committed_at = hold.version + 1, time.monotonic()
            self._log(desk, hold.name, done)
        desk.engine, desk.suspects = engine, max(desk.suspects - 1, 0)
        full = sum(entry.events for entry in entries) >= BUSY or len(entries) == ledger.MAX_PASS_ENTRIES
        return full or desk.suspects > 0

    def _load(self, hold: Hold) -> Engine:
        return Engine(
            hold.name,
            self.config.monitors[hold.name],
            state=ledger.StoredState(self.database, hold.id, without=ARCHIVE),
            recall=partial(ledger.recall, self.database, hold.id),
        )

    def _run(self, engine: Engine, hold: Hold, entries: list[Entry], now: float) -> Pass:
        done, before = Pass(entries, now), dict(engine.counts)
        for kind, run in groupby(entries, key=lambda entry: entry.kind):
            if kind != "command":
                batch = pa.concat_tables(from_bytes(entry.payload) for entry in run).combine_chunks()
                engine.add(batch, now, history=kind == "history")
                continue
            for entry in run:
                command, outcome = msgspec.msgpack.decode(entry.payload, type=Command), Outcome()
                try:
                    engine.apply(command, now)
                except CommandError as error:
                    outcome.error = str(error)
                if isinstance(command, Mark) and not outcome.error:
                    done.marks.append(command)
                if entry.ticket:
                    done.outcomes[entry.ticket] = outcome
        engine.tick(now, idle_seconds=self.config.idle_days * DAY)
        done.output = engine.drain()

        limit = self.config.monitors[hold.name].max_segments
        notes = {
            "over_limit": f"All {limit:,} segments that max_segments allows are in use, so events of new "
            "segments are dropped. Check that no `by` field holds ids, or raise the limit."
        }
        for name in UNLEARNED:
            if (more := engine.counts[name] - before[name]) > 0:
                done.tallies.append(Tally(hold.id, name, more, notes.get(name)))
        for fault in done.output.faults:
            note = f"Segment {segment_label(fault.segment)!r} raised and was set aside: {fault.error}"
            done.tallies.append(Tally(hold.id, FAILED_SEGMENT, 1, note))
        return done

    def _fail(self, desk: Desk, hold: Hold, entries: list[Entry], now: float, error: Exception) -> bool:
        """Narrow an error down to the entry that causes it, and set that aside."""
        cause = f"{type(error).__name__}: {error}"
        if not entries or not self._sound(hold, now):
            log.error(
                "%s: its stored state raises an error; its events wait in the inbox",
                hold.name,
                exc_info=error,
            )
            desk.paused_until, desk.suspects = time.monotonic() + RETRY, 0
            note = f"Paused: nothing is judged, and events wait, since the stored state raises {cause}"
            with self.database.write() as connection:
                tallies.add(self.database, connection, [Tally(hold.id, PAUSED, 1, note)])
            return False
        if len(entries) > 1 or not desk.suspects:
            desk.suspects = len(entries)
            return True
        (entry,) = entries
        note = f"A stored batch of {entry.events:,} events raised an error and was set aside: {cause}"
        done = Pass(entries, now, tallies=[Tally(hold.id, FAILED_BATCH, entry.events, note)], error=cause)
        if entry.ticket:
            done.outcomes[entry.ticket] = Outcome(f"The command raised an error and changed nothing: {cause}")
        if ledger.commit(self.database, hold, self.replica, done):
            log.error("%s: %s", hold.name, note, exc_info=error)
        return True

    def _sound(self, hold: Hold, now: float) -> bool:
        """Whether a pass without any entry works."""
        try:
            msgspec.msgpack.encode(self._run(self._load(hold), hold, [], now).output)
        except Unavailable:
            raise
        except Exception:
            return False
        return True

    def _log(self, desk: Desk, name: str, done: Pass) -> None:
        for tally in done.tallies:
            if tally.text and (tally.name == FAILED_SEGMENT or tally.name not in desk.warned):
                desk.warned.add(tally.name)
                log.warning("%s: %s", name, tally.text)
        for incident in done.output.incidents:
            if incident.resolved_at:
                desk.warned.discard(incident.id)
                log.info("%s: %s %s is over: %s", name, incident.kind, incident.id, incident.resolution)
            elif incident.id not in desk.warned:
                desk.warned.add(incident.id)
                log.info("%s: %s %s: %r", name, incident.kind, incident.id, incident.headline)
