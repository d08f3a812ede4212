"""CSV and its kin, as programs and spreadsheets write them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Mapping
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
            for row, line in rows[:TITLE_ROWS]:
                words = min(len({cell for cell in row if WORD.match(cell)}), width)
                if words > best and width - 1 <= len(row) <= MAX_COLUMNS:
                    names = [cell.strip() for cell in row] + [""] * (width - len(row))
                    best, layout = words, cls(separator, names, sum(map(len, lines[:line])))
        return layout

    def read(self, block: bytes, places: Mapping[str, int], numeric: Collection[str] = ()) -> Chunk:
        """The wanted columns of whole lines: as text, or as floats where `numeric` and all of them are."""
        if b'"' in block and block.count(b'"') % 2:
            self._check_quotes(block)
        if numeric:
            with suppress(pa.ArrowInvalid):
                return self._read(block, places, numeric)
        return self._read(block, places, ())

    def _check_quotes(self, block: bytes) -> None:
        """Arrow would let a quote that is left open take in the rows after it, without a word."""
        lines = io.StringIO(block.decode(), newline="").readlines()
        reader, start = csv.reader(lines, delimiter=self.separator, strict=True), 0
        try:
            for _ in reader:
                start = reader.line_num
        except csv.Error:
            raise BadInput(
                f"a double quote is not closed in the row that begins {lines[start][:30]!r}"
            ) from None

    def _read(self, block: bytes, places: Mapping[str, int], floats: Collection[str]) -> Chunk:
        long: dict[int, str] = {}

        def set_aside(row: arrow_csv.InvalidRow) -> str:
            blank = not row.text.replace(self.separator, "").strip()
            long[row.number - 1] = (
                "" if blank else f"{row.actual_columns} cells for {len(self.names)} columns"
            )
            return "skip"

        types = {str(at): values.NUMBER if field in floats else values.TEXT for field, at in places.items()}
        table = arrow_csv.read_csv(
            pa.BufferReader(block or b"\n"),
            arrow_csv.ReadOptions(
                use_threads=False,
                block_size=len(block) + 1,
                column_names=list(map(str, range(len(self.names)))),
            ),
            arrow_csv.ParseOptions(
                delimiter=self.separator, pad_short_rows=True, invalid_row_handler=set_aside
            ),
            arrow_csv.ConvertOptions(
                include_columns=list(types),
                column_types=types,
                null_values=values.BLANKS,
                strings_can_be_null=True,
            ),
        )
        chunk = Chunk({field: table[str(at)].combine_chunks() for field, at in places.items()}, len(table))
        return _tidied(chunk, long)


def _tidied(chunk: Chunk, skipped: Mapping[int, str]) -> Chunk:
    """Without its empty rows, and with a broken row in each place at which one was skipped for a reason."""
    columns = chunk.columns.values()
    if (
        not skipped and sum(not column.null_count for column in columns) > 1
    ):  # a line of spaces fills one cell
        return chunk
    filled = np.zeros(chunk.size, bool)
    for column in columns:
        filled |= values.mask((values.without(column, [""]) if values.is_text(column) else column).is_valid())
    places = np.array(list(skipped), np.intp) - np.arange(len(skipped))
    kept = np.insert(filled, places, list(map(bool, skipped.values())))
    rows = np.insert(np.arange(chunk.size), places, -1)[kept]
    broken = dict(zip(np.flatnonzero(rows < 0).tolist(), filter(None, skipped.values()), strict=True))
    indices = pa.array(rows, mask=rows < 0)
    return Chunk({name: column.take(indices) for name, column in chunk.columns.items()}, len(rows), broken)
