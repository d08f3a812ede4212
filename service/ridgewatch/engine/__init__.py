"""Batches in; fits, verdicts and incidents out. No I/O and no clock.

The way of a row: `monitor` queues it and finds its `segment`, and `clock` puts it in a minute's bucket.
The bucket goes through `judging`, `alerting` and `explaining`, and later to `learning`.
"""

from ridgewatch.engine.keeping.storage import ARCHIVE
from ridgewatch.engine.monitor import Engine
from ridgewatch.engine.operating.acceptance import CommandError
from ridgewatch.engine.operating.commands import describe, predict

__all__ = ["ARCHIVE", "CommandError", "Engine", "describe", "predict"]
