"""Newton's method for logistic regression: minimise deviance + Σ penaltyⱼ·θⱼ²."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ._basis import Basis
from ._data import Data
from ._errors import ConvergenceError, SeparationError
from ._root import GRAM_LIMIT, Root, cholesky
from ._separation import refuse_separation
from ._types import EPS, Array

# Convergence is quadratic: after a step that moves no log-odds by more than this, about its square remains.
_SETTLED = 1e-5
# One row in this many gives a large problem its starting point. A prime avoids most cycles in the rows.
_STRIDE = 23


def expit(eta: Array) -> Array:
    """Probabilities from log-odds."""
    p: Array = 1 / (1 + np.exp(-np.maximum(eta, -700.0)))
    return p


def bernoulli(eta: Array, y: Array) -> tuple[Array, Array]:
    """y − p and p·(1 − p), each accurate even when p is within rounding of 0 or 1."""
    odds = np.exp(np.minimum(np.maximum(eta, -700.0), 700.0))
    q = 1 / (1 + odds)
    p = np.multiply(odds, q, out=odds)
    return y * q - (1 - y) * p, p * q


def deviance(data: Data, eta: Array) -> float:
    """−2 × the log-likelihood."""
    return 2 * float(
        data.weighted(np.log1p(np.exp(-np.abs(eta))) + np.maximum(eta, 0.0) - data.y * eta).sum()
    )


def log_odds(data: Data) -> float:
    """The intercept of the model with no features, or 0 if there is no intercept."""
    if not data.terms.intercept:
        return 0.0
    ones, zeros = data.weighted(data.y).sum(), data.weighted(1 - data.y).sum()
    if not ones or not zeros:
        raise SeparationError(
            f"{data.terms.response} is {data.y[0]:g} in every row; a fit needs both outcomes"
        )
    return float(np.log(ones / zeros))


def damped(data: Data, eta: Array, move: Array, penalty: Array, theta: Array, step: Array) -> float:
    """The share of a Newton step to take. One that moves no log-odds by more than 1 always descends."""
    share, reach = 1.0, max(move.max(), -move.min())
    if reach > 1:
        before = deviance(data, eta) + penalty @ theta**2
        while (
            share * reach > 1
            and deviance(data, eta + share * move) + penalty @ (theta + share * step) ** 2 > before
        ):
            share /= 2
    return share


@dataclass(frozen=True, eq=False)
class Optimum:
    """θ with its log-odds, and the curvature there.

    TTᵀ is the inverse of information + penalty, and M is the information in T's coordinates.
    """

    theta: Array
    eta: Array
    basis: Basis
    T: Array
    M: Array


def _curvature(data: Data, basis: Basis, penalty: Array, eta: Array) -> tuple[Basis, Array, Array]:
    """A basis that suits these log-odds, T as in `Optimum`, and the score in T's coordinates."""
    residuals, variances = map(data.weighted, bernoulli(eta, data.y))
    # On few columns, one call to eigh costs less than the several that factoring takes.
    if basis.rank > 30 and basis.inflation < GRAM_LIMIT:
        gram, score = data.gram(variances, residuals)
        gram.flat[:: len(gram) + 1] += penalty
        if factors := cholesky(gram[basis.kept][:, basis.kept]):
            T = np.zeros(basis.T.shape)
            T[basis.kept] = factors[1]
            return basis, T, score @ T
    for renewed in (False, True):
        information, score = basis.gram(data, variances, residuals)
        values, vectors = np.linalg.eigh(information + (basis.T.T * penalty) @ basis.T)
        if renewed or values[0] > 1e-7 * values[-1]:
            break
        # The rows that made some direction long now have no weight, so measure the directions afresh.
        fresh = Basis.of(Root.of(replace(data, weights=variances)), penalty if penalty.any() else None)
        if not np.array_equal(fresh.kept, basis.kept):
            break
        basis = fresh
    whitener = vectors / np.sqrt(np.maximum(values, EPS * values[-1]))
    return basis, basis.T @ whitener, score @ whitener


def _climb(data: Data, basis: Basis, penalty: Array, theta: Array) -> Optimum:
    eta = data.times(theta)
    for steps in range(200):
        basis, T, score = _curvature(data, basis, penalty, eta)
        step = T @ (score - (penalty * theta) @ T)
        move = data.times(step)
        reach = np.abs(move).max()
        # A row of extreme log-odds has no weight left, and its rounding error alone can exceed the limit.
        if reach < _SETTLED or (
            steps > 8 and (np.abs(move) < _SETTLED * np.maximum(np.abs(eta) - 30, 1)).all()
        ):
            return Optimum(theta + step, eta + move, basis, T, np.eye(basis.rank) - (T.T * penalty) @ T)
        share = damped(data, eta, move, penalty, theta, step)
        theta, eta = theta + share * step, eta + share * move
        if steps > 3 and reach > 0.1 and not penalty.any():
            refuse_separation(data, theta, eta)
            refuse_separation(data, step, move)
    raise ConvergenceError("the logistic fit did not converge; the data are nearly separated, so raise alpha")


def _head_start(data: Data, penalty: Array) -> Optimum | None:
    """A fit close to the optimum at the cost of a few gradients, or None if the rows are too few for that.

    A sample of the rows gives a start and a Hessian, which then serves for steps on all of them.
    """
    if data.n < _STRIDE * max(2000, 100 * len(penalty)):
        return None
    sample = data.take(slice(None, None, _STRIDE))
    sample = replace(sample, X=sample.X.copy(), y=sample.y.copy())
    share = sample.n / data.n if data.weights is None else sample.w.sum() / data.w.sum()
    try:
        start = maximise(sample, penalty * share)
    except ValueError:
        # A sample can be separated where the whole is not. The full fit reports whatever is really wrong.
        return None
    if start.basis.aliases.size:
        return None
    theta, inverse, least = start.theta, start.T @ start.T.T * share, np.inf
    curvature = sample.weighted(bernoulli(start.eta, sample.y)[1]).sum() / share
    for _ in range(8):
        pull = -penalty * theta
        with np.errstate(invalid="ignore", over="ignore"):
            for rows, block in data.blocks(least=4096):
                residuals = data.y[rows] - 1 / (1 + np.exp(block @ -theta[1:] - theta[0]))
                if data.weights is not None:
                    residuals *= data.weights[rows]
                pull[0] += residuals.sum()
                pull[1:] += residuals @ block
            step = inverse @ pull
            gain = pull @ step / curvature
        if not gain < least / 10:
            break
        start, least, theta = replace(start, theta=theta), gain, theta + step
        # The gain is the step's mean squared move in log-odds, and the next is some 400 times smaller.
        if gain < 1e-9:
            return replace(start, theta=theta)
    return start


def maximise(data: Data, penalty: Array, root: Root | None = None, theta: Array | None = None) -> Optimum:
    """The fit under a penalty for each column of A, from the start θ if one is known."""
    if theta is None:
        theta = np.zeros(len(penalty))
        theta[0] = log_odds(data)
        if start := _head_start(data, penalty):
            return _climb(data, start.basis, penalty, start.theta)
    basis = Basis.of(root or Root.of(data), penalty if penalty.any() else None)
    if not basis.rank:
        raise ValueError("there is nothing to fit: every column is zero and there is no intercept")
    return _climb(data, basis, penalty, theta)


def ridge_penalty(root: Root, alpha: float, standardize: bool) -> Array:
    """The penalty on each column of A. Any penalty at all keeps a constant column at zero."""
    scales = root.scales(standardize)
    return np.append(0.0, np.where(np.isfinite(scales), alpha * scales**2, root.weight))
