"""`ridgewatch replay` against river in a plain loop on the same file, and its memory at ten times the rows.

python -m benchmarks.replay [files] [growth] [help]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

ROWS, CHUNK, RATE, MODELS = 3_000_000, 500_000, 20, 10
PEER_ROWS = 300_000  # the first of the same file; its rate does not depend on how many
COMMAND = Path(sys.executable).with_name("ridgewatch")
# A small process in between, because a child's peak memory starts at its parent's size.
MEASURE = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print([time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss], file=sys.stderr)
"""


def chunks(rows, models, features, rate):
    rng, start = np.random.default_rng(0), time.time() - rows / rate - 60
    for first in range(0, rows, CHUNK):
        n = min(CHUNK, rows - first)
        X = rng.lognormal(6, 0.7, (features, n)).round()
        work = np.linspace(1, 5, features) @ X / features
        yield pa.table(
            {
                "timestamp": (start + (first + np.arange(n)) / rate).round(3),
                "model": np.char.add("model-", rng.integers(models, size=n).astype(str)),
                **{f"x{j}": x for j, x in enumerate(X)},
                "latency_s": ((0.4 + 2e-3 * work) * rng.lognormal(0, 0.3, n)).round(3),
                "cost_usd": (3e-6 * work).round(9),
            }
        )


def write(folder, suffix, rows=ROWS, models=MODELS, features=3, rate=RATE):
    """The log and its configuration."""
    path, config = folder / f"requests.{suffix}", folder / "ridgewatch.yaml"
    writer = pa.parquet.ParquetWriter if suffix == "parquet" else pa.csv.CSVWriter
    with writer(path, next(chunks(1, models, features, rate)).schema) as out:
        for chunk in chunks(rows, models, features, rate):
            out.write_table(chunk)
    targets = {"latency": {"field": "latency_s", "unit": "s"}, "cost": {"field": "cost_usd", "unit": "usd"}}
    monitor = {"by": ["model"], "features": [f"x{j}" for j in range(features)], "targets": targets}
    config.write_text(json.dumps({"monitors": {"llm": monitor}}))
    return path, config


def run(*arguments):
    """Seconds from start to exit, peak megabytes, and the output."""
    done = subprocess.run(
        [sys.executable, "-S", "-c", MEASURE, COMMAND, *arguments], capture_output=True, check=True
    )
    seconds, peak = json.loads(done.stderr.splitlines()[-1])
    return seconds, peak / 1024, done.stdout


def replay(path, config, rows):
    seconds, peak, output = run("replay", path, "--config", config, "--json")
    assert json.loads(output)["events"] == rows
    return seconds, peak


def river_rate(path):
    from river.drift import ADWIN
    from river.linear_model import BayesianLinearRegression

    watchers = defaultdict(lambda: (BayesianLinearRegression(), ADWIN()))
    log = pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path, nrows=PEER_ROWS)
    began = time.perf_counter()
    for row in log[:PEER_ROWS].itertuples():
        x = {"one": 1.0, "x0": row.x0, "x1": row.x1, "x2": row.x2}
        for target, y in ("latency", row.latency_s), ("cost", row.cost_usd):
            model, detector = watchers[row.model, target]
            detector.update(y - model.predict_one(x))
            model.learn_one(x, y)
    return PEER_ROWS / (time.perf_counter() - began)


def files(folder):
    for suffix, name in ("csv", "CSV"), ("parquet", "Parquet"):
        path, config = write(folder, suffix)
        seconds, peak = min(replay(path, config, ROWS) for _ in range(2))
        ours, peer = ROWS / seconds, river_rate(path)
        yield (
            f"`replay`, {name}, 3 million rows",
            f"{ours:,.0f}/s",
            f"{peer:,.0f}/s",
            f"{ours / peer:.1f}×",
            "10×",
        )
    large = replay(*write(folder, "parquet", 10 * ROWS), 10 * ROWS)
    yield (
        "`replay`, 30 million rows: time, peak memory",
        _size(*large),
        f"3 million: {_size(seconds, peak)}",
        "",
        "flat memory",
    )


def growth(folder):
    """Each segment gets the same traffic, so ten times the segments is ten times the rows."""

    def measure(models, features):
        rows = 20_000 * models
        return _size(*replay(*write(folder, "parquet", rows, models, features, rate=models), rows))

    usual = measure(30, 3)
    yield "`replay`, 300 segments of 20,000 rows", measure(300, 3), f"30 segments: {usual}", "", "linear"
    yield "`replay`, 30 features", measure(30, 30), f"3 features: {usual}", "", "at most quadratic"


def usage(_):
    yield "`ridgewatch --help`", f"{np.median([run('--help')[0] for _ in range(7)]):.2f} s", "", "", "0.3 s"


def _size(seconds, peak):
    return f"{seconds:.1f} s, {peak:.0f} MB"


def main():
    parts = {"files": files, "growth": growth, "help": usage}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    for part in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder:
            for row in parts[part](Path(folder)):
                print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
