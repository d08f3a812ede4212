"""How much one body may hold."""

import re

import numpy as np
import pyarrow as pa

from ridgewatch.ingest.faults import BadInput

MAX_BODY = 64 * 2**20  # bytes, before and after decompression
MAX_EVENTS = 500_000  # in one body
MAX_VALUES = 12_000_000  # in one JSON or CSV body; an object or array weighs as eight
MAX_TEXT = 1_024  # bytes in a text field that is kept
MAX_NUMBER = 1e30  # beyond which sums of squares are at risk
MAX_AHEAD = 300.0  # seconds that an event may be dated past its arrival
MAX_DEPTH = 500  # of objects and arrays in JSON
TOO_DEEP = f"the JSON is nested too deeply; keep it within {MAX_DEPTH} levels"
STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
GZIP_MAGIC = b"\x1f\x8b"


def too_large(what: str) -> BadInput:
    return BadInput(f"the body holds more than {what}; send smaller batches", 413)


def inflate(body: bytes, encoding: str | None = None) -> bytes:
    """Undoes a Content-Encoding, stopping as soon as the result is too large."""
    encoding = encoding.strip().lower() if encoding else "identity"
    if encoding not in ("identity", "gzip", "x-gzip", "deflate"):
        raise BadInput(f"Content-Encoding {encoding[:40]!r} is not supported; use gzip or none", 415)
    if encoding != "identity" or body.startswith(GZIP_MAGIC):
        try:  # reads gzip or zlib, by the header
            body = pa.CompressedInputStream(pa.BufferReader(body), "gzip").read(MAX_BODY + 1)
        except OSError as error:
            raise BadInput(f"the compressed body is damaged or cut short: {error}") from None
    if len(body) > MAX_BODY:
        raise too_large(f"{MAX_BODY >> 20} MiB")
    return body


def weigh(body: bytes) -> None:
    """Refuses text of so many tiny values that decoding it would take many times its size in memory."""
    if len(body) > MAX_VALUES // 8:
        containers = body.count(b"{") + body.count(b"[")
        separators = len(body) - len(body.translate(None, b",;|\t\n"))
        if 8 * containers + separators > MAX_VALUES:
            raise too_large(f"{MAX_VALUES:,} values")


def count_lines(text: bytes) -> None:
    """Refuses too many rows before the slow readers, which go line by line, have begun."""
    if max(text.count(b"\n"), text.count(b"\r")) > MAX_EVENTS + 100:  # with room for titles
        raise too_large(f"{MAX_EVENTS:,} lines")


def fathom(json: bytes) -> None:
    """Refuses well-formed JSON that is nested too deeply. Taking strings out is slow, so it is last."""
    if len(json) > 2 * MAX_DEPTH and _depth(json) > MAX_DEPTH and _depth(STRING.sub(b"", json)) > MAX_DEPTH:
        raise BadInput(TOO_DEEP)


def _depth(text: bytes) -> int:
    """The greatest excess of opening brackets in any stretch."""
    data, level, deepest = np.frombuffer(text, np.int8), 0, 0
    for start in range(0, len(data), 2**18):
        folded = data[start : start + 2**18] | 0x20  # [ and ] become { and }, which lie on either side of |
        at = np.flatnonzero((folded == ord("{")) | (folded == ord("}")))
        levels = level + np.cumsum(ord("|") - folded[at])
        if len(levels):
            levels -= np.minimum.accumulate(np.minimum(levels, 0))
            level, deepest = levels[-1], max(deepest, int(levels.max()))
    return deepest
