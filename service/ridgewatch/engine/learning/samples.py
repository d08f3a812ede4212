"""Bounded samples of rows. Which rows they hold depends only on the rows' numbers, never on batching."""

from math import log

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ridgewatch.engine.rows import Rows
from ridgewatch.engine.state import DAY, Array

SIZE = 768  # rows behind quantiles and shapes: their error is then well under the smallest change
RECENT = 384  # rows behind an explanation
SLACK = 500  # surplus rows in the recent sample that are not yet worth thinning
RAREST = 32  # bounds the recent sample if a target that was missing suddenly comes with every row
HALF_LIFE = 2 * DAY  # long enough to average over daily cycles, short enough to follow 2% a day
LEAST_ROWS = 500  # forgetting never halves the past in fewer new rows than this


def _draw(seq: Array) -> Array:
    """A number in (0, 1] for each row, evenly spread over any run or stride of rows."""
    turns = seq * 0.6180339887498949
    draw: Array = 1 - (turns - np.floor(turns))
    return draw


def thinned(rows: Rows, end: int, rarity: list[float]) -> Rows:
    """Keeps a row with probability RECENT / (rows since it), so that `between` can sample any suffix.

    A row that has a rare target is that many times likelier to stay.
    """
    age = _draw(rows.seq) * (end - rows.seq)
    kept = age <= RECENT
    for values, factor in zip(rows.y, rarity, strict=True):
        if factor > 1:
            kept |= (age <= factor * RECENT) & (values >= 0)
    return rows[kept]


def extended(recent: Rows, rows: Rows, rarity: list[float]) -> Rows:
    """With later rows added. Thinning leaves about RECENT × (1 + ln(span / RECENT)) of them."""
    end = int(rows.seq[-1]) + 1
    recent += (thinned(rows, end, rarity) if len(rows) > RECENT else rows).compact()
    left = RECENT * (1 + log(max((end - int(recent.seq[0])) / RECENT, 1)))
    return thinned(recent, end, rarity) if len(recent) > left + SLACK else recent


def rarity(sample: Rows) -> list[float]:
    """For each target, one row in how many has it."""
    shares = (sample.y >= 0).sum(axis=1) / max(len(sample), 1)
    return [1 / max(share, 1 / RAREST) if share < 0.5 else 1.0 for share in shares.tolist()]


def between(rows: Rows, start: int, stop: int, end: int, rarity: float = 1.0) -> Rows:
    """An even sample of the rows numbered `start` to `stop`, from rows thinned no later than `end`.

    With a target's `rarity`, it is even only among the rows that have that target.
    """
    first, last = rows.seq.searchsorted([start, stop])
    rows = rows[first:last]
    return rows[_draw(rows.seq) * (end - start) <= rarity * RECENT]


def halvings(seconds: float, rows: float) -> float:
    """How often the past's weight halves when this many rows are learned over this long."""
    return min(seconds / HALF_LIFE, rows / LEAST_ROWS)


def _slim(rows: Rows) -> Rows:
    """Without what no fit reads. Within one sample, a row's number is only needed to draw its key."""
    return replace(rows.compact(), seq=rows.seq.astype("u2"), slices=rows.slices[:0])


class Reservoir(Struct, frozen=True):
    """A sample in which a row's chance fades as the fit forgets it."""

    rows: Rows
    keys: Array  # the smallest stay

    @classmethod
    def of(cls, rows: Rows) -> "Reservoir":
        return cls(_slim(rows[:0]), np.zeros(0, "f4")).add(rows, 0)

    def add(self, rows: Rows, halved: float) -> "Reservoir":
        return self._smallest(rows, self.keys + np.float32(halved), np.log2(_draw(rows.seq)))

    def admit(self, rows: Rows) -> "Reservoir":
        """Takes these rows in as if they were typical of all the past."""
        rows = rows[rows.time > self.rows.time.max(initial=-np.inf)]
        best, median = np.quantile(self.keys, [0, 0.5]) if len(self.keys) else (-1, 0)
        return self._smallest(rows, self.keys, np.linspace(best, median, len(rows)))

    def merge(self, other: "Reservoir", halved: float) -> "Reservoir":
        return self._smallest(other.rows, self.keys, other.keys + halved)

    def _smallest(self, rows: Rows, old: Array, new: Array) -> "Reservoir":
        keys = np.concatenate([old, new], dtype="f4")
        kept = np.sort(keys.argpartition(SIZE)[:SIZE]) if len(keys) > SIZE else np.arange(len(keys))
        return Reservoir((self.rows + _slim(rows))[kept], keys[kept])
