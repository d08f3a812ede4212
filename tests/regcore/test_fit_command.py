import json
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import regcore
from ridgewatch.cli import main


@pytest.fixture
def frame(sample):
    times = pd.date_range("2025-01-01", periods=400, freq="min", tz="UTC")
    frame = pd.DataFrame(sample.X, columns=list("abcd"))
    return frame.assign(
        y=sample.y,
        failed=sample.binary > 0,
        w=sample.w,
        tenant=sample.groups,
        tier=["free", "paid"] * 200,
        time=times,
    )


@pytest.fixture
def run(frame, tmp_path, monkeypatch, capsys):
    """Runs `ridgewatch fit` beside log.csv, and gives its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)
    frame.to_csv("log.csv", index=False)

    def run(*arguments, file="log.csv"):
        monkeypatch.setattr(sys, "argv", ["ridgewatch", "fit", file, *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def column(report, key):
    return [row[key] for row in report["coefficients"]]


def test_clustered_least_squares(run, frame):
    frame.loc[:9, "a"] = np.nan
    frame.to_parquet("log.parquet")
    arguments = ["y ~ tier + a + b", "--groups", "tenant", "--weights", "w", "--test", "a = b", "--json"]
    code, out, err = run(*arguments, file="log.parquet")
    rest = frame[10:]
    peer = smf.wls("y ~ tier + a + b", rest, weights=rest.w).fit(
        cov_type="cluster", cov_kwds={"groups": rest.tenant}, use_t=True
    )
    report = json.loads(out)
    assert code == 0
    assert "left out 10 of 400 rows" in err
    assert_allclose([column(report, "coef"), column(report, "p")], [peer.params, peer.pvalues], rtol=1e-8)
    assert_allclose(report["tests"]["a = b"]["p_value"], peer.f_test("a = b").pvalue, rtol=1e-8)


@pytest.mark.parametrize("model", ["ols", "ridge", "lasso", "elastic-net", "huber", "logistic"])
def test_every_model(run, tmp_path, model):
    arguments = ["failed ~ a + sqrt(abs(b)) + tier", "--model", model, "--predict", "log.csv"]
    code, out, _ = run(*arguments, "--plot", "fit.svg")
    assert code == 0
    assert all(word in out for word in ("tier[T.paid]", "Diagnosis", "row 399"))
    assert "<svg" in (tmp_path / "fit.svg").read_text()
    report = json.loads(run(*arguments, "--json")[1])
    assert ("p" in report["coefficients"][0]) == (model in ("ols", "huber", "logistic"))


def test_predictions_say_which_rows_extrapolate(run, tmp_path):
    (tmp_path / "new.csv").write_text("a,tier\n0,free\n500,free\n0,gold\n")
    _, out, err = run("y ~ a + tier", "--predict", "new.csv", "--json")
    inside, far, unknown = json.loads(out)["predictions"]
    assert inside["row_from"] < inside["mean_from"] < inside["prediction"]
    assert inside["extrapolation"] is unknown["prediction"] is None
    assert "a = 500 is outside" in far["extrapolation"]
    assert err.count("new category 'gold'") == 1


def test_a_time_is_a_number_of_seconds(run, frame):
    slope = np.polyfit(np.arange(400) * 60, frame.y, 1)[0]
    assert column(json.loads(run("y ~ time", "--json")[1]), "coef")[1] == pytest.approx(slope)


def test_advice_names_options(run):
    assert "--cov HC3" in " ".join(run("I(y * exp(a)) ~ a", "--adjust", "bh")[1].split())
    assert (
        "best threshold for new rows is 0.25"
        in run("failed ~ a", "--model", "logistic", "--costs", "1", "3")[1]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["y ~ teir"], "did you mean tier?"),
        (["y ~ a", "--alpha", "1"], "--alpha applies only to --model ridge"),
        (["y ~ a", "--model", "lasso", "--test", "a"], "no valid tests"),
        (["y ~ a", "--level", "95"], "such as 0.95"),
        (["y ~ a", "--costs", "1", "2"], "only to a logistic fit"),
        (["y ~ a", "--weights", "tier"], "weights must hold numbers"),
        (["y ~ a", "--plot", "fit.doc"], "not supported"),
        (["I(a > 0) ~ a", "--model", "logistic"], "such as --alpha 1,"),
    ],
)
def test_errors(run, arguments, message):
    code, _, err = run(*arguments)
    assert code == 1
    assert message in err


def test_headers_in_another_spelling(run, frame):
    frame.rename(columns=str.upper).to_csv("loud.csv", index=False, sep=";")
    arguments = ["y ~ C(tier) + abs(c)", "--weights", "w"]
    assert run(*arguments, file="loud.csv") == run(*arguments)


@pytest.mark.parametrize("spelling", ["%d/%m/%Y %H:%M", "%b %d, %Y %I:%M %p", "%d.%m.%Y %H:%M"])
def test_dates_in_any_spelling_are_times(spelling, run, frame):
    times = pd.date_range("2025-01-01", periods=400, freq="7h")
    frame.assign(time=times.strftime(spelling)).to_csv("dated.csv", index=False)
    out = run("y ~ time", "--json", file="dated.csv")[1]
    slope = np.polyfit(np.arange(400) * 7 * 3600.0, frame.y, 1)[0]
    assert json.loads(out)["coefficients"][1]["coef"] == pytest.approx(slope)


def test_doubtful_dates_are_refused_only_if_used(run, frame):
    frame.assign(
        day=["01/02/2025", "03/02/2025"] * 200, model=["gpt-4o-2024-08-06", "o1-2024-12-17"] * 200
    ).to_csv("dated.csv", index=False)
    code, _, error = run("y ~ day", file="dated.csv")
    assert code
    assert "day or month first" in error
    assert "model[T.o1-2024-12-17]" in run("y ~ model", file="dated.csv")[1]


def test_folds_hold_out_each_value_of_a_column(run, frame):
    out = run("y ~ a + b + c + d", "--model", "lasso", "--folds", "tenant", "--json")[1]
    expected = regcore.lasso_cv(frame[list("abcd")], frame.y, folds=frame.tenant)
    assert json.loads(out)["statistics"]["cv_r2"] == pytest.approx(expected.cv_r2)
    assert "leave --alpha out" in run("y ~ a", "--model", "lasso", "--folds", "tenant", "--alpha", "1")[2]
