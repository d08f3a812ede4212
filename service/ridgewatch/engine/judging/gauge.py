"""How noisy each of a segment's channels is known to be, and where that puts its limits."""

from typing import NamedTuple

import numpy as np

from ridgewatch.engine.alerting import rules
from ridgewatch.engine.alerting.rules import Rule
from ridgewatch.engine.learning.knowledge import Knowledge
from ridgewatch.engine.plan import Plan
from ridgewatch.engine.state import Array

# The tail, and all slices together, each get this share of the main channel's chance crossings.
# In the far tail of the normal, dividing a chance by m adds 2·ln(m) to z².
SIDE_BUDGET = 0.2
LEAST_ROWS = 6  # in a window, for any verdict
LEAST_USUAL_ROWS = 20  # behind a channel's usual level, before it is judged against it
SLICE_WANDER = 2.0  # a slice's shared variance against the whole's, in which several slices average out


class Gauge:
    """What a segment's knowledge adds to a window's sums, to give its noise and its limit."""

    def __init__(self, plan: Plan, known: Knowledge, judged: list[Rule]) -> None:
        assert known.limits and known.spread is not None and known.correlation is not None
        self.plan, self.cycles, self.usual = plan, known.cycles, known.usual_level(plan)
        limits, channels, targets = known.limits, len(self.usual), len(plan.targets)
        parents = plan.parents(channels)
        shared, z = limits.shared[parents], limits.z[parents]
        if channels > plan.mains:
            shared[plan.mains :] *= SLICE_WANDER
            z[plan.mains :] = np.sqrt(z[plan.mains :] ** 2 + 2 * np.log(plan.slot(channels) / SIDE_BUDGET))
        tails = slice(targets, plan.extrapolation)
        z[tails] = np.sqrt(z[tails] ** 2 - 2 * np.log(SIDE_BUDGET))

        behind = known.usual[1, :, None].copy()  # rows behind the level that a channel is compared with
        behind[:targets, 0] = [min(each.rows, len(each.sample.rows)) for each in known.learners]
        # The level and the spread are themselves estimates; the second factor is Student's.
        doubt = 1 / np.maximum(behind, 1)
        variance = known.spread[parents, None] ** 2 * (1 + doubt * (z**2 + 1) / 2)
        alone = limits.deflation[parents] * variance
        floors, page_floors = np.full((2, channels, 1), np.inf)
        for rule in judged:
            floors[rule.channels] = np.minimum(floors[rule.channels], rule.floors[..., 0])
        for t, rule in rules.paging(judged).items():
            page_floors[t] = rule.floors[0, 0]
        terms = Terms(
            usual=self.usual[:, None],
            level=doubt * variance,
            alone=alone,
            paired=known.correlation[parents, None] * alone,
            shared=shared,
            seconds=limits.seconds,
            z=z,
            # Rare hits are Poisson: (√expected + z/2)² lies about z²/4 hits beyond the normal limit.
            lumps=plan.is_share(channels)[:, None] * z**2 / 4,
            least_rows=np.where(behind >= LEAST_USUAL_ROWS, LEAST_ROWS, np.inf),
            floors=floors,
            page_floors=page_floors,
        )
        self.terms = np.empty((len(terms), *z.shape))
        for row, term in zip(self.terms, terms, strict=True):
            row[:] = term


class Terms(NamedTuple):
    """Arrays of [channels, windows]."""

    usual: Array
    level: Array  # the variance of that
    alone: Array  # and the factors of a window's `alone` and `paired` in its own
    paired: Array
    shared: Array
    seconds: Array
    z: Array
    lumps: Array
    least_rows: Array
    floors: Array  # the smallest change that any rule heeds
    page_floors: Array  # and that pages
