"""How commands talk to a running daemon."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any, Self

from typer import Option

from ridgewatch.cli.options import say
from ridgewatch.errors import UserError
from ridgewatch.settings import DEFAULT_LISTEN, is_loopback, read_token

if TYPE_CHECKING:
    import pyarrow as pa

    from ridgewatch.config import Config

DEFAULT_URL = f"http://{DEFAULT_LISTEN}"
Url = Annotated[
    str,
    Option("--url", envvar="RIDGEWATCH_URL", help="The daemon. Its token is read from RIDGEWATCH_TOKEN."),
]

PATIENCE = 60  # seconds for which a daemon that has answered before may be busy or away
TURN_WAIT = 70  # seconds; the engine gives an interrupted backfill up after 60
BACKFILL_BYTES = 2 << 20  # of Arrow in one post; as JSON it is two or three times that


class Conflict(UserError):
    """The engine cannot carry out a command as things stand."""


class Remote:
    """Every failure is a `UserError`. Retries are safe, since each post carries an Idempotency-Key."""

    def __init__(self, url: str) -> None:
        import httpx

        token = read_token("TOKEN")
        try:
            base = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL as error:
            raise UserError(f"--url takes an address such as {DEFAULT_URL}: {error}") from None
        self.url = str(base.copy_with(userinfo=b"")).rstrip("/")
        self._http = httpx.Client(
            base_url=base,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=httpx.Timeout(30, connect=5),
            trust_env=not is_loopback(base.host),  # a proxy's loopback is not ours
        )
        self._answered = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def get(self, path: str, *, type: Any = Any, **query: str | int | bool | None) -> Any:
        return self._request("GET", path, type, params={k: v for k, v in query.items() if v is not None})

    def post(self, path: str, body: object = None) -> Any:
        """Returns once the daemon has applied it."""
        from uuid import uuid4

        import msgspec

        headers = {"Idempotency-Key": uuid4().hex, "Content-Type": "application/json"}
        return self._request("POST", path, Any, content=msgspec.json.encode(body), headers=headers)

    def config(self) -> Config:
        from ridgewatch.config import Config

        return Config.model_validate(self.get("/v1/config"))

    @contextmanager
    def backfill(self, monitor: str) -> Iterator[Callable[[pa.Table], None]]:
        """Yields a function that sends clean batches, in time order and cut between distinct timestamps."""

        def send(batch: pa.Table) -> None:
            times, start = batch["time"].to_numpy(), 0
            rows = max(1, BACKFILL_BYTES * len(batch) // max(batch.nbytes, 1))
            while start < len(batch):
                end = int(times.searchsorted(times[min(start + rows, len(batch)) - 1], side="right"))
                self.post(f"/v1/backfill/{monitor}", batch[start:end].to_pydict())
                start = end

        self._begin_backfill(monitor)
        yield send
        self.post(f"/v1/backfill/{monitor}/finish")

    def _begin_backfill(self, monitor: str) -> None:
        deadline, said = time.monotonic() + TURN_WAIT, False
        while True:
            try:
                self.post(f"/v1/backfill/{monitor}/begin")
                return
            except Conflict:
                if time.monotonic() > deadline:
                    raise
            if not said:
                said = True
                say(f"{monitor}: another backfill is running or was interrupted; waiting up to {TURN_WAIT} s")
            time.sleep(2)

    def _request(self, method: str, path: str, kind: Any, **arguments: Any) -> Any:
        import httpx
        import msgspec

        deadline, said = time.monotonic() + PATIENCE, False
        while True:
            trouble = None
            try:
                response = self._http.request(method, path, **arguments)
            except httpx.TransportError as error:
                if not self._answered or time.monotonic() > deadline:
                    hint = "Start `ridgewatch serve`, or pass --url."
                    raise UserError(f"No daemon answers at {self.url} ({error}). {hint}") from None
                trouble = "does not answer"
            else:
                self._answered = True
                if response.status_code == 202:  # stored, and waiting behind a backlog
                    deadline = time.monotonic() + PATIENCE
                elif response.status_code not in (502, 503, 504) or time.monotonic() > deadline:
                    break
                else:
                    trouble = f"is busy or without its database ({response.status_code})"
            if trouble and not said:
                said = True
                say(f"{self.url} {trouble}; trying again for up to {PATIENCE} s")
            time.sleep(1)

        if response.status_code == 401:
            raise UserError(
                f"{self.url} needs its token: set RIDGEWATCH_TOKEN or RIDGEWATCH_TOKEN_FILE to it."
            )
        try:
            if response.is_success:
                return msgspec.json.decode(response.content, type=kind)
            refusal = Conflict if response.status_code == 409 else UserError
            raise refusal(msgspec.json.decode(response.content, type=dict[str, str])["error"])
        except (msgspec.DecodeError, KeyError):
            raise UserError(
                f"{self.url} gave an answer ({response.status_code}) that is not ridgewatch's."
            ) from None
