"""The spans of an OTLP export as columns, whichever form they came in."""

from array import array
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ridgewatch.ingest.columns.values import Floats, Mask, Places
from ridgewatch.ingest.limits import MAX_PARTS, MAX_SPANS, too_large

SERVER, ERROR = 2, 2  # a span's kind, and its status
STRIDE = 32  # spans whose attributes are copied at a time, to find their keys: they may hold whole prompts


class Field(NamedTuple):
    """One value for each span, of whatever type its sender chose."""

    values: NDArray[Any]
    given: Mask

    @classmethod
    def of(cls, values: list[Any] | NDArray[Any]) -> "Field":
        """From values with no gap."""
        if isinstance(values, list):
            values = np.fromiter(values, object, len(values))
        return cls(values, np.ones(len(values), bool))

    @classmethod
    def sparse(cls, values: list[Any]) -> "Field":
        """From values with None for a gap."""
        return cls(cls.of(values).values, np.array([value is not None for value in values], bool))

    def take(self, rows: Places) -> "Field":
        return Field(self.values[rows], self.given[rows])

    def otherwise(self, other: "Field") -> "Field":
        values = self.values if self.values.dtype == other.values.dtype else self.values.astype(object)
        return Field(np.where(self.given, values, other.values), self.given | other.given)

    def or_zero(self, where: Mask | bool = True) -> "Field":
        return Field(np.where(self.given, self.values, 0), self.given | where)

    def where(self, keep: Mask) -> "Field":
        return Field(self.values, self.given & keep)

    def meets(self, test: Callable[[str], bool]) -> Mask:
        """Whether a value passes a test, which gets each distinct one as text in lower case."""
        if not np.count_nonzero(self.given):
            return self.given
        flags, values = np.zeros(len(self.given), bool), self.values[self.given].tolist()
        if passing := {value for value in set(values) if test(str(value).lower())}:
            flags[self.given] = list(map(passing.__contains__, values))
        return flags

    def numbers(self) -> Floats:
        """NaN where there is none."""
        try:
            return np.where(self.given, self.values.astype(float), np.nan)
        except (ValueError, OverflowError):
            found = np.full(len(self.given), np.nan)
            for at in np.flatnonzero(self.given):
                with suppress(ValueError, OverflowError):
                    found[at] = self.values[at]
            return found


class Form(NamedTuple):
    """How to read a list of attributes. A value that is empty or nested counts as not given."""

    keys: Callable[[list[Any]], list[str]]
    values: Callable[[list[Any]], Field]


class Attributes:
    """The wanted attributes of all spans, or of all resources. A value is decoded only if it is asked for."""

    def __init__(self, lists: list[Sequence[Any]], form: Form, wanted: Mapping[str, int]) -> None:
        """`wanted` numbers the names from 1."""
        self.lists, self.form, self.wanted = lists, form, wanted
        counts = list(map(len, lists))
        if sum(counts) > MAX_PARTS:
            raise too_large(f"{MAX_PARTS:,} attributes")
        kept: list[Any] = []
        numbers = array("I")
        for start in range(0, len(lists), STRIDE):
            pairs: list[Any] = []
            for owned in lists[start : start + STRIDE]:
                pairs += owned[:]
            found = list(map(wanted.get, form.keys(pairs), repeat(0)))
            kept += compress(pairs, found)
            numbers.fromlist(found)
        codes = np.asarray(numbers)
        self.pairs, self.codes = np.fromiter(kept, object, len(kept)), codes[codes != 0]
        self.owners = np.arange(len(lists)).repeat(counts)[codes != 0]
        self.present = set(np.bincount(self.codes).nonzero()[0].tolist())

    def first(self, names: Iterable[str]) -> Field | None:
        """For each owner, the first of these attributes that it has. None if no owner has any."""
        result = None
        for code in filter(self.present.__contains__, map(self.wanted.get, names)):
            (at,) = (self.codes == code).nonzero()
            if result and not len(at := at[~result.given[self.owners[at]]]):
                continue
            found, owners = self.form.values(self.pairs[at].tolist()), self.owners[at]
            field = Field(np.zeros(len(self.lists), found.values.dtype), np.zeros(len(self.lists), bool))
            field.values[owners], field.given[owners] = found
            result = result.otherwise(field) if result else field
        return result

    def keys_of(self, owner: int) -> list[str]:
        return self.form.keys(list(self.lists[owner][:200]))


@dataclass
class Spans:
    trace_ids: list[bytes]
    span_ids: list[bytes]
    parent_ids: list[bytes]
    start: NDArray[np.uint64]  # in nanoseconds; 0 if it is not set
    end: NDArray[np.uint64]
    server: Mask
    error: Mask
    attributes: Attributes
    resources: Attributes
    outline: "Outline"

    def __post_init__(self) -> None:
        self.absent = Field(np.zeros(len(self.end)), np.zeros(len(self.end), bool))

    def first(self, names: Collection[str]) -> Field:
        """The first of these attributes that a span has, or else that its resource has."""
        own, shared = self.attributes.first(names), self.resources.first(names)
        if shared is None:
            return own or self.absent
        shared = shared.take(self.outline.resource)
        return own.otherwise(shared) if own else shared


class Outline:
    """An export's resources, scopes and spans, each in one list. It takes protobuf's messages or JSON's."""

    def __init__(self, groups: Sequence[Any]) -> None:
        self.spans: list[Any] = []
        self.scopes: list[Any] = []
        sizes, resources = [], []
        room = _room(MAX_SPANS, groups)
        for number, group in enumerate(groups[:]):  # protobuf slices faster than it iterates
            room = _room(room, scopes := group.scope_spans or ())
            for scope in scopes[:]:
                room = _room(room, spans := scope.spans or ())
                self.spans += spans[:]
                self.scopes.append(scope)
                sizes.append(len(spans))
                resources.append(number)
        self.scope = np.repeat(np.arange(len(sizes)), sizes)  # of each span
        self.resource = np.array(resources, np.intp)[self.scope]

    def span_names(self) -> Field:
        return Field.sparse([span.name for span in self.spans])

    def within(self, library: str) -> Mask:
        """Whether the name of a span's scope begins so."""
        names = ((scope.scope and scope.scope.name) or "" for scope in self.scopes)
        return np.array([name.startswith(library) for name in names], bool)[self.scope]


def _room(room: int, parts: Sequence[Any]) -> int:
    if len(parts) > room:
        raise too_large(f"{MAX_SPANS:,} spans, scopes and resources")
    return room - len(parts)
