"""What a segment's minutes are measured against, worked out once from its knowledge."""

import numpy as np

from ridgewatch.config import Alerts
from ridgewatch.engine import rules, slices
from ridgewatch.engine.baseline import Baseline
from ridgewatch.engine.evidence import Gauge
from ridgewatch.engine.knowledge import Knowledge
from ridgewatch.engine.plan import Plan
from ridgewatch.engine.slices import Slot


class Yardstick:
    """It holds no samples and no diary, so an uneventful minute needs nothing from the store."""

    def __init__(self, plan: Plan, alerts: Alerts, known: Knowledge, slots: list[Slot]) -> None:
        learners, territory = known.learners, known.territory
        self.alerts, self.territory, self.cycles = alerts, territory, known.cycles
        # For scoring
        self.channels = known.usual.shape[1]
        self.baselines = [each.baseline for each in learners]
        self.amounts = Amounts(known) if territory and any(self.baselines) else None
        self.odds, self.odds_origin = learners[-1].odds, learners[-1].origin
        self.tenant_correlation = known.tenant_correlation()
        self.lifts = np.zeros((plan.mains, 1))
        self.lifts[: len(learners), 0] = [each.lift for each in learners]
        # For verdicts
        self.gauge = Gauge(plan, known) if known.limits else None
        self.rules = rules.of(plan, alerts, known)
        self.floors = np.full((self.channels, 1, 1), np.inf)  # the least that any rule heeds
        for rule in self.rules:
            self.floors[rule.channels] = np.minimum(self.floors[rule.channels], rule.floors)
        # For reports
        self.drift = {rule.target: rule for rule in reversed(self.rules) if rule.kind == "drift"}
        self.drift_floors = np.array(
            [self.drift[t].floors[0, 0] if t in self.drift else [0] for t in range(len(learners))]
        )
        self.coefficients = [known.coefficients(plan, t) for t in range(len(learners))]
        self.versions = [each.version for each in learners]
        self.capped = slices.full(plan, slots) + (territory.full(plan) if territory else [])


class Amounts:
    """The amounts that have a fit, as arrays of [amounts, 1], so that all are scored at once."""

    def __init__(self, known: Knowledge) -> None:
        fitted = {t: each.baseline for t, each in enumerate(known.learners) if each.baseline}
        self.targets = np.array(list(fitted))
        self.baselines: list[Baseline] = list(fitted.values())
        self.origins = np.array([known.learners[t].origin for t in fitted])
        self.pad, self.clip, self.tail, self.scale = np.array(
            [[each.pad, each.clip, each.tail, each.scale] for each in self.baselines]
        ).T[..., None]
        # A bucket's totals in the target's own terms are `gain` × its sums − `bias` × its count.
        self.gain = np.array([[1, 1, each.mean_ratio, 1] for each in self.baselines])[..., None]
        self.bias = np.array([[0, each.pad, each.pad, each.lean] for each in self.baselines])[..., None]
