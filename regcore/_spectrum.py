"""Ridge regression at any number of penalties, from one singular value decomposition."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ._basis import projections
from ._data import Data
from ._errors import ConvergenceError
from ._root import GRAM_LIMIT, Root
from ._types import Array

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

# A share of a row this small outside the columns' span is rounding error.
_SPANNED = 1e-9
# The usual SVD loses a digit for each factor of ten between the lengths of the columns.
_UNLIKE = 1e4


def _graded(Z: Array) -> bool:
    """Whether the columns' lengths are too unlike for the usual SVD."""
    squares = np.vecdot(Z.T, Z.T)
    return bool(squares.max(initial=0.0) > _UNLIKE**2 * squares.min(initial=np.inf, where=squares > 0))


def _jacobi_svd(Z: Array) -> tuple[Array, Array, Array]:
    """A slower thin SVD, whose accuracy does not depend on the scales of the columns."""
    from scipy.linalg.lapack import dgejsv

    tall = len(Z) >= Z.shape[1]
    s, U, V, work, _, failed = dgejsv(Z if tall else Z.T, joba=2)  # 2: rows and columns may be badly scaled
    if failed:
        raise ConvergenceError("the columns' scales are too unlike for ridge; standardise them")
    s = s * (work[0] / work[1])
    return (U, s, V.T) if tall else (V, s, U.T)


def svd(Z: Array) -> tuple[Array, Array, Array]:
    """The thin SVD, from the smaller of ZᵀZ and ZZᵀ where conditioning allows that several-fold saving."""
    if min(Z.shape) > 30:
        short = Z if len(Z) <= Z.shape[1] else Z.T
        values, vectors = np.linalg.eigh(short @ short.T)
        if values[0] * GRAM_LIMIT > values[-1]:
            s = np.sqrt(values)
            other = (vectors / s).T @ short
            return (vectors, s, other) if short is Z else (other.T, s, vectors.T)
    if _graded(Z):
        return _jacobi_svd(Z)
    U, s, Vt = np.linalg.svd(Z, full_matrices=False)
    return U, s, Vt


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The principal axes of the scaled features.

    With Z = U·diag(s)·Vᵀ, a penalty α keeps the share s²/(s² + α) of y's component along each column of U.
    The intercept is one more axis, of infinite s, so it is never shrunk.

    Attributes:
        T: Maps A to the orthonormal axes, as in `Basis`.
        values: s² for each axis.
        effects: y's component along each axis.
    """

    T: Array
    values: Array
    effects: Array

    @classmethod
    def of(cls, root: Root, standardize: bool) -> Spectrum:
        """Decompose a root."""
        scales = root.scales(standardize)
        Z, y = root.standardised(scales)
        U, s, Vt = svd(Z)
        real = s > np.abs(Vt) @ (root.noise[1:-1] / scales)
        slopes = (Vt[real] / scales).T / s[real]
        if len(Z) < Z.shape[1] and _graded(Z):
            # Rounding in a wide V is magnified by the longest columns, so make the axes come out as U again.
            slopes = slopes @ np.linalg.inv(U[:, real].T @ (Z @ (Vt[real].T / s[real])))
        T = np.vstack([-root.means[1:-1] @ slopes * root.terms.intercept, slopes])
        values, effects = s[real] ** 2, y @ U[:, real]
        if root.terms.intercept:
            T = np.column_stack([T, np.eye(len(T), 1) / root.R[0, 0]])
            values, effects = np.append(values, np.inf), np.append(effects, root.R[0, -1])
        return cls(T, values, effects)

    def kept(self, alphas: Array) -> Array:
        """The share of each axis (rows) that each penalty (columns) keeps."""
        return 1 / (1 + alphas / self.values[:, None])

    def thetas(self, alphas: Array) -> Array:
        """θ for each penalty, in columns."""
        return self.T @ (self.effects[:, None] * self.kept(alphas))

    def axes(self, data: Data) -> Iterator[tuple[slice, Array]]:
        """Uᵀ for each block of the rows."""
        for rows, U in projections(data, self.T):
            if data.weights is not None:
                U *= np.sqrt(data.weights[rows])
            yield rows, U

    def loo_errors(self, data: Data, alphas: Array) -> Array:
        """The weighted mean squared leave-one-out error of each penalty, with the scaling held fixed.

        Leaving row i out divides its residual by 1 − hᵢ. Both are summed from what the penalty takes away
        from least squares, which stays accurate as the fit nears interpolation.
        """
        lost = (alphas / (self.values[:, None] + alphas)).T
        taken, totals = lost * self.effects, np.zeros(len(alphas))
        y = data.whitened(data.y - data.y_origin)
        for rows, U in self.axes(data):
            errors, plain_errors = taken @ U, y[rows] - self.effects @ U
            U *= U
            slack, plain_slack = lost @ U, 1 - U.sum(axis=0)
            free = plain_slack > _SPANNED
            errors += plain_errors * free
            slack += plain_slack * free
            with np.errstate(divide="ignore", invalid="ignore"):
                errors /= slack
            totals += np.einsum("ij,ij->i", errors, errors)
        return np.where(np.isnan(totals), np.inf, totals / data.w.sum())


@dataclass(frozen=True, eq=False)
class RowSpectrum(Spectrum):
    """The same axes from ZZᵀ, for more columns than rows.

    V is never formed: T is U/s², so `thetas` gives the dual coefficients u, and the slopes are Zᵀu.
    """

    U: Array

    @classmethod
    def of_rows(cls, data: Data, Z: Array) -> RowSpectrum | None:
        """Decompose the centred, scaled and weighted features; None if squaring them would lose digits."""
        products, intercept = Z @ Z.T, data.terms.intercept
        if intercept:
            # Centring left no length along √w. Made the longest axis, it comes out last.
            level = np.sqrt(data.w / data.w.sum())
            products += np.outer(2 * np.linalg.norm(products) * level, level)
        values, U = np.linalg.eigh(products)
        if not values[0] * GRAM_LIMIT > values[-1]:
            return None
        values[len(values) - intercept :] = np.inf
        return cls(U / values, values, data.whitened(data.y - data.y_origin) @ U, U)

    def axes(self, data: Data) -> Iterator[tuple[slice, Array]]:
        """Uᵀ, in one block."""
        yield slice(None), self.U.T.copy()


def ridge_loo(X: Array, y: Array, alphas: ArrayLike) -> tuple[Array, float, float]:
    """Ridge on standardised columns at the penalty with the least leave-one-out error.

    Returns the coefficients (intercept first, 0 for a constant column), that penalty and its error.
    """
    data, grid = Data.of(X, y), np.asarray(alphas, dtype=float)
    spectrum = Spectrum.of(Root.of(data), standardize=True)
    errors = spectrum.loo_errors(data, grid)
    best = int(errors.argmin())
    coef = spectrum.thetas(grid)[:, best]
    coef[0] += data.y_origin - data.origin @ coef[1:]
    return coef, float(grid[best]), float(errors[best])
