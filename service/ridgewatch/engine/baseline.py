"""What a request should take or cost: the ridge fit of one amount in one segment."""

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from regcore import Moments, proportional
from ridgewatch.engine import shape as shapes
from ridgewatch.engine.rows import NO_TEXT, Rows
from ridgewatch.engine.shape import Shape
from ridgewatch.engine.state import HOUR, Array, middle
from ridgewatch.engine.tenants import Offsets

LEAST_NOISE = 0.002  # an exact formula still has its rounding
EXACT = 0.005  # a cost with less noise than this follows a formula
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
    shape: Shape | None = None
    offsets: Offsets | None = None
    centre: float = 0.0  # the usual log(y/ŷ), after shape and offsets
    noise: float = 1.0  # standard deviation of a clipped residual
    tail: float = LEAST_TAIL
    mean_ratio: float = 1.0  # of y to its expected logarithm's exponential
    quantiles: Array | None = None  # of a stranger's residual
    errors: Array | None = None  # standard errors at one effective row
    least_errors: Array | None = None
    advice: str | None = None

    @classmethod
    def of(cls, X: Array, y: Array, trust: Array, timed: bool) -> "Baseline":
        """A robust fit from scratch."""
        pad = _resolution(y) / 2 if timed else 0.0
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
    def exact(self) -> bool:
        return self.scale < EXACT

    @property
    def clip(self) -> float:
        return max(CLIP * self.scale, LEAST_CLIP)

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
        new = replace(self, scale=max(proportional.spread(residual), least), shape=None, offsets=None)
        if not new.exact:
            centre = middle(residual)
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
        alone = proportional.standard_errors(X.T, y, line, new.scale, np.arange(len(y)))
        clustered, hour = alone, rows.time // HOUR
        if len(y) >= CLUSTER_ROWS and not new.exact:
            for groups in hour, np.where(rows.tenant == NO_TEXT, -hour, rows.tenant):
                clustered = np.fmax(clustered, proportional.standard_errors(X.T, y, line, new.scale, groups))
        return replace(
            new,
            noise=noise,
            tail=max(TAIL * noise, middle(residual, 0.99), LEAST_TAIL),
            mean_ratio=float(np.exp(np.minimum(residual, 3)).mean()),
            quantiles=(widen * np.sort(stranger)[(QUANTILES * (len(y) - 1)).round().astype(int)]).astype(
                "f4"
            ),
            errors=alone * len(y) ** 0.5,
            least_errors=np.sqrt(np.fmax(clustered**2 - CLUSTER_CHANCE * alone**2, 0)),
            advice=shapes.advice(terms, X, y, line, new.scale, new.shape) if new.shape else None,
        )

    def centred(self, rows: Rows, X: Array, y: Array, cycle: Array) -> "Baseline":
        """With the centre at which the sample's clipped residuals average zero."""
        residual = self.residual(X, y, rows.tenant) - cycle
        shift = middle(residual)
        if not self.exact:
            shift += float((residual - shift).clip(-self.clip, self.clip).mean())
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


def _resolution(seconds: Array) -> float:
    """The coarsest decimal step that all these times are multiples of."""
    for step in 1.0, 0.1, 0.01, 1e-3, 1e-4, 1e-5, 1e-6:
        steps = seconds / step
        if (np.abs(steps - steps.round()) <= 1e-6 * steps).all():
            return step
    return 1e-9
