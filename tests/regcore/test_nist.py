import re

import numpy as np
import pytest

import regcore

DIGITS = {"Filip": 7, "Wampler4": 7, "Wampler5": 5.5}
SETS = ["Filip", "Longley", "NoInt1", "NoInt2", "Norris", "Pontius", *(f"Wampler{i}" for i in range(1, 6))]


def digits(got, certified):
    errors = np.abs(got - certified) / np.where(certified, np.abs(certified), 1)
    return -np.log10(max(errors.max(), 1e-15))


@pytest.mark.parametrize("name", SETS)
def test_certified_values(shared, name):
    text = (shared / "data" / "nist" / f"{name}.dat").read_text()
    coef, se = np.array(re.findall(r"^\s+B\d+\s+(\S+)\s+(\S+)\s*$", text, re.M), dtype=float).T
    table = np.loadtxt(text.rpartition("Data:")[2].splitlines()[1:])
    y, X = table[:, 0], table[:, 1:]
    intercept = not name.startswith("NoInt")
    if X.shape[1] == 1:
        X = X ** np.arange(1, len(coef) - intercept + 1)
    fit = regcore.ols(X, y, intercept)
    print(f"{name}: {digits(fit.coef, coef):.1f} digits, standard errors {digits(fit.se, se):.1f}")
    assert digits(fit.coef, coef) >= DIGITS.get(name, 9)
    assert digits(fit.se, se) >= (6.5 if name == "Filip" else 9)
    assert fit.r2 == pytest.approx(float(re.search(r"R-Squared\s+(\S+)", text)[1]), abs=1e-9)
