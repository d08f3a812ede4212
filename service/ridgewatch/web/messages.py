"""The JSON bodies of the API, apart from the engine's own records."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from ridgewatch.records import Fit, Incident, Prediction, SegmentReport
from ridgewatch.store.status import StoredMark

Text = Annotated[str, Meta(max_length=200)]


class Incidents(Struct):
    incidents: list[Incident]


class Fits(Struct):
    fits: list[Fit]


class Segments(Struct):
    segments: list[SegmentReport]


class Marks(Struct):
    marks: list[StoredMark]


class Answer(Struct):
    """What one request should take and cost. A target that has no fit yet is absent."""

    segment: dict[str, str]
    targets: dict[str, Prediction]


class Predictions(Struct):
    predictions: list[Answer]


class NewMark(Struct, forbid_unknown_fields=True):
    """A deploy, or a load test that is not to be learned from."""

    text: Text = ""
    kind: Literal["deploy", "load_test"] = "deploy"
    at: Annotated[datetime | None, Meta(description="Now, if absent.")] = None
    until: Annotated[datetime | None, Meta(description="The end of a load test.")] = None
    monitor: Annotated[str | None, Meta(description="If absent, all that have the fields of `match`.")] = None
    match: Annotated[dict[str, Text], Meta(description="Only the segments with these `by` values.")] = {}


class Restoration(Struct, forbid_unknown_fields=True):
    """Undoes a segment's last acceptance, unless `version` or `relearn` is given."""

    monitor: str
    segment: Annotated[dict[str, str] | str, Meta(description="Its `by` values, its name or its id.")]
    target: Annotated[str | None, Meta(description="Every target, if absent.")] = None
    version: Annotated[int, Meta(ge=1, lt=2**31, description="Go back to this fit of `target`.")] | None = (
        None
    )
    relearn: Annotated[bool, Meta(description="Forget what was learned.")] = False


class Done(Struct):
    """`applied` is false when the command is stored but still waits behind a backlog."""

    applied: bool


class Taken(Struct):
    accepted: int
