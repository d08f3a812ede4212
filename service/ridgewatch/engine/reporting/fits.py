"""A learner's model as a `Fit` record."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import isfinite

from ridgewatch.engine.learning import failures
from ridgewatch.engine.learning.baseline import Baseline
from ridgewatch.engine.plan import Plan
from ridgewatch.engine.segment import Context, Segment
from ridgewatch.records import Fit, moment


def record(plan: Plan, segment: Segment, target: int) -> Fit | None:
    learner, territory = segment.known.learners[target], segment.known.territory
    if not (learner.model and territory):
        return None
    terms, baseline = territory.terms(plan), learner.baseline
    if isinstance(learner.model, Baseline):
        wander = segment.known.noise.level_error(target) if segment.known.noise else 0.0
        errors = learner.model.standard_errors(learner.rows, wander).tolist()
    else:
        errors = learner.model.standard_errors().tolist()
    return Fit(
        monitor=plan.name,
        target=plan.targets[target],
        segment=segment.key,
        version=learner.version,
        fitted_at=moment(learner.fitted_at),
        reason=learner.reason,
        unit=plan.units[target],
        coefficients=segment.known.coefficients(plan, target),
        errors={term: error if isfinite(error) else None for term, error in zip(terms, errors, strict=True)},
        rows=round(learner.rows, 1),
        penalty=baseline.penalty if baseline else failures.PENALTY,
        noise=baseline.noise if baseline else None,
        offset=baseline.centre if baseline else 0.0,
        ranges=territory.ranges(plan),
        advice=baseline.advice if baseline else None,
    )


def records(plan: Plan, segment: Segment) -> list[Fit]:
    return [fit for target in range(len(plan.targets)) if (fit := record(plan, segment, target))]


@contextmanager
def published(segment: Segment, context: Context) -> Iterator[None]:
    """Wraps whatever changes fits: reports the new ones, and drops sums that no longer suit."""
    plan, before, territory = context.plan, list(segment.known.learners), segment.known.territory
    yield
    known = segment.known
    for t, (old, new) in enumerate(zip(before, known.learners, strict=True)):
        if not (new.model and territory and known.territory and territory.levels == known.territory.levels):
            segment.pending.held.pop(t, None)
        if new.version != old.version and (fit := record(plan, segment, t)):
            context.fits.append(fit)
