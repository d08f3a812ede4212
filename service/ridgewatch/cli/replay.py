"""`ridgewatch replay`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ridgewatch.cli.options import ConfigOption, Files, InOrder, MonitorOption, keep_pandas_out, say
from ridgewatch.cli.terminal import account, printable, progress_bar
from ridgewatch.errors import UserError

if TYPE_CHECKING:
    from ridgewatch.records import Fit, Incident
    from ridgewatch.replay import Result

SHOWN = 40  # rows of each table


def replay(
    files: Files,
    config: ConfigOption = None,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object instead of tables.")] = False,
    html: Annotated[Path | None, typer.Option(metavar="OUT", help="Also write a report with charts.")] = None,
    monitor: MonitorOption = None,
    in_order: InOrder = False,
) -> None:
    """Show what would have fired on a log. Rows may be in any order; nothing is stored."""
    from ridgewatch.config import load

    settings = load(config)
    if html and (html.is_dir() or not html.parent.is_dir() or html.resolve() in map(Path.resolve, files)):
        raise UserError(f"cannot write the report to {html}; name a new file in a folder that exists")
    keep_pandas_out()

    import msgspec

    from ridgewatch.ingest.logs.feeds import open_feeds
    from ridgewatch.replay import run

    with open_feeds(files, settings, monitor, in_order, say) as feeds, progress_bar() as progress:
        result = run(feeds, progress, history=html is not None)
    account(feeds)
    _warn(result)
    if html:
        from ridgewatch.web.pages_report import write_report

        write_report(
            html,
            sources=[file.name for file in files],
            events=result.events,
            rejected=result.rejected,
            incidents=result.incidents,
            details=[detail for engine in result.engines.values() for detail in engine.details()],
            fits=result.history,
        )
        say(f"Wrote {html}")
    if json:
        counts = {"events": result.events, "rejected": result.rejected}
        monitors = {feed.name: {"events": feed.accepted, "rejected": feed.rejected} for feed in feeds}
        answer = msgspec.json.encode(
            {**counts, "monitors": monitors, "incidents": result.incidents, "fits": result.fits}
        )
        sys.stdout.buffer.write(answer + b"\n")
    else:
        _show(result)


def _warn(result: "Result") -> None:
    from ridgewatch.records import segment_label

    for name, engine in result.engines.items():
        if refused := engine.counts["over_limit"]:
            say(f"{name}: {refused:,} rows were of segments beyond `max_segments`; raise it, or shorten `by`")
    for fault in result.faults:
        say(printable(f"{segment_label(fault.segment)} was set aside after an error: {fault.error}"))


def _show(result: "Result") -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from ridgewatch.records import segment_label

    console = Console(highlight=False, width=None if sys.stdout.isatty() else 160)

    def table(title: str, head: tuple[str, ...], rows: Sequence[tuple[str, ...]], total: int) -> None:
        if rows:
            more = f": {len(rows)} of {total:,}; --json has them all" if total > len(rows) else ""
            console.print(f"\n[bold]{title}[/]{more}")
            grid = Table(*head, box=None, pad_edge=False)
            for column in grid.columns:
                column.overflow = "fold"
            for row in rows:
                grid.add_row(*(Text(printable(cell), "red" if cell == "page" else "") for cell in row))
            console.print(grid)

    reports = [report for engine in result.engines.values() for report in engine.reports()]
    sizes = {(report.monitor, segment_label(report.segment)): report.events for report in reports}
    fits = sorted(result.fits, key=lambda fit: -sizes.get((fit.monitor, segment_label(fit.segment)), 0))
    prefix = len(result.engines) > 1
    rows = [
        (
            f"{fit.monitor}: " * prefix + (label := segment_label(fit.segment)),
            f"{sizes.get((fit.monitor, label), 0):,}",
            fit.target,
            _formula(fit),
        )
        for fit in fits[:SHOWN]
    ]
    table("Fits", ("Segment", "Requests", "Target", "Expected"), rows, len(fits))

    gravest = sorted(result.incidents, key=lambda incident: incident.severity != "critical")[:SHOWN]
    lines = [_line(incident) for incident in sorted(gravest, key=lambda incident: incident.fired_at)]
    table(
        "Incidents", ("Fired (UTC)", "Level", "Kind", "Lasted", "What changed"), lines, len(result.incidents)
    )

    pages = sum(incident.severity == "critical" for incident in result.incidents)
    fitted = len({(fit.monitor, segment_label(fit.segment)) for fit in fits})
    console.print(
        f"\nRequests: {result.events:,} ({result.rejected:,} more rejected). "
        f"Segments: {len(reports):,} ({len(reports) - fitted:,} with too little data for a fit). "
        f"Pages: {pages:,}. Other incidents: {len(result.incidents) - pages:,}."
    )


def _formula(fit: "Fit") -> str:
    from ridgewatch.web.views import chance
    from ridgewatch.words import INTERCEPT, rate

    terms = {term: value for term, value in fit.coefficients.items() if value}
    if fit.unit == "log_odds":
        base = terms.pop(INTERCEPT, 0.0)
        # A slope that cannot move the odds by a percent, over all that was seen, is not worth reading.
        slopes = [
            rate(value, fit.unit, term)
            for term, value in terms.items()
            if abs(value) * max(map(abs, fit.ranges.get(term, [1]))) > 0.01
        ]
        return " + ".join([f"{chance(base)} of requests", *slopes]).replace(" + -", " - ")
    text = " + ".join(rate(value, fit.unit, term) for term, value in (terms or {INTERCEPT: 0}).items())
    text = text.replace(" + -", " - ")
    return f"{text}. {fit.advice}" if fit.advice else text


def _line(incident: "Incident") -> tuple[str, ...]:
    from ridgewatch.words import duration

    end = incident.resolved_at
    return (
        f"{incident.fired_at:%Y-%m-%d %H:%M}",
        "page" if incident.severity == "critical" else incident.severity,
        incident.kind,
        duration((end - incident.started_at).total_seconds()) if end else "still open",
        incident.summary,
    )
