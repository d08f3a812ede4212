"""Picks one span for each model call, where frameworks and clients each report it in nested spans.

The innermost span is kept: it ends first, so it arrives first, and it times the call most closely.
Within a batch the spans are compared directly; between batches, by the keys that `repeats.Memory` holds.
"""

from msgspec import Struct

from ridgewatch.ingest.conventions import Event
from ridgewatch.ingest.repeats import Call

DEPTH = 12  # how many spans may lie between two reports of one call
MAX_SIGNS = 64
INHERITED = ("model", "cost_usd", "ttft_s", "tenant")
# A span's id XOR one of these says that a call inside it was counted: a good one, or a failed one.
# XOR `_size`, it says that the span itself was counted, with so many output tokens.
HOLDS_CALL, HOLDS_FAILURE = 1, 2


class Span(Struct, gc=False):
    id: int  # from `identify`
    parent: int
    start: int
    end: int
    event: Event | None  # None: it is not a model call
    barrier: bool  # a tool or agent: the calls inside it are not its ancestors' calls


def identify(trace: bytes, span: bytes) -> int:
    """64 well-mixed bits, or 0 for no span. Python hashes a tuple of integers alike in every process."""
    number = int.from_bytes(span)
    return number and hash((int.from_bytes(trace), number))


def sent(span: int, start: int, end: int) -> Call:
    """The keys of a span that can only be repeated by being sent again."""
    own = (hash((span, end, start)),) if span else ()
    return Call(own, own)


def innermost(spans: list[Span]) -> tuple[list[Event], list[Call]]:
    """The model calls among these spans, and their keys."""
    by_id = {span.id: span for span in spans if span.id}
    lines: dict[int, list[int]] = {}  # the spans that repeat a call, and the first that is not in the batch
    inside: dict[int, list[int]] = {}  # the plain spans inside a call: an earlier batch may have claimed one
    repeated: set[int] = set()
    for span in [span for span in spans if span.parent in by_id]:
        outer, beyond = _ancestors(span, by_id)
        if span.event is not None:
            outer = [other for other in outer if _repeats(other, span)]
            repeated.update(other.id for other in outer)
            lines[span.id] = [*(other.id for other in outer), beyond]
            for other in outer:
                span.event = {f: v for f, v in (other.event or {}).items() if f in INHERITED} | span.event
        elif outer and not span.barrier:
            inside.setdefault(outer[0].id, []).append(span.id)

    events, calls = [], []
    for span in spans:
        event, own = span.event, span.id
        if event is None or own in repeated:
            continue
        failed, again = event["error"], hash((own, span.start, span.end))
        signs, leaves = [again, own ^ HOLDS_CALL], [again]
        if failed:
            signs.append(own ^ HOLDS_FAILURE)
        if own in inside:
            signs += (inner ^ HOLDS_CALL for inner in inside[own][:MAX_SIGNS])
            signs += (inner ^ HOLDS_FAILURE for inner in inside[own][:MAX_SIGNS] if failed)
        if failed or "input_tokens" in event:
            size = _size(event)
            leaves.append(own ^ size)
            for other_id in lines.get(own) or (span.parent,):
                if other_id:
                    signs.append(other_id ^ size)
                    leaves.append(other_id ^ (HOLDS_FAILURE if failed else HOLDS_CALL))
        events.append(event)
        calls.append(Call(signs, leaves) if own else Call((), ()))
    return events, calls


def _ancestors(span: Span, by_id: dict[int, Span]) -> tuple[list[Span], int]:
    """The calls around a span, innermost first, and the id at which its line leaves the batch, if it does."""
    outer: list[Span] = []
    for _ in range(DEPTH):
        parent = by_id.get(span.parent)
        if parent is None:
            return outer, span.parent
        if parent.barrier or parent is span:
            break
        if parent.event is not None:
            outer.append(parent)
        span = parent
    return outer, 0


def _size(event: Event) -> int:
    size = event.get("output_tokens")
    return int(size) + 4 if isinstance(size, (int, float)) and 0 <= size < 1e15 else 3


def _repeats(outer: Span, inner: Span) -> bool:
    if outer is inner or outer.event is None or inner.event is None:
        return False
    if inner.event["error"]:
        return bool(outer.event["error"])
    if "input_tokens" not in inner.event:
        return "input_tokens" not in outer.event
    # A span that was wrongly left as the current one becomes the parent of later, separate calls.
    return inner.start < outer.end or _size(inner.event) == _size(outer.event)
