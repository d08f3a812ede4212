"""`ridgewatch status`: the overview, in a terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from typer import Option

from ridgewatch.cli.remote import DEFAULT_URL, Remote, Url
from ridgewatch.cli.terminal import printable

if TYPE_CHECKING:
    from rich.table import Table

    from ridgewatch.records import Incident, SegmentReport
    from ridgewatch.web.views import Row

WORST = 20  # incidents, and segments of each monitor, until all are asked for
PAGE = 10_000  # incidents in one answer
STYLES = {"critical": "bold red", "warning": "yellow", "info": "blue", "good": "green", "quiet": "dim"}


def status(
    url: Url = DEFAULT_URL,
    every: Annotated[bool, Option("--all", help=f"Everything, not only the worst {WORST}.")] = False,
) -> None:
    """Show what is wrong, what is watched, and why the rest is not."""
    with Remote(url) as remote:
        show(remote, most=None if every else WORST)


def fetch(remote: Remote) -> tuple[list[SegmentReport], list[Incident]]:
    """The daemon's segments and open incidents."""
    from ridgewatch.records import Incident, SegmentReport

    reports = remote.get("/v1/segments", type=dict[str, list[SegmentReport]])["segments"]
    incidents: list[Incident] = []
    while True:
        query = {"open": True, "limit": PAGE, "offset": len(incidents)}
        incidents += (
            page := remote.get("/v1/incidents", type=dict[str, list[Incident]], **query)["incidents"]
        )
        if len(page) < PAGE:
            return reports, incidents


def show(remote: Remote, most: int | None) -> None:
    from rich.console import Console

    from ridgewatch.store.status import Status
    from ridgewatch.web import views

    console = Console(markup=False, highlight=False, emoji=False)

    def line(text: str = "", tone: str = "") -> None:
        console.print(printable(text), style=STYLES.get(tone), soft_wrap=True)

    def rest(number: int) -> None:
        if most and number > most:
            line(f"  and {number - most:,} more; --all lists them")

    state = remote.get("/v1/status", type=Status)
    reports, incidents = fetch(remote)
    rows = views.rank(reports, incidents)
    verdict = views.verdict(rows, incidents)
    line(f"{verdict.title}. {verdict.detail}.", verdict.tone)
    if state.stale:
        line(f"The database is away. This is the state of {views.ago(state.refreshed_at)}.", "critical")
    for incident in views.worst_first(incidents)[:most]:
        line()
        line(f"{incident.kind}: {incident.summary}", incident.severity)
        line(f"  began {views.ago(incident.started_at)}, {remote.url}/incidents/{incident.id}")
    rest(len(incidents))
    for name, monitor in state.monitors.items():
        line()
        lost = (("waiting", monitor.backlog), ("rejected", monitor.rejected), ("late", monitor.late))
        totals = "".join(f", {number:,} {said}" for said, number in lost if number)
        line(f"{name}: {views.count(monitor.accepted, 'event')}{totals}")
        for note in views.notes(monitor):
            line(note, "warning")
        if its_rows := [row for row in rows if row.report.monitor == name]:
            console.print(segment_table(its_rows[:most]))
            for row in its_rows[:most]:
                for remark in row.remarks:
                    line(f"  {row.label}: {remark}")
            rest(len(its_rows))
        elif not monitor.accepted:
            line(f"  Post them to {remote.url}/v1/events/{name}")


def segment_table(rows: list[Row]) -> Table:
    from rich import box
    from rich.table import Column, Table

    from ridgewatch import words
    from ridgewatch.web import views

    figures = (
        Column(name, justify="right", no_wrap=True) for name in ("observed", "expected", "drift", "detects")
    )
    names = (Column(name, overflow="fold") for name in ("segment", "target", "state"))
    table = Table(*names, *figures, box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True)
    for row in rows:
        for index, name in enumerate(row.targets):
            target = row.report.targets[name]
            table.add_row(
                "" if index else printable(row.label),
                name,
                views.STATES[target.state],
                *(
                    "" if x is None else words.amount(x, target.unit)
                    for x in (target.observed, target.expected)
                ),
                *(views.change(x, target) for x in (target.drift, target.detectable)),
                style=STYLES.get(row.severity(name) or ""),
            )
    return table
