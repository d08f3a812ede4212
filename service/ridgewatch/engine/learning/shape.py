"""What a straight line misses. Without this, a shift in traffic towards a curved region would page."""

import numpy as np
from msgspec import Struct

import regcore
from regcore import proportional
from ridgewatch.engine.state import TINY, Array

MAX_FEATURES = 4  # the surface is quadratic, so its size is kept well below the sample's
PENALTIES = np.array([0.001, 0.01, 0.1, 1.0])  # times the number of rows
LEAST_GAIN = 0.015  # of the residual variance, left one out: below it, the surface is mostly noise
CHANCE_GAIN = 8.0  # over the number of rows: what the best of several penalties gains by luck
ROWS_PER_TERM = 10
ADVICE_GAIN = 0.08  # of the residual variance: worth an edit of the configuration
ADVICE_ROWS = 200


class Shape(Struct, frozen=True):
    """A quadratic surface for log(y/ŷ), in log ŷ and the features' shares of ŷ; flat outside its data."""

    features: Array
    centre: Array
    unit: Array  # scales a coordinate so that its range is -1 to 1
    linear: Array
    quadratic: Array
    low: float  # the surface's extremes on its data
    high: float

    @classmethod
    def of(cls, X: Array, fitted: Array, residual: Array) -> "Shape | None":
        features = np.flatnonzero(np.ptp(X, axis=1) > 0)
        if len(features) > MAX_FEATURES:
            centred = X[features] - X[features].mean(axis=1, keepdims=True)
            matter = np.abs(centred @ (fitted - fitted.mean())) / np.linalg.norm(centred, axis=1)
            features = np.sort(features[matter.argsort()[-MAX_FEATURES:]])
        u = _coordinates(X[features], fitted)
        n, k = len(residual), len(u)
        i, j = np.triu_indices(k)
        if not len(features) or n < ROWS_PER_TERM * (k + len(i)):
            return None
        ordered, edge = np.sort(u, axis=1), max(n // 200, 1)
        low, high = ordered[:, [edge]], ordered[:, [n - 1 - edge]]
        centre, varies = (low + high) / 2, high - low > 1e-6 * np.abs(high)
        unit = 2 * varies / np.where(varies, high - low, 1)
        u = ((u - centre) * unit).clip(-1, 1)
        basis = np.concatenate([u, u[i] * u[j]])
        basis[basis.std(axis=1) < 0.01] = 0  # such as the square of a flag: its rounding would be fitted
        coef, _, error = regcore.ridge_loo(basis.T, residual, n * PENALTIES)
        if not error < (1 - LEAST_GAIN - CHANCE_GAIN / n) * residual.var():
            return None
        quadratic, heights = np.zeros((k, k)), coef[1:] @ basis
        quadratic[i, j] = coef[1 + k :]
        return cls(features, centre, unit, coef[1 : 1 + k, None], quadratic, heights.min(), heights.max())

    def at(self, X: Array, fitted: Array) -> Array:
        u = _coordinates(X[self.features], fitted)
        u -= self.centre
        u *= self.unit
        u.clip(-1, 1, out=u)
        height: Array = np.einsum("ij,ij->j", self.quadratic @ u + self.linear, u)
        return height.clip(self.low, self.high)


def _coordinates(X: Array, fitted: Array) -> Array:
    u = np.empty((len(X) + 1, len(fitted)))
    np.log(fitted, out=u[0])
    np.divide(X, fitted, out=u[1:])
    return u


def advice(terms: list[str], X: Array, y: Array, fitted: Array, scale: float, shape: Shape) -> str | None:
    """The one added term that best mends the form of the fit, if any is worth it."""
    if len(y) < ADVICE_ROWS:
        return None
    plain = {terms[i + 1]: X[i] for i in shape.features if terms[i + 1].isidentifier()}
    candidates = {f"I({name}**2)": x * x for name, x in plain.items()}
    candidates |= {f"log({name} + 1)": np.log1p(x) for name, x in plain.items() if x.min() >= 0}
    for a in plain:
        candidates |= {f"{a}:{b}": plain[a] * plain[b] for b in plain if a < b}
        candidates |= {
            f"I(({a} - {b})**2)": (plain[a] - plain[b]) ** 2
            for b in plain
            if a != b and (plain[a] >= plain[b]).all()
        }
    weights = proportional.weights(y, fitted, scale)

    def unexplained(*extra: Array) -> float:
        design = np.vstack([X, *extra]).T
        coef = regcore.Moments.of(design, y, weights).solve()
        return float(weights @ (y - coef[0] - design @ coef[1:]) ** 2)

    left, term = min(((unexplained(x), name) for name, x in candidates.items()), default=(np.inf, ""))
    gain = 1 - left / max(unexplained(), TINY)
    if gain < ADVICE_GAIN:
        return None
    return f"The fit misses a curve: adding {term} to the features would explain {gain:.0%} of what is left."
