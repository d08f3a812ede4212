"""The charts of the pages, drawn by leather as inline SVG that takes its colours from the style sheet."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby, pairwise
from statistics import fmean, median
from typing import Any
from xml.etree import ElementTree

import leather
from markupsafe import Markup

from ridgewatch import words
from ridgewatch.records import Incident, Timeline, Unit, moment
from ridgewatch.web.views import signed

WIDTH, HEIGHT = 540, 270
MOST_DOTS = 300  # more only darkens the cloud
MOST_PERIODS = 100
MOST_TICKS = 5
HISTORY_STEP = 600
HOUR, DAY = 3_600, 86_400
TIME_STEPS = (60, 120, 300, 600, 900, 1_800, HOUR, 2 * HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY)
GAP = 10  # a line breaks where its points are this many times further apart than usual

Point = tuple[float, float]

leather.theme.background_color = "none"
leather.theme.margin = 0.03
leather.theme.tick_color = "var(--line)"
leather.theme.zero_color = "var(--faint)"
leather.theme.legend_gap = 0
leather.theme.tick_font_char_width = leather.theme.legend_font_char_width = 8


class Scale:
    """Fits the data exactly, where leather's own scales widen to round numbers, and its ticks lie inside."""

    def __init__(self, low: float, high: float, ticks: Iterable[float], say: Callable[[float], str]) -> None:
        self.low, self.high, self.say = low, high, say
        inside = [tick for tick in ticks if low <= tick <= high] or [low, high]
        stride = math.ceil(len(inside) / (MOST_TICKS + 1))
        self._ticks = inside[inside.index(0) % stride if 0 in inside else 0 :: stride]

    def contains(self, value: float) -> bool:
        return True  # `project` pins the rest to the edge

    def project(self, value: float, start: float, end: float) -> float:
        share = min(max((value - self.low) / (self.high - self.low), 0), 1)
        return round(start + share * (end - start), 1)

    def ticks(self) -> list[float]:
        return self._ticks

    def format_tick(self, value: float, index: int, count: int) -> str:
        return self.say(value)


def linear(values: Sequence[float], say: Callable[[float], str]) -> Scale:
    low, high = min(values), max(values)
    margin = 0.05 * (high - low if high - low > 1e-6 * abs(high) else abs(high) or 1)
    low, high = low - margin if low else 0, high + margin
    return Scale(low, high, map(float, leather.Linear(low, high).ticks()), say)


def clock(times: Sequence[float]) -> Scale:
    """UTC, with ticks on round minutes, hours or days."""
    low, high = min(times), max(max(times), min(times) + 120)
    least = (high - low) / MOST_TICKS
    step = next((step for step in TIME_STEPS if step >= least), DAY * math.ceil(least / DAY))
    ticks = range(math.ceil(low / step) * step, int(high) + 1, step)
    return Scale(low, high, ticks, lambda at: f"{moment(at):{'%H:%M' if at % DAY else '%b %d'}}")


class Shade:
    """A leather shape: the periods between pairs of points, over the whole height."""

    def __init__(self, colour: str) -> None:
        self.colour = colour

    def validate_series(self, series: Any) -> None:
        """Any series will do."""

    def legend_to_svg(self, series: Any, palette: Any) -> Any:
        return leather.Dots(self.colour).legend_to_svg(series, palette)

    def to_svg(self, width: float, height: float, x: Scale, y: Scale, series: Any, palette: Any) -> Any:
        edges = [x.project(at, 0, width) for at in series.values(0)]
        boxes = (
            f"M{a} 0H{max(b, a + 2)}V{height}H{a}Z" for a, b in zip(edges[::2], edges[1::2], strict=True)
        )
        return ElementTree.Element("path", d="".join(boxes), fill=self.colour)


def draw(chart: Any, x: Scale, y: Scale, label: str) -> Markup:
    chart.set_x_scale(x)
    chart.set_y_scale(y)
    box = f"0 0 {WIDTH} {HEIGHT}"
    root = ElementTree.Element("svg", {"class": "chart", "viewBox": box, "role": "img", "aria-label": label})
    root.append(chart.to_svg_group(WIDTH, HEIGHT))
    return Markup(ElementTree.tostring(root, encoding="unicode"))


def add_curve(chart: Any, points: Sequence[Point], name: str, width: float = 1.7) -> None:
    """A line, in the colour of its name, that does not bridge periods without requests."""
    steps = [after[0] - before[0] for before, after in pairwise(points)]
    longest = GAP * median(steps or [0])
    broken: list[tuple[float, float | None]] = []
    for step, point in zip([math.inf, *steps], points, strict=True):
        # The doubled point draws a dot where a line has no second point.
        broken += [(point[0], None), point, point] if step > longest else [point]
    chart.add_line(broken, name=name, stroke_color=f"var(--{name})", width=width)


def over_time(times: Sequence[float], incidents: Iterable[Incident]) -> tuple[Any, Scale]:
    """A chart with the periods of the incidents shaded, and its time scale."""
    chart, x = leather.Chart(), clock(times)
    periods = [
        (i.started_at.timestamp(), i.resolved_at.timestamp() if i.resolved_at else x.high) for i in incidents
    ]
    edges = [(at, 0) for start, end in periods if start <= x.high and end >= x.low for at in (start, end)]
    if edges:
        chart.add_series(leather.Series(edges, name="incident"), Shade("var(--shade)"))
    return chart, x


def pooled(line: Timeline, seconds: float) -> list[tuple[float, float, float]]:
    """The time, and the observed and expected mean per request, in periods of this length."""
    rows = zip(line.at, line.observed, line.expected, line.requests, strict=True)
    periods = (
        zip(*group, strict=True) for _, group in groupby(rows, lambda row: math.ceil(row[0] / seconds))
    )
    return [(at[-1], fmean(observed, n), fmean(expected, n)) for at, observed, expected, n in periods]


def timeline(line: Timeline, unit: Unit, incidents: Iterable[Incident]) -> Markup:
    """The observed mean against the mean that the same requests should have had."""
    most = MOST_PERIODS // 3 if unit == "log_odds" else MOST_PERIODS  # failures are rare
    periods = pooled(line, 60 * max(math.ceil((line.at[-1] - line.at[0]) / 60 / most), 1))
    at, observed, expected = zip(*periods, strict=True)
    chart, x = over_time(at, incidents)
    add_curve(
        chart, list(zip(at, expected, strict=True)), "expected", width=6
    )  # still seen beneath the other
    add_curve(chart, list(zip(at, observed, strict=True)), "observed")
    y = linear([0, *observed, *expected], partial(words.amount, unit=unit))
    return draw(chart, x, y, "Observed and expected, over time")


def drift(history: Sequence[Point], line: Timeline, incidents: Iterable[Incident]) -> Markup:
    """The distance from expected. The scale spans at least ±10%, so that calm looks calm."""
    # The history ends where rows are still held back from learning, which is where an open incident lies.
    latest = (period for period in pooled(line, HISTORY_STEP) if not history or period[0] > history[-1][0])
    history = [
        *history,
        *((at, observed / expected - 1) for at, observed, expected in latest if expected > 0),
    ]
    if not history:
        return Markup()
    chart, x = over_time([at for at, _ in history], incidents)
    add_curve(chart, history, "drift")
    return draw(chart, x, linear([-0.1, 0.1, *(value for _, value in history)], signed), "Drift over time")


def residuals(against: Sequence[float], logs: Sequence[float], unit: Unit | None = None) -> Markup:
    """Observed / expected of single requests, on a logarithmic scale that a few wild ones cannot flatten."""
    stride = math.ceil(len(logs) / MOST_DOTS)
    points = list(zip(against[::stride], logs[::stride], strict=True))
    reach = max(1.5 * sorted(map(abs, logs))[int(0.98 * (len(logs) - 1))], math.log(1.12))
    factor = max(f for f in (1.05, 1.1, 1.25, 1.5, 2, 4, 10) if f == 1.05 or f <= math.exp(reach / 2))
    ticks = [power * math.log(factor) for power in range(-2, 3)]
    y = Scale(-reach, reach, ticks, lambda log: f"×{words.number(round(math.exp(log), 2))}")
    chart = leather.Chart()
    chart.add_dots(points, fill_color="var(--observed)", radius=2.5)
    x = linear([value for value, _ in points], partial(words.amount, unit=unit) if unit else words.number)
    return draw(chart, x, y, "Observed over expected, for single requests")
