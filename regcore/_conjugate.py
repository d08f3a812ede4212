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

# With more columns than rows, a search within the rows' span is much faster, unless the columns are of very
# unlike scales. It gets this many steps.
_PATIENCE = 150


def _solve(
    times: Solver, target: Array, rtol: float, steps: int, guess: Solver, start: Array | None = None
) -> tuple[Array, bool]:
    """x with times(x) = target, and whether these steps reached it. `guess` is roughly the inverse."""
    system, inverse = (LinearOperator((len(target),) * 2, f, dtype=float) for f in (times, guess))
    x, unfinished = cg(system, target, start, rtol=rtol, maxiter=steps, M=inverse)
    return x, not unfinished


def _curvature(Z: Standardised, w: Array, l2: Array, centre: bool) -> Solver:
    """b ↦ (ZᵀWZ + diag(l2))·b, with Z centred by these weights if `centre` is set."""
    shares = w * (centre / w.sum())

    def times(b: Array) -> Array:
        values = Z.times(b)
        return Z.transposed_times(w * (values - shares @ values)) + l2 * b

    return times


def _ridge_by_rows(problem: Problem, l2: Array) -> Array:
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

    dual = _solve(times, rows * problem.y, TOLERANCE / 2, _PATIENCE, lambda v: v / diagonal)[0]
    return Z.transposed_times(rows * dual) / l2


def ridge(problem: Problem, l2: Array) -> Array:
    """b for a sparse X."""
    Z, w, diagonal = problem.Z, problem.w, 1 + l2
    start = _ridge_by_rows(problem, l2) if len(l2) > len(w) else None
    pull = Z.transposed_times(w * problem.y)
    b, solved = _solve(
        _curvature(Z, w, l2, False), pull, TOLERANCE, MOST_STEPS, lambda v: v / diagonal, start
    )
    if not solved:
        raise ConvergenceError(STALLED)
    return b


class _NewtonSteps:
    """Solves for each Newton step, with a cheap preconditioner until that proves too slow.

    The stronger one is the curvature's single-precision factor if `may_factor`, and else its diagonal.
    """

    def __init__(self, Z: Standardised, l2: Array, centre: bool, may_factor: bool) -> None:
        n, p = Z.X.shape
        # A step need only be roughly right, as long as the gradient and the log-odds are exact.
        self.Z = Z.rough() if may_factor else Z
        self.l2, self.centre, self.may_factor = l2, centre, may_factor
        self.guess: Solver | None = (lambda v: v / l2) if p > n else None
        # Over the few Newton steps of a fit, this many steps each cost about as much as factoring.
        self.patience = 10 + p * (n + p) // (100 * n) if may_factor and p <= n else _PATIENCE

    def solve(self, w: Array, pull: Array, rtol: float) -> Array | None:
        """The step for these working weights, or None if it is out of reach."""
        Z, times, diagonal = self.Z, _curvature(self.Z, w, self.l2, self.centre), w.sum() + self.l2
        step, solved = _solve(times, pull, rtol, self.patience, self.guess or (lambda v: v / diagonal))
        if solved:
            return step
        if not self.may_factor:
            self.guess = None
            step, solved = _solve(times, pull, rtol, MOST_STEPS, lambda v: v / diagonal, step)
        else:
            means = (w / w.sum()).astype(Z.X.dtype) @ Z.X * self.centre
            self.guess = column_solver(replace(Z, means=means), w, self.l2, np.float32)
            if self.guess:
                step, solved = _solve(times, pull, rtol, self.patience, self.guess)
        return step if solved else None


def logistic(data: Data, alpha: float, standardize: bool, may_factor: bool) -> tuple[Array, Array | None]:
    """θ and the log-odds of ridge-penalised logistic regression, by Newton steps solved in part.

    If it fails and `may_factor`, the log-odds are None and θ is only a start for Newton's method.
    """
    Z, centre = Standardised.of(data), data.terms.intercept
    l2 = alpha * Z.penalty_units(standardize) ** 2
    b, level = np.zeros(len(l2)), log_odds(data)
    steps = _NewtonSteps(Z, l2, centre, may_factor)
    rounding = 1e-13 * np.linalg.norm(data.w) * len(b) ** 0.5
    eta, reach = np.full(data.n, level), 1.0
    for _ in range(200):
        residuals, w = map(data.weighted, bernoulli(eta, data.y))
        rise = centre * residuals.sum() / w.sum()
        pull = Z.transposed_times(residuals - rise * w) - l2 * b
        if (step := steps.solve(w, pull, 0.1 if reach > 0.3 else 0.01)) is None:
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
