"""LiteLLM's `generic_api` webhook, into the monitor `llm`."""

from collections.abc import Mapping
from functools import lru_cache
from hashlib import blake2b
from itertools import islice
from typing import Any, TypedDict

from ridgewatch.ingest import documents
from ridgewatch.ingest.documents import dig
from ridgewatch.ingest.events import Reader
from ridgewatch.ingest.faults import BadInput
from ridgewatch.ingest.limits import MAX_EVENTS, too_large, weigh
from ridgewatch.ingest.repeats import Call, Calls
from ridgewatch.ingest.rows import Rows, Shape

USAGE = "metadata.usage_object."
# Each field, and where a record can have it; the first that has a value wins.
SOURCES = {
    "request_id": ("litellm_call_id", "id"),
    "provider": ("custom_llm_provider",),
    "operation": ("call_type",),
    "cached_tokens": (f"{USAGE}prompt_tokens_details.cached_tokens", f"{USAGE}cache_read_input_tokens"),
    "cache_write_tokens": (
        f"{USAGE}prompt_tokens_details.cache_write_tokens",
        f"{USAGE}cache_creation_input_tokens",
    ),
    "reasoning_tokens": (f"{USAGE}completion_tokens_details.reasoning_tokens",),
    "error_type": ("error_information.error_class",),
    "tenant": ("end_user", "metadata.user_api_key_team_alias", "metadata.user_api_key_alias"),
}
IDENTITY = ("id", "litellm_call_id", "startTime", "endTime", "status", "prompt_tokens", "completion_tokens")
READ = (*IDENTITY, "model", "completionStartTime", "stream", "cache_hit", "response_cost")


@lru_cache(maxsize=16)
def _reader(shape: Shape) -> documents.Quick:
    """Only these keys are decoded: prompts and responses are skipped, and never become objects."""
    paths = (*READ, *shape.keys, *(path.partition(".")[0] for paths in SOURCES.values() for path in paths))
    keys = [key for key in paths if shape.fast or key not in shape.keys]
    return documents.Quick(TypedDict("Record", dict.fromkeys(keys, Any), total=False))  # type: ignore[operator]


def decode(body: bytes, readers: Mapping[str, Reader]) -> dict[str, Calls]:
    """The rows of an array, NDJSON or a single record. Raises BadInput if it cannot be read."""
    if "llm" not in readers:
        raise BadInput("LiteLLM's records go to the monitor `llm`, and none has that name")
    weigh(body)
    shape = readers["llm"].shape
    if (records := _reader(shape).read(body)) is None:
        return documents.forgiving(body, lambda items: _calls(list(islice(items, MAX_EVENTS + 1)), shape))
    return _calls(records, shape)


def convert(record: Any, shapes: Mapping[str, Shape]) -> dict[str, Calls]:
    """The same, for one record that was read from a file."""
    if not isinstance(record, dict):
        raise BadInput(documents.why_not_object(record))
    return _calls([record], shapes["llm"]) if "llm" in shapes else {}


def _calls(records: list[Any], shape: Shape) -> dict[str, Calls]:
    if len(records) > MAX_EVENTS:
        raise too_large(f"{MAX_EVENTS:,} events")
    events: list[dict[str, Any]] = []
    keys, broken = [], {}
    for record in records:
        own: tuple[int, ...] = ()
        if not isinstance(record, dict):
            broken[len(events)] = documents.why_not_object(record)
            events.append({})
        elif record.get("cache_hit") is True or "mcp" in str(record.get("call_type")):
            continue  # no model was called
        else:
            events.append(_event(record, shape))
            if record.get("id") or record.get("litellm_call_id"):
                identity = ascii([record.get(key) for key in IDENTITY]).encode()
                own = (int.from_bytes(blake2b(identity, digest_size=8).digest(), signed=True),)
        keys.append(Call(own, own))
    return {"llm": Calls(Rows(shape.convert(events), broken), keys)} if events else {}


def _event(record: dict[str, Any], shape: Shape) -> dict[str, Any]:
    get = record.get
    failed = get("status") == "failure"
    known = {
        shape.clock: get("endTime"),
        "model": str(get("model") or "").removeprefix(f"{get('custom_llm_provider')}/"),
        "input_tokens": get("prompt_tokens"),
        "output_tokens": get("completion_tokens"),
        "latency_s": _between(get("startTime"), get("endTime")),  # `response_time` stops at the first token
        "ttft_s": _between(get("startTime"), get("completionStartTime")) if get("stream") else None,
        "cost_usd": get("response_cost") or None,  # a price that LiteLLM does not know comes as 0
        "stream": bool(get("stream")),
        "error": failed,
    }
    event = {}
    for name in shape.fields:
        if name in known:
            event[name] = known[name]
        elif name in SOURCES:
            found = (dig(record, path) for path in SOURCES[name])
            event[name] = next(filter(None, found), 0 if name.endswith("_tokens") else None)
        else:
            event[name] = dig(record, name)
    return event


def _between(start: Any, end: Any) -> float | None:
    numbers = all(isinstance(time, int | float) and abs(time) < 1e30 for time in (start, end))
    return float(end - start) if numbers else None
