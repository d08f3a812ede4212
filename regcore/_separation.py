"""Recognising separation, under which a logistic likelihood has no maximum.

The data are separated if some combination of the columns is never negative where y is 1 and never positive
where y is 0. Newton's steps then tend to such a combination, so testing them needs no linear programme.
"""

import numpy as np

from ._data import Data
from ._errors import SeparationError, listed
from ._types import Array

# In log-odds. A step along a separating direction moves the nearest separated row by about 1.
_TIED = 1e-7


def _splits(data: Data, values: Array, tolerance: float) -> bool:
    """Whether a threshold has every 1 on or above it and every 0 on or below, and some row off it."""
    highest = values[data.y == 0].max(initial=-np.inf)
    lowest = values[data.y == 1].min(initial=np.inf)
    if data.terms.intercept:
        return bool(highest <= lowest + tolerance and np.ptp(values) > 1000 * tolerance)
    return bool(max(highest, -lowest) <= tolerance and np.abs(values).max() > 1000 * tolerance)


def _culprits(data: Data, direction: Array, values: Array) -> tuple[list[int], bool]:
    """The columns that separate alone (and True), or else a few that do so together."""
    used = np.flatnonzero(direction[1:]).tolist()
    if alone := [
        j for j in used if _splits(data, data.column(j), 0.0) or _splits(data, -data.column(j), 0.0)
    ]:
        return alone, True
    for j in sorted(used, key=lambda j: abs(direction[j + 1]) * np.ptp(data.column(j))):
        without = values - direction[j + 1] * (data.column(j) - data.origin[j])
        if _splits(data, without, 100 * _TIED):
            values = without
            used.remove(j)
    # One column that fails the exact test above only looks separating beside an extreme value of its own.
    return used if len(used) > 1 else [], False


def refuse_separation(data: Data, direction: Array, values: Array) -> None:
    """Raise `SeparationError` if this direction, which gives the rows these values, separates them."""
    margins = np.where(data.y == 1, values, -values)
    if margins.min() < -_TIED or margins.max() < 0.1:
        return
    columns, alone = _culprits(data, direction, values)
    if names := [data.terms.features[j] for j in columns]:
        subject = (
            listed(names) if len(names) == 1 else f"{'each' if alone else 'a combination'} of {listed(names)}"
        )
        raise SeparationError(
            f"{subject} predicts {data.terms.response} perfectly in some or all rows (separation), so the "
            "estimate would be infinite. Add a ridge penalty, such as alpha=1, or drop or merge the column.",
            names,
        )
