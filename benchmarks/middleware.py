"""What the ASGI middleware adds to a request, with a daemon that takes the events and with none.

The figure is the process's CPU time, so it includes the background thread's encoding and posting.
Run: python benchmarks/middleware.py
"""

import asyncio
import logging
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "client")]

from ridgewatch_client import Client, Middleware  # noqa: E402
from tests.servers import Daemon, free_port  # noqa: E402

REQUESTS, ROUNDS = 20_000, 5
ROUTE = SimpleNamespace(path="/items/{id}")


async def application(scope, receive, send):
    scope["route"] = ROUTE
    await receive()
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": b"hello"})


async def receive():
    return {"type": "http.request", "body": b"{}"}


async def send(message):
    pass


def microseconds(app, after=lambda: None):
    async def requests():
        for _ in range(REQUESTS):
            await app({"type": "http", "method": "POST", "path": "/items/7"}, receive, send)

    rounds = []
    for _ in range(ROUNDS):
        start = time.process_time()
        asyncio.run(requests())
        after()
        rounds.append((time.process_time() - start) / REQUESTS * 1e6)
    return sorted(rounds)[ROUNDS // 2]


def main():
    logging.disable()
    bare = microseconds(application)
    with (
        tempfile.TemporaryDirectory() as folder,
        Daemon(Path(folder)) as daemon,
        Client(daemon.url) as client,
    ):
        added = microseconds(Middleware(application, client), lambda: client.flush(60)) - bare
        print(f"middleware, daemon up:   {added:.1f} µs a request; {client.stats}")
    with Client(f"http://127.0.0.1:{free_port()}") as client:
        added = microseconds(Middleware(application, client)) - bare
        print(f"middleware, daemon down: {added:.1f} µs a request; {client.stats}")


if __name__ == "__main__":
    main()
