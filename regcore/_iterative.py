"""Gradient solvers for sparse problems too large for a p × p matrix. They only multiply by X and Xᵀ."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ._data import MOST_COLUMNS, Data
from ._errors import ConvergenceError
from ._input import is_sparse
from ._newton import bernoulli, damped, log_odds
from ._penalised import PenalisedFit
from ._types import Array, Index

# Solvers stop when the gradient is this share of its size at zero.
_TOLERANCE = 1e-10
_MOST_STEPS = 50_000
_STALLED = "the gradient solver did not converge; raise alpha, or standardise the features"


def suits(data: Data) -> bool:
    """Whether X is sparse and factoring it would take more than about a second."""
    n, p = data.X.shape
    return is_sparse(data.X) and (n * p * min(n, p) > 2e9 or p > MOST_COLUMNS)


@dataclass(frozen=True, eq=False)
class _Standardised:
    """Z = (X − means)·units, never formed, whose columns have a weighted mean square of 1 or 0."""

    X: Any
    means: Array
    units: Array

    @classmethod
    def of(cls, data: Data) -> _Standardised:
        from scipy.sparse import csc_array

        X, w = csc_array(data.X), data.w / data.w.sum()
        X.sum_duplicates()
        p, shares = X.shape[1], w[X.indices]
        columns = np.repeat(np.arange(p), np.diff(X.indptr))
        with np.errstate(invalid="ignore", over="ignore"):
            means = X.T @ w * data.terms.intercept
            zeros = np.where(np.diff(X.indptr) < data.n, 1 - np.bincount(columns, shares, p), 0.0)
            variances = np.bincount(columns, shares * (X.data - means[columns]) ** 2, p) + zeros * means**2
        if not np.isfinite(variances).all():
            data.refuse_not_finite()
        return cls(X, means, 1 / np.sqrt(np.where(variances > (1e-13 * means) ** 2, variances, np.inf)))

    def take(self, columns: Index) -> _Standardised:
        return _Standardised(self.X[:, columns], self.means[columns], self.units[columns])

    def times(self, b: Array) -> Array:
        slopes = b * self.units
        product: Array = self.X @ slopes - self.means @ slopes
        return product

    def transposed_times(self, v: Array) -> Array:
        product: Array = (self.X.T @ v - self.means * v.sum()) * self.units
        return product

    def penalty_units(self, standardize: bool) -> Array:
        """What turns a coefficient of Z into the one that is penalised."""
        return np.ones(len(self.units)) if standardize else np.where(self.units > 0, self.units, 1.0)


def _conjugate_gradients(
    Z: _Standardised, w: Array, l2: Array, pull: Array, centre: bool, rtol: float
) -> Array:
    """Solve (ZᵀWZ + diag(l2))·b = pull, with Z centred by these weights if `centre` is set."""
    from scipy.sparse.linalg import LinearOperator, cg

    total, shape = w.sum(), (len(pull), len(pull))

    def curvature(b: Any) -> Array:
        values = Z.times(b)
        return Z.transposed_times(w * (values - centre * (w @ values) / total)) + l2 * b  # type: ignore[no-any-return]

    scaling = LinearOperator(shape, lambda b: b / (total + l2), dtype=float)
    b, failed = cg(
        LinearOperator(shape, curvature, dtype=float), pull, rtol=rtol, maxiter=_MOST_STEPS, M=scaling
    )
    if failed:
        raise ConvergenceError(_STALLED)
    return np.asarray(b, dtype=float)


def _excess(b: Array, pull: Array, l1: Array) -> Array:
    """How far each coefficient is from the lasso's optimality condition."""
    return np.abs(pull - l1 * np.sign(b)) - l1 * (b == 0)  # type: ignore[no-any-return]


def _fista(Z: _Standardised, y: Array, w: Array, l1: Array, l2: Array, b: Array, tolerance: float) -> Array:
    """Accelerated proximal gradient descent, with backtracking and adaptive restarts."""
    fitted, stiffness, momentum = Z.times(b), 1.0, 1.0
    ahead, ahead_fitted = b, fitted
    for _ in range(_MOST_STEPS):
        pull = Z.transposed_times(w * (y - ahead_fitted))
        while True:
            target = stiffness * ahead + pull
            new = np.sign(target) * np.maximum(np.abs(target) - l1, 0.0) / (stiffness + l2)
            move, new_fitted = new - ahead, Z.times(new)
            if stiffness * np.abs(move).max() <= tolerance:
                return new  # type: ignore[no-any-return]
            if w @ (new_fitted - ahead_fitted) ** 2 <= stiffness * (move @ move):
                break
            stiffness *= 1.5
        if move @ (new - b) < 0:
            momentum = 1.0
        previous, momentum = momentum, (1 + (1 + 4 * momentum**2) ** 0.5) / 2
        share = (previous - 1) / momentum
        ahead, ahead_fitted = new + share * (new - b), new_fitted + share * (new_fitted - fitted)
        b, fitted = new, new_fitted
    raise ConvergenceError(_STALLED)


def _working_sets(Z: _Standardised, y: Array, w: Array, l1: Array, l2: Array) -> Array:
    """Solve the elastic net on the columns that matter so far, then add those that it leaves unsatisfied."""
    b, tolerance = np.zeros(len(l1)), _TOLERANCE * float(np.sqrt(w @ y**2))
    for _ in range(200):
        excess = _excess(b, Z.transposed_times(w * (y - Z.times(b))) - l2 * b, l1)
        if (worst := float(excess.max())) <= tolerance:
            return b
        size = min(max(200, 2 * int(np.count_nonzero(b))), len(b))
        chosen = np.sort(np.argpartition(-np.where(b == 0, excess, np.inf), size - 1)[:size])
        b[chosen] = _fista(
            Z.take(chosen), y, w, l1[chosen], l2[chosen], b[chosen], max(worst / 100, tolerance / 4)
        )
    raise ConvergenceError(_STALLED)


class _SparseFit(PenalisedFit):
    """A penalised fit whose rows were never factored."""

    @property
    def tss(self) -> float:
        data = self._rows
        y = data.y - data.y_origin
        return float(data.w @ (y - np.average(y, weights=data.w) * data.terms.intercept) ** 2)


def linear(model: str, data: Data, alpha: float, l1_ratio: float, standardize: bool) -> PenalisedFit:
    """The fit of `ridge` or `elastic_net`."""
    Z, total = _Standardised.of(data), data.w.sum()
    w, units = data.w / total, Z.penalty_units(standardize)
    level = data.y_origin + float(w @ (data.y - data.y_origin)) * data.terms.intercept
    y, l2 = data.y - level, (alpha / total if model == "ridge" else alpha * (1 - l1_ratio)) * units**2
    if l1_ratio:
        b = _working_sets(Z, y, w, alpha * l1_ratio * units, l2)
    else:
        b = _conjugate_gradients(Z, w, l2, Z.transposed_times(w * y), False, _TOLERANCE)
    residuals = y - Z.times(b)
    theta = np.append(level - Z.means @ (b * Z.units), b * Z.units)
    return _SparseFit(
        model=model,
        nobs=data.n,
        df_model=int(np.count_nonzero(b)) + data.terms.intercept if l1_ratio == 1 else np.nan,
        alpha=alpha,
        l1_ratio=l1_ratio,
        rss=float(data.w @ residuals**2),
        _terms=data.terms,
        _origin=data.origin,
        _theta=theta,
        _intercept=theta[0],
        _data=data,
        _known_residuals=residuals,
    )


def logistic(data: Data, alpha: float, standardize: bool) -> tuple[Array, Array]:
    """θ and the log-odds of ridge-penalised logistic regression, by Newton steps solved in part."""
    Z, centre = _Standardised.of(data), data.terms.intercept
    l2 = alpha * Z.penalty_units(standardize) ** 2
    b, level = np.zeros(len(l2)), log_odds(data)
    eta = np.full(data.n, level)
    for _ in range(200):
        residuals, w = map(data.weighted, bernoulli(eta, data.y))
        rise = centre * residuals.sum() / w.sum()
        pull = Z.transposed_times(residuals - rise * w) - l2 * b
        step = _conjugate_gradients(Z, w, l2, pull, centre, 1e-2)
        move = Z.times(step)
        rise -= centre * (w @ move) / w.sum()
        move += rise
        share = damped(data, eta, move, l2, b, step)
        b, level, eta = b + share * step, level + share * rise, eta + share * move
        if np.abs(move).max() < 1e-7:
            return np.append(level - (Z.means - data.origin) @ (b * Z.units), b * Z.units), eta
    raise ConvergenceError(_STALLED)
