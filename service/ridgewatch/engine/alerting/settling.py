"""What time alone does to an incident. One that nobody closed would otherwise blind its segment."""

from msgspec.structs import replace

from ridgewatch.engine.alerting import rules
from ridgewatch.engine.alerting.alarms import Alarm
from ridgewatch.engine.alerting.rules import Rule
from ridgewatch.engine.explaining import sentences
from ridgewatch.engine.judging.windows import COUNT, EXPECTED, OBSERVED, ROWS, Buckets
from ridgewatch.engine.operating import acceptance
from ridgewatch.engine.segment import Context, Segment
from ridgewatch.engine.state import DAY, HOUR, MINUTE, TINY
from ridgewatch.records import Incident

SETTLING_ROWS = 20  # fewer could not vouch for a level
OUTAGE = 0.5  # a failure rate above this is never normal by itself
BLINDING, BLIND_FOR = 0.6, HOUR  # with so large a share of rows unjudged, the territory is taken in this soon
TRIAL = DAY  # losing an improvement that is younger than this, and than the normal before it, is no page
TRIAL_WINDOW = 30 * MINUTE


def settle(segment: Segment, context: Context, row: int, at: float) -> None:
    judged = {rule.key: rule for rule in rules.of(context.plan, context.alerts, segment.known)}
    for key, alarm in segment.alarms.items():
        if not (incident := alarm.incident):
            continue
        if key not in judged:
            context.resolve(incident, at, "superseded")
            alarm.close(row)
        else:
            _settle(segment, context, alarm, judged[key], row, at)
    _review_gains(segment, context, row, at)
    for key, notice in list(segment.notices.items()):
        lasted = at - notice.fired_at.timestamp()
        if (
            notice.kind in ("accepted", "extrapolation")
            and lasted >= context.alerts.accept_after_hours * HOUR
        ):
            context.resolve(segment.notices.pop(key), at, "expired")


def _settle(segment: Segment, context: Context, alarm: Alarm, rule: Rule, row: int, at: float) -> None:
    incident, buckets, channel = alarm.incident, segment.buckets, alarm.channel
    assert incident
    blinding = rule.kind == "extrapolation" and alarm.level > BLINDING
    after = min(rule.settles_after, BLIND_FOR) if blinding else rule.settles_after
    since = incident.fired_at.timestamp()
    if (
        buckets.at[-1] < since + after
        or buckets.sums[ROWS, buckets.at > since + after / 2].sum() < SETTLING_ROWS
    ):
        return
    latest = _latest(buckets, min(acceptance.LATEST, after / 2))
    floor = rule.floors[rule.channels.index(alarm.lead), 0, 0]
    if rule.sign * _level(segment, context, latest, alarm.lead) < min(alarm.level / 2, 2 * floor):
        context.resolve(
            incident, at, "recovered"
        )  # it was only open for want of the evidence that it is over
        alarm.close(row)
        return
    if channel < len(context.plan.targets):
        totals = latest.totals[channel].sum(axis=1)
        outage = channel == context.plan.failure and totals[OBSERVED] > OUTAGE * totals[COUNT]
        if outage or (channel < context.plan.amounts and totals[OBSERVED] <= 1e-4 * totals[EXPECTED]):
            return  # nor is a time of zero, which is a broken sender
    known, lift = segment.known, segment.known.learners[channel].lift if rule.target == channel else 0.0
    age = since - max([segment.first, *known.regimes[channel][-1:]])
    acceptance.adopt(segment, context, alarm, row, at, "expired")
    if rule.kind == "drift":
        _leave_warning(segment, context, channel, incident, at)
    elif blinding:
        summary = f"{incident.summary}; they have now been learned, and are judged again"
        segment.notices[rule.kind] = context.publish(replace(incident, summary=summary))
    elif rule.sign < 0 and channel < context.plan.amounts:
        segment.gains[channel] = at + min(TRIAL, age), lift - known.learners[channel].lift


def _review_gains(segment: Segment, context: Context, row: int, at: float) -> None:
    """Goes back to the earlier normal if an improvement on trial is gone: a quiet morning, say."""
    for target, (until, gain) in list(segment.gains.items()):
        latest = _latest(segment.buckets, TRIAL_WINDOW)
        firing = any(alarm.incident and alarm.channel == target for alarm in segment.alarms.values())
        judged = latest.start[0] >= segment.judged_from[target] and target in segment.known.undo
        clip = baseline.clip if (baseline := segment.known.learners[target].baseline) else 0.0
        if judged and not firing and _level(segment, context, latest, target) > min(gain, clip) / 2 > 0:
            acceptance.revert(segment, context, target, row, at)
        elif at >= until:
            del segment.gains[target]


def _latest(buckets: Buckets, seconds: float) -> Buckets:
    return buckets[
        (buckets.at > buckets.at[-1] - seconds) | (buckets.stop > buckets.stop[-1] - SETTLING_ROWS)
    ]


def _level(segment: Segment, context: Context, buckets: Buckets, channel: int) -> float:
    weight = float(buckets.weight[channel].sum())
    usual = segment.known.usual_level(context.plan)[channel]
    return float((buckets.score[channel].sum() - usual * weight) / max(weight, TINY))


def _leave_warning(segment: Segment, context: Context, target: int, drift: Incident, at: float) -> None:
    """So that nobody reads the end of the page as a repair."""
    started = drift.started_at.timestamp()
    notice = segment.incident(context.plan, "accepted", target, started, at, drift.id)
    text = sentences.accepted(drift, at - started)
    notice = replace(
        notice, change=drift.change, causes=drift.causes, split=drift.split, headline=text, summary=text
    )
    if earlier := segment.notices.get(f"accepted/{target}"):
        context.resolve(earlier, at, "superseded")
    segment.notices[f"accepted/{target}"] = context.publish(notice)
