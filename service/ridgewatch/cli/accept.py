"""`ridgewatch accept`."""

from typing import Annotated
from urllib.parse import quote

from typer import Argument

from ridgewatch.cli.remote import DEFAULT_URL, Remote, Url


def accept(
    incident: Annotated[str, Argument(help="The id of an open incident, as `ridgewatch status` shows it.")],
    url: Url = DEFAULT_URL,
) -> None:
    """Accept an incident's level as the new normal."""
    path = f"/v1/incidents/{quote(incident, safe='')}"
    with Remote(url) as remote:
        remote.post(f"{path}/accept")
        undo = "" if remote.get(path)["kind"] == "silence" else " `ridgewatch restore` undoes that."
    print(f"Accepted {incident} as the new normal.{undo}")
