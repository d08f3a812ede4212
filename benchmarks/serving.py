"""The daemon over HTTP, against FastAPI + pydantic + river on the same events in the same run.

Our clock stops when the inbox is empty and the segments' reports count every event, with default durability.
The load generator shares the machine with both.

python -m benchmarks.serving [batches] [singles] [traces] [segments] [capacity] [start]
"""

import argparse
import http.client
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path

import httpx
import msgspec
import numpy as np
import psutil
import psycopg
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks import fleet, load
from benchmarks.node import Node
from ridgewatch.config import Config
from ridgewatch.ingest.events import Reader
from ridgewatch.ingest.traces import otlp
from tests.servers import Daemon, Server, free_port, need, run_postgres, wait_for

HOUR = 3_600
MODELS = 10
EVENTS, BATCH, SENDERS = 2_000_000, 1_000, 4
PEER_EVENTS = 200_000  # the first of the same posts; its rate does not depend on how many
SINGLE_SECONDS, CONNECTIONS = 10, 64
SPANS, TRACE_POSTS = 512, 1_000
SEGMENTS, RATE, LIVE_SECONDS = 1_000, 2_000, 150
PATH = "/v1/events/llm"
WRK_SCRIPT = """
local requests, at = {}, 0
function init(args)
  for line in io.lines(args[1]) do
    requests[#requests + 1] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, line)
  end
end
function request() at = at % #requests + 1; return requests[at] end
function done(summary, latency)
  local e = summary.errors
  print(string.format("[%d, %f, %d]", summary.requests, latency:percentile(99) / 1000, e.status + e.timeout))
end
"""

encode, encode_lines = msgspec.json.encode, msgspec.json.Encoder().encode_lines


@contextmanager
def peer(folder):
    port = free_port()
    command = [sys.executable, "-m", "benchmarks.peer_server", port]
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "OPENBLAS_NUM_THREADS": "1"}
    with Server(command, folder, f"http://127.0.0.1:{port}/totals", env) as server:
        server.port = port
        yield server


def post_all(port, bodies, path=PATH, content_type="application/json", senders=SENDERS):
    waiting = iter(bodies)

    def sender(_):
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
            for body in waiting:
                while True:
                    connection.request("POST", path, body, {"Content-Type": content_type})
                    response = connection.getresponse()
                    answer = response.read()
                    if response.status != 503:
                        break
                    time.sleep(0.2)
                assert response.status == 200, answer

    with ThreadPoolExecutor(senders) as pool:
        list(pool.map(sender, range(senders)))


def learned(daemon):
    """Wait until every accepted event has been scored, and return how many there are."""
    status = daemon.settle(600)["llm"]
    assert status["processed"] and not (status["rejected"] or status["late"] or status["set_aside"]), status

    def reported():
        daemon.get("/v1/status")
        return sum(report["events"] for report in daemon.get("/v1/segments")["segments"])

    wait_for(lambda: reported() == status["processed"], 600)
    return status["processed"]


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def cpu(process):
    """Seconds that a process and its children have used."""
    return sum(sum(each.cpu_times()[:4]) for each in (process, *process.children()))


def history(events, models=MODELS):
    now = time.time()
    return load.table(events, now - 8 * HOUR, now - 600, models=models)


def batches(folders):
    parts = history(EVENTS).to_batches(BATCH)
    with run_postgres() as postgres:
        for form, encoder, databases in (
            ("NDJSON", encode_lines, (("SQLite", None, 5), ("PostgreSQL", postgres.create(), 3))),
            ("JSON array", encode, (("SQLite", None, 5),)),
        ):
            bodies = [encoder(part.to_pylist()) for part in parts]
            with peer(next(folders)) as server:
                started = time.perf_counter()
                post_all(server.port, bodies[: PEER_EVENTS // BATCH])
                theirs = PEER_EVENTS / (time.perf_counter() - started)
            for name, url, target in databases:
                with Daemon(next(folders), load.CONFIG, url) as daemon:
                    started = time.perf_counter()
                    post_all(daemon.port, bodies)
                    assert learned(daemon) == EVENTS
                    ours = EVENTS / (time.perf_counter() - started)
                work = f"{form}, {BATCH:,} events a post, {name}"
                load.row(work, f"{ours:,.0f}/s", f"{theirs:,.0f}/s", f"{ours / theirs:.1f}×", f"{target}×")


def singles(folders):
    folder = next(folders)
    folder.mkdir()
    (folder / "events").write_bytes(encode_lines(history(400_000).to_pylist()))
    (folder / "post.lua").write_text(WRK_SCRIPT)

    def drive(port):
        options = [f"-d{SINGLE_SECONDS}", f"-c{CONNECTIONS}", "-t1", "-spost.lua"]
        command = [need("wrk"), *options, f"http://127.0.0.1:{port}{PATH}", "--", "events"]
        requests, p99, failed = json.loads(subprocess.check_output(command, cwd=folder).splitlines()[-1])
        assert not failed
        return requests, p99

    with peer(next(folders)) as server:
        requests, their_p99 = drive(server.port)
        theirs = requests / SINGLE_SECONDS
    with Daemon(next(folders), load.CONFIG) as daemon:
        requests, p99 = drive(daemon.port)
        ours = requests / (SINGLE_SECONDS + timed(lambda: learned(daemon)))
    load.row(
        f"One event a post, {CONNECTIONS} connections",
        f"{ours:,.0f}/s, p99 {p99:.0f} ms",
        f"{theirs:,.0f}/s, p99 {their_p99:.0f} ms",
        f"{ours / theirs:.1f}×",
        "2×, p99 50 ms",
    )


def export_request(events):
    request = ExportTraceServiceRequest()
    resource = request.resource_spans.add()
    resource.resource.attributes.add(key="service.name").value.string_value = "chat"
    spans = resource.scope_spans.add().spans
    for event in events:
        end = int(event["timestamp"] * 1e9)
        span = spans.add(
            trace_id=os.urandom(16), span_id=os.urandom(8), name=f"chat {event['model']}", kind=3
        )
        span.start_time_unix_nano, span.end_time_unix_nano = end - int(event["latency_s"] * 1e9), end
        for key, field, value in (
            ("operation.name", "string_value", "chat"),
            ("provider.name", "string_value", "openai"),
            ("request.model", "string_value", event["model"]),
            ("response.model", "string_value", event["model"]),
            ("response.id", "string_value", event["request_id"]),
            ("request.temperature", "double_value", 0.7),
            ("usage.input_tokens", "int_value", event["input_tokens"]),
            ("usage.cache_read.input_tokens", "int_value", event["cached_tokens"]),
            ("usage.output_tokens", "int_value", event["output_tokens"]),
            ("usage.cost", "double_value", event["cost_usd"]),
        ):
            setattr(span.attributes.add(key=f"gen_ai.{key}").value, field, value)
    return request.SerializeToString()


def read_attributes(body):
    return [
        {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in span.attributes}
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]


def traces(folders):
    bodies = [export_request(part.to_pylist()) for part in history(SPANS * TRACE_POSTS).to_batches(SPANS)]
    readers, rounds = {name: Reader(monitor) for name, monitor in Config().monitors.items()}, []
    for _ in range(3):  # each side's best counts
        theirs = timed(lambda: [len(read_attributes(body)) for body in bodies])
        decoding = timed(lambda: [len(otlp.decode(body, otlp.PROTOBUF, readers)) for body in bodies])
        with Daemon(next(folders)) as daemon:
            started = time.perf_counter()
            post_all(daemon.port, bodies, "/v1/traces", otlp.PROTOBUF)
            assert learned(daemon) == SPANS * TRACE_POSTS
            rounds.append((theirs, decoding, time.perf_counter() - started))
    theirs, decoding, ours = np.min(rounds, axis=0) / TRACE_POSTS
    load.row(
        f"OTLP protobuf, {SPANS} spans a post",
        f"{ours * 1e3:.1f} ms a post, of which {decoding * 1e3:.1f} ms to decode",
        f"{theirs * 1e3:.1f} ms to parse and read attributes",
        f"{ours / theirs:.1f}× the time",
        "2× the time",
    )


def segments(folders):
    """Live traffic to mature segments, each of which is refitted within the hour."""
    folder = next(folders)
    folder.mkdir()
    work, url = f"{SEGMENTS:,} segments at {RATE:,} events a second", f"sqlite:///{folder}/ridgewatch.db"
    with closing(Node(url, load.CONFIG, "benchmark")) as node:
        fleet.fill(node, SEGMENTS, RATE / SEGMENTS)
    with Daemon(folder, load.CONFIG) as daemon:
        process, started, slowest = psutil.Process(daemon.process.pid), time.time(), {"/metrics": 0, "/": 0}
        before = cpu(process)
        for tick in range(LIVE_SECONDS * 10):
            due = started + tick / 10
            time.sleep(max(0, due - time.time()))
            body = encode_lines(load.events(RATE // 10, due - 0.1, due, models=SEGMENTS, seed=tick))
            daemon.http.post(PATH, content=body).raise_for_status()
            for path in slowest if tick % 150 == 149 else ():
                slowest[path] = max(
                    slowest[path], daemon.http.get(path).raise_for_status().elapsed.total_seconds()
                )
        share = (cpu(process) - before) / (time.time() - started)
        watching = [each for each in daemon.get("/v1/segments")["segments"] if each["state"] == "watching"]
        assert len(watching) == SEGMENTS
        load.row(work, f"{share:.0%} of a core, {load.memory(process.pid):.0f} MB", "", "", "25%, 400 MB")
        times = " and ".join(f"{seconds * 1e3:.0f} ms" for seconds in slowest.values())
        load.row("Its slowest scrape and overview page, asked for every 15 s", times, "", "", "300 ms")

    with closing(Node(url, load.CONFIG, "benchmark")) as node:
        passes = []
        for _ in range(11 * 60):  # a post and a pass each second
            node.now += 1
            node.send(load.events(RATE, node.now - 1, node.now, models=SEGMENTS))
            passes.append(timed(lambda: node.processor.step(node.now)))
    minutes = np.reshape(passes, (-1, 60))[1:]  # the first loaded the state
    judging, rest = minutes.max(axis=1), minutes.sum(axis=1) - minutes.max(axis=1)
    result = f"{np.median(judging):.2f} s (the slowest of ten: {judging.max():.2f} s)"
    load.row("Its evaluation of a minute, with refits, until committed", result, "", "", "1 s")
    load.row(
        "The minute's other passes, which store events and states", f"{np.median(rest):.2f} s", "", "", ""
    )


def capacity(folders):
    """What an event costs each part, in processor time, which other work on the machine hardly changes."""
    bodies = [encode_lines(part.to_pylist()) for part in history(EVENTS).to_batches(BATCH)]
    with run_postgres() as postgres:
        url, server = postgres.create(), psutil.Process(postgres.process.pid)
        with (
            Daemon(next(folders), load.CONFIG, url) as daemon,
            psycopg.connect(url, autocommit=True) as connection,
        ):

            def used():
                (written,) = connection.execute("SELECT pg_current_wal_lsn() - '0/0'").fetchone()
                return np.array([cpu(psutil.Process(daemon.process.pid)), cpu(server), float(written)])

            before = used()
            post_all(daemon.port, bodies)
            learned(daemon)
            ours, theirs, written = (used() - before) / EVENTS
    result = f"daemon {ours * 1e6:.1f} µs, PostgreSQL {theirs * 1e6:.2f} µs, {written:.0f} B of WAL"
    load.row(f"The cost of one event on PostgreSQL, {BATCH:,} a post", result, "", "", "")


def start(folders):
    def seconds(server):
        started = time.perf_counter()
        server.launch()
        with httpx.Client(trust_env=False, verify=False) as client:
            while time.perf_counter() - started < 60:
                try:
                    client.get(server.ready_url).raise_for_status()
                    break
                except httpx.TransportError:
                    time.sleep(0.01)
        taken = time.perf_counter() - started
        server.stop()
        return taken

    with peer(next(folders)) as server:
        server.stop()
        theirs = statistics.median(seconds(server) for _ in range(5))
    ours = statistics.median(seconds(Daemon(next(folders))) for _ in range(5))
    load.row(
        "`serve` until ready, on a new database",
        f"{ours:.2f} s",
        f"{theirs:.2f} s",
        f"{theirs / ours:.1f}×",
        "2 s",
    )


def main():
    parts = {part.__name__: part for part in (batches, singles, traces, segments, capacity, start)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    with tempfile.TemporaryDirectory() as root:
        folders = (Path(root, str(number)) for number in count())
        for name in parser.parse_args().parts:
            parts[name](folders)


if __name__ == "__main__":
    main()
