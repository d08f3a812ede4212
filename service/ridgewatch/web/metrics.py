"""The Prometheus exposition, built from the reader's memory."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from prometheus_client import Metric, ProcessCollector, generate_latest

from ridgewatch.ingest.faults import REASONS as REJECTIONS
from ridgewatch.records import Incident, SegmentReport, segment_id, segment_label
from ridgewatch.store.reader import Reader
from ridgewatch.store.snapshot import Verdicts
from ridgewatch.web.errors import OVERLOADED, REASONS

Series = tuple[str, ...]  # a name, and the values of its labels

NAMESPACE = "ridgewatch"
HELP = {  # a name that ends in _total is a counter, and any other a gauge
    "incident_active": "1 while an incident of this kind is open.",
    "incident_info": "An open incident. Its labels change only when it escalates.",
    "incident_change_ratio": "The size of an open incident; 0.3 is 30% above expected.",
    "incident_started_timestamp_seconds": "The estimated onset of an open incident.",
    "residual_drift_ratio": "How far recent requests are from what they explain; 0.3 is 30% above expected.",
    "drift_threshold_ratio": "The residual drift that would page, over the same window.",
    "detectable_change_ratio": "The smallest lasting change that would page.",
    "observed": "The mean per request lately, in the unit of the label.",
    "expected": "The mean that the fit expects of the same requests.",
    "excess_total": "The seconds, dollars or failures that drift incidents have added.",
    "coefficient": "A term of the current fit, in seconds, dollars or log-odds per unit.",
    "target_state": "1 for the target's state: learning, watching or no_data.",
    "segment_state": "1 for the segment's state: learning, watching or no_data.",
    "segment_info": "The id and the `by` fields of a segment.",
    "segment_capped": "1 for a slice or category that has more values than the segment tells apart.",
    "extrapolation_ratio": "The share of recent requests that lie where the fit has no data.",
    "segment_events_total": "Events that the segment has taken.",
    "segment_last_event_timestamp_seconds": "The time of the segment's newest event.",
    "mark_timestamp_seconds": "The time of a recent deploy or load test.",
    "events_total": "Events accepted and stored.",
    "events_processed_total": "Events that have left the inbox.",
    "events_late_total": "Events too far behind their segment's newest to be learned from.",
    "events_over_limit_total": "Events of segments that max_segments kept out.",
    "events_set_aside_total": "Events of batches or segments that raised an error.",
    "events_rejected_total": "Rows that were refused.",
    "backlog_events": "Events waiting in the inbox.",
    "segments": "Segments being watched.",
    "segments_limit": "The monitor's max_segments.",
    "last_evaluation_timestamp_seconds": "When a replica last finished a pass over the monitor.",
    "state_stale": "1 while this replica cannot read or write the database, and serves its last state.",
    "state_refreshed_timestamp_seconds": "When this replica last read the state that it serves.",
    "requests_refused_total": "Whole requests that this replica refused.",
    "build_info": "The version of ridgewatch.",
}


class Family(NamedTuple):
    """A collector of one metric."""

    metric: Metric

    def collect(self) -> list[Metric]:
        return [self.metric]


class Families:
    """Samples, and their text.

    The client library takes ten times longer to spell a series' labels than its value, and labels rarely
    change. So it spells each series once, and `spelt` carries the result to the next rendering.
    """

    def __init__(self, earlier: Mapping[Series, str]) -> None:
        self.spelt: dict[Series, str] = {}
        self._earlier = earlier
        self._values: defaultdict[str, dict[Series, float]] = defaultdict(dict)
        self._new: defaultdict[str, dict[Series, dict[str, str]]] = defaultdict(dict)

    def add(self, name: str, labels: dict[str, str], value: float | None) -> None:
        if value is not None:
            series = (name, *labels.values())
            self._values[name][series] = float(value)
            if spelling := self._earlier.get(series):
                self.spelt[series] = spelling
            else:
                self._new[name][series] = labels

    def render(self) -> bytes:
        lines: list[str] = []
        for name, values in self._values.items():
            kind = "counter" if name.endswith("_total") else "gauge"
            metric = Metric(f"{NAMESPACE}_{name.removesuffix('_total')}", HELP[name], kind)
            for labels in self._new[name].values():
                metric.add_sample(f"{NAMESPACE}_{name}", labels, 0)
            help_line, type_line, *samples = generate_latest(Family(metric)).decode().split("\n")[:-1]
            self.spelt.update(
                zip(self._new[name], (line.rpartition(" ")[0] for line in samples), strict=True)
            )
            lines += help_line, type_line
            lines += (f"{self.spelt[series]} {value}" for series, value in values.items())
        return "\n".join([*lines, ""]).encode()


class Rendered(NamedTuple):
    verdicts: Mapping[str, Verdicts]
    text: bytes
    spelt: Mapping[Series, str]


class Exposition:
    """The segments' series are the bulk and change once a minute, so they are rendered only then."""

    def __init__(self, reader: Reader, refused: Mapping[str, int]) -> None:
        self.reader, self.refused = reader, refused
        self._process = ProcessCollector(registry=None)
        self._last = Rendered({}, b"", {})

    def render(self) -> bytes:
        snapshot = self.reader.snapshot
        if snapshot.verdicts != self._last.verdicts:
            families = Families(self._last.spelt)
            for name, verdicts in snapshot.verdicts.items():
                _add_verdicts(families, name, verdicts)
            self._last = Rendered(snapshot.verdicts, families.render(), families.spelt)

        health = Families({})
        for name, status in snapshot.monitors.items():
            monitor = {"monitor": name}
            health.add("events_total", monitor, status.accepted)
            for total in ("processed", "late", "over_limit", "set_aside"):
                health.add(f"events_{total}_total", monitor, getattr(status, total))
            for reason, count in (dict.fromkeys(REJECTIONS, 0) | status.rejections).items():
                health.add("events_rejected_total", monitor | {"reason": reason}, count)
            health.add("backlog_events", monitor, status.backlog)
            health.add("segments", monitor, status.segments)
            health.add("segments_limit", monitor, status.max_segments)
            evaluated = status.evaluated_at.timestamp() if status.evaluated_at else None
            health.add("last_evaluation_timestamp_seconds", monitor, evaluated)
        for reason in sorted({*REASONS.values(), OVERLOADED}):
            health.add("requests_refused_total", {"reason": reason}, self.refused.get(reason, 0))
        health.add("state_stale", {}, self.reader.stale)
        health.add("state_refreshed_timestamp_seconds", {}, snapshot.at)
        health.add("build_info", {"version": self.reader.version}, 1)
        return self._last.text + health.render() + generate_latest(self._process)


def _add_verdicts(families: Families, monitor: str, verdicts: Verdicts) -> None:
    newest: dict[tuple[str, str, str], Incident] = {}
    for incident in verdicts.incidents:
        newest.setdefault((segment_label(incident.segment), incident.target or "", incident.kind), incident)
    active = dict.fromkeys(newest, 1)
    for report in verdicts.reports:
        label = segment_label(report.segment)
        _add_segment(families, {"monitor": monitor, "segment": label}, report)
        active.setdefault((label, "", "extrapolation"), 0)
        for target in report.targets:
            active.setdefault((label, target, "drift"), 0)

    for (label, target, kind), value in active.items():
        labels = {"monitor": monitor, "segment": label, "target": target, "kind": kind}
        families.add("incident_active", labels, value)
        if value:
            incident = newest[label, target, kind]
            info = {
                "severity": incident.severity,
                "incident": incident.id,
                "escalations": str(incident.escalations),
                "headline": incident.headline,
            }
            families.add("incident_info", labels | info, 1)
            families.add("incident_change_ratio", labels, incident.change)
            families.add("incident_started_timestamp_seconds", labels, incident.started_at.timestamp())

    for (kind, text), at in {(mark.kind, mark.text): mark.at for mark in reversed(verdicts.marks)}.items():
        families.add(
            "mark_timestamp_seconds", {"monitor": monitor, "kind": kind, "text": text}, at.timestamp()
        )


def _add_segment(families: Families, labels: dict[str, str], report: SegmentReport) -> None:
    info = labels | {"segment_id": segment_id(report.segment)}
    for field, value in report.segment.items():
        name = "by_" + re.sub(r"[^a-z0-9]", "_", field.lower())
        while name in info:
            name += "_"
        info[name] = value
    families.add("segment_info", info, 1)
    families.add("segment_state", labels | {"state": report.state}, 1)
    families.add("segment_events_total", labels, report.events)
    families.add("segment_last_event_timestamp_seconds", labels, report.newest_at.timestamp())
    families.add("extrapolation_ratio", labels, report.extrapolation)
    for field in report.capped:
        families.add("segment_capped", labels | {"field": field}, 1)
    for name, target in report.targets.items():
        of_target = labels | {"target": name}
        mean, total = ("share", "failures") if target.unit == "log_odds" else (target.unit, target.unit)
        families.add("target_state", of_target | {"state": target.state}, 1)
        families.add("residual_drift_ratio", of_target, target.drift)
        families.add("drift_threshold_ratio", of_target, target.threshold)
        families.add("detectable_change_ratio", of_target, target.detectable)
        families.add("observed", of_target | {"unit": mean}, target.observed)
        families.add("expected", of_target | {"unit": mean}, target.expected)
        families.add("excess_total", of_target | {"unit": total}, target.excess)
        for term, coefficient in target.coefficients.items():
            families.add("coefficient", of_target | {"term": term}, coefficient)
