"""What a segment's minutes are measured against, worked out once from its knowledge."""

import numpy as np

from ridgewatch.config import Alerts
from ridgewatch.engine.alerting import rules
from ridgewatch.engine.judging import slices
from ridgewatch.engine.judging.gauge import Gauge
from ridgewatch.engine.judging.slices import Slot
from ridgewatch.engine.learning.knowledge import Knowledge
from ridgewatch.engine.plan import Plan


class Yardstick:
    """It holds no samples and no diary, so an uneventful minute needs nothing from the store."""

    def __init__(self, plan: Plan, alerts: Alerts, known: Knowledge, slots: list[Slot]) -> None:
        learners, territory = known.learners, known.territory
        self.plan, self.alerts, self.territory, self.cycles = plan, alerts, territory, known.cycles
        # For scoring
        self.channels, self.correlation = known.usual.shape[1], known.tenant_correlation()
        self.baselines = {t: each.baseline for t, each in enumerate(learners) if each.baseline}
        self.fitted = tuple(self.baselines)
        self.origins = np.array([learners[t].origin for t in self.fitted])
        self.odds, self.odds_origin = learners[-1].odds, learners[-1].origin
        self.lifts = np.array([each.lift for each in learners] + [0.0] * (plan.mains - len(learners)))
        # For verdicts
        self.rules = rules.of(plan, alerts, known)
        self.gauge = Gauge(plan, known, self.rules) if known.limits else None
        # Segments that agree in this can be scored and weighed as one array.
        self.shape = self.channels, self.fitted, *map(bool, (territory, self.odds, self.gauge))
        # For reports
        self.signs = {t: rule.sign for t, rule in rules.paging(self.rules).items()}
        self.coefficients = [known.coefficients(plan, t) for t in range(len(learners))]
        self.versions = [each.version for each in learners]
        self.capped = slices.full(plan, slots) + (territory.full(plan) if territory else [])
