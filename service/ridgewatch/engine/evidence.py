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


class Gauge:
    """What knowledge adds to a window's sums to give its noise. Arrays of [channels, windows, 1]."""

    def __init__(self, plan: Plan, known: Knowledge) -> None:
        assert known.limits and known.spread is not None and known.correlation is not None
        limits, channels = known.limits, known.usual.shape[1]
        parents = plan.parents(channels)
        self.usual, self.cycles, self.seconds = known.usual_level(plan), known.cycles, limits.seconds[:, None]
        shared, z = limits.shared[parents, :, None], limits.z[parents, :, None]
        if channels > plan.mains:
            shared[plan.mains :] *= SLICE_WANDER
            slots = (channels - plan.mains) / len(plan.targets)
            z[plan.mains :] = np.sqrt(z[plan.mains :] ** 2 + 2 * np.log(slots / SIDE_BUDGET))
        tails = slice(len(plan.targets), plan.extrapolation)
        z[tails] = np.sqrt(z[tails] ** 2 - 2 * np.log(SIDE_BUDGET))
        self.shared, self.z = shared, z

        behind = known.usual[1, :, None, None].copy()  # rows behind the level that a channel is compared with
        behind[: len(plan.targets), 0, 0] = [min(each.rows, len(each.sample.rows)) for each in known.learners]
        self.least_rows = np.where(behind >= LEAST_USUAL_ROWS, LEAST_ROWS, np.inf)
        # The level and the spread are themselves estimates; the second factor is Student's.
        doubt = 1 / np.maximum(behind, 1)
        variance = known.spread[parents, None, None] ** 2 * (1 + doubt * (z**2 + 1) / 2)
        self.level_variance = doubt * variance
        self.alone_variance = limits.deflation[parents, :, None] * variance
        self.paired_variance = known.correlation[parents, None, None] * self.alone_variance
        # Rare hits are Poisson: (√expected + z/2)² lies about z²/4 hits beyond the normal limit.
        self.lumps = plan.is_share(channels)[:, None, None] * z**2 / 4


class Evidence:
    """Arrays of [channels, windows, buckets], for the buckets from `first` on."""

    def __init__(self, plan: Plan, gauge: Gauge, buckets: Buckets, first: int) -> None:
        self.plan, self.buckets, self.first = plan, buckets, first
        self.usual, self.cycles, seen = gauge.usual, gauge.cycles, windows.trailing(buckets, first)
        self.starts, self.rows, self.alone = seen.starts, seen.rows, seen.alone
        self.mean: Array = seen.mean - self.usual[:, None, None]
        own = gauge.level_variance + gauge.alone_variance * seen.alone + gauge.paired_variance * seen.paired
        # A window that is shorter than usual, after a pause, averages less of the shared noise.
        short = np.maximum(gauge.seconds / np.maximum(seen.seconds, 1), 1)
        self.sd: Array = np.sqrt(own + np.minimum(gauge.shared * short, gauge.shared[:, :1]))
        self.valid: Array = seen.rows >= gauge.least_rows
        self.limit: Array = np.where(self.valid, gauge.z * self.sd + gauge.lumps * seen.alone, np.inf)

    def loud(self, floors: Array) -> set[int]:
        """The channels that are beyond both their noise and these floors in some window."""
        return set((np.abs(self.mean) > np.maximum(self.limit, floors)).nonzero()[0].tolist())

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
