"""Counts a call once, though it is sent again or repeated by a span in another batch."""

from array import array
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ridgewatch.ingest.columns.chunks import Chunk
from ridgewatch.ingest.columns.values import Mask, Places
from ridgewatch.ingest.formats.rows import Rows

CAPACITY = 200_000  # keys in each of two generations

Ids = NDArray[np.uint64]


class Keys(NamedTuple):
    """Pairs of a row and a key, which is the same in every process. A row may have any number."""

    rows: Places
    keys: Ids


NO_KEYS = Keys(np.empty(0, np.intp), np.empty(0, np.uint64))


class Calls(NamedTuple):
    table: Chunk
    names: dict[str, Any] | None = None  # shows what the sender's fields are called
    signs: Keys = NO_KEYS  # a row is a repeat if any of its signs is known
    leaves: Keys = NO_KEYS  # known from their row on, repeat or not


class Memory:
    """The most recent keys. Not thread-safe."""

    def __init__(self) -> None:
        self.young: set[int] = set()
        self.old: set[int] = set()

    def admit(self, calls: Calls) -> tuple[Rows, bytes]:
        """The rows that are new, in order, and the keys that were learned."""
        table, names, signs, leaves = calls
        repeated = _after(signs, leaves)
        asked = signs.keys.tolist()
        if known := self.young.intersection(asked) | self.old.intersection(asked):
            repeated |= np.fromiter(map(known.__contains__, asked), bool, len(asked))
        learned = set(leaves.keys.tolist()) - self.young - self.old
        self.young |= learned
        self._age()
        if repeated.any():
            table = table.take(np.delete(np.arange(table.size), signs.rows[repeated]))
        return Rows([], None, names, table), array("Q", learned).tobytes()

    def learn(self, keys: bytes) -> None:
        self.young.update(array("Q", keys))
        self._age()

    def forget(self, keys: bytes) -> None:
        for generation in (self.young, self.old):
            generation.difference_update(array("Q", keys))

    def _age(self) -> None:
        if len(self.young) > CAPACITY:
            self.young, self.old = set(), self.young


def _after(signs: Keys, leaves: Keys) -> Mask:
    """Whether each sign was left by an earlier row."""
    keys, number = np.unique(np.concatenate([signs.keys, leaves.keys]), return_inverse=True)
    first = np.full(len(keys), np.iinfo(np.intp).max)
    np.minimum.at(first, number[len(signs.keys) :], leaves.rows)
    return np.asarray(first[number[: len(signs.keys)]] < signs.rows)
