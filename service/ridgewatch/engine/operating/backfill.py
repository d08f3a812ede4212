"""History is learned apart and then put behind the live segment, whose verdicts stay as they are."""

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from ridgewatch.engine import clock
from ridgewatch.engine import rows as reading
from ridgewatch.engine.alerting.rules import PRICE_CHANGE
from ridgewatch.engine.cohorts import alone
from ridgewatch.engine.keeping import storage
from ridgewatch.engine.keeping.roster import Key, Roster
from ridgewatch.engine.keeping.storage import HISTORY
from ridgewatch.engine.learning import refits, samples
from ridgewatch.engine.learning.diary import LENGTH
from ridgewatch.engine.learning.learner import Learner, Subject
from ridgewatch.engine.operating.acceptance import CommandError
from ridgewatch.engine.reporting import fits, reports
from ridgewatch.engine.rows import Names, Rows
from ridgewatch.engine.segment import Context, Segment
from ridgewatch.engine.state import HOUR, MINUTE, TINY

ABANDONED = MINUTE
TRUSTED_AGE = 3 * HOUR  # where history disagrees with a live fit older than this, the live one stays


class History:
    """Rows within the span that a segment already covers are skipped, so a second run counts nothing."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self.segments: dict[Key, Segment] = {}

    def add(self, batch: pa.Table, now: float | None) -> None:
        """Rows from before a segment's span are learned apart; those after it just continue it."""
        roster, counts = self._roster, self._roster.ledger.counts
        if roster.ledger.backfilling is not None:
            roster.ledger.backfilling = now
        rows, names = reading.read(roster.plan, batch)
        room = roster.plan.monitor.max_segments - len(roster.segments.keys() | self.segments.keys())
        for key, at in reading.by_segment(roster.plan, batch):
            if key not in roster.segments and key not in self.segments:
                if room <= 0:
                    counts["over_limit"] += len(at)
                    continue
                room -= 1
            live, before = roster.segments.get(key) or roster.recalled(key), rows[at]
            if live:
                before, after = before[before.time < live.earliest], before[before.time > live.newest]
                counts["skipped"] += len(at) - len(before) - len(after)
                if len(after):
                    self._continue(key, after, names, now)
            if len(before):
                past = self.segments[key] = self.segments.get(key) or Segment.of(
                    roster.plan, roster.fields(key), before
                )
                timely = clock.timely(past, before)
                counts["late"] += len(before) - len(timely)
                if len(timely):
                    alone(clock.advance(past, roster.context(past), timely, names))
                roster.out.state |= storage.written(roster.name(HISTORY, key), past)

    def _continue(self, key: Key, rows: Rows, names: Names, now: float | None) -> None:
        """Incidents that were open go on; what these rows show besides is not raised."""
        segment = self._roster.segments[key]
        with self._roster.working_on(key, now, len(rows)) as context:
            known = {incident.id for incident in segment.open_incidents()}
            alone(clock.advance(segment, context, rows, names))
            segment.end_incidents(context, segment.newest, "superseded", sparing=known)
            segment.heard, segment.previewed = now or segment.newest, segment.events
            context.incidents = {id: each for id, each in context.incidents.items() if id in known}
            self._roster.urgent.add(key)  # these rows are in no journal
            context.report = reports.report(*alone(clock.as_shown(segment, context)))

    def step(self, step: str, now: float) -> None:
        """One run at a time. One that has fallen silent gives way to the next, and its rows are forgotten."""
        ledger = self._roster.ledger
        if step == "begin" and ledger.backfilling is not None and now - ledger.backfilling < ABANDONED:
            raise CommandError(
                "another backfill of this monitor is under way; try again a minute after it ends"
            )
        if step == "finish" and ledger.backfilling is None:
            raise CommandError("this backfill was displaced by another; run it again")
        self._end(now, merge=step == "finish")
        ledger.backfilling = now if step == "begin" else None

    def _end(self, now: float, merge: bool) -> None:
        roster = self._roster
        for key, past in self.segments.items():
            roster.out.state |= storage.erased(roster.name(HISTORY, key))
            if not merge:
                continue
            live = roster.segments.get(key) or roster.enter(key, past)
            with roster.working_on(key, now) as context:
                if live is past:  # what was wrong then is not raised now
                    past.end_incidents(Context(context.plan, context.alerts), past.newest, "superseded")
                    past.heard, past.previewed = now, past.events
                    context.fits += fits.records(context.plan, past)
                else:
                    _merge(live, past, context)
                context.report = reports.report(*alone(clock.as_shown(live, context)))
        self.segments = {}


def _differ(subject: Subject, own: Learner, other: Learner, rows: Rows, least: float) -> bool:
    """Whether two fits of an amount are so far apart on these rows that a blend would suit neither."""
    if not (own.baseline and other.baseline and len(rows)):
        return False
    X = subject.design(rows)
    gap = np.log(
        (other.baseline.mean(other.baseline.expected(X, None)) + own.baseline.pad + TINY)
        / own.baseline.expected(X, None)
        / own.baseline.mean_ratio
    )
    return bool(
        np.abs(gap).mean() > PRICE_CHANGE
        if other.baseline.exact
        else abs(gap.mean()) > least + 2 * own.baseline.noise / len(rows) ** 0.5
    )


def _merge(live: Segment, past: Segment, context: Context) -> None:
    plan, known, aside = context.plan, live.known, Context(context.plan, context.alerts, context.marks)
    alone(clock.close_open_bucket(past, aside))
    refits.learn(past, aside, past.events + refits.HOLD_ROWS, past.newest + 2 * refits.HOLD)
    old, at = past.known, live.newest
    halved = samples.halvings(at - past.newest, known.rows)
    with fits.published(live, context):
        live.names = past.names | live.names
        known.sample, known.rows = known.sample.merge(old.sample, halved), known.rows + old.rows * 0.5**halved
        if not any(alarm.incident and alarm.channel == plan.extrapolation for alarm in live.alarms.values()):
            known.survey(plan, live.names)
        earlier = old.diary[old.diary.at < known.diary.at[:1].min(initial=live.first)]
        levels = earlier.level
        for t, (own, other) in enumerate(zip(known.learners, old.learners, strict=True)):
            if not known.territory:
                known.learners[t] = replace(own, sample=own.sample.merge(other.sample, halved))
                continue
            subject = known.subject(plan, t)
            own, other, rows = own.within(subject, at), other.within(subject, at), own.sample.rows
            shared = rows[old.territory.has_categories(rows)] if old.territory else rows[:0]
            apart = _differ(subject, own, other, shared, context.alerts.min_change)
            # A young fit may have been started during an incident, but only it knows a new category.
            if not apart:
                new = own.merged(subject, other, halved, at)
            elif at - live.first < TRUSTED_AGE and len(shared) == len(rows):
                new = own.reverted(subject, other, at)
            else:
                new = own
            known.learners[t] = new
            known.regimes[t] = old.regimes[t] + [live.first] * apart + known.regimes[t]
            if new.model and other.model and len(shared):  # brings the two diaries onto one scale
                X = subject.design(shared)
                levels[t] += new.lift - new.model.level(X) - other.lift + other.model.level(X)
        known.diary = (replace(earlier, levels=levels.astype("f2")) + known.diary)[-LENGTH:]
    live.earliest, known.cycles_due, known.noise_due = past.earliest, 0.0, 0.0
    known.calibrate(plan, context.alerts.sensitivity, context.fleet(at))
    live.revise(plan)
