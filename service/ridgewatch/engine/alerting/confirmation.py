"""A second look, at the rows themselves, before a window that crossed its threshold opens an incident."""

import numpy as np

from ridgewatch.engine.alerting.alarms import REMAINDER
from ridgewatch.engine.alerting.rules import Rule
from ridgewatch.engine.explaining import explanation
from ridgewatch.engine.judging.windows import COUNT, EXPECTED, OBSERVED, Buckets
from ridgewatch.engine.learning.knowledge import successes
from ridgewatch.engine.learning.learner import Learner
from ridgewatch.engine.plan import Plan
from ridgewatch.engine.rows import NO_TEXT, Rows
from ridgewatch.engine.segment import Segment
from ridgewatch.engine.state import Array, middle

KNOWN_ROWS = 100  # before then, unfamiliar requests are simply the next thing to learn
LEAST_HITS = 5  # a few slow requests are for the list of suspects, not for a page
FAILURE_FACTOR = 1.5  # failures must be this many times the expected, however many that is
OTHER_ROWS = 5  # of other tenants, to tell one tenant's trouble from everyone's
LONE_TENANT = 5.0  # standard deviations of a tenant's luck that one must exceed to page by itself
FLOOD = 2.0  # times its usual share of the requests


def confirms(
    plan: Plan, segment: Segment, rule: Rule, channel: int, window: Buckets, rows: Rows, bar: float
) -> bool:
    """`rows` is a sample of the window, and `bar` the threshold that it crossed in this channel."""
    known, target = segment.known, rule.target
    if target is None or rule.kind == "spend":
        if known.rows < KNOWN_ROWS or known.territory is None:
            return False
        inside = known.territory.survey(successes(plan, rows))[0]
        return target is not None or bool((~inside).sum() > REMAINDER * bar * len(inside))
    totals, learner = window.totals[target].sum(axis=1), known.learners[target]
    if not learner.baseline:
        return (
            rule.sign < 0 or channel != target or bool(totals[OBSERVED] > FAILURE_FACTOR * totals[EXPECTED])
        )
    if channel >= plan.mains:
        rows = rows[segment.slots[plan.slot(channel)].holds(rows)]
    rows, _, expected = explanation.judged(plan, segment, target, rows)
    if not len(rows):
        return True  # a slice too thin to show in the sample
    baseline = learner.baseline
    residual = np.log((rows.y[target] + baseline.pad) / expected)
    until, gain = segment.gains.get(target, (0.0, 0.0))
    on_trial = rule.sign > 0 and window.at[-1] < until
    if on_trial and residual.mean() - 2 * residual.std() / len(rows) ** 0.5 < gain + bar:
        return False  # it is not clearly worse than before the improvement
    score = residual.clip(-baseline.clip, baseline.clip)
    if channel == plan.tail(target):
        # When everything is slower, more requests pass the tail's mark; that is the main channel's case.
        score = (residual - max(middle(residual), 0) > baseline.tail).astype(float)
        if score.sum() < (residual > baseline.tail).sum() / 2 or score.mean() * totals[COUNT] < LEAST_HITS:
            return False
    score = rule.sign * (score - known.usual_level(plan)[channel])
    # The window was scored by the knowledge of its time; today's may explain it.
    if score.mean() + 2 * score.std() / len(score) ** 0.5 < REMAINDER * bar:
        return False
    return _is_more_than_one_tenants_luck(learner, rows.tenant, score, rule.sign * residual, bar)


def _is_more_than_one_tenants_luck(
    learner: Learner, tenant: Array, score: Array, residual: Array, bar: float
) -> bool:
    """It shows without the tenant that adds most; or that one is far off, and not flooding the others."""
    assert learner.baseline
    tenants, at = np.unique(tenant, return_inverse=True)
    count, sums, named = np.bincount(at), np.bincount(at, score), tenants != NO_TEXT
    if not named.any():
        return True
    correlation = 0 if learner.baseline.exact else learner.correlation.value
    weight = np.where(named, 1 / (1 + correlation * (count - 1)), 1)
    top = np.where(named, weight * sums, -np.inf).argmax()
    weight[top] = 0
    alone = len(tenant) - count[top] < OTHER_ROWS
    if not alone and weight @ sums / (weight @ count) >= REMAINDER * min(bar, score.mean()):
        return True
    regular = count[top] / len(tenant) < FLOOD * (learner.sample.rows.tenant == tenants[top]).mean()
    far = middle(residual[at == top]) > LONE_TENANT * learner.baseline.noise * correlation**0.5
    return bool((alone or regular) and far)
