"""Numbers as people read them."""

import re
from math import floor, log10

from ridgewatch.records import Unit

INTERCEPT = "intercept"
COUNTED = ("tokens", "bytes", "rows", "items", "spans")


def number(value: float) -> str:
    """Three significant digits, and no exponent in everyday sizes."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value:.3g}"


def percent(ratio: float) -> str:
    return f"{ratio:,.0%}" if abs(ratio) >= 0.0995 else f"{100 * ratio:.2g}%"


def duration(seconds: float) -> str:
    for size, name, least in ((86_400, "days", 2), (3_600, "h", 1.5), (60, "min", 1.5)):
        if abs(seconds) >= least * size:
            return f"{round(seconds / size, 1 if size > 60 else None):,g} {name}"
    return f"{number(seconds)} s"


def amount(value: float, unit: Unit) -> str:
    """A latency or cost; for failures, a share."""
    if unit == "log_odds":
        return percent(value)
    if unit == "usd":
        size = abs(value)
        places = 0 if size >= 1_000 or size < 1e-9 else 2 if size >= 0.1 else 1 - floor(log10(size))
        return f"{'-' if round(value, places) < 0 else ''}${size:,.{places}f}"
    for size, name in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")):
        if abs(value) >= size:
            return f"{number(value / size)} {name}"
    return f"{number(value * 1e9)} ns" if value else "0 s"


def rate(value: float, unit: Unit, term: str) -> str:
    """A coefficient, such as "21 ms per output token" or "$3.00 per million input tokens"."""
    return " ".join(rate_parts(value, unit, term))


def rate_parts(value: float, unit: Unit, term: str) -> tuple[str, str]:
    """A coefficient's amount, and what it is per."""
    parts = [part for part in term.split("_") if part not in ("n", "num")]
    counted = [part for part in parts if part in COUNTED] if term.isidentifier() else []
    things = " ".join(sorted(parts, key=lambda part: part in counted)) if counted else f"units of {term}"
    flag = re.fullmatch(r"C\([^:]*\]", term)
    if unit == "usd" and term != INTERCEPT and not flag:
        return amount(round(value * 1e6, 3), unit), f"per million {things}"
    size = (
        f"{number(value)} log-odds"
        if unit == "log_odds"
        else amount(round(value, 6) if unit == "usd" else value, unit)
    )
    if term == INTERCEPT or flag:
        return size, f"for {term}" if flag else "per request"
    return size, f"per {things[:-1]}" if counted else f"per unit of {term}"
