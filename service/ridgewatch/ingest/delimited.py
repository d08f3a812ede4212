"""CSV and its kin, as programs and spreadsheets write them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from ridgewatch.ingest.faults import BadInput
from ridgewatch.ingest.limits import MAX_BODY
from ridgewatch.ingest.text import decoded
from ridgewatch.ingest.values import BLANKS, PADDING
from ridgewatch.ingest.verdicts import Chunk

SEPARATORS = ",;\t|"
TITLE_ROWS = 30  # how far down the header may be
MAX_COLUMNS = 10_000
WORD = re.compile(r"[\W_]*[^\W\d_]")

csv.field_size_limit(MAX_BODY)  # a column that is not read may hold whole prompts


@dataclass
class Layout:
    separator: str
    names: list[str]
    start: int  # the offset of the first row of data

    @classmethod
    def find(cls, head: bytes) -> "Layout | None":
        """The header is the first row that has the most different words, in rows as wide as the data."""
        lines = head[: 2**20].splitlines(keepends=True)[:1_000]
        text = [decoded(line) for line in lines]
        best, layout = 0, None
        for separator in SEPARATORS:
            reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
            rows = [(row, reader.line_num) for row in islice(reader, 2 * TITLE_ROWS) if "".join(row).strip()]
            widths = Counter(len(row) for row, _ in reversed(rows))
            width = max(widths, key=lambda size: (widths[size] * (size > 1), size), default=0)
            if 2 * widths[width] < len(rows) - TITLE_ROWS // 3 or width > MAX_COLUMNS:
                continue
            for row, line in rows[:TITLE_ROWS]:
                words = min(len({cell for cell in row if WORD.match(cell)}), width)
                if words > best and width - 1 <= len(row) <= MAX_COLUMNS:
                    names = [cell.strip() for cell in row] + [""] * (width - len(row))
                    best, layout = words, cls(separator, names, sum(map(len, lines[:line])))
        return layout

    def read(self, block: bytes, places: Mapping[str, int], numeric: Collection[str] = ()) -> Chunk:
        """The wanted columns of whole lines: as text, or as floats where `numeric` and all of them are."""
        if b'"' not in block or block.count(b'"') % 2 == 0:
            for floats in (numeric, ()) if numeric else ((),):
                with suppress(pa.ArrowInvalid):
                    return self._read_regular(block, places, floats)
        return self._read_ragged(decoded(block), places)

    def _read_regular(self, block: bytes, places: Mapping[str, int], floats: Collection[str]) -> Chunk:
        types = {str(at): pa.float64() if field in floats else pa.string() for field, at in places.items()}
        table = arrow_csv.read_csv(
            pa.BufferReader(block),
            arrow_csv.ReadOptions(
                use_threads=False,
                block_size=len(block) + 1,
                column_names=list(map(str, range(len(self.names)))),
            ),
            arrow_csv.ParseOptions(delimiter=self.separator),
            arrow_csv.ConvertOptions(
                include_columns=list(types), column_types=types, null_values=BLANKS, strings_can_be_null=True
            ),
        )
        if all(column.null_count for column in table.columns):  # rows of bare separators
            table = table.filter(reduce(pc.or_, (column.is_valid() for column in table.columns)))
        return Chunk({field: table[str(at)].combine_chunks() for field, at in places.items()}, len(table))

    def _read_ragged(self, text: str, places: Mapping[str, int]) -> Chunk:
        width = len(self.names)
        rows: list[list[str | None]] = []
        broken = {}
        for cells in self._records(io.StringIO(text, newline="").readlines()):
            if cells is None or "".join(cells[width:]).strip():
                broken[len(rows)] = (
                    "a quote is not closed" if cells is None else f"{len(cells)} cells for {width} columns"
                )
                rows.append([None] * len(places))
            else:
                row = [
                    cells[at].strip(PADDING) or None if at < len(cells) else None for at in places.values()
                ]
                if any(row):
                    rows.append(row)
        columns = {field: pa.array([row[at] for row in rows], pa.string()) for at, field in enumerate(places)}
        return Chunk(columns, len(rows), broken)

    def _records(self, lines: list[str]) -> Iterator[list[str] | None]:
        """Each record's cells. A quote that never closes costs its own line, which gives None."""
        start = wasted = 0
        while start < len(lines):
            rest = map(lines.__getitem__, range(start, len(lines)))
            reader = csv.reader(rest, delimiter=self.separator, skipinitialspace=True, strict=True)
            done = 0
            try:
                for cells in reader:
                    done = reader.line_num
                    yield cells
            except csv.Error:
                if (wasted := wasted + reader.line_num - done) > 10 * len(lines):
                    raise BadInput("the double quotes do not pair up") from None
                yield None
            start += done + 1
