"""What a monitor watches: its targets, and one channel of evidence for each question asked."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ridgewatch.config import FAILURE, Monitor
from ridgewatch.engine.state import Array
from ridgewatch.records import Unit

MAX_SLICE_VALUES = 24  # watched at a time, for each slice field of a segment


@dataclass(frozen=True, eq=False)
class Plan:
    """Channels, in order: each target, each amount's tail, extrapolation, spend, then slices × targets.

    Amounts are the targets other than failure, which comes last.
    """

    name: str
    monitor: Monitor

    @cached_property
    def targets(self) -> tuple[str, ...]:
        return self.monitor.target_names

    @cached_property
    def units(self) -> tuple[Unit, ...]:
        amounts = self.monitor.targets
        return tuple("usd" if t.unit == "usd" else "s" for t in amounts.values()) + (
            ("log_odds",) if self.monitor.failure else ()
        )

    @cached_property
    def amounts(self) -> int:
        return len(self.monitor.targets)

    @cached_property
    def failure(self) -> int | None:
        return self.targets.index(FAILURE) if self.monitor.failure else None

    @cached_property
    def cost(self) -> int | None:
        """The target that spend is about."""
        return self.units.index("usd") if "usd" in self.units else None

    @cached_property
    def numbers(self) -> tuple[str, ...]:
        return tuple(term.name for term in self.monitor.terms if term.numeric)

    @cached_property
    def categories(self) -> tuple[str, ...]:
        return tuple(term.name for term in self.monitor.terms if term.categorical)

    def tail(self, target: int) -> int:
        return len(self.targets) + target

    @cached_property
    def extrapolation(self) -> int:
        return len(self.targets) + self.amounts

    @cached_property
    def spend(self) -> int:
        return self.extrapolation + 1

    @cached_property
    def mains(self) -> int:
        """The number of channels before the slices."""
        return self.extrapolation + 1 + (self.cost is not None)

    def slice(self, slot: int, target: int) -> int:
        return self.mains + slot * len(self.targets) + target

    def slot(self, channel: int) -> int:
        """Of a slice's channel."""
        return (channel - self.mains) // len(self.targets)

    def parents(self, channels: int) -> Array:
        """For each channel, the main channel whose noise and cycles it shares."""
        return self._parents[:channels]

    def is_share(self, channels: int) -> Array:
        """Which channels count hits; the others average a logarithm."""
        return self._is_share[:channels]

    @cached_property
    def _parents(self) -> Array:
        slots = MAX_SLICE_VALUES * len(self.monitor.slices)
        return np.concatenate([np.arange(self.mains), np.tile(np.arange(len(self.targets)), slots)])

    @cached_property
    def _is_share(self) -> Array:
        shares: Array = (self._parents >= self.amounts) & (self._parents <= self.extrapolation)
        return shares
