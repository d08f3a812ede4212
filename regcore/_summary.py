"""A fit as a table of text."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ._fit import Fit
from ._huber import HuberFit
from ._linear import LinearFit
from ._logistic import LogisticFit
from ._ols import OLSFit
from ._penalised import Path, PenalisedFit
from ._types import Array

_MOST_ROWS = 200
_FORMATS = {"coef": ".6g", "prediction": ".6g", "t": ".2f", "z": ".2f", "standardized": ".3f", "rows": ",.0f"}
_TITLES = {
    "r2": "R²",
    "adjusted_r2": "adjusted R²",
    "cv_r2": "cross-validated R²",
    "pseudo_r2": "pseudo-R²",
    "sigma": "residual sd",
    "brier": "Brier score",
    "log_likelihood": "log-likelihood",
    "aic": "AIC",
    "bic": "BIC",
    "vif": "VIF",
    "durbin_watson": "Durbin–Watson",
    "condition_number": "Condition number",
    "standardized": "standardised",
}


def title(key: str) -> str:
    """What a figure is called in text."""
    return _TITLES.get(key, key.replace("_", " "))


def _cell(key: str, value: Any) -> str:
    if value is None or isinstance(value, str):
        # A category comes from the data, and must not carry line breaks or terminal controls.
        return "" if value is None else value if value.isprintable() else repr(value)
    if key in ("p", "adjusted_p") and not math.isnan(value):
        return "<1e-15" if value < 1e-15 else f"{value:.3g}"
    if key in ("t", "z") and abs(value) >= 1e6:
        return f"{value:.3g}"
    return "NaN" if math.isnan(value) else format(value, _FORMATS.get(key, ".5g"))


def table(labels: Sequence[str], columns: Mapping[str, Any]) -> str:
    """Aligned columns under their titles. A list is a column of text."""
    lines = ["", *(_cell("", label) for label in labels)]
    width = max(map(len, lines))
    lines = [line.ljust(width) for line in lines]
    for key, values in columns.items():
        cells = [title(key), *(_cell(key, value) for value in values)]
        width = 0 if isinstance(values, list) else max(map(len, cells))
        lines = [f"{line}  {cell:>{width}}" for line, cell in zip(lines, cells, strict=True)]
    return "\n".join(line.rstrip() for line in lines)


def coefficients(fit: Fit, level: float) -> dict[str, Array]:
    """The columns that are valid for this fit, each with an entry for every coefficient."""
    columns = {"coef": fit.coef}
    if not fit.alpha:
        columns |= {"se": fit.se, "z" if math.isinf(fit._test_df) else "t": fit.statistics, "p": fit.p_values}
        columns["from"], columns["to"] = fit.conf_int(level).T
    if isinstance(fit, LogisticFit):
        columns["odds_ratio"] = fit.odds_ratios
        if not fit.alpha:
            columns["odds_from"], columns["odds_to"] = fit.odds_ratio_int(level).T
    elif not fit._matrix_free:
        columns["standardized"] = np.append([np.nan] * fit._terms.intercept, fit.standardized_coef)
    return columns


def figures(fit: Fit) -> dict[str, float]:
    """The statistics that describe the whole fit."""
    if isinstance(fit, HuberFit):
        return {"robust_scale": fit.scale, "share_downweighted": float(np.mean(fit.robust_weights < 1))}
    names = ("r2", "adjusted_r2", "cv_r2", "pseudo_r2", "sigma", "log_likelihood", "aic", "bic")
    found = {name: getattr(fit, name) for name in names if hasattr(fit, name)}
    return {"brier": fit.calibration().brier} | found if isinstance(fit, LogisticFit) else found


def _notes(fit: Fit) -> list[str]:
    notes = []
    if np.isnan(fit.coef).any():
        notes.append(
            "A NaN coefficient belongs to a column that is constant or a combination of earlier ones."
        )
    if fit.alpha:
        notes.append("The penalty biases the coefficients, so tests and intervals would not be valid.")
        path = fit._path if isinstance(fit, PenalisedFit) else None
        if isinstance(path, Path) and len(path.alphas) > 1 and fit.alpha == path.alphas[-1]:
            notes.append("The least penalty tried did best, so these data may need none.")
    elif isinstance(fit, LinearFit) and fit.df_resid <= 0:
        notes.append("With no more rows than coefficients, the fit is exact and says nothing of its errors.")
    elif isinstance(fit, LinearFit) and fit.rss == 0:
        notes.append("The fit is exact: the residuals are rounding error, and the standard errors are 0.")
    if isinstance(fit, HuberFit) and fit.scale < 1e-6 * fit.sigma:
        notes.append("Most rows lie on the fit almost exactly, so its scale and standard errors are near 0.")
    if isinstance(fit, LinearFit) and not fit._has_constant:
        notes.append("With no intercept, R² is measured about zero and is not comparable with the usual one.")
    return [textwrap.fill(note, 100) for note in notes]


def _heading(fit: Fit, level: float) -> str:
    heading = f"{fit.model[0].upper()}{fit.model[1:]} fit of {fit._terms.response}: {fit.nobs:,.0f} rows"
    if not fit.alpha:
        errors = f"Standard errors: {fit._covariance}. Intervals: {100 * level:g}%."
        return f"{heading}, {fit.df_resid:,.0f} residual degrees of freedom\n{errors}"
    df = "" if math.isnan(fit.df_model) else f", {fit.df_model:.4g} effective degrees of freedom"
    return f"{heading}, alpha {fit.alpha:.4g}{df}"


def summary(fit: Fit, level: float) -> str:
    """A heading, the coefficients, the statistics that are valid for this fit, and what to beware of."""
    shown = np.sort(np.argsort(-np.abs(fit.coef))[:_MOST_ROWS])
    columns: dict[str, Any] = {key: values[shown] for key, values in coefficients(fit, level).items()}
    if "standardized" in columns and fit._terms.intercept and shown[0] == 0:
        columns["standardized"] = (None, *columns["standardized"][1:])
    names = fit.names
    lines = [_heading(fit, level), "", table([names[j] for j in shown], columns)]
    if len(shown) < len(names):
        lines.append(f"These are the {len(shown)} largest of {len(names):,} coefficients.")
    cells = [
        f"{title(key)} {value:{',.1f' if abs(value) >= 1000 else '.4g'}}"
        for key, value in figures(fit).items()
        if math.isfinite(value)
    ]
    lines += ["", *("   ".join(cells[at : at + 4]) for at in range(0, len(cells), 4))]
    if isinstance(fit, OLSFit | LogisticFit) and not fit.alpha and not fit.overall_test.reason:
        lines.append(f"Test that no feature matters: {fit.overall_test.result}")
    return "\n".join([*lines, *_notes(fit)])
