"""Coordinates in which the identifiable columns are orthonormal."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ._data import Data
from ._errors import RankWarning, listed, warn
from ._input import Terms
from ._root import GRAM_LIMIT, Root, cholesky, triangle
from ._types import Array, Mask


def project(T: Array, block: Array) -> Array:
    """([1, block]·T)ᵀ, with one column for each row so that scaling and summing rows is fast."""
    Q: Array = T[1:].T @ block.T
    Q += T[0][:, None]
    return Q


def projections(data: Data, T: Array) -> Iterator[tuple[slice, Array]]:
    """`project` for each block of the data."""
    if data.whole is not None:
        yield slice(0, data.n), T.T @ data.whole.T
    else:
        yield from ((rows, project(T, block)) for rows, block in data.blocks())


def leverages(data: Data, T: Array) -> Array:
    """The squared length of each row of A·T, before weighting."""
    return np.concatenate([np.einsum("ij,ij->j", Q, Q) for _, Q in projections(data, T)])


def _eliminate(R: Array, noise: Array, candidates: range) -> tuple[Array, Array, Mask, Array]:
    """Gram–Schmidt from left to right, skipping each column that earlier ones explain to rounding error."""
    k = R.shape[1]
    Q, T, kept = np.zeros((min(R.shape), len(R))), np.zeros((min(R.shape), k)), np.zeros(k, dtype=bool)
    aliases, rank = [], 0
    for j in candidates:
        rest, recipe = R[:, j].copy(), np.zeros(k)
        recipe[j] = 1.0
        for _ in range(2):
            overlap = Q[:rank] @ rest
            rest -= overlap @ Q[:rank]
            recipe -= overlap @ T[:rank]
        length = np.sqrt(rest @ rest)
        if length <= np.abs(recipe) @ noise:
            aliases.append(recipe)
        else:
            Q[rank], T[rank], kept[j] = rest / length, recipe / length, True
            rank += 1
    return Q[:rank], T[:rank].T, kept, np.reshape(aliases, (-1, k)).T


@dataclass(frozen=True, eq=False)
class Basis:
    """T such that Q = √W·A·T has orthonormal columns, so that (AᵀWA)⁻¹ = TTᵀ.

    Attributes:
        T: (p + 1) × rank, with a zero row for each column that is not `kept`.
        kept: The columns of A in the model that earlier ones do not explain.
        aliases: For each redundant column, a combination of A's columns that is zero on every row.
        effects: Qᵀ√W·y, so that the least-squares θ is T·effects.
        inflation: The sum of A's uncentred variance inflation factors.
    """

    T: Array
    kept: Mask
    aliases: Array
    effects: Array
    inflation: float

    @classmethod
    def of(cls, root: Root, penalty: Array | None = None) -> Basis:
        """The basis of the root's rows; with a penalty for each column, that of AᵀWA + diag(penalty)."""
        R, noise = root.R, root.noise[:-1]
        k, first = len(noise), int(not root.terms.intercept)
        if penalty is not None:
            R = np.vstack([R, np.sqrt(penalty)[:, None] * np.eye(k, k + 1)])
            gram = R.T @ R
            if not first and (factors := cholesky(gram[:k, :k])):
                return cls(
                    factors[1], np.ones(k, dtype=bool), np.empty((k, 0)), gram[k, :k] @ factors[1], factors[2]
                )
            R = triangle(R)
        elif not first and root.inverse is not None and (noise @ np.abs(root.inverse)).max() < 1:
            return cls(root.inverse, np.ones(k, dtype=bool), np.empty((k, 0)), R[:k, -1], root.inflation)
        Q, T, kept, aliases = _eliminate(R[:, :-1], noise, range(first, k))
        return cls(
            T, kept, aliases, Q @ R[:, -1], float(np.square(R).sum(axis=0)[:-1] @ np.square(T).sum(axis=1))
        )

    @property
    def rank(self) -> int:
        """The number of coefficients that the data identify."""
        return int(self.T.shape[1])

    def gram(self, data: Data, weights: Array, values: Array) -> tuple[Array, Array]:
        """(AT)ᵀ·diag(weights)·AT and (AT)ᵀv."""
        if self.inflation < GRAM_LIMIT:
            gram, cross = data.gram(weights, values)
            return self.T.T @ gram @ self.T, cross @ self.T
        gram, cross = np.zeros((self.rank, self.rank)), np.zeros(self.rank)
        for rows, Q in projections(data, self.T):
            cross += Q @ values[rows]
            Q *= np.sqrt(weights[rows])
            gram += Q @ Q.T
        return gram, cross


def redundant(kept: Mask, terms: Terms) -> list[str]:
    """The names of the features that are not kept."""
    return [terms.features[j] for j in np.flatnonzero(~kept[1:])]


def warn_redundant(kept: Mask | None, terms: Terms) -> None:
    """Name the features whose coefficients are NaN, if there are any."""
    if kept is not None and not kept[1:].all():
        warn(
            RankWarning(
                f"the data cannot identify the coefficient of {listed(redundant(kept, terms))}, which is "
                "NaN: the column is constant or a combination of earlier ones. Drop it, or use ridge."
            )
        )


def warn_undetermined(basis: Basis, root: Root, Z: Array) -> None:
    """Warn of new rows, less the origin, whose prediction depends on a coefficient that is NaN."""
    slack = (1e-6 * root.lengths[:-1] + 10 * root.noise[:-1]) / np.sqrt(root.weight)
    limits = project(np.abs(basis.aliases) * 1e-6, abs(Z)) + (slack @ np.abs(basis.aliases))[:, None]
    broken = np.abs(project(basis.aliases, Z)) > limits
    if broken.any():
        names = [
            name for name, rows in zip(redundant(basis.kept, root.terms), broken, strict=True) if rows.any()
        ]
        warn(
            RankWarning(
                f"the data do not determine {broken.any(axis=0).sum():,} of {Z.shape[0]:,} "
                f"predictions, which take the unknown coefficient of {listed(names)} to be 0"
            )
        )
