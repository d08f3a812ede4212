import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression

import regcore


def close(got, expected):
    assert_allclose(got, expected, rtol=1e-5)


@pytest.mark.parametrize("cov", ["classical", "HC0", "cluster", "HAC"])
def test_against_statsmodels(sample, cov):
    ours = {"cluster": {"groups": sample.groups}, "HAC": {"lags": 4}}.get(cov, {})
    theirs = {"cov_kwds": {"groups": sample.groups, "maxlags": 4}} if ours else {}
    fit = regcore.logistic(sample.X, sample.binary, cov=cov, **ours)
    peer = sm.Logit(sample.binary, sample.A).fit(
        disp=0, cov_type=cov.replace("classical", "nonrobust"), **theirs
    )
    close(fit.coef, peer.params)
    close(fit.se, peer.bse)
    close(
        [fit.log_likelihood, fit.aic, fit.bic, fit.pseudo_r2], [peer.llf, peer.aic, peer.bic, peer.prsquared]
    )
    if cov == "classical":
        close(fit.p_values, peer.pvalues)
        close(fit.odds_ratio_int(), np.exp(peer.conf_int()))
        close(fit.overall_test.p_value, peer.llr_pvalue)
        close(fit.conf_band(sample.X), peer.get_prediction(sample.A).conf_int())
        null = regcore.logistic(sample.X[:, :0], sample.binary)
        close(regcore.lr_test(null, fit).p_value, peer.llr_pvalue)
        influence = sm.GLM(sample.binary, sample.A, sm.families.Binomial()).fit(tol=1e-12).get_influence()
        close(fit.leverage, influence.hat_matrix_diag)
        close(fit.cooks_distance, influence.cooks_distance[0])


@pytest.mark.parametrize("rare", [False, True])
def test_a_large_fit_started_from_a_sample(rng, rare):
    X = rng.normal(20, size=(60_000, 3))
    X[:, 2] = rng.random(60_000) < (0.001 if rare else 0.5)
    y = rng.logistic(size=60_000) < X @ [1, -1, 1] - 2
    fit, peer = regcore.logistic(X, y), sm.Logit(y, sm.add_constant(X)).fit(disp=0)
    close(fit.coef, peer.params)
    close(fit.se, peer.bse)
    X[77, 1] = np.nan
    with pytest.raises(ValueError, match="x2 is NaN at row 77"):
        regcore.logistic(X, y)


def test_weights_count_rows(sample):
    counts = sample.groups % 3
    fit = regcore.logistic(sample.X, sample.binary, weights=counts)
    repeated = regcore.logistic(sample.X.repeat(counts, axis=0), sample.binary.repeat(counts))
    close([*fit.coef, *fit.se, fit.aic], [*repeated.coef, *repeated.se, repeated.aic])
    close([fit.bic, fit.df_resid, *fit.vif], [repeated.bic, repeated.df_resid, *repeated.vif])
    theirs = sm.GLM(sample.binary, sample.A, sm.families.Binomial(), freq_weights=counts).fit()
    close([fit.bic, fit.df_resid], [theirs.bic_llf, theirs.df_resid])


@pytest.mark.parametrize("p", [5, 90])
@pytest.mark.parametrize("intercept", [True, False])
def test_penalised(rng, p, intercept):
    X = rng.normal(1, 2, (60, p))
    y = X[:, 0] > 1
    peer = LogisticRegression(C=0.25, fit_intercept=intercept, solver="newton-cholesky", tol=1e-13).fit(X, y)
    fit = regcore.logistic(X, y, 4, intercept=intercept, standardize=False)
    close(fit.coef, np.append(peer.intercept_, peer.coef_)[int(not intercept) :])


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ([1, 2, 3, 4, 5, 6], [0, 0, 0, 1, 1, 1]),
        ([0, 0, 0, 0, 1, 1, 1, 1], [0, 1, 0, 1, 1, 1, 1, 1]),
        (1.7e9 + np.array([0, 1, 2, 2, 3]), [1, 1, 1, 0, 0]),
    ],
)
def test_separation(x, y):
    frame = pd.DataFrame({"dose": x})
    with pytest.raises(regcore.SeparationError, match=r"^dose predicts.*penalty"):
        regcore.logistic(frame, y)
    assert np.isfinite(regcore.logistic(frame, y, alpha=1).coef).all()


def test_separation_names_only_the_columns_at_fault(rng):
    X = rng.normal(size=(500, 4))
    with pytest.raises(regcore.SeparationError, match="a combination of x2, x4 predicts"):
        regcore.logistic(X, X[:, 1] + X[:, 3] > 0)
    X[:, 2] = np.arange(500) < 2
    with pytest.raises(regcore.SeparationError, match=r"^x3 predicts"):
        regcore.logistic(X, (rng.random(500) < 0.5) | (X[:, 2] > 0))


def test_separation_agrees_with_a_linear_programme(rng):
    verdicts = []
    for _ in range(250):
        n, p = rng.integers(8, 40), rng.integers(1, 5)
        X = np.where(rng.random(p) < 0.5, rng.integers(3, size=(n, p)), rng.normal(size=(n, p)))
        y = rng.logistic(size=n) < X @ rng.normal(0, 2, p)
        signed = np.column_stack([np.ones(n), X]) * np.where(y, 1, -1)[:, None]
        verdicts.append(linprog(-signed.sum(axis=0), -signed, np.zeros(n), bounds=(-1, 1)).fun < -1e-7)
        if verdicts[-1]:
            with pytest.raises(regcore.SeparationError):
                regcore.logistic(X, y)
        else:
            assert np.isfinite(regcore.logistic(X, y).se).all()
    assert 50 < sum(verdicts) < 200


@pytest.mark.parametrize("extreme", [1e4, 1e9])
def test_one_extreme_value_is_not_separation(rng, extreme):
    x = rng.normal(size=200)
    y = rng.logistic(size=200) < x
    close(regcore.logistic([*x, extreme], [*y, True]).coef, regcore.logistic(x, y).coef)


def test_degenerate_input(sample):
    with pytest.raises(ValueError, match="must be 0 or 1"):
        regcore.logistic(sample.X, sample.binary + 1)
    with pytest.raises(regcore.SeparationError, match="both outcomes"):
        regcore.logistic(sample.X, np.zeros(400))
    with pytest.warns(regcore.RankWarning, match="x5"):
        fit = regcore.logistic(sample.X[:, [0, 1, 2, 3, 0]], sample.binary)
    close(fit.coef, [*regcore.logistic(sample.X, sample.binary).coef, np.nan])


def test_calibration_and_threshold(sample):
    fit, y = regcore.logistic(sample.X, sample.binary), sample.binary
    observed, predicted = calibration_curve(y, fit.fitted, n_bins=10, strategy="quantile")
    close([fit.calibration().observed, fit.calibration().predicted], [observed, predicted])
    assert fit.calibration(sample.X, 1 - y).test.p_value < 1e-6 < fit.calibration().test.p_value

    def cost(threshold):
        return np.mean(np.where(fit.fitted >= threshold, 1 - y, 4 * y))

    best = fit.best_threshold(false_positive=1, false_negative=4)
    close([best.cost, cost(best.value)], min(map(cost, fit.fitted)))
    assert best.calibrated == 0.2


def test_working_moments(sample):
    X = np.column_stack([sample.X, sample.binary * (sample.groups < 3), np.ones(400)])
    moments = regcore.logistic_moments(X, sample.binary, 0.5)
    assert_allclose(moments.solve(0.5), regcore.logistic(X, sample.binary, 0.5).coef, rtol=1e-6, atol=1e-12)
    assert_allclose(
        regcore.logistic_moments(X, np.zeros(400), 1).solve(1), [-np.log(801), *[0] * 6], atol=1e-8
    )
    z, w = regcore.working_response(np.array([-np.inf, 0, 1e9]), np.array([1.0, 1, 1]))
    assert_allclose(w * (z - [-500, 0, 500]), [1, 0.5, 0], atol=1e-12)


@pytest.mark.parametrize(("batch", "level"), [(5, 0), (200, -4)])
def test_incremental_fit_is_within_a_standard_error_of_the_batch_fit(rng, batch, level):
    X = rng.normal(size=(batch * 150, 2)) * [1, 100] + [0, 1.7e9]
    y = rng.logistic(size=len(X)) < level + X[:, 0]
    model = regcore.IncrementalLogistic()
    for start in range(0, len(X), batch):
        model = model.update(X[start : start + batch], y[start : start + batch])
    whole = regcore.logistic(X, y, alpha=1)
    assert (np.abs(model.coef - whole.coef) < whole.se).all()
    flipped = model.decayed(1e-6).update(X, ~y)
    assert_allclose(flipped.predict(X), 1 - whole.fitted, atol=0.01)
