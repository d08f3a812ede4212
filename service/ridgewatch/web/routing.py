"""FastAPI routes whose bodies are msgspec types, and the OpenAPI description of both."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.openapi.utils import get_openapi

from ridgewatch.ingest.faults import Receipt
from ridgewatch.store.inbox import Key
from ridgewatch.web.errors import Problem, Refusal
from ridgewatch.web.front import EVENTS, JSON, LITELLM, TRACES
from ridgewatch.web.intake import Intake, request_key
from ridgewatch.web.messages import Done

T = TypeVar("T")
Handler = TypeVar("Handler", bound=Callable[..., Any])

MAX_COMMAND = 1 << 20  # bytes
REFERENCE = "#/components/schemas/{name}"
REFUSALS = {
    "4XX": "The request is wrong, lacks a token, or names something unknown. `error` says which.",
    "503": "The database is away or the daemon is overloaded. Try again after `Retry-After` seconds.",
}
EVENT = {
    "type": "object",
    "description": "The fields that the monitor's configuration names; others are ignored.",
}
EVENT_BODY = {
    JSON: {"schema": {"anyOf": [EVENT, {"type": "array", "items": EVENT}]}},
    "application/x-ndjson": {"schema": {"type": "string"}},
}
IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A request that repeats a key within 24 hours gets the first answer and changes nothing.",
    "schema": {"type": "string"},
}


def respond(body: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(body), status, media_type=JSON)


def applied(done: bool) -> Response:
    return respond(Done(done), 200 if done else 202)


def parse(body: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Refusal(400, f"Cannot read the body: {str(error)[:300]}") from None


async def read(intake: Intake, request: Request) -> tuple[bytes, Key | None]:
    """A small body, and the request's Idempotency-Key."""
    headers = dict(request.scope["headers"])
    with intake.upload() as upload:
        body = await upload.read(request.receive, headers, MAX_COMMAND)
    return body, request_key(request.scope["path"], headers, body)


class Api:
    """The routes, with the types that their description needs."""

    def __init__(self) -> None:
        self.router = APIRouter()
        self._types: set[type] = set()

    def get(self, path: str, answer: type) -> Callable[[Handler], Handler]:
        return self.router.get(path, openapi_extra=self._operation(answer))

    def post(
        self, path: str, answer: type = Done, body: type | dict[str, Any] | None = None
    ) -> Callable[[Handler], Handler]:
        return self.router.post(path, openapi_extra=self._operation(answer, body, keyed=True))

    def describe(self, app: FastAPI, monitors: list[str]) -> dict[str, Any]:
        description = get_openapi(
            title=app.title, version=app.version, summary=app.summary, routes=app.routes
        )
        paths = description["paths"] = self._ingest_paths() | description["paths"]
        for operation in (operation for path in paths.values() for operation in path.values()):
            operation["responses"].pop("422", None)  # FastAPI's own, which the app turns into a Problem
            for parameter in operation.get("parameters", []):
                if (parameter["name"], parameter["in"]) == ("monitor", "path"):
                    parameter["schema"] = {"type": "string", "enum": monitors}
        _, schemas = msgspec.json.schema_components(self._types, ref_template=REFERENCE)
        bearer = {"type": "http", "scheme": "bearer", "description": "Needed if the daemon was given one."}
        description["components"] = {"schemas": schemas, "securitySchemes": {"token": bearer}}
        description["security"] = [{"token": []}, {}]
        return description

    def _content(self, kind: type) -> dict[str, Any]:
        if kind is dict:
            return {JSON: {"schema": {"type": "object"}}}
        self._types.add(kind)
        return {JSON: {"schema": {"$ref": REFERENCE.format(name=kind.__name__)}}}

    def _operation(
        self, answer: type, body: type | dict[str, Any] | None = None, keyed: bool = False
    ) -> dict[str, Any]:
        responses = {"200": {"description": "Done.", "content": self._content(answer)}}
        if answer is Done:
            responses["202"] = {"description": "Stored, and not yet applied.", "content": self._content(Done)}
        for status, text in REFUSALS.items():
            responses[status] = {"description": text, "content": self._content(Problem)}
        operation: dict[str, Any] = {"responses": responses, "parameters": [IDEMPOTENCY_KEY] if keyed else []}
        if body:
            content = body if isinstance(body, dict) else self._content(body)
            operation["requestBody"] = {"required": True, "content": content}
        return operation

    def _ingest_paths(self) -> dict[str, Any]:
        """The routes that `front` serves without FastAPI."""
        events = self._operation(Receipt, EVENT_BODY, keyed=True)
        events["parameters"].append({"name": "monitor", "in": "path", "required": True})
        otlp: dict[str, Any] = self._content(dict) | {"application/x-protobuf": {}}
        traces = self._operation(dict, otlp, keyed=True)
        for status, response in traces["responses"].items():
            message = "ExportTraceServiceResponse" if status == "200" else "google.rpc.Status"
            response |= {
                "content": otlp,
                "description": f"{response['description']} The body is a {message}.",
            }
        operations = {
            EVENTS + "{monitor}": ("events", "Store events, and answer once they are on disk", events),
            TRACES: ("traces", "Take model calls and HTTP server spans from OTLP/HTTP", traces),
            LITELLM: (
                "litellm",
                "Take LiteLLM's generic_api webhook",
                self._operation(Receipt, EVENT_BODY, True),
            ),
        }
        return {
            path: {"post": {"operationId": name, "summary": summary, **operation}}
            for path, (name, summary, operation) in operations.items()
        }
