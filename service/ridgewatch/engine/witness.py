"""What an alarm asks of the rows themselves, and the record that it keeps of its incident."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from ridgewatch.engine import explanation, samples, sentences, timelines
from ridgewatch.engine.alarms import REMAINDER, Alarm
from ridgewatch.engine.knowledge import successes
from ridgewatch.engine.rows import NO_TEXT, Rows
from ridgewatch.engine.rules import Rule
from ridgewatch.engine.segment import Context, Segment
from ridgewatch.engine.state import HOUR, MINUTE, TINY, Array, middle
from ridgewatch.engine.suspects import Suspects
from ridgewatch.engine.windows import EXPECTED, OBSERVED
from ridgewatch.records import Incident, Mark, Request, moment

KNOWN_ROWS = 100  # before then, unfamiliar requests are simply the next thing to learn
LEAST_HITS = 5  # a few slow requests are for the list of suspects, not for a page
OTHER_ROWS = 5  # of other tenants, to tell one tenant's trouble from everyone's
LONE_TENANT = 5.0  # standard deviations of a tenant's luck that one must exceed when there are no others
FAILURE_FACTOR = 1.5  # failures must be this many times the expected, however many that is
DEPLOY_BEFORE, DEPLOY_AFTER = 2 * HOUR, 5 * MINUTE  # around the onset, which is an estimate
FADED = 0.5  # of the change last reported
WORST = 5  # requests named in an incident
LEAD_IN = HOUR  # of a timeline, before the onset


@dataclass
class Witness:
    segment: Segment
    context: Context
    block: Rows  # not yet among the segment's recent rows
    suspects: dict[int, Suspects]  # of the block

    def rows(self, start: int, end: int) -> Rows:
        """An even sample from row `start` to the end of bucket `end`."""
        stop = int(self.segment.buckets.stop[end])
        parts = (
            samples.between(rows, start, stop, stop).compact() for rows in (self.segment.recent, self.block)
        )
        return Rows.joined(list(parts))

    def confirms(self, rule: Rule, channel: int, start: int, end: int, threshold: float) -> bool:
        plan, segment, target = self.context.plan, self.segment, rule.target
        if target is None or rule.kind == "spend":
            territory = segment.known.territory
            if segment.known.rows < KNOWN_ROWS or territory is None:
                return False
            rows = successes(plan, self.rows(int(segment.buckets.start[start]), end))
            return target is not None or bool(
                (~territory.survey(rows)[0]).sum() > REMAINDER * threshold * len(rows)
            )
        if target == plan.failure:
            totals = segment.buckets.totals[target, :, start : end + 1].sum(axis=1)
            return (
                rule.sign < 0
                or channel != target
                or bool(totals[OBSERVED] > FAILURE_FACTOR * totals[EXPECTED])
            )
        baseline, rows = (
            segment.known.learners[target].baseline,
            self.rows(int(segment.buckets.start[start]), end),
        )
        assert baseline
        if channel >= plan.mains:
            rows = rows[segment.slots[(channel - plan.mains) // len(plan.targets)].holds(rows)]
        rows, _, expected = explanation.judged(plan, segment, target, rows)
        if not len(rows):
            return True
        residual = np.log((rows.y[target] + baseline.pad) / expected)
        if channel == plan.tail(target):
            # When everything is slower, more requests pass the tail's mark; that is the main channel's case.
            score = (residual - max(middle(residual), 0) > baseline.tail).astype(float)
            if (
                score.sum() < (residual > baseline.tail).sum() / 2
                or score.mean() * _count(segment, start, end) < LEAST_HITS
            ):
                return False
        else:
            score = residual.clip(-baseline.clip, baseline.clip)
        score = rule.sign * (score - segment.known.usual_level(plan)[channel])
        # The window was scored by the knowledge of its time; today's may explain it.
        still = score.mean() + 2 * score.std() / len(score) ** 0.5 > REMAINDER * threshold
        correlation = segment.known.learners[target].correlation.value * (not baseline.exact)
        widespread = _is_widespread(rows.tenant, score, threshold, correlation)
        if widespread is None:
            widespread = rule.sign * middle(residual) > LONE_TENANT * baseline.noise * correlation**0.5
        return bool(still and widespread)

    def opened(self, rule: Rule, alarm: Alarm, onset: int, end: int) -> None:
        segment, buckets = self.segment, self.segment.buckets
        started = np.ceil(buckets.at[onset] / MINUTE) * MINUTE - MINUTE
        alarm.ordinal += 1
        incident = segment.incident(
            self.context.plan, rule.kind, rule.target, started, buckets.at[end], rule.sign, alarm.ordinal
        )
        alarm.incident = self._explained(rule, alarm, incident, end)
        early = segment.early.pop(rule.key, None)
        if early and early.id == incident.id:  # on-call has already been told, in these words
            alarm.incident = replace(alarm.incident, fired_at=early.fired_at, headline=early.headline)

    def reviewed(self, rule: Rule, alarm: Alarm, end: int, escalated: bool) -> None:
        incident = alarm.incident
        assert incident
        if escalated:
            at = moment(self.segment.buckets.at[end])
            incident = replace(incident, escalated_at=at, escalations=incident.escalations + 1, headline="")
            alarm.since = int(
                self.segment.buckets.start[self.segment.buckets.at.searchsorted(at.timestamp() - 3 * MINUTE)]
            )
            self.context.learned = True
        alarm.incident = self._explained(rule, alarm, incident, end)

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
            and segment.buckets.stop[end] - segment.buckets.stop[first] >= 10
        ):
            first, start = first + 1, int(segment.buckets.stop[first])
        rows, before = self.rows(start, end), incident
        if t is None:
            incident, finding = explanation.extrapolation(plan, segment, incident, rows)
        elif rule.kind == "spend":
            incident, finding = explanation.spend(plan, segment, incident, t, rows)
        elif t == plan.failure:
            totals = segment.buckets.totals[t, :, first : end + 1].sum(axis=1, dtype=float)
            incident, finding = explanation.failure(plan, segment, incident, t, rows, totals)
        else:
            incident, finding = explanation.amount(plan, segment, incident, t, rows)
        if alarm.finding and rule.sign * incident.change < FADED * rule.sign * before.change:
            incident, finding = before, ""  # it is ending; the record keeps what it was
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


def _count(segment: Segment, start: int, end: int) -> int:
    return int(segment.buckets.stop[end] - segment.buckets.start[start])


def _is_widespread(tenant: Array, score: Array, threshold: float, correlation: float) -> bool | None:
    """Whether the change also shows without the tenant that adds most to it; None if it is alone."""
    tenants, at = np.unique(tenant, return_inverse=True)
    count, sums, named = np.bincount(at), np.bincount(at, score), tenants != NO_TEXT
    if not named.any():
        return True
    weight = np.where(named, 1 / (1 + correlation * (count - 1)), 1)
    weight[np.where(named, weight * sums, -np.inf).argmax()] = 0
    if count[weight > 0].sum() < OTHER_ROWS:
        return None
    return bool(weight @ sums / (weight @ count) >= REMAINDER * min(threshold, score.mean()))
