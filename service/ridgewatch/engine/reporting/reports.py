"""A segment's state, as people and metrics see it."""

from math import expm1, isfinite

import numpy as np

from ridgewatch.engine.explaining import explanation, timelines
from ridgewatch.engine.explaining.suspects import KEPT_FOR
from ridgewatch.engine.judging.evidence import Case, Latest, log_ratio, weigh
from ridgewatch.engine.learning.learner import rows_needed
from ridgewatch.engine.reporting import fits
from ridgewatch.engine.rows import Rows
from ridgewatch.engine.segment import Context, Segment
from ridgewatch.engine.state import DAY, TINY
from ridgewatch.records import (
    Prediction,
    SegmentDetail,
    SegmentReport,
    State,
    TargetDetail,
    TargetReport,
    moment,
)

SHOWN_WINDOW = 1  # ten minutes, unless another window is the one that pages
PREFERRED = SHOWN_WINDOW, 2, 0, 3, 4, 5
LEAST_RATE = 1e-4  # of expected failures, as a divisor
LATELY = 100  # rows
MOSTLY = 0.8
PLOTTED_ROWS = 300
HISTORY = 7 * DAY


def report(segment: Segment, context: Context) -> SegmentReport:
    plan, yardstick, buckets = context.plan, segment.yardstick, segment.buckets
    latest, outside = None, None
    if context.evidence and context.evidence.buckets is buckets:
        latest = context.evidence.latest
    elif yardstick.gauge and len(buckets):
        latest = weigh([Case(yardstick.gauge, buckets, len(buckets) - 1)])[0].latest
    if latest and isfinite(share := latest.outside[SHOWN_WINDOW]):
        outside = min(max(share + float(buckets.base[plan.extrapolation, -1]), 0.0), 1.0)  # with its cycle
    targets = {name: _target(segment, context, t, latest) for t, name in enumerate(plan.targets)}
    states = {each.state for each in targets.values()}
    return SegmentReport(
        monitor=plan.name,
        segment=segment.key,
        state="watching" if "watching" in states else "learning" if "learning" in states else "no_data",
        events=segment.events,
        first_at=moment(segment.earliest),
        newest_at=moment(segment.newest),
        extrapolation=outside,
        capped=yardstick.capped,
        targets=targets,
    )


def _target(segment: Segment, context: Context, t: int, latest: Latest | None) -> TargetReport:
    plan, yardstick = context.plan, segment.yardstick
    baseline = yardstick.baselines.get(t)
    shown = TargetReport(
        unit=plan.units[t],
        state="watching",
        coefficients=yardstick.coefficients[t],
        excess=segment.excess[t],
        advice=baseline.advice if baseline else None,
    )
    if not shown.coefficients:
        shown.state, shown.needs = _needs(segment, context, t)
        return shown
    if segment.silent:
        shown.state, shown.needs = "no_data", "requests; it has had none since its traffic stopped"
        return shown
    sign, usable = yardstick.signs[t], []
    if latest:
        thresholds, since = (
            latest.thresholds[t],
            int(segment.buckets.start.searchsorted(segment.judged_from[t])),
        )
        usable = [k for k in PREFERRED if isfinite(thresholds[k]) and latest.starts[k] >= since]
    if SHOWN_WINDOW not in usable and (blind := _blindness(segment, context, t, partial=bool(usable))):
        shown.state, shown.needs = blind
        return shown
    assert latest
    paging = [k for k in usable if sign * latest.means[t][k] > thresholds[k]]
    k = paging[0] if paging and segment.open_incidents() else usable[0]
    totals = np.add.reduce(segment.buckets.totals[t, :, latest.starts[k] :], axis=1, dtype=float)
    count, observed, expected, _ = totals.tolist()
    shown.observed, shown.expected = max(observed / max(count, 1), 0), expected / max(count, 1)
    least = min([thresholds[k] for k in usable])
    if baseline:
        # Verdicts are on y + pad, in which a change of y looks smaller.
        gain = 1 + baseline.pad / max(shown.expected, baseline.pad / 10, TINY)
        shown.drift = max(gain * expm1(log_ratio(plan, t, totals)), -1.0)
        shown.threshold, shown.detectable = gain * expm1(sign * thresholds[k]), gain * expm1(least)
    else:
        rate = max(shown.expected, LEAST_RATE)
        shown.drift, shown.threshold = shown.observed / rate - 1, thresholds[k] / rate
        shown.detectable = least / rate
    return shown


def _blindness(segment: Segment, context: Context, t: int, partial: bool) -> tuple[State, str] | None:
    """Why a fitted target's latest requests give no verdict; `partial` if some window still has one."""
    plan, since = context.plan, segment.settled - LATELY
    if segment.last_with[t] < since:
        return "no_data", f"successful requests that have a {plan.targets[t]}; the latest have none"
    channel = plan.extrapolation
    lately = segment.buckets[segment.buckets.stop > max(since, segment.judged_from[channel])]
    weight = lately.weight[channel]
    if lately.score[channel].sum() + lately.base[channel] @ weight > MOSTLY * weight.sum():
        return "learning", "requests within its learned range; the latest lie outside"
    return None if partial else ("learning", "a few more requests, to set against its new fit")


def _needs(segment: Segment, context: Context, t: int) -> tuple[State, str]:
    plan, yardstick = context.plan, segment.yardstick
    have = segment.unfitted[t] + int(np.count_nonzero(segment.open.y[t] >= 0))
    what = "that cost something" if plan.units[t] == "usd" else f"that have a {plan.targets[t]}"
    if not have and not yardstick.versions[t]:
        return "no_data", f"successful requests {what}; none so far"
    for mark in context.marks:
        if mark.until and mark.at <= moment(segment.newest) < mark.until:
            return "learning", f"requests from after {mark.until:%F %R} UTC, when the load test ends"
    missing = rows_needed(plan, yardstick.territory) + 5 - have
    if missing > 0:
        return "learning", f"{missing} more request{'s' * (missing > 1)}"
    if yardstick.territory:
        return "learning", "its next refit, which comes with further requests"
    return "learning", "more successful requests"


def detail(segment: Segment, context: Context) -> SegmentDetail:
    plan = context.plan
    return SegmentDetail(
        report(segment, context), {name: _detail(segment, context, t) for t, name in enumerate(plan.targets)}
    )


def _detail(segment: Segment, context: Context, t: int) -> TargetDetail:
    plan, known = context.plan, segment.known
    learner, diary = known.learners[t], known.diary
    shown = TargetDetail(
        fit=fits.record(plan, segment, t),
        timeline=timelines.extended(None, segment.buckets, t),
        history=[],
        expected=[],
        residuals=[],
        features={},
        worst=[],
    )
    if suspects := segment.suspects.get(t):
        suspects = suspects[suspects.rows.time > segment.newest - KEPT_FOR]
        shown.worst = suspects.requests(plan, t, segment.names, suspects.excess(t))
    if baseline := learner.baseline:
        diary = diary[(diary.weight[t] > 0) & (diary.at > segment.newest - HISTORY)]
        drift = np.expm1(diary.level[t] - learner.lift - known.subject(plan, t).cycle(diary.at))
        shown.history = list(zip(diary.at.tolist(), drift.tolist(), strict=True))
        rows, _, expected = explanation.judged(plan, segment, t, segment.pending.recent[-PLOTTED_ROWS:])
        shown.expected = baseline.mean(expected).tolist()
        shown.residuals = np.log((rows.y[t] + baseline.pad) / expected).tolist()
        shown.features = dict(zip(plan.numbers, rows.x.tolist(), strict=True))
    return shown


def predictions(segment: Segment, context: Context, rows: Rows, level: float) -> list[dict[str, Prediction]]:
    """The interval is for a new request of any tenant."""
    plan, known = context.plan, segment.known
    found: list[dict[str, Prediction]] = [{} for _ in range(len(rows))]
    if not known.territory:
        return found
    inside = known.territory.survey(rows)[0].tolist()
    reasons = [
        None if ok else f"it has {known.territory.complaint(plan, rows[i : i + 1], segment.names)[1]}"
        for i, ok in enumerate(inside)
    ]
    for t, learner in enumerate(known.learners):
        subject = known.subject(plan, t)
        X, bounds = subject.design(rows), [[None, None]] * len(rows)
        if baseline := learner.baseline:
            centre = baseline.expected(X, None) * np.exp(subject.cycle(rows.time))
            expected = baseline.mean(centre)
            bounds = np.maximum(centre[:, None] * baseline.interval(level) - baseline.pad, 0).tolist()
        elif learner.odds:
            expected = learner.odds.expected(X)
        else:
            continue
        for each, value, (low, high), reason in zip(found, expected.tolist(), bounds, reasons, strict=True):
            each[plan.targets[t]] = Prediction(
                expected=value, low=low, high=high, in_range=reason is None, reason=reason
            )
    return found
