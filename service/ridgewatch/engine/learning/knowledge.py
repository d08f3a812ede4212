"""All that a segment has learned. It changes only between blocks of minutes, and judges the next block."""

from dataclasses import dataclass

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ridgewatch.engine.judging.windows import ROWS, Buckets
from ridgewatch.engine.learning import cycles as cycling
from ridgewatch.engine.learning import samples
from ridgewatch.engine.learning.cycles import Cycles
from ridgewatch.engine.learning.diary import Diary
from ridgewatch.engine.learning.learner import STUDY_AFTER, Learner, Subject, rows_needed
from ridgewatch.engine.learning.noise import CELLS, Limits, Noise
from ridgewatch.engine.learning.samples import Reservoir
from ridgewatch.engine.learning.territory import Territory
from ridgewatch.engine.plan import Plan
from ridgewatch.engine.rows import Names, Rows
from ridgewatch.engine.state import Array

EXPANSION = 0.02  # the share of the sample that must lie in new territory for the fits to start over
FEATURE_CORRELATION = 0.05  # a tenant's requests resemble each other, even where their luck does not
USUAL_SHARE, USUAL_ROWS = 0.01, 50.0  # the prior for the share of tail and outside rows, and its weight
NEWCOMER_ROWS = 200.0  # the weight of the prior that a new slice value is like the rest
LEAST_CYCLE = 0.04  # in log units; a quarter of it for shares


@dataclass(frozen=True)
class Lesson:
    """Buckets released for learning."""

    buckets: Buckets
    clean: Array  # [main channels, buckets]
    rows: Rows  # a sample of them
    taught: list[Rows]  # for each target, a sample of the clean ones that have it
    sums: list[Array | None]  # for each target, [buckets, k]


class Undo(Struct, frozen=True):
    """What an acceptance replaced."""

    at: float
    known: "Knowledge"
    references: list[float | None]
    slices: dict[str, float]  # usual levels, by term


class Knowledge(Struct):
    sample: Reservoir  # of successful rows, for the territory
    learners: list[Learner]
    diary: Diary
    regimes: list[list[float]]  # for each main channel, the times at which its normal started over
    usual: Array  # [2, channels]: sum and weight of the clean scores of channels without a fit of their own
    territory: Territory | None = None
    rows: float = 0.0
    unsurveyed: float = 0.0
    cycles: Cycles | None = None
    cycles_due: float = 0.0
    noise: Noise | None = None
    noise_due: float = 0.0
    limits: Limits | None = None
    spread: Array | None = None  # for each main channel, the standard deviation of one score
    correlation: Array | None = None  # and its correlation within a tenant
    undo: dict[int, Undo] = {}  # by main channel

    @classmethod
    def empty(cls, plan: Plan, rows: Rows) -> "Knowledge":
        sample = Reservoir.of(rows[:0])
        usual = np.zeros((2, plan.mains))
        usual[:, len(plan.targets) : plan.extrapolation + 1] = [[USUAL_SHARE * USUAL_ROWS], [USUAL_ROWS]]
        regimes: list[list[float]] = [[] for _ in range(plan.mains)]
        return cls(sample, [Learner(sample)] * len(plan.targets), Diary.empty(plan.mains), regimes, usual)

    def subject(self, plan: Plan, target: int) -> Subject:
        assert self.territory
        return Subject(plan, target, self.territory, self.cycles)

    def coefficients(self, plan: Plan, target: int) -> dict[str, float]:
        """Empty while the target has no fit."""
        model = self.learners[target].model
        if not (model and self.territory):
            return {}
        return dict(zip(self.territory.terms(plan), model.coefficients.tolist(), strict=True))

    def usual_level(self, plan: Plan) -> Array:
        level: Array = self.usual[0] / np.maximum(self.usual[1], 1e-9)
        level[: len(plan.targets)] = 0
        return level

    def learn(self, plan: Plan, lesson: Lesson, names: Names, frozen: bool, at: float) -> None:
        """`frozen` keeps the territory as it is, while an extrapolation incident is open."""
        buckets, rows = lesson.buckets, lesson.rows
        seconds = float(buckets.at[-1] - self.diary.at[-1:].min(initial=buckets.at[0]))
        count = float(buckets.sums[ROWS].sum())
        halved = samples.halvings(seconds, count)
        self.rows = self.rows * 0.5**halved + count
        self.unsurveyed += count / self.rows
        self.sample = self.sample.add(successes(plan, rows), halved)
        start_over = self.unsurveyed >= STUDY_AFTER and not frozen and self.survey(plan, names)
        for t, learner in enumerate(self.learners):
            own, sums, clean = lesson.taught[t], lesson.sums[t], lesson.clean[t]
            if self.territory is None or start_over:
                learner = replace(learner, sample=learner.sample.add(own, halved))
                self.learners[t] = learner.rebuilt(self.subject(plan, t), at) if self.territory else learner
            else:
                total = None if sums is None else sums[clean].sum(axis=0)
                self.learners[t] = learner.taught(self.subject(plan, t), own, total, seconds, at)
        clean = lesson.clean[plan.parents(self.usual.shape[1])]
        self.usual = self.usual * 0.5**halved + [
            (buckets.score * clean).sum(1),
            (buckets.weight * clean).sum(1),
        ]
        self.diary = self.diary.add(buckets, lesson.clean)

    def survey(self, plan: Plan, names: Names) -> bool:
        """Takes the territory from the sample again; says whether the fits must start over for it."""
        rows, before = self.sample.rows, self.territory
        if len(rows) < rows_needed(plan, None):
            return False
        self.territory, self.unsurveyed = Territory.of(rows, names, before), 0.0
        if before is None or before.levels != self.territory.levels:
            return True
        return bool((self.territory.survey(rows)[0] & ~before.survey(rows)[0]).mean() > EXPANSION)

    def start_regime(self, channel: int, at: float) -> None:
        self.regimes[channel] = [*self.regimes[channel][-30:], at]

    def set_usual(self, channels: list[int], level: Array | float, weight: float) -> None:
        self.usual = self.usual.copy()
        self.usual[0, channels], self.usual[1, channels] = level * weight, weight

    def calibrate(self, plan: Plan, sensitivity: str, fleet: int) -> None:
        """Brings cycles, noise and limits up to date with the fits and the diary."""
        if self.territory is None:
            return
        self.spread, self.correlation = spread, correlation = self._spreads(plan)
        end = float(self.diary.at[-1]) if len(self.diary) else 0.0
        if end >= self.cycles_due and len(self.diary):
            before, least = self.cycles, np.where(plan.is_share(plan.mains), LEAST_CYCLE / 4, LEAST_CYCLE)
            self.cycles, self.cycles_due = (
                Cycles.of(self.diary, spread, least),
                cycling.next_review(self.diary),
            )
            if before or self.cycles:
                self.learners = [
                    each.recentred(self.subject(plan, t)) for t, each in enumerate(self.learners)
                ]
                self.noise_due = 0.0
        if end >= self.noise_due or self.noise is None:
            self.noise = Noise.of(self.diary, self.cycles, self.regimes, spread, correlation)
            self.noise_due = end + 0.15 * (end - self.diary.at[-CELLS:].min(initial=end))
        self.limits = self.noise.limits(spread, sensitivity, fleet)

    def _spreads(self, plan: Plan) -> tuple[Array, Array]:
        share = self.usual_level(plan)[: plan.mains].clip(0.003, 0.5)
        spread, correlation = np.sqrt(share * (1 - share)), np.full(plan.mains, FEATURE_CORRELATION)
        for t, learner in enumerate(self.learners):
            if learner.baseline:
                spread[t] = learner.baseline.noise
                correlation[[t, plan.tail(t)]] = 0 if learner.baseline.exact else learner.correlation.value
                if t == plan.cost:
                    X = self.subject(plan, t).design(learner.sample.rows)
                    spread[plan.spend] = max(np.log(learner.baseline.line(X)).std(), 0.01)
            elif learner.odds:
                chance = min(
                    max(learner.odds.level(self.subject(plan, t).design(learner.sample.rows)), 0.002), 0.5
                )
                spread[t] = (chance * (1 - chance)) ** 0.5
        return spread, correlation

    def tenant_correlation(self) -> float:
        """The one that rows are weighted by."""
        noisy = (
            each.correlation.value for each in self.learners if each.baseline and not each.baseline.exact
        )
        return max(noisy, default=0.0)


def successes(plan: Plan, rows: Rows) -> Rows:
    return rows if plan.failure is None else rows[rows.y[plan.failure] != 1]
