"""regcore against the fastest peer that gives the same outputs: `python -m benchmarks.regression [WORD]`.

Everything runs on one thread and is timed by CPU time. regcore gets the median of five rounds. A peer gets
its best of up to six interleaved rounds, or two if it takes about a second, or one if over 3 s. It counts
only if its outputs agree with ours to the case's tolerance.

A peer that took over twice the best time on independent columns is not run again on correlated ones, which
are no easier. The ratio is the peer's time over ours, and memory is our peak allocation as a share of X. WORD
keeps only the cases whose name holds it.
"""

import gc
import sys
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyfixest
import statsmodels.api as sm
from scipy import sparse
from scipy.special import expit
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

import regcore

Run = Callable[[], Any]
CLOSED_FORM, ITERATIVE = 1e-8, 1e-5


@dataclass
class Case:
    """Ways to compute the same rows of numbers. `calls` repeats a call too short to time alone.

    `ladder` says that each peer is the one before at a tighter tolerance, so the first to agree is fastest.
    """

    name: str
    target: float
    tolerance: float
    ours: Run
    peers: dict[str, Run]
    calls: int = 1
    ladder: bool = False


def columns(rng: np.random.Generator, n: int, p: int, kind: str) -> tuple[Any, Any]:
    """X and a signal of variance about 1. Correlated columns are AR(0.9), of unlike scales and off centre."""
    if kind == "sparse":
        X: Any = sparse.random_array((n, p), density=100 / p, format="csr", rng=rng)
        return X, X @ rng.normal(size=p) / 6
    correlated = kind == "correlated"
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

    def sklearn_ols() -> Any:
        coef = coefficients(linear_model.Ridge(0, solver="cholesky").fit(X, y))
        residuals = y - A @ coef
        return coef, np.sqrt(np.linalg.inv(A.T @ A).diagonal() * (residuals @ residuals) / (n - p - 1))

    def least_squares(name: str, target: float, ours: Any, theirs: Any, vcov: Any) -> Case:
        peers: dict[str, Run] = {
            "statsmodels": lambda: from_statsmodels(sm.OLS(y, A, hasconst=True).fit(**theirs)),
            "statsmodels QR": lambda: from_statsmodels(sm.OLS(y, A, hasconst=True).fit("qr", **theirs)),
        }
        if not small:
            peers["pyfixest"] = lambda: fixest(vcov)
        if not small and vcov == "iid":
            peers["scikit-learn + numpy errors"] = sklearn_ols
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
    """The choice of a penalty: ridge over 50 and, on tall data, the lasso over 100 in five folds."""
    y, alphas = signal + rng.normal(size=len(X)), np.geomspace(1e-2, 1e5, 50)

    def chosen(fit: regcore.PenalisedFit) -> Any:
        return fit.coef, [fit.alpha]

    def peer(model: Any) -> Run:
        return lambda: (coefficients(model.fit(X, y)), [model.alpha_])

    ridge = {"scikit-learn": peer(linear_model.RidgeCV(alphas))}
    ours, tall = partial(regcore.ridge_cv, X, y, alphas, standardize=False), len(X) > X.shape[1]
    yield Case("Ridge CV", 5 if tall else 2, CLOSED_FORM, lambda: chosen(ours()), ridge)
    if not tall:
        return
    lasso = {
        f"scikit-learn, tol {tol:g}": peer(linear_model.LassoCV(tol=tol, max_iter=100_000))
        for tol in (1e-4, 1e-6, 1e-8)
    }
    yield Case(
        "Lasso CV",
        2,
        ITERATIVE,
        lambda: chosen(regcore.lasso_cv(X, y, standardize=False)),
        lasso,
        ladder=True,
    )


def many_columns(rng: np.random.Generator, X: Any, signal: Any) -> Iterator[Case]:
    """One penalised fit. Iterative peers run at several tolerances, of which the fastest to agree counts."""
    y, outcome = 3 * signal + rng.normal(size=len(signal)), rng.logistic(size=len(signal)) < signal

    def case(model: str, alpha: float, y: Any, tolerance: float, peers: dict[str, Any]) -> Case:
        runs: dict[str, Run] = {name: partial(fitted, peer, y) for name, peer in peers.items()}
        ours = partial(getattr(regcore, model), X, y, alpha, standardize=False)
        return Case(f"One {model} fit", 2, tolerance, lambda: [ours().coef], runs)

    def fitted(model: Any, y: Any) -> Any:
        return [coefficients(model.fit(X, y))]

    if sparse.issparse(X):
        ridge = {
            f"scikit-learn, tol {t:g}": linear_model.Ridge(solver="sparse_cg", tol=t)
            for t in (1e-8, 1e-9, 1e-10)
        }
        yield replace(case("ridge", 1, y, CLOSED_FORM, ridge), ladder=True)
        return
    tolerances = (1e-4, 1e-6, 1e-8)
    yield case("ridge", 1, y, CLOSED_FORM, {"scikit-learn": linear_model.Ridge()})
    lasso = {f"scikit-learn, tol {t:g}": linear_model.Lasso(0.1, tol=t, max_iter=10**5) for t in tolerances}
    yield replace(case("lasso", 0.1, y, ITERATIVE, lasso), ladder=True)
    logistic = {
        f"scikit-learn {solver}, tol {t:g}": linear_model.LogisticRegression(
            solver=solver, tol=t, max_iter=500
        )
        for solver in ("newton-cholesky", "newton-cg", "lbfgs")
        for t in tolerances[1:]
    }
    yield case("logistic", 1, outcome, ITERATIVE, logistic)


def timed(run: Run, calls: int) -> tuple[float, Any]:
    gc.collect()
    start = time.process_time()
    results = [run() for _ in range(calls)]
    return (time.process_time() - start) / calls, results[0]


def agrees(ours: Any, theirs: Any, tolerance: float) -> bool:
    pairs = zip(ours, theirs, strict=True)
    return all(np.abs(np.subtract(a, b)).max() <= tolerance * np.abs(a).max() for a, b in pairs)


def first_round(case: Case, kind: str, earlier: dict[str, float]) -> dict[str, float]:
    """The time of each peer that agrees. `earlier` holds, and gains, the peers' times on the same shape."""
    expected, times = case.ours(), dict[str, float]()
    for name in case.peers if case.ladder else sorted(case.peers, key=lambda name: earlier.get(name, 0)):
        if times and (case.ladder or earlier.get(name, 0) > 2 * min(times.values())):
            break
        seconds, result = timed(case.peers[name], case.calls)
        earlier[name] = seconds
        if agrees(expected, result, case.tolerance):
            times[name] = seconds
        else:
            print(
                f"{case.name}, {kind}: {name} differs by over {case.tolerance:g} ({seconds:.3g} s)",
                file=sys.stderr,
            )
    return times


def measure(case: Case, X: Any, kind: str, earlier: dict[str, float]) -> str:
    """One row of the table."""
    times, rounds = first_round(case, kind, earlier), []
    for done in range(1, 6):
        rounds.append(timed(case.ours, case.calls)[0])
        for name, seconds in times.items():
            # A first run also pays for compiling and for fresh memory, so all but the slowest get another.
            close = seconds < 2 * min(times.values()) and seconds * case.calls * done < 1.5
            if close or (done == 1 and seconds < 3):
                times[name] = earlier[name] = min(seconds, timed(case.peers[name], case.calls)[0])
    ours = float(np.median(rounds))
    tracemalloc.start()
    case.ours()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    peer, seconds = min(times.items(), key=lambda item: item[1], default=("none agrees", np.nan))
    size = X.nbytes if isinstance(X, np.ndarray) else X.data.nbytes + X.indices.nbytes
    cells = [
        case.name,
        f"{X.shape[0]:,} × {X.shape[1]:,}, {kind}",
        f"{ours * 1000:,.4g} ms",
        f"{seconds * 1000:,.{0 if seconds > 0.1 else 2}f} ms ({peer})",
        f"{seconds / ours:.1f}×",
        f"{case.target:g}×" + ("" if seconds / ours >= case.target else ", missed"),
        f"{peak / 1e6:.1f} MB, {peak / size:.2f} X",
    ]
    return f"| {' | '.join(cells)} |"


DENSE = ("independent", "correlated")
SHAPES: list[tuple[int, int, tuple[str, ...], Callable[..., Iterator[Case]]]] = [
    (1_000_000, 20, DENSE, partial(with_inference, small=False)),
    (100_000, 100, DENSE, cross_validated),
    (500, 3000, DENSE, cross_validated),
    (2000, 500, DENSE, many_columns),
    (2000, 100_000, ("sparse",), many_columns),
    (1000, 5, DENSE, partial(with_inference, small=True)),
]


def main() -> None:
    gc.freeze()  # so that each collection before a timing is quick
    warnings.simplefilter("ignore", ConvergenceWarning)  # a peer that stops short fails to agree
    word = sys.argv[1].lower() if len(sys.argv) > 1 else ""
    print("| Task | Data | regcore | Fastest peer | Ratio | Target | Peak memory |\n|" + "---|" * 7)
    for n, p, kinds, cases in SHAPES:
        earlier: dict[str, dict[str, float]] = {}
        for kind in kinds:
            rng = np.random.default_rng(n + p)
            X, signal = columns(rng, n, p, kind)
            for case in cases(rng, X, signal):
                if word in f"{case.name} {n}x{p} {kind}".lower():
                    print(measure(case, X, kind, earlier.setdefault(case.name, {})), flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
