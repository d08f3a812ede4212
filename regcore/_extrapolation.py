"""Whether new rows lie where a fit had data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np

from ._basis import Basis, leverages, project, redundant
from ._data import Data
from ._input import is_sparse
from ._types import Array, Mask, frozen

# Rounding must not put a fitted row outside its own fit.
_MARGIN = 1e-6


@dataclass(frozen=True, eq=False)
class Extrapolation:
    """For each new row whether it is `outside`, and for those that are, by position, the `reasons`."""

    outside: Mask
    reasons: Mapping[int, str]

    def __bool__(self) -> bool:
        """Whether any row is outside."""
        return bool(self.reasons)

    def __str__(self) -> str:
        lines = [f"row {row}: {reason}" for row, reason in self.reasons.items()]
        return "\n".join(lines) or "Every row lies within the fitted data."


@dataclass(frozen=True, eq=False)
class Territory:
    """The box of the fitted rows and, given a basis, the ellipsoid of their greatest leverage."""

    data: Data
    low: Array
    high: Array
    basis: Basis | None
    reach: float

    @classmethod
    def of(cls, data: Data, basis: Basis | None) -> Territory:
        """Measure the fitted rows."""
        return cls(data, *data.extremes(), basis, 0.0 if basis is None else leverages(data, basis.T).max())

    def check(self, X: Any, unknown: dict[int, str]) -> Extrapolation:
        """Judge encoded rows. `unknown` holds the reasons of those with a new category."""
        reasons, step = dict(unknown), max(1, 2**20 // (X.shape[1] + 1))
        for start in range(0, X.shape[0], step):
            block = X[start : start + step]
            for row, reason in self._reasons(block.toarray() if is_sparse(block) else block).items():
                reasons.setdefault(start + row, reason)
        outside = np.zeros(X.shape[0], dtype=bool)
        outside[list(reasons)] = True
        return Extrapolation(frozen(outside), MappingProxyType(dict(sorted(reasons.items()))))

    def _reasons(self, X: Array) -> dict[int, str]:
        names, reasons = self.data.terms.features, {}
        margin = _MARGIN * (self.high - self.low)
        beyond = ~((self.low - margin <= X) & (self.high + margin >= X))
        for row in np.flatnonzero(beyond.any(axis=1)).tolist():
            j = int(beyond[row].argmax())
            fault = (
                f"= {X[row, j]:.10g} is outside the fitted range, {self.low[j]:.10g} to {self.high[j]:.10g}"
            )
            reasons[row] = f"{names[j]} {'is missing' if np.isnan(X[row, j]) else fault}"
        if self.basis is None:
            return reasons
        Z, aliases = np.where(beyond, 0.0, X - self.data.origin), self.basis.aliases
        size = _MARGIN * (self.high - self.low) + 1e-14 * np.maximum(-self.low, self.high)
        broken = size @ np.abs(aliases[1:]) < np.abs(project(aliases, Z)).T
        names = tuple(redundant(self.basis.kept, self.data.terms))
        for row, j in np.argwhere(broken).tolist():
            reasons.setdefault(
                row, f"{names[j]} followed from the other columns in every fitted row, but not here"
            )
        ratios = np.square(project(self.basis.T, Z)).sum(axis=0) / max(self.reach, 1e-300)
        for row in np.flatnonzero(ratios > 1 + _MARGIN).tolist():
            reasons.setdefault(
                row,
                f"each value is in range, but not their combination: its leverage is {ratios[row]:.3g} times "
                "the greatest in the fit",
            )
        return reasons
