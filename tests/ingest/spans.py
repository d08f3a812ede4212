"""Builds OTLP exports with protobuf's own classes."""

import json

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from tests.ingest.helpers import NOW

START = int(NOW - 100) * 10**9
CALL = {"gen_ai.request.model": "m", "gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 20}
KINDS = {bool: "bool_value", int: "int_value", float: "double_value", str: "string_value"}


def pairs(attributes):
    return [
        KeyValue(key=key, value=AnyValue(**{KINDS[type(value)]: value})) for key, value in attributes.items()
    ]


def span(number, attributes, parent=0, start=0, end=2, kind=Span.SPAN_KIND_CLIENT, failed=False):
    return Span(
        trace_id=bytes(range(240, 256)),
        span_id=number.to_bytes(8),
        parent_span_id=parent.to_bytes(8) if parent else b"",
        kind=kind,
        start_time_unix_nano=START + int(start * 1e9),
        end_time_unix_nano=START + int(end * 1e9),
        attributes=pairs(attributes),
        status=Status(code=Status.STATUS_CODE_ERROR if failed else 0),
    )


def export(spans, as_json=False, resource=None):
    request = ExportTraceServiceRequest()
    group = request.resource_spans.add()
    group.resource.attributes.extend(pairs({"service.name": "shop"} | (resource or {})))
    group.scope_spans.add().spans.extend(spans)
    if not as_json:
        return request.SerializeToString()
    document = MessageToDict(request, use_integers_for_enums=True)
    for written, real in zip(document["resourceSpans"][0]["scopeSpans"][0]["spans"], spans, strict=True):
        written.update(traceId=real.trace_id.hex().upper(), spanId=real.span_id.hex(), future=1)
        written.update(parentSpanId=real.parent_span_id.hex())
    return json.dumps(document).encode()
