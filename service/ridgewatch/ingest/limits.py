"""How much one body may hold."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ridgewatch.ingest.faults import BadInput

MAX_BODY = 64 * 2**20  # bytes, before and after decompression
MAX_EVENTS = 500_000  # in one body
MAX_SPANS = 200_000  # in one export; a resource or scope counts as one more
MAX_PARTS = 1_000_000  # in one protobuf body, by `weigh_protobuf`: an attribute weighs about two
MAX_VALUES = 12_000_000  # in one JSON or CSV body; an object or array weighs as eight
MAX_TEXT = 1_024  # bytes in a text field that is kept
MAX_NUMBER = 1e30  # beyond which sums of squares are at risk
MAX_AHEAD = 300.0  # seconds that an event may be dated past its arrival
LATEST_PLAN = 7_258_118_400.0  # the year 2200, by which a request to predict for must be dated
MAX_DEPTH = 500  # of objects and arrays in JSON
TOO_DEEP = f"the JSON is nested too deeply; keep it within {MAX_DEPTH} levels"
STRING = re.compile(rb'"[^"]*"')
PLAIN = bytes(set(range(256)) - set(b'"[]{}'))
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
    room = MAX_VALUES - 8 * _count(body, b"{[") if len(body) > MAX_VALUES // 8 else MAX_VALUES
    if len(body) > room and _count(body, b",;|\t\n") > room:
        raise too_large(f"{MAX_VALUES:,} values")


def weigh_protobuf(body: bytes) -> None:
    """Two bytes can stand for an empty span of some hundred in memory, so count the tags that open one.

    Spans and values have tag 0x12. Those of resources and attributes are common in text too, and weigh less.
    """
    if len(body) > 2 * MAX_PARTS and _count(body, b"\x12") + _count(body, b"\x0a\x4a") // 5 > MAX_PARTS:
        raise too_large("about 400,000 spans and attributes")


def _stretches(body: bytes) -> Iterator[NDArray[np.uint8]]:
    """Small enough to stay in the processor's cache."""
    data = np.frombuffer(body, np.uint8)
    return (data[start : start + 2**16] for start in range(0, len(data), 2**16))


def _count(body: bytes, among: bytes) -> int:
    """Several times as fast as `bytes.count`."""
    return sum(int(np.count_nonzero(part == byte)) for part in _stretches(body) for byte in among)


def count_lines(text: bytes) -> None:
    """Refuses too many rows before the slow readers, which go line by line, have begun."""
    if max(text.count(b"\n"), text.count(b"\r")) > MAX_EVENTS + 100:  # with room for titles
        raise too_large(f"{MAX_EVENTS:,} lines")


def fathom(json: bytes) -> None:
    """Refuses well-formed JSON that is nested too deeply. Taking strings out is slow, so it is last."""
    if len(json) > 2 * MAX_DEPTH and _depth(json) > MAX_DEPTH:
        marks = json.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, PLAIN).replace(b'""', b"")
        if _depth(STRING.sub(b"", marks)) > MAX_DEPTH:
            raise BadInput(TOO_DEEP)


def _depth(text: bytes) -> int:
    """The greatest excess of opening brackets in any stretch."""
    level = deepest = 0
    for part in _stretches(text):
        folded = part.view(np.int8) | 0x20  # [ and ] become { and }, which lie on either side of |
        at = np.flatnonzero((folded == ord("{")) | (folded == ord("}")))
        levels = level + np.cumsum(ord("|") - folded[at])
        if len(levels):
            levels -= np.minimum.accumulate(np.minimum(levels, 0))
            level, deepest = levels[-1], max(deepest, int(levels.max()))
    return deepest
