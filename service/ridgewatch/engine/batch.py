"""A batch of clean events, as ingest hands it to the engine: an Arrow table with these columns."""

import pyarrow as pa

from ridgewatch.config import Monitor


def schema(monitor: Monitor) -> pa.Schema:
    """The columns of a monitor's batches.

    | Column | Holds |
    |---|---|
    | `time` | Epoch seconds; finite. |
    | `by:FIELD` | The segment; never null, "" where the event has none. |
    | `x:TERM` | The value of a term's numeric part; finite. |
    | `level:TERM` | The category of a term that has one; never null. |
    | `y:TARGET` | Seconds or dollars, finite and not negative, or null. `y:failure` is 0 or 1. |
    | `slice:FIELD`, `tenant`, `id` | Text, or null. |
    """
    number, text = pa.float64(), pa.string()
    return pa.schema(
        [
            ("time", number),
            *((f"by:{field}", text) for field in monitor.by),
            *((f"x:{term.name}", number) for term in monitor.terms if term.numeric),
            *((f"level:{term.name}", text) for term in monitor.terms if term.categorical),
            *((f"y:{target}", number) for target in monitor.target_names),
            *((f"slice:{field}", text) for field in monitor.slices),
            *([("tenant", text)] if monitor.tenant else []),
            *([("id", text)] if monitor.id else []),
        ]
    )


def check(monitor: Monitor, batch: pa.Table) -> None:
    """Raises before a batch is queued, since one that cannot be read later would hold up all behind it."""
    for field in schema(monitor):
        if field.name == "id" and "id" not in batch.column_names:
            continue  # the batch is older than the setting
        column = batch[field.name]
        if column.type != field.type:
            raise TypeError(f"{field.name} is {column.type}, not {field.type}")
        if column.null_count and field.name.startswith(("time", "by:", "x:", "level:")):
            raise ValueError(f"{field.name} has empty values")


def to_bytes(batch: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_table(batch)
    return bytes(sink.getvalue())


def from_bytes(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(data).read_all()
