"""Runs logs through the daemon's engine, with no database and no clock."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import pyarrow as pa

from ridgewatch.engine import Engine
from ridgewatch.ingest.logs.feeds import Feed
from ridgewatch.ingest.logs.ordering import OutOfOrder, Spool, streamed
from ridgewatch.records import Fault, Fit, Incident

Progress = Callable[[str, float], None]  # a stage, and how much of it is done


@dataclass
class Result:
    events: int = 0
    rejected: int = 0
    engines: dict[str, Engine] = field(default_factory=dict)
    incidents: list[Incident] = field(default_factory=list)  # in the order in which they fired
    history: list[Fit] = field(default_factory=list)  # every fit, if asked for
    faults: list[Fault] = field(default_factory=list)

    @property
    def fits(self) -> list[Fit]:
        """The last fit of each segment and target."""
        return [fit for engine in self.engines.values() for fit in engine.fits()]


def run(feeds: Sequence[Feed], progress: Progress, *, history: bool = False) -> Result:
    result = Result()
    for feed in feeds:
        _replay(feed, result, progress, history)
        result.events += feed.accepted
        result.rejected += feed.rejected
    result.incidents.sort(key=lambda incident: (incident.fired_at, incident.id))
    return result


def _replay(feed: Feed, result: Result, progress: Progress, history: bool) -> None:
    """Most logs are nearly in order and are judged as they are read. Any other is sorted on disk first."""
    if len(feed.logs) == 1:
        try:
            _judge(
                feed, streamed(feed.batches()), result, history, lambda _: progress(feed.name, feed.progress)
            )
        except OutOfOrder:
            pass
        else:
            return
    with Spool() as spool:
        for batch in _ahead(feed.batches()):
            spool.add(batch)
            progress(f"{feed.name}: sorting", feed.progress)
        _judge(feed, spool, result, history, lambda done: progress(feed.name, done / spool.rows))


def _judge(
    feed: Feed, batches: Iterable[pa.Table], result: Result, history: bool, advance: Callable[[int], None]
) -> None:
    """Changes the result only once all the batches have come."""
    engine = Engine(feed.name, feed.monitor)
    incidents: dict[str, Incident] = {}
    fits: list[Fit] = []
    faults: list[Fault] = []

    def collect() -> None:
        output = engine.drain(state=False)
        incidents.update((incident.id, incident) for incident in output.incidents)
        fits.extend(output.fits if history else ())
        faults.extend(output.faults)

    for batch in _ahead(iter(batches)):
        engine.add(batch, None)
        collect()
        advance(engine.counts["processed"])
    engine.finish()
    collect()
    result.engines[feed.name] = engine
    result.incidents += incidents.values()
    result.history += fits
    result.faults += faults


def _ahead(batches: Iterator[pa.Table], depth: int = 3) -> Iterator[pa.Table]:
    """Reads in a thread while the caller works; Arrow releases the interpreter's lock."""
    with ThreadPoolExecutor(1) as reader:
        coming = [reader.submit(next, batches, None) for _ in range(depth)]
        while (batch := coming.pop(0).result()) is not None:
            coming.append(reader.submit(next, batches, None))
            yield batch
