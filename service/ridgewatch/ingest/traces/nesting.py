"""Picks one span for each model call, where frameworks and clients each report it in nested spans.

The innermost span is kept: it ends first, so it arrives first, and it times the call most closely.
Within a batch the spans are compared directly; between batches, by the keys that `repeats.Memory` holds.
"""

from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ridgewatch.ingest.columns.values import Mask, Places
from ridgewatch.ingest.repeats import Ids, Keys
from ridgewatch.ingest.traces.spans import Field, Spans

DEPTH = 12  # how many spans may lie between two reports of one call
INHERITED = ("model", "cost_usd", "ttft_s", "tenant")
# A span's id XOR one of these says that a call inside it was counted: a good one, or a failed one.
# XOR its size, it says that the span itself was counted, with so many output tokens.
HOLDS_CALL, HOLDS_FAILURE = np.uint64(1), np.uint64(2)


class Family:
    """Who is whose parent. An id is 64 well-mixed bits, the same in every process, or 0 for no span."""

    def __init__(self, spans: Spans) -> None:
        self.start, self.end = spans.start, spans.end
        trace = _mixed(*_words(spans.trace_ids, 16))
        both = _words(spans.span_ids + spans.parent_ids, 8).reshape(2, -1)
        self.id, self.parent = np.where(both, _mixed(trace, both), 0)
        self.again = _mixed(self.id, self.start, self.end)  # the key of the very same span

    def sent(self, rows: Places) -> Keys:
        """The keys of requests, which only repeat by being sent again. A request may be a model call too."""
        return self._keys(rows, [(rows, ~self.again[rows])])

    def innermost(
        self, calls: Mask, barriers: Mask, fields: Mapping[str, Field]
    ) -> tuple[Places, dict[str, Field], Keys, Keys]:
        """The calls to keep, the fields that they inherit, and their signs and leaves.

        A barrier is a tool or agent: the calls inside it are not its ancestors' calls.
        """
        failed, counted = fields["error"].values, fields["input_tokens"].given
        tokens = fields["output_tokens"].numbers()
        size = np.where((tokens >= 0) & (tokens < 1e15), tokens + 4, 3).astype(np.uint64)
        inner, outer, beyond = self._ancestors(calls, barriers)

        # The plain spans inside a call, each with the nearest: an earlier batch may have claimed one.
        plain = ~(calls | barriers)[inner]
        inside, nearest = np.unique(inner[plain], return_index=True)
        holder = outer[plain][nearest]

        # A span that was wrongly left as the current one becomes the parent of later, separate calls.
        during = (self.start[inner] < self.end[outer]) | (size[inner] == size[outer])
        repeats = np.where(failed[inner], failed[outer], np.where(counted[inner], during, ~counted[outer]))
        repeats &= calls[inner] & (inner != outer)
        inner, outer = inner[repeats], outer[repeats]
        inherited = {name: _inherit(fields[name], inner, outer) for name in INHERITED if len(inner)}
        rows = np.flatnonzero(calls & ~np.isin(self.id, self.id[outer]) if len(inner) else calls)

        # A call's line: the spans that repeat it, and its first ancestor that is not in the batch.
        own, line = np.concatenate([inner, rows]), np.concatenate([self.id[outer], beyond[rows]])
        sized = failed | counted
        own, line = own[telling := sized[own] & (line != 0)], line[telling]
        held, holder = np.concatenate([self.id[rows], self.id[inside]]), np.concatenate([rows, holder])
        signs = [
            (rows, self.again[rows]),
            (holder, held ^ HOLDS_CALL),
            (holder[failed[holder]], held[failed[holder]] ^ HOLDS_FAILURE),
            (own, line ^ size[own]),
        ]
        leaves = [
            signs[0],
            (rows[sized[rows]], (self.id ^ size)[rows[sized[rows]]]),
            (own, line ^ np.where(failed[own], HOLDS_FAILURE, HOLDS_CALL)),
        ]
        return rows, inherited, self._keys(rows, signs), self._keys(rows, leaves)

    def _ancestors(self, calls: Mask, barriers: Mask) -> tuple[Places, Places, Ids]:
        """Pairs of a span and a call around it, nearest first; and where each line leaves the batch."""
        order = np.argsort(self.id, kind="stable")
        above = order[np.searchsorted(self.id[order], self.parent) % len(order)]  # of two copies, the first
        here = (self.id[above] == self.parent) & (self.parent != 0)
        if not np.count_nonzero(here):
            return above[:0], above[:0], self.parent
        onward = here & ~barriers[above] & (self.parent != self.id)
        beyond = np.zeros_like(self.id)
        spans = at = np.arange(len(above))
        inner, outer = [], []
        for _ in range(DEPTH):
            beyond[spans] = np.where(here[at], 0, self.parent[at])
            spans, at = spans[onward[at]], above[at[onward[at]]]
            inner.append(spans[calls[at]])
            outer.append(at[calls[at]])
            if not len(spans):
                break
        return np.concatenate(inner), np.concatenate(outer), beyond

    def _keys(self, rows: Places, parts: list[tuple[Places, Ids]]) -> Keys:
        """Pairs of a span and a key, for those spans that are among the rows and have an id."""
        place = np.full(len(self.id), -1)
        place[rows] = np.where(self.id[rows], np.arange(len(rows)), -1)
        spans, keys = map(np.concatenate, zip(*parts, strict=True))
        kept = place[spans] >= 0
        return Keys(place[spans[kept]], keys[kept])


def _inherit(field: Field, inner: Places, outer: Places) -> Field:
    gives = np.flatnonzero(field.given[outer] & ~field.given[inner])
    heirs, nearest = np.unique(inner[gives], return_index=True)
    source = np.arange(len(field.given))
    source[heirs] = outer[gives[nearest]]
    return field.take(source)


def _words(ids: list[bytes], size: int) -> Ids:
    """Ids of `size` bytes as rows of 64-bit numbers. Some senders drop zeros, or make up their own."""
    if not set(map(len, ids)) <= {0, size}:
        ids = [
            one.rjust(size, b"\0") if len(one) <= size else blake2b(one, digest_size=size).digest()
            for one in ids
        ]
    return np.array(ids, f"S{size}").view("<u8").reshape(len(ids), -1).T


def _mixed(*columns: NDArray[Any]) -> Ids:
    """A hash of each row: multiplications by an odd number, with the high bits folded down in between."""
    state: Any = np.uint64(0)
    for column in (*columns, state):
        state = (state ^ column) * np.uint64(0x9E3779B97F4A7C15)
        state ^= state >> np.uint64(29)
    return np.asarray(state)
