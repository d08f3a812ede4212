"""95% intervals hold the truth in 93% to 97% of seeded simulations, each under the errors it is meant for."""

import numpy as np
import pytest
from scipy.signal import lfilter

import regcore


def classical(rng):
    x = rng.normal(size=15)
    return regcore.ols(x, x + rng.normal(size=15))


def weighted(rng):
    x = rng.uniform(1, 5, 30)
    return regcore.ols(x, x + x * rng.normal(size=30), weights=x**-2)


def uneven(rng):
    x = rng.normal(size=200)
    return regcore.ols(x, x + x * rng.normal(size=200), cov="HC3")


def clustered(rng):
    groups = np.arange(600) // 6
    x, errors = rng.normal(size=(2, 100))[:, groups] + rng.normal(size=(2, 600))
    return regcore.ols(x, x + errors, cov="cluster", groups=groups)


def serial(rng):
    x, errors = lfilter([1], [1, -0.5], rng.normal(size=(2, 2000)))
    return regcore.ols(x, x + errors, cov="HAC")


def heavy_tailed(rng):
    x = rng.normal(size=150)
    return regcore.huber(x, x + rng.standard_t(2, 150))


def binary(rng):
    x = rng.normal(size=300)
    return regcore.logistic(x, rng.logistic(size=300) < x)


@pytest.mark.parametrize("simulate", [classical, weighted, uneven, clustered, serial, heavy_tailed, binary])
def test_slope(rng, simulate):
    low, high = np.array([simulate(rng).conf_int()[1] for _ in range(1500)]).T
    covered = np.mean((low < 1) & (high > 1))
    print(f"{simulate.__name__}: {covered:.1%}")
    assert 0.93 <= covered <= 0.97


def test_new_row(rng):
    low, high = np.vstack([classical(rng).prediction_interval([2]) for _ in range(1500)]).T
    y = 2 + rng.normal(size=1500)
    assert 0.93 <= np.mean((low < y) & (y < high)) <= 0.97
