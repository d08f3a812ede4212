"""Test results, distributions and corrections for multiple tests."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import special

from ._input import numbers, require_level
from ._types import Array


@dataclass(frozen=True)
class Hypothesis:
    """The result of a test. One that could not be computed has NaN figures and a `reason`."""

    name: str
    statistic: float = math.nan
    p_value: float = math.nan
    df: tuple[float, ...] = ()
    reason: str | None = None

    @classmethod
    def chi2(cls, name: str, statistic: float, df: float) -> Hypothesis:
        """A statistic that is χ² under the null."""
        return cls(name, float(statistic), float(special.chdtrc(df, max(statistic, 0.0))), (df,))

    @classmethod
    def f(cls, name: str, statistic: float, df: float, df_resid: float) -> Hypothesis:
        """A statistic that is F under the null."""
        if math.isinf(df_resid):
            return cls(name, float(statistic), cls.chi2(name, statistic * df, df).p_value, (df, df_resid))
        p_value = special.fdtrc(df, df_resid, max(statistic, 0.0))
        return cls(name, float(statistic), float(p_value), (df, df_resid))

    @property
    def result(self) -> str:
        """The figures, or the reason, in words."""
        if self.reason is not None:
            return f"not computed, as {self.reason}"
        df = ", ".join(f"{value:.10g}" for value in self.df)
        law = f"χ²({df})" if len(self.df) == 1 else f"F({df})"
        return f"{law} = {self.statistic:.4g}, {p_text(self.p_value)}"

    def __str__(self) -> str:
        return f"{self.name}: {self.result}"


def p_text(p: float) -> str:
    """A p-value for a sentence."""
    return "p < 1e-15" if p < 1e-15 else f"p = {p:.2g}"


def two_sided(statistic: Array, df: float) -> Array:
    """P-values of t statistics, or of z statistics if `df` is infinite."""
    return np.asarray(2 * special.stdtr(df, -np.abs(statistic)), dtype=float)


def interval(centre: Array, se: Array, df: float, level: float) -> Array:
    """Rows of lower and upper limits."""
    reach = special.stdtrit(df, require_level(level)) * se
    return np.column_stack([centre - reach, centre + reach])


def adjust_p(p_values: Any, method: Literal["holm", "bh"] = "holm") -> Array:
    """P-values corrected for being many. NaN stays NaN and is not counted.

    "holm" bounds the chance of any false rejection. "bh" (Benjamini–Hochberg) bounds the expected share of
    rejections that are false, for independent or positively dependent tests.
    """
    p = numbers(p_values, "p_values")
    if p.ndim != 1 or ((p < 0) | (p > 1)).any():
        raise ValueError("p_values must be a list of numbers from 0 to 1")
    count = np.count_nonzero(~np.isnan(p))
    order, rank = np.argsort(p)[:count], np.arange(1, count + 1)
    adjusted = np.full(len(p), np.nan)
    if method.lower() == "holm":
        adjusted[order] = np.maximum.accumulate(p[order] * rank[::-1])
    elif method.lower() == "bh":
        adjusted[order] = np.minimum.accumulate((p[order] * count / rank)[::-1])[::-1]
    else:
        raise ValueError(f'method must be "holm" or "bh", not {method!r}')
    return adjusted.clip(max=1.0)
