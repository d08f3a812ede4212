"""Posted events: one JSON object, an array, NDJSON or CSV."""

from collections.abc import Sequence
from itertools import chain, groupby

import pyarrow as pa

from ridgewatch.config import Monitor
from ridgewatch.errors import listed
from ridgewatch.ingest.columns.chunks import Chunk, renumbered
from ridgewatch.ingest.columns.validate import Validator
from ridgewatch.ingest.faults import BadInput, Receipt
from ridgewatch.ingest.formats import documents
from ridgewatch.ingest.formats.delimited import Layout
from ridgewatch.ingest.formats.names import match
from ridgewatch.ingest.formats.rows import Rows as Rows
from ridgewatch.ingest.formats.rows import Shape
from ridgewatch.ingest.formats.text import utf8
from ridgewatch.ingest.limits import MAX_EVENTS, count_lines, too_large, weigh


class Reader:
    """Reads one monitor's events. Decoding is cheap for each body; validation is cheap for each row."""

    def __init__(self, monitor: Monitor) -> None:
        self.monitor = monitor
        self.shape = Shape(monitor.fields)
        self.validator = Validator(monitor)

    def decode(self, body: bytes) -> Rows:
        """Raises BadInput if nothing in the body can be read."""
        weigh(body)
        rows = None if body.startswith((b"{", b"[")) else self._table(body)
        if rows is None:
            try:
                rows = documents.read(body, self.shape)
            except BadInput as error:
                if b"{" in body[:1_000] or body.startswith(b"["):
                    raise
                wanted = listed(self.monitor.outcomes)
                raise BadInput(
                    f"send JSON, NDJSON, or CSV whose header has one of {wanted} ({error})"
                ) from None
        if len(rows) > MAX_EVENTS:
            raise too_large(f"{MAX_EVENTS:,} events")
        return rows

    def _table(self, body: bytes) -> Rows | None:
        text = b"".join(utf8([body]))
        layout = None if text[:1_000].lstrip().startswith((b"{", b"[")) else Layout.find(text)
        if layout is None:
            return None
        places = match(self.monitor.fields, layout.names)
        if not places.keys() & set(self.monitor.outcomes):
            return None
        count_lines(text)
        chunk = layout.read(text[layout.start :], places)
        return Rows([], None, dict.fromkeys(layout.names), chunk, self.validator.adapted(chunk))

    def check(
        self, bodies: Sequence[Rows], now: float, *, asking: bool = False
    ) -> tuple[pa.Table, list[Receipt]]:
        """Validates bodies as one: their good rows in order, and a receipt for each."""
        batches, receipts = [], []
        for _, run in groupby(bodies, lambda rows: (rows.validator, rows.table and rows.table.types)):
            group = list(run)
            validator = group[0].validator or self.validator
            batch, verdicts = validator.check(self._chunk(group), now, asking=asking)
            batches.append(batch)
            stop = 0
            for rows in group:
                start, stop = stop, stop + len(rows)
                receipts.append(verdicts.receipt(start, stop, rows.names))
        return pa.concat_tables(batches) if batches else self.validator.schema.empty_table(), receipts

    def _chunk(self, group: list[Rows]) -> Chunk:
        if tables := [rows.table for rows in group if rows.table]:
            return Chunk.joined(tables)
        events = group[0].events if len(group) == 1 else list(chain.from_iterable(r.events for r in group))
        broken = renumbered((len(rows.events), rows.broken) for rows in group)
        return Chunk(self.shape.columns(events), len(events), broken)

    def questions(self, body: bytes, now: float) -> pa.Table:
        """Requests to predict for: they need no target, and one bad row refuses them all."""
        batch, [receipt] = self.check([self.decode(body)], now, asking=True)
        if receipt.errors:
            raise BadInput(f"row {receipt.errors[0].row}: {receipt.errors[0].message}")
        return batch
