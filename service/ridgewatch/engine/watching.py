"""Takes a segment through a block of closed buckets: scores, windows, alarms."""

import numpy as np
from msgspec.structs import replace

from ridgewatch.engine import knowledge, slices, suspects
from ridgewatch.engine.alarms import Alarm
from ridgewatch.engine.evidence import Evidence
from ridgewatch.engine.rows import Rows
from ridgewatch.engine.scoring import Block, Scored, score
from ridgewatch.engine.segment import Context, Segment
from ridgewatch.engine.state import MINUTE, Array, middle
from ridgewatch.engine.suspects import Suspects
from ridgewatch.engine.witness import Witness
from ridgewatch.records import Mark, moment

UNCONFIRMED = 10 * MINUTE  # an early incident that whole minutes do not bear out ends after this long
DEPLOYS = 5  # the latest that are remembered


def watch(segment: Segment, context: Context, rows: Rows, edges: Array, at: Array) -> None:
    plan, buckets = context.plan, segment.buckets
    places, first = _place(segment, context, rows), len(buckets.at)
    previous, yardstick = float(buckets.at[-1]) if first else float(at[0]) - MINUTE, segment.yardstick
    scored = score(plan, yardstick, Block(rows, edges, at, previous, places), segment.crowd)
    segment.crowd, segment.buckets = scored.crowd, segment.buckets + scored.buckets
    for t in segment.unfitted:
        segment.unfitted[t] += int(np.count_nonzero(rows.y[t] >= 0))
    unusual = {t: found for t in range(plan.amounts) if (found := _unusual(segment, t, rows, scored))}

    if yardstick.gauge:
        context.evidence = Evidence(plan, yardstick.gauge, segment.buckets, first)
        _run_alarms(segment, context.evidence, Witness(segment, context, rows, unusual))
    for key, incident in list(segment.early.items()):
        if at[-1] > incident.fired_at.timestamp() + UNCONFIRMED:
            context.resolve(segment.early.pop(key), at[-1], "recovered")
            if key in segment.alarms:
                segment.alarms[key].ordinal += 1

    segment.latest.extend(rows, scored.held, segment.rarity)
    for t, found in unusual.items():
        segment.suspects[t] = found.after(segment.suspects.get(t), t)


def _run_alarms(segment: Segment, evidence: Evidence, witness: Witness) -> None:
    loud = evidence.loud(segment.yardstick.floors)
    for rule in segment.yardstick.rules if loud or segment.alarms else ():
        alarm = segment.alarms.get(rule.key)
        if (alarm and alarm.incident) or loud.intersection(rule.channels):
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


def _unusual(segment: Segment, t: int, rows: Rows, scored: Scored) -> Suspects | None:
    if baseline := segment.yardstick.baselines[t]:
        expected, residual = scored.expected[t], scored.residual[t]
        at = (residual > suspects.UNUSUAL * baseline.noise).nonzero()[0]
        return Suspects(rows[at], baseline.mean(expected[at]), residual[at]) if len(at) else None
    if not (rows.y[t] > 0).any():
        return None
    values = np.append(segment.pending.recent.y[t], rows.y[t])
    values = values[values > 0]
    if len(values) < 3:
        return None
    typical = middle(values)
    at = (rows.y[t] > typical * np.exp(suspects.UNFITTED)).nonzero()[0]
    return Suspects(rows[at], np.full(len(at), typical), np.log(rows.y[t, at] / typical)) if len(at) else None
