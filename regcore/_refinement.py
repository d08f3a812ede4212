"""Dense ridge by iterative refinement.

Forming the normal equations is nearly all the work, and takes half as long in single precision. Their factor
only proposes steps: each residual comes from the rows in double precision, and so the answer has that too.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from ._standardised import Standardised
from ._types import Array
from ._unfactored import Problem

Solver = Callable[[Array], Array]

# Refinement ends with a step this small beside b. Each step is under a tenth of the last, or it gives up.
_SETTLED = 1e-11
_ROUTINES: dict[type, Any] = {
    np.float32: (lapack.spotrf, lapack.spocon, blas.strsv),
    np.float64: (lapack.dpotrf, lapack.dpocon, blas.dtrsv),
}


def _solver(system: Array) -> Solver | None:
    """v ↦ system⁻¹·v, unless the system is too near singular for its precision. It is overwritten."""
    unit = 1 / np.sqrt(system.diagonal())
    system *= unit
    system *= unit[:, None]
    if not np.isfinite(norm := np.linalg.norm(system, 1)):
        return None
    potrf, pocon, trsv = _ROUTINES[system.dtype.type]
    L, failed = potrf(system.T, lower=True, clean=False, overwrite_a=True)
    if failed or not pocon(L, norm, "L")[0] > max(10 * np.finfo(system.dtype).eps, 1e-8):
        return None

    def solve(v: Array) -> Array:
        v = unit * v
        size = np.abs(v).max() or 1.0  # keeps v within the range of single precision
        solved: Array = trsv(L, trsv(L, v / size, lower=True), lower=True, trans=True).astype(float)
        return solved * unit * size

    return solve


@np.errstate(all="ignore")
def column_solver(Z: Standardised, w: Array, l2: Array, precision: type) -> Solver | None:
    """For ZᵀWZ + diag(l2)."""
    B = Z.formed(np.sqrt(w), 1.0, precision)
    system = B.T @ B
    system.flat[:: len(system) + 1] += l2
    return _solver(system)


@np.errstate(all="ignore")
def _row_solver(Z: Standardised, w: Array, l2: Array, precision: type, centred: bool) -> Solver | None:
    """For BBᵀ + I, where B = √W·Z/√l2."""
    rows = np.sqrt(w)
    B = Z.formed(rows, 1 / np.sqrt(l2), precision)
    system = B @ B.T
    if centred:
        # Bᵀ√w is zero, so that direction never reaches b, and lifting it only helps the conditioning.
        system += np.outer(rows * system.diagonal().mean(), rows)
    system.flat[:: len(system) + 1] += 1.0
    return _solver(system)


def _refined(problem: Problem, l2: Array, solve: Solver, wide: bool) -> Array | None:
    Z, w, rows = problem.Z, problem.w, np.sqrt(problem.w)
    b, dual, errors, previous = np.zeros(len(l2)), np.zeros(len(w)), problem.y, np.inf
    while True:
        if wide:
            dual += solve(rows * errors - dual)
            step = Z.transposed_times(rows * dual) / l2 - b
        else:
            step = solve(Z.transposed_times(w * errors) - l2 * b)
        b += step
        if (size := np.abs(step).max()) <= _SETTLED * np.abs(b).max():
            return b
        if not size < previous / 10:
            return None
        errors, previous = problem.y - Z.times(b), size


def ridge(problem: Problem, l2: Array) -> Array | None:
    """b from the smaller of ZᵀZ and ZZᵀ; None if even double precision would lose digits."""
    Z, w, wide = problem.Z, problem.w, len(l2) > len(problem.w)
    solver = partial(_row_solver, centred=problem.data.terms.intercept) if wide else column_solver
    for precision in (np.float32, np.float64):
        solve = solver(Z, w, l2, precision)
        if solve and (b := _refined(problem, l2, solve, wide)) is not None:
            return b
    return None
