"""A segment's time. Rows move it on and so decide every fit; the wall clock only brings verdicts forward."""

from bisect import bisect_left
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from ridgewatch.engine.alerting import silence
from ridgewatch.engine.alerting.alarms import Alarm
from ridgewatch.engine.cohorts import Task
from ridgewatch.engine.judging.watching import watch
from ridgewatch.engine.learning import refits
from ridgewatch.engine.rows import Names, Rows
from ridgewatch.engine.segment import Context, Segment
from ridgewatch.engine.state import HOUR, MINUTE, Array, clone

LATE = 2 * HOUR  # behind the segment's newest row; a less late row counts in the minute that is open
FIRST_CUTS = 24 * 2 ** np.arange(10)  # rows at which a bucket also ends, so that a first fit needs no waiting
BUCKET_ROWS = 16_384  # it ends at each multiple of this too, which bounds the open one
MAX_NAMES = 1_000

Times = TypeVar("Times", float, Array)


def timely(segment: Segment, rows: Rows) -> Rows:
    """Without those that are too late to count."""
    late = rows.time < np.maximum(np.maximum.accumulate(rows.time), segment.newest) - LATE
    return rows[~late] if np.count_nonzero(late) else rows


def advance(segment: Segment, context: Context, rows: Rows, names: Names) -> Task[None]:
    """Takes timely rows in order of arrival, and judges and learns as far as they close buckets."""
    _name(segment, rows, names)
    if segment.notices:
        silence.end(segment, context, max(float(rows.time[0]), segment.newest))
    reported, waiting = segment.newest if segment.silent else -1.0, len(segment.open)
    rows = replace(rows, seq=np.arange(segment.events, segment.events + len(rows)))
    rows = segment.open + rows if waiting else rows
    first, total = int(rows.seq[0]), len(rows)
    clock = np.maximum(np.maximum.accumulate(rows.time), segment.closed)
    minute = np.floor(clock / MINUTE)
    cut = minute[1:] != minute[:-1]
    cut[(-first - 1) % BUCKET_ROWS :: BUCKET_ROWS] = True
    if first < FIRST_CUTS[-1]:
        cut[FIRST_CUTS[(first < FIRST_CUTS) & (first + total > FIRST_CUTS)] - first - 1] = True
    cuts = cut.nonzero()[0].tolist()
    segment.events, segment.newest = first + total, float(clock[-1])
    segment.silent, segment.patience = False, None
    if cuts:
        yield from _close(segment, context, rows, np.array([-1, *cuts]) + 1, clock, reported)
        segment.closed, rows = float(clock[cuts[-1]]), rows[cuts[-1] + 1 :]
    segment.open = rows.copy()
    _forget_names(segment)


def _close(
    segment: Segment, context: Context, rows: Rows, edges: Array, clock: Array, reported: float
) -> Task[None]:
    """The buckets between these edges, in blocks that end where it learns or traffic pauses for long."""
    begins, numbers, lasts = clock[edges], rows.seq[edges], clock[edges[1:] - 1]
    at, gaps = np.minimum(_minute_end(lasts), begins[1:]), begins[1:] - lasts
    pauses = (gaps > silence.SHORTEST).nonzero()[0].tolist()
    ends = [*(i + 1 for i in pauses if gaps[i] > context.alerts.accept_after_hours * HOUR), len(at)]
    b = 0
    while b < len(at):
        due = refits.first_due(segment, numbers, begins)
        stop = min(max(due, b + 1), ends[bisect_left(ends, b + 1)])
        block = rows[int(edges[b]) : int(edges[stop])]
        yield from watch(segment, context, block, edges[b : stop + 1] - edges[b], at[b:stop])
        for i in pauses[bisect_left(pauses, b) : bisect_left(pauses, stop)]:
            _pause(segment, context, float(lasts[i]), float(begins[i + 1]), int(numbers[i + 1]), reported)
        if due <= stop:
            refits.learn(segment, context, int(numbers[stop]), float(begins[stop]))
        b = stop


def _pause(segment: Segment, context: Context, last: float, until: float, row: int, reported: float) -> None:
    wait = silence.patience(segment, last)
    if until - last > wait and last != reported:
        silence.begin(segment, context, last, last + wait)
        silence.end(segment, context, until)
    if until - last > (lasting := context.alerts.accept_after_hours * HOUR):
        for alarm in segment.alarms.values():
            if alarm.incident:
                context.resolve(alarm.incident, last + lasting, "expired")
                alarm.close(row)


def close_open_bucket(segment: Segment, context: Context) -> Task[None]:
    """Out of turn: for a preview, or before an operator's command."""
    if len(segment.open):
        rows, segment.open, segment.closed = segment.open, segment.open[:0], segment.newest
        yield from watch(
            segment, context, rows, np.array([0, len(rows)]), _minute_end(np.array([segment.newest]))
        )


def as_shown(segment: Segment, context: Context) -> Task[tuple[Segment, Context]]:
    """A copy with the open bucket judged, for reading only."""
    trial, aside = clone(segment), Context(context.plan, context.alerts, context.marks)
    yield from close_open_bucket(trial, aside)
    return trial, aside


def preview(segment: Segment, context: Context) -> Task[Segment]:
    """`as_shown`, and the incidents that open in the copy are reported early. No fit is touched."""
    trial, aside = yield from as_shown(segment, context)
    segment.previewed, context.evidence = segment.events, aside.evidence
    for key, alarm in trial.alarms.items():
        own = segment.alarms.get(key)
        if alarm.incident and not (own and own.incident):
            segment.alarms[key] = own or Alarm(alarm.channel)
            segment.early[key] = context.publish(alarm.incident)
    return trial


def is_over(segment: Segment, now: float) -> bool:
    """Whether the clock has closed the open bucket, and it has not been previewed."""
    return segment.previewed < segment.events and len(segment.open) > 0 and now >= _minute_end(segment.newest)


def wait(segment: Segment, context: Context, heard: float, now: float) -> None:
    """What the mere passing of time since `heard` means: silence, and incidents that cannot be followed."""
    if now - heard < silence.SHORTEST:
        return
    if segment.patience is None:
        segment.patience = silence.patience(segment, segment.newest)
    if not segment.silent and now - heard > segment.patience:
        segment.silent = True
        silence.begin(segment, context, segment.newest, heard + segment.patience)
    lasting = context.alerts.accept_after_hours * HOUR
    if now - heard > lasting:
        for alarm in segment.alarms.values():
            if alarm.incident and not alarm.incident.resolved_at:
                alarm.incident = context.resolve(alarm.incident, heard + lasting, "expired")
        for notices in segment.early, segment.notices:
            for key in [key for key in notices if key != silence.KEY]:
                context.resolve(notices.pop(key), heard + lasting, "expired")


def _minute_end(at: Times) -> Times:
    return (at // MINUTE + 1) * MINUTE


def _name(segment: Segment, rows: Rows, names: Names) -> None:
    for column in (*rows.levels, *rows.slices) if names else ():
        distinct = set(column.tolist()) if len(column) < 500 else np.unique(column).tolist()
        segment.names.update((code, names.get(code, "")) for code in distinct)


def _forget_names(segment: Segment) -> None:
    if len(segment.names) > MAX_NAMES:
        kept = [
            segment.known.sample.rows.levels,
            segment.pending.recent.levels,
            segment.open.levels,
            segment.open.slices,
        ]
        codes = {code for part in kept for code in np.unique(part).tolist()}
        segment.names = {code: name for code, name in segment.names.items() if code in codes}
