import io

import numpy as np
import pytest
from scipy.signal import lfilter

import regcore

# Anscombe, "Graphs in Statistical Analysis", 1973.
X = [10, 8, 13, 9, 11, 14, 6, 4, 12, 7, 5]
ANSCOMBE = [
    (X, [8.04, 6.95, 7.58, 8.81, 8.33, 9.96, 7.24, 4.26, 10.84, 4.82, 5.68], []),
    (X, [9.14, 8.14, 8.74, 8.77, 9.26, 8.10, 6.13, 3.10, 9.13, 7.26, 4.74], [("form", ())]),
    (X, [7.46, 6.77, 12.74, 7.11, 7.81, 8.84, 6.08, 5.39, 8.15, 6.42, 5.73], [("outliers", (2,))]),
    (
        [8] * 7 + [19] + [8] * 3,
        [6.58, 5.76, 7.71, 8.84, 8.47, 7.04, 5.25, 12.5, 5.56, 7.91, 6.89],
        [("influence", (7,))],
    ),
]


def kinds(fit):
    return [finding.kind for finding in fit.diagnose()]


@pytest.mark.parametrize(("x", "y", "expected"), ANSCOMBE)
def test_anscombe(x, y, expected):
    fit = regcore.ols(x, y)
    assert fit.coef.round(2).tolist() == [3, 0.5]
    assert [(finding.kind, finding.rows) for finding in fit.diagnose()] == expected
    fit.plot().savefig(io.BytesIO(), format="svg")


def test_each_fault_is_found_alone(rng):
    X, e = rng.uniform(-1, 1, (1000, 3)), rng.normal(size=1000)
    y = X @ [9, 1, 0]
    assert kinds(regcore.ols(X, y + e)) == []
    assert "not linear in x3" in regcore.ols(X, y + e + X[:, 2] ** 2).diagnose()[0].problem
    serial = y + lfilter([1], [1, -0.4], e)
    assert kinds(regcore.ols(X, serial)) == ["dependence"]
    assert kinds(regcore.ols(X, serial, cov="HAC")) == []
    sd = 2 + X[:, 1] * 0.6
    assert kinds(regcore.ols(X, y + e * sd)) == ["spread"]
    assert kinds(regcore.ols(X, y + e * sd, weights=sd**-2)) == []
    assert kinds(regcore.ols(X, y + rng.beta(1, 4, 1000))) == ["normality"]
    assert kinds(regcore.ols(X @ [[1, 1, 0], [0, 0.1, 0], [0, 0, 1]], y + e)) == ["collinearity"]
    assert kinds(regcore.ols(X[:25], (y + e)[:25])) == ["size"]
    assert kinds(regcore.ols(X, y + e, cov="cluster", groups=np.arange(1000) % 25)) == ["clusters"]


def test_gravest_first(rng):
    x = rng.uniform(1, 5, 3000)
    y = x**2 + lfilter([1], [1, -0.5], rng.exponential(size=3000) - 1) * x
    assert kinds(regcore.ols(x, y)) == ["form", "dependence", "spread", "outliers", "normality"]


def test_sound_models_are_seldom_faulted(rng):
    X = rng.normal(size=(200, 100, 2))
    assert np.mean([bool(regcore.ols(x, x[:, 0] + rng.normal(size=100)).diagnose()) for x in X]) < 0.08


def test_a_model_of_categories_has_no_curve(rng):
    flag = rng.random(500) < 0.3
    fit = regcore.ols(flag, 100 + 0.1 * flag + rng.normal(size=500))
    assert "too few distinct" in fit.reset().reason
    assert kinds(fit) == []


def test_logistic(rng):
    X, e = rng.normal(size=(2000, 2)), rng.logistic(size=2000)
    assert kinds(regcore.logistic(X, e < X[:, 0])) == []
    assert kinds(regcore.logistic(X, e < X[:, 0] + X[:, 1] ** 2)) == ["form"]
    assert "size" in kinds(regcore.logistic(X, e < -5.5))


def test_more_features_than_rows(rng):
    diagnosis = regcore.ridge(rng.normal(size=(20, 50)), rng.normal(size=20)).diagnose()
    assert [finding.kind for finding in diagnosis] == ["size"]
    assert "not tested" in str(diagnosis)


def test_a_plot_that_does_not_apply(sample):
    with pytest.raises(ValueError, match="residuals, qq, influence"):
        regcore.ols(sample.X, sample.y).plot("calibration")
