"""`ridgewatch check`."""

from pathlib import Path
from typing import Annotated

import typer

from ridgewatch.cli.options import ConfigOption
from ridgewatch.cli.remote import Remote


def check(
    file: Annotated[Path | None, typer.Argument(help="The configuration; the same as --config.")] = None,
    config: ConfigOption = None,
    url: Annotated[
        str | None, typer.Option(help="A running daemon: say what a restart with this file would relearn.")
    ] = None,
) -> None:
    """Validate a configuration, and say what it watches."""
    from ridgewatch.config import load, locate

    path = locate(file or config)
    monitors = load(path).monitors
    print(f"{path} is valid." if path else "There is no ridgewatch.yaml here; the built-in monitors apply.")
    for name, monitor in monitors.items():
        print(
            f"{name}: watches {', '.join(monitor.target_names)}"
            + (f" for each {', '.join(monitor.by)}" if monitor.by else "")
            + (f", given {', '.join(monitor.features)}" if monitor.features else "")
            + f"; pages from a change of {100 * monitor.alerts.min_change:g}%"
        )
    if url:
        with Remote(url) as remote:
            running = remote.config().monitors
        print(f"After a restart of {remote.url}:")
        for name in monitors | running:
            if name not in running or name not in monitors:
                print(
                    f"{name}: {'is new, and starts to learn' if name in monitors else 'is no longer watched'}"
                )
                continue
            old, new = running[name].definition, monitors[name].definition
            changed = ", ".join(key for key in new if new[key] != old[key])
            print(f"{name}: relearns, since {changed} changed" if changed else f"{name}: keeps its fits")
