"""The configuration file, validated."""

import json
from collections.abc import Iterator, Mapping
from functools import cached_property
from hashlib import blake2s
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args
from zoneinfo import ZoneInfo

import yaml
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    field_validator,
    model_serializer,
    model_validator,
)
from pydantic_core import ErrorDetails

from ridgewatch import terms
from ridgewatch.errors import UserError, listed, nearest
from ridgewatch.terms import Term as Term

FAILURE = "failure"  # the name of the target that `failure:` creates
DEFAULT_PATH = Path("ridgewatch.yaml")
PER_SECOND = {"ns": 1e9, "us": 1e6, "ms": 1e3, "s": 1.0}

# How a field is read. A feature may be true or false, an amount may not; text covers flags too.
Role = Literal["time", "amount", "feature", "text"]


class ConfigError(UserError):
    """A configuration that cannot be used."""


def _as_text(value: object) -> object:
    return json.dumps(value) if isinstance(value, int | float) else value


def _as_list(value: object) -> object:
    if isinstance(value, str) and "," in value and "(" not in value:
        raise ValueError(f"a list needs brackets: write [{value}]")
    return () if value is None else (value,) if isinstance(value, str | int) else value


Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}$")]
Column = Annotated[str, Field(min_length=1, max_length=200)]
Columns = Annotated[tuple[Column, ...], BeforeValidator(_as_list)]
Value = Annotated[str, BeforeValidator(_as_text)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Target(Section):
    field: Column
    unit: Literal["ns", "us", "ms", "s", "usd"]


class Failure(Section):
    field: Column
    values: Annotated[tuple[Value, ...], BeforeValidator(_as_list), Field(min_length=1)] | None = None


class Alerts(Section):
    """What is worth a page."""

    min_change: float = Field(default=0.1, gt=0, lt=10)  # 10 and up is a percentage written by mistake
    sensitivity: Literal["low", "normal", "high"] = "normal"
    direction: Literal["up", "down", "both"] = "up"
    accept_after_hours: float = Field(default=24, gt=0)


class Override(Alerts):
    """Settings for the segments whose `by` fields have these values; those not given are inherited."""

    match: dict[str, Value]

    @model_serializer(mode="wrap")
    def _only_given(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if key in self.model_fields_set}


class Monitor(Section):
    timestamp: Column | None = "timestamp"  # None: arrival time, or in a file the order of the rows
    date: Column | None = None  # the day, where `timestamp` holds only the time of day
    id: Column | None = None
    by: Columns = Field(default=(), max_length=10)
    features: Columns = Field(default=(), max_length=200)
    defaults: dict[Column, float] = {}  # for features that senders omit
    slices: Columns = Field(default=(), max_length=10)
    tenant: Column | None = None
    targets: dict[Name, Target] = {}
    failure: Failure | None = None
    alerts: Alerts = Field(default_factory=Alerts)
    overrides: tuple[Override, ...] = ()
    max_segments: int = Field(default=2_000, ge=1)
    time_unit: Literal["ns", "us", "ms", "s", "spreadsheet"] | None = None  # None: told by the size
    timezone: str = "UTC"
    date_order: Literal["day_first", "month_first"] | None = None
    decimal: Literal["point", "comma"] | None = None

    @field_validator("by", "features", "slices")
    @classmethod
    def _once_each(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if twice := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"list {listed(twice)} only once")
        return names

    @field_validator("features")
    @classmethod
    def _are_terms(cls, features: tuple[str, ...]) -> tuple[str, ...]:
        for feature in features:
            if terms.parse(feature).name == "intercept":
                raise ValueError(
                    "every fit has an intercept already; write a column so named as I(intercept)"
                )
        return features

    @field_validator("timezone")
    @classmethod
    def _is_zone(cls, name: str) -> str:
        try:
            return name if name == "UTC" else ZoneInfo(name).key
        except (KeyError, ValueError, OSError):
            raise ValueError(f"`{name}` is not a time zone; give a name such as Europe/Berlin") from None

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if problem := next(self._problems(), None):
            raise ValueError(problem)
        return self

    def _problems(self) -> Iterator[str]:
        if not self.target_names:
            yield "nothing to watch; add `targets: {latency: {field: latency_s, unit: s}}` or `failure`"
        if FAILURE in self.targets:
            yield "`targets.failure` is reserved for the `failure` key; give this target another name"
        numbers = {field for term in self.terms for field in term.numbers}
        inputs = numbers | {field for term in self.terms for field in term.categories}
        if self.date and not self.timestamp:
            yield "`date` needs `timestamp`, the time of day; a log with days alone names them there"
        if self.timestamp in inputs.union(self.outcomes):
            yield f"`{self.timestamp}` is the time, and cannot be a feature or a target too"
        uses = {"features": inputs, "by": {*self.by}, "slices": {*self.slices}, "tenant": {self.tenant or ""}}
        for key, fields in uses.items():
            if leaks := sorted(fields.intersection(self.outcomes)):
                yield f"{listed(leaks)} is a target, and would explain itself; remove it from `{key}`"
        if unused := sorted(self.defaults.keys() - numbers):
            yield f"`defaults` names {listed(unused)}, which no numeric feature reads; remove or respell it"
        for index, override in enumerate(self.overrides):
            if strange := sorted(override.match.keys() - set(self.by)):
                yield f"`overrides[{index}].match` names {listed(strange)}; use only fields that are in `by`"

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        return tuple(map(terms.parse, self.features))

    @cached_property
    def target_names(self) -> tuple[str, ...]:
        return (*self.targets, *([FAILURE] if self.failure else []))

    @cached_property
    def outcomes(self) -> tuple[str, ...]:
        """The fields of the targets, failure included."""
        failure = [self.failure.field] if self.failure else []
        return (*(target.field for target in self.targets.values()), *failure)

    @cached_property
    def fields(self) -> dict[str, Role]:
        """Every field that is read; nothing else of an event is kept."""
        categories = (field for term in self.terms for field in term.categories)
        texts = (
            *self.by,
            *categories,
            *self.slices,
            self.tenant,
            self.id,
            self.failure and self.failure.field,
        )
        roles: dict[str, Role] = {field: "time" for field in (self.timestamp, self.date) if field}
        roles.update((field, "feature") for term in self.terms for field in term.numbers)
        roles.update((target.field, "amount") for target in self.targets.values())
        roles.update((field, "text") for field in texts if field)
        return roles

    @cached_property
    def definition(self) -> dict[str, str]:
        """The keys that the learned state depends on, each as JSON."""
        keys = {"by", "features", "slices", "tenant", "targets", "failure"}
        return {key: json.dumps(value) for key, value in self.model_dump(mode="json", include=keys).items()}

    @cached_property
    def fingerprint(self) -> str:
        return blake2s(json.dumps(self.definition).encode(), digest_size=8).hexdigest()

    def alerts_for(self, segment: Mapping[str, str]) -> Alerts:
        """The settings of one segment; a later override wins."""
        alerts = self.alerts
        for override in self.overrides:
            if override.match.items() <= segment.items():
                alerts = alerts.model_copy(update=override.model_dump(exclude={"match"}))
        return alerts


def built_in() -> dict[str, Monitor]:
    """The monitors that exist when none is configured."""
    latency = Target(field="latency_s", unit="s")
    return {
        "llm": Monitor(
            id="request_id",
            by=("model",),
            features=("input_tokens", "cached_tokens", "output_tokens"),
            defaults={"cached_tokens": 0},
            slices=("region", "version"),
            tenant="tenant",
            targets={
                "latency": latency,
                "cost": Target(field="cost_usd", unit="usd"),
                "ttft": Target(field="ttft_s", unit="s"),
            },
            failure=Failure(field="error"),
        ),
        "http": Monitor(
            id="request_id",
            by=("service_name", "route", "method"),
            features=("request_bytes", "response_bytes"),
            defaults={"request_bytes": 0, "response_bytes": 0},
            targets={"latency": latency},
            failure=Failure(field="error"),
        ),
    }


class Config(Section):
    monitors: dict[Name, Monitor] = Field(default_factory=built_in, min_length=1)
    retention_days: float = Field(default=90, gt=0)
    idle_days: float = Field(default=14, gt=0)


def locate(path: Path | None) -> Path | None:
    """The file to load: the one given, or else the working folder's, if it has one."""
    return path or (DEFAULT_PATH if DEFAULT_PATH.exists() else None)


def load(path: Path | None = None) -> Config:
    if (path := locate(path)) is None:
        return Config()
    try:
        return parse(path.read_bytes(), str(path))
    except OSError as error:
        raise ConfigError(f"cannot read the configuration {path}: {error.strerror}") from None


def parse(text: str | bytes, source: str = "the configuration") -> Config:
    try:
        document = yaml.load(text, _Loader)
        return Config.model_validate({} if document is None else document)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        mend = "" if error.note == "twice" else ". Indent with spaces, and quote text that holds , : ` or *"
        raise ConfigError(f"{source}{line}: {error.problem}{mend}") from None
    except ValidationError as error:
        found = error.errors()
        # A list whose items failed is reported as too short as well.
        causes = [item for item in found if item["type"] != "too_short"] or found
        raise ConfigError("\n  ".join([f"{source} is not valid:", *map(_explain, causes)])) from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise ConfigError(f"{source} is not YAML in UTF-8: {error}") from None


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which YAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                problem = f"`{key.value}` appears twice; keep one"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark, note="twice")
        return super().construct_mapping(node, deep)


def _section(path: tuple[int | str, ...]) -> type[Section]:
    """The kind of section that a path leads to, or lies in."""
    section: type[Section] = Config
    for part in path:
        if field := section.model_fields.get(str(part)):
            kinds = (field.annotation, *get_args(field.annotation))
            section = next((k for k in kinds if isinstance(k, type) and issubclass(k, Section)), section)
    return section


def _explain(error: ErrorDetails) -> str:
    path = tuple(part for part in error["loc"] if part != "[key]")
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")
    found = f", not {error['input']!r:.60}"
    match error["type"]:
        case "extra_forbidden":
            known = list(_section(path[:-1]).model_fields)
            near = nearest(str(path[-1]), known, 2)
            mend = f"did you mean {listed(near).replace(',', ' or')}?" if near else f"use {listed(known)}"
            if path[-1] in Alerts.model_fields and "alerts" in known:
                mend = "it belongs under `alerts`"
            text = f"unknown key; {mend}"
        case _ if path[-1:] == ("min_change",):
            text = f"should be a fraction above 0 and below 10, such as 0.2 for 20%{found}"
        case "missing":
            choices = get_args(_section(path[:-1]).model_fields[str(path[-1])].annotation)
            text = "missing; add it" + (
                f", as one of {listed(choices)}" if path[-1] == "unit" and choices else ""
            )
        case "value_error":
            text = str(error["ctx"]["error"])
        case "model_type":
            text = f"should be a mapping with the keys {listed(_section(path).model_fields)}{found}"
        case "dict_type":
            text = f"should be a mapping of `name: value`{found}"
        case "tuple_type":
            text = f"should be a list, such as [a, b]{found}"
        case "string_type" if path[-1] == "timestamp" and isinstance(error["input"], list):
            text = "should be one field; if the day has its own, name that in `date`"
        case "string_type":
            text = f"should be text{found}; put it in quotes"
        case "string_pattern_mismatch":
            text = "a name takes up to 64 letters, digits and _ . -"
        case _:
            text = error["msg"].removeprefix("Input ").replace(" after validation", "")
            text += "" if error["type"] in ("too_long", "too_short") else found
    return f"{key or 'the file'}: {text}"
