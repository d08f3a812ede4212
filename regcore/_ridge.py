"""Ridge regression: minimise Σ wᵢ(yᵢ − ŷᵢ)² + alpha·Σ(βⱼ·scaleⱼ)²."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from . import _conjugate, _refinement, _unfactored
from ._covariance import Covariance
from ._data import Data
from ._input import is_sparse, require_penalties, require_penalty
from ._linear import from_root
from ._penalised import Path, PenalisedFit
from ._root import Root
from ._spectrum import RowSpectrum, Spectrum
from ._types import Array


def _grid(spectrum: Spectrum, alphas: Any) -> Array:
    """The given penalties, or 50 that run from shrinking every axis away to hardly touching any."""
    if alphas is not None:
        return require_penalties(alphas)
    values = spectrum.values[np.isfinite(spectrum.values)]
    largest, least = (values.max(), values.min()) if len(values) else (1.0, 1.0)
    return np.geomspace(1e2 * largest, 1e-5 * max(least, 1e-8 * largest), 50)


def _path(root: Root, spectrum: Spectrum, alphas: Any = None) -> Path:
    grid = _grid(spectrum, alphas)
    return Path.of(root, grid, spectrum.thetas(grid))


def _fit(root: Root, data: Data | None, spectrum: Spectrum, alpha: float, path: Path | None) -> PenalisedFit:
    kept = spectrum.kept(np.array([alpha]))[:, 0]
    theta = spectrum.T @ (spectrum.effects * kept)
    rss, df_resid = float(root.rss(theta)), root.n - kept.sum()
    variance = rss / df_resid if df_resid > 0 else np.nan
    return PenalisedFit(
        model="ridge",
        alpha=alpha,
        _df=float(kept.sum()),
        rss=rss,
        _known_covariance=Covariance(spectrum.T, np.diag(variance * kept**2), df_resid),
        _path=path or partial(_path, root, spectrum),
        **from_root(root, data, theta),
    )


def solve(root: Root, data: Data | None, alpha: float, standardize: bool) -> PenalisedFit:
    """The ridge fit of a root."""
    if require_penalty(alpha) == 0:
        return PenalisedFit.unpenalised(root, data)
    return _fit(root, data, Spectrum.of(root, standardize), float(alpha), None)


def _factored(data: Data, alpha: float, standardize: bool) -> PenalisedFit:
    return solve(Root.of(data), data, alpha, standardize)


def ridge_coefficients(problem: _unfactored.Problem, l2: Array) -> Array | None:
    """b under this penalty on each b², or None if the rows must be factored."""
    return (_conjugate.ridge if is_sparse(problem.Z.X) else _refinement.ridge)(problem, l2)


def ridge(
    X: Any,
    y: Any,
    alpha: float = 1.0,
    *,
    intercept: bool = True,
    weights: Any = None,
    standardize: bool = True,
) -> PenalisedFit:
    """Ridge regression, for any number of features.

    The penalty applies to standardised features, never to the intercept, and coefficients come back in the
    data's units. With `standardize=False`, `alpha` is that of scikit-learn's `Ridge`.
    """
    data = Data.of(X, y, weights, intercept)
    factor = partial(_factored, data, require_penalty(alpha), standardize)
    if not alpha or not (_unfactored.required(data) or _unfactored.pays(data)):
        return factor()
    problem = _unfactored.Problem.of(data, standardize)
    b = ridge_coefficients(problem, problem.ridge_penalty(alpha))
    return factor() if b is None else problem.fit("ridge", alpha, 0.0, b, factor)


def ridge_path(
    X: Any,
    y: Any,
    alphas: Any = None,
    *,
    intercept: bool = True,
    weights: Any = None,
    standardize: bool = True,
) -> Path:
    """The coefficients of `ridge` at each penalty."""
    root = Root.of(Data.of(X, y, weights, intercept))
    return _path(root, Spectrum.of(root, standardize), alphas)


def _cv_by_rows(data: Data, alphas: Any, standardize: bool) -> PenalisedFit | None:
    """`ridge_cv` for more columns than rows, if the rows' conditioning allows the shortcut."""
    problem = _unfactored.Problem.of(data, standardize)
    Z = problem.Z.formed(np.sqrt(data.w), 1 / problem.units)
    if (spectrum := RowSpectrum.of_rows(data, Z)) is None:
        return None
    grid = _grid(spectrum, alphas)
    errors, b = spectrum.loo_errors(data, grid), (spectrum.thetas(grid).T @ Z / problem.units).T
    best, path = int(errors.argmin()), Path.of(data, grid, problem.Z.theta(problem.level, b), errors)
    factor = partial(_factored, data, grid[best], standardize)
    return problem.fit("ridge", grid[best], 0.0, b[:, best], factor, path)


def ridge_cv(
    X: Any,
    y: Any,
    alphas: Any = None,
    *,
    intercept: bool = True,
    weights: Any = None,
    standardize: bool = True,
) -> PenalisedFit:
    """`ridge` at the penalty with the least leave-one-out error, which is computed without refitting."""
    data = Data.of(X, y, weights, intercept)
    if data.n < 2:
        raise ValueError("leave-one-out needs at least 2 rows")
    wide = data.n < len(data.origin) and _unfactored.pays(data)
    if wide and (fit := _cv_by_rows(data, alphas, standardize)):
        return fit
    root = Root.of(data)
    spectrum = Spectrum.of(root, standardize)
    grid = _grid(spectrum, alphas)
    errors = spectrum.loo_errors(data, grid)
    path = Path.of(root, grid, spectrum.thetas(grid), errors)
    return _fit(root, data, spectrum, float(grid[errors.argmin()]), path)
