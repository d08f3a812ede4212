"""LiteLLM's `generic_api` webhook, into the monitor `llm`."""

from bisect import bisect
from collections.abc import Iterable, Mapping
from functools import lru_cache
from hashlib import blake2b
from itertools import islice
from typing import Any, TypedDict

import numpy as np

from ridgewatch.ingest.columns.chunks import Chunk, from_values
from ridgewatch.ingest.columns.times import UNIT_SIZES
from ridgewatch.ingest.events import Reader
from ridgewatch.ingest.faults import BadInput
from ridgewatch.ingest.formats import documents
from ridgewatch.ingest.formats.rows import Shape
from ridgewatch.ingest.limits import MAX_EVENTS, too_large, weigh
from ridgewatch.ingest.repeats import Calls, Keys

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


class Records:
    """A `documents.Source`. Prompts and responses are skipped, and never become objects."""

    batch = 1_000

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        paths = [*READ, *(path for paths in SOURCES.values() for path in paths), *shape.fields]
        self.quick = documents.Quick(_only(paths)) if shape.fast else None

    def quickly(self, body: bytes) -> Calls | None:
        records = self.quick.read(body) if self.quick else None
        return None if records is None else self.gather(records)

    def gather(self, items: Iterable[Any]) -> Calls:
        records = list(islice(items, MAX_EVENTS + 1))
        if len(records) > MAX_EVENTS:
            raise too_large(f"{MAX_EVENTS:,} events")
        records = [record for record in records if not (isinstance(record, dict) and _is_no_call(record))]
        broken = {at: documents.why_not_object(r) for at, r in enumerate(records) if not isinstance(r, dict)}
        for at in broken:
            records[at] = {}

        found, columns = _Columns({"": records}), {}
        for name, role in self.shape.fields.items():
            values = found["endTime"] if name == self.shape.clock else _field(found, name)
            if values.count(None) < len(values):
                columns[name] = from_values(values, role)
        digests = {
            at: blake2b(ascii(identity).encode(), digest_size=8).digest()
            for at, identity in enumerate(zip(*(found[key] for key in IDENTITY), strict=True))
            if identity[0] or identity[1]
        }
        keys = Keys(np.array(list(digests), np.intp), np.frombuffer(b"".join(digests.values()), "<u8"))
        return Calls(Chunk(columns, len(records), broken), None, keys, keys)


_records = lru_cache(maxsize=16)(Records)


def decode(body: bytes, readers: Mapping[str, Reader]) -> dict[str, Calls]:
    """The rows of an array, NDJSON or a single record. Raises BadInput if it cannot be read."""
    if "llm" not in readers:
        raise BadInput("LiteLLM's records go to the monitor `llm`, and none has that name")
    weigh(body)
    calls = documents.read(body, _records(readers["llm"].shape))
    return {"llm": calls} if calls.table.size else {}


def _only(paths: list[str], depth: int = 2) -> Any:
    """The type of an object of which just these fields are decoded. A dot is part of a key, or nesting."""
    inner: dict[str, list[str]] = {}
    for path in paths:
        for at in (at for at, letter in enumerate(path) if letter == "."):
            inner.setdefault(path[:at], []).append(path[at + 1 :])
    kinds = {key: _only(rest, depth - 1) | list | str | None if depth else Any for key, rest in inner.items()}
    return TypedDict("Record", kinds | dict.fromkeys(paths, Any), total=False)  # type: ignore[operator]


def _is_no_call(record: dict[str, Any]) -> bool:
    return record.get("cache_hit") is True or "mcp" in str(record.get("call_type"))


class _Columns(dict[str, list[Any]]):
    """What each record has at a path, found when it is first used. The path "" holds the records."""

    def __missing__(self, path: str) -> list[Any]:
        parent, _, key = path.rpartition(".")
        self[path] = [item.get(key) if isinstance(item, dict) else None for item in self[parent]]
        return self[path]


def _field(found: _Columns, name: str) -> list[Any]:
    def each(*paths: str) -> Iterable[Any]:
        return zip(*(found[path] for path in paths), strict=True)

    match name:
        case "model":
            return [str(m or "").removeprefix(f"{by}/") for m, by in each("model", "custom_llm_provider")]
        case "input_tokens":
            return found["prompt_tokens"]
        case "output_tokens":
            return found["completion_tokens"]
        case "latency_s":  # `response_time` stops at the first token
            return [_between(start, end) for start, end in each("startTime", "endTime")]
        case "ttft_s":
            times = each("stream", "startTime", "completionStartTime")
            return [_between(start, first) if stream else None for stream, start, first in times]
        case "cost_usd":  # a price that LiteLLM does not know comes as 0
            return [cost or None for cost in found["response_cost"]]
        case "stream":
            return list(map(bool, found["stream"]))
        case "error":
            return [status == "failure" for status in found["status"]]
    if name not in SOURCES:
        return [documents.dig(record, name) for record in found[""]]
    default = 0 if name.endswith("_tokens") else None
    return [next(filter(None, values), default) for values in each(*SOURCES[name])]


def _between(start: Any, end: Any) -> float | None:
    """Seconds, though the times be in smaller units."""
    try:
        return float(end - start) / 1000.0 ** bisect(UNIT_SIZES, end)
    except (TypeError, OverflowError):
        return None
