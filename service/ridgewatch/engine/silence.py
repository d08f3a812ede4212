"""A segment that should have traffic and has none."""

import numpy as np
from msgspec.structs import replace

from ridgewatch import words
from ridgewatch.engine import sentences, windows
from ridgewatch.engine.diary import CELL, CELLS_A_DAY, Diary
from ridgewatch.engine.segment import Context, Segment
from ridgewatch.engine.state import DAY, HOUR, MINUTE, NEVER
from ridgewatch.engine.windows import ROWS

SHORTEST = 15 * MINUTE
MISSING = 30  # requests that a typical day had in the same stretch,
ALWAYS = 5  # and that nearly every day had
NEARLY_EVERY = 0.9
KEY = "silence"


def patience(diary: Diary, last: float) -> float:
    """How long after a last request at this time silence is news."""
    if not len(diary) or diary.at[-1] - diary.at[0] < HOUR:
        return NEVER
    days = np.arange(1, min(int((last - diary.at[0]) // DAY), 14) + 1)
    if not len(days):
        rate = diary.sums[ROWS].sum() / (diary.at[-1] - diary.at[0] + CELL)
        gap = float(np.diff(diary.at).max())
        return (
            max(SHORTEST, MISSING / rate, 3 * gap * (gap > CELL))
            if len(diary) >= 6 and MISSING / rate < HOUR
            else NEVER
        )
    alike = days[_is_weekend(last - days * DAY) == _is_weekend(last)]
    days = alike if len(alike) else days
    start = np.ceil(last / CELL) * CELL + CELL * (last % CELL == 0)
    edges = start + CELL * np.arange(CELLS_A_DAY) - days[:, None] * DAY
    counts = windows.running(diary.sums[ROWS])[diary.at.searchsorted(edges, "right")]
    counts = np.sort(counts - counts[:, :1], axis=0)
    missed = (counts[(len(days) - 1) // 2] >= MISSING) & (
        counts[int(len(days) * (1 - NEARLY_EVERY))] >= ALWAYS
    )
    if not missed.any():
        return NEVER
    # A quarter more, and a cell, lest a morning that starts a little late be reported.
    return max(SHORTEST, 1.25 * float(start + CELL * missed.argmax() - last))


def _is_weekend(at: float | np.ndarray) -> np.ndarray:
    return np.asarray((at // DAY + 3) % 7 >= 5)  # the epoch began on a Thursday


def begin(segment: Segment, context: Context, last: float, at: float) -> None:
    notice = segment.incident(context.plan, "silence", None, last, at, last)
    text = f"{sentences.subject(notice)} has had no requests for {words.duration(at - last)}, at a time when it usually has"
    segment.notices[KEY] = context.publish(replace(notice, change=-1.0, headline=text, summary=text))


def end(segment: Segment, context: Context, at: float) -> None:
    if notice := segment.notices.pop(KEY, None):
        span = words.duration(max(at, notice.fired_at.timestamp()) - notice.started_at.timestamp())
        context.resolve(
            replace(notice, summary=f"{sentences.subject(notice)} had no requests for {span}"),
            at,
            "recovered",
        )
