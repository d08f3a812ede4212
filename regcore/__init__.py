"""Linear, penalised, robust and logistic regression with honest inference."""

from ._moments import Moments, group_sums
from ._online import logistic_moments, working_response
from ._spectrum import ridge_loo

__all__ = ["Moments", "group_sums", "logistic_moments", "ridge_loo", "working_response"]
