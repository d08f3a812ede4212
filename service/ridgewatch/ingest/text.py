"""Turns blocks of bytes into whole lines of UTF-8."""

import codecs
import json
from collections.abc import Iterable, Iterator
from encodings.cp1252 import decoding_table
from itertools import chain
from typing import Any

from ridgewatch.ingest.faults import BadInput
from ridgewatch.ingest.limits import MAX_BODY

MAX_STRAYS = 500_000  # bytes that are not UTF-8, in one body or block; each is slow to recode
WINDOWS = "ridgewatch.windows"  # reads such a byte as a spreadsheet on Windows means it


def _as_windows(error: Any) -> tuple[str, int]:
    return codecs.charmap_decode(error.object[error.start : error.end], "replace", decoding_table)[
        0
    ], error.end


codecs.register_error(WINDOWS, _as_windows)


def unmarked(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Drops a byte-order mark, and recodes UTF-16 and UTF-32."""
    blocks = iter(blocks)
    first = next(blocks, b"")
    encoding = json.detect_encoding(first)
    if encoding.startswith("utf-8"):
        return chain([first.removeprefix(codecs.BOM_UTF8)], blocks)
    return map(str.encode, codecs.iterdecode(chain([first], blocks), encoding, "replace"))


def decoded(data: bytes) -> str:
    if not data.isascii() and len(data) - len(data.decode(errors="ignore").encode()) > MAX_STRAYS:
        raise BadInput("this is not text in UTF-8")
    return data.decode(errors=WINDOWS)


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
