"""Request logs with known faults and known harmless changes, for scoring alert quality."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

START = 1_767_225_600  # 2026-01-01T00:00:00Z
MINUTE, HOUR, DAY = 60, 3_600, 86_400
SLOT, EPISODE, FINALE = 150 * MINUTE, 45 * MINUTE, 10 * HOUR
OVERSAMPLE = 5  # harmless changes only select among candidate requests; they never edit one
FLOODER = 2  # the tenant that floods; slow by nature where tenants differ

# name: (target that must page, the term that a right explanation puts first)
FAULTS = {
    "slower_25": ("latency", None),
    "slower_100": ("latency", None),
    "decode_slower": ("latency", "output_tokens"),
    "fixed_overhead": ("latency", "intercept"),
    "one_region": ("latency", "region=eu"),
    "tail": ("latency", None),
    "masked_by_short_outputs": ("latency", None),
    "ramp": ("latency", None),
    "output_price": ("cost", "output_tokens"),
    "cache_discount_lost": ("cost", "cached_tokens"),
}
HARMLESS = [
    "long_outputs",
    "long_prompts",
    "short_outputs",
    "cold_cache",
    "shift_to_slow_model",
    "burst",
    "silence",
    "absurd_row",
    "blip",
    "tenant_flood",
]


@dataclass(frozen=True)
class World:
    name: str
    rate: float  # requests a second, all models together
    noise: float = 0.3  # spread of one request's log latency
    wander: float = 0.03  # spread of the slow noise that all requests share
    wander_minutes: float = 10
    daily: float = 0.03  # amplitude of the daily latency cycle
    curve: float = 0.0  # latency's unmodelled growth with the square of the prompt
    nightly: float = 0.0  # slowdown from a job that runs 02:00 to 02:30 every night
    mixed: bool = False  # a slow and a fast backend, with drifting shares
    tenants: float = 0.0  # spread of each tenant's own latency offset
    skew: float = 0.0  # makes the shared noise spike upwards
    severity: float = 1.0  # enlarges the smaller latency faults, so that they show in a loud world
    real: bool = False  # measured tokens and latencies instead of simulated ones
    clean_days: int = 1  # fault-free days at the start; pages on the last of them count
    stretch: int = 1  # episodes last this many times longer


@dataclass(frozen=True)
class Episode:
    name: str
    model: str
    start: float
    end: float
    target: str | None = None  # None: harmless
    cause: str | None = None


WORLDS = [
    World("quiet", rate=0.3, noise=0.3, wander=0.02),
    World("steady", rate=3, noise=0.35, wander=0.03, curve=0.05),
    World("busy", rate=10, noise=0.25, wander=0.04, wander_minutes=5, daily=0.04),
    World("agents", rate=1.5, real=True),
    World("seasonal", rate=1, daily=0.25, nightly=0.5, clean_days=4),
    World("sparse", rate=0.02, noise=0.25, wander=0.02, clean_days=4, stretch=8),
    World("mixed", rate=1, noise=0.12, wander=0.01, mixed=True, clean_days=2),
    World("curved", rate=1, noise=0.15, wander=0.02, curve=2.0),
    World("tenants", rate=1, noise=0.25, wander=0.02, tenants=0.3, clean_days=2),
    World("stormy", rate=1, wander=0.08, wander_minutes=4, skew=0.3, severity=2.5, clean_days=3),
]


def schedule(world: World, rng: np.random.Generator) -> list[Episode]:
    """Clean days, every episode once in random order, then two long faults."""
    episodes, opening = [], world.clean_days * DAY
    for slot, name in enumerate(rng.permutation([*FAULTS, *HARMLESS])):
        start = opening + slot * SLOT * world.stretch + rng.uniform(0, 15 * MINUTE)
        length = 30 if name == "blip" else EPISODE * world.stretch
        episodes.append(Episode(str(name), "a", start, start + length, *FAULTS.get(name, ())))
    start = opening + len(episodes) * SLOT * world.stretch
    end = start + FINALE * min(world.stretch, 2)
    episodes.append(Episode("long_ramp", "a", start, end, "latency"))
    episodes.append(Episode("lasting", "b", start, end, "latency"))
    return episodes


def simulated(world: World, t: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    n = len(t)
    model = rng.choice(3, n, p=[0.6, 0.3, 0.1])
    prompt = np.clip(rng.lognormal(6.9, 0.9, n), 10, 16_000).round()
    output = np.clip(rng.lognormal(5.0, 0.8, n), 1, 2_000).round()
    cached = (prompt * (rng.random(n) < 0.5) * rng.uniform(0.5, 0.95, n)).round()
    fresh = prompt - cached
    seconds = 0.4 + 2e-4 * fresh * (1 + world.curve * fresh / 2_000) + 0.015 * output
    seconds *= np.array([1.0, 0.5, 2.5])[model]

    keep = np.exp(-10 / (world.wander_minutes * MINUTE))
    path = lfilter([1], [1, -keep], rng.normal(size=(3, int(t[-1] // 10) + 1)))
    if world.skew:
        path = np.exp(world.skew * path / path.std())
    shared = (world.wander * (path - path.mean()) / path.std())[model, (t // 10).astype(int)]
    tenant = rng.zipf(1.2, n) % 500
    offsets = rng.normal(0, world.tenants, 500)
    offsets[FLOODER] = 2 * world.tenants
    shared += offsets[tenant]
    shared += world.daily * np.sin(2 * np.pi * t / DAY)
    shared += np.log1p(world.nightly) * (abs(t % DAY - 2.25 * HOUR) < 15 * MINUTE)
    if world.mixed:
        share = 0.3 + 0.05 * np.sin(2 * np.pi * t / (7 * HOUR) + rng.uniform(0, 6))
        shared += np.log(2) * (rng.random(n) < share)
    stalls = (rng.random(n) < 0.01) * rng.exponential(0.8, n)
    seconds *= np.exp(shared + stalls + world.noise * rng.standard_t(6, n) / np.sqrt(1.5))
    return pd.DataFrame(
        {
            "model": model,
            "tenant": tenant,
            "input_tokens": prompt,
            "cached_tokens": cached,
            "output_tokens": output,
            "latency_s": seconds,
        }
    )


def measured(path: Path, t: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    """Real requests. Forty conversations a model are live at a time, so noise is clustered."""
    log = pd.read_csv(path).query("api_time > 0 and output_tokens > 0")
    model = rng.choice(3, len(t), p=[0.6, 0.3, 0.1])
    rows, tenant = np.empty((2, len(t)), dtype=int)
    for code, name in enumerate(log.model.value_counts().index[:3]):
        talks = [part.index.to_numpy() for _, part in log[log.model == name].groupby("trace")]
        sizes = np.array([len(talk) for talk in talks])
        at = np.flatnonzero(model == code)
        lane = rng.integers(40, size=len(at))
        turn = (t[at] / (30 * MINUTE) + lane / 40).astype(int)
        talk = rng.choice(len(talks), (40, turn.max() + 1), p=sizes / sizes.sum())[lane, turn]
        within = (rng.random(len(at)) * sizes[talk]).astype(int)
        tenant[at] = 40 * turn + lane
        rows[at] = np.concatenate(talks)[np.cumsum(sizes)[talk] - sizes[talk] + within]
    log = log.loc[rows].reset_index(drop=True)
    return pd.DataFrame(
        {
            "model": model,
            "tenant": tenant,
            "input_tokens": log.input_tokens,
            "cached_tokens": np.minimum(log.reusable_prefix_tokens, log.input_tokens),
            "output_tokens": log.output_tokens,
            "latency_s": log.api_time,
        }
    )


def selection(name: str, part: pd.DataFrame) -> np.ndarray | float:
    """How much likelier than usual each candidate request is during an episode."""

    def rank(values: pd.Series) -> np.ndarray:
        return values.rank(pct=True).to_numpy()

    match name:
        case "long_outputs":
            return 5 * rank(part.output_tokens) ** 4
        case "long_prompts":
            return 5 * rank(part.input_tokens) ** 4
        case "short_outputs":
            return 4 * (1 - rank(part.output_tokens)) ** 3
        case "masked_by_short_outputs":
            return 2 * (1 - rank(part.output_tokens))
        case "cold_cache":
            return 5 * rank(part.input_tokens - part.cached_tokens) ** 4
        case "tenant_flood":
            return np.where(part.tenant == FLOODER, 5, 0.5)
        case "shift_to_slow_model":
            return np.where(part.model == "c", 5, 0.5)
    return {"burst": 4.0, "silence": 0.0}.get(name, 1.0)


def inject(log: pd.DataFrame, episode: Episode, severity: float, rng: np.random.Generator) -> None:
    hit = log.timestamp.between(episode.start, episode.end) & (log.model == episode.model)
    part = log[hit]
    latency, cost = part.latency_s.copy(), part.cost_usd.copy()
    progress = (part.timestamp - episode.start) / (episode.end - episode.start)
    match episode.name:
        case "slower_25":
            latency *= 1.25**severity
        case "slower_100":
            latency *= 2
        case "masked_by_short_outputs" | "lasting":
            latency *= 1.4**severity
        case "decode_slower":
            latency += 0.007 * severity**1.5 * part.output_tokens
        case "fixed_overhead":
            latency += 0.35 * severity**1.5 * latency.median()
        case "one_region":
            latency *= np.where(part.region == "eu", 1.8**severity, 1)
        case "tail":
            latency *= np.where(rng.random(len(part)) < 0.06, 8, 1)
        case "ramp" | "long_ramp":
            latency *= (1 + 0.6 * progress) ** severity
        case "blip":
            latency *= 3
        case "absurd_row":
            latency.iloc[0], cost.iloc[0] = 32_000.0, 9_990.0
        case "output_price":
            cost += 0.3 * cost.sum() / part.output_tokens.sum() * part.output_tokens
        case "cache_discount_lost":
            cost += 2.7e-6 * part.cached_tokens
    log.loc[hit, "latency_s"], log.loc[hit, "cost_usd"] = latency, cost


def build(world: World, seed: int, agent_log: Path | None = None) -> tuple[pd.DataFrame, list[Episode]]:
    """The log, with epoch timestamps, and its episodes in seconds since START."""
    rng = np.random.default_rng([seed, *world.name.encode()])
    episodes = schedule(world, rng)
    span = episodes[-1].end
    t = np.sort(rng.uniform(0, span, int(span * world.rate * OVERSAMPLE)))
    log = measured(agent_log, t, rng) if world.real else simulated(world, t, rng)
    log.insert(0, "timestamp", t)
    log["model"] = pd.Categorical.from_codes(log.model, ["a", "b", "c"])

    weight = 1 + 0.4 * np.sin(2 * np.pi * t / DAY)
    for episode in episodes:
        first, last = np.searchsorted(t, [episode.start, episode.end])
        weight[first:last] *= selection(episode.name, log.iloc[first:last])
    log = log[rng.random(len(t)) < weight / OVERSAMPLE].reset_index(drop=True)

    log["region"] = rng.choice(["us", "ap", "eu"], len(log), p=[0.6, 0.25, 0.15])
    log["cost_usd"] = 1e-6 * (3 * log.input_tokens - 2.7 * log.cached_tokens + 15 * log.output_tokens)
    log["cost_usd"] *= np.array([1.0, 0.3, 5.0])[log.model.cat.codes]
    for episode in episodes:
        inject(log, episode, world.severity, rng)
    log["timestamp"] += START
    log["latency_s"] = log.latency_s.clip(lower=0.001)
    log["model"], log["tenant"] = log.model.astype(str), "t" + log.tenant.astype(str)
    return log.round({"timestamp": 3, "latency_s": 3, "cost_usd": 7}), episodes
