"""Puts history that was learned apart behind a live segment, whose verdicts stay as they are."""

from msgspec.structs import replace

from ridgewatch.engine import clock, fits, learning, samples
from ridgewatch.engine.diary import LENGTH
from ridgewatch.engine.segment import Context, Segment
from ridgewatch.engine.windows import COMMON


def adopt(past: Segment, context: Context) -> Segment:
    """History as a segment of its own. What was wrong then is not raised now."""
    aside = Context(context.plan, context.alerts)
    past.end_incidents(aside, past.newest, "superseded")
    context.fits += filter(
        None, (fits.record(context.plan, past, t) for t in range(len(context.plan.targets)))
    )
    return past


def merge(live: Segment, past: Segment, context: Context) -> None:
    plan, known, aside = context.plan, live.known, Context(context.plan, context.alerts, context.marks)
    clock.close_open_bucket(past, aside)
    learning.learn(past, aside, past.events + learning.HOLD_ROWS, past.newest + 2 * learning.HOLD)
    old, at = past.known, live.newest
    halved = samples.halvings(at - past.newest, known.rows)
    with fits.published(live, context):
        live.names = past.names | live.names
        known.sample, known.rows = known.sample.merge(old.sample, halved), known.rows + old.rows * 0.5**halved
        if not any(alarm.incident and alarm.channel == plan.extrapolation for alarm in live.alarms.values()):
            known.survey(plan, live.names)
        earlier = old.diary[old.diary.at < known.diary.at[:1].min(initial=live.first)]
        sums = earlier.sums.copy()
        for t, (own, other) in enumerate(zip(known.learners, old.learners, strict=True)):
            if not known.territory:
                known.learners[t] = replace(own, sample=own.sample.merge(other.sample, halved))
                continue
            subject = known.subject(plan, t)
            known.learners[t] = new = own.merged(subject, other, halved, at)
            known.regimes[t] = old.regimes[t] + known.regimes[t]
            if new.model and other.model and len(new.model.coef) == len(other.model.coef):
                X = subject.design(new.sample.rows)  # brings the two diaries onto one scale
                sums[COMMON + 2 * t + 1] += earlier.weight[t] * (
                    new.lift - new.model.level(X) - other.lift + other.model.level(X)
                )
        known.diary = (replace(earlier, sums=sums) + known.diary)[-LENGTH:]
    live.earliest, known.cycles_due, known.noise_due = past.earliest, 0.0, 0.0
    known.calibrate(plan, context.alerts.sensitivity, context.fleet(at))
