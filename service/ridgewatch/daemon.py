"""The wiring of `ridgewatch serve`: a web server that fills the inbox, and the jobs that empty it."""

import gc
import logging
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime
from threading import Event, Thread

import pyarrow as pa
from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

from ridgewatch.config import Config
from ridgewatch.errors import Unavailable
from ridgewatch.processor import Processor
from ridgewatch.settings import Settings, StartError
from ridgewatch.store import registry, retention
from ridgewatch.store.database import Database
from ridgewatch.store.inbox import Inbox
from ridgewatch.store.reader import Reader
from ridgewatch.web import app, server
from ridgewatch.web.context import Context
from ridgewatch.web.guard import Guard
from ridgewatch.web.intake import Intake

log = logging.getLogger(__name__)

PROCESS_EVERY, REFRESH_EVERY, SWEEP_EVERY = 0.5, 1, 600  # seconds


def serve(config: Config, settings: Settings, ready: Callable[[str], object] | None = None) -> None:
    """Run until SIGINT or SIGTERM. `ready` is called with the daemon's URL, in a thread of its own."""
    _set_up_logging(settings.log_level)
    with ExitStack() as stack:
        database = stack.enter_context(closing(Database(settings.database)))
        listener = stack.enter_context(server.listen(settings))
        try:
            ids = registry.register(database, config)
            reader = Reader(database, config, ids)
        except Unavailable as error:
            raise StartError(f"Cannot use {database.name}: {error}") from None
        url = server.address(listener)
        processor = Processor(database, config, ids, replica=f"{socket.gethostname()} {url}")
        intake = Intake(Inbox(database, config, ids), reader, give_way=processor.wants_room)
        stack.enter_context(closing(intake))
        wake = stack.enter_context(_jobs(processor, reader))
        web = server.create(app.build(Context(config, Guard(settings), reader, intake, wake)))
        # uvicorn raises the signal again once it has stopped; with its own handler there, the cleanup runs.
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, web.handle_exit))
        _tune_runtime()

        log.info("Watching %s at %s, with %s", ", ".join(config.monitors), url, database.name)
        if ready:
            Thread(target=ready, args=(url,), daemon=True).start()
        web.run([listener])
    log.info("Stopped")


@contextmanager
def _jobs(processor: Processor, reader: Reader) -> Iterator[Callable[[], None]]:
    """Run the periodic work, and yield a function that asks for a pass now."""
    stopping = Event()

    def process() -> None:
        while processor.step(time.time()) and not stopping.is_set():
            pass

    def sweep() -> None:
        retention.sweep(reader.database, reader.config, time.time())

    scheduler = BackgroundScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None})
    for job, seconds in ((process, PROCESS_EVERY), (reader.refresh, REFRESH_EVERY), (sweep, SWEEP_EVERY)):
        name = job.__name__
        scheduler.add_executor(ThreadPoolExecutor(1), name)  # each thread keeps the memory that it has used
        scheduler.add_job(
            _patiently,
            "interval",
            [job],
            id=name,
            executor=name,
            seconds=seconds,
            next_run_time=datetime.now(UTC),
        )
    scheduler.start()
    try:
        yield lambda: scheduler.modify_job(process.__name__, next_run_time=datetime.now(UTC))
    finally:
        stopping.set()
        scheduler.shutdown()
        if not reader.stale:
            _patiently(process)
            _patiently(processor.release)


def _patiently(job: Callable[[], None]) -> None:
    with suppress(Unavailable):  # the database has logged it, and the next run tries again
        job()


def _tune_runtime() -> None:
    # The event loop takes the GIL anew for each request, and would wait 5 ms for it while an engine works.
    sys.setswitchinterval(0.0003)
    gc.freeze()  # what was imported never needs collecting
    gc.set_threshold(20_000)
    pa.set_memory_pool(pa.system_memory_pool())  # Arrow's own keeps what a burst has used


def _set_up_logging(level: str) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%Y-%m-%dT%H:%M:%S%z")
    logging.getLogger("ridgewatch").setLevel(level.upper())
    logging.getLogger("apscheduler").setLevel(logging.ERROR)  # it warns whenever a pass outlasts its interval
    logging.getLogger("psycopg").setLevel(logging.ERROR)
