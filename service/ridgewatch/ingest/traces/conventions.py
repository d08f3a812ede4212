"""What span attributes mean: OpenTelemetry's conventions, old and new, and the instrumentations' own."""

from collections.abc import Collection, Iterable

import numpy as np

from ridgewatch.ingest.columns.values import Mask
from ridgewatch.ingest.traces.spans import Field, Spans

USAGE, COUNT = "gen_ai.usage.", "llm.token_count."
# Each field, and the attributes that can give it. The first that a span has counts.
SOURCES = {
    "model": ("gen_ai.request.model", "gen_ai.response.model", "llm.model_name", "embedding.model_name"),
    "provider": ("gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system"),
    "operation": ("gen_ai.operation.name", "llm.request.type"),
    "span_role": ("openinference.span.kind", "traceloop.span.kind"),
    "input_tokens": (f"{USAGE}input_tokens", f"{USAGE}prompt_tokens", f"{COUNT}prompt"),
    "output_tokens": (f"{USAGE}output_tokens", f"{USAGE}completion_tokens", f"{COUNT}completion"),
    "cached_tokens": (
        f"{USAGE}cache_read.input_tokens",
        f"{USAGE}cache_read_input_tokens",
        f"{COUNT}prompt_details.cache_read",
    ),
    "cache_write_tokens": (
        f"{USAGE}cache_write.input_tokens",
        f"{USAGE}cache_creation.input_tokens",
        f"{USAGE}cache_creation_input_tokens",
        f"{COUNT}prompt_details.cache_write",
    ),
    "reasoning_tokens": (
        f"{USAGE}reasoning.output_tokens",
        f"{USAGE}reasoning_tokens",
        "llm.usage.reasoning_tokens",
        f"{COUNT}completion_details.reasoning",
    ),
    "cost_usd": (f"{USAGE}cost", "llm.cost.total", "gen_ai.cost.total_cost", "litellm.cost.total"),
    "ttft_s": (
        "gen_ai.response.time_to_first_chunk",
        "gen_ai.server.time_to_first_token",
        "gen_ai.latency.time_to_first_token",
    ),
    "served_s": ("gen_ai.latency.e2e",),
    "stream": ("gen_ai.request.stream", "gen_ai.is_streaming", "llm.is_streaming"),
    "method": ("http.request.method", "http.method"),
    "route": ("http.route",),
    "status_code": ("http.response.status_code", "http.status_code"),
    "request_bytes": ("http.request.body.size", "http.request_content_length"),
    "response_bytes": ("http.response.body.size", "http.response_content_length"),
    "error_type": ("error.type",),
    "service_name": ("service.name",),
    "version": ("service.version",),
    "region": ("cloud.region",),
    "tenant": ("tenant.id", "gen_ai.conversation.id", "session.id", "user.id", "enduser.id"),
    "sdk": ("telemetry.sdk.name",),
}
# Spans that run model calls rather than being one. They may carry the sum of those calls' tokens.
CALLERS = {"invoke_agent", "create_agent", "invoke_workflow", "execute_tool", "agent", "tool", "workflow"}
NOT_CALLS = CALLERS | {
    "task",
    "chain",
    "framework",
    "retrieval",
    "retriever",
    "vectordb",
    "guardrail",
    "evaluator",
}
EMBEDDINGS = {"embeddings", "embedding", "aembedding"}
INFERENCE = {"llm", "chat", "completion", "text_completion", "generate_content"} | EMBEDDINGS


def wanted(fields: Iterable[str]) -> dict[str, int]:
    """The attributes that can bear on these fields, numbered from 1."""
    return {name: number for number, name in enumerate(set(fields).union(*SOURCES.values()), 1)}


class Fields(dict[str, Field]):
    """The spans' fields by name, each read when it is first used. Any attribute is a field too."""

    def __init__(self, spans: Spans) -> None:
        self.spans = spans
        self["latency_s"] = Field(
            (spans.end - spans.start).view(np.int64) / 1e9, (spans.start != 0) & (spans.end != 0)
        )
        self.failed = spans.error | self["error_type"].given

    def __missing__(self, name: str) -> Field:
        spans = self.spans
        found = spans.first((name, *SOURCES.get(name, ())))
        if name == "span_name":
            found = spans.outline.span_names()
        elif name == "request_id":
            traces = Field.of(list(map(bytes.hex, spans.trace_ids)))
            found = traces if found is spans.absent else found.otherwise(traces)
        self[name] = found
        return found

    def does(self, kinds: Collection[str]) -> Mask:
        """Whether a span says that it does one of these."""
        return self["operation"].meets(kinds.__contains__) | self["span_role"].meets(kinds.__contains__)

    def names(self, row: int) -> list[str]:
        """The fields that one span's attributes give."""
        keys = self.spans.attributes.keys_of(row)
        return [*keys, *(field for field, names in SOURCES.items() if not set(names).isdisjoint(keys))]


def model_calls(fields: Fields) -> tuple[Mask, dict[str, Field]]:
    """The spans that are one call to a model, and the fields that are completed for them."""
    counted = fields["input_tokens"].given | fields["output_tokens"].given
    calls = counted
    if (unsure := fields["model"].given & ~counted).any():
        calls = counted | (unsure & (fields.failed | fields.does(INFERENCE)))
    if not calls.any():
        return calls, {}
    calls = calls & ~fields.does(NOT_CALLS)

    own = {
        name: fields[name].or_zero() for name in ("cached_tokens", "cache_write_tokens", "reasoning_tokens")
    }
    own |= {name: fields[name] for name in ("output_tokens", "model")}
    own["input_tokens"] = _whole_input(fields)
    own["error"] = Field(fields.failed, calls)
    if (calls & ~own["output_tokens"].given).any():
        own["output_tokens"] = own["output_tokens"].or_zero(fields.does(EMBEDDINGS))
    if (served := fields["served_s"]).given.any():  # vLLM's span names no model: one server has one
        own["latency_s"] = served.otherwise(fields["latency_s"])
        own["model"] = own["model"].otherwise(fields["service_name"].where(served.given))
    for name in ("cost_usd", "ttft_s"):  # instrumentations write 0 for what they do not know
        own[name] = fields[name].where(fields[name].numbers() != 0)
    return calls, own


def _whole_input(fields: Fields) -> Field:
    """The input tokens, with the cache's added where the sender left them out."""
    given = fields["input_tokens"]
    read, written = (np.fmax(fields[name].numbers(), 0) for name in ("cached_tokens", "cache_write_tokens"))
    if not (cache := read + written).any():
        return given
    counts = given.numbers()
    apart = cache > counts
    openlit = fields["sdk"].meets("openlit".__eq__) | fields.spans.outline.within("openlit")
    if openlit.any():
        apart |= openlit & fields["provider"].meets("anthropic".__eq__) & np.isfinite(counts)
    return Field(counts + cache, apart).otherwise(given) if apart.any() else given


def requests(fields: Fields) -> tuple[Mask, dict[str, Field]]:
    """The same for HTTP server spans. The caller's mistakes, 4xx, are not the service's failures."""
    if not fields.spans.server.any():
        return fields.spans.server, {}
    served, status = fields.spans.server & fields["method"].given, fields["status_code"]
    ours, theirs = status.meets(lambda code: code[0] == "5"), status.meets(lambda code: code[0] == "4")
    own = {name: fields[name].or_zero() for name in ("request_bytes", "response_bytes")}
    return served, own | {"error": Field(ours | (fields.failed & ~theirs), served)}
