"""Diagnostic plots. Figures are made without pyplot, so they need no display and leave no global state."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtri

from ._diagnose import companion
from ._fit import Fit
from ._logistic import LogisticFit
from ._ols import OLSFit
from ._penalised import PenalisedFit
from ._types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_POINTS = 5000


def _scatter(axes: Axes, x: Array, y: Array) -> None:
    """Draw every point or, of very many, an even sample and the extremes."""
    shown = np.arange(0, len(x), 1 + len(x) // _MOST_POINTS)
    for values in (x, y):
        order = np.argsort(values)
        shown = np.union1d(shown, np.concatenate([order[:200], order[-200:]]))
    axes.scatter(x[shown], y[shown], s=24 if len(x) < 200 else 6, alpha=0.6, linewidths=0)


def _residuals(axes: Axes, fit: Fit) -> None:
    logistic = isinstance(fit, LogisticFit)
    errors = fit.residuals if logistic else fit._rows.whitened(fit.residuals)
    _scatter(axes, fit.fitted, errors)
    bins = np.array_split(np.argsort(fit.fitted), min(20, max(1, len(errors) // 8)))
    axes.plot([fit.fitted[rows].mean() for rows in bins], [errors[rows].mean() for rows in bins], color="C3")
    axes.axhline(0, color="grey", linewidth=1)
    weighted = fit._rows.weights is not None and not logistic
    axes.set(
        title="Residuals, with their local mean",
        xlabel="fitted",
        ylabel="weighted residual" if weighted else "residual",
    )


def _qq(axes: Axes, fit: Fit) -> None:
    errors = fit._standardised if isinstance(fit, OLSFit) else fit._rows.whitened(fit.residuals)
    errors = np.sort(errors[np.isfinite(errors)])
    if len(errors):
        _scatter(axes, ndtri((np.arange(len(errors)) + 0.5) / len(errors)), errors)
        low, high = np.quantile(errors, [0.25, 0.75])
        axes.axline((ndtri(0.25), low), (ndtri(0.75), high), color="grey", linewidth=1)
    axes.set(title="Normal Q–Q", xlabel="normal quantile", ylabel="residual quantile")


def _influence(axes: Axes, fit: Fit) -> None:
    tested = companion(fit)
    assert tested is not None
    logistic = isinstance(tested, LogisticFit)
    errors = tested.pearson_residuals if isinstance(tested, LogisticFit) else tested.studentized_residuals
    errors = np.nan_to_num(errors, posinf=1e3, neginf=-1e3)
    _scatter(axes, tested.leverage, errors)
    for at in np.argsort(-np.nan_to_num(tested.cooks_distance, nan=np.inf))[:3]:
        axes.annotate(
            str(tested.rows[at]), (tested.leverage[at], errors[at]), (3, 3), textcoords="offset points"
        )
    axes.axhline(0, color="grey", linewidth=1)
    title = "Influence" if tested is fit else "Influence on least squares"
    axes.set(
        title=f"{title}, top rows numbered",
        xlabel="leverage",
        ylabel=f"{'Pearson' if logistic else 'studentised'} residual",
    )


def _path(axes: Axes, fit: Fit) -> None:
    assert isinstance(fit, PenalisedFit)
    path = fit.path
    sd = np.sqrt(fit._root.squares(centred=True)[1:-1] / fit._root.weight)
    effects = path.coef[:, int(fit._terms.intercept) :] * sd
    for rank, j in enumerate(np.argsort(-np.abs(effects).max(axis=0))[:100]):
        label = fit._terms.features[j].replace("$", r"\$") if rank < 8 else None
        axes.plot(
            path.alphas,
            effects[:, j],
            label=label,
            color=None if label else "lightgrey",
            zorder=2 + bool(label),
        )
    axes.axvline(fit.alpha, color="grey", linestyle="--", label="alpha of this fit")
    axes.legend(fontsize="small")
    axes.set(title="Penalty path", xscale="log", xlabel="alpha", ylabel="effect of one standard deviation")


def _calibration(axes: Axes, fit: Fit) -> None:
    assert isinstance(fit, LogisticFit)
    table = fit.calibration()
    reach = 1.96 * np.sqrt(table.predicted * (1 - table.predicted) / table.count)
    axes.fill_between(
        table.predicted,
        table.predicted - reach,
        table.predicted + reach,
        color="0.9",
        label="95% if calibrated",
    )
    axes.plot(table.predicted, table.observed, "o-")
    axes.legend(fontsize="small")
    axes.set(title="Calibration", xlabel="predicted probability", ylabel="observed rate")


def plot(fit: Fit, kinds: Sequence[str]) -> Figure:
    """One panel for each kind, or for all that apply."""
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ImportError("plots need matplotlib: pip install matplotlib") from error

    panels: dict[str, Callable[[Axes, Fit], None]] = {}
    if fit._data is not None:
        panels["residuals"] = _residuals
        panels.update({"calibration": _calibration} if isinstance(fit, LogisticFit) else {"qq": _qq})
        if companion(fit) is not None:
            panels["influence"] = _influence
    if isinstance(fit, PenalisedFit) and not fit._matrix_free and fit.alpha:
        panels["path"] = _path
    kinds = kinds or list(panels)
    if not kinds or set(kinds) - set(panels):
        raise ValueError(
            f"the plots of this {fit.model} fit are: {', '.join(panels) or 'none, as it has no rows'}"
        )
    across = 2 if len(kinds) == 4 else len(kinds)
    down = len(kinds) // across
    figure = Figure(figsize=(5 * across, 4 * down), layout="constrained")
    for kind, axes in zip(kinds, figure.subplots(down, across, squeeze=False).flat, strict=True):
        panels[kind](axes, fit)
    return figure
