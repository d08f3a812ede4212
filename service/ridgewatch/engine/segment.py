"""The state of one segment, and the context in which it is advanced."""

from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from msgspec import UNSET, Struct
from msgspec.structs import replace

from ridgewatch.config import Alerts
from ridgewatch.engine.alerting.alarms import Alarm
from ridgewatch.engine.explaining.sentences import IN_ALL, SO_FAR
from ridgewatch.engine.explaining.suspects import Suspects
from ridgewatch.engine.judging.evidence import Evidence
from ridgewatch.engine.judging.slices import Slot
from ridgewatch.engine.judging.tenants import Crowd
from ridgewatch.engine.judging.windows import COMMON, Buckets
from ridgewatch.engine.judging.yardstick import Yardstick
from ridgewatch.engine.learning.knowledge import Knowledge
from ridgewatch.engine.learning.pending import Pending
from ridgewatch.engine.plan import Plan
from ridgewatch.engine.rows import Names, Rows
from ridgewatch.engine.state import NEVER, decode
from ridgewatch.records import (
    SEVERITY,
    Fit,
    Incident,
    Kind,
    Mark,
    SegmentReport,
    digest,
    moment,
    segment_label,
)

KNOWN, PENDING = "/known", "/pending"  # the parts that are stored apart
UNSTORED: Any = UNSET  # a field that has this value is left out of the stored form


@dataclass
class Context:
    """What a segment needs from its monitor, and what it hands back."""

    plan: Plan
    alerts: Alerts
    marks: list[Mark] = field(default_factory=list)  # those that apply to it
    fleet: Callable[[float], int] = lambda _: 1  # how many segments were active at a time
    incidents: dict[str, Incident] = field(default_factory=dict)
    fits: list[Fit] = field(default_factory=list)
    evidence: Evidence | None = None  # the latest, which saves the report from working it out again
    report: SegmentReport | None = None

    def publish(self, incident: Incident) -> Incident:
        self.incidents[incident.id] = incident
        return incident

    def resolve(self, incident: Incident, at: float, resolution: Any) -> Incident:
        ended = replace(incident, resolved_at=max(moment(at), incident.fired_at), resolution=resolution)
        if ended.summary.endswith(SO_FAR):
            ended.summary = ended.summary.removesuffix(SO_FAR) + IN_ALL
        return self.publish(ended)


class Segment(Struct, kw_only=True):
    key: dict[str, str]
    # The clock
    first: float
    earliest: float  # the same as `first`, unless history was put before it
    newest: float  # of all its rows
    closed: float  # the same, at the last row before `open`
    open: Rows  # the bucket that is still filling
    events: int = 0
    heard: float = 0.0  # when rows last arrived
    taken: int = 0  # the last journal entry that it has seen
    # Watching
    buckets: Buckets
    latest: Pending  # the pending rows that are not yet among the earlier
    rarity: list[float]  # of each target, among the recent rows
    last_with: list[int]  # for each target, the last closed row that had it
    crowd: Crowd
    names: Names = {}
    slots: list[Slot] = []
    deploys: list[Mark] = []
    suspects: dict[int, Suspects] = {}
    alarms: dict[str, Alarm] = {}
    notices: dict[str, Incident] = {}  # open incidents that no alarm follows: silence, creep, accepted
    early: dict[str, Incident] = {}  # by rule: fired on a minute that only the clock has closed
    previewed: int = 0
    patience: float | None = None  # how long a silence since `newest` may last, once that was asked
    silent: bool = False  # the clock has reported the silence since `newest`
    excess: list[float]
    # Learning
    learned: int = 0  # rows before this one have been released
    unfitted: dict[int, int] = {}  # by target without a fit: the rows that it has towards one
    judged_from: list[int]  # for each main channel, the first row after its normal last started over
    born: int = 0  # the row at which any fit last did
    due_rows: int = 12  # it learns at this row,
    due_hour: float = NEVER  # or at this time with `due_few` rows,
    due_few: int = 0
    due_latest: float = NEVER  # or at this time
    references: list[float | None]  # for each amount, the lasting level that creep is measured from
    referenced: dict[int, float] = {}  # and when it was set
    gains: dict[int, tuple[float, float]] = {}  # by target: the end of an improvement's trial, and its size
    creep_due: float = 0.0
    # Its two largest parts are stored apart. Most minutes need neither, so they are None until asked for.
    knowledge: Knowledge | None = None
    earlier: Pending | None = None
    recall: Callable[[str], bytes] = UNSTORED
    yardstick: Yardstick = UNSTORED
    revised: bool = False  # its knowledge, since that was stored

    @classmethod
    def of(cls, plan: Plan, key: dict[str, str], rows: Rows) -> "Segment":
        """A segment about to receive these rows as its first."""
        first, none = float(rows.time[0]), rows[:0].copy()
        segment = cls(
            key=key,
            first=first,
            earliest=first,
            newest=first,
            closed=first,
            open=none,
            buckets=no_buckets(plan),
            latest=Pending(none.compact()),
            earlier=Pending(none.compact()),
            rarity=[1.0] * len(plan.targets),
            last_with=[-1] * len(plan.targets),
            crowd=Crowd.empty(),
            excess=[0.0] * len(plan.targets),
            knowledge=Knowledge.empty(plan, none),
            judged_from=[0] * plan.mains,
            references=[None] * plan.amounts,
        )
        segment.revise(plan)
        return segment

    @property
    def known(self) -> Knowledge:
        """Whatever changes it must then call `revise`."""
        self.knowledge = self.knowledge or decode(self.recall(KNOWN), Knowledge)
        return self.knowledge

    @property
    def pending(self) -> Pending:
        """The earlier rows, with the latest moved onto them."""
        self.earlier = earlier = self.earlier or decode(self.recall(PENDING), Pending)
        if len(latest := self.latest.recent):
            earlier.extend(latest, self.latest.held, self.rarity)
            self.latest = Pending(latest[:0].copy())
        return earlier

    def measure(self, plan: Plan) -> None:
        self.yardstick = Yardstick(plan, plan.monitor.alerts_for(self.key), self.known, self.slots)

    def revise(self, plan: Plan) -> None:
        self.measure(plan)
        self.revised, self.patience, self.unfitted = True, None, {}
        for t, learner in enumerate(self.known.learners):
            if not learner.model:
                rows = self.pending.recent
                waiting = rows.y[t, rows.seq >= max(self.learned, self.judged_from[t])]
                self.unfitted[t] = len(learner.sample.rows) + int(np.count_nonzero(waiting >= 0))

    @property
    def label(self) -> str:
        return segment_label(self.key)

    @property
    def settled(self) -> int:
        """The number of the first row that is not in a closed bucket."""
        return self.events - len(self.open)

    def incident(
        self, plan: Plan, kind: Kind, target: int | None, started: float, fired: float, *mark: object
    ) -> Incident:
        """A new incident; `mark` tells it from the segment's others of its kind."""
        name = None if target is None else plan.targets[target]
        return Incident(
            id=digest(plan.name, self.key, name, kind, self.first, *mark),
            kind=kind,
            severity=SEVERITY[kind],
            monitor=plan.name,
            target=name,
            segment=self.key,
            started_at=moment(min(started, fired)),
            fired_at=moment(fired),
            unit=None if target is None else plan.units[target],
        )

    def open_incidents(self) -> list[Incident]:
        followed = [alarm.incident for alarm in self.alarms.values() if alarm.incident]
        return [
            each for each in (*followed, *self.notices.values(), *self.early.values()) if not each.resolved_at
        ]

    def end_incidents(
        self,
        context: Context,
        at: float,
        resolution: str,
        target: int | None = None,
        sparing: Container[str] = (),
    ) -> None:
        """Closes the incidents of one target, or all."""
        ending = [
            each
            for each in self.open_incidents()
            if target is None or each.target == context.plan.targets[target]
        ]
        ids = {context.resolve(each, at, resolution).id for each in ending if each.id not in sparing}
        for alarm in self.alarms.values():
            if alarm.incident and (alarm.incident.id in ids or alarm.incident.resolved_at):
                alarm.close(self.settled)
        self.notices = {key: each for key, each in self.notices.items() if each.id not in ids}
        self.early = {key: each for key, each in self.early.items() if each.id not in ids}


def no_buckets(plan: Plan) -> Buckets:
    rows = np.zeros(0, int)
    sums, base = np.zeros((COMMON + 2 * plan.mains, 0), "f4"), np.zeros((plan.mains, 0), "f4")
    return Buckets(np.zeros(0), sums, rows, rows, base, np.zeros((len(plan.targets), 4, 0), "f4"))
