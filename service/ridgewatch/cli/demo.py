"""`ridgewatch demo`: the daemon, with simulated traffic."""

from __future__ import annotations

import random
import signal
import time
from tempfile import TemporaryDirectory
from threading import Event
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ridgewatch.cli.remote import Remote
from ridgewatch.cli.status import WORST, fetch, show
from ridgewatch.errors import UserError
from ridgewatch.settings import DEFAULT_LISTEN, Settings

if TYPE_CHECKING:
    from ridgewatch.records import Incident
    from ridgewatch.simulation import Story

MINUTE = 60
HISTORY = 6 * 60 * MINUTE
POST_SPAN = 30 * MINUTE  # of history in one post
PATIENCE = 60  # seconds for the daemon to judge the history
DEPLOY = "v42"


def demo(
    listen: Annotated[
        str, Option(envvar="RIDGEWATCH_LISTEN", metavar="HOST:PORT", help="Where to serve the page.")
    ] = DEFAULT_LISTEN,
    url: Annotated[
        str | None, Option("--url", metavar="URL", help="Send the traffic to this daemon, and start none.")
    ] = None,
) -> None:
    """Try it on simulated traffic, with a throwaway database."""
    print("All traffic in this demo is simulated: six hours of it, and then live.", flush=True)
    if url:
        play(url, Event())
        return

    from ridgewatch.config import Config
    from ridgewatch.daemon import serve

    stopped, failures = Event(), []

    def ready(url: str) -> None:
        try:
            play(url, stopped)
        except Exception as error:
            if not stopped.is_set():
                failures.append(error)
                signal.raise_signal(signal.SIGTERM)

    with TemporaryDirectory(prefix="ridgewatch-demo-") as folder:
        settings = Settings.from_environment(
            listen=listen, database=f"sqlite:///{folder}/demo.db", log_level="warning"
        )
        serve(Config(), settings, ready)
        stopped.set()
    if failures:
        raise failures[0]


def play(url: str, stopped: Event) -> None:
    """Sends the history, tells what the daemon made of it, and keeps the traffic going."""
    from ridgewatch.records import moment
    from ridgewatch.simulation import CHAT, Story, traffic

    now, chance = time.time(), random.Random(0)
    story = Story(longer_at=now - 90 * MINUTE, slower_at=now - 25 * MINUTE, preview_at=now - 10 * MINUTE)
    with Remote(url) as remote:

        def send(start: float, end: float) -> None:
            answer = remote.post("/v1/events/llm", traffic(story, start, end, chance))
            if answer["rejected"]:
                raise UserError(
                    f"The demo needs the built-in `llm` monitor: {answer['errors'][0]['message']}"
                )

        if any(report.segment.get("model") == CHAT.name for report in fetch(remote)[0]):
            print("This daemon has the history already.\n")
            show(remote, WORST)
        else:
            for start in range(-HISTORY, 0, POST_SPAN):
                if now + start <= story.slower_at < now + start + POST_SPAN:
                    deploy = {"at": moment(story.slower_at - MINUTE), "match": {"model": CHAT.name}}
                    remote.post("/v1/marks", deploy | {"text": DEPLOY, "monitor": "llm"})
                send(now + start, now + start + POST_SPAN)
            tell(remote, story, verdicts(remote, sent_until=now))
        print(f"\nOpen {remote.url} to see why. Traffic keeps coming until Ctrl-C.", flush=True)
        while not stopped.wait(1):
            before, now = now, time.time()
            send(max(before, now - POST_SPAN), now)  # a laptop may have slept


def verdicts(remote: Remote, sent_until: float) -> list[Incident]:
    """The open pages, once the daemon has judged the history."""
    from ridgewatch.simulation import CHAT, SUMMARY

    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        reports, incidents = fetch(remote)
        newest = [
            r.newest_at.timestamp() for r in reports if r.segment.get("model") in (CHAT.name, SUMMARY.name)
        ]
        if len(newest) == 2 and min(newest) > sent_until - MINUTE:
            return [incident for incident in incidents if incident.kind == "drift"]
        time.sleep(0.2)
    raise UserError(
        f"The daemon has not judged the history in {PATIENCE} s. `ridgewatch status` may say why."
    )


def tell(remote: Remote, story: Story, pages: list[Incident]) -> None:
    """Prints what was simulated beside what the daemon says of it."""
    from statistics import fmean

    from rich.console import Console

    from ridgewatch import words
    from ridgewatch.records import Fit, SegmentDetail, segment_id, segment_label
    from ridgewatch.simulation import CHAT, LONGER, SLOWDOWN, SUMMARY

    console = Console(markup=False, highlight=False, soft_wrap=True)

    def outcome(model: str) -> None:
        its_pages = [page for page in pages if page.segment.get("model") == model]
        for page in its_pages:
            delay = words.duration(page.fired_at.timestamp() - story.slower_at)
            console.print(f"  PAGE after {delay}: {page.summary}", style="bold red")
        if not its_pages:
            console.print("  No page.", style="bold green")

    console.print("\nWhat it learned", style="bold")
    for fit in remote.get("/v1/fits", type=dict[str, list[Fit]], monitor="llm")["fits"]:
        if fit.target in ("latency", "cost") and fit.segment.get("model") in (CHAT.name, SUMMARY.name):
            terms = ("input_tokens", "output_tokens")
            rates = ", ".join(words.rate(fit.coefficients[term], fit.unit, term) for term in terms)
            console.print(f"  {segment_label(fit.segment):<13}{fit.target:<8}{rates}")

    console.print("\nA harmless change in traffic", style="bold")
    detail = remote.get(f"/v1/segments/llm/{segment_id({'model': SUMMARY.name})}", type=SegmentDetail)
    line = detail.targets["latency"].timeline

    def mean(values: list[float], after: bool) -> str:
        chosen = (value for at, value in zip(line.at, values, strict=True) if (at > story.longer_at) == after)
        return words.amount(fmean(chosen), "s")

    since = words.duration(round(time.time() - story.longer_at))
    console.print(f"  {since} ago, {SUMMARY.name} was asked for {words.percent(LONGER - 1)} longer answers.")
    console.print(
        f"  Latency rose from {mean(line.observed, False)} to {mean(line.observed, True)}, "
        f"and such requests should take {mean(line.expected, True)}."
    )
    outcome(SUMMARY.name)

    console.print("\nA real slowdown", style="bold")
    since = words.duration(round(time.time() - story.slower_at))
    console.print(
        f"  {since} ago, a deploy made {CHAT.name} {words.percent(SLOWDOWN - 1)} slower per output token."
    )
    outcome(CHAT.name)
