"""Sums by the minute, and their means over trailing windows."""

from typing import NamedTuple

import numpy as np

from ridgewatch.engine.judging.tenants import MEMORY
from ridgewatch.engine.state import MINUTE, Array, Columns

# A window is the shortest run of buckets that has both this length and this many rows,
# so busy segments are judged by time and sparse ones by count.
LENGTHS = MINUTE * np.array([4, 10, 20, 40, 90, 240])
LEAST_ROWS = np.array([8, 12, 16, 24, 32, 48])
_LENGTHS, _LEAST_ROWS = LENGTHS[:, None], LEAST_ROWS[:, None].astype(float)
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


class Spans(NamedTuple):
    """The windows that end at some periods. Arrays of [windows, periods]."""

    starts: Array
    sums: Array  # with a period's rows of sums in front
    earlier: Array  # the weight of the rows just before each, whose tenants still count


class Windows(NamedTuple):
    """Arrays of [windows, periods], with channels in front where they differ."""

    starts: Array
    rows: Array
    seconds: Array
    mean: Array
    alone: Array  # the variance of the mean, if each score had variance 1 and none were correlated
    paired: Array  # what a correlation of 1 within tenants would add to that

    @classmethod
    def of(cls, spans: Spans) -> "Windows":
        sums = spans.sums
        weight, total = sums[COMMON::2], np.maximum(sums[WEIGHT], 1e-9)
        inverse = 1 / np.maximum(weight, 1e-9)
        return cls(
            starts=spans.starts,
            rows=weight * (sums[ROWS] / total),
            seconds=sums[SECONDS],
            mean=sums[COMMON + 1 :: 2] * inverse,
            alone=inverse * (sums[SQUARES] / total),
            # PAIRS also counts pairs that reach back before the window. In steady traffic, these lie within.
            paired=inverse * (sums[PAIRS] / (total + 2 * spans.earlier)),
        )


def running(values: Array) -> Array:
    """Cumulative sums that start at zero."""
    sums = np.zeros((*values.shape[:-1], values.shape[-1] + 1))
    sums[..., 1:] = values
    return np.add.accumulate(sums, axis=-1, out=sums)


def trailing(periods: Periods, first: int) -> Spans:
    """The windows that end at each period from `first` on."""
    at, sums = periods.at, running(periods.sums)
    by_time = at.searchsorted(at[first:] - _LENGTHS, "right")
    by_count = sums[ROWS, 1:].searchsorted(sums[ROWS, first + 1 :] - _LEAST_ROWS, "right")
    starts = np.minimum(by_time, by_count)
    before = sums.take(starts, 1)
    earlier = before[WEIGHT]
    if sums[PAIRS, -1]:  # or else it makes no difference
        earlier = earlier - sums[WEIGHT].take(at.searchsorted(at.take(starts) - MEMORY))
    return Spans(starts, sums[:, None, first + 1 :] - before, earlier)
