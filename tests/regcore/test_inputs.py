"""Inputs that could be misread without a word, and names that a newcomer would try."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse

import regcore
from regcore import Moments, formula


@pytest.fixture
def frame(sample, rng):
    table = pd.DataFrame(sample.X, columns=list("abcd"), index=rng.permutation(400) * 3)
    return table.assign(y=sample.y, tier=rng.choice(["u", "v", "w"], 400), tenant=sample.groups)


@pytest.fixture
def X(frame):
    return frame[list("abcd")]


def test_one_row_is_matched_by_name(frame, X):
    row = frame.iloc[7][::-1]
    for fit in (regcore.ols(X, frame.y), formula.ols("y ~ a + b + tier", frame)):
        assert_allclose([fit.predict(row), fit.predict(row.to_dict())], fit.fitted[7])
        assert fit.predict(frame[:0]).shape == (0,)
    with pytest.raises(ValueError, match="lack the columns a"):
        regcore.ols(frame.a, frame.y).predict(frame.b)


def test_a_mapping_of_columns_is_a_table(frame, X):
    fit = regcore.ols(X.to_dict("list"), list(frame.y))
    assert fit.names == ("intercept", *"abcd")
    assert_allclose(fit.coef, sm.OLS(frame.y, sm.add_constant(X)).fit().params)


def test_moments_keep_names_and_take_what_ols_takes(frame, X):
    expected = regcore.ols(X, frame.y)
    parts = [
        Moments.of(X[at : at + 100].convert_dtypes(), frame[["y"]][at : at + 100])
        for at in (0, 100, 200, 300)
    ]
    assert_allclose(sum(parts).decayed(1).ols().predict(X[list("dcba")]), expected.fitted)
    assert_allclose(Moments.of(sparse.csr_array(X.to_numpy()), list(frame.y)).ols().coef, expected.coef)
    with pytest.raises(ValueError, match="cannot add moments of the columns"):
        parts[0] + Moments.of(X[list("dcba")], frame.y)
    with pytest.raises(ValueError, match="NaN"):
        Moments.of(np.ma.masked_greater(X.to_numpy(), 100), frame.y)


@pytest.mark.parametrize(
    "call",
    [
        lambda X, y, other: Moments.of(X, other),
        lambda X, y, other: regcore.lasso_cv(X, y, folds=other > 3),
        lambda X, y, other: regcore.cross_validate(regcore.ols, X, y, folds=other > 3),
        lambda X, y, other: regcore.IncrementalLogistic().update(X, y > 3).update(X, other > 3),
    ],
)
def test_rows_in_another_order_are_refused(call, frame, X):
    with pytest.raises(ValueError, match="different indexes"):
        call(X, frame.y, frame.y.sort_index())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: regcore.ols(t.a, t.y, t.b), "intercept must be True or False"),
        (lambda t: regcore.ols(t.a, t.y).conf_int(0.05), "you may mean 0.95"),
        (lambda t: regcore.ridge(t.a, t.y, [1, 2]), "alpha must be one number"),
        (lambda t: regcore.lasso_cv(t.a, t.y, l1_ratio=[0.5, 1]), "l1_ratio must be one number"),
        (lambda t: regcore.lasso_cv(t.a, t.y, folds=None), "folds must be a whole number"),
        (lambda t: regcore.huber(t.a, t.y).prediction_interval([1]), "conf_band"),
        (lambda t: regcore.cross_validate(regcore.ols, t.a, t.y, groups=t.tenant), "pass them as folds"),
        (lambda t: regcore.cross_validate(formula.ols, "y ~ a", t), "formula.cross_validate"),
        (lambda t: formula.ols(t, "y ~ a"), "the formula comes first"),
        (lambda t: formula.ols("y ~ a + a^2", t), r"write I\(a\*\*2\)"),
        (lambda t: formula.ols("y ~ log(b + 999)**2", t), "is no power"),
        (lambda t: formula.ols("y ~ a + b", t.assign(b=None), missing="drop"), "b in 400 of 400 rows"),
        (lambda t: formula.ols("y ~ a", t).predict({"a": "1"}), "holds text in the new rows"),
        (lambda t: formula.ols("y ~ I(a - a.mean())", t).predict(t[:3]), "depends on the other rows"),
        (lambda t: formula.ols("y ~ b:I(a > a.median())", t).predict(t[:3]), "depends on the other rows"),
        (lambda t: formula.ols("y ~ I(a / np.max(a))", t).predict(t[:3]), "depends on the other rows"),
    ],
)
def test_errors_name_the_cause(call, message, frame):
    with pytest.raises(ValueError, match=message):
        call(frame)


def test_terms_that_remember_the_fit_still_predict(frame):
    terms = "center(a) + poly(b, 2) + bs(c, df=4) + I(d**2):C(tier, contr.sum) + I(a > 0) + (a + b + c)^2"
    with pytest.warns(regcore.RankWarning):
        fit = formula.ols(f"y ~ {terms}", frame)
    assert_allclose(fit.predict(frame[:3]), fit.fitted[:3])


@pytest.mark.parametrize("model", ["ols", "huber", "logistic"])
def test_a_prediction_that_rests_on_an_unknown_coefficient_warns(model, frame):
    frame = frame.assign(y=frame.y > 3, big=frame.a > 0)
    empty = frame.big & (frame.tier == "w")
    with pytest.warns(regcore.RankWarning):
        fit = getattr(formula, model)("y ~ big * tier", frame[~empty])
    with warnings.catch_warnings(action="error"):
        fit.predict(frame[~empty])
    with pytest.warns(regcore.RankWarning, match=rf"determine {empty.sum()} of 400 .* big:tier\[T.w\]"):
        fit.predict(frame)


def test_names_that_a_newcomer_would_try(frame, X, sample):
    theirs = sm.WLS(sample.y, sample.A, sample.w).fit(cov_type="HC1")
    fit = regcore.wls(X, frame.y, sample.w, cov="hc1")
    assert_allclose([fit.t_values, fit.z_values], [theirs.tvalues] * 2)
    assert_allclose(formula.wls("y ~ a + b + c + d", frame, weights=sample.w).coef, theirs.params)
    both = fit.wald_test(["a = 1", "c = d"]).statistic
    assert both == pytest.approx(theirs.wald_test("x1 = 1, x3 = x4", scalar=True).statistic)
    assert_allclose(regcore.adjust_p([0.01, 0.04], "BH"), [0.02, 0.04])
    assert_allclose(regcore.elastic_net_path(X, frame.y, [0.1]).coef[0], regcore.elastic_net(X, frame.y).coef)
    assert formula.ols("y ~ 1", frame).r2 == 0


def test_a_formula_is_cross_validated(frame):
    held_out = formula.cross_validate(regcore.ols, "y ~ a + tier", frame, folds="tenant")
    first = (frame.tenant == 0).to_numpy()
    assert_allclose(
        held_out.predictions[first], formula.ols("y ~ a + tier", frame[~first]).predict(frame[first])
    )


def test_a_rare_first_category_is_no_collinearity(frame, rng):
    frame.loc[frame.index[:3], "tier"] = "rare"
    fit = formula.ols("y ~ a + tier", frame)
    assert fit.vif.max() > 10
    assert "collinearity" not in [finding.kind for finding in fit.diagnose()]
    frame["echo"] = (frame.tier == "u") + rng.normal(0, 0.05, 400)
    fit = formula.ols("y ~ echo + tier", frame)
    (finding,) = [finding for finding in fit.diagnose() if finding.kind == "collinearity"]
    assert f"echo {fit.vif[0]:.0f}" in finding.problem
