"""From what the user passes to checked arrays with names."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from ._errors import listed
from ._types import Array, Index


@lru_cache(maxsize=4)
def _numbered(count: int) -> tuple[str, ...]:
    return tuple([f"x{j + 1}" for j in range(count)])


@dataclass(frozen=True, eq=False)
class Terms:
    """The names of a model's columns, and how new rows become those columns.

    `labelled` says that the names came from the data, so that a DataFrame is matched by name. `spans` maps
    a formula's term to the names of its columns.
    """

    features: tuple[str, ...]
    intercept: bool = True
    response: str = "y"
    labelled: bool = False
    spans: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @classmethod
    def numbered(cls, count: int, intercept: bool = True, response: str = "y") -> Terms:
        """Terms called x1, x2 and so on."""
        return cls(_numbered(count), intercept, response)

    def encode(self, X: Any) -> tuple[Any, dict[int, str]]:
        """New rows as a matrix, and for each row with an unknown category, what that is."""
        if isinstance(X, Mapping):
            X = as_frame(X)
        elif self.labelled and hasattr(X, "iloc") and X.ndim == 1:
            # A Series is a row if its index holds names, and otherwise a column.
            if len(self.features) > 1 or self.features[0] in X.index:
                X = as_frame(X) if X.index.inferred_type == "string" else X
            elif X.name is not None:
                X = X.to_frame()
        if self.labelled and hasattr(X, "columns"):
            labels = {str(label): label for label in X.columns}
            if absent := [name for name in self.features if name not in labels]:
                raise ValueError(f"the new rows lack the columns {listed(absent)}")
            X = X[[labels[name] for name in self.features]]
        X, p = matrix(X), len(self.features)
        if X.ndim < 2:
            X = X.reshape((1, -1) if X.size and p != 1 else (X.size, p))
        if X.shape[1] != p:
            raise ValueError(f"the new rows have {X.shape[1]} columns, but the model has {p} features")
        return X, {}


@dataclass(frozen=True, eq=False)
class Encoded:
    """A matrix with its terms, which a model takes as its X. `rows` are positions in the user's table."""

    values: Any
    terms: Terms
    rows: Index


def is_sparse(X: Any) -> bool:
    """Whether X is a scipy sparse matrix, without importing scipy."""
    return hasattr(X, "tocsr")


def as_frame(table: Any) -> Any:
    """A DataFrame from a table, a mapping of columns, or one row as a mapping or a Series."""
    import pandas as pd

    if isinstance(table, pd.Series):
        table = table.to_dict() if table.index.inferred_type == "string" else table.to_frame()
    if isinstance(table, Mapping):
        if not any(map(np.ndim, table.values())):
            return pd.DataFrame([table])
        require_aligned(*table.values())
    return pd.DataFrame(table)


def labels_of(X: Any) -> tuple[str, ...] | None:
    """The names of the columns of a DataFrame, or of a named Series."""
    if hasattr(X, "columns"):
        return tuple(map(str, X.columns))
    return (str(X.name),) if getattr(X, "name", None) else None


def numbers(values: Any, name: str) -> Array:
    """Values as floats, with NaN for the missing and masked ones."""
    if type(values) is np.ndarray and values.dtype.kind in "biuf":
        return values.astype(float, copy=False)
    if hasattr(values, "filled") and isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float), np.nan)
    frame = hasattr(values, "iloc") and values.ndim == 2
    typed = values.dtypes.items() if frame else [(name, getattr(values, "dtype", None))]
    for label, dtype in typed:
        if getattr(dtype, "kind", "f") in "cmM" or str(dtype) in ("category", "str", "string"):
            raise ValueError(
                f"{label} holds {dtype} values, not real numbers; "
                "convert it, or use regcore.formula for categories"
            )
    try:
        if hasattr(values, "iloc"):
            values = values.to_numpy(dtype=float, na_value=np.nan)
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers ({error}); regcore.formula encodes categories") from None


def matrix(X: Any) -> Any:
    """X as a float array of at most two dimensions, or as a CSR matrix."""
    X = X.tocsr().astype(float, copy=False) if is_sparse(X) else numbers(X, "X")
    if X.ndim > 2:
        raise ValueError(f"X has shape {X.shape}; expected one row for each observation")
    return X


def vector(values: Any, name: str, n: int) -> Array:
    """A copy of one number for each of n rows."""
    array = numbers(values, name)
    if array.ndim == 0 or array.size != len(array):
        raise ValueError(f"{name} has shape {array.shape}; expected one value for each row")
    if len(array) != n:
        raise ValueError(f"X has {n} rows but {name} has {len(array)}; their lengths must match")
    return array.flatten()


def require_finite(values: Array, name: str, rows: Index | None = None) -> None:
    """Raise an error that names the first NaN or infinity."""
    finite = np.isfinite(values)
    if not finite.all():
        at = int(finite.argmin())
        raise ValueError(
            f"{name} is {'NaN' if np.isnan(values[at]) else 'infinite'} at row "
            f"{at if rows is None else rows[at]} (counting from 0; "
            f"{np.count_nonzero(~finite)} not finite in all); drop or fill such rows"
        )


def require_binary(y: Array, name: str) -> Array:
    """y, if it holds only 0 and 1."""
    if (other := (y != 0) & (y != 1)).any():
        raise ValueError(f"{name} must be 0 or 1 (or False or True) in every row, but holds {y[other][0]:g}")
    return y


def require_aligned(*arguments: Any) -> None:
    """Refuse pandas objects that hold the same rows in different orders, as rows are paired by position."""
    indexes = [argument.index for argument in arguments if hasattr(argument, "iloc")]
    for index in indexes[1:]:
        if len(index) == len(indexes[0]) and not index.equals(indexes[0]):
            raise ValueError("the pandas arguments have different indexes; align them, or pass .to_numpy()")


def require_penalty(alpha: float) -> float:
    """Alpha as a float, if it is a possible penalty."""
    if not isinstance(alpha, Real):
        raise ValueError(
            f"alpha must be one number, not {alpha!r}; ridge_cv and lasso_cv choose among several"
        )
    if not 0 <= alpha < math.inf:
        raise ValueError(f"alpha must be finite and not negative, not {alpha}")
    return float(alpha)


def require_penalties(alphas: Any) -> Array:
    """A grid of penalties, largest first."""
    grid = numbers(alphas, "alphas").ravel()
    if not len(grid) or not (np.isfinite(grid) & (grid > 0)).all():
        raise ValueError("alphas must be one or more finite numbers above 0")
    return np.unique(grid)[::-1]


def require_level(level: float) -> float:
    """The upper tail's quantile for a two-sided interval at this level."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level}")
    if level <= 0.1:
        raise ValueError(f"level is the interval's coverage, so you may mean {1 - level:g}, not {level}")
    return (1 + level) / 2


def label_codes(labels: Any, name: str, n: int, kept: Index | None) -> Index:
    """The kept rows' labels as 0, 1, 2 and so on, in order of first appearance."""
    import pandas as pd

    labels = labels if hasattr(labels, "iloc") else np.asarray(labels, dtype=getattr(labels, "dtype", object))
    if labels.shape != (n,):
        raise ValueError(f"{name} has shape {labels.shape}; expected one label for each of the {n} rows")
    codes: Index = pd.factorize(labels if kept is None else labels.take(kept))[0]
    if codes.min() < 0:
        raise ValueError(f"{name} has a missing label; give every row one")
    return codes
