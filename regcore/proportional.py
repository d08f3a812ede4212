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
    values = values.copy()
    values.partition(middle)
    deviation = np.abs(values - values[middle])
    deviation.partition(middle)
    return MAD_TO_SD * float(deviation[middle])


def weights(y: Array, fitted: Array, scale: Array | float) -> Array:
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
        if scale > 0.9 * before and np.abs(fitted / previous - 1).sum() < 0.01 * scale * len(y):
            break
    return moments, scale


def influence(X: Array, y: Array, fitted: Array, scale: float) -> Array:
    """How far each row moves each coefficient: (p + 1) × n, intercept first; NaN if the rows cannot tell."""
    w, errors = weights(y, fitted, scale), y - fitted
    curvature = Moments.of(X, y, w * (np.abs(errors) <= HUBER * scale * fitted))
    if curvature.n <= X.shape[1] + 1:
        return np.full((X.shape[1] + 1, len(y)), np.nan)
    inverse = curvature.inverse(penalty(curvature, scale))
    inverse[1:][(X[0] == X).all(axis=0)] = np.nan
    moves: Array = inverse[:, 1:] @ X.T
    moves += inverse[:, :1]
    moves *= w * errors
    return moves


def sandwich(moves: Array, groups: ArrayLike | None = None) -> Array:
    """Cluster-robust errors from the rows' `influence`, with the factor G/(G − 1); NaN for under 3 groups.

    Without `groups`, each row is its own.
    """
    if groups is not None:
        labels = np.asarray(groups)
        order = labels.argsort(kind="stable")
        labels = labels[order]
        starts = np.concatenate([[True], labels[1:] != labels[:-1]]).nonzero()[0]
        moves = np.add.reduceat(moves.take(order, axis=1), starts, axis=1)
    if (count := moves.shape[1]) < 3:
        return np.full(len(moves), np.nan)
    moves = moves - moves.sum(axis=1, keepdims=True) / count
    errors: Array = np.sqrt(np.vecdot(moves, moves) * (count / (count - 1)))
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
    Z = X.T - X[0, :, None]
    Z -= Z.sum(axis=1, keepdims=True) / len(X)
    scatter = Z @ Z.T
    lengths = np.sqrt(scatter.diagonal())
    lengths[lengths == 0] = 1.0
    correlation = scatter / lengths / lengths[:, None]
    correlation.flat[:: len(Z) + 1] = 1.0
    values, vectors = np.linalg.eigh(correlation)
    found: Mask = (np.abs(vectors[:, values < 1e-10]) > 1e-3).any(axis=1)
    return found
