"""What the fits of a continuous response share."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ._data import Data
from ._fit import Fit, located
from ._root import Root
from ._types import Array, frozen


def from_root(root: Root, data: Data | None, theta: Array) -> dict[str, Any]:
    """The fields of a `LinearFit` that follow from θ for the root's columns."""
    return located(root, theta, root.y_origin) | {"_data": data, "_known_root": root}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LinearFit(Fit):
    """A fit of a continuous response. `rss` is its weighted residual sum of squares."""

    rss: float
    _known_residuals: Array | None = None

    @cached_property
    def residuals(self) -> Array:
        """y − fitted for each row used."""
        if self._known_residuals is not None:
            return frozen(self._known_residuals)
        return frozen(self._rows.y - self.fitted)

    @cached_property
    def fitted(self) -> Array:
        """The prediction for each row used."""
        return frozen(self._rows.times(self._theta))

    @property
    def sigma(self) -> float:
        """The residual standard deviation of a row of weight 1."""
        return math.sqrt(self.rss / self.df_resid) if self.df_resid > 0 else math.nan

    @cached_property
    def tss(self) -> float:
        """The weighted sum of squares of y: about its mean or, if the model has no constant, about zero."""
        return float(self._root.squares(centred=self._has_constant)[-1])

    @property
    def r2(self) -> float:
        """1 − rss/tss; NaN if y is constant."""
        return self._explained(self.rss)

    @property
    def adjusted_r2(self) -> float:
        """R² with each sum of squares divided by its degrees of freedom."""
        return self._explained(self.sigma**2 * (self.nobs - self._has_constant))

    @property
    def log_likelihood(self) -> float:
        """Under independent normal errors of variance σ²/weight; infinite for an exact fit."""
        if self.rss == 0:
            return math.inf
        if self._data is None:
            # Moments do not keep the weights, so treat them as equal. Differences between fits are exact.
            log_weights = self.nobs * math.log(self._root.weight / self.nobs)
        else:
            log_weights = float(np.log(self._data.w).sum())
        return (log_weights - self.nobs * (math.log(2 * math.pi * self.rss / self.nobs) + 1)) / 2

    def _explained(self, squares: float) -> float:
        """The share of y's variation that is not in this sum of squared errors."""
        varies = self._known_root is None or math.sqrt(self.tss) > self._root.noise[-1]
        share = 1 - squares / self.tss if varies and self.tss else math.nan
        return 0.0 if abs(share) < 1e-14 else share
