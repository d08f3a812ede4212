"""Judging models: on rows they have not seen, and against a model they contain."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from ._data import Data
from ._fit import Fit
from ._hypotheses import Hypothesis
from ._input import Encoded, Terms, label_codes, require_aligned
from ._ols import OLSFit
from ._types import Array, Index, frozen


def fold_rows(data: Data, folds: Any) -> list[slice | Index]:
    """The rows of each fold, from a number of consecutive runs or a label for each row."""
    if np.ndim(folds) == 0:
        if not (isinstance(folds, Real) and folds % 1 == 0 and 2 <= float(folds) <= data.n):
            raise ValueError(
                f"folds must be a whole number from 2 to the number of rows, {data.n}, not {folds}"
            )
        count = int(float(folds))
        size, longer = divmod(data.n, count)
        bounds = [fold * size + min(fold, longer) for fold in range(count + 1)]
        return [slice(start, stop) for start, stop in itertools.pairwise(bounds)]
    codes = label_codes(folds, "folds", data.given, data.kept)
    if not codes.any():
        raise ValueError("folds must hold at least 2 different labels")
    return list(np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1]))


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """Each row's prediction from the other folds, their mean squared error, and the R² of that."""

    predictions: Array
    mse: float
    r2: float


def cross_validate(
    model: Callable[..., Fit], X: Any, y: Any, folds: Any = 5, *, weights: Any = None, **options: Any
) -> CrossValidation:
    """Cross-validate any model, such as `regcore.huber`, called with these options.

    `folds` is a number of runs of consecutive rows, or a fold label for each row.
    """
    if getattr(model, "__module__", None) == f"{__package__}.formula":
        raise ValueError(f"write regcore.formula.cross_validate(regcore.{model.__name__}, formula, table)")
    if "groups" in options:
        raise ValueError("groups do not change predictions; to hold whole groups out, pass them as folds")
    require_aligned(X, y, folds)
    data = Data.of(X, y, weights, options.get("intercept", True))
    predictions, terms = (
        np.empty(data.n),
        Terms(data.terms.features, data.terms.intercept, data.terms.response),
    )
    for held_out in fold_rows(data, folds):
        rest = data.take(np.delete(np.arange(data.n), held_out))
        fit = model(Encoded(rest.X, terms, rest.positions), rest.y, weights=rest.weights, **options)
        predictions[held_out] = fit.predict(data.X[held_out])
    y = data.y - data.y[0]
    mse = float(np.average((data.y - predictions) ** 2, weights=data.weights))
    variance = float(np.average((y - np.average(y, weights=data.weights)) ** 2, weights=data.weights))
    return CrossValidation(frozen(predictions), mse, 1 - mse / variance if variance else np.nan)


def _extra_df(smaller: Fit, larger: Fit) -> float:
    """The number of constraints that turn one fit into the other, if a likelihood can compare them."""
    for fit in (smaller, larger):
        fit._require_unbiased()
        if fit._covariance.kind != "classical":
            raise ValueError("this test assumes classical errors; use the larger fit's f_test or wald_test")
    if type(smaller) is not type(larger):
        raise ValueError(f"a {smaller.model} fit cannot be compared with a {larger.model} fit")
    inner, outer = smaller._rows, larger._rows
    if not (np.array_equal(inner.y, outer.y) and np.array_equal(inner.w, outer.w)):
        raise ValueError("the two fits must have the same rows, response and weights")
    # A generic mix of the smaller model's columns lies in the larger's span only if each of them does.
    T, outer_T = smaller._basis.T, larger._basis.T
    mix = inner.times(T @ np.cos(np.arange(T.shape[1])))
    rest = mix - outer.times(outer_T @ (outer.transposed_times(outer.weighted(mix)) @ outer_T))
    if larger.df_model <= smaller.df_model or outer.weighted(rest) @ rest > 1e-9:
        raise ValueError("the second fit must contain the first and add to it; compare other models by aic")
    return larger.df_model - smaller.df_model


def lr_test(smaller: Fit, larger: Fit) -> Hypothesis:
    """The likelihood-ratio test of a least-squares or logistic fit against one that contains it."""
    df = _extra_df(smaller, larger)
    if np.isinf(smaller.log_likelihood):
        return Hypothesis("Likelihood ratio", reason="both fits are exact")
    return Hypothesis.chi2("Likelihood ratio", 2 * (larger.log_likelihood - smaller.log_likelihood), df)


def f_test(smaller: OLSFit, larger: OLSFit) -> Hypothesis:
    """The exact F test of a least-squares fit against one that contains it."""
    if not isinstance(larger, OLSFit):
        raise ValueError(
            f"f_test compares least-squares fits, not {larger.model} fits; use lr_test or wald_test"
        )
    df = _extra_df(smaller, larger)
    if larger.rss == 0:
        return Hypothesis("F", reason="the larger fit leaves no residual variation")
    return Hypothesis.f("F", (smaller.rss - larger.rss) / df / larger.sigma**2, df, larger.df_resid)
