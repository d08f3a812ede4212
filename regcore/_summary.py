"""A fit as a table of text."""

from __future__ import annotations

import math
import textwrap

import numpy as np

from ._fit import Fit
from ._huber import HuberFit
from ._linear import LinearFit
from ._logistic import LogisticFit
from ._ols import OLSFit
from ._penalised import PenalisedFit
from ._types import Array

_MOST_ROWS = 200


def _cells(values: Array, spec: str) -> list[str]:
    return ["NaN" if math.isnan(value) else format(value, spec) for value in values[:_MOST_ROWS].tolist()]


def _table(fit: Fit, level: float) -> list[str]:
    shown = np.arange(len(fit.coef))
    if len(shown) > _MOST_ROWS:
        shown = np.sort(np.argsort(-np.abs(fit.coef))[:_MOST_ROWS])
    columns = {"coef": _cells(fit.coef[shown], ".6g")}
    if not fit.alpha:
        low, high = fit.conf_int(level)[shown].T
        columns["se"] = _cells(fit.se[shown], ".4g")
        columns["z" if math.isinf(fit._covariance.df) else "t"] = _cells(fit.statistics[shown], ".2f")
        columns["p"] = [
            "<1e-15" if p < 1e-15 else "NaN" if math.isnan(p) else f"{p:.3g}" for p in fit.p_values[shown]
        ]
        columns[f"{100 * level:g}% from"], columns["to"] = _cells(low, ".5g"), _cells(high, ".5g")
    if isinstance(fit, LogisticFit):
        columns["odds ratio"] = _cells(fit.odds_ratios[shown], ".4g")
        if not fit.alpha:
            low, high = fit.odds_ratio_int(level)[shown].T
            columns[" from"], columns[" to"] = _cells(low, ".4g"), _cells(high, ".4g")
    elif fit._known_root is not None:
        cells = [""] * fit._terms.intercept + [
            f"{value:.3f}".replace("nan", "NaN") for value in fit.standardized_coef
        ]
        columns["standardised"] = [cells[j] for j in shown]
    # A category's name comes from the data, and must not carry line breaks or terminal controls.
    labels = ["", *(name if name.isprintable() else repr(name) for name in (fit.names[j] for j in shown))]
    lines = [label.ljust(max(map(len, labels))) for label in labels]
    for title, cells in columns.items():
        width = 2 + max(map(len, [title, *cells]))
        lines = [line + cell.rjust(width) for line, cell in zip(lines, [title, *cells], strict=True)]
    if len(shown) < len(fit.coef):
        lines.append(f"These are the {len(shown)} largest of {len(fit.coef):,} coefficients.")
    return [line.rstrip() for line in lines]


def _figures(fit: Fit) -> list[dict[str, float]]:
    """Lines of named statistics."""
    first: dict[str, float] = {}
    if isinstance(fit, HuberFit):
        return [
            {"robust scale": fit.scale, "share of rows downweighted": float(np.mean(fit.robust_weights < 1))}
        ]
    if isinstance(fit, LogisticFit):
        first = {"pseudo-R²": fit.pseudo_r2, "Brier score": fit.calibration().brier}
    elif isinstance(fit, LinearFit):
        first = {"R²": fit.r2, "adjusted R²": fit.adjusted_r2}
        if isinstance(fit, OLSFit | PenalisedFit):
            first["cross-validated R²"] = getattr(fit, "cv_r2", math.nan)
        first["residual sd"] = fit.sigma
    return [first, {"log-likelihood": fit.log_likelihood, "AIC": fit.aic, "BIC": fit.bic}]


def _notes(fit: Fit) -> list[str]:
    notes = []
    if np.isnan(fit.coef).any():
        notes.append(
            "A NaN coefficient belongs to a column that is constant or a combination of earlier ones."
        )
    if fit.alpha:
        notes.append("The penalty biases the coefficients, so tests and intervals would not be valid.")
    elif isinstance(fit, LinearFit) and fit.df_resid <= 0:
        notes.append(
            "There are no more rows than coefficients, so the fit is exact and says nothing of its errors."
        )
    elif isinstance(fit, LinearFit) and fit.rss == 0:
        notes.append("The fit is exact: the residuals are rounding error, and the standard errors are 0.")
    if isinstance(fit, LinearFit) and not fit._has_constant:
        notes.append("With no intercept, R² is measured about zero and is not comparable with the usual one.")
    return [textwrap.fill(note, 100) for note in notes]


def summary(fit: Fit, level: float) -> str:
    """A title, the coefficients, the statistics that are valid for this fit, and what to beware of."""
    title = f"{fit.model[0].upper()}{fit.model[1:]} fit of {fit._terms.response}: {fit.nobs:,.0f} rows"
    if not fit.alpha:
        title += f", {fit.df_resid:,.0f} residual degrees of freedom, standard errors {fit._covariance}"
    else:
        title += f", alpha {fit.alpha:.4g}"
        if not math.isnan(fit.df_model):
            title += f", {fit.df_model:.4g} effective degrees of freedom"
    lines = [title, "", *_table(fit, level), ""]
    for figures in _figures(fit):
        finite = {name: value for name, value in figures.items() if math.isfinite(value)}
        lines += [
            "   ".join(
                f"{name} {value:{',.1f' if abs(value) >= 1000 else '.4g'}}" for name, value in finite.items()
            )
        ] * bool(finite)
    if isinstance(fit, OLSFit | LogisticFit) and not fit.alpha and not fit.overall_test.reason:
        lines.append(f"Test that no feature matters: {str(fit.overall_test).partition(': ')[2]}")
    return "\n".join([*lines, *_notes(fit)])
