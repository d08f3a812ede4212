"""What is kept of scored rows until they have been learned, and while an incident may need explaining."""

import numpy as np
from msgspec import Struct

from ridgewatch.engine.learning import samples
from ridgewatch.engine.rows import Rows
from ridgewatch.engine.state import Array


class Pending(Struct):
    recent: Rows  # a sample, thinner the further back
    held: dict[int, Array] = {}  # by target: the sums for XᵀWX and XᵀWy of the latest buckets

    def extend(self, rows: Rows, held: dict[int, Array], rarity: list[float]) -> None:
        if len(rows):
            self.recent = samples.extended(self.recent, rows, rarity)
        for t, sums in held.items():
            self.held[t] = np.concatenate([self.held[t], sums]) if t in self.held else sums
