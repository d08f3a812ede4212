"""The shipped rules and routes, in a real Prometheus and Alertmanager."""

import json
import random
import re
import shutil
import subprocess
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import fmean
from threading import Thread

import pytest
import yaml

from ridgewatch.records import SEVERITY
from ridgewatch.simulation import CHAT, SUMMARY, Story, traffic
from tests.servers import Server, free_port, need, scrape_config, wait_for

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
MARKUP = '<script>"\n{{ 1 }}'
RULES = [
    rule
    for group in yaml.safe_load((DEPLOY / "prometheus/rules.yml").read_text())["groups"]
    for rule in group["rules"]
    if "alert" in rule
]


def run(program, *arguments):
    done = subprocess.run([need(program), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_promtool_accepts_the_configuration_and_its_rule_tests_pass():
    run("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml")
    run("promtool", "test", "rules", DEPLOY / "prometheus/rules_test.yml")


def test_every_alert_is_tested_both_firing_and_not():
    tests = yaml.safe_load((DEPLOY / "prometheus/rules_test.yml").read_text())["tests"]
    checked = {(c["alertname"], "exp_alerts" in c) for test in tests for c in test["alert_rule_test"]}
    assert checked == {(rule["alert"], firing) for rule in RULES for firing in (True, False)}


def test_every_kind_of_incident_has_an_alert_at_its_severity():
    severities = {rule["alert"]: rule.get("labels", {}).get("severity") for rule in RULES}
    assert {kind: severities[f"Ridgewatch{kind.title()}"] for kind in SEVERITY} == SEVERITY


def test_every_alert_links_to_its_own_runbook_entry():
    entries = re.findall(r"^### (Ridgewatch\w+)$", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    assert sorted(entries) == sorted(rule["alert"] for rule in RULES)
    for rule in RULES:
        assert rule["annotations"]["runbook_url"].endswith(f"/runbook.md#{rule['alert'].lower()}")


@pytest.mark.parametrize(
    ("severity", "receiver"), [("critical", "page"), ("warning", "ticket"), ("info", "nobody")]
)
def test_only_critical_alerts_are_routed_to_the_pager(severity, receiver):
    config = f"--config.file={DEPLOY / 'alertmanager/alertmanager.yml'}"
    assert run("amtool", "config", "routes", "test", config, f"severity={severity}").strip() == receiver


@pytest.fixture
def webhook():
    """A server whose `posts` maps each path to the bodies posted to it."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.posts.setdefault(self.path, []).append(body)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"ok")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.url = {}, f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def alertmanager(tmp_path, webhook):
    """The address of an Alertmanager on the shipped files, with shorter waits and receivers filled in."""
    folder = shutil.copytree(DEPLOY / "alertmanager", tmp_path / "alertmanager")
    config = yaml.safe_load((folder / "alertmanager.yml").read_text())
    config["route"] |= {"group_wait": "2s", "group_interval": "1s"}
    page = next(receiver for receiver in config["receivers"] if receiver["name"] == "page")
    page["webhook_configs"] = [{"url": f"{webhook.url}/page"}]
    page["slack_configs"] = [
        {
            "api_url": f"{webhook.url}/slack",
            "pretext": '{{ template "ridgewatch.title" . }}',
            "title": '{{ template "ridgewatch.slack.title" . }}',
            "text": '{{ template "ridgewatch.slack.text" . }}',
        }
    ]
    (folder / "alertmanager.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    options = ["--config.file=alertmanager.yml", "--storage.path=data", "--cluster.listen-address="]
    command = [need("prometheus-alertmanager"), *options, f"--web.listen-address={address}"]
    with Server(command, folder, f"http://{address}/-/ready"):
        yield address


def test_a_slowdown_pages_once_with_its_explanation_and_a_change_of_traffic_never(
    start_daemon, start_prometheus, alertmanager, webhook
):
    daemon = start_daemon()
    shipped = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    shipped["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"] = [alertmanager]
    shipped["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in shipped["rule_files"]]
    prometheus = start_prometheus(shipped | scrape_config(daemon))

    now, chance = time.time(), random.Random(1)
    story = Story(longer_at=now - 7_200, slower_at=now - 5_400, mended_at=now - 4_200)
    events = traffic(story, now - 5 * 3_600, story.mended_at, chance)
    names = {CHAT.name, MARKUP}  # one cause slows two segments
    twins = [event | {"model": MARKUP} for event in events if event["model"] == CHAT.name]
    daemon.send("llm", events + twins)

    [page] = wait_for(lambda: webhook.posts.get("/page"), 60)
    incidents = {
        i["segment"]["model"]: i for i in daemon.get("/v1/incidents")["incidents"] if i["kind"] == "drift"
    }
    assert {alert["labels"]["segment"] for alert in page["alerts"]} == incidents.keys() == names
    for alert in page["alerts"]:
        incident, notes = incidents[alert["labels"]["segment"]], alert["annotations"]
        assert (alert["status"], alert["labels"]["target"]) == ("firing", "latency")
        assert notes["description"] == incident["headline"]
        assert "per output token" in notes["description"]
        assert notes["incident_url"] == f"http://localhost:8642/incidents/{incident['id']}"
        assert notes["runbook_url"].endswith("runbook.md#ridgewatchdrift")
    [slack] = wait_for(lambda: webhook.posts.get("/slack"))[0]["attachments"]
    assert "&lt;script&gt;" in slack["text"]
    assert all(f"/incidents/{incident['id']}|incident>" in slack["text"] for incident in incidents.values())
    assert slack["pretext"].endswith("(2 alerts in all)")

    daemon.stop()
    wait_for(lambda: prometheus.query("max_over_time(up[3s]) == 0"))
    daemon.start()
    wait_for(lambda: prometheus.query("min_over_time(up[2s]) == 1"))
    assert len(webhook.posts["/page"]) == 1

    later = traffic(story, story.mended_at, now, chance)
    daemon.send("llm", later + [e | {"model": MARKUP} for e in later if e["model"] == CHAT.name])
    wait_for(lambda: webhook.posts["/page"][-1]["status"] == "resolved", 60)
    assert {
        alert["labels"]["segment"] for post in webhook.posts["/page"] for alert in post["alerts"]
    } == names

    def summary_latency(rows):
        return fmean(row["latency_s"] for row in rows if row["model"] == SUMMARY.name and "latency_s" in row)

    assert summary_latency(later) > 1.4 * summary_latency(
        e for e in events if e["timestamp"] < story.longer_at
    )
