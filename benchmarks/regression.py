"""regcore against the fastest peer that gives the same outputs: `python -m benchmarks.regression [WORD]`.

Everything runs on one thread and is timed by CPU time, the best of several interleaved rounds. A peer counts
only if its outputs agree with ours to the case's tolerance. The ratio is the peer's time over ours, and
memory is our peak allocation as a share of X. WORD keeps only the cases whose name holds it.
"""

import gc
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyfixest
import statsmodels.api as sm
from scipy.special import expit
from sklearn import linear_model
from threadpoolctl import threadpool_limits

import regcore

Run = Callable[[], Any]
CLOSED_FORM, ITERATIVE = 1e-8, 1e-5


@dataclass
class Case:
    """Ways to compute the same rows of numbers. `calls` repeats a call too short to time alone."""

    name: str
    target: float
    tolerance: float
    ours: Run
    peers: dict[str, Run]
    calls: int = 1


def columns(rng: np.random.Generator, n: int, p: int, correlated: bool) -> tuple[Any, Any]:
    """X and a signal of variance about 1. Correlated columns are AR(0.9), of unlike scales and off centre."""
    Z = rng.normal(size=(n, p))
    if correlated:
        Z = Z @ np.linalg.cholesky(0.9 ** np.abs(np.subtract.outer(range(p), range(p)))).T
    signal = Z @ (rng.normal(size=p) * (np.arange(p) % 3 == 0))
    return Z * rng.uniform(0.5, 2, p) + rng.uniform(0, 10, p) if correlated else Z, signal / signal.std()


def with_errors(fit: regcore.Fit) -> Any:
    return fit.coef, fit.se


def from_statsmodels(fit: Any) -> Any:
    return fit.params, fit.bse


def coefficients(model: Any) -> Any:
    return np.append(model.intercept_, model.coef_)


def with_inference(rng: np.random.Generator, X: Any, signal: Any, small: bool) -> Iterator[Case]:
    """The models that give standard errors. Peers get their column of ones and their frame for free."""
    n, p = X.shape
    y, outcome = signal + rng.standard_t(5, n), (rng.logistic(size=n) < signal - 1).astype(float)
    A, groups = sm.add_constant(X), rng.integers(int(n**0.5), size=n)
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y, group=groups)
    formula, calls = "y ~ " + " + ".join(frame.columns[:p]), 20 if small else 1

    def fixest(vcov: Any) -> Any:
        correction = pyfixest.ssc(k_adj=vcov != "HC3", G_adj=vcov != "HC3")
        fit = pyfixest.feols(formula, frame, vcov=vcov, ssc=correction, copy_data=False, store_data=False)
        return fit.coef(), fit.se()

    def least_squares(name: str, target: float, ours: Any, theirs: Any, vcov: Any) -> Case:
        peers: dict[str, Run] = {
            "statsmodels": lambda: from_statsmodels(sm.OLS(y, A, hasconst=True).fit(**theirs)),
            "statsmodels QR": lambda: from_statsmodels(sm.OLS(y, A, hasconst=True).fit("qr", **theirs)),
        }
        if not small:
            peers["pyfixest"] = lambda: fixest(vcov)
        return Case(
            name,
            1 if small else target,
            CLOSED_FORM,
            lambda: with_errors(regcore.ols(X, y, **ours)),
            peers,
            calls,
        )

    def sklearn_logistic(solver: str) -> Any:
        coef = coefficients(
            linear_model.LogisticRegression(C=np.inf, solver=solver, tol=1e-8, max_iter=1000).fit(X, outcome)
        )
        probability = expit(A @ coef)
        weighted = A * np.sqrt(probability * (1 - probability))[:, None]
        return coef, np.sqrt(np.linalg.inv(weighted.T @ weighted).diagonal())

    yield least_squares("OLS with errors", 4, {}, {}, "iid")
    yield least_squares("OLS, HC3", 3, {"cov": "HC3"}, {"cov_type": "HC3"}, "HC3")
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": groups}}
    yield least_squares(
        "OLS, clustered", 3, {"cov": "cluster", "groups": groups}, clustered, {"CRV1": "group"}
    )
    logistic: dict[str, Run] = {
        "statsmodels": lambda: from_statsmodels(
            sm.Logit(outcome, A, check_rank=False, hasconst=True).fit(disp=0)
        ),
        "scikit-learn Newton + numpy errors": lambda: sklearn_logistic("newton-cholesky"),
    }
    if np.abs(X.mean(axis=0)).max() < 1:  # Off centre, L-BFGS needs hundreds of passes.
        logistic["scikit-learn L-BFGS + numpy errors"] = lambda: sklearn_logistic("lbfgs")
    target = 1 if small else 2
    yield Case(
        "Logistic with errors",
        target,
        ITERATIVE,
        lambda: with_errors(regcore.logistic(X, outcome)),
        logistic,
        calls,
    )
    # scikit-learn's HuberRegressor estimates its scale differently, so it gives other coefficients.
    robust: dict[str, Run] = {
        "statsmodels": lambda: from_statsmodels(sm.RLM(y, A).fit(conv="coefs", tol=1e-6))
    }
    yield Case(
        "Huber with errors", target, ITERATIVE, lambda: with_errors(regcore.huber(X, y)), robust, calls
    )


def cross_validated(rng: np.random.Generator, X: Any, signal: Any) -> Iterator[Case]:
    """The choice of a penalty: ridge over 50, and the lasso over 100 in five folds."""
    y, alphas = signal + rng.normal(size=len(X)), np.geomspace(1e-2, 1e5, 50)

    def chosen(fit: regcore.PenalisedFit) -> Any:
        return fit.coef, [fit.alpha]

    def peer(model: Any) -> Run:
        return lambda: (coefficients(model.fit(X, y)), [model.alpha_])

    ridge = {"scikit-learn": peer(linear_model.RidgeCV(alphas))}
    yield Case(
        "Ridge CV", 5, CLOSED_FORM, lambda: chosen(regcore.ridge_cv(X, y, alphas, standardize=False)), ridge
    )
    lasso = {
        f"scikit-learn, tol {tol:g}": peer(linear_model.LassoCV(tol=tol, max_iter=100_000))
        for tol in (1e-4, 1e-6, 1e-8)
    }
    yield Case("Lasso CV", 2, ITERATIVE, lambda: chosen(regcore.lasso_cv(X, y, standardize=False)), lasso)


def timed(run: Run, calls: int) -> tuple[float, Any]:
    gc.collect()
    start = time.process_time()
    results = [run() for _ in range(calls)]
    return (time.process_time() - start) / calls, results[0]


def agrees(ours: Any, theirs: Any, tolerance: float) -> bool:
    pairs = zip(ours, theirs, strict=True)
    return all(np.abs(np.subtract(a, b)).max() <= tolerance * np.abs(a).max() for a, b in pairs)


def measure(case: Case, X: Any, kind: str) -> str:
    """One row of the table."""
    expected, best, times = case.ours(), np.inf, {}
    for name, run in case.peers.items():
        seconds, result = timed(run, case.calls)
        if agrees(expected, result, case.tolerance):
            times[name] = seconds
        else:
            print(
                f"{case.name}, {kind}: {name} differs by over {case.tolerance:g} ({seconds:.3g} s)",
                file=sys.stderr,
            )
    for _ in range(5):
        best = min(best, timed(case.ours, case.calls)[0])
        for name, seconds in times.items():
            if seconds < min(3, 1.5 * min(times.values())):
                times[name] = min(seconds, timed(case.peers[name], case.calls)[0])
    tracemalloc.start()
    case.ours()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    peer, seconds = min(times.items(), key=lambda item: item[1], default=("none agrees", np.nan))
    cells = [
        case.name,
        f"{len(X):,} × {X.shape[1]}, {kind}",
        f"{best * 1000:,.4g} ms",
        f"{seconds * 1000:,.{0 if seconds > 0.1 else 2}f} ms ({peer})",
        f"{seconds / best:.1f}×",
        f"{case.target:g}×" + ("" if seconds / best >= case.target else ", missed"),
        f"{peak / 1e6:.1f} MB, {peak / X.nbytes:.2f} X",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    word = sys.argv[1].lower() if len(sys.argv) > 1 else ""
    print("| Task | Data | regcore | Fastest peer | Ratio | Target | Peak memory |\n|" + "---|" * 7)
    for n, p in ((1_000_000, 20), (100_000, 100), (1000, 5)):
        for kind in ("independent", "correlated"):
            rng = np.random.default_rng(n + p)
            X, signal = columns(rng, n, p, kind == "correlated")
            cases = cross_validated(rng, X, signal) if p == 100 else with_inference(rng, X, signal, n == 1000)
            for case in cases:
                if word in f"{case.name} {n}x{p} {kind}".lower():
                    print(measure(case, X, kind), flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
