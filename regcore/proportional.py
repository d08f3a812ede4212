"""Robust ridge regression of a positive amount whose noise is proportional to its mean.

The model is y = Xβ·(1 + ε). Weights of 1/ŷ² make it least squares again, so the fit can be carried on
through `Moments`, and a coefficient keeps the unit of y per unit of its feature.
"""

import numpy as np
from numpy.typing import ArrayLike

from ._moments import Moments
from ._types import Array, Mask

HUBER = 2.0  # in robust standard deviations; skewed noise then costs little bias, and one row stays bounded
MAD_TO_SD = 1.4826


def spread(values: Array) -> float:
    """The standard deviation that the median absolute deviation implies for normal data."""
    middle = len(values) // 2
    deviation = np.abs(values - np.partition(values, middle)[middle])
    return MAD_TO_SD * float(np.partition(deviation, middle)[middle])


def weights(y: Array, fitted: Array, scale: float) -> Array:
    """1/ŷ², times Huber's factor for the relative residual."""
    limit = HUBER * scale
    return limit / (np.maximum(np.abs(y - fitted), limit * fitted) * fitted)


def penalty(moments: Moments, scale: float) -> float:
    """The ridge penalty for the prior that one standard deviation of a feature moves y by about its mean.

    It grows with the noise, so an exact formula is not shrunk.
    """
    return scale**2 * moments.weight / moments.n


def fit(X: Array, y: Array, trust: Array, floor: float, least_scale: float) -> tuple[Moments, float]:
    """The moments of the converged fit, and the relative noise.

    `trust` multiplies each row's weight, `floor` bounds ŷ from below and `least_scale` the noise.
    """
    fitted, scale = np.maximum(y, np.partition(y, len(y) // 4)[len(y) // 4]), 1.0
    for _ in range(40):
        moments = Moments.of(X, y, trust * weights(y, fitted, scale))
        coef = moments.solve(penalty(moments, scale))
        previous, fitted = fitted, np.maximum(coef[0] + X @ coef[1:], floor)
        before, scale = scale, max(spread(np.log(y / fitted)), least_scale)
        if np.abs(fitted / previous - 1).mean() < 0.01 * scale and scale > 0.9 * before:
            break
    return moments, scale


def standard_errors(X: Array, y: Array, fitted: Array, scale: float, groups: ArrayLike) -> Array:
    """Cluster-robust errors of the coefficients, intercept first; NaN where the rows cannot tell.

    This is the M-estimator's sandwich, with the factor G/(G − 1) for G groups.
    """
    w = weights(y, fitted, scale)
    inlier = np.abs(y - fitted) <= HUBER * scale * fitted
    curvature = Moments.of(X, y, w * inlier)
    names, group = np.unique(groups, return_inverse=True)
    if len(names) < 3 or curvature.n <= X.shape[1] + 1:
        return np.full(X.shape[1] + 1, np.nan)
    pull = w * (y - fitted)
    scores = np.stack([np.bincount(group, pull * column) for column in (1.0, *X.T)], axis=1)
    influence = (scores - scores.mean(axis=0)) @ curvature.inverse(penalty(curvature, scale))
    errors: Array = np.sqrt((influence**2).sum(axis=0) * len(names) / (len(names) - 1))
    errors[1:][np.ptp(X, axis=0) == 0] = np.nan
    return errors


def shift(parts: Array, log_ratio: Array, scale: float) -> tuple[Array, float]:
    """The δ with which log(1 + parts·δ) best fits `log_ratio`, by Gauss–Newton, and its Huber loss."""
    limit, delta, factor = HUBER * scale, np.zeros(parts.shape[1]), np.ones(len(parts))
    for _ in range(12):
        left = log_ratio - np.log(factor)
        slope = parts / factor[:, None]
        weighted = slope.T * (limit / np.maximum(np.abs(left), limit))
        step = np.linalg.lstsq(weighted @ slope, weighted @ left)[0]
        fall = -(slope @ step).min()
        delta += step / max(1.0, fall / 0.9)  # keeps every factor positive
        before, factor = factor, 1 + parts @ delta
        if np.abs(factor / before - 1).max() < 0.02 * scale:
            break
    size = np.abs(log_ratio - np.log(factor))
    return delta, float(np.where(size < limit, size**2, limit * (2 * size - limit)).sum())


def aliased(X: Array) -> Mask:
    """The varying columns that take part in an exact linear relation, so that no data can separate them."""
    sd = X.std(axis=0)
    Z = (X - X.mean(axis=0))[:, sd > 0] / sd[sd > 0]
    values, vectors = np.linalg.eigh(Z.T @ Z / len(X))
    found = np.zeros(X.shape[1], bool)
    found[sd > 0] = (np.abs(vectors[:, values < 1e-10]) > 1e-3).any(axis=1)
    return found
