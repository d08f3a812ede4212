"""The command line. Each command's module imports heavy libraries only when the command runs."""

import io
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from ridgewatch.cli.options import say
from ridgewatch.errors import UserError

# Each is a function in the module of the same name.
COMMANDS = (
    "serve",
    "demo",
    "replay",
    "init",
    "backfill",
    "fit",
    "check",
    "status",
    "accept",
    "restore",
    "mark",
)


def show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"ridgewatch {version('ridgewatch')}")
        raise typer.Exit


def about(
    version: Annotated[
        bool, typer.Option("--version", callback=show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Pages only for the latency and cost that your requests do not explain."""


def build() -> typer.Typer:
    app = typer.Typer(
        callback=about,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for name in COMMANDS:
        app.command()(getattr(import_module(f"{__name__}.{name}"), name))
    return app


def main() -> None:
    # The matrices are small: BLAS threads would only spin, and slow the start.
    if sys.argv[1:2] != ["fit"]:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build()(prog_name="ridgewatch")
    except UserError as error:
        say(f"error: {error}")
        sys.exit(1)
    except OSError as error:
        say(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
        sys.exit(1)
