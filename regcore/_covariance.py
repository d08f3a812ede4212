"""Covariances of coefficients, as T·M·Tᵀ with M worked out in orthonormal coordinates.

With scores sᵢ = wᵢ·eᵢ·qᵢ, leverages hᵢ, n rows and rank k, M is

    classical  σ²·I
    HC0        Σ sᵢsᵢᵀ
    HC1        HC0 · n/(n − k)
    HC2, HC3   Σ sᵢsᵢᵀ/(1 − hᵢ), and the same over (1 − hᵢ)²
    cluster    Σ over G groups of (Σ sᵢ)(Σ sᵢ)ᵀ · G/(G − 1) · (n − 1)/(n − k), with G − 1 degrees of freedom
    HAC        Σ sᵢsⱼᵀ·(1 − |i − j|/(lags + 1)) over |i − j| ≤ lags (Newey and West)
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from ._basis import projections
from ._data import Data
from ._input import label_codes
from ._types import Array, Cov, Index

_KINDS = get_args(Cov)
_SPELLINGS = {kind.lower(): kind for kind in _KINDS}
# A row whose leverage is this close to 1 has a residual of zero, whatever its noise.
PINNED = 1e-9


@dataclass(frozen=True, eq=False)
class Covariance:
    """The covariance T·M·Tᵀ of θ, and the degrees of freedom of its tests (infinite for z tests)."""

    T: Array
    M: Array
    df: float
    kind: str = "classical"
    clusters: int | None = None
    lags: int | None = None

    def variances(self, Q: Array) -> Array:
        """The variances of the combinations whose coordinates are Q's columns."""
        variances: Array = np.abs((self.M @ Q * Q).sum(axis=0))
        return variances

    def __str__(self) -> str:
        if self.clusters is not None:
            return f"clustered in {self.clusters:,} groups"
        return self.kind if self.lags is None else f"HAC with {self.lags} lags"


@dataclass(frozen=True, eq=False)
class Estimator:
    """A checked choice of covariance."""

    kind: str = "classical"
    codes: Index | None = None
    lags: int | None = None

    @classmethod
    def of(cls, data: Data, cov: str, groups: Any, lags: int | None) -> Estimator:
        """Check the `cov`, `groups` and `lags` arguments of a model."""
        cov = _SPELLINGS.get(str(cov).lower(), cov)
        if cov not in _KINDS:
            raise ValueError(f"cov must be one of {', '.join(_KINDS)}, not {cov!r}")
        if (groups is None) == (cov == "cluster"):
            raise ValueError('cov="cluster" and groups go together: pass both or neither')
        if lags is not None and cov != "HAC":
            raise ValueError('lags applies only to cov="HAC"')
        if lags is not None and not (lags == int(lags) and 0 <= lags < data.n):
            raise ValueError(f"lags must be a whole number from 0 to {data.n - 1}, not {lags}")
        codes = None if groups is None else label_codes(groups, "groups", data.given, data.kept)
        if codes is not None and not codes.any():
            raise ValueError("clustered errors need at least 2 groups, and are reliable from about 30")
        return cls(cov, codes, None if lags is None else int(lags))

    def estimate(
        self, data: Data, T: Array, weights: Array | None, scores: Array, variance: float, df: float
    ) -> Covariance:
        """The covariance, given T for these weights, wᵢ·eᵢ, and the variance of a row of weight 1."""
        n, rank = data.n, T.shape[1]
        if self.kind == "classical" or n <= rank:
            return Covariance(T, variance * np.eye(rank), df)
        if self.codes is not None:
            count = int(self.codes.max()) + 1
            M = _clustered(data, T, scores, self.codes, count) * (count / (count - 1) * (n - 1) / (n - rank))
            return Covariance(T, M, count - 1, self.kind, clusters=count)
        if self.kind == "HAC":
            lags = _bandwidth(data, T, scores) if self.lags is None else self.lags
            return Covariance(T, _newey_west(data, T, scores, lags), df, self.kind, lags=lags)
        M = np.zeros((rank, rank))
        for rows, Q in projections(data, T):
            s = scores[rows]
            if self.kind in ("HC2", "HC3"):
                w = 1.0 if weights is None else weights[rows]
                slack = np.maximum(1 - w * np.einsum("ij,ij->j", Q, Q), PINNED)
                s = s / (slack if self.kind == "HC3" else np.sqrt(slack))
                if slack.min() == PINNED:
                    # The formula gives 0/0 here. Zero would claim certainty, so use the pooled variance.
                    s = np.where(slack == PINNED, np.sqrt(w * variance), s)
            Q *= s
            M += Q @ Q.T
        return Covariance(T, M * (n / (n - rank) if self.kind == "HC1" else 1.0), df, self.kind)


def _clustered(data: Data, T: Array, scores: Array, codes: Index, count: int) -> Array:
    if data.whole is not None:
        # On so few rows, building a sparse matrix would take longer than the sums.
        S = np.array([np.bincount(codes, column) for column in data.whole.T * scores]).T @ T
        return S.T @ S
    from scipy.sparse import csc_array

    sums = np.zeros((count, len(T) - 1))
    for rows, block in data.blocks(least=16_384):
        size = len(block)
        present, local = (
            np.unique(codes[rows], return_inverse=True) if count > size else (np.arange(count), codes[rows])
        )
        members = csc_array((scores[rows], local, np.arange(size + 1)), shape=(len(present), size))
        sums[present] += np.asarray(members @ block)
    totals = np.bincount(codes, scores)
    M = np.zeros((T.shape[1], T.shape[1]))
    for start in range(0, count, 4096):
        S = sums[start : start + 4096] @ T[1:] + totals[start : start + 4096, None] * T[0]
        M += S.T @ S
    return M


def _bandwidth(data: Data, T: Array, scores: Array) -> int:
    """Newey and West's rule of thumb, or Andrews's AR(1) rule for the most persistent score if larger."""
    lagged, squares = np.zeros(T.shape[1]), np.full(T.shape[1], 1e-300)
    for rows, Q in projections(data, T):
        Q *= scores[rows]
        lagged += np.einsum("ij,ij->i", Q[:, 1:], Q[:, :-1])
        squares += np.einsum("ij,ij->i", Q, Q)
    rho = min(float((lagged / squares).max(initial=0.0)), 0.97)
    andrews = 1.1447 * (4 * rho**2 / (1 - rho**2) ** 2 * data.n) ** (1 / 3)
    return min(int(max(4 * (data.n / 100) ** (2 / 9), andrews)), data.n // 4)


def _newey_west(data: Data, T: Array, scores: Array, lags: int) -> Array:
    """Bartlett weights are the overlaps of windows of lags + 1 rows, so the cost is free of `lags`."""
    M, width = np.zeros((T.shape[1], T.shape[1])), lags + 1
    running = np.zeros((len(M), width))
    for rows, Q in projections(data, T):
        running = np.hstack([running, running[:, -1:] + np.cumsum(Q * scores[rows], axis=1)])
        windows = running[:, width:] - running[:, :-width]
        M += windows @ windows.T
        running = running[:, -width:]
    overhang = running[:, -1:] - running
    total: Array = (M + overhang @ overhang.T) / width
    return total
