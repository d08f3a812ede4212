"""Simulated requests to four language models, for the demo. The events fit the built-in `llm` monitor."""

import math
import random
from dataclasses import dataclass

Event = dict[str, object]

SLOWDOWN = 1.5  # in the time per output token
LONGER = 1.7  # in the length of answers
REGIONS = ("eu", "us")
TENANTS = 40
TENANT_SPREAD = 0.04  # some customers' requests are a little slower than others'
NOISE = 0.15
FAILURES = 0.004
CACHE_DISCOUNT = 0.9


@dataclass(frozen=True)
class Model:
    name: str
    rate: float  # requests a second
    prompt: float  # the median length, in tokens
    answer: float
    token_seconds: float  # for each output token
    input_price: float  # dollars per million tokens
    output_price: float


CHAT = Model("demo-chat", 0.7, prompt=8_000, answer=120, token_seconds=0.021, input_price=3, output_price=15)
SUMMARY = Model(
    "demo-summary", 0.6, prompt=5_000, answer=160, token_seconds=0.012, input_price=1, output_price=5
)
LABELS = Model(
    "demo-labels", 0.4, prompt=500, answer=25, token_seconds=0.006, input_price=0.2, output_price=0.8
)
PREVIEW = Model(
    "demo-preview", 0.01, prompt=1_800, answer=180, token_seconds=0.03, input_price=5, output_price=25
)


@dataclass(frozen=True)
class Story:
    """When things happen, in epoch seconds."""

    longer_at: float = math.inf  # SUMMARY is asked for longer answers: harmless
    slower_at: float = math.inf  # CHAT becomes slower for the same requests
    mended_at: float = math.inf
    preview_at: float = math.inf  # PREVIEW gets its first traffic


def traffic(story: Story, start: float, end: float, chance: random.Random) -> list[Event]:
    """The requests between two times, in order."""
    arrivals = []
    for model in (CHAT, SUMMARY, LABELS, PREVIEW):
        at = max(start, story.preview_at) if model is PREVIEW else start
        while (at := at + chance.expovariate(model.rate)) < end:
            arrivals.append((at, model))
    arrivals.sort(key=lambda arrival: arrival[0])
    return [request(story, at, model, chance) for at, model in arrivals]


def request(story: Story, at: float, model: Model, chance: random.Random) -> Event:
    longer = LONGER if model is SUMMARY and at >= story.longer_at else 1
    slower = SLOWDOWN if model is CHAT and story.slower_at <= at < story.mended_at else 1
    prompt = math.ceil(model.prompt * chance.lognormvariate(0, 0.6))
    cached = int(prompt * chance.uniform(0.3, 0.9)) if chance.random() < 0.4 else 0
    answer = math.ceil(model.answer * longer * chance.lognormvariate(0, 0.6))
    tenant = chance.randrange(TENANTS)
    event: Event = {
        "timestamp": at,
        "request_id": f"req-{chance.getrandbits(40):010x}",
        "model": model.name,
        "region": chance.choice(REGIONS),
        "tenant": f"tenant-{tenant}",
        "input_tokens": prompt,
        "cached_tokens": cached,
        "output_tokens": answer,
    }
    if chance.random() < FAILURES:
        return event | {"error": True}
    luck = TENANT_SPREAD * math.sin(tenant)
    first_token = (0.25 + 6e-5 * (prompt - cached)) * chance.lognormvariate(luck, NOISE)
    writing = model.token_seconds * slower * answer * chance.lognormvariate(luck, NOISE)
    cost = model.input_price * (prompt - CACHE_DISCOUNT * cached) + model.output_price * answer
    return event | {"ttft_s": first_token, "latency_s": first_token + writing, "cost_usd": cost / 1e6}
