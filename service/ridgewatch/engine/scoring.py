"""Scores a block of rows against what was known before them, and sums the scores by bucket."""

from dataclasses import dataclass, field

import numpy as np

import regcore
from regcore import proportional
from ridgewatch.engine.baseline import ABSURD, LOG_ABSURD
from ridgewatch.engine.knowledge import Knowledge
from ridgewatch.engine.plan import Plan
from ridgewatch.engine.rows import Rows
from ridgewatch.engine.state import Array
from ridgewatch.engine.tenants import Crowd
from ridgewatch.engine.windows import COMMON, LONGEST_PAUSE, PAIRS, ROWS, SECONDS, SQUARES, WEIGHT, Buckets


@dataclass
class Block:
    """Rows in whole buckets."""

    rows: Rows
    starts: Array  # of each bucket, in `rows`
    at: Array
    previous_at: float
    places: list[Array]  # each row's slot, for each slice field


@dataclass
class Scored:
    buckets: Buckets
    crowd: Crowd
    held: dict[int, Array] = field(default_factory=dict)  # by target: each bucket's sums for XᵀWX and XᵀWy
    expected: dict[int, Array] = field(default_factory=dict)  # by amount, for each row
    residual: dict[int, Array] = field(default_factory=dict)  # zero where a row has no value


def score(plan: Plan, known: Knowledge, block: Block, crowd: Crowd) -> Scored:
    return _Scorer(plan, known, block, crowd).run()


class _Scorer:
    def __init__(self, plan: Plan, known: Knowledge, block: Block, crowd: Crowd) -> None:
        self.plan, self.known, self.block, self.rows = plan, known, block, block.rows
        rows, starts, size = block.rows, block.starts, len(block.starts)
        stops = np.concatenate([starts[1:], [len(rows)]])
        self.counts = stops - starts
        self.bucket = np.arange(size).repeat(self.counts)
        self.cycles = known.cycles.at(block.at) if known.cycles else np.zeros((plan.mains, size))
        self.sums = sums = np.zeros((COMMON + 2 * known.usual.shape[1], size))
        self.totals = np.zeros((len(plan.targets), 4, size))
        sums[ROWS] = sums[WEIGHT] = sums[SQUARES] = self.counts
        sums[SECONDS] = np.minimum(
            block.at - np.concatenate([[block.previous_at], block.at[:-1]]), LONGEST_PAUSE
        )
        self.weight = np.ones(len(rows))
        if plan.monitor.tenant and rows.tenant.any():
            self.weight, sums[PAIRS], crowd = crowd.weigh(
                rows.tenant, self.bucket, block.at, known.tenant_correlation()
            )
            sums[WEIGHT], sums[SQUARES] = self._sum(self.weight), self._sum(self.weight * self.weight)
        self.cells = [(place + 1) * size + self.bucket for place in block.places]
        first = rows.seq[0]
        self.scored = Scored(
            Buckets(block.at, sums, first + starts, first + stops, self.cycles, self.totals), crowd
        )

    def run(self) -> Scored:
        plan, known, rows = self.plan, self.known, self.rows
        lifts = np.zeros((plan.mains, 1))
        if known.territory:
            inside, trust = known.territory.survey(rows)
            X = known.territory.design(plan, rows)
            served = self.weight if plan.failure is None else self.weight * (rows.y[plan.failure] != 1)
            self._share(plan.extrapolation, served, ~inside)
            for t, learner in enumerate(known.learners):
                lifts[t] = learner.lift
                if learner.baseline:
                    self._amount(t, X, inside, trust)
                elif learner.odds:
                    self._failure(t)
        b = self.scored.buckets
        base, sums, totals = (
            (self.cycles + lifts).astype("f4"),
            self.sums.astype("f4"),
            self.totals.astype("f4"),
        )
        self.scored.buckets = Buckets(b.at, sums, b.start, b.stop, base, totals)
        return self.scored

    def _amount(self, t: int, X: Array, inside: Array, trust: Array) -> None:
        learner, rows = self.known.learners[t], self.rows
        baseline = learner.baseline
        assert baseline and learner.origin is not None
        present = rows.y[t] >= 0
        if not present.any():
            self.scored.held[t] = np.zeros((len(self.counts), (len(X) + 2) * (len(X) + 3) // 2 + 1))
            return
        line = baseline.line(X)
        correction = baseline.correction(X, line, rows.tenant)
        if self.known.cycles:
            correction = correction + self.cycles[t].repeat(self.counts)
        expected = line * np.exp(correction)
        y = rows.y[t] + baseline.pad
        if not present.all():
            y, trust = np.where(present, y, expected), trust * present
        residual = np.log(y / expected)
        judged = (present & inside).astype(float)
        weight = self.weight * judged
        self._channel(t, weight, residual.clip(-baseline.clip, baseline.clip))
        self._share(self.plan.tail(t), weight, residual > baseline.tail)
        if t == self.plan.cost:
            self._share(self.plan.spend, self.weight * present, np.log(line))
        totals = self.totals[t]
        totals[0] = self._sum(judged)
        totals[1] = self._sum(judged * np.minimum(y, ABSURD * expected)) - baseline.pad * totals[0]
        totals[2] = np.maximum(
            self._sum(judged * expected) * baseline.mean_ratio - baseline.pad * totals[0], 0
        )
        totals[3] = self._sum(judged * residual.clip(-LOG_ABSURD, LOG_ABSURD)) - baseline.lean * totals[0]
        weights = trust * proportional.weights(y, line, baseline.scale)
        self.scored.held[t] = regcore.group_sums(X.T, y, weights, self.block.starts, learner.origin)
        self.scored.expected[t], self.scored.residual[t] = expected, residual

    def _failure(self, t: int) -> None:
        learner, rows, subject = self.known.learners[t], self.rows, self.known.subject(self.plan, t)
        assert learner.odds and learner.origin is not None
        X, failed = subject.design(rows), (rows.y[t] == 1).astype(float)
        # Every row is judged: a failure's own sizes (no tokens, an error page) are often out of range.
        chance = (learner.odds.expected(X) + self.cycles[t].repeat(self.counts)).clip(0, 1)
        self._channel(t, self.weight, failed - chance)
        self.totals[t, :3] = self.counts, self._sum(failed), self._sum(chance)
        z, weights = regcore.working_response(learner.odds.line(X), failed)
        self.scored.held[t] = regcore.group_sums(X.T, z, weights, self.block.starts, learner.origin)

    def _channel(self, t: int, weight: Array, score: Array) -> None:
        """A target's own channel, and those of its slices."""
        size, step = len(self.counts), 2 * len(self.plan.targets)
        for offset, values in enumerate((weight, weight * score)):
            self.sums[COMMON + 2 * t + offset] = self._sum(values)
            slots = self.sums[COMMON + 2 * self.plan.slice(0, t) + offset :: step]
            for cells in self.cells if len(slots) else ():
                slots += np.bincount(cells, values, (len(slots) + 1) * size)[size:].reshape(-1, size)

    def _share(self, channel: int, weight: Array, score: Array) -> None:
        total = self.sums[COMMON + 2 * channel] = self._sum(weight)
        self.sums[COMMON + 2 * channel + 1] = self._sum(weight * score)
        if self.known.cycles:
            self.sums[COMMON + 2 * channel + 1] -= self.cycles[channel] * total

    def _sum(self, values: Array) -> Array:
        return np.add.reduceat(values, self.block.starts)
