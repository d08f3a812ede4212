"""Judging predicted probabilities: calibration, and where to draw the line."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ._hypotheses import Hypothesis
from ._types import Array, frozen


@dataclass(frozen=True, eq=False)
class Calibration:
    """Rows in bins of about equal size, from the least likely to the most.

    Attributes:
        predicted: Each bin's mean probability.
        observed: Its share of 1s.
        count: Its number of rows, or total weight.
        brier: The mean squared error of the probabilities.
        test: Hosmer and Lemeshow's test that the two agree.
    """

    predicted: Array
    observed: Array
    count: Array
    brier: float
    test: Hypothesis

    @classmethod
    def of(cls, p: Array, y: Array, w: Array, bins: int, fitted: bool) -> Calibration:
        """Bin the rows. Equal probabilities share a bin, so there may be fewer than asked for."""
        if bins < 2:
            raise ValueError(f"bins must be at least 2, not {bins}")
        edges = np.quantile(p, np.arange(1, bins) / bins, weights=w, method="inverted_cdf")
        codes = np.unique(np.searchsorted(edges, p), return_inverse=True)[1]
        count, expected, ones = (np.bincount(codes, values).astype(float) for values in (w, w * p, w * y))
        test = Hypothesis("Hosmer–Lemeshow", reason="the probabilities take too few distinct values")
        if (df := len(count) - 2 * fitted) > 0:
            variances = np.maximum(expected * (1 - expected / count), 1e-200)
            test = Hypothesis.chi2(test.name, float(np.sum((ones - expected) ** 2 / variances)), df)
        brier = float(np.average((y - p) ** 2, weights=w))
        return cls(frozen(expected / count), frozen(ones / count), frozen(count), brier, test)


@dataclass(frozen=True)
class Threshold:
    """The rule "predict 1 when the probability is at least `value`" that costs least on some rows.

    Attributes:
        value: Midway between the probabilities on either side; 0 for always and infinity for never.
        cost: The mean cost for a row.
        false_positives: The number of such mistakes, or their total weight.
        false_negatives: Likewise.
        calibrated: The best threshold if the probabilities are right, which is steadier on few rows.
    """

    value: float
    cost: float
    false_positives: float
    false_negatives: float
    calibrated: float

    @classmethod
    def of(cls, p: Array, y: Array, w: Array, false_positive: float, false_negative: float) -> Threshold:
        """Try every cut between distinct probabilities."""
        if not (0 < false_positive < math.inf and 0 < false_negative < math.inf):
            raise ValueError("the costs of a false positive and a false negative must both be above 0")
        values, codes = np.unique(p, return_inverse=True)
        missed = np.append(0.0, np.cumsum(np.bincount(codes, w * y)))
        false = np.append(np.cumsum(np.bincount(codes, w * (1 - y))[::-1])[::-1], 0.0)
        costs = false_positive * false + false_negative * missed
        best = int(costs.argmin())
        cuts = np.concatenate([[0.0], (values[1:] + values[:-1]) / 2, [math.inf]])
        calibrated = false_positive / (false_positive + false_negative)
        return cls(
            float(cuts[best]),
            float(costs[best] / w.sum()),
            float(false[best]),
            float(missed[best]),
            calibrated,
        )
