"""`ridgewatch restore`."""

from typing import Annotated

from typer import Argument, Option

from ridgewatch.cli.remote import DEFAULT_URL, Remote, Url
from ridgewatch.errors import UserError


def restore(
    monitor: Annotated[str, Argument(help="The monitor, such as llm.")],
    segment: Annotated[str, Argument(help="The segment's name, as `ridgewatch status` shows it, or its id.")],
    target: Annotated[str | None, Option(help="Only this target, such as latency.")] = None,
    fit: Annotated[
        int | None,
        Option(metavar="VERSION", help="Go back to this fit of --target; the segment's page lists them."),
    ] = None,
    relearn: Annotated[bool, Option("--relearn", help="Forget what was learned, and start again.")] = False,
    url: Url = DEFAULT_URL,
) -> None:
    """Undo an acceptance, go back to an earlier fit, or relearn."""
    if fit is not None and (relearn or not target):
        raise UserError("--fit needs --target, and cannot go with --relearn.")
    wish = {"monitor": monitor, "segment": segment, "target": target, "version": fit, "relearn": relearn}
    with Remote(url) as remote:
        remote.post("/v1/restore", wish)
    result = (
        "is relearning" if relearn else f"is back at fit {fit}" if fit else "has its earlier baseline back"
    )
    print(f"{segment} {target} {result}." if target else f"{segment} {result}.")
