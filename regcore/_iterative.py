"""Penalised fits of many columns, without factoring the rows.

On sparse data these solvers only multiply by X and Xᵀ. On dense data they are a shortcut: each gives up, by
returning None, where factoring would be faster or more exact.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import lapack

from ._active_set import ActiveSet
from ._data import MOST_COLUMNS, Data
from ._errors import ConvergenceError
from ._input import is_sparse
from ._newton import bernoulli, damped, log_odds
from ._penalised import PenalisedFit
from ._standardised import Standardised
from ._types import Array

# Solvers stop when the gradient is this share of its size at zero.
_TOLERANCE = 1e-10
_MOST_STEPS = 50_000
_STALLED = "the gradient solver did not converge; raise alpha, or standardise the features"


def required(data: Data) -> bool:
    """Whether X is sparse and factoring it would take more than about a second."""
    n, p = data.X.shape
    return is_sparse(data.X) and (n * p * min(n, p) > 2e9 or p > MOST_COLUMNS)


def pays(data: Data, rows_per_column: int = 12) -> bool:
    """Whether X is dense, with so many columns for its rows that factoring is most of the work."""
    n, p = data.X.shape
    return not is_sparse(data.X) and p >= 100 and 20 <= n <= rows_per_column * p


class _Curvature:
    """Solves (ZᵀWZ + diag(l2))·b = pull by conjugate gradients, within a total number of steps."""

    def __init__(self, Z: Standardised, l2: Array, centre: bool, steps: int) -> None:
        self.Z, self.l2, self.centre, self.steps = Z, l2, centre, steps
        # With more columns than rows, scaling by the penalty alone keeps the search within the rows' span,
        # which is much faster unless the columns are of very unlike scales.
        self.patience = 150 if len(l2) > Z.X.shape[0] else 0

    def solve(self, w: Array, pull: Array, rtol: float) -> Array | None:
        """b, or None if the steps have run out. Z is centred by these weights if `centre` is set."""
        total, goal = w.sum(), rtol**2 * (pull @ pull)
        b, rest, direction = np.zeros(len(pull)), pull.copy(), np.zeros(len(pull))
        patience, previous = self.patience, np.inf
        scaling = 1 / (self.l2 if patience else total + self.l2)
        while rest @ rest > goal:
            self.steps, patience = self.steps - 1, patience - 1
            if self.steps < 0:
                return None
            if patience == 0:
                self.patience, previous, scaling = 0, np.inf, 1 / (total + self.l2)
            scaled = rest * scaling
            size = float(rest @ scaled)
            direction, previous = scaled + size / previous * direction, size
            values = self.Z.times(direction)
            bend = self.Z.transposed_times(w * (values - self.centre * (w @ values) / total))
            bend += self.l2 * direction
            share = size / (direction @ bend)
            b += share * direction
            rest -= share * bend
        return b


def _cholesky_ridge(Z: Standardised, y: Array, w: Array, l2: Array) -> Array | None:
    """Ridge from the smaller of ZᵀZ and ZZᵀ, with a step of refinement; None if that would lose digits."""
    rows, columns = np.sqrt(w), 1 / np.sqrt(l2)
    B, y = Z.formed(rows, columns), rows * y
    wide = B.shape[1] > len(B)
    short, target = (B, y) if wide else (B.T, y @ B)
    system = short @ short.T
    system.flat[:: len(system) + 1] += 1.0
    unit = 1 / np.sqrt(system.diagonal())
    system *= unit
    system *= unit[:, None]
    norm = float(np.linalg.norm(system, 1))
    factor, failed = lapack.dpotrf(system.T, clean=False, overwrite_a=True)
    if failed or not lapack.dpocon(factor, norm)[0] > 1e-8:
        return None
    x = unit * lapack.dpotrs(factor, unit * target)[0]
    rest = y - B @ (x @ B) - x if wide else (y - B @ x) @ B - x
    x += unit * lapack.dpotrs(factor, unit * rest)[0]
    return np.asarray(columns * (x @ B if wide else x))


def _excess(b: Array, pull: Array, l1: Array) -> Array:
    """How far each coefficient is from the lasso's optimality condition."""
    return np.abs(pull - l1 * np.sign(b)) - l1 * (b == 0)  # type: ignore[no-any-return]


def _fista(Z: Standardised, y: Array, w: Array, l1: Array, l2: Array, b: Array, tolerance: float) -> Array:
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


def _working_sets(Z: Standardised, y: Array, w: Array, units: Array, l1: float, l2: float) -> Array:
    """Solve the elastic net on the columns that matter so far, then add those that it leaves unsatisfied."""
    b, tolerance, sparse = np.zeros(len(units)), _TOLERANCE * float(np.sqrt(w @ y**2)), is_sparse(Z.X)
    l1s, l2s, rows, fitted = l1 * units, l2 * units**2, np.sqrt(w), np.zeros(len(y))
    level = np.inf
    for _ in range(200):
        pull = Z.transposed_times(w * (y - fitted)) - l2s * b
        excess = _excess(b, pull, l1s)
        if (worst := float(excess.max())) <= tolerance:
            return b
        size = min(max(200 if sparse else 50, 2 * int(np.count_nonzero(b))), len(b))
        chosen = np.sort(np.argpartition(-np.where(b == 0, excess / units, np.inf), size - 1)[:size])
        part = Z.take(chosen)
        if sparse:
            b[chosen] = _fista(
                part, y, w, l1s[chosen], l2s[chosen], b[chosen], max(worst / 100, tolerance / 4)
            )
        else:
            # Lowering the penalty by stages spares the exact solver many columns that would leave again.
            level = max(l1, min(level / 2, float(np.abs(pull / units).max()) / 8))
            exact = ActiveSet(part.formed(rows, 1 / units[chosen]), rows * y)
            b[chosen] = exact.solve(b[chosen] * units[chosen], level, l2) / units[chosen]
        fitted = part.times(b[chosen])
    raise ConvergenceError(_STALLED)


class _UnfactoredFit(PenalisedFit):
    """A penalised fit whose rows were not factored."""

    @property
    def tss(self) -> float:
        data = self._rows
        y = data.y - data.y_origin
        return float(data.w @ (y - np.average(y, weights=data.w) * data.terms.intercept) ** 2)


def linear(
    model: str,
    data: Data,
    alpha: float,
    l1_ratio: float,
    standardize: bool,
    factor: Callable[[], PenalisedFit],
) -> PenalisedFit:
    """The fit of `ridge` or `elastic_net`. `factor` gives the same fit by factoring the rows."""
    Z, total, sparse = Standardised.of(data), data.w.sum(), is_sparse(data.X)
    w, units = data.w / total, Z.penalty_units(standardize)
    y = data.y - data.y_origin
    level = float(w @ y) * data.terms.intercept
    y, l2 = y - level, alpha / total if model == "ridge" else alpha * (1 - l1_ratio)
    b: Any
    if l1_ratio:
        b = _working_sets(Z, y, w, units, alpha * l1_ratio, l2)
    elif not sparse:
        if (b := _cholesky_ridge(Z, y, w, l2 * units**2)) is None:
            return factor()
    else:
        curvature = _Curvature(Z, l2 * units**2, False, _MOST_STEPS)
        if (b := curvature.solve(w, Z.transposed_times(w * y), _TOLERANCE)) is None:
            raise ConvergenceError(_STALLED)
    residuals, theta = y - Z.times(b), Z.theta(data.y_origin + level, b)
    return _UnfactoredFit(
        model=model,
        nobs=data.n,
        alpha=alpha,
        l1_ratio=l1_ratio,
        rss=float(data.w @ residuals**2),
        _df=int(np.count_nonzero(b)) + data.terms.intercept if l1_ratio == 1 else np.nan,
        _terms=data.terms,
        _origin=data.origin,
        _theta=theta,
        _intercept=theta[0] - data.origin @ theta[1:],
        _data=data,
        _known_residuals=residuals,
        _factor=None if sparse else factor,
    )


def logistic(data: Data, alpha: float, standardize: bool, steps: int | None) -> tuple[Array, Array | None]:
    """θ and the log-odds of ridge-penalised logistic regression, by Newton steps solved in part.

    If the gradient `steps` allowed run out, the log-odds are None and θ is only a start.
    """
    Z, centre = Standardised.of(data), data.terms.intercept
    l2 = alpha * Z.penalty_units(standardize) ** 2
    b, level = np.zeros(len(l2)), log_odds(data)
    # A step need only be roughly right, as long as the gradient and the log-odds are exact.
    curvature = _Curvature(Z.rough() if steps else Z, l2, centre, steps or 4 * _MOST_STEPS)
    eta, reach = np.full(data.n, level), 1.0
    for _ in range(200):
        residuals, w = map(data.weighted, bernoulli(eta, data.y))
        rise = centre * residuals.sum() / w.sum()
        pull = Z.transposed_times(residuals - rise * w) - l2 * b
        if (solved := curvature.solve(w, pull, 0.1 if reach > 0.3 else 0.01)) is None:
            break
        step, move = solved, Z.times(solved)
        rise -= centre * (w @ move) / w.sum()
        move += rise
        share = damped(data, eta, move, l2, b, step)
        b, level, eta = b + share * step, level + share * rise, eta + share * move
        if (reach := float(np.abs(move).max())) < 1e-5:
            return Z.theta(level, b), eta
    if steps is None:
        raise ConvergenceError(_STALLED)
    return Z.theta(level, b), None
