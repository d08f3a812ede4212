"""What on-call is told, in which order and in which words: shared by the pages, the report and `status`."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from ridgewatch import words
from ridgewatch.records import (
    Incident,
    Kind,
    SegmentReport,
    Severity,
    State,
    TargetReport,
    Unit,
    segment_label,
)
from ridgewatch.store.status import MonitorStatus

STALLED_SECONDS = 120  # a healthy monitor is evaluated every few seconds
NOTABLE_SHARE = 0.001  # of lost rows; the totals never fall, so a few must not warn for ever
URGENCY: dict[Severity, int] = {"critical": 0, "warning": 1, "info": 2}
STATES: dict[State, str] = {"watching": "watching", "learning": "learning", "no_data": "no data"}
MEANINGS: dict[Kind, str] = {
    "drift": "Neither the size nor the mix of its requests explains this, and it is beyond the usual noise.",
    "extrapolation": "Many requests lie where the fit has no data. They are learned, but not judged.",
    "creep": "The rise was so gradual that the fit followed it, so the segment shows little drift.",
    "price": "An exact cost formula changed, by too little to page or downwards.",
    "silence": "Either nobody calls it, or its events do not arrive. Nothing about it is judged meanwhile.",
    "spend": "The requests themselves became much dearer. The fit explains it, but the bill is real.",
    "improvement": "It does better than its requests explain. If that lasts, it becomes the baseline.",
    "accepted": "A drift lasted so long that it became the baseline. It was not mended.",
}
RESOLUTIONS = {
    "recovered": "recovered",
    "accepted": "accepted as the new normal",
    "expired": "timed out",
    "superseded": "superseded",
}


def signed(ratio: float) -> str:
    """A change, such as "+31%"; from tenfold, such as "×12"."""
    if ratio >= 9:
        return f"×{words.number(1 + ratio)}"
    ratio = round(ratio, 3)
    return f"{'+' if ratio > 0 else '−' if ratio < 0 else ''}{words.percent(abs(ratio))}"


def change(ratio: float | None, target: TargetReport) -> str:
    """A drift or a threshold. Failures are rare, so theirs is in points: "+2 pt" says more than "+500%"."""
    if ratio is None:
        return ""
    if target.unit == "log_odds" and target.expected:
        return signed(ratio * target.expected).replace("%", " pt")
    return signed(ratio)


def chance(log_odds: float) -> str:
    return words.percent((1 + math.tanh(log_odds / 2)) / 2)


def excess(value: float, unit: Unit) -> str:
    """What an incident has added up to."""
    if unit == "log_odds":
        return f"{value:,.0f} failures"
    return words.duration(value) if unit == "s" else words.amount(value, unit)


def ago(at: datetime) -> str:
    seconds = (datetime.now(UTC) - at).total_seconds()
    return "just now" if seconds < 5 else f"{words.duration(round(seconds))} ago"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def notes(monitor: MonitorStatus) -> list[str]:
    """What keeps a monitor from seeing all of its traffic."""
    said = list(monitor.notes)
    if monitor.rejected > NOTABLE_SHARE * monitor.accepted:
        said.append(f"{count(monitor.rejected, 'row')} rejected so far. {monitor.last_rejection or ''}")
    if monitor.late > NOTABLE_SHARE * monitor.accepted:
        said.append(f"{count(monitor.late, 'row')} came too late to count.")
    if monitor.evaluated_at and (datetime.now(UTC) - monitor.evaluated_at).total_seconds() > STALLED_SECONDS:
        said.append(f"Last evaluated {ago(monitor.evaluated_at)}; {count(monitor.backlog, 'event')} waiting.")
    return said


def pressure(target: TargetReport) -> float:
    """The drift as a share of the drift that would page."""
    return target.drift / target.threshold if target.drift is not None and target.threshold else 0.0


def worst_first(incidents: Iterable[Incident]) -> list[Incident]:
    return sorted(incidents, key=lambda incident: (URGENCY[incident.severity], -abs(incident.change)))


@dataclass(frozen=True)
class Row:
    """A segment with its open incidents, worst first."""

    label: str
    report: SegmentReport
    incidents: Sequence[Incident]

    def severity(self, target: str) -> Severity | None:
        """Of the worst incident that shows in the target's drift, as spend and creep do not."""
        shown = (i for i in self.incidents if i.target == target and i.kind not in ("spend", "creep"))
        return next((incident.severity for incident in shown), None)

    @property
    def targets(self) -> list[str]:
        """The targets that have data, in the order of the configuration; all of them if none has."""
        targets = self.report.targets
        return [name for name, target in targets.items() if target.state != "no_data"] or list(targets)

    @property
    def first_target(self) -> str:
        """The target to look at first."""
        return (
            next((i.target for i in self.incidents if i.target in self.report.targets), None)
            or self.targets[0]
        )

    @property
    def needs(self) -> str | None:
        """Why the segment is not being watched."""
        if self.report.state == "watching":
            return None
        return next(filter(None, (self.report.targets[name].needs for name in self.targets)), None)

    @property
    def remarks(self) -> list[str]:
        """What its targets still need, and what is wrong with their fits."""
        if self.needs:
            return [f"needs {self.needs}"]
        targets = [(name, self.report.targets[name]) for name in self.targets]
        return [
            *(f"{name} needs {target.needs}" for name, target in targets if target.needs),
            *(f"{name}: {target.advice}" for name, target in targets if target.advice),
            *self.limits,
        ]

    @property
    def limits(self) -> list[str]:
        return [f"{field} has more values than are watched one by one" for field in self.report.capped]

    @property
    def urgency(self) -> tuple[float, ...]:
        return (
            URGENCY[self.incidents[0].severity] if self.incidents else len(URGENCY),
            list(STATES).index(self.report.state),
            -max(map(pressure, self.report.targets.values()), default=0.0),
            -self.report.events,
        )


def rank(reports: Iterable[SegmentReport], incidents: Iterable[Incident]) -> list[Row]:
    """The segments, with those that need attention first."""
    open_in = defaultdict(list)
    for incident in worst_first(incident for incident in incidents if incident.resolved_at is None):
        open_in[incident.monitor, segment_label(incident.segment)].append(incident)
    labelled = ((segment_label(report.segment), report) for report in reports)
    rows = (Row(label, report, open_in.get((report.monitor, label), ())) for label, report in labelled)
    return sorted(rows, key=lambda row: row.urgency)


@dataclass(frozen=True)
class Table:
    """The ranked segments of one monitor."""

    monitor: str
    rows: Sequence[Row]

    @property
    def targets(self) -> list[str]:
        used = {name for row in self.rows for name in row.targets}
        return [name for name in self.rows[0].report.targets if name in used]


def tables(rows: Iterable[Row]) -> list[Table]:
    """One table for each monitor that has segments, the one with the worst segment first."""
    by_monitor = defaultdict(list)
    for row in rows:
        by_monitor[row.report.monitor].append(row)
    return [Table(monitor, its_rows) for monitor, its_rows in by_monitor.items()]


@dataclass(frozen=True)
class Verdict:
    """The answer to "is anything wrong?"."""

    tone: str
    title: str
    detail: str


def verdict(rows: Sequence[Row], incidents: Sequence[Incident], tense: str = "open") -> Verdict:
    """Sums up the segments and their incidents. All is well only if something is being watched."""
    states = [row.report.state for row in rows]
    severities = [incident.severity for incident in incidents]
    detail = f"Watching {states.count('watching'):,} of {count(len(rows), 'segment')}"
    detail += "".join(
        f", {states.count(state):,} {said}"
        for state, said in (("learning", "still learning"), ("no_data", "without data"))
        if state in states
    )
    alarms = [
        count(severities.count(severity), noun)
        for severity, noun in (("critical", "page"), ("warning", "warning"))
        if severity in severities
    ]
    if alarms:
        tone = "critical" if "critical" in severities else "warning"
        return Verdict(tone, f"{' and '.join(alarms)} {tense}", detail)
    if "watching" in states:
        return Verdict("good", "Nothing that the requests do not explain", detail)
    return Verdict("quiet", "Not watching yet", detail)
