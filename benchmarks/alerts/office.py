"""A thin, loud log: an internal tool, used in office hours by a few tenants who each have their own luck."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from benchmarks.alerts.product import pages
from benchmarks.alerts.worlds import DAY, HOUR, MINUTE, START

SLOWDOWN = 4 * HOUR
CONFIG = """
monitors:
  llm:
    features: [input_tokens, output_tokens]
    tenant: tenant
    targets:
      latency: {field: latency_s, unit: s}
"""


@dataclass(frozen=True)
class Office:
    name: str
    days: int = 23
    per_minute: float = 0.7  # over the whole day
    tenants: int = 40
    visit: float = 15  # requests in one tenant's run
    noise: float = 0.4
    within: float = 0.33  # shared by one tenant's requests that are close in time
    lasting: float = 0.5  # the part of that variance that the tenant always has
    across: float = 0.085  # shared by everybody's
    across_minutes: float = 45


OFFICES = [
    Office("office"),
    Office("few-tenants", tenants=8, visit=30),
    Office("many-tenants", tenants=400, visit=6, lasting=0.2),
    Office("slow-weather", across_minutes=180, per_minute=0.5),
]


def build(office: Office, seed: int) -> pd.DataFrame:
    """Latency is not yet rounded, so that a slowdown can be put in first."""
    rng, span = np.random.default_rng([seed, *office.name.encode()]), office.days * DAY
    visits = int(span / MINUTE * office.per_minute / office.visit)
    day = rng.choice(office.days, visits, p=(w := np.where(_is_weekend(office.days), 0.3, 1)) / w.sum())
    begins = day * DAY + (7 + 14 * rng.beta(2, 2, visits)) * HOUR
    size = rng.geometric(1 / office.visit, visits)
    visit = np.repeat(np.arange(visits), size)
    n = len(visit)
    t = begins[visit] + pd.Series(rng.exponential(90, n)).groupby(visit).cumsum().to_numpy()
    busy = 1 / np.arange(1, office.tenants + 1)
    tenant = rng.choice(office.tenants, visits, p=busy / busy.sum())[visit]

    keep = np.exp(-1 / office.across_minutes)
    weather = lfilter([(1 - keep**2) ** 0.5], [1, -keep], rng.normal(size=int(t.max() // MINUTE) + 1))
    luck = office.lasting**0.5 * rng.normal(size=office.tenants)[tenant]
    luck += (1 - office.lasting) ** 0.5 * rng.normal(size=visits)[visit]
    noise = office.within * luck + office.across * weather[(t // MINUTE).astype(int)]
    noise += office.noise * rng.standard_t(6, n) / 1.5**0.5
    prompt = (rng.lognormal(8, 0.6, visits)[visit] * rng.lognormal(0, 0.5, n)).round()
    output = rng.lognormal(5.2, 0.9, n).clip(1, 4_000).round()
    return pd.DataFrame(
        {
            "timestamp": (START + t).round(),
            "tenant": np.char.add("t", tenant.astype(str)),
            "input_tokens": prompt,
            "output_tokens": output,
            "latency_s": (1.2 + 1e-4 * prompt + 0.02 * output) * np.exp(noise),
        }
    ).sort_values("timestamp", kind="stable", ignore_index=True)


def slowdowns(office: Office, seed: int) -> list[float]:
    """When twelve slowdowns begin: in the working hours of different weekdays, after four clean days."""
    rng = np.random.default_rng(seed)
    days = rng.choice(
        np.flatnonzero(~_is_weekend(office.days) & (np.arange(office.days) >= 4)), 12, replace=False
    )
    return sorted((START + days * DAY + rng.uniform(9, 15, 12) * HOUR).tolist())


def trial(office: Office, seed: int) -> tuple[float, float, float]:
    """Pages a week on the untouched log, and the shares of +30% and +100% slowdowns caught.

    All twelve go into one log, so each one that is missed is learned and makes the next harder to see.
    """
    log, starts = build(office, seed), slowdowns(office, seed)
    slow = np.any([log.timestamp.between(start, start + SLOWDOWN) for start in starts], axis=0)

    def fired(factor: float) -> list[float]:
        seconds = (log.latency_s * np.where(slow, factor, 1)).round()
        return [START + page["fired_at"] for page in pages(log.assign(latency_s=seconds), CONFIG)]

    def caught(times: list[float]) -> float:
        return float(np.mean([any(0 <= t - start <= SLOWDOWN + MINUTE for t in times) for start in starts]))

    return len(fired(1)) / office.days * 7, caught(fired(1.3)), caught(fired(2))


def _is_weekend(days: int) -> np.ndarray:
    return (np.arange(days) + 3) % 7 >= 5
