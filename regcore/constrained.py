"""Ridge solutions in which some slopes may not be negative."""

import numpy as np

from ._moments import Moments
from ._types import Array, Mask


def solve_rising(moments: Moments, alpha: float, rising: Mask) -> Array:
    """`moments.solve(alpha)` after leaving out, most negative first, the `rising` features that fall."""
    sd = np.sqrt(moments.scatter.diagonal()[:-1])
    kept = np.ones(len(moments.mean))
    while True:
        coef = Moments(moments.n, moments.weight, moments.mean, moments.scatter * np.outer(kept, kept)).solve(
            alpha
        )
        effect = coef[1:] * sd * rising * kept[:-1]
        if effect.min(initial=0) >= 0:
            return coef
        kept[effect.argmin()] = 0
