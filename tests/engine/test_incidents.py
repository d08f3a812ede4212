import numpy as np
import pytest

from ridgewatch.engine import CommandError
from ridgewatch.records import Accept, Mark, Restore, moment
from tests.engine.traffic import HOUR, LATENCY, MINUTE, START, Log, Run, hours, monitor


def slowed(factor=1.6, since=8, lasting=np.inf, length=12, **options):
    log = Log(length, **options)
    log["latency"][log.during(since, lasting)] *= factor
    return log


def test_an_incident_opens_resolves_and_is_not_learned():
    log = slowed(lasting=2, length=14)
    run = Run().replay(log)
    (incident,) = run.incidents()
    assert hours(incident.started_at) == pytest.approx(8, abs=0.04)
    assert 8 < hours(incident.fired_at) < 8.1
    assert 10 < hours(incident.resolved_at) < 10.35
    assert incident.change == pytest.approx(0.6, abs=0.08)
    true_excess = (log["latency"] * (1 - 1 / 1.6))[log.during(8, 2) & (log["failure"] == 0)].sum()
    assert incident.excess == pytest.approx(true_excess, rel=0.06)
    assert run.fit().coefficients["output_tokens"] == pytest.approx(LATENCY["output_tokens"], rel=0.03)


def test_the_cause_has_real_units_and_the_mix_is_split_off():
    log = Log(10, rate=2)
    log["latency"] += log.during(9) * 0.008 * log["output_tokens"] * log.luck
    short = log["output_tokens"] < np.median(log["output_tokens"])
    kept = ~log.during(9) | short
    (incident,) = Run().replay(log, kept).incidents("drift")
    cause, split = incident.causes[0], incident.split
    assert (cause.term, cause.before, cause.after) == (
        "output_tokens",
        pytest.approx(0.015, rel=0.05),
        pytest.approx(0.023, rel=0.08),
    )
    assert "ms per output token" in incident.summary
    healthy = log.formula(LATENCY)
    assert split.mix == pytest.approx(healthy[short].mean() / healthy.mean() - 1, abs=0.04)
    assert 1 + split.raw == pytest.approx((1 + split.mix) * (1 + split.real))
    ratios = (log["latency"] / healthy)[kept & log.during(9)]
    assert incident.worst[0].observed / incident.worst[0].expected == pytest.approx(ratios.max(), rel=0.1)


def test_a_slow_canary_is_blamed_with_its_deploy_and_its_rollback_ends_the_incident():
    log = Log(12, rate=1)
    canary = log.during(8, 1) & (log.rng.random(len(log["time"])) < 0.1)
    log["version"][canary] = "v2"
    log["latency"][canary] *= 2
    (incident,) = Run().replay(log).incidents()
    assert incident.causes[0].term == "version=v2"
    assert incident.deploy.text == "v2"
    assert 9 < hours(incident.resolved_at) < 9.5


def test_the_nearest_mark_is_named():
    run = Run()
    for hour, text in (7, "old"), (7.9, "abc123"):
        run.apply(Mark(moment(START + hour * HOUR), text), 8)
    assert "after deploy abc123" in run.replay(slowed()).incidents()[0].headline


def test_a_region_that_was_always_slow_is_no_news():
    log = Log(12)
    log["latency"][log["region"] == "ap"] *= 2
    assert not Run().replay(log).incidents()


def test_one_tenants_flood_neither_pages_nor_hides_the_others():
    log = Log(12, rate=2)
    flood = log.during(8) & (log.rng.random(len(log["time"])) < 0.7)
    log["tenant"][flood] = "crawler"
    log["latency"][flood] *= 1.8
    assert not Run().replay(log).incidents("drift")
    log["latency"][flood] /= 2.2
    log["latency"][log.during(9) & ~flood] *= 1.5
    (incident,) = Run().replay(log).incidents("drift")
    assert 9 < hours(incident.fired_at) < 9.5


def test_a_regular_tenants_slowdown_pages():
    log = Log(9, rate=1)
    log["tenant"][log.rng.random(len(log["time"])) < 0.5] = "large"
    log["latency"][log.during(8) & (log["tenant"] == "large")] *= 2
    assert [round(hours(each.fired_at)) for each in Run().replay(log).incidents("drift")] == [8]


def test_a_half_minute_blip_is_no_page():
    assert not Run().replay(slowed(10, lasting=30 / HOUR, rate=3, length=9)).incidents()


@pytest.mark.parametrize(
    ("settings", "factor", "kinds"),
    [
        ({}, 0.6, ["improvement"]),
        ({"alerts": {"direction": "both"}}, 0.6, ["drift"]),
        ({"alerts": {"direction": "down"}}, 1.6, ["improvement"]),
        ({"alerts": {"min_change": 1}}, 1.6, []),
        ({"overrides": [{"match": {"model": "m0"}, "min_change": 1}]}, 1.6, []),
        ({"overrides": [{"match": {"model": "other"}, "min_change": 1}]}, 1.6, ["drift"]),
    ],
)
def test_settings(settings, factor, kinds):
    assert [
        each.kind for each in Run(monitor(**settings)).replay(slowed(factor, length=9)).incidents()
    ] == kinds


def test_sensitivity_moves_the_smallest_detectable_change():
    log = Log(24, rate=0.02, noise=0.6)
    runs = (Run(monitor(alerts={"sensitivity": s})).replay(log) for s in ("low", "normal", "high"))
    low, normal, high = (run.target().detectable for run in runs)
    assert low > normal > high


def test_a_lasting_level_is_accepted_and_leaves_a_warning():
    run = Run(monitor(alerts={"accept_after_hours": 3})).replay(slowed(length=14))
    drift, warning = run.incidents()
    assert (drift.resolution, warning.kind, warning.resolved_at) == ("expired", "accepted", None)
    assert run.fit().coefficients["output_tokens"] == pytest.approx(1.6 * LATENCY["output_tokens"], rel=0.1)


def test_accepting_ends_the_page_and_undoing_it_pages_again():
    log = slowed()
    run = Run().send(log, ~log.during(8.5))
    before = run.fit().coefficients
    run.apply(Accept(run.incidents()[0].id), 8.5)
    run.send(log, log.during(8.5, 1.5))
    assert [each.resolution for each in run.incidents()] == ["accepted"]
    assert abs(run.target().drift) < 0.1
    run.apply(Restore({"model": "m0"}), 10)
    assert (run.fit().coefficients, run.fit().reason) == (before, "restored")
    run.send(log, log.during(10, 0.5))
    assert [each.resolution for each in run.incidents()] == ["accepted", None]
    with pytest.raises(CommandError, match="no acceptance to undo"):
        run.apply(Restore({"model": "m0"}), 10.5)
    with pytest.raises(CommandError, match="not open"):
        run.apply(Accept(run.incidents()[0].id), 10.5)


@pytest.mark.parametrize("target", ["latency", "cost"])
def test_going_back_to_an_earlier_fit_holds(target):
    log = Log(14)
    log[target][log.during(6, 2)] *= 1.6
    run = Run().send(log, ~log.during(7))
    old = run.fit(target)
    run.apply(Accept(run.incidents()[0].id), 7)
    run.send(log, log.during(7, 1))
    run.apply(Restore({"model": "m0"}, fit=old), 8)
    assert run.fit(target).coefficients == pytest.approx(old.coefficients)
    run.send(log, log.during(8))
    assert run.fit(target).coefficients["output_tokens"] == pytest.approx(
        old.coefficients["output_tokens"], rel=0.05
    )
    assert len(run.incidents()) == 1


@pytest.mark.parametrize("target", [None, "latency"])
def test_relearning(target):
    log = slowed()
    run = Run().send(log, ~log.during(9))
    run.apply(Restore({"model": "m0"}, target, relearn=True), 9)
    assert run.target().state == "learning"
    run.send(log, log.during(9))
    assert [each.resolution for each in run.incidents()] == ["superseded"]
    assert run.fit().coefficients["output_tokens"] == pytest.approx(1.6 * LATENCY["output_tokens"], rel=0.1)
    versions = [fit.version for fit in run.history if fit.target == "latency"]
    assert versions == sorted(set(versions))


def test_accepted_territory_is_watched():
    log = Log(12)
    log["input_tokens"][log.during(8)] += 30_000
    log.price()
    log["latency"][log.during(11)] *= 1.5
    run = Run().send(log, ~log.during(8.5))
    assert run.target().state == "learning"
    (incident,) = run.incidents("extrapolation")
    assert "input_tokens of about 30," in incident.summary
    run.apply(Accept(incident.id), 8.5)
    run.send(log, log.during(8.5))
    assert [round(hours(each.fired_at)) for each in run.incidents("drift")] == [11]
    assert len(run.incidents("extrapolation")) == 1


def test_a_load_test_is_not_learned():
    log = slowed(1.08, since=2, lasting=8, noise=0.02)
    marked = Run()
    marked.apply(Mark(moment(START + 2 * HOUR), kind="load_test", until=moment(START + 10 * HOUR)), 0)
    slopes = [
        run.replay(log).fit().coefficients["output_tokens"] / LATENCY["output_tokens"]
        for run in (marked, Run())
    ]
    assert slopes[0] == pytest.approx(1, abs=0.005)
    assert slopes[1] > 1.03


def test_marking_a_load_test_again_ends_it():
    log, run = Log(3), Run()
    run.apply(Mark(moment(START), "soak", "load_test", moment(START + 100 * HOUR)), 0)
    assert "when the load test ends" in run.send(log, ~log.during(1)).target().needs
    run.apply(Mark(moment(START + HOUR), "soak", "load_test", moment(START + HOUR)), 1)
    assert run.send(log, log.during(1)).target().state == "watching"


def test_the_clock_reports_silence_but_not_its_own_absence():
    log = Log(7)
    end = START + 6 * HOUR
    run = Run().send(log, ~log.during(6), now=end)
    run.engine.tick(end + 30 * MINUTE)
    assert not run.drain().incidents
    for minute in range(31, 50):
        run.engine.tick(end + minute * MINUTE)
    (silence,) = run.drain().incidents
    assert (silence.kind, silence.target, run.target().state) == ("silence", None, "no_data")
    run.send(log, log.during(6.9))
    assert [each.resolution for each in run.incidents()] == ["recovered"]


def test_a_weekly_pattern_stops_alerting_once_it_has_been_seen_twice():
    log = Log(24 * 23, rate=0.04, noise=0.15)
    log["latency"][(log["time"] - START) // (24 * HOUR) % 7 == 2] *= 1.35
    run = Run(monitor(slices=[], failure=None, alerts={"accept_after_hours": 48})).replay(log)
    assert [int(hours(each.fired_at) // 24) for each in run.incidents()] == [2, 9]


def test_many_young_segments_do_not_page():
    log = Log(1.5, rate=6, models=300, noise=0.15)
    assert not Run(monitor(slices=[], failure=None)).replay(log).incidents("drift")
