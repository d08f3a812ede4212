"""The rows of a regression, read in blocks that fit the processor's cache."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ._input import (
    Encoded,
    Terms,
    as_frame,
    is_sparse,
    labels_of,
    matrix,
    require_aligned,
    require_finite,
    vector,
)
from ._types import Array, Index, frozen

# 256 KB of doubles: a block and its weighted copy stay in a core's L2 cache.
_BLOCK = 32_768
# A p × p matrix of this many columns takes 800 MB.
MOST_COLUMNS = 10_000


def _sample(X: Any) -> Array:
    """About 64 evenly spaced rows, or as few as 12 if they are very long."""
    count = min(64, max(12, 2 * _BLOCK // (math.prod(X.shape[1:]) + 1)))
    rows: Array = X[:: len(X) // count | 1]
    return rows


def _is_large_array(X: Any) -> bool:
    """Whether X is worth turning into doubles a block at a time."""
    return type(X) is np.ndarray and X.ndim == 2 and X.size > _BLOCK and np.can_cast(X.dtype, float)


def _origin(X: Array, always: bool) -> Array:
    """About the median of each column. Being one of its values, it makes a constant column exactly zero."""
    ordered = np.sort(_sample(X), axis=0).astype(float, copy=False)
    n = len(ordered)
    middle = ordered[n // 2]
    # A shift costs a pass over X, and gains under two digits when no column lies far from zero.
    if always or (np.abs(middle) / 3 + ordered[n // 4] > ordered[3 * n // 4]).any():
        return np.where(np.isfinite(middle), middle, 0.0)
    return np.zeros(len(middle))


@dataclass(frozen=True, eq=False)
class _Picked:
    """`source[rows]` for a large array, copied only a part at a time unless `np.asarray` asks for it all."""

    source: Array
    rows: Index

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.source.shape[1]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, at: slice | Index) -> Array:
        # `take` is the faster, but would first copy an array of any other layout.
        rows = self.rows[at]
        return self.source.take(rows, axis=0) if self.source.flags.c_contiguous else self.source[rows]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)


@dataclass(frozen=True, eq=False)
class Data:
    """Checked rows of positive weight.

    Solvers see the matrix A = [1, X − origin], and coefficients θ for its columns. The shift is what keeps a
    column such as epoch seconds accurate. A model with no intercept has a zero origin and leaves θ₀ at 0.
    A is built `whole` only if it fits in one block; a larger X is not copied, and has a `fingerprint`.

    `kept` holds these rows' positions among the `given` rows, unless they are all of them, and `rows`
    their positions in the user's table.
    """

    X: Any
    y: Array
    weights: Array | None
    terms: Terms
    origin: Array
    y_origin: float
    given: int
    kept: Index | None
    rows: Index | None
    fingerprint: bytes = b""
    whole: Array | None = None

    @classmethod
    def of(cls, X: Any, y: Any, weights: Any = None, intercept: bool = True) -> Data:
        """Check the arguments of a model. Solvers call `refuse_not_finite` if their sums show a need."""
        if not isinstance(intercept, int | np.bool_):
            raise ValueError("intercept must be True or False; pass weights and cov by keyword")
        X, intercept = as_frame(X) if isinstance(X, Mapping) else X, bool(intercept)
        require_aligned(X, y, weights)
        rows = kept = w = None
        if isinstance(X, Encoded):
            X, terms, rows = X.values, X.terms, X.rows
        else:
            labels, response = labels_of(X), (labels_of(y) or ("y",))[0]
            X = X if _is_large_array(X) else matrix(X)
            X = X.reshape(-1, 1) if X.ndim < 2 else X
            if labels is None:
                terms = Terms.numbered(X.shape[1], intercept, response)
            else:
                terms = Terms(labels, intercept, response, labelled=len(set(labels)) == len(labels))
        given, p = X.shape
        y = vector(y, "y", given)
        if weights is not None:
            w = vector(weights, "weights", given)
            require_finite(w, "weights", rows)
            if (w < 0).any():
                raise ValueError(f"weights must not be negative, but one is {w.min():g}")
            if not w.all():
                kept = np.flatnonzero(w)
                X = _Picked(X, kept) if len(kept) * p > _BLOCK and not is_sparse(X) else matrix(X[kept])
                y, w, rows = y[kept], w[kept], kept if rows is None else rows[kept]
        if not len(y):
            raise ValueError("there are no rows to fit" + (": every weight is 0" if given else ""))
        if not p and not terms.intercept:
            raise ValueError("there is nothing to fit: no features and no intercept")
        require_finite(y, terms.response, rows)
        origin, y_origin, fingerprint, whole = np.zeros(p), 0.0, b"", None
        if terms.intercept:
            ordered = np.sort(_sample(y))
            y_origin = float(ordered[len(ordered) // 2])
        if is_sparse(X):
            X = X.copy()
        elif len(y) * (p + 1) <= _BLOCK:
            X, origin = X.copy(), _origin(X, always=True) if terms.intercept else origin
            whole = np.empty((len(X), p + 1), order="F")
            whole[:, 0] = 1.0
            np.subtract(X.T, origin[:, None], out=whole.T[1:])
        else:
            fingerprint, origin = (
                _sample(X).tobytes(),
                _origin(X, always=False) if terms.intercept else origin,
            )
        return cls(X, frozen(y), w, terms, origin, y_origin, given, kept, rows, fingerprint, whole)

    @property
    def n(self) -> int:
        """The number of rows."""
        return len(self.y)

    @property
    def positions(self) -> Index:
        """Each row's position in the user's table."""
        return np.arange(self.n) if self.rows is None else self.rows

    @property
    def w(self) -> Array:
        """The weights, 1 if there are none."""
        return np.ones(self.n) if self.weights is None else self.weights

    @property
    def _as_stored(self) -> bool:
        """Whether X − origin is X itself."""
        return not isinstance(self.X, _Picked) and self.X.dtype == float and not self.origin.any()

    def weighted(self, values: Array) -> Array:
        """One value for each row, times the weights."""
        return values if self.weights is None else values * self.weights

    def whitened(self, values: Array) -> Array:
        """One value for each row, times the square roots of the weights."""
        return values if self.weights is None else values * np.sqrt(self.weights)

    def take(self, rows: slice | Index) -> Data:
        """Some of the rows, about the same origin."""
        weights = None if self.weights is None else self.weights[rows]
        X, y = self.X[rows], self.y[rows]
        return replace(
            self, X=X, y=y, weights=weights, rows=self.positions[rows], fingerprint=b"", whole=None
        )

    def dense(self) -> Array:
        """X − origin, whole. It may be the caller's X, so it must not be written to."""
        if self._as_stored and not is_sparse(self.X):
            return np.asarray(self.X)
        shifted: Array = (self.X.toarray() if is_sparse(self.X) else np.asarray(self.X)) - self.origin
        return shifted

    def blocks(self, least: int = 0) -> Iterator[tuple[slice, Array]]:
        """Runs of at least `least` rows of X − origin. A block is valid until the next, and read-only."""
        X, p = self.X, len(self.origin)
        size = max(_BLOCK // (p + 1), 1024, least)
        if size >= self.n:
            yield slice(0, self.n), self.dense() if self.whole is None else self.whole[:, 1:]
            return
        shift = buffer = None
        if not self._as_stored:
            # Subtracting arrays of one shape and order is twice as fast as broadcasting a short row.
            shift = np.empty_like(X[:size], dtype=float)
            shift[:] = self.origin
            buffer = np.empty_like(shift)
        for start in range(0, self.n, size):
            block = X[start : start + size]
            count = block.shape[0]
            if shift is not None and buffer is not None:
                block = np.subtract(block, shift[:count], out=buffer[:count])
            yield slice(start, start + count), block.toarray() if is_sparse(block) else block

    def times(self, theta: Array) -> Array:
        """Aθ."""
        if self.whole is not None:
            return self.whole @ theta
        if not self._as_stored:
            product: Array = np.empty(self.n)
            for rows, block in self.blocks():
                np.matmul(block, theta[1:], out=product[rows])
        else:
            product = self.X @ theta[1:]
        product += theta[0]
        return product

    def transposed_times(self, values: Array) -> Array:
        """Aᵀv."""
        if self.whole is not None:
            return values @ self.whole
        if self._as_stored:
            return np.concatenate([[values.sum()], self.X.T @ values])
        return np.concatenate([[values.sum()], sum(values[rows] @ block for rows, block in self.blocks())])

    def gram(self, weights: Array | None, values: Array) -> tuple[Array, Array]:
        """AᵀWA and Aᵀv, in one pass."""
        with np.errstate(invalid="ignore", over="ignore"):
            if (A := self.whole) is None:
                gram, cross = self._blocked_gram(weights, values)
            else:
                gram, cross = (A.T if weights is None else A.T * weights) @ A, values @ A
        if not math.isfinite(gram.trace()):
            self.refuse_not_finite()
        return gram, cross

    def _blocked_gram(self, weights: Array | None, values: Array) -> tuple[Array, Array]:
        p, ones = len(self.origin), np.ones(0)
        inner, edge, cross = np.zeros((p, p)), np.zeros(p), np.zeros(p)
        # With no weighted copy to keep in the cache, longer blocks save more in calls than they cost.
        least = min(3 * _BLOCK // (p + 1), self.n // 16) if weights is None else 0
        for rows, block in self.blocks(least):
            ones = ones if len(ones) == len(block) else np.ones(len(block))
            w = ones if weights is None else weights[rows]
            edge += w @ block
            cross += values[rows] @ block
            if weights is not None:
                block = block * np.sqrt(w)[:, None]
            inner += block.T @ block
        gram, total = np.empty((p + 1, p + 1)), self.n if weights is None else weights.sum()
        gram[0, 0], gram[0, 1:], gram[1:, 0], gram[1:, 1:] = total, edge, edge, inner
        return gram, np.concatenate([[values.sum()], cross])

    def column(self, j: int) -> Array:
        """One column of X."""
        if isinstance(X := self.X, _Picked):
            return np.asarray(X.source[X.rows, j], dtype=float)
        return np.asarray(X[:, [j]].toarray().ravel() if is_sparse(X) else X[:, j], dtype=float)

    def extremes(self) -> tuple[Array, Array]:
        """Each column's least and greatest value."""
        X = self.X[:] if isinstance(self.X, _Picked) else self.X
        low, high = X.min(axis=0).astype(float), X.max(axis=0).astype(float)
        return (low.toarray().ravel(), high.toarray().ravel()) if is_sparse(X) else (low, high)

    def refuse_not_finite(self) -> None:
        """Raise an error that names the value that made a sum NaN or infinite."""
        for j in np.flatnonzero(~np.isfinite(self.extremes()).all(axis=0)).tolist():
            require_finite(self.column(j), f"column {self.terms.features[j]}", self.rows)
        raise ValueError("some values are too large to square (above about 1e150); rescale them")

    def require_narrow(self, model: str) -> None:
        """Refuse data too wide for a p × p matrix."""
        if len(self.origin) > MOST_COLUMNS:
            raise ValueError(
                f"{model} takes at most {MOST_COLUMNS:,} columns, not {len(self.origin):,}; "
                "ridge, lasso, elastic_net and logistic with alpha > 0 take any number"
            )

    def require_unchanged(self) -> None:
        """Refuse to go on if the caller has overwritten the X that a fit refers to."""
        if self.fingerprint and _sample(self.X).tobytes() != self.fingerprint:
            raise ValueError("X was changed after the fit, which refers to it; fit again, or fit a copy")
