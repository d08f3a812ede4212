"""Each channel's window means, set against their noise."""

from functools import cached_property

import numpy as np

from ridgewatch.engine import windows
from ridgewatch.engine.knowledge import Knowledge
from ridgewatch.engine.plan import Plan
from ridgewatch.engine.state import Array
from ridgewatch.engine.windows import COUNT, EXPECTED, LOG_RATIO, OBSERVED, Buckets

# The tail, and all slices together, each get this share of the main channel's chance crossings.
# In the far tail of the normal, dividing a chance by m adds 2·ln(m) to z².
SIDE_BUDGET = 0.2
LEAST_ROWS = 6  # in a window, for any verdict
LEAST_USUAL_ROWS = 20  # behind a channel's usual level, before it is judged against it
SLICE_WANDER = 2.0  # a slice's shared variance against the whole's, in which several slices average out


class Evidence:
    """Arrays of [channels, windows, buckets], for the buckets from `first` on."""

    def __init__(self, plan: Plan, known: Knowledge, buckets: Buckets, first: int) -> None:
        assert known.limits and known.spread is not None and known.correlation is not None
        self.plan, self.buckets, self.first, self.cycles = plan, buckets, first, known.cycles
        seen, limits = windows.trailing(buckets, first), known.limits
        channels = len(seen.mean)
        parents = plan.parents(channels)
        self.usual = known.usual_level(plan)
        self.starts, self.rows, self.alone = seen.starts, seen.rows, seen.alone
        self.mean: Array = seen.mean - self.usual[:, None, None]

        behind = known.usual[1].copy()  # rows behind the level that a channel is compared with
        behind[: len(plan.targets)] = [min(each.rows, len(each.sample.rows)) for each in known.learners]
        spread, shared, z = known.spread[parents, None, None], limits.shared[parents], limits.z[parents]
        if channels > plan.mains:
            shared[plan.mains :] *= SLICE_WANDER
            slots = (channels - plan.mains) / len(plan.targets)
            z[plan.mains :] = np.sqrt(z[plan.mains :] ** 2 + 2 * np.log(slots / SIDE_BUDGET))
        tails = slice(len(plan.targets), plan.extrapolation)
        z[tails] = np.sqrt(z[tails] ** 2 - 2 * np.log(SIDE_BUDGET))
        own = (seen.alone + known.correlation[parents, None, None] * seen.paired) * limits.deflation[
            parents, :, None
        ]
        # A window that is shorter than usual, after a pause, averages less of the shared noise.
        short = np.maximum(limits.seconds[:, None] / np.maximum(seen.seconds, 1), 1)
        wander = np.minimum(shared[..., None] * short, shared[:, :1, None])
        # The level and the spread are themselves estimates; the second factor is Student's.
        doubt = 1 / np.maximum(behind, 1)[:, None, None]
        own = (own + doubt) * (spread**2 * (1 + doubt * (z[..., None] ** 2 + 1) / 2))
        self.sd: Array = np.sqrt(own + wander)
        # Rare hits are Poisson: (√expected + z/2)² lies about z²/4 hits beyond the normal limit.
        lumps = plan.is_share(channels)[:, None] * z**2 / 4
        self.valid: Array = (seen.rows >= LEAST_ROWS) & (behind >= LEAST_USUAL_ROWS)[:, None, None]
        self.limit: Array = np.where(
            self.valid, z[..., None] * self.sd + lumps[..., None] * seen.alone, np.inf
        )
        self.loud = set((np.abs(self.mean) > self.limit).nonzero()[0].tolist())

    @cached_property
    def begins(self) -> Array:
        """The number of each window's first row."""
        begins: Array = self.buckets.start.take(self.starts)
        return begins

    def calm(self, channel: int) -> Array:
        """[windows, buckets]: free of any allowance for a recurring job, which may or may not have run."""
        if not self.cycles:
            return np.ones(self.starts.shape, bool)
        bumpy = windows.running(~self.cycles.calm(self.buckets.at)[channel])
        calm: Array = bumpy[self.first + 1 :] == bumpy[self.starts]
        return calm

    @cached_property
    def totals(self) -> Array:
        """[targets, 4, windows, buckets]"""
        sums = windows.running(self.buckets.totals)
        totals: Array = sums[..., None, self.first + 1 :] - sums.take(self.starts, axis=-1)
        return totals


def threshold(limit: Array, floor: Array | float) -> Array:
    """Beyond noise, and large enough to matter. In quadrature, so that two near misses are no page;
    and where noise is small, half its limit must lie clear of the floor."""
    both: Array = np.maximum(np.hypot(limit, floor), floor + limit / 2)
    return both


def log_ratio(plan: Plan, target: int, totals: Array) -> Array:
    """How far a target is above expected, without the tight clipping that verdicts use."""
    if target == plan.failure:
        return np.asarray(np.log((totals[OBSERVED] + 0.5) / (totals[EXPECTED] + 0.5)))
    return np.asarray(totals[LOG_RATIO] / np.maximum(totals[COUNT], 1))
