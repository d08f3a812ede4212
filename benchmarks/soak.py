"""Months of simulated traffic, a flood of distinct values, and bodies that are too large.

python -m benchmarks.soak [--days 90] [months] [flood] [bodies]
"""

import argparse
import gzip
import os
import tempfile
import time
from contextlib import closing
from pathlib import Path

import msgspec

from benchmarks import load
from benchmarks.node import Node
from ridgewatch.store import retention
from ridgewatch.store.inbox import Key
from tests.servers import Daemon, wait_for

HOUR, DAY = 3_600, 86_400
SEGMENTS, EVENTS_A_DAY = 100, 400  # of each segment
STEP = 8 * HOUR  # between passes
FLOOD = 1_000_000
SIZES = """SELECT (SELECT sum(length(value)) FROM state WHERE key LIKE 'segment/%'),
    (SELECT avg(length(record)) FROM fit_history), (SELECT avg(length(record)) FROM incidents)"""


def months(folder, days):
    """Retention is a third of the run, so the last two thirds should be flat."""
    path, start, sizes = Path(folder, "months.db"), time.time() - (days + 1) * DAY, {}
    with closing(Node(f"sqlite:///{path}", load.CONFIG | {"retention_days": days / 3}, "soak")) as node:
        for step in range(1, days * DAY // STEP + 1):
            node.now = start + step * STEP
            count = SEGMENTS * EVENTS_A_DAY * STEP // DAY
            slower = 2 if step % 20 == 0 else 1  # an incident in every segment, about once a week
            events = load.events(count, node.now - STEP, node.now, models=SEGMENTS, slower=slower)
            node.send(events, Key(str(step), 0))
            status = node.work()
            retention.sweep(node.database, node.config, node.now)
            with node.database.read() as connection:
                pages = connection.exec_driver_sql("SELECT * FROM pragma_page_count, pragma_page_size").one()
            sizes[step * STEP / DAY] = load.memory(os.getpid(), "VmRSS"), pages[0] * pages[1] / 1e6
        with node.database.read() as connection:
            state, fit, incident = connection.exec_driver_sql(SIZES).one()
    assert status.processed == status.accepted and status.segments == SEGMENTS
    marks = [days // 2, days * 3 // 4, days]
    when = f"{SEGMENTS} segments on days {', '.join(map(str, marks))}"
    for name, column in ((f"Memory, {when}", 0), (f"Database, {when}, keeping {days // 3} days", 1)):
        load.row(name, ", ".join(f"{sizes[day][column]:.1f}" for day in marks) + " MB", "", "", "flat")
    result = f"{state / SEGMENTS / 1e3:.0f} kB, {fit:.0f} B, {incident / 1e3:.1f} kB"
    load.row("Stored size of a segment with two targets, of a fit, of an incident", result, "", "", "")


def flood(folder, _):
    """First distinct models, then distinct tenants and regions within a real model, which then slows down."""
    now = time.time()
    with Daemon(Path(folder, "flood")) as daemon:

        def send(events):
            body = msgspec.json.encode(events)
            wait_for(lambda: daemon.http.post("/v1/events/llm", content=body).is_success, 120)

        send(load.events(30_000, now - 6 * HOUR, now - 1_800, models=5))
        for part in range(100):
            at, size = now - 1_800 + 3 * part, FLOOD // 100
            send(load.events(size, at, at + 3, models=size, prefix=f"flood{part}-", distinct=True))
        for part in range(100):
            events = load.events(FLOOD // 100, now - 1_500 + 3 * part, now - 1_497 + 3 * part)
            send([event | dict.fromkeys(("tenant", "region"), event["request_id"]) for event in events])
        send(load.events(2_000, now - 1_200, now, models=5, slower=2))

        def paged():
            incidents = daemon.get("/v1/incidents", open=True)["incidents"]
            return {i["segment"]["model"] for i in incidents if i["kind"] == "drift"} >= {
                f"m{n}" for n in range(5)
            }

        daemon.settle(300)
        wait_for(paged, 120)
        assert daemon.value("ridgewatch_events_over_limit_total") > 0.99 * FLOOD
        assert daemon.value("ridgewatch_segment_capped", segment="m0", field="region")
        result = f"{load.memory(daemon.process.pid):.0f} MB at most; the 5 real models still paged"
    load.row("A million distinct models, then tenants and regions", result, "", "", "500 MB")


def bodies(folder, _):
    size = 63 << 20  # just within the limit
    made = {
        "1 GiB of gzipped zeros": gzip.compress(bytes(1 << 20)) * 1_024,
        "a body of 65 MiB": b" " * (65 << 20),
        "63 MiB of [": b"[" * size,
        "3 MiB of nested objects": b'{"a":' * (600 << 10),
        "63 MiB of empty events": b"{}\n" * (size // 3),
    }
    slowest = 0
    with Daemon(Path(folder, "bodies")) as daemon:
        for path in ("/v1/events/llm", "/v1/traces", "/v1/litellm"):
            for name, body in made.items():
                started = time.perf_counter()
                response = daemon.http.post(path, content=body, headers={"Content-Type": "application/json"})
                slowest = max(slowest, time.perf_counter() - started)
                assert response.status_code in (400, 413), (path, name, response.text[:200])
        result = f"refused within {slowest:.2f} s; {load.memory(daemon.process.pid):.0f} MB at most"
    load.row("Oversized and over-nested bodies", result, "", "", "1 s")


def main():
    parts = {part.__name__: part for part in (months, flood, bodies)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--days", type=int, default=90)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in options.parts:
            parts[name](folder, options.days)


if __name__ == "__main__":
    main()
