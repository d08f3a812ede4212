"""OTLP's protobuf form, read into columns by protobuf's own parser, with no Python run for each attribute.

It rests on one rule of the format: messages that follow one another are merged, and their repeated fields
joined. So through a *folded* view, in which a nested message is singular and every other field is repeated,
one parse gives a field of all the messages as one list.
"""

from collections.abc import Mapping
from itertools import count
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue

from ridgewatch.ingest.limits import weigh_protobuf
from ridgewatch.ingest.traces.spans import ERROR, SERVER, Attributes, Field, Form, Outline, Spans

Declared = descriptor_pb2.FieldDescriptorProto


def _view(official: Any, fields: Mapping[str, Any], *, folded: bool) -> Any:
    """A class that parses only these fields of a message. One that is not opened (None) stays as bytes."""
    file, numbers = descriptor_pb2.FileDescriptorProto(name="view", syntax="proto3"), count()

    def declare(descriptor: Any, fields: Mapping[str, Any]) -> str:
        descriptor.CopyToProto(source := descriptor_pb2.DescriptorProto())
        message = file.message_type.add(name=f"View{next(numbers)}")
        for field in (field for field in source.field if field.name in fields):
            copy = message.field.add(name=field.name, number=field.number, label=field.label, type=field.type)
            if inner := fields[field.name]:
                copy.type_name = declare(descriptor.fields_by_name[field.name].message_type, inner)
            elif field.type_name:
                copy.type = Declared.TYPE_INT32 if field.type == Declared.TYPE_ENUM else Declared.TYPE_BYTES
            if folded:
                copy.label = Declared.LABEL_OPTIONAL if inner else Declared.LABEL_REPEATED
        return message.name

    root = declare(official.DESCRIPTOR, fields)
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())[root]


SPAN: dict[str, Any] = {"status": {"code": None}, "name": None, "kind": None, "attributes": None}
SPAN |= dict.fromkeys(("trace_id", "span_id", "parent_span_id", "start_time_unix_nano", "end_time_unix_nano"))
GROUP = {"resource": {"attributes": None}, "scope_spans": {"scope": {"name": None}, "spans": SPAN}}
Shallow = _view(ExportTraceServiceRequest, {"resource_spans": GROUP}, folded=False)
AllKeys = _view(KeyValue, {"key": None, "value": None}, folded=True)
AllValues = _view(KeyValue, {"value": dict.fromkeys(AnyValue.DESCRIPTOR.fields_by_name)}, folded=True)

# A field may be left out of a message, or be in it twice. So marks are put between the messages, which show
# whether each gave one item to a list. If not, or if a value equals its mark, they are parsed one by one.
KEY_MARK = AllKeys(key=[""]).SerializeToString()
MARKS: dict[str, Any] = {"string_value": "", "int_value": -1, "double_value": -1.0}
VALUE_MARKS = {
    kind: KeyValue(value=AnyValue(**{kind: mark})).SerializeToString() for kind, mark in MARKS.items()
}


def read(body: bytes, wanted: Mapping[str, int]) -> Spans:
    """Raises DecodeError, here or when a value is asked for."""
    weigh_protobuf(body)
    groups = Shallow.FromString(body).resource_spans
    outline, form = Outline(groups), Form(_keys, _values)
    spans = outline.spans
    return Spans(
        trace_ids=[span.trace_id for span in spans],
        span_ids=[span.span_id for span in spans],
        parent_ids=[span.parent_span_id for span in spans],
        start=np.array([span.start_time_unix_nano for span in spans], np.uint64),
        end=np.array([span.end_time_unix_nano for span in spans], np.uint64),
        server=np.array([span.kind == SERVER for span in spans], bool),
        error=np.array([span.status.code == ERROR for span in spans], bool),
        attributes=Attributes([span.attributes for span in spans], form, wanted),
        resources=Attributes([group.resource.attributes for group in groups[:]], form, wanted),
        outline=outline,
    )


def _keys(pairs: list[bytes]) -> list[str]:
    items = AllKeys.FromString(KEY_MARK.join(pairs)).key
    if len(items) == 2 * len(pairs) - 1 and all(keys := items[::2]):
        return list(keys)
    return [KeyValue.FromString(pair).key for pair in pairs]


def _values(pairs: list[bytes]) -> Field:
    if (kind := KeyValue.FromString(pairs[0]).value.WhichOneof("value")) in MARKS:
        (_, items), *others = AllValues.FromString(VALUE_MARKS[kind].join(pairs)).value.ListFields()
        if not others and len(items) == 2 * len(pairs) - 1:
            values = items[::2] if kind == "string_value" else np.array(items)[::2]
            if MARKS[kind] not in values:
                return Field.of(values)
    distinct = {pair: _plain(KeyValue.FromString(pair).value) for pair in set(pairs)}
    return Field.sparse([distinct[pair] for pair in pairs])


def _plain(value: AnyValue) -> Any:
    kind = value.WhichOneof("value")
    if kind in ("int_value", "double_value", "bool_value"):
        return getattr(value, kind)
    texts = value.array_value.values if kind == "array_value" else [value]
    return ",".join(item.string_value for item in texts if item.string_value) or None
