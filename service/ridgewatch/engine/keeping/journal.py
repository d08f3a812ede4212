"""Batches that are not yet part of every stored segment.

Storing each segment every minute would write far more than changed. So batches are stored as they come,
segments in turn, and after a restart the batches that a segment's stored form lacks are taken again.
"""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate

import pyarrow as pa

from ridgewatch.engine import batch

PREFIX = "journal/"


Entry = tuple[int, pa.Table]


def joined(entries: list[Entry]) -> pa.Table:
    return pa.concat_tables([table for _, table in entries], promote_options="default")


class Journal:
    def __init__(self, stored: dict[int, bytes], evaluated: int) -> None:
        self.sizes: dict[int, int] = {}  # rows of each stored entry
        self._redo: list[Entry] = []
        self.queue: list[Entry] = []
        for number, data in sorted(stored.items()):
            table = batch.from_bytes(data)
            self.sizes[number] = len(table)
            (self._redo if number <= evaluated else self.queue).append((number, table))
        self.last = max([evaluated, *stored])
        self.queued = sum(len(table) for _, table in self.queue)
        self.unwritten: list[Entry] = []

    def redo(self, rows: int) -> Iterator[list[Entry]]:
        """The stored entries that segments had already taken, about this many rows at a time."""
        while self._redo:
            count = 1 + bisect_left(list(accumulate(len(table) for _, table in self._redo)), rows)
            entries, self._redo = self._redo[:count], self._redo[count:]
            yield entries

    def add(self, table: pa.Table, stored: bool) -> None:
        self.last += 1
        self.queue.append((self.last, table))
        self.queued += len(table)
        if stored:
            self.unwritten.append((self.last, table))

    def take(self) -> pa.Table:
        table = joined(self.queue)
        self.queue, self.queued = [], 0
        return table

    @property
    def rows(self) -> int:
        return sum(self.sizes.values()) + sum(len(table) for _, table in self.unwritten)

    def changes(self, covered: int, evaluated: int) -> dict[str, bytes | None]:
        """What to store, given that every stored segment has the entries up to `covered`."""
        changes: dict[str, bytes | None] = {}
        for number in [number for number in self.sizes if number <= covered]:
            del self.sizes[number]
            changes[f"{PREFIX}{number}"] = None
        groups: dict[int, list[Entry]] = {}
        for number, table in self.unwritten:
            if number > covered:
                groups.setdefault(number if number <= evaluated else self.last, []).append((number, table))
        for number, entries in groups.items():
            table = joined(entries).combine_chunks()
            self.sizes[number], changes[f"{PREFIX}{number}"] = len(table), batch.to_bytes(table)
        self.unwritten = []
        return changes
