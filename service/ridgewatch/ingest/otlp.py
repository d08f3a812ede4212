"""OTLP/HTTP traces: model calls go to the monitor `llm`, and HTTP server spans to `http`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import msgspec
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as protocol

from ridgewatch.ingest import conventions, nesting, otlp_json
from ridgewatch.ingest.conventions import Event
from ridgewatch.ingest.events import Reader
from ridgewatch.ingest.faults import BadInput, Receipt
from ridgewatch.ingest.limits import TOO_DEEP, fathom, too_large, weigh
from ridgewatch.ingest.repeats import Call, Calls
from ridgewatch.ingest.rows import Rows, Shape

JSON, PROTOBUF = "application/json", "application/x-protobuf"
SERVER, ERROR = 2, 2  # a span's kind, and its status
MAX_SPANS = 200_000
MAX_PARTS = 1_000_000  # in one protobuf body, by `_weigh_protobuf`: an attribute weighs about two
RPC_CODES = {400: 3, 401: 16, 403: 7, 404: 5, 413: 8, 415: 3, 429: 8, 503: 14}
decode_json = msgspec.json.Decoder(otlp_json.Request).decode


def _is_json(content_type: str | None) -> bool:
    return (content_type or "").partition(";")[0].strip().lower() == JSON


def decode(body: bytes, content_type: str | None, readers: Mapping[str, Reader]) -> dict[str, Calls]:
    """The rows of an export request, by monitor. Raises BadInput if it cannot be read."""
    shapes = {name: readers[name].shape for name in ("llm", "http") if name in readers}
    try:
        if _is_json(content_type):
            weigh(body)
            request = _counted(decode_json(body.removeprefix(b"\xef\xbb\xbf") or b"{}"))
            fathom(body)
            return _read_json(request, shapes)
        if "protobuf" not in (content_type or "").lower():
            raise BadInput(f"Content-Type must be {PROTOBUF} or {JSON}", 415)
        _weigh_protobuf(body)
        return _read(_counted(protocol.ExportTraceServiceRequest.FromString(body)), _plain, shapes)
    except (msgspec.DecodeError, DecodeError, UnicodeDecodeError) as error:
        raise BadInput(f"this is not an OTLP trace export: {error}") from None
    except RecursionError:
        raise BadInput(TOO_DEEP) from None


def convert(document: Any, shapes: Mapping[str, Shape]) -> dict[str, Calls]:
    """The same, for one export that was read from a file."""
    try:
        return _read_json(msgspec.convert(document, otlp_json.Request), shapes)
    except (msgspec.ValidationError, RecursionError, UnicodeError) as error:
        raise BadInput(f"this is not an OTLP trace export: {error}") from None


def _weigh_protobuf(body: bytes) -> None:
    """Two bytes can stand for an empty span of some hundred in memory, so count the tags that open one.

    Spans and attribute values have tag 0x12. Other parts' tags are common in text too, and weigh less.
    """
    if len(body) > 2 * MAX_PARTS:
        others = len(body) - len(body.translate(None, b"\x0a\x1a\x4a\x5a\x6a"))
        if body.count(b"\x12") + others // 5 > MAX_PARTS:
            raise too_large("about 400,000 spans and attributes")


def _counted(request: Any) -> Any:
    """Refuses too many spans; a resource or scope counts as one more."""
    count = len(request.resource_spans)
    for group in request.resource_spans if count <= MAX_SPANS else ():
        count += len(scopes := group.scope_spans or ())
        if count <= MAX_SPANS:
            count += sum(len(scope.spans or ()) for scope in scopes)
    if count > MAX_SPANS:
        raise too_large(f"{MAX_SPANS:,} spans, scopes and resources")
    return request


def _read_json(request: otlp_json.Request, shapes: Mapping[str, Shape]) -> dict[str, Calls]:
    request.tidy()
    return _read(request, otlp_json.plain, shapes)


def _plain(value: Any) -> Any:
    if found := value.int_value or value.string_value or value.double_value:
        return found
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return ",".join(item.string_value for item in value.array_value.values if item.string_value) or None
    return None if kind in (None, "string_value", "kvlist_value", "bytes_value") else getattr(value, kind)


def _read(request: Any, plain: Callable[[Any], Any], shapes: Mapping[str, Shape]) -> dict[str, Calls]:
    wanted = conventions.wanted(tuple(name for shape in shapes.values() for name in shape.fields)).get

    def fields(attributes: Sequence[Any]) -> Event:
        event: Event = {}
        for attribute in attributes[:]:  # protobuf slices faster than it iterates
            if (use := wanted(name := attribute.key)) and (value := plain(attribute.value)) is not None:
                field, wins, raw = use
                if wins or field not in event:
                    event[field] = value
                if raw:
                    event[name] = value
        return event

    scopes = ((group, scope) for group in request.resource_spans for scope in group.scope_spans)
    llm, http = shapes.get("llm"), shapes.get("http")
    named = any("span_name" in shape.fields for shape in shapes.values())
    spans: list[nesting.Span] = []
    requests: list[Event] = []
    keys: list[Call] = []
    examples: dict[str, Any] = {}  # a span of each monitor, to suggest its attributes for a wrong name
    previous, resource = None, {}
    for group, scope in scopes:
        if group is not previous:
            previous, resource = group, fields(group.resource.attributes)
        library = scope.scope.name or ""
        for span in scope.spans[:]:
            event = resource | fields(span.attributes)
            trace, start, end = span.trace_id, span.start_time_unix_nano, span.end_time_unix_nano
            own, parent = nesting.identify(trace, span.span_id), span.parent_span_id
            failed = "error_type" in event or span.status.code == ERROR
            event["latency_s"] = (end - start) / 1e9 if start and end else None
            event.setdefault("request_id", trace.hex())
            if named:
                event["span_name"] = span.name
            if http and "method" in event and span.kind == SERVER:
                requests.append(conventions.as_request(event, failed))
                requests[-1][http.clock] = end / 1e9
                keys.append(nesting.sent(own, start, end))
                examples["http"] = span
            if llm:
                above = nesting.identify(trace, parent) if parent else 0
                if conventions.as_model_call(event, failed, library):
                    event[llm.clock], examples["llm"] = end / 1e9, span
                    spans.append(nesting.Span(own, above, start, end, event, False))
                else:
                    spans.append(nesting.Span(own, above, start, end, None, conventions.is_caller(event)))

    found = {"llm": nesting.innermost(spans if "llm" in examples else []), "http": (requests, keys)}
    result = {}
    for name, (events, calls) in found.items():
        if events:
            names = dict.fromkeys(
                [*events[-1], *(attribute.key for attribute in examples[name].attributes[:200])]
            )
            result[name] = Calls(Rows(shapes[name].convert(events), None, names), calls)
    return result


def answer(receipts: Iterable[Receipt], content_type: str | None) -> tuple[bytes, str]:
    """The body of a 200. It names rejected spans, which senders log and do not send again."""
    rejecting = [receipt for receipt in receipts if receipt.rejected]
    count = sum(receipt.rejected for receipt in rejecting)
    message = rejecting[0].errors[0].message if rejecting else ""
    if _is_json(content_type):
        partial = {"partialSuccess": {"rejectedSpans": str(count), "errorMessage": message}}
        return msgspec.json.encode(partial if count else {}), JSON
    part = protocol.ExportTracePartialSuccess(rejected_spans=count, error_message=message)
    return protocol.ExportTraceServiceResponse(
        partial_success=part if count else None
    ).SerializeToString(), PROTOBUF


def refusal(message: str, status: int, content_type: str | None) -> tuple[bytes, str]:
    """The body of an error: a google.rpc.Status."""
    code = RPC_CODES.get(status, 2)
    if _is_json(content_type):
        return msgspec.json.encode({"code": code, "message": message}), JSON
    # A Status is a number in field 1 and text in field 2, as this message is; that saves a dependency.
    return protocol.ExportTracePartialSuccess(
        rejected_spans=code, error_message=message
    ).SerializeToString(), PROTOBUF
