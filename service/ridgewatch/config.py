"""The configuration file, validated."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

FAILURE = "failure"  # the name of the target that `failure:` creates


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Target(Section):
    field: str
    unit: Literal["ns", "us", "ms", "s", "usd"]


class Failure(Section):
    field: str
    values: tuple[str, ...] | None = None


class Alerts(Section):
    """What is worth a page."""

    min_change: float = Field(0.1, gt=0, le=100)
    sensitivity: Literal["low", "normal", "high"] = "normal"
    direction: Literal["up", "down", "both"] = "up"
    accept_after_hours: float = Field(24, gt=0)


class Override(Alerts):
    """Settings for the segments whose `by` fields have these values; those not given are inherited."""

    match: dict[str, str]


@dataclass(frozen=True)
class Term:
    """One feature: a number, a category, or a number with its own slope in each category."""

    name: str
    numeric: bool
    categorical: bool


class Monitor(Section):
    timestamp: str = "timestamp"
    id: str | None = None
    by: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    slices: tuple[str, ...] = ()
    tenant: str | None = None
    targets: dict[str, Target] = {}
    failure: Failure | None = None
    alerts: Alerts = Alerts()
    overrides: tuple[Override, ...] = ()
    max_segments: int = Field(2_000, ge=1)

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        def term(name: str) -> Term:
            categories = [bool(re.fullmatch(r"C\(.+\)", factor)) for factor in name.split(":")]
            return Term(name, numeric=not all(categories), categorical=any(categories))

        return tuple(map(term, self.features))

    @cached_property
    def target_names(self) -> tuple[str, ...]:
        return (*self.targets, *([FAILURE] if self.failure else []))

    def alerts_for(self, segment: Mapping[str, str]) -> Alerts:
        """The settings of one segment; a later override wins."""
        alerts = self.alerts
        for override in self.overrides:
            if override.match.items() <= segment.items():
                alerts = alerts.model_copy(update=override.model_dump(exclude_unset=True, exclude={"match"}))
        return alerts


class Config(Section):
    monitors: dict[str, Monitor]
    retention_days: float = Field(90, gt=0)
    idle_days: float = Field(14, gt=0)
