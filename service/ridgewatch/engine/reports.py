"""A segment's state, as people and metrics see it."""

from math import expm1, isfinite

import numpy as np

from ridgewatch.engine import explanation, fits, slices, timelines
from ridgewatch.engine.evidence import Evidence, log_ratio, threshold
from ridgewatch.engine.learner import rows_needed
from ridgewatch.engine.rows import Rows
from ridgewatch.engine.rules import Rule
from ridgewatch.engine.segment import Context, Segment
from ridgewatch.engine.state import DAY, TINY
from ridgewatch.engine.suspects import KEPT_FOR
from ridgewatch.engine.windows import COUNT, EXPECTED, OBSERVED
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
LATELY = 100  # rows
PLOTTED_ROWS = 300
HISTORY = 7 * DAY


def report(segment: Segment, context: Context) -> SegmentReport:
    plan, known, evidence = context.plan, segment.known, context.evidence
    if not (evidence and evidence.buckets is segment.buckets):
        ready = known.limits and len(segment.buckets)
        evidence = Evidence(plan, known, segment.buckets, len(segment.buckets) - 1) if ready else None
    rules = {rule.target: rule for rule in reversed(segment.rules(context)) if rule.kind == "drift"}
    targets = {name: _target(segment, context, t, rules[t], evidence) for t, name in enumerate(plan.targets)}
    states = {each.state for each in targets.values()}
    outside = None
    if evidence and evidence.valid[plan.extrapolation, SHOWN_WINDOW, -1]:
        share = evidence.mean[plan.extrapolation, SHOWN_WINDOW, -1] + evidence.usual[plan.extrapolation]
        outside = min(
            max(float(share + known.cycle(plan.extrapolation, segment.buckets.at[-1:])[0]), 0.0), 1.0
        )
    return SegmentReport(
        monitor=plan.name,
        segment=segment.key,
        state="watching" if "watching" in states else "learning" if "learning" in states else "no_data",
        events=segment.events,
        first_at=moment(segment.earliest),
        newest_at=moment(segment.newest),
        extrapolation=outside,
        capped=slices.full(plan, segment.slots) + (known.territory.full(plan) if known.territory else []),
        targets=targets,
    )


def _target(
    segment: Segment, context: Context, t: int, rule: Rule, evidence: Evidence | None
) -> TargetReport:
    plan, known = context.plan, segment.known
    learner = known.learners[t]
    shown = TargetReport(unit=plan.units[t], state="watching", excess=segment.excess[t])
    if not (learner.model and known.territory):
        shown.state, shown.needs = _needs(segment, context, t)
        return shown
    shown.coefficients = dict(
        zip(known.territory.terms(plan), learner.model.coefficients.tolist(), strict=True)
    )
    shown.advice = learner.baseline.advice if learner.baseline else None
    if segment.silent:
        shown.state, shown.needs = "no_data", "requests; it has had none since its traffic stopped"
        return shown
    floor = float(rule.floors[0, 0, 0])
    thresholds = [] if evidence is None else threshold(evidence.limit[t, :, -1], floor).tolist()
    begins = [] if evidence is None else evidence.begins[:, -1].tolist()
    usable = [k for k, row in enumerate(begins) if isfinite(thresholds[k]) and row >= segment.judged_from[t]]
    if SHOWN_WINDOW not in usable and (blind := _blindness(segment, context, t, partial=bool(usable))):
        shown.state, shown.needs = blind
        return shown
    assert evidence
    means = (rule.sign * evidence.mean[t, :, -1]).tolist()
    paging = [k for k in usable if means[k] > thresholds[k]] if segment.open_incidents() else []
    k = min(paging or usable, key=lambda k: abs(k - SHOWN_WINDOW - 0.1))
    totals = segment.buckets.totals[t, :, evidence.starts[k, -1] :].sum(axis=1, dtype=float)
    count = max(float(totals[COUNT]), 1)
    shown.observed, shown.expected = max(float(totals[OBSERVED]) / count, 0), float(totals[EXPECTED]) / count
    least = min(thresholds[k] for k in usable)
    if t == plan.failure:
        expected = max(shown.expected, 1e-4)
        shown.drift, shown.threshold, shown.detectable = (
            shown.observed / expected - 1,
            thresholds[k] / expected,
            least / expected,
        )
    else:
        assert learner.baseline
        # Verdicts are on y + pad, in which a change of y looks smaller.
        gain = 1 + learner.baseline.pad / max(shown.expected, learner.baseline.pad / 10, TINY)
        shown.drift = max(gain * expm1(float(log_ratio(plan, t, totals))), -1.0)
        shown.threshold, shown.detectable = gain * expm1(rule.sign * thresholds[k]), gain * expm1(least)
    return shown


def _blindness(segment: Segment, context: Context, t: int, partial: bool) -> tuple[State, str] | None:
    """Why a fitted target's latest requests give no verdict; `partial` if some window still has one."""
    lately, territory = segment.recent[-LATELY:], segment.known.territory
    name = context.plan.targets[t]
    assert territory
    if not (lately.y[t] >= 0).any():
        return "no_data", f"successful requests that have a {name}; the latest have none"
    if territory.survey(lately)[0].mean() < 0.2:
        return "learning", "requests within its learned range; the latest lie outside"
    return None if partial else ("learning", "a few more requests, to set against its new fit")


def _needs(segment: Segment, context: Context, t: int) -> tuple[State, str]:
    plan, known = context.plan, segment.known
    waiting = segment.recent[
        int(segment.recent.seq.searchsorted(max(segment.learned, segment.judged_from[t]))) :
    ]
    have = len(known.learners[t].sample.rows) + int(
        (waiting.y[t] >= 0).sum() + (segment.open.y[t] >= 0).sum()
    )
    what = "that cost something" if plan.units[t] == "usd" else f"that have a {plan.targets[t]}"
    if not have and not known.learners[t].version:
        return "no_data", f"successful requests {what}; none so far"
    for mark in context.marks:
        if mark.until and mark.at <= moment(segment.newest) < mark.until:
            return "learning", f"requests from after {mark.until:%F %R} UTC, when the load test ends"
    missing = rows_needed(plan, known.territory) + 5 - have
    if missing > 0:
        return "learning", f"{missing} more request{'s' * (missing > 1)}"
    return (
        "learning",
        "its next refit, which comes with further requests"
        if known.territory
        else "more successful requests",
    )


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
        drift = np.expm1(diary.level[t] - learner.lift - known.cycle(t, diary.at))
        shown.history = list(zip(diary.at.tolist(), drift.tolist(), strict=True))
        rows, _, expected = explanation.judged(plan, segment, t, segment.recent[-PLOTTED_ROWS:])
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
