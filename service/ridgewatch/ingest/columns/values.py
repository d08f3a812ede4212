"""Reads a column of any type as numbers, text or flags."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Places = NDArray[np.intp]
Decimal = Literal["point", "comma"]

NUMBER, TEXT = pa.float64(), pa.string()
NESTED = "\0"  # stands for an object or array where one value belongs, so that its content goes no further
BLANKS = ("", "-")
PADDING = " \t\xa0"  # around a name; a line break is part of it
NO_NUMBER = (*BLANKS, "null", "none", "nil", "na", "n/a", "#n/a", "\\n")
FLAGS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0", "wahr", "vrai"), 1.0),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0", "falsch", "faux"), 0.0),
}
# "1,234" and "1.234" are a whole number in one convention and a fraction in the other.
EITHER = r"^[-+]?[1-9]\d{0,2}%s\d{3}$"
GROUPED = r"[-+]?[1-9]\d{0,2}(?:%s\d{3})+(?:%s\d*)?"
ONLY: dict[Decimal, str] = {
    "point": rf"^\$?(?:[-+]?\d*\.\d+(?:[eE][-+]?\d+)?|{GROUPED % ('[, ]', '[.]')})$",
    "comma": rf"^\$?(?:[-+]?\d*,\d+(?:[eE][-+]?\d+)?|{GROUPED % ('[. ]', ',')})$",
}
ATTEMPTS = ", | : "  # between the values of each upstream that nginx tried
SUFFIXES = {"s": "s|sec|secs|seconds", "us": "us|μs", "usd": r"usd|\$"}


class Numbers(NamedTuple):
    values: Floats  # NaN where missing, and where unreadable
    missing: Mask | None  # None: nothing is


def mask(flags: pa.Array) -> Mask:
    return np.asarray((flags.fill_null(False) if flags.null_count else flags).to_numpy(zero_copy_only=False))


def matches(column: pa.Array, pattern: str) -> Mask:
    return mask(pc.match_substring_regex(column, pattern))


def is_text(column: pa.Array) -> bool:
    return bool(column.type == TEXT)


def offsets(column: pa.Array) -> NDArray[np.int32]:
    """Where each text starts, and the last ends; quicker than a call to Arrow on a small batch."""
    return np.frombuffer(column.buffers()[1], np.int32, len(column) + 1, 4 * column.offset)


def clipped(column: pa.Array, size: int) -> pa.Array:
    """Text over `size` bytes stays over it, but short, so that nothing later is slow on it."""
    if not is_text(column) or column.get_total_buffer_size() <= size:
        return column
    ends = offsets(column)
    if not np.count_nonzero(long := ends[1:] - ends[:-1] > size):
        return column
    return pc.if_else(
        long, pc.binary_join_element_wise(pc.utf8_slice_codeunits(column, 0, size), "…", ""), column
    )


def each_distinct(column: pa.Array, read: Callable[[str], float]) -> Floats:
    """Applies a slow function once to each distinct text; a null gives NaN."""
    encoded = column.dictionary_encode(null_encoding="encode")
    distinct = [math.nan if value is None else read(value) for value in encoded.dictionary.to_pylist()]
    return np.array(distinct, np.float64)[np.asarray(encoded.indices.to_numpy(), np.intp)]


def cast(column: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """The column as another type, if every value allows it. A cast is slow to fail, so a few go first."""
    with suppress(pa.ArrowException):
        column[:16].cast(kind)
        return column.cast(kind)
    return None


def without(column: pa.Array, blanks: Iterable[str], padding: str = f"{PADDING}\r\n") -> pa.Array:
    """Trimmed text, null where it only says that there is no value."""
    column = pc.utf8_trim(column, padding)
    return pc.if_else(pc.is_in(pc.ascii_lower(column), pa.array(blanks)), None, column)


def floats(column: pa.Array) -> Numbers:
    """A column of a numeric type."""
    column = column if column.type == pa.float64() else column.cast(pa.float64(), safe=False)
    return Numbers(
        column.to_numpy(zero_copy_only=False), mask(column.is_null()) if column.null_count else None
    )


def plain_floats(column: pa.Array, decimal: Decimal | None) -> pa.Array | None:
    """Text as floats, if every value is a bare number with that decimal mark."""
    if decimal != "comma":
        return cast(column, NUMBER)
    pointed = mask(pc.match_substring(column, ".")).any()
    return None if pointed else cast(pc.replace_substring(column, ",", "."), NUMBER)


def numbers(column: pa.Array, decimal: Decimal | None = None, unit: str | None = None) -> Numbers:
    """Reads amounts in a `unit`, or without one features, which may also be true or false."""
    kind = column.type
    if pa.types.is_floating(kind) or pa.types.is_integer(kind) or (pa.types.is_boolean(kind) and not unit):
        return floats(column)
    if pa.types.is_duration(kind) and unit not in (None, "usd"):
        ticks = floats(column.cast(pa.int64()))
        powers = ("s", "ms", "us", "ns")
        return Numbers(ticks.values * 1000.0 ** (powers.index(unit) - powers.index(kind.unit)), ticks.missing)
    if not is_text(column):
        column, decimal = text(column), "point"
    if (direct := plain_floats(column, decimal)) is not None:
        return floats(direct)

    column = without(pc.replace_substring_regex(column, rf"^-(?:(?:{ATTEMPTS})-)+$", ""), NO_NUMBER)
    point = "," if decimal == "comma" else r"\."
    plain = matches(column, rf"^-?\d+({point}\d*)?([eE][-+]?\d{{1,3}})?$")
    values = np.empty(len(column))
    values[plain] = pc.replace_substring(column.filter(plain), ",", ".").cast(pa.float64()).to_numpy()
    values[~plain] = each_distinct(column.filter(~plain), lambda value: _number(value, decimal, unit))
    return Numbers(values, mask(column.is_null()) if column.null_count else None)


def _number(value: str, decimal: Decimal | None, unit: str | None) -> float:
    if len(value) > 200:
        return math.nan
    value = unicodedata.normalize("NFKC", value).lower().replace("−", "-").replace("'", " ")
    if not unit and value in ("true", "false"):
        return FLAGS[value]
    if len(attempts := re.split(ATTEMPTS, value)) > 1:
        return sum(_number(part, "point", unit) for part in attempts if part != "-")
    if unit:
        value = re.sub(rf" ?(?:{SUFFIXES.get(unit, unit)})$", "", value)
        value = value.removeprefix("$") if unit == "usd" else value
    if re.match(EITHER % "[.,]", value):
        if decimal is None and "," in value:
            return math.nan
    else:
        decimal = next((mark for mark, pattern in ONLY.items() if re.match(pattern, value)), None)
        if decimal is None and not re.fullmatch(r"[-+]?\d+\.?(e[-+]?\d+)?", value):
            return math.nan
    value = value.replace(".", "").replace(",", ".") if decimal == "comma" else value.replace(",", "")
    try:
        return float(value.replace(" ", ""))
    except ValueError:
        return math.nan


def text(column: pa.Array) -> pa.Array:
    if is_text(column):
        return column
    try:
        return column.cast(pa.string())
    except pa.ArrowException:
        if isinstance(column.type, pa.BaseExtensionType) or pa.types.is_fixed_size_binary(column.type):
            return pa.array([None if item is None else str(item) for item in column.to_pylist()], pa.string())
        return pc.if_else(column.is_null(), pa.scalar(None, pa.string()), NESTED)


def composed(column: pa.Array) -> pa.Array:
    """Text with its accents joined to their letters, so that equal names are equal bytes."""
    if pc.all(pc.string_is_ascii(column), min_count=0).as_py():
        return column
    encoded = column.dictionary_encode()
    distinct = [unicodedata.normalize("NFC", value) for value in encoded.dictionary.to_pylist()]
    return pa.array(distinct, pa.string()).take(encoded.indices)


def failed(column: pa.Array, values: tuple[str, ...] | None) -> Floats:
    """1 for a failure, 0 for a success, NaN for a value that says neither. Missing means success."""
    if values is None and pa.types.is_boolean(column.type):
        return mask(column).astype(np.float64)
    patterns = (
        ".+"
        if value == "*"
        else rf"{value[0]}(xx|\d\d)"
        if re.fullmatch(r"(?i)\dxx", value)
        else re.escape(value)
        for value in values or ()
    )
    listed = re.compile(rf"(?:{'|'.join(patterns)})(\.0)?", re.IGNORECASE | re.DOTALL)
    named = {value.lower() for value in values or ()}

    def read(value: str) -> float:
        value = re.sub(rf"^(?:(?:\d{{3}}|-)(?:{ATTEMPTS}))+", "", value.strip().lower())  # the last counts
        flag = 0.0 if value in NO_NUMBER else FLAGS.get(value, math.nan)
        if values is None:
            return flag
        return float(bool(listed.fullmatch(value)) and (flag != 0 or value.removesuffix(".0") in named))

    return each_distinct(text(column).fill_null(""), read)
