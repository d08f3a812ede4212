"""OTLP's JSON form, as structs that read like the protobuf messages.

protobuf's own JSON parser is slow, and takes the hex ids for base64.
"""

from base64 import b64decode
from contextlib import suppress
from typing import Any

from msgspec import Struct

NAMED = {"SPAN_KIND_SERVER": 2, "STATUS_CODE_ERROR": 2}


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
    code: int | str | None = 0


class Span(Message):
    trace_id: Any = ""
    span_id: Any = ""
    parent_span_id: Any = ""
    name: str | None = ""
    kind: int | str | None = 0
    start_time_unix_nano: int | float | str | None = 0
    end_time_unix_nano: int | float | str | None = 0
    attributes: list[KeyValue] | None = None
    status: Status | None = None

    def tidy(self) -> None:
        self.trace_id, self.span_id = _id(self.trace_id), _id(self.span_id)
        self.parent_span_id = _id(self.parent_span_id)
        self.kind = _enum(self.kind)
        self.start_time_unix_nano = _time(self.start_time_unix_nano)
        self.end_time_unix_nano = _time(self.end_time_unix_nano)
        self.attributes = self.attributes or []
        self.status = Status(_enum(self.status.code) if self.status else 0)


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

    def tidy(self) -> None:
        """Gives every part protobuf's types and defaults. It is slow beside decoding, so count first."""
        for group in self.resource_spans or ():
            group.resource = Resource((group.resource and group.resource.attributes) or [])
            group.scope_spans = group.scope_spans or []
            for scope in group.scope_spans:
                scope.scope, scope.spans = scope.scope or Scope(), scope.spans or []
                for span in scope.spans:
                    span.tidy()


def plain(value: AnyValue | None) -> Any:
    if value is None:
        return None
    if value.string_value is not None:
        return value.string_value or None
    number = value.double_value if value.int_value is None else value.int_value
    if isinstance(number, str):
        with suppress(ValueError):
            return float(number) if value.int_value is None else int(number)
    if value.array_value:
        return ",".join(
            str(item.string_value) for item in value.array_value.values or () if item.string_value
        )
    return value.bool_value if number is None else number


def _enum(value: int | str | None) -> int:
    return NAMED.get(value, 0) if isinstance(value, str) else value or 0


def _time(value: float | str | None) -> int:
    """0, as for a time that is not set, if it cannot be read."""
    with suppress(ValueError, OverflowError):
        if 0 < (nanoseconds := int(value or 0)) < 2**64:
            return nanoseconds
    return 0


def _id(text: Any) -> bytes:
    """Hex, as the specification has it, or base64, as Tempo's API does."""
    if not isinstance(text, str):
        return b""
    with suppress(ValueError):
        return b64decode(text) if text.endswith("=") else bytes.fromhex(text.zfill(len(text) + len(text) % 2))
    return text.encode(errors="replace")
