import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

from regcore import proportional


@pytest.fixture
def amounts(rng):
    X = rng.lognormal(size=(300, 2))
    fitted = 1 + X @ [2.0, 0.5]
    return X, fitted * rng.uniform(0.999, 1.001, 300), fitted


@pytest.mark.parametrize("grouped", [False, True])
def test_without_outliers_the_sandwich_is_that_of_weighted_least_squares(amounts, grouped, rng):
    X, y, fitted = amounts
    groups = rng.integers(-20, 20, 300) if grouped else np.arange(300)
    for _ in range(3):
        theirs = sm.WLS(y, sm.add_constant(X), fitted**-2).fit()
        fitted = theirs.fittedvalues
    robust = theirs.get_robustcov_results("cluster", groups=groups + 20, use_correction=False)
    count = len(set(groups))
    expected = robust.bse * (count / (count - 1)) ** 0.5
    moves = proportional.influence(X, y, fitted, 0.001)
    assert_allclose(proportional.sandwich(moves, groups if grouped else None), expected, rtol=1e-6)
    errors = proportional.sandwich(proportional.influence(X, y, fitted, 0.001), groups)
    assert_allclose(errors, expected, rtol=1e-6)


def test_errors_are_nan_where_the_rows_cannot_tell(amounts):
    X, y, fitted = amounts
    moves = proportional.influence(np.column_stack([X, np.full(300, 0.1)]), y, fitted, 0.001)
    assert np.isnan(proportional.sandwich(moves)).tolist() == [False, False, False, True]
    assert np.isnan(proportional.sandwich(moves, np.arange(300) % 2)).all()
    assert np.isnan(proportional.sandwich(proportional.influence(X[:3], y[:3], fitted[:3], 0.001))).all()


def test_only_varying_columns_are_aliased(rng):
    a, b, c = rng.normal(size=(3, 50))
    X = np.column_stack([np.full(50, 0.1), a, np.full(50, 0.7), b, c, a - 2 * b + 5])
    assert proportional.aliased(X).tolist() == [False, True, False, True, False, True]


def test_spread(rng):
    values = rng.normal(size=101)
    before = values.copy()
    assert_allclose(proportional.spread(values), stats.median_abs_deviation(values, scale="normal"), 1e-5)
    assert np.array_equal(values, before)
