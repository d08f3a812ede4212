"""Request logs on disk, each format behind one interface. The content tells the format, not the name."""

import bz2
import gzip
import lzma
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, TypeVar

import pyarrow as pa

from ridgewatch.config import Role
from ridgewatch.ingest.columns import decimals, values
from ridgewatch.ingest.columns.chunks import Chunk
from ridgewatch.ingest.faults import BadInput
from ridgewatch.ingest.formats import documents, text
from ridgewatch.ingest.formats.delimited import Layout
from ridgewatch.ingest.formats.names import match
from ridgewatch.ingest.formats.rows import Shape
from ridgewatch.ingest.limits import GZIP_MAGIC
from ridgewatch.ingest.repeats import Calls, Memory

T = TypeVar("T")

BLOCK = 4 * 2**20  # bytes of text read at a time
PARQUET_ROWS = 2**17
UNPACK: dict[bytes, Any] = {GZIP_MAGIC: gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook or a ZIP archive; save the sheet as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "a workbook; save the sheet as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard; unpack it, or use gzip",
}
PREAMBLE = rb"(?:\s*(?:(?:#|//|```)[^\n]*\n))*\s*"
JSON_START = re.compile(PREAMBLE + rb"(?:\{|\[\s*[{\]])")
JSON_LINE = re.compile(rb'(?:^|[\r\n])\{\s*"[^\r\n]*\}[ \t,]*(?:[\r\n]|$)')
OTLP_START = re.compile(PREAMBLE + rb'\[?\s*\{\s*"(?:resourceSpans|resource_spans|batches)"\s*:')
LITELLM_KEYS = {"startTime", "endTime", "call_type"}


class Log:
    """An empty file, and what the others have in common."""

    def __init__(self, name: str, file: IO[bytes]) -> None:
        self.name, self.file = name, file
        file.seek(0)
        head = file.read(8)
        self.unpack = next((unpack for magic, unpack in UNPACK.items() if head.startswith(magic)), None)
        self.size = file.seek(0, 2)
        self.progress = 0.0  # of the current reading, from 0 to 1

    @cached_property
    def names(self) -> list[str]:
        """The columns, or in JSON the fields of the first events."""
        return []

    def chunks(self, fields: Mapping[str, Role], monitor: str = "") -> Iterator[Chunk]:
        """The rows from the start, with those of the fields that are there."""
        with reading(self.name):
            yield from self.read(fields, monitor)

    def read(self, fields: Mapping[str, Role], monitor: str) -> Iterator[Chunk]:
        return iter(())

    def raw(self, size: int) -> Iterator[bytes]:
        """The content in blocks, unpacked."""
        self.file.seek(0)
        source = self.unpack(self.file) if self.unpack else self.file
        while block := source.read(size):
            self.progress = self.file.tell() / self.size
            yield block

    def blocks(self) -> Iterator[bytes]:
        return text.utf8(self.raw(BLOCK))

    def table(self, limit: int | None = None) -> pa.Table:
        """Every column, of about `limit` rows; as numbers where all its values are."""
        names = [name for name in self.names if name and self.names.count(name) == 1]
        parts: dict[str, list[pa.Array]] = {name: [] for name in names}
        size = 0
        for chunk in self.chunks(dict.fromkeys(names, "text")):
            for name, part in parts.items():
                part.append(
                    chunk.columns[name] if name in chunk.columns else pa.nulls(chunk.size, pa.string())
                )
            size += chunk.size
            if limit and size >= limit:
                break
        if not size:
            raise BadInput(f"{self.name} holds no rows")
        columns = {
            name: pa.concat_arrays(part if len({p.type for p in part}) == 1 else list(map(values.text, part)))
            for name, part in parts.items()
        }
        mark = decimals.mark(columns.values())
        return pa.table({name: decimals.typed(column, mark) for name, column in columns.items()})


class Delimited(Log):
    @cached_property
    def layout(self) -> Layout:
        layout = Layout.find(head := next(self.blocks()))
        if layout is None or b"\0\0" in head[:1_000]:
            raise BadInput("this is not CSV with a header row, NDJSON or Parquet")
        return layout

    @cached_property
    def names(self) -> list[str]:
        return self.layout.names

    def read(self, fields: Mapping[str, Role], monitor: str) -> Iterator[Chunk]:
        places = match(fields, self.names)
        numeric = [field for field in places if fields[field] in ("amount", "feature")]
        if self.layout.separator == ";":  # where commas are decimal, 1.234 may be a thousand: keep the text
            numeric = []
        blocks = self.blocks()
        for block in text.whole_lines(chain([next(blocks)[self.layout.start :]], blocks), quoted=True):
            chunk = self.layout.read(block, places, numeric)
            numeric = [field for field in numeric if not values.is_text(chunk.columns[field])]
            yield chunk


class Json(Log):
    """NDJSON, an array of events, or objects spread over several lines."""

    @cached_property
    def by_line(self) -> bool:
        head = next(self.blocks())[: 2**18].lstrip()
        return not re.match(rb"\{\s*[\r\n]|\[\s*[{\]]", head)

    def items(self) -> Iterator[Any]:
        if not self.by_line:
            return documents.stream(map(bytes.decode, self.blocks()))
        lines = map(bytes.decode, text.whole_lines(self.blocks()))
        return chain.from_iterable(documents.lines(block, certain=True) for block in lines)

    @cached_property
    def names(self) -> list[str]:
        found = chain.from_iterable(map(documents.paths, islice(self.items(), 5_000)))
        names = list(dict.fromkeys(found))[:2_000]
        if not names and isinstance(next(self.items(), None), documents.Broken):
            first = next(self.blocks()).lstrip().splitlines()[0][:30].decode(errors="ignore")
            raise BadInput(f"this is not JSON; its first line begins {first!r}")
        return names

    def parts(self, source: documents.Source[T]) -> Iterator[T]:
        if self.by_line:
            return (documents.read(block, source, certain=True) for block in text.whole_lines(self.blocks()))
        return documents.read_long(self.blocks(), source)

    def read(self, fields: Mapping[str, Role], monitor: str) -> Iterator[Chunk]:
        shape = Shape(fields)
        for rows in self.parts(shape):
            yield Chunk(shape.columns(rows.events), len(rows), rows.broken or {})


class Telemetry(Json):
    """Saved OTLP JSON, or LiteLLM's records: they have the built-in monitors' fields, and feed those."""

    @cached_property
    def names(self) -> list[str]:
        return []

    def table(self, limit: int | None = None) -> pa.Table:
        raise BadInput(f"{self.name} holds telemetry, not a table; `replay` and `backfill` read it")

    def read(self, fields: Mapping[str, Role], monitor: str) -> Iterator[Chunk]:
        from ridgewatch.ingest import litellm
        from ridgewatch.ingest.traces import otlp

        parts: Iterable[list[Calls]] = ()
        if OTLP_START.match(next(self.blocks())):
            parts = self.parts(otlp.Exports(monitor, Shape(fields)))
        elif monitor == "llm":
            parts = ([calls] for calls in self.parts(litellm.Records(Shape(fields))))
        memory = Memory()
        for calls in chain.from_iterable(parts):
            if table := memory.admit(calls)[0].table:
                yield table


class Parquet(Log):
    @cached_property
    def reader(self) -> Any:
        import pyarrow.parquet

        return pyarrow.parquet.ParquetFile(self.file, pre_buffer=False, buffer_size=2**20)

    @cached_property
    def names(self) -> list[str]:
        def paths(fields: Any, prefix: str) -> Iterator[str]:
            for field in fields:
                nested = pa.types.is_struct(field.type)
                yield from paths(field.type, f"{prefix}{field.name}.") if nested else [prefix + field.name]

        return list(paths(self.reader.schema_arrow, ""))

    def read(self, fields: Mapping[str, Role], monitor: str) -> Iterator[Chunk]:
        wanted = {field: self.names[at] for field, at in match(fields, self.names).items()}
        done = 0
        for batch in self.reader.iter_batches(PARQUET_ROWS, columns=list(wanted.values()), use_threads=False):
            batch.validate(full=True)
            columns = dict(zip(batch.schema.names, batch.columns, strict=True))
            while nested := [name for name, column in columns.items() if pa.types.is_struct(column.type)]:
                column = columns.pop(nested[0])
                columns.update(
                    zip((f"{nested[0]}.{f.name}" for f in column.type), column.flatten(), strict=True)
                )
            done += len(batch)
            self.progress = done / self.reader.metadata.num_rows
            yield Chunk({field: columns[name] for field, name in wanted.items()}, len(batch))


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Names the file in what goes wrong."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{name}: {error}") from None
    except (pa.ArrowException, OSError, EOFError, zlib.error, lzma.LZMAError, UnicodeError) as error:
        if getattr(error, "errno", None):  # the disk's fault, not the content's
            raise
        raise BadInput(f"{name} is damaged or cut short: {error}") from None


@contextmanager
def open_log(path: Path) -> Iterator[Log]:
    """Opens a log of any format. A pipe, or `-`, is first copied to a temporary file."""
    name = "standard input" if str(path) == "-" else str(path)
    with ExitStack() as stack:
        file: IO[bytes] = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
        with reading(name):
            if not file.seekable():
                pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, file)
            log = Log(name, file)
            head = next(log.raw(2**16), b"")
            if head.startswith(b"PAR1") and log.unpack:
                file = stack.enter_context(tempfile.TemporaryFile())
                file.writelines(log.raw(BLOCK))
            log = _kind(head)(name, file)
            if set(log.names) >= LITELLM_KEYS and isinstance(log, Json):
                log = Telemetry(name, file)
        yield log


def _kind(head: bytes) -> type[Log]:
    if head.startswith(b"PAR1"):
        return Parquet
    for magic, kind in OTHER_FORMATS.items():
        if head.startswith(magic):
            raise BadInput(f"this is {kind}")
    head = b"".join(text.utf8([head]))
    if OTLP_START.match(head):
        return Telemetry
    if JSON_START.match(head) or JSON_LINE.search(b"\n".join(head.splitlines()[:3])):
        return Json
    return Delimited if head.strip() else Log


def read_table(path: Path) -> pa.Table:
    """A whole file, for work that needs all of it in memory."""
    with open_log(path) as log:
        return log.table()
