"""One monitor's engine: it queues batches, decides when to work, and hands rows to their segments."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from ridgewatch.config import Monitor
from ridgewatch.engine import clock
from ridgewatch.engine import rows as reading
from ridgewatch.engine.batch import check
from ridgewatch.engine.cohorts import Task, alone, together
from ridgewatch.engine.keeping import journal
from ridgewatch.engine.keeping.census import Census
from ridgewatch.engine.keeping.journal import Journal
from ridgewatch.engine.keeping.roster import Key, Ledger, Roster
from ridgewatch.engine.keeping.storage import HISTORY, SEGMENT, Recall
from ridgewatch.engine.operating import commands
from ridgewatch.engine.operating.acceptance import CommandError
from ridgewatch.engine.operating.backfill import History
from ridgewatch.engine.plan import Plan
from ridgewatch.engine.reporting import fits, reports
from ridgewatch.engine.rows import Names, Rows
from ridgewatch.engine.segment import KNOWN, PENDING, Context, Segment
from ridgewatch.engine.state import DAY, MINUTE, clone, decode, encode
from ridgewatch.records import (
    Accept,
    Backfill,
    Command,
    Fit,
    Mark,
    Output,
    Restore,
    SegmentDetail,
    SegmentReport,
    segment_label,
)

LEDGER = "ledger"
COUNTS = ("processed", "late", "over_limit", "skipped", "set_aside")
MAX_REPLAYED = 250_000  # rows in a pass; enough to spread its cost over the segments
MAX_QUEUED = 150_000  # the same in the daemon, where memory counts for more
MAX_JOURNAL = 1_500_000  # rows, beyond which every segment is stored at once
GRACE = 5.0  # seconds after a minute's end for its last requests to arrive
PACE = 0.06  # seconds between passes for each segment, which bounds the CPU that lagging senders cost
FEW_SEGMENTS = 16  # are looked at every second, so that a first trial shows at once
AWAY = 3 * MINUTE  # without a tick: the engine was not listening, so nobody was silent
MAX_MARKS, MARKS_FOR = 1_000, 14 * DAY


class Engine:
    """Has no clock and does no I/O: time comes in as `now`, and state goes out through `drain`.

    `state` is all that `drain` has given to store; it may leave out the keys under ARCHIVE. Given `recall`,
    which fetches a stored value or raises Unavailable, it keeps in memory only what most minutes need.
    """

    def __init__(
        self,
        name: str,
        monitor: Monitor,
        state: Mapping[str, bytes] | None = None,
        recall: Recall | None = None,
    ) -> None:
        state = state or {}
        self._plan, self._stored_ledger = Plan(name, monitor), state.get(LEDGER)
        self._ledger = (
            decode(state[LEDGER], Ledger) if LEDGER in state else Ledger(dict.fromkeys(COUNTS, 0), Census())
        )
        self._roster = Roster(self._plan, self._ledger, recall)
        self._segments, self._history = self._roster.segments, History(self._roster)
        self._turn = False  # whether a minute has begun since the last drain
        self._passed = self._minute = 0.0
        for key in state:
            if key.startswith((SEGMENT, HISTORY)) and not key.endswith((KNOWN, PENDING)):
                self._load(key, state)
        self._journal = Journal(state, self._ledger.evaluated)
        self._oldest = min((reading.earliest(table) for _, table in self._journal.queue), default=np.inf)
        self._redo(state)

    @property
    def counts(self) -> dict[str, int]:
        return dict(self._ledger.counts)

    def add(self, batch: pa.Table, now: float | None, history: bool = False) -> None:
        """Takes a batch, as `batch.schema` describes it. `now` is None in a replay.

        History comes in time order, between the two `Backfill` commands.
        """
        check(self._plan.monitor, batch)
        self._ledger.counts["processed"] += len(batch)
        if not len(batch):
            return
        if history:
            self._evaluate(now)
            self._history.add(batch, now)
            return
        self._journal.add(batch, stored=now is not None)
        self._oldest = min(self._oldest, reading.earliest(batch))
        if self._journal.queued >= (MAX_REPLAYED if now is None else MAX_QUEUED):
            self._evaluate(now)

    def tick(self, now: float, idle_seconds: float | None = None) -> None:
        """To be called every second. Live traffic is judged once a minute, and history within seconds."""
        ledger, minute = self._ledger, (now - GRACE) // MINUTE * MINUTE
        turned = minute != self._minute
        wanted = self._oldest < minute or len(self._segments) < FEW_SEGMENTS
        if turned or (wanted and now - self._passed >= PACE * len(self._segments)):
            self._evaluate(now)
        if not turned:
            return
        self._minute, self._turn = minute, True
        ledger.listening, ledger.ticked = now if now - ledger.ticked > AWAY else ledger.listening, now
        for key, segment in list(self._segments.items()):
            if idle_seconds is not None and now - segment.heard > idle_seconds:
                self._roster.retire(key, now, archive=True)
        together(
            self._wait(key, max(segment.heard, ledger.listening), now, now - GRACE)
            for key, segment in list(self._segments.items())
        )

    def finish(self) -> None:
        """Ends a replay: the log's last moment stands in for the clock."""
        self._evaluate(None)
        now = max((segment.newest for segment in self._segments.values()), default=0.0)
        together(self._wait(key, each.newest, now, np.inf) for key, each in list(self._segments.items()))

    def apply(self, command: Command, now: float) -> None:
        """Raises CommandError if the command cannot be carried out, which then changes nothing."""
        self._evaluate(now)
        if isinstance(command, Mark):
            marks = [
                mark for mark in self._ledger.marks if (mark.until or mark.at).timestamp() > now - MARKS_FOR
            ]
            if command.kind == "load_test":  # marking it again corrects its end
                marks = [replace(m, until=command.at) if _is_same_test(m, command) else m for m in marks]
            self._ledger.marks = [*marks[1 - MAX_MARKS :], command]
        elif isinstance(command, Backfill):
            self._history.step(command.step, now)
        else:
            key = self._subject(command)
            segment = clone(self._segments[key])
            context = self._roster.context(segment)
            commands.apply(segment, context, command, now)
            self._segments[key], context.report = segment, reports.report(segment, context)
            self._roster.collect(key, context)

    def drain(self, state: bool = True) -> Output:
        """All that changed since the last call. Its parts belong in one transaction."""
        roster, evaluated = self._roster, self._ledger.evaluated
        if state:
            roster.store(self._turn, everything=self._journal.rows > MAX_JOURNAL)
            self._turn = False
            roster.out.state |= self._journal.changes(
                min(roster.unsaved.values(), default=evaluated), evaluated
            )
            if (ledger := encode(self._ledger)) != self._stored_ledger:
                roster.out.state[LEDGER] = self._stored_ledger = ledger
        return roster.drain()

    def fits(self) -> list[Fit]:
        return [fit for segment in self._segments.values() for fit in fits.records(self._plan, segment)]

    def reports(self) -> list[SegmentReport]:
        return [reports.report(*self._shown(segment)) for segment in self._segments.values()]

    def details(self) -> list[SegmentDetail]:
        return [reports.detail(*self._shown(segment)) for segment in self._segments.values()]

    def _load(self, name: str, state: Mapping[str, bytes]) -> None:
        if segment := self._roster.read(name, state.get):
            key = self._roster.key(segment.key)
            if name.startswith(HISTORY):
                self._history.segments[key] = segment
            else:
                self._segments[key] = segment
                self._roster.shelve(key)

    def _shown(self, segment: Segment) -> tuple[Segment, Context]:
        return alone(clock.as_shown(segment, self._roster.context(segment)))

    def _subject(self, command: Accept | Restore) -> Key:
        if isinstance(command, Restore):
            if (key := self._roster.key(command.segment)) in self._segments:
                return key
            raise CommandError(
                f"{self._plan.name} is not watching a segment {segment_label(command.segment)}"
            )
        for key, segment in self._segments.items():
            if any(each.id == command.incident for each in segment.open_incidents()):
                return key
        raise CommandError(f"incident {command.incident} is not open")

    def _evaluate(self, now: float | None) -> None:
        """Hands the queued rows to their segments, once all of them are in the census."""
        if not self._journal.queued:
            return
        ledger, roster, batch, taking = self._ledger, self._roster, self._journal.take(), []
        rows, names = reading.read(self._plan, batch)
        spare = roster.dispensable(now or float(rows.time[0]))
        for key, at in reading.by_segment(self._plan, batch):
            if key not in self._segments and roster.full:
                if (leaving := next(spare, None)) is None:
                    ledger.counts["over_limit"] += len(at)
                    continue
                roster.retire(leaving, now or 0.0, archive=False)
            own = rows[at]
            segment = self._segments.get(key) or roster.admit(key, own)
            own = clock.timely(segment, own)
            ledger.counts["late"] += len(at) - len(own)
            if len(own):
                ledger.census.count(segment, own)
                roster.unsaved.setdefault(key, ledger.evaluated)
                segment.taken = self._journal.last
                taking.append((key, own))
        ledger.evaluated, self._passed, self._oldest = self._journal.last, now or 0.0, np.inf
        together(self._advance(key, own, names, now) for key, own in taking)
        ledger.census.trim()

    def _advance(self, key: Key, rows: Rows, names: Names, now: float | None) -> Task[None]:
        segment = self._segments[key]
        with self._roster.working_on(key, now, len(rows)) as context:
            yield from clock.advance(segment, context, rows, names)
            segment.heard = now or segment.newest
            if now is not None:
                over = clock.is_over(segment, now - GRACE)
                shown = (yield from clock.preview(segment, context)) if over else segment
                context.report = reports.report(shown, context)

    def _wait(self, key: Key, heard: float, now: float, closed: float) -> Task[None]:
        segment = self._segments[key]
        over = clock.is_over(segment, closed)
        if over or now - heard > MINUTE:
            with self._roster.working_on(key, now) as context:
                shown = (yield from clock.preview(segment, context)) if over else segment
                clock.wait(segment, context, heard, now)
                if over or context.incidents:
                    shown.silent = segment.silent
                    context.report = reports.report(shown, context)

    def _redo(self, state: Mapping[str, bytes]) -> None:
        """Takes again the journal's rows that stored segments lack; what they yielded is stored already."""
        ticked, stored = self._ledger.ticked, {key: segment.taken for key, segment in self._segments.items()}
        for entries in self._journal.redo(state, MAX_QUEUED):
            batch = journal.joined(entries)
            entry = np.repeat([number for number, _ in entries], [len(table) for _, table in entries])
            (rows, names), tasks = reading.read(self._plan, batch), []
            for key, at in reading.by_segment(self._plan, batch):
                segment = self._segments.get(key)
                if segment and len(own := clock.timely(segment, rows[at[entry[at] > stored[key]]])):
                    self._roster.unsaved[key], segment.taken = stored[key], self._ledger.evaluated
                    segment.heard = max(segment.heard, min(float(own.time.max()), ticked))
                    tasks.append(self._take_again(key, own, names))
            together(tasks)

    def _take_again(self, key: Key, rows: Rows, names: Names) -> Task[None]:
        segment = self._segments[key]
        with self._roster.working_on(key, self._ledger.ticked, len(rows)):
            yield from clock.advance(segment, self._roster.context(segment), rows, names)


def _is_same_test(old: Mark, new: Mark) -> bool:
    running = old.until is not None and old.until > new.at
    return running and (old.text, old.match) == (new.text, new.match)
