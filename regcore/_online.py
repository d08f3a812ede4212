"""Logistic regression on `Moments`: each batch of rows is one Newton step."""

from __future__ import annotations

import numpy as np

from ._moments import Moments
from ._types import Array


def working_response(eta: Array, y: Array) -> tuple[Array, Array]:
    """The working response z and weight w of iteratively reweighted least squares, at log-odds `eta`.

    The weight is floored, and w·(z − eta) remains the score y − p, so both are finite at any `eta`.
    """
    eta = np.minimum(np.maximum(eta, -500.0), 500.0)
    probability = 1 / (1 + np.exp(-eta))
    w = np.maximum(probability * (1 - probability), 1e-10)
    return eta + (y - probability) / w, w


def logistic_moments(X: Array, y: Array, alpha: float) -> Moments:
    """Working moments whose `solve(alpha)` is the ridge-penalised logistic fit of these rows.

    The fit minimises deviance + alpha·Σ(βⱼ·sdⱼ)². If y has only one outcome, half an observation of each
    is added at the mean of X, which keeps the intercept finite.
    """
    X, y = np.asarray(X, dtype=float), np.asarray(y, dtype=float)
    rows = Moments.of(X, y)
    if rows.n == 0:
        return rows
    penalty = alpha * rows.scatter.diagonal()[:-1] / rows.n
    if y.min() == y.max():
        X, y = np.vstack([X, rows.mean[:-1]]), np.append(y, 0.5)
    coef = np.zeros(X.shape[1] + 1)
    coef[0] = np.log(y.mean() / (1 - y.mean()))

    def loss(coef: Array) -> float:
        eta = coef[0] + X @ coef[1:]
        return float(2 * np.sum(np.logaddexp(0, eta) - y * eta) + penalty @ coef[1:] ** 2)

    for _ in range(50):
        m = Moments.of(X, *working_response(coef[0] + X @ coef[1:], y))
        step = Moments(m.n, m.weight, m.mean, m.scatter + np.diag([*penalty, 0])).solve() - coef
        before = loss(coef)
        while (after := loss(coef + step)) > before + 1e-9:
            step /= 2
        coef += step
        if before - after < 1e-9:
            break
    m = Moments.of(X, *working_response(coef[0] + X @ coef[1:], y))
    # `solve` scales its penalty by the working weights' sd, which vanishes on a separating column. Restate
    # the cross-products with z so that it returns the fit under the fixed penalty all the same.
    scatter, mean, slopes = m.scatter.copy(), m.mean.copy(), coef[1:]
    cross = scatter[:-1, :-1] @ slopes + alpha * scatter.diagonal()[:-1] / m.weight * slopes
    scatter[-1, -1] += 2 * slopes @ (cross - scatter[:-1, -1])
    scatter[-1, :-1] = scatter[:-1, -1] = cross
    mean[-1] = coef[0] + mean[:-1] @ slopes
    return Moments(rows.n, m.weight, mean, scatter)
