"""Alerts and intervals on real logs, which are given by their paths."""

import numpy as np
import pandas as pd
import pyarrow as pa

from ridgewatch.config import Monitor
from ridgewatch.engine import Engine, predict
from ridgewatch.engine.batch import schema

START, DAY = 1_767_225_600, 86_400
AGENT_FEATURES = ["input_tokens", "reusable_prefix_tokens", "output_tokens"]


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
        states = [data for key, data in engine.drain().state.items() if key.startswith("segment/") and data]
        if len(held) and engine.fits():
            found = (each["latency"] for each in predict("llm", monitor, states[0], batch(held), level))
            inside += [p.low <= y <= p.high for p, y in zip(found, held.api_time, strict=True)]
    return float(np.mean(inside))
