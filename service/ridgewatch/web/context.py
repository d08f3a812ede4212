"""What the routes work with."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from uuid import uuid4

from starlette.concurrency import run_in_threadpool

from ridgewatch.config import Config, Monitor
from ridgewatch.errors import Unavailable
from ridgewatch.records import Accept, Command
from ridgewatch.store.inbox import Key, Post
from ridgewatch.store.reader import Reader
from ridgewatch.web.errors import Refusal
from ridgewatch.web.guard import Guard
from ridgewatch.web.intake import Intake

COMMAND_WAIT = 15  # seconds; long enough for another replica to take a monitor over
REFRESH_WAIT = 0.5


@dataclass
class Context:
    config: Config
    guard: Guard
    reader: Reader
    intake: Intake
    wake: Callable[[], None]  # asks the processor for a pass now
    refused: Counter[str] = field(default_factory=Counter)  # requests, by reason

    @property
    def sign_in(self) -> bool:
        return bool(self.guard.settings.token)

    def monitor(self, name: str) -> Monitor:
        if name not in self.config.monitors:
            known = ", ".join(self.config.monitors)
            raise Refusal(404, f"There is no monitor called {name[:100]!r}. This daemon has: {known}.")
        return self.config.monitors[name]

    async def refresh(self) -> None:
        """Bring the reader's memory up to date, if the database answers promptly."""
        if not self.reader.stale:
            with contextlib.suppress(TimeoutError, Unavailable):
                await asyncio.wait_for(asyncio.to_thread(self.reader.refresh), REFRESH_WAIT)

    async def command(self, monitors: Sequence[str], command: Command, key: Key | None = None) -> bool:
        """Queue a command behind the events so far, for whichever replica holds each monitor.

        False if it is stored, but has not been applied yet.
        """
        for name in monitors:
            self.monitor(name)
        key = key or Key(uuid4().hex, 0)
        await self.intake.store(Post(dict.fromkeys(monitors, command), key))
        self.wake()
        deadline, pause = time.monotonic() + COMMAND_WAIT, 0.01
        for name in monitors:
            while not (outcome := await run_in_threadpool(self.intake.inbox.outcome, key, name)):
                if time.monotonic() > deadline:
                    return False
                await asyncio.sleep(pause := min(2 * pause, 0.25))
            if outcome.error:
                raise Refusal(409, outcome.error)
        await self.refresh()
        return True

    async def accept(self, id: str, key: Key | None = None) -> bool:
        incident = await run_in_threadpool(self.reader.incident, id)
        if incident is None:
            raise Refusal(404, f"There is no incident {id[:100]!r}. `ridgewatch status` lists the open ones.")
        return await self.command([incident.monitor], Accept(id), key)
