"""Real senders, and the manual's recipes, against a running daemon."""

import gzip
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest

from ridgewatch.config import Config
from tests.ingest.helpers import GOOD, NOW, ndjson, post, read, recipe, traffic
from tests.servers import Daemon, Server, free_port, need, wait_for


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("daemon")) as daemon:
        yield daemon


def fit(daemon, target, **segment):
    def found():
        fits = daemon.get("/v1/fits")["fits"]
        return [f for f in fits if f["target"] == target and segment.items() <= f["segment"].items()]

    return wait_for(found, 90)[0]["coefficients"]


def accepted(daemon, monitor):
    return daemon.settle()[monitor]["accepted"]


def test_the_opentelemetry_sdk(daemon):
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http import Compression
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    before = accepted(daemon, "llm")
    provider = TracerProvider(resource=Resource.create({"service.name": "sdk"}))
    exporter = OTLPSpanExporter(f"{daemon.url}/v1/traces", compression=Compression.Gzip)
    provider.add_span_processor(BatchSpanProcessor(exporter, max_export_batch_size=50))  # cuts through nests
    tracer = provider.get_tracer("test")
    for event in traffic(200, start=int(time.time()) - 7_000):
        call = {f"gen_ai.usage.{key}": event[key] for key in ("input_tokens", "output_tokens")}
        call["gen_ai.request.model"] = "traced"
        server = {"http.request.method": "POST", "http.route": "/chat", "http.response.status_code": 200}
        start, nest = event["timestamp"] * 10**9, []
        for attributes in (server, call, call):
            kind = trace.SpanKind.CLIENT if nest else trace.SpanKind.SERVER
            context = trace.set_span_in_context(nest[-1]) if nest else None
            nest.append(tracer.start_span("span", context, kind, attributes, start_time=start))
        for span in reversed(nest):
            span.end(start + int(event["latency_s"] * 1e9))
    provider.shutdown()
    assert fit(daemon, "latency", model="traced")["output_tokens"] == pytest.approx(0.02, rel=0.05)
    assert fit(daemon, "latency", service_name="sdk", route="/chat")["intercept"] > 1
    assert accepted(daemon, "llm") - before == 200


def test_a_real_export_counts_two_calls_however_often_it_is_sent(daemon, shared):
    before, body = accepted(daemon, "llm"), (shared / "data/wire/tempo-export.json").read_bytes()
    for again in (body, body, body + b" "):
        assert (
            daemon.http.post("/v1/traces", content=again, headers={"Content-Type": "application/json"}).json()
            == {}
        )
    assert accepted(daemon, "llm") - before == 2


def test_litellm(daemon):
    before = accepted(daemon, "llm")
    settings = recipe("LiteLLM")
    settings["callback_settings"]["ridgewatch"] |= {"endpoint": f"{daemon.url}/v1/litellm", "headers": {}}
    command = [sys.executable, "-P", Path(__file__).with_name("litellm_sender.py"), json.dumps(settings)]
    subprocess.run(command, env=os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}, check=True)
    assert accepted(daemon, "llm") - before == 60
    cost = fit(daemon, "cost", model="gpt-4o")
    assert (cost["input_tokens"], cost["output_tokens"]) == pytest.approx((2.5e-6, 10e-6), rel=0.01)
    assert not any(b"confidential" in path.read_bytes() for path in daemon.folder.iterdir())


def test_nginx(daemon, tmp_path):
    port, log = free_port(), tmp_path / "ridgewatch.log"
    paths = "".join(f"{kind}_temp_path tmp;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid nginx.pid; events {{}} http {{ {paths}\n"
        + recipe("nginx").replace("/var/log/nginx/ridgewatch.log", str(log))
        + f"server {{ listen 127.0.0.1:{port}; server_name front;"
        f"location /status {{ set $route /status; proxy_pass {daemon.url}/v1/status; }}"
        "location /broken { set $route /broken; return 502; } } }"
    )
    command = [need("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]
    url = f"http://127.0.0.1:{port}"
    with Server(command, tmp_path, f"{url}/status"), httpx.Client(base_url=url, trust_env=False) as http:
        for number in range(80):
            http.get("/status", params={"pad": "x" * 10 * number}).raise_for_status()
        http.get("/broken")
        http.get("/unrouted")
    answer = daemon.http.post("/v1/events/http", content=log.read_bytes()).json()
    assert (answer["accepted"], answer["rejected"]) == (83, 0)
    assert -0.1 < fit(daemon, "latency", service_name="front", route="/status")["intercept"] < 1
    assert [row["y:failure"] for row in read(log, name="http")[0][-3:]] == [0, 1, 0]


def test_envoy(shared):
    definition = Config.model_validate(recipe("Envoy")).monitors["envoy"]
    typed = json.loads((shared / "data/wire/envoy-access-log.json").read_text())
    untyped = {key: "-" if value is None else str(value) for key, value in typed.items()}
    rows, _ = post([typed, untyped, typed | {"response_code": 0}], definition)
    assert rows[0] == rows[1] == rows[2] | {"y:failure": 0}
    assert (rows[0]["time"], rows[0]["y:latency"], rows[2]["y:failure"]) == (1756572697.894, 1.526, 1)


def test_what_vector_and_fluent_bit_post(daemon):
    events = [GOOD | {"timestamp": "2026-05-28T20:26:40.123456789Z", "host": "h"}, GOOD | {"date": NOW}]
    framings = [json.dumps(events).encode(), ndjson(events), ndjson(events).replace(b"\n", b"")]
    headers = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
    for body in framings:
        answer = daemon.http.post("/v1/events/llm", content=gzip.compress(body), headers=headers)
        assert answer.json() == {"accepted": 2, "rejected": 0, "errors": []}
