"""A segment's stored form: three values, since its two largest parts are seldom read and seldom change."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from ridgewatch.engine import state
from ridgewatch.engine.learning.knowledge import Knowledge
from ridgewatch.engine.learning.pending import Pending
from ridgewatch.engine.plan import Plan
from ridgewatch.engine.segment import KNOWN, PENDING, UNSTORED, Segment

SEGMENT, ARCHIVE, HISTORY = "segment/", "archive/", "history/"  # watched, retired, and being backfilled
PARTS = "", KNOWN, PENDING  # follow a segment's key
LATEST_ROWS = 400  # more of the latest pending rows are worth moving to the earlier ones

Recall = Callable[[str], bytes | None]

_APART = dict.fromkeys(("knowledge", "earlier", "recall", "yardstick", "revised"), UNSTORED)


class Stored(NamedTuple):
    segment: bytes
    known: bytes
    pending: bytes


def keys(segment_id: str) -> list[str]:
    """Where a segment may lie. They must be read together, since a pass may move or change it."""
    return [place + segment_id + part for place in (SEGMENT, ARCHIVE) for part in PARTS]


def find(values: Mapping[str, bytes | None], segment_id: str) -> Stored | None:
    return fetched(SEGMENT + segment_id, values.get) or fetched(ARCHIVE + segment_id, values.get)


def fetched(key: str, fetch: Recall) -> Stored | None:
    data = fetch(key)
    return Stored(data, fetch(key + KNOWN) or b"", fetch(key + PENDING) or b"") if data else None


def written(key: str, segment: Segment, whole: bool = True) -> dict[str, bytes | None]:
    """Unless `whole`, it leaves out the parts that are already stored as they are."""
    parts: dict[str, object] = {}
    if whole or segment.revised:
        parts[KNOWN] = segment.known
    if whole or segment.earlier or len(segment.latest.recent) > LATEST_ROWS:
        parts[PENDING] = segment.pending
    parts[""] = replace(segment, **_APART)
    return {key + part: state.encode(value) for part, value in parts.items()}


def erased(key: str) -> dict[str, bytes | None]:
    return {key + part: None for part in PARTS}


def read(plan: Plan, stored: Stored) -> Segment:
    segment, ids = state.decode(stored.segment, Segment), bool(plan.monitor.id)
    segment.open = segment.open.with_ids(ids)
    segment.suspects = {
        t: replace(each, rows=each.rows.with_ids(ids)) for t, each in segment.suspects.items()
    }
    segment.knowledge = state.decode(stored.known, Knowledge)
    segment.earlier = state.decode(stored.pending, Pending)
    segment.measure(plan)
    return segment


def shelve(key: str, segment: Segment, recall: Recall) -> None:
    """Lets go of a segment's two large parts, which must be stored as they are, until it asks for them."""
    segment.knowledge = segment.earlier = None
    segment.recall = lambda part: recall(key + part) or b""
