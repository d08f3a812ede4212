"""What an operator can ask of one segment."""

import pyarrow as pa

from ridgewatch.config import Monitor
from ridgewatch.engine import clock
from ridgewatch.engine import rows as reading
from ridgewatch.engine.cohorts import alone
from ridgewatch.engine.keeping import storage
from ridgewatch.engine.keeping.storage import Stored
from ridgewatch.engine.learning import refits
from ridgewatch.engine.operating import acceptance
from ridgewatch.engine.operating.acceptance import CommandError
from ridgewatch.engine.plan import Plan
from ridgewatch.engine.reporting import fits, reports
from ridgewatch.engine.segment import Context, Segment
from ridgewatch.records import Accept, Prediction, Restore, SegmentDetail


def apply(segment: Segment, context: Context, command: Accept | Restore, now: float) -> None:
    plan = context.plan
    alone(clock.close_open_bucket(segment, context))
    with fits.published(segment, context):
        if isinstance(command, Accept):
            acceptance.accept(segment, context, command.incident, now)
        else:
            name = command.fit.target if command.fit else command.target
            if name is not None and name not in plan.targets:
                raise CommandError(f"{plan.name} has no target {name}; it has {', '.join(plan.targets)}")
            target = None if name is None else plan.targets.index(name)
            if command.relearn:
                acceptance.relearn(segment, context, target, now)
            elif command.fit and target is not None:
                acceptance.restore(segment, context, target, command.fit, now)
            else:
                acceptance.undo(segment, context, target, now)
    segment.known.calibrate(plan, context.alerts.sensitivity, context.fleet(segment.newest))
    refits.schedule(segment, segment.settled, segment.newest)
    segment.revise(plan)
    context.evidence = None


def _stored(name: str, monitor: Monitor, stored: Stored) -> tuple[Segment, Context]:
    plan = Plan(name, monitor)
    segment = storage.read(plan, stored)
    return segment, Context(plan, segment.yardstick.alerts)


def describe(name: str, monitor: Monitor, stored: Stored) -> SegmentDetail:
    """From a segment's stored state, without an engine."""
    return reports.detail(*alone(clock.as_shown(*_stored(name, monitor, stored))))


def predict(
    name: str, monitor: Monitor, stored: Stored, batch: pa.Table, level: float = 0.9
) -> list[dict[str, Prediction]]:
    """For each row of a batch, from its segment's stored state; targets without a fit are left out."""
    segment, context = _stored(name, monitor, stored)
    rows, names = reading.read(context.plan, batch)
    segment.names |= names
    return reports.predictions(segment, context, rows, level)
