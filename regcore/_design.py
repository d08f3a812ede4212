"""From a formula and a table to X and y, through formulaic."""

from __future__ import annotations

import ast
import builtins
import difflib
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.materializers import PandasMaterializer
from formulaic.transforms import TRANSFORMS
from formulaic.utils.constraints import LinearConstraints

from ._errors import listed
from ._input import Encoded, Terms, require_aligned
from ._types import Array, Index

# A text column used by mistake, such as an id, would otherwise fill memory with its dummies.
_MOST_LEVELS = 2000
_PER_ROW = ("weights", "groups", "folds")
_QUOTED = re.compile(r"`([^`]*)`|\bQ\(['\"](.*?)['\"]\)")


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


def _require_columns(names: Iterable[str], frame: pd.DataFrame) -> None:
    columns = [str(column) for column in frame.columns]
    for name in names:
        if columns.count(name) > 1:
            raise ValueError(f"there are {columns.count(name)} columns called {name}")
        if name not in columns:
            close = difflib.get_close_matches(name, columns, 1)
            hint = f"did you mean {close[0]}?" if close else f"the columns are {listed(columns, 30)}"
            raise ValueError(f"there is no column {name}; {hint}")


def _reads(terms: Any, frame: pd.DataFrame, context: Mapping[str, Any]) -> dict[str, set[str]]:
    """The columns read, each with its uses: "plain", "category", "inside" C() or "arithmetic".

    Formulaic's `required_variables` leaves out the arguments of stateful transforms such as `poly`.
    """
    uses: dict[str, set[str]] = {}
    for factor in (factor for term in terms for factor in term.factors):
        if factor.eval_method.value == "lookup" and (factor.expr in frame or factor.expr not in context):
            uses.setdefault(factor.expr, set()).add("plain")
        elif factor.eval_method.value == "python":
            nodes = list(ast.walk(ast.parse(_QUOTED.sub("(0)", factor.expr), mode="eval")))
            called = {node.func for node in nodes if isinstance(node, ast.Call)}
            names = [node.id for node in nodes if isinstance(node, ast.Name) and node not in called]
            known = {*context, *TRANSFORMS, *dir(builtins)} - set(frame.columns)
            for name in [
                *(name for name in names if name not in known),
                *map("".join, _QUOTED.findall(factor.expr)),
            ]:
                use = "arithmetic" if not factor.expr.startswith("C(") else "inside"
                uses.setdefault(name, set()).add("category" if factor.expr == f"C({name})" else use)
    return uses


def _seconds(column: pd.Series[Any]) -> Array:
    """Durations in seconds, and times in seconds since 1970, UTC unless they say otherwise."""
    if column.dtype.kind == "M":
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    return np.asarray(column.to_numpy() / np.timedelta64(1, "s"), dtype=float)


def _plain(frame: pd.DataFrame, uses: Mapping[str, set[str]]) -> pd.DataFrame:
    """The used columns, in the types that formulaic handles correctly."""
    columns: dict[str, Any] = {}
    for name, use in uses.items():
        column = frame[name].infer_objects()
        if isinstance(column.dtype, pd.CategoricalDtype):
            columns[name] = column.cat.remove_unused_categories().array
        elif column.dtype.kind in "mM":
            columns[name] = _seconds(column) if use == {"plain"} else column.array
        elif column.dtype.kind not in "biuf":
            columns[name] = pd.Series(column.to_numpy(object, na_value=np.nan), dtype=object)
        elif column.hasnans or (column.dtype.kind in "iu" and "arithmetic" in use):
            # A power of an integer column would overflow silently.
            columns[name] = column.to_numpy(float, na_value=np.nan)
        else:
            columns[name] = column.to_numpy(float if use == {"plain"} else None)
    return pd.DataFrame(columns, index=pd.RangeIndex(len(frame)))


def _evaluated(formula: Any, table: pd.DataFrame, context: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The model matrices, and each factor's values."""
    materializer = PandasMaterializer(table, context={"sqrt": np.sqrt, "log1p": np.log1p, **context})
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            # New categories, and values such as log(0), are reported by row instead.
            warnings.simplefilter("ignore", DataMismatchWarning)
            warnings.filterwarnings("ignore", "Constructing a Categorical")
            matrices = materializer.get_model_matrix(formula, na_action="ignore", output="numpy")
    except (FormulaicError, TypeError) as error:
        raise ValueError(f"the formula cannot be evaluated: {_first_line(error)}") from error
    return matrices, {name: factor.values for name, factor in materializer.factor_cache.items()}


def _levels(spec: Any) -> dict[str, list[Any]]:
    """The categories of each categorical factor."""
    return {
        name: state["categories"] for name, (_, state) in spec.encoder_state.items() if "categories" in state
    }


def _strays(spec: Any, factors: dict[str, Any]) -> dict[int, str]:
    """The rows whose category the spec lacks, which formulaic would encode as the first category."""
    strays = {}
    for name, levels in _levels(spec).items():
        values = np.asarray(factors[name].__wrapped__, dtype=object)
        for row in np.flatnonzero(~pd.Series(values, dtype=object).isin(levels)).tolist():
            value = values[row]
            strays[row] = f"{name} is missing" if pd.isna(value) else f"{name} has the new category {value!r}"
    return strays


def _features(matrix: Any, intercept: bool) -> Array:
    return np.asarray(matrix, dtype=float)[:, int(intercept) :]


@dataclass(frozen=True, eq=False)
class _FormulaTerms(Terms):
    spec: Any = None
    uses: Mapping[str, set[str]] = field(default_factory=dict)
    context: Mapping[str, Any] = field(default_factory=dict)

    def encode(self, X: Any) -> tuple[Any, dict[int, str]]:
        frame = pd.DataFrame([X] if isinstance(X, Mapping) and not any(map(np.ndim, X.values())) else X)
        _require_columns(self.uses, frame)
        matrix, factors = _evaluated(self.spec, _plain(frame, self.uses), self.context)
        X, strays = _features(matrix, self.intercept).copy(), _strays(self.spec, factors)
        X[list(strays)] = np.nan
        return X, strays


def _parsed(formula: str, frame: pd.DataFrame) -> Any:
    try:
        parsed = Formula(
            formula, _context={"__formulaic_variables_available__": list(map(str, frame.columns))}
        )
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(f"the formula cannot be read: {_first_line(error)}") from error
    if not hasattr(parsed, "lhs") or isinstance(parsed.rhs, tuple) or len(parsed.lhs) != 1:
        raise ValueError('a formula needs one response, a tilde and its terms, as in "y ~ a + b"')
    return parsed


def _per_row(frame: pd.DataFrame, options: Mapping[str, Any]) -> pd.DataFrame:
    """The options that hold a value for each row, or name a column that does."""
    columns = {}
    for key in _PER_ROW:
        values: Any = options.get(key)
        if isinstance(values, str):
            _require_columns([values], frame)
            values = frame[values]
        if np.ndim(values):
            require_aligned(frame, values)
            if np.shape(values) != (len(frame),):
                raise ValueError(f"{key} has shape {np.shape(values)}, but there are {len(frame)} rows")
            columns[key] = pd.Series(values).array
    return pd.DataFrame(columns, index=pd.RangeIndex(len(frame)))


def _usable(used: pd.DataFrame, per_row: pd.DataFrame, missing: str) -> Index:
    """The rows to fit. Those of weight 0 go before encoding, so that they add no category."""
    absent = pd.concat([used.reset_index(drop=True).isna(), per_row.isna()], axis=1)
    if "weights" in per_row:
        absent = absent[~per_row["weights"].isin([0])]
    if missing == "raise" and (counts := absent.sum()).any():
        what = listed([f"{name} in {count:,}" for name, count in counts.items() if count])
        raise ValueError(
            f'values are missing ({what} of {len(used):,} rows); fill them, or pass missing="drop"'
        )
    rows: Index = absent.index[~absent.any(axis=1)].to_numpy(np.intp)
    if not len(rows):
        raise ValueError(
            "there are no rows to fit" + ": each has a missing value or weight 0" * bool(len(used))
        )
    return rows


def _require_real_categories(table: pd.DataFrame, uses: Mapping[str, set[str]]) -> None:
    """Refuse a column that would become dummies by accident."""
    for name, use in uses.items():
        text = "plain" in use and table[name].dtype == object
        if not (text or "category" in use or isinstance(table[name].dtype, pd.CategoricalDtype)):
            continue
        levels, mend = pd.Series(table[name].unique()), f"if it is a category, write C({name})"
        if text and (words := pd.to_numeric(levels, errors="coerce").isna()).mean() < 0.5:
            if not words.any():
                raise ValueError(
                    f"{name} holds numbers as text; look for stray words in its column or, {mend}"
                )
            example = levels[words.argmax()]
            raise ValueError(
                f"{name} is mostly numbers, but holds text such as {example!r}; mend that or, {mend}"
            )
        if text and len(levels) > max(20, len(table) / 2):
            raise ValueError(f"{name} is text that differs in most rows, such as {levels[0]!r}; {mend}")
        if len(levels) > _MOST_LEVELS:
            raise ValueError(f"{name} has {len(levels):,} categories, and the limit is {_MOST_LEVELS:,}")


def design(
    formula: str, frame: pd.DataFrame, missing: str, context: Mapping[str, Any], options: Mapping[str, Any]
) -> tuple[Encoded, Array, dict[str, Any]]:
    """X, y and the model's options for the rows used."""
    if missing not in ("raise", "drop"):
        raise ValueError(f'missing must be "raise" or "drop", not {missing!r}')
    if "intercept" in options:
        raise ValueError('the formula decides the intercept: end it with "- 1" to leave it out')
    parsed = _parsed(formula, frame)
    uses = _reads([*parsed.lhs, *parsed.rhs], frame, context)
    _require_columns(uses, frame)
    used, per_row = frame[list(uses)], _per_row(frame, options)
    rows = _usable(used, per_row, missing)
    table = _plain(used.iloc[rows], uses)
    _require_real_categories(table, uses)
    matrices, factors = _evaluated(parsed, table, context)
    spec, response = matrices.rhs.model_spec, str(parsed.lhs[0])
    if _levels(matrices.lhs.model_spec) or matrices.lhs.shape[1] != 1:
        raise ValueError(
            f"the response {response} must be one column of numbers; "
            f"for a category, write I({response} == 'value')"
        )
    for row, reason in _strays(spec, factors).items():
        raise ValueError(f"{reason} at row {rows[row]} (counting from 0)")
    spans = {str(term): tuple(spec.column_names[j] for j in at) for term, at in spec.term_indices.items()}
    intercept = spans.pop("1", None) is not None
    read = {name: uses[name] for name in _reads(parsed.rhs, frame, context)}
    terms = _FormulaTerms(
        tuple(spec.column_names[intercept:]), intercept, response, True, spans, spec, read, context
    )
    chosen = {str(key): values.iloc[rows].to_numpy() for key, values in per_row.items()}
    X = Encoded(_features(matrices.rhs, intercept), terms, rows)
    return X, _features(matrices.lhs, False)[:, 0], {**options, **chosen}


def constraints(equations: str, names: Sequence[str]) -> tuple[Array, Array]:
    """The matrix and the values of equations such as "a = 2 * b, c = 1"."""
    try:
        parsed = LinearConstraints.from_spec(equations, names)
    except (FormulaicError, KeyError, RuntimeError) as error:
        raise ValueError(
            f"cannot read the constraints ({_first_line(error)}); they are linear equations in "
            f"{listed(names)}, with backticks round a name that is not a word"
        ) from error
    return np.asarray(parsed.constraint_matrix, dtype=float), np.asarray(
        parsed.constraint_values, dtype=float
    )
