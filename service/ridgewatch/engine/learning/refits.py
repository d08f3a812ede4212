"""When a segment learns, and from which rows: those old enough to be known as normal."""

from zlib import crc32

import numpy as np
from msgspec.structs import replace

from ridgewatch.engine.alerting import creep, settling
from ridgewatch.engine.judging.windows import COMMON, LEAST_ROWS, LENGTHS
from ridgewatch.engine.learning import samples
from ridgewatch.engine.learning.knowledge import Lesson
from ridgewatch.engine.plan import MAX_SLICE_VALUES
from ridgewatch.engine.reporting import fits
from ridgewatch.engine.rows import Rows
from ridgewatch.engine.segment import Context, Segment
from ridgewatch.engine.state import DAY, HOUR, MINUTE, Array

HOLD, HOLD_ROWS = 45 * MINUTE, 30  # time for an incident to show before its rows would be learned
YOUNG_HOLD = 1 / 3  # of its age and rows: the most that a new segment holds back
FEW_ROWS = 200  # fewer new rows than this do not merit an hourly refit
LONGEST_WAIT = 6 * HOUR
MATURE_PACE = 2  # after its first day an hour changes little, so it waits this many times longer
IDLE_SLICE_ROWS = 5.0  # in the longest window: below it, a slice value gives up its place if places are short
SPARE_ROWS = 1_000  # of the recent sample, kept for explanations even once they are learned
UNDO_FOR = 14 * DAY


def first_due(segment: Segment, rows: Array, times: Array) -> int:
    """The first of the buckets, beginning at these rows and times, that learning must precede."""
    hourly = max(times.searchsorted(segment.due_hour), rows.searchsorted(segment.due_few))
    return int(min(rows.searchsorted(segment.due_rows), hourly, times.searchsorted(segment.due_latest)))


def learn(segment: Segment, context: Context, row: int, at: float) -> None:
    """All rows before `row` are in closed buckets."""
    plan, known = context.plan, segment.known
    with fits.published(segment, context):
        if lesson := _release(segment, context, row, at):
            outside = any(a.incident and a.channel == plan.extrapolation for a in segment.alarms.values())
            known.learn(plan, lesson, segment.names, frozen=outside, at=at)
        settling.settle(segment, context, row, at)
        known.calibrate(plan, context.alerts.sensitivity, context.fleet(at))
    creep.review(segment, context, at)
    _prune(segment, context, row, at)
    schedule(segment, row, at)
    segment.revise(plan)


def schedule(segment: Segment, row: int, at: float) -> None:
    phase = crc32(segment.label.encode()) % HOUR  # spreads a monitor's refits over the hour
    segment.due_rows = row + max(12, row - segment.born)
    firing = any(alarm.incident for alarm in segment.alarms.values())
    pace = 1 if firing or at - segment.first < DAY else MATURE_PACE
    soonest = at + (pace - 0.5) * HOUR
    segment.due_hour = soonest + (phase - soonest) % HOUR
    segment.due_few = row + (1 if firing else pace * FEW_ROWS)
    segment.due_latest = at + pace * LONGEST_WAIT


def _release(segment: Segment, context: Context, row: int, at: float) -> Lesson | None:
    plan, buckets = context.plan, segment.buckets
    hold = min(HOLD, YOUNG_HOLD * (at - segment.first)) if segment.known.territory else 0
    hold_rows = min(HOLD_ROWS, YOUNG_HOLD * row) if segment.known.territory else 0
    first = int(buckets.start.searchsorted(segment.learned))
    last = int(
        min(buckets.at.searchsorted(at - hold, "right"), buckets.stop.searchsorted(row - hold_rows, "right"))
    )
    if last <= first:
        return None
    sums: list[Array | None] = [None] * len(plan.targets)
    pending = segment.pending
    for t, held in list(pending.held.items()):
        aligned = np.concatenate([np.zeros((len(buckets), held.shape[1])), held])[-len(buckets) :]
        sums[t], pending.held[t] = aligned[first:last], aligned[last:].copy()
    buckets = buckets[first:last]
    since, segment.learned = segment.learned, int(buckets.stop[-1])

    normal = np.ones(len(buckets), bool)
    for mark in context.marks:
        if mark.kind == "load_test" and mark.until:
            normal &= (buckets.at <= mark.at.timestamp()) | (buckets.at - MINUTE >= mark.until.timestamp())
    if not normal.any():
        return None
    clean = buckets.start >= np.array(segment.judged_from)[:, None]
    for alarm in segment.alarms.values():
        for start, stop in alarm.spans:
            clean[alarm.channel] &= (buckets.stop <= start) | (buckets.start >= stop)
    clean[len(plan.targets) : plan.extrapolation] &= clean[: plan.amounts]  # a tail goes with its target

    def sample(wanted: Array, target: int | None) -> Rows:
        rarity = 1.0 if target is None else segment.rarity[target]
        rows = samples.between(pending.recent, since, segment.learned, row, rarity)
        kept = wanted[buckets.stop.searchsorted(rows.seq, "right")]
        return rows[kept if target is None else kept & (rows.y[target] >= 0)]

    taught = [sample(normal & clean[t], t) for t in range(len(plan.targets))]
    return Lesson(
        buckets[normal],
        clean[:, normal],
        sample(normal, None),
        taught,
        [None if s is None else s[normal] for s in sums],
    )


def _prune(segment: Segment, context: Context, row: int, at: float) -> None:
    buckets = segment.buckets
    if not len(buckets):
        return
    longest = min(
        buckets.at.searchsorted(buckets.at[-1] - LENGTHS[-1]),
        buckets.start.searchsorted(row - LEAST_ROWS[-1]),
    )
    segment.buckets = buckets = buckets[
        max(int(min(longest, buckets.start.searchsorted(segment.learned))) - 1, 0) :
    ].copy()
    firing = [alarm.onset for alarm in segment.alarms.values() if alarm.incident]
    recent = samples.thinned(segment.pending.recent, row, segment.rarity)
    segment.rarity = samples.rarity(segment.known.sample.rows)
    needed = min([segment.learned, *firing, *recent.seq[-SPARE_ROWS:][:1].tolist()])
    segment.pending.recent = recent[recent.seq >= min([max(int(buckets.start[0]), needed), *firing])]
    for alarm in segment.alarms.values():
        alarm.spans = [span for span in alarm.spans if span[1] > segment.learned]
    known = segment.known
    known.undo = {channel: undo for channel, undo in known.undo.items() if at - undo.at < UNDO_FOR}
    if len(segment.slots) > MAX_SLICE_VALUES / 3:
        _drop_idle_slices(segment, context, at)


def _drop_idle_slices(segment: Segment, context: Context, at: float) -> None:
    plan, buckets = context.plan, segment.buckets
    weight = buckets.weight[plan.mains :].reshape(len(segment.slots), -1).sum(axis=1) / len(plan.targets)
    keep = (weight >= IDLE_SLICE_ROWS) | [at - slot.since < HOUR for slot in segment.slots]
    following = [alarm for alarm in segment.alarms.values() if alarm.incident and alarm.lead >= plan.mains]
    keep[[plan.slot(alarm.lead) for alarm in following]] = True
    if keep.all():
        return
    channels = np.r_[np.ones(plan.mains, bool), np.repeat(keep, len(plan.targets))]
    for alarm in following:
        alarm.lead = int(channels[: alarm.lead].sum())
    segment.slots = [slot for slot, kept in zip(segment.slots, keep, strict=True) if kept]
    segment.known.usual = segment.known.usual[:, channels]
    segment.buckets = replace(buckets, sums=buckets.sums[np.r_[np.ones(COMMON, bool), channels.repeat(2)]])
