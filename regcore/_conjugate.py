"""Sparse ridge and many-column logistic regression, by conjugate gradients."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from ._data import Data
from ._errors import ConvergenceError
from ._newton import bernoulli, damped, log_odds
from ._refinement import Solver, column_solver
from ._standardised import Standardised
from ._types import Array
from ._unfactored import MOST_STEPS, STALLED, TOLERANCE, Problem

# With more columns than rows, scaling by the penalty alone keeps the search within the rows' span, which is
# much faster unless the columns are of very unlike scales. It gets this many steps.
_PATIENCE = 150


def _solve(
    times: Solver, target: Array, rtol: float, steps: int, guess: Solver, start: Array | None = None
) -> tuple[Array, bool]:
    """x with times(x) = target, and whether these steps reached it. `guess` is roughly the inverse."""
    system, inverse = (LinearOperator((len(target),) * 2, f, dtype=float) for f in (times, guess))
    x, unfinished = cg(system, target, start, rtol=rtol, maxiter=steps, M=inverse)
    return x, not unfinished


class _Curvature:
    """Solves (ZᵀWZ + diag(l2))·b = pull, with a cheap preconditioner until that proves too slow.

    The stronger one is a single-precision factor if `may_factor`, and otherwise the diagonal. If `centre` is
    set, Z is centred by the weights of each call.
    """

    def __init__(self, Z: Standardised, l2: Array, centre: bool, may_factor: bool) -> None:
        n, p = Z.X.shape
        self.Z, self.l2, self.centre, self.may_factor = Z, l2, centre, may_factor
        self.guess: Solver | None = (lambda v: v / l2) if p > n else None
        # Over the few Newton steps of a fit, this many steps each cost about as much as factoring.
        self.patience = 10 + p * (n + p) // (100 * n) if may_factor and p <= n else _PATIENCE

    def solve(self, w: Array, pull: Array, rtol: float, start: Array | None = None) -> Array | None:
        """b for these weights, or None if it is out of reach."""
        Z, l2, shares, diagonal = self.Z, self.l2, w * (self.centre / w.sum()), w.sum() + self.l2

        def times(b: Array) -> Array:
            values = Z.times(b)
            return Z.transposed_times(w * (values - shares @ values)) + l2 * b

        b, solved = _solve(times, pull, rtol, self.patience, self.guess or (lambda v: v / diagonal), start)
        if not solved and self.may_factor:
            centred = replace(Z, means=shares.astype(Z.X.dtype) @ Z.X)
            self.guess = column_solver(centred, w, l2, np.float32)
            if self.guess:
                b, solved = _solve(times, pull, rtol, self.patience, self.guess)
        elif not solved:
            self.guess = None
            b, solved = _solve(times, pull, rtol, MOST_STEPS, lambda v: v / diagonal, b)
        return b if solved else None


def _ridge_by_rows(problem: Problem, l2: Array, rtol: float) -> Array | None:
    """Nearly b, from (BBᵀ + I)·u = √W·y for B = √W·Z/√l2, whose vectors are only as long as y."""
    Z, rows = problem.Z, np.sqrt(problem.w)
    columns, level = Z.units / np.sqrt(l2), rows * problem.data.terms.intercept
    S = Z.X.copy()
    S.data *= columns[S.indices]
    transposed, diagonal = S.T, 1 + problem.w * (S.power(2) @ np.ones(len(l2)))
    # As in `_refinement`, the direction that centring removes is lifted to a typical length.
    lift = diagonal.mean()

    def times(u: Array) -> Array:
        along = level @ u
        product: Array = rows * (S @ (transposed @ (rows * (u - along * level))))
        product += u + (lift * along - level @ product) * level
        return product

    dual, solved = _solve(times, rows * problem.y, rtol / 2, MOST_STEPS // 10, lambda v: v / diagonal)
    return Z.transposed_times(rows * dual) / l2 if solved else None


def ridge(problem: Problem, l2: Array) -> Array:
    """b for a sparse X. A solution by rows nearly always passes the first check, and is not moved."""
    Z, w = problem.Z, problem.w
    # Where only the penalty holds b, the error is the gradient over the penalty.
    rtol = float(np.clip(1e-5 * l2.min(initial=np.inf, where=Z.units > 0), 1e-14, TOLERANCE))
    start = _ridge_by_rows(problem, l2, rtol) if len(l2) > len(w) else None
    pull = Z.transposed_times(w * problem.y)
    if (b := _Curvature(Z, l2, centre=False, may_factor=False).solve(w, pull, rtol, start)) is None:
        raise ConvergenceError(STALLED)
    return b


def logistic(data: Data, alpha: float, standardize: bool, may_factor: bool) -> tuple[Array, Array | None]:
    """θ and the log-odds of ridge-penalised logistic regression, by Newton steps solved in part.

    If it fails and `may_factor`, the log-odds are None and θ is only a start for Newton's method.
    """
    Z, centre = Standardised.of(data), data.terms.intercept
    l2 = alpha * Z.penalty_units(standardize) ** 2
    b, level = np.zeros(len(l2)), log_odds(data)
    # A step need only be roughly right, as long as the gradient and the log-odds are exact.
    curvature = _Curvature(Z.rough() if may_factor else Z, l2, centre, may_factor)
    rounding = 1e-13 * np.linalg.norm(data.w) * len(b) ** 0.5
    eta, reach = np.full(data.n, level), 1.0
    for _ in range(200):
        residuals, w = map(data.weighted, bernoulli(eta, data.y))
        rise = centre * residuals.sum() / w.sum()
        pull = Z.transposed_times(residuals - rise * w) - l2 * b
        if (step := curvature.solve(w, pull, 0.1 if reach > 0.3 else 0.01)) is None:
            break
        move = Z.times(step)
        rise -= centre * (w @ move) / w.sum()
        move += rise
        share = damped(data, eta, move, l2, b, step)
        b, level, eta = b + share * step, level + share * rise, eta + share * move
        # A small step is no proof by itself: the 1% of the pull left unsolved may act on nearly separated
        # rows, which only the penalty holds back.
        balanced = np.linalg.norm(pull) <= 1e-3 * np.linalg.norm(l2 * b) + rounding
        if (reach := float(np.abs(move).max())) < 1e-5 and balanced:
            return Z.theta(level, b), eta
    if not may_factor:
        raise ConvergenceError(STALLED)
    return Z.theta(level, b), None
