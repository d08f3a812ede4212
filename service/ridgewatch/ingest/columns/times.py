"""Reads a column of any type as epoch seconds."""

import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ridgewatch.config import PER_SECOND, Monitor
from ridgewatch.ingest.columns import values
from ridgewatch.ingest.columns.values import Floats, Numbers

# From 1973 to 5138 an epoch time tells its unit by its size: each unit has its own three powers of ten.
EARLIEST = 1e8
UNIT_SIZES = (1e11, 1e14, 1e17)
SPREADSHEET_EPOCH = 25_569  # 1970-01-01, in days
CLOCK = (
    r"^(?P<day>.*?\D)(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:[.,]\d+)?))?(?P<zone>\D.*)?$"
)
DAY_OR_MONTH = r"^(?P<first>\d\d?)[-/](?P<second>\d\d?)[-/]\d\d"


def column_of(columns: Mapping[str, pa.Array], monitor: Monitor) -> pa.Array | None:
    """The monitor's times, with their days if those have a column of their own."""
    clock, day = (columns.get(name) if name else None for name in (monitor.timestamp, monitor.date))
    return clock if clock is None or day is None else joined(day, clock)


def joined(day: pa.Array, clock: pa.Array) -> pa.Array:
    """A spreadsheet or Parquet may give a day its midnight. Without its day, a time stays, to be rejected."""
    day, clock = (values.without(values.text(part), values.BLANKS) for part in (day, clock))
    day = pc.replace_substring_regex(day, r"[T ]00:00(:00(\.0+)?)?Z?$", "")
    return pc.coalesce(pc.binary_join_element_wise(day, clock, " "), clock)


def seconds(column: pa.Array, monitor: Monitor) -> Numbers:
    kind = column.type
    if pa.types.is_floating(kind) or pa.types.is_integer(kind):
        return _from_numbers(values.floats(column), monitor)
    if pa.types.is_timestamp(kind):
        return _from_timestamps(column, monitor)
    column = values.text(column)
    if (numeric := values.plain_floats(column, monitor.decimal)) is not None:
        return seconds(numeric, monitor)
    for zone in ("UTC", None):
        if (stamps := values.cast(column, pa.timestamp("ns", zone))) is not None:
            return seconds(stamps, monitor)

    column = values.without(
        pc.if_else(pc.greater(pc.binary_length(column), 100), "?", column), values.NO_NUMBER
    )
    counted = values.matches(column, r"^[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d{1,3})?$")
    counts = pc.replace_substring(column.filter(counted), ",", ".").cast(pa.float64())
    result = np.empty(len(column))
    result[counted] = seconds(counts, monitor).values
    result[~counted] = _from_words(column.filter(~counted), monitor)
    return Numbers(result, values.mask(column.is_null()) if column.null_count else None)


def _from_numbers(counts: Numbers, monitor: Monitor) -> Numbers:
    found, missing = counts
    if monitor.time_unit == "spreadsheet":  # days on the local clock
        milliseconds = np.round((found.clip(0, 1e6) - SPREADSHEET_EPOCH) * 86_400e3)
        stamps = pa.array(milliseconds, mask=np.isnan(found)).cast(pa.int64()).cast(pa.timestamp("ms"))
        return Numbers(_from_timestamps(stamps, monitor).values, missing)
    if monitor.time_unit:
        return Numbers(found / PER_SECOND[monitor.time_unit], missing)
    if len(found) and found.min() >= EARLIEST and found.max() < UNIT_SIZES[0]:
        return counts
    scaled = found / np.array([1, 1e3, 1e6, 1e9])[np.searchsorted(UNIT_SIZES, found, side="right")]
    return Numbers(np.where(found >= EARLIEST, scaled, np.nan), missing)


def _from_timestamps(column: pa.Array, monitor: Monitor) -> Numbers:
    if column.type.tz is None and monitor.timezone != "UTC":
        column = pc.assume_timezone(column, monitor.timezone, ambiguous="earliest", nonexistent="latest")
    ticks = column.view(pa.int64())
    missing = values.mask(column.is_null()) if column.null_count else None
    scale = int(PER_SECOND[column.type.unit])
    whole, part = np.divmod((ticks if missing is None else ticks.fill_null(0)).to_numpy(), scale)
    found = whole + part / scale
    return Numbers(found if missing is None else np.where(missing, np.nan, found), missing)


def _from_words(column: pa.Array, monitor: Monitor) -> Floats:
    """Parsing is slow, so each distinct hour is parsed once, and the minutes and seconds are added."""
    parts = pc.extract_regex(column, CLOCK)
    day, hour, minute, second, zone = parts.flatten()
    hours = pc.binary_join_element_wise(pc.utf8_rtrim(day, ":Tt "), " ", hour, ":00:00", zone, "")
    result = values.each_distinct(pc.coalesce(hours, column), lambda text: _parse(text, monitor))
    for part, size in ((minute, 60), (second, 1)):
        digits = pc.utf8_lpad(pc.replace_substring(part.fill_null(""), ",", "."), 1, "0")
        result += size * digits.cast(pa.float64()).to_numpy()
    return result


def _parse(text: str, monitor: Monitor) -> float:
    try:
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            moment = _parse_freely(text, monitor)
        local = UTC if monitor.timezone == "UTC" else ZoneInfo(monitor.timezone)
        return moment.replace(tzinfo=moment.tzinfo or local).timestamp()
    except (ValueError, ArithmeticError):
        return math.nan


def _parse_freely(text: str, monitor: Monitor) -> datetime:
    """Reads a date twice, with every doubt settled differently, and accepts it if the readings agree."""
    from dateutil.parser import parse

    if not re.search(r"\d\d", text):
        raise ValueError(text)
    text = re.sub(r"(?:GMT|UTC)(?=[-+])|\(.*\)$|[][]", "", text)  # dateutil reads GMT+2 as west of Greenwich
    day_first = (False, False)
    if re.match(r"\d\d?\.", text) or (re.match(DAY_OR_MONTH, text) and monitor.date_order == "day_first"):
        day_first = (monitor.date_order != "month_first",) * 2
    elif re.match(DAY_OR_MONTH, text) and monitor.date_order is None:
        day_first = (False, True)
    first, second = (
        parse(text, default=datetime(*default), dayfirst=order, tzinfos=_offset)
        for default, order in zip(((2000, 1, 1), (2004, 3, 3)), day_first, strict=True)
    )
    if first != second:
        raise ValueError(text)
    return first


def _offset(name: str | None, offset: int | None) -> tzinfo | None:
    if name and offset is None:
        raise ValueError(f"{name} is the abbreviation of more than one zone")
    return None if offset is None else timezone(timedelta(seconds=offset))


def habits(column: pa.Array) -> dict[str, str | None]:
    """The time options that a whole column settles, where one value would not. None: it leaves them open."""
    if values.is_text(column):
        found = pc.extract_regex(pc.utf8_ltrim_whitespace(column[:16]), DAY_OR_MONTH)
        if found.null_count < len(found):
            parts = pc.extract_regex(pc.utf8_ltrim_whitespace(column), DAY_OR_MONTH).drop_null().flatten()
            first, second = (part.cast(pa.int64()).to_numpy() for part in parts)
            if (first > 12).any() != (second > 12).any():
                return {"date_order": "day_first" if (first > 12).any() else "month_first"}
            return {"date_order": None} if ((first != second) & (first <= 12) & (second <= 12)).any() else {}
    if not (values.numbers(column[:16]).values < 60_000).any():
        return {}
    counts = values.numbers(column[:1000]).values
    days = (counts > 40_000) & (counts < 60_000)  # 2009 to 2064
    if days.mean() > 0.9 and (counts[days] % 1).any() and days.sum() == np.isfinite(counts).sum():
        return {"time_unit": "spreadsheet"}
    return {}
