"""The solvers that skip the factorisation give the fit, and later the statistics, of those that do not."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import ElasticNet, LogisticRegression, Ridge, RidgeCV

import regcore
from regcore import _unfactored


def awkward(seed):
    """Correlated columns of unlike scales, of which one is constant, one a copy and one epoch seconds."""
    rng = np.random.default_rng(seed)
    n, p = [(300, 110), (60, 200), (120, 120)][seed % 3]
    Z = rng.normal(size=(n, p)) + rng.choice([0, 3]) * rng.normal(size=(n, 1))
    X = Z * 10 ** rng.uniform(-1, 1, p)
    options = {"intercept": seed % 4 > 0, "standardize": seed % 5 > 1}
    X[:, 5], X[:, 7] = 3.3, X[:, 7] + 1.7e9 * options["intercept"]
    if seed % 2:
        options["weights"] = rng.choice([0, 0.5, 2], n, p=[0.1, 0.5, 0.4])
    X[:, 6] = X[:, 8]
    return X, Z[:, :5] @ rng.normal(size=5) + rng.normal(size=n), options


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(
    ("model", "alpha"),
    [("ridge", 2.0), ("ridge", 1e-9), ("lasso", 0.05), ("elastic_net", 0.02), ("logistic", 3.0)],
)
def test_agrees_with_factoring(model, alpha, seed, monkeypatch):
    X, y, options = awkward(seed)
    y = y > 0 if model == "logistic" else y
    fast = getattr(regcore, model)(X, y, alpha, **options)
    monkeypatch.setattr(_unfactored, "pays", lambda *_: False)
    slow = getattr(regcore, model)(X, y, alpha, **options)
    assert_allclose(fast.predict(X), slow.predict(X), atol=1e-6)
    assert fast.df_model == pytest.approx(slow.df_model, rel=1e-5)
    if model != "lasso":  # which may split an effect between equal columns in any way
        assert_allclose(fast.coef, slow.coef, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("shape", [(400, 150), (50, 300)])
def test_agrees_with_scikit_learn(shape, rng):
    X = rng.normal(size=shape)
    y = X[:, :8].sum(axis=1) + rng.normal(size=len(X))
    for ours, theirs, tolerance in [
        (regcore.ridge(X, y, 2, standardize=False), Ridge(2).fit(X, y), 1e-10),
        (regcore.elastic_net(X, y, standardize=False), ElasticNet(0.1, tol=1e-12).fit(X, y), 1e-7),
        (
            regcore.logistic(X, y > 0, 2, standardize=False),
            LogisticRegression(C=0.5, solver="newton-cholesky", tol=1e-12).fit(X, y > 0),
            1e-6,
        ),
    ]:
        assert_allclose(ours.coef, np.append(theirs.intercept_, theirs.coef_), atol=tolerance)


def test_statistics_come_later_and_need_the_same_rows(rng):
    X = rng.normal(size=(400, 100))
    y = X[:, 0] + rng.normal(size=400)
    fit, unread = regcore.ridge(X, y, 30, standardize=False), regcore.lasso(X, y)
    values = np.linalg.svd(X - X.mean(axis=0), compute_uv=False) ** 2
    assert pickle.loads(pickle.dumps(fit)).df_model == pytest.approx(1 + np.sum(values / (values + 30)))
    assert fit.path.coef.shape == (50, 101)
    assert "standardised" in fit.summary()
    assert np.isfinite(fit.se).all()
    assert [finding.kind for finding in regcore.logistic(X, y > 0, 50).diagnose()][-1] == "size"
    X *= 2
    with pytest.raises(ValueError, match="X was changed"):
        unread.summary()


@pytest.mark.parametrize("model", [regcore.ridge, regcore.lasso, regcore.logistic])
def test_names_a_missing_value_and_leaves_x_alone(model, rng):
    X, y = rng.normal(size=(400, 100)), rng.integers(2, size=400)
    before = X.copy()
    model(X, y, 0.01)
    assert np.array_equal(X, before)
    X[3, 9] = np.nan
    with pytest.raises(ValueError, match="x10 is NaN at row 3"):
        model(X, y, 1.0)


def test_wide_sparse_ridge_with_columns_of_very_unlike_scales(rng):
    X = sparse.random_array((300, 12_000), density=2e-3, random_state=rng).multiply(
        10 ** rng.uniform(-3, 3, 12_000)
    )
    y = rng.normal(size=300)
    expected = Ridge(1.0).fit(X.toarray(), y).predict(X)
    assert_allclose(regcore.ridge(X, y, standardize=False).predict(X), expected, atol=1e-6)


@pytest.mark.parametrize("intercept", [True, False])
def test_plain_logistic_of_sixty_columns_and_a_copy(intercept, rng):
    X = rng.normal(size=(1500, 60)) + rng.normal(size=(1500, 1))
    y = rng.logistic(size=1500) < X[:, 0]
    with pytest.warns(regcore.RankWarning, match="x61"):
        fit = regcore.logistic(np.column_stack([X, X[:, 3]]), y, intercept=intercept)
    theirs = sm.Logit(y, sm.add_constant(X) if intercept else X).fit(disp=0)
    assert_allclose([fit.coef[:-1], fit.se[:-1]], [theirs.params, theirs.bse], rtol=1e-5)
    with pytest.raises(regcore.SeparationError, match="x61"):
        regcore.logistic(np.column_stack([X, y & (X[:, 1] > 1)]), y, intercept=intercept)


@pytest.mark.parametrize("shape", [(300, 120), (120, 300)])
@pytest.mark.parametrize("decades", [0, 2, 3, 5, 7])
@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_ridge_has_double_precision_whatever_the_conditioning(rng, shape, decades, unit):
    U, _, Vt = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
    s, y = unit * np.logspace(0, -decades, 120), rng.normal(size=shape[0])
    alpha = s[-1] ** 2
    fit = regcore.ridge(U * s @ Vt, y, alpha, intercept=False, standardize=False)
    expected = (y @ U * s / (s**2 + alpha)) @ Vt
    assert_allclose(fit.coef, expected, rtol=0, atol=10.0 ** (decades - 13) * np.abs(expected).max())


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
def test_wide_ridge_cv_agrees_with_scikit_learn(rng, intercept, weighted):
    X = rng.normal(1, size=(50, 300)) + rng.normal(size=(50, 1))
    y, alphas = X[:, :8].sum(axis=1) + rng.normal(size=50), np.geomspace(1e4, 0.1, 11)
    w = rng.uniform(0.5, 2, 50) if weighted else np.ones(50)
    fit = regcore.ridge_cv(X, y, alphas, intercept=intercept, weights=w, standardize=False)
    theirs = RidgeCV(alphas, fit_intercept=intercept, store_cv_results=True).fit(X, y, w)
    assert_allclose(fit.path.cv_error, theirs.cv_results_.sum(axis=0) / w.sum(), rtol=1e-8)
    for alpha, coef in zip(alphas, fit.path.coef, strict=True):
        assert_allclose(coef[intercept:], Ridge(alpha, fit_intercept=intercept).fit(X, y, w).coef_, atol=1e-9)
    assert_allclose(fit.predict(X + 1), theirs.predict(X + 1), rtol=1e-8)


@pytest.mark.parametrize("seed", range(1, 25, 3))
def test_wide_ridge_cv_agrees_with_factoring(seed, monkeypatch):
    X, y, options = awkward(seed)
    fast = regcore.ridge_cv(X, y, **options)
    monkeypatch.setattr(_unfactored, "pays", lambda *_: False)
    slow = regcore.ridge_cv(X, y, **options)
    for name in ("alpha", "coef", "se", "df_model", "cv_r2", "r2"):
        assert_allclose(getattr(fast, name), getattr(slow, name), rtol=1e-6, atol=1e-9, err_msg=name)
    assert_allclose(fast.path.coef, slow.path.coef, rtol=1e-6, atol=1e-9)


def test_penalised_logistic_on_strongly_correlated_columns(rng):
    X = rng.normal(size=(600, 150)).cumsum(axis=1) + 5
    y = rng.logistic(size=600) < X[:, 3] - 5
    theirs = LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y)
    fit = regcore.logistic(X, y, 1.0, standardize=False)
    assert_allclose(fit.coef, np.append(theirs.intercept_, theirs.coef_), atol=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_logistic_does_not_stop_while_separated_rows_still_move(seed):
    """Two equal rows of opposite outcomes hold nearly all the curvature, and settle long before the rest."""
    rng = np.random.default_rng(seed)
    X, y = (rng.normal(size=(20, 400)) + 3 * rng.normal(size=(20, 1))) * 1e3, np.arange(20) % 2
    X[1] = X[0]
    fit = regcore.logistic(X, y, 0.03, intercept=False, standardize=False)
    assert_allclose(fit.residuals @ X, 0.03 * fit.coef, rtol=0, atol=1e-4 * np.abs(0.03 * fit.coef).max())


@pytest.mark.parametrize("columns", [119, 125])
def test_sparse_ridge_of_nearly_square_data_under_a_tiny_penalty(rng, columns, monkeypatch):
    X, y = sparse.random_array((120, columns), density=0.04, random_state=rng), rng.normal(size=120)
    monkeypatch.setattr(_unfactored, "required", lambda _: True)
    expected = Ridge(1e-7, solver="svd").fit(X.toarray(), y).coef_
    fit = regcore.ridge(X, y, 1e-7, standardize=False)
    assert_allclose(fit.coef[1:], expected, rtol=0, atol=1e-7 * np.abs(expected).max())
