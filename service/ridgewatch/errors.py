"""Failures that are expected, and help with misspelt names."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher


class UserError(Exception):
    """An expected failure: its message names the cause and the mend, and needs no traceback."""


class Unavailable(Exception):
    """The database cannot be reached, or cannot take a write."""


def loose(name: str) -> str:
    """A name without regard to letter case, or to spaces and hyphens written for underscores."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def nearest(name: str, options: Iterable[str], count: int = 3) -> list[str]:
    """The options that most resemble a name, best first."""
    wanted = loose(name)

    def likeness(option: str) -> float:
        found = loose(option[:100])
        contains = min(len(found), len(wanted)) > 2 and (found in wanted or wanted in found)
        return SequenceMatcher(None, wanted, found).ratio() + 0.25 * contains

    ranked = sorted(((likeness(option), option) for option in options), key=lambda pair: -pair[0])
    return [option for score, option in ranked[:count] if score >= max(0.5, ranked[0][0] - 0.2)]


def listed(names: Iterable[str], limit: int = 20) -> str:
    """Names for a message, with control characters escaped."""
    shown = [f"`{repr(name[:100])[1:-1]}`" for name in names]
    return ", ".join(shown[:limit]) + (f" and {len(shown) - limit} more" if len(shown) > limit else "")
