"""uvicorn, set up for this daemon."""

import socket

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ridgewatch.settings import Settings, StartError

MAX_HEAD = 64 << 10  # bytes of a request's line and headers


class Protocol(HttpToolsProtocol):
    """Adds the limit on headers that httptools lacks; without it, anyone could fill the memory."""

    head = 0  # bytes since the parser last handed something on

    def data_received(self, data: bytes) -> None:
        self.head += len(data)
        super().data_received(data)
        if self.head > MAX_HEAD and not self.transport.is_closing():
            self.send_400_response("The request's headers are too large.")

    def on_headers_complete(self) -> None:
        self.head = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self.head = 0
        super().on_body(body)


def listen(settings: Settings) -> socket.socket:
    host, _ = settings.address
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(settings.address, family=family, dualstack_ipv6=host == "::")
    except (OSError, ValueError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise StartError(
            f"Cannot listen on {settings.listen}: {reason}. Choose another with --listen."
        ) from None


def address(listener: socket.socket) -> str:
    """A URL at which this machine reaches the listener."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def create(app: ASGIApp) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        http=Protocol,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # longer than load balancers keep theirs, so that they close first
        timeout_graceful_shutdown=5,
    )
    return uvicorn.Server(config)
