"""The templates and the words that they may use, for the daemon's pages and for the report."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ridgewatch import words
from ridgewatch.records import (
    Cause,
    Fit,
    Incident,
    SegmentDetail,
    TargetDetail,
    digest,
    segment_id,
    segment_label,
)
from ridgewatch.web import charts, views

STATIC = Path(__file__).with_name("static")
Z_95 = 1.96
COURSE_FITS = 8
ROLLOUT = timedelta(hours=1)  # for which an old name and a new one may both be in use
FIT_CHANGING = ("drift", "price", "creep", "improvement", "extrapolation")  # kinds, when accepted


@dataclass(frozen=True)
class Links:
    """Addresses: paths on a live daemon, fragments within a report."""

    live: bool

    @property
    def home(self) -> str:
        return "/" if self.live else "#"

    def incident(self, incident_id: str) -> str:
        return f"/incidents/{incident_id}" if self.live else f"#incident-{incident_id}"

    def segment(self, monitor: str, segment: Mapping[str, str], target: str | None = None) -> str:
        if not self.live:
            return f"#segment-{digest(monitor, segment_id(segment), target)}"
        query = f"?{urlencode({'target': target})}" if target else ""
        return f"/segments/{quote(monitor, safe='')}/{segment_id(segment)}{query}"


@dataclass(frozen=True)
class SegmentView:
    """One target of one segment."""

    row: views.Row
    name: str
    detail: TargetDetail | None
    fits: Sequence[Fit]  # these two are of the whole segment, newest first
    incidents: Sequence[Incident]

    @classmethod
    def of(
        cls, detail: SegmentDetail, target: str | None, fits: Sequence[Fit], incidents: Sequence[Incident]
    ) -> "SegmentView":
        """Without a known `target`, the one with the worst open incident, or else the first."""
        [row] = views.rank([detail.report], incidents)
        name = target if target in detail.report.targets else row.first_target
        return cls(row, name, detail.targets.get(name), fits, incidents)

    @property
    def drifts(self) -> list[Incident]:
        return [
            incident
            for incident in self.incidents
            if incident.target == self.name and incident.kind == "drift"
        ]

    @property
    def milestones(self) -> list[Fit]:
        """The newest fits, each new start, and older ones ever further apart."""
        own = (fit for fit in self.fits if fit.target == self.name)
        return [fit for age, fit in enumerate(own) if age.bit_count() <= 1 or fit.reason != "update"]

    @property
    def undoable(self) -> Incident | None:
        return last_acceptance(self.incidents, self.fits)


@dataclass(frozen=True)
class IncidentView:
    """An incident, with what explains the two kinds that have no causes of their own: creep and silence."""

    incident: Incident
    fits: Sequence[Fit]  # of its segment, newest first
    rows: Sequence[views.Row]  # of every segment

    @property
    def course(self) -> list[Fit]:
        """A few fits, evenly from the incident's end back to the one in force at its start."""
        start, end = self.incident.started_at, self.incident.resolved_at
        own = [f for f in self.fits if f.target == self.incident.target and not (end and f.fitted_at > end)]
        own = own[: 1 + sum(fit.fitted_at > start for fit in own)]
        return own[: -1 : math.ceil(len(own) / COURSE_FITS) or 1] + own[-1:]

    @property
    def others(self) -> list[views.Row]:
        """The other segments of its monitor."""
        monitor, segment = self.incident.monitor, self.incident.segment
        return [row for row in self.rows if row.report.monitor == monitor and row.report.segment != segment]

    @property
    def silent(self) -> list[views.Row]:
        return [row for row in self.others if any(each.kind == "silence" for each in row.incidents)]

    @property
    def newcomers(self) -> list[views.Row]:
        """The segments that may be this one under a new name."""
        return [row for row in self.others if abs(row.report.first_at - self.incident.started_at) < ROLLOUT]


def last_acceptance(incidents: Iterable[Incident], fits: Sequence[Fit]) -> Incident | None:
    """The incident of a segment whose level last became the baseline, unless that has been undone."""
    adopted = [
        (at, incident)
        for incident in incidents
        if incident.kind == "accepted"
        or (incident.resolution == "accepted" and incident.kind in FIT_CHANGING)
        if (at := incident.fired_at if incident.kind == "accepted" else incident.resolved_at)
    ]
    if not adopted:
        return None
    at, incident = max(adopted, key=lambda pair: pair[0])
    later = (fit for fit in fits if fit.fitted_at >= at and incident.target in (None, fit.target))
    return None if any(fit.reason == "restored" for fit in later) else incident


def interval(fit: Fit, term: str) -> str | None:
    """The 95% confidence interval of a coefficient."""
    value, error = fit.coefficients[term], fit.errors.get(term)
    if error is None:
        return None
    low, high = (words.rate_parts(value + sign * Z_95 * error, fit.unit, term)[0] for sign in (-1, 1))
    unit = "".join(high.partition(" ")[1:])
    return "exact to the digits shown" if low == high else f"{low.removesuffix(unit)} to {high}"


def moved(cause: Cause, incident: Incident) -> tuple[str, str, str]:
    """A cause's value before and after, and what it measures."""
    unit = incident.unit
    if incident.kind == "extrapolation":
        return words.percent(cause.before), words.percent(cause.after), "requests out of range"
    if incident.kind == "spend" or unit is None:
        return words.number(cause.before), words.number(cause.after), "mean per request"
    if "=" in cause.term.partition("(")[0]:
        return words.amount(cause.before, unit), words.amount(cause.after, unit), "mean of this slice"
    if unit == "log_odds" and cause.term == words.INTERCEPT:
        before, after = (views.chance(odds) for odds in (cause.before, cause.after))
        return before, after, "the chance that any request fails"
    before, per = words.rate_parts(cause.before, unit, cause.term)
    return before, words.rate_parts(cause.after, unit, cause.term)[0], per


def utc(at: datetime, seconds: bool = False) -> str:
    year = "" if at.year == datetime.now(UTC).year else " %Y"
    return at.astimezone(UTC).strftime(f"%b %d{year}, %H:%M{':%S' if seconds else ''} UTC")


@cache
def environment() -> Environment:
    jinja = Environment(
        loader=FileSystemLoader([Path(__file__).with_name("templates"), STATIC]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    jinja.globals.update(charts=charts, views=views, words=words, interval=interval, moved=moved)
    jinja.filters.update(
        amount=words.amount,
        duration=words.duration,
        number=words.number,
        percent=words.percent,
        ago=views.ago,
        signed=views.signed,
        label=segment_label,
        thousands="{:,}".format,
        utc=utc,
    )
    return jinja


def render(template: str, *, live: bool = True, **values: Any) -> str:
    return environment().get_template(template).render(links=Links(live), **values)
