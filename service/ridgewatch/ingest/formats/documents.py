"""JSON: a quick reader, and a forgiving one for NaN, broken lines and arrays too large to hold."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from types import GenericAlias
from typing import Any, NamedTuple, Protocol, TypeVar

import msgspec

from ridgewatch.ingest.faults import BadInput
from ridgewatch.ingest.formats.text import decoded
from ridgewatch.ingest.limits import MAX_BODY, MAX_DEPTH, TOO_DEEP, count_lines, fathom

T = TypeVar("T", covariant=True)

DECODER = json.JSONDecoder(strict=False)
GAP = re.compile(r"[\s,]*")
LINE = re.compile(r"\S[^\r\n]*")
ARRAY = re.compile(r"\s*\[\s*[{\]]")
FIRST_KEY = re.compile(rb'\s*\[\s*(\{\s*"[^"]*")')
PATIENCE = 1_000  # lines without one object, after which a body is not taken for NDJSON


class Broken(NamedTuple):
    why: str


class Source(Protocol[T]):
    """Makes rows of one kind of JSON object."""

    batch: int  # how many objects of a long file to gather at a time

    def quickly(self, body: bytes) -> T | None:
        """From a flawless array or NDJSON; None if the body is one for `gather`."""

    def gather(self, items: Iterable[Any]) -> T:
        """From decoded values of any kind, and Broken."""


class Quick:
    """Reads a flawless array or NDJSON as objects of one type, skipping the keys that it does not have."""

    def __init__(self, kind: Any) -> None:
        self.lines = msgspec.json.Decoder(kind).decode_lines
        self.array = msgspec.json.Decoder(GenericAlias(list, kind)).decode

    def read(self, body: bytes) -> list[Any] | None:
        """None if the body has a flaw."""
        try:
            items: list[Any] = self.array(body) if body[:64].lstrip().startswith(b"[") else self.lines(body)
            fathom(body)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, BadInput):
            return None
        return items


def stream(blocks: Iterable[str], lines: int = 0) -> Iterator[Any]:
    """The values of concatenated JSON, and for a top-level array its items.

    Raises BadInput at a fault, counting so many `lines` before the first block.
    """
    blocks = iter(blocks)
    text, at, inside = "", 0, False
    while True:
        at = GAP.match(text, at).end()  # type: ignore[union-attr]
        fault = None
        if text.startswith("]" if inside else "[", at):
            at, inside = at + 1, not inside
            continue
        if at < len(text):
            try:
                value, end = DECODER.raw_decode(text, at)
            except json.JSONDecodeError as error:
                line = f"line {lines + error.lineno}, " * (lines + error.lineno > 1)
                fault = f"not JSON at {line}column {error.colno}: {error.msg.removesuffix(' at').lower()}"
            except ValueError:
                raise BadInput("a number has too many digits") from None
            except RecursionError:
                raise BadInput(TOO_DEEP) from None
            else:
                if inside + text.count("{", at, end) + text.count("[", at, end) > MAX_DEPTH:
                    fathom(b"[" * inside + text[at:end].encode())
                at = end
                yield value
                continue
        # Reading at least as much again keeps the work linear for a value that spans many blocks.
        more, size = [text[at:]], 0
        while size <= len(more[0]) <= 2 * MAX_BODY and (block := next(blocks, None)) is not None:
            more.append(block)
            size += len(block)
        if len(more) == 1:
            if fault or inside:
                raise BadInput(fault or "not JSON: the array is cut short")
            return
        text, at, lines = "".join(more), 0, lines + text.count("\n", 0, at)


def lines(text: str, *, certain: bool) -> Iterator[Any]:
    """The values of NDJSON, with Broken for a bad line. Unless `certain`, one must be an object."""
    fault = "there is no JSON object"
    for number, line in enumerate(LINE.finditer(text)):
        if number == PATIENCE and not certain:
            break
        try:
            for value in stream([line[0]]):
                certain = certain or isinstance(value, dict)
                yield value
        except BadInput as error:
            fault = fault if number else str(error)
            yield Broken(str(error))
    if not certain:
        raise BadInput(fault)


def read(body: bytes, source: Source[T], *, certain: bool = False) -> T:
    """Any JSON. With a fault it is taken for NDJSON; if that is `certain`, no line spoils another."""
    if (rows := source.quickly(body)) is not None:
        return rows
    text = "".join(decoded([body]))
    try:
        return source.gather(stream([text]))
    except BadInput as error:
        if error.status != 400 or (ARRAY.match(text) and not certain):
            raise
    count_lines(body)
    return source.gather(lines(text, certain=certain))


def read_long(blocks: Iterator[bytes], source: Source[T]) -> Iterator[T]:
    """An array, or objects that are spread over lines, in blocks of UTF-8.

    An array is cut into short ones where an object begins as the first did. A cut inside an item leaves no
    valid JSON, so it cannot go unnoticed. From a flaw on, the items are read one at a time.
    """
    rest, passed = next(blocks), 0
    if first := FIRST_KEY.match(rest):
        seam = re.compile(rb"(?s:.*)\}\s*(,)\s*" + re.escape(first[1]))
        for block in blocks:
            cut = seam.match(rest)
            if not cut or (rows := source.quickly(rest[: cut.start(1)] + b"]")) is None:
                rest += block
                break
            yield rows
            passed += rest.count(b"\n", 0, cut.start(1))
            rest = b"[" + rest[cut.end(1) :] + block
        else:
            if (rows := source.quickly(rest)) is not None:
                yield rows
                return
    items = stream(map(bytes.decode, chain([rest], blocks)), passed)
    while part := list(islice(items, source.batch)):
        yield source.gather(part)


def why_not_object(item: Any) -> str:
    return item.why if isinstance(item, Broken) else "not a JSON object"


def paths(value: Any, depth: int = 6) -> Iterator[str]:
    """The names of an object's fields, nested ones with dots."""
    if isinstance(value, dict):
        for key, item in value.items():
            key = key.encode(errors="replace").decode()
            if isinstance(item, dict) and item and depth:
                yield from (f"{key}.{path}" for path in paths(item, depth - 1))
            else:
                yield key


def dig(value: Any, path: str) -> Any:
    """The field of that name, whether its dots are part of a key or stand for nesting."""
    if not isinstance(value, dict):
        return None
    found = value.get(path)
    dot = path.find(".")
    while found is None and dot >= 0:
        found, dot = dig(value.get(path[:dot]), path[dot + 1 :]), path.find(".", dot + 1)
    return found
