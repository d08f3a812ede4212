"""Weighted sufficient statistics of a linear regression."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from ._input import Terms, is_sparse, labels_of, matrix, numbers, require_aligned, vector
from ._types import Array, Index

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike

    from ._ols import OLSFit
    from ._penalised import PenalisedFit
    from ._root import Root

# A spread below this share of a column's size is rounding error: a few hundred ulps.
_ROUNDING = 1e-13
# An eigenvalue of a correlation matrix below this is an exact dependence plus rounding error.
_SINGULAR = 1e-12
_HEADER = struct.Struct("<4sIdd")
_MAGIC = b"RCM1"
_PLAIN = (np.ndarray, type(None))


@cache
def _triangle(size: int) -> tuple[Index, Index, Index]:
    """Rows and columns of the upper triangle, and each cell's position in that packed order."""
    rows, columns = np.triu_indices(size)
    position = np.empty((size, size), dtype=np.intp)
    position[rows, columns] = position[columns, rows] = np.arange(len(rows))
    return rows, columns, position


@cache
def _sum_cells(size: int) -> Index:
    """The upper triangle's flat positions, and a spare one that makes room for the number of rows."""
    rows, columns, _ = _triangle(size)
    return np.append(rows * size + columns, 0)


def group_sums(X: Array, y: Array, weights: Array, starts: ArrayLike, origin: Array) -> Array:
    """Additive statistics of consecutive groups of rows, one row of output for each group.

    Group g is rows `starts[g]:starts[g + 1]`; none may be empty. `origin` (p + 1 values, y last) is
    subtracted first and should lie near the data. Rows of weight 0 are ignored, whatever they hold. Any
    sum of output rows goes to `Moments.from_sums`. An output row is the upper triangle of the weighted
    cross-products of [1, X, y], so it starts with the total weight, followed by the number of rows.

    For several responses at once, `y`, `weights`, `origin` and the output have one more axis, in front.
    """
    first, responses, n, size = np.asarray(starts, dtype=np.intp), y.shape[:-1], len(X), X.shape[1] + 2
    stack, cells = np.empty((*responses, size, n)), _sum_cells(size)
    stack[..., 0, :] = 1.0
    np.subtract(X.T, origin[..., :-1, None], out=stack[..., 1:-1, :])
    np.subtract(y, origin[..., -1:], out=stack[..., -1, :])
    if np.count_nonzero(weights) < weights.size:
        stack.mT[weights == 0] = 0.0
    weighted = stack * weights[..., None, :]
    if first.tolist() == [0]:
        sums = (weighted @ stack.mT).reshape(*responses, 1, -1).take(cells, axis=-1)
    # One matrix product costs about as much as 1,500 products of single numbers.
    elif len(first) <= 4 or y.size * len(cells) > 1500 * len(first):
        grams, across = np.empty((len(first), *responses, size, size)), stack.mT
        for gram, (a, b) in zip(grams, pairwise([*first.tolist(), n]), strict=True):
            np.matmul(weighted[..., a:b], across[..., a:b, :], out=gram)
        sums = grams.reshape(*grams.shape[:-2], -1).swapaxes(0, -2).take(cells, axis=-1)
    else:
        sums, at = np.empty((*responses, len(first), len(cells))), 0
        for i in range(size):
            products = stack[..., i:, :] * weighted[..., i, None, :]
            np.add.reduceat(products, first, axis=-1, out=sums.mT[..., at : at + size - i, :])
            at += size - i
    np.add.reduceat(stack[..., 0, :], first, axis=-1, out=sums[..., -1])
    return sums


@dataclass(frozen=True, slots=True, eq=False)
class Moments:
    """All that a linear regression needs to know of its rows, in O(p²) numbers.

    The statistics are kept centred and merged by the update of Chan, Golub and LeVeque, so a column such
    as epoch seconds loses no accuracy.

    Attributes:
        n: Rows of positive weight, after decay.
        weight: Their total weight.
        mean: Weighted means of the p features, then of y.
        scatter: Weighted cross-products about those means, (p + 1) × (p + 1).
        names: The features' names, if X had any. `to_bytes` leaves them out.
    """

    n: float
    weight: float
    mean: Array
    scatter: Array
    names: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        self.mean.setflags(write=False)
        self.scatter.setflags(write=False)

    @classmethod
    def empty(cls, features: int) -> Moments:
        """The statistics of no rows, which add to others without changing them."""
        return cls(0.0, 0.0, np.zeros(features + 1), np.zeros((features + 1, features + 1)))

    @classmethod
    def of(cls, X: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None) -> Moments:
        """The statistics of these rows. X has no column of ones; rows of weight 0 are dropped."""
        if not (type(X) is type(y) is np.ndarray and y.ndim == 1 and type(weights) in _PLAIN):
            return cls._of_any(X, y, weights)
        X, y = np.asarray(X, dtype=float), np.asarray(y, dtype=float)
        if X.ndim == 1:
            X = X[:, None]
        if X.ndim != 2 or y.shape != X.shape[:1]:
            raise ValueError(f"X has shape {X.shape} and y has shape {y.shape}; expected (n, p) and (n,)")
        w = np.ones(len(y)) if weights is None else np.asarray(weights, dtype=float)
        if w.shape != y.shape:
            raise ValueError(f"weights has shape {w.shape}; expected one for each of the {len(y)} rows")
        if len(w) and not w.min() >= 0:
            raise ValueError("weights must be finite and not negative")
        if not (count := np.count_nonzero(w)):
            return cls.empty(X.shape[1])
        if (size := max(4096, 65_536 // (X.shape[1] + 1))) < len(y):
            parts = (
                cls.of(X[at : at + size], y[at : at + size], w[at : at + size])
                for at in range(0, len(y), size)
            )
            return sum(parts, cls.empty(X.shape[1]))
        stack, total = np.empty((X.shape[1] + 1, len(y))), float(w.sum())
        stack[:-1], stack[-1] = X.T, y
        if count < len(w):
            stack, w = stack.compress(w > 0, axis=1), w[w > 0]
        if not (math.isfinite(total) and np.isfinite(stack).all()):
            raise ValueError("X, y or weights holds NaN or infinity; drop or fill those rows")
        # Subtracting a real row first makes a constant column exactly zero.
        origin = stack[:, w.argmax()].copy()
        stack -= origin[:, None]
        offset = stack @ w / total
        stack -= offset[:, None]
        stack *= np.sqrt(w)
        return cls(float(count), total, origin + offset, stack @ stack.T)

    @classmethod
    def _of_any(cls, X: Any, y: Any, weights: Any) -> Moments:
        """`of` for lists, pandas objects, and masked or sparse arrays."""
        require_aligned(X, y, weights)
        names, X, y = labels_of(X), matrix(X), numbers(y, "y")
        moments = cls.of(
            X.toarray() if is_sparse(X) else X,
            y.ravel() if y.ndim == 0 or y.size == len(y) else vector(y, "y", X.shape[0]),
            None if weights is None else numbers(weights, "weights"),
        )
        return replace(moments, names=names)

    @classmethod
    def from_sums(cls, sums: Array, origin: Array) -> Moments:
        """The statistics of one row of `group_sums`, or of a sum of its rows, about the same origin."""
        total = float(sums[0])
        if total <= 0:
            return cls.empty(len(origin) - 1)
        gram = sums[_triangle(len(origin) + 1)[2]]
        offset = gram[0, 1:] / total
        scatter = gram[1:, 1:] - offset[:, None] * offset * total
        mean = origin + offset
        constant = scatter.diagonal() <= _ROUNDING * gram.diagonal()[1:]
        if np.count_nonzero(constant):
            scatter[constant] = scatter[:, constant] = 0.0
            mean[np.abs(mean) <= _ROUNDING * np.abs(offset)] = 0.0
        return cls(float(sums[-1]), total, mean, scatter)

    def __add__(self, other: Moments) -> Moments:
        """The statistics of both sets of rows."""
        if not isinstance(other, Moments):
            return NotImplemented
        if len(self.mean) != len(other.mean):
            raise ValueError(f"cannot add moments of {len(self.mean) - 1} and {len(other.mean) - 1} features")
        if self.names and other.names and self.names != other.names:
            raise ValueError(f"cannot add moments of the columns {self.names} to those of {other.names}")
        heavy, light = (self, other) if self.weight >= other.weight else (other, self)
        if light.weight == 0:
            return heavy
        total = heavy.weight + light.weight
        share = light.weight / total
        gap = light.mean - heavy.mean
        scatter = heavy.scatter + light.scatter + gap[:, None] * gap * (heavy.weight * share)
        return Moments(heavy.n + light.n, total, heavy.mean + gap * share, scatter, self.names or other.names)

    def __radd__(self, other: int) -> Moments:
        """Lets `sum` start from 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def decayed(self, factor: float) -> Moments:
        """The same rows, each counting `factor` times as much: weights and row count are both scaled."""
        if not 0 <= factor < math.inf:
            raise ValueError(f"factor must be finite and not negative, not {factor}")
        return Moments(self.n * factor, self.weight * factor, self.mean, self.scatter * factor, self.names)

    def to_bytes(self) -> bytes:
        """A portable encoding: a header, then little-endian doubles."""
        rows, columns, _ = _triangle(len(self.mean))
        values = np.concatenate([self.mean, self.scatter[rows, columns]]).astype("<f8")
        return _HEADER.pack(_MAGIC, len(self.mean), self.n, self.weight) + values.tobytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> Moments:
        """The inverse of `to_bytes`."""
        if len(data) < _HEADER.size or data[:4] != _MAGIC:
            raise ValueError("these bytes were not written by Moments.to_bytes")
        _, size, n, weight = _HEADER.unpack_from(data)
        if size == 0 or len(data) != _HEADER.size + 4 * size * (size + 3):
            raise ValueError(f"{len(data)} bytes is the wrong length for moments of {size - 1} features")
        values = np.frombuffer(data, "<f8", offset=_HEADER.size).astype(float)
        return cls(n, weight, values[:size].copy(), values[size:][_triangle(size)[2]])

    def ols(self, *, names: Sequence[str] | None = None) -> OLSFit:
        """Least squares with classical standard errors. `names` are the features'."""
        from ._ols import solve

        return solve(self._root(names), None, warn=True)

    def ridge(
        self, alpha: float = 1.0, *, standardize: bool = True, names: Sequence[str] | None = None
    ) -> PenalisedFit:
        """The fit that `regcore.ridge` gives on these rows."""
        from ._ridge import solve

        return solve(self._root(names), None, alpha, standardize)

    def lasso(
        self,
        alpha: float = 0.1,
        *,
        l1_ratio: float = 1.0,
        standardize: bool = True,
        names: Sequence[str] | None = None,
    ) -> PenalisedFit:
        """The fit that `regcore.lasso`, or `regcore.elastic_net`, gives on these rows."""
        from ._lasso import solve

        return solve(self._root(names), None, alpha, l1_ratio, standardize)

    def solve(self, alpha: float = 0.0) -> Array:
        """Ridge coefficients, intercept first, with no checks and no warnings.

        Minimises Σ wᵢ(yᵢ − ŷᵢ)² + alpha·Σ(βⱼ·sdⱼ)², where sdⱼ is the weighted standard deviation. A constant
        column gets 0, and exactly collinear columns share their effect.
        """
        coef = np.empty(len(self.mean))
        coef[1:] = self._slope_inverse(alpha) @ self.scatter[:-1, -1]
        coef[0] = self.mean[-1] - self.mean[:-1] @ coef[1:]
        return coef

    def inverse(self, alpha: float = 0.0) -> Array:
        """The inverse of the penalised XᵀWX, intercept first, with zeros for constant columns."""
        inverse = np.zeros(self.scatter.shape)
        if self.weight > 0:
            inverse[1:, 1:] = slopes = self._slope_inverse(alpha)
            inverse[0, 1:] = inverse[1:, 0] = edge = -(slopes @ self.mean[:-1])
            inverse[0, 0] = 1 / self.weight - self.mean[:-1] @ edge
        return inverse

    def _root(self, names: Sequence[str] | None) -> Root:
        from ._root import Root

        p = len(self.mean) - 1
        names = self.names if names is None else names
        if self.weight == 0:
            raise ValueError("there are no rows to fit")
        if names is not None and len(names) != p:
            raise ValueError(f"there are {len(names)} names for {p} features")
        return Root.of_moments(
            self, Terms.numbered(p) if names is None else Terms(tuple(names), labelled=len(set(names)) == p)
        )

    def _slope_inverse(self, alpha: float) -> Array:
        """The pseudo-inverse of the features' penalised scatter, taken on the correlation scale."""
        squares = self.scatter.diagonal()[:-1]
        p = len(squares)
        if p == 0 or self.weight <= 0:
            return np.zeros((p, p))
        varies = squares > np.square(self.mean[:-1] * _ROUNDING) * self.weight + 1e-290
        unit = varies / np.sqrt(np.where(varies, squares, 1.0))
        units = unit[:, None] * unit
        correlation = self.scatter[:-1, :-1] * units
        ridge = alpha / self.weight
        correlation.flat[:: p + 1] = 1.0 + ridge
        if ridge > 1e-7:
            return np.linalg.inv(correlation) * units
        values, vectors = np.linalg.eigh(correlation)
        values[values < ridge + _SINGULAR] = np.inf
        inverse: Array = (vectors / values) @ vectors.T * units
        return inverse
