"""What the ingest tests share."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import yaml

from ridgewatch.config import Config, Monitor
from ridgewatch.ingest.events import Reader
from ridgewatch.ingest.logs.feeds import open_feeds

NOW = 1_780_000_000.0  # 2026-05-28T20:26:40Z
DOCS = Path(__file__).resolve().parents[2] / "docs"
LATENCY = {"latency": {"field": "latency_s", "unit": "s"}}
GOOD = {"model": "a", "input_tokens": 10, "output_tokens": 5, "latency_s": 0.5}


def monitor(**keys):
    return Monitor.model_validate({"targets": LATENCY} | keys)


def ndjson(events):
    return "\n".join(map(json.dumps, events)).encode()


def post(body, definition=None):
    """The good rows of a body, as dicts, and its receipt."""
    reader = Reader(definition or Config().monitors["llm"])
    batch, [receipt] = reader.check([reader.decode(body if isinstance(body, bytes) else ndjson(body))], NOW)
    batch.validate(full=True)
    return batch.to_pylist(), receipt


def read(path, definition=None, name="llm", in_order=False):
    """The same for a file."""
    config = Config(monitors={name: definition}) if definition else Config()
    with open_feeds([path], config, name, in_order, print) as [feed]:
        return pa.concat_tables(feed.batches()).to_pylist(), feed.receipts[str(path)]


def traffic(count, start=1_750_000_000, step=30, seed=0):
    """Calls that take 0.4 s and 20 ms an output token, and cost $3 and $15 a million tokens."""
    rng = np.random.default_rng(seed)
    events = []
    for index in range(count):
        given, made = int(rng.integers(100, 9_000)), int(rng.integers(10, 1_500))
        event = {"timestamp": start + step * index, "model": "ab"[index % 2], "input_tokens": given}
        latency = round((0.4 + 0.02 * made) * rng.lognormal(0, 0.05), 3)
        events.append(
            event | {"output_tokens": made, "latency_s": latency, "cost_usd": (3 * given + 15 * made) / 1e6}
        )
    return events


def cli(*arguments, cwd, stdin=None):
    command = [sys.executable, "-m", "ridgewatch", *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, input=stdin, capture_output=True, text=True, timeout=120)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def recipe(heading, page="sending-data.md"):
    """The first block of code under a heading of the manual; parsed, if it is YAML."""
    language, code = re.search(
        rf"# {heading}\n.*?```(\w+)\n(.*?)```", (DOCS / page).read_text(), re.S
    ).groups()
    return yaml.safe_load(code) if language == "yaml" else code
