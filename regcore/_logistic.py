"""Logistic regression, plain or with a ridge penalty."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from . import _conjugate, _unfactored
from ._basis import leverages, warn_redundant
from ._classification import Calibration, Threshold
from ._covariance import PINNED, Covariance, Estimator
from ._data import MOST_COLUMNS, Data
from ._errors import InferenceError
from ._fit import Fit, located
from ._hypotheses import Hypothesis
from ._input import require_aligned, require_binary, require_finite, require_penalty, vector
from ._newton import bernoulli, deviance, expit, maximise, ridge_penalty
from ._root import Root
from ._types import Array, Cov, frozen
from ._wald import feature_constraints


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LogisticFit(Fit):
    """A logistic fit. Coefficients are log-odds, and predictions are probabilities."""

    _eta: Array
    _estimator: Estimator

    @cached_property
    def fitted(self) -> Array:
        """The probability of each row used."""
        return frozen(expit(self._eta))

    @cached_property
    def residuals(self) -> Array:
        """y − fitted for each row used."""
        return frozen(self._rows.y - self.fitted)

    @cached_property
    def pearson_residuals(self) -> Array:
        """Each residual over its standard deviation."""
        residuals, variances = bernoulli(self._eta, self._rows.y)
        return frozen(self._rows.whitened(residuals / np.sqrt(variances)))

    @cached_property
    def deviance(self) -> float:
        """−2 × the log-likelihood, without the penalty."""
        return deviance(self._rows, self._eta)

    @cached_property
    def null_deviance(self) -> float:
        """The deviance of a constant probability: the overall rate or, if the model has no constant, ½."""
        data = self._rows
        rate = float(np.average(data.y, weights=data.weights)) if self._has_constant else 0.5
        return deviance(data, np.full(data.n, math.log(rate / (1 - rate))))

    @property
    def log_likelihood(self) -> float:
        """The log-likelihood at the estimate."""
        return -self.deviance / 2

    @property
    def pseudo_r2(self) -> float:
        """McFadden's 1 − deviance/null deviance."""
        return 1 - self.deviance / self.null_deviance

    @cached_property
    def overall_test(self) -> Hypothesis:
        """That no feature matters: by likelihood ratio or, under robust errors, by Wald's test."""
        self._require_unbiased()
        if not (df := self.df_model - self._has_constant):
            return Hypothesis("Likelihood ratio", reason="the model has no features")
        if self._covariance.kind == "classical":
            return Hypothesis.chi2("Likelihood ratio", self.null_deviance - self.deviance, df)
        return self.wald_test(feature_constraints(self))

    @cached_property
    def leverage(self) -> Array:
        """The diagonal of the hat matrix of the last weighted least-squares step."""
        if self._matrix_free:
            raise InferenceError("a fit by the gradient solver has no leverages")
        variances = self._rows.weighted(bernoulli(self._eta, self._rows.y)[1])
        return frozen(variances * leverages(self._rows, self._covariance.T))

    @cached_property
    def cooks_distance(self) -> Array:
        """About how far dropping each row moves the coefficients."""
        slack = np.maximum(1 - self.leverage, PINNED)
        return frozen(self.pearson_residuals**2 * self.leverage / slack**2 / self.df_model)

    @property
    def odds_ratios(self) -> Array:
        """The factor by which one unit of each feature multiplies the odds; first, the odds at zero."""
        with np.errstate(over="ignore"):
            return np.exp(self.coef)

    def odds_ratio_int(self, level: float = 0.95) -> Array:
        """Confidence intervals of the odds ratios."""
        with np.errstate(over="ignore"):
            return np.exp(self.conf_int(level))

    def calibration(self, X: Any = None, y: Any = None, *, bins: int = 10) -> Calibration:
        """Predicted against observed rates, on new rows or, by default and too kindly, on the fitted ones."""
        return Calibration.of(*self._scored(X, y), bins, fitted=X is None)

    def best_threshold(
        self, false_positive: float, false_negative: float, X: Any = None, y: Any = None
    ) -> Threshold:
        """The probability from which to predict 1 at the least cost, given the cost of each mistake."""
        return Threshold.of(*self._scored(X, y), false_positive, false_negative)

    def _scored(self, X: Any, y: Any) -> tuple[Array, Array, Array]:
        """Probabilities, outcomes and weights."""
        if (X is None) != (y is None):
            raise ValueError("pass both X and y to judge new rows, or neither to judge the fitted ones")
        if X is None:
            return self.fitted, self._rows.y, self._rows.w
        require_aligned(X, y)
        probabilities = self.predict(X)
        if not len(probabilities):
            raise ValueError("there are no rows to judge")
        require_finite(probabilities, "the prediction")
        return (
            probabilities,
            require_binary(vector(y, "y", len(probabilities)), "y"),
            np.ones(len(probabilities)),
        )

    @property
    def _count(self) -> float:
        """Weights count rows, except that under a robust covariance they are taken for sampling weights."""
        assert self._data is not None
        return float(self._data.w.sum()) if self._estimator.kind == "classical" else self.nobs

    def _mean(self, linear: Array) -> Array:
        return expit(linear)

    def _response_unit(self, sd: float) -> float:
        return 1.0


def _fit(
    data: Data, alpha: float, theta: Array, eta: Array, estimator: Estimator, **rest: Any
) -> LogisticFit:
    model = "ridge logistic" if alpha else "logistic"
    return LogisticFit(
        model=model, alpha=alpha, _data=data, _eta=eta, _estimator=estimator, **located(data, theta), **rest
    )


def solve(
    data: Data, alpha: float, standardize: bool, estimator: Estimator, start: Array | None = None
) -> LogisticFit:
    """The logistic fit of checked rows by Newton's method, with its covariance."""
    data.require_narrow("logistic with no penalty")
    root = Root.of(data) if alpha else None
    penalty = np.zeros(len(data.origin) + 1) if root is None else ridge_penalty(root, alpha, standardize)
    optimum = maximise(data, penalty, root, start)
    T, M = optimum.T, optimum.M
    covariance = Covariance(T, M, math.inf)
    if estimator.kind != "classical":
        scores, variances = map(data.weighted, bernoulli(optimum.eta, data.y))
        covariance = estimator.estimate(data, T, variances, scores, 1.0, math.inf)
    return _fit(
        data,
        alpha,
        optimum.theta,
        optimum.eta,
        estimator,
        _df=float(M.trace()) if alpha else len(M),
        _kept=optimum.basis.kept,
        _known_root=root,
        _known_covariance=covariance,
    )


def _penalised(data: Data, alpha: float, standardize: bool, estimator: Estimator) -> LogisticFit:
    """By gradients if there are many columns, handing over to Newton's method if they fail."""
    p = len(data.origin)
    too_large = _unfactored.required(data) or p > min(MOST_COLUMNS, max(data.n, 1000))
    if not too_large and not _unfactored.pays(data, 300):
        return solve(data, alpha, standardize, estimator)
    theta, eta = _conjugate.logistic(data, alpha, standardize, may_factor=not too_large)
    factor = partial(solve, data, alpha, standardize, estimator, theta)
    if eta is None:
        return factor()
    return _fit(data, alpha, theta, eta, estimator, _df=math.nan, _factor=None if too_large else factor)


def logistic(
    X: Any,
    y: Any,
    alpha: float = 0.0,
    *,
    intercept: bool = True,
    weights: Any = None,
    cov: Cov = "classical",
    groups: Any = None,
    lags: int | None = None,
    standardize: bool = True,
) -> LogisticFit:
    """Logistic regression of a y of 0 and 1, which minimises deviance + alpha·Σ(βⱼ·scaleⱼ)².

    With `standardize=False`, `alpha` is 1/C of scikit-learn's `LogisticRegression`. A row of weight 3 counts
    as three rows; for sampling weights, ask for a robust `cov`. `cov`, `groups` and `lags` are as in `ols`.

    Raises:
        SeparationError: If there is no penalty and some columns predict y perfectly.
    """
    require_aligned(X, y, groups)
    data = Data.of(X, y, weights, intercept)
    require_binary(data.y, data.terms.response)
    estimator = Estimator.of(data, cov, groups, lags)
    if require_penalty(alpha) and estimator.kind != "classical":
        raise ValueError("a penalised fit has no valid tests, so cov does not apply; set alpha=0")
    fit = (_penalised if alpha else solve)(data, float(alpha), standardize, estimator)
    warn_redundant(fit._kept, data.terms)
    return fit
