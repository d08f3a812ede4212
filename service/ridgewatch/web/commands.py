"""The routes that tell an engine something. Any replica takes them; they travel by the inbox."""

import time
from datetime import UTC, datetime, timedelta
from types import GenericAlias
from typing import Annotated, Any

import msgspec
import pyarrow as pa
from fastapi import Request, Response
from msgspec import Meta
from starlette.concurrency import run_in_threadpool

from ridgewatch.config import FAILURE, Monitor
from ridgewatch.engine.batch import schema
from ridgewatch.errors import listed, nearest
from ridgewatch.ingest import limits
from ridgewatch.records import Backfill, Mark, Restore, moment, segment_id, segment_label
from ridgewatch.store.inbox import Post
from ridgewatch.web.context import Context
from ridgewatch.web.errors import Refusal
from ridgewatch.web.front import JSON
from ridgewatch.web.intake import request_key
from ridgewatch.web.messages import NewMark, Restoration, Taken
from ridgewatch.web.routing import Api, applied, parse, read, respond

YEARS = range(1971, 2200)  # in which a mark may lie
MAX_LOAD_TEST = timedelta(days=7)
MAX_HISTORY_BODY = 16 << 20
COLUMNS = {JSON: {"schema": {"type": "object", "additionalProperties": {"type": "array"}}}}


def add_routes(api: Api, context: Context) -> None:
    intake = context.intake

    @api.post("/v1/marks", body=NewMark)
    async def mark(request: Request) -> Response:
        """Record a deploy, or a load test that is not to be learned from."""
        body, key = await read(intake, request)
        new = parse(body, NewMark)
        return applied(await context.command(_marked(context, new), _mark(new), key))

    @api.post("/v1/incidents/{id}/accept")
    async def accept(request: Request, id: str) -> Response:
        """Make an open incident's level the new normal."""
        _, key = await read(intake, request)
        return applied(await context.accept(id, key))

    @api.post("/v1/restore", body=Restoration)
    async def restore(request: Request) -> Response:
        """Undo an acceptance, go back to an earlier fit, or relearn a segment."""
        body, key = await read(intake, request)
        wish = parse(body, Restoration)
        await context.refresh()
        return applied(
            await context.command([wish.monitor], await run_in_threadpool(_restore, context, wish), key)
        )

    @api.post("/v1/backfill/{monitor}/begin")
    async def begin_backfill(request: Request, monitor: str) -> Response:
        """Start a run of history batches."""
        _, key = await read(intake, request)
        return applied(await context.command([monitor], Backfill("begin"), key))

    @api.post("/v1/backfill/{monitor}", Taken, COLUMNS)
    async def backfill(request: Request, monitor: str) -> Response:
        """Store one batch of history, as `ridgewatch backfill` sends it: the engine's columns, by name."""
        definition, headers = context.monitor(monitor), dict(request.scope["headers"])
        intake.check_room([monitor])
        with intake.upload() as upload:
            body = await upload.read(request.receive, headers, MAX_HISTORY_BODY)
            batch = await intake.decode(_history, body, definition)
            await intake.store(Post({monitor: batch}, request_key(request.scope["path"], headers, body)))
        return respond(Taken(len(batch)))

    @api.post("/v1/backfill/{monitor}/finish")
    async def finish_backfill(request: Request, monitor: str) -> Response:
        """Merge the history that was sent into the live state."""
        _, key = await read(intake, request)
        return applied(await context.command([monitor], Backfill("finish"), key))


def _marked(context: Context, new: NewMark) -> list[str]:
    """The monitors that a mark is for."""
    named = {new.monitor: context.monitor(new.monitor)} if new.monitor else context.config.monitors
    if names := [name for name, monitor in named.items() if new.match.keys() <= set(monitor.by)]:
        return names
    fields = "; ".join(f"{name} has {', '.join(monitor.by) or 'none'}" for name, monitor in named.items())
    raise Refusal(400, f"`match` can only name the `by` fields of one monitor: {fields}.")


def _mark(new: NewMark) -> Mark:
    def checked(at: datetime) -> datetime:
        if at.year not in YEARS:
            raise Refusal(400, f"A mark cannot lie in the year {at.year}.")
        return at.replace(tzinfo=at.tzinfo or UTC).astimezone(UTC)

    at, until = checked(new.at or moment(time.time())), new.until and checked(new.until)
    if (new.kind == "load_test") != (until is not None):
        raise Refusal(400, 'Give `until` with `"kind": "load_test"`, and only with it.')
    if until and until < at:
        raise Refusal(400, "A load test cannot end before it starts: `until` is before `at`.")
    if until and until - at > MAX_LOAD_TEST:
        raise Refusal(400, f"A load test stops learning, so it may last {MAX_LOAD_TEST.days} days at most.")
    return Mark(at, new.text, new.kind, until, new.match)


def _restore(context: Context, wish: Restoration) -> Restore:
    targets = context.monitor(wish.monitor).target_names
    if wish.target is not None and wish.target not in targets:
        raise Refusal(404, f"{wish.monitor} has no such target. It has: {', '.join(targets)}.")
    known = {segment_label(report.segment): report.segment for report in context.reader.reports(wish.monitor)}
    found = [by for label, by in known.items() if wish.segment in (label, by, segment_id(by))]
    if not found:
        label = (wish.segment if isinstance(wish.segment, str) else segment_label(wish.segment))[:200]
        others = listed(nearest(label, known) or known) or "none"
        raise Refusal(404, f"{wish.monitor} watches no segment {label!r}. Its segments include: {others}.")
    if wish.version is None:
        return Restore(found[0], wish.target, relearn=wish.relearn)
    if wish.relearn or wish.target is None:
        raise Refusal(400, "`version` needs a `target`, and cannot go with `relearn`.")
    fit = context.reader.earlier_fit(wish.monitor, segment_id(found[0]), wish.target, wish.version)
    if fit is None:
        raise Refusal(404, f"No fit of {wish.target} with version {wish.version} is kept for this segment.")
    return Restore(found[0], wish.target, fit)


def _history(body: bytes, monitor: Monitor) -> pa.Table:
    """A batch that keeps the promises of `engine.batch.schema`, whoever sent it."""
    text = Annotated[str, Meta(max_length=limits.MAX_TEXT)]
    kinds: dict[str, Any] = {
        "time": Annotated[float, Meta(ge=0, le=time.time() + limits.MAX_AHEAD)],
        "by": text,
        "level": text,
        "x": Annotated[float, Meta(ge=-limits.MAX_NUMBER, le=limits.MAX_NUMBER)],
        "y": Annotated[float, Meta(ge=0, le=limits.MAX_NUMBER)] | None,
        f"y:{FAILURE}": Annotated[float, Meta(ge=0, le=1, multiple_of=1)],
    }
    wanted = schema(monitor)
    fields: list[Any] = []
    for number, name in enumerate(wanted.names):
        kind = kinds.get(name) or kinds.get(name.partition(":")[0], text | None)
        fields.append((f"column{number}", GenericAlias(list, kind), msgspec.field(name=name)))
    columns = msgspec.structs.astuple(
        parse(body, msgspec.defstruct("Batch", fields, forbid_unknown_fields=True))
    )
    if len(set(map(len, columns))) > 1:
        raise Refusal(400, "The columns differ in length.")
    return pa.table(list(columns), schema=wanted).sort_by("time")
