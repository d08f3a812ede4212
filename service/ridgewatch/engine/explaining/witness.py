"""Keeps the record of an alarm's incident: explanation, excess, timeline and worst requests."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from ridgewatch.engine.alerting import confirmation
from ridgewatch.engine.alerting.alarms import Alarm
from ridgewatch.engine.alerting.rules import Rule
from ridgewatch.engine.explaining import explanation, sentences, timelines
from ridgewatch.engine.explaining.suspects import Suspects
from ridgewatch.engine.judging.windows import EXPECTED, OBSERVED
from ridgewatch.engine.learning import samples
from ridgewatch.engine.rows import Rows
from ridgewatch.engine.segment import Context, Segment
from ridgewatch.engine.state import HOUR, MINUTE, TINY
from ridgewatch.records import Incident, Mark, Request, moment

DEPLOY_BEFORE, DEPLOY_AFTER = 2 * HOUR, 5 * MINUTE  # around the onset, which is an estimate
FADED = 0.5  # of the change last reported
LEAST_ROWS = 10  # for an explanation to do without the onset's minute
WORST = 5  # requests named in an incident
LEAD_IN = HOUR  # of a timeline, before the onset


@dataclass
class Witness:
    segment: Segment
    context: Context
    block: Rows  # not yet among the segment's recent rows
    suspects: dict[int, Suspects]  # of the block

    def rows(self, start: int, end: int, target: int | None) -> Rows:
        """An even sample from row `start` to the end of bucket `end`."""
        stop = int(self.segment.buckets.stop[end])
        rarity = 1.0 if target is None else self.segment.rarity[target]
        earlier = samples.between(self.segment.pending.recent, start, stop, stop, rarity)
        return earlier + samples.between(self.block, start, stop, stop, rarity).compact()

    def confirms(self, rule: Rule, channel: int, start: int, end: int, bar: float) -> bool:
        window = self.segment.buckets[start : end + 1]
        rows = self.rows(int(window.start[0]), end, rule.target)
        return confirmation.confirms(self.context.plan, self.segment, rule, channel, window, rows, bar)

    def opened(self, rule: Rule, alarm: Alarm, onset: int, end: int) -> None:
        segment, buckets = self.segment, self.segment.buckets
        started = np.ceil(buckets.at[onset] / MINUTE) * MINUTE - MINUTE
        alarm.ordinal += 1
        incident = segment.incident(
            self.context.plan, rule.kind, rule.target, started, buckets.at[end], rule.sign, alarm.ordinal
        )
        alarm.incident = self._explained(rule, alarm, incident, end)
        if rule.kind == "extrapolation" and (notice := segment.notices.pop(rule.kind, None)):
            self.context.resolve(notice, buckets.at[end], "superseded")
        early = segment.early.pop(rule.key, None)
        if early and early.id == incident.id:  # on-call has already been told, in these words
            alarm.incident = replace(alarm.incident, fired_at=early.fired_at, headline=early.headline)

    def reviewed(self, rule: Rule, alarm: Alarm, end: int, escalated: bool, eased: bool) -> None:
        before = incident = alarm.incident
        assert before and incident
        if escalated:
            at = moment(self.segment.buckets.at[end])
            incident = replace(incident, escalated_at=at, escalations=incident.escalations + 1, headline="")
        finding, alarm.incident = alarm.finding, self._explained(rule, alarm, incident, end)
        if not (escalated or eased) and rule.sign * alarm.incident.change < FADED * rule.sign * before.change:
            alarm.finding, alarm.incident = finding, before  # it is ending; the record keeps what it was

    def continued(self, rule: Rule, alarm: Alarm, end: int, recovered: bool) -> None:
        incident, segment, plan, t = alarm.incident, self.segment, self.context.plan, rule.target
        assert incident
        buckets = segment.buckets[: end + 1]
        incident = replace(incident, resolved_at=None, resolution=None)
        if recovered:
            incident = self.context.resolve(incident, buckets.at[end], "recovered")
        if t is not None:
            new = buckets[int(buckets.start.searchsorted(alarm.counted)) :]
            shown = (
                new if incident.timeline else buckets[buckets.at > incident.started_at.timestamp() - LEAD_IN]
            )
            incident = replace(incident, timeline=timelines.extended(incident.timeline, shown, t))
            if rule.kind != "spend":
                excess = (incident.excess or 0.0) + float(
                    (new.totals[t, OBSERVED] - new.totals[t, EXPECTED]).sum()
                )
                if rule.kind == "drift" and excess > alarm.excess:
                    segment.excess[t], alarm.excess = segment.excess[t] + excess - alarm.excess, excess
                incident = replace(incident, excess=excess)
            if rule.kind != "spend" and rule.sign > 0 and t < plan.amounts:
                incident = self._with_worst(incident, t, alarm.counted, int(buckets.stop[end]))
        if (t is None or t == plan.failure) and len(incident.worst) < WORST:
            incident = replace(
                incident,
                worst=(incident.worst + self._examples(t, alarm.counted, int(buckets.stop[end])))[:WORST],
            )
        alarm.counted = int(buckets.stop[end])
        alarm.incident = self.context.publish(
            replace(incident, summary=alarm.finding + sentences.so_far(incident))
        )

    def _with_worst(self, incident: Incident, target: int, start: int, stop: int) -> Incident:
        worst = list(incident.worst)
        for suspects in self.segment.suspects.get(target), self.suspects.get(target):
            if suspects:
                own = suspects[(suspects.rows.seq >= start) & (suspects.rows.seq < stop)]
                worst += own.requests(self.context.plan, target, self.segment.names, own.residual)
        return replace(
            incident, worst=sorted(worst, key=lambda each: each.expected / max(each.observed, TINY))[:WORST]
        )

    def _examples(self, failure: int | None, start: int, stop: int) -> list[Request]:
        """Requests that failed or, with no target, that lay outside the territory."""
        plan, known = self.context.plan, self.segment.known
        first, last = self.block.seq.searchsorted([start, stop])
        rows, t = self.block[first:last], failure or 0
        subject, learner = known.subject(plan, t), known.learners[t]
        if failure is not None and learner.odds:
            rows = rows[rows.y[t] == 1][:WORST]
            expected = learner.odds.expected(subject.design(rows))
        elif learner.baseline:
            rows = subject.own(rows[~subject.territory.survey(rows)[0]])[:WORST]
            expected = learner.baseline.mean(learner.baseline.expected(subject.design(rows), None))
        else:
            return []
        return Suspects(rows, expected, expected).requests(plan, t, self.segment.names, -rows.time)

    def _explained(self, rule: Rule, alarm: Alarm, incident: Incident, end: int) -> Incident:
        plan, segment, t = self.context.plan, self.segment, rule.target
        start = max(alarm.onset, alarm.since)
        # The onset's own minute is partly normal, so it is left out once there are others.
        first = int(segment.buckets.start.searchsorted(start))
        if (
            first < end - 1
            and segment.buckets.start[first] == start
            and segment.buckets.stop[end] - segment.buckets.stop[first] >= LEAST_ROWS
        ):
            first, start = first + 1, int(segment.buckets.stop[first])
        rows, part = self.rows(start, end, t), None
        if alarm.lead >= plan.mains:
            slot = segment.slots[plan.slot(alarm.lead)]
            part = explanation.Part(slot.term(plan), rule.sign * alarm.level, alarm.share)
        totals = segment.buckets.totals[t or 0, :, first : end + 1].sum(axis=1, dtype=float)
        if t is None:
            incident, finding = explanation.extrapolation(plan, segment, incident, rows)
        elif rule.kind == "spend":
            incident, finding = explanation.spend(plan, segment, incident, t, rows)
        elif t == plan.failure:
            incident, finding = explanation.failure(plan, segment, incident, t, rows, totals, part)
        else:
            incident, finding = explanation.amount(
                plan, segment, incident, t, rows, totals if start >= segment.buckets.start[0] else None, part
            )
        incident = replace(incident, deploy=self._deploy(incident))
        if finding:
            alarm.finding = finding + sentences.circumstances(incident)
        alarm.finding = alarm.finding or f"{sentences.subject(incident)} shows {incident.kind}"
        return replace(incident, headline=incident.headline or alarm.finding)

    def _deploy(self, incident: Incident) -> Mark | None:
        def gap(mark: Mark) -> float:
            return (incident.started_at - mark.at).total_seconds()

        marks = [mark for mark in (*self.context.marks, *self.segment.deploys) if mark.kind == "deploy"]
        near = [mark for mark in marks if -DEPLOY_AFTER <= gap(mark) <= DEPLOY_BEFORE]
        return min(near, key=lambda mark: abs(gap(mark)), default=None)
