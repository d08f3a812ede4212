"""Rows of weight 0 are skipped in a large X without copying the others."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import regcore


@pytest.mark.parametrize("model", ["ols", "huber", "logistic", "ridge_cv", "lasso_cv"])
@pytest.mark.parametrize(("order", "offset"), [("C", 0), ("C", 1e6), ("F", 1e6)])
def test_they_equal_dropped_rows_whatever_they_hold(rng, model, order, offset):
    X, w = np.asarray(rng.normal(offset, size=(9000, 8)), order=order), rng.integers(3, size=9000)
    y = X[:, 0] - offset + rng.logistic(size=9000)
    y, X[w == 0] = y > 0 if model == "logistic" else y, np.nan
    fit, dropped = (getattr(regcore, model)(X[at], y[at], weights=w[at]) for at in (slice(None), w > 0))
    assert_allclose(fit.coef, dropped.coef, rtol=1e-9)
    assert_allclose(fit.fitted, dropped.fitted, atol=1e-9)
    assert [f.kind for f in fit.diagnose()] == [f.kind for f in dropped.diagnose()]
    assert fit.extrapolation(X[w > 0][:5] + 9).reasons == dropped.extrapolation(X[w > 0][:5] + 9).reasons


def test_a_missing_value_is_named_by_its_place_among_all_the_rows(rng):
    X, w = rng.normal(size=(20_000, 8)), np.arange(20_000) % 2
    X[[10, 11], 2] = np.nan
    with pytest.raises(ValueError, match="x3 is NaN at row 11"):
        regcore.ols(X, np.arange(20_000), weights=w)


def test_x_is_not_copied(rng):
    X, y, w = rng.normal(size=(60_000, 40)), rng.normal(size=60_000), rng.integers(20, size=60_000)
    ols = regcore.ols
    tracemalloc.start()
    ols(X, y, weights=w, cov="HC3")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2
