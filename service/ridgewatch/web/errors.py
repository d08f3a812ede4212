"""Answers other than success."""

import msgspec

from ridgewatch.errors import Unavailable
from ridgewatch.ingest.faults import BadInput

RETRY_AFTER = "2"  # seconds; OpenTelemetry's SDK drops a batch if told to wait beyond its 10 s
REASONS = {  # the label of ridgewatch_requests_refused_total
    400: "malformed",
    401: "unauthorized",
    403: "forbidden",
    413: "too_large",
    415: "malformed",
    503: "unavailable",
}
OVERLOADED = "overloaded"


class Problem(msgspec.Struct):
    """Why a request was refused."""

    error: str


class Refusal(Exception):
    def __init__(self, status: int, message: str, reason: str | None = None) -> None:
        super().__init__(message)
        self.status, self.message, self.reason = status, message, reason or REASONS.get(status)
        self.headers = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": RETRY_AFTER}}.get(
            status, {}
        )


EXPECTED = (Refusal, BadInput, Unavailable)


def as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, BadInput):
        return Refusal(error.status, str(error))
    if isinstance(error, Unavailable):
        return Refusal(503, "The database is unavailable; the daemon's log says why. Try again shortly.")
    # Not a 500, on which OpenTelemetry's senders drop their data.
    return Refusal(503, "The daemon failed on this request; its log says why.")
