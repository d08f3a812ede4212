"""What span attributes mean: OpenTelemetry's conventions, old and new, and the instrumentations' own."""

from functools import lru_cache
from typing import Any

Event = dict[str, Any]

USAGE, COUNT = "gen_ai.usage.", "llm.token_count."
# Each field, and the attributes that can give it. The first of them wins over the others.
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
NUMBERS = (int, float)
INFERENCE = {"llm", "chat", "completion", "text_completion", "generate_content"} | EMBEDDINGS


@lru_cache(maxsize=16)
def wanted(fields: tuple[str, ...]) -> dict[str, tuple[str, bool, bool]]:
    """For each attribute to read: its field, whether it wins, and whether its own name is a field too."""
    table = {name: (name, True, False) for name in fields}
    for field, names in SOURCES.items():
        table.update({name: (field, name == names[0], name in fields) for name in names})
    return table


def _kinds(event: Event) -> tuple[Any, ...]:
    """What a span says that it does."""
    role = event.get("span_role")
    return event.get("operation"), role and str(role).lower()


def is_caller(event: Event) -> bool:
    return not CALLERS.isdisjoint(_kinds(event))


def as_model_call(event: Event, failed: bool, scope: str) -> bool:
    """Whether a span is one call to a model. If so, completes its fields."""
    get = event.get
    given: Any = get("input_tokens")
    counted = given is not None or "output_tokens" in event
    if not (counted or "model" in event) or not NOT_CALLS.isdisjoint(kinds := _kinds(event)):
        return False
    if not (counted or failed) and INFERENCE.isdisjoint(kinds):
        return False

    if "served_s" in event:  # vLLM's span names no model: one server has one
        event["latency_s"] = event["served_s"]
        event.setdefault("model", get("service_name"))
    if "output_tokens" not in event and not EMBEDDINGS.isdisjoint(kinds):
        event["output_tokens"] = 0
    read, written = event.setdefault("cached_tokens", 0), event.setdefault("cache_write_tokens", 0)
    event.setdefault("reasoning_tokens", 0)
    if (read or written) and type(given) in NUMBERS and type(read) in NUMBERS and type(written) in NUMBERS:
        openlit = get("provider") == "anthropic" and (get("sdk") == "openlit" or scope.startswith("openlit"))
        if openlit or read + written > given:  # the input was counted without the cache
            event["input_tokens"] += read + written
    # Instrumentations write 0 for what they do not know.
    if get("cost_usd") == 0:
        del event["cost_usd"]
    if get("ttft_s") == 0:
        del event["ttft_s"]
    event["error"] = failed
    return True


def as_request(event: Event, failed: bool) -> Event:
    """A server span's fields. The caller's mistakes, 4xx, are not the service's failures."""
    status = str(event.get("status_code"))[:1]
    return {
        "request_bytes": 0,
        "response_bytes": 0,
        **event,
        "error": status == "5" or (failed and status != "4"),
    }
