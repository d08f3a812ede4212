"""Linear constraints on a fit's coefficients, and Wald's statistic for them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ._errors import listed
from ._types import Array

if TYPE_CHECKING:
    from ._fit import Fit


def feature_constraints(fit: Fit) -> Array:
    """The constraints under which no feature matters."""
    C = np.eye(len(fit.coef))[~np.isnan(fit.coef)]
    if fit._has_constant:
        # The coefficients that give a constant are free, and every other direction is tested.
        T = fit._basis.T
        constant = np.nan_to_num(fit._reported(T @ (fit._root.R[0, :-1] @ T)))
        C = C[1:] if fit._terms.intercept else np.linalg.svd((C @ constant)[None])[2][1:] @ C
    return C


def _constraints(fit: Fit, hypothesis: Any, value: Any) -> tuple[Array, Array]:
    spans = {name: (name,) for name in fit.names} | dict(fit._terms.spans)
    labels = [hypothesis] if isinstance(hypothesis, str) else hypothesis
    if isinstance(labels, Sequence) and labels and isinstance(labels[0], str):
        if all(label not in spans and "=" in label for label in labels):
            from ._design import constraints

            return constraints(", ".join(labels), fit.names)
        if unknown := [label for label in labels if label not in spans]:
            known = listed(list(fit._terms.spans or spans), 30)
            raise ValueError(f"the model has no {listed(unknown)}; it has {known}")
        at = [fit.names.index(name) for label in labels for name in spans[label]]
        # A term's redundant columns add nothing to it, so the test is of the others.
        hypothesis = np.eye(len(fit.names))[[j for j in at if not np.isnan(fit.coef[j])] or at]
    C = np.atleast_2d(np.asarray(hypothesis, dtype=float))
    if C.ndim != 2 or not len(C) or C.shape[1] != len(fit.names):
        raise ValueError(f"the constraints have shape {C.shape}; expected rows of {len(fit.names)} numbers")
    return C, np.broadcast_to(np.asarray(value, dtype=float), len(C))


def statistic(fit: Fit, hypothesis: Any, value: Any) -> tuple[float, int, str | None]:
    """The Wald statistic and the number of constraints, or why there is none."""
    fit._require_unbiased()
    C, target = _constraints(fit, hypothesis, value)
    if C[:, np.isnan(fit.coef)].any():
        return math.nan, 0, "it involves a coefficient that the data cannot identify"
    if np.linalg.matrix_rank(C) < len(C):
        raise ValueError("some of the constraints follow from the others; leave those out")
    # Orthonormal constraints keep the statistic accurate however collinear the columns are.
    Q, R = np.linalg.qr((C @ fit._coordinates[int(not fit._terms.intercept) :]).T)
    gap = np.linalg.solve(R.T, C @ np.nan_to_num(fit.coef) - target)
    M = Q.T @ fit._covariance.M @ Q
    if not np.isfinite(M).all() or not M.any():
        return math.nan, 0, "the fit leaves no residual variation"
    if np.linalg.matrix_rank(M, rtol=1e-12, hermitian=True) < len(M):
        return math.nan, 0, "the covariance is singular: there are too few clusters or rows for it"
    return float(gap @ np.linalg.solve(M, gap)), len(C), None
