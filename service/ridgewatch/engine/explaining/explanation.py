"""Fills an incident in from its rows: size, causes, traffic mix, and the finding in words."""

from math import expm1, log
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ridgewatch import words
from ridgewatch.engine.explaining import causes, sentences
from ridgewatch.engine.judging.windows import COUNT, EXPECTED, LOG_RATIO, OBSERVED
from ridgewatch.engine.learning.baseline import LOG_ABSURD
from ridgewatch.engine.learning.knowledge import successes
from ridgewatch.engine.plan import Plan
from ridgewatch.engine.rows import Rows
from ridgewatch.engine.segment import Segment
from ridgewatch.engine.state import TINY, Array
from ridgewatch.records import Cause, Incident, Split

SLIGHT = 0.06  # a change of the whole that a sample shows by chance


class Part(NamedTuple):
    """The slice that raised an incident, as its own sums show it. It may be too small to show in a sample."""

    term: str
    level: float
    share: float


def judged(plan: Plan, segment: Segment, target: int, rows: Rows) -> tuple[Rows, Array, Array]:
    """Those of the rows that an amount's fit judges, their regressors and their expected values."""
    known = segment.known
    subject, baseline = known.subject(plan, target), known.learners[target].baseline
    assert baseline
    rows = subject.own(rows)
    rows = rows[subject.territory.survey(rows)[0]]
    X = subject.design(rows)
    return rows, X, baseline.expected(X, rows.tenant) * np.exp(subject.cycle(rows.time))


def amount(
    plan: Plan,
    segment: Segment,
    incident: Incident,
    target: int,
    rows: Rows,
    totals: Array | None,
    part: Part | None,
) -> tuple[Incident, str]:
    """`totals` are of all the rows of which `rows` is a sample, if they are still at hand."""
    known = segment.known
    baseline, subject = known.learners[target].baseline, known.subject(plan, target)
    assert baseline
    rows, X, expected = judged(plan, segment, target, rows)
    if not len(rows):
        return incident, ""
    y = subject.values(rows) + baseline.pad
    residual = np.log(y / expected)
    if baseline.exact:  # a formula shows the very row at which it changed
        first = int((np.abs(residual) > 2 * baseline.scale).argmax())
        rows, X, y, expected = rows[first:], X[:, first:], y[first:], expected[first:]
    elif totals is not None and totals[COUNT] > len(rows):  # takes the sample's chance out of the size
        y = y * np.exp(
            totals[LOG_RATIO] / totals[COUNT] + baseline.lean - residual.clip(-LOG_ABSURD, LOG_ABSURD).mean()
        )
    slices = {slot.term(plan): slot.holds(rows) for slot in segment.slots}
    usual = known.usual_level(plan)
    for slot, held in enumerate(slices.values()):
        expected[held] *= np.exp(usual[plan.slice(slot, target)])
    account = causes.account(baseline, subject.territory.terms(plan), X, y, expected, slices)
    if (
        part
        and account.form != "slice"
        and abs(account.change) < 2 * abs(part.share * expm1(part.level)) + SLIGHT
    ):
        before = float(baseline.mean(expected).mean())
        cause = Cause(part.term, before, before * (1 + expm1(part.level)), 1.0)
        account = causes.Account("slice", [cause], part.share * expm1(part.level))
    cycle = float(subject.cycle(rows.time).mean())
    split = _split(plan, segment, target, float(baseline.mean(expected).mean()), cycle, account.change)
    incident = replace(incident, change=account.change, causes=account.causes, split=split)
    return incident, sentences.drift(incident, account)


def failure(
    plan: Plan,
    segment: Segment,
    incident: Incident,
    target: int,
    rows: Rows,
    totals: Array,
    part: Part | None,
) -> tuple[Incident, str]:
    odds, subject = segment.known.learners[target].odds, segment.known.subject(plan, target)
    assert odds
    observed, expected = (float(totals[part] / max(totals[COUNT], 1)) for part in (OBSERVED, EXPECTED))
    expected = max(expected, 1e-9)
    slices = {slot.term(plan): slot.holds(rows) for slot in segment.slots}
    found = causes.failure_causes(rows.y[target] == 1, odds.expected(subject.design(rows)), slices)
    if part and not found and part.share < causes.MOST:
        found = [Cause(part.term, expected, min(expected + part.level, 1.0), 1.0)]
    if not found:
        failed, fine, intercept = (
            float(totals[OBSERVED]),
            float(totals[COUNT] - totals[OBSERVED]),
            float(odds.coef[0]),
        )
        rise = log((failed + 0.5) / (fine + 0.5)) - log(expected / max(1 - expected, 1e-9))
        found = [Cause(words.INTERCEPT, intercept, intercept + rise, 1.0)]
    incident = replace(incident, change=observed / expected - 1, causes=found)
    return incident, sentences.failure(incident, observed, expected)


def extrapolation(plan: Plan, segment: Segment, incident: Incident, rows: Rows) -> tuple[Incident, str]:
    territory, rows = segment.known.territory, successes(plan, rows)
    assert territory
    outside = ~territory.survey(rows)[0]
    if not outside.any():
        return incident, ""
    term, complaint = territory.complaint(plan, rows[outside], segment.names)
    share, usual = float(outside.mean()), float(segment.known.usual_level(plan)[plan.extrapolation])
    incident = replace(incident, change=share, causes=[Cause(term, usual, share, 1.0)])
    return incident, sentences.extrapolation(incident, complaint)


def spend(plan: Plan, segment: Segment, incident: Incident, target: int, rows: Rows) -> tuple[Incident, str]:
    """Its causes are features, with their means before and after."""
    learner, subject = segment.known.learners[target], segment.known.subject(plan, target)
    assert learner.baseline
    rows, past = subject.own(rows), learner.sample.rows
    past = past[past.time < incident.started_at.timestamp()]
    if not len(rows) or not len(past):
        return incident, ""
    then, now = (subject.design(part).mean(axis=1) for part in (past, rows))
    added = learner.baseline.coef[1:] * (now - then)
    before = max(float(learner.baseline.coefficients @ np.r_[1, then]), TINY)
    total = float(added.sum())
    terms = zip(subject.territory.terms(plan)[1:], then.tolist(), now.tolist(), added.tolist(), strict=True)
    found = [
        Cause(term, a, b, part / total) for term, a, b, part in terms if part > causes.LEAST_SHARE * total > 0
    ]
    change = total / before
    incident = replace(
        incident,
        change=change,
        causes=sorted(found, key=lambda cause: -cause.share),
        split=Split(before, before + total, change, change, 0.0),
    )
    return incident, sentences.spend(incident)


def _split(plan: Plan, segment: Segment, target: int, expected: float, cycle: float, real: float) -> Split:
    """Against the usual requests at this time of day."""
    learner = segment.known.learners[target]
    assert learner.baseline
    rows, X, _ = judged(plan, segment, target, learner.sample.rows)
    usual = learner.baseline.expected(X, rows.tenant) * np.exp(cycle)
    before = max(float(learner.baseline.mean(usual).sum()) / max(len(usual), 1), TINY)
    after = expected * (1 + real)
    return Split(before, after, raw=after / before - 1, mix=expected / before - 1, real=real)
