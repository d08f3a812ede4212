"""Sends a service's requests to ridgewatch, without ever blocking or raising in the service."""

from ridgewatch_client._asgi import Middleware
from ridgewatch_client._client import Client, Stats

__all__ = ["Client", "Middleware", "Stats"]
