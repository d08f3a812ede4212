"""Each channel's window means, set against their noise."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ridgewatch.engine.judging import windows
from ridgewatch.engine.judging.gauge import Gauge, Terms
from ridgewatch.engine.judging.windows import COUNT, EXPECTED, LOG_RATIO, OBSERVED, Buckets, Spans, Windows
from ridgewatch.engine.plan import Plan
from ridgewatch.engine.state import Array, beside, each_repeated


class Case(NamedTuple):
    gauge: Gauge
    buckets: Buckets
    first: int  # of those to weigh


class Latest(NamedTuple):
    """The windows that end at a segment's last bucket, as a report needs them."""

    starts: list[int]
    means: list[list[float]]  # by target
    thresholds: list[list[float]]
    outside: list[float]  # the share of rows beyond the territory, less its cycle; NaN if they are too few


def weigh(cases: list[Case]) -> list["Evidence"]:
    """The segments have the same number of channels."""
    plan, lengths = cases[0].gauge.plan, [len(case.buckets) - case.first for case in cases]
    spans = [windows.trailing(case.buckets, case.first) for case in cases]
    seen = Windows.of(Spans(*map(beside, zip(*spans, strict=True))))
    terms = Terms(*each_repeated([case.gauge.terms for case in cases], lengths))
    own = terms.level + terms.alone * seen.alone + terms.paired * seen.paired
    # A window that is shorter than usual, after a pause, averages less of the shared noise.
    short = np.maximum(terms.seconds / np.maximum(seen.seconds, 1), 1)
    sd = np.sqrt(own + np.minimum(terms.shared * short, terms.shared[:, :1]))
    mean, valid = seen.mean - terms.usual, seen.rows >= terms.least_rows
    limit = np.where(valid, terms.z * sd + terms.lumps * seen.alone, np.inf)
    table = Table(seen.starts, seen.rows, seen.alone, mean, sd, valid, limit)

    stops, targets = np.cumsum(lengths), slice(len(plan.targets))
    beyond = (np.abs(mean) > np.maximum(limit, terms.floors)).any(axis=1)
    loud = np.logical_or.reduceat(beyond, stops - lengths, axis=1).T.tolist()
    outside = np.where(valid[plan.extrapolation], seen.mean[plan.extrapolation], np.nan)
    shown = seen.starts, mean[targets], threshold(limit[targets], terms.page_floors[targets]), outside
    latest = map(
        Latest, *(each.take(stops - 1, -1).transpose(-1, *range(each.ndim - 1)).tolist() for each in shown)
    )
    return [
        Evidence(case, table, stop, {c for c, is_loud in enumerate(channels) if is_loud}, last)
        for case, stop, channels, last in zip(cases, stops.tolist(), loud, latest, strict=True)
    ]


class Table(NamedTuple):
    """Arrays of [channels, windows, buckets]; `starts` has no channels."""

    starts: Array
    rows: Array
    alone: Array
    mean: Array  # above the usual
    sd: Array
    valid: Array
    limit: Array


class Evidence:
    """One segment's part of a table, for its buckets from `first` on."""

    def __init__(self, case: Case, whole: Table, stop: int, loud: set[int], latest: Latest) -> None:
        self.plan, self.usual, self.cycles = case.gauge.plan, case.gauge.usual, case.gauge.cycles
        self.buckets, self.first, self._whole, self._stop = case.buckets, case.first, whole, stop
        self.loud = loud  # the channels that are beyond both noise and floor in some window
        self.latest = latest

    @cached_property
    def table(self) -> Table:
        start = self._stop - (len(self.buckets) - self.first)
        return Table(*(array[..., start : self._stop] for array in self._whole))

    @cached_property
    def begins(self) -> Array:
        """The number of each window's first row."""
        begins: Array = self.buckets.start.take(self.table.starts)
        return begins

    def calm(self, channel: int) -> Array:
        """[windows, buckets]: free of any allowance for a recurring job, which may or may not have run."""
        if not self.cycles:
            return np.ones(self.table.starts.shape, bool)
        bumpy = windows.running(~self.cycles.calm(self.buckets.at)[channel])
        calm: Array = bumpy[self.first + 1 :] == bumpy[self.table.starts]
        return calm

    @cached_property
    def totals(self) -> Array:
        """[targets, 4, windows, buckets]"""
        sums = windows.running(self.buckets.totals)
        totals: Array = sums[..., None, self.first + 1 :] - sums.take(self.table.starts, axis=-1)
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
