"""Takes a segment through a block of closed buckets: scores, windows, alarms."""

import numpy as np
from msgspec.structs import replace

from ridgewatch.engine.alerting.alarms import Alarm
from ridgewatch.engine.cohorts import Task
from ridgewatch.engine.explaining import suspects
from ridgewatch.engine.explaining.suspects import Suspects
from ridgewatch.engine.explaining.witness import Witness
from ridgewatch.engine.judging import slices
from ridgewatch.engine.judging.evidence import Evidence
from ridgewatch.engine.judging.scoring import Block
from ridgewatch.engine.learning import knowledge
from ridgewatch.engine.rows import Rows
from ridgewatch.engine.segment import Context, Segment
from ridgewatch.engine.state import MINUTE, Array, middle
from ridgewatch.records import Mark, moment

UNCONFIRMED = 10 * MINUTE  # an early incident that whole minutes do not bear out ends after this long
DEPLOYS = 5  # the latest that are remembered


def watch(segment: Segment, context: Context, rows: Rows, edges: Array, at: Array) -> Task[None]:
    places, context.evidence = _place(segment, context, rows), None
    scored, evidence = yield Block(rows, edges, at, places, segment.yardstick, segment.buckets, segment.crowd)
    segment.crowd, segment.buckets, unusual = scored.crowd, scored.buckets, scored.unusual
    segment.last_with = list(map(max, segment.last_with, scored.last))
    for t in segment.unfitted:
        if scored.last[t] >= 0:
            segment.unfitted[t] += int(np.count_nonzero(rows.y[t] >= 0))
            if t < context.plan.amounts and (found := _unusual(segment, t, rows)):
                unusual[t] = found

    if evidence:
        context.evidence = evidence
        _run_alarms(segment, evidence, Witness(segment, context, rows, unusual))
    for key, incident in list(segment.early.items()):
        if at[-1] > incident.fired_at.timestamp() + UNCONFIRMED:
            context.resolve(segment.early.pop(key), at[-1], "recovered")
            if key in segment.alarms:
                segment.alarms[key].ordinal += 1

    segment.latest.extend(rows, scored.held, segment.rarity)
    for t, found in unusual.items():
        segment.suspects[t] = found.after(segment.suspects.get(t), t)


def _run_alarms(segment: Segment, evidence: Evidence, witness: Witness) -> None:
    for rule in segment.yardstick.rules if evidence.loud or segment.alarms else ():
        alarm = segment.alarms.get(rule.key)
        if (alarm and alarm.incident) or evidence.loud.intersection(rule.channels):
            alarm = segment.alarms[rule.key] = alarm or Alarm(rule.channels[0])
            alarm.quiet = max(alarm.quiet, segment.judged_from[alarm.channel])
            alarm.advance(rule, evidence, witness)


def _place(segment: Segment, context: Context, rows: Rows) -> list[Array]:
    """Gives each new slice value its channels."""
    plan, old = context.plan, len(segment.slots)
    if not plan.monitor.slices:
        return []
    segment.slots, places = slices.place(segment.slots, rows, segment.names)
    for slot in segment.slots[old:]:
        usual = np.zeros((2, len(plan.targets)))
        usual[1] = knowledge.NEWCOMER_ROWS * slot.newcomer
        segment.known.usual = np.hstack([segment.known.usual, usual])
        sums = segment.buckets.sums
        segment.buckets = replace(
            segment.buckets, sums=np.vstack([sums, np.zeros((usual.size, sums.shape[1]), "f4")])
        )
        if plan.monitor.slices[slot.field] == slices.VERSION and slot.since > segment.first + UNCONFIRMED:
            segment.deploys = [*segment.deploys[1 - DEPLOYS :], Mark(moment(slot.since), slot.value)]
    if len(segment.slots) > old:
        segment.revise(plan)
    return places


def _unusual(segment: Segment, t: int, rows: Rows) -> Suspects | None:
    """For an amount that has no fit yet."""
    values = np.append(segment.pending.recent.y[t], rows.y[t])
    values = values[values > 0]
    if len(values) < 3:
        return None
    typical = middle(values)
    at = (rows.y[t] > typical * np.exp(suspects.UNFITTED)).nonzero()[0]
    return Suspects(rows[at], np.full(len(at), typical), np.log(rows.y[t, at] / typical)) if len(at) else None
