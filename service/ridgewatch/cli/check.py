"""`ridgewatch check`."""

from pathlib import Path
from typing import Annotated

import typer

from ridgewatch.cli.options import ConfigOption


def check(
    file: Annotated[Path | None, typer.Argument(help="The configuration; the same as --config.")] = None,
    config: ConfigOption = None,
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
        )
