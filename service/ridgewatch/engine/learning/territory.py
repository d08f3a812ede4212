"""Where the fit has data: each feature's range, their combinations, and the known categories."""

from collections import Counter

import numpy as np
from msgspec import Struct

from ridgewatch import words
from ridgewatch.engine.plan import Plan
from ridgewatch.engine.rows import Names, Rows
from ridgewatch.engine.state import Array, middle

EDGE = 0.005  # the share of rows, on each side, that may be absurd without widening a range
MARGIN = 0.5  # of a range's width: a straight line holds a little way past its data
LEAST_MARGIN = 0.1  # of its value, for a feature that has hardly varied
SMALL_SAMPLE = 25  # the margin grows by this / rows, because few rows understate a range
LEAST_LEVEL_ROWS = 5  # to give a category its own coefficient
MAX_LEVELS = 24  # for each categorical term


class Territory(Struct, frozen=True):
    low: Array  # [numeric terms, 1], as are the next four: the range that was seen,
    high: Array
    least: Array  # and the wider one that is judged
    most: Array
    centre: Array
    whiten: Array  # maps a centred row to a vector whose length is 1 at the edge of the known combinations
    levels: list[list[int]]  # the first of each term is its reference
    labels: Names

    @classmethod
    def of(cls, rows: Rows, names: Names, before: "Territory | None") -> "Territory":
        n, x = len(rows), rows.x.astype(float)
        ordered, edge = np.sort(x, axis=1), max(1, int(n * EDGE))
        low, high = ordered[:, [edge]], ordered[:, [n - 1 - edge]]
        slack = MARGIN + SMALL_SAMPLE / n
        margin = np.maximum(slack * (high - low), LEAST_MARGIN * np.minimum(abs(low), abs(high)))
        # What was never negative is a size, and a negative size is a sender's way to say "unknown".
        least, most = np.where(low < 0, low - margin, np.maximum(low - margin, 0)), high + margin
        usable = ((x >= least) & (x <= most)).all(axis=0)
        x = x[:, usable] if usable.any() else x
        centre = x.mean(axis=1, keepdims=True)
        sd = np.maximum(x.std(axis=1, keepdims=True), margin / 4) + 1e-30
        z = (x - centre) / sd
        correlation = z @ z.T / z.shape[1]
        np.fill_diagonal(correlation, 1.0001 + len(x) / n**2)
        whiten = np.linalg.inv(np.linalg.cholesky(correlation)) / sd.T
        distance = np.square(whiten @ (x - centre)).sum(axis=0)
        reach = max(middle(distance, 1 - EDGE), len(x) + 8) ** 0.5 * (1 + slack)
        levels = [_levels(codes, before.levels[i] if before else []) for i, codes in enumerate(rows.levels)]
        known = {**(before.labels if before else {}), **names}
        labels = {code: known.get(code, "") for codes in levels for code in codes}
        return cls(low, high, least, most, centre, whiten / reach, levels, labels)

    def distance(self, rows: Rows) -> Array:
        """The squared Mahalanobis distance, which leverage is linear in; 1 at the edge."""
        z = self.whiten @ (rows.x - self.centre)
        distance: Array = np.add.reduce(z * z)
        return distance

    def survey(self, rows: Rows) -> tuple[Array, Array]:
        """Which rows are inside, and a weight that bounds the pull of those far outside (Mallows)."""
        distance = self.distance(rows)
        inside = (distance <= 1) & np.logical_and.reduce((rows.x >= self.least) & (rows.x <= self.most))
        return inside & self.has_categories(rows) if self.levels else inside, 1 / np.maximum(distance, 1)

    def has_categories(self, rows: Rows) -> Array:
        """Which rows have only known ones."""
        known = np.ones(len(rows), bool)
        for codes, levels in zip(rows.levels, self.levels, strict=True):
            known &= np.isin(codes, levels)
        return known

    def design(self, plan: Plan, rows: Rows) -> Array:
        """The regressors, one row for each name in `terms` after the intercept."""
        if not self.levels:
            return rows.x.astype(float, copy=False)
        columns = [np.empty((0, len(rows)))]
        numbers, categories = iter(rows.x), zip(rows.levels, self.levels, strict=True)
        for term in plan.monitor.terms:
            value = next(numbers)[None] if term.numeric else np.ones((1, 1))
            if term.categorical:
                codes, known = next(categories)
                value = value * (codes == np.array(known[not term.numeric :], "u4")[:, None])
            columns.append(value)
        return np.concatenate(columns)

    def terms(self, plan: Plan) -> list[str]:
        terms, levels = [words.INTERCEPT], iter(self.levels)
        for term in plan.monitor.terms:
            if term.categorical:
                terms += [f"{term.name}[{self.labels[code]}]" for code in next(levels)[not term.numeric :]]
            else:
                terms.append(term.name)
        return terms

    def ranges(self, plan: Plan) -> dict[str, tuple[float, float]]:
        return dict(
            zip(
                plan.numbers, zip(self.low[:, 0].tolist(), self.high[:, 0].tolist(), strict=True), strict=True
            )
        )

    def full(self, plan: Plan) -> list[str]:
        """The categorical terms that have no room for another category."""
        return [
            name for name, known in zip(plan.categories, self.levels, strict=True) if len(known) == MAX_LEVELS
        ]

    def complaint(self, plan: Plan, rows: Rows, names: Names) -> tuple[str, str]:
        """The term that puts most of these outside rows outside, and how, to follow "have"."""
        found: list[tuple[float, str, str]] = []
        for side in rows.x > self.most, rows.x < self.least:
            for (name, (low, high)), values, out in zip(self.ranges(plan).items(), rows.x, side, strict=True):
                if out.any():
                    learned = " to ".join(dict.fromkeys(map(words.number, (low, high))))
                    typical = words.number(middle(values[out]))
                    text = f"{name} of about {typical}, where the fit has seen {learned}"
                    found.append((out.mean(), name, text))
        for name, codes, known in zip(plan.categories, rows.levels, self.levels, strict=True):
            for code, count in Counter(codes[~np.isin(codes, known)].tolist()).most_common(1):
                found.append((count / len(rows), name, f'the new category "{names.get(code, "")}" of {name}'))
        share, term, text = max(found, default=(0.0, "", ""))
        if found and (share >= 0.3 or len(plan.numbers) < 2):
            return term, text
        # The features that carry the distance: (x − centre) ⊙ Σ⁻¹(x − centre) sums to it.
        centred = rows.x - self.centre
        parts = np.abs(centred * (self.whiten.T @ self.whiten @ centred)).mean(axis=1)
        pair = [plan.numbers[i] for i in sorted(parts.argsort()[-2:])]
        return ":".join(pair), f"a combination of {' and '.join(pair)} that the fit has not seen"


def _levels(codes: Array, before: list[int]) -> list[int]:
    """Known categories keep their places while they occur, so that the fit rarely changes its columns."""
    counts = Counter(codes.tolist())
    kept = [code for code in before if code in counts]
    new = [code for code, n in counts.most_common() if n >= LEAST_LEVEL_ROWS and code not in kept]
    return (kept + new)[:MAX_LEVELS] or [counts.most_common(1)[0][0]]
