"""What a request should take or cost: the ridge fit of one amount in one segment."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from regcore import Moments, proportional
from ridgewatch.engine.judging.tenants import Offsets
from ridgewatch.engine.learning import shape as shapes
from ridgewatch.engine.learning.shape import Shape
from ridgewatch.engine.rows import NO_TEXT, Rows
from ridgewatch.engine.state import HOUR, Array, middle

LEAST_NOISE = 0.002  # an exact formula still has its rounding
EXACT, EXACT_SHARE = 0.005, 0.97  # a formula holds this closely for this share of the rows
BULK, BULK_SD = 0.65, 0.935  # the clip takes in this share of the rows, which for normal noise lie so far out
ABSURD = 100.0  # in means for people, a request counts as at most this many times its expected value
LOG_ABSURD = float(np.log(ABSURD))
FREAKS = 0.003  # the share of a sample, at least one row, that has no say in a mean
CLIP = 3.0  # standard deviations that one request can count for
LEAST_CLIP = 0.7  # but a doubling always counts in full
TAIL = 3.5  # standard deviations beyond which a request is in the tail
LEAST_TAIL = 0.8  # and it is then more than twice its expected value
CLUSTER_ROWS = 100  # with fewer, clustering shows nothing beyond chance
CLUSTER_CHANCE = 1.5  # a clustered variance exceeds the plain one by up to this factor by chance alone
QUANTILES = np.linspace(0, 1, 201)


class Baseline(Struct, frozen=True):
    """All of it models y + pad, where pad is half the clock's resolution, so that zeros have a logarithm."""

    moments: bytes
    coef: Array
    penalty: float
    pad: float
    floor: float  # the least expected value
    scale: float  # robust spread of log(y/ŷ)
    exact: bool = False
    clip: float = LEAST_CLIP
    shape: Shape | None = None
    offsets: Offsets | None = None
    centre: float = 0.0  # the usual log(y/ŷ), after shape and offsets
    noise: float = 1.0  # standard deviation of a clipped residual
    tail: float = LEAST_TAIL
    mean_ratio: float = 1.0  # of y to its expected logarithm's exponential
    lean: float = 0.0  # the usual mean of residuals that are only clipped at ABSURD
    quantiles: Array | None = None  # of a stranger's residual
    errors: Array | None = None  # standard errors at one effective row
    least_errors: Array | None = None
    advice: str | None = None

    @classmethod
    def of(cls, X: Array, y: Array, trust: Array, timed: bool) -> "Baseline":
        """A robust fit from scratch."""
        step = _resolution(y)
        # A round price is no sign of rounding, unless costs differ by only a few such steps.
        pad = step / 2 if timed or (middle(y) <= 3 * step < 0.1 and np.ptp(y) > 0) else 0.0
        y = y + pad
        floor = middle(y, 0.02) / 2
        least = max(LEAST_NOISE, pad / 3**0.5 / middle(y))
        moments, scale = proportional.fit(X.T, y, trust, floor, least)
        floor /= 1e6 if scale < EXACT else 1  # a formula also holds for requests far smaller than any so far
        return cls(b"", np.zeros(0), 0.0, pad, floor, scale).solved(moments)

    def solved(self, moments: Moments) -> "Baseline":
        penalty = proportional.penalty(moments, self.scale)
        return replace(self, moments=moments.to_bytes(), coef=moments.solve(penalty), penalty=penalty)

    @property
    def coefficients(self) -> Array:
        coefficients: Array = self.coef.copy()
        coefficients[0] -= self.pad
        return coefficients

    def line(self, X: Array) -> Array:
        line: Array = np.maximum(self.coef[1:] @ X + self.coef[0], self.floor)
        return line

    def correction(self, X: Array, line: Array, tenant: Array | None) -> Array | float:
        """The expected log(y/ŷ) of these rows."""
        correction: Array | float = self.centre
        if self.shape:
            correction = correction + self.shape.at(X, line)
        if self.offsets and tenant is not None:
            correction = correction + self.offsets.at(tenant)
        return correction

    def expected(self, X: Array, tenant: Array | None) -> Array:
        """The value against which a row's residual averages zero."""
        line = self.line(X)
        expected: Array = line * np.exp(self.correction(X, line, tenant))
        return expected

    def residual(self, X: Array, y: Array, tenant: Array | None) -> Array:
        residual: Array = np.log((y + self.pad) / self.expected(X, tenant))
        return residual

    def mean(self, expected: Array) -> Array:
        """`expected` as a mean in the target's own terms."""
        mean: Array = np.maximum(expected * self.mean_ratio - self.pad, 0)
        return mean

    def level(self, X: Array) -> float:
        return float(np.log(self.expected(X, None)).mean())

    def studied(self, rows: Rows, X: Array, y: Array, cycle: Array, terms: list[str]) -> "Baseline":
        """With all that is taken from a sample rather than from the moments."""
        line, raw = self.line(X), y
        y = y + self.pad
        residual = np.log(y / line) - cycle
        least = max(LEAST_NOISE, self.pad / 3**0.5 / middle(y))
        centre, scale = middle(residual), max(proportional.spread(residual), least)
        deviation = np.abs(residual - centre)
        exact = scale < EXACT and middle(deviation, min(EXACT_SHARE, 1 - 2 / len(y))) < CLIP * EXACT
        clip = max(CLIP * scale, CLIP * middle(deviation, BULK) / BULK_SD, LEAST_CLIP)
        new = replace(self, scale=scale, exact=exact, clip=clip, shape=None, offsets=None)
        if not exact:
            clipped = residual.clip(centre - new.clip, centre + new.clip)
            offsets = Offsets.of(rows, clipped)
            shape = Shape.of(X, line, clipped - offsets.at(rows.tenant) if offsets else clipped)
            new = replace(new, shape=shape, offsets=offsets)
        new = new.centred(rows, X, raw, cycle)
        residual = new.residual(X, raw, rows.tenant) - cycle
        stranger = new.residual(X, raw, None) - cycle
        # Residuals of the rows that made the fit are too small, by the share of freedom that it took.
        widen = ((len(y) + len(self.coef)) / max(len(y) - len(self.coef), 1)) ** 0.5
        noise = max(float(np.sqrt(np.mean(residual.clip(-new.clip, new.clip) ** 2))), least) * widen
        tame = _tamed(residual).clip(-LOG_ABSURD, LOG_ABSURD)
        influence = proportional.influence(X.T, y, line, new.scale)
        alone = proportional.sandwich(influence)
        alone[1:][aliased := proportional.aliased(X.T)] = np.nan
        advice = shapes.advice(terms, X, y, line, new.scale, new.shape) if new.shape else None
        if aliased.any():
            names = ", ".join(np.array(terms[1:])[aliased])
            advice = f"Each of {names} follows from the others, so only their sum means anything. Drop one."
        clustered, hour = alone, rows.time // HOUR
        if len(y) >= CLUSTER_ROWS and not new.exact:
            clustered = np.fmax(alone, proportional.sandwich(influence, hour))
            if rows.tenant.any():
                tenants = np.where(rows.tenant == NO_TEXT, -hour, rows.tenant)
                clustered = np.fmax(clustered, proportional.sandwich(influence, tenants))
        return replace(
            new,
            noise=noise,
            tail=max(TAIL * noise, middle(residual, 0.99), LEAST_TAIL),
            mean_ratio=float(np.exp(tame).mean()),
            lean=float(tame.mean()),
            quantiles=(widen * np.sort(stranger)[(QUANTILES * (len(y) - 1)).round().astype(int)]).astype(
                "f4"
            ),
            errors=alone * len(y) ** 0.5,
            least_errors=np.sqrt(np.fmax(clustered**2 - CLUSTER_CHANCE * alone**2, 0)),
            advice=advice,
        )

    def centred(self, rows: Rows, X: Array, y: Array, cycle: Array) -> "Baseline":
        """With the centre at which the sample's clipped residuals average zero."""
        residual = self.residual(X, y, rows.tenant) - cycle
        shift = middle(residual)
        residual = _tamed(residual) if self.exact else residual
        for _ in range(3):  # Newton's steps to Huber's location
            left = residual - shift
            shift += float(
                left.clip(-self.clip, self.clip).mean() / max((np.abs(left) < self.clip).mean(), 0.5)
            )
        return replace(self, centre=self.centre + shift)

    def standard_errors(self, rows: float, wander: float) -> Array:
        """Independent noise shrinks with every row learned; what hours or tenants share does not.

        `wander` is the relative error of the whole level, which the diary shows better than the sample.
        """
        assert self.errors is not None and self.least_errors is not None
        errors: Array = np.hypot(
            self.errors / rows**0.5, np.maximum(self.least_errors, wander * np.abs(self.coef))
        )
        return errors

    def interval(self, level: float) -> Array:
        """The factors of `expected` between which this share of a stranger's requests falls."""
        assert self.quantiles is not None
        factors: Array = np.exp(np.interp([(1 - level) / 2, (1 + level) / 2], QUANTILES, self.quantiles))
        return factors


def _tamed(values: Array) -> Array:
    ordered, edge = np.sort(values), max(1, int(FREAKS * len(values)))
    tamed: Array = values.clip(ordered[edge], ordered[-1 - edge])
    return tamed


def _resolution(values: Array) -> float:
    """The coarsest decimal step that all these values are multiples of."""
    for step in 1.0, 0.1, 0.01, 1e-3, 1e-4, 1e-5, 1e-6:
        steps = values / step
        if (np.abs(steps - steps.round()) <= 1e-6 * steps).all():
            return step
    return 1e-9
