"""All that there is to say of a fit, as text or as plain values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from ._fit import Fit
from ._hypotheses import Hypothesis, adjust_p
from ._input import require_level
from ._logistic import LogisticFit
from ._ols import OLSFit
from ._summary import coefficients, figures, table, title


def _records(columns: dict[str, Any]) -> list[dict[str, Any]]:
    lists = (np.asarray(values).tolist() for values in columns.values())
    return [dict(zip(columns, row, strict=True)) for row in zip(*lists, strict=True)]


@dataclass(frozen=True, eq=False)
class Report:
    """A fit's summary, tests and diagnosis, with whatever else is asked for. Print it, or use `as_dict`.

    Attributes:
        fit: A fit that has its rows.
        level: The level of intervals.
        tests: Hypotheses for `fit.f_test`.
        adjust: A correction for the features' p-values.
        costs: Of a false positive and a false negative, for a logistic fit's best threshold.
        new: Rows to predict.
        new_weights: Their weights, which a weighted fit needs for prediction intervals.
    """

    fit: Fit
    level: float = 0.95
    tests: Sequence[str] = ()
    adjust: Literal["holm", "bh"] | None = None
    costs: tuple[float, float] | None = None
    new: Any = None
    new_weights: Any = None

    def __post_init__(self) -> None:
        require_level(self.level)
        if self.costs and not isinstance(self.fit, LogisticFit):
            raise ValueError("costs apply only to a logistic fit")

    def as_dict(self) -> dict[str, Any]:
        """Lists, dictionaries, text and numbers. A figure that is not defined is NaN."""
        fit = self.fit
        columns: dict[str, Any] = {"term": fit.names, **coefficients(fit, self.level), **self._per_feature}
        result: dict[str, Any] = {
            "model": fit.model,
            "response": fit._terms.response,
            "rows": fit.nobs,
            "alpha": fit.alpha,
            "df_model": fit.df_model,
            "cov": None if fit.alpha else str(fit._covariance),
            "coefficients": _records(columns),
            "statistics": {name: float(value) for name, value in (figures(fit) | self._measures).items()},
            "tests": {label: asdict(test) for label, test in self._tests.items()},
            "findings": [asdict(finding) for finding in fit.diagnose()],
        }
        if isinstance(fit, LogisticFit):
            result["calibration"] = _records(self._calibration)
            if self.costs:
                result["threshold"] = asdict(fit.best_threshold(*self.costs))
        if self.new is not None:
            result["predictions"] = _records(self._predictions)
        return result

    def __str__(self) -> str:
        fit, first = self.fit, int(self.fit._terms.intercept)
        parts = [fit.summary(self.level)]
        if self._per_feature and fit.names[first:]:
            parts.append(
                table(fit.names[first:], {name: values[first:] for name, values in self._per_feature.items()})
            )
        checks = [f"{title(name)}: {value:.4g}" for name, value in self._measures.items()]
        checks += [
            str(test) if label == test.name else f"Test of {label}: {test.result}"
            for label, test in self._tests.items()
        ]
        parts.append("\n".join(checks))
        if isinstance(fit, LogisticFit):
            bins = [f"bin {at + 1}" for at in range(len(self._calibration["rows"]))]
            parts.append("Calibration\n" + table(bins, self._calibration))
            if self.costs:
                best = fit.best_threshold(*self.costs)
                parts.append(
                    f"Predicting 1 from a probability of {best.value:.4g} costs least on these rows: "
                    f"{best.cost:.4g} a row, with {best.false_positives:,.0f} false 1s and "
                    f"{best.false_negatives:,.0f} false 0s.\nIf the probabilities are right, "
                    f"the best threshold for new rows is {best.calibrated:.4g}."
                )
        parts.append(f"Diagnosis\n{fit.diagnose()}")
        if self.new is not None:
            rows = [f"row {at}" for at in range(len(self._predictions["prediction"]))]
            parts.append("Predictions\n" + table(rows, self._predictions))
        return "\n\n".join(filter(None, parts))

    @cached_property
    def _per_feature(self) -> dict[str, Any]:
        """Columns with an entry for each coefficient, NaN for the intercept."""
        fit, first = self.fit, int(self.fit._terms.intercept)
        columns = {} if fit.alpha else {"vif": fit.vif}
        if self.adjust:
            columns["adjusted_p"] = adjust_p(fit.p_values[first:], self.adjust)
        return {name: np.append([math.nan] * first, values) for name, values in columns.items()}

    @cached_property
    def _measures(self) -> dict[str, float]:
        measures = {} if self.fit.alpha else {"condition_number": self.fit.condition_number}
        if isinstance(self.fit, OLSFit) and self.fit.rss:
            measures["durbin_watson"] = self.fit.durbin_watson
        return measures

    @cached_property
    def _tests(self) -> dict[str, Hypothesis]:
        fit, checks = self.fit, []
        if isinstance(fit, OLSFit) and fit.rss:
            checks = [fit.reset(), fit.breusch_pagan(), fit.jarque_bera()]
        elif isinstance(fit, LogisticFit):
            checks = [fit.calibration().test]
        ask = fit.wald_test if self.tests and math.isinf(fit._test_df) else fit.f_test
        return {test.name: test for test in checks} | {label: ask(label) for label in self.tests}

    @cached_property
    def _calibration(self) -> dict[str, Any]:
        assert isinstance(self.fit, LogisticFit)
        bins = self.fit.calibration()
        return {"rows": bins.count, "predicted": bins.predicted, "observed": bins.observed}

    @cached_property
    def _predictions(self) -> dict[str, Any]:
        fit, new = self.fit, self.new
        columns: dict[str, Any] = {"prediction": fit.predict(new)}
        if not fit.alpha:
            columns["mean_from"], columns["mean_to"] = fit.conf_band(new, self.level).T
        if isinstance(fit, OLSFit) and (fit._rows.weights is None or self.new_weights is not None):
            columns["row_from"], columns["row_to"] = fit.prediction_interval(
                new, self.level, self.new_weights
            ).T
        reasons = fit.extrapolation(new).reasons
        columns["extrapolation"] = [reasons.get(row) for row in range(len(columns["prediction"]))]
        return columns
