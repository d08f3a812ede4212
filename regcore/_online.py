"""Logistic regression on `Moments`, for rows that arrive in batches."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ._data import Data
from ._input import Terms, is_sparse, require_aligned, require_binary, require_penalty
from ._moments import Moments
from ._newton import bernoulli, expit, maximise
from ._types import Array


def working_response(eta: Array, y: Array) -> tuple[Array, Array]:
    """The working response z and weight w of iteratively reweighted least squares, at log-odds `eta`.

    The weight is floored, and w·(z − eta) remains the score y − p, so both are finite at any `eta`.
    """
    eta = np.minimum(np.maximum(eta, -500.0), 500.0)
    residuals, variances = bernoulli(eta, y)
    w = np.maximum(variances, 1e-10)
    return eta + residuals / w, w


def _working_moments(X: Array, y: Array, coef: Array) -> Moments:
    return Moments.of(X, *working_response(coef[0] + X @ coef[1:], y))


def _penalty(rows: Moments, alpha: float) -> Array:
    """alpha·sdⱼ² for each feature. A trace of penalty is always kept, so that separation stays finite."""
    return max(alpha, 1e-8) * rows.scatter.diagonal()[:-1] / rows.weight


def logistic_moments(X: Array, y: Array, alpha: float) -> Moments:
    """Working moments whose `solve(alpha)` is the ridge-penalised logistic fit of these rows.

    The fit minimises deviance + alpha·Σ(βⱼ·sdⱼ)². If y has only one outcome, half an observation of each
    is added at the mean of X, which keeps the intercept finite.
    """
    X, y = np.asarray(X, dtype=float), np.asarray(y, dtype=float)
    rows = Moments.of(X, y)
    if rows.n == 0:
        return rows
    if y.min() == y.max():
        X, y = np.vstack([X, rows.mean[:-1]]), np.append(y, 0.5)
    data, penalty = Data.of(X, y), _penalty(rows, alpha)
    coef = maximise(data, np.append(0.0, np.where(penalty > 0, penalty, 1.0))).theta
    coef[0] -= data.origin @ coef[1:]
    m = _working_moments(X, y, coef)
    # `solve` scales its penalty by the working weights' sd, which vanishes on a separating column. Restate
    # the cross-products with z so that it returns the fit under the fixed penalty all the same.
    scatter, mean, slopes = m.scatter.copy(), m.mean.copy(), coef[1:]
    cross = scatter[:-1, :-1] @ slopes + alpha * scatter.diagonal()[:-1] / m.weight * slopes
    scatter[-1, -1] += 2 * slopes @ (cross - scatter[:-1, -1])
    scatter[-1, :-1] = scatter[:-1, -1] = cross
    mean[-1] = coef[0] + mean[:-1] @ slopes
    return Moments(rows.n, m.weight, mean, scatter)


@dataclass(frozen=True, eq=False)
class IncrementalLogistic:
    """Ridge-penalised logistic regression that learns a batch at a time and keeps no rows.

    Earlier batches survive as a quadratic approximation of their deviance, so the fit is close to that of
    `logistic` on all the rows, though not equal. It is immutable: `update` returns a new model.

    Attributes:
        alpha: The penalty, as in `logistic`.
        rows: The moments of X and y, which set the penalty's scale.
        working: The moments of X and the working response.
    """

    alpha: float = 1.0
    rows: Moments | None = None
    working: Moments | None = None
    terms: Terms | None = None

    def __post_init__(self) -> None:
        require_penalty(self.alpha)

    @property
    def coef(self) -> Array:
        """The coefficients, intercept first."""
        if self.rows is None or self.working is None:
            raise ValueError("the model has seen no rows yet; use the one that update returns")
        scatter = self.working.scatter + np.diag([*_penalty(self.rows, self.alpha), 0.0])
        return replace(self.working, scatter=scatter).solve()

    def predict(self, X: Any) -> Array:
        """The probability of each new row."""
        coef = self.coef
        return expit(coef[0] + (self.terms or Terms.numbered(len(coef) - 1)).encode(X)[0] @ coef[1:])

    def update(self, X: Any, y: Any) -> IncrementalLogistic:
        """The model after these rows too."""
        require_aligned(X, y)
        data = Data.of(X if self.terms is None else self.terms.encode(X)[0], y)
        X, y = data.dense() if is_sparse(data.X) else data.X, require_binary(data.y, "y")
        rows = Moments.of(X, y)
        if self.rows is None or self.working is None:
            # Half an observation of each outcome keeps the intercept finite until both have been seen.
            past = Moments(0.0, 0.25, np.append(rows.mean[:-1], 0.0), np.zeros_like(rows.scatter))
            coef = np.zeros(len(rows.mean))
        else:
            past, rows, coef = self.working, self.rows + rows, self.coef
        for _ in range(100):
            model = IncrementalLogistic(
                self.alpha, rows, past + _working_moments(X, y, coef), self.terms or data.terms
            )
            step = model.coef - coef
            reach = np.abs(step[0] + X @ step[1:]).max()
            if reach < 1e-4:
                break
            # This share of a Newton step always lowers a logistic loss.
            coef = coef + step * (np.log1p(reach) / reach if reach > 1 else 1.0)
        return model

    def decayed(self, factor: float) -> IncrementalLogistic:
        """The model in which every row so far counts `factor` times as much."""
        if self.rows is None or self.working is None or factor == 0:
            return IncrementalLogistic(self.alpha)
        return replace(self, rows=self.rows.decayed(factor), working=self.working.decayed(factor))
