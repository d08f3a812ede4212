"""Batches in; fits, verdicts and incidents out. No I/O and no clock.

The way of a row: `monitor` queues it and finds its segment; `clock` puts it in a minute's bucket;
`watching` scores the bucket (`scoring`), weighs the `evidence` and runs the `alarms`; later, `learning`
releases it to the segment's `knowledge`.
"""

from ridgewatch.engine.acceptance import CommandError
from ridgewatch.engine.commands import describe, predict
from ridgewatch.engine.monitor import Engine
from ridgewatch.engine.storage import ARCHIVE

__all__ = ["ARCHIVE", "CommandError", "Engine", "describe", "predict"]
