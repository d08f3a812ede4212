"""How a whole table writes its numbers, which one value cannot show."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ridgewatch.ingest.columns.values import (
    BLANKS,
    EITHER,
    NO_NUMBER,
    ONLY,
    PADDING,
    Decimal,
    cast,
    is_text,
    matches,
    numbers,
    without,
)

SAMPLE = 20_000  # rows in which to look for a decimal mark


def _marks(columns: Iterable[pa.Array]) -> set[Decimal]:
    found: set[Decimal] = set()
    for column in filter(is_text, columns):
        sample = pc.utf8_trim_whitespace(column[:SAMPLE])
        sure = ~matches(sample, EITHER % "[.,]")
        point, comma = (matches(sample, pattern) & sure for pattern in ONLY.values())
        found |= {
            name for name, only in zip(ONLY, (point & ~comma, comma & ~point), strict=True) if only.any()
        }
    return found


def mark(columns: Iterable[pa.Array]) -> Decimal | None:
    """The decimal mark that these columns of numbers use, if they show one and only one."""
    return found.pop() if len(found := _marks(columns)) == 1 else None


def doubt(columns: Mapping[str, pa.Array]) -> tuple[str, str] | None:
    """A field and a value that could be read in two ways, where no number shows a decimal mark.

    1.234 is doubted only beside numbers such as 567, which fixed decimals would have written as 567.000.
    """
    for name, column in () if _marks(columns.values()) else columns.items():
        if is_text(column):
            sample = pc.utf8_trim_whitespace(column[:SAMPLE])
            either = matches(sample, EITHER % ("[.,]" if matches(sample, r"^[1-9]\d{1,2}$").any() else ","))
            if either.any():
                return name, sample[int(either.argmax())].as_py()
    return None


def typed(column: pa.Array, decimal: Decimal | None) -> pa.Array:
    """Text as integers, floats or flags if all of it is one of these; otherwise tidied."""
    if not is_text(column):
        return column
    column = without(column, BLANKS, PADDING)
    present = without(column, NO_NUMBER)
    for kind in (pa.int64(), pa.bool_()):
        if (plain := cast(present, kind)) is not None:
            return plain
    for part in (present.drop_null()[:50], present):
        found, missing = numbers(part, decimal)
        unread = part.filter(np.isnan(found)).drop_null()
        if len(unread) and cast(unread, pa.float64()) is None:
            return column
    return pa.array(found, mask=missing)
