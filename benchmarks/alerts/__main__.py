"""Alert quality: `python -m benchmarks.alerts gauntlet|drills|office|real`."""

import argparse
import sys
from pathlib import Path
from statistics import median

import pandas as pd

from benchmarks.alerts import drills, gauntlet, office, real
from benchmarks.alerts.worlds import WORLDS


def run_gauntlet(args: argparse.Namespace) -> int:
    worlds = [w for w in WORLDS if w.name in (args.only or [w.name]) and (args.agent_log or not w.real)]
    scores = gauntlet.run(worlds, args.seeds, args.agent_log, args.peers)
    print("| Detector | Missed | False pages | Errors | Median delay |\n|---|---|---|---|---|")
    for name, s in scores.items():
        cells = name, f"{len(s.missed)} of {s.faults}", len(s.false), s.errors, f"{median(s.delays):.1f} min"
        print("|", " | ".join(map(str, cells)), "|")
    ours = scores["ridgewatch"]
    print(f"\nUnsteady: {len(ours.unsteady)}. Right first cause: {sum(ours.causes)} of {len(ours.causes)}.")
    print("Missed:", *ours.missed, "\nFalse:", *ours.false, "\nShort of target:", *gauntlet.shortfalls(ours))
    return bool(gauntlet.shortfalls(ours))


def run_drills(args: argparse.Namespace) -> int:
    trials = [(name, seed) for name in args.only or drills.DRILLS for seed in args.seeds]
    failed = [f"{name} (seed {seed})" for name, seed in trials if not drills.DRILLS[name](drills.Bench(seed))]
    print(f"Drills held: {len(trials) - len(failed)} of {len(trials)}", *failed)
    return bool(failed)


def run_office(args: argparse.Namespace) -> int:
    print("| World | Pages a week | +30% caught | +100% caught |\n|---|---|---|---|")
    for world in office.OFFICES:
        weekly, mild, severe = pd.DataFrame(office.trial(world, seed) for seed in args.seeds).mean()
        print(f"| {world.name} | {weekly:.2f} | {mild:.0%} | {severe:.0%} |")
    return 0


def run_real(args: argparse.Namespace) -> int:
    if args.aider_log:
        real.report_aider(pd.read_csv(args.aider_log), args.seeds)
    if args.agent_log:
        shares = [real.coverage(pd.read_csv(args.agent_log), seed) for seed in args.seeds]
        print("90% intervals cover", ", ".join(f"{share:.1%}" for share in shares))
    return 0


def main() -> int:
    parts = {"gauntlet": run_gauntlet, "drills": run_drills, "office": run_office, "real": run_real}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--only", nargs="+", help="names of worlds or drills")
    parser.add_argument("--peers", action="store_true", help="score the peers on the gauntlet's logs")
    parser.add_argument("--agent-log", type=Path, help="agent-requests.csv.gz; adds the world drawn from it")
    parser.add_argument("--aider-log", type=Path, help="aider-requests.csv")
    args = parser.parse_args()
    if args.part == "real" and not (args.aider_log or args.agent_log):
        parser.error("real needs --aider-log or --agent-log")
    return parts[args.part](args)


if __name__ == "__main__":
    sys.exit(main())
