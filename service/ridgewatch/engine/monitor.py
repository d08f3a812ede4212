"""One monitor's engine: it queues batches, hands their rows to segments, and reports what changed."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
from msgspec import MsgspecError, Struct

from ridgewatch.config import Monitor
from ridgewatch.engine import backfill, clock, commands, fits, journal, reports, roster, state
from ridgewatch.engine import rows as reading
from ridgewatch.engine.acceptance import CommandError
from ridgewatch.engine.journal import Journal
from ridgewatch.engine.plan import Plan
from ridgewatch.engine.rows import Rows
from ridgewatch.engine.segment import Context, Segment
from ridgewatch.engine.state import DAY, MINUTE
from ridgewatch.records import (
    Accept,
    Backfill,
    Command,
    Fault,
    Fit,
    Incident,
    Mark,
    Output,
    SegmentDetail,
    SegmentReport,
    segment_id,
    segment_label,
)

LEDGER, SEGMENT, HISTORY, ARCHIVE = "ledger", "segment/", "history/", "archive/"
MAX_QUEUED = 250_000  # rows; enough to spread the cost of a pass over its segments
MAX_JOURNAL = 1_500_000  # rows, beyond which every segment is stored at once
GRACE = 5.0  # seconds after a minute's end for its last requests to arrive
PACE = 0.06  # seconds between passes for each segment, which bounds the CPU that lagging senders cost
AWAY = 3 * MINUTE  # without a tick: the engine was not listening, so nobody was silent
MAX_MARKS, MARKS_FOR = 1_000, 14 * DAY


class Ledger(Struct):
    """What belongs to the monitor rather than to a segment."""

    counts: dict[str, int]
    evaluated: int = 0  # the last journal entry that segments have taken
    marks: list[Mark] = []
    census: roster.Census = {}
    ticked: float = 0.0
    listening: float = 0.0


class Engine:
    """Has no clock and does no I/O: time comes in as `now`, and state goes out through `drain`."""

    def __init__(
        self,
        name: str,
        monitor: Monitor,
        state: Mapping[str, bytes] | None = None,
        recall: Callable[[str], bytes | None] | None = None,
    ) -> None:
        self._plan, self._recall = Plan(name, monitor), recall
        self._segments: dict[str, Segment] = {}  # by id
        self._past: dict[str, Segment] = {}  # being backfilled
        self._ids: dict[tuple[str, ...], str] = {}
        self._unsaved: dict[str, int] = {}  # by id: the last journal entry that its stored form has
        self._urgent: set[str] = set()  # to store at the next drain
        self._incidents: dict[str, Incident] = {}
        self._reports: dict[str, SegmentReport] = {}
        self._out = Output()
        self._turn = False  # whether some segments are due to be stored
        self._passed = self._minute = 0.0
        self._oldest = np.inf  # of the queued rows
        self._load(state or {})

    @property
    def counts(self) -> dict[str, int]:
        return dict(self._ledger.counts)

    def add(self, batch: pa.Table, now: float | None, history: bool = False) -> None:
        """Takes a batch, as `batch.schema` describes it. `now` is None in a replay."""
        self._ledger.counts["processed"] += len(batch)
        if not len(batch):
            return
        if history:
            self._backfill(batch, now)
            return
        self._journal.add(batch, stored=now is not None)
        self._oldest = min(self._oldest, reading.earliest(batch))
        if self._journal.queued >= MAX_QUEUED:
            self._evaluate(now)

    def tick(self, now: float, idle_seconds: float | None = None) -> None:
        """To be called every second. Live traffic is judged once a minute, and history within seconds."""
        ledger, minute = self._ledger, (now - GRACE) // MINUTE * MINUTE
        turned = minute != self._minute
        behind = self._oldest < minute or len(self._segments) < 16
        if self._journal.queued and (turned or (behind and now - self._passed >= PACE * len(self._segments))):
            self._evaluate(now)
        if not turned:
            return
        self._minute, self._turn = minute, True
        ledger.listening, ledger.ticked = now if now - ledger.ticked > AWAY else ledger.listening, now
        for key, segment in list(self._segments.items()):
            if idle_seconds is not None and now - segment.heard > idle_seconds:
                self._retire(key, now, archive=True)
            else:
                self._wait(key, max(segment.heard, ledger.listening), now, now - GRACE)

    def finish(self) -> None:
        """Ends a replay: the log's last moment stands in for the clock."""
        self._evaluate(None)
        now = max((segment.newest for segment in self._segments.values()), default=0.0)
        for key, segment in list(self._segments.items()):
            self._wait(key, segment.newest, now, np.inf)

    def apply(self, command: Command, now: float) -> None:
        self._evaluate(now)
        if isinstance(command, Mark):
            marks = [
                mark for mark in self._ledger.marks if (mark.until or mark.at).timestamp() > now - MARKS_FOR
            ]
            self._ledger.marks = [*marks[1 - MAX_MARKS :], command]
        elif isinstance(command, Backfill):
            self._end_backfill(now, merge=command.step == "finish")
        else:
            key = (
                self._subject(command.incident)
                if isinstance(command, Accept)
                else segment_id(command.segment)
            )
            if key not in self._segments:
                assert not isinstance(command, Accept)
                raise CommandError(
                    f"{self._plan.name} is not watching a segment {segment_label(command.segment)}"
                )
            segment = state.clone(self._segments[key])
            context = self._context(segment)
            commands.apply(segment, context, command, now)
            self._segments[key] = segment
            self._collect(key, context, reports.report(segment, context))

    def drain(self, state: bool = True) -> Output:
        """All that changed since the last call. Its parts belong in one transaction."""
        if state:
            self._store()
        out, self._out = self._out, Output()
        out.incidents, out.reports = list(self._incidents.values()), list(self._reports.values())
        self._incidents, self._reports = {}, {}
        return out

    def fits(self) -> list[Fit]:
        targets = range(len(self._plan.targets))
        return [
            fit for s in self._segments.values() for t in targets if (fit := fits.record(self._plan, s, t))
        ]

    def reports(self) -> list[SegmentReport]:
        return [reports.report(*commands.as_shown(s, self._context(s))) for s in self._segments.values()]

    def details(self) -> list[SegmentDetail]:
        return [reports.detail(*commands.as_shown(s, self._context(s))) for s in self._segments.values()]

    def _context(self, segment: Segment) -> Context:
        marks = [mark for mark in self._ledger.marks if mark.match.items() <= segment.key.items()]
        return Context(
            self._plan, self._plan.monitor.alerts_for(segment.key), marks, roster.fleet(self._ledger.census)
        )

    def _subject(self, incident: str) -> str:
        for key, segment in self._segments.items():
            if any(each.id == incident for each in segment.open_incidents()):
                return key
        raise CommandError(f"incident {incident} is not open")

    def _split(self, batch: pa.Table) -> tuple[Iterator[tuple[str, dict[str, str], Rows]], reading.Names]:
        rows, names = reading.read(self._plan, batch)

        def parts() -> Iterator[tuple[str, dict[str, str], Rows]]:
            for values, at in reading.by_segment(self._plan, batch):
                fields = dict(zip(self._plan.monitor.by, values, strict=True))
                key = self._ids.get(values) or segment_id(fields)
                yield key, fields, rows[at]
                if key in self._segments:
                    self._ids[values] = key

        return parts(), names

    def _evaluate(self, now: float | None) -> None:
        """Hands the queued rows to their segments."""
        if not self._journal.queued:
            return
        ledger, taking, spare = self._ledger, [], None
        parts, names = self._split(self._journal.take())
        for key, fields, rows in parts:
            if key not in self._segments and len(self._segments) >= self._plan.monitor.max_segments:
                if spare is None:
                    spare = roster.dispensable(self._segments, now or float(rows.time[0]))
                while spare and self._segments[spare[-1]].taken > ledger.evaluated:
                    spare.pop()
                if not spare:
                    ledger.counts["over_limit"] += len(rows)
                    continue
                self._retire(spare.pop(), now or 0.0, archive=False)
            segment = self._segments.get(key) or self._admit(key, fields, rows)
            timely = clock.timely(segment, rows)
            ledger.counts["late"] += len(rows) - len(timely)
            if len(timely):
                roster.count(ledger.census, segment, timely)
                self._unsaved.setdefault(key, ledger.evaluated)
                segment.taken = self._journal.last
                taking.append((key, timely))
        ledger.evaluated, self._passed, self._oldest = self._journal.last, now or 0.0, np.inf
        for key, rows in taking:
            with self._guard(key, len(rows), now):
                self._advance(key, rows, names, now)
        ledger.census = roster.trimmed(ledger.census)

    def _advance(self, key: str, rows: Rows, names: reading.Names, now: float | None) -> None:
        segment = shown = self._segments[key]
        context = self._context(segment)
        clock.advance(segment, context, rows, names)
        segment.heard = now or segment.newest
        if now is not None and clock.is_over(segment, now - GRACE):
            shown = clock.preview(segment, context)
        self._collect(key, context, None if now is None else reports.report(shown, context))

    def _wait(self, key: str, heard: float, now: float, closed: float) -> None:
        segment = shown = self._segments[key]
        over = clock.is_over(segment, closed)
        if over or now - heard > MINUTE:
            with self._guard(key, 0, now):
                context = self._context(segment)
                if over:
                    shown = clock.preview(segment, context)
                clock.wait(segment, context, heard, now)
                if over or context.incidents:
                    shown.silent = segment.silent
                    self._collect(key, context, reports.report(shown, context))

    def _collect(self, key: str, context: Context, report: SegmentReport | None) -> None:
        self._incidents |= context.incidents
        self._out.fits += context.fits
        if report:
            self._reports[key] = report
        if context.incidents or context.learned:
            self._urgent.add(key)

    @contextmanager
    def _guard(self, key: str, rows: int, now: float | None) -> Iterator[None]:
        """A segment that raises is set aside and starts afresh; the others go on. A replay just fails."""
        try:
            yield
        except Exception as error:
            if now is None:
                raise
            self._ledger.counts["set_aside"] += rows
            self._out.faults.append(Fault(self._segments[key].key, f"{type(error).__name__}: {error}"))
            self._retire(key, now, archive=False)

    def _admit(self, key: str, fields: dict[str, str], rows: Rows) -> Segment:
        data = self._recall(ARCHIVE + key) if self._recall else None
        data = self._out.state.get(ARCHIVE + key, data)
        segment = (self._decoded(key, data) if data else None) or Segment.of(self._plan, fields, rows)
        if data:
            self._out.state[ARCHIVE + key] = None
        self._segments[key] = segment
        self._urgent.add(key)
        self._out.retired = [each for each in self._out.retired if each != fields]
        return segment

    def _retire(self, key: str, now: float, archive: bool) -> None:
        segment = self._segments.pop(key)
        context = self._context(segment)
        segment.end_incidents(context, now, "expired" if archive else "superseded")
        self._incidents |= context.incidents
        self._out.retired.append(segment.key)
        self._out.state[SEGMENT + key] = None
        if archive:
            self._out.state[ARCHIVE + key] = state.encode(segment)
        self._urgent.discard(key)
        for index in self._unsaved, self._reports:
            index.pop(key, None)
        self._ids.pop(tuple(segment.key.values()), None)

    def _backfill(self, batch: pa.Table, now: float | None) -> None:
        """Rows from before a segment's span are learned apart; those after it simply continue it."""
        self._evaluate(now)
        counts, (parts, names) = self._ledger.counts, self._split(batch)
        for key, fields, rows in parts:
            live, total = self._segments.get(key), len(rows)
            if live is None and self._recall and self._recall(ARCHIVE + key):
                live = self._admit(key, fields, rows)
            if (
                live is None
                and key not in self._past
                and len(self._segments.keys() | self._past) >= self._plan.monitor.max_segments
            ):
                counts["over_limit"] += total
                continue
            before, after = (
                (rows[rows.time < live.earliest], rows[rows.time > live.newest]) if live else (rows, rows[:0])
            )
            counts["skipped"] += total - len(before) - len(after)
            if len(before):
                past = self._past[key] = self._past.get(key) or Segment.of(self._plan, fields, before)
                if len(before := clock.timely(past, before)):
                    clock.advance(past, self._context(past), before, names)
                self._out.state[HISTORY + key] = state.encode(past)
            if len(after):
                with self._guard(key, len(after), now):
                    self._segments[key].taken = self._ledger.evaluated
                    self._advance(key, after, names, now)
                    self._urgent.add(key)

    def _end_backfill(self, now: float, merge: bool) -> None:
        for key, past in self._past.items():
            self._out.state[HISTORY + key] = None
            if merge:
                live = self._segments.setdefault(key, past)
                with self._guard(key, 0, now):
                    context = self._context(live)
                    if live is past:
                        past.heard, past.taken = now, self._ledger.evaluated
                        backfill.adopt(past, context)
                    else:
                        backfill.merge(live, past, context)
                    self._collect(key, context, reports.report(*commands.as_shown(live, context)))
                    self._urgent.add(key)
        self._past = {}

    def _decoded(self, key: str, data: bytes) -> Segment | None:
        try:
            return Segment.decode(self._plan, data)
        except (MsgspecError, ValueError) as error:
            self._out.faults.append(Fault({"id": key}, f"its stored state does not load: {error}"))
            self._out.state[SEGMENT + key] = None
            return None

    def _load(self, stored: Mapping[str, bytes]) -> None:
        counts = dict.fromkeys(("processed", "late", "over_limit", "skipped", "set_aside"), 0)
        self._ledger = state.decode(stored[LEDGER], Ledger) if LEDGER in stored else Ledger(counts)
        self._stored_ledger, entries = stored.get(LEDGER), {}
        for name, data in stored.items():
            kind, key = name[: name.find("/") + 1], name.partition("/")[2]
            if kind == journal.PREFIX:
                entries[int(key)] = data
            elif kind in (SEGMENT, HISTORY) and (segment := self._decoded(key, data)):
                (self._segments if kind == SEGMENT else self._past)[key] = segment
        self._journal = Journal(entries, self._ledger.evaluated)
        self._oldest = min((reading.earliest(table) for _, table in self._journal.queue), default=np.inf)
        if redo := self._journal.redo:
            self._journal.redo = []
            entry = np.repeat([number for number, _ in redo], [len(table) for _, table in redo])
            parts, names = self._split(journal.joined(redo))
            for key, _, rows in parts:
                segment = self._segments.get(key)
                if (
                    segment
                    and len(rows := rows[entry[rows.seq] > segment.taken])
                    and len(rows := clock.timely(segment, rows))
                ):
                    self._unsaved[key], segment.taken = segment.taken, self._ledger.evaluated
                    segment.heard = max(segment.heard, min(float(rows.time.max()), self._ledger.ticked))
                    with self._guard(key, len(rows), self._ledger.ticked):
                        clock.advance(segment, self._context(segment), rows, names)

    def _store(self) -> None:
        """Eventful segments at once; the others in turn, each within about ten minutes."""
        waiting = sorted(self._unsaved, key=self._unsaved.__getitem__) if self._unsaved else []
        share = (
            len(waiting)
            if self._journal.rows > MAX_JOURNAL
            else max(16, len(self._segments) // 10) * self._turn
        )
        for key in self._urgent.union(waiting[:share]):
            self._out.state[SEGMENT + key] = state.encode(self._segments[key])
            self._unsaved.pop(key, None)
        self._urgent, self._turn = set(), False
        evaluated = self._ledger.evaluated
        self._out.state |= self._journal.changes(min(self._unsaved.values(), default=evaluated), evaluated)
        if (ledger := state.encode(self._ledger)) != self._stored_ledger:
            self._out.state[LEDGER] = self._stored_ledger = ledger
