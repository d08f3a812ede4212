"""What recurs by the time of day and the weekday: smooth cycles, and bumps such as a nightly job."""

import numpy as np
from msgspec import Struct
from numpy.lib.stride_tricks import sliding_window_view

from regcore.proportional import MAD_TO_SD
from ridgewatch.engine.learning.diary import CELL, CELLS_A_DAY, Diary, cell
from ridgewatch.engine.state import DAY, Array

WEEK = 7 * CELLS_A_DAY
COVERED = 0.8  # of a period, for it to count as seen
CYCLE_EVIDENCE = 2.5  # a cycle's variance must be this many times that of its estimate
BUMP_EVIDENCE = 3.5  # standard errors
NEIGHBOURS = 6  # cells on each side that a bump stands out from


class Cycles(Struct, frozen=True):
    usual: Array  # [main channels, cells of the week]
    bumpy: Array  # where a bump is allowed for, bit-packed

    @classmethod
    def of(cls, diary: Diary, spread: Array, least: Array) -> "Cycles | None":
        """`spread` is one request's standard deviation, and `least` the smallest effect worth modelling."""
        age = diary.at[-1] - diary.at[0]
        days = min(int(age / DAY + 1 - COVERED), 14)
        if days < 2:
            return None
        levels, weights = diary.grid(CELLS_A_DAY, days)
        cycle, bump = (np.tile(part, 7) for part in _pattern(levels, weights, spread, least))
        if days == 14:
            levels, weights = diary.grid(WEEK, 2)
            levels -= (cycle + bump)[:, None]
            newer, older = np.moveaxis(_median(levels), 1, 0)
            back = (cell(diary.at[-1]) - np.arange(WEEK)) % WEEK / WEEK
            levels += np.nan_to_num(newer - older)[:, None, None] * back  # a trend is not a weekly cycle
            weekly, weekly_bump = _pattern(levels, weights, spread, 2 * least)
            cycle, bump = cycle + weekly, bump + weekly_bump
        bump = np.maximum(bump, np.maximum(np.roll(bump, 1, 1), np.roll(bump, -1, 1)))  # jobs straddle cells
        return (
            cls((cycle + bump).astype("f2"), np.packbits(bump > 0, axis=1))
            if cycle.any() or bump.any()
            else None
        )

    def at(self, times: Array, channels: int | slice = slice(None)) -> Array:
        usual: Array = self.usual[channels].take(cell(times) % WEEK, axis=-1).astype(float)
        return usual

    def calm(self, times: Array) -> Array:
        calm: Array = np.unpackbits(self.bumpy, axis=1).take(cell(times) % WEEK, axis=1) == 0
        return calm


def next_review(diary: Diary) -> float:
    """The diary's end at which one more day will count as seen."""
    return float(diary.at[0] + DAY * (int((diary.at[-1] - diary.at[0]) / DAY + 1 - COVERED) + COVERED) + CELL)


def _pattern(levels: Array, weights: Array, spread: Array, least: Array) -> tuple[Array, Array]:
    """The cycle and the bumps of [channels, periods, cells]. Medians over periods leave incidents out."""
    channels, periods, cells = levels.shape
    levels = levels - _median(levels)[..., None]
    typical, error = _consensus(levels)
    error = np.fmax(error, spread[:, None] * (1.5 / np.maximum(weights.sum(axis=1), 1e-9)) ** 0.5)

    def bumps(ground: Array) -> Array:
        height = typical - ground
        return np.where(height > np.maximum(BUMP_EVIDENCE * error, least[:, None]), height, 0)

    ring = np.concatenate([typical[:, -NEIGHBOURS:], typical, typical[:, :NEIGHBOURS]], axis=1)
    narrow = bumps(_median(sliding_window_view(ring, 2 * NEIGHBOURS + 1, axis=1)))
    by_hour = (channels, periods, cells // 6, 6)
    sums = (np.nan_to_num(levels - narrow[:, None]) * weights).reshape(by_hour).sum(axis=3)
    mass = weights.reshape(by_hour).sum(axis=3)
    hours, hour_error = _consensus(np.where(mass > 0, sums / np.maximum(mass, 1e-9), np.nan))
    around = np.stack([np.roll(hours, shift, axis=1) for shift in (-1, 0, 1)], axis=2)
    hours = _median(around) + 0 * hours  # a lone hour is a bump, or chance
    cycle = np.zeros((channels, cells))
    for channel, (values, errors) in enumerate(zip(hours, hour_error, strict=True)):
        known = np.flatnonzero(~np.isnan(values + errors))
        if len(known) < 3:
            continue
        variance, noise = values[known].var(), np.mean(errors[known] ** 2)
        if variance > CYCLE_EVIDENCE * noise and np.ptp(values[known]) > least[channel]:
            shrunken = (values[known] - values[known].mean()) * (1 - noise / variance) + values[known].mean()
            cycle[channel] = np.interp(np.arange(cells), 6 * known + 2.5, shrunken, period=cells)
    return cycle, bumps(cycle)


def _consensus(levels: Array) -> tuple[Array, Array]:
    """The median over periods, and its standard error. Of two periods, only what both show counts."""
    count = (~np.isnan(levels)).sum(axis=1)
    both = np.clip(0, np.fmin.reduce(levels, axis=1), np.fmax.reduce(levels, axis=1))
    typical = np.where(count > 2, _median(np.moveaxis(levels, 1, 2)), np.where(count == 2, both, np.nan))
    sd = MAD_TO_SD * _median(np.abs(np.diff(levels, axis=1)).reshape(len(levels), -1)) / 2**0.5
    return typical, sd[:, None] * (1.3 / np.maximum(count, 1)) ** 0.5


def _median(values: Array) -> Array:
    """Along the last axis, ignoring NaN; many times quicker than `np.nanmedian`."""
    ordered = np.sort(values, axis=-1)
    count = (~np.isnan(values)).sum(axis=-1, keepdims=True)
    median: Array = np.take_along_axis(ordered, np.concatenate([(count - 1) // 2, count // 2], -1), -1).mean(
        -1
    )
    return median
