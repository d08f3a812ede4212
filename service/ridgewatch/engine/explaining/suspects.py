"""The requests most worth investigating."""

import numpy as np
from msgspec import Struct

from ridgewatch.engine.plan import Plan
from ridgewatch.engine.rows import Names, Rows
from ridgewatch.engine.state import DAY, Array
from ridgewatch.records import Request, moment

SHOWN = 10
MOST = 6 * SHOWN  # more are pruned
KEPT_FOR = 7 * DAY
UNUSUAL = 2.5  # standard deviations
UNFITTED = np.log(10)  # with no fit yet, a request is unusual at ten times the median


class Suspects(Struct, frozen=True):
    """Rows of one target, in order, with their expected values and residuals."""

    rows: Rows
    expected: Array
    residual: Array

    def __getitem__(self, at: Array) -> "Suspects":
        return Suspects(self.rows[at], self.expected[at], self.residual[at])

    def after(self, earlier: "Suspects | None", target: int) -> "Suspects":
        """Added to the earlier ones."""
        new = self.top(target)
        if earlier:
            new = Suspects(
                earlier.rows + new.rows,
                np.concatenate([earlier.expected, new.expected]),
                np.concatenate([earlier.residual, new.residual]),
            )
        return new.pruned(target) if len(new.residual) > MOST else new

    def excess(self, target: int) -> Array:
        excess: Array = self.rows.y[target] - self.expected
        return excess

    def pruned(self, target: int) -> "Suspects":
        """Keeps those that wasted most lately, and the worst since any moment that may prove an onset."""
        time, size = self.rows.time, self.residual
        kept = np.triu(size[:, None] < size).sum(axis=1) < SHOWN // 2
        kept[: -4 * SHOWN] = False
        recent = time > time[-1] - KEPT_FOR
        kept[np.argsort(-self.excess(target) * recent, kind="stable")[:SHOWN]] = True
        return self[kept & recent]

    def top(self, target: int) -> "Suspects":
        """No more than `pruned` could keep, if these rows began and ended together."""
        if len(self.residual) <= SHOWN:
            return self
        half = SHOWN // 2
        return self[
            np.union1d(
                self.residual.argpartition(-half)[-half:], self.excess(target).argpartition(-half)[-half:]
            )
        ]

    def requests(self, plan: Plan, target: int, names: Names, size: Array) -> list[Request]:
        """The largest by `size`."""
        rows = self.rows
        return [
            Request(
                id=rows.ids[0, i] if len(rows.ids) else None,
                at=moment(rows.time[i]),
                observed=float(rows.y[target, i]),
                expected=float(self.expected[i]),
                features=dict(zip(plan.numbers, rows.x[:, i].tolist(), strict=True))
                | {
                    name: names.get(int(code), "")
                    for name, code in zip(plan.categories, rows.levels[:, i], strict=True)
                },
            )
            for i in np.argsort(-size, kind="stable")[:SHOWN]
        ]
