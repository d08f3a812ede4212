"""A database of many mature segments. Simulating each would take half an hour, so a few are copied."""

from msgspec.structs import replace

from benchmarks import load
from ridgewatch.engine.keeping import storage
from ridgewatch.engine.plan import Plan
from ridgewatch.engine.state import DAY, HOUR
from ridgewatch.records import Output, segment_id
from ridgewatch.store.ledger import Writer

ORIGINALS = 10
DAYS, THIN = 15, 0.02  # fills every history; events a second
HOURS = 7  # at the full rate


def fill(node, count, rate):
    """Segments m0, m1 and so on, which have had `rate` events a second each until `node.now`."""
    now = node.now
    spans = [(now - DAYS * DAY, now - HOURS * HOUR, THIN)]
    spans += [(now - hour * HOUR, now - (hour - 1) * HOUR, rate) for hour in range(HOURS, 0, -1)]
    for start, end, each in spans:
        events = load.events(int(ORIGINALS * each * (end - start)), start, end, models=ORIGINALS)
        for part in load.chunks(events, 20_000):
            node.send(part)
    node.work()
    node.now = now

    plan = Plan("llm", node.config.monitors["llm"])
    originals = [
        storage.read(plan, node.reader.state("llm", segment_id({"model": f"m{number}"})))
        for number in range(ORIGINALS)
    ]
    reports = node.reader.reports()
    with node.database.write() as connection:
        writer = Writer(node.database, connection, node.ids["llm"])
        for number in range(count):
            key, refit = {"model": f"m{number}"}, now + HOUR * number / count  # all within the hour
            copy = replace(originals[number % ORIGINALS], key=key, due_hour=refit)
            report = replace(reports[number % ORIGINALS], segment=key)
            state = storage.written(storage.SEGMENT + segment_id(key), copy)
            writer.output(Output(reports=[report], state=state), now)
