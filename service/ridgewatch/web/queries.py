"""The routes that change nothing."""

import re
import time
from collections import defaultdict
from typing import Annotated

from fastapi import Query, Request, Response
from starlette.concurrency import run_in_threadpool

from ridgewatch import engine
from ridgewatch.records import Incident, SegmentDetail, segment_id, segment_label
from ridgewatch.store.status import Status
from ridgewatch.web.context import Context
from ridgewatch.web.errors import Refusal
from ridgewatch.web.messages import Answer, Fits, Incidents, Marks, Predictions, Segments
from ridgewatch.web.routing import EVENT_BODY, Api, read, respond

Limit = Annotated[int, Query(ge=1, le=10_000)]
SegmentId = Annotated[str | None, Query(description="A segment's id, or the name of a watched one.")]
ID = re.compile(f"[0-9a-f]{{{len(segment_id({}))}}}")


def add_routes(api: Api, context: Context) -> None:
    reader = context.reader

    def known(monitor: str | None) -> str | None:
        if monitor is not None:
            context.monitor(monitor)
        return monitor

    def identified(monitor: str | None, segment: str | None) -> str | None:
        """The id of a segment. An id need not be watched, since retired segments keep their records."""
        if segment is None:
            return None
        ids = {segment_id(r.segment) for r in reader.reports(monitor) if segment_label(r.segment) == segment}
        if len(ids) > 1:
            raise Refusal(400, "Several monitors have a segment of that name. Give `monitor` too.")
        if not ids and not ID.fullmatch(segment):
            raise Refusal(404, f"{segment[:200]!r} is neither an id nor the name of a watched segment.")
        return ids.pop() if ids else segment

    @api.get("/v1/status", Status)
    async def status() -> Response:
        """Totals and health of each monitor. Answers while the database is away, saying `stale`."""
        await context.refresh()
        return respond(reader.status())

    @api.get("/v1/config", dict)
    def config() -> Response:
        """The configuration in force, with its defaults."""
        return respond(context.config.model_dump(mode="json"))

    @api.get("/v1/segments", Segments)
    def segments(monitor: str | None = None) -> Response:
        """The state of every segment that is being watched."""
        return respond(Segments(reader.reports(known(monitor))))

    @api.get("/v1/segments/{monitor}/{segment}", SegmentDetail)
    def segment(monitor: str, segment: str) -> Response:
        """One segment, by its id: fits, timelines, a sample of residuals, and the worst requests."""
        if (detail := reader.detail(monitor, segment)) is None:
            raise Refusal(404, "There is no such segment.")
        return respond(detail)

    @api.get("/v1/segments/{monitor}/{segment}/fits", Fits)
    def fit_history(monitor: str, segment: str, target: str | None = None, limit: Limit = 500) -> Response:
        """A segment's fits, newest first."""
        return respond(Fits(reader.fit_history(monitor, segment, target, limit)))

    @api.get("/v1/fits", Fits)
    def fits(monitor: str | None = None, segment: SegmentId = None, target: str | None = None) -> Response:
        """The latest fit of each segment and target."""
        return respond(Fits(reader.fits(known(monitor), identified(monitor, segment), target)))

    @api.get("/v1/incidents", Incidents)
    def incidents(
        monitor: str | None = None,
        segment: SegmentId = None,
        open: bool | None = None,
        limit: Limit = 1_000,
        offset: Annotated[int, Query(ge=0, lt=2**31)] = 0,
    ) -> Response:
        """Incidents, open and resolved, newest first. `open=true` answers while the database is away."""
        found = reader.incidents(known(monitor), identified(monitor, segment), open, limit, offset)
        return respond(Incidents(found))

    @api.get("/v1/incidents/{id}", Incident)
    def incident(id: str) -> Response:
        """One incident."""
        if (found := reader.incident(id)) is None:
            raise Refusal(404, "There is no such incident.")
        return respond(found)

    @api.get("/v1/marks", Marks)
    def marks(monitor: str | None = None, limit: Limit = 100) -> Response:
        """Deploys and load tests, newest first."""
        return respond(Marks(reader.marks(known(monitor), limit)))

    @api.post("/v1/predict/{monitor}", Predictions, EVENT_BODY)
    async def predict(
        request: Request, monitor: str, level: Annotated[float, Query(gt=0, lt=1)] = 0.9
    ) -> Response:
        """What such requests should take and cost, with intervals that cover `level` of them."""
        context.monitor(monitor)
        body, _ = await read(context.intake, request)
        return respond(Predictions(await run_in_threadpool(_predict, context, monitor, body, level)))


def _predict(context: Context, name: str, body: bytes, level: float) -> list[Answer]:
    monitor = context.config.monitors[name]
    batch = context.intake.inbox.readers[name].questions(body, time.time())
    columns = {field: batch[f"by:{field}"].to_pylist() for field in monitor.by}
    answers = [
        Answer({field: values[row] for field, values in columns.items()}, {}) for row in range(len(batch))
    ]
    rows = defaultdict(list)
    for row, answer in enumerate(answers):
        rows[segment_id(answer.segment)].append(row)
    if len(rows) > monitor.max_segments:
        raise Refusal(413, f"The body asks about more than {monitor.max_segments:,} segments.")
    for segment, chosen in rows.items():
        if blob := context.reader.state(name, segment):
            for row, targets in zip(
                chosen, engine.predict(name, monitor, blob, batch.take(chosen), level), strict=True
            ):
                answers[row].targets = targets
    return answers
