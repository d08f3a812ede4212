"""The life of an incident: onset, firing, escalation and recovery."""

from typing import Protocol

import numpy as np
from msgspec import Struct

from ridgewatch.engine.alerting.rules import Rule
from ridgewatch.engine.judging import windows
from ridgewatch.engine.judging.evidence import Evidence, log_ratio, threshold
from ridgewatch.engine.judging.windows import EXPECTED, OBSERVED
from ridgewatch.engine.state import DAY, HOUR, MINUTE, TINY, Array
from ridgewatch.records import Incident

BLIP = 2 * MINUTE  # the worst stretch of this length must not be all that a window shows:
REMAINDER = 0.7  # the rest must reach this share of the threshold
BURST_PAUSE, BURST_ROWS = 30 * MINUTE, 50
LENIENCY = 1.5  # standard deviations by which a shorter window may fall below half of a longer one's level
WHOLE = 1.5  # a part is followed only if it stands out this many times more than the whole
CLEAR = 0.6  # of the smallest change: recovery lies below it, well apart from firing
RECOVERY_EVIDENCE = 3.3  # standard deviations below the incident's level
PAUSE_ROWS = 20  # the normal rows that a pause counts as, when an onset is sought
GONE = 15  # requests that a slice should have had, and did not
RELAPSE = HOUR  # an incident this soon after the last must be clear over a longer window to recover
SHORT_CLEAR, LONG_CLEAR = 1, 3  # windows: 10 and 40 minutes
ESCALATION = 0.2, 0.4  # its log ratio has doubled since it last notified, by at least and at most so much
FIRST_REVIEW, LAST_REVIEW = 2 * MINUTE, HOUR  # an explanation is renewed at doubling intervals
LATEST = 1 << 62  # later than any row or bucket


class Witness(Protocol):
    """Looks at rows, which is too slow to do every minute. Buckets are counted from the table's start."""

    def confirms(self, rule: Rule, channel: int, start: int, end: int, bar: float) -> bool: ...
    def opened(self, rule: Rule, alarm: "Alarm", onset: int, end: int) -> None: ...
    def reviewed(self, rule: Rule, alarm: "Alarm", end: int, escalated: bool, eased: bool) -> None: ...
    def continued(self, rule: Rule, alarm: "Alarm", end: int, recovered: bool) -> None: ...


class Alarm(Struct):
    """One rule's state in one segment. Row numbers mark its moments, since buckets come and go."""

    channel: int  # the rule's main one
    incident: Incident | None = None
    ordinal: int = 0
    quiet: int = 0  # no window that begins before this row counts
    spans: list[tuple[int, int]] = []  # rows of its incidents, not to be learned
    fired: int = 0
    counted: int = 0  # the incident's record covers the rows from its onset up to this one
    excess: float = 0.0  # the most that it has shown
    since: int = 0  # the explanation goes back to the onset, or to this row if its level has since changed
    finding: str = ""
    lead: int = 0  # the channel that shows it best
    level: float = 0.0  # in that channel
    scatter: float = 0.0  # the variance of one row's score there, which an incident may have widened
    share: float = 1.0  # of the rows, that count in that channel
    notified: float = 0.0  # the target's log ratio at the last notification
    review_at: float = 0.0
    clear_over: int = SHORT_CLEAR
    recovered_at: float = 0.0

    @property
    def onset(self) -> int:
        return self.spans[-1][0]

    def close(self, row: int) -> None:
        self.incident, self.quiet, self.spans[-1] = None, row, (self.onset, row)

    def advance(self, rule: Rule, evidence: Evidence, witness: Witness) -> None:
        _Pass(self, rule, evidence, witness).run()


class _Pass:
    """Takes an alarm through a block of buckets, jumping from one event to the next."""

    def __init__(self, alarm: Alarm, rule: Rule, evidence: Evidence, witness: Witness) -> None:
        self.alarm, self.rule, self.evidence, self.witness = alarm, rule, evidence, witness
        self.buckets, self.first, self.table = evidence.buckets, evidence.first, evidence.table
        self.mean = rule.sign * self.table.mean[rule.channels]
        self.sd = self.table.sd[rule.channels]
        self.threshold = threshold(rule.caution * self.table.limit[rule.channels], rule.floors)
        self.breach = self.mean > self.threshold
        self.calm = evidence.calm(alarm.channel)
        if rule.sign < 0:
            self.breach &= self.calm

    def run(self) -> None:
        b = 0
        while b < self.breach.shape[2]:
            b = self._follow(b) if self.alarm.incident else self._look_out(b)
        if self.alarm.incident:
            self.witness.continued(self.rule, self.alarm, len(self.buckets) - 1, recovered=False)

    def _look_out(self, b: int) -> int:
        breach = self.breach[..., b:] & (self.evidence.begins[:, b:] >= self.alarm.quiet)
        if breach.any():
            # It must still be going on: no shorter window may speak against the level.
            mean = self.mean[..., b:]
            valid = self.table.valid[self.rule.channels, :, b:]
            at_most = np.where(valid, mean + LENIENCY * self.sd[..., b:], np.inf)
            breach &= np.minimum.accumulate(at_most, axis=1) > mean / 2
        for at, c, k in np.argwhere(breach.transpose(2, 0, 1)).tolist():
            if self._fires(c, k, b + at):
                return int(b + at + 1)
        return LATEST

    def _excess(self, c: int, start: int, end: int) -> tuple[Array, Array]:
        """Each bucket's weighted score beyond the usual, and its weight."""
        channel = self.rule.channels[c]
        weight = self.buckets.weight[channel, start : end + 1].astype(float)
        score = self.buckets.score[channel, start : end + 1] - self.evidence.usual[channel] * weight
        return self.rule.sign * score, weight

    def _level(self, c: int, start: int, end: int) -> float:
        excess, weight = self._excess(c, start, end)
        return float(excess.sum() / max(weight.sum(), 1e-9))

    def _fires(self, c: int, k: int, b: int) -> bool:
        alarm, rule, buckets = self.alarm, self.rule, self.buckets
        start, end = int(self.table.starts[k, b]), self.first + b
        bar = float(self.threshold[c, k, b])
        excess, weight = self._excess(c, start, end)
        at = buckets.at[start : end + 1]
        surplus = windows.running(excess - REMAINDER * bar * weight)
        worst = surplus[at.searchsorted(at + BLIP)] - surplus[:-1]
        # A job's burst after a long pause is all the traffic that there is.
        burst = start > 0 and at[0] - buckets.at[start - 1] >= BURST_PAUSE and at[-1] - at[0] < BLIP
        if surplus[-1] - worst.max() <= 0 and not (burst and weight.sum() >= BURST_ROWS):
            return False
        onset = self._onset(c, float(self.mean[c, k, b]), end)
        onset = min(onset, max(start, int(self.table.starts[0, b])))  # fewer rows could not be explained
        onset += int(np.flatnonzero(np.diff(buckets.at[onset : end + 1], prepend=-np.inf) > DAY)[-1])
        if rule.ceiling < max(self._level(c, min(onset + 1, end), end), self.mean[c, 0, b]):
            return False
        if not self.witness.confirms(rule, rule.channels[c], start, end, bar):
            return False
        alarm.spans = [*alarm.spans, (int(buckets.start[onset]), LATEST)]
        alarm.fired, alarm.counted, alarm.excess, alarm.finding = int(buckets.stop[end]), alarm.onset, 0.0, ""
        alarm.lead, alarm.review_at = rule.channels[c], float(buckets.at[end]) + FIRST_REVIEW
        relapse = buckets.at[onset] - alarm.recovered_at < RELAPSE
        alarm.clear_over = LONG_CLEAR if relapse else SHORT_CLEAR
        self._measure(end)
        alarm.notified = self._severity(onset, end)
        self.witness.opened(rule, alarm, onset, end)
        return True

    def _onset(self, c: int, level: float, end: int) -> int:
        """The likeliest change point: where the cumulative sum against half the level turns."""
        earliest = onset = min(int(self.buckets.start.searchsorted(self.alarm.quiet)), end)
        excess, weight = self._excess(c, earliest, end)
        # To reach back over a pause, the rows before it must be worth more than a few.
        pause = np.diff(self.buckets.at[earliest : end + 1], append=self.buckets.at[end]) > HOUR
        weight = weight + pause * PAUSE_ROWS
        for _ in range(2):
            gain = (excess - level / 2 * weight)[::-1].cumsum()
            onset = end - int(gain.argmax())
            level = self._level(c, onset, end)
        return onset

    def _measure(self, end: int) -> None:
        """Chooses the channel to follow: the whole, unless one part shows far more."""
        alarm, rule = self.alarm, self.rule
        start = min(int(self.buckets.start.searchsorted(max(alarm.onset, alarm.since))), end)
        levels = np.array([self._level(c, start, end) for c in range(len(rule.channels))])
        strength = levels / self.threshold[..., end - self.first].min(axis=1)
        strength[0] *= WHOLE
        c = int(strength.argmax()) if strength.max() > 0 else rule.channels.index(alarm.lead)
        alarm.lead, alarm.level = rule.channels[c], float(levels[c])
        excess, weight = self._excess(c, start, end)
        squares = (excess - alarm.level * weight) ** 2 / np.maximum(weight, TINY)
        alarm.scatter = float(squares.sum() / max(np.count_nonzero(weight), 1))
        alarm.share = float(weight.sum() / max(self._excess(0, start, end)[1].sum(), 1e-9))

    def _severity(self, start: int, end: int) -> float:
        if self.rule.kind != "drift" or self.rule.target is None:
            return 0.0
        totals = self.buckets.totals[self.rule.target, :, min(start + 1, end) : end + 1].sum(axis=1)
        return self.rule.sign * float(log_ratio(self.evidence.plan, self.rule.target, totals))

    def _follow(self, b: int) -> int:
        alarm, rule, evidence = self.alarm, self.rule, self.evidence
        c = rule.channels.index(alarm.lead)
        after = evidence.begins[:, b:] >= alarm.fired
        recovered, worse = self._recovered(c, b, after), self._worse(b, after)
        eased = self._eased(b)
        review = self.buckets.at[self.first + b :] >= alarm.review_at
        review &= self.mean[c, 0, b:] > alarm.level / 2
        events = recovered | worse | eased | review
        if not events.any():
            return LATEST
        at = int(events.argmax())
        end = self.first + b + at
        now = float(self.buckets.at[end])
        if recovered[at]:
            self.witness.continued(rule, alarm, end, recovered=True)
            alarm.close(int(self.buckets.stop[end]))
            alarm.recovered_at = now
            return b + at + 1
        assert alarm.incident
        if worse[at] or eased[at]:
            start = int(self.table.starts[0 if worse[at] else 2, b + at])
            alarm.since, alarm.notified = int(self.buckets.start[start]), self._severity(start, end)
        age = 0 if worse[at] else now - alarm.incident.fired_at.timestamp()
        alarm.review_at = now + min(max(age, FIRST_REVIEW), LAST_REVIEW)
        self._measure(end)
        self.witness.reviewed(rule, alarm, end, escalated=bool(worse[at]), eased=bool(eased[at]))
        return b + at + 1

    def _recovered(self, c: int, b: int, after: Array) -> Array:
        level = self.alarm.level
        mean, sd, lead = self.mean[c, :, b:], self.sd[c, :, b:], self.alarm.lead
        low = mean < np.maximum(CLEAR * self.rule.floors[c], sd)
        sd = np.maximum(sd, np.sqrt(self.alarm.scatter * self.table.alone[lead, :, b:]))
        apart = level - mean > RECOVERY_EVIDENCE * sd
        apart[-1] = True
        rows = self.table.rows[self.rule.channels, :, b:]
        # A slice that has no rows any more, such as a version that was rolled back, is over too.
        gone = (rows[c] == 0) & (self.alarm.share * rows[0] > GONE)
        clear = (low & apart & self.table.valid[lead, :, b:]) | gone
        clear &= (
            after
            & (self.calm[:, b:] | (self.rule.sign < 0))
            & ~np.logical_or.accumulate(self.breach[..., b:].any(axis=0))
        )
        recovered: Array = clear[self.alarm.clear_over :].any(axis=0)
        return recovered

    def _worse(self, b: int, after: Array) -> Array:
        rule, evidence = self.rule, self.evidence
        if rule.kind != "drift" or rule.target is None:
            return np.zeros(after.shape[1], bool)
        totals = evidence.totals[rule.target, :, :2, b:]
        ratio = rule.sign * log_ratio(evidence.plan, rule.target, totals)
        doubt = (
            1 / np.sqrt(totals[OBSERVED] + totals[EXPECTED] + 1)
            if rule.target == evidence.plan.failure
            else self.sd[0, :2, b:]
        )
        beyond = (
            ratio - 2 * doubt > self.alarm.notified + np.clip(self.alarm.notified, *ESCALATION)
        ) & self.table.valid[rule.target, :2, b:]
        worse: Array = beyond.all(axis=0) & after[0]
        return worse

    def _eased(self, b: int) -> Array:
        """Still going on, but for a good while at half the size or less."""
        alarm, rule, evidence = self.alarm, self.rule, self.evidence
        if alarm.notified < ESCALATION[1] or rule.target is None:
            return np.zeros(self.breach.shape[2] - b, bool)
        totals = evidence.totals[rule.target, :, : LONG_CLEAR + 1, b:]
        smaller = (rule.sign * log_ratio(evidence.plan, rule.target, totals) < alarm.notified / 2).all(axis=0)
        fresh = evidence.begins[LONG_CLEAR, b:] > max(alarm.fired, alarm.since)
        eased: Array = smaller & fresh & self.breach[:, 2, b:].any(axis=0)
        return eased
