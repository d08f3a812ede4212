"""The engine's state is Structs of arrays. An array is replaced, never written to, once it is state."""

from collections.abc import Sequence
from copy import copy
from typing import Any, Self, TypeVar

import msgspec
import numpy as np
from msgspec.structs import astuple
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
T = TypeVar("T")

MINUTE, HOUR, DAY = 60.0, 3_600.0, 86_400.0
NEVER = float("inf")
TINY = 1e-30  # the least divisor


class Columns(msgspec.Struct, frozen=True):
    """Arrays that share their last axis; the first has no other."""

    def __len__(self) -> int:
        return len(astuple(self)[0])

    def __getitem__(self, at: slice | Array) -> Self:
        arrays = astuple(self)
        if isinstance(at, slice):
            return type(self)(*[array[..., at] for array in arrays])
        at = at.nonzero()[0] if at.dtype == bool else at
        return type(self)(*[array.take(at, -1) for array in arrays])

    def __add__(self, other: Self) -> Self:
        return type(self)(
            *[np.concatenate(pair, -1) for pair in zip(astuple(self), astuple(other), strict=True)]
        )

    def copy(self) -> Self:
        """Lets go of the larger arrays that slices keep alive."""
        return type(self)(*[array.copy() for array in astuple(self)])


def beside(arrays: Sequence[Array]) -> Array:
    """Joined along their last axis."""
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, -1)


def each_repeated(values: Sequence[ArrayLike], counts: list[int]) -> Array:
    """Along a new last axis. A lone value is left to broadcast."""
    stacked = np.array(values)
    stacked = stacked.transpose(*range(1, stacked.ndim), 0)
    return stacked if len(values) == 1 else stacked.repeat(counts, -1)


def clone(state: T) -> T:
    """A copy that can change without changing `state`. Arrays and frozen Structs are shared."""
    twin: Any = state
    if isinstance(state, list):
        twin = [clone(item) for item in state]
    elif isinstance(state, dict):
        twin = {key: clone(item) if isinstance(item, msgspec.Struct) else item for key, item in state.items()}
    elif isinstance(state, msgspec.Struct) and not state.__struct_config__.frozen:
        twin = copy(state)
        for name, value in zip(state.__struct_fields__, astuple(state), strict=True):
            if isinstance(value, list | dict | msgspec.Struct):
                setattr(twin, name, clone(value))
    return twin  # type: ignore[no-any-return]


def _plain(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        return (
            value.dtype.str,
            value.shape,
            value.ravel().tolist() if value.dtype == object else value.tobytes(),
        )
    raise NotImplementedError(type(value))


def _array(_: object, value: Any) -> Array:
    dtype, shape, data = value
    return (np.array(data, object) if isinstance(data, list) else np.frombuffer(data, dtype)).reshape(shape)


def encode(state: object) -> bytes:
    return msgspec.msgpack.encode(state, enc_hook=_plain)


def decode(data: bytes, kind: type[T]) -> T:
    return msgspec.msgpack.decode(data, type=kind, dec_hook=_array)


def middle(values: Array, share: float = 0.5) -> float:
    """An order statistic; much quicker than `np.quantile` on the small arrays here."""
    at = min(int(len(values) * share), len(values) - 1)
    return float(np.partition(values, at)[at])
