"""A segment's stored form: two values, since its knowledge is the larger part and seldom changes."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from ridgewatch.engine import state
from ridgewatch.engine.knowledge import Knowledge
from ridgewatch.engine.plan import Plan
from ridgewatch.engine.segment import UNSTORED, Segment

SEGMENT, ARCHIVE, HISTORY = "segment/", "archive/", "history/"  # watched, retired, and being backfilled
KNOWN = "/known"  # follows a segment's key in that of its knowledge


class Stored(NamedTuple):
    segment: bytes
    known: bytes


def keys(segment_id: str) -> list[str]:
    """Where a segment may lie. They must be read together, since a pass may move or change it."""
    return [place + segment_id + part for place in (SEGMENT, ARCHIVE) for part in ("", KNOWN)]


def find(values: Mapping[str, bytes], segment_id: str) -> Stored | None:
    for key in SEGMENT + segment_id, ARCHIVE + segment_id:
        if key in values and key + KNOWN in values:
            return Stored(values[key], values[key + KNOWN])
    return None


def written(key: str, segment: Segment, whole: bool = True) -> dict[str, bytes | None]:
    rest = replace(segment, knowledge=UNSTORED, recall=UNSTORED, yardstick=UNSTORED, revised=UNSTORED)
    parts = {key: rest, key + KNOWN: segment.known} if whole else {key: rest}
    return {name: state.encode(part) for name, part in parts.items()}


def erased(key: str) -> dict[str, bytes | None]:
    return {key: None, key + KNOWN: None}


def read(plan: Plan, stored: Stored) -> Segment:
    segment, ids = state.decode(stored.segment, Segment), bool(plan.monitor.id)
    segment.open = segment.open.with_ids(ids)
    segment.suspects = {
        t: replace(each, rows=each.rows.with_ids(ids)) for t, each in segment.suspects.items()
    }
    segment.knowledge = state.decode(stored.known, Knowledge)
    segment.measure(plan)
    return segment
