"""Every model from a formula and a table: `formula.ols("latency ~ log(tokens) * C(model)", frame)`.

Formulas are formulaic's, and may hold any Python expression, so take them only from people you trust. Each
function passes its keywords to the model of the same name, and adds these:

    weights, groups, folds   may name a column
    missing                  "raise" (the default) or "drop", for rows with a missing value in a used column
    context                  a mapping of further names, such as your own functions, for the formula to use
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal, Protocol, TypeVar

from . import _huber, _lasso, _logistic, _ols, _ridge, _validation
from ._design import design
from ._fit import Fit
from ._input import as_frame

__all__ = [
    "cross_validate",
    "elastic_net",
    "elastic_net_cv",
    "elastic_net_path",
    "huber",
    "lasso",
    "lasso_cv",
    "lasso_path",
    "logistic",
    "ols",
    "ridge",
    "ridge_cv",
    "ridge_path",
    "wls",
]

_Result = TypeVar("_Result", covariant=True)


class _Model(Protocol[_Result]):
    def __call__(
        self,
        formula: str,
        data: Any,
        *,
        missing: Literal["raise", "drop"] = "raise",
        context: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> _Result: ...


def _from_formula(model: Callable[..., _Result]) -> _Model[_Result]:
    def fit(
        formula: str,
        data: Any,
        *,
        missing: Literal["raise", "drop"] = "raise",
        context: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> _Result:
        if not isinstance(formula, str):
            raise ValueError('the formula comes first, as text such as "y ~ a + b", and then the table')
        X, y, options = design(formula, as_frame(data), missing, dict(context or {}), options)
        return model(X, y, **options)

    fit.__name__ = fit.__qualname__ = model.__name__
    fit.__doc__ = f"`regcore.{model.__name__}` from a formula and a DataFrame, or a mapping of columns."
    return fit


ols = _from_formula(_ols.ols)
wls = _from_formula(_ols.wls)
ridge = _from_formula(_ridge.ridge)
ridge_cv = _from_formula(_ridge.ridge_cv)
ridge_path = _from_formula(_ridge.ridge_path)
lasso = _from_formula(_lasso.lasso)
lasso_cv = _from_formula(_lasso.lasso_cv)
lasso_path = _from_formula(_lasso.lasso_path)
elastic_net = _from_formula(_lasso.elastic_net)
elastic_net_cv = _from_formula(_lasso.elastic_net_cv)
elastic_net_path = _from_formula(_lasso.elastic_net_path)
huber = _from_formula(_huber.huber)
logistic = _from_formula(_logistic.logistic)


def cross_validate(
    model: Callable[..., Fit], formula: str, data: Any, **options: Any
) -> _validation.CrossValidation:
    """`regcore.cross_validate` of a model such as `regcore.huber`. Terms are encoded on all the rows."""

    def validated(X: Any, y: Any, **options: Any) -> _validation.CrossValidation:
        return _validation.cross_validate(model, X, y, **options)

    return _from_formula(validated)(formula, data, **options)
