"""Counts a call once, though it is sent again or repeated by a span in another batch."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from ridgewatch.ingest.rows import Rows

CAPACITY = 200_000  # keys in each of two generations


class Call(Struct, gc=False):
    """The keys of one row: signed 64-bit numbers, the same in every process."""

    signs: Sequence[int]  # it is a repeat if any of these is known
    leaves: Sequence[int]  # known from then on, repeat or not


class Calls(NamedTuple):
    rows: Rows
    keys: list[Call]  # one for each row


class Memory:
    """The most recent keys. Not thread-safe."""

    def __init__(self) -> None:
        self.young: set[int] = set()
        self.old: set[int] = set()

    def admit(self, calls: Calls) -> tuple[Rows, bytes]:
        """The rows that are new, in order, and the keys that were learned."""
        young, old, rows = self.young, self.old, calls.rows
        kept, learned = [], set[int]()
        for index, call in enumerate(calls.keys):
            if learned.isdisjoint(signs := call.signs) and young.isdisjoint(signs) and old.isdisjoint(signs):
                kept.append(index)
            learned.update(call.leaves)
        learned = learned - young - old
        young |= learned
        self._age()
        if len(kept) < len(rows):
            broken = rows.broken and {
                at: rows.broken[row] for at, row in enumerate(kept) if row in rows.broken
            }
            rows = Rows([rows.events[row] for row in kept], broken, rows.sample)
        return rows, array("q", learned).tobytes()

    def learn(self, keys: bytes) -> None:
        self.young.update(array("q", keys))
        self._age()

    def forget(self, keys: bytes) -> None:
        for generation in (self.young, self.old):
            generation.difference_update(array("q", keys))

    def _age(self) -> None:
        if len(self.young) > CAPACITY:
            self.young, self.old = set(), self.young
