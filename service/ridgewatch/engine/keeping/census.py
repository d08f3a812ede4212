"""How many of a monitor's segments are active."""

from bisect import bisect_left, insort

import numpy as np
from msgspec import Struct

from ridgewatch.engine.rows import Rows
from ridgewatch.engine.segment import Segment
from ridgewatch.engine.state import HOUR

ESTABLISHED = 12  # rows, after which a segment counts; junk values seldom come so often
KEPT_HOURS = 24 * 7


class Census(Struct):
    """Each segment is a chance for a false page, so limits allow for their number."""

    hours: dict[int, int] = {}  # by hour of event time: the established segments that had rows
    arrivals: list[float] = []  # when segments became established, in order

    def count(self, segment: Segment, rows: Rows) -> None:
        """Enters a segment that is about to take these rows."""
        counted = segment.newest // HOUR if segment.events > ESTABLISHED else -np.inf
        if len(rows) + segment.events <= ESTABLISHED or rows.time.max() // HOUR <= counted:
            return
        clock = np.maximum(np.maximum.accumulate(rows.time), segment.newest)[
            max(ESTABLISHED - segment.events, 0) :
        ]
        if segment.events <= ESTABLISHED:
            insort(self.arrivals, float(clock[0]))
        hours = np.floor(clock / HOUR)
        for hour in hours[np.diff(hours, prepend=counted) > 0].astype(int).tolist():
            self.hours[hour] = self.hours.get(hour, 0) + 1

    def fleet(self, at: float) -> int:
        """Those active last hour or new in this; a power of two, so that order hardly matters."""
        hour = int(at // HOUR)
        new = bisect_left(self.arrivals, at) - bisect_left(self.arrivals, hour * HOUR)
        return 1 << (max(self.hours.get(hour - 1, 0) + new, 2) - 1).bit_length()

    def trim(self) -> None:
        if len(self.hours) > 2 * KEPT_HOURS:
            self.hours = dict(sorted(self.hours.items())[-KEPT_HOURS:])
        del self.arrivals[: bisect_left(self.arrivals, (max(self.hours, default=0) - 1) * HOUR)]
