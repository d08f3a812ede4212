"""Seeded traffic for the daemon's tests and benchmarks."""

from pathlib import Path

import numpy as np
import pyarrow as pa

CONFIG = {
    "monitors": {
        "llm": {
            "id": "request_id",
            "by": ["model"],
            "features": ["input_tokens", "cached_tokens", "output_tokens"],
            "targets": {
                "latency": {"field": "latency_s", "unit": "s"},
                "cost": {"field": "cost_usd", "unit": "usd"},
            },
        }
    }
}
PRICES = {"input_tokens": 3e-6, "cached_tokens": -2.7e-6, "output_tokens": 15e-6}
TOKEN_SECONDS = 0.02


def table(count, start, end, *, models=1, seed=0, slower=1.0, prompt=1_500, prefix="m", distinct=False):
    """`count` requests, evenly spaced between two times, to models named m0, m1 and so on."""
    rng = np.random.default_rng([seed, int(start)])
    tokens = {"input_tokens": np.ceil(prompt * rng.lognormal(0, 0.5, count))}
    tokens["cached_tokens"] = np.floor(tokens["input_tokens"] * rng.uniform(0, 0.8, count))
    tokens["output_tokens"] = np.ceil(200 * rng.lognormal(0, 0.5, count))
    latency = 0.3 + 1e-4 * tokens["input_tokens"] + TOKEN_SECONDS * tokens["output_tokens"]
    return pa.table(
        {
            "timestamp": np.linspace(start, end, count, endpoint=False).round(6),
            "request_id": pa.array(rng.integers(1e11, 1e12, count)).cast(pa.string()),
            "model": pa.array([f"{prefix}{number}" for number in range(models)]).take(
                rng.choice(models, count, replace=not distinct)
            ),
            **{name: values.astype(int) for name, values in tokens.items()},
            "latency_s": (slower * latency * rng.lognormal(0, 0.15, count)).round(4),
            "cost_usd": sum(price * tokens[name] for name, price in PRICES.items()).round(9),
        }
    )


def events(*args, **options):
    return table(*args, **options).to_pylist()


def chunks(items, size):
    return [items[start : start + size] for start in range(0, len(items), size)]


def coefficients(fits):
    """The `fits` of the API or of replay as one flat map, for comparing."""
    return {
        (*fit["segment"].values(), fit["target"], term): value
        for fit in fits
        for term, value in fit["coefficients"].items()
    }


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def memory(pid, measure="VmHWM"):
    """Megabytes of a process, from Linux: its peak, or with VmRSS its present size."""
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(fields[measure].split()[0]) * 1024 / 1e6
