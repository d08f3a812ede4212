"""What a team would use instead. Each peer runs per model and target, and pages on rises only."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from river.drift import ADWIN, PageHinkley

from benchmarks.alerts.scoring import Page
from benchmarks.alerts.worlds import DAY, HOUR, MINUTE, START, World

TARGETS = {"latency": "latency_s", "cost": "cost_usd"}
Peer = Callable[[pd.DataFrame], np.ndarray]  # one series -> alarm times


def with_residuals(part: pd.DataFrame, column: str, clean_until: float) -> pd.DataFrame:
    """Least squares (on logs for latency), refitted each minute of the clean days, then frozen.

    Knowing when the faults begin is a gift to the peers: the product has to find that out.
    """
    t, y = part.timestamp.to_numpy() - START, part[column].to_numpy()
    tokens = np.c_[part.input_tokens - part.cached_tokens, part.cached_tokens, part.output_tokens]
    on_logs = column == "latency_s"
    if on_logs:
        logs = np.log1p(tokens)
        X, z = np.c_[np.ones(len(y)), logs, logs**2, logs[:, 0] * logs[:, 2]], np.log(y)
    else:
        X, z = np.c_[np.ones(len(y)), tokens], y
    sane = y < 100 * np.quantile(y, 0.99)  # spares the peer the absurd row
    gram, moment, residual = 1e-6 * np.eye(X.shape[1]), np.zeros(X.shape[1]), np.zeros(len(y))
    for rows in np.split(np.arange(len(y)), np.flatnonzero(np.diff(t // MINUTE)) + 1):
        if rows[0] > 200:
            fitted = X[rows] @ np.linalg.solve(gram, moment)
            residual[rows] = z[rows] - fitted if on_logs else np.log(y[rows] / fitted.clip(1e-9))
        rows = rows[sane[rows] & (t[rows] < clean_until)]
        gram, moment = gram + X[rows].T @ X[rows], moment + X[rows].T @ z[rows]
    return pd.DataFrame({"t": t, "y": y, "residual": residual})[sane]


def per_minute(series: pd.DataFrame, column: str, window: int) -> pd.Series:
    groups = series[column].groupby((series.t // MINUTE).astype(int))
    sums = groups.agg(["sum", "count"]).reindex(range(int(series.t.max() // MINUTE) + 1), fill_value=0)
    sums = sums.rolling(window).sum()
    return sums["sum"] / sums["count"]


def held(breach: pd.Series, minutes: int) -> np.ndarray:
    return (np.flatnonzero(breach.rolling(minutes).sum() == minutes) + 1.0) * MINUTE


def bands(series: pd.DataFrame) -> np.ndarray:
    """The adaptive bands of grafana/promql-anomaly-detection, from their description."""
    x = per_minute(series, "y", 5)
    hour = x.rolling(60, min_periods=1)
    mean, spread = hour.mean(), hour.std(ddof=0)
    smooth = spread.where(spread > mean / 2).rolling(26 * 60, min_periods=1).mean()
    upper = pd.concat([mean + 2 * smooth, 1.5 * mean, (mean + 2 * spread).shift(1_410)], axis=1)
    return held(x > upper.max(axis=1), 5)


def static(series: pd.DataFrame, margin: float) -> np.ndarray:
    x = per_minute(series, "y", 5)
    return held(x > (1 + margin) * x[: DAY // MINUTE].median(), 5)


def residual_rule(series: pd.DataFrame, margin: float, window: int) -> np.ndarray:
    return held(per_minute(series, "residual", window) > margin, 5)


def adwin(series: pd.DataFrame, margin: float) -> np.ndarray:
    detector, alarms = ADWIN(), []
    recent = series.residual.rolling(100).mean()
    for t, residual, level in zip(series.t.tolist(), series.residual.tolist(), recent.tolist(), strict=True):
        detector.update(residual)
        if detector.drift_detected and level > margin:
            alarms.append(t)
    return np.array(alarms)


def page_hinkley(series: pd.DataFrame, delta: float, threshold: float) -> np.ndarray:
    detector, alarms = PageHinkley(delta=delta, threshold=threshold, mode="up"), []
    for t, residual in zip(series.t.tolist(), series.residual.tolist(), strict=True):
        detector.update(residual)
        if detector.drift_detected:
            alarms.append(t)
    return np.array(alarms)


PEERS: dict[str, list[Peer]] = {
    "Grafana bands": [bands],
    "static threshold, tuned": [partial(static, margin=m) for m in (0.2, 0.3, 0.5, 0.75, 1)],
    "regression + river ADWIN, defaults": [partial(adwin, margin=0)],
    "regression + river ADWIN, tuned": [partial(adwin, margin=m) for m in (0.1, 0.15, 0.2, 0.3)],
    "regression + river Page-Hinkley, tuned": [
        partial(page_hinkley, delta=d, threshold=h) for d in (0.1, 0.2, 0.3) for h in (10, 50)
    ],
    "regression + residual threshold, tuned": [
        partial(residual_rule, margin=m, window=w) for m in (0.1, 0.13, 0.16, 0.2, 0.3) for w in (5, 15, 30)
    ],
}


def run_peers(log: pd.DataFrame, world: World) -> Iterator[tuple[str, int, list[Page]]]:
    """Pages of every peer at every setting. The clean days are free; close alarms are one page."""
    series = {
        (model, target): with_residuals(part, column, world.clean_days * DAY)
        for model, part in log.groupby("model")
        for target, column in TARGETS.items()
    }
    for name, settings in PEERS.items():
        for index, peer in enumerate(settings):
            pages = []
            for (model, target), one in series.items():
                alarms = peer(one)
                alarms = alarms[alarms > world.clean_days * DAY]
                fresh = np.diff(alarms, prepend=0) > world.stretch * HOUR / 2
                pages += [Page(model, target, t) for t in alarms[fresh]]
            yield name, index, pages
