"""Tests of a least-squares fit's assumptions."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ._covariance import Estimator
from ._data import Data
from ._hypotheses import Hypothesis
from ._root import Root
from ._types import Array

if TYPE_CHECKING:
    from ._fit import Fit
    from ._ols import OLSFit

_EXACT = "the fit leaves no residual variation"


def _auxiliary(data: Data, estimator: Estimator) -> OLSFit:
    """A regression that serves a test, in which redundant columns are expected."""
    from ._ols import solve

    return solve(Root.of(data), data, estimator)


def widened(data: Data, columns: Array, y: Array) -> Data:
    """The same rows with more columns, which come last, and another response."""
    X = np.column_stack([data.X if data.origin.any() else data.dense(), columns])
    return Data.of(X, y, data.weights, data.terms.intercept)


def augmented(fit: OLSFit, columns: Array, estimator: Estimator) -> OLSFit:
    """The regression of a fit's residuals on its own columns and some more."""
    return _auxiliary(widened(fit._rows, columns, fit.residuals), estimator)


def powers(fit: Fit, linear: Array, degree: int) -> Array:
    """Powers 2 to `degree` of a fit's linear predictor, centred if that spans the same space."""
    values = linear - linear.mean() * fit._has_constant
    values /= np.abs(values).max() or 1.0
    return np.column_stack([values**power for power in range(2, degree + 1)])


def added_test(name: str, wider: Fit, count: int) -> Hypothesis:
    """The F test of the last `count` columns."""
    C = np.eye(len(wider.coef))[-count:][~np.isnan(wider.coef[-count:])]
    if not len(C):
        return Hypothesis(name, reason="the fitted values take too few distinct values")
    if not wider.residuals.any() and wider.df_resid > 0:
        return Hypothesis.f(name, np.inf, len(C), wider.df_resid)
    return replace(wider.f_test(C), name=name)


def reset(fit: OLSFit, degree: int, estimator: Estimator) -> Hypothesis:
    """Ramsey's RESET."""
    if degree < 2:
        raise ValueError(f"degree must be at least 2, not {degree}")
    if fit.rss == 0:
        return Hypothesis("RESET", reason=_EXACT)
    return added_test("RESET", augmented(fit, powers(fit, fit.fitted, degree), estimator), degree - 1)


def spread_test(name: str, fit: OLSFit, X: Array) -> tuple[Hypothesis, float]:
    """n·R² of the squared residuals on X, and the explained variance's spread as a share of its mean."""
    if fit.rss == 0:
        return Hypothesis(name, reason=_EXACT), 0.0
    squares = fit._whitened**2
    explained = _auxiliary(Data.of(X, squares / squares.mean()), Estimator())
    if explained.df_model < 2 or np.isnan(explained.r2):
        return Hypothesis(name, reason="the features or the squared residuals are constant"), 0.0
    return Hypothesis.chi2(name, fit.nobs * explained.r2, explained.df_model - 1), float(
        explained.fitted.std()
    )


def breusch_pagan(fit: OLSFit) -> Hypothesis:
    """Koenker's studentised Breusch–Pagan test."""
    return spread_test("Breusch–Pagan", fit, fit._rows.X)[0]


def shape(fit: OLSFit) -> tuple[float, float]:
    """The residuals' skewness and excess kurtosis."""
    centred = fit._whitened - fit._whitened.mean()
    z = centred / (centred.std() or np.nan)
    squares = z * z
    return float(squares @ z / len(z)), float(squares @ squares / len(z) - 3)


def jarque_bera(fit: OLSFit) -> Hypothesis:
    """The Jarque–Bera test."""
    if fit.rss == 0:
        return Hypothesis("Jarque–Bera", reason=_EXACT)
    skewness, excess = shape(fit)
    return Hypothesis.chi2("Jarque–Bera", fit.nobs / 6 * (skewness**2 + excess**2 / 4), 2)
