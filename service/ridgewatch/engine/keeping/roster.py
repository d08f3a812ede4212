"""A monitor's segments: which are admitted, which leave, and which are due to be stored."""

from collections.abc import Iterator
from contextlib import contextmanager
from heapq import nsmallest

from msgspec import MsgspecError, Struct

from ridgewatch.engine.keeping import storage
from ridgewatch.engine.keeping.census import Census
from ridgewatch.engine.keeping.storage import ARCHIVE, SEGMENT, Recall
from ridgewatch.engine.plan import Plan
from ridgewatch.engine.rows import Rows
from ridgewatch.engine.segment import Context, Segment
from ridgewatch.engine.state import MINUTE
from ridgewatch.errors import Unavailable
from ridgewatch.records import Fault, Incident, Mark, Output, SegmentReport, segment_id

NEWCOMER_IDLE = 10 * MINUTE  # after this long, a segment without a fit may give its place to another
STORED_EVERY = 10  # minutes, for an uneventful segment
STORED_A_PASS = 16  # so that storing hardly delays the pass that judges a minute

Key = tuple[str, ...]  # a segment's `by` values


class Ledger(Struct):
    """What belongs to the monitor rather than to a segment."""

    counts: dict[str, int]
    census: Census
    evaluated: int = 0  # the last journal entry that segments have taken
    marks: list[Mark] = []
    backfilling: float | None = None  # when the open run of history was last heard from
    ticked: float = 0.0
    listening: float = 0.0  # since when it has been ticked without a break


class Roster:
    def __init__(self, plan: Plan, ledger: Ledger, recall: Recall | None) -> None:
        self.plan, self.ledger, self._recall = plan, ledger, recall
        self.segments: dict[Key, Segment] = {}
        self.unsaved: dict[Key, int] = {}  # the last journal entry that the stored form has
        self.urgent: set[Key] = set()  # to store at the next drain
        self.out = Output()
        self._share = 0  # of uneventful segments, still to store in this minute
        self._incidents: dict[str, Incident] = {}
        self._reports: dict[Key, SegmentReport] = {}

    def fields(self, key: Key) -> dict[str, str]:
        return dict(zip(self.plan.monitor.by, key, strict=True))

    def key(self, fields: dict[str, str]) -> Key:
        return tuple(fields.get(name, "") for name in self.plan.monitor.by)

    def name(self, prefix: str, key: Key) -> str:
        return prefix + segment_id(self.fields(key))

    @property
    def full(self) -> bool:
        return len(self.segments) >= self.plan.monitor.max_segments

    def context(self, segment: Segment) -> Context:
        marks = [mark for mark in self.ledger.marks if mark.match.items() <= segment.key.items()]
        return Context(self.plan, segment.yardstick.alerts, marks, self.ledger.census.fleet)

    def read(self, name: str, fetch: Recall) -> Segment | None:
        if not (stored := storage.fetched(name, fetch)):
            return None
        try:
            return storage.read(self.plan, stored)
        except (MsgspecError, ValueError) as error:
            self.out.faults.append(Fault({"state": name}, f"its stored state does not load: {error}"))
            self.out.state |= storage.erased(name)
            if name.startswith(SEGMENT):
                self.out.lost.append(name.removeprefix(SEGMENT))
            return None

    def recalled(self, key: Key) -> Segment | None:
        """Brings a retired segment back."""
        name = self.name(ARCHIVE, key)
        fetch = self._recall if self._recall and name not in self.out.state else self.out.state.get
        if not (segment := self.read(name, fetch)):
            return None
        self.out.state |= storage.erased(name)
        return self.enter(key, segment)

    def shelve(self, key: Key) -> None:
        if self._recall:
            storage.shelve(self.name(SEGMENT, key), self.segments[key], self._recall)

    def admit(self, key: Key, rows: Rows) -> Segment:
        return self.recalled(key) or self.enter(key, Segment.of(self.plan, self.fields(key), rows))

    def enter(self, key: Key, segment: Segment) -> Segment:
        self.segments[key], segment.taken, segment.revised = segment, self.ledger.evaluated, True
        if segment.key in self.out.retired:
            self.out.retired.remove(segment.key)
        return segment

    def dispensable(self, now: float) -> Iterator[Key]:
        """Segments that may give up their place, least used first. One with a fit never does."""
        idle = [
            key
            for key, s in self.segments.items()
            if not s.yardstick.territory and now - s.heard > NEWCOMER_IDLE
        ]
        for key in sorted(idle, key=lambda key: (self.segments[key].events, self.segments[key].heard)):
            if self.segments[key].taken <= self.ledger.evaluated:  # or else it has rows in this very pass
                yield key

    def retire(self, key: Key, now: float, archive: bool) -> None:
        segment = self.segments.pop(key)
        context = self.context(segment)
        segment.end_incidents(context, now, "expired" if archive else "superseded")
        self._incidents |= context.incidents
        self.out.retired.append(segment.key)
        if archive:
            self.out.state |= storage.written(self.name(ARCHIVE, key), segment)
        self.out.state |= storage.erased(self.name(SEGMENT, key))
        self.urgent.discard(key)
        self.unsaved.pop(key, None)
        self._reports.pop(key, None)

    @contextmanager
    def working_on(self, key: Key, now: float | None, rows: int = 0) -> Iterator[Context]:
        """Collects what the work yields. A segment that raises is set aside, and starts afresh with its
        next rows, while the others go on; a replay just fails."""
        segment = self.segments[key]
        context = self.context(segment)
        try:
            yield context
        except Exception as error:
            if now is None or isinstance(error, Unavailable):
                raise
            self.ledger.counts["set_aside"] += rows
            self.out.faults.append(Fault(segment.key, f"{type(error).__name__}: {error}"))
            self.retire(key, now, archive=False)
        else:
            self.collect(key, context)

    def collect(self, key: Key, context: Context) -> None:
        self._incidents |= context.incidents
        self.out.fits += context.fits
        if context.report:
            self._reports[key] = context.report
        if context.incidents:
            self.urgent.add(key)

    def store(self, turn: bool, everything: bool) -> None:
        """Eventful segments at once, and the others in turn. `turn` says that a minute has begun."""
        count = len(self.unsaved) if everything else 0
        if turn:  # what is left of the last minute's share cannot wait
            count, self._share = count + self._share, max(STORED_A_PASS, len(self.segments) // STORED_EVERY)
        more = min(self._share, STORED_A_PASS)
        self._share -= more
        due = self.urgent.union(nsmallest(count + more, self.unsaved, key=self.unsaved.__getitem__))
        self.urgent = set()
        for key, segment in self.segments.items():
            if segment.revised or segment.earlier or key in due:
                self.out.state |= storage.written(self.name(SEGMENT, key), segment, whole=False)
                self.unsaved.pop(key, None)
                segment.revised = False
            if segment.knowledge or segment.earlier:
                self.shelve(key)

    def drain(self) -> Output:
        out, self.out = self.out, Output()
        out.incidents, out.reports = list(self._incidents.values()), list(self._reports.values())
        self._incidents, self._reports = {}, {}
        return out
