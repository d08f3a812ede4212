"""Picks one span for each model call, where frameworks and clients each report it in nested spans.

The innermost span is kept: it ends first, so it arrives first, and it times the call most closely.
Within a batch the spans are compared directly; between batches, by the keys that `repeats.Memory` holds.
"""

from typing import NamedTuple

from ridgewatch.ingest.conventions import Event
from ridgewatch.ingest.repeats import Call

Place = tuple[bytes, bytes]  # a trace id and a span id
DEPTH = 12  # how many spans may lie between two reports of one call
MAX_SIGNS = 64
INHERITED = ("model", "cost_usd", "ttft_s", "tenant")
# A key says of a span that a call inside it was counted (good, or failed), or that it was itself.
HOLDS_CALL, HOLDS_FAILURE, COUNTED = 1, 2, 3


class Span(NamedTuple):
    trace: bytes
    id: bytes
    parent: bytes
    start: int
    end: int
    event: Event | None  # None: it is not a model call
    barrier: bool  # a tool or agent: the calls inside it are not its ancestors' calls


def key(trace: bytes, span: bytes, *facts: int) -> int:
    """Python hashes integers, and tuples of them, alike in every process."""
    return hash((int.from_bytes(trace + span), *facts))


def sent(trace: bytes, span: bytes, start: int, end: int) -> Call:
    """The keys of a span that can only be repeated by being sent again."""
    own = (key(trace, span, start, end),) if span.strip(b"\0") else ()
    return Call(own, own)


def innermost(spans: list[Span]) -> tuple[list[Event], list[Call]]:
    """The model calls among these spans, and their keys."""
    by_place = {(span.trace, span.id): span for span in spans if span.id}
    repeated: set[Place] = set()
    extra: dict[
        Place, list[bytes]
    ] = {}  # the plain spans inside a call: an earlier batch may have claimed one
    chains = []
    for span in spans:
        outer, beyond = (
            _ancestors(span, by_place) if (span.trace, span.parent) in by_place else ([], span.parent)
        )
        if (event := span.event) is not None:
            outer = [other for other in outer if _repeats(other, span)] if outer else outer
            if outer:
                repeated.update((other.trace, other.id) for other in outer)
            chains.append((span, event, outer, beyond))
        elif outer and not span.barrier:
            extra.setdefault((span.trace, outer[0].id), []).append(span.id)

    events, calls = [], []
    for (trace, own, _, start, end, _, _), event, outer, beyond in chains:
        if repeated and (trace, own) in repeated:
            continue
        events.append(event)
        if not own.strip(b"\0"):
            calls.append(Call((), ()))
            continue
        failed, size, me = event["error"], _size(event), int.from_bytes(trace + own)
        again = hash((me, start, end))
        signs, leaves = [again, hash((me, HOLDS_CALL))], [again]
        if failed:
            signs.append(hash((me, HOLDS_FAILURE)))
        for inner in extra.get((trace, own), [])[:MAX_SIGNS] if extra else ():
            signs += (
                key(trace, inner, HOLDS_CALL),
                key(trace, inner, HOLDS_FAILURE if failed else HOLDS_CALL),
            )
        if failed or "input_tokens" in event:
            leaves.append(hash((me, COUNTED, size)))
            for other in (*(other.id for other in outer), beyond) if outer else (beyond,):
                if other:
                    them = int.from_bytes(trace + other)
                    signs.append(hash((them, COUNTED, size)))
                    leaves.append(hash((them, HOLDS_FAILURE if failed else HOLDS_CALL)))
        for wrapper in outer:
            event.update(
                {f: v for f, v in (wrapper.event or {}).items() if f in INHERITED and f not in event}
            )
        calls.append(Call(signs, leaves))
    return events, calls


def _ancestors(span: Span, by_place: dict[Place, Span]) -> tuple[list[Span], bytes]:
    """The calls around a span, innermost first, and the id at which its line leaves the batch, if it does."""
    outer: list[Span] = []
    for _ in range(DEPTH):
        parent = by_place.get((span.trace, span.parent))
        if parent is None:
            return outer, span.parent
        if parent.barrier or parent is span:
            break
        if parent.event is not None:
            outer.append(parent)
        span = parent
    return outer, b""


def _size(event: Event) -> int:
    size = event.get("output_tokens")
    return int(size) if isinstance(size, int | float) and 0 <= size < 1e15 else -2


def _repeats(outer: Span, inner: Span) -> bool:
    if outer is inner or outer.event is None or inner.event is None:
        return False
    if inner.event["error"]:
        return bool(outer.event["error"])
    if "input_tokens" not in inner.event:
        return "input_tokens" not in outer.event
    # A span that was wrongly left as the current one becomes the parent of later, separate calls.
    return inner.start < outer.end or _size(inner.event) == _size(outer.event)
