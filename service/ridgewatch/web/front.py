"""The outermost application: the guard, the headers of every answer, and the three routes that take events.

These routes are plain ASGI, since a framework's work on a request would cost several times their own.
"""

import logging
from hashlib import sha256
from urllib.parse import quote

import msgspec
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ridgewatch.ingest import litellm
from ridgewatch.ingest.faults import Receipt
from ridgewatch.ingest.traces import otlp
from ridgewatch.store.inbox import Post
from ridgewatch.web.context import Context
from ridgewatch.web.errors import EXPECTED, Problem, Refusal, as_refusal
from ridgewatch.web.guard import Headers
from ridgewatch.web.intake import request_key
from ridgewatch.web.pages import error_page

log = logging.getLogger(__name__)

EVENTS, TRACES, LITELLM = "/v1/events/", "/v1/traces", "/v1/litellm"
JSON = "application/json"
SPAN_MONITORS = ("llm", "http")
SECURITY_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self' data:; connect-src 'self'; "
        b"form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
]


class Front:
    def __init__(self, context: Context, app: ASGIApp) -> None:
        self.context, self.app = context, app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, method, headers = scope["path"], scope["method"], dict(scope["headers"])
        ingest = path.startswith(EVENTS) or path in (TRACES, LITELLM)
        try:
            self.context.guard.check(method, path, headers, ingest=ingest)
            if not ingest:
                return await self.app(scope, receive, _secured(send))
            if method != "POST":
                refusal = Refusal(405, "This route takes POST.")
                refusal.headers = {"allow": "POST"}
                raise refusal
            body, media_type = await self._ingest(path, headers, receive)
        except Exception as error:
            if not isinstance(error, EXPECTED):
                if not ingest:
                    raise
                log.exception("Failed on a request to %r", path)
            return await refuse(self.context, scope, _secured(send), as_refusal(error))
        return await _answer(send, 200, body, media_type)

    async def _ingest(self, path: str, headers: Headers, receive: Receive) -> tuple[bytes, str]:
        intake, readers = self.context.intake, self.context.intake.inbox.readers
        if path.startswith(EVENTS):
            name = path.removeprefix(EVENTS)
            self.context.monitor(name)
            intake.check_room((name,))
            with intake.upload() as upload:
                body = await upload.read(receive, headers)
                post = Post(
                    {name: await intake.decode(readers[name].decode, body)}, request_key(path, headers, body)
                )
                await intake.store(post)
            return msgspec.json.encode(post.answer[0]), JSON

        content_type = headers.get(b"content-type", b"").decode("latin-1")
        with intake.upload() as upload:
            body = await upload.read(receive, headers)
            if path == TRACES:
                self._expect_spans()
                parts = await intake.decode(otlp.decode, body, content_type, readers)
            else:
                self.context.monitor("llm")
                parts = await intake.decode(litellm.decode, body, readers)
            # These senders set no key, but resend the very same bytes.
            post = Post(parts, request_key(path, headers, body, default=sha256(body).digest()))
            if parts:
                intake.check_room(parts)
                await intake.store(post)
        if path == TRACES:
            return otlp.answer(post.answer, content_type)
        return msgspec.json.encode(post.answer[0] if post.answer else Receipt(0, 0, [])), JSON

    def _expect_spans(self) -> None:
        if self.context.config.monitors.keys().isdisjoint(SPAN_MONITORS):
            raise Refusal(
                404,
                "Spans go to the monitors called 'llm' and 'http', and this daemon has neither. "
                f"It has: {', '.join(self.context.config.monitors)}.",
            )


async def refuse(context: Context, scope: Scope, send: Send, refusal: Refusal) -> None:
    """Answer in the form that the caller reads: OTLP, a page, or JSON."""
    path, headers = scope["path"], dict(scope["headers"])
    status, message, extra = (
        refusal.status,
        refusal.message.encode(errors="replace").decode(),
        refusal.headers,
    )
    browsing = b"text/html" in headers.get(b"accept", b"") and not path.startswith("/v1/")
    if refusal.reason:
        context.refused[refusal.reason] += 1
    if path == TRACES:
        body, media_type = otlp.refusal(message, status, headers.get(b"content-type", b"").decode("latin-1"))
    elif browsing:
        if status == 401:
            query = scope["query_string"].decode("latin-1")
            wanted = quote(path) + (f"?{query}" if query else "")
            status, extra = 303, {"location": f"/sign-in?next={quote(wanted)}"}
        body, media_type = error_page(refusal.status, message).encode(), "text/html; charset=utf-8"
    else:
        body, media_type = msgspec.json.encode(Problem(message)), JSON
    await _answer(send, status, body, media_type, *((k.encode(), v.encode()) for k, v in extra.items()))


async def _answer(send: Send, status: int, body: bytes, media_type: str, *more: tuple[bytes, bytes]) -> None:
    headers = [(b"content-type", media_type.encode()), (b"content-length", b"%d" % len(body)), *more]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def _secured(send: Send) -> Send:
    async def secured(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = [*message["headers"], *SECURITY_HEADERS]
            if all(name != b"cache-control" for name, _ in headers):
                headers.append((b"cache-control", b"no-store"))
            message = {**message, "headers": headers}
        await send(message)

    return secured
