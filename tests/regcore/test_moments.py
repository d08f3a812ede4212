import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regcore
from regcore import Moments


def test_the_daemons_calls_import_only_numpy():
    code = """
import sys, numpy as np, regcore
X, y = np.arange(12.0).reshape(6, 2) ** 2, np.arange(6.0) % 2
regcore.Moments.of(X, y).solve(1), regcore.logistic_moments(X, y, 1), regcore.ridge_loo(X, y, [1])
print(sorted({"scipy", "pandas", "formulaic", "ridgewatch"} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_every_exported_name_loads():
    assert all(getattr(regcore, name).__doc__ for name in regcore.__all__)


def test_chunks_give_the_fits_of_all_the_rows(sample):
    X, y, w = sample.X, sample.y, sample.w
    m = sum(
        (Moments.of(X[a : a + 37], y[a : a + 37], w[a : a + 37]) for a in range(0, 400, 37)), Moments.empty(4)
    )
    whole = regcore.ols(X, y, weights=w)
    for name in ("coef", "se", "p_values", "r2", "adjusted_r2", "df_resid", "vif", "condition_number"):
        assert_allclose(getattr(m.ols(), name), getattr(whole, name), rtol=1e-8, err_msg=name)
    assert_allclose(m.ridge(40).coef, regcore.ridge(X, y, 40, weights=w).coef)
    assert_allclose(m.ridge(40).se, regcore.ridge(X, y, 40, weights=w).se)
    assert_allclose(m.lasso(0.05).coef, regcore.lasso(X, y, 0.05, weights=w).coef)
    assert_allclose(m.solve(40), m.ridge(40).coef)
    assert "R²" in m.ols().summary()
    with pytest.raises(regcore.InferenceError, match="rows"):
        m.ols().diagnose()


def test_epoch_seconds_one_row_at_a_time():
    m = sum((Moments.of([[1.7e9 + i]], [2 + 0.5 * i]) for i in range(500)), Moments.empty(1))
    assert_allclose([m.ols().coef[1], m.solve(0)[1]], 0.5, rtol=1e-10)


def test_decay_is_a_change_of_weights(sample):
    X, y = sample.X, sample.y
    m = Moments.of(X[:100], y[:100]).decayed(0.25) + Moments.of(X[100:], y[100:])
    assert_allclose(m.solve(), regcore.ols(X, y, weights=[0.25] * 100 + [1] * 300).coef)
    assert m.n == m.weight == 325


@pytest.mark.parametrize("alpha", [0, 25])
def test_inverse(sample, alpha):
    A, w = sample.A, sample.w
    variances = np.cov(A.T, aweights=w, ddof=0).diagonal()
    expected = np.linalg.inv(A.T * w @ A + alpha * np.diag(variances))
    assert_allclose(Moments.of(sample.X, sample.y, w).inverse(alpha), expected, rtol=1e-8)


def test_constant_and_repeated_columns(rng):
    x = rng.normal(size=50)
    m = Moments.of(np.column_stack([x, np.full(50, 0.1), x]), 1 + 2 * x, rng.random(50))
    assert_allclose(m.solve(0), [1, 1, 0, 1], atol=1e-12)
    assert not m.inverse(1)[2].any()
    with pytest.warns(regcore.RankWarning, match="b, c"):
        assert_allclose(m.ols(names="abc").coef, [1, 2, np.nan, np.nan])
    assert_array_equal(Moments.empty(2).solve(1), [0, 0, 0])


@pytest.mark.parametrize(("p", "step"), [(0, 7), (3, 1), (3, 600), (50, 100)])
def test_group_sums(rng, p, step):
    X, y, w = rng.normal(5, size=(p, 600)).T, rng.normal(size=600), rng.random(600)
    w[::5], y[::5] = 0, np.nan
    origin = rng.normal(4, size=p + 1)
    sums = regcore.group_sums(X, y, w, np.arange(0, 600, step), origin)
    got, expected = Moments.from_sums(sums.sum(axis=0), origin), Moments.of(X, y, w)
    assert got.n == expected.n == 480
    assert_allclose(got.mean, expected.mean)
    assert_allclose(got.scatter, expected.scatter, atol=1e-9)
    assert_allclose(sums[-1, 0], w[np.arange(0, 600, step)[-1] :].sum())


@pytest.mark.parametrize("step", [2, 100, 600])
def test_group_sums_of_several_responses(rng, step):
    X, y, w = rng.normal(5, size=(600, 3)), rng.normal(size=(2, 600)), rng.integers(3, size=(2, 600)) / 2
    y[w == 0], origin = np.nan, rng.normal(4, size=(2, 4))
    sums = regcore.group_sums(X, y, w, np.arange(0, 600, step), origin)
    assert sums.shape == (2, 600 // step, 16)
    for k, group in np.ndindex(sums.shape[:2]):
        at = (np.arange(600) // step == group) & (w[k] > 0)
        B = np.column_stack([np.ones(at.sum()), np.column_stack([X, y[k]])[at] - origin[k]])
        assert_allclose(sums[k, group], [*(B.T * w[k, at] @ B)[np.triu_indices(5)], at.sum()], atol=1e-9)


@pytest.mark.parametrize("value", [0.0, 0.3, 1.7e9])
def test_a_constant_column_stays_constant_through_sums(rng, value):
    m = Moments.empty(1)
    for _ in range(20):
        origin = np.array([value + rng.normal(), 0])
        sums = regcore.group_sums(np.full((90, 1), value), rng.normal(size=90), rng.random(90), [0], origin)
        m += Moments.from_sums(sums[0], origin)
    assert m.solve(0)[1] == 0


def test_bytes(sample):
    m = Moments.of(sample.X, sample.y, sample.w)
    back = Moments.from_bytes(m.to_bytes())
    assert (back.n, back.weight) == (m.n, m.weight)
    assert_array_equal(back.scatter, m.scatter)
    assert_array_equal(back.mean, m.mean)
    for damaged in (b"", m.to_bytes()[:-1], b"x" + m.to_bytes()):
        with pytest.raises(ValueError, match="bytes"):
            Moments.from_bytes(damaged)


def test_bad_moments():
    with pytest.raises(ValueError, match="NaN"):
        Moments.of([1, np.nan], [1, 2])
    with pytest.raises(ValueError, match="negative"):
        Moments.of([1, 2], [1, 2], [1, -1])
    with pytest.raises(ValueError, match="1 and 2 features"):
        Moments.empty(1) + Moments.empty(2)
    with pytest.raises(ValueError, match="no rows"):
        Moments.empty(1).ols()
