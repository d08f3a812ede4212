"""Situations that blind or fool a residual monitor, each with what on-call must get."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from benchmarks.alerts.product import CONFIG, replay
from benchmarks.alerts.worlds import DAY, HOUR, MINUTE, START

DRILLS: dict[str, Callable[["Bench"], bool]] = {}


def drill(function: Callable[["Bench"], bool]) -> Callable[["Bench"], bool]:
    DRILLS[function.__name__] = function
    return function


class Bench:
    """Healthy traffic for a drill to alter, and the incidents that the product then reports."""

    def __init__(self, seed: int) -> None:
        self.rng, self.incidents = np.random.default_rng(seed), []

    def requests(self, days: float, rate: float = 0.3, models: int = 1) -> pd.DataFrame:
        rng, n = self.rng, int(days * DAY * rate * models)
        t, model = np.sort(rng.uniform(0, days * DAY, n)), rng.integers(models, size=n)
        wander = lfilter([1], [1, -0.9], rng.normal(0, 0.009, (models, int(days * DAY // MINUTE) + 1)))
        return pd.DataFrame(
            {
                "t": t,
                "model": np.char.add("m", model.astype(str)),
                "region": rng.choice(["us", "eu"], n),
                "tenant": np.char.add("t", rng.integers(300, size=n).astype(str)),
                "error": rng.random(n) < 0.005,
                "input_tokens": rng.lognormal(6.5, 0.6, n).round(),
                "cached_tokens": 0.0,
                "output_tokens": rng.lognormal(5, 0.6, n).round(),
                "slow": np.exp(rng.normal(0, 0.25, n) + wander[model, (t // MINUTE).astype(int)]),
                "dear": 1.0,
            }
        )

    def run(self, log: pd.DataFrame, decimals: int = 3) -> None:
        seconds = log.slow * (0.4 + 2e-4 * log.input_tokens + 0.015 * log.output_tokens)
        cost = log.dear * (3e-6 * log.input_tokens + 15e-6 * log.output_tokens)
        log = log.assign(timestamp=log.t + START, latency_s=seconds.round(decimals), cost_usd=cost.round(7))
        config = CONFIG + "    failure: {field: error}\n"
        self.incidents = replay(log.drop(columns=["t", "slow", "dear"]), config)

    def of(self, kind: str, target: str | None = None) -> list[dict]:
        return [i for i in self.incidents if i["kind"] == kind and target in (None, i["target"])]

    def raised(self, kind: str, start: float, within: float = 30 * MINUTE) -> bool:
        return any(0 <= i["fired_at"] - start <= within for i in self.of(kind))

    def paged(self, *starts: float, target: str = "latency", within: float = 30 * MINUTE) -> bool:
        """One page soon after each start, and no other page on this target."""
        fired = sorted(i["fired_at"] for i in self.of("drift", target))
        return len(fired) == len(starts) and all(
            0 <= f - s <= within for f, s in zip(fired, starts, strict=True)
        )


def during(log: pd.DataFrame, start: float, length: float = np.inf) -> pd.Series:
    return log.t.between(start, start + length)


@drill
def calm(b: Bench) -> bool:
    """A healthy week raises nothing at all."""
    b.run(b.requests(7))
    return not b.incidents


@drill
def new_normal(b: Bench) -> bool:
    """+30% that nobody acknowledges pages once, and a doubling three days later pages again."""
    log = b.requests(6)
    log.loc[during(log, 2 * DAY), "slow"] *= 1.3
    log.loc[during(log, 5 * DAY), "slow"] *= 2
    b.run(log)
    return b.paged(2 * DAY, 5 * DAY)


@drill
def worsens(b: Bench) -> bool:
    """An open incident that triples is escalated."""
    log = b.requests(2.3)
    log.loc[during(log, 2 * DAY), "slow"] *= 1.3
    log.loc[during(log, 2 * DAY + 3 * HOUR), "slow"] *= 3
    b.run(log)
    return (
        b.paged(2 * DAY) and 0 <= (b.of("drift")[0].get("escalated_at") or 0) - 2 * DAY - 3 * HOUR <= HOUR / 2
    )


@drill
def bad_start(b: Bench) -> bool:
    """Starting in the middle of an incident neither pages later nor hides the next one."""
    log = b.requests(2)
    log.loc[during(log, 0, 2 * HOUR), "slow"] *= 2
    log.loc[during(log, 30 * HOUR, 2 * HOUR), "slow"] *= 1.3
    b.run(log)
    return b.paged(30 * HOUR)


@drill
def early_fault(b: Bench) -> bool:
    """An hour after a cold start, a tripling is already caught."""
    log = b.requests(0.2)
    log.loc[during(log, HOUR, HOUR), "slow"] *= 3
    b.run(log)
    return b.paged(HOUR)


@drill
def gain_lost(b: Bench) -> bool:
    """A speed-up is noted and becomes normal; losing it two days later pages."""
    log = b.requests(4.5)
    log.loc[during(log, 2 * DAY, 2 * DAY), "slow"] *= 0.6
    b.run(log)
    return b.raised("improvement", 2 * DAY, 3 * HOUR) and b.paged(4 * DAY)


@drill
def slow_creep(b: Bench) -> bool:
    """2% a day is reported within ten days."""
    log = b.requests(14, rate=0.1)
    log["slow"] *= 1.02 ** (log.t / DAY - 3).clip(lower=0)
    b.run(log)
    return b.raised("creep", 3 * DAY, 10 * DAY) and len(b.of("drift")) <= 1


@drill
def fast_failures(b: Bench) -> bool:
    """Requests that fail fast page as failures and do not hide that the rest slowed down."""
    log = b.requests(2.2)
    hit = during(log, 2 * DAY, 2 * HOUR)
    log.loc[hit, "error"] = b.rng.random(hit.sum()) < 0.3
    log.loc[hit, "slow"] *= np.where(log.error[hit], 0.02, 1.5)
    b.run(log)
    return b.paged(2 * DAY) and b.paged(2 * DAY, target="failure")


@drill
def harder_requests(b: Bench) -> bool:
    """Long prompts always time out more often; more of them is no incident."""
    log = b.requests(2.2, rate=1.5)
    log["error"] = b.rng.random(len(log)) < 1 / (1 + np.exp(6 - log.input_tokens / 500))
    long = log.input_tokens > log.input_tokens.quantile(0.8)
    b.run(log[np.where(during(log, 2 * DAY, 2 * HOUR), long, b.rng.random(len(log)) < 0.2)])
    return not b.of("drift")


@drill
def whole_seconds(b: Bench) -> bool:
    """Latency logged in whole seconds, often 0."""
    log = b.requests(2.2)
    log["slow"] *= np.where(during(log, 2 * DAY, 2 * HOUR), 0.3, 0.2)
    b.run(log, decimals=0)
    return b.paged(2 * DAY)


@drill
def free_requests(b: Bench) -> bool:
    """Most requests cost nothing; a rise on the others still pages."""
    log = b.requests(2.2)
    log["dear"] = (b.rng.random(len(log)) < 0.4) * np.where(during(log, 2 * DAY, 2 * HOUR), 1.3, 1)
    b.run(log)
    return b.paged(2 * DAY, target="cost")


@drill
def small_price_change(b: Bench) -> bool:
    """+3% on a noise-free cost is a ticket, not a page."""
    log = b.requests(2.2)
    log.loc[during(log, 2 * DAY), "dear"] = 1.03
    b.run(log)
    return b.raised("price", 2 * DAY) and not b.of("drift")


@drill
def runaway_outputs(b: Bench) -> bool:
    """Much longer answers at the usual price and speed are a spend warning, not a page."""
    log = b.requests(2.2, rate=3)
    long = log.output_tokens > log.output_tokens.quantile(0.9)
    b.run(log[np.where(during(log, 2 * DAY, 3 * HOUR), long, b.rng.random(len(log)) < 0.1)])
    return b.raised("spend", 2 * DAY, HOUR) and not b.of("drift")


@drill
def beyond_range(b: Bench) -> bool:
    """Huge prompts are extrapolation, not drift, though one absurd prompt was seen before."""
    log = b.requests(2.2)
    log.loc[len(log) // 4, "input_tokens"] = 1e7
    hit = during(log, 2 * DAY, 2 * HOUR) & (b.rng.random(len(log)) < 0.4)
    log.loc[hit, "input_tokens"] += 40_000
    log.loc[hit, "slow"] *= 2
    b.run(log)
    return b.raised("extrapolation", 2 * DAY) and not b.of("drift")


@drill
def unseen_combination(b: Bench) -> bool:
    """Every feature is in its range, but they never occurred together like this."""
    log = b.requests(2.2)
    log["output_tokens"] = (log.input_tokens / 4 * b.rng.lognormal(0, 0.05, len(log))).round()
    hit = during(log, 2 * DAY, 2 * HOUR)
    log.loc[hit, "output_tokens"] = b.rng.permutation(log.output_tokens[hit])
    b.run(log)
    return b.raised("extrapolation", 2 * DAY) and not b.of("drift")


@drill
def constant_starts_varying(b: Bench) -> bool:
    """New territory is reported, learned, and then watched."""
    log = b.requests(4.2)
    log["input_tokens"] = np.where(log.t < 2 * DAY, 550, log.input_tokens * 8)
    log.loc[during(log, 4 * DAY, 2 * HOUR), "slow"] *= 1.4
    b.run(log)
    return b.raised("extrapolation", 2 * DAY) and b.paged(4 * DAY)


@drill
def traffic_stops(b: Bench) -> bool:
    """Three silent days are reported, and watching resumes afterwards."""
    log = b.requests(5.5)
    log.loc[during(log, 5.2 * DAY, 2 * HOUR), "slow"] *= 1.4
    b.run(log[~during(log, 2 * DAY, 3 * DAY)])
    return b.raised("silence", 2 * DAY, HOUR) and b.paged(5.2 * DAY)


@drill
def disorder(b: Bench) -> bool:
    """Shuffled rows, one of them dated decades ahead."""
    log = b.requests(2.2)
    log.loc[during(log, 2 * DAY, 2 * HOUR), "slow"] *= 1.4
    log.loc[1_000, "t"] = 25_000 * DAY
    b.run(log.sample(frac=1, random_state=b.rng))
    return b.paged(2 * DAY)


@drill
def hourly_batches(b: Bench) -> bool:
    """A batch job whose requests all carry the time of the hour's end."""
    log = b.requests(3.5)
    log.loc[during(log, 3 * DAY, 4 * HOUR), "slow"] *= 2
    b.run(log.assign(t=np.ceil(log.t / HOUR) * HOUR))
    return b.paged(3 * DAY, within=2.5 * HOUR)


@drill
def fleet(b: Bench) -> bool:
    """200 healthy segments page at most twice in a week, and the one that doubles is caught."""
    log = b.requests(7, rate=0.02, models=200)
    log.loc[during(log, 6 * DAY, 3 * HOUR) & (log.model == "m7"), "slow"] *= 2
    b.run(log)
    right = [
        i for i in b.of("drift") if i["segment"]["model"] == "m7" and 0 <= i["fired_at"] - 6 * DAY <= HOUR
    ]
    return len(right) == 1 and len(b.of("drift")) <= 3
