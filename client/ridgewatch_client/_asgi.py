"""ASGI middleware that records each HTTP request."""

import os
from collections.abc import Awaitable, Callable, MutableMapping
from time import perf_counter
from typing import Any

from ridgewatch_client._client import EXIT_WAIT, Client

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Message, Receive, Send], Awaitable[None]]

METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}  # any other is the caller's invention


class Middleware:
    """Records route, method, sizes, latency and failure, as the built-in monitor `http` takes them.

    A handler can add or replace fields: `request.scope["ridgewatch"]["rows"] = len(rows)`.
    """

    def __init__(
        self, app: App, client: Client | None = None, *, service: str | None = None, monitor: str = "http"
    ) -> None:
        self.app, self.client, self.monitor = app, client or Client(), monitor
        self.service = service or os.environ.get("OTEL_SERVICE_NAME", "")

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(
                scope, receive, self._flushing(send) if scope["type"] == "lifespan" else send
            )
        extra = scope.setdefault("ridgewatch", {})
        root = len(scope.get("root_path", ""))
        received = written = status = 0
        ended = None

        async def counting_receive() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body") or b"")
            return message

        async def counting_send(message: Message) -> None:
            nonlocal written, status, ended
            await send(message)
            if message["type"] == "http.response.start":
                status = message["status"]
            else:
                written += len(message.get("body") or b"")
                if not message.get("more_body"):
                    ended = perf_counter()  # background tasks run after this, and the caller does not wait

        def record(raised: bool) -> None:
            template = getattr(scope.get("route"), "path", None)  # never the path itself, which holds ids
            event = {
                "service_name": self.service,
                "route": f"{scope.get('root_path', '')[root:]}{template}" if template else "",
                "method": scope["method"] if scope["method"] in METHODS else "OTHER",
                "status_code": status or 500,
                "request_bytes": received,
                "response_bytes": written,
                "latency_s": (ended or perf_counter()) - started,
                "error": status >= 500 or (raised and ended is None),
                **extra,
            }
            self.client._put(self.monitor, event)

        started = perf_counter()
        try:
            await self.app(scope, counting_receive, counting_send)
        except Exception:
            record(raised=True)
            raise
        return record(raised=False) if status else None

    def _flushing(self, send: Send) -> Send:
        """A server that is stopped by a signal may never run exit handlers, so shutdown flushes."""

        async def flush_then_send(message: Message) -> None:
            if message["type"].startswith("lifespan.shutdown"):
                self.client.flush(EXIT_WAIT)
            await send(message)

        return flush_then_send
