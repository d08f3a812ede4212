"""Huber's M-estimator: least squares for small residuals, least absolute values for large ones."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ._basis import Basis, warn_redundant
from ._covariance import Covariance
from ._data import Data
from ._errors import ConvergenceError, InferenceError
from ._linear import LinearFit, from_root
from ._root import Root
from ._types import EPS, Array, frozen

# The median absolute value of a standard normal variable.
_MAD = 0.6744897501960817


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class HuberFit(LinearFit):
    """A Huber fit. Residuals beyond `epsilon` times the robust standard deviation `scale` count less."""

    scale: float
    epsilon: float

    @cached_property
    def robust_weights(self) -> Array:
        """Each row's final weight, from 1 down to nearly 0 for a gross outlier."""
        sizes, limit = np.abs(self._rows.whitened(self.residuals)), self.epsilon * self.scale
        return frozen(limit / np.maximum(sizes, limit))

    @property
    def log_likelihood(self) -> float:
        """Not defined."""
        raise InferenceError("a Huber fit has no likelihood; compare fits with cross_validate")


def _scale(errors: Array) -> float:
    return float(np.median(np.abs(errors), overwrite_input=True)) / _MAD


def _reweighted_step(data: Data, basis: Basis, errors: Array, limit: float, outside: float) -> Array:
    """The step under Huber's weights, those of rows beyond the limit being multiplied by `outside`."""
    sizes = np.abs(errors)
    weights = np.where(sizes <= limit, 1.0, outside * limit / np.maximum(sizes, limit))
    gram, pull = basis.gram(data, data.weighted(weights), data.whitened(errors.clip(-limit, limit)))
    return np.asarray(np.linalg.solve(gram + EPS * gram.trace() * np.eye(len(gram)), pull), dtype=float)


def _at_fixed_scale(data: Data, basis: Basis, y: Array, theta: Array, limit: float) -> Array:
    """The optimum for one limit, which is a convex problem: nearly Newton's steps, with a line search."""
    for _ in range(1000):
        errors = data.whitened(y - data.times(theta))
        step = basis.T @ _reweighted_step(data, basis, errors, limit, 1e-4)
        move, low, high = data.whitened(data.times(step)), 0.0, 1.0
        for _ in range(30):
            share = (low + high) / 2
            low, high = (
                (share, high) if (errors - share * move).clip(-limit, limit) @ move > 0 else (low, share)
            )
        theta = theta + low * step
        # Judge by the fall in the loss, as the optimum may be a whole flat region.
        clipped = errors.clip(-limit, limit)
        if low * (clipped @ move) <= 1e-13 * (clipped @ errors + limit * np.abs(data.whitened(y)).sum()):
            return theta
    raise ConvergenceError("the Huber fit did not converge; try a larger epsilon")


def _iterate(data: Data, basis: Basis, y: Array, epsilon: float) -> tuple[Array, Array, float]:
    """θ, its residuals and their scale.

    While the weights are much alike, the least-squares factor is a good Hessian, and a step costs two
    products with X. Once that stops converging fast, each step refits with the rows' own weights.
    """
    T = basis.T
    theta = T @ basis.effects
    residuals, reweigh, previous = y - data.times(theta), False, math.inf
    # The scale tends to 0 if most rows fit exactly, and must stop at their rounding error.
    typical = data.whitened(np.abs(y) + abs(data.y_origin))[:: 1 + data.n // 1000]
    floor = 16 * EPS * float(np.median(typical) or typical.mean()) + 1e-150
    for _ in range(500):
        errors = data.whitened(residuals)
        scale = max(_scale(errors), floor)
        if reweigh:
            step = _reweighted_step(data, basis, errors, epsilon * scale, 1.0)
        else:
            clipped = errors.clip(-epsilon * scale, epsilon * scale)
            inside = max(np.count_nonzero(clipped == errors) / data.n, 0.6)
            step = data.transposed_times(data.whitened(clipped)) @ T / inside
        theta = theta + T @ step
        residuals = y - data.times(theta)
        # In these coordinates a standard error is about `scale`.
        size = float(np.linalg.norm(step))
        at_rounding = size <= math.sqrt(data.n) * floor or previous <= size < 1e-6 * scale
        if size <= 1e-7 * scale or at_rounding:
            return theta, residuals, max(_scale(data.whitened(residuals)), floor)
        reweigh, previous = reweigh or size > previous / 2, size
    # On few or heavily tied rows, the scale can creep or cycle for ever.
    theta = _at_fixed_scale(data, basis, y, theta, epsilon * scale)
    return theta, y - data.times(theta), scale


def huber(X: Any, y: Any, epsilon: float = 1.345, *, intercept: bool = True, weights: Any = None) -> HuberFit:
    """Regression that outliers in y cannot pull far. It gives no protection from outliers in X.

    The scale is the median absolute residual, re-estimated at each of up to 500 steps, and standard errors
    are Huber's first form (H1), which assumes independent errors of one spread. The default `epsilon` is 95%
    as efficient as least squares on normal errors. `weights` are proportional to 1/variance.
    """
    if not 0 < epsilon < math.inf:
        raise ValueError(f"epsilon must be above 0, not {epsilon}")
    data = Data.of(X, y, weights, intercept)
    data.require_narrow("huber")
    root = Root.of(data)
    basis = Basis.of(root)
    if data.n <= basis.rank:
        raise ValueError(f"huber needs more rows than coefficients, but has {data.n} rows")
    warn_redundant(basis.kept, data.terms)
    theta, residuals, scale = _iterate(data, basis, data.y - data.y_origin, epsilon)
    errors = data.whitened(residuals)
    clipped = np.clip(errors, -epsilon * scale, epsilon * scale)
    inside = np.count_nonzero(clipped == errors) / data.n or math.nan
    correction = 1 + basis.rank / data.n * (1 - inside) / inside
    variance = (correction / inside) ** 2 * (clipped @ clipped) / (data.n - basis.rank)
    return HuberFit(
        model="Huber",
        _df=basis.rank,
        rss=float(errors @ errors),
        scale=scale,
        epsilon=epsilon,
        _kept=basis.kept,
        _known_covariance=Covariance(basis.T, variance * np.eye(basis.rank), math.inf, "Huber's H1"),
        _known_residuals=residuals,
        **from_root(root, data, theta),
    )
