"""Each channel's window means, set against their noise."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ridgewatch.engine.alerting import rules
from ridgewatch.engine.alerting.rules import Rule
from ridgewatch.engine.judging import windows
from ridgewatch.engine.judging.windows import COUNT, EXPECTED, LOG_RATIO, OBSERVED, Buckets, Spans, Windows
from ridgewatch.engine.learning.knowledge import Knowledge
from ridgewatch.engine.plan import Plan
from ridgewatch.engine.state import Array, beside, each_repeated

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
        terms = _Terms(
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


class _Terms(NamedTuple):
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
    terms = _Terms(*each_repeated([case.gauge.terms for case in cases], lengths))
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
