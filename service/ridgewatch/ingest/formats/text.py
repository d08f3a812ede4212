"""Turns blocks of bytes into whole lines of UTF-8."""

import codecs
import json
from collections.abc import Iterable, Iterator
from itertools import chain

from ridgewatch.ingest.faults import BadInput
from ridgewatch.ingest.limits import MAX_BODY


def decoded(blocks: Iterable[bytes]) -> Iterator[str]:
    """UTF-8, UTF-16 or UTF-32. Other bytes become U+FFFD, which validation rejects in text that is kept."""
    blocks = iter(blocks)
    first = next(blocks, b"")
    return codecs.iterdecode(chain([first], blocks), json.detect_encoding(first), "replace")


def utf8(blocks: Iterable[bytes]) -> Iterator[bytes]:
    return map(str.encode, decoded(blocks))


def whole_lines(blocks: Iterable[bytes], *, quoted: bool = False) -> Iterator[bytes]:
    """Cuts blocks anew at line ends; if `quoted`, at one that is outside double quotes."""
    rest = b""
    for block in blocks:
        block = rest + block
        newline = b"\n" if b"\n" in block else b"\r"
        end = block.rfind(newline) + 1
        if quoted and b'"' in block:
            end = _outside_quotes(block, end, newline)
        rest = block[end:]
        if len(rest) > MAX_BODY:
            raise BadInput(f"a line is over {MAX_BODY >> 20} MiB long")
        if end:
            yield block[:end]
    if rest:
        yield rest


def _outside_quotes(block: bytes, end: int, newline: bytes) -> int:
    quotes, cut = block.count(b'"', 0, end), end
    while quotes % 2 and cut > max(0, end - 2**20):  # further back than that, it is a stray quote
        previous = block.rfind(newline, 0, cut - 1) + 1
        quotes, cut = quotes - block.count(b'"', previous, cut), previous
    return end if quotes % 2 else cut
