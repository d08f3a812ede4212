"""Events as arrays."""

from collections.abc import Iterator
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from ridgewatch.engine.plan import Plan
from ridgewatch.engine.state import Array, Columns

LARGEST = 1e15  # beyond any real value, and small enough that sums of squares cannot overflow
NO_TEXT = 0

Names = dict[int, str]


class Rows(Columns, frozen=True):
    """Text is held as 32-bit hashes; `Names` leads back from those of categories and slices."""

    time: Array
    seq: Array  # the row's number in its segment
    x: Array  # [numeric terms, rows]
    y: Array  # [targets, rows]; NaN where a row does not count for the target
    levels: Array  # [categorical terms, rows]
    slices: Array  # [slice fields, rows]
    tenant: Array
    ids: Array  # [1, rows] of text, or [0, rows] without ids

    def with_ids(self, wanted: bool) -> "Rows":
        """`id` may be set or removed between runs."""
        return (
            self if len(self.ids) == wanted else replace(self, ids=np.empty((int(wanted), len(self)), object))
        )

    def compact(self) -> "Rows":
        """The form kept in samples: single precision, no ids."""
        return replace(
            self, x=self.x.astype("f4"), y=self.y.astype("f4"), ids=np.empty((0, len(self)), object)
        )


def _numbers(column: "pa.Array[pa.Scalar[pa.DataType]]", dtype: str, missing: float) -> Array:
    # Through the buffers, because `to_numpy` imports pandas, which would double the start-up time.
    valid, data = column.buffers()
    assert data is not None
    span = slice(column.offset, column.offset + len(column))
    values = np.frombuffer(data, dtype, span.stop)[span]
    if valid is None or not column.null_count:
        return values
    return np.where(np.unpackbits(np.frombuffer(valid, "u1"), bitorder="little")[span], values, missing)


def _encoded(batch: pa.Table, name: str) -> tuple[Array, list[str]]:
    """A text column as positions in its list of distinct values; null is -1."""
    column = pc.dictionary_encode(batch[name]).combine_chunks()
    return _numbers(column.indices, "i4", -1), column.dictionary.to_pylist()


def _hashes(batch: pa.Table, name: str, names: Names | None) -> Array:
    at, values = _encoded(batch, name)
    hashes = [crc32(value.encode(), 1) if value else NO_TEXT for value in values]
    if names is not None:
        names.update(zip(hashes, values, strict=True))
    hashed: Array = np.array([*hashes, NO_TEXT], "u4").take(at)
    return hashed


def read(plan: Plan, batch: pa.Table) -> tuple[Rows, Names]:
    n, names = len(batch), Names()

    def numbers(*columns: str) -> Array:
        values = np.empty((len(columns), n))
        for row, name in zip(values, columns, strict=True):
            _numbers(batch[name].combine_chunks(), "f8", np.nan).clip(-LARGEST, LARGEST, out=row)
        return values

    def hashes(prefix: str, fields: tuple[str, ...]) -> Array:
        return np.array([_hashes(batch, prefix + field, names) for field in fields], "u4").reshape(
            len(fields), n
        )

    y = numbers(*(f"y:{target}" for target in plan.targets))
    if plan.failure is not None:
        y[: plan.amounts, y[plan.failure] == 1] = np.nan  # a failure's latency and cost say nothing
    for values, unit in zip(y, plan.units, strict=True):
        if unit == "usd":
            values[values < 1 / LARGEST] = np.nan  # nor does a free request about prices
    ids = np.empty((int(bool(plan.monitor.id)), n), object)
    if plan.monitor.id and "id" in batch.column_names:  # a batch may be older than the setting
        ids[0] = batch["id"].to_pylist()
    rows = Rows(
        time=numbers("time")[0],
        seq=np.arange(n),
        x=numbers(*(f"x:{name}" for name in plan.numbers)),
        y=y,
        levels=hashes("level:", plan.categories),
        slices=hashes("slice:", plan.monitor.slices),
        tenant=_hashes(batch, "tenant", None) if plan.monitor.tenant else np.zeros(n, "u4"),
        ids=ids,
    )
    return rows, names


def by_segment(plan: Plan, batch: pa.Table) -> Iterator[tuple[tuple[str, ...], Array]]:
    """Each segment's `by` values and the positions of its rows, in order of first appearance."""
    columns = [_encoded(batch, f"by:{field}") for field in plan.monitor.by]
    key, size = np.zeros(len(batch), "i8"), 1
    for at, values in columns:
        key, size = key * len(values) + at, size * len(values)
        if size > len(batch):
            distinct, key = np.unique(key, return_inverse=True)
            size = len(distinct)
    order = np.argsort(key.astype(np.min_scalar_type(size)), kind="stable")
    counts = np.bincount(key)
    ends, counts = counts.cumsum()[counts > 0], counts[counts > 0]
    firsts = order[ends - counts]
    for group in firsts.argsort():
        yield (
            tuple([values[at[firsts[group]]] for at, values in columns]),
            order[ends[group] - counts[group] : ends[group]],
        )


def earliest(batch: pa.Table) -> float:
    return float(pc.min(batch["time"]).as_py())
