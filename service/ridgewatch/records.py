"""What the engine reports and what it can be told. Amounts are in seconds or dollars.

`msgspec.to_builtins` turns each record into the JSON of the API and of `replay --json`.
"""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from hashlib import blake2s
from typing import Literal

from msgspec import Struct

Kind = Literal["drift", "extrapolation", "creep", "price", "silence", "spend", "improvement", "accepted"]
Severity = Literal["critical", "warning", "info"]
Unit = Literal["s", "usd", "log_odds"]
State = Literal["learning", "watching", "no_data"]

SEVERITY: dict[Kind, Severity] = {
    "drift": "critical",
    "extrapolation": "warning",
    "creep": "warning",
    "price": "warning",
    "silence": "warning",
    "spend": "warning",
    "accepted": "warning",  # a drift that lasted so long that it became the baseline
    "improvement": "info",
}


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def digest(*parts: object) -> str:
    """A short stable id."""
    return blake2s(json.dumps(parts).encode(), digest_size=8).hexdigest()


def segment_id(segment: Mapping[str, str]) -> str:
    """Names a segment, within its monitor, in keys and links."""
    return digest(*sorted(segment.items()))


def segment_label(segment: Mapping[str, str]) -> str:
    """The readable name of a segment; different segments of one monitor never share it."""
    values = list(segment.values())
    if len(values) == 1 and values[0] and not values[0].startswith('"'):
        return values[0]
    plain = (v if v and " " not in v and '"' not in v else json.dumps(v, ensure_ascii=False) for v in values)
    return " ".join(plain) or "all"


class Cause(Struct):
    """A term that moved: a coefficient, or for a slice the mean of the target."""

    term: str
    before: float
    after: float
    share: float  # of the excess


class Request(Struct):
    """A request worth investigating."""

    id: str | None
    at: datetime
    observed: float
    expected: float
    features: dict[str, float | str]


class Split(Struct):
    """The raw change of the mean: (1 + raw) = (1 + mix) × (1 + real)."""

    before: float
    after: float
    raw: float
    mix: float
    real: float


class Timeline(Struct):
    """Means per request over time, as parallel lists, oldest first; only periods with requests."""

    at: list[float] = []  # epoch seconds at each period's end
    requests: list[int] = []
    observed: list[float] = []
    expected: list[float] = []


class Mark(Struct, tag=True):
    """A deploy, or a load test that is not to be learned from."""

    at: datetime
    text: str = ""
    kind: Literal["deploy", "load_test"] = "deploy"
    until: datetime | None = None  # the end of a load test
    match: dict[str, str] = {}  # only the segments with these `by` values


class Incident(Struct, kw_only=True):
    id: str
    kind: Kind
    severity: Severity
    monitor: str
    target: str | None
    segment: dict[str, str]
    started_at: datetime
    fired_at: datetime
    escalated_at: datetime | None = None
    escalations: int = 0
    resolved_at: datetime | None = None
    resolution: Literal["recovered", "accepted", "expired", "superseded"] | None = None  # expired: by itself
    change: float = 0.0  # 0.3 is 30% above expected; for extrapolation, the share of requests
    headline: str = ""  # the summary when it fired or last escalated, which does not move with the figures
    summary: str = ""
    unit: Unit | None = None
    causes: list[Cause] = []
    split: Split | None = None
    excess: float | None = None  # extra seconds, dollars or failures so far
    deploy: Mark | None = None
    worst: list[Request] = []
    timeline: Timeline | None = None


class Fit(Struct, kw_only=True):
    monitor: str
    target: str
    segment: dict[str, str]
    version: int  # counts from 1 for each segment and target
    fitted_at: datetime
    reason: Literal["first", "update", "restart", "restored"]
    unit: Unit
    coefficients: dict[str, float]
    errors: dict[str, float | None]  # standard errors; None where the data cannot tell
    rows: float  # effective number, after forgetting
    penalty: float
    noise: float | None  # spread of one request's log(observed / expected)
    offset: float  # the usual log(observed / expected)
    ranges: dict[str, tuple[float, float]]
    advice: str | None = None  # set when the form of the fit is wrong


class TargetReport(Struct, kw_only=True):
    unit: Unit
    state: State
    needs: str | None = None  # why it is not watching
    coefficients: dict[str, float] = {}
    observed: float | None = None  # means per request lately; for failure, shares
    expected: float | None = None
    drift: float | None = None  # 0.3 is 30% above expected
    threshold: float | None = None  # the drift that would page, over the same window
    detectable: float | None = None  # the smallest lasting change that would page
    excess: float = 0.0  # the sum of what drift incidents have added; never falls
    advice: str | None = None


class SegmentReport(Struct, kw_only=True):
    monitor: str
    segment: dict[str, str]
    state: State
    events: int
    first_at: datetime
    newest_at: datetime
    extrapolation: float | None = None  # the share of recent requests
    capped: list[str] = []  # slices and categories with more values than are watched one by one
    targets: dict[str, TargetReport] = {}


class TargetDetail(Struct, kw_only=True):
    fit: Fit | None
    timeline: Timeline  # by the minute, for the last hours
    history: list[tuple[float, float]]  # (epoch seconds, drift), by ten minutes, for the last days
    expected: list[float]  # a sample of recent requests, with `residuals` and `features` in parallel
    residuals: list[float]  # log(observed / expected)
    features: dict[str, list[float]]
    worst: list[Request]


class SegmentDetail(Struct):
    report: SegmentReport
    targets: dict[str, TargetDetail]


class Prediction(Struct, kw_only=True):
    expected: float
    low: float | None  # the interval; None for failure
    high: float | None
    in_range: bool
    reason: str | None = None  # why it is not in range


class Accept(Struct, tag=True):
    """Make an open incident's level the new normal."""

    incident: str


class Restore(Struct, tag=True):
    """Undo a segment's last acceptance; or go back to `fit`; or, with `relearn`, forget everything."""

    segment: dict[str, str]
    target: str | None = None  # None: every target
    fit: Fit | None = None
    relearn: bool = False


class Backfill(Struct, tag=True):
    """Opens or closes a run of history batches."""

    step: Literal["begin", "finish"]


Command = Mark | Accept | Restore | Backfill


class Fault(Struct):
    """A segment that raised an error and was set aside."""

    segment: dict[str, str]
    error: str


class Output(Struct):
    """All that changed since the engine was last asked."""

    incidents: list[Incident] = []  # opened, changed or resolved
    fits: list[Fit] = []
    reports: list[SegmentReport] = []
    retired: list[dict[str, str]] = []  # segments that left memory
    faults: list[Fault] = []
    lost: list[str] = []  # ids of the segments whose stored state did not load
    state: dict[str, bytes | None] = {}  # to store by key; None deletes
