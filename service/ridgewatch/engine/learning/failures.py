"""How often a request should fail: a logistic fit on the same features, carried on through its moments."""

import numpy as np
from msgspec import Struct

import regcore
from regcore import Moments, constrained
from ridgewatch.engine.state import Array

PENALTY = 4.0  # the prior that one standard deviation of a feature moves the log-odds by about 0.5
TRUSTED_STEP = 0.7  # in log-odds: a longer Newton step overshoots, so the fit starts again from its sample


def chance(log_odds: Array) -> Array:
    chance: Array = 1 / (1 + np.exp(-log_odds.clip(-30, 30)))
    return chance


class Odds(Struct, frozen=True):
    """Larger requests may fail more often, never less.

    A failed request often reports few tokens or none. A falling slope would read that as the cause of
    the failure, and so explain an outage away.
    """

    moments: bytes
    coef: Array
    rising: Array  # the regressors that are numbers

    @classmethod
    def of(cls, X: Array, y: Array, rising: Array) -> "Odds":
        usable = X * (~rising | (X @ (y - y.mean()) > 0))[:, None]
        coef = regcore.logistic_moments(usable.T, y, PENALTY).solve(PENALTY)
        z, w = regcore.working_response(coef[0] + coef[1:] @ usable, y)
        if y.min() == y.max():  # the fit rests on its prior; a Newton step would run off
            z = np.full(len(y), coef[0])
        return cls(Moments.of(X.T, z, w).to_bytes(), coef, rising)

    def solved(self, moments: Moments) -> "Odds":
        return Odds(moments.to_bytes(), constrained.solve_rising(moments, PENALTY, self.rising), self.rising)

    @property
    def coefficients(self) -> Array:
        return self.coef

    def line(self, X: Array) -> Array:
        line: Array = self.coef[1:] @ X + self.coef[0]
        return line

    def expected(self, X: Array) -> Array:
        return chance(self.line(X))

    def level(self, X: Array) -> float:
        return float(self.expected(X).mean())

    def standard_errors(self) -> Array:
        """From the information matrix, which takes failures as independent."""
        errors: Array = np.sqrt(Moments.from_bytes(self.moments).inverse(PENALTY).diagonal())
        return np.where((errors > 0) & (self.coef != 0), errors, np.nan)
