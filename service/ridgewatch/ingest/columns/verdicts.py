"""What is wrong with each row of a chunk, and the receipt that says so."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ridgewatch.config import Role
from ridgewatch.errors import listed, nearest
from ridgewatch.ingest.columns import values
from ridgewatch.ingest.columns.chunks import Chunk
from ridgewatch.ingest.columns.values import Mask
from ridgewatch.ingest.faults import MAX_ERRORS, Reason, Receipt, Rejection

_nearest = lru_cache(maxsize=256)(nearest)  # a sender repeats its mistake in every body


class Problem(NamedTuple):
    field: str | None
    reason: Reason
    text: str  # what follows the field's name
    absent: tuple[str, ...] = ()  # fields to look for under other names


class Verdicts:
    """The first problem of each row of a chunk."""

    def __init__(self, chunk: Chunk, fields: Mapping[str, Role]) -> None:
        self.chunk, self.fields = chunk, fields
        self.problems: list[Problem] = []
        self.doubts: list[tuple[Mask, tuple[str, ...]]] = []  # rows that are kept without all these fields
        self.codes = np.zeros(chunk.size, np.int16)  # 0, or 1 + the index of the problem

    def reject(self, rows: Mask | None, problem: Problem) -> None:
        if rows is not None and rows.any():
            self.problems.append(problem)
            self.codes[rows & (self.codes == 0)] = len(self.problems)

    def receipt(self, start: int, stop: int, names: Callable[[], Iterable[str]]) -> Receipt:
        """The receipt of some rows; `names` gives the fields that their source really has."""
        if not self.problems or not (codes := self.codes[start:stop]).any():
            return Receipt(stop - start, 0, [], hint=self._doubt(start, stop, names) if self.doubts else None)
        rows = np.flatnonzero(codes)
        counts = np.bincount(codes[rows], minlength=len(self.problems) + 1)[1:].tolist()
        receipt = Receipt(stop - start - len(rows), len(rows), [])
        real = set(names()) if any(p.absent and n for p, n in zip(self.problems, counts, strict=True)) else ()
        sentences = {}
        for code, (problem, count) in enumerate(zip(self.problems, counts, strict=True), 1):
            if count:
                receipt.reasons[problem.reason] = receipt.reasons.get(problem.reason, 0) + count
                sentences[code] = problem.text + self._suggestion(problem, real)
        for row in rows[:MAX_ERRORS].tolist():
            problem = self.problems[codes[row] - 1]
            message = self.chunk.broken.get(start + row) or self._sentence(
                problem, sentences[codes[row]], start + row
            )
            receipt.errors.append(Rejection(row, problem.field, problem.reason, message))
        if receipt.rejected > receipt.accepted:
            commonest = counts.index(max(counts))
            cause = self._sentence(self.problems[commonest], sentences[commonest + 1], None)
            receipt.hint = f"Most events were rejected: {cause}"
        elif self.doubts:
            receipt.hint = self._doubt(start, stop, names)
        return receipt

    def _doubt(self, start: int, stop: int, names: Callable[[], Iterable[str]]) -> str | None:
        """A misspelt name need not cost a row, and would then go unnoticed."""
        for rows, absent in self.doubts:
            if stop > start and rows[start:stop].all() and (near := self._near(absent, set(names()))):
                return f"Events were kept without {listed(absent)}. Nearest fields: {listed(near)}"
        return None

    def _spare(self, real: Iterable[str]) -> tuple[str, ...]:
        return tuple(sorted(name[:100] for name in set(real) - self.fields.keys())[:500])

    def _near(self, absent: Iterable[str], real: Iterable[str]) -> list[str]:
        spare = self._spare(real)
        return list(
            dict.fromkeys(name for lost in sorted(set(absent) - set(real)) for name in _nearest(lost, spare))
        )

    def _suggestion(self, problem: Problem, real: Iterable[str]) -> str:
        if set(problem.absent) <= set(real):
            return ""
        if near := self._near(problem.absent, real):
            return f". Nearest fields: {listed(near)}"
        return f". Unused fields: {listed(spare)}" if (spare := self._spare(real)) else ""

    def _sentence(self, problem: Problem, text: str, row: int | None) -> str:
        if problem.field is None or len(problem.absent) > 1:
            return text
        column = self.chunk.columns.get(problem.field)
        if row is None or column is None or problem.reason in ("missing", "too_long"):
            return f"`{problem.field}` {text}"
        value = values.text(column[row : row + 1])[0].as_py()
        shown = (
            "an object or array"
            if value == values.NESTED
            else "nothing"
            if value is None
            else f"{value!r:.60}"
        )
        return f"`{problem.field}` ({shown}) {text}"
