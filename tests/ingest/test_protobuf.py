"""However a message is laid out on the wire, its columns are what protobuf's official classes read in it."""

import pickle
import random

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from ridgewatch.ingest.faults import BadInput
from ridgewatch.ingest.traces import otlp, otlp_protobuf
from tests.ingest.spans import CALL, export, span
from tests.ingest.test_telemetry import READERS

NAMES = {"a": 1, "b": 2, "c": 3}
VALUES = {
    "string_value": ["x", "é", "\n\0", "y" * 200, ""],
    "int_value": [0, 7, 2**63 - 1, -5, -1],
    "double_value": [0.0, 0.5, -2.0, 1e300, -1.0],
    "bool_value": [False, True],
    "bytes_value": [b"", b"\xff"],
}
UNKNOWN = b"\xf8\x07\x01"  # field 127


def fill(rng, attributes, kinds, oddness):
    for key in rng.choices([*NAMES, "other"], k=rng.randrange(6)):
        pair = attributes.add(key="" if rng.random() < oddness else key)
        if rng.random() >= oddness:
            setattr(pair.value, kinds[key], rng.choice(VALUES[kinds[key]][: None if oddness else -1]))
        elif (kind := rng.choice([*VALUES, "array", "list", None])) in VALUES:
            setattr(pair.value, kind, rng.choice(VALUES[kind]))
        elif kind == "array":
            for text in rng.choices(["p", "q", ""], k=2):
                pair.value.array_value.values.add(string_value=text)
        elif kind:
            pair.value.kvlist_value.values.add(key="a").value.int_value = 1


def request(rng, oddness):
    kinds = {key: rng.choice(list(VALUES)) for key in [*NAMES, "other"]}
    result = ExportTraceServiceRequest()
    for group in (result.resource_spans.add() for _ in range(rng.randrange(4))):
        fill(rng, group.resource.attributes, kinds, oddness)
        for scope in (group.scope_spans.add() for _ in range(rng.randrange(3))):
            scope.scope.name = rng.choice(["", "openlit.x"])
            for _ in range(rng.choice([0, 1, 3, 40])):
                one = scope.spans.add(name=rng.choice(["", "n"]), kind=rng.randrange(4))
                one.trace_id, one.span_id, one.parent_span_id = (
                    rng.randbytes(rng.choice([0, 8])) for _ in "123"
                )
                one.start_time_unix_nano, one.end_time_unix_nano = rng.choices([0, 5, 2**64 - 1], k=2)
                one.status.code = rng.randrange(3)
                fill(rng, one.attributes, kinds, oddness)
                fill(rng, one.events.add().attributes, kinds, oddness)
    return result


def nested(number, content):
    size, head = len(content), bytearray([number << 3 | 2])
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + content


def scrambled(rng, message, chance):
    """Valid bytes, with fields out of order, left out, repeated, unknown, and taken from a neighbour."""
    parts = []
    for field, value in message.ListFields():
        if field.message_type is None:
            parts.append(type(message)(**{field.name: value}).SerializeToString())
            continue
        items = [value] if hasattr(value, "ListFields") else value
        parts += [nested(field.number, scrambled(rng, item, chance)) for item in items]
    spare = SPARE.setdefault(type(message), [UNKNOWN])
    spare += (part for part in parts if len(part) < 50 and len(spare) < 100)
    if rng.random() < chance:
        parts = [part for part in parts if rng.random() < 0.7] + rng.choices(spare, k=rng.randrange(3))
        rng.shuffle(parts)
    return b"".join(parts)


SPARE = {}


def official(attributes, name):
    value = {pair.key: pair.value for pair in attributes}.get(name)
    kind = value and value.WhichOneof("value")
    if kind == "array_value":
        return ",".join(item.string_value for item in value.array_value.values if item.string_value) or None
    if kind == "string_value":
        return value.string_value or None
    return getattr(value, kind) if kind in ("int_value", "double_value", "bool_value") else None


@pytest.mark.parametrize(("oddness", "chance"), [(0, 0), (0.02, 0), (0, 0.02), (0.2, 0.3)])
def test_columns_agree_with_the_official_classes(oddness, chance):
    rng, compared = random.Random(1), 0
    SPARE.clear()
    for _ in range(80):
        body = scrambled(rng, request(rng, oddness), chance)
        found = otlp_protobuf.read(body, NAMES)
        groups = ExportTraceServiceRequest.FromString(body).resource_spans
        real = [(group, scope, one) for group in groups for scope in group.scope_spans for one in scope.spans]
        columns = (found.trace_ids, found.span_ids, found.parent_ids, found.start, found.end)
        assert list(
            zip(*columns, found.server, found.error, found.outline.within("openlit"), strict=True)
        ) == [
            (s.trace_id, s.span_id, s.parent_span_id, s.start_time_unix_nano, s.end_time_unix_nano)  # noqa: RUF005
            + (s.kind == 2, s.status.code == 2, scope.scope.name == "openlit.x")
            for _, scope, s in real
        ]
        for names in (["a"], ["b", "c"]):
            values, given = found.first(names)
            for (group, _, one), value, there in zip(real, values.tolist(), given, strict=True):
                candidates = (
                    official(owner.attributes, name) for owner in (one, group.resource) for name in names
                )
                expected = next((candidate for candidate in candidates if candidate is not None), None)
                assert repr(value if there else None) == repr(expected)
                compared += expected is not None
    assert compared > 500


def test_a_missing_and_a_repeated_field_do_not_pass_for_two_regular_attributes():
    def pair(*parts):
        return nested(9, b"".join(parts))

    a, b = nested(1, b"a"), nested(1, b"b")
    one, two, three = (nested(2, bytes([0x18, number])) for number in (1, 2, 3))
    for spans, expected in (
        ([pair(a, one), pair(two), pair(b, a, three)], [1, None, 3]),
        ([pair(a, one), pair(a), pair(a, two, three)], [1, None, 3]),
    ):
        body = nested(1, nested(2, b"".join(nested(2, content) for content in spans)))
        values, given = otlp_protobuf.read(body, NAMES).first(["a"])
        assert [value if there else None for value, there in zip(values, given, strict=True)] == expected


def test_too_many_attributes_are_refused_before_they_are_read():
    with pytest.raises(BadInput, match="1,000,000 attributes"):
        otlp_protobuf.read(nested(1, nested(2, nested(2, nested(9, b"") * 1_000_001))), NAMES)


def test_no_prompt_is_kept():
    body = export([span(1, CALL | {"gen_ai.input.messages": "secret"})])
    assert b"secret" not in pickle.dumps(otlp.decode(body, otlp.PROTOBUF, READERS))
