"""Real processes that are killed, or lose their database or their disk."""

import resource
import time

import pytest

from benchmarks import crashes, load
from tests.servers import wait_for

KILLS = {"sqlite": 2, "replicas": 1}
EVENT = {"model": "m0", "input_tokens": 10, "cached_tokens": 0, "output_tokens": 5, "latency_s": 1.0}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    bodies = crashes.traffic(max(KILLS.values()), seed=0)
    result = crashes.run("sqlite", tmp_path_factory.mktemp("calm"), bodies, 0)
    assert result.fits
    return bodies, result


@pytest.mark.parametrize("scenario", KILLS)
def test_counts_and_fits_are_those_of_an_undisturbed_run(
    scenario, undisturbed, postgres, pgbouncer, tmp_path
):
    bodies, calm = undisturbed
    result = crashes.run(scenario, tmp_path, bodies, KILLS[scenario], 0, postgres, pgbouncer, calm)
    result.resumed = 0  # timed only by the benchmark
    assert result.retries and result.faults(calm) == []


def check_outage(daemon, start, end):
    now = time.time()
    daemon.send("llm", load.events(500, now - 7_200, now - 3_600))
    wait_for(lambda: daemon.value("ridgewatch_coefficient", term="output_tokens"))

    def post(path="/v1/events/llm"):
        return daemon.http.post(path, json=EVENT, headers={"Idempotency-Key": "during"})

    start()
    try:
        refused = post()
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "2")
        assert daemon.value("ridgewatch_state_stale") == 1
        assert daemon.value("ridgewatch_coefficient", term="output_tokens", target="latency") > 0
        assert daemon.get("/v1/status")["stale"]
        assert "The database is away" in daemon.cli("status").stdout
        assert [daemon.http.get(path).status_code for path in ("/healthz", "/readyz", "/")] == [200, 503, 200]
    finally:
        end()
    wait_for(lambda: post().is_success)
    wait_for(daemon.ready)
    assert daemon.value("ridgewatch_state_stale") == 0
    assert daemon.settle()["llm"]["processed"] == 501
    assert "Traceback" not in daemon.log()


def test_postgresql_goes_away_and_comes_back(postgres, start_daemon):
    check_outage(start_daemon(load.CONFIG, postgres.create()), postgres.crash, postgres.start)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_the_disk_fills_up_and_is_freed(start_daemon):
    daemon = start_daemon(load.CONFIG)

    def allow(size):
        return lambda: resource.prlimit(
            daemon.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY)
        )

    check_outage(daemon, allow(4_096), allow(resource.RLIM_INFINITY))
