"""A segment that should have traffic and has none."""

import numpy as np
from msgspec.structs import replace

from ridgewatch import words
from ridgewatch.engine.explaining import sentences
from ridgewatch.engine.judging import windows
from ridgewatch.engine.learning.diary import CELL, CELLS_A_DAY
from ridgewatch.engine.segment import Context, Segment
from ridgewatch.engine.state import DAY, HOUR, MINUTE, NEVER

SHORTEST = 15 * MINUTE
MISSING = 30  # requests that a typical day had in the same stretch,
ALWAYS = 5  # and that nearly every day had
NEARLY_EVERY = 0.95
SHIFTS = MINUTE * np.arange(-90, 91, 30)  # a day may begin or end this much earlier or later
STEADY = 5 * MINUTE  # with no earlier day to compare with, traffic must never have paused for longer
NIGHT = 4 * HOUR  # a shorter gap is a pause
RARE_PAUSES, CLUMPY = 2, 2.0  # so many may have been outages; silence is this many times the next longest
KEY = "silence"


def patience(segment: Segment, last: float) -> float:
    """How long after a last request at this time silence is news."""
    diary = segment.known.diary
    if not len(diary) or diary.at[-1] - diary.at[0] < HOUR:
        return NEVER
    gaps = np.diff(diary.at)
    rate = float(diary.rows.sum() / (CELL + np.where(gaps < NIGHT, gaps, CELL).sum()))
    days = np.arange(1, min(int((last - diary.at[0]) // DAY), 14) + 1)
    if not len(days):
        lately = np.diff(segment.buckets.at[segment.buckets.at <= last + MINUTE])
        steady = gaps.max() == CELL and lately.max(initial=0) <= STEADY
        return max(SHORTEST, MISSING / rate) if steady else NEVER
    alike = days[_is_weekend(last - days * DAY) == _is_weekend(last)]
    days = alike if len(alike) else days
    start = (last // CELL + 1) * CELL
    edges = start + CELL * np.arange(CELLS_A_DAY) - (days[:, None] * DAY + SHIFTS).reshape(-1, 1)
    edges = edges[edges[:, 0] >= diary.at[0] - CELL]
    counts = windows.running(diary.rows)[diary.at.searchsorted(edges, "right")]
    counts = np.sort(counts - counts[:, :1], axis=0)
    # Where traffic comes in clumps, a pause a little longer than the usual ones is no surprise.
    pauses = np.sort(gaps[(gaps > CELL) & (gaps < NIGHT)])
    usual = CLUMPY * rate * float(pauses[-RARE_PAUSES - 1]) if len(pauses) > RARE_PAUSES else 0.0
    missed = counts[len(edges) // 2] >= MISSING + usual
    missed &= counts[int(len(edges) * (1 - NEARLY_EVERY))] >= ALWAYS + usual / 4
    return max(SHORTEST, float(start + CELL * missed.argmax() - last)) if missed.any() else NEVER


def _is_weekend(at: float | np.ndarray) -> np.ndarray:
    return np.asarray((at // DAY + 3) % 7 >= 5)  # the epoch began on a Thursday


def begin(segment: Segment, context: Context, last: float, at: float) -> None:
    notice = segment.incident(context.plan, "silence", None, last, at, last)
    text = sentences.silence(notice)
    segment.notices[KEY] = context.publish(replace(notice, change=-1.0, headline=text, summary=text))


def end(segment: Segment, context: Context, at: float) -> None:
    if notice := segment.notices.pop(KEY, None):
        span = words.duration(max(at, notice.fired_at.timestamp()) - notice.started_at.timestamp())
        context.resolve(
            replace(notice, summary=f"{sentences.subject(notice)} had no requests for {span}"),
            at,
            "recovered",
        )
