"""Ridge regression at many penalties from one decomposition."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ._types import Array

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def ridge_loo(X: Array, y: Array, alphas: ArrayLike) -> tuple[Array, float, float]:
    """Ridge on standardised columns at the penalty with the least leave-one-out error.

    Returns the coefficients (intercept first, 0 for a constant column), that penalty and its error.
    """
    grid = np.asarray(alphas, dtype=float)
    Z = X - X[0]
    offset = Z.mean(axis=0)
    Z = Z - offset
    sd = np.sqrt((Z * Z).mean(axis=0))
    sd[sd == 0] = np.inf
    U, s, Vt = np.linalg.svd(Z / sd, full_matrices=False)
    keep = s > 1e-12 * s.max(initial=0)
    U, s, Vt = U[:, keep], s[keep], Vt[keep]
    centred = y - y.mean()
    c = centred @ U
    shrink = s[:, None] ** 2 / (s[:, None] ** 2 + grid)
    slack = 1 - 1 / len(y) - (U * U) @ shrink
    errors = np.mean(
        ((centred[:, None] - (U * c) @ shrink) / np.maximum(slack, 1e-300)).clip(-1e150, 1e150) ** 2, axis=0
    )
    errors[slack.min(axis=0) < 1e-12] = np.inf
    best = int(errors.argmin())
    slopes = (c * shrink[:, best] / s) @ Vt / sd
    return np.r_[y.mean() - (X[0] + offset) @ slopes, slopes], float(grid[best]), float(errors[best])
