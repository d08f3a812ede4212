"""Which channels raise which kind of incident, and the smallest change that counts in each."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import log1p

import numpy as np

from ridgewatch.config import Alerts
from ridgewatch.engine.learning.knowledge import Knowledge
from ridgewatch.engine.plan import Plan
from ridgewatch.engine.state import HOUR, Array
from ridgewatch.records import Kind

TAIL_SHARE = 0.15  # times the smallest change: tail requests are so slow that 1.5% matter like 10%
FAILURE_SHARE = 0.1  # times the smallest change: one more request in a hundred fails
OUTSIDE_SHARE = 0.05
PRICE_CHANGE = 0.005
SPEND_CHANGE = 0.4
CAUTION = 1.4  # a warning gains nothing from being early, and a chance improvement would lower the baseline
SETTLED_AFTER = 2 * HOUR  # an improvement or a new price is then the new normal


@dataclass(frozen=True)
class Rule:
    kind: Kind
    target: int | None
    sign: int
    channels: list[int]  # the main one first
    floors: Array  # [channels, 1, 1]
    settles_after: float
    caution: float = 1.0  # multiplies the noise limit
    ceiling: float = np.inf  # a larger change is another rule's

    @cached_property
    def key(self) -> str:
        return f"{self.kind}/{self.target}/{self.sign}"


def of(plan: Plan, alerts: Alerts, known: Knowledge) -> list[Rule]:
    """Those that this knowledge can judge."""
    baselines = zip((each.baseline for each in known.learners), plan.units, strict=True)
    exact = tuple(unit == "usd" and each is not None and each.exact for each, unit in baselines)
    every = _rules(plan, alerts, plan.slot(known.usual.shape[1]), exact)
    return [rule for rule in every if rule.target is None or known.learners[rule.target].model]


def paging(rules: list[Rule]) -> dict[int, Rule]:
    """For each target, the first rule that pages."""
    return {rule.target: rule for rule in reversed(rules) if rule.kind == "drift" and rule.target is not None}


@lru_cache(256)
def _rules(plan: Plan, alerts: Alerts, slots: int, exact: tuple[bool, ...]) -> list[Rule]:
    """`exact` says which targets are costs that follow a formula."""
    least, direction, lasting = alerts.min_change, alerts.direction, alerts.accept_after_hours * HOUR
    found, brief = [], min(SETTLED_AFTER, lasting)

    def floors(*values: float) -> Array:
        return np.array(values)[:, None, None]

    for t in range(len(plan.targets)):
        amount = t < plan.amounts
        floor = log1p(least) if amount else FAILURE_SHARE * least
        parts = [plan.slice(slot, t) for slot in range(slots)]
        for sign, way in (1, "up"), (-1, "down"):
            pages = direction in (way, "both") if amount else sign > 0
            if pages:
                tail = [plan.tail(t)] if amount and sign > 0 else []
                least_each = floors(
                    floor, *(min(TAIL_SHARE * least, 0.5) for _ in tail), *(floor for _ in parts)
                )
                found.append(Rule("drift", t, sign, [t, *tail, *parts], least_each, lasting))
            if exact[t]:
                found.append(
                    Rule(
                        "price", t, sign, [t], floors(PRICE_CHANGE), brief, ceiling=floor if pages else np.inf
                    )
                )
            elif not pages:
                found.append(Rule("improvement", t, sign, [t], floors(floor), brief, CAUTION))
    found.append(
        Rule("extrapolation", None, 1, [plan.extrapolation], floors(OUTSIDE_SHARE), lasting, CAUTION)
    )
    if plan.cost is not None:
        found.append(
            Rule(
                "spend", plan.cost, 1, [plan.spend], floors(log1p(max(SPEND_CHANGE, least))), lasting, CAUTION
            )
        )
    return found
