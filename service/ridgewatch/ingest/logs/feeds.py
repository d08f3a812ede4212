"""From files to each monitor's clean batches: what `replay` and `backfill` share."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from ridgewatch.config import Config, Monitor, Role, built_in
from ridgewatch.errors import listed, nearest
from ridgewatch.ingest.columns.validate import Validator
from ridgewatch.ingest.faults import BadInput, Receipt
from ridgewatch.ingest.formats.names import lacking
from ridgewatch.ingest.logs.files import Log, Telemetry, open_log, reading

IN_ORDER_START = 946_684_800.0  # 2000-01-01: rows without times are dated from here, a second apart


@dataclass
class Feed:
    """The logs that fit one monitor."""

    name: str
    monitor: Monitor
    logs: list[Log] = field(default_factory=list)
    receipts: dict[str, Receipt] = field(default_factory=dict)  # by file, of the latest reading

    @property
    def progress(self) -> float:
        return sum(log.size * log.progress for log in self.logs) / sum(log.size for log in self.logs)

    @property
    def accepted(self) -> int:
        return sum(receipt.accepted for receipt in self.receipts.values())

    @property
    def rejected(self) -> int:
        return sum(receipt.rejected for receipt in self.receipts.values())

    def batches(self) -> Iterator[pa.Table]:
        """The good rows, in the files' order."""
        now, taken = time.time(), 0
        fields: dict[str, Role] = self.monitor.fields
        if self.monitor.decimal == "comma":  # 1.234 must reach the validator as it is written
            fields = {
                name: "time" if role in ("amount", "feature") else role for name, role in fields.items()
            }
        for log in self.logs:
            log.progress = 0.0
        for log in self.logs:
            validator = Validator(self.monitor)
            receipt = self.receipts[log.name] = Receipt(0, 0, [])
            for chunk in log.chunks(fields, self.name):
                with reading(log.name):
                    validator = validator.adapted(chunk)
                batch, verdicts = validator.check(chunk, now, dated=True)
                receipt.add(verdicts.receipt(0, chunk.size, log.names.copy))
                if self.monitor.timestamp is None:
                    batch = batch.set_column(
                        0, "time", pa.array(IN_ORDER_START + taken + np.arange(len(batch)))
                    )
                taken += len(batch)
                yield batch

    def remarks(self) -> Iterator[str]:
        """What was rejected, and why."""
        for name, receipt in self.receipts.items():
            if receipt.rejected:
                counts = ", ".join(f"{count:,} {reason}" for reason, count in receipt.reasons.items())
                total = receipt.accepted + receipt.rejected
                yield f"{name}: {self.name} rejected {receipt.rejected:,} of {total:,} rows ({counts})"
                firsts = {(error.field, error.reason): error for error in reversed(receipt.errors)}
                for error in sorted(firsts.values(), key=lambda error: error.row):
                    yield f"  row {error.row + 1}: {error.message}"


@contextmanager
def open_feeds(
    paths: Sequence[Path], config: Config, only: str | None, in_order: bool, say: Callable[[str], None]
) -> Iterator[list[Feed]]:
    """Gives each file to every monitor whose fields it has. Raises BadInput if it fits none."""
    if only is not None and only not in config.monitors:
        raise BadInput(
            f"there is no monitor `{only}`; use {listed(nearest(only, config.monitors) or config.monitors)}"
        )
    feeds = [
        Feed(
            name,
            Monitor.model_validate(monitor.model_dump() | {"timestamp": None, "date": None})
            if in_order
            else monitor,
        )
        for name, monitor in config.monitors.items()
        if only in (None, name)
    ]
    with ExitStack() as stack:
        for path in dict(zip(map(Path.resolve, paths), paths, strict=True)).values():
            log = stack.enter_context(open_log(path))
            if isinstance(log, Telemetry):
                takers = [feed for feed in feeds if feed.name in built_in()]
                if not takers:
                    raise BadInput(
                        f"{log.name} holds telemetry, which goes to monitors called `llm` and `http`"
                    )
            elif log.names:
                takers = _takers(log, feeds, config, say)
            else:
                takers = []
                say(f"{log.name} is empty")
            for feed in takers:
                feed.logs.append(log)
        if any(feed.logs and feed.monitor.timestamp is None for feed in feeds):
            say("The rows are taken in order, a second apart: the times shown are not real.")
        yield [feed for feed in feeds if feed.logs]


def _takers(log: Log, feeds: list[Feed], config: Config, say: Callable[[str], None]) -> list[Feed]:
    standard = config.monitors == built_in()
    with reading(log.name):
        gaps = [(feed, *lacking(feed.monitor, log.names, lenient=standard)) for feed in feeds]
    takers = [feed for feed, grave, _ in gaps if not grave]
    if not takers:
        feed, grave, _ = min(gaps, key=lambda gap: (len(gap[1]) + len(gap[2])) / len(gap[0].monitor.fields))
        lines = [
            f"{log.name} does not fit monitor `{feed.name}`:",
            *grave,
            f"its columns: {listed(log.names, 40)}",
        ]
        raise BadInput(
            "\n  ".join(lines)
            + "\n`ridgewatch init FILE > ridgewatch.yaml` proposes a configuration." * standard
        )
    for feed, grave, mild in gaps:
        if grave and not standard:
            say(f"{log.name}: not for {feed.name}: {grave[0]}")
        for sentence in () if grave else mild:
            say(f"{log.name}: {feed.name} goes without one field: {sentence}")
    return takers
