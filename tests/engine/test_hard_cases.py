"""Traffic of unusual form, and faults that come in unusual orders."""

import numpy as np
import pytest

from ridgewatch.records import Accept
from tests.engine.test_state import backfill
from tests.engine.traffic import HOUR, MINUTE, START, Log, Run, hours, monitor


def fired(run, kind="drift"):
    return [hours(each.fired_at) for each in run.incidents(kind)]


def some(log, share):
    return log.rng.random(len(log["time"])) < share


def test_an_outage_pages_though_its_requests_are_out_of_range():
    log = Log(8)
    log["failure"][log.during(7)], log["input_tokens"][log.during(7)] = 1, 200_000
    assert fired(Run().replay(log)) == pytest.approx([7.05], abs=0.05)


def test_an_outage_never_becomes_normal_by_itself():
    log = Log(14)
    log["failure"][log.during(7)] = 1
    (incident,) = Run(monitor(alerts={"accept_after_hours": 2})).replay(log).incidents()
    assert not incident.resolved_at


def test_tiered_prices_raise_nothing_until_they_change():
    log = Log(30)
    log["cost"][log["input_tokens"] > 1_500] *= 2
    log["cost"][log.during(29)] *= 1.3
    assert [(each.kind, round(hours(each.fired_at))) for each in Run().replay(log).incidents()] == [
        ("drift", 29)
    ]


def test_costs_rounded_to_cents_raise_nothing():
    log = Log(30)
    log["cost"] = log["cost"].round(2)
    assert not Run().replay(log).incidents()


@pytest.mark.parametrize("hits", [0.3, 0.7])
def test_cache_hits_mislead_neither_the_gauge_nor_the_page(hits):
    log = Log(14, rate=2)
    hit = some(log, hits)
    log["latency"][hit] = 0.02 * log.luck[hit]
    report = Run().replay(log).target()
    assert abs(report.drift) < 0.35
    assert report.expected == pytest.approx(log["latency"].mean(), rel=0.35)
    log["latency"][log.during(12)] *= 2
    (incident,) = Run().replay(log).incidents("drift")
    assert incident.change == pytest.approx(1, abs=0.5)


def test_a_job_that_runs_in_short_bursts_pages():
    log = Log(60, rate=0.05)
    log["time"] = (
        START + (log["time"] - START) // (6 * HOUR) * 6 * HOUR + (log["time"] - START) % (6 * HOUR) / 540
    )
    log["latency"][log.during(48)] *= 2
    assert fired(Run().replay(log)) == pytest.approx([48], abs=0.1)


def test_a_flapping_fault_is_not_a_page_for_each_flap():
    log = Log(14)
    log["latency"][log.during(7, 5) & ((log["time"] - START) % (15 * MINUTE) < 5 * MINUTE)] *= 2
    incidents = Run().replay(log).incidents()
    assert len(incidents) <= 2
    assert 12 < hours(incidents[-1].resolved_at) < 13


def test_an_incident_that_eases_says_so_and_escalates_again():
    log = Log(14)
    log["latency"] *= np.select([log.during(13), log.during(9), log.during(8)], [4, 1.35, 4], 1)
    (eased,) = Run().replay(log, ~log.during(13)).incidents()
    assert eased.change == pytest.approx(0.35, abs=0.08)
    (again,) = Run().replay(log).incidents()
    assert 13 < hours(again.escalated_at) < 13.3


def test_new_territory_for_every_request_blinds_only_briefly():
    log = Log(14)
    log["input_tokens"][log.during(7)] += 8_000
    log.price()
    log["latency"][log.during(11)] *= 2
    run = Run().replay(log)
    assert fired(run) == pytest.approx([11.05], abs=0.05)
    assert [each.resolved_at for each in run.incidents("extrapolation")] == [None]


@pytest.mark.parametrize("target", ["latency", "failure"])
def test_a_tiny_canary_is_named(target):
    log = Log(4, rate=10)
    canary = log.during(3) & some(log, 0.005)
    log["version"][canary] = "v2"
    log[target][canary] = 1 if target == "failure" else 2 * log[target][canary]
    (incident,) = Run().replay(log).incidents()
    assert incident.causes[0].term == "version=v2"
    assert incident.causes[0].after > 1.6 * incident.causes[0].before
    assert incident.change > 0


def test_the_end_of_a_quiet_morning_is_no_page_and_hides_no_fault():
    log = Log(44)
    log["latency"][log.during(26, 5)] *= 0.7
    log["latency"][log.during(40, 1)] *= 1.3
    run = Run().replay(log)
    assert fired(run, "improvement") == pytest.approx([26.2], abs=0.2)
    assert fired(run) == pytest.approx([40.1], abs=0.1)


def test_a_target_that_few_rows_have_is_watched():
    log = Log(5, rate=8)
    log["latency"][~some(log, 0.01)] = np.nan
    log["latency"][log.during(4)] *= 2
    assert fired(Run().replay(log)) == pytest.approx([4.1], abs=0.1)


def test_twenty_minutes_of_history_are_enough_for_a_doubling():
    log = Log(0.6, rate=5)
    log["latency"][log.during(1 / 3)] *= 2
    assert fired(Run().replay(log)) == pytest.approx([0.4], abs=0.07)


def test_features_that_add_up_are_named_and_have_no_errors():
    log = Log(3)
    log["total"] = log["input_tokens"] + log["output_tokens"]
    fit = Run(monitor(features=["input_tokens", "output_tokens", "total"])).replay(log).fit("cost")
    assert "input_tokens, output_tokens, total" in fit.advice
    assert fit.errors["total"] is None


def test_other_slices_stay_watched_after_one_is_accepted():
    log = Log(10, rate=1)
    log["latency"][log.during(7) & (log["region"] == "ap")] *= 1.5
    log["latency"][log.during(8.2) & (log["region"] == "eu")] *= 1.5
    run = Run().send(log, ~log.during(8))
    run.apply(Accept(run.incidents()[0].id), 8)
    run.send(log, log.during(8))
    assert [each.causes[0].term for each in run.incidents()] == ["region=ap", "region=eu"]
    assert fired(run)[1] < 8.5


def test_history_from_another_era_does_not_spoil_a_live_fit():
    log = Log(22)
    log["latency"][~log.during(12)] *= 0.5
    log["cost"][~log.during(12)] *= 0.8
    log["latency"][log.during(21)] *= 1.5
    run = Run().send(log, log.during(12, 6))
    backfill(run, log, ~log.during(12), 18)
    run.send(log, log.during(18))
    assert [(each.target, round(hours(each.fired_at))) for each in run.incidents()] == [("latency", 21)]
