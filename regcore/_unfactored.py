"""Penalised fits of many columns that skip factoring the rows: when to use them, and what they share.

The solvers are in `_refinement`, `_conjugate` and `_working_sets`. On sparse data they only multiply by X and
Xᵀ. On dense data they are a shortcut, and one that cannot reach full accuracy gives up by returning None.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ._data import MOST_COLUMNS, Data
from ._fit import located
from ._input import is_sparse
from ._penalised import Path, PenalisedFit
from ._standardised import Standardised
from ._types import Array

# Gradient solvers stop when the gradient is this share of its size at zero.
TOLERANCE = 1e-10
MOST_STEPS = 50_000
STALLED = "the gradient solver did not converge; raise alpha, or standardise the features"


def required(data: Data) -> bool:
    """Whether X is sparse and factoring it would take more than about a second."""
    n, p = data.X.shape
    return is_sparse(data.X) and (n * p * min(n, p) > 2e9 or p > MOST_COLUMNS)


def pays(data: Data, rows_per_column: int = 12) -> bool:
    """Whether X is dense, with so many columns for its rows that factoring is most of the work."""
    n, p = data.X.shape
    return not is_sparse(data.X) and p >= 100 and 20 <= n <= rows_per_column * p


class _UnfactoredFit(PenalisedFit):
    """A penalised fit whose rows were not factored."""

    @property
    def tss(self) -> float:
        data = self._rows
        y = data.y - data.y_origin
        return float(data.w @ (y - np.average(y, weights=data.w) * data.terms.intercept) ** 2)


@dataclass(frozen=True, eq=False)
class Problem:
    """Least squares of y on Z under weights w that sum to 1, once the intercept, `level`, is taken out.

    The penalty applies to b·units, for the coefficients b of Z.
    """

    data: Data
    Z: Standardised
    y: Array
    w: Array
    units: Array
    level: float

    @classmethod
    def of(cls, data: Data, standardize: bool) -> Problem:
        """Centre and scale the rows."""
        Z, w, y = Standardised.of(data), data.w / data.w.sum(), data.y - data.y_origin
        level = float(w @ y) * data.terms.intercept
        return cls(data, Z, y - level, w, Z.penalty_units(standardize), level)

    def ridge_penalty(self, alpha: float) -> Array:
        """The factor of each b² that `ridge` adds to the weighted mean squared error."""
        penalty: Array = alpha / self.data.w.sum() * self.units**2
        return penalty

    def fit(
        self,
        model: str,
        alpha: float,
        l1_ratio: float,
        b: Array,
        factor: Callable[[], PenalisedFit],
        path: Path | None = None,
    ) -> PenalisedFit:
        """The result for the solution b. `factor` gives the same fit by factoring the rows."""
        data, residuals = self.data, self.y - self.Z.times(b)
        return _UnfactoredFit(
            model=model,
            alpha=float(alpha),
            l1_ratio=l1_ratio,
            rss=float(data.w @ residuals**2),
            _df=int(np.count_nonzero(b)) + data.terms.intercept if l1_ratio == 1 else np.nan,
            _data=data,
            _known_residuals=residuals,
            _factor=None if is_sparse(data.X) else factor,
            _path=path,
            **located(data, self.Z.theta(self.level, b), data.y_origin),
        )
