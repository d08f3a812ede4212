"""The schema. Times are epoch seconds; a `record` is one of `ridgewatch.records` in MessagePack."""

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

metadata = MetaData()
Serial = BigInteger().with_variant(Integer(), "sqlite")  # SQLite numbers only an INTEGER key by itself

# One row for each definition that a monitor's name has had. The other tables belong to such a row.
monitors = Table(
    "monitors",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False),
    Column("fingerprint", Text, nullable=False),
    Column("definition", Text, nullable=False),  # JSON
    Column("created_at", Double, nullable=False),
    Column("changed", Text),  # the keys that differ from the definition before
    Column("retired_at", Double),  # set while no replica runs this definition
    Column("holder", Text),  # the replica that has the engine in memory
    Column("version", BigInteger, nullable=False),  # counts passes
    Column("revision", BigInteger, nullable=False),  # counts the passes that changed what is exported
    Column("evaluated_at", Double),
    Column("processed", BigInteger, nullable=False),
)

# Acknowledged batches and commands that the engine has not taken yet.
inbox = Table(
    "inbox",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("monitor_id", Integer, nullable=False),
    Column("kind", Text, nullable=False),
    Column("events", Integer, nullable=False),
    Column("ticket", Text),  # where a command's outcome goes in `receipts`
    Column("payload", LargeBinary, nullable=False),
    Index("inbox_by_monitor", "monitor_id", "id", "events"),
)

# Answers already given: by Idempotency-Key, and by a command's ticket.
receipts = Table(
    "receipts",
    metadata,
    Column("key", Text, primary_key=True),
    Column("at", Double, nullable=False, index=True),
    Column("checksum", BigInteger, nullable=False),  # of the request's body
    Column("answer", LargeBinary, nullable=False),
)

# Digests of the model calls that recent commits took, so that every replica knows a repeated span.
calls = Table(
    "calls",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("at", Double, nullable=False),
    Column("keys", LargeBinary, nullable=False),
)

# Batches that made the engine raise.
set_aside = Table(
    "set_aside",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("monitor_id", Integer, nullable=False),
    Column("at", Double, nullable=False),
    Column("error", Text, nullable=False),
    Column("payload", LargeBinary, nullable=False),
)

# Running totals by name, each with when it last grew and why.
tallies = Table(
    "tallies",
    metadata,
    Column("monitor_id", Integer, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("total", BigInteger, nullable=False),
    Column("at", Double, nullable=False),
    Column("text", Text),
)

# The engine's state, opaque here.
state = Table(
    "state",
    metadata,
    Column("monitor_id", Integer, primary_key=True),
    Column("key", Text, primary_key=True),
    Column("at", Double, nullable=False),
    Column("value", LargeBinary, nullable=False),
)

segments = Table(
    "segments",
    metadata,
    Column("monitor_id", Integer, primary_key=True),
    Column("segment", Text, primary_key=True),
    Column("record", LargeBinary, nullable=False),
)

# The latest fit of each segment and target.
fits = Table(
    "fits",
    metadata,
    Column("monitor_id", Integer, primary_key=True),
    Column("segment", Text, primary_key=True),
    Column("target", Text, primary_key=True),
    Column("at", Double, nullable=False),  # when it was stored
    Column("record", LargeBinary, nullable=False),
)

fit_history = Table(
    "fit_history",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("monitor_id", Integer, nullable=False),
    Column("segment", Text, nullable=False),
    Column("target", Text, nullable=False),
    Column("version", Integer, nullable=False),
    Column("reason", Text, nullable=False),
    Column("day", Integer, nullable=False),  # of `fitted_at`, since the epoch
    Column("record", LargeBinary, nullable=False),
    Index("fit_history_by_segment", "monitor_id", "segment", "target", "day"),
)

incidents = Table(
    "incidents",
    metadata,
    Column("id", Text, primary_key=True),
    Column("monitor_id", Integer, nullable=False),
    Column("segment", Text, nullable=False, index=True),
    Column("fired_at", Double, nullable=False, index=True),
    Column("resolved_at", Double, index=True),
    Column("record", LargeBinary, nullable=False),
)

marks = Table(
    "marks",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("monitor_id", Integer, nullable=False),
    Column("at", Double, nullable=False),
    Column("record", LargeBinary, nullable=False),
    Index("marks_by_monitor", "monitor_id", "at"),
)
