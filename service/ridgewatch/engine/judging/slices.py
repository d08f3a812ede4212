"""Slice values, such as a region or a version, each of which is watched on its own."""

import numpy as np
from msgspec import Struct

from ridgewatch.engine.plan import MAX_SLICE_VALUES, Plan
from ridgewatch.engine.rows import NO_TEXT, Names, Rows
from ridgewatch.engine.state import Array

VERSION = "version"  # a new value of this slice is a deploy
ESTABLISHED = 1_000  # rows of the segment after which an unseen value is news, not a rare old one


class Slot(Struct, frozen=True):
    field: int
    code: int
    value: str
    since: float
    newcomer: bool  # judged at once against the whole; an old value first has its own level learned

    def term(self, plan: Plan) -> str:
        return f"{plan.monitor.slices[self.field]}={self.value}"

    def holds(self, rows: Rows) -> Array:
        held: Array = rows.slices[self.field] == self.code
        return held


def place(slots: list[Slot], rows: Rows, names: Names) -> tuple[list[Slot], list[Array]]:
    """The slots with new values added, first come first served, and for each field each row's slot or -1."""
    slots, places = list(slots), []
    for field, codes in enumerate(rows.slices):
        at = np.full(len(rows), -1)
        own = [i for i, slot in enumerate(slots) if slot.field == field]
        for i in own:
            np.putmask(at, codes == slots[i].code, i)
        unplaced = np.flatnonzero((at < 0) & (codes != NO_TEXT))
        for _ in range(MAX_SLICE_VALUES - len(own)):
            if not len(unplaced):
                break
            row, same = unplaced[0], codes[unplaced] == codes[unplaced[0]]
            at[unplaced[same]], unplaced = len(slots), unplaced[~same]
            code = int(codes[row])
            slots.append(
                Slot(field, code, names[code], float(rows.time[row]), bool(rows.seq[row] >= ESTABLISHED))
            )
        places.append(at)
    return slots, places


def full(plan: Plan, slots: list[Slot]) -> list[str]:
    """The fields that have no room for another value."""
    fields = [slot.field for slot in slots]
    return [name for i, name in enumerate(plan.monitor.slices) if fields.count(i) == MAX_SLICE_VALUES]
