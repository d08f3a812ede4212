import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.stats.anova import anova_lm

import regcore
from regcore import formula


@pytest.fixture
def frame(rng):
    frame = pd.DataFrame({"tokens": rng.uniform(10, 900, 300), "model": rng.choice(list("abc"), 300)})
    frame["latency"] = np.log(frame.tokens) * (1 + (frame.model == "b")) + rng.normal(size=300)
    return frame.assign(tenant=rng.integers(35, size=300), slow=frame.latency > rng.normal(7, 3, 300))


def test_against_statsmodels(frame):
    fit = formula.ols("latency ~ log(tokens) * C(model)", frame)
    peer = smf.ols("latency ~ np.log(tokens) * C(model)", frame).fit()
    names = [name.replace("log", "np.log").replace("intercept", "Intercept") for name in fit.names]
    assert_allclose(fit.coef, peer.params[names], rtol=1e-8)
    assert_allclose(fit.predict(frame[5:8]), peer.predict(frame[5:8]), rtol=1e-8)
    expected = anova_lm(peer).loc["np.log(tokens):C(model)", "PR(>F)"]
    assert fit.f_test("log(tokens):C(model)").p_value == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize(
    "name",
    [name for name in sorted({*formula.__all__} - {"cross_validate", "wls"}) if not name.endswith("path")],
)
def test_every_model(frame, name):
    fit = getattr(formula, name)("slow ~ tokens + model", frame)
    X = np.column_stack([frame.tokens, frame.model == "b", frame.model == "c"])
    assert_allclose(fit.coef, getattr(regcore, name)(X, frame.slow).coef, atol=1e-9)
    assert "model[T.b]" in fit.summary()
    assert all(finding.remedy for finding in fit.diagnose())
    assert len(fit.plot().axes) == (3 if name in ("ols", "huber", "logistic") else 4)


@pytest.mark.parametrize(
    "terms",
    [
        "poly(tokens, 3)",
        "scale(tokens) + model - 1",
        "bs(tokens, df=4)",
        "I(tokens**2) + C(tokens > 99)",
        "np.sqrt(tokens)",
        "1",
        ".",
        "C(model, contr.sum)",
        "half(tokens)",
        "tokens.clip(0, 500)",
    ],
)
def test_new_rows_are_encoded_like_the_fitted_ones(frame, terms):
    fit = formula.ols(f"latency ~ {terms}", frame, context={"half": lambda x: x / 2})
    assert_allclose(fit.predict(frame[3:5]), fit.fitted[3:5])


@pytest.mark.parametrize("term", ["model", "C(model)"])
@pytest.mark.parametrize("dtype", ["str", "object", "category", "string[pyarrow]"])
def test_a_new_category_is_reported(frame, term, dtype):
    fit = formula.ols(f"latency ~ tokens + {term}", frame.astype({"model": dtype}))
    new = pd.DataFrame({"tokens": [100, 100, 100], "model": ["b", "z", None]}).astype({"model": dtype})
    with pytest.warns(regcore.NewCategoryWarning, match="new category 'z'"):
        assert_allclose(fit.predict(new), [fit.coef @ [1, 100, 1, 0], np.nan, np.nan])
    assert fit.extrapolation(new).outside.tolist() == [False, True, True]
    assert fit.predict({"tokens": 100, "model": "a"}) == pytest.approx(fit.coef[:2] @ [1, 100])


def test_missing_values_and_zero_weights(frame):
    frame.index = frame.index[::-1] // 2
    holed = frame.assign(
        tokens=frame.tokens.where(frame.tenant != 0).astype("Float64"), w=1.0 * (frame.model != "a")
    )
    with pytest.raises(ValueError, match=r"tokens in \d+ of 300 rows.*drop"):
        formula.ols("latency ~ tokens", holed)
    options = {"cov": "cluster", "groups": "tenant"}
    fit = formula.ols("latency ~ tokens + model", holed, missing="drop", weights="w", **options)
    keep = (frame.tenant != 0) & (frame.model != "a")
    assert_allclose(fit.se, formula.ols("latency ~ tokens + model", frame[keep], **options).se)
    assert_array_equal(fit.rows, np.flatnonzero(keep))


def test_large_integers_do_not_overflow(rng):
    size = rng.integers(1, 10**7, 50)
    fit = formula.ols("y ~ I(size**3) - 1", {"size": size, "y": size.astype(float) ** 3})
    assert fit.coef[0] == pytest.approx(1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("latency ~ tokns", "did you mean tokens"),
        ("latency ~ log(tokns)", "did you mean tokens"),
        ("latency ~ scale(tokns)", "tokns"),
        ("latency ~ lg(tokens)", "lg"),
        ("latency ~ (tokens", "cannot be read"),
        ("tokens + model", "one response"),
        ("latency + tokens ~ model", "one response"),
        ("model ~ tokens", "must be one column of numbers"),
        ("latency ~ log(tenant)", r"log\(tenant\) is infinite at row"),
    ],
)
def test_bad_formulas(frame, text, message):
    with pytest.raises(ValueError, match=message):
        formula.ols(text, frame)


@pytest.mark.parametrize(
    ("term", "message"),
    [("id", "differs in most rows"), ("C(id)", "has 3,000 categories"), ("size", "text such as 'tbc'")],
)
def test_columns_that_are_not_categories(term, message):
    table = {"y": np.arange(3000), "id": [f"r{i}" for i in range(3000)], "size": ["1", "2", "tbc"] * 1000}
    with pytest.raises(ValueError, match=message):
        formula.ols(f"y ~ {term}", table)
