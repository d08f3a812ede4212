"""Events as light structs that hold only the wanted fields, and their way into columns."""

import math
import re
import struct
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice
from types import GenericAlias
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import astuple
from numpy.typing import NDArray

from ridgewatch.config import Role
from ridgewatch.errors import loose
from ridgewatch.ingest import documents
from ridgewatch.ingest.faults import BadInput
from ridgewatch.ingest.limits import MAX_EVENTS, too_large
from ridgewatch.ingest.text import decoded
from ridgewatch.ingest.validate import Validator
from ridgewatch.ingest.values import NESTED, NUMBER, TEXT, Mask
from ridgewatch.ingest.verdicts import Chunk

TYPES: dict[Role, Any] = {
    "time": float | str | None,
    "amount": float | str | None,
    "feature": float | bool | str | None,
    "text": str | int | float | bool | None,
}
LISTS: dict[Role, Any] = {role: GenericAlias(list, kind) for role, kind in TYPES.items()}
HEAD = 4_096  # bytes of a body in which to look for keys in another letter case
LOOSE = bytes(range(256)).lower().replace(b"-", b"_").replace(b" ", b"_")


class Rows(msgspec.Struct, gc=False):
    """One body, decoded and not yet validated."""

    events: list[Any]
    broken: dict[int, str] | None = None  # these positions hold an empty event
    sample: bytes | dict[str, Any] | None = None  # shows what the sender's fields are called
    table: Chunk | None = None  # instead of `events`, for a source that gives columns
    validator: Validator | None = None  # for a table with its own way of writing numbers and dates

    def __len__(self) -> int:
        return self.table.size if self.table else len(self.events)

    def names(self) -> Iterable[str]:
        first: Any = self.sample
        if isinstance(first, bytes):
            with suppress(BadInput):
                first = next(documents.stream(decoded([first[: 2**20]])), None)
        return islice(documents.paths(first), 1_000)


class Shape:
    """Reads these fields, and skips all others without building them."""

    batch = 20_000

    def __init__(self, fields: Mapping[str, Role]) -> None:
        self.fields = dict(fields)
        # For a.b.c, the objects `a` and `a.b` are kept as well, to look inside.
        self.parents = {name: [name[:at] for at, c in enumerate(name) if c == "."] for name in fields}
        self.keys = list(dict.fromkeys([*fields, *(key for keys in self.parents.values() for key in keys)]))
        slots = {f"f{index}": key for index, key in enumerate(self.keys)}
        names = {slot: key for slot, key in slots.items() if not re.search(r'["\\\x00-\x1f]', key)}
        self.fast = len(names) == len(slots)  # msgspec cannot match a key that needs an escape
        self.row: Any = msgspec.defstruct(
            "Row",
            [(slot, TYPES[fields[key]] if key in fields else Any, None) for slot, key in slots.items()],
            rename=names if self.fast else None,
            gc=False,
        )
        self.many: Any = GenericAlias(list, self.row)
        self.quick = documents.Quick(self.row)
        self.clock = next((name for name, role in fields.items() if role == "time"), "timestamp")
        self.loosely = {loose(name): name for name in fields}
        self.spellings = [(key := f'"{name}"'.encode(), key.translate(LOOSE)) for name in fields]

    def quickly(self, body: bytes) -> Rows | None:
        events = self.quick.read(body) if self.fast else None
        if events is None or (events and self._respelt(events[0], body[:HEAD])):
            return None
        return Rows(events, None, body)

    def _respelt(self, event: Any, head: bytes) -> bool:
        """Whether a field that the first event lacks seems to be there in another spelling."""
        plain = head.translate(LOOSE)
        for value, (exact, near) in zip(astuple(event), self.spellings, strict=False):
            if value is None and near in plain and exact not in head:
                return True
        return False

    def gather(self, items: Iterable[Any]) -> Rows:
        events: list[Any] = []
        broken, sample, items = {}, None, iter(items)
        while part := list(islice(items, 1_000)):
            for index, item in enumerate(part):
                if not isinstance(item, dict):
                    broken[len(events) + index] = documents.why_not_object(item)
                    part[index] = {}
            sample = sample or next(filter(None, part), None)
            keys = islice(set().union(*part) - self.fields.keys(), 1_000)
            respelt = {key: name for key in keys if (name := self.loosely.get(loose(key[:HEAD])))}
            for item in part if respelt else ():
                for key in sorted(item.keys() & respelt.keys()):
                    item.setdefault(respelt[key], item[key])
            events += self.convert(part)
            if len(events) > MAX_EVENTS:
                raise too_large(f"{MAX_EVENTS:,} events")
        return Rows(events, broken, sample)

    def convert(self, items: list[dict[str, Any]]) -> list[Any]:
        if self.fast:
            with suppress(msgspec.ValidationError, UnicodeError, OverflowError):
                return list(msgspec.convert(items, self.many))
        fields = self.fields.items()
        return [
            self.row(*(_plain(documents.dig(item, name), role) for name, role in fields)) for item in items
        ]

    def columns(self, events: list[Any]) -> dict[str, pa.Array]:
        flat: list[Any] = []
        for values in map(astuple, events):
            flat += values
        found = {key: flat[index :: len(self.keys)] for index, key in enumerate(self.keys)}
        columns = {}
        for name, role in self.fields.items():
            column = found[name]
            for key in self.parents[name]:
                if any(found[key]):
                    rest = name[len(key) + 1 :]
                    column = [
                        _plain(documents.dig(parent, rest), role) if value is None else value
                        for value, parent in zip(column, found[key], strict=True)
                    ]
            if column and (column[0] is not None or column.count(None) < len(column)):
                columns[name] = _array(column, role)
        return columns


def as_column(values: NDArray[Any], given: Mask, role: Role) -> pa.Array:
    """The same column that `Shape.columns` would make of these values, of which one at least is given."""
    gaps = ~given if np.count_nonzero(given) < len(given) else None
    if values.dtype.kind in ("b" if role == "text" else "if"):
        return pa.array(values if role == "text" else values.astype(float, copy=False), mask=gaps)
    return column_of((values if gaps is None else np.where(gaps, None, values)).tolist(), role)  # type: ignore[call-overload]


def column_of(values: list[Any], role: Role) -> pa.Array:
    """The same for values of any type, with None for a gap."""
    try:
        return _array(msgspec.convert(values, LISTS[role]), role)
    except (msgspec.ValidationError, UnicodeError, OverflowError):
        return _array([_plain(value, role) for value in values], role)


def _plain(value: Any, role: Role) -> Any:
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


def _array(values: list[Any], role: Role) -> pa.Array:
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
