"""`ridgewatch backfill`."""

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ridgewatch.cli.options import Files, InOrder, MonitorOption, keep_pandas_out, say
from ridgewatch.cli.remote import DEFAULT_URL, Remote, Url
from ridgewatch.cli.terminal import Progress, account, progress_bar
from ridgewatch.errors import UserError

if TYPE_CHECKING:
    from ridgewatch.ingest.logs.feeds import Feed

DROPPED = {  # the totals of /v1/status that count rows which were lost
    "over_limit": "dropped because max_segments is reached",
    "late": "too late to count",
    "set_aside": "set aside after an error",
}


def backfill(
    files: Files,
    url: Url = DEFAULT_URL,
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Read the files with these time and number options, not the daemon's."
        ),
    ] = None,
    monitor: MonitorOption = None,
    in_order: InOrder = False,
) -> None:
    """Warm a running daemon up from history. A second run counts nothing twice."""
    keep_pandas_out()

    from ridgewatch.config import load
    from ridgewatch.ingest.logs.feeds import open_feeds

    with Remote(url) as remote:
        running = remote.config()
        with open_feeds(files, load(config) if config else running, monitor, in_order, say) as feeds:
            for feed in feeds:
                theirs = running.monitors.get(feed.name)
                if theirs is None or (theirs.fingerprint, theirs.id) != (
                    feed.monitor.fingerprint,
                    feed.monitor.id,
                ):
                    raise UserError(
                        f"the daemon does not define `{feed.name}` as {config} does; "
                        "restart it with that file, or leave out --config"
                    )
            with progress_bar() as progress:
                results = [_send(remote, feed, progress) for feed in feeds]
    account(feeds)
    print(*results, sep="\n")


def _send(remote: Remote, feed: "Feed", progress: Progress) -> str:
    import pyarrow.compute as pc

    from ridgewatch.ingest.logs.feeds import IN_ORDER_START
    from ridgewatch.ingest.logs.ordering import Spool

    def totals() -> dict[str, int]:
        status = remote.get("/v1/status")["monitors"][feed.name]
        return {name: status[name] for name in ("skipped", *DROPPED)}

    done = 0
    with Spool() as spool:
        for batch in feed.batches():
            spool.add(batch)
            progress(f"{feed.name}: reading", feed.progress)
        if not spool.rows:
            return f"{feed.name}: nothing to send"
        # Rows without times end when their file was last written, which a second run finds the same.
        written = min(time.time(), max(os.fstat(log.file.fileno()).st_mtime for log in feed.logs))
        shift = 0 if feed.monitor.timestamp else int(written) - IN_ORDER_START - spool.rows
        with remote.backfill(feed.name) as send:
            before = totals()
            for batch in spool:
                send(batch.set_column(0, "time", pc.add(batch["time"], shift)))
                done += len(batch)
                progress(f"{feed.name}: sending", done / spool.rows)
    new, grown = done, {}
    for name, total in totals().items():  # live traffic adds to these too, so they may exceed what was sent
        grown[name] = min(new, total - before[name])
        new -= grown[name]
    lost = "".join(f"; {grown[name]:,} were {fate}" for name, fate in DROPPED.items() if grown[name])
    known = grown["skipped"]
    return f"{feed.name}: sent {done:,} requests; {new:,} were new, and {known:,} already covered{lost}"
