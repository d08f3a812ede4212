from types import SimpleNamespace

import numpy as np
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture
def sample(rng):
    """Correlated columns of unlike scales, uneven noise, weights, groups and a binary outcome."""
    n = 400
    Z = rng.normal(size=(n, 4)) @ np.triu(np.full((4, 4), 0.6))
    X = Z * [1, 30, 0.1, 5] + [0, 100, 2, -3]
    signal = Z @ [1.0, -0.7, 0.0, 0.4]
    return SimpleNamespace(
        X=X,
        A=np.column_stack([np.ones(n), X]),
        y=3 + signal + rng.normal(size=n) * (1 + 0.4 * np.abs(Z[:, 0])),
        binary=(rng.logistic(size=n) < signal - 0.5).astype(float),
        w=rng.uniform(0.2, 3, n),
        groups=rng.integers(40, size=n),
    )
