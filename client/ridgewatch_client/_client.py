"""A bounded queue, and the thread that empties it."""

import atexit
import http.client
import json
import logging
import os
import random
import sys
import threading
import time
import uuid
import weakref
from collections import deque
from typing import Any, NamedTuple, Self
from urllib.parse import quote, urlsplit

log = logging.getLogger("ridgewatch_client")

Event = dict[str, Any]
RETRIED = {408, 429, 500, 502, 503, 504}
SCHEMES = {"http": (http.client.HTTPConnection, 80), "https": (http.client.HTTPSConnection, 443)}
MAX_WARNINGS = 100
EXIT_WAIT = 2.0  # seconds, for all clients together
IDLE = 30.0  # seconds without an event, after which the thread ends until the next one

_clients: "weakref.WeakSet[Client]" = weakref.WeakSet()
_worker = 0  # the process that has its finalizer


class Stats(NamedTuple):
    """Every recorded event is in exactly one of these."""

    sent: int  # stored by the daemon
    rejected: int  # the daemon found them invalid
    dropped: int  # the queue was full, or the daemon did not take them in time
    pending: int


class Client:
    """Posts events in batches from a background thread.

    `url` defaults to RIDGEWATCH_URL, and `token` to RIDGEWATCH_INGEST_TOKEN or RIDGEWATCH_TOKEN. A batch goes
    out when it is full or after `interval` seconds, and is retried, under one key, for `retry_for` seconds.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        queue_size: int = 50_000,
        batch_size: int = 500,
        interval: float = 1.0,
        timeout: float = 10.0,
        retry_for: float = 600.0,
    ) -> None:
        setting = os.environ.get
        self._url = url or setting("RIDGEWATCH_URL") or "http://127.0.0.1:8642"
        self._token = (
            token or setting("RIDGEWATCH_INGEST_TOKEN") or setting("RIDGEWATCH_TOKEN") or ""
        ).strip()
        self._queue_size, self._batch_size = queue_size, max(1, batch_size)
        self._interval, self._timeout, self._retry_for = interval, timeout, retry_for
        self._closed = False
        self._reset()
        _clients.add(self)

    def _reset(self) -> None:
        """Also run in a forked child, which has no sending thread and must leave the queue to its parent."""
        self._queue: deque[tuple[str, Event]] = deque()
        self._changed = threading.Condition()  # guards the queue's length and the counts; never held over I/O
        self._wake, self._hurry = threading.Event(), threading.Event()
        self._thread: threading.Thread | None = None
        self._recorded = self._sent = self._rejected = self._lost = self._overflow = 0
        self._warned: set[str] = set()

    def record(self, monitor: str, /, **fields: Any) -> None:
        """Queues one event. Without a `timestamp` it is dated now."""
        self._put(monitor, fields)

    def _put(self, monitor: str, event: Event) -> None:
        if "timestamp" not in event:
            event["timestamp"] = time.time()
        with self._changed:
            waiting = len(self._queue)
            if waiting >= self._queue_size or self._closed:
                self._overflow += 1
                return
            self._queue.append((monitor, event))
            self._recorded += 1
            if self._thread is None:
                self._start()
        if waiting + 1 == self._batch_size:
            self._wake.set()

    def _start(self) -> None:
        _close_with_worker()
        self._thread = threading.Thread(target=self._run, name="ridgewatch-client", daemon=True)
        try:
            self._thread.start()
        except RuntimeError:  # out of threads, or the interpreter is leaving; the next event tries again
            self._thread = None

    @property
    def stats(self) -> Stats:
        with self._changed:
            return Stats(
                self._sent, self._rejected, self._lost + self._overflow, self._recorded - self._settled
            )

    @property
    def _settled(self) -> int:
        return self._sent + self._rejected + self._lost

    def flush(self, timeout: float = 5.0) -> bool:
        """Waits until all that was recorded so far is sent or dropped. False if time ran out first."""
        self._wake.set()
        self._hurry.set()
        with self._changed:
            goal = self._recorded
            return self._changed.wait_for(lambda: self._settled >= goal, timeout)

    def close(self, timeout: float = EXIT_WAIT) -> None:
        """Flushes, retrying nothing, and stops. It runs by itself when the program exits."""
        if not self._closed:
            self._stop()
            self._drain(timeout)

    def _stop(self) -> None:
        self._closed = True
        self.flush(0)

    def _drain(self, timeout: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._settled >= self._recorded, timeout)
        if lost := self.stats.dropped + self.stats.pending:
            log.warning("ridgewatch: %d events were not delivered", lost)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self) -> None:
        active = time.monotonic()
        while True:
            if not self._closed:
                self._wake.wait(self._interval)
                self._wake.clear()
            with self._changed:
                if not self._queue and (self._closed or time.monotonic() > active + IDLE):
                    self._thread = None  # it would keep a client that nobody uses alive
                    return
            # Only what waits now: a steady trickle must not keep this posting small batches.
            for _ in range(-(-len(self._queue) // self._batch_size)):
                batches: dict[str, list[Event]] = {}
                for _ in range(min(len(self._queue), self._batch_size)):
                    monitor, event = self._queue.popleft()
                    batches.setdefault(str(monitor), []).append(event)
                for monitor, events in batches.items():
                    self._settle(monitor, events)
                active = time.monotonic()
            if len(self._queue) >= self._batch_size:
                self._wake.set()
            if self._overflow:
                self._warn("the queue was full, and events were dropped; Client.stats counts them")

    def _settle(self, monitor: str, events: list[Event]) -> None:
        try:
            sent, rejected = self._deliver(monitor, self._encode(events))
        except Exception as error:  # whatever it is, the thread must live; its text could hold the token
            self._warn(f"cannot send, check the URL and the token ({type(error).__name__})")
            sent = rejected = 0
        with self._changed:
            self._sent += sent
            self._rejected += rejected
            self._lost += len(events) - sent - rejected
            self._changed.notify_all()

    def _encode(self, events: list[Event]) -> bytes:
        try:
            return json.dumps(events, default=_plain, separators=(",", ":")).encode()
        except Exception as error:
            if len(events) > 1:
                return b"[%s]" % b",".join(filter(None, (self._encode([event])[1:-1] for event in events)))
            self._warn(f"an event cannot be written as JSON ({type(error).__name__})")
            return b"[]"

    def _deliver(self, monitor: str, body: bytes) -> tuple[int, int]:
        """The numbers accepted and rejected. Every attempt has the same key, so none counts twice."""
        headers = {"Content-Type": "application/json", "Idempotency-Key": uuid.uuid4().hex}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        deadline, pause = time.monotonic() + self._retry_for, 0.25
        while True:
            last = self._closed
            self._hurry.clear()
            try:
                status, answer = self._post(f"/v1/events/{quote(monitor, safe='')}", body, headers)
            except (OSError, http.client.HTTPException) as error:
                self._warn(f"the daemon does not answer ({type(error).__name__}); retrying")
            else:
                if status == 200:
                    receipt = json.loads(answer)
                    for fault in receipt["errors"][:1]:
                        self._warn(
                            f"{monitor} rejected an event: {fault['field']}, {fault['reason']}",
                            fault["message"],
                        )
                    if hint := receipt.get("hint"):
                        self._warn(f"{monitor}: {hint}")
                    return int(receipt["accepted"]), int(receipt["rejected"])
                self._warn(
                    f"the daemon answered {status} for {monitor}", answer[:300].decode(errors="replace")
                )
                if status not in RETRIED:
                    return 0, 0
            if last or time.monotonic() > deadline:
                return 0, 0
            self._hurry.wait(0 if self._closed else pause * random.uniform(0.5, 1))
            pause = min(2 * pause, 5)

    def _post(self, path: str, body: bytes, headers: dict[str, str]) -> tuple[int, bytes]:
        url = urlsplit(self._url if "://" in self._url else f"http://{self._url}")
        connect, port = SCHEMES[url.scheme]
        connection = connect(url.hostname or "", url.port or port, timeout=self._timeout)
        try:
            connection.request("POST", url.path.rstrip("/") + path, body, headers)
            response = connection.getresponse()
            return response.status, response.read(2**20)
        finally:
            connection.close()

    def _warn(self, kind: str, detail: str = "") -> None:
        """Once for each kind of trouble."""
        if kind not in self._warned and len(self._warned) < MAX_WARNINGS:
            self._warned.add(kind)
            log.warning("ridgewatch: %s%s", kind, detail and f": {detail}")


def _plain(value: Any) -> Any:
    """numpy's scalars as numbers; times, decimals and ids as text."""
    if hasattr(value, "item"):
        return value.item()
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


@atexit.register
def _close_all() -> None:
    clients = [client for client in list(_clients) if not client._closed]
    deadline = time.monotonic() + EXIT_WAIT
    for client in clients:
        client._stop()
    for client in clients:
        client._drain(deadline - time.monotonic())


def _close_with_worker() -> None:
    """A worker of `multiprocessing` runs no exit handlers but that module's own finalizers."""
    global _worker
    module = sys.modules.get("multiprocessing.util")
    if module and _worker != os.getpid() and module.process.parent_process():
        _worker = os.getpid()
        module.Finalize(None, _close_all, exitpriority=0)


def _reset_all() -> None:
    for client in list(_clients):
        client._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
