"""`ridgewatch init`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ridgewatch.cli.options import keep_pandas_out, say
from ridgewatch.cli.terminal import printable

if TYPE_CHECKING:
    from ridgewatch.ingest.logs.propose import Proposal

SAMPLE = 100_000  # rows
ORDER = (
    "timestamp",
    "date",
    "time_unit",
    "date_order",
    "decimal",
    "id",
    "by",
    "features",
    "defaults",
    "slices",
    "tenant",
)


def init(file: Annotated[Path, typer.Argument(help="A request log, as for replay.")]) -> None:
    """Print a configuration proposed from a log. Save it with > ridgewatch.yaml."""
    keep_pandas_out()

    from ridgewatch.config import built_in
    from ridgewatch.ingest.logs.files import Telemetry, open_log
    from ridgewatch.ingest.logs.propose import Proposal, propose

    with open_log(file) as log:
        if isinstance(log, Telemetry):
            source = "Telemetry has the fields of the built-in monitors, which these are."
            proposals = [
                Proposal(name, monitor.model_dump(mode="json", exclude_unset=True))
                for name, monitor in built_in().items()
            ]
        else:
            table = log.table(SAMPLE)
            source = f"Proposed from {len(table):,} rows of {printable(Path(log.name).name)}."
            proposals = [propose(table)]
    lines = [f"# {source}", "monitors:", *(line for proposal in proposals for line in _lines(proposal))]
    sys.stdout.buffer.write("\n".join([*lines, ""]).encode(errors="replace"))
    for proposal in proposals:
        for guess in proposal.guesses:
            say(printable(guess))


def _lines(proposal: "Proposal") -> Iterator[str]:
    import yaml

    def entry(indent: int, key: str, value: object) -> str:
        written = yaml.safe_dump(
            [value], default_flow_style=True, allow_unicode=True, sort_keys=False, width=10_000
        )
        line, reason = f"{' ' * indent}{key}: {written.strip()[1:-1]}", proposal.reasons.get(key)
        return f"{line:<60}  # {printable(reason)}" if reason else line

    settings = proposal.settings
    yield f"  {proposal.name}:"
    yield from (entry(4, key, settings[key]) for key in ORDER if key in settings)
    if "targets" in settings:
        yield "    targets:"
        yield from (entry(6, name, target) for name, target in settings["targets"].items())
    if "failure" in settings:
        yield entry(4, "failure", settings["failure"])
    if proposal.left_out:
        yield "    # Left out:"
        yield from (printable(f"    #   {name}: {why}") for name, why in proposal.left_out.items())
