"""Ordinary and weighted least squares."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from . import _residuals
from ._basis import Basis, leverages, warn_redundant
from ._covariance import PINNED, Covariance, Estimator
from ._data import Data
from ._hypotheses import Hypothesis, interval
from ._input import numbers, require_aligned
from ._linear import LinearFit, from_root
from ._root import Root
from ._types import EPS, Array, Cov, frozen
from ._wald import feature_constraints

_CLASSICAL = Estimator()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OLSFit(LinearFit):
    """A least-squares fit, with its influence measures and tests of its assumptions."""

    _estimator: Estimator = _CLASSICAL

    @cached_property
    def overall_test(self) -> Hypothesis:
        """The F test that no feature matters, under the fit's covariance."""
        if self.df_model <= self._has_constant:
            return Hypothesis("F", reason="the model has no features")
        return self.f_test(feature_constraints(self))

    def prediction_interval(self, X: Any, level: float = 0.95, weights: Any = None) -> Array:
        """Intervals for the y of single new rows, given normal errors of variance σ²/weight."""
        if weights is None and not math.isclose(self._root.weight, self.nobs):
            raise ValueError("the fit is weighted, so pass the new rows' weights, which set their noise")
        centre, variance = self._predicted(X)
        w = numbers(1.0 if weights is None else weights, "weights")
        if w.shape not in ((), centre.shape) or not (w > 0).all():
            raise ValueError("weights must be one positive number, or one for each new row")
        return interval(centre, np.sqrt(variance + self.sigma**2 / w), self._covariance.df, level)

    @cached_property
    def leverage(self) -> Array:
        """Each row's weight in its own prediction: the diagonal of the hat matrix."""
        return frozen(np.minimum(self._rows.weighted(leverages(self._rows, self._basis.T)), 1.0))

    @cached_property
    def studentized_residuals(self) -> Array:
        """Each residual over its standard error in the fit without that row; NaN at leverage 1."""
        with np.errstate(divide="ignore", invalid="ignore"):
            rest = np.maximum(self.df_resid - self._standardised**2, 0.0)
            return frozen(self._standardised * np.sqrt((self.df_resid - 1 or math.nan) / rest))

    @cached_property
    def cooks_distance(self) -> Array:
        """How far dropping each row moves the coefficients; NaN at leverage 1."""
        return frozen(self._standardised**2 * self.leverage / self._slack / max(self.df_model, 1))

    @cached_property
    def cv_r2(self) -> float:
        """R² of leave-one-out predictions; NaN if a row cannot be predicted from the others."""
        return self._explained(float(np.sum((self._whitened / self._slack) ** 2)))

    @property
    def durbin_watson(self) -> float:
        """Near 2 if neighbouring rows' errors are independent, and near 0 if they move together."""
        return float(np.sum(np.diff(self._whitened) ** 2)) / self.rss if self.rss else math.nan

    def reset(self, degree: int = 3) -> Hypothesis:
        """Ramsey's test of the form: do powers of the fitted values, up to `degree`, explain more?"""
        return _residuals.reset(self, degree, self._estimator)

    def breusch_pagan(self) -> Hypothesis:
        """Koenker's form of the test that the errors' variance does not depend on the features."""
        return _residuals.breusch_pagan(self)

    def jarque_bera(self) -> Hypothesis:
        """The test that the errors have a normal distribution's skewness and kurtosis."""
        return _residuals.jarque_bera(self)

    @cached_property
    def _whitened(self) -> Array:
        return self._rows.whitened(self.residuals)

    @cached_property
    def _slack(self) -> Array:
        return np.where(self.leverage < 1 - PINNED, 1 - self.leverage, np.nan)

    @cached_property
    def _standardised(self) -> Array:
        standardised: Array = self._whitened / ((self.sigma or math.nan) * np.sqrt(self._slack))
        return standardised


def _refined(data: Data, basis: Basis, theta: Array) -> tuple[Array, Array]:
    """θ after a step of iterative refinement in extended precision, and its residuals."""
    wide, residuals = theta.astype(np.longdouble), np.empty(data.n)
    gradient = np.zeros_like(wide)
    for rows, block in data.blocks():
        # Shifting again, in extended precision, leaves no rounding error in the columns.
        Z = (
            data.X[rows] - data.origin.astype(np.longdouble)
            if data.origin.any()
            else block.astype(np.longdouble)
        )
        errors = data.y[rows].astype(np.longdouble) - data.y_origin - wide[0] - Z @ wide[1:]
        residuals[rows] = errors
        if data.weights is not None:
            errors *= data.weights[rows]
        gradient[0] += errors.sum()
        gradient[1:] += errors @ Z
    step: Any = basis.T @ (gradient @ basis.T)
    return wide + step, residuals - data.times(step.astype(float))


def solve(root: Root, data: Data | None, estimator: Estimator = _CLASSICAL, warn: bool = False) -> OLSFit:
    """The least-squares fit of a root and, if they are at hand, its rows."""
    basis, y_length = Basis.of(root), float(root.lengths[-1])
    if warn:
        warn_redundant(basis.kept, root.terms)
    theta = basis.T @ basis.effects
    # Storing y, and adding up the terms that predict it, each leave a few ulps of error.
    size = float(np.abs(theta) @ root.lengths[:-1])
    rounding = 2 * EPS * (math.sqrt(root.weight) * abs(root.y_origin) + size)
    rss, residuals = float(root.rss(theta)), None
    if data is None:
        rounding += math.sqrt(4 * EPS) * y_length
    # Given enough noise the factor's rss is good to about twelve digits, which saves a pass over X.
    elif estimator.kind != "classical" or basis.inflation > 1e5 or rss <= 1e-4 * size**2 + 1e22 * rounding**2:
        residuals = data.times(-theta)
        residuals += data.y - root.y_origin
        rss = float(data.weighted(residuals) @ residuals)
        # The first solution is good to about eps·inflation, which matters if that is large or the noise tiny.
        if basis.inflation > 1e5 or rss < (1e-6 * y_length) ** 2:
            theta, residuals = _refined(data, basis, theta)
            rss = float(data.weighted(residuals) @ residuals)
    df = root.n - basis.rank
    fields = from_root(root, data, theta)
    if rss <= rounding**2 or df <= 0:
        rss, residuals = 0.0, None if data is None else np.zeros(data.n)
        # What is left of a zero coefficient would otherwise be infinitely many standard errors from zero.
        blur = 8 * EPS * size * np.linalg.norm(basis.T, axis=1)
        fields = from_root(root, data, np.where(np.abs(theta) <= blur, 0.0, theta))
        if abs(fields["_intercept"]) <= blur[0] + np.abs(root.origin) @ (EPS * np.abs(theta[1:])):
            fields["_intercept"] = 0.0
    variance = rss / df if df > 0 else math.nan
    if data is None or residuals is None:
        covariance = Covariance(basis.T, variance * np.eye(basis.rank), df)
    else:
        covariance = estimator.estimate(data, basis.T, data.weights, data.weighted(residuals), variance, df)
    return OLSFit(
        model="OLS" if data is None or data.weights is None else "WLS",
        _df=basis.rank,
        rss=rss,
        _kept=basis.kept,
        _known_covariance=covariance,
        _known_residuals=residuals,
        _estimator=estimator,
        **fields,
    )


def ols(
    X: Any,
    y: Any,
    intercept: bool = True,
    weights: Any = None,
    cov: Cov = "classical",
    groups: Any = None,
    *,
    lags: int | None = None,
) -> OLSFit:
    """Least squares.

    Args:
        X: An array, DataFrame or sparse matrix with a row for each observation and no column of ones.
        y: The response.
        intercept: Whether to fit one. It comes first in every result.
        weights: Proportional to 1/variance. A row of weight 0 is dropped.
        cov: "classical"; "HC0" to "HC3" for unequal spread; "cluster" for errors that are correlated
            within `groups`; "HAC" for errors that are correlated between neighbouring rows.
        groups: Each row's cluster.
        lags: How far HAC errors reach. By default it is chosen from the data.
    """
    require_aligned(X, y, groups)
    data = Data.of(X, y, weights, intercept)
    data.require_narrow("ols")
    estimator = Estimator.of(data, cov, groups, lags)
    return solve(Root.of(data), data, estimator, warn=True)


def wls(X: Any, y: Any, weights: Any, **options: Any) -> OLSFit:
    """Weighted least squares: `ols` with weights proportional to 1/variance."""
    return ols(X, y, weights=weights, **options)
