"""A rise so slow that the fit follows it, seen against the level of its first days."""

import numpy as np
from msgspec.structs import replace

from ridgewatch.engine.explaining import sentences
from ridgewatch.engine.plan import Plan
from ridgewatch.engine.segment import Context, Segment
from ridgewatch.engine.state import DAY, Array

DAYS = 3  # with rows: the highest of the first is the reference, and the lowest of the last must exceed it
LEAST_ROWS = 50.0  # for a day to count
EVIDENCE = 2.0  # standard deviations of a day's mean
SETTLED_AFTER = 7 * DAY


def review(segment: Segment, context: Context, at: float) -> None:
    known, plan = segment.known, context.plan
    if at < segment.creep_due or not len(known.diary) or not known.limits or known.spread is None:
        return
    segment.creep_due = at + DAY / 2
    for t in range(plan.amounts):
        levels, weights = _days(plan, segment, t)
        key, reference = f"creep/{t}", segment.references[t]
        if len(levels) < DAYS:
            continue
        if reference is None:
            segment.references[t], segment.referenced[t] = float(levels[:DAYS].max()), at
            continue
        sd = np.sqrt(known.spread[t] ** 2 / weights[-DAYS:].min() + known.limits.shared[t, -1] / 2)
        floor, rise = np.log1p(context.alerts.min_change), float(levels[-DAYS:].min()) - reference
        notice = segment.notices.pop(key, None)
        if notice and (rise < floor / 2 or at - notice.fired_at.timestamp() > SETTLED_AFTER):
            context.resolve(notice, at, "recovered" if rise < floor / 2 else "expired")
            if rise >= floor / 2:
                segment.references[t], segment.referenced[t] = float(levels[-DAYS:].max()), at
        elif notice or rise > np.hypot(floor, EVIDENCE * sd):
            notice = notice or segment.incident(plan, "creep", t, segment.referenced[t], at, at)
            change = float(np.expm1(levels[-1] - reference))
            text = sentences.creep(notice, change, at - segment.referenced[t])
            notice = replace(notice, change=change, headline=notice.headline or text, summary=text)
            segment.notices[key] = context.publish(notice)


def _days(plan: Plan, segment: Segment, target: int) -> tuple[Array, Array]:
    """The mean level and weight of each whole day since the baseline last started over, oldest first."""
    known = segment.known
    diary = known.diary
    since = max([diary.at[0], *known.regimes[target][-1:]])
    back = ((diary.at[-1] - diary.at) // DAY).astype(int)
    weight = diary.weight[target] * diary.clean[target] * (diary.at[-1] - (back + 1) * DAY >= since)
    level = diary.level[target] - known.subject(plan, target).cycle(diary.at)
    weights, sums = np.bincount(back, weight)[::-1], np.bincount(back, weight * level)[::-1]
    enough = weights >= LEAST_ROWS
    return sums[enough] / weights[enough], weights[enough]
