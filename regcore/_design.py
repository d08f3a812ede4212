"""From a formula and a table to X and y, through formulaic."""

from __future__ import annotations

import ast
import builtins
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.materializers import PandasMaterializer
from formulaic.parser.algos.tokenize import tokenize
from formulaic.transforms import TRANSFORMS
from formulaic.utils.constraints import LinearConstraints

from ._errors import listed
from ._input import Encoded, Terms, as_frame
from ._table import per_row_options, plain, require_columns, require_real_categories, usable_rows
from ._types import Array

_BY_ROW = re.compile(r"(?:C|log|log1p|log2|log10|sqrt|exp|center|scale)\(\w+\)")
_QUOTED = re.compile(r"`([^`]*)`|\bQ\(['\"](.*?)['\"]\)")


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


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

    # A few fitted rows, and their encoding among all the others.
    probes: tuple[pd.DataFrame, Array] | None = None

    def encode(self, X: Any) -> tuple[Any, dict[int, str]]:
        if self._pooled:
            raise ValueError(
                f"{listed(self._pooled)} depends on the other rows of the table, so it would mean something "
                "else for new rows; use center(x) or scale(x), which remember the fit, or add it as a column"
            )
        frame = as_frame(X)
        require_columns(self.uses, frame)
        table = plain(frame, self.uses)
        for name in self.uses:
            numeric = self.probes is not None and self.probes[0][name].dtype.kind == "f"
            if numeric and self.uses[name] <= {"plain", "arithmetic"} and table[name].dtype == object:
                if table[name].notna().any():
                    raise ValueError(f"{name} held numbers in the fit, but holds text in the new rows")
                table[name] = np.nan
        matrix, factors = _evaluated(self.spec, table, self.context)
        X, strays = _features(matrix, self.intercept).copy(), _strays(self.spec, factors)
        X[list(strays)] = np.nan
        return X, strays

    @cached_property
    def _pooled(self) -> list[str]:
        """The columns, such as I(x - x.mean()), whose value for a row changes when it is taken alone."""
        if self.probes is None:
            return []
        table, expected = self.probes
        differs, rounding = (
            np.zeros(len(self.features), dtype=bool),
            1e-9 * np.abs(expected).max(axis=0, initial=0),
        )
        for at, row in enumerate(expected):
            alone = _evaluated(self.spec, table.iloc[[at]].reset_index(drop=True), self.context)[0]
            differs |= ~np.isclose(_features(alone, self.intercept)[0], row, rtol=1e-6, atol=rounding)
        return [self.features[j] for j in np.flatnonzero(differs)]


def _probe_rows(spec: Any, matrix: Array) -> list[int]:
    """The rows of the least and greatest value of each term that is computed by an expression."""
    rows = set()
    for term, at in spec.term_indices.items():
        if at and any(
            f.eval_method.value == "python" and not _BY_ROW.fullmatch(f.expr) for f in term.factors
        ):
            rows |= {int(matrix[:, at[0]].argmin()), int(matrix[:, at[0]].argmax())}
    return sorted(rows)


def _refuse_idle_powers(formula: str) -> None:
    """In a formula, x^2 crosses x with itself, which silently leaves x."""
    tokens = list(tokenize(formula))
    for base, operator, power in zip(tokens, tokens[1:], tokens[2:], strict=False):
        if operator.token in ("^", "**") and base.token != ")":
            raise ValueError(
                f"in a formula, {base}{operator}{power} is no power: "
                f"write I({base}**{power}), or poly({base}, {power}) for every power up to it"
            )


def _parsed(formula: str, frame: pd.DataFrame) -> Any:
    try:
        parsed = Formula(
            formula, _context={"__formulaic_variables_available__": list(map(str, frame.columns))}
        )
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(f"the formula cannot be read: {_first_line(error)}") from error
    if not hasattr(parsed, "lhs") or isinstance(parsed.rhs, tuple) or len(parsed.lhs) != 1:
        raise ValueError('a formula needs one response, a tilde and its terms, as in "y ~ a + b"')
    _refuse_idle_powers(formula)
    return parsed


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
    require_columns(uses, frame)
    used, per_row = frame[list(uses)], per_row_options(frame, options)
    rows = usable_rows(used, per_row, missing)
    table = plain(used.iloc[rows], uses)
    require_real_categories(table, uses)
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
    features, at = _features(matrices.rhs, intercept), _probe_rows(spec, np.asarray(matrices.rhs))
    names, probes = tuple(spec.column_names[intercept:]), (table.iloc[at], features[at])
    terms = _FormulaTerms(names, intercept, response, True, spans, spec, read, context, probes)
    chosen = {str(key): values.iloc[rows].to_numpy() for key, values in per_row.items()}
    X = Encoded(features, terms, rows)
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
