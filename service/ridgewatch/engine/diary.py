"""Two weeks of each main channel's level, by ten minutes. Cycles, noise, creep and silence read it."""

import numpy as np

from ridgewatch.engine.state import MINUTE, Array
from ridgewatch.engine.windows import COMMON, Buckets, Periods

CELL = 10 * MINUTE
CELLS_A_DAY = 144
LENGTH = 14 * CELLS_A_DAY + 12  # two of each weekday; cells without rows take no room


def cell(at: Array) -> Array:
    """The number of the cell that holds a period ending at this time."""
    cells: Array = np.ceil(at / CELL).astype(int) - 1
    return cells


class Diary(Periods, frozen=True):
    clean: Array  # [main channels, cells]: no incident touched it

    @classmethod
    def empty(cls, mains: int) -> "Diary":
        return cls(np.zeros(0), np.zeros((COMMON + 2 * mains, 0), "f4"), np.zeros((mains, 0), bool))

    @property
    def level(self) -> Array:
        level: Array = self.score / np.maximum(self.weight, 1e-9)
        return level

    def add(self, buckets: Buckets, clean: Array) -> "Diary":
        mains = len(self.clean)
        sums = buckets.sums[: len(self.sums)].copy()
        sums[COMMON + 1 :: 2] += buckets.base * buckets.weight[:mains]
        new = self[-1:] + Diary(CELL * (cell(buckets.at) + 1), sums, clean)
        starts = np.flatnonzero(np.diff(new.at, prepend=-np.inf))
        cells = Diary(
            new.at[starts],
            np.add.reduceat(new.sums, starts, axis=1),
            np.logical_and.reduceat(new.clean, starts, axis=1),
        )
        return self[-LENGTH:-1] + cells

    def grid(self, period: int, count: int) -> tuple[Array, Array]:
        """Levels (NaN where unknown) and weights of the last periods, as [channels, periods, cell of period]."""
        cells = cell(self.at)
        back = (cells[-1] - cells) // period
        near = back < count
        levels, weights = np.zeros((2, len(self.clean), count, period))
        levels[:, back[near], cells[near] % period] = self.level[:, near]
        weights[:, back[near], cells[near] % period] = self.weight[:, near]
        return np.where(weights > 0, levels, np.nan), weights
