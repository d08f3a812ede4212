"""Who may make a request."""

import hmac
import time
from collections.abc import Mapping
from enum import IntEnum
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.requests import cookie_parser

from ridgewatch.settings import Settings, is_loopback
from ridgewatch.web.errors import Refusal

Headers = Mapping[bytes, bytes]

COOKIE = "ridgewatch_session"
SESSION_LIFE = 7 * 86_400
PROBES = ("/healthz", "/readyz")
PRIVATE_ENDINGS = (".svc", ".local", ".internal")  # no public DNS server answers for these


class Role(IntEnum):
    NOBODY = 0
    SENDER = 1  # has the ingest token
    OPERATOR = 2


class Guard:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._loopback = is_loopback(settings.address[0])
        self._allowed = {_hostname(host) for host in settings.allowed_hosts}
        self._tokens = [
            (token.encode(), role)
            for token, role in ((settings.token, Role.OPERATOR), (settings.ingest_token, Role.SENDER))
            if token
        ]
        self._is_ours = lru_cache(maxsize=64)(self._names_us)

    def check(self, method: str, path: str, headers: Headers, *, ingest: bool) -> None:
        """Raise a `Refusal` unless the request may go on."""
        if path in PROBES:
            return
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        role = self.role_of(token.strip()) if scheme.lower() == b"bearer" else Role.NOBODY
        if role is Role.NOBODY:
            machine = path == "/metrics" or (ingest and b"origin" not in headers)
            if self._loopback or not (self._tokens or machine):
                self._check_host(headers.get(b"host", b""))
            _check_origin(method, headers)
        if not self._tokens or role >= self._needed(path, ingest) or self._signed_in(headers):
            return
        if role is Role.SENDER:
            raise Refusal(403, "The ingest token can only send events. This needs RIDGEWATCH_TOKEN.")
        problem = "The token is wrong" if token else "This daemon needs a token"
        raise Refusal(401, f"{problem}: send the header 'Authorization: Bearer <RIDGEWATCH_TOKEN>'.")

    def role_of(self, token: bytes) -> Role:
        for known, role in self._tokens:
            if hmac.compare_digest(token, known):
                return role
        return Role.NOBODY

    def session(self, expires: str) -> str:
        """A cookie's value. Every replica can check it, and a new token ends it."""
        signature = hmac.new(self._tokens[0][0], f"session until {expires}".encode(), "sha256").hexdigest()
        return f"{expires}.{signature}"

    def _needed(self, path: str, ingest: bool) -> Role:
        if ingest:
            return Role.SENDER
        if path in ("/sign-in", "/sign-out") or path.startswith("/static/"):
            return Role.NOBODY
        return Role.NOBODY if path == "/metrics" and not self.settings.protect_metrics else Role.OPERATOR

    def _signed_in(self, headers: Headers) -> bool:
        cookie = cookie_parser(headers.get(b"cookie", b"").decode("latin-1")).get(COOKIE, "")
        expires = cookie.partition(".")[0]
        return (
            hmac.compare_digest(cookie.encode(), self.session(expires).encode())
            and int(expires) > time.time()
        )

    def _check_host(self, host: bytes) -> None:
        if not self._is_ours(host):
            name = _hostname(host.decode("latin-1"))
            raise Refusal(
                403, f"This daemon does not answer to the name {name!r}. Add it with --allowed-host."
            )

    def _names_us(self, host: bytes) -> bool:
        """False for a name that an outsider could have pointed at this machine (DNS rebinding)."""
        name = _hostname(host.decode("latin-1"))
        if name in self._allowed or name == "localhost" or name.endswith(".localhost"):
            return True
        try:
            return bool(ip_address(name))
        except ValueError:
            return not self._loopback and ("." not in name or name.endswith(PRIVATE_ENDINGS))


def _check_origin(method: str, headers: Headers) -> None:
    """Stop another web site from using a visitor's browser, and with it their network or their cookie."""
    site, origin = headers.get(b"sec-fetch-site"), headers.get(b"origin")
    if site is not None:
        foreign = site not in (b"same-origin", b"none") and (method not in ("GET", "HEAD") or bool(origin))
    else:
        foreign = origin is not None and origin.partition(b"://")[2] != headers.get(b"host")
    if foreign:
        raise Refusal(403, "Requests from another web site are refused.")


def _hostname(host: str) -> str:
    try:
        return (urlsplit(f"//{host}").hostname or "").removesuffix(".")
    except ValueError:
        return host
