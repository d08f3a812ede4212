"""How one daemon process is run, as opposed to what it watches."""

import os
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from ridgewatch.errors import UserError

DEFAULT_LISTEN = "127.0.0.1:8642"
DEFAULT_DATABASE = "sqlite:///ridgewatch.db"


class StartError(UserError):
    """The daemon cannot start; the message says how to mend that."""


def secret(name: str, file: Path | None = None) -> str | None:
    """The content of `file` or of the file that RIDGEWATCH_<name>_FILE names, or else RIDGEWATCH_<name>."""
    path = file or os.environ.get(f"RIDGEWATCH_{name}_FILE")
    if not path:
        return os.environ.get(f"RIDGEWATCH_{name}", "").strip() or None
    what = name.lower().replace("_", " ")
    try:
        value = Path(path).read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise StartError(f"Cannot read the {what} file {path}: {error.strerror}.") from None
    if not value:
        raise StartError(f"The {what} file {path} is empty.")
    return value


def read_token(name: str, file: Path | None = None) -> str | None:
    token = secret(name, file)
    if token and not (token.isascii() and token.isprintable()):
        raise StartError(f"RIDGEWATCH_{name} must be one line of ASCII, as it travels in an HTTP header.")
    return token


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True, kw_only=True)
class Settings:
    listen: str = DEFAULT_LISTEN
    database: str = field(default=DEFAULT_DATABASE, repr=False)
    token: str | None = field(default=None, repr=False)
    ingest_token: str | None = field(default=None, repr=False)
    allow_anonymous: bool = False
    allowed_hosts: tuple[str, ...] = ()
    protect_metrics: bool = False
    log_level: str = "info"

    def __post_init__(self) -> None:
        if not (is_loopback(self.address[0]) or self.token or self.allow_anonymous):
            raise StartError(
                f"Listening on {self.listen} lets other machines in. Set RIDGEWATCH_TOKEN (or "
                "RIDGEWATCH_TOKEN_FILE), or pass --allow-anonymous if the network is trusted."
            )
        if not self.token and (self.ingest_token or self.protect_metrics):
            what = "An ingest token" if self.ingest_token else "--protect-metrics"
            raise StartError(f"{what} protects nothing unless RIDGEWATCH_TOKEN is set too.")
        if self.token and self.token == self.ingest_token:
            raise StartError("The ingest token must differ from RIDGEWATCH_TOKEN, or senders could read too.")

    @classmethod
    def from_environment(cls, **given: Any) -> Self:
        """With the environment's tokens and waiver, for a caller without the options of `serve`."""
        waived = os.environ.get("RIDGEWATCH_ALLOW_ANONYMOUS", "").lower() in ("1", "true", "yes", "on")
        found: dict[str, Any] = {"token": read_token("TOKEN"), "ingest_token": read_token("INGEST_TOKEN")}
        found["allow_anonymous"] = waived
        return cls(**found | given)

    @property
    def address(self) -> tuple[str, int]:
        try:
            parts = urlsplit(f"//{self.listen}")
            if parts.port is not None:
                return parts.hostname or "0.0.0.0", parts.port
        except ValueError:
            pass
        raise StartError(f"--listen takes HOST:PORT, such as {DEFAULT_LISTEN}, not {self.listen!r}.")
