import dataclasses
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from statsmodels.stats import diagnostic, multitest, outliers_influence, stattools

import regcore

COVS = ["classical", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"]


def close(got, expected):
    assert_allclose(got, expected, rtol=1e-8, atol=1e-300)


def both(X, y, w, groups, cov, intercept=True):
    ours = {"cluster": {"groups": groups}, "HAC": {"lags": 6}}.get(cov, {})
    theirs = {"cluster": {"groups": groups}, "HAC": {"maxlags": 6}}.get(cov)
    model = sm.WLS(y, sm.add_constant(X) if intercept else X, 1.0 if w is None else w)
    peer = model.fit(cov_type=cov.replace("classical", "nonrobust"), cov_kwds=theirs, use_t=True)
    return regcore.ols(X, y, intercept, w, cov, **ours), peer


@pytest.mark.parametrize("cov", COVS)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("intercept", [True, False])
def test_against_statsmodels(sample, cov, weighted, intercept):
    fit, peer = both(sample.X, sample.y, sample.w if weighted else None, sample.groups, cov, intercept)
    close(fit.coef, peer.params)
    close(fit.covariance, peer.cov_params())
    close(fit.se, peer.bse)
    close(fit.p_values, peer.pvalues)
    close(fit.conf_int(0.9), peer.conf_int(0.1))
    close([fit.r2, fit.adjusted_r2, fit.df_resid], [peer.rsquared, peer.rsquared_adj, peer.df_resid])
    close([fit.log_likelihood, fit.aic, fit.bic], [peer.llf, peer.aic, peer.bic])
    close([fit.overall_test.statistic, fit.overall_test.p_value], [peer.fvalue, peer.f_pvalue])
    close(fit.condition_number, peer.condition_number)
    C = np.eye(len(fit.coef))[1:3] - np.eye(len(fit.coef))[-1]
    close(fit.f_test(C, [1, 0]).p_value, peer.f_test((C, [1, 0])).pvalue)
    close(fit.wald_test(C).p_value, peer.wald_test(C, use_f=False, scalar=True).pvalue)


@pytest.mark.parametrize("cov", COVS)
@pytest.mark.parametrize(("order", "offset"), [("C", 0), ("F", 50)])
def test_many_blocks(rng, cov, order, offset):
    X = np.asarray(rng.normal(offset, size=(20_011, 6)), order=order)
    y = X.sum(axis=1) + rng.normal(size=len(X))
    fit, peer = both(X, y, rng.random(len(X)), rng.integers(5000, size=len(X)), cov)
    close(fit.coef, peer.params)
    close(fit.se, peer.bse)


def test_intervals_for_new_rows(sample):
    fit, peer = both(sample.X, sample.y, sample.w, None, "classical")
    expected = peer.get_prediction(sample.A, weights=sample.w)
    close(fit.predict(sample.X), expected.predicted_mean)
    close(fit.conf_band(sample.X), expected.conf_int())
    close(fit.prediction_interval(sample.X, weights=sample.w), expected.conf_int(obs=True))
    with pytest.raises(ValueError, match="weights"):
        fit.prediction_interval(sample.X)


def test_diagnostic_statistics(sample):
    fit, peer = regcore.ols(sample.X, sample.y), sm.OLS(sample.y, sample.A).fit()
    influence = peer.get_influence()
    close(fit.leverage, influence.hat_matrix_diag)
    close(fit.studentized_residuals, influence.resid_studentized_external)
    close(fit.cooks_distance, influence.cooks_distance[0])
    close(fit.cv_r2, 1 - influence.ess_press / peer.centered_tss)
    close(fit.vif, [outliers_influence.variance_inflation_factor(sample.A, j) for j in range(1, 5)])
    close(fit.durbin_watson, stattools.durbin_watson(peer.resid))
    close(fit.jarque_bera().p_value, stattools.jarque_bera(peer.resid)[1])
    close(fit.breusch_pagan().p_value, diagnostic.het_breuschpagan(peer.resid, sample.A)[1])
    close(fit.reset().p_value, diagnostic.linear_reset(peer, 3, use_f=True).pvalue)
    close(fit.standardized_coef, peer.params[1:] * sample.X.std(axis=0) / sample.y.std())


def test_nested_models(sample):
    small, big = (regcore.ols(sample.X[:, :k], sample.y) for k in (2, 4))
    peer_small, peer_big = (sm.OLS(sample.y, sample.A[:, :k]).fit() for k in (3, 5))
    close(regcore.f_test(small, big).p_value, peer_big.compare_f_test(peer_small)[1])
    close(regcore.lr_test(small, big).p_value, peer_big.compare_lr_test(peer_small)[1])
    close(big.f_test(["x3", "x4"]).p_value, regcore.f_test(small, big).p_value)
    close(big.f_test("x1 = 2 * x2, x3 = 1").p_value, peer_big.f_test("x1 = 2 * x2, x3 = 1").pvalue)
    with pytest.raises(ValueError, match="must contain"):
        regcore.f_test(small, regcore.ols(sample.X[:, 1:], sample.y))
    with pytest.raises(ValueError, match="same rows"):
        regcore.lr_test(small, regcore.ols(sample.X, -sample.y))


@pytest.mark.parametrize(("ours", "theirs"), [("holm", "holm"), ("bh", "fdr_bh")])
def test_corrections(rng, ours, theirs):
    p = rng.random(30).round(2) ** 3
    close(regcore.adjust_p([np.nan, *p], ours), [np.nan, *multitest.multipletests(p, method=theirs)[1]])


def test_a_full_set_of_dummies_is_a_constant(sample):
    X = np.column_stack([np.eye(3)[sample.groups % 3], sample.X])
    fit, usual = regcore.ols(X, sample.y, False, cov="HC1"), regcore.ols(X[:, 1:], sample.y, cov="HC1")
    close([fit.r2, fit.overall_test.statistic], [usual.r2, usual.overall_test.statistic])


def test_houses():
    fit = regcore.ols([50, 60, 70, 80, 95], [200, 230, 260, 290, 330])
    assert (round(fit.coef[0], 2), round(fit.coef[1], 3)) == (55.98, 2.902)
    check = fit.extrapolation([75, 500, 95])
    assert check.outside.tolist() == [False, True, False]
    assert check.reasons[1] == "x1 = 500 is outside the fitted range, 50 to 95"


def test_an_unseen_combination_extrapolates(rng):
    x = rng.normal(size=200)
    X = np.column_stack([x, x + rng.normal(0, 0.1, 200)])
    fit = regcore.ols(X, x)
    assert not fit.extrapolation(X)
    assert "combination" in fit.extrapolation([1, -1]).reasons[0]


def test_epoch_seconds(rng):
    i = np.arange(1000.0)
    assert regcore.ols(1.7e9 + i, 2 + 0.5 * i).coef[1] == pytest.approx(0.5, rel=1e-14)
    y = i + rng.normal(size=1000)
    far, near = regcore.ols(1.7e9 + i, y, cov="HC3"), regcore.ols(i, y, cov="HC3")
    close(far.conf_band([1.7e9 + 5]), near.conf_band([5]))


def test_a_flag_beside_bytes(rng):
    X = np.column_stack([rng.uniform(0, 1e7, 1000), rng.integers(2, size=1000)])
    assert_allclose(regcore.ols(X, X @ [1e-5, 50]).coef, [0, 1e-5, 50], rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("n", [30, 50_000])
def test_a_repeated_column_is_nan_and_named(rng, n):
    x, y = rng.normal(size=(2, n))
    with pytest.warns(regcore.RankWarning, match="again") as caught:
        fit = regcore.ols(pd.DataFrame({"x": x, "again": x}), y, cov="HC3")
    assert caught[0].filename == __file__
    alone = regcore.ols(x, y, cov="HC3")
    close(fit.coef, [*alone.coef, np.nan])
    close(fit.se, [*alone.se, np.nan])
    assert fit.df_resid == n - 2
    assert fit.extrapolation([[0.5, 0.5], [0.5, 0.4]]).outside.tolist() == [False, True]
    assert "identify" in fit.wald_test("again").reason


def test_dependence_hidden_by_rounding(rng):
    start, duration = 1.7e9 + rng.uniform(0, 1e4, 100), rng.random(100)
    nearly_constant = np.where(rng.random(100) < 0.5, 0.3, 0.1 + 0.2)
    with pytest.warns(regcore.RankWarning, match="x3, x4"):
        regcore.ols(np.column_stack([start, start + duration, duration, nearly_constant]), rng.random(100))


@pytest.mark.parametrize("cov", COVS)
def test_weight_zero_is_a_dropped_row(sample, cov):
    keep = sample.groups > 5
    X = np.where(keep[:, None], sample.X, np.nan)
    groups = sample.groups if cov == "cluster" else None
    fit = regcore.ols(X, sample.y, weights=sample.w * keep, cov=cov, groups=groups)
    kept_groups = None if groups is None else groups[keep]
    dropped = regcore.ols(X[keep], sample.y[keep], weights=sample.w[keep], cov=cov, groups=kept_groups)
    assert fit.summary() == dropped.summary()
    assert fit.df_resid == keep.sum() - 5
    assert_array_equal(fit.rows, np.flatnonzero(keep))


def test_exact_fit(rng):
    X = rng.normal(size=(30, 2))
    fit = regcore.ols(X, 0.3 * X[:, 0])
    assert_allclose(fit.coef, [0, 0.3, 0], rtol=1e-14)
    assert (fit.r2, fit.sigma) == (1, 0)
    assert_array_equal(fit.p_values, [np.nan, 0, np.nan])
    assert "exact" in fit.summary()
    assert "exact" in str(fit.diagnose())
    assert fit.reset().reason


def test_tiny_noise_is_not_an_exact_fit(rng):
    x = rng.normal(size=500)
    assert regcore.ols(x, x + rng.normal(0, 1e-13, 500)).sigma == pytest.approx(1e-13, rel=0.1)


def test_constant_response(sample):
    fit = regcore.ols(sample.X, np.full(400, 0.1))
    assert_array_equal(fit.coef, [0.1, 0, 0, 0, 0])
    assert np.isnan(fit.r2)
    assert "exact" in fit.summary()


def test_no_degrees_of_freedom():
    fit = regcore.ols([1, 2], [3, 5], cov="HC3")
    assert_allclose(fit.coef, [1, 2])
    assert np.isnan([*fit.se, *fit.p_values]).all()
    assert "no more rows" in fit.summary()


def test_a_lone_row_does_not_make_its_coefficient_certain(rng):
    flag = np.arange(200) == 0
    assert regcore.ols(flag, rng.normal(size=200), cov="HC3").se[1] == pytest.approx(1, abs=0.15)


MODELS = [
    regcore.ols,
    regcore.ridge,
    regcore.ridge_cv,
    regcore.lasso,
    regcore.lasso_cv,
    regcore.huber,
    regcore.logistic,
]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([1, 2, np.nan, 4, 5, 6], [0, 1] * 3, "x1 is NaN at row 2"),
        ([1, 2, 3, 4, 5, np.inf], [0, 1] * 3, "x1 is infinite at row 5"),
        (np.ma.masked_equal([1, 2, 3, 4, 5, 6], 3), [0, 1] * 3, "x1 is NaN at row 2"),
        ([1, 2, 3], [0, None, 1], "y is NaN at row 1"),
        ([1, 2, 3], [0, 1], "3 rows but y has 2"),
        ([], [], "no rows"),
        (["a", "b"], [0, 1], "must hold numbers"),
        (pd.DataFrame({"tier": pd.Categorical([1, 2])}), [0, 1], "tier holds category"),
        (pd.Series([1, 2]), pd.Series([0, 1], index=[1, 0]), "different indexes"),
    ],
)
def test_bad_input(model, X, y, message):
    with pytest.raises(ValueError, match=message):
        model(X, y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov": "hc9"}, "one of classical"),
        ({"cov": "cluster"}, "both or neither"),
        ({"groups": [1, 2, 3]}, "both or neither"),
        ({"cov": "cluster", "groups": [1, 1, 1]}, "at least 2"),
        ({"cov": "cluster", "groups": ["a", None, "b"]}, "missing"),
        ({"cov": "HAC", "lags": -1}, "whole number"),
        ({"weights": [1, -1, 1]}, "negative"),
        ({"weights": [0, 0, 0]}, "every weight is 0"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        regcore.ols([1, 2, 3], [1, 3, 2], **options)


def test_frames_are_matched_by_name(sample):
    frame = pd.DataFrame(sample.X, columns=list("abcd"))
    fit = regcore.ols(frame, sample.y)
    close(fit.predict(frame[list("dcba")]), fit.fitted)
    with pytest.raises(ValueError, match="lack the columns c"):
        fit.predict(frame.drop(columns="c"))


def test_sparse_input(sample):
    close(
        regcore.ols(sparse.csc_array(sample.X), sample.y, cov="HC3").se,
        regcore.ols(sample.X, sample.y, cov="HC3").se,
    )


def test_a_result_is_immutable(rng):
    X, y = rng.normal(size=(20_000, 3)), rng.normal(size=20_000)
    fit = regcore.ols(X, y)
    assert_array_equal(pickle.loads(pickle.dumps(fit)).se, fit.se)
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.coef = 0
    with pytest.raises(ValueError, match="read-only"):
        fit.coef[0] = 0
    X *= 2
    with pytest.raises(ValueError, match="changed after the fit"):
        fit.diagnose()


@pytest.mark.parametrize("dtype", [np.float32, np.int8, bool])
@pytest.mark.parametrize("model", MODELS)
def test_a_large_array_is_never_copied(rng, model, dtype):
    X, y = rng.integers(2, size=(50_000, 40)).astype(dtype), rng.random(50_000) < 0.4
    expected = model(X.astype(float), y)
    tracemalloc.start()
    fit = model(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * X.size / 2
    assert_allclose(fit.coef, expected.coef, atol=1e-9)


def test_more_clusters_than_rows_in_a_block(rng):
    X, y, groups = rng.normal(size=(50_000, 2)), rng.normal(size=50_000), rng.integers(30_000, size=50_000)
    fit, peer = both(X, y, None, groups, "cluster")
    close(fit.se, peer.bse)
    close(regcore.Moments.of(X, y).solve(), peer.params)


@pytest.mark.parametrize("noise", [1, 0.05, 1e-3, 1e-6])
@pytest.mark.parametrize("level", [0, 1e9])
def test_rss_is_that_of_the_residuals_at_any_noise(noise, level, rng):
    X = rng.normal(size=(20_000, 4)) + 3 * rng.normal(size=(20_000, 1))
    fit = regcore.ols(X, level + X @ [1, -1, 0.5, 0] + rng.normal(0, noise, 20_000))
    assert fit.rss == pytest.approx(fit.residuals @ fit.residuals, rel=1e-10, abs=0)
    assert fit.sigma == pytest.approx(noise, rel=0.03)
