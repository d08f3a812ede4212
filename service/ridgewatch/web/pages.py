"""The daemon's pages: overview, segment and incident, and the buttons on them."""

import json
import shlex
from http import HTTPStatus
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse, HTMLResponse, RedirectResponse

from ridgewatch.config import Monitor
from ridgewatch.records import Restore, segment_id
from ridgewatch.web import views
from ridgewatch.web.context import Context
from ridgewatch.web.errors import Refusal
from ridgewatch.web.pages_render import STATIC, IncidentView, Links, SegmentView, last_acceptance, render

ROWS = 50  # of each monitor on the overview, until all are asked for
PAST_INCIDENTS = 10
SEARCH_FROM = 10  # segments
LINKS = Links(live=True)


def sign_in_page(error: str | None, next: str) -> str:
    return render("sign_in.html", error=error, next=next)


def error_page(status: int, message: str) -> str:
    return render("problem.html", title=HTTPStatus(status).phrase, message=message)


def missing(thing: str) -> Refusal:
    return Refusal(404, f"There is no such {thing}. It may be older than the retention period.")


def after(applied: bool, then: str) -> Response:
    """The answer to a button."""
    if applied:
        return RedirectResponse(then, 303)
    return HTMLResponse(
        error_page(202, "This is stored, and takes effect once the daemon has caught up."), 202
    )


def example_event(monitor: Monitor) -> str:
    """An event that this monitor would take, for the empty page."""
    event: dict[str, object] = dict.fromkeys(monitor.by, "example")
    for term in monitor.terms:
        event |= dict.fromkeys(term.categories, "example") | dict.fromkeys(term.numbers, 100)
    event |= {target.field: 0.002 if target.unit == "usd" else 1.5 for target in monitor.targets.values()}
    return shlex.quote(json.dumps(event))


def router(context: Context) -> APIRouter:
    routes = APIRouter(include_in_schema=False)
    reader = context.reader
    files = {path.name: path for path in STATIC.iterdir()}

    def page(template: str, **values: Any) -> HTMLResponse:
        return HTMLResponse(render(template, status=reader.status(), sign_out=context.sign_in, **values))

    @routes.get("/static/{name}")
    def static(name: str) -> Response:
        if name not in files:
            return Response(status_code=404)
        return FileResponse(files[name], headers={"Cache-Control": "no-cache"})

    @routes.get("/")
    def overview(request: Request, q: str = "", every: bool = False) -> Response:
        incidents = views.worst_first(reader.open_incidents())
        rows = views.rank(reader.reports(), incidents)
        if not rows and not incidents:
            examples = {name: example_event(monitor) for name, monitor in context.config.monitors.items()}
            return page("empty.html", url=str(request.base_url).rstrip("/"), examples=examples)
        return page(
            "overview.html",
            verdict=views.verdict(rows, incidents),
            incidents=incidents,
            past=[] if reader.status().stale else reader.incidents(open=False, limit=PAST_INCIDENTS),
            tables=views.tables(row for row in rows if q.strip().casefold() in row.label.casefold()),
            searchable=len(rows) > SEARCH_FROM,
            q=q,
            most=None if every else ROWS,
        )

    @routes.get("/segments/{monitor}/{segment}")
    def segment(monitor: str, segment: str, target: str | None = None) -> Response:
        if (detail := reader.detail(monitor, segment)) is None:
            raise missing("segment")
        incidents = reader.incidents(monitor=monitor, segment=segment)
        view = SegmentView.of(detail, target, reader.fit_history(monitor, segment), incidents)
        return page("segment.html", view=view)

    @routes.get("/incidents/{incident_id}")
    def incident(incident_id: str) -> Response:
        if (found := reader.incident(incident_id)) is None:
            raise missing("incident")
        where = found.monitor, segment_id(found.segment)
        fits = reader.fit_history(*where, found.target)
        accepted = last_acceptance(reader.incidents(*where), fits)
        view = IncidentView(found, fits, views.rank(reader.reports(found.monitor), reader.open_incidents()))
        return page("incident.html", view=view, undoable=accepted is not None and accepted.id == found.id)

    @routes.post("/incidents/{incident_id}/accept")
    async def accept(incident_id: str) -> Response:
        return after(await context.accept(incident_id), then=LINKS.incident(incident_id))

    @routes.post("/segments/{monitor}/{segment}/restore")
    async def undo(monitor: str, segment: str, target: str | None = None) -> Response:
        report = next((r for r in reader.reports(monitor) if segment_id(r.segment) == segment), None)
        if report is None:
            raise missing("segment")
        applied = await context.command([monitor], Restore(report.segment, target))
        return after(applied, then=LINKS.segment(monitor, report.segment, target))

    return routes
