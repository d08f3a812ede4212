"""Raw columns, which every source gives to the validation, and how decoded values become one."""

import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from types import GenericAlias
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ridgewatch.config import Role
from ridgewatch.ingest.columns.values import NESTED, NUMBER, TEXT, Mask, Places, clipped
from ridgewatch.ingest.limits import MAX_TEXT

TYPES: dict[Role, Any] = {
    "time": float | str | None,
    "amount": float | str | None,
    "feature": float | bool | str | None,
    "text": str | int | float | bool | None,
}
LISTS: dict[Role, Any] = {role: GenericAlias(list, kind) for role, kind in TYPES.items()}


@dataclass
class Chunk:
    """Rows as their source had them. A field that no row has may be left out."""

    columns: dict[str, pa.Array]
    size: int
    broken: Mapping[int, str] = field(default_factory=dict)  # rows that could not be read, and why

    def __post_init__(self) -> None:
        self.columns = {name: clipped(column, MAX_TEXT) for name, column in self.columns.items()}

    @property
    def types(self) -> dict[str, pa.DataType]:
        return {name: column.type for name, column in self.columns.items()}

    @classmethod
    def joined(cls, chunks: Sequence["Chunk"]) -> "Chunk":
        """Of chunks with the same `types`."""
        if len(chunks) == 1:
            return chunks[0]
        columns = {name: pa.concat_arrays([c.columns[name] for c in chunks]) for name in chunks[0].columns}
        return cls(columns, sum(c.size for c in chunks), renumbered((c.size, c.broken) for c in chunks))

    def take(self, rows: Places) -> "Chunk":
        broken = {at: self.broken[row] for at, row in enumerate(rows.tolist()) if row in self.broken}
        return Chunk({name: column.take(rows) for name, column in self.columns.items()}, len(rows), broken)


def renumbered(parts: Iterable[tuple[int, Mapping[int, str] | None]]) -> dict[int, str]:
    """The broken rows of parts of these sizes, once they are put together."""
    result, start = {}, 0
    for size, broken in parts:
        if broken:
            result.update({start + row: why for row, why in broken.items()})
        start += size
    return result


def from_array(values: NDArray[Any], given: Mask, role: Role) -> pa.Array:
    """A field's column, of which one value at least is given."""
    gaps = ~given if np.count_nonzero(given) < len(given) else None
    if values.dtype.kind in ("b" if role == "text" else "if"):
        return pa.array(values if role == "text" else values.astype(float, copy=False), mask=gaps)
    return from_values((values if gaps is None else np.where(gaps, None, values)).tolist(), role)  # type: ignore[call-overload]


def from_values(values: list[Any], role: Role) -> pa.Array:
    """The same from values of any type, with None for a gap."""
    try:
        return from_plain(msgspec.convert(values, LISTS[role]), role)
    except (msgspec.ValidationError, UnicodeError, OverflowError):
        return from_plain([plain(value, role) for value in values], role)


def plain(value: Any, role: Role) -> Any:
    """A value of the type that its role allows."""
    if value is None or isinstance(value, str | float):
        return value
    if isinstance(value, bool):
        return value if role in ("feature", "text") else _spell(value)
    if isinstance(value, int):
        return value if role == "text" else float(value) if abs(value) < 1e308 else math.inf
    return NESTED


def _spell(value: Any) -> str:
    """A value as a CSV file would have it, so that 200, 200.0 and "200" name one segment."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return (
        str(value).removesuffix(".0")
        if isinstance(value, float)
        else str(value).encode(errors="replace").decode()
    )


def from_plain(values: list[Any], role: Role) -> pa.Array:
    """The same from values that are already of their role's TYPES."""
    if role != "text" and type(values[0]) is float:
        with suppress(struct.error):  # twice as fast as Arrow's conversion, where every value is a number
            packed = struct.pack(f"{len(values)}d", *values)
            return pa.Array.from_buffers(pa.float64(), len(values), [None, pa.py_buffer(packed)])
    first = values[0] if values[0] is not None else next(value for value in values if value is not None)
    with suppress(pa.ArrowException, UnicodeError, OverflowError):
        if isinstance(first, str):
            return pa.array(values, TEXT)
        if role != "text":
            return pa.array(values, NUMBER)
        if (kinds := set(map(type, values)) - {type(None)}) in ({bool}, {int}):
            return pa.array(values, pa.bool_() if bool in kinds else pa.int64())
    if role != "text":  # among text, 1.234 as a JSON number must not be taken for 1,234
        values = [f"{value:.17e}" if isinstance(value, float) else value for value in values]
    return pa.array([None if value is None else _spell(value) for value in values], TEXT)
