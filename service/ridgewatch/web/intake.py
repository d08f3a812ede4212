"""From a request's bytes to a stored answer, with bounds on all that waits."""

import asyncio
import logging
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from typing import Any, Self, TypeVar

from starlette.types import Receive

from ridgewatch.errors import Unavailable
from ridgewatch.ingest.limits import GZIP_MAGIC, MAX_BODY, inflate
from ridgewatch.store.inbox import Inbox, Key, Post
from ridgewatch.store.reader import Reader
from ridgewatch.web.errors import OVERLOADED, Refusal
from ridgewatch.web.guard import Headers

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_IN_FLIGHT = 2 * MAX_BODY  # bytes of all the bodies not yet stored
MAX_WAITING = 10_000  # requests
MAX_BACKLOG = 2_000_000  # events of one monitor in the inbox
SMALL = 16 << 10  # bytes
INLINE = 256 << 10  # a body up to this size is decoded in a few milliseconds, without a thread
LINGER = 0.005  # seconds, at most
BODY_TIMEOUT = 60  # seconds
COMMIT_TIMEOUT = 8  # seconds; within the 10 that OpenTelemetry's SDK waits


def request_key(path: str, headers: Headers, body: bytes, default: bytes | None = None) -> Key | None:
    given = headers.get(b"idempotency-key") or default
    if given is None:
        return None
    return Key(sha256(b"%b %b" % (path.encode(), given)).hexdigest()[:32], zlib.crc32(body))


class Intake:
    """Commits in groups: all that arrives during one commit goes into the next."""

    def __init__(self, inbox: Inbox, reader: Reader, give_way: Callable[[], bool] = lambda: False) -> None:
        """Large bodies wait to be decoded while `give_way` holds."""
        self.inbox, self.reader, self._database, self._give_way = inbox, reader, inbox.database, give_way
        self.in_flight = 0
        self.decoder = ThreadPoolExecutor(1, "decode")
        self._writer = ThreadPoolExecutor(1, "commit")
        self._posts: list[Post] = []
        self._waiters: list[asyncio.Future[None]] = []
        self._flushing: asyncio.Task[None] | None = None

    def close(self) -> None:
        self.decoder.shutdown(cancel_futures=True)
        self._writer.shutdown(wait=not self._database.hung)

    def upload(self) -> "Upload":
        return Upload(self)

    async def decode(self, function: Callable[..., T], body: bytes, *more: Any) -> T:
        while len(body) > SMALL and self._give_way():
            await asyncio.sleep(LINGER)
        if len(body) <= INLINE:
            return function(body, *more)
        return await asyncio.get_running_loop().run_in_executor(self.decoder, function, body, *more)

    def check_room(self, monitors: Iterable[str]) -> None:
        for name in monitors:
            if (backlog := self.reader.snapshot.monitors[name].backlog) > MAX_BACKLOG:
                raise Refusal(503, f"{backlog:,} events of {name} are waiting to be processed.", OVERLOADED)

    async def store(self, post: Post) -> None:
        """Return once the post is on disk."""
        if self._database.hung:
            raise Unavailable("it does not answer")
        if len(self._posts) >= MAX_WAITING:
            raise Refusal(503, "Too many requests are waiting to be stored.", OVERLOADED)
        loop = asyncio.get_running_loop()
        waiter = loop.create_future()
        self._posts.append(post)
        self._waiters.append(waiter)
        if self._flushing is None:
            self._flushing = loop.create_task(self._flush())
        await waiter
        if post.reused:
            raise Refusal(422, "This Idempotency-Key was used for a different body. Give each batch its own.")

    async def _flush(self) -> None:
        loop = asyncio.get_running_loop()
        while self._posts:
            await self._gather()
            posts, waiters, self._posts, self._waiters = self._posts, self._waiters, [], []
            commit = loop.run_in_executor(self._writer, self._commit, posts)
            await asyncio.wait([commit], timeout=COMMIT_TIMEOUT)
            if commit.done():
                _answer(waiters, commit.result())
                continue
            waiters, self._posts, self._waiters = waiters + self._waiters, [], []
            self._database.hung = True
            log.error("The database has not answered for %d s", COMMIT_TIMEOUT)
            _answer(waiters, [Unavailable("it does not answer") for _ in waiters])
            await commit
            self._database.hung = False
        self._flushing = None

    async def _gather(self) -> None:
        """Let requests that are already arriving join the group: a commit costs as much as ten of them."""
        deadline, size = time.monotonic() + LINGER, 0
        while len(self._posts) > size and time.monotonic() < deadline:
            size = len(self._posts)
            for _ in range(3):  # turns of the loop from a socket to `store`
                await asyncio.sleep(0)

    def _commit(self, posts: list[Post]) -> list[Exception | None]:
        try:
            self.inbox.append(posts, time.time())
        except Unavailable as error:
            return [Unavailable(*error.args) for _ in posts]
        except Exception as error:  # the fault of one post, which must not take the others with it
            return [error] if len(posts) == 1 else [self._commit([post])[0] for post in posts]
        return [None] * len(posts)


def _answer(waiters: list[asyncio.Future[None]], errors: list[Exception | None]) -> None:
    for waiter, error in zip(waiters, errors, strict=True):
        if waiter.cancelled():
            continue
        if error:
            waiter.set_exception(error)
        else:
            waiter.set_result(None)


class Upload:
    """A body, which counts against `MAX_IN_FLIGHT` until the `with` block ends."""

    __slots__ = ("intake", "size")

    def __init__(self, intake: Intake) -> None:
        self.intake, self.size = intake, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.intake.in_flight -= self.size

    async def read(self, receive: Receive, headers: Headers, limit: int = MAX_BODY) -> bytes:
        """The whole body, decompressed."""
        self._grow(0, limit, announced=int(headers.get(b"content-length", 0)))
        chunks, more = [], True
        try:
            async with asyncio.timeout(BODY_TIMEOUT):
                while more:
                    message = await receive()
                    chunks.append(self._chunk(message, limit))
                    more = message.get("more_body", False)
        except TimeoutError:
            raise Refusal(408, f"The body did not arrive within {BODY_TIMEOUT} s.") from None
        body = b"".join(chunks)
        del chunks
        if (encoding := headers.get(b"content-encoding", b"")) or body.startswith(GZIP_MAGIC):
            loop = asyncio.get_running_loop()
            body = await loop.run_in_executor(self.intake.decoder, inflate, body, encoding.decode("latin-1"))
            self._grow(len(body) - self.size, limit)
        return body

    def _chunk(self, message: Mapping[str, Any], limit: int) -> bytes:
        if message["type"] != "http.request":
            raise Refusal(408, "The connection closed before the body was complete.")
        chunk: bytes = message.get("body", b"")
        self._grow(len(chunk), limit)
        return chunk

    def _grow(self, size: int, limit: int, announced: int = 0) -> None:
        self.size += size
        self.intake.in_flight += size
        if self.size + announced > limit:
            raise Refusal(413, f"The body is larger than {limit >> 20} MiB. Send it in smaller parts.")
        if self.intake.in_flight + announced > MAX_IN_FLIGHT:
            raise Refusal(503, "Too many large requests are being read at once.", OVERLOADED)
