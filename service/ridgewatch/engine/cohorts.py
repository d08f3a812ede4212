"""Scores and weighs the blocks of many segments together.

A segment's minute has too few rows to repay numpy's cost for each call. So the work on a segment is a
generator, which stops at each block that it needs weighed while the other segments catch up.
"""

from collections import defaultdict
from collections.abc import Generator, Iterable
from itertools import islice
from typing import TypeVar

from ridgewatch.engine.judging import evidence, scoring
from ridgewatch.engine.judging.evidence import Evidence
from ridgewatch.engine.judging.scoring import Block, Scored

SEGMENTS = 64  # at a time, so that their arrays stay in the processor's cache
# With so many rows, or buckets times channels, a block gains nothing from company, and takes much memory.
LARGE_ROWS, LARGE_CELLS = 1_000, 1_000

T = TypeVar("T")
Weighed = tuple[Scored, Evidence | None]
Task = Generator[Block, Weighed, T]


def alone(task: Task[T]) -> T:
    try:
        block = next(task)
        while True:
            block = task.send(_weigh([block])[0])
    except StopIteration as end:
        result: T = end.value
        return result


def together(tasks: Iterable[Task[None]]) -> None:
    """An error in weighing a block is raised in its own task, and in no other."""
    waiting = iter(tasks)
    while answers := dict[Task[None], Weighed | Exception | None].fromkeys(islice(waiting, SEGMENTS)):
        while answers:
            cohorts = defaultdict[object, dict[Task[None], Block]](dict)
            for task, answer in answers.items():
                block = _resume(task, answer)
                while block and _is_large(block):
                    block = _resume(task, _try([block])[0])
                if block:
                    cohorts[block.yardstick.shape][task] = block
            answers = {}
            for cohort in cohorts.values():
                answers.update(zip(cohort, _try(list(cohort.values())), strict=True))


def _is_large(block: Block) -> bool:
    return len(block.rows) >= LARGE_ROWS or len(block.at) * block.yardstick.channels >= LARGE_CELLS


def _resume(task: Task[None], answer: Weighed | Exception | None) -> Block | None:
    try:
        if answer is None:
            return next(task)
        return task.throw(answer) if isinstance(answer, Exception) else task.send(answer)
    except StopIteration:
        return None


def _try(blocks: list[Block]) -> list[Weighed | Exception]:
    try:
        return [*_weigh(blocks)]
    except Exception as error:
        return [error] if len(blocks) == 1 else [_try([block])[0] for block in blocks]


def _weigh(blocks: list[Block]) -> list[Weighed]:
    """The blocks' yardsticks have one shape. No state changes."""
    scored = scoring.score(blocks)
    cases = [
        evidence.Case(block.yardstick.gauge, each.buckets, len(block.earlier))
        for block, each in zip(blocks, scored, strict=True)
        if block.yardstick.gauge
    ]
    return list(zip(scored, evidence.weigh(cases) if cases else [None] * len(blocks), strict=True))
