"""Proposes a monitor from a log's column names and values, with the reason for each choice."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ridgewatch.config import PER_SECOND, Monitor, built_in
from ridgewatch.errors import listed
from ridgewatch.ingest.columns import decimals, times, values
from ridgewatch.ingest.columns.values import Floats, Mask
from ridgewatch.ingest.faults import BadInput
from ridgewatch.terms import FORMULA
from ridgewatch.words import amount

# Words in a column's name.
UNITS = {
    "ns": "ns|nanos?|nanoseconds",
    "us": "us|µs|usec|micros?|microseconds",
    "ms": "ms|msecs?|millis|milliseconds",
    "s": "s|secs?|seconds",
}
CLOCK = "timestamp|time|datetime|date|ts|t|at|msec|epoch|created|start|started|when"
TIME_OF_DAY = r"^\d\d?:\d\d"
DURATION = "|".join(
    ("latency|duration|elapsed|took|time|rt|rtt|ttft|ttfb|delay|wait|runtime", *UNITS.values())
)
FIRST_TOKEN = "ttft|ttfb|first (token|byte|chunk)"
PART = (
    "upstream|queue|connect|db|wait|header|overhead|dns|cpu|backend|decode|prefill|input|output|prompt|cache"
)
COST = "cost|usd|price|spend|dollars?|charge|billed"
RATE = "per|rate|tps|speed|throughput"
SIZE = "tokens?|bytes?|size|length|count|n|num|rows|items|spans|chars|images|pages|batch"
IDENTIFIER = "id|uuid|guid|index|idx|seq|port|pid|key|hash|number|unnamed"
STATUS = "status|code|outcome|result"
TENANT = "tenant|customer|conversation|session|account|org|team|user(?! agent)|trace"
SEGMENTS = ("service( name)?$", "route|endpoint|operation|handler|uri|path", "method")
SLICE = "region|zone|az|version|release|cluster|provider|host|datacenter"
FAILURES = {"error", "failure", "failed", "fail", "timeout", "exception"}


@dataclass
class Column:
    name: str
    data: pa.Array
    day: "Column | None" = None  # where the days in `data` came from

    @cached_property
    def words(self) -> str:
        return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.name).lower()))

    def says(self, pattern: str) -> bool:
        return bool(re.search(rf"\b(?:{pattern})\b", self.words))

    @cached_property
    def unit(self) -> str | None:
        return next((unit for unit, words in UNITS.items() if self.says(words)), None)

    @cached_property
    def numbers(self) -> Floats | None:
        """Its values, NaN where there is none, if nearly all are numbers."""
        for part in (self.data.drop_null()[:200], self.data):
            found, missing = values.numbers(part, "point", "usd" if self.says(COST) else self.unit or "s")
            readable = np.isfinite(found)
            if readable.sum() <= 0.9 * (len(found) - (0 if missing is None else missing.sum())):
                return None
        return np.where(readable, found, np.nan)

    @cached_property
    def levels(self) -> list[str]:
        return list(values.text(self.data).drop_null().unique().to_pylist())


@dataclass
class Proposal:
    name: str = "http"
    settings: dict[str, Any] = field(default_factory=dict)  # the monitor's keys
    reasons: dict[str, str] = field(default_factory=dict)  # by key, or by target
    guesses: list[str] = field(default_factory=list)  # what the user should check
    left_out: dict[str, str] = field(default_factory=dict)  # by column


def propose(table: pa.Table) -> Proposal:
    """Raises BadInput if the log has nothing to watch."""
    return _Proposer(table).run()


class _Proposer:
    def __init__(self, table: pa.Table) -> None:
        self.size = len(table)
        self.free = [
            Column(name, table[name].combine_chunks()) for name in table.column_names if len(name) <= 190
        ]
        self.llm = any(column.says("tokens?|model") for column in self.free)
        self.result = Proposal("llm" if self.llm else "http")
        self.targets: dict[str, Floats] = {}
        self.failed: Mask = np.zeros(self.size, bool)

    def take(self, column: Column) -> str:
        self.free = [other for other in self.free if other.name != column.name]
        return column.name

    def choose(self, key: str, value: Any, reason: str) -> None:
        self.result.settings[key], self.result.reasons[key] = value, reason

    def run(self) -> Proposal:
        columns = self.free
        names = [column.name for column in columns]
        self.clock()
        self.durations()
        self.cost()
        self.failure()
        if not self.targets and "failure" not in self.result.settings:
            raise BadInput(
                f"no column looks like a latency, a cost or a failure: {listed(names, 40)}. "
                "Write the monitor by hand, with `targets: {latency: {field: COLUMN, unit: ms}}`"
            )
        self.labels()
        self.features()
        self.decimal(columns)
        return self.result

    def decimal(self, columns: list[Column]) -> None:
        """A column of numbers is still text here if nothing in the log shows what its commas mean."""
        unsure = (c for c in columns if values.is_text(c.data) and c.numbers is not None)
        for column in unsure:
            if values.matches(column.data, values.EITHER % ",").any():
                mark = decimals.mark(c.data for c in columns) or "point"
                self.choose(
                    "decimal", mark, f"CHECK: point reads 1,234 in {column.name} as 1234, comma as 1.234"
                )
                self.result.guesses.append(f"`{column.name}` has numbers such as 1,234: check `decimal`.")
                return

    def joined(self) -> Iterator[Column]:
        """Each column of times of day, put behind each column that could hold their days."""
        for clock in self.free:
            some = values.text(clock.data.drop_null()[:50])
            if len(some) and values.matches(some, TIME_OF_DAY).mean() > 0.8:
                for day in self.free:
                    if day is not clock and (day.says("date|day") or day.numbers is None):
                        yield Column(clock.name, times.joined(day.data, clock.data), day)

    def clock(self) -> None:
        found: list[tuple[int, bool, int, Column, dict[str, str | None]]] = []
        for column in [*self.free, *self.joined()]:
            if column.says(CLOCK) or (column.numbers is None and not pa.types.is_boolean(column.data.type)):
                habits = times.habits(column.data)
                options = {key: value or "day_first" for key, value in habits.items()}
                monitor: Monitor = built_in()["http"].model_copy(update=options)
                seconds = times.seconds(column.data.drop_null()[:300], monitor).values
                dated = (seconds > 946_684_800) & (seconds < time.time() + 86_400)
                if dated.sum() > 0.8 * len(dated):
                    found.append((len(np.unique(seconds)), column.says(CLOCK), -len(found), column, habits))
        if not found:
            self.choose("timestamp", None, "no time column: rows are taken in order, a second apart")
            self.result.guesses.append(
                "There is no time column, so rows are taken in order (`timestamp: null`, or --in-order)."
            )
            return
        *_, column, habits = max(found)
        self.choose("timestamp", self.take(column), "times without an offset are UTC")
        if column.day:
            self.choose("date", self.take(column.day), f"the day of {column.name}")
        if habits.get("date_order", "") is None:
            self.choose("date_order", None, "the dates could be either: write day_first or month_first")
            self.result.guesses.append(
                f"Set `date_order`: `{column.name}` could have the day or the month first."
            )
        else:
            for key, value in habits.items():
                self.choose(key, value, f"from the values of {column.name}")

    def amounts(self, pattern: str) -> list[Column]:
        """The columns so named that could be a target, the likeliest first."""

        def fits(column: Column) -> bool:
            numbers = (
                column.numbers if column.says(pattern) and not column.says(f"{RATE}|limit|timeout") else None
            )
            return numbers is not None and bool(np.nanmax(numbers) > 0) and not _is_epoch(column, numbers)

        whole = "latency|duration|total|elapsed|cost"
        return sorted(
            filter(fits, self.free), key=lambda c: (c.says(PART), not c.says(whole), c.data.null_count)
        )

    def target(self, name: str, column: Column, unit: str, reason: str) -> None:
        assert column.numbers is not None
        self.targets[name] = column.numbers
        self.result.settings.setdefault("targets", {})[name] = {"field": self.take(column), "unit": unit}
        middle = float(np.nanmedian(column.numbers)) / PER_SECOND.get(unit, 1)
        self.result.reasons[name] = (
            f"{reason}; the median is {amount(middle, 'usd' if unit == 'usd' else 's')}"
        )

    def durations(self) -> None:
        found = self.amounts(f"{DURATION}|{FIRST_TOKEN}")
        for name, first in (("latency", False), ("ttft", True)):
            column = next((column for column in found if column.says(FIRST_TOKEN) == first), None)
            if column is None:
                continue
            if pa.types.is_duration(column.data.type):
                self.target(name, column, column.unit or "s", "a duration")
            elif column.unit:
                self.target(name, column, column.unit, "the unit is in the name")
            else:
                self.target(
                    name, column, unit := self.guess_unit(column), "CHECK the unit, guessed from the sizes"
                )
                self.result.guesses.append(
                    f"`{column.name}` is taken to be in {unit}, from the size of its values."
                )

    def guess_unit(self, column: Column) -> str:
        assert column.numbers is not None
        positive = column.numbers[column.numbers > 0]
        middle = np.median(positive)
        if middle < (120 if self.llm else 5 if (positive % 1).any() else 0):
            return "s"
        return next(
            (unit for unit in ("ms", "us") if middle / PER_SECOND[unit] < (120 if self.llm else 20)), "ns"
        )

    def cost(self) -> None:
        if found := self.amounts(COST):
            self.target("cost", found[0], "usd", "taken to be in dollars")

    def failure(self) -> None:
        for column in self.free:
            if not column.says(f"{STATUS}|errors?|failed|failure|success|ok"):
                continue
            levels = {level.lower() for level in column.levels}
            flag = levels <= values.FLAGS.keys()
            if column.says("errors?|failed|failure"):
                meaning = None if flag else ["*"]
            elif flag and levels and column.says("success|ok"):
                meaning = sorted({"false", *(level for level in levels if not values.FLAGS[level])})
            elif levels and all(re.fullmatch(r"[1-5]\d\d|0", level) for level in levels):
                meaning = ["5xx"]
            elif not (meaning := sorted(levels & FAILURES)):
                continue
            self.failed = values.failed(column.data, tuple(meaning) if meaning else None) == 1
            if self.failed.mean() < 0.9:
                failure = {"field": self.take(column), **({"values": meaning} if meaning else {})}
                self.choose("failure", failure, f"{self.failed.mean():.1%} of the rows failed")
                return
            self.failed[:] = False

    def labelled(self, pattern: str, least: float, most: float) -> list[Column]:
        """The columns so named with that many different values, the fullest first."""
        found = (
            c for c in self.free if c.says(pattern) and not c.says(SIZE) and least <= len(c.levels) <= most
        )
        return sorted(found, key=lambda column: (column.data.null_count, len(column.words)))

    def labels(self) -> None:
        most = min(1_000, max(20, self.size / 10))
        groups = [self.labelled("model", 1, most)[:1]] if self.llm else []
        if not any(groups):
            groups = [self.labelled(pattern, 1, most)[:1] for pattern in SEGMENTS]
        by = list({column.name: column for group in groups for column in group}.values())
        counts = ", ".join(f"{len(column.levels):,} of {column.name}" for column in by)
        self.choose(
            "by", [self.take(c) for c in by], f"a fit for each: {counts}" if by else "one fit for all"
        )
        if slices := self.labelled(SLICE, 2, 50)[:3]:
            self.choose(
                "slices", [self.take(column) for column in slices], "watched and blamed, never fitted"
            )
        if tenants := self.labelled(TENANT, 2, self.size / 3):
            self.choose("tenant", self.take(tenants[0]), "requests that share their luck")
        if ids := self.labelled("id|uuid", 0.95 * self.size, self.size):
            self.choose("id", self.take(ids[0]), "names the requests worth investigating")

    def features(self) -> None:
        counted = ~self.failed
        if self.targets:
            counted &= np.any([np.isfinite(y) for y in self.targets.values()], axis=0)
        chosen: dict[str, Floats] = {}
        defaults = {}
        for column in sorted(self.free, key=lambda column: (not column.says(SIZE), column.says("total"))):
            x = None if column.numbers is None else column.numbers[counted]
            if (why := self.objection(column, x, counted, list(chosen.values()))) or x is None:
                self.result.left_out[column.name] = why
                continue
            chosen[column.name] = np.nan_to_num(x)
            if np.isnan(x).any() and column.says("cached?|reasoning|bytes?"):
                defaults[column.name] = 0
        terms = [f"`{name}`" if FORMULA.search(name) or name == "intercept" else name for name in chosen]
        self.choose(
            "features",
            terms,
            "what a request's size explains" if terms else "none found: add sizes if you can",
        )
        if defaults:
            self.choose("defaults", defaults, "missing in some rows")

    def objection(self, column: Column, x: Floats | None, counted: Mask, chosen: list[Floats]) -> str:
        """Why a column is no feature, or "" if it is one."""
        sized = column.says(SIZE)
        if column.says(IDENTIFIER) and not (column.says("number of") or column.says("tokens?|bytes?")):
            return "an identifier"
        if x is None:
            few = 1 < len(column.levels) <= 20
            return "not a number" + "; if it is known before the request runs, try C(...) or `slices`" * few
        if column.says(f"{CLOCK}|{DURATION}|{COST}|{RATE}|{FIRST_TOKEN}") or (
            column.says(STATUS) and not sized
        ):
            return "a time, or an outcome that would leak a target"
        present = np.isfinite(x)
        if not present.any() or (present.mean() < 0.8 and not column.says("cached?|reasoning|bytes?")):
            return "often missing"
        if np.ptp(np.nan_to_num(x) if sized else x[present]) == 0 and (len(x) > 30 or not sized):
            return "constant"
        ties = {name: _association(x, y[counted]) for name, y in self.targets.items()}
        if any(
            tie > (0.9999 if sized else 0.995) for name, tie in ties.items() if not (sized and name == "cost")
        ):
            return "nearly a copy of a target"
        if not sized and ((np.diff(x[present]) >= 0).all() or max(ties.values(), default=1) < 0.15):
            return "not a size, and tells little about the targets"
        design = np.column_stack([np.ones(len(x)), *chosen])
        x = np.nan_to_num(x)
        residual = x - design @ np.linalg.lstsq(design, x, rcond=None)[0]
        if len(x) > 2 * design.shape[1] and np.abs(residual).max() < 1e-7 * np.ptp(x):
            return "follows from the other features"
        return "there are enough features" if len(chosen) == 12 else ""


def _is_epoch(column: Column, numbers: Floats) -> bool:
    low, high = np.nanquantile(numbers, (0.1, 0.9))
    return bool(low > times.EARLIEST and high < 1.5 * low) or column.says("timestamp|epoch|start|end")


def _association(x: Floats, y: Floats) -> float:
    """The size of the rank correlation."""
    both = np.isfinite(x) & np.isfinite(y)
    ranks = [pc.rank(pa.array(z[both]), tiebreaker="min").to_numpy().astype(float) for z in (x, y)]
    return abs(float(np.corrcoef(ranks)[0, 1])) if both.sum() > 9 and all(map(np.ptp, ranks)) else 0.0
