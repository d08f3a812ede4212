"""Scores a block of rows against what was known before them, and sums the scores by bucket."""

from dataclasses import dataclass, field

import numpy as np

import regcore
from regcore import proportional
from ridgewatch.engine.baseline import ABSURD, LOG_ABSURD
from ridgewatch.engine.failures import Odds
from ridgewatch.engine.learner import Subject
from ridgewatch.engine.plan import Plan
from ridgewatch.engine.rows import Rows
from ridgewatch.engine.state import Array
from ridgewatch.engine.tenants import Crowd
from ridgewatch.engine.territory import Territory
from ridgewatch.engine.windows import (
    COMMON,
    EXPECTED,
    LONGEST_PAUSE,
    PAIRS,
    SECONDS,
    SQUARES,
    WEIGHT,
    Buckets,
)
from ridgewatch.engine.yardstick import Amounts, Yardstick


@dataclass
class Block:
    """Rows in whole buckets."""

    rows: Rows
    edges: Array  # of the buckets in `rows`, from 0 to their number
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


def score(plan: Plan, yardstick: Yardstick, block: Block, crowd: Crowd) -> Scored:
    return _Scorer(plan, yardstick, block, crowd).run()


class _Scorer:
    """The daemon runs this for each segment and minute, on few rows, so it counts its numpy calls."""

    def __init__(self, plan: Plan, yardstick: Yardstick, block: Block, crowd: Crowd) -> None:
        self.plan, self.yardstick, self.block, self.rows = plan, yardstick, block, block.rows
        rows, size, self.starts = block.rows, len(block.at), block.edges[:-1]
        self.counts = block.edges[1:] - self.starts
        self.cycles = yardstick.cycles.at(block.at) if yardstick.cycles else None
        self.sums = sums = np.zeros((COMMON + 2 * yardstick.channels, size))
        self.channels = sums[COMMON:].reshape(-1, 2, size)  # each one's weight, and its weighted score
        sums[:PAIRS] = self.counts
        sums[SECONDS, 0], sums[SECONDS, 1:] = block.at[0] - block.previous_at, block.at[1:] - block.at[:-1]
        np.minimum(sums[SECONDS], LONGEST_PAUSE, out=sums[SECONDS])
        self.weight: Array | float = 1.0
        if plan.monitor.tenant and rows.tenant.any():
            self.weight, sums[PAIRS], crowd = crowd.weigh(
                rows.tenant, self._bucket(), block.at, yardstick.tenant_correlation
            )
            sums[WEIGHT], sums[SQUARES] = self._sum(self.weight), self._sum(self.weight * self.weight)
        self.cells = []  # for each slice field, each row's place in [no slot, slots] × buckets
        if yardstick.channels > plan.mains:
            self.cells = [(place + 1) * size + self._bucket() for place in block.places]
        numbers, base = block.edges + rows.seq[0], np.empty((plan.mains, size), "f4")
        base[:] = yardstick.lifts if self.cycles is None else yardstick.lifts + self.cycles
        totals = np.zeros((len(plan.targets), 4, size), "f4")
        buckets = Buckets(block.at, np.empty(sums.shape, "f4"), numbers[:-1], numbers[1:], base, totals)
        self.scored = Scored(buckets, crowd)

    def run(self) -> Scored:
        plan, yardstick, rows = self.plan, self.yardstick, self.rows
        if territory := yardstick.territory:
            inside, trust = territory.survey(rows)
            served = self.weight if plan.failure is None else self.weight * (rows.y[plan.failure] != 1)
            self._channel(plan.extrapolation, served, ~inside)
            if yardstick.amounts:
                self._amounts(yardstick.amounts, territory.design(plan, rows), inside, trust)
            if yardstick.odds:
                self._failure(yardstick.odds, territory)
        if self.cycles is not None:  # a target's own cycle is already part of what was expected
            others = self.channels[len(plan.targets) : plan.mains]
            others[:, 1] -= self.cycles[len(plan.targets) :] * others[:, 0]
        self.scored.buckets.sums[:] = self.sums
        return self.scored

    def _amounts(self, amounts: Amounts, X: Array, inside: Array, trust: Array) -> None:
        """Arrays of [amounts, rows]."""
        plan, rows, targets, scored = self.plan, self.rows, amounts.targets, self.scored
        line, correction = np.empty((2, len(targets), len(inside)))
        for i, baseline in enumerate(amounts.baselines):
            line[i] = own = baseline.line(X)
            correction[i] = baseline.correction(X, own, rows.tenant)
        if self.cycles is not None:
            correction += self.cycles.take(targets, axis=0).repeat(self.counts, axis=1)
        expected, y = line * np.exp(correction), rows.y.take(targets, axis=0)
        present = y >= 0
        y = np.where(present, y + amounts.pad, expected)
        residual = np.log(y / expected)

        table = np.empty((8, *y.shape))
        weight, score, tail_weight, tail, judged, observed, mean, ratio = table
        np.logical_and(present, inside, out=judged)
        tail_weight[:] = np.multiply(judged, self.weight, out=weight)
        np.multiply(_within(residual, amounts.clip), weight, out=score)
        np.multiply(residual > amounts.tail, weight, out=tail)
        np.multiply(np.minimum(y, ABSURD * expected), judged, out=observed)
        np.multiply(expected, judged, out=mean)
        np.multiply(_within(residual, LOG_ABSURD), judged, out=ratio)
        sums = self._sum(table).swapaxes(0, 1)
        self.channels[targets], self.channels[targets + plan.tail(0)] = sums[:, :2], sums[:, 2:4]
        totals = amounts.gain * sums[:, 4:] - amounts.bias * sums[:, 4:5]
        np.maximum(totals[:, EXPECTED], 0, out=totals[:, EXPECTED])
        scored.buckets.totals[targets] = totals

        weights = trust * present * proportional.weights(y, line, amounts.scale)
        held = regcore.group_sums(X.T, y, weights, self.starts, amounts.origins)
        for i, t in enumerate(targets.tolist()):
            scored.held[t], scored.expected[t], scored.residual[t] = held[i], expected[i], residual[i]
            if self.cells:
                self._slices(t, weight[i], score[i])
            if t == plan.cost:
                self._channel(plan.spend, self.weight * present[i], np.log(line[i]))

    def _failure(self, odds: Odds, territory: Territory) -> None:
        t, origin = self.plan.amounts, self.yardstick.odds_origin
        assert origin is not None
        X, failed = Subject(self.plan, t, territory).design(self.rows), (self.rows.y[t] == 1).astype(float)
        # Every row is judged: a failure's own sizes (no tokens, an error page) are often out of range.
        chance = odds.expected(X)
        if self.cycles is not None:
            chance = (chance + self.cycles[t].repeat(self.counts)).clip(0, 1)
        weight, score = self._channel(t, self.weight, failed - chance)
        self._slices(t, weight, score)
        self.scored.buckets.totals[t, :3] = self.counts, self._sum(failed), self._sum(chance)
        z, weights = regcore.working_response(odds.line(X), failed)
        self.scored.held[t] = regcore.group_sums(X.T, z, weights, self.starts, origin)

    def _channel(self, channel: int, weight: Array | float, score: Array) -> Array:
        """Returns each row's weight and weighted score."""
        table = np.empty((2, len(score)))
        table[0], table[1] = weight, weight * score
        self.channels[channel] = self._sum(table)
        return table

    def _slices(self, t: int, weight: Array, score: Array) -> None:
        size, slots = len(self.counts), self.channels[self.plan.slice(0, t) :: len(self.plan.targets)]
        for cells in self.cells:
            for part, values in enumerate((weight, score)):
                slots[:, part] += np.bincount(cells, values, (len(slots) + 1) * size)[size:].reshape(-1, size)

    def _bucket(self) -> Array:
        return np.arange(len(self.counts)).repeat(self.counts)

    def _sum(self, values: Array) -> Array:
        return np.add.reduceat(values, self.starts, axis=-1)


def _within(values: Array, limit: Array | float) -> Array:
    """Quicker than `clip` on few rows."""
    within: Array = np.maximum(np.minimum(values, limit), -limit)
    return within
