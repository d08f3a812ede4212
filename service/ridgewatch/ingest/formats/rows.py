"""Events as light structs that hold only the wanted fields, and their way into columns."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice
from types import GenericAlias
from typing import Any

import msgspec
import pyarrow as pa
from msgspec.structs import astuple

from ridgewatch.config import Role
from ridgewatch.errors import loose
from ridgewatch.ingest.columns.chunks import TYPES, Chunk, from_plain, plain
from ridgewatch.ingest.columns.validate import Validator
from ridgewatch.ingest.faults import BadInput
from ridgewatch.ingest.formats import documents
from ridgewatch.ingest.formats.text import decoded
from ridgewatch.ingest.limits import MAX_EVENTS, too_large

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
        loosened = head.translate(LOOSE)
        for value, (exact, near) in zip(astuple(event), self.spellings, strict=False):
            if value is None and near in loosened and exact not in head:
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
            self.row(*(plain(documents.dig(item, name), role) for name, role in fields)) for item in items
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
                        plain(documents.dig(parent, rest), role) if value is None else value
                        for value, parent in zip(column, found[key], strict=True)
                    ]
            if column and (column[0] is not None or column.count(None) < len(column)):
                columns[name] = from_plain(column, role)
        return columns
