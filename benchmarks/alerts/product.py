"""Runs ridgewatch on a log, through its command line alone."""

import json
import subprocess
import sys
import tempfile
from datetime import datetime
from pathlib import Path

import pandas as pd

from benchmarks.alerts.worlds import START

# Only names the columns: every threshold stays at its default.
CONFIG = """
monitors:
  llm:
    by: [model]
    features: [input_tokens, cached_tokens, output_tokens]
    slices: [region]
    tenant: tenant
    targets:
      latency: {field: latency_s, unit: s}
      cost: {field: cost_usd, unit: usd}
"""


def replay(log: pd.DataFrame, config: str = CONFIG) -> list[dict]:
    """The incidents, with every `*_at` turned into seconds since START."""
    with tempfile.TemporaryDirectory() as folder:
        data, settings = Path(folder, "requests.parquet"), Path(folder, "ridgewatch.yaml")
        log.to_parquet(data, index=False)
        settings.write_text(config)
        argv = [sys.executable, "-m", "ridgewatch", "replay", data, "--config", settings, "--json"]
        incidents = json.loads(subprocess.run(argv, check=True, stdout=subprocess.PIPE).stdout)["incidents"]
    for incident in incidents:
        for key, stamp in incident.items():
            if key.endswith("_at") and stamp:
                incident[key] = datetime.fromisoformat(stamp).timestamp() - START
    return incidents


def pages(log: pd.DataFrame, config: str = CONFIG) -> list[dict]:
    return [incident for incident in replay(log, config) if incident["kind"] == "drift"]
