"""Linear, penalised, robust and logistic regression, with inference and diagnostics.

Names load when first used, so `Moments` and the other calls that a daemon makes need only numpy.

A fit passes through these modules:

    rows            _input, _data; from a formula, _table and _design; in pieces, _moments and _online
    factoring       _root, then _basis (least squares) or _spectrum (ridge)
    models          _ols, _ridge, _lasso, _huber, _logistic
    their solvers   _active_set, _newton, _separation; for many columns, see _unfactored
    results         _fit, _linear, _penalised, _covariance
    judging them    _wald, _residuals, _diagnose, _extrapolation, _classification, _validation
    showing them    _hypotheses, _findings, _summary, _report, _plots
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import constrained as constrained
    from . import formula as formula
    from . import proportional as proportional
    from ._classification import Calibration as Calibration
    from ._classification import Threshold as Threshold
    from ._errors import ConvergenceError as ConvergenceError
    from ._errors import InferenceError as InferenceError
    from ._errors import NewCategoryWarning as NewCategoryWarning
    from ._errors import RankWarning as RankWarning
    from ._errors import SeparationError as SeparationError
    from ._extrapolation import Extrapolation as Extrapolation
    from ._findings import Diagnosis as Diagnosis
    from ._findings import Finding as Finding
    from ._fit import Fit as Fit
    from ._huber import HuberFit as HuberFit
    from ._huber import huber as huber
    from ._hypotheses import Hypothesis as Hypothesis
    from ._hypotheses import adjust_p as adjust_p
    from ._lasso import elastic_net as elastic_net
    from ._lasso import elastic_net_cv as elastic_net_cv
    from ._lasso import elastic_net_path as elastic_net_path
    from ._lasso import lasso as lasso
    from ._lasso import lasso_cv as lasso_cv
    from ._lasso import lasso_path as lasso_path
    from ._linear import LinearFit as LinearFit
    from ._logistic import LogisticFit as LogisticFit
    from ._logistic import logistic as logistic
    from ._moments import Moments as Moments
    from ._moments import group_sums as group_sums
    from ._ols import OLSFit as OLSFit
    from ._ols import ols as ols
    from ._ols import wls as wls
    from ._online import IncrementalLogistic as IncrementalLogistic
    from ._online import logistic_moments as logistic_moments
    from ._online import working_response as working_response
    from ._penalised import Path as Path
    from ._penalised import PenalisedFit as PenalisedFit
    from ._report import Report as Report
    from ._ridge import ridge as ridge
    from ._ridge import ridge_cv as ridge_cv
    from ._ridge import ridge_path as ridge_path
    from ._spectrum import ridge_loo as ridge_loo
    from ._validation import CrossValidation as CrossValidation
    from ._validation import cross_validate as cross_validate
    from ._validation import f_test as f_test
    from ._validation import lr_test as lr_test

_MODULES = ("constrained", "formula", "proportional")
_EXPORTS = {
    "_classification": ("Calibration", "Threshold"),
    "_findings": ("Diagnosis", "Finding"),
    "_errors": ("ConvergenceError", "InferenceError", "NewCategoryWarning", "RankWarning", "SeparationError"),
    "_extrapolation": ("Extrapolation",),
    "_fit": ("Fit",),
    "_huber": ("HuberFit", "huber"),
    "_hypotheses": ("Hypothesis", "adjust_p"),
    "_lasso": ("elastic_net", "elastic_net_cv", "elastic_net_path", "lasso", "lasso_cv", "lasso_path"),
    "_linear": ("LinearFit",),
    "_logistic": ("LogisticFit", "logistic"),
    "_moments": ("Moments", "group_sums"),
    "_ols": ("OLSFit", "ols", "wls"),
    "_online": ("IncrementalLogistic", "logistic_moments", "working_response"),
    "_penalised": ("Path", "PenalisedFit"),
    "_report": ("Report",),
    "_ridge": ("ridge", "ridge_cv", "ridge_path"),
    "_spectrum": ("ridge_loo",),
    "_validation": ("CrossValidation", "cross_validate", "f_test", "lr_test"),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted([*_MODULES, *_HOMES])

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return import_module(f".{name}", __name__)
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f".{_HOMES[name]}", __name__), name)
        return value

    def __dir__() -> list[str]:
        return __all__
