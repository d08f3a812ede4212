import gzip
import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest
from sqlalchemy import text

from benchmarks import load
from ridgewatch.cli import remote as remote_module
from ridgewatch.cli.remote import Remote
from ridgewatch.engine.batch import schema
from ridgewatch.errors import Unavailable, UserError
from ridgewatch.ingest.traces import otlp
from ridgewatch.records import segment_id
from ridgewatch.store import inbox
from ridgewatch.store.inbox import Post
from ridgewatch.web.metrics import HELP
from tests.servers import wait_for

EVENT = {"model": "api", "input_tokens": 10, "output_tokens": 5, "latency_s": 1.0}
JSON = {"Content-Type": "application/json"}


@pytest.fixture
def grown(daemon):
    """How much one of the totals of `llm` has grown in this test."""
    before = daemon.get("/v1/status")["monitors"]["llm"]
    return lambda total: daemon.get("/v1/status")["monitors"]["llm"][total] - before[total]


def test_bad_rows_are_named_and_counted_and_good_ones_kept(daemon, grown):
    answer = daemon.send("llm", [EVENT, EVENT | {"latency_s": -1}, EVENT, EVENT | {"input_tokens": "many"}])
    assert (answer["accepted"], answer["rejected"]) == (2, 2)
    assert [(error["row"], error["field"]) for error in answer["errors"]] == [
        (1, "latency_s"),
        (3, "input_tokens"),
    ]
    assert (grown("accepted"), grown("rejected")) == (2, 2)
    assert daemon.value("ridgewatch_events_rejected_total", monitor="llm", reason="negative") >= 1


def test_why_most_of_a_batch_was_rejected_is_logged_once(daemon):
    misnamed = {"model": "api", "input_tokns": 10, "output_tokens": 5, "latency_s": 1.0}
    (hint,) = {daemon.send("llm", [misnamed] * size)["hint"] for size in (3, 5, 8)}
    assert "input_tokns" in hint
    assert daemon.log().count(hint) == 1


def test_concurrent_requests_with_one_key_count_once(daemon, grown):
    def send(number):
        return daemon.send("llm", [EVENT, {}], **{"Idempotency-Key": f"key-{number % 3}"})

    with ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(send, range(36)))
    assert all(answer == answers[0] for answer in answers)
    assert (grown("accepted"), grown("rejected")) == (3, 3)


def test_a_key_used_for_another_body_is_refused_and_not_swallowed(daemon, grown):
    daemon.send("llm", [EVENT], **{"Idempotency-Key": "reused"})
    response = daemon.http.post("/v1/events/llm", json=[EVENT, EVENT], headers={"Idempotency-Key": "reused"})
    assert (response.status_code, grown("accepted")) == (422, 1)


def spans(*numbers):
    now = time.time_ns() // 10**12 * 10**12
    values = {"request.model": {"stringValue": "api"}, "usage.input_tokens": {"intValue": 9}}
    values |= {"usage.cache_read.input_tokens": {"intValue": 0}}
    values |= {"usage.output_tokens": {"intValue": 4}, "operation.name": {"stringValue": "chat"}}
    made = [
        {
            "traceId": f"{number:032x}",
            "spanId": f"{number:016x}",
            "startTimeUnixNano": now - number * 10**9,
            "endTimeUnixNano": now,
            "attributes": [{"key": f"gen_ai.{key}", "value": value} for key, value in values.items()],
        }
        for number in numbers
    ]
    return {"resourceSpans": [{"scopeSpans": [{"spans": made}]}]}


def test_a_resent_span_counts_once(daemon, grown):
    for batch in (spans(1, 2), spans(1, 2), spans(2, 3)):
        daemon.http.post("/v1/traces", json=batch).raise_for_status()
    assert grown("accepted") == 3


@pytest.mark.parametrize(("present", "accepted"), [("http", 1), ("llm", 2)])
def test_spans_of_an_absent_monitor_are_passed_over(start_daemon, present, accepted):
    daemon = start_daemon(
        {"monitors": {present: {"targets": {"latency": {"field": "latency_s", "unit": "s"}}}}}
    )
    export = spans(1, 2, 3)
    method = {"key": "http.request.method", "value": {"stringValue": "GET"}}
    export["resourceSpans"][0]["scopeSpans"][0]["spans"][0] |= {"kind": 2, "attributes": [method]}
    assert daemon.http.post("/v1/traces", json=export).raise_for_status().json() == {}
    assert daemon.settle()[present]["accepted"] == accepted


def test_spans_are_refused_when_no_monitor_takes_any(start_daemon):
    daemon = start_daemon({"monitors": {"requests": load.CONFIG["monitors"]["llm"]}})
    response = daemon.http.post("/v1/traces", json=spans(1))
    assert response.status_code == 404 and "'llm' and 'http'" in response.json()["message"]


def test_backfill_names_dropped_rows_and_segments_are_found_by_name(start_daemon, tmp_path):
    daemon = start_daemon({"monitors": {"llm": load.CONFIG["monitors"]["llm"] | {"max_segments": 1}}})
    now, log = time.time(), tmp_path / "log.ndjson"
    rows = load.events(600, now - 7_200, now - 3_600)
    log.write_text("\n".join(json.dumps(row | {"model": model}) for row in rows for model in "ab"))
    said = daemon.cli("backfill", log).stdout
    assert "600 were new, and 0 already covered; 600 were dropped because max_segments" in said

    fits = daemon.get("/v1/fits")
    segment = fits["fits"][0]["segment"]
    for name in (segment["model"], segment_id(segment)):
        assert daemon.get("/v1/fits", segment=name) == fits
    for path in ("/v1/fits?segment=typo", "/v1/incidents?segment=typo", "/v1/incidents?monitor=typo"):
        assert daemon.http.get(path).status_code == 404


def test_a_backfill_waits_for_its_turn(daemon, monkeypatch, capsys):
    def post(step):
        return daemon.http.post(f"/v1/backfill/http/{step}").status_code

    assert [post("finish"), post("begin"), post("begin")] == [409, 200, 409]
    with Remote(daemon.url) as remote:
        with monkeypatch.context() as patch, pytest.raises(UserError, match="under way"):
            patch.setattr(remote_module, "TURN_WAIT", 0)
            with remote.backfill("http"):
                pass
        clock = SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: post("finish"))
        monkeypatch.setattr(remote_module, "time", clock)
        with remote.backfill("http"):
            assert "waiting up to 70 s" in capsys.readouterr().err


def test_a_load_test_is_bounded_and_can_be_ended(daemon):
    def mark(until):
        body = {"kind": "load_test", "at": "2020-01-02T00:00:00Z", "until": f"2020-01-{until}Z"}
        return daemon.http.post("/v1/marks", json=body).status_code

    ends = ("01T23:59:59", "02T00:00:00", "09T00:00:00", "09T00:00:01")
    assert list(map(mark, ends)) == [400, 200, 200, 400]
    ended = daemon.cli("mark", "soak", "--load-test", 0, "--match", "model=typo")
    assert "the end of the load test" in ended.stdout and "No segment" in ended.stderr


def test_a_span_counts_once_across_replicas_and_failed_commits(postgres, start_node, monkeypatch):
    url = postgres.create()
    one, other = start_node(url), start_node(url, name="b")

    def export(node, *numbers):
        calls = otlp.decode(msgspec.json.encode(spans(*numbers)), "application/json", node.inbox.readers)
        node.inbox.append([Post(calls)], time.time())

    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(inbox, "APPEND", text("SELECT 1 / 0"))
        export(one, 1, 2)
    export(one, 1, 2)
    export(other, 2, 3)
    export(one, 3, 4)
    assert one.work().processed == 4


@pytest.mark.parametrize(
    "path", ["/v1/events/llm", "/v1/traces", "/v1/litellm", "/v1/marks", "/v1/predict/llm"]
)
def test_oversized_and_over_nested_bodies_are_refused(daemon, path):
    bomb = gzip.compress(bytes(65 << 20), 1)
    assert (
        daemon.http.post(path, content=bomb, headers=JSON | {"Content-Encoding": "gzip"}).status_code == 413
    )
    nested = b'{"a":' * 100_000 + b"1" + b"}" * 100_000
    assert daemon.http.post(path, content=nested, headers=JSON).status_code == 400
    with socket.create_connection(("127.0.0.1", daemon.port), 10) as connection:
        connection.sendall(
            f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {2**40}\r\n\r\n".encode()
        )
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_oversized_headers_are_refused(daemon):
    with socket.create_connection(("127.0.0.1", daemon.port), 10) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nX-Long: " + b"a" * 66_000)
        assert connection.recv(12) == b"HTTP/1.1 400"


def test_an_unknown_monitor_gets_the_real_ones(daemon):
    response = daemon.http.post("/v1/events/lm", json=EVENT)
    assert (response.status_code, response.json()["error"][-10:]) == (404, "llm, http.")


def test_predictions_follow_the_fit_of_each_row(daemon):
    now = time.time()
    daemon.send("llm", load.events(2_000, now - 3 * 3_600, now, prefix="predicted"))
    usual = {"model": "predicted0", "input_tokens": 1_500, "cached_tokens": 500, "output_tokens": 200}

    def ask():
        body = [usual, usual | {"model": "unknown"}, usual | {"input_tokens": 10**7}]
        return daemon.http.post("/v1/predict/llm", json=body).raise_for_status().json()["predictions"]

    wait_for(lambda: ask()[0]["targets"])
    known, unknown, far = ask()
    latency = known["targets"]["latency"]
    assert latency["low"] < latency["expected"] == pytest.approx(4.45, rel=0.05) and latency["in_range"]
    assert unknown == {"segment": {"model": "unknown"}, "targets": {}}
    assert not far["targets"]["latency"]["in_range"]

    body = [usual | {"timestamp": now + 7 * 86_400}, usual | {"cached_tokens": -1}]
    planned, negative = (
        daemon.http.post("/v1/predict/llm", json=body).raise_for_status().json()["predictions"]
    )
    assert planned["targets"]["latency"]["expected"] == pytest.approx(4.45, rel=0.05)
    assert "cached_tokens" in negative["targets"]["latency"]["reason"]


def test_a_forgotten_fit_is_only_history(daemon):
    now, segment = time.time(), segment_id({"model": "forgotten0"})
    daemon.send("llm", load.events(1_000, now - 3 * 3_600, now, prefix="forgotten"))

    def fitted(path="/v1/fits"):
        return {fit["target"] for fit in daemon.get(path, segment=segment)["fits"]}

    every = wait_for(fitted)
    assert daemon.cli("restore", "llm", "forgotten0", "--relearn", "--target", "cost").returncode == 0
    assert fitted() == every - {"cost"} != every
    assert daemon.cli("restore", "llm", "forgotten0", "--relearn").returncode == 0
    assert (fitted(), fitted(f"/v1/segments/llm/{segment}/fits")) == (set(), every)


def test_history_that_breaks_the_engines_promises_is_refused(daemon, grown):
    with Remote(daemon.url) as remote:
        columns = schema(remote.config().monitors["llm"])
        good = {field.name: [1.0 if field.type == "double" else "a"] for field in columns}
        for wrong in (
            {"y:latency": [-1]},
            {"time": [4e9]},
            {"by:model": [None]},
            {"time": []},
            {"y:failure": [0.5]},
        ):
            with pytest.raises(UserError):
                remote.post("/v1/backfill/llm", good | wrong)
    assert grown("accepted") == 0


def test_hostile_text_stays_a_label(daemon):
    name, now = '<script>"\n\\é', time.time()
    daemon.send("llm", load.events(100, now - 7_200, now - 3_600, prefix=name))
    assert wait_for(lambda: daemon.value("ridgewatch_segment_info", by_model=f"{name}0"))


def test_the_docs_list_every_metric_and_route(daemon):
    docs = Path(__file__).parents[2] / "docs"
    assert [name for name in HELP if f"`ridgewatch_{name}`" not in (docs / "metrics.md").read_text()] == []
    assert [
        path for path in daemon.get("/openapi.json")["paths"] if path not in (docs / "api.md").read_text()
    ] == []


def test_schemathesis_finds_no_error_and_no_answer_outside_the_description(daemon, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{daemon.url}/openapi.json"]
    options = [
        "--checks",
        checks,
        "--phases",
        "fuzzing",
        "--max-examples",
        "5",
        "--seed",
        "1",
        "--request-timeout",
        "20",
    ]
    result = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout
