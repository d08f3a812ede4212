"""The columns and rows of a table that a formula uses, checked and in plain types."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ._errors import listed
from ._input import require_aligned
from ._types import Array, Index

# A text column used by mistake, such as an id, would otherwise fill memory with its dummies.
_MOST_LEVELS = 2000
_PER_ROW = ("weights", "groups", "folds")


def require_columns(names: Iterable[str], frame: pd.DataFrame) -> None:
    """Refuse a name that is not exactly one column, and suggest the nearest."""
    columns = [str(column) for column in frame.columns]
    for name in names:
        if columns.count(name) > 1:
            raise ValueError(f"there are {columns.count(name)} columns called {name}")
        if name not in columns:
            close = difflib.get_close_matches(name, columns, 1)
            hint = f"did you mean {close[0]}?" if close else f"the columns are {listed(columns, 30)}"
            raise ValueError(f"there is no column {name}; {hint}")


def _seconds(column: pd.Series[Any]) -> Array:
    """Durations in seconds, and times in seconds since 1970, UTC unless they say otherwise."""
    if column.dtype.kind == "M":
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    return np.asarray(column.to_numpy() / np.timedelta64(1, "s"), dtype=float)


def plain(frame: pd.DataFrame, uses: Mapping[str, set[str]]) -> pd.DataFrame:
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


def per_row_options(frame: pd.DataFrame, options: Mapping[str, Any]) -> pd.DataFrame:
    """The options that hold a value for each row, or name a column that does."""
    columns = {}
    for key in _PER_ROW:
        values: Any = options.get(key)
        if isinstance(values, str):
            require_columns([values], frame)
            values = frame[values]
        if np.ndim(values):
            require_aligned(frame, values)
            if np.shape(values) != (len(frame),):
                raise ValueError(f"{key} has shape {np.shape(values)}, but there are {len(frame)} rows")
            columns[key] = pd.Series(values).array
    return pd.DataFrame(columns, index=pd.RangeIndex(len(frame)))


def usable_rows(used: pd.DataFrame, per_row: pd.DataFrame, missing: str) -> Index:
    """The rows to fit. Those of weight 0 go before encoding, so that they add no category."""
    absent = pd.concat([used.reset_index(drop=True).isna(), per_row.isna()], axis=1)
    if "weights" in per_row:
        absent = absent[~per_row["weights"].isin([0])]
    counts = absent.sum()
    what = listed([f"{name} in {count:,}" for name, count in counts.items() if count])
    if missing == "raise" and what:
        raise ValueError(
            f'values are missing ({what} of {len(used):,} rows); fill them, or pass missing="drop"'
        )
    rows: Index = absent.index[~absent.any(axis=1)].to_numpy(np.intp)
    if not len(rows):
        why = f": values are missing ({what} of {len(used):,} rows)" if what else ": every weight is 0"
        raise ValueError("there are no rows to fit" + why * bool(len(used)))
    return rows


def require_real_categories(table: pd.DataFrame, uses: Mapping[str, set[str]]) -> None:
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
