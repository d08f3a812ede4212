"""Which terms moved: the fewest that account for an incident's rows."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from regcore import proportional
from ridgewatch.engine.learning.baseline import ABSURD, Baseline
from ridgewatch.engine.state import TINY, Array
from ridgewatch.records import Cause

# What an account must gain, in χ², over "everything changed alike".
ONE_TERM, ANOTHER_TERM, ONE_SLICE = 0.5, 12.0, 10.0
MAX_TERMS = 3
MOST = 0.75  # of the extra failures, for a slice to be blamed
LEAST_SHARE = 0.02
LEAST_ALIKE_SHARE = 0.1  # when all terms seem to move alike, the rows say little about the small ones
LEAST_TAIL_ROWS, TAIL_PART = 3, 0.7  # a tail is the account if so many rows hold this part of the excess

Form = Literal["whole", "terms", "slice", "tail"]


@dataclass(frozen=True)
class Account:
    form: Form
    causes: list[Cause]
    change: float  # of the mean, over all the rows
    tail_share: float = 0.0
    tail_factor: float = 1.0


def account(
    baseline: Baseline,
    terms: list[str],
    X: Array,
    y: Array,
    expected: Array,
    slices: dict[str, Array],
) -> Account:
    """`y` includes the pad, and `slices` maps a term to its rows."""
    n, line, mean = len(y), baseline.line(X), baseline.mean(expected)
    residual = np.log(y / expected)
    design = np.vstack([np.ones(n), X])
    scale = max(baseline.scale, proportional.spread(residual) / 2)

    def fit(parts: Array, price: float) -> tuple[float, Array, Array]:
        delta, loss = proportional.shift(parts.T, residual, scale)
        return n * np.log(max(loss / n, (baseline.scale / 4) ** 2)) + price, delta, delta @ parts

    def change(rise: Array) -> float:
        """Of the observed sum, in which no row counts far beyond what the account gives it."""
        observed = np.minimum(y, expected * (1 + rise) * np.exp(baseline.tail)).sum() - n * baseline.pad
        return float(observed / max(mean.sum(), n * baseline.pad / 10, TINY) - 1)

    def ranked(moved: dict[int, float]) -> list[Cause]:
        added = {j: delta * design[j].mean() for j, delta in moved.items()}
        total, before = sum(added.values()) or 1.0, baseline.coefficients.tolist()
        causes = [
            Cause(terms[j], before[j], before[j] + float(moved[j]), float(added[j] / total)) for j in moved
        ]
        return sorted(
            (each for each in causes if abs(each.share) >= LEAST_SHARE), key=lambda each: -each.share
        )

    def alike(form: Form, real: float, **tails: float) -> Account:
        causes = ranked(dict(enumerate((real * baseline.coefficients).tolist())))
        return Account(form, [each for each in causes if each.share >= LEAST_ALIKE_SHARE], real, **tails)

    score, _, rise = fit(np.ones((1, n)), 0)
    best, explained = alike("whole", change(rise)), rise
    chosen: list[int] = []
    usable = [j for j in range(len(design)) if design[j].any()]
    for size in range(min(MAX_TERMS, len(usable), n // 5)):
        price = ONE_TERM + size * ANOTHER_TERM
        fits = {j: fit(design[[*chosen, j]] / line, price) for j in usable if j not in chosen}
        chosen.append(min(fits, key=lambda j: fits[j][0]))
        own, delta, rise = fits[chosen[-1]]
        before = baseline.coef[chosen]
        absurd = ((before > 0) & (delta < -1.1 * before)).any()  # nothing that took time now gives it back
        if own < score and not absurd:
            score, explained = own, rise
            best = Account("terms", ranked(dict(zip(chosen, delta.tolist(), strict=True))), change(rise))
        elif size:
            break
    for term, held in slices.items():
        if 0 < held.sum() < n:
            own, delta, rise = fit(held[None].astype(float), ONE_SLICE)
            if own < score:
                score, explained, usual = own, rise, float(mean[held].mean())
                after = usual + float(delta[0] * expected[held].mean()) * baseline.mean_ratio
                best = Account("slice", [Cause(term, usual, after, 1.0)], change(rise))
    far = residual - np.log1p(np.maximum(explained, 0)) > baseline.tail
    real = change(np.full(n, ABSURD / np.exp(baseline.tail)))
    if far.sum() >= LEAST_TAIL_ROWS and (y - expected)[far].sum() > TAIL_PART * real * mean.sum() > 0:
        return alike(
            "tail", real, tail_share=float(far.mean()), tail_factor=float(np.exp(np.median(residual[far])))
        )
    return best


def failure_causes(failed: Array, chance: Array, slices: dict[str, Array]) -> list[Cause]:
    """The slice that holds far more of the extra failures than of the requests, if any does."""
    extra = failed - chance
    total = extra.sum()
    found = [
        Cause(term, float(chance[held].mean()), float(failed[held].mean()), float(extra[held].sum() / total))
        for term, held in slices.items()
        # The last clause: were failures spread evenly, so many would rarely fall in the slice.
        if extra[held].sum() > MOST * total > 0
        and held.mean() < MOST
        and held.mean() ** (MOST * total) < 0.01
    ]
    return sorted(found, key=lambda cause: -cause.after)[:1]
