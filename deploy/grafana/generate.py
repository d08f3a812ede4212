"""Writes the dashboards in dashboards/, or in the folder given. Needs grafana-foundation-sdk==0.0.21."""

import sys
from collections.abc import Sequence
from pathlib import Path
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.common import DataSourceRef, TooltipDisplayMode
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

Panel = stat.Panel | table.Panel | timeseries.Panel

SOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
MONITORS = 'monitor=~"$monitor"'
SEGMENT = 'monitor="$monitor", segment=`${segment:raw}`'  # a raw string, because names may hold quotes
EVENTS = {"accepted": "", "rejected": "_rejected", "late": "_late"}
TO_SEGMENT = (
    "/d/ridgewatch-segment?${datasource:queryparam}&${__url_time_range}"
    "&var-monitor=${__data.fields.monitor:percentencode}&var-segment=${__data.fields.segment:percentencode}"
)


def series(name: str, by: str, *matchers: str) -> str:
    """Replicas export the same values, so every query takes their maximum."""
    return f"max by ({by}) (ridgewatch_{name}{{{', '.join(matchers)}}})"


def growth(name: str, by: str, *matchers: str, over: str = "rate") -> str:
    window = "$__rate_interval" if over == "rate" else "$__range"
    return f"max by ({by}) ({over}(ridgewatch_{name}{{{', '.join(matchers)}}}[{window}]))"


def setting(name: str, value: object) -> model.DynamicConfigValue:
    return model.DynamicConfigValue(id_val=name, value=value)


def graph(title: str, unit: str, queries: dict[str, str], note: str, span: int = 12) -> timeseries.Panel:
    """`queries` maps legends to expressions. What is expected, and what would page, is dashed."""
    panel = (
        timeseries.Panel().title(title).description(note).datasource(SOURCE).unit(unit).span(span).height(8)
    )
    for ref, (legend, expr) in zip(ascii_uppercase, queries.items(), strict=False):
        panel.with_target(prometheus.Dataquery().ref_id(ref).expr(expr).legend_format(legend).range())
    dashed = setting("custom.lineStyle", {"fill": "dash", "dash": [6, 6]})
    return (
        panel.legend(common.VizLegendOptions().show_legend(True))
        .tooltip(common.VizTooltipOptions().mode(TooltipDisplayMode.MULTI))
        .override_by_regexp("/ (expected|pages at)$/", [dashed])
    )


def figure(title: str, expr: str, unit: str = "short", alarm: str | None = None, span: int = 4) -> stat.Panel:
    """One number, in the colour `alarm` from 1 upwards."""
    steps = [model.Threshold(color="text"), *([model.Threshold(value=1, color=alarm)] if alarm else [])]
    panel = stat.Panel().title(title).datasource(SOURCE).unit(unit).span(span).height(4)
    query = prometheus.Dataquery().ref_id("A").expr(expr).instant().legend_format("{{target}}")
    panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    return panel.with_target(query).thresholds(dashboard.ThresholdsConfig().steps(steps))


def listing(title: str, columns: dict[str, str], height: int) -> table.Panel:
    """Columns of shares, one for each expression, sorted by the first. Segments link to their dashboard."""
    panel = table.Panel().title(title).datasource(SOURCE).span(24).height(height)
    names = {"Value": next(iter(columns))}
    for ref, (name, expr) in zip(ascii_uppercase, columns.items(), strict=False):
        panel.with_target(
            prometheus.Dataquery().ref_id(ref).expr(expr).instant().format(PromQueryFormat.TABLE)
        )
        names[f"Value #{ref}"] = name
    for step, options in (
        ("merge", {}),
        ("organize", {"excludeByName": {"Time": True}, "renameByName": names}),
        ("sortBy", {"sort": [{"field": names["Value"], "desc": True}]}),
    ):
        panel.with_transformation(model.DataTransformerConfig(id_val=step, options=options))
    link = setting("links", [{"title": "Show this segment", "url": TO_SEGMENT}])
    return panel.unit("percentunit").decimals(1).override_by_name("segment", [link])


def variable(name: str, selector: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(name)
        .datasource(SOURCE)
        .query(f"label_values({selector}, {name})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(model.VariableSort.ALPHABETICAL_ASC)
    )


def board(name: str, scope: str, monitors: str) -> dashboard.Dashboard:
    """A dashboard with incidents and deploys as annotations."""
    incidents = (
        dashboard.AnnotationQuery()
        .name("Incidents")
        .icon_color("red")
        .expr(series("incident_info", "kind, headline", scope, 'severity!="info"'))
        .title_format("{{kind}}")
        .text_format("{{headline}}")
    )
    deploys = (
        dashboard.AnnotationQuery()
        .name("Deploys")
        .icon_color("blue")
        .expr(f"1000 * {series('mark_timestamp_seconds', 'kind, text', monitors)}")
        .use_value_for_time(True)
        .title_format("{{kind}}")
        .text_format("{{text}}")
    )
    return (
        dashboard.Dashboard(f"ridgewatch / {name.capitalize()}")
        .uid(f"ridgewatch-{name}")
        .tags(["ridgewatch"])
        .time("now-6h", "now")
        .refresh("30s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(
            dashboard.DashboardLink("Dashboards")
            .type(model.DashboardLinkType.DASHBOARDS)
            .tags(["ridgewatch"])
        )
        .with_variable(dashboard.DatasourceVariable("datasource").type("prometheus"))
        .annotations([annotation.datasource(SOURCE).enable(True) for annotation in (incidents, deploys)])
    )


def overview() -> dashboard.Dashboard:
    target = "monitor, segment, target"
    drift, threshold = (
        series(f"{name}_ratio", target, MONITORS) for name in ("residual_drift", "drift_threshold")
    )

    def count(name: str, by: str, matcher: str) -> str:
        return f"count({series(name, by, MONITORS, matcher)}) or vector(0)"

    def total(name: str) -> str:
        return f"sum by (monitor) ({growth(name, 'monitor, reason', MONITORS)})"

    excess = growth("excess_total", target, MONITORS, 'unit="usd"', over="increase")
    evaluated = series("last_evaluation_timestamp_seconds", "monitor", MONITORS)
    incident = f"{target}, kind"
    panels: list[Panel] = [
        figure("Pages", count("incident_info", "incident", 'severity="critical"'), alarm="red"),
        figure("Warnings", count("incident_info", "incident", 'severity="warning"'), alarm="orange"),
        figure("Watching", count("segment_state", "monitor, segment", 'state="watching"')),
        figure("Not watching", count("segment_state", "monitor, segment", 'state!="watching"')),
        figure("Excess cost in this range", f"sum({excess}) or vector(0)", "currencyUSD"),
        figure("Since the last evaluation", f"time() - min({evaluated})", "s"),
        listing(
            "Open incidents",
            {
                "change": f"{series('incident_change_ratio', incident, MONITORS)} * on ({incident}) "
                f"group_right () {series('incident_info', f'{incident}, headline', MONITORS)}"
            },
            height=6,
        ).no_value("None"),
        listing(
            "Segments, worst first",
            {
                "share of a page": f"{drift} / {threshold}",
                "drift": drift,
                "pages at": threshold,
                "detects": series("detectable_change_ratio", target, MONITORS),
            },
            height=10,
        ),
        graph(
            "Residual drift, the ten highest",
            "percentunit",
            {"{{segment}} {{target}}": f"topk(10, {drift})"},
            "How far above what its requests explain each target is.",
        ),
        graph(
            "Extrapolation, the ten highest",
            "percentunit",
            {"{{segment}}": f"topk(10, {series('extrapolation_ratio', 'monitor, segment', MONITORS)})"},
            "The share of requests that lie where the fit has no data.",
        ),
        graph(
            "Events",
            "reqps",
            {f"{{{{monitor}}}} {said}": total(f"events{name}_total") for said, name in EVENTS.items()},
            "Rejected and late events are not judged.",
        ),
        graph(
            "Backlog",
            "short",
            {"{{monitor}}": series("backlog_events", "monitor", MONITORS)},
            "Events that are stored and wait to be judged.",
        ),
    ]
    monitor = variable("monitor", "ridgewatch_events_total").multi(True).include_all(True)
    result = board("overview", MONITORS, MONITORS).with_variable(
        monitor.current(model.VariableOption(text="All", value="$__all"))
    )
    return numbered(result, panels)


def segment() -> dashboard.Dashboard:
    def against_expected(title: str, unit: str, grafana_unit: str) -> timeseries.Panel:
        queries = {
            f"{{{{target}}}} {name}": series(name, "target", SEGMENT, f'unit="{unit}"')
            for name in ("observed", "expected")
        }
        note = (
            "The mean per request. Lines that move together are traffic; lines that part are a real change."
        )
        return graph(f"{title}, observed against expected", grafana_unit, queries, note, span=8).min(0)

    def coefficients(
        title: str, unit: str, grafana_unit: str, terms: str, scale: str = ""
    ) -> timeseries.Panel:
        of_unit = series("expected", "target", SEGMENT, f'unit="{unit}"')
        expr = f"{scale}{series('coefficient', 'target, term', SEGMENT, terms)} and on (target) {of_unit}"
        note = "The baseline, which an open drift incident does not move."
        return graph(title, grafana_unit, {"{{target}} {{term}}": expr}, note, span=8)

    def excess(unit: str) -> str:
        return growth("excess_total", "target", SEGMENT, f'unit="{unit}"', over="increase")

    panels: list[Panel] = [
        figure(
            "Smallest detectable change",
            series("detectable_change_ratio", "target", SEGMENT),
            "percentunit",
            span=10,
        ),
        figure("Excess time in this range", excess("s"), "s", span=8),
        figure("Excess cost in this range", excess("usd"), "currencyUSD", span=6),
        against_expected("Latency", "s", "s"),
        against_expected("Cost", "usd", "currencyUSD"),
        against_expected("Failures", "share", "percentunit"),
        graph(
            "Residual drift",
            "percentunit",
            {
                "{{target}}": series("residual_drift_ratio", "target", SEGMENT),
                "{{target}} pages at": series("drift_threshold_ratio", "target", SEGMENT),
            },
            "How far above what the requests explain, and the drift that would page.",
            span=24,
        ),
        coefficients("Fixed time per request", "s", "s", 'term="intercept"'),
        coefficients("Time per unit", "s", "s", 'term!="intercept"'),
        coefficients("Cost per million units", "usd", "currencyUSD", 'term!="intercept"', scale="1e6 * "),
        graph(
            "Extrapolation",
            "percentunit",
            {"out of range": series("extrapolation_ratio", "segment", SEGMENT)},
            "The share of requests that lie where the fit has no data.",
            span=8,
        ).min(0),
        graph(
            "Excess cost",
            "currencyUSD",
            {"{{target}}": series("excess_total", "target", SEGMENT, 'unit="usd"')},
            "What drift incidents have added to the bill, in all.",
            span=8,
        ),
        graph(
            "Requests",
            "reqps",
            {"requests": growth("segment_events_total", "segment", SEGMENT)},
            "Events that the segment has taken.",
            span=8,
        ),
    ]
    page = dashboard.DashboardLink("The fit and its residuals").type(model.DashboardLinkType.LINK)
    result = (
        board("segment", SEGMENT, 'monitor="$monitor"')
        .with_variable(variable("monitor", "ridgewatch_segment_info"))
        .with_variable(variable("segment", 'ridgewatch_segment_info{monitor="$monitor"}'))
        .with_variable(
            variable("segment_id", f"ridgewatch_segment_info{{{SEGMENT}}}").hide(
                model.VariableHide.HIDE_VARIABLE
            )
        )
        .link(page.url("http://localhost:8642/segments/$monitor/$segment_id").target_blank(True))
    )
    return numbered(result, panels)


def numbered(result: dashboard.Dashboard, panels: Sequence[Panel]) -> dashboard.Dashboard:
    for number, panel in enumerate(panels, 1):
        result.with_panel(panel.id(number))
    return result


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("dashboards")
    for make in (overview, segment):
        text = JSONEncoder(sort_keys=True, indent=2).encode(make().build())
        (folder / f"{make.__name__}.json").write_text(text + "\n")
