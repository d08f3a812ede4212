"""Puts batches in time order, in bounded memory."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from ridgewatch.ingest.columns.values import Floats

ROWS = 2**18  # in a sorted run on disk, and about as many in a batch that comes out
STRIDE = 256  # one time in so many is kept in memory, to choose where to cut


class OutOfOrder(Exception):
    """The rows are further out of order than a stream can mend."""


def _times(batch: pa.Table | pa.RecordBatch) -> Floats:
    return np.asarray(batch["time"].to_numpy())


def _sorted(batches: list[pa.Table]) -> pa.Table:
    """Stable, so that rows of one moment keep their order."""
    batch = pa.concat_tables(batches)
    times = _times(batch)
    return batch if (times[1:] >= times[:-1]).all() else batch.take(np.argsort(times, kind="stable"))


def streamed(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """For a log that is nearly in order. Raises OutOfOrder, perhaps late, if it is not."""
    held, passed = None, -np.inf
    for batch in filter(len, batches):
        earliest = _times(batch).min()
        if earliest < passed or (held is not None and len(held) > 4 * ROWS):
            raise OutOfOrder
        if held is not None:
            times = _times(held)
            if cut := int(np.searchsorted(times, earliest, side="right")):
                yield held[:cut]
                held, passed = held[cut:], times[cut - 1]
        held = _sorted([held, batch] if held else [batch])
    if held:
        yield held


class Spool:
    """An external sort: takes all the batches, then gives them back in order. Use it in a `with`."""

    def __init__(self) -> None:
        self.folder = tempfile.TemporaryDirectory(prefix="ridgewatch-")
        self.runs: list[tuple[str, float, float]] = []  # the file, and its first and last time
        self.marks: list[Floats] = []
        self.pending: list[pa.Table] = []
        self.rows = 0

    def __enter__(self) -> "Spool":
        return self

    def __exit__(self, *_: object) -> None:
        self.folder.cleanup()

    def add(self, batch: pa.Table) -> None:
        self.rows += len(batch)
        self.pending += [batch] if batch else []
        if sum(map(len, self.pending)) >= ROWS:
            self._write()

    def _write(self) -> None:
        run, self.pending = _sorted(self.pending).combine_chunks(), []
        path, times = str(Path(self.folder.name, str(len(self.runs)))), _times(run)
        with pa.OSFile(path, "wb") as sink, pa.ipc.new_file(sink, run.schema) as writer:
            writer.write_table(run)
        self.runs.append((path, times[0], times[-1]))
        self.marks.append(times[::STRIDE].copy())

    def __iter__(self) -> Iterator[pa.Table]:
        """Batches cut between distinct times."""
        if self.pending:
            self._write()
        if not self.runs:
            return
        cuts = np.unique(np.sort(np.concatenate(self.marks))[:: max(1, ROWS // STRIDE)])
        for start, stop in zip(cuts, [*cuts[1:], np.inf], strict=True):
            parts = [
                _between(path, start, stop)
                for path, first, last in self.runs
                if first < stop and last >= start
            ]
            yield _sorted([pa.Table.from_batches(parts)])


def _between(path: str, start: float, stop: float) -> pa.RecordBatch:
    """A copy of part of a run. The mapping is short-lived, so that its pages do not pile up in memory."""
    with pa.memory_map(path) as source:
        run = pa.ipc.open_file(source).get_batch(0)
        return run.take(np.arange(*np.searchsorted(_times(run), (start, stop))))
