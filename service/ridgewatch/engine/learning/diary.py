"""Two weeks of each main channel's level, by ten minutes. Cycles, noise, creep and silence read it."""

import numpy as np

from ridgewatch.engine.judging.windows import COMMON, PAIRS, ROWS, SECONDS, SQUARES, WEIGHT, Buckets, Periods
from ridgewatch.engine.state import MINUTE, Array, Columns

CELL = 10 * MINUTE
CELLS_A_DAY = 144
LENGTH = 14 * CELLS_A_DAY + 12  # two of each weekday; cells without rows take no room


def cell(at: Array) -> Array:
    """The number of the cell that holds a period ending at this time."""
    cells: Array = np.ceil(at / CELL).astype(int) - 1
    return cells


class Diary(Columns, frozen=True):
    """It is a segment's largest part, so its sums are held as ratios in half precision."""

    cells: Array
    sizes: Array  # rows and weight
    ratios: Array  # seconds; squares and pairs over weight
    shares: Array  # [main channels, cells], as are the next two: of the weight
    levels: Array
    clean: Array  # no incident touched it

    @classmethod
    def empty(cls, mains: int) -> "Diary":
        return cls.of(Periods(np.zeros(0), np.zeros((COMMON + 2 * mains, 0))), np.zeros((mains, 0), bool))

    @classmethod
    def of(cls, periods: Periods, clean: Array) -> "Diary":
        sums = periods.sums
        return cls(
            cell(periods.at).astype("i4"),
            sums[[ROWS, WEIGHT]].astype("f4"),
            np.array([sums[SECONDS], sums[SQUARES] / sums[WEIGHT], sums[PAIRS] / sums[WEIGHT]], "f2"),
            (periods.weight / sums[WEIGHT]).astype("f2"),
            (periods.score / np.maximum(periods.weight, 1e-9)).astype("f2"),
            clean,
        )

    @property
    def at(self) -> Array:
        """When each cell ended."""
        at: Array = (self.cells + 1) * CELL
        return at

    @property
    def rows(self) -> Array:
        rows: Array = self.sizes[0]
        return rows

    @property
    def weight(self) -> Array:
        weight: Array = self.shares * self.sizes[1].astype(float)
        return weight

    @property
    def level(self) -> Array:
        return self.levels.astype(float)

    def periods(self, weight: Array, level: Array) -> Periods:
        """As sums again, with these weights and levels."""
        sums = np.empty((COMMON + 2 * len(weight), len(self)))
        sums[[ROWS, WEIGHT]], sums[SECONDS] = self.sizes, self.ratios[0]
        sums[[SQUARES, PAIRS]] = self.ratios[1:] * sums[WEIGHT]
        sums[COMMON::2], sums[COMMON + 1 :: 2] = weight, weight * level
        return Periods(self.at, sums)

    def add(self, buckets: Buckets, clean: Array) -> "Diary":
        mains, last = len(self.clean), self[-1:]
        sums = buckets.sums[: COMMON + 2 * mains].astype(float)
        sums[COMMON + 1 :: 2] += buckets.base * buckets.weight[:mains]
        new = last.periods(last.weight, last.level) + Periods(buckets.at, sums)
        starts = np.flatnonzero(np.diff(cell(new.at), prepend=-1 << 40))
        clean = np.logical_and.reduceat(np.hstack([last.clean, clean]), starts, axis=1)
        return self[-LENGTH:-1] + Diary.of(
            Periods(new.at[starts], np.add.reduceat(new.sums, starts, axis=1)), clean
        )

    def grid(self, period: int, count: int) -> tuple[Array, Array]:
        """The last periods' levels (NaN where unknown) and weights, as [channels, periods, cells]."""
        back = (self.cells[-1] - self.cells) // period
        near = self[back < count]
        levels, weights = np.zeros((2, len(self.clean), count, period))
        at = slice(None), back[back < count], near.cells % period
        levels[at], weights[at] = near.level, near.weight
        return np.where(weights > 0, levels, np.nan), weights
