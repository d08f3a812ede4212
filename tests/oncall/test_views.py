"""Ranking, wording and charts, on records made by hand."""

import math
import re
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ridgewatch.cli import status
from ridgewatch.records import SEVERITY, Fit, Incident, SegmentReport, TargetReport, Timeline, moment
from ridgewatch.store.status import Status
from ridgewatch.web import charts, views
from ridgewatch.web.pages_render import IncidentView, interval
from ridgewatch.web.pages_report import write_report

T0 = 1_800_000_000


def report(name, state="watching", drift=None, threshold=None):
    target = TargetReport(unit="s", state=state, drift=drift, threshold=threshold)
    times = {"first_at": moment(T0), "newest_at": moment(T0)}
    return SegmentReport(
        monitor="m", segment={"by": name}, state=state, events=1, targets={"t": target}, **times
    )


def incident(name, kind, **more):
    times = {"started_at": moment(T0), "fired_at": moment(T0 + 60)}
    return Incident(
        id=kind,
        kind=kind,
        severity=SEVERITY[kind],
        monitor="m",
        target="t",
        segment={"by": name},
        **times,
        **more,
    )


def test_segments_are_ranked_by_incident_and_then_by_nearness_to_a_page():
    reports = [
        report("new", "learning"),
        report("mended", drift=-0.05, threshold=0.1),
        report("loud", drift=0.2, threshold=1.0),
        report("near", drift=0.09, threshold=0.1),
        report("warned"),
        report("paged"),
    ]
    incidents = [
        incident("warned", "creep"),
        incident("paged", "drift"),
        incident("mended", "drift", resolved_at=moment(T0 + 99)),
    ]
    ranked = [row.label for row in views.rank(reports, incidents)]
    assert ranked == ["paged", "warned", "near", "loud", "mended", "new"]


@pytest.mark.parametrize(
    ("state", "kinds", "tone"),
    [
        ("learning", [], "quiet"),
        ("no_data", [], "quiet"),
        ("watching", ["improvement"], "good"),
        ("watching", ["accepted"], "warning"),
        ("watching", ["silence", "drift"], "critical"),
    ],
)
def test_all_is_well_only_while_something_is_watched_and_nothing_is_open(state, kinds, tone):
    incidents = [incident("a", kind) for kind in kinds]
    assert views.verdict(views.rank([report("a", state)], incidents), incidents).tone == tone


@pytest.mark.parametrize(("most", "shown"), [(20, 20), (None, 25)])
def test_status_counts_every_incident_and_prints_the_worst(most, shown, monkeypatch, capsys):
    incidents = [incident(str(n), "drift", change=n, summary=f"number {n}") for n in range(25)]

    def get(path, type, open=True, limit=0, offset=0):
        if path == "/v1/status":
            return Status(version="", stale=False, refreshed_at=moment(T0), monitors={})
        return {"segments": [], "incidents": incidents[offset : offset + limit]}

    monkeypatch.setattr(status, "PAGE", 10)
    status.show(SimpleNamespace(get=get, url=""), most)
    text = capsys.readouterr().out
    assert text.startswith("25 pages open") and ("and 5 more" in text) == bool(most)
    assert re.findall(r"number (\d+)", text) == [str(24 - n) for n in range(shown)]


def made_fit(version=1, **more):
    given = {"monitor": "m", "target": "t", "segment": {}, "reason": "update", "unit": "s", "ranges": {}}
    given |= {"rows": 99, "penalty": 0, "noise": None, "offset": 0, "coefficients": {}, "errors": {}}
    return Fit(**given | more, version=version, fitted_at=moment(T0 + 60 * (version - 10.5)))


@pytest.mark.parametrize(("newest", "end", "last"), [(99, None, 99), (99, 1_200, 30), (10, None, 10)])
def test_a_creep_shows_fits_from_its_start_to_its_end(newest, end, last):
    creep = incident("a", "creep", resolved_at=end and moment(T0 + end))
    fits = [made_fit(version) for version in range(newest, 0, -1)]
    shown = [fit.version for fit in IncidentView(creep, fits, []).course]
    assert (shown[0], shown[-1]) == (last, 10)
    assert len(set(shown)) == len(shown) <= 9
    assert IncidentView(creep, [], []).course == []


def test_an_interval_is_1_96_standard_errors_each_way():
    fit = made_fit(coefficients={"a": 0.02, "b": 0.02}, errors={"a": 0.001, "b": None})
    assert (interval(fit, "a"), interval(fit, "b")) == ("18 to 22 ms", None)


def test_a_report_shows_every_kind_of_incident_even_with_nothing_else_known(tmp_path):
    incidents = [incident("a", kind, summary=f"About {kind}") for kind in SEVERITY]
    write_report(
        tmp_path / "r.html", sources=["a.csv"], events=0, rejected=0, incidents=incidents, details=[]
    )
    text = (tmp_path / "r.html").read_text()
    assert "1 page and 6 warnings would have fired" in text
    assert all(f"<h1>About {kind}</h1>" in text for kind in SEVERITY)


def curves(svg):
    """The points of each line of a chart."""
    paths = (
        path.get("d") for path in ElementTree.fromstring(svg).iterfind(".//g[@class='series lines']/path")
    )
    return [[tuple(map(float, point.split())) for point in path[1:].split("L")] for path in paths]


def test_a_timeline_starts_at_zero_and_does_not_bridge_a_pause():
    at = [T0 + 60 * minute for minute in (0, 1, 2, 3, 90)]
    expected, _, first, later = curves(
        charts.timeline(Timeline(at, [1] * 5, [0, 1, 2, 4, 1], [2] * 5), "s", [])
    )
    zero, one, two, four = (y for _, y in first[1:])
    assert (zero - two, zero - four) == pytest.approx((2 * (zero - one), 4 * (zero - one)), abs=0.5)
    assert {y for _, y in later} == {one}
    assert {y for _, y in expected} == {two}


amounts = st.floats(0, 1e15) | st.sampled_from([0.0, 3e-6, 1.0])


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(1, 10**7), amounts, st.floats(-40, 40)), min_size=1, max_size=20))
def test_any_numbers_are_drawn_inside_the_chart(rows):
    steps, values, logs = map(list, zip(*rows, strict=True))
    at = [T0 + sum(steps[: index + 1]) for index in range(len(steps))]
    for svg in (
        charts.timeline(Timeline(at, steps, values, values[::-1]), "usd", [incident("a", "drift")]),
        charts.drift(list(zip(at, map(math.expm1, logs), strict=True)), Timeline(), []),
        charts.residuals(values, logs),
    ):
        dots = [
            (float(dot.get("cx")), float(dot.get("cy"))) for dot in ElementTree.fromstring(svg).iter("circle")
        ]
        points = dots + [point for curve in curves(svg) for point in curve]
        assert points
        assert all(0 <= x <= charts.WIDTH and 0 <= y <= charts.HEIGHT for x, y in points)


def test_pooled_periods_weigh_each_request_alike():
    line = Timeline([T0 + 60, T0 + 120, T0 + 660], [1, 3, 2], [8.0, 4.0, 1.0], [2.0, 6.0, 1.0])
    assert charts.pooled(line, 600) == [(T0 + 120, 5.0, 5.0), (T0 + 660, 1.0, 1.0)]


def test_the_drift_chart_reaches_the_rows_that_are_not_learned_yet():
    line = Timeline([T0, T0 + 600], [9, 9], [1.0, 1.5], [1.0, 1.0])
    [[_, (_, before), (_, learned), (_, held_back)]] = curves(
        charts.drift([(T0 - 600, 0), (T0, 0.25)], line, [])
    )
    assert before - held_back == pytest.approx(2 * (before - learned), abs=0.3)
