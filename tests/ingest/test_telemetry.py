import itertools
import json
import os
import pickle
import subprocess
import sys

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from ridgewatch.config import Config
from ridgewatch.ingest import litellm, repeats
from ridgewatch.ingest.events import Reader
from ridgewatch.ingest.faults import BadInput
from ridgewatch.ingest.limits import MAX_SPANS
from ridgewatch.ingest.repeats import Memory
from ridgewatch.ingest.traces import otlp
from tests.ingest.helpers import DOCS, NOW, monitor, ndjson, read
from tests.ingest.spans import CALL, export, span

READERS = {name: Reader(definition) for name, definition in Config().monitors.items()}
USAGE, COUNT, SERVER = "gen_ai.usage.", "llm.token_count.", 2


def admitted(calls, memory=None, name="llm", readers=READERS):
    if name not in calls:
        return [], None
    batch, [receipt] = readers[name].check([(memory or Memory()).admit(calls[name])[0]], NOW)
    return batch.to_pylist(), receipt


@pytest.fixture(params=[otlp.PROTOBUF, otlp.JSON + "; charset=utf-8"])
def send(request):
    def send(spans, memory=None, name="llm", readers=READERS, resource=None):
        body = export(spans, "json" in request.param, resource)
        return admitted(otlp.decode(body, request.param, readers), memory, name, readers)[0]

    return send


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        pytest.param(
            CALL | {f"{USAGE}cache_read.input_tokens": 60, "gen_ai.response.time_to_first_chunk": 0.5},
            {"x:cached_tokens": 60, "y:ttft": 0.5},
            id="current",
        ),
        pytest.param(
            {"gen_ai.response.model": "m", f"{USAGE}prompt_tokens": "100", f"{USAGE}completion_tokens": 20.0},
            {},
            id="older",
        ),
        pytest.param({"gen_ai.response.model": "m-2026"} | CALL, {}, id="the requested model wins"),
        pytest.param(
            CALL
            | {
                "llm.request.type": "chat",
                "gen_ai.system": "anthropic",
                f"{USAGE}cache_read_input_tokens": 60,
            },
            {"x:cached_tokens": 60},
            id="OpenLLMetry",
        ),
        pytest.param(
            {"openinference.span.kind": "LLM", "llm.model_name": "m", "llm.cost.total": 0.01}
            | {f"{COUNT}prompt": 100, f"{COUNT}completion": 20, f"{COUNT}prompt_details.cache_read": 5},
            {"x:cached_tokens": 5, "y:cost": 0.01},
            id="OpenInference",
        ),
        pytest.param(
            CALL
            | {"telemetry.sdk.name": "openlit", "gen_ai.provider.name": "anthropic", f"{USAGE}cost": 0.02}
            | {f"{USAGE}cache_read.input_tokens": 60, f"{USAGE}cache_creation.input_tokens": 5},
            {"x:input_tokens": 165, "x:cached_tokens": 60, "y:cost": 0.02},
            id="OpenLIT",
        ),
        pytest.param(
            {f"{USAGE}prompt_tokens": 100, f"{USAGE}completion_tokens": 20, "gen_ai.latency.e2e": 1.5}
            | {"gen_ai.latency.time_to_first_token": 0.25},
            {"by:model": "shop", "y:latency": 1.5, "y:ttft": 0.25},
            id="vLLM",
        ),
        pytest.param(CALL | {"gen_ai.cost.total_cost": 0.0}, {}, id="an unknown price"),
        pytest.param(
            {"gen_ai.operation.name": "embeddings", "gen_ai.request.model": "m", f"{USAGE}input_tokens": 100},
            {"x:output_tokens": 0},
            id="embeddings",
        ),
        pytest.param(
            {"gen_ai.request.model": "m", "error.type": "timeout"},
            {"x:input_tokens": 0, "x:output_tokens": 0, "y:failure": 1},
            id="a failure",
        ),
    ],
)
def test_conventions(send, attributes, expected):
    [row] = send([span(1, attributes)], resource={"service.version": "v2"})
    usual = {
        "time": NOW - 98,
        "by:model": "m",
        "x:input_tokens": 100,
        "x:cached_tokens": 0,
        "x:output_tokens": 20,
    }
    usual |= {"y:latency": 2, "y:cost": None, "y:ttft": None, "y:failure": 0, "slice:version": "v2"}
    assert (
        row == usual | {"slice:region": None, "tenant": None, "id": bytes(range(240, 256)).hex()} | expected
    )


def test_server_spans(send):
    new = {"http.request.method": "GET", "http.route": "/a/{id}", "http.response.body.size": 7}
    spans = [
        span(1, new | {"http.response.status_code": 200}, kind=SERVER),
        span(2, {"http.method": "PUT", "http.status_code": 503, "url.path": "/a/1"}, kind=SERVER),
        span(3, new | {"http.response.status_code": 404}, kind=SERVER, failed=True),
        span(4, new),
    ]
    memory = Memory()
    keys = ("by:service_name", "by:route", "by:method", "x:response_bytes", "y:failure")
    assert [[row[key] for key in keys] for row in send(spans, memory, "http")] == [
        ["shop", "/a/{id}", "GET", 7, 0],
        ["shop", "", "PUT", 0, 1],
        ["shop", "/a/{id}", "GET", 7, 0],
    ]
    assert send(spans, memory, "http") == send(spans) == []


def test_a_server_span_that_reports_a_call_counts_for_both_monitors(send):
    both, memory = span(1, CALL | {"http.method": "POST"}, kind=SERVER), Memory()
    assert [len(send([both], memory, name)) for name in ("llm", "http", "llm", "http")] == [1, 1, 0, 0]


def test_any_attribute_is_a_field(send):
    features = [f"{USAGE}input_tokens", "output_tokens", "app.rows"]
    readers = {"llm": Reader(monitor(timestamp="at", by=["k8s.pod.name"], features=features))}
    [row] = send([span(1, CALL | {"app.rows": 0})], readers=readers, resource={"k8s.pod.name": "p"})
    assert list(row.values()) == [NOW - 98, "p", 100, 20, 0, 2]


def test_a_wrong_attribute_gets_the_nearest():
    readers = {"llm": Reader(monitor(features=["app.row"]))}
    calls = otlp.decode(export([span(1, CALL | {"app.rows": 1})]), otlp.PROTOBUF, readers)
    assert "Nearest fields: `app.rows`" in admitted(calls, readers=readers)[1].hint


def test_nested_reports_count_once_however_they_are_cut_and_resent(send):
    agent, tool = {"gen_ai.operation.name": "invoke_agent"}, {"gen_ai.operation.name": "execute_tool"}
    spans = [  # in the order in which they end
        span(9, {"http.method": "POST"}, parent=4, end=1),
        span(4, CALL, parent=3, end=1),
        span(3, {}, parent=2, end=2),
        span(2, CALL | {f"{USAGE}output_tokens": 21}, parent=1, end=3),
        span(7, CALL, parent=6, start=4, end=6),  # a sub-agent's call, inside a tool, inside a call
        span(6, tool, parent=5, start=4, end=7),
        span(5, CALL, parent=1, start=3, end=8),
        span(1, CALL | agent, end=9),
    ]
    for cut in range(1, len(spans)):
        memory = Memory()
        rows = [row for part in (spans[:cut], spans[cut:], spans, spans[3:]) for row in send(part, memory)]
        assert [row["y:latency"] for row in rows] == [1, 2, 5], cut


def test_a_parent_that_arrives_first_counts_instead(send):
    memory = Memory()
    assert [len(send([one], memory)) for one in (span(1, CALL), span(2, CALL, parent=1))] == [1, 0]


def test_siblings_retries_and_later_calls_are_calls_of_their_own(send):
    assert len(send([span(number, CALL, parent=9) for number in (1, 2, 3)])) == 3
    failed = span(2, {"gen_ai.request.model": "m"}, parent=1, failed=True)
    rows = send([failed, span(3, CALL, parent=1), span(1, CALL | {f"{USAGE}cost": 0.5})])
    assert [(row["y:failure"], row["y:cost"]) for row in rows] == [(1, None), (0, 0.5)]
    assert (
        len(send([span(1, CALL), span(2, CALL | {f"{USAGE}output_tokens": 3}, parent=1, start=5, end=6)]))
        == 2
    )
    assert len(send([span(1, CALL, parent=2), span(2, {}, parent=1), span(0, CALL), span(0, CALL)])) == 3


def test_memory_is_shared_undone_and_bounded(monkeypatch):
    calls = otlp.decode(export([span(1, CALL)]), otlp.PROTOBUF, READERS)["llm"]
    first, second = Memory(), Memory()
    _, keys = first.admit(calls)
    second.learn(keys)
    first.forget(keys)
    assert (len(first.admit(calls)[0]), len(second.admit(calls)[0])) == (1, 0)

    monkeypatch.setattr(repeats, "CAPACITY", 10)
    for number in range(100):
        first.learn(number.to_bytes(8))
    assert len(first.young) + len(first.old) <= 22


def test_keys_are_the_same_in_another_process():
    body = export([span(1, CALL, parent=2)])
    script = (
        "import sys; from tests.ingest.test_telemetry import READERS, Memory, otlp\n"
        "calls = otlp.decode(sys.stdin.buffer.read(), otlp.PROTOBUF, READERS)\n"
        "sys.stdout.buffer.write(Memory().admit(calls['llm'])[1])"
    )
    memory, env = Memory(), os.environ | {"PYTHONHASHSEED": "7"}
    memory.learn(
        subprocess.check_output([sys.executable, "-c", script], input=body, env=env, cwd=DOCS.parent)
    )
    assert admitted(otlp.decode(body, otlp.PROTOBUF, READERS), memory)[0] == []


def test_spans_of_a_monitor_that_is_absent_are_passed_over():
    body = export([span(1, {"http.method": "GET"}, kind=SERVER), span(2, CALL, parent=1)])
    for name in READERS:
        calls = otlp.decode(body, otlp.PROTOBUF, {name: READERS[name]})
        assert (list(calls), admitted(calls, name=name)[1].accepted) == ([name], 1)


def test_exports_that_are_stored_together_keep_their_own_receipts():
    costs = [{}, {}, {f"{USAGE}cost": -1}, {f"{USAGE}cost": 0.5}, {f"{USAGE}cost": "0.25"}]
    bodies = [export([span(1, CALL | cost)]) for cost in costs]
    parts = [Memory().admit(otlp.decode(body, otlp.PROTOBUF, READERS)["llm"])[0] for body in bodies]
    batch, receipts = READERS["llm"].check(parts, NOW)
    assert batch["y:cost"].to_pylist() == [None, None, 0.5, 0.25]
    assert [receipt.rejected for receipt in receipts] == [0, 0, 1, 0, 0]


def test_answers_are_the_specifications():
    calls = otlp.decode(export([span(1, CALL), span(2, CALL, start=3)]), otlp.PROTOBUF, READERS)
    _, receipt = admitted(calls)
    partial = ExportTraceServiceResponse.FromString(otlp.answer([receipt], otlp.PROTOBUF)[0]).partial_success
    assert (partial.rejected_spans, "negative" in partial.error_message) == (1, True)
    assert json.loads(otlp.answer([receipt], otlp.JSON)[0])["partialSuccess"]["rejectedSpans"] == "1"
    assert (otlp.answer([], otlp.PROTOBUF), otlp.answer([], otlp.JSON)) == (
        (b"", otlp.PROTOBUF),
        (b"{}", otlp.JSON),
    )
    assert Status.FromString(otlp.refusal("away", 503, otlp.PROTOBUF)[0]) == Status(code=14, message="away")
    assert otlp.decode(b"", otlp.PROTOBUF, READERS) == otlp.decode(b"{}", otlp.JSON, READERS) == {}


def test_refusals():
    empty_spans = b"\x0a\x85\x80\x80\x02\x12\x80\x80\x80\x02" + b"\x12\x00" * 2**21
    cases = [(b"\xff", otlp.PROTOBUF, 400), (b"[", otlp.JSON, 400), (b"", "text/plain", 415)]
    for body, kind, status in [
        *cases,
        (b'{"x":' * 99_999, otlp.JSON, 400),
        (empty_spans, otlp.PROTOBUF, 413),
        (b'{"x":' * 501 + b"1" + b"}" * 501, otlp.JSON, 400),
        (
            b'{"resourceSpans":[{"scopeSpans":[{"spans":[%b{}]}]}]}' % (b"{}," * MAX_SPANS),
            otlp.JSON,
            413,
        ),
        (b'{"resourceSpans":[%b{}]}' % (b"{}," * MAX_SPANS), otlp.JSON, 413),
    ]:
        with pytest.raises(BadInput) as caught:
            otlp.decode(body, kind, READERS)
        assert caught.value.status == status


def test_a_real_export_has_two_calls(shared):
    path = shared / "data/wire/tempo-export.json"
    rows, _ = read(path)
    assert [(row["x:input_tokens"], row["x:output_tokens"]) for row in rows] == [(2256, 13), (2392, 116)]
    assert admitted(otlp.decode(path.read_bytes(), otlp.JSON, READERS))[0] == rows

    everything = [(b["resource"], s) for b in json.loads(path.read_text())["batches"] for s in _spans(b)]
    memory, one_by_one = Memory(), []
    for resource, one in sorted(everything, key=lambda pair: pair[1]["endTimeUnixNano"]):
        body = json.dumps({"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": [one]}]}]})
        one_by_one += admitted(otlp.decode(body.encode(), otlp.JSON, READERS), memory)[0]
    assert one_by_one == rows


def _spans(batch):
    return itertools.chain.from_iterable(scope["spans"] for scope in batch["instrumentationLibrarySpans"])


def test_a_collectors_file_export(tmp_path):
    lines = [export([span(2, CALL, parent=1, end=1)], True), b'{"resourceSp', export([span(1, CALL)], True)]
    (tmp_path / "traces").write_bytes(b"\n".join(lines))
    rows, receipt = read(tmp_path / "traces")
    assert ([row["y:latency"] for row in rows], receipt.reasons) == ([1], {"malformed": 1})


RECORD = {
    "id": "a",
    "call_type": "acompletion",
    "status": "success",
    "model": "m",
    "stream": True,
    "startTime": NOW - 4,
    "completionStartTime": NOW - 3.5,
    "endTime": NOW - 1,
    "response_time": 0.5,
    "prompt_tokens": 100,
    "completion_tokens": 20,
    "response_cost": 0.25,
    "messages": "secret",
    "metadata": {
        "user_api_key_team_alias": "team",
        "usage_object": {"prompt_tokens_details": {"cached_tokens": 7}},
    },
}


@pytest.mark.parametrize("frame", [ndjson, lambda records: json.dumps(records).encode()])
def test_litellm(frame):
    unpriced = {"id": "b", "stream": None, "response_cost": 0.0, "response_cost_failure_debug_info": {}}
    failed = {"id": "c", "status": "failure", "model": "openai/m", "custom_llm_provider": "openai"}
    records = [RECORD, RECORD | unpriced, RECORD | failed, RECORD | {"id": "d", "cache_hit": True}, RECORD]
    calls = litellm.decode(frame(records), READERS)
    keys = ("by:model", "y:latency", "y:ttft", "y:cost", "y:failure", "x:cached_tokens", "tenant")
    assert [[row[key] for key in keys] for row in admitted(calls)[0]] == [
        ["m", 3, 0.5, 0.25, 0, 7, "team"],
        ["m", 3, None, None, 0, 7, "team"],
        ["m", 3, 0.5, 0.25, 1, 7, "team"],
    ]
    assert b"secret" not in pickle.dumps(calls)
    rows, receipt = admitted(litellm.decode(frame([7, RECORD | {"x": float("nan")}]), READERS))
    assert (len(rows), receipt.reasons) == (1, {"malformed": 1})


def test_litellm_times_in_milliseconds_give_the_same_row():
    scaled = RECORD | {key: RECORD[key] * 1000 for key in ("startTime", "completionStartTime", "endTime")}
    assert admitted(litellm.decode(ndjson([scaled]), READERS)) == admitted(
        litellm.decode(ndjson([RECORD]), READERS)
    )


def test_litellm_fields_may_be_nested_at_any_depth():
    readers = {"llm": Reader(monitor(by=["metadata.a.b.c.d", "metadata.x.y"]))}
    metadata = [{"a": {"b": {"c": {"d": "deep"}}}, "x.y": "dotted"}, {"a": 5}, None]
    for count in (1, 3):
        body = ndjson(RECORD | {"id": str(at), "metadata": one} for at, one in enumerate(metadata[:count]))
        rows, _ = admitted(litellm.decode(body, readers), readers=readers)
        found = [(row["by:metadata.a.b.c.d"], row["by:metadata.x.y"]) for row in rows]
        assert found == [("deep", "dotted"), ("", ""), ("", "")][:count]


def test_a_real_litellm_record(shared):
    [row], _ = read(shared / "data/wire/litellm-payload.json")
    assert (row["by:model"], row["x:output_tokens"], row["y:cost"]) == ("gpt-4o", 20, pytest.approx(0.000225))
