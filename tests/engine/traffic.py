"""Requests with a known formula, and ways to drive an engine with them."""

import numpy as np
import pyarrow as pa

from ridgewatch.config import Monitor
from ridgewatch.engine import Engine
from ridgewatch.engine.batch import schema
from ridgewatch.errors import Unavailable

START = 1_767_225_600.0
MINUTE, HOUR, DAY = 60, 3_600, 86_400
LATENCY = {"intercept": 0.4, "input_tokens": 2e-4, "output_tokens": 0.015}
PRICES = {"intercept": 0.0, "input_tokens": 3e-6, "output_tokens": 15e-6}


def monitor(**changes):
    return Monitor.model_validate(
        {
            "id": "id",
            "by": ["model"],
            "features": ["input_tokens", "output_tokens"],
            "slices": ["region", "version"],
            "tenant": "tenant",
            "targets": {
                "latency": {"field": "latency", "unit": "s"},
                "cost": {"field": "cost", "unit": "usd"},
            },
            "failure": {"field": "failure"},
        }
        | changes
    )


class Log(dict):
    """Columns by their names in a batch, less the prefix."""

    def __init__(self, hours, rate=0.5, seed=0, models=1, noise=0.25):
        self.rng = rng = np.random.default_rng(seed)
        n = int(hours * HOUR * rate)
        self["time"] = START + np.sort(rng.uniform(0, hours * HOUR, n))
        self["input_tokens"] = rng.lognormal(6.5, 0.6, n).round()
        self["output_tokens"] = rng.lognormal(5, 0.6, n).round()
        self["model"] = np.char.add("m", rng.integers(models, size=n).astype(str))
        self["tenant"] = np.char.add("t", rng.integers(200, size=n).astype(str)).astype(object)
        self["region"] = rng.choice(["us", "eu", "ap"], n, p=[0.6, 0.2, 0.2])
        self["version"] = np.full(n, "v1")
        self["id"] = np.char.add("r", np.arange(n).astype(str))
        self["failure"] = (rng.random(n) < 0.005).astype(float)
        self.luck = np.exp(rng.normal(-(noise**2) / 2, noise, n))
        self.price()

    def formula(self, coefficients):
        return coefficients["intercept"] + sum(coefficients[x] * self[x] for x in list(LATENCY)[1:])

    def price(self):
        self["latency"], self["cost"] = self.formula(LATENCY) * self.luck, self.formula(PRICES)

    def during(self, hour, hours=np.inf):
        return (self["time"] >= START + hour * HOUR) & (self["time"] < START + (hour + hours) * HOUR)

    def table(self, config, rows=slice(None)):
        fields = schema(config)
        names = [name.partition(":")[2].removeprefix("C(").removesuffix(")") or name for name in fields.names]
        columns = (pa.array(self[name][rows], from_pandas=True) for name in names)
        return pa.table([c.cast(f.type) for c, f in zip(columns, fields, strict=True)], schema=fields)


class Run:
    """An engine with the store that a daemon would give it."""

    def __init__(self, config=None):
        self.config, self.state, self.by_id, self.history, self.faults = config or monitor(), {}, {}, [], []
        self.recalled, self.away = [], False
        self.restart()

    def restart(self):
        live = {key: data for key, data in self.state.items() if not key.startswith("archive/")}
        self.engine = Engine("llm", self.config, live, self.recall)

    def recall(self, key):
        if self.away:
            raise Unavailable
        self.recalled.append(key)
        return self.state.get(key)

    def drain(self):
        out = self.engine.drain()
        for key, data in out.state.items():
            self.state.pop(key, None)
            if data is not None:
                self.state[key] = data
        self.by_id |= {incident.id: incident for incident in out.incidents}
        self.history += out.fits
        self.faults += out.faults
        return out

    def replay(self, log, rows=slice(None)):
        self.engine.add(log.table(self.config, rows), None)
        self.engine.finish()
        self.drain()
        assert not self.faults
        return self

    def send(self, log, rows=slice(None), now=None):
        """As a daemon takes them, a minute after the last."""
        now = now or log["time"][rows].max() + 2 * MINUTE
        self.engine.add(log.table(self.config, rows), now)
        self.engine.tick(now)
        self.drain()
        assert not self.faults
        return self

    def apply(self, command, hour):
        self.engine.apply(command, START + hour * HOUR)
        self.drain()

    def incidents(self, kind=None):
        found = [each for each in self.by_id.values() if kind in (None, each.kind)]
        return sorted(found, key=lambda each: (each.fired_at, each.id))

    def fit(self, target="latency", model="m0"):
        return next(
            f for f in self.engine.fits() if f.target == target and f.segment.get("model", model) == model
        )

    def target(self, target="latency"):
        return self.engine.reports()[0].targets[target]


def hours(moment):
    return (moment.timestamp() - START) / HOUR
