"""Batches that are not yet part of every stored segment.

Storing each segment every minute would write far more than changed. So batches are stored as they come,
segments in turn, and after a restart the batches that a segment's stored form lacks are taken again.
"""

from collections.abc import Iterator, Mapping

import pyarrow as pa

from ridgewatch.engine import batch

PREFIX = "journal/"


Entry = tuple[int, pa.Table]


def joined(entries: list[Entry]) -> pa.Table:
    return pa.concat_tables([table for _, table in entries], promote_options="default")


class Journal:
    def __init__(self, state: Mapping[str, bytes], evaluated: int) -> None:
        numbers = sorted(int(key.removeprefix(PREFIX)) for key in state if key.startswith(PREFIX))
        self.sizes: dict[int, int] = {}  # rows of each stored entry
        self._taken = [number for number in numbers if number <= evaluated]
        self.queue = [self._read(state, number) for number in numbers if number > evaluated]
        self.last = max([evaluated, *numbers])
        self.queued = sum(len(table) for _, table in self.queue)
        self.unwritten: list[Entry] = []

    def redo(self, state: Mapping[str, bytes], rows: int) -> Iterator[list[Entry]]:
        """The stored entries that segments had already taken, about this many rows at a time."""
        entries, count = [], 0
        for number in self._taken:
            entries.append(self._read(state, number))
            count += self.sizes[number]
            if count >= rows or number == self._taken[-1]:
                yield entries
                entries, count = [], 0

    def _read(self, state: Mapping[str, bytes], number: int) -> Entry:
        table = batch.from_bytes(state[f"{PREFIX}{number}"])
        self.sizes[number] = len(table)
        return number, table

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
