"""Every release must open the states that earlier ones stored.

`python -m tests.engine.test_stored` adds this release's.
"""

import gzip
from importlib.metadata import version
from pathlib import Path

import msgspec
import pytest

from tests.engine.traffic import HOUR, PRICES, START, Log, Run, hours

FOLDER = Path(__file__).with_name("stored")
STORED_AT = 5.5  # hours; a slowdown runs from 5 to 6


def traffic():
    log = Log(8, rate=0.04)
    log["latency"][log.during(5, 1)] *= 2
    return log


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.gz")), ids=lambda path: path.name)
def test_a_stored_state_carries_on(path):
    run, log = Run(), traffic()
    run.state = msgspec.msgpack.decode(gzip.decompress(path.read_bytes()))
    run.restart()
    assert not run.drain().faults
    assert run.fit("cost").coefficients == pytest.approx(PRICES, rel=1e-3, abs=1e-7)
    run.send(log, log.during(STORED_AT))
    (incident,) = run.incidents()
    assert hours(incident.fired_at) < STORED_AT < 6 < hours(incident.resolved_at)
    assert run.engine.counts["processed"] == run.engine.reports()[0].events


if __name__ == "__main__":
    run, log = Run(), traffic()
    run.send(log, ~log.during(STORED_AT - 0.05), now=START + STORED_AT * HOUR)
    run.engine.add(log.table(run.config, log.during(STORED_AT - 0.05, 0.05)), START + STORED_AT * HOUR)
    run.drain()  # leaves those rows in the journal
    data = gzip.compress(msgspec.msgpack.encode(run.state), mtime=0)
    (FOLDER / f"{version('ridgewatch')}.msgpack.gz").write_bytes(data)
