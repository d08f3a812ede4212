"""A monitor's segments: who is admitted, who leaves, and how many are active."""

from collections.abc import Callable

import numpy as np

from ridgewatch.engine.rows import Rows
from ridgewatch.engine.segment import Segment
from ridgewatch.engine.state import HOUR, MINUTE

ESTABLISHED = 100  # rows, after which a segment counts towards the fleet
NEWCOMER_IDLE = 10 * MINUTE  # after this long, a segment without a fit may give its place to another
CENSUS_HOURS = 24 * 7

Census = dict[int, int]  # by hour of event time: the established segments that had rows


def count(census: Census, segment: Segment, rows: Rows) -> None:
    """Enters a segment that is about to take these rows."""
    clock = np.maximum.accumulate(rows.time)[max(ESTABLISHED - segment.events, 0) :]
    counted = segment.newest // HOUR if segment.events > ESTABLISHED else -np.inf
    if len(clock) and clock[-1] // HOUR > counted:
        hours = np.floor(np.maximum(clock, segment.newest) / HOUR)
        for hour in hours[np.diff(hours, prepend=counted) > 0].astype(int).tolist():
            census[hour] = census.get(hour, 0) + 1


def fleet(census: Census) -> Callable[[float], int]:
    """The number active in the hour before, rounded up to a power of two so that it rarely matters who was first."""
    return lambda at: 1 << (max(census.get(int(at // HOUR) - 1, 0), 2) - 1).bit_length()


def trimmed(census: Census) -> Census:
    return dict(sorted(census.items())[-CENSUS_HOURS:]) if len(census) > 2 * CENSUS_HOURS else census


def dispensable(segments: dict[str, Segment], now: float) -> list[str]:
    """Those that may give up their place, the likeliest last."""
    idle = [key for key, s in segments.items() if not s.known.territory and now - s.heard > NEWCOMER_IDLE]
    return sorted(idle, key=lambda key: (-segments[key].events, -segments[key].heard))
