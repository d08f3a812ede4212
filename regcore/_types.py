"""Type aliases shared by the package."""

from typing import Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]
Index = NDArray[np.intp]
Cov = Literal["classical", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"]

EPS = float(np.finfo(float).eps)

_Scalar = TypeVar("_Scalar", bound=np.generic)


def frozen(array: NDArray[_Scalar]) -> NDArray[_Scalar]:
    """The same array, made read-only."""
    array.setflags(write=False)
    return array
