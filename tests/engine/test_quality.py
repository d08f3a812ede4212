"""A quick part of benchmarks/alerts, through the command line."""

import json
import subprocess
import sys

import pytest

from benchmarks.alerts import drills, gauntlet, real
from benchmarks.alerts.worlds import WORLDS


def test_the_gauntlet_s_small_worlds():
    worlds = [world for world in WORLDS if world.name in ("quiet", "curved")]
    assert not gauntlet.shortfalls(gauntlet.run(worlds, [1])["ridgewatch"])


@pytest.mark.parametrize("name", [name for name in drills.DRILLS if name != "fleet"])
def test_drill(name):
    assert drills.DRILLS[name](drills.Bench(1)), drills.DRILLS[name].__doc__


def test_list_prices_are_recovered_from_a_real_log(shared, tmp_path):
    (config := tmp_path / "aider.yaml").write_text(real.AIDER)
    argv = ["-m", "ridgewatch", "replay", shared / "data/aider-requests.csv", "--config", config, "--json"]
    result = json.loads(subprocess.run([sys.executable, *argv], check=True, capture_output=True).stdout)
    prices = {
        fit["segment"]["model"]: fit["coefficients"] for fit in result["fits"] if fit["target"] == "cost"
    }
    for model in "claude-3-5-sonnet-20241022", "anthropic/claude-3-7-sonnet-20250219":
        assert prices[model]["prompt_tokens"] == pytest.approx(3e-6, rel=0.01)
        assert prices[model]["completion_tokens"] == pytest.approx(15e-6, rel=0.01)
    assert sum(incident["kind"] == "drift" for incident in result["incidents"]) < 20
