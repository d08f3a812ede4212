"""What the commands that read logs show while they work, and afterwards."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ridgewatch.cli.options import say
from ridgewatch.errors import UserError

if TYPE_CHECKING:
    from ridgewatch.ingest.logs.feeds import Feed


Progress = Callable[[str, float], None]  # a stage, and how much of it is done


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """The bar shows only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda stage, done: None
        return
    from rich.console import Console
    from rich.progress import Progress as Bar

    with Bar(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("reading", total=1)
        yield lambda stage, done: bar.update(task, description=stage, completed=done)


def account(feeds: Sequence["Feed"]) -> None:
    """Says what was rejected; it is an error if nothing is left."""
    for feed in feeds:
        for remark in feed.remarks():
            say(remark)
    if not any(feed.accepted for feed in feeds):
        raise UserError(
            "every row was rejected" if any(f.rejected for f in feeds) else "there are no rows to read"
        )


def printable(text: str) -> str:
    """Users' text, unable to move the cursor or change colours."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
