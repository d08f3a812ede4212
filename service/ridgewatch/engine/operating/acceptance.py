"""A new normal, and the ways back from it."""

import numpy as np
from msgspec.structs import replace

from ridgewatch.engine.alerting.alarms import Alarm
from ridgewatch.engine.learning import knowledge, samples
from ridgewatch.engine.learning.diary import Diary
from ridgewatch.engine.learning.knowledge import Knowledge, Undo, successes
from ridgewatch.engine.rows import Rows
from ridgewatch.engine.segment import Context, Segment, no_buckets
from ridgewatch.engine.state import HOUR, TINY, clone
from ridgewatch.records import Fit

LATEST, LATEST_ROWS = 3 * HOUR, 200  # the part of an incident that becomes the new normal
LEVEL_ROWS = 200.0  # the weight of an accepted level against what follows it


class CommandError(Exception):
    """A command that cannot be carried out; the message says why."""


def accept(segment: Segment, context: Context, incident: str, at: float) -> None:
    for alarm in segment.alarms.values():
        if alarm.incident and alarm.incident.id == incident:
            adopt(segment, context, alarm, segment.settled, at, "accepted")
    for notices in segment.notices, segment.early:
        for key in [key for key, notice in notices.items() if notice.id == incident]:
            notice = context.resolve(notices.pop(key), at, "accepted")
            if notice.kind == "creep":
                target = context.plan.targets.index(notice.target or "")
                _remember(segment, context, target, at)
                segment.references[target] = None
                segment.known.start_regime(target, segment.newest)


def undo(segment: Segment, context: Context, target: int | None, at: float) -> None:
    choices = [channel for channel in segment.known.undo if target in (None, channel)]
    if not choices:
        raise CommandError(f"{segment.label} has no acceptance to undo; name a fit version, or relearn it")
    channel = max(choices, key=lambda channel: segment.known.undo[channel].at)
    if channel < len(context.plan.targets):
        segment.end_incidents(context, at, "superseded", channel)
    revert(segment, context, channel, segment.settled, at)


def revert(segment: Segment, context: Context, channel: int, row: int, at: float) -> None:
    """To the normal that a channel had before its last acceptance."""
    plan, known, old = context.plan, segment.known, segment.known.undo.pop(channel)
    targets = [channel] if channel < len(plan.targets) else []
    if channel == plan.extrapolation:
        known.sample, known.territory = old.known.sample, old.known.territory
        targets = list(range(len(plan.targets)))
    for t in targets:
        known.learners[t] = known.learners[t].reverted(known.subject(plan, t), old.known.learners[t], at)
    _start_over(segment, context, channel, row)
    known.set_usual([channel], old.known.usual_level(plan)[channel], LEVEL_ROWS)
    for slot, level in old.slices.items():
        if channel < len(plan.targets) and slot in (terms := [each.term(plan) for each in segment.slots]):
            known.set_usual([plan.slice(terms.index(slot), channel)], level, LEVEL_ROWS)
    if channel < plan.amounts:
        segment.references[channel] = old.references[channel]


def restore(segment: Segment, context: Context, target: int, fit: Fit, at: float) -> None:
    plan, known = context.plan, segment.known
    learner = known.learners[target]
    if not (learner.model and known.territory):
        raise CommandError(
            f"{segment.label} has no {fit.target} fit now; it must learn one before it can go back"
        )
    terms = known.territory.terms(plan)
    if set(terms) != set(fit.coefficients):
        raise CommandError(f"version {fit.version} has other terms than the present fit ({', '.join(terms)})")
    _remember(segment, context, target, at)
    coef = np.array([fit.coefficients[term] for term in terms])
    known.learners[target] = learner.restored(known.subject(plan, target), coef, at)
    segment.end_incidents(context, at, "superseded", target)
    _start_over(segment, context, target, segment.settled)


def relearn(segment: Segment, context: Context, target: int | None, at: float) -> None:
    plan, known = context.plan, segment.known
    segment.end_incidents(context, at, "superseded", target)
    if target is not None:
        if known.territory:
            _remember(segment, context, target, at)
            known.learners[target] = known.learners[target].restarted(
                known.subject(plan, target), segment.pending.recent[:0], at
            )
        _start_over(segment, context, target, segment.settled)
        return
    segment.knowledge = Knowledge.empty(plan, segment.pending.recent)
    segment.known.learners = [
        replace(new, version=old.version)
        for new, old in zip(segment.known.learners, known.learners, strict=True)
    ]
    segment.buckets, segment.pending.recent = no_buckets(plan), segment.pending.recent[:0]
    segment.slots, segment.gains, segment.references = [], {}, [None] * plan.amounts
    segment.learned = segment.born = segment.settled


def adopt(segment: Segment, context: Context, alarm: Alarm, row: int, at: float, resolution: str) -> None:
    plan, known, channel, buckets = context.plan, segment.known, alarm.channel, segment.buckets
    assert alarm.incident
    context.resolve(alarm.incident, at, resolution)
    latest = min(int(buckets.start[buckets.at.searchsorted(buckets.at[-1] - LATEST)]), row - LATEST_ROWS)
    onset = min(int(buckets.start.searchsorted(max(alarm.onset, alarm.since))) + 1, len(buckets) - 1)
    start = max(latest, int(buckets.start[onset]) if alarm.onset >= buckets.start[0] else alarm.onset)
    rarity = segment.rarity[channel] if channel < len(plan.targets) else 1.0
    rows, own = (
        samples.between(segment.pending.recent, start, row, row, rarity),
        buckets[buckets.start >= start],
    )
    means = own.score.sum(axis=1) / np.maximum(own.weight.sum(axis=1), TINY)
    alarm.close(row)
    _remember(segment, context, channel, at)
    if channel < len(plan.targets):
        known.learners[channel] = known.learners[channel].restarted(known.subject(plan, channel), rows, at)
        if alarm.lead >= plan.mains:  # one slice moved, so each now stands elsewhere against the whole
            for part in (plan.slice(slot, channel) for slot in range(len(segment.slots))):
                known.set_usual([part], means[part] - means[channel], float(own.weight[part].sum()))
        for other in segment.alarms.values():
            if other.incident and other.channel == channel:
                context.resolve(other.incident, at, "superseded")
                other.close(row)
        if notice := segment.notices.pop(f"creep/{channel}", None):
            context.resolve(notice, at, "superseded")
    elif channel == plan.extrapolation:
        _expand(segment, context, rows, at)
    else:
        known.set_usual([channel], means[channel], LEVEL_ROWS)
    _start_over(segment, context, channel, row)


def _expand(segment: Segment, context: Context, rows: Rows, at: float) -> None:
    """Makes these rows part of the territory, and of every fit."""
    plan, known = context.plan, segment.known
    known.sample = known.sample.admit(successes(plan, rows))
    known.survey(plan, segment.names)
    for t, learner in enumerate(known.learners):
        subject = known.subject(plan, t)
        known.learners[t] = replace(learner, sample=learner.sample.admit(subject.own(rows))).rebuilt(
            subject, at
        )
    known.set_usual([plan.extrapolation], knowledge.USUAL_SHARE, knowledge.USUAL_ROWS)


def _remember(segment: Segment, context: Context, channel: int, at: float) -> None:
    plan = context.plan
    usual = segment.known.usual_level(plan)
    sliced = enumerate(segment.slots if channel < len(plan.targets) else [])
    slices = {slot.term(plan): float(usual[plan.slice(i, channel)]) for i, slot in sliced}
    known = clone(
        replace(segment.known, diary=Diary.empty(plan.mains), cycles=None, noise=None, limits=None, undo={})
    )
    segment.known.undo[channel] = Undo(at, known, list(segment.references), slices)


def _start_over(segment: Segment, context: Context, channel: int, row: int) -> None:
    """From this row on, a channel is measured from a new normal, and no earlier row counts for it."""
    plan, known = context.plan, segment.known
    channels = [channel]
    if channel < len(plan.targets):
        segment.born = row
        segment.gains.pop(channel, None)
    if channel < plan.amounts:
        channels.append(plan.tail(channel))
        segment.references[channel] = None
    if channel == plan.cost:
        channels.append(plan.spend)
        known.set_usual([plan.spend], 0.0, 0.0)
    for each in channels:
        segment.judged_from[each] = row
        known.start_regime(each, float(segment.buckets.at[-1:].max(initial=segment.first)))
    known.noise_due = 0.0
