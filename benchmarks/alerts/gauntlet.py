"""Scores ridgewatch, and its peers, on logs with known faults."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import median

from benchmarks.alerts.product import pages
from benchmarks.alerts.scoring import Page, Score
from benchmarks.alerts.worlds import World, build


def run(
    worlds: Iterable[World], seeds: Iterable[int], agent_log: Path | None = None, peers: bool = False
) -> dict[str, Score]:
    """By detector. A tuned peer gets its best single setting, chosen after seeing the answers."""
    scores = defaultdict(lambda: defaultdict(Score))
    for world in worlds:
        for seed in seeds:
            log, episodes = build(world, seed, agent_log)
            ours = [
                Page(
                    i["segment"]["model"],
                    i["target"],
                    i["fired_at"],
                    i["resolved_at"],
                    i["causes"][0]["term"] if i["causes"] else None,
                )
                for i in pages(log)
            ]
            scores["ridgewatch"][0].add(world, ours, episodes)
            if peers:
                from benchmarks.alerts.peers import run_peers

                for name, setting, theirs in run_peers(log, world):
                    scores[name][setting].add(world, theirs, episodes)
    return {name: min(settings.values(), key=lambda score: score.errors) for name, settings in scores.items()}


def shortfalls(score: Score) -> list[str]:
    targets = {
        "errors above 4%": score.errors > 0.04 * score.faults,
        "false pages above 1.5%": len(score.false) > 0.015 * score.faults,
        "median delay above 5 minutes": median(score.delays) > 5,
        "unsteady incidents above 5%": len(score.unsteady) > 0.05 * score.faults,
        "right first cause below 90%": sum(score.causes) < 0.9 * len(score.causes),
    }
    return [target for target, missed in targets.items() if missed]
