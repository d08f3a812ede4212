"""The lasso and the elastic net.

Both minimise Σ wᵢ(yᵢ − ŷᵢ)²/(2·Σw) + alpha·Σ(l1_ratio·|bⱼ| + (1 − l1_ratio)·bⱼ²/2), where bⱼ = βⱼ·scaleⱼ.
"""

from __future__ import annotations

from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from . import _unfactored, _working_sets
from ._active_set import ActiveSet
from ._data import Data
from ._input import require_aligned, require_penalties, require_penalty
from ._linear import from_root
from ._penalised import Path, PenalisedFit
from ._ridge import ridge_coefficients
from ._root import Root
from ._spectrum import svd
from ._types import Array
from ._validation import fold_rows


def _require_ratio(l1_ratio: float) -> None:
    if not (isinstance(l1_ratio, Real) and 0 <= l1_ratio <= 1):
        raise ValueError(f"l1_ratio must be one number from 0 (ridge) to 1 (the lasso), not {l1_ratio}")


def _name(l1_ratio: float) -> str:
    return "lasso" if l1_ratio == 1 else "elastic net"


def _grid(root: Root, alphas: Any, l1_ratio: float, standardize: bool) -> Array:
    """The given penalties, or 100 over three decades down from the least that zeroes every coefficient."""
    _require_ratio(l1_ratio)
    if alphas is not None:
        return require_penalties(alphas)
    Z, y = root.standardised(root.scales(standardize))
    largest = np.abs(y @ Z).max(initial=0.0) / root.weight / max(l1_ratio, 1e-3) or 1.0
    return np.geomspace(largest, largest / 1000, 100)


def _thetas(root: Root, alphas: Array, l1_ratio: float, standardize: bool) -> Array:
    scales, penalties = root.scales(standardize), alphas * root.weight
    betas = ActiveSet(*root.standardised(scales)).path(penalties * l1_ratio, penalties * (1 - l1_ratio))
    return root.with_intercept(betas / scales[:, None])


def _path(root: Root, alphas: Any, l1_ratio: float, standardize: bool) -> Path:
    grid = _grid(root, alphas, l1_ratio, standardize)
    return Path.of(root, grid, _thetas(root, grid, l1_ratio, standardize))


def _fit(
    root: Root,
    data: Data | None,
    theta: Array,
    alpha: float,
    l1_ratio: float,
    standardize: bool,
    path: Path | None,
) -> PenalisedFit:
    # Degrees of freedom are those of ridge on the selected columns: for the lasso, their rank.
    selected = root.standardised(root.scales(standardize))[0][:, theta[1:] != 0]
    lengths = np.linalg.norm(selected, axis=0)
    if l1_ratio == 1:
        df = float(np.linalg.matrix_rank(selected / lengths, tol=1e-7)) if len(lengths) else 0.0
    else:
        values = svd(selected)[1] ** 2
        df = float(np.sum(values / (values + alpha * root.weight * (1 - l1_ratio))))
    return PenalisedFit(
        model=_name(l1_ratio),
        alpha=float(alpha),
        l1_ratio=l1_ratio,
        _df=df + root.terms.intercept,
        rss=float(root.rss(theta)),
        _path=path or partial(_path, root, None, l1_ratio, standardize),
        **from_root(root, data, theta),
    )


def solve(root: Root, data: Data | None, alpha: float, l1_ratio: float, standardize: bool) -> PenalisedFit:
    """The elastic-net fit of a root."""
    grid = _grid(root, None, l1_ratio, standardize)
    if require_penalty(alpha) == 0:
        return PenalisedFit.unpenalised(root, data)
    approach = grid[10::10]
    theta = _thetas(root, np.append(approach[approach > alpha], alpha), l1_ratio, standardize)[:, -1]
    return _fit(root, data, theta, alpha, l1_ratio, standardize, None)


def _factored(data: Data, alpha: float, l1_ratio: float, standardize: bool) -> PenalisedFit:
    return solve(Root.of(data), data, alpha, l1_ratio, standardize)


def elastic_net(
    X: Any,
    y: Any,
    alpha: float = 0.1,
    l1_ratio: float = 0.5,
    *,
    intercept: bool = True,
    weights: Any = None,
    standardize: bool = True,
) -> PenalisedFit:
    """A mix of the lasso's and ridge's penalties, for any number of features.

    With `standardize=False`, `alpha` and `l1_ratio` are those of scikit-learn's `ElasticNet`.
    """
    _require_ratio(l1_ratio)
    data = Data.of(X, y, weights, intercept)
    factor = partial(_factored, data, require_penalty(alpha), l1_ratio, standardize)
    if not alpha or not (_unfactored.required(data) or _unfactored.pays(data)):
        return factor()
    problem, l1, l2 = _unfactored.Problem.of(data, standardize), alpha * l1_ratio, alpha * (1 - l1_ratio)
    b = (
        _working_sets.elastic_net(problem, l1, l2)
        if l1
        else ridge_coefficients(problem, l2 * problem.units**2)
    )
    return factor() if b is None else problem.fit(_name(l1_ratio), alpha, l1_ratio, b, factor)


def lasso(
    X: Any,
    y: Any,
    alpha: float = 0.1,
    *,
    intercept: bool = True,
    weights: Any = None,
    standardize: bool = True,
) -> PenalisedFit:
    """`elastic_net` with only the penalty on absolute values, which sets weak coefficients to exactly 0."""
    return elastic_net(X, y, alpha, 1.0, intercept=intercept, weights=weights, standardize=standardize)


def lasso_path(
    X: Any,
    y: Any,
    alphas: Any = None,
    *,
    l1_ratio: float = 1.0,
    intercept: bool = True,
    weights: Any = None,
    standardize: bool = True,
) -> Path:
    """The coefficients of the lasso, or of an elastic net, at each penalty."""
    return _path(Root.of(Data.of(X, y, weights, intercept)), alphas, l1_ratio, standardize)


def lasso_cv(
    X: Any,
    y: Any,
    alphas: Any = None,
    *,
    l1_ratio: float = 1.0,
    folds: Any = 5,
    intercept: bool = True,
    weights: Any = None,
    standardize: bool = True,
) -> PenalisedFit:
    """The lasso, or an elastic net, at the penalty with the least cross-validated error.

    `folds` is a number of runs of consecutive rows, or a fold label for each row. Each fold is standardised
    by its own training rows.
    """
    require_aligned(X, y, folds)
    data = Data.of(X, y, weights, intercept)
    parts = [Root.of(data.take(rows)) for rows in fold_rows(data, folds)]
    root = Root.merged(parts)
    grid = _grid(root, alphas, l1_ratio, standardize)
    errors = np.zeros(len(grid))
    for held_out in parts:
        training = Root.merged([part for part in parts if part is not held_out])
        # Runs of rows count equally, as in scikit-learn. Labelled folds can differ widely in size.
        weight = root.weight if np.ndim(folds) else held_out.weight * len(parts)
        errors += held_out.rss(_thetas(training, grid, l1_ratio, standardize)) / weight
    thetas, best = _thetas(root, grid, l1_ratio, standardize), int(errors.argmin())
    return _fit(
        root, data, thetas[:, best], grid[best], l1_ratio, standardize, Path.of(root, grid, thetas, errors)
    )


def elastic_net_cv(
    X: Any, y: Any, alphas: Any = None, *, l1_ratio: float = 0.5, **options: Any
) -> PenalisedFit:
    """`lasso_cv`, with an even mix of the two penalties by default."""
    return lasso_cv(X, y, alphas, l1_ratio=l1_ratio, **options)


def elastic_net_path(X: Any, y: Any, alphas: Any = None, *, l1_ratio: float = 0.5, **options: Any) -> Path:
    """`lasso_path`, with an even mix of the two penalties by default."""
    return lasso_path(X, y, alphas, l1_ratio=l1_ratio, **options)
