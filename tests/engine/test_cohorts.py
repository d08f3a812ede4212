"""Segments that are scored together get what each would get alone."""

import tracemalloc

import msgspec
import numpy as np
import pytest

from ridgewatch.engine import cohorts
from ridgewatch.engine.judging import scoring
from tests.engine.traffic import HOUR, START, Log, Run, monitor


def unlike_segments(seed):
    """They differ in age, slices, categories, tenants, targets and faults."""
    log = Log(5, seed=seed, models=6, rate=1.2)
    model = {number: log["model"] == f"m{number}" for number in range(6)}
    log["tier"] = np.where(model[0], log.rng.choice(["a", "b", "c"], len(log["time"])), "a")
    log["version"][model[1] & log.during(3)] = "v2"
    log["tenant"][model[2]] = None
    log["cost"][model[3]] = np.nan
    log["latency"][model[4] & log.during(4)] *= 2
    log["failure"][model[0] & log.during(4)] = log.rng.random((model[0] & log.during(4)).sum()) < 0.3
    log["model"][model[5] & ~log.during(3.5)] = "m2"
    return log


def outcome(log):
    run = Run(monitor(features=["input_tokens", "output_tokens", "C(tier)"])).send(log, ~log.during(3))
    reports = []
    for step in range(12):
        run.engine.add(log.table(run.config, log.during(3 + step / 6, 1 / 6)), START + 6 * HOUR)
        run.engine.tick(START + (3 + (step + 1) / 6) * HOUR + 6)
        reports += sorted(run.drain().reports, key=lambda report: report.segment["model"])
    assert not run.faults
    assert {each.segment["model"] for each in run.incidents("drift")} >= {"m0", "m4"}
    return msgspec.to_builtins([reports, run.incidents(), run.engine.fits()])


def leaves(tree):
    if isinstance(tree, dict | list | tuple):
        return [leaf for part in (tree.values() if isinstance(tree, dict) else tree) for leaf in leaves(part)]
    return [tree]


@pytest.mark.parametrize("seed", [1, 2])
def test_company_changes_no_report_incident_or_fit(seed, monkeypatch):
    together = outcome(unlike_segments(seed))
    monkeypatch.setattr(cohorts, "SEGMENTS", 1)
    for ours, alone in zip(leaves(together), leaves(outcome(unlike_segments(seed))), strict=True):
        assert ours == (pytest.approx(alone, rel=1e-6, abs=1e-12) if isinstance(alone, float) else alone)


def test_a_block_that_cannot_be_scored_costs_only_its_segment(monkeypatch):
    def score(blocks, real=scoring.score):
        return 1 / 0 if any((block.rows.x == 1e9).any() for block in blocks) else real(blocks)

    monkeypatch.setattr(scoring, "score", score)
    log, run = Log(1, models=3), Run()
    log["input_tokens"][np.flatnonzero(log["model"] == "m1")[100]] = 1e9
    run.engine.add(log.table(run.config), START + HOUR)
    run.engine.tick(START + HOUR)
    assert [fault.segment for fault in run.drain().faults] == [{"model": "m1"}]
    assert {fit.segment["model"] for fit in run.engine.fits()} == {"m0", "m2"}


def test_long_blocks_of_many_slices_are_not_held_together():
    log = Log(8, rate=0.5, models=32)
    log["region"] = np.char.add("r", log.rng.integers(20, size=len(log["time"])).astype(str))
    tracemalloc.start()
    try:
        Run().replay(log)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()
