"""The pages of a replay, as one file that needs no server and no script."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ridgewatch.records import Fit, Incident, SegmentDetail, segment_id
from ridgewatch.web import views
from ridgewatch.web.pages_render import IncidentView, SegmentView, render

# Charts are most of the file. Past these numbers, worst first, a view keeps its tables and loses its charts.
CHARTED_SEGMENTS = 25
CHARTED_INCIDENTS = 200


def write_report(
    path: Path,
    *,
    sources: Sequence[str],
    events: int,
    rejected: int,
    incidents: Sequence[Incident],
    details: Sequence[SegmentDetail],
    fits: Sequence[Fit] = (),
) -> None:
    """Writes the overview, and a view of every incident and segment. `fits` gives the fit history."""
    detail_of = {(d.report.monitor, segment_id(d.report.segment)): d for d in details}
    incidents_of, fits_of = defaultdict(list), defaultdict(list)
    for incident in sorted(incidents, key=lambda incident: incident.fired_at, reverse=True):
        incidents_of[incident.monitor, segment_id(incident.segment)].append(incident)
    for fit in sorted(fits, key=lambda fit: fit.version, reverse=True):
        fits_of[fit.monitor, segment_id(fit.segment)].append(fit)

    rows = views.rank((detail.report for detail in details), incidents)
    keys = [(row.report.monitor, segment_id(row.report.segment)) for row in rows]
    keys.sort(key=lambda key: (not incidents_of[key], -detail_of[key].report.events))
    segments = [
        [
            SegmentView.of(detail_of[key], target, fits_of[key], incidents_of[key])
            for target in detail_of[key].report.targets
        ]
        for key in keys
    ]
    ranked = views.worst_first(incidents)
    text = render(
        "report.html",
        live=False,
        sources=sources,
        events=events,
        rejected=rejected,
        verdict=views.verdict(rows, incidents, tense="would have fired"),
        incidents=ranked,
        incident_views=[IncidentView(i, fits_of[i.monitor, segment_id(i.segment)], rows) for i in ranked],
        tables=views.tables(rows),
        rows=rows,
        segments=segments,
        charted_segments=CHARTED_SEGMENTS,
        charted_incidents=CHARTED_INCIDENTS,
    )
    path.write_text(text, encoding="utf-8")
