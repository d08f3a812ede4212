"""One target's fit through its life: the first robust fit, updates through XᵀWX and XᵀWy, restarts."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from regcore import Moments
from ridgewatch.engine.judging.tenants import Correlation
from ridgewatch.engine.learning import failures, samples
from ridgewatch.engine.learning.baseline import Baseline
from ridgewatch.engine.learning.cycles import Cycles
from ridgewatch.engine.learning.failures import Odds
from ridgewatch.engine.learning.samples import Reservoir
from ridgewatch.engine.learning.territory import Territory
from ridgewatch.engine.plan import Plan
from ridgewatch.engine.rows import Rows
from ridgewatch.engine.state import Array

LEAST_ROWS = 20  # for a first fit; and at least
ROWS_PER_TERM = 4
ENOUGH_ROWS = 200  # for a new normal to have its own slopes
STUDY_AFTER = 0.3  # the share of new rows at which a sample is worth studying again

Reason = Literal["first", "update", "restart", "restored"]


@dataclass(frozen=True)
class Subject:
    """What a learner needs to know of its segment."""

    plan: Plan
    target: int
    territory: Territory
    cycles: Cycles | None = None

    def cycle(self, times: Array) -> Array:
        """The usual deviation at these times."""
        return self.cycles.at(times, self.target) if self.cycles else np.zeros(len(times))

    def design(self, rows: Rows) -> Array:
        if self.target == self.plan.failure:  # a logit is not to be trusted beyond its data
            rows = replace(rows, x=rows.x.clip(self.territory.low, self.territory.high))
        return self.territory.design(self.plan, rows)

    def values(self, rows: Rows) -> Array:
        values: Array = rows.y[self.target].astype(float, copy=False)
        return values

    def own(self, rows: Rows) -> Rows:
        """The rows that have this target."""
        return rows[~np.isnan(rows.y[self.target])]


def _moved(y: Array, factor: Array, pad: float) -> Array:
    """What the same requests would have taken, on the same clock."""
    moved: Array = np.maximum((y + pad) * factor - pad, 0)
    return (moved / (2 * pad)).round() * (2 * pad) if pad else moved


def rows_needed(plan: Plan, territory: Territory | None) -> int:
    terms = len(territory.terms(plan)) if territory else 1 + len(plan.monitor.terms)
    return max(LEAST_ROWS, ROWS_PER_TERM * terms)


class Learner(Struct, frozen=True):
    sample: Reservoir
    baseline: Baseline | None = None  # for an amount
    odds: Odds | None = None  # for failure
    levels: list[list[int]] = []  # the categories that its model has coefficients for
    origin: Array | None = None  # subtracted from rows before they are summed, for accuracy
    rows: float = 0.0  # effective number
    unstudied: float = 0.0  # the share of them that came since the sample was last studied
    correlation: Correlation = Correlation()
    lift: float = 0.0  # how far all refits together have moved the expected level
    version: int = 0
    fitted_at: float = 0.0
    reason: Reason = "first"

    @property
    def model(self) -> Baseline | Odds | None:
        return self.baseline or self.odds

    def suits(self, subject: Subject) -> bool:
        """Whether it has a model whose coefficients mean the subject's terms."""
        return self.model is not None and self.levels == subject.territory.levels

    def within(self, subject: Subject, at: float) -> "Learner":
        return self if self.suits(subject) else self.rebuilt(subject, at)

    def taught(
        self, subject: Subject, rows: Rows, sums: Array | None, seconds: float, at: float
    ) -> "Learner":
        """After learning released rows: `sums` covers all of them, `rows` is a sample."""
        count = float(sums[-1]) if sums is not None else 0.0
        fresh = max(count, len(rows))
        if not fresh:
            return self
        halved = samples.halvings(seconds, fresh)
        total = self.rows * 0.5**halved + fresh
        new = replace(
            self, sample=self.sample.add(rows, halved), rows=total, unstudied=self.unstudied + fresh / total
        )
        if self.baseline and not self.baseline.exact and rows.tenant.any():
            residual = self.baseline.residual(subject.design(rows), subject.values(rows), rows.tenant)
            clipped = (residual - subject.cycle(rows.time)).clip(-self.baseline.clip, self.baseline.clip)
            new = replace(new, correlation=self.correlation.add(rows, clipped, halved))
        if self.model is None or len(self.sample.rows) < samples.SIZE / 2:
            return new.rebuilt(subject, at)
        if sums is None or not count:
            return new
        assert self.origin is not None
        moments = Moments.from_bytes(self.model.moments).decayed(0.5**halved) + Moments.from_sums(
            sums, self.origin
        )
        if self.baseline:
            return new._moved_to(subject, self.baseline.solved(moments), at, "update")
        assert self.odds
        odds, X = self.odds.solved(moments), subject.design(new.sample.rows)
        if np.abs(odds.line(X) - self.odds.line(X)).mean() > failures.TRUSTED_STEP:
            return new.rebuilt(subject, at)
        return new._moved_to(subject, odds, at, "update")

    def rebuilt(self, subject: Subject, at: float, reason: Reason | None = None) -> "Learner":
        """Fitted robustly from the sample alone."""
        rows, plan = self.sample.rows, subject.plan
        if len(rows) < rows_needed(plan, subject.territory):
            return replace(self, baseline=None, odds=None)
        X, y = subject.design(rows), subject.values(rows)
        model: Baseline | Odds
        if subject.target == plan.failure:
            model = Odds.of(
                X, y, np.array([name in plan.numbers for name in subject.territory.terms(plan)[1:]], bool)
            )
        else:
            timed = plan.units[subject.target] == "s"
            model = Baseline.of(X, y, subject.territory.survey(rows)[1], timed)
        reason = reason or ("update" if self.model else "restart" if self.version else "first")
        origin = self.origin
        if origin is None or len(origin) != len(X) + 1:
            origin = np.r_[np.median(X, axis=1), 0.0]
        return replace(self, origin=origin, rows=len(rows), unstudied=1.0)._moved_to(
            subject, model, at, reason
        )

    def restarted(self, subject: Subject, rows: Rows, at: float) -> "Learner":
        """With these rows as the new normal. If they are few, old ones moved to their level fill in."""
        rows, sample = subject.own(rows), Reservoir.of(rows[:0])
        if self.baseline and not self.baseline.exact and 0 < len(rows) < ENOUGH_ROWS:
            residual = self.baseline.residual(subject.design(rows), subject.values(rows), rows.tenant)
            old = self.sample.rows[self.sample.keys.argsort()[: ENOUGH_ROWS - len(rows)]]
            y, pad = old.y.copy(), self.baseline.pad
            factor = np.exp(np.median(residual - subject.cycle(rows.time)))
            y[subject.target] = _moved(y[subject.target], factor, pad)
            sample = sample.add(replace(old, y=y), 0)
        return replace(self, sample=sample.add(rows, 1)).rebuilt(subject, at, "restart")

    def restored(self, subject: Subject, coef: Array, at: float) -> "Learner":
        """Back at these coefficients, with the sample moved so that it agrees with them."""
        assert self.model is not None
        rows = self.sample.rows
        X = subject.design(rows)
        if self.odds:
            moments = Moments.from_bytes(self.odds.moments)
            odds = replace(self.odds, coef=coef)
            chance = odds.expected(X)
            agreed = Moments.of(X.T, odds.line(X), chance * (1 - chance) * moments.n / len(rows))
            return self._moved_to(subject, replace(odds, moments=agreed.to_bytes()), at, "restored")
        assert self.baseline
        pad, y = self.baseline.pad, rows.y.copy()
        baseline = replace(self.baseline, coef=np.r_[coef[0] + pad, coef[1:]])
        baseline = replace(
            baseline,
            floor=max(min(baseline.floor, float((baseline.coef[1:] @ X).min() + baseline.coef[0])), 1e-12),
        )
        line = baseline.line(X)
        y[subject.target] = _moved(y[subject.target], line / self.baseline.line(X), pad)
        baseline = replace(baseline, moments=Moments.of(X.T, line, line**-2).to_bytes())
        moved = replace(
            self, sample=replace(self.sample, rows=replace(rows, y=y)), rows=len(rows), unstudied=1.0
        )
        return moved._moved_to(subject, baseline, at, "restored")

    def reverted(self, subject: Subject, old: "Learner", at: float) -> "Learner":
        """As it was at an earlier time."""
        new = replace(self, sample=old.sample, rows=old.rows)
        if old.model and old.suits(subject) and self.suits(subject):
            return new._moved_to(subject, old.model, at, "restored")
        return new.rebuilt(subject, at, "restored")

    def merged(self, subject: Subject, past: "Learner", halved: float, at: float) -> "Learner":
        """With the rows of an earlier time, whose weight has since halved this often."""
        new = replace(self, sample=self.sample.merge(past.sample, halved), unstudied=1.0)
        if (
            not (self.baseline and past.baseline)
            or self.baseline.pad != past.baseline.pad
            or subject.territory.levels
        ):
            return new.rebuilt(subject, at)
        moments = Moments.from_bytes(self.baseline.moments) + Moments.from_bytes(
            past.baseline.moments
        ).decayed(0.5**halved)
        return replace(new, rows=moments.n)._moved_to(subject, self.baseline.solved(moments), at, "update")

    def recentred(self, subject: Subject) -> "Learner":
        """After the cycles have changed."""
        if not self.baseline:
            return self
        return replace(
            self._moved_to(subject, self.baseline, self.fitted_at, self.reason), version=self.version
        )

    def _moved_to(self, subject: Subject, model: Baseline | Odds, at: float, reason: Reason) -> "Learner":
        rows, unstudied = self.sample.rows, self.unstudied
        inside = subject.territory.survey(rows)[0]
        if isinstance(model, Baseline) and inside.sum() >= LEAST_ROWS:
            rows = rows[inside]
        X, y = subject.design(rows), subject.values(rows)
        if isinstance(model, Baseline):
            if unstudied >= STUDY_AFTER:
                terms = subject.territory.terms(subject.plan)
                model, unstudied = model.studied(rows, X, y, subject.cycle(rows.time), terms), 0.0
            else:
                model = model.centred(rows, X, y, subject.cycle(rows.time))
        comparable = self.suits(subject)
        return replace(
            self,
            levels=subject.territory.levels,
            baseline=model if isinstance(model, Baseline) else None,
            odds=model if isinstance(model, Odds) else None,
            unstudied=unstudied,
            lift=self.lift + (model.level(X) - self.model.level(X) if self.model and comparable else 0),
            version=self.version + 1,
            fitted_at=at,
            reason=reason,
        )
