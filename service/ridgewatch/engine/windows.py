"""Sums by the minute, and their means over trailing windows."""

from typing import NamedTuple

import numpy as np

from ridgewatch.engine.state import MINUTE, Array, Columns
from ridgewatch.engine.tenants import MEMORY

# A window is the shortest run of buckets that has both this length and this many rows,
# so busy segments are judged by time and sparse ones by count.
LENGTHS = MINUTE * np.array([4, 10, 20, 40, 90, 240])
LEAST_ROWS = np.array([8, 12, 16, 24, 32, 48])
LONGEST_PAUSE = 10 * MINUTE  # a gap counts for no more than this in a window's duration

# The rows of `sums`. Each channel then has two: its weight, and its weighted score.
ROWS, SECONDS, WEIGHT, SQUARES, PAIRS, COMMON = range(6)
# The rows of a target's `totals`, which are neither weighted nor clipped tightly: they are for people.
COUNT, OBSERVED, EXPECTED, LOG_RATIO = range(4)


class Periods(Columns, frozen=True):
    at: Array  # when each period ended
    sums: Array

    @property
    def weight(self) -> Array:
        return self.sums[COMMON::2]

    @property
    def score(self) -> Array:
        return self.sums[COMMON + 1 :: 2]


class Buckets(Periods, frozen=True):
    """One for each minute that had rows."""

    start: Array  # the number of its first row
    stop: Array
    base: Array  # [main channels, buckets]: added to a mean score, gives a level comparable across refits
    totals: Array  # [targets, 4, buckets]


class Windows(NamedTuple):
    """Arrays of [windows, periods], with channels in front where they differ."""

    starts: Array
    rows: Array
    seconds: Array
    weight: Array
    mean: Array
    alone: Array  # the variance of the mean, if each score had variance 1 and none were correlated
    paired: Array  # what a correlation of 1 within tenants would add to that


def running(values: Array) -> Array:
    """Cumulative sums that start at zero."""
    sums = np.zeros((*values.shape[:-1], values.shape[-1] + 1))
    sums[..., 1:] = values
    return np.add.accumulate(sums, axis=-1, out=sums)


def trailing(periods: Periods, first: int) -> Windows:
    """The windows that end at each period from `first` on."""
    at, sums = periods.at, running(periods.sums)
    by_time = at.searchsorted(at[first:] - LENGTHS[:, None], "right")
    by_count = sums[ROWS].searchsorted(sums[ROWS, first + 1 :] - LEAST_ROWS[:, None], "right") - 1
    starts = np.maximum(np.minimum(by_time, by_count), 0)
    before = sums.take(starts, axis=1)
    inside = sums[:, None, first + 1 :] - before
    total = np.maximum(inside[WEIGHT], 1e-9)
    # PAIRS also counts pairs that reach back before the window; in steady traffic, this share lies within.
    earlier = before[WEIGHT] - sums[WEIGHT].take(at.searchsorted(at.take(starts) - MEMORY))
    weight = inside[COMMON::2]
    inverse = 1 / np.maximum(weight, 1e-9)
    return Windows(
        starts=starts,
        rows=weight * (inside[ROWS] / total),
        seconds=inside[SECONDS],
        weight=weight,
        mean=inside[COMMON + 1 :: 2] * inverse,
        alone=inverse * (inside[SQUARES] / total),
        paired=inverse * (inside[PAIRS] / (total + 2 * earlier)),
    )
