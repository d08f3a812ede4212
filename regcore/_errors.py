"""Errors and warnings. Bad input of any other kind raises a plain `ValueError`.

ValueError
    SeparationError
    ConvergenceError
    InferenceError (also an AttributeError)
UserWarning
    RankWarning
    NewCategoryWarning
"""

import sys
import warnings
from collections.abc import Sequence
from types import FrameType


class SeparationError(ValueError):
    """Some columns, named in `columns`, predict the outcome perfectly, so no finite estimate exists."""

    def __init__(self, message: str, columns: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.columns = tuple(columns)


class ConvergenceError(ValueError):
    """An iterative solver stopped short of the optimum."""


class InferenceError(ValueError, AttributeError):
    """The statistic asked for is not valid for this kind of fit."""


class RankWarning(UserWarning):
    """The data cannot identify some coefficients, which are NaN."""


class NewCategoryWarning(UserWarning):
    """Rows to predict hold a category that the fit never saw; their predictions are NaN."""


def warn(warning: Warning) -> None:
    """Issue a warning that points at the first caller outside regcore."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)


def listed(items: Sequence[object], most: int = 8) -> str:
    """The first few items, for a message."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + rest
