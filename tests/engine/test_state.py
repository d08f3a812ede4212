from contextlib import suppress
from itertools import pairwise

import numpy as np
import pytest

from ridgewatch.engine import CommandError, clock, describe
from ridgewatch.engine.keeping import storage
from ridgewatch.errors import Unavailable
from ridgewatch.records import Accept, Backfill, Restore, segment_id
from tests.engine.traffic import DAY, HOUR, LATENCY, MINUTE, START, Log, Run, monitor


def same_fits(ours, theirs):
    ours, theirs = ({(f.target, *f.segment.values()): f for f in run.engine.fits()} for run in (ours, theirs))
    assert ours.keys() == theirs.keys()
    for key, fit in ours.items():
        assert (fit.version, fit.fitted_at) == (theirs[key].version, theirs[key].fitted_at)
        assert fit.coefficients == pytest.approx(theirs[key].coefficients, rel=1e-7, abs=1e-12)


@pytest.mark.parametrize(("seed", "models"), [(1, 1), (2, 3), (3, 20)])
def test_batching_restarts_and_the_clock_change_no_fit(seed, models):
    log = Log(7, seed=seed, models=models, rate=0.3 + 0.05 * models)
    log["latency"][log.during(3, 1)] *= 1.8
    log["cost"][log.during(4)] *= 1.03
    cuts = np.unique([0, len(log["time"]), *log.rng.integers(len(log["time"]), size=90)])
    run = Run()
    for first, last in pairwise(cuts):
        run.send(log, slice(first, last), now=log["time"][last - 1] + log.rng.choice([1, 70]))
        if log.rng.random() < 0.3:
            run.restart()
    run.engine.tick(START + 7 * HOUR + 3 * MINUTE)
    run.drain()
    whole = Run().replay(log)
    same_fits(run, whole)
    assert run.engine.counts == whole.engine.counts
    assert {i.id for i in whole.incidents("drift")} <= {i.id for i in run.incidents()}
    assert whole.incidents("drift")


def test_the_last_minute_is_judged_by_the_clock_under_the_id_that_it_keeps():
    log = Log(7)
    log["latency"][log.during(6)] *= 3
    (final,) = Run().replay(log).incidents()
    before = log["time"] < final.fired_at.timestamp()
    run = Run().send(log, before, now=final.fired_at.timestamp() + 10)
    assert [(each.id, each.fired_at) for each in run.incidents()] == [(final.id, final.fired_at)]
    run.restart()
    assert [(each.id, each.resolved_at) for each in run.send(log, ~before).incidents()] == [(final.id, None)]


def test_only_rows_over_two_hours_behind_are_late():
    log = Log(4)
    run = Run().send(log)
    run.send(log, log.during(1, 0.1) | log.during(3, 0.1), now=START + 5 * HOUR)
    assert run.engine.counts["late"] == log.during(1, 0.1).sum()
    assert run.engine.reports()[0].events == len(log["time"]) + log.during(3, 0.1).sum()


def test_a_flood_of_segments_evicts_no_established_one_and_later_makes_room():
    log, flood = Log(2), Log(2.2)
    flood["model"] = flood["id"]
    run = Run(monitor(max_segments=20)).send(log).send(flood, flood.during(2))
    assert run.engine.counts["over_limit"] == flood.during(2).sum() - 19
    later = Log(3)
    later["model"][:] = "m9"
    run.send(later, later.during(2.5))
    assert {fit.segment["model"] for fit in run.engine.fits()} == {"m0", "m9"}


def test_a_flood_of_slice_values_is_capped_and_reported():
    log = Log(4)
    log["region"] = np.where(log.during(2), log["id"], log["region"])
    run = Run().replay(log, ~log.during(2.2))
    assert run.engine.reports()[0].capped == ["region"]
    assert len(max(Run().replay(log).state.values(), key=len)) < 600_000


def test_an_idle_segment_leaves_memory_and_comes_back_whole():
    log = Log(8)
    run = Run().send(log, ~log.during(6))
    run.engine.tick(START + 30 * DAY, idle_seconds=14 * DAY)
    assert run.drain().retired == [{"model": "m0"}]
    run.restart()
    assert not run.engine.fits()
    same_fits(run.send(log, log.during(6), now=START + 31 * DAY), Run().replay(log))


def test_an_uneventful_minute_neither_reads_nor_writes_knowledge():
    log = Log(6.2)
    run = Run().send(log, ~log.during(6), now=START + 6 * HOUR + 6)
    for minute in range(10):
        run.recalled.clear()
        at = 6 + minute / 60
        run.engine.add(log.table(run.config, log.during(at, 1 / 60)), START + at * HOUR + 66)
        run.engine.tick(START + at * HOUR + 66)
        out = run.drain()
        assert out.reports[0].state == "watching"
        known = [key for key in out.state if key.endswith("/known")]
        assert bool(out.fits) == bool(known) == any(key.endswith("/known") for key in run.recalled)


def test_a_target_that_has_stopped_is_reported_from_memory():
    log = Log(6.5, rate=0.3)
    log["cost"][log.during(5)] = np.nan
    run = Run().send(log, ~log.during(6))
    run.recalled.clear()
    for minute in range(30):
        run.send(log, log.during(6 + minute / 60, 1 / 60))
    assert len(run.recalled) <= 4
    assert run.target("cost").state == "no_data"


def test_a_silent_segment_asks_for_its_knowledge_once():
    run = Run().send(Log(0.5))
    run.recalled.clear()
    for minute in range(33, 90):
        run.engine.tick(START + minute * MINUTE)
        run.drain()
    assert len(run.recalled) == 1


def test_a_store_that_is_away_costs_no_segment():
    log = Log(8)
    run = Run().send(log, ~log.during(4))
    run.away = True
    with pytest.raises(Unavailable):
        run.send(log, log.during(4))
    run.away = False
    run.restart()
    same_fits(run.send(log, log.during(4)), Run().replay(log))


def test_a_batch_may_end_just_after_a_pause_of_days():
    log = Log(2)
    log["time"][-1] += 3 * DAY
    assert Run().replay(log).engine.reports()[0].events == len(log["time"])


def test_a_segment_that_raises_is_set_aside_and_the_rest_go_on(monkeypatch):
    def advance(segment, *rest, real=clock.advance):
        return real(segment, *rest) if segment.key["model"] == "m0" else 1 / 0

    monkeypatch.setattr(clock, "advance", advance)
    log, run = Log(1, models=2), Run()
    run.engine.add(log.table(run.config), START + HOUR)
    run.engine.tick(START + HOUR)
    assert [fault.segment for fault in run.drain().faults] == [{"model": "m1"}]
    assert run.engine.counts["set_aside"] == (log["model"] == "m1").sum()
    assert run.fit()


def test_unreadable_state_costs_only_its_segment():
    run = Run().send(Log(1, models=2))
    run.state["segment/" + segment_id({"model": "m1"})] = b"\x93\x01"
    run.restart()
    assert len(run.drain().faults) == 1
    assert [report.segment for report in run.engine.reports()] == [{"model": "m0"}]


def test_ids_may_be_switched_off_and_on():
    log, run = Log(3), Run()
    for hour, config in enumerate([monitor(), monitor(id=None), monitor()]):
        run.config = config
        run.restart()
        run.send(log, log.during(hour, 1))
    same_fits(run, Run().replay(log))


def backfill(run, log, rows, hour):
    run.apply(Backfill("begin"), hour)
    for part in np.array_split(np.flatnonzero(rows), 3):
        run.engine.add(log.table(run.config, part), START + hour * HOUR, history=True)
        run.drain()
        run.restart()
    run.apply(Backfill("finish"), hour)
    assert not run.faults


def test_backfill_warms_a_young_segment_once_and_raises_nothing_old():
    log = Log(10)
    log["latency"][log.during(3, 1) | log.during(9)] *= 1.6
    run = Run().send(log, log.during(8, 0.05))
    backfill(run, log, ~log.during(8.05), 8.1)
    warm = run.fit()
    assert warm.rows > 8_000
    assert warm.coefficients == pytest.approx(LATENCY, rel=0.12)
    backfill(run, log, ~log.during(8.05), 8.1)
    assert run.fit() == warm
    changes = [each.change for each in run.send(log, log.during(8.05)).incidents()]
    assert changes == pytest.approx([0.6], abs=0.1)


@pytest.mark.parametrize(
    ("past", "present", "live_hours"),
    [("aab", "abb", 1), ("aabc", "ab", 5), ("aabc", "ab", 1), ("ab", "abc", 1), ("ac", "bc", 1)],
)
def test_history_may_have_other_categories(past, present, live_hours):
    log, extra = Log(9 + live_hours, rate=0.3), {"a": 0, "b": 0.002, "c": 0.005}
    size = len(log["time"])
    log["tier"] = np.where(log.during(8), *(log.rng.choice(list(each), size) for each in (present, past)))
    surcharge = np.array([extra[tier] for tier in log["tier"]])
    log["cost"] += surcharge
    log["latency"] += 1_000 * surcharge * log.luck
    run = Run(monitor(features=["input_tokens", "output_tokens", "C(tier)"]))
    backfill(run.send(log, log.during(8, live_hours)), log, ~log.during(8), 8.1 + live_hours)
    fit = run.fit("cost").coefficients
    for tier in set(past + present):
        assert fit["intercept"] + fit.get(f"C(tier)[{tier}]", 0) == pytest.approx(extra[tier], abs=2e-5)
    assert not run.send(log, log.during(8 + live_hours)).incidents("drift")


def test_history_that_fills_a_gap_pages_nobody():
    log = Log(8)
    log["latency"][log.during(7.5)] *= 2
    run = Run().send(log, ~log.during(6))
    backfill(run, log, log.during(6), 9)
    run.engine.tick(START + 9 * HOUR)
    run.drain()
    assert not run.incidents()
    assert run.engine.reports()[0].events == len(log["time"])


def test_one_backfill_at_a_time():
    run = Run()
    run.apply(Backfill("begin"), 1)
    with pytest.raises(CommandError, match="under way"):
        run.apply(Backfill("begin"), 1.01)
    run.apply(Backfill("begin"), 2)
    run.apply(Backfill("finish"), 2)
    with pytest.raises(CommandError, match="displaced"):
        run.apply(Backfill("finish"), 2)


def test_an_unreadable_batch_is_refused_before_it_is_queued():
    log, run = Log(1), Run()
    log["input_tokens"][3] = np.nan
    with pytest.raises(ValueError, match="x:input_tokens has empty values"):
        run.engine.add(log.table(run.config), START)
    assert run.send(Log(1)).fit()


def test_backfill_into_nothing_gives_the_fits_of_a_replay():
    log, run = Log(6, models=2), Run()
    backfill(run, log, log.during(0), 6)
    same_fits(run, Run().replay(log))


@pytest.mark.parametrize("seed", range(8))
def test_strange_but_valid_rows_raise_nothing(seed):
    log = Log(30, rate=0.03, seed=seed, models=2)
    rng, n = log.rng, len(log["time"])
    strange = [0.0, 1.0, 1e-300, 1e300, 7.0]
    for name in "input_tokens", "output_tokens", "latency", "cost":
        values = strange + ([np.nan] if name in ("latency", "cost") else [-5.0])
        hit = rng.random(n) < rng.choice([0, 0.02, 0.6, 1]) * log.during(
            rng.choice([0, 10]), rng.choice([5, 40])
        )
        log[name][hit] = rng.choice(values, hit.sum() if rng.random() < 0.5 else 1)
    log["failure"] = (rng.random(n) < rng.choice([0, 0.01, 0.9]) + log.during(rng.uniform(0, 60), 3)).astype(
        float
    )
    log["tenant"][rng.random(n) < rng.choice([0, 0.5, 1])] = None
    log["tier"] = np.where(
        log.during(rng.uniform(0, 30), 10), rng.choice(["a", "c"], n), rng.choice(["a", "b"], n)
    )
    features = ["input_tokens", "output_tokens", "C(tier)"][: rng.integers(1, 4)]
    run = Run(monitor(features=features, alerts={"accept_after_hours": 4}))
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        for hour in range(0, 30, 3):
            run.send(log, log.during(hour, 3))
            old = [Restore(fit.segment, fit=fit) for fit in run.history[:: len(run.history) // 2 + 1]]
            others = [
                Restore({"model": "m0"}, rng.choice([None, "cost"]), relearn=r) for r in (False, False, True)
            ]
            commands = [Accept(each.id) for each in run.incidents() if not each.resolved_at] + old + others
            if rng.random() < 0.5:
                with suppress(CommandError):
                    run.apply(commands[rng.integers(len(commands))], hour + 3)
        details = [
            describe("llm", run.config, storage.find(run.state, segment_id(each.segment)))
            for each in run.engine.reports()
        ]
    assert len(details) == 2
    assert all(np.isfinite(list(fit.coefficients.values())).all() for fit in run.history)
    assert all(np.isfinite(incident.change) for incident in run.incidents())
    assert {i.id for i in run.incidents() if not i.resolved_at} == {
        i.id for segment in run.engine._segments.values() for i in segment.open_incidents()
    }
