"""How far a window's mean strays when nothing is wrong, and so where its limit lies."""

from statistics import NormalDist

import numpy as np
from msgspec import Struct

from ridgewatch.engine.judging import windows
from ridgewatch.engine.judging.windows import LEAST_ROWS, LENGTHS, Windows
from ridgewatch.engine.learning.cycles import Cycles
from ridgewatch.engine.learning.diary import CELL, Diary
from ridgewatch.engine.state import DAY, TINY, Array


def _capped_variance(cap: float) -> float:
    """E[min(Z², cap²)] for a standard normal Z."""
    normal = NormalDist()
    return 1 - 2 * cap * normal.pdf(cap) + 2 * (cap**2 - 1) * normal.cdf(-cap)


# Chance crossings of a noise limit a week, for each target of a monitor, all its segments together.
# Far fewer become pages, which must also be large enough to matter and last for some minutes.
BUDGET = {"low": 0.1, "normal": 1.0, "high": 8.0}
SPENDING = np.array([0.03, 0.04, 0.05, 0.08, 0.2, 0.6])  # long windows are all that a loud segment has
LEAST_Z = np.array([3.5, 3.4, 3.3, 3.1, 2.8, 2.25])  # however rarely a segment is looked at
CELLS = 1_000  # of the diary: a week of a busy segment
PRIOR_SHARED = 0.3  # shared noise as a share of one request's, until it has been measured
PRIOR_WINDOWS = 2.0  # how many observed windows that guess counts for
# Standard deviations at which a window's say in the noise is capped. Long means are nearly normal,
# so what stands out among them is a fault that went unnoticed, and must not hide the next one.
OUTLIER = np.array([4.0, 4.0, 4.0, 3.5, 2.2, 1.6])[:, None]
CAPPED = np.array([[_capped_variance(c)] for c in OUTLIER[:, 0]])
SKEW_WINDOWS = 40.0  # observed windows at which a measured skew is half believed


class Noise(Struct, frozen=True):
    """Arrays of [main channels, windows]."""

    shared: Array  # variance that does not average out over requests
    scatter: Array  # variance of a typical observed window, all told
    deflation: Array  # below 1 where tenants turn out to be less correlated than modelled
    skew: Array
    seen: Array  # independent windows behind these
    seconds: Array  # [windows]: typical duration
    looks: Array  # [windows]: independent ones a week

    @classmethod
    def of(
        cls,
        diary: Diary,
        cycles: Cycles | None,
        regimes: list[list[float]],
        spread: Array,
        correlation: Array,
    ) -> "Noise":
        """By the method of moments, from the diary's clean cells."""
        diary = diary[-CELLS:]
        if len(diary) < 3:
            zeros = np.zeros((len(spread), len(LENGTHS)))
            return cls(zeros, zeros, zeros + 1, zeros, zeros, LENGTHS, 7 * DAY / LENGTHS)
        weight, level = diary.weight * diary.clean, diary.level
        if cycles:
            weight, level = weight * cycles.calm(diary.at), level - cycles.at(diary.at)
        for channel, restarts in enumerate(regimes):
            regime = np.searchsorted(restarts, diary.at)
            mass = np.maximum(np.bincount(regime, weight[channel]), 1e-9)
            level[channel] -= (np.bincount(regime, weight[channel] * level[channel]) / mass)[regime]
        seen = Windows.of(windows.trailing(diary.periods(weight, level), 0))
        ends = np.arange(1, len(diary) + 1)
        cells = ends - seen.starts
        used = windows.running(weight > 0)
        whole = (used[:, None, 1:] - used[:, seen.starts] > 0.7 * cells) & (weight > 0)[:, None]
        say = whole / np.maximum(cells, LENGTHS[:, None] / CELL * (seen.starts == 0))  # overlap counts once
        count = np.maximum(say.sum(axis=2) - 1, 0)

        own = (
            spread[:, None, None] ** 2 * (seen.alone + correlation[:, None, None] * seen.paired) * whole
            + 1e-12
        )
        square = seen.mean**2

        def average(values: Array, weights: Array) -> Array:
            mean: Array = np.einsum("ijk,ijk->ij", values, weights) / np.maximum(weights.sum(axis=2), TINY)
            return mean

        shared = np.maximum(average(square - own, say), 0)
        for _ in range(4):
            total = own + shared[..., None]
            capped, precision = np.minimum(square, OUTLIER**2 * total) / CAPPED, say / total**2
            shared = np.maximum(average(capped - own, precision), 0)
        total = own + shared[..., None]
        standard = (seen.mean / np.sqrt(total)).clip(-OUTLIER, OUTLIER)
        standard -= average(standard, say)[..., None]
        skew = average(standard * standard * standard, say) * count / (count + SKEW_WINDOWS)
        ratio = average(capped / own, say) * (1 + 2 * np.sqrt(2 / np.maximum(count, 1e-9)))
        rate = diary.rows.sum() / (diary.at[-1] - diary.at[0] + CELL)
        busy = min(1.0, len(diary) * CELL / (diary.at[-1] - diary.at[0] + CELL))
        return cls(
            shared=shared * (count + 1) / np.maximum(count, 1),
            scatter=average(total, precision),
            deflation=np.where(count > 10, ratio.clip(0.2, 1), 1),
            skew=skew.clip(0, 2),
            seen=count,
            seconds=np.minimum(np.median(seen.seconds, axis=1), LENGTHS),
            looks=7 * DAY / np.maximum(LENGTHS / busy, LEAST_ROWS / rate),
        )

    def level_error(self, channel: int) -> float:
        """What shared noise adds to the standard error of the mean level."""
        return float(np.sqrt((self.shared[channel] / (self.seen[channel] + 1)).max()))

    def limits(self, spread: Array, sensitivity: str, fleet: int) -> "Limits":
        chance = BUDGET[sensitivity] * SPENDING / (fleet * self.looks)
        z = np.maximum([-NormalDist().inv_cdf(min(p, 0.5)) for p in chance.tolist()], LEAST_Z)
        prior = (PRIOR_SHARED * spread[:, None]) ** 2
        shared = (self.seen * self.shared + PRIOR_WINDOWS * prior) / (self.seen + PRIOR_WINDOWS)
        # As Student's t does, allow for a variance that is itself estimated.
        doubt = np.minimum((z**2 + 1) / (2 * (self.seen + PRIOR_WINDOWS)), 1)
        shared += doubt * np.where(self.seen, self.scatter, prior)
        shared = np.minimum.accumulate(shared, axis=1)  # a longer mean cannot stray further
        shared[:, 0] *= 1.3  # the diary's cells are longer than the shortest window
        return Limits(z + self.skew * (z**2 - 1) / 6, shared, self.deflation, self.seconds)  # Cornish–Fisher


class Limits(Struct, frozen=True):
    z: Array
    shared: Array
    deflation: Array
    seconds: Array
