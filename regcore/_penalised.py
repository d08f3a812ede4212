"""The results of ridge, lasso and elastic-net fits."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from ._data import Data
from ._errors import InferenceError
from ._linear import LinearFit
from ._ols import solve
from ._root import Root
from ._types import Array, frozen


@dataclass(frozen=True, eq=False)
class Path:
    """A model's coefficients over a range of penalties.

    Attributes:
        names: The coefficients' names.
        alphas: The penalties, largest first.
        coef: A row of coefficients for each penalty, intercept first.
        cv_error: The cross-validated mean squared error of each penalty, if one was chosen by it.
    """

    names: tuple[str, ...]
    alphas: Array
    coef: Array
    cv_error: Array | None = None

    @classmethod
    def of(cls, source: Root | Data, alphas: Array, thetas: Array, cv_error: Array | None = None) -> Path:
        """The path whose θ are the columns of `thetas`."""
        coef, terms = thetas.T.copy(), source.terms
        coef[:, 0] += source.y_origin - coef[:, 1:] @ source.origin
        return cls(
            ("intercept",) * terms.intercept + terms.features,
            frozen(alphas),
            frozen(coef[:, int(not terms.intercept) :]),
            None if cv_error is None else frozen(cv_error),
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PenalisedFit(LinearFit):
    """A ridge, lasso or elastic-net fit. `l1_ratio` is 0 for ridge and 1 for the lasso."""

    l1_ratio: float = 0.0
    _path: Path | Callable[[], Path] | None = None

    @classmethod
    def unpenalised(cls, root: Root, data: Data | None) -> PenalisedFit:
        """The fit at a penalty of 0, which is least squares and keeps its tests."""
        if data is not None:
            data.require_narrow("a penalty of 0")
        fit = solve(root, data, warn=True)
        return cls(**{field.name: getattr(fit, field.name) for field in fields(LinearFit)})

    @cached_property
    def path(self) -> Path:
        """The coefficients over the penalties tried or, if one penalty was given, over the default range."""
        if isinstance(self._path, Path):
            return self._path
        if isinstance(self._factored, PenalisedFit):
            return self._factored.path
        if self._path is None:
            raise InferenceError("this fit has no path; ridge_path and lasso_path compute one")
        return self._path()

    @property
    def cv_r2(self) -> float:
        """R² of the cross-validation that chose the penalty, so slightly optimistic."""
        if not isinstance(self._path, Path) or self._path.cv_error is None:
            raise InferenceError("this fit was not cross-validated; use cross_validate, ridge_cv or lasso_cv")
        assert self._data is not None
        return self._explained(float(np.min(self._path.cv_error) * self._data.w.sum()))
