"""`ridgewatch fit`: any regcore model on a file."""

import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from ridgewatch.cli.options import say
from ridgewatch.errors import UserError

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    import regcore

Model = Literal["ols", "ridge", "lasso", "elastic-net", "huber", "logistic"]
Cov = Literal["classical", "HC0", "HC1", "HC2", "HC3", "cluster", "HAC"]
Adjust = Literal["holm", "bh"]

# A word of a formula that is not a function, or any name in backticks.
COLUMN = re.compile(r"`([^`]+)`|\b([^\W\d]\w*)\b(?!\s*\()")
# The term that stands for every other column.
EVERY_COLUMN = re.compile(r"(?<![\w)])\.(?!\w)")
# What a date has and a version number or a model's name lacks.
DATE = r"^\d{4}[-/.]\d\d?[-/.]\d|^\d\d?[-/]\d\d?[-/]\d\d|[ .,-](19|20)\d\d\b|\d:\d\d"
# The models that each option applies to.
APPLIES = {
    "alpha": ("ridge", "lasso", "elastic-net", "logistic"),
    "standardize": ("ridge", "lasso", "elastic-net", "logistic"),
    "l1_ratio": ("elastic-net",),
    "folds": ("lasso", "elastic-net"),
    "cov": ("ols", "logistic"),
    "groups": ("ols", "logistic"),
    "lags": ("ols", "logistic"),
}


def in_shell_terms(text: str) -> str:
    """regcore's advice names keywords, which here are options."""
    return re.sub(r'\b(cov|alpha)="?([\w.]*\w)"?', r"--\1 \2", text)


def dated(name: str, column: "pa.Array") -> "pa.Array":
    """A column of text as times if every value is one, read as `replay` reads them; otherwise unchanged."""
    import numpy as np
    import pyarrow as pa

    from ridgewatch.config import built_in
    from ridgewatch.ingest.columns import times, values

    present = column.drop_null()
    if not len(present) or not values.matches(present, DATE).all():
        return column
    habits = times.habits(present)
    monitor = built_in()["http"].model_copy(
        update={key: habit or "day_first" for key, habit in habits.items()}
    )
    seconds = times.seconds(column, monitor).values
    if np.count_nonzero(np.isfinite(seconds)) < len(present):
        return column
    if None in habits.values():
        raise UserError(
            f"{name} holds dates such as {present[0].as_py()!r} that could be day or month first; "
            "write them as year-month-day"
        )
    ticks = pa.array(np.round(seconds * 1e6), mask=~np.isfinite(seconds))
    return ticks.cast(pa.int64()).cast(pa.timestamp("us", "UTC"))


def read(path: Path, wanted: list[str], everything: bool) -> "pd.DataFrame":
    """The file, with the `wanted` columns spelled as asked, and dates parsed in those or `everything`."""
    from ridgewatch.ingest.columns import values
    from ridgewatch.ingest.formats import names
    from ridgewatch.ingest.logs.files import read_table

    table = read_table(path)
    found = names.match(wanted, table.column_names)
    spelled = {at: name for name, at in found.items() if table.column_names[at] not in wanted}
    table = table.rename_columns([spelled.get(at, name) for at, name in enumerate(table.column_names)])
    for at, name in enumerate(table.column_names):
        if (everything or name in wanted) and values.is_text(column := table[name].combine_chunks()):
            table = table.set_column(at, name, dated(name, column))
    frame: pd.DataFrame = table.to_pandas()
    return frame


def fitted(model: str, formula: str, frame: "pd.DataFrame", options: dict[str, Any]) -> "regcore.Fit":
    """The model under the options that were given. With no penalty given, cross-validation picks one."""
    import regcore

    options = {name: value for name, value in options.items() if value is not None}
    for name in options:
        if model not in APPLIES.get(name, [model]):
            raise UserError(f"--{name.replace('_', '-')} applies only to --model {', '.join(APPLIES[name])}")
    if "folds" in options and "alpha" in options:
        raise UserError("--folds chooses the penalty, so leave --alpha out")
    if "groups" in options or "lags" in options:
        options.setdefault("cov", "cluster" if "groups" in options else "HAC")
    if model in ("ridge", "lasso", "elastic-net") and "alpha" not in options:
        model += "_cv"
    fit: regcore.Fit = getattr(regcore.formula, model.replace("-", "_"))(
        formula, frame, missing="drop", **options
    )
    if dropped := len(frame) - int(fit.nobs):
        say(f"note: left out {dropped:,} of {len(frame):,} rows, for a missing value or a weight of 0")
    return fit


def fit(
    file: Annotated[Path, typer.Argument(help="CSV, NDJSON or Parquet, gzipped or not.")],
    formula: Annotated[str, typer.Argument(help='Such as "latency ~ log(tokens) * C(model)".')],
    model: Annotated[Model, typer.Option(help="The kind of regression.")] = "ols",
    alpha: Annotated[
        float | None,
        typer.Option(help="The penalty. Without it: chosen by cross-validation; 0 for logistic."),
    ] = None,
    l1_ratio: Annotated[float | None, typer.Option(help="The lasso's share of an elastic net: 0.5.")] = None,
    folds: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Cross-validate the lasso by holding out each value.")
    ] = None,
    standardize: Annotated[
        bool | None, typer.Option(help="Whether the penalty applies to standardised features: it does.")
    ] = None,
    weights: Annotated[str | None, typer.Option(metavar="COLUMN", help="Each row's weight.")] = None,
    cov: Annotated[
        Cov | None, typer.Option(case_sensitive=False, help="The kind of standard errors.")
    ] = None,
    groups: Annotated[str | None, typer.Option(metavar="COLUMN", help="Cluster the errors by this.")] = None,
    lags: Annotated[int | None, typer.Option(help="How many rows HAC errors reach.")] = None,
    level: Annotated[float, typer.Option(help="The level of intervals.")] = 0.95,
    test: Annotated[
        list[str] | None,
        typer.Option(help='Test that a term is zero, or equations such as "a = 2*b". Repeatable.'),
    ] = None,
    adjust: Annotated[
        Adjust | None, typer.Option(help="Correct the features' p-values for being many.")
    ] = None,
    costs: Annotated[
        tuple[float, float] | None,
        typer.Option(
            metavar="FP FN", help="Find the best threshold, given the costs of a false 1 and a false 0."
        ),
    ] = None,
    predict: Annotated[Path | None, typer.Option(metavar="FILE", help="Predict these rows too.")] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the plots as PNG, SVG or PDF.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Fit a regression to a file, and test its assumptions."""
    import msgspec

    from regcore import Report

    options = {"alpha": alpha, "l1_ratio": l1_ratio, "standardize": standardize, "weights": weights}
    options |= {"cov": cov, "groups": groups, "lags": lags, "folds": folds}
    wanted = [*filter(None, [weights, groups, folds]), *map("".join, COLUMN.findall(formula))]
    everything = bool(EVERY_COLUMN.search(formula))
    frame, new = (
        read(file, wanted, everything),
        None if predict is None else read(predict, wanted, everything),
    )
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            result = fitted(model, formula, frame, options)
            new_weights = None if new is None else new.get(weights)
            report = Report(result, level, test or (), adjust, costs, new, new_weights)
            text = msgspec.json.encode(report.as_dict()).decode() if as_json else in_shell_terms(str(report))
            for message in dict.fromkeys(str(warning.message) for warning in caught):
                say(f"warning: {message}")
        print(text, flush=True)
        if plot is not None:
            result.plot().savefig(plot, format=plot.suffix[1:] or "png", dpi=120)
            say(f"wrote {plot}")
    except (ValueError, ImportError) as error:
        raise UserError(in_shell_terms(str(error))) from error
