"""OTLP/HTTP traces: model calls go to the monitor `llm`, and HTTP server spans to `http`."""

from collections import ChainMap
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as protocol

from ridgewatch.ingest.columns.chunks import Chunk, from_array
from ridgewatch.ingest.columns.values import Places
from ridgewatch.ingest.events import Reader
from ridgewatch.ingest.faults import BadInput, Receipt
from ridgewatch.ingest.formats import documents
from ridgewatch.ingest.formats.rows import Shape
from ridgewatch.ingest.limits import TOO_DEEP, fathom, weigh
from ridgewatch.ingest.repeats import Calls
from ridgewatch.ingest.traces import conventions, otlp_json, otlp_protobuf
from ridgewatch.ingest.traces.nesting import Family
from ridgewatch.ingest.traces.spans import Field, Spans

JSON, PROTOBUF = "application/json", "application/x-protobuf"
NOT_OTLP = "this is not an OTLP trace export: %s"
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
            request = decode_json(body.removeprefix(b"\xef\xbb\xbf") or b"{}")
            fathom(body)
            return _calls(otlp_json.read([request], _wanted(*shapes.values())), shapes)
        if "protobuf" not in (content_type or "").lower():
            raise BadInput(f"Content-Type must be {PROTOBUF} or {JSON}", 415)
        return _calls(otlp_protobuf.read(body, _wanted(*shapes.values())), shapes)
    except (msgspec.DecodeError, DecodeError, UnicodeDecodeError) as error:
        raise BadInput(NOT_OTLP % error) from None
    except RecursionError:
        raise BadInput(TOO_DEEP) from None


class Exports:
    """Saved exports in JSON, for one monitor: a `documents.Source`."""

    batch = 16

    def __init__(self, monitor: str, shape: Shape) -> None:
        self.shapes, self.quick = {monitor: shape}, documents.Quick(otlp_json.Request)

    def quickly(self, body: bytes) -> list[Calls] | None:
        return None if (requests := self.quick.read(body)) is None else self._calls(requests)

    def gather(self, items: Iterable[Any]) -> list[Calls]:
        requests, faults = [], []
        for item in items:
            try:
                requests.append(msgspec.convert(item, otlp_json.Request))
            except (msgspec.ValidationError, RecursionError, UnicodeError) as error:
                faults.append(NOT_OTLP % error if isinstance(item, dict) else documents.why_not_object(item))
        return [*self._calls(requests), Calls(Chunk({}, len(faults), dict(enumerate(faults))))]

    def _calls(self, requests: list[otlp_json.Request]) -> list[Calls]:
        return list(_calls(otlp_json.read(requests, _wanted(*self.shapes.values())), self.shapes).values())


@lru_cache(maxsize=16)
def _wanted(*shapes: Shape) -> dict[str, int]:
    return conventions.wanted(name for shape in shapes for name in shape.fields)


def _calls(spans: Spans, shapes: Mapping[str, Shape]) -> dict[str, Calls]:
    fields, family, found = conventions.Fields(spans), None, {}
    for name, shape in shapes.items():
        chosen, own = (conventions.model_calls if name == "llm" else conventions.requests)(fields)
        if not chosen.any():
            continue
        family, completed = family or Family(spans), ChainMap(own, fields)
        if name == "llm":
            barriers = fields.does(conventions.CALLERS)
            rows, inherited, signs, leaves = family.innermost(chosen, barriers, completed)
            completed.update(inherited)
        else:
            rows = np.flatnonzero(chosen)
            signs = leaves = family.sent(rows)
        if len(rows):
            completed[shape.clock] = Field(spans.end / 1e9, chosen)
            table = _table(completed, rows, shape)
            names = dict.fromkeys([*table.columns, *fields.names(rows[-1])])
            found[name] = Calls(table, names, signs, leaves)
    return found


def _table(fields: Mapping[str, Field], rows: Places, shape: Shape) -> Chunk:
    columns = {}
    for name, role in shape.fields.items():
        field = fields[name]
        if np.count_nonzero(given := field.given[rows]):
            columns[name] = from_array(field.values[rows], given, role)
    return Chunk(columns, len(rows))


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
