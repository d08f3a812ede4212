"""Standardised features as an operator, for the solvers that do not factor the rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ._data import Data
from ._input import is_sparse
from ._types import Array, Index


def _sparse_spread(data: Data, w: Array) -> tuple[Any, Array, Array]:
    X = data.X
    X.sum_duplicates()
    p, shares = X.shape[1], np.repeat(w, np.diff(X.indptr))
    columns = X.indices.astype(np.intp)
    means = X.T @ w * data.terms.intercept
    zeros = np.where(np.bincount(columns, None, p) < data.n, 1 - np.bincount(columns, shares, p), 0.0)
    return X, means, np.bincount(columns, shares * (X.data - means[columns]) ** 2, p) + zeros * means**2


def _dense_spread(data: Data, w: Array) -> tuple[Any, Array, Array]:
    X = data.dense()
    means = w @ X * data.terms.intercept
    if data.weights is not None:
        return X, means, w @ (X - means) ** 2
    # The origin lies amid each column's values, so this difference loses no digits that matter.
    return X, means, np.einsum("ij,ij->j", X, X) / data.n - means**2


@dataclass(frozen=True, eq=False)
class Standardised:
    """Z = (X − means)·units, never formed, whose columns have a weighted mean square of 1 or 0.

    X and its means are measured from the data's origin.
    """

    X: Any
    means: Array
    units: Array

    @classmethod
    def of(cls, data: Data) -> Standardised:
        """Measure the columns."""
        spread = _sparse_spread if is_sparse(data.X) else _dense_spread
        with np.errstate(invalid="ignore", over="ignore"):
            X, means, variances = spread(data, data.w / data.w.sum())
        if not np.isfinite(variances).all():
            data.refuse_not_finite()
        rounding = 1e-13 * np.abs(means) + 1e-15 * np.abs(data.origin)
        return cls(X, means, 1 / np.sqrt(np.where(variances > rounding**2, variances, np.inf)))

    def take(self, columns: Index) -> Standardised:
        """Some of the columns."""
        X = self.X[:, columns]
        return Standardised(X.tocsc() if is_sparse(X) else X, self.means[columns], self.units[columns])

    def times(self, b: Array) -> Array:
        """Zb."""
        slopes = b * self.units
        product: Array = self.X @ slopes.astype(self.X.dtype, copy=False) - self.means @ slopes
        return product

    def transposed_times(self, v: Array) -> Array:
        """Zᵀv."""
        product: Array = (self.X.T @ v.astype(self.X.dtype, copy=False) - self.means * v.sum()) * self.units
        return product

    def formed(self, rows: Array, columns: Array | float, precision: type = np.float64) -> Array:
        """A dense Z, with each row and each column multiplied by its factor."""
        Z: Array = self.X.astype(precision)
        Z -= self.means.astype(precision)
        Z *= (self.units * columns * rows.max()).astype(precision)
        if rows.min() < rows.max():
            Z *= (rows / rows.max()).astype(precision)[:, None]
        return Z

    def rough(self) -> Standardised:
        """A dense Z in single precision, if its values fit, which halves the time of a product."""
        fits = np.abs(np.log10(self.units[self.units > 0])).max(initial=0) < 10
        return Standardised(self.X.astype(np.float32), self.means, self.units) if fits else self

    def penalty_units(self, standardize: bool) -> Array:
        """What turns a coefficient of Z into the one that is penalised."""
        return np.ones(len(self.units)) if standardize else np.where(self.units > 0, self.units, 1.0)

    def theta(self, level: float, b: Array) -> Array:
        """θ for the prediction level + Zb; for each column, if b has several."""
        slopes = (b.T * self.units).T
        return np.concatenate([[level - self.means @ slopes], slopes])
