import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import regcore


@pytest.mark.parametrize("seed", range(12))
def test_against_statsmodels(seed):
    rng = np.random.default_rng(seed)
    n = [25, 300, 3000][seed % 3]
    X, w = rng.standard_t([30, 2][seed % 2], (n, 3)) + 10, rng.uniform(0.5, 2, n)
    y = X @ [1, 2, 0] + rng.standard_t(2, n) + 1e3 * (rng.random(n) < 0.1)
    fit, roots = regcore.huber(X, y, weights=w), np.sqrt(w)
    peer = sm.RLM(y * roots, sm.add_constant(X) * roots[:, None]).fit(conv="coefs", tol=1e-12, maxiter=2000)
    assert_allclose(fit.coef, peer.params, rtol=1e-5, atol=1e-7)
    assert_allclose(fit.se, peer.bse, rtol=1e-5)
    assert_allclose(fit.conf_int(), peer.conf_int(), rtol=1e-5, atol=1e-6)
    assert_allclose(fit.robust_weights, peer.weights, rtol=1e-5)
    assert fit.scale == pytest.approx(peer.scale, rel=1e-5)


@pytest.mark.parametrize("outlier", [0, 50, 1e12])
def test_an_exact_line_with_outliers(outlier):
    x = np.arange(60.0)
    fit = regcore.huber(1.7e9 + x, 2 + 0.5 * x + outlier * (x % 10 == 3))
    assert_allclose(fit.predict(1.7e9 + x), 2 + 0.5 * x, rtol=1e-8)
    assert "robust scale" in fit.summary()


@pytest.mark.parametrize("value", [0, 3.5])
def test_constant_response(sample, value):
    assert_allclose(regcore.huber(sample.X, np.full(400, value)).coef, [value, 0, 0, 0, 0])


@pytest.mark.parametrize("seed", range(40))
def test_few_tied_rows_still_solve_the_estimating_equations(seed):
    rng = np.random.default_rng(seed)
    A = np.column_stack([np.ones(14), rng.normal(size=(14, 6))])
    fit = regcore.huber(A[:, 1:], rng.standard_t(2, 14).round())
    if fit.scale > 1e-6:
        assert_allclose((fit.residuals / fit.scale).clip(-1.345, 1.345) @ A, 0, atol=1e-5)
    else:
        assert np.median(np.abs(fit.residuals)) < 1e-5


def test_a_scale_that_never_settles():
    fit = regcore.huber(np.empty((3, 0)), [1, 1, 0])
    assert fit.coef[0] == pytest.approx(1 - 1.345 * fit.scale / 2)
