"""`ridgewatch mark`."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from typer import Argument, Option

from ridgewatch.cli.options import say
from ridgewatch.cli.remote import DEFAULT_URL, Remote, Url
from ridgewatch.errors import UserError


def mark(
    text: Annotated[str, Argument(help="What happened, such as the version deployed.")],
    load_test: Annotated[
        float | None,
        Option(
            metavar="MINUTES",
            min=0,
            max=1e6,
            help="A load test of this length, not to be learned from; 0 ends one.",
        ),
    ] = None,
    at: Annotated[
        str | None, Option(metavar="TIME", help="ISO 8601; UTC without an offset.", show_default="now")
    ] = None,
    monitor: Annotated[str | None, Option(help="Only this monitor.")] = None,
    match: Annotated[
        list[str] | None, Option(metavar="FIELD=VALUE", help="Only the segments with this `by` value.")
    ] = None,
    url: Url = DEFAULT_URL,
) -> None:
    """Record a deploy, or a load test that is not to be learned from."""
    try:
        start = datetime.fromisoformat(at) if at else datetime.now(UTC)
        end = None if load_test is None else start + timedelta(minutes=load_test)
    except (ValueError, OverflowError):
        raise UserError(f"--at takes a time such as 2025-06-01T14:30:00Z, not {at!r}.") from None
    if wrong := [pair for pair in match or () if "=" not in pair]:
        raise UserError(f"--match takes FIELD=VALUE, such as model=gpt-4o, not {wrong[0]!r}.")
    kind = "load_test" if end else "deploy"
    values = dict(pair.split("=", 1) for pair in match or ())
    with Remote(url) as remote:
        remote.post(
            "/v1/marks",
            {"text": text, "kind": kind, "at": start, "until": end, "monitor": monitor, "match": values},
        )
        if values and not any(
            values.items() <= report["segment"].items()
            for report in remote.get("/v1/segments", monitor=monitor)["segments"]
        ):
            say("No segment that is watched now fits --match; check its values with `ridgewatch status`.")
    if end == start:
        print(f"Marked the end of the load test {text!r} at {start:%F %R %Z}".strip() + ".")
        return
    span = f"from {start:%F %R} to {end:%F %R %Z}" if end else f"at {start:%F %R %Z}"
    print(f"Marked the {kind.replace('_', ' ')} {text!r} {span.strip()}.")
