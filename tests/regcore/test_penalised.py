import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import linear_model as peers
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import regcore

TIGHT = {"tol": 1e-13, "max_iter": 1_000_000}


def coef(peer):
    return np.append(peer.intercept_, peer.coef_)[int(not peer.fit_intercept) :]


@pytest.fixture(params=[(200, 8), (120, 35), (36, 120)], ids=str)
def problem(request, rng):
    n, p = request.param
    X = (rng.normal(size=(n, p)) + rng.normal(size=(n, 1))) * rng.uniform(0.5, 3, p) + 1
    return X, X[:, :3] @ [1, -2, 0.5] + rng.normal(size=n), rng.uniform(0.5, 2, n)


@pytest.mark.parametrize("intercept", [True, False])
def test_ridge(problem, intercept):
    X, y, w = problem
    peer = peers.Ridge(7, fit_intercept=intercept, solver="svd").fit(X, y, w)
    fit = regcore.ridge(X, y, 7, weights=w, intercept=intercept, standardize=False)
    assert_allclose(fit.coef, coef(peer), rtol=1e-8)


def test_standardised_penalties_ignore_units(problem):
    X, y, _ = problem
    units = np.geomspace(1e-6, 1e6, X.shape[1])
    for model, peer in ((regcore.ridge, peers.Ridge(0.3)), (regcore.lasso, peers.Lasso(0.3, **TIGHT))):
        expected = make_pipeline(StandardScaler(), peer).fit(X, y).predict(X)
        assert_allclose(model(X * units, y, 0.3).predict(X * units), expected, rtol=1e-8)


def test_ridge_degrees_of_freedom_and_spread(problem):
    X, y, _ = problem
    A = np.column_stack([np.ones(len(y)), X])
    smoother = np.linalg.solve(A.T @ A + 5 * np.diag(A.var(axis=0)), A.T)
    fit = regcore.ridge(X, y, 5)
    assert fit.df_model == pytest.approx(np.trace(A @ smoother), rel=1e-9)
    assert_allclose(fit.se, fit.sigma * np.linalg.norm(smoother, axis=1), rtol=1e-8)
    assert fit.rss == pytest.approx(np.sum((y - A @ smoother @ y) ** 2), rel=1e-8)


def test_leave_one_out_equals_refitting(problem):
    X, y, w = (values[:40] for values in problem)
    fit = regcore.ridge_cv(X, y, [1e-7, 0.5, 50], weights=w, standardize=False)
    options = {"folds": len(y), "weights": w, "standardize": False}
    refitted = [
        regcore.cross_validate(regcore.ridge, X, y, alpha=alpha, **options) for alpha in fit.path.alphas
    ]
    assert_allclose(fit.path.cv_error, [result.mse for result in refitted], rtol=1e-8)
    assert fit.cv_r2 == pytest.approx(max(result.r2 for result in refitted))


def test_ridge_cv(problem):
    X, y, _ = problem
    alphas = np.geomspace(0.01, 1000, 20)
    peer = make_pipeline(StandardScaler(), peers.RidgeCV(alphas)).fit(X, y)
    fit, (lean, alpha, error) = regcore.ridge_cv(X, y, alphas), regcore.ridge_loo(X, y, alphas)
    assert fit.alpha == alpha == peer[-1].alpha_
    assert error == pytest.approx(-peer[-1].best_score_, rel=1e-8)
    assert_allclose(fit.fitted, peer.predict(X), rtol=1e-8)
    assert_allclose(lean, fit.coef)
    assert_allclose(regcore.ridge_path(X, y, [1e4, alpha]).coef[1], fit.coef)


@pytest.mark.parametrize("l1_ratio", [1, 0.5, 0.01])
@pytest.mark.parametrize("intercept", [True, False])
def test_elastic_net(problem, l1_ratio, intercept):
    X, y, w = problem
    peer = peers.ElasticNet(0.08, l1_ratio=l1_ratio, fit_intercept=intercept, **TIGHT).fit(X, y, w)
    fit = regcore.elastic_net(X, y, 0.08, l1_ratio, weights=w, intercept=intercept, standardize=False)
    assert_allclose(fit.coef, coef(peer), rtol=1e-6)


@pytest.mark.parametrize("l1_ratio", [1, 0.5])
def test_lasso_cv(problem, l1_ratio):
    X, y, _ = problem
    peer = peers.ElasticNetCV(l1_ratio=l1_ratio, tol=1e-10, max_iter=1_000_000).fit(X, y)
    fit = regcore.lasso_cv(X, y, l1_ratio=l1_ratio, standardize=False)
    assert fit.alpha == pytest.approx(peer.alpha_)
    assert_allclose(fit.path.cv_error, peer.mse_path_.mean(axis=1), rtol=1e-5)
    assert_allclose(fit.coef, coef(peer), rtol=1e-5)


def test_folds_by_label_are_standardised_apart(sample):
    labels = sample.groups % 4
    peer = make_pipeline(StandardScaler(), peers.Lasso(0.05, **TIGHT))
    expected = cross_val_predict(peer, sample.X, sample.y, groups=labels, cv=GroupKFold(4))
    result = regcore.cross_validate(regcore.lasso, sample.X, sample.y, labels, alpha=0.05)
    assert_allclose(result.predictions, expected, rtol=1e-7)
    assert regcore.lasso_cv(sample.X, sample.y, [0.05], folds=labels).cv_r2 == pytest.approx(result.r2)


@pytest.mark.parametrize("seed", range(40))
def test_lasso_paths_are_optimal_on_degenerate_designs(seed):
    rng = np.random.default_rng(seed)
    n, p = rng.integers(3, 40, size=2)
    X = rng.integers(2, size=(n, p)) + rng.normal(size=(n, 1)) * (seed % 3) * 30
    X = np.column_stack([X, X[:, 0], X[:, 0] - X[:, 1], np.ones(n)])
    y, ratio = X[:, 0] + rng.normal(size=n) * (seed % 2), [1, 0.9][seed % 5 == 0]
    path = regcore.lasso_path(X, y, np.geomspace(10, 1e-6, 12), l1_ratio=ratio, standardize=False)
    for alpha, (intercept, *slopes) in zip(path.alphas, path.coef, strict=True):
        b = np.array(slopes)
        pull = ((y - intercept - X @ b) @ X / n - alpha * (1 - ratio) * b) / (alpha * ratio)
        assert np.abs(pull).max() <= 1.01
        assert_allclose(pull[b != 0], np.sign(b[b != 0]), atol=0.01)


@pytest.mark.parametrize("model", [regcore.ridge, regcore.lasso, regcore.logistic])
def test_no_invalid_p_values(sample, model):
    y = sample.binary
    fit = model(sample.X, y, alpha=0.01)
    for ask in (
        lambda: fit.p_values,
        fit.conf_int,
        lambda: fit.wald_test("x1"),
        lambda: fit.conf_band(sample.X),
    ):
        with pytest.raises(regcore.InferenceError, match="penalty biases"):
            ask()
    assert not {"p", "se"} & set(fit.summary().split())
    if model is not regcore.logistic:
        assert_allclose(model(sample.X, y, alpha=0).p_values, regcore.ols(sample.X, y).p_values)


@pytest.mark.parametrize("model", [regcore.ridge, regcore.lasso, regcore.ridge_cv, regcore.lasso_cv])
def test_constant_columns_and_responses(sample, model):
    X = np.column_stack([sample.X, np.full(400, 0.1)])
    assert_allclose(model(X, sample.y).coef, [*model(sample.X, sample.y).coef, 0], atol=1e-12)
    assert_allclose(model(X, np.full(400, 2.5)).coef, [2.5, 0, 0, 0, 0, 0])


@pytest.fixture
def wide_sparse(rng):
    n, p = 600, 100_000
    X = sparse.hstack(
        [
            sparse.random_array((n, 20), density=0.3, rng=rng),
            sparse.random_array((n, p - 20), density=1e-4, rng=rng),
        ]
    ).tocsr()
    return X, X[:, :20] @ rng.normal(0, 3, 20) + rng.normal(size=n), rng.uniform(0.5, 2, n)


def test_sparse_solvers(wide_sparse):
    X, y, w = wide_sparse
    outcome = y > np.median(y)
    for fit, peer in [
        (regcore.ridge(X, y, 2, weights=w, standardize=False), peers.Ridge(2, tol=1e-12).fit(X, y, w)),
        (regcore.lasso(X, y, 0.003, weights=w, standardize=False), peers.Lasso(0.003, **TIGHT).fit(X, y, w)),
        (
            regcore.logistic(X, outcome, 2, weights=w, standardize=False),
            peers.LogisticRegression(C=0.5, solver="newton-cg", tol=1e-12).fit(X, outcome, w),
        ),
    ]:
        assert_allclose(fit.coef, coef(peer), atol=1e-6)
        assert_allclose(fit.predict(X), fit.fitted)
        assert "of 100,001 coefficients" in fit.summary()
    with pytest.raises(ValueError, match="at most 10,000 columns"):
        regcore.ols(X, y)


@pytest.mark.parametrize("intercept", [True, False])
def test_the_gradient_solver_agrees_with_the_direct_one(wide_sparse, intercept):
    X, y, w = wide_sparse
    X = X[:, :12_000]
    used = np.flatnonzero(X.sum(axis=0))
    for model, alpha in ((regcore.ridge, 30), (regcore.elastic_net, 0.2)):
        fit = model(X, y, alpha, weights=w, intercept=intercept)
        direct = model(X[:, used].toarray(), y, alpha, weights=w, intercept=intercept)
        assert_allclose(fit.fitted, direct.fitted, atol=1e-6)
        assert fit.r2 == pytest.approx(direct.r2)


@pytest.mark.parametrize("shape", [(200, 6), (2000, 60), (30, 60)])
@pytest.mark.parametrize("decades", [5, 9, 12, 16])
def test_unstandardised_ridge_on_columns_of_very_unlike_scales(rng, shape, decades):
    n, p = shape
    Z, scales = rng.normal(size=shape), 10.0 ** (decades * (np.arange(p) % 5 == 3))
    y = Z[:, :5].sum(axis=1) + rng.normal(size=n)
    expected = np.linalg.solve(Z.T @ Z + np.diag(3 / scales**2), y @ Z)
    fit = regcore.ridge(Z * scales, y, 3, intercept=False, standardize=False)
    assert_allclose(fit.coef * scales, expected, rtol=0, atol=1e-10)
    df = np.linalg.solve(Z.T @ Z + np.diag(3 / scales**2), Z.T @ Z).trace()
    net = regcore.elastic_net(Z * scales, y, 3 / n, 0.0, intercept=False, standardize=False)
    assert_allclose([fit.df_model, net.df_model], df)
    assert_allclose(net.coef * scales, expected, rtol=0, atol=1e-9)
