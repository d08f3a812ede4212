"""The checks of a fit's assumptions.

A finding needs both a p-value under 1% and an effect large enough to matter, since on a million rows every
test rejects.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from . import _logistic, _ols, _residuals
from ._basis import redundant
from ._covariance import PINNED, Estimator
from ._data import MOST_COLUMNS, Data
from ._errors import ConvergenceError, SeparationError, listed
from ._findings import Diagnosis, Finding, for_huber, for_penalised
from ._fit import Fit
from ._huber import HuberFit
from ._hypotheses import adjust_p, p_text, two_sided
from ._logistic import LogisticFit
from ._ols import OLSFit
from ._root import Root, triangle
from ._types import Array, Index

_LEVEL = 0.01
# Squares of single features are tried up to this many.
_MOST_SQUARES = 50


def _about_rows(kind: str, data: Data, at: Index, problem: str) -> Finding:
    rows = data.positions[at].tolist()
    return Finding.of(
        kind, f"{problem}: {'row' if len(rows) == 1 else 'rows'} {listed(rows)}, counting from 0.", rows
    )


def companion(fit: Fit) -> OLSFit | LogisticFit | None:
    """The fit whose residuals are tested: least squares in place of a biased or robust one, if it can be."""
    data = fit._rows
    if isinstance(fit, OLSFit) or (isinstance(fit, LogisticFit) and not fit._matrix_free):
        return fit
    if fit._matrix_free or len(data.origin) >= min(data.n - 2, MOST_COLUMNS):
        return None
    return _ols.solve(fit._root, data)


def _squares(fit: Fit) -> tuple[list[str], Array]:
    """The names and centred squares of the features that take more than two values."""
    data, names, columns = fit._rows, [], [np.empty((len(fit.fitted), 0))]
    for j, name in enumerate(data.terms.features[:_MOST_SQUARES]):
        x = data.column(j)
        if ((x > x.min()) & (x < x.max())).any():
            names.append(name)
            columns.append(((x - x.mean() * fit._has_constant) / x.std())[:, None] ** 2)
    return names, np.hstack(columns)


def _wider(fit: OLSFit | LogisticFit, columns: Array) -> tuple[Fit, float]:
    """The model with these columns too, and the share of the unexplained that they explain."""
    if isinstance(fit, OLSFit):
        # Robust errors keep unequal spread from passing for a curve.
        robust = fit._estimator if fit._estimator.kind in ("cluster", "HAC") else Estimator("HC3")
        wider = _residuals.augmented(fit, columns, robust)
        return wider, 1 - wider.rss / fit.rss
    data = _residuals.widened(fit._rows, columns, fit._rows.y)
    logistic = _logistic.solve(data, 0.0, True, fit._estimator)
    return logistic, 1 - logistic.deviance / fit.deviance


def _form(fit: OLSFit | LogisticFit) -> Iterator[Finding]:
    """Tests powers of the linear predictor and each feature's square, at half the level each."""
    names, squares = _squares(fit)
    linear = fit.fitted if isinstance(fit, OLSFit) else fit._eta
    evidence, curved = [], []
    for name, columns in (("RESET", _residuals.powers(fit, linear, 3)), ("squared features", squares)):
        if not columns.size or fit.nobs - fit.df_model < columns.shape[1] + 3:
            continue
        try:
            wider, share = _wider(fit, columns)
        except (SeparationError, ConvergenceError):
            continue
        test = _residuals.added_test(name, wider, columns.shape[1])
        if test.p_value < _LEVEL / 2 and share > 0.002:
            evidence.append(f"{name}, {p_text(test.p_value)}")
            if columns is squares:
                curved = [names[j] for j in np.flatnonzero(adjust_p(wider.p_values[-len(names) :]) < _LEVEL)]
    if evidence:
        where = f" in {listed(curved)}" if curved else ""
        yield Finding.of(
            "form", f"The relation is not linear{where}: the residuals curve ({'; '.join(evidence)})."
        )


def _dependence(errors: Array) -> Iterator[Finding]:
    errors = errors - errors.mean()
    rho = float(errors[1:] @ errors[:-1] / (errors @ errors))
    p = float(two_sided(np.array((rho + 1 / len(errors)) * np.sqrt(len(errors))), np.inf))
    if p < _LEVEL and abs(rho) > 0.05:
        yield Finding.of(
            "dependence",
            f"Neighbouring rows' errors are not independent (autocorrelation {rho:.2f}, {p_text(p)}).",
        )


def _spread(fit: OLSFit) -> Iterator[Finding]:
    """Tests the features, and the fitted value with its square, at half the level each."""
    shapes = np.column_stack([fit.fitted, _residuals.powers(fit, fit.fitted, 2)])
    for name, X in (("Breusch–Pagan", fit._rows.X), ("White", shapes)):
        test, unevenness = _residuals.spread_test(name, fit, X)
        if test.p_value < _LEVEL / 2 and unevenness > 0.1:
            finding = Finding.of(
                "spread", f"The errors' variance is not constant ({name}, {p_text(test.p_value)})."
            )
            if fit._estimator.kind != "classical":
                spoils = "The robust standard errors allow for this, but prediction intervals do not."
                finding = replace(
                    finding, spoils=spoils, remedy="Give weights, or fit the log of the response."
                )
            yield finding
            return


def _normality(fit: OLSFit) -> Iterator[Finding]:
    test = fit.jarque_bera()
    skewness, excess = _residuals.shape(fit)
    if test.p_value < _LEVEL and (abs(skewness) > 0.5 or abs(excess) > 1):
        yield Finding.of(
            "normality",
            f"The errors are not normal (skewness {skewness:,.1f}, excess kurtosis {excess:,.1f}; "
            f"Jarque–Bera, {p_text(test.p_value)}).",
        )


def _outliers(fit: OLSFit) -> Index:
    """The rows whose studentised residuals pass Bonferroni's limit, worst first."""
    sizes = np.nan_to_num(np.abs(fit.studentized_residuals))
    suspects = np.flatnonzero(sizes > 3)
    found = suspects[two_sided(sizes[suspects], fit.df_resid - 1) * fit.nobs < _LEVEL]
    return found[np.argsort(-sizes[found])]


def _least_squares(fit: OLSFit) -> Iterator[Finding]:
    data, outliers = fit._rows, _outliers(fit)
    set_aside = 0 < len(outliers) <= 3
    if len(outliers):
        worst = abs(fit.studentized_residuals[outliers[0]])
        problem = f"Some responses are outliers, up to {worst:,.1f} standard deviations from the fit"
        problem += ", and are left out of the other checks" * set_aside
        yield _about_rows("outliers", data, outliers, problem)
    if set_aside:
        # A stray row or two would trip every other test.
        rest, codes = np.delete(np.arange(data.n), outliers), fit._estimator.codes
        estimator = replace(fit._estimator, codes=None if codes is None else codes[rest])
        data = data.take(rest)
        fit = _ols.solve(Root.of(data), data, estimator)
    if fit.rss:
        yield from _form(fit)
        if fit._estimator.kind not in ("cluster", "HAC"):
            yield from _dependence(fit._whitened)
        yield from _spread(fit)
        yield from _normality(fit)


def _influence(fit: OLSFit | LogisticFit, explained: Sequence[int]) -> Iterator[Finding]:
    pinned = fit.leverage > 1 - PINNED
    heavy = (fit.cooks_distance > 1) & (~np.isin(fit.rows, explained) | (fit.leverage > 0.5))
    if len(at := np.flatnonzero(pinned | heavy)):
        measure = (
            "leverage 1" if pinned.any() else f"Cook's distance up to {fit.cooks_distance[at].max():.3g}"
        )
        yield _about_rows(
            "influence", fit._rows, at, f"Single influential rows decide part of the fit ({measure})"
        )


def _inflation(fit: Fit) -> dict[str, float]:
    """Each term's VIF; for a term of several columns, Fox and Monette's generalised VIF per column.

    That does not depend on the coding, whereas a rare first category inflates the VIF of every dummy.
    """
    at = {name: j for j, name in enumerate(fit._terms.features, 1) if fit._basis.kept[j]}
    if not fit._terms.spans or not fit._terms.intercept:
        spans = fit._terms.spans.values()
        single = {name for names in spans if len(names) == 1 for name in names} if spans else at
        return {name: float(fit.vif[j - 1]) for name, j in at.items() if name in single}
    factors = {}
    for term, names in fit._terms.spans.items():
        if columns := [at[name] for name in names if name in at]:
            parts = (fit._basis.T[columns].T, fit._root.R[1:, columns])
            logs = sum(np.log(np.abs(triangle(part).diagonal())).mean() for part in parts)
            factors[term] = float(np.exp(2 * logs))
    return factors


def _design(fit: Fit) -> Iterator[Finding]:
    data, features = fit._rows, len(fit._terms.features)
    if not fit.alpha:
        features = int(fit.df_model) - fit._has_constant
        if names := redundant(fit._basis.kept, fit._terms):
            yield Finding.of("collinearity", f"The other columns determine {listed(names)} exactly.")
        if high := {name: factor for name, factor in _inflation(fit).items() if factor > 10}:
            factors = listed([f"{name} {factor:,.0f}" for name, factor in high.items()])
            yield Finding.of(
                "collinearity", f"Some features nearly repeat others (variance inflation: {factors})."
            )
        if (clusters := fit._covariance.clusters) and clusters < 30:
            yield Finding.of("clusters", f"There are only {clusters} clusters, where about 30 are needed.")
    count, what = float(data.n), "rows"
    if isinstance(fit, LogisticFit):
        count, what = float(min(data.w @ data.y, data.w @ (1 - data.y))), "rows of the rarer outcome"
    if count < 10 * features:
        have = f"{count:,.0f} for {features:,}"
        yield Finding.of("size", f"There are fewer than ten {what} for each feature ({have}).")


def diagnose(fit: Fit) -> Diagnosis:
    """Run every check that applies to this fit."""
    findings, tested, note = list(_design(fit)), companion(fit), ""
    if tested is None or tested.nobs - tested.df_model < 3:
        note = "The residuals were not tested: the model has too many columns for that."
    elif isinstance(tested, LogisticFit):
        findings += [*_form(tested), *_influence(tested, ())]
        if tested._estimator.kind not in ("cluster", "HAC"):
            findings += _dependence(tested.pearson_residuals)
    elif tested.rss == 0:
        note = "The fit is exact, so there are no errors to test."
    else:
        findings += _least_squares(tested)
        findings += _influence(tested, [row for finding in findings for row in finding.rows])
    if isinstance(fit, HuberFit):
        findings = [
            for_huber(finding) for finding in findings if finding.kind not in ("outliers", "normality")
        ]
    elif fit.alpha:
        findings = [for_penalised(finding) for finding in findings if finding.kind != "normality"]
    return Diagnosis.of(findings, note)
