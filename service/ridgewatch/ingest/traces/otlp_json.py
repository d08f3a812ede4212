"""OTLP's JSON form, as structs that read like the protobuf messages.

protobuf's own JSON parser is slow, and takes the hex ids for base64.
"""

from base64 import b64decode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from ridgewatch.ingest.traces.spans import ERROR, SERVER, Attributes, Field, Form, Outline, Spans


class Message(Struct, rename="camel", gc=False):
    pass


class Values(Message):
    values: "list[AnyValue] | None" = None


class AnyValue(Message):
    string_value: str | None = None
    int_value: int | float | str | None = None
    double_value: float | str | None = None
    bool_value: bool | None = None
    array_value: Values | None = None


class KeyValue(Message):
    key: str = ""
    value: AnyValue | None = None


class Status(Message):
    code: int | float | str | None = 0


class Span(Message):
    trace_id: Any = ""
    span_id: Any = ""
    parent_span_id: Any = ""
    name: str | None = ""
    kind: int | float | str | None = 0
    start_time_unix_nano: int | float | str | None = 0
    end_time_unix_nano: int | float | str | None = 0
    attributes: list[KeyValue] | None = None
    status: Status | None = None


class Scope(Message):
    name: str | None = ""


class ScopeSpans(Message):
    scope: Scope | None = None
    spans: list[Span] | None = None


class Resource(Message):
    attributes: list[KeyValue] | None = None


class ResourceSpans(Message):
    resource: Resource | None = None
    scope_spans: list[ScopeSpans] | None = None
    instrumentation_library_spans: list[ScopeSpans] | None = None  # the name before OTLP 0.15

    def __post_init__(self) -> None:
        self.scope_spans = self.scope_spans or self.instrumentation_library_spans


class Request(Message):
    resource_spans: list[ResourceSpans] | None = None
    batches: list[ResourceSpans] | None = None  # Tempo's name

    def __post_init__(self) -> None:
        self.resource_spans = self.resource_spans or self.batches or []


def read(requests: Sequence[Request], wanted: Mapping[str, int]) -> Spans:
    groups = [group for request in requests for group in request.resource_spans or ()]
    outline, form = Outline(groups), Form(_keys, _values)
    spans = outline.spans
    failures, servers = (ERROR, "STATUS_CODE_ERROR"), (SERVER, "SPAN_KIND_SERVER")
    return Spans(
        trace_ids=_ids([span.trace_id for span in spans]),
        span_ids=_ids([span.span_id for span in spans]),
        parent_ids=_ids([span.parent_span_id for span in spans]),
        start=_times([span.start_time_unix_nano for span in spans]),
        end=_times([span.end_time_unix_nano for span in spans]),
        server=np.array([span.kind in servers for span in spans], bool),
        error=np.array([span.status and span.status.code in failures for span in spans], bool),
        attributes=Attributes([span.attributes or () for span in spans], form, wanted),
        resources=Attributes(
            [(group.resource and group.resource.attributes) or () for group in groups], form, wanted
        ),
        outline=outline,
    )


def _keys(pairs: list[KeyValue]) -> list[str]:
    return [pair.key for pair in pairs]


def _values(pairs: list[KeyValue]) -> Field:
    return Field.sparse([_plain(pair.value) for pair in pairs])


def _plain(value: AnyValue | None) -> Any:
    if value is None:
        return None
    if value.string_value is not None:
        return value.string_value or None
    number = value.double_value if value.int_value is None else value.int_value
    if isinstance(number, str):
        try:
            return float(number) if value.int_value is None else int(number)
        except ValueError:
            return number
    if value.array_value:
        texts = (item.string_value for item in value.array_value.values or ())
        return ",".join(filter(None, texts)) or None
    return value.bool_value if number is None else number


def _times(values: list[Any]) -> NDArray[np.uint64]:
    with suppress(TypeError, ValueError, OverflowError):
        return np.array(list(map(int, values)), np.uint64)
    return np.array(list(map(_time, values)), np.uint64)


def _time(value: float | str | None) -> int:
    """0, as for a time that is not set, if it cannot be read."""
    with suppress(ValueError, OverflowError):
        if 0 < (nanoseconds := int(value or 0)) < 2**64:
            return nanoseconds
    return 0


def _ids(texts: list[Any]) -> list[bytes]:
    with suppress(TypeError, ValueError):
        return list(map(bytes.fromhex, texts))
    return list(map(_id, texts))


def _id(text: Any) -> bytes:
    """Hex, as the specification has it, or base64, as Tempo's API does."""
    if not isinstance(text, str):
        return b""
    with suppress(ValueError):
        return b64decode(text) if text.endswith("=") else bytes.fromhex(text.zfill(len(text) + len(text) % 2))
    return text.encode(errors="replace")
