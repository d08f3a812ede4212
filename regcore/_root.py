"""The triangular factor that stands in for the rows in every least-squares solver."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ._data import MOST_COLUMNS, Data
from ._input import Terms, is_sparse
from ._types import EPS, Array

if TYPE_CHECKING:
    from ._moments import Moments

# The normal equations lose about log10(sum of variance inflation factors) of a double's 16 digits.
GRAM_LIMIT = 1e6
# The share of a column's length below which a factorisation cannot tell what is left of it from zero.
_QR_NOISE, _GRAM_NOISE = 1e-13, 1e-7


def triangle(rows: Array) -> Array:
    """The R of a QR factorisation."""
    return np.asarray(np.linalg.qr(rows, mode="r"))


def _reduced(rows: Array) -> Array:
    """As few rows as will keep these cross-products, with the first column zero below the first row."""
    if len(rows) >= rows.shape[1]:
        return triangle(rows)
    # A full QR would leave as many rows, so one Householder reflection is enough.
    normal = rows[:, 0].copy()
    normal[0] += math.copysign(float(np.linalg.norm(normal)), normal[0])
    with np.errstate(invalid="ignore", over="ignore"):
        rows -= np.outer(normal * (2 / (normal @ normal)), normal @ rows)
    rows[1:, 0] = 0.0
    return rows


def _upper_inverse(R: Array) -> Array:
    """The inverse of an upper triangular matrix, by halves: numpy alone would do six times the work."""
    if len(R) <= 48:
        return np.asarray(np.linalg.inv(R))
    half, inverse = len(R) // 2, np.zeros(R.shape)
    inverse[:half, :half] = first = _upper_inverse(R[:half, :half])
    inverse[half:, half:] = last = _upper_inverse(R[half:, half:])
    inverse[:half, half:] = -(first @ R[:half, half:]) @ last
    return inverse


def cholesky(gram: Array) -> tuple[Array, Array, float] | None:
    """R with RᵀR = gram, its inverse, and the sum of the inflation factors, unless that is too great."""
    lengths = np.sqrt(gram.diagonal())
    if not lengths.all():
        return None
    try:
        R = np.asarray(np.linalg.cholesky(gram / lengths / lengths[:, None])).T
    except np.linalg.LinAlgError:
        return None
    inverse = _upper_inverse(R)
    if not (inflation := float(np.vdot(inverse, inverse))) < GRAM_LIMIT:
        return None
    return R * lengths, inverse / lengths[:, None], inflation


def _householder(data: Data, y: Array) -> Array:
    """R by QR, a block at a time."""
    R = np.empty((0, len(data.origin) + 2))
    for rows, block in data.blocks(least=3 * R.shape[1]):
        stack = np.empty((len(R) + len(block), R.shape[1]), order="F" if data.n > R.shape[1] else "C")
        stack[: len(R)] = R
        new = stack[len(R) :]
        new[:, 0], new[:, 1:-1], new[:, -1] = 1.0, block, y[rows]
        if data.weights is not None:
            new *= np.sqrt(data.weights[rows])[:, None]
        R = _reduced(stack)
    if not math.isfinite(np.vdot(R, R)):
        data.refuse_not_finite()
    return R


@dataclass(frozen=True, eq=False)
class Root:
    """R with RᵀR = BᵀWB, for B = [1, X − origin, y − y_origin]; upper triangular unless B is wide.

    Any weighted sum of squares of B's columns is the same sum over R's few rows. Its first row holds the
    means, and the rest is the factor of the centred columns. If A is well conditioned, `inverse` is that of
    its part of R, and `inflation` the sum of its uncentred variance inflation factors.
    """

    R: Array
    n: float
    terms: Terms
    origin: Array
    y_origin: float
    precision: float = _QR_NOISE
    inverse: Array | None = None
    inflation: float = math.inf

    @classmethod
    def of(cls, data: Data) -> Root:
        """Factor the rows by Cholesky where conditioning allows it, and otherwise by QR."""
        p, y = len(data.origin), data.y - data.y_origin
        if is_sparse(data.X) and min(data.n, p) * p > MOST_COLUMNS**2:
            data.require_narrow("this model")
        weighted = data.weighted(y)
        if not math.isfinite(squares := float(np.vdot(weighted, y))):
            data.refuse_not_finite()
        if data.n > p:
            gram, cross = data.gram(data.weights, weighted)
            if factors := cholesky(gram):
                R = np.zeros((p + 2, p + 2))
                R[:-1, :-1], inverse, inflation = factors
                R[:-1, -1] = effects = cross @ inverse
                R[-1, -1] = math.sqrt(max(squares - float(effects @ effects), 0.0))
                return cls(R, data.n, data.terms, data.origin, data.y_origin, _QR_NOISE, inverse, inflation)
        return cls(_householder(data, y), data.n, data.terms, data.origin, data.y_origin)

    @classmethod
    def of_moments(cls, moments: Moments, terms: Terms) -> Root:
        """Factor sufficient statistics, which have already lost the digits that QR would keep."""
        lengths = np.sqrt(moments.scatter.diagonal())
        units = np.where(lengths > 0, lengths, 1.0)
        values, vectors = np.linalg.eigh(moments.scatter / units / units[:, None])
        values[values < 8 * EPS * values[-1]] = 0.0
        R = np.zeros((len(lengths) + 1, len(lengths) + 1))
        R[0, 0] = np.sqrt(moments.weight)
        R[1:, 1:] = triangle((vectors * np.sqrt(values)).T * lengths)
        return cls(R, moments.n, terms, moments.mean[:-1], float(moments.mean[-1]), _GRAM_NOISE)

    @classmethod
    def merged(cls, parts: Sequence[Root]) -> Root:
        """The factor of all the parts' rows, which share an origin."""
        R = _reduced(np.vstack([part.R for part in parts]))
        return replace(parts[0], R=R, n=sum(part.n for part in parts), inverse=None, inflation=math.inf)

    @property
    def weight(self) -> float:
        """The total weight."""
        return float(self.R[0, 0] ** 2)

    @property
    def means(self) -> Array:
        """The weighted means of B's columns."""
        means: Array = self.R[0] / self.R[0, 0]
        return means

    def squares(self, centred: bool) -> Array:
        """The weighted sums of squares of B's columns."""
        R = self.R[int(centred) :]
        squares: Array = np.einsum("ij,ij->j", R, R)
        return squares

    @cached_property
    def lengths(self) -> Array:
        """The weighted lengths of B's columns."""
        return np.sqrt(self.squares(centred=False))

    @cached_property
    def noise(self) -> Array:
        """The length of the rounding error in each of B's columns, from factoring and from storing it."""
        noise, stored = self.precision * self.lengths, EPS * abs(float(self.R[0, 0]))
        noise[1:-1] += stored * np.abs(self.origin)
        noise[-1] += stored * abs(self.y_origin)
        return noise

    def scales(self, standardize: bool) -> Array:
        """What a penalty divides each feature by: its standard deviation, or 1; infinity if it is constant.

        With no intercept, the root mean square takes the standard deviation's place.
        """
        lengths = np.sqrt(self.squares(centred=self.terms.intercept)[1:-1])
        scales = lengths / np.sqrt(self.weight) if standardize else 1.0
        return np.where(lengths > self.noise[1:-1], scales, np.inf)

    def standardised(self, scales: Array) -> tuple[Array, Array]:
        """Rows that stand in for the scaled features and y once the intercept is accounted for."""
        R = self.R[int(self.terms.intercept) :]
        return R[:, 1:-1] / scales, R[:, -1]

    def with_intercept(self, slopes: Array) -> Array:
        """θ for these slopes (or columns of slopes), with the intercept that is best for them."""
        means = self.means * self.terms.intercept
        return np.concatenate([[means[-1] - means[1:-1] @ slopes], slopes])

    def rss(self, theta: Array) -> Array:
        """The weighted residual sum of squares of θ, or of each column of θ."""
        rss: Array = np.square((self.R[:, :-1] @ theta).T - self.R[:, -1]).sum(axis=-1)
        return rss
