"""The real daemon, from posted events to Prometheus, across restarts."""

import json
import random
import subprocess
import time
from itertools import pairwise

import pytest

from benchmarks import load
from tests.servers import Daemon, need, scrape_config, wait_for

HOUR = 3_600
DRIFT = {"kind": "drift", "segment": "m0", "target": "latency"}


def slowdown(now, prefix="m"):
    """Six hours, with a doubling in the last 20 minutes."""
    calm = load.events(6_800, now - 6 * HOUR, now - 1_200, prefix=prefix)
    return calm + load.events(400, now - 1_200, now, slower=2, prefix=prefix)


def test_incidents_reach_prometheus_survive_a_restart_and_can_be_accepted(
    database, start_daemon, start_prometheus
):
    daemon = start_daemon(load.CONFIG, database)
    prometheus = start_prometheus(scrape_config(daemon))
    now = time.time()
    long_prompts = load.events(6_800, now - 6 * HOUR, now - 1_200, prefix="long")
    long_prompts += load.events(400, now - 1_200, now, prompt=300_000, prefix="long")
    for batch in load.chunks(
        sorted(slowdown(now) + long_prompts, key=lambda event: event["timestamp"]), 1_000
    ):
        daemon.send("llm", batch)

    def active():
        found = prometheus.query("ridgewatch_incident_active == 1")
        return {(series["metric"]["kind"], series["metric"]["segment"]) for series in found}

    wait_for(lambda: active() >= {("drift", "m0"), ("extrapolation", "long0")})
    assert ("drift", "long0") not in active()
    lint = [need("promtool"), "check", "metrics"]
    checked = subprocess.run(lint, input=daemon.http.get("/metrics").text, capture_output=True, text=True)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")

    fits = daemon.get("/v1/fits")["fits"]
    (incident,) = [i for i in daemon.get("/v1/incidents", open=True)["incidents"] if i["kind"] == "drift"]
    assert incident["change"] == pytest.approx(1, abs=0.2)
    assert daemon.stop() == 0
    daemon.start()
    assert (
        daemon.value("ridgewatch_incident_info", incident=incident["id"], headline=incident["headline"]) == 1
    )
    assert daemon.get("/v1/fits")["fits"] == fits
    assert daemon.get("/v1/status")["monitors"]["llm"]["processed"] == 14_400

    accepted = daemon.cli("accept", incident["id"])
    assert accepted.returncode == 0, accepted.stderr
    assert daemon.value("ridgewatch_incident_active", **DRIFT) == 0
    assert daemon.get(f"/v1/incidents/{incident['id']}")["resolution"] == "accepted"
    assert daemon.http.post(f"/v1/incidents/{incident['id']}/accept").status_code == 409

    def per_token():
        return load.coefficients(daemon.get("/v1/fits")["fits"])["m0", "latency", "output_tokens"]

    assert per_token() == pytest.approx(2 * load.TOKEN_SECONDS, rel=0.15)
    restored = daemon.cli("restore", "llm", "m0")
    assert restored.returncode == 0, restored.stderr
    assert per_token() == pytest.approx(load.TOKEN_SECONDS, rel=0.1)

    segment = next(s.labels["segment_id"] for s in daemon.metrics() if s.labels.get("by_model") == "m0")
    first = daemon.get(f"/v1/segments/llm/{segment}/fits", target="latency")["fits"][-1]
    wish = {"monitor": "llm", "segment": {"model": "m0"}, "target": "latency", "version": first["version"]}
    assert daemon.http.post("/v1/restore", json=wish).json() == {"applied": True}
    assert per_token() == pytest.approx(first["coefficients"]["output_tokens"])
    assert "Traceback" not in daemon.log()


def test_the_daemon_and_replay_give_the_same_fits_however_events_are_batched(daemon, tmp_path):
    now, chance = time.time(), random.Random(0)
    events = load.events(6_000, now - 6 * HOUR, now - 120, models=3, prefix="same")
    for start, end in pairwise([0, *sorted(chance.sample(range(1, len(events)), 40)), len(events)]):
        daemon.send("llm", events[start:end])
        if chance.random() < 0.1:
            daemon.settle()
    log = tmp_path / "log.ndjson"
    log.write_text("\n".join(map(json.dumps, events)))
    replayed = load.coefficients(json.loads(daemon.cli("replay", log, "--json").stdout)["fits"])

    def ours(what):
        return [
            each
            for each in daemon.get(f"/v1/{what}", monitor="llm")[what]
            if "same" in each["segment"]["model"]
        ]

    wait_for(lambda: sum(report["events"] for report in ours("segments")) == len(events))
    assert len(replayed) >= 3 * 2 * 4
    assert load.coefficients(ours("fits")) == pytest.approx(replayed, rel=1e-9)


def test_a_mark_is_listed_and_exported(daemon):
    marked = daemon.cli("mark", 'v2 "quoted"', "--match", "model=m0", "--at", "2024-05-01T12:00:00+02:00")
    assert marked.returncode == 0, marked.stderr
    (found,) = [
        mark for mark in daemon.get("/v1/marks", limit=10_000)["marks"] if "quoted" in mark["mark"]["text"]
    ]
    assert (found["monitor"], found["mark"]["at"]) == ("llm", "2024-05-01T10:00:00Z")
    daemon.http.post("/v1/marks", json={"text": "v3"}).raise_for_status()
    assert daemon.value("ridgewatch_mark_timestamp_seconds", monitor="http", text="v3") > time.time() - 60


def test_a_command_explains_that_no_daemon_answers(tmp_path):
    never_started = Daemon(tmp_path)
    result = never_started.cli("accept", "abc")
    assert result.returncode == 1
    assert result.stderr.startswith(f"error: No daemon answers at {never_started.url}")
