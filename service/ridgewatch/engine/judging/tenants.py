"""Requests of one tenant share their luck, so many of them are less evidence than they seem."""

from math import exp

import numpy as np
from msgspec import Struct

from ridgewatch.engine.rows import NO_TEXT, Rows
from ridgewatch.engine.state import HOUR, MINUTE, Array

LANES = 128  # tenants are hashed into this many counters, whatever their number
MEMORY = 30 * MINUTE  # how long a tenant's earlier requests count against its next
MAX_OFFSETS = 64
LEAST_CORRELATION = 0.003  # even where tenants seem alike, one counts as at most 1 / this many requests


class Offsets(Struct, frozen=True):
    """The lasting level of the busiest tenants, shrunken towards zero (the best linear predictor)."""

    tenants: Array  # sorted
    values: Array

    @classmethod
    def of(cls, rows: Rows, residual: Array) -> "Offsets | None":
        """Only what repeats in different hours counts, so one slow conversation leaves no mark."""
        named = rows.tenant != NO_TEXT
        visits = rows.tenant[named].astype("i8") << 24 | (rows.time[named] // HOUR).astype("i8") % (1 << 24)
        visits, visit = np.unique(visits, return_inverse=True)
        tenants, tenant = np.unique(visits >> 24, return_inverse=True)
        count = np.bincount(tenant)
        if (count > 1).sum() < 2:
            return None
        means = np.bincount(visit, residual[named]) / np.bincount(visit)
        means -= means.mean()
        sums = np.bincount(tenant, means)
        lasting = _pair_covariance(count, sums, np.bincount(tenant, means**2))
        passing = max(means.var() - lasting, 1e-12)
        if lasting < 2 * passing / np.sqrt((count - 1).sum()):
            return None
        busiest = np.sort(count.argsort(kind="stable")[-MAX_OFFSETS:])
        return cls(tenants[busiest].astype("u4"), (sums / (count + passing / lasting))[busiest])

    def at(self, tenant: Array) -> Array:
        at = np.minimum(self.tenants.searchsorted(tenant), len(self.tenants) - 1)
        offsets: Array = self.values[at] * (self.tenants[at] == tenant)
        return offsets


def _pair_covariance(count: Array, sums: Array, squares: Array) -> float:
    """The mean product of two values of one group, each group weighted by its size."""
    return float(((sums**2 - squares) / count).sum() / max((count - 1).sum(), 1))


class Correlation(Struct, frozen=True):
    """The correlation of two requests of one tenant in one hour, as running sums."""

    shared: float = 0.0
    total: float = 0.0
    pairs: float = 0.0

    def add(self, rows: Rows, residual: Array, halved: float) -> "Correlation":
        named = rows.tenant != NO_TEXT
        _, tenant = np.unique(rows.tenant[named], return_inverse=True)
        count, residual = np.bincount(tenant), residual[named]
        if not len(count):
            return self
        sums, squares = np.bincount(tenant, residual), np.bincount(tenant, residual**2)
        # What different tenants share as well belongs to the noise of the whole segment.
        means = sums / count
        others = len(count) * (len(count) - 1)
        across = (means.sum() ** 2 - means @ means) / others if others else means[0] ** 2
        pairs, keep = float((count - 1).sum()), 0.5**halved
        return Correlation(
            keep * self.shared + pairs * (_pair_covariance(count, sums, squares) - across),
            keep * self.total + pairs * (squares.sum() / len(residual) - across),
            keep * self.pairs + pairs,
        )

    @property
    def value(self) -> float:
        measured = self.shared / self.total if self.total > 0 else 0.0
        return min(max((measured * self.pairs + 0.2 * 20) / (self.pairs + 20), 0.0), 0.9)


class Crowd(Struct, frozen=True):
    """Each lane's recent number and weight of requests, fading over MEMORY."""

    at: float
    count: Array
    weight: Array

    @classmethod
    def empty(cls) -> "Crowd":
        return cls(0.0, np.zeros(LANES), np.zeros(LANES))

    def weigh(
        self, tenant: Array, bucket: Array, at: Array, correlation: float
    ) -> tuple[Array, Array, "Crowd"]:
        """Each row's weight, each bucket's sum of w·w' over pairs of one tenant, and the crowd afterwards.

        A tenant with m recent requests gets 1 / (1 + ρ(m − 1)) for each, as in generalised least squares.
        """
        lane = np.where(tenant == NO_TEXT, 0, tenant % (LANES - 1) + 1)
        cell = bucket * LANES + lane
        count = np.bincount(cell, minlength=len(at) * LANES).reshape(-1, LANES)
        growth = np.exp((at - at[0]) / MEMORY)  # a block spans hours, so this cannot overflow
        fade = exp(min(self.at - at[0], 0) / MEMORY)

        def trailing(values: Array, before: Array) -> Array:
            sums: Array = values * growth[:, None]
            sums[0] += fade * before
            if len(sums) > 1:
                np.add.accumulate(sums, out=sums)
                sums /= growth[:, None]
            return sums

        recent = trailing(count, self.count)
        each = 1 / (1 + max(correlation, LEAST_CORRELATION) * np.maximum(recent - 1, 0))
        each[:, 0] = 1
        weight = each * count
        heavy = trailing(weight, self.weight)
        pairs = (weight * (2 * heavy - weight - each))[:, 1:].sum(axis=1)
        return each.take(cell), pairs, Crowd(float(at[-1]), recent[-1].copy(), heavy[-1].copy())
