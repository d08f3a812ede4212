"""The one validation: raw columns in, the engine's batch and a verdict on each row out."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ridgewatch.config import PER_SECOND, Monitor
from ridgewatch.engine.batch import schema
from ridgewatch.errors import listed
from ridgewatch.ingest.columns import decimals, times, values
from ridgewatch.ingest.columns.chunks import Chunk
from ridgewatch.ingest.columns.values import Floats, Mask, Numbers
from ridgewatch.ingest.columns.verdicts import Problem, Verdicts
from ridgewatch.ingest.faults import BadInput
from ridgewatch.ingest.limits import LATEST_PLAN, MAX_AHEAD, MAX_NUMBER, MAX_TEXT

NUMBER_HELP = "is not a finite number"
COMMA_HELP = "could have a decimal comma or a thousands comma; set `decimal: comma` or `decimal: point`"
UTF8_HELP = "is not UTF-8; in a spreadsheet, save as CSV UTF-8"
TIME_HELP = (
    "is not a time. Use ISO 8601 or an epoch time; for other counts set `time_unit`, and for dates such as "
    "01/02/2026 `date_order`. If the day has a column of its own, name that in `date`"
)


class Validator:
    """Holds chunks to one monitor's definition."""

    def __init__(self, monitor: Monitor) -> None:
        self.monitor = monitor
        self.schema = schema(monitor)

    def check(
        self, chunk: Chunk, now: float, *, dated: bool = False, asking: bool = False
    ) -> tuple[pa.Table, Verdicts]:
        """The good rows, in order. If `dated`, each needs its own time.

        If `asking`, they are requests to predict for: they need no target, and may lie in the future.
        """
        work = _Pass(self.monitor, chunk)
        columns = work.run(now, dated, asking)
        batch = pa.Table.from_arrays([columns[name] for name in self.schema.names], schema=self.schema)
        verdicts = work.verdicts
        return batch.filter(verdicts.codes == 0) if verdicts.problems else batch, verdicts

    def adapted(self, chunk: Chunk) -> "Validator":
        """A validator with the ways of writing dates and numbers that a whole table shows."""
        monitor, columns = self.monitor, chunk.columns
        clock = times.column_of(columns, monitor)
        found = times.habits(clock) if clock is not None and chunk.size else {}
        numeric = {
            name: columns[name] for name in columns if monitor.fields.get(name) in ("amount", "feature")
        }
        if monitor.decimal is None and (mark := decimals.mark(numeric.values())):
            found["decimal"] = mark
        elif monitor.decimal is None and (doubt := decimals.doubt(numeric)):
            raise BadInput(
                f"`{doubt[0]}` holds numbers such as {doubt[1]}, which could be thousands or fractions; "
                "add `decimal: point` or `decimal: comma` to the monitor"
            )
        found = {key: value for key, value in found.items() if getattr(monitor, key) is None}
        if found.get("date_order", "") is None:
            name = str(monitor.date or monitor.timestamp)
            example = columns[name].drop_null()[0].as_py()
            raise BadInput(
                f"`{name}` holds dates such as {example!r:.60}, which could have the day or "
                "the month first; add `date_order: day_first` or `date_order: month_first` to the monitor"
            )
        return Validator(monitor.model_copy(update=found)) if found else self


class _Pass:
    """One chunk's way through the rules. Clean columns take a reduction or two, and no mask."""

    def __init__(self, monitor: Monitor, chunk: Chunk) -> None:
        self.monitor, self.raw, self.size = monitor, chunk.columns, chunk.size
        self.verdicts = Verdicts(chunk, monitor.fields)
        self.reject = self.verdicts.reject

    @cached_property
    def nothing(self) -> Numbers:
        return Numbers(np.full(self.size, np.nan), np.ones(self.size, bool))

    def run(self, now: float, dated: bool, asking: bool) -> dict[str, pa.Array]:
        monitor = self.monitor
        if broken := self.verdicts.chunk.broken:
            rows = np.zeros(self.size, bool)
            rows[list(broken)] = True
            self.reject(rows, Problem(None, "malformed", "they are not well-formed"))
        out = {"time": pa.array(self.time(now, dated, LATEST_PLAN if asking else now + MAX_AHEAD))}
        failed = self.failure()
        if failed is not None:
            out["y:failure"] = pa.array(failed)

        fields = dict.fromkeys(name for term in monitor.terms for name in term.numbers)
        inputs = {name: self.feature(name, failed) for name in fields}
        for term in monitor.terms:
            if term.numeric:
                x = term.evaluate(inputs)
                if term.expression and not _within(x, -MAX_NUMBER):
                    undefined = ~(np.abs(x) <= MAX_NUMBER)
                    problem = Problem(term.numbers[0], "bad_number", f"gives `{term.name}` no finite value")
                    self.reject(undefined if failed is None else undefined & (failed != 1), problem)
                    x = np.where(undefined, 0.0, x)
                out[f"x:{term.name}"] = pa.array(x)
            if term.categorical:
                levels = [self.label(name, "") for name in term.categories]
                out[f"level:{term.name}"] = pc.binary_join_element_wise(*levels, ":")

        targets = {name: self.amount(target.field, target.unit) for name, target in monitor.targets.items()}
        for name, (found, missing) in targets.items():
            out[f"y:{name}"] = pa.array(found, mask=missing)
        if targets and not asking:
            self.demand_outcome([target.missing for target in targets.values()])

        if monitor.by and not any(name in self.raw for name in monitor.by):
            self.verdicts.doubts.append((np.ones(self.size, bool), monitor.by))
        out.update({f"by:{name}": self.label(name, "") for name in monitor.by})
        out.update({f"slice:{name}": self.label(name, None) for name in monitor.slices})
        out.update(
            {
                key: self.label(name, None)
                for key, name in (("tenant", monitor.tenant), ("id", monitor.id))
                if name
            }
        )
        return out

    def time(self, now: float, dated: bool, latest: float) -> Floats:
        name, clock = self.monitor.timestamp, times.column_of(self.raw, self.monitor)
        found, missing = self.nothing if clock is None else times.seconds(clock, self.monitor)
        if missing is not None:
            if dated and name:
                self.reject(missing, Problem(name, "missing", "is missing", (name,)))
            found = np.where(missing, now, found)
        if not _within(found, 0, latest):
            self.reject(~(np.isfinite(found) & (found >= 0)), Problem(name, "bad_time", TIME_HELP))
            ahead = "is over five minutes in the future; check the sender's clock, or set `timezone`"
            self.reject(found > latest, Problem(name, "future", ahead))
        return found

    def failure(self) -> Floats | None:
        if (failure := self.monitor.failure) is None:
            return None
        if failure.field not in self.raw:
            return np.zeros(self.size)
        found = values.failed(self.raw[failure.field], failure.values)
        mend = 'is neither true nor false; list what means failure in `failure.values` ("*" for anything)'
        self.reject(np.isnan(found), Problem(failure.field, "bad_value", mend))
        return found

    def numbers(self, name: str, unit: str | None) -> Numbers:
        if name not in self.raw:
            return self.nothing
        column = self.raw[name]
        found, missing = read = values.numbers(column, self.monitor.decimal, unit)
        present = found if missing is None else found[~missing]
        if not _within(present, 0 if unit else -MAX_NUMBER):
            bad = ~np.isfinite(found) if missing is None else ~(np.isfinite(found) | missing)
            if values.is_text(column):
                either = values.matches(column, values.EITHER % ",")
                self.reject(bad & either, Problem(name, "bad_number", COMMA_HELP))
            self.reject(bad, Problem(name, "bad_number", NUMBER_HELP))
            self.reject(np.abs(found) > MAX_NUMBER, Problem(name, "bad_number", f"is beyond {MAX_NUMBER:g}"))
            if unit:
                self.reject(found < 0, Problem(name, "negative", "is negative"))
        return read

    def feature(self, name: str, failed: Floats | None) -> Floats:
        """A request that failed often has no sizes, and must still count as a failure."""
        found, missing = self.numbers(name, None)
        if missing is None:
            return found
        if name not in self.monitor.defaults:
            problem = Problem(
                name, "missing", "is missing; send it, or give it a value in `defaults`", (name,)
            )
            self.reject(missing if failed is None else missing & (failed != 1), problem)
        return np.where(missing, self.monitor.defaults.get(name, 0.0), found)

    def amount(self, name: str, unit: str) -> Numbers:
        found, missing = self.numbers(name, unit)
        return Numbers(found if unit in ("s", "usd") else found / PER_SECOND[unit], missing)

    def demand_outcome(self, missing: list[Mask | None]) -> None:
        """A row may lack some targets. One that lacks them all most likely has them under other names."""
        masks = [rows for rows in missing if rows is not None]
        if len(masks) < len(missing):
            return
        if (failure := self.monitor.failure) and failure.field in self.raw:
            self.verdicts.doubts.append((np.logical_and.reduce(masks), self.monitor.outcomes[:-1]))
            masks.append(values.mask(self.raw[failure.field].is_null()))
        fields = self.monitor.outcomes
        text = f"no target has a value: {listed(fields)} are all missing" if len(fields) > 1 else "is missing"
        self.reject(np.logical_and.reduce(masks), Problem(fields[0], "missing", text, fields))

    def label(self, name: str, blank: str | None) -> pa.Array:
        """Text to keep, with `blank` where there is none."""
        if name not in self.raw:
            return pa.nulls(self.size, pa.string()) if blank is None else pa.repeat(blank, self.size)
        column = values.text(self.raw[name])
        if self.size and not _is_plain(column):
            self.reject(
                values.mask(pc.greater(pc.binary_length(column), MAX_TEXT)),
                Problem(name, "too_long", f"is over {MAX_TEXT:,} bytes long"),
            )
            self.reject(
                values.mask(pc.match_substring(column, "\0")), Problem(name, "bad_value", "is not plain text")
            )
            self.reject(
                values.mask(pc.match_substring(column, "\ufffd")), Problem(name, "bad_value", UTF8_HELP)
            )
            column = values.composed(values.without(column, values.BLANKS, values.PADDING))
        return column.fill_null(blank) if blank is not None and column.null_count else column


def _within(found: Floats, low: float, high: float = MAX_NUMBER) -> bool:
    """False as well when there is a NaN, which argmin finds first. It is quicker to call than min."""
    return not len(found) or bool(found[found.argmin()] >= low and found[found.argmax()] <= high)


def _is_plain(column: pa.Array) -> bool:
    """Whether a column of text surely needs no tidying: short printable ASCII, without blanks or padding."""
    ends, content = values.offsets(column), column.buffers()[2]
    sizes = ends[1:] - ends[:-1]
    if sizes.max() > MAX_TEXT or len(sizes) - np.count_nonzero(sizes) != column.null_count:
        return False
    if ends[-1] == ends[0]:
        return True
    text = np.frombuffer(content, np.int8, ends[-1])  # bytes beyond ASCII are negative
    least = text[ends[0] :].min()
    if not ord(" ") <= least <= ord("-"):
        return bool(least > ord("-"))
    starts, stops = (
        (ends[:-1][sizes > 0], ends[1:][sizes > 0]) if column.null_count else (ends[:-1], ends[1:])
    )
    return bool(
        text.take(starts).min() > ord("-") and (least > ord(" ") or text.take(stops - 1).min() > ord(" "))
    )
