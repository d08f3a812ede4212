"""Alerts and intervals on real logs, which are given by their paths."""

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.alerts.product import pages
from benchmarks.alerts.worlds import DAY, MINUTE, START
from ridgewatch.config import Monitor
from ridgewatch.engine import Engine, predict
from ridgewatch.engine.batch import schema
from ridgewatch.engine.keeping import storage
from ridgewatch.records import segment_id

AIDER = """
monitors:
  llm:
    timestamp: time
    by: [model]
    features: [prompt_tokens, completion_tokens]
    targets:
      latency: {field: latency_s, unit: s}
      cost: {field: cost, unit: usd}
"""
RUN = 40  # consecutive requests of one model that a slowdown covers
AGENT_FEATURES = ["input_tokens", "reusable_prefix_tokens", "output_tokens"]


def report_aider(log: pd.DataFrame, seeds: list[int]) -> None:
    """A slowdown covers RUN requests, since the log has only about ten a day. Each seed gives eight logs
    with one slowdown for each model that has 300 timed requests, none before its first 100."""
    untouched = pages(log, AIDER)
    weeks = (log.time.max() - log.time.min()) / (7 * DAY)
    print(f"Untouched: {len(untouched)} pages in {weeks:.0f} weeks, {len(untouched) / weeks:.2f} a week")
    timed = [part for _, part in log[log.latency_s.notna()].groupby("model") if len(part) >= 300]
    rng = np.random.default_rng(seeds)
    trials = [
        [part[at : at + RUN] for part in timed for at in [rng.integers(100, len(part) - RUN)]]
        for _ in range(8 * len(seeds))
    ]

    def paged(found: list[dict], run: pd.DataFrame) -> bool:
        own = (p for p in found if (p["segment"]["model"], p["target"]) == (run.model.iloc[0], "latency"))
        return any(run.time.min() <= START + p["fired_at"] <= run.time.max() + MINUTE for p in own)

    for factor in 1.3, 2:
        caught = []
        for runs in trials:
            slow = log.index.isin(np.concatenate([run.index for run in runs]))
            found = pages(log.assign(latency_s=(log.latency_s * np.where(slow, factor, 1)).round()), AIDER)
            caught += [paged(found, run) for run in runs if not paged(untouched, run)]
        print(
            f"+{factor - 1:.0%}: {sum(caught)} of {len(caught)} caught, where the untouched log has no page"
        )


def coverage(log: pd.DataFrame, seed: int, level: float = 0.9) -> float:
    """The share of held-out conversations' requests inside their intervals.

    The log has no wall clock, so each conversation is given a random start within one day.
    """
    rng = np.random.default_rng(seed)
    log = log[log.api_time > 0]
    talk, names = pd.factorize(log.trace)
    log = log.assign(
        time=START + rng.uniform(0, DAY, len(names))[talk] + log.t.clip(upper=DAY),
        held=(rng.random(len(names)) < 0.3)[talk],
    )
    monitor = Monitor.model_validate(
        {
            "features": AGENT_FEATURES,
            "tenant": "trace",
            "targets": {"latency": {"field": "api_time", "unit": "s"}},
        }
    )

    def batch(rows: pd.DataFrame) -> pa.Table:
        columns = [rows[name].astype(float) for name in ("time", *AGENT_FEATURES, "api_time")]
        return pa.table([*map(pa.array, columns), pa.array(rows.trace, pa.string())], schema=schema(monitor))

    inside = []
    for _, part in log.sort_values("time").groupby("model"):
        engine, held = Engine("llm", monitor), part[part.held]
        engine.add(batch(part[~part.held]), None)
        engine.finish()
        stored = storage.find(engine.drain().state, segment_id({}))
        if len(held) and engine.fits():
            found = (each["latency"] for each in predict("llm", monitor, stored, batch(held), level))
            inside += [p.low <= y <= p.high for p, y in zip(found, held.api_time, strict=True)]
    return float(np.mean(inside))
