import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from regcore import Moments, constrained, proportional
from ridgewatch.engine import predict
from ridgewatch.engine.keeping import storage
from ridgewatch.records import segment_id
from tests.engine.traffic import LATENCY, PRICES, START, Log, Run, monitor


def predictions(run, log, rows, level=0.9, segment=None):
    state = storage.find(run.state, segment_id({"model": "m0"} if segment is None else segment))
    return predict("llm", run.config, state, log.table(run.config, rows), level)


def test_absurd_rows_spoil_no_fit():
    log = Log(8)
    log["latency"][[3, 5_000]], log["cost"][[7, 6_000]], log["input_tokens"][[11, 7_000]] = 32_000, 9_990, 1e9
    run = Run().replay(log)
    assert run.fit("cost").coefficients == pytest.approx(PRICES, rel=1e-3, abs=1e-6 * 1e-1)
    assert run.fit().coefficients == pytest.approx(LATENCY, rel=0.12)
    assert not run.incidents()
    worst = run.engine.details()[0].targets["cost"].worst[0]
    assert (worst.id, worst.observed) in {("r7", 9_990), ("r6000", 9_990)}


def test_the_robust_fit_is_the_gamma_model_when_nothing_is_outlying():
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 10, (2_000, 2))
    y = (1 + X @ [2, 0.5]) * rng.uniform(0.8, 1.2, 2_000)
    moments, scale = proportional.fit(X, y, np.ones(2_000), 0.1, 0.001)
    with pytest.warns(Warning, match="link"):
        model = sm.GLM(y, sm.add_constant(X), sm.families.Gamma(sm.families.links.Identity()))
    oracle = model.fit(cov_type="HC0")
    coef = moments.solve()
    assert coef == pytest.approx(oracle.params, rel=2e-3)
    errors = proportional.sandwich(proportional.influence(X, y, coef[0] + X @ coef[1:], scale))
    assert errors == pytest.approx(oracle.bse, rel=0.05)


def test_a_falling_slope_is_left_out():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    y = X @ [1, -1, -1] + rng.normal(size=200)
    coef = constrained.solve_rising(Moments.of(X, y), 0, np.array([True, True, False]))
    assert coef[2] == 0
    assert coef[[0, 1, 3]] == pytest.approx(sm.OLS(y, sm.add_constant(X[:, [0, 2]])).fit().params)


def test_standard_errors_cover_the_truth():
    run = Run(monitor(slices=[], failure=None)).replay(Log(4, rate=6, models=40, noise=0.15))
    fits = [fit for fit in run.engine.fits() if fit.target == "latency"]
    z = [(fit.coefficients[x] - LATENCY[x]) / fit.errors[x] for fit in fits for x in LATENCY]
    assert 0.88 <= np.mean(np.abs(z) < 1.96) <= 0.995


def test_errors_allow_for_requests_that_share_their_luck():
    alone, shared = Log(12), Log(12)
    shared["tenant"] = np.char.add("t", (shared["time"] // 1_800).astype(int).astype(str))
    shared["latency"] *= np.exp(shared.rng.normal(0, 0.05, 24))[
        ((shared["time"] - START) // 1_800).astype(int)
    ]
    errors = [Run().replay(log).fit().errors["output_tokens"] for log in (alone, shared)]
    assert errors[1] > 1.3 * errors[0]


def test_a_category_has_its_own_coefficient_and_a_new_one_is_extrapolation():
    log = Log(8)
    log["tier"] = log.rng.choice(["free", "paid"], len(log["time"]), p=[0.7, 0.3]).astype(object)
    log["latency"] += (log["tier"] == "paid") * log.luck
    new = log.during(7) & (log["tier"] == "paid")
    log["tier"][new], log["latency"][new] = "gold", 30
    run = Run(monitor(features=["input_tokens", "output_tokens", "C(tier)"])).replay(log)
    assert run.fit().coefficients["C(tier)[paid]"] == pytest.approx(1, rel=0.1)
    (incident,) = run.incidents()
    assert incident.kind == "extrapolation"
    assert '"gold"' in incident.summary
    assert incident.worst[0].features["C(tier)"] == "gold"


def test_a_monitor_needs_no_features_and_no_segments():
    log = Log(6)
    log["latency"] = log.luck * np.where(log.during(5.5), 2, 1)
    run = Run(monitor(features=[], by=[], targets={"latency": {"field": "latency", "unit": "s"}})).replay(log)
    assert run.fit().coefficients == pytest.approx({"intercept": 1}, rel=0.03)
    assert [each.kind for each in run.incidents()] == ["drift"]


def test_a_wrong_form_is_named_with_the_term_that_mends_it():
    straight, curved = Log(6, noise=0.1), Log(6, noise=0.1)
    curved["latency"] += 1e-6 * curved["input_tokens"] ** 2 * curved.luck
    assert Run().replay(straight).fit().advice is None
    assert "I(input_tokens**2)" in Run().replay(curved).target().advice


def test_failures_that_report_no_tokens_are_not_explained_by_that():
    log = Log(8)
    log["failure"][log.during(7)] = log.rng.random(log.during(7).sum()) < 0.2
    log["output_tokens"][log["failure"] == 1] = 0
    (incident,) = Run().replay(log).incidents()
    assert (incident.kind, incident.target) == ("drift", "failure")
    assert all(log["failure"][int(each.id[1:])] for each in incident.worst)
    assert incident.worst


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_intervals_are_calibrated(level):
    log = Log(16)
    run = Run().replay(log, ~log.during(12))
    found = [each["latency"] for each in predictions(run, log, log.during(12), level)]
    observed = log["latency"][log.during(12)]
    assert np.mean([p.low <= y <= p.high for p, y in zip(found, observed, strict=True)]) == pytest.approx(
        level, abs=0.04
    )
    assert np.mean([p.expected for p in found]) == pytest.approx(observed.mean(), rel=0.03)


def test_a_prediction_says_when_it_extrapolates():
    log = Log(4)
    run = Run().replay(log)
    log["input_tokens"][:2] = 700, 90_000
    usual, huge = (each["cost"] for each in predictions(run, log, slice(2)))
    assert usual.in_range
    assert not huge.in_range
    assert "input_tokens of about 90,000" in huge.reason


def test_intervals_cover_held_out_conversations(shared):
    from benchmarks.alerts.real import coverage

    assert 0.87 <= coverage(pd.read_csv(shared / "data/agent-requests.csv.gz"), seed=1) <= 0.93


def test_a_segment_says_what_it_still_needs():
    log = Log(1)
    log["cost"][:] = 0
    run = Run().replay(log, slice(10))
    assert (run.target().state, run.target().needs) == ("learning", "15 more requests")
    run = Run().replay(log)
    assert run.target().state == "watching"
    assert 0.1 < run.target().detectable < 1
    assert run.target("cost").state == "no_data"
