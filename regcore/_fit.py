"""What every fitted model offers."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _wald
from ._basis import Basis, project, warn_undetermined
from ._covariance import Covariance
from ._data import Data
from ._errors import InferenceError, NewCategoryWarning, listed, warn
from ._extrapolation import Extrapolation, Territory
from ._hypotheses import Hypothesis, interval, two_sided
from ._input import Terms, is_sparse
from ._root import Root
from ._types import Array, Index, Mask, frozen

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ._findings import Diagnosis


def located(source: Data | Root, theta: Array, y_origin: float = 0.0) -> dict[str, Any]:
    """The fields of a `Fit` that follow from θ, which predicts y − `y_origin` from the source's columns."""
    theta = theta.copy()
    theta[0] += y_origin
    return {
        "nobs": source.n,
        "_terms": source.terms,
        "_origin": source.origin,
        "_theta": theta.astype(float),
        "_intercept": float(theta[0] - source.origin @ theta[1:]),
    }


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(ABC):
    """A fitted model. It is immutable, and works most statistics out when they are first read.

    Attributes:
        model: The kind of model, such as "OLS".
        nobs: The number of rows of positive weight.
        alpha: The penalty, or 0.
    """

    model: str
    nobs: float
    alpha: float = 0.0
    _df: float
    _terms: Terms
    _origin: Array
    _theta: Array
    _intercept: float
    _kept: Mask | None = None
    _data: Data | None = None
    _known_root: Root | None = None
    _known_covariance: Covariance | None = None
    # Given by a solver that skipped the factorisation: the same fit with it, for the statistics that need it.
    _factor: Callable[[], Fit] | None = None

    def __repr__(self) -> str:
        terms = [f"{name}={value:.6g}" for name, value in zip(self.names, self.coef, strict=True)]
        return f"<{self.model} fit of {self.nobs:,.0f} rows: {listed(terms)}>"

    @property
    def names(self) -> tuple[str, ...]:
        """The coefficients' names, intercept first."""
        return ("intercept",) * self._terms.intercept + self._terms.features

    @cached_property
    def coef(self) -> Array:
        """The coefficients, intercept first, in the data's own units; NaN if not identified."""
        return self._reported(np.concatenate([[self._intercept], self._theta[1:]]))

    @property
    def df_model(self) -> float:
        """Degrees of freedom used, intercept included; the effective number if penalised."""
        return (self._factored or self)._df

    @property
    def df_resid(self) -> float:
        """Residual degrees of freedom."""
        return self._count - self.df_model

    @property
    def rows(self) -> Index:
        """The position in the input of each row used, in the order of all per-row results."""
        return self._rows.positions.copy()

    @property
    @abstractmethod
    def fitted(self) -> Array:
        """The prediction for each row used."""

    @property
    @abstractmethod
    def residuals(self) -> Array:
        """y − fitted for each row used."""

    @property
    @abstractmethod
    def log_likelihood(self) -> float:
        """The log-likelihood at the estimate."""

    @property
    def aic(self) -> float:
        """−2·log-likelihood + 2·df_model."""
        return 2 * self.df_model - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        """−2·log-likelihood + log(number of observations)·df_model."""
        return math.log(self._count) * self.df_model - 2 * self.log_likelihood

    @cached_property
    def se(self) -> Array:
        """Standard errors. For a penalised fit they measure spread from sample to sample, not bias."""
        return self._reported(np.sqrt(self._covariance.variances(self._coordinates.T)))

    @cached_property
    def covariance(self) -> Array:
        """The coefficients' covariance matrix."""
        T = self._reported(self._coordinates)
        return frozen(T @ self._covariance.M @ T.T)

    @cached_property
    def statistics(self) -> Array:
        """coef / se: t statistics, or z statistics for logistic and Huber fits."""
        with np.errstate(divide="ignore", invalid="ignore"):
            self._require_unbiased()
            return frozen(self.coef / self.se)

    @property
    def t_values(self) -> Array:
        """Another name for `statistics`."""
        return self.statistics

    z_values = t_values

    @cached_property
    def p_values(self) -> Array:
        """Two-sided p-values for each coefficient being zero."""
        return frozen(two_sided(self.statistics, self._test_df))

    def conf_int(self, level: float = 0.95) -> Array:
        """Confidence intervals: a row of lower and upper limit for each coefficient."""
        self._require_unbiased()
        return interval(self.coef, self.se, self._test_df, level)

    def wald_test(self, hypothesis: Any, value: Any = 0.0) -> Hypothesis:
        """The χ² test of linear constraints, under the fit's covariance.

        `hypothesis` is a name, a formula's term, a list of those (all are zero), equations such as
        "a = 2 * b, c = 1", or a matrix C for C·coef = value.
        """
        statistic, count, reason = _wald.statistic(self, hypothesis, value)
        return Hypothesis("Wald", reason=reason) if reason else Hypothesis.chi2("Wald", statistic, count)

    def f_test(self, hypothesis: Any, value: Any = 0.0) -> Hypothesis:
        """`wald_test` in its F form, which is exact for classical least squares."""
        statistic, count, reason = _wald.statistic(self, hypothesis, value)
        if reason:
            return Hypothesis("F", reason=reason)
        return Hypothesis.f("F", statistic / count, count, self._test_df)

    @cached_property
    def standardized_coef(self) -> Array:
        """Each feature's coefficient per standard deviation, in standard deviations of y or in log-odds."""
        sd = np.sqrt(self._root.squares(centred=True) / self._root.weight)
        with np.errstate(divide="ignore", invalid="ignore"):
            return frozen(self.coef[int(self._terms.intercept) :] * sd[1:-1] / self._response_unit(sd[-1]))

    @cached_property
    def vif(self) -> Array:
        """Each feature's variance inflation factor; infinite for a redundant one."""
        T, squares = self._basis.T, self._root.squares(centred=self._has_constant)
        factors = np.einsum("ij,ij->i", T, T) * squares[:-1]
        return frozen(np.where(self._basis.kept, factors, np.inf)[1:])

    @cached_property
    def condition_number(self) -> float:
        """Of the weighted design with its column of ones, unscaled. `vif` is free of units."""
        return math.inf if self._basis.aliases.size else float(np.linalg.cond(self._unshifted(self._basis.T)))

    def predict(self, X: Any) -> Array:
        """The expected y for new rows; NaN for a row with a missing value or an unknown category."""
        return self._mean(self._shifted(X) @ self._theta[1:] + self._theta[0])

    def conf_band(self, X: Any, level: float = 0.95) -> Array:
        """Confidence intervals for the expected y of new rows: a lower and upper limit for each."""
        centre, variance = self._predicted(X)
        return self._mean(interval(centre, np.sqrt(variance), self._test_df, level))

    def prediction_interval(self, X: Any, level: float = 0.95, weights: Any = None) -> Array:
        """Intervals for the y of single new rows, which only least squares gives."""
        self._require_unbiased()
        raise InferenceError(
            f"prediction intervals assume normal errors, which a {self.model} fit does not; "
            "conf_band gives intervals for the expected y"
        )

    def extrapolation(self, X: Any) -> Extrapolation:
        """Which new rows lie where the fit had no data, and why."""
        return self._territory.check(*self._terms.encode(X))

    def summary(self, level: float = 0.95) -> str:
        """The coefficients and the statistics that are valid for this fit, as a table."""
        from ._summary import summary

        return summary(self, level)

    def diagnose(self) -> Diagnosis:
        """Which assumptions fail, what that spoils and the remedy, gravest first."""
        from ._diagnose import diagnose

        return diagnose(self)

    def plot(self, *kinds: str) -> Figure:
        """A figure of "residuals", "qq", "influence", "path" or "calibration"; by default all that apply."""
        from ._plots import plot

        return plot(self, kinds)

    @property
    def _count(self) -> float:
        """The number of observations."""
        return self.nobs

    def _mean(self, linear: Array) -> Array:
        """The expected y for values of the linear predictor."""
        return linear

    def _response_unit(self, sd: float) -> float:
        """The unit of standardised coefficients, given y's standard deviation."""
        return sd

    @property
    def _rows(self) -> Data:
        if self._data is None:
            raise InferenceError("this needs the rows, which a fit from Moments does not have")
        self._data.require_unchanged()
        return self._data

    @cached_property
    def _factored(self) -> Fit | None:
        if self._factor is None:
            return None
        self._rows.require_unchanged()
        return self._factor()

    @property
    def _matrix_free(self) -> bool:
        """Whether this is a gradient solver's fit of data too large to factor."""
        return self._known_root is None and self._known_covariance is None and self._factor is None

    @cached_property
    def _root(self) -> Root:
        return (self._factored or self)._known_root or Root.of(self._rows)

    @cached_property
    def _basis(self) -> Basis:
        """The geometry of the design, with no penalty."""
        if self._data is not None:
            self._data.require_narrow("this statistic")
        return Basis.of(self._root)

    @cached_property
    def _has_constant(self) -> bool:
        """Whether the columns can express a constant, as a full set of dummies does."""
        if self._terms.intercept or self.alpha:
            return self._terms.intercept
        along = self._root.R[0, :-1] @ self._basis.T
        return bool(along @ along > 1 - 1e-10)

    @cached_property
    def _territory(self) -> Territory:
        data = self._rows
        return Territory.of(
            data, self._basis if data.n > len(data.origin) and not is_sparse(data.X) else None
        )

    @property
    def _covariance(self) -> Covariance:
        if (covariance := (self._factored or self)._known_covariance) is None:
            raise InferenceError(f"this {self.model} fit has no valid standard errors")
        return covariance

    @property
    def _test_df(self) -> float:
        self._require_unbiased()
        return self._covariance.df

    @property
    def _coordinates(self) -> Array:
        """Each coefficient as a combination of the covariance's coordinates."""
        return self._unshifted(self._covariance.T)

    def _unshifted(self, T: Array) -> Array:
        """Rows for the intercept at zero and the slopes, from rows for θ."""
        T = T.copy()
        T[0] -= self._origin @ T[1:]
        return T

    def _reported(self, values: Array) -> Array:
        """One entry for each coefficient, from one for each column of A."""
        if self._kept is not None and self.df_model < len(self._kept):
            values = np.where(self._kept, values.T, np.nan).T
        return frozen(values[int(not self._terms.intercept) :])

    def _require_unbiased(self) -> None:
        if self.alpha:
            raise InferenceError(
                f"a {self.model} fit has no valid tests or intervals, because the penalty biases its "
                "coefficients; for inference, fit without a penalty"
            )

    def _shifted(self, X: Any) -> Any:
        X, unknown = self._terms.encode(X)
        if unknown:
            what = listed(list(dict.fromkeys(unknown.values())))
            warn(NewCategoryWarning(f"{what}; the prediction is NaN for {len(unknown):,} of {len(X):,} rows"))
        Z = (
            X
            if is_sparse(X) and not self._origin.any()
            else (X.toarray() if is_sparse(X) else X) - self._origin
        )
        if self._kept is not None and not self._kept[1:].all():
            warn_undetermined(self._basis, self._root, Z)
        return Z

    def _predicted(self, X: Any) -> tuple[Array, Array]:
        """The linear predictor of new rows, and its variance."""
        self._require_unbiased()
        Z = self._shifted(X)
        return Z @ self._theta[1:] + self._theta[0], self._covariance.variances(
            project(self._covariance.T, Z)
        )
