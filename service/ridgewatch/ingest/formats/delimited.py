"""CSV and its kin, as programs and spreadsheets write them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from ridgewatch.ingest.columns import values
from ridgewatch.ingest.columns.chunks import Chunk
from ridgewatch.ingest.faults import BadInput
from ridgewatch.ingest.limits import MAX_BODY

SEPARATORS = ",;\t|"
TITLE_ROWS = 30  # how far down the header may be
MAX_COLUMNS = 10_000
MAX_REREAD = 10  # times a block's lines, after quotes that never close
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
        text = [line.decode(errors="ignore") for line in lines]
        best, layout = 0, None
        for separator in SEPARATORS:
            reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
            rows = [(row, reader.line_num) for row in islice(reader, 2 * TITLE_ROWS) if "".join(row).strip()]
            widths = Counter(len(row) for row, _ in reversed(rows))
            width = max(widths, key=lambda size: (widths[size] * (size > 1), size), default=0)
            if 2 * widths[width] < len(rows) - TITLE_ROWS // 3 or width > MAX_COLUMNS:
                continue
            filled = max((at for row, _ in rows for at, cell in enumerate(row, 1) if cell.strip()), default=0)
            for row, line in rows[:TITLE_ROWS]:
                words = min(len({cell for cell in row if WORD.match(cell)}), width)
                if words > best and min(width - 1, filled) <= len(row) <= MAX_COLUMNS:
                    names = [cell.strip() for cell in row] + [""] * (width - len(row))
                    best, layout = words, cls(separator, names, sum(map(len, lines[:line])))
        return layout

    def read(self, block: bytes, places: Mapping[str, int], numeric: Collection[str] = ()) -> Chunk:
        """The wanted columns of whole lines: as text, or as floats where `numeric` and all of them are."""
        for floats in (numeric, ()) if numeric else ((),):
            with suppress(pa.ArrowInvalid):
                chunk = self._read_regular(block, places, floats)
                if b'"' in block and not self._has_plain_quotes(block, chunk.size):
                    break
                return _without_empty_rows(chunk)
        return _without_empty_rows(self._read_by_row(block, places))

    def _read_regular(self, block: bytes, places: Mapping[str, int], floats: Collection[str]) -> Chunk:
        types = {str(at): values.NUMBER if field in floats else values.TEXT for field, at in places.items()}
        table = arrow_csv.read_csv(
            pa.BufferReader(block or b"\n"),
            arrow_csv.ReadOptions(
                use_threads=False,
                block_size=len(block) + 1,
                column_names=list(map(str, range(len(self.names)))),
            ),
            arrow_csv.ParseOptions(delimiter=self.separator, pad_short_rows=True),
            arrow_csv.ConvertOptions(
                include_columns=list(types),
                column_types=types,
                null_values=values.BLANKS,
                strings_can_be_null=True,
            ),
        )
        return Chunk({field: table[str(at)].combine_chunks() for field, at in places.items()}, len(table))

    def _has_plain_quotes(self, block: bytes, rows: int) -> bool:
        """Arrow reads a quote after a space as text, and lets an open one take in the rows that follow."""
        if re.search(re.escape(self.separator).encode() + b' "(?!")', block):
            return False
        a_row_a_line = rows == block.count(b"\n") + (not block.endswith(b"\n"))
        return (a_row_a_line and block.count(b'"') % 2 == 0) or None not in self._records(block)

    def _read_by_row(self, block: bytes, places: Mapping[str, int]) -> Chunk:
        """Slower, but a faulty row costs only itself."""
        width, rows, broken = len(self.names), list[list[str]](), {}
        for cells in self._records(block):
            if cells is None:
                broken[len(rows)], cells = "a double quote is not closed", []
            elif "".join(cells[width:]).strip():
                broken[len(rows)], cells = f"{len(cells)} cells for {width} columns", []
            rows.append([cells[at] if at < len(cells) else "" for at in places.values()])
        texts = (pa.array([row[at] for row in rows], values.TEXT) for at in range(len(places)))
        columns = (values.without(text, values.BLANKS) for text in texts)
        return Chunk(dict(zip(places, columns, strict=True)), len(rows), broken)

    def _records(self, block: bytes) -> Iterator[list[str] | None]:
        """Each record's cells. A quote that never closes costs its own line, which gives None."""
        lines, start, wasted = io.StringIO(block.decode(), newline="").readlines(), 0, 0
        while start < len(lines):
            rest = map(lines.__getitem__, range(start, len(lines)))
            reader, done = csv.reader(rest, delimiter=self.separator, skipinitialspace=True, strict=True), 0
            try:
                for cells in reader:
                    done = reader.line_num
                    yield cells
            except csv.Error:
                if (wasted := wasted + reader.line_num - done) > MAX_REREAD * len(lines):
                    raise BadInput("the double quotes do not pair up") from None
                yield None
            start += done + 1


def _without_empty_rows(chunk: Chunk) -> Chunk:
    columns = chunk.columns.values()
    if sum(not column.null_count for column in columns) > 1:  # a line of spaces fills one cell
        return chunk
    kept = np.zeros(chunk.size, bool)
    kept[list(chunk.broken)] = True
    for column in columns:
        kept |= values.mask((values.without(column, [""]) if values.is_text(column) else column).is_valid())
    return chunk.take(np.flatnonzero(kept))
