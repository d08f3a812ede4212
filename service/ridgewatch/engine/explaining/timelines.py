"""Observed against expected over time, for charts."""

import numpy as np

from ridgewatch.engine.judging.windows import COUNT, EXPECTED, OBSERVED, Buckets
from ridgewatch.records import Timeline

MAX_POINTS = 360


def extended(timeline: Timeline | None, buckets: Buckets, target: int) -> Timeline:
    """With these later buckets added; its periods double in length whenever it grows too long."""
    old = timeline or Timeline()
    count = np.array(old.requests)
    before = np.array([count, count * old.observed, count * old.expected])
    totals = np.hstack([before, buckets.totals[target, [COUNT, OBSERVED, EXPECTED]]])
    at, totals = np.append(old.at, buckets.at)[totals[0] > 0], totals[:, totals[0] > 0]
    if not len(at):
        return old
    step = 60.0
    while len(starts := np.flatnonzero(np.diff(np.ceil(at / step), prepend=-np.inf))) > MAX_POINTS:
        step *= 2
    count, observed, expected = np.add.reduceat(totals, starts, axis=1)
    ends = np.maximum.reduceat(at, starts)
    return Timeline(
        ends.tolist(), count.astype(int).tolist(), (observed / count).tolist(), (expected / count).tolist()
    )
