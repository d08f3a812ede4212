"""What several commands share."""

import sys
from pathlib import Path
from typing import Annotated

import typer

ConfigOption = Annotated[
    Path | None,
    typer.Option(
        "--config",
        envvar="RIDGEWATCH_CONFIG",
        metavar="FILE",
        help="The configuration. Without it: ./ridgewatch.yaml, or else the built-in monitors.",
    ),
]
Files = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...", help="CSV, NDJSON, Parquet or OTLP JSON, compressed or not; - reads a pipe."
    ),
]
MonitorOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Only this monitor. Without it: all that fit the columns.")
]
InOrder = Annotated[
    bool, typer.Option("--in-order", help="For a log without times: take the rows in order, a second apart.")
]


def say(text: str) -> None:
    """Prints a line on standard error, which leaves standard output to the result."""
    print(text, file=sys.stderr)


def keep_pandas_out() -> None:
    """Arrow imports pandas, once, to see whether it is there: a fifth of a second and 50 MB."""
    import pyarrow as pa

    class NoPandas:
        def find_spec(self, name: str, *_: object, **__: object) -> None:
            if name == "pandas":
                raise ModuleNotFoundError(name)

    sys.meta_path.insert(0, finder := NoPandas())
    pa.array([0.0])
    sys.meta_path.remove(finder)
