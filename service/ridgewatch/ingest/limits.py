"""How much one body may hold."""

import gzip
import io
import zlib

from ridgewatch.ingest.faults import BadInput

MAX_BODY = 64 * 2**20  # bytes, before and after decompression
MAX_EVENTS = 500_000  # in one body
MAX_VALUES = 12_000_000  # in one JSON or CSV body; an object or array weighs as eight
MAX_TEXT = 1_024  # bytes in a text field that is kept
MAX_NUMBER = 1e30  # beyond which sums of squares are at risk
MAX_AHEAD = 300.0  # seconds that an event may be dated past its arrival
TOO_DEEP = "the JSON is nested too deeply; keep it under 500 levels"
GZIP_MAGIC = b"\x1f\x8b"


def too_large(what: str) -> BadInput:
    return BadInput(f"the body holds more than {what}; send smaller batches", 413)


def inflate(body: bytes, encoding: str | None = None) -> bytes:
    """Undoes a Content-Encoding, stopping as soon as the result is too large."""
    encoding = encoding.strip().lower() if encoding else "identity"
    try:
        if encoding in ("gzip", "x-gzip") or (encoding == "identity" and body.startswith(GZIP_MAGIC)):
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_BODY + 1)
        elif encoding == "deflate":
            stream = zlib.decompressobj()
            body = stream.decompress(body, MAX_BODY + 1)
            if not stream.eof and len(body) <= MAX_BODY:
                raise EOFError("it is cut short")
        elif encoding != "identity":
            raise BadInput(f"Content-Encoding {encoding[:40]!r} is not supported; use gzip or none", 415)
    except (OSError, EOFError, zlib.error) as error:
        raise BadInput(f"the compressed body is damaged: {error}") from None
    if len(body) > MAX_BODY:
        raise too_large(f"{MAX_BODY >> 20} MiB")
    return body


def weigh(body: bytes) -> None:
    """Refuses text of so many tiny values that decoding it would take many times its size in memory."""
    if len(body) > MAX_VALUES // 8:
        containers = body.count(b"{") + body.count(b"[")
        if 8 * containers + body.count(b",") + body.count(b"\n") > MAX_VALUES:
            raise too_large(f"{MAX_VALUES:,} values")
