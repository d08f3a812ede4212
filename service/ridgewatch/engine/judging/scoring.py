"""Scores blocks of rows against what was known before them, and sums the scores by bucket."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import ArrayLike

import regcore
from regcore import proportional
from ridgewatch.engine.explaining.suspects import UNUSUAL, Suspects
from ridgewatch.engine.judging.tenants import Crowd
from ridgewatch.engine.judging.windows import (
    COMMON,
    LONGEST_PAUSE,
    PAIRS,
    ROWS,
    SECONDS,
    SQUARES,
    WEIGHT,
    Buckets,
)
from ridgewatch.engine.judging.yardstick import Yardstick
from ridgewatch.engine.learning import failures
from ridgewatch.engine.learning.baseline import ABSURD, LOG_ABSURD
from ridgewatch.engine.learning.learner import Subject
from ridgewatch.engine.rows import Rows
from ridgewatch.engine.state import MINUTE, Array, beside, each_repeated


@dataclass
class Block:
    """One segment's rows in whole buckets, and what went before them."""

    rows: Rows
    edges: Array  # of the buckets in `rows`, from 0 to their number
    at: Array
    places: list[Array]  # each row's slot, for each slice field
    yardstick: Yardstick
    earlier: Buckets
    crowd: Crowd


@dataclass
class Scored:
    buckets: Buckets  # the earlier ones, then the block's
    crowd: Crowd
    last: list[int] = field(default_factory=list)  # for each target, the last row that has it, or -1
    held: dict[int, Array] = field(default_factory=dict)  # by target: each bucket's sums for XᵀWX and XᵀWy
    unusual: dict[int, Suspects] = field(default_factory=dict)  # by amount


def score(blocks: list[Block]) -> list[Scored]:
    """Their yardsticks have one shape."""
    return _Scorer(blocks).run()


class _Scorer:
    """Each segment's own models meet its own rows. All else is done on the blocks laid end to end."""

    def __init__(self, blocks: list[Block]) -> None:
        self.blocks, self.first, self.plan = blocks, blocks[0].yardstick, blocks[0].yardstick.plan
        self.scored = [Scored(block.earlier, block.crowd) for block in blocks]
        self.sizes, self.lengths = [len(block.rows) for block in blocks], [len(block.at) for block in blocks]
        self.bounds = list(accumulate(self.sizes, initial=0))  # of the blocks, in rows
        self.row_spans = [slice(*pair) for pair in pairwise(self.bounds)]
        self.bucket_spans = [slice(*pair) for pair in pairwise(accumulate(self.lengths, initial=0))]
        self.starts = beside([block.edges[:-1] for block in blocks]) + self._by_bucket(self.bounds[:-1])
        self.counts, size = np.diff(self.starts, append=self.bounds[-1]), len(self.starts)
        self.at, self.y = beside([block.at for block in blocks]), beside([block.rows.y for block in blocks])
        self.bucket, self.weight = np.arange(size).repeat(self.counts), np.ones(self.bounds[-1])
        self.sums = np.zeros((COMMON + 2 * self.first.channels, size))
        self.channels = self.sums[COMMON:].reshape(-1, 2, size)  # each one's weight, and its weighted score
        self.totals, self.cycles = np.zeros((len(self.y), 4, size)), np.zeros((self.plan.mains, size))
        for block, span in zip(blocks, self.bucket_spans, strict=True):
            if block.yardstick.cycles:
                self.cycles[:, span] = block.yardstick.cycles.at(block.at)
        self.cells = []  # for each slice field, each row's place in [no slot, slots] × buckets
        if self.first.channels > self.plan.mains:
            fields = zip(*(block.places for block in blocks), strict=True)
            self.cells = [(beside(places) + 1) * size + self.bucket for places in fields]

    def run(self) -> list[Scored]:
        self._common()
        if self.first.territory:
            self._judge()
        sums, totals = self.sums.astype("f4"), self.totals.astype("f4")
        base = (self.cycles + self._by_bucket([block.yardstick.lifts for block in self.blocks])).astype("f4")
        firsts = [block.rows.seq[0] - row for block, row in zip(self.blocks, self.bounds, strict=False)]
        start = self.starts + self._by_bucket(firsts)
        buckets = Buckets(self.at, sums, start, start + self.counts, base, totals)
        numbers = np.where(self.y >= 0, beside([block.rows.seq for block in self.blocks]), -1)
        lasts = np.maximum.reduceat(numbers, self.bounds[:-1], axis=1).T.tolist()
        for scored, span, last in zip(self.scored, self.bucket_spans, lasts, strict=True):
            scored.buckets, scored.last = scored.buckets + buckets[span], last
        return self.scored

    def _common(self) -> None:
        """Each bucket's size and duration, and each row's weight among its tenant's."""
        sums, previous = self.sums, np.roll(self.at, 1)
        for block, scored, rows, span in zip(
            self.blocks, self.scored, self.row_spans, self.bucket_spans, strict=True
        ):
            previous[span.start] = block.earlier.at[-1] if len(block.earlier) else block.at[0] - MINUTE
            if self.plan.monitor.tenant and block.rows.tenant.any():
                self.weight[rows], sums[PAIRS, span], scored.crowd = block.crowd.weigh(
                    block.rows.tenant, self.bucket[rows] - span.start, block.at, block.yardstick.correlation
                )
        sums[ROWS], sums[SECONDS] = self.counts, np.minimum(self.at - previous, LONGEST_PAUSE)
        sums[WEIGHT], sums[SQUARES] = self._sum(self.weight), self._sum(self.weight * self.weight)

    def _judge(self) -> None:
        plan, surveys, designs = self.plan, [], []
        for block in self.blocks:
            assert block.yardstick.territory
            surveys.append(block.yardstick.territory.survey(block.rows))
            designs.append(block.yardstick.territory.design(plan, block.rows))
        inside, trust = map(beside, zip(*surveys, strict=True))
        served = self.weight if plan.failure is None else self.weight * (self.y[plan.failure] != 1)
        self._share(plan.extrapolation, served, ~inside)
        if fitted := self.first.fitted:
            parts = [self._amount(t, designs, inside, trust) for t in fitted]
            y, weights = map(np.array, zip(*parts, strict=True))
            for block, scored, X, rows in zip(self.blocks, self.scored, designs, self.row_spans, strict=True):
                starts, origins = block.edges[:-1], block.yardstick.origins
                sums = regcore.group_sums(X.T, y[:, rows], weights[:, rows], starts, origins)
                scored.held.update(zip(fitted, sums, strict=True))
        if self.first.odds:
            self._failure(plan.amounts)

    def _amount(self, t: int, designs: list[Array], inside: Array, trust: Array) -> tuple[Array, Array]:
        """Returns the values and weights to learn from."""
        baselines = [block.yardstick.baselines[t] for block in self.blocks]
        line, correction = np.empty((2, len(inside)))
        for block, baseline, X, rows in zip(self.blocks, baselines, designs, self.row_spans, strict=True):
            line[rows] = own = baseline.line(X)
            correction[rows] = baseline.correction(X, own, block.rows.tenant)
        pad, clip, tail, scale, noise = each_repeated(
            [(each.pad, each.clip, each.tail, each.scale, each.noise) for each in baselines], self.sizes
        )
        expected, present = line * np.exp(correction + self.cycles[t].repeat(self.counts)), self.y[t] >= 0
        y = np.where(present, self.y[t] + pad, expected)
        residual, judged = np.log(y / expected), (present & inside).astype(float)
        weight = self.weight * judged
        self._channel(t, weight, residual.clip(-clip, clip))
        self._share(self.plan.tail(t), weight, residual > tail)
        if t == self.plan.cost:
            self._share(self.plan.spend, self.weight * present, np.log(line))
        self._suspect(t, (residual > UNUSUAL * noise).nonzero()[0], expected, residual)
        weights = trust * present * proportional.weights(y, line, scale)

        pad, mean_ratio, lean = self._by_bucket(
            [(each.pad, each.mean_ratio, each.lean) for each in baselines]
        )
        count = self._sum(judged)
        self.totals[t] = (
            count,
            self._sum(judged * np.minimum(y, ABSURD * expected)) - pad * count,
            np.maximum(self._sum(judged * expected) * mean_ratio - pad * count, 0),
            self._sum(judged * residual.clip(-LOG_ABSURD, LOG_ABSURD)) - lean * count,
        )
        return y, weights

    def _suspect(self, t: int, unusual: Array, expected: Array, residual: Array) -> None:
        cuts = pairwise(unusual.searchsorted(self.bounds).tolist())
        for block, scored, first, (start, stop) in zip(
            self.blocks, self.scored, self.bounds, cuts, strict=False
        ):
            if len(at := unusual[start:stop]):
                mean = block.yardstick.baselines[t].mean(expected[at])
                scored.unusual[t] = Suspects(block.rows[at - first], mean, residual[at])

    def _failure(self, t: int) -> None:
        """Every row is judged: a failure's own sizes (no tokens, an error page) are often out of range."""
        failed, designs, lines = (self.y[t] == 1).astype(float), [], []
        for block in self.blocks:
            assert block.yardstick.territory and block.yardstick.odds
            designs.append(Subject(self.plan, t, block.yardstick.territory).design(block.rows))
            lines.append(block.yardstick.odds.line(designs[-1]))
        line = beside(lines)
        chance = (failures.chance(line) + self.cycles[t].repeat(self.counts)).clip(0, 1)
        self._channel(t, self.weight, failed - chance)
        self.totals[t, :3] = self.counts, self._sum(failed), self._sum(chance)
        z, weights = regcore.working_response(line, failed)
        for block, scored, X, rows in zip(self.blocks, self.scored, designs, self.row_spans, strict=True):
            origin = block.yardstick.odds_origin
            assert origin is not None
            scored.held[t] = regcore.group_sums(X.T, z[rows], weights[rows], block.edges[:-1], origin)

    def _channel(self, t: int, weight: Array, score: Array) -> None:
        """A target's own channel, and those of its slices."""
        size, slots = len(self.starts), self.channels[self.plan.slice(0, t) :: len(self.y)]
        for part, values in enumerate((weight, weight * score)):
            self.channels[t, part] = self._sum(values)
            for cells in self.cells:
                slots[:, part] += np.bincount(cells, values, (len(slots) + 1) * size)[size:].reshape(-1, size)

    def _share(self, channel: int, weight: Array, score: Array) -> None:
        total = self._sum(weight)
        self.channels[channel] = total, self._sum(weight * score) - self.cycles[channel] * total

    def _by_bucket(self, values: Sequence[ArrayLike]) -> Array:
        return each_repeated(values, self.lengths)

    def _sum(self, values: Array) -> Array:
        return np.add.reduceat(values, self.starts)
