"""The demo, and the dashboards on a Prometheus that scrapes it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from ridgewatch.simulation import CHAT, PREVIEW, SUMMARY
from tests.servers import Server, free_port, scrape_config, wait_for

GRAFANA = Path(__file__).parents[2] / "deploy/grafana"
RIDGEWATCH = Path(sys.executable).with_name("ridgewatch")
VARIABLES = {
    "$monitor": "llm",
    "${segment:raw}": CHAT.name,
    "$__rate_interval": "1m",
    "$__range": "6h",
}


def start_demo(folder, *options, **env):
    clean = {name: value for name, value in os.environ.items() if not name.startswith("RIDGEWATCH_")}
    demo = Server([RIDGEWATCH, "demo", *options], folder, env=clean | env)
    demo.ready = lambda: "Traffic keeps coming" in demo.log()
    return demo


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("demo"), free_port()
    with start_demo(folder, "--listen", f"127.0.0.1:{port}", TMPDIR=str(folder)) as server:
        server.port, server.url = port, f"http://127.0.0.1:{port}"
        yield server
        assert server.stop() == 0
    assert list(folder.iterdir()) == [server.log_path], "the database was to be thrown away"


def test_the_demo_shows_fits_a_harmless_change_and_a_page(demo):
    intro, learned, harmless, slowdown, address = demo.log().split("\n\n")
    assert "simulated" in intro
    assert "$3.00 per million input tokens, $15.00 per million output tokens" in learned
    assert SUMMARY.name in harmless
    assert "No page." in harmless
    assert re.search(rf"PAGE after .*{CHAT.name} .* per output token", slowdown)
    assert demo.url in address


def test_the_demo_keeps_sending(demo):
    def accepted():
        return httpx.get(f"{demo.url}/v1/status", trust_env=False).json()["monitors"]["llm"]["accepted"]

    before = accepted()
    assert wait_for(lambda: accepted() > before)


def test_the_demo_joins_a_running_daemon_without_sending_its_history_twice(demo, tmp_path):
    with start_demo(tmp_path, "--url", demo.url) as second:
        assert "has the history already" in second.log()
    assert httpx.get(f"{demo.url}/v1/status", trust_env=False).json()["monitors"]["llm"]["late"] == 0


def test_status_puts_the_page_first_and_says_what_a_new_segment_needs(demo):
    text = subprocess.check_output([RIDGEWATCH, "status", "--url", demo.url], text=True)
    assert text.startswith("1 page")
    assert re.search(rf"{demo.url}/incidents/\w+", text)
    assert re.findall(r"^ *(demo-\w+) +latency", text, re.MULTILINE)[0] == CHAT.name
    assert re.search(rf"{PREVIEW.name}: .*\d+", text)


def test_the_committed_dashboards_are_what_the_generator_writes(tmp_path):
    pytest.importorskip("grafana_foundation_sdk")
    subprocess.run([sys.executable, GRAFANA / "generate.py", tmp_path], check=True)
    written, committed = (
        {p.name: p.read_text() for p in f.iterdir()} for f in (tmp_path, GRAFANA / "dashboards")
    )
    assert written == committed, "run python deploy/grafana/generate.py"


def queries(board):
    yield from (target["expr"] for panel in board["panels"] for target in panel["targets"])
    yield from (annotation["expr"] for annotation in board["annotations"]["list"])
    for variable in board["templating"]["list"]:
        if variable["type"] == "query":
            selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            yield f"count by ({label}) ({selector}) unless on ({label}) vector(0)"  # only where it is set


def test_every_dashboard_query_returns_data_in_the_demo(demo, start_prometheus):
    prometheus = start_prometheus(scrape_config(demo))
    wait_for(lambda: prometheus.query("count_over_time(ridgewatch_build_info[1m]) >= 2"))
    for path in (GRAFANA / "dashboards").iterdir():
        for query in queries(json.loads(path.read_text())):
            # A default of 0 would hide a wrong name. The demo need not have a warning.
            expression = query.replace(" or vector(0)", "") if "warning" not in query else query
            for name, value in VARIABLES.items():
                expression = expression.replace(name, value)
            assert "$" not in expression
            assert prometheus.query(expression), query
