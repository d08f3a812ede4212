"""The elastic net on many columns: solve for those that matter so far, then add any left unsatisfied."""

from __future__ import annotations

import numpy as np

from ._active_set import ActiveSet
from ._errors import ConvergenceError
from ._input import is_sparse
from ._standardised import Standardised
from ._types import Array
from ._unfactored import MOST_STEPS, STALLED, TOLERANCE, Problem


def _excess(b: Array, pull: Array, l1: Array) -> Array:
    """How far each coefficient is from the lasso's optimality condition."""
    return np.abs(pull - l1 * np.sign(b)) - l1 * (b == 0)  # type: ignore[no-any-return]


def _fista(Z: Standardised, y: Array, w: Array, l1: Array, l2: Array, b: Array, tolerance: float) -> Array:
    """Accelerated proximal gradient descent, with backtracking and adaptive restarts."""
    fitted, stiffness, momentum = Z.times(b), 1.0, 1.0
    ahead, ahead_fitted = b, fitted
    for _ in range(MOST_STEPS):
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
    raise ConvergenceError(STALLED)


def _sparse(problem: Problem, l1: float, l2: float, tolerance: float) -> Array:
    Z, y, w, units = problem.Z, problem.y, problem.w, problem.units
    b, l1s, l2s, fitted = np.zeros(len(units)), l1 * units, l2 * units**2, np.zeros(len(y))
    for _ in range(200):
        excess = _excess(b, Z.transposed_times(w * (y - fitted)) - l2s * b, l1s)
        if (worst := float(excess.max())) <= tolerance:
            return b
        size = min(max(200, 2 * int(np.count_nonzero(b))), len(b))
        chosen = np.sort(np.argpartition(-np.where(b == 0, excess / units, np.inf), size - 1)[:size])
        part = Z.take(chosen)
        b[chosen] = _fista(part, y, w, l1s[chosen], l2s[chosen], b[chosen], max(worst / 100, tolerance / 4))
        fitted = part.times(b[chosen])
    raise ConvergenceError(STALLED)


def _dense(problem: Problem, l1: float, l2: float, tolerance: float) -> Array:
    """Columns stay in the set, so each is copied and multiplied once, until they outnumber the rows."""
    Z, units, rows = problem.Z, problem.units, np.sqrt(problem.w)
    exact = ActiveSet(np.empty((len(rows), 0)), rows * problem.y)
    chosen, beta, level = np.empty(0, dtype=np.intp), np.empty(0), np.inf
    for _ in range(200):
        pull = np.abs(Z.transposed_times(rows * (exact.y - exact.Z @ beta)))
        pull[chosen] = 0.0
        new = np.flatnonzero(pull - l1 * units > tolerance)
        if not len(new) and level == l1:
            b = np.zeros(len(units))
            b[chosen] = beta / units[chosen]
            return b
        if len(chosen) > len(rows):
            used = beta != 0
            exact, chosen, beta = ActiveSet(exact.Z[:, used], exact.y), chosen[used], beta[used]
        pull /= units
        new = np.sort(new[np.argsort(-pull[new])[: max(50, 2 * np.count_nonzero(beta) // 3)]])
        exact.add(Z.take(new).formed(rows, 1 / units[new]))
        # Lowering the penalty by stages spares the exact solver many columns that would leave again.
        level = max(l1, min(level / 2, float(pull.max()) / 3))
        chosen, beta = np.append(chosen, new), exact.solve(np.append(beta, np.zeros(len(new))), level, l2)
    raise ConvergenceError(STALLED)


def elastic_net(problem: Problem, l1: float, l2: float) -> Array:
    """b under these penalties on absolute values and on squares."""
    tolerance = TOLERANCE * float(np.sqrt(problem.w @ problem.y**2))
    return (_sparse if is_sparse(problem.Z.X) else _dense)(problem, l1, l2, tolerance)
