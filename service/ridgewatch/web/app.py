"""Puts the routes together, with the probes, the metrics and signing in."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any
from urllib.parse import parse_qs

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, PlainTextResponse, RedirectResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from ridgewatch.web import commands, pages, queries
from ridgewatch.web.context import Context
from ridgewatch.web.errors import EXPECTED, Refusal, as_refusal
from ridgewatch.web.front import Front, refuse
from ridgewatch.web.guard import COOKIE, SESSION_LIFE, Role
from ridgewatch.web.metrics import Exposition
from ridgewatch.web.routing import Api, read


def build(context: Context) -> ASGIApp:
    app = FastAPI(
        title="ridgewatch",
        summary="Pages only for the latency and cost that your requests do not explain.",
        version=context.reader.version,
        docs_url=None,  # both viewers load their code from other sites
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    api = Api()
    queries.add_routes(api, context)
    commands.add_routes(api, context)
    for router in (api.router, _health(context), _sessions(context), pages.router(context)):
        app.include_router(router)
    app.openapi = cache(lambda: api.describe(app, list(context.config.monitors)))  # type: ignore[method-assign]

    async def handle(request: Request, error: Exception) -> Any:
        async def answer(scope: Scope, receive: Receive, send: Send) -> None:
            await refuse(context, scope, send, _refusal(error))

        return answer

    for kind in (*EXPECTED, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, handle)
    return Front(context, app)


def _refusal(error: Exception) -> Refusal:
    if isinstance(error, RequestValidationError):
        return Refusal(400, " ".join(f"`{e['loc'][-1]}`: {e['msg']}." for e in error.errors()))
    if isinstance(error, HTTPException):
        refusal = Refusal(error.status_code, f"{error.detail}. /openapi.json lists the routes.")
        refusal.headers = dict(error.headers or {})
        return refusal
    return as_refusal(error)


def _health(context: Context) -> APIRouter:
    """These use no shared thread, so that they answer however many other requests are stuck."""
    router = APIRouter(default_response_class=PlainTextResponse)
    exposition, renderer = Exposition(context.reader, context.refused), ThreadPoolExecutor(1, "metrics")
    renderer.submit(exposition.render)  # the first rendering is the slow one

    @router.head("/healthz", include_in_schema=False)
    @router.get("/healthz")
    async def healthz() -> str:
        """The process is alive."""
        return "ok\n"

    @router.head("/readyz", include_in_schema=False)
    @router.get("/readyz", responses={503: {"description": "It cannot.", "content": {"text/plain": {}}}})
    async def readyz() -> Response:
        """This replica can store events."""
        if context.reader.stale:
            return PlainTextResponse("the database is unavailable\n", 503)
        return PlainTextResponse("ok\n")

    @router.get("/metrics")
    async def metrics() -> Response:
        """Prometheus's text format."""
        await context.refresh()
        text = await asyncio.get_running_loop().run_in_executor(renderer, exposition.render)
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router


def _local(path: str) -> str:
    """`path` if a browser would take it as one of this site's."""
    plain = path.isascii() and path.isprintable() and "\\" not in path
    return path if plain and path.startswith("/") and not path.startswith("//") else "/"


def _sessions(context: Context) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.get("/sign-in")
    def form(next: str = "/") -> Response:
        if not context.sign_in:
            return RedirectResponse(_local(next), 303)
        return HTMLResponse(pages.sign_in_page(None, _local(next)))

    @router.post("/sign-in")
    async def sign_in(request: Request) -> Response:
        body, _ = await read(context.intake, request)
        fields = parse_qs(body.decode("latin-1"))
        token, then = fields.get("token", [""])[0], _local(fields.get("next", ["/"])[0])
        if context.guard.role_of(token.strip().encode()) is not Role.OPERATOR:
            context.refused["unauthorized"] += 1
            return HTMLResponse(pages.sign_in_page("That is not this daemon's RIDGEWATCH_TOKEN.", then), 401)
        response = RedirectResponse(then, 303)
        response.set_cookie(
            COOKIE,
            context.guard.session(str(int(time.time()) + SESSION_LIFE)),
            max_age=SESSION_LIFE,
            httponly=True,
            samesite="lax",  # so that a notification's link opens signed in
            secure=request.headers.get("origin", "").startswith("https:"),
        )
        return response

    @router.post("/sign-out")
    def sign_out() -> Response:
        response = RedirectResponse("/sign-in", 303)
        response.delete_cookie(COOKIE)
        return response

    return router
