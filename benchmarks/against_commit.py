"""Runs the rows of docs/reference/performance.md with this feedline and with another, in turns.

Name the Python of an environment that has the other one installed. Run it on an idle machine.
"""

import argparse
import contextlib
import statistics
import sys
from pathlib import Path

import numpy as np
import platformdirs
from cases import CASES
from kinds import folder_of
from turns import Contestant, take_turns
from workloads import SHARED

ROUNDS, LEAST_RATIO = 3, 0.95


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=Path)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--data", type=Path, default=SHARED / "data/imagenet500")
    parser.add_argument("--seconds", type=float, default=6, help="of turns for each loader")
    args = parser.parse_args()
    cache = platformdirs.user_cache_path("feedline-peers") / "packed"
    script, slower = Path(__file__).with_name("workloads.py"), []

    print(
        "| Workload | This | The other | Ratio | MB | The other's MB |\n|---|--:|--:|--:|--:|--:|"
    )
    for case in map(CASES.get, args.cases):
        data = folder_of(case.kind, args.data, cache) if case.kind else args.data
        for name, variant in case.ours.items():
            with contextlib.ExitStack() as cleanup:
                work = [script, name, case.workload, data, "--threads=2", f"--batch={case.batch}"]
                pair = [
                    Contestant([python, *work, f"--cache={cache / own}"], cleanup)
                    for python, own in ((sys.executable, "this"), (args.python, "other"))
                ]
                take_turns(pair, args.seconds * case.patience)
                facts = [contestant.finish(ROUNDS) for contestant in pair]
            ratios = np.divide(*(own["images_per_s"] for own in facts))
            speeds = " | ".join(f"{statistics.median(own['images_per_s']):,.0f}" for own in facts)
            ratio = f"{np.median(ratios):.2f} ({ratios.min():.2f} to {ratios.max():.2f})"
            memory = " | ".join(f"{own['mb']:.0f}" for own in facts)
            print(f"| {case.title}{variant} | {speeds} | {ratio} | {memory} |", flush=True)
            slower += [case.title + variant] * bool(np.median(ratios) < LEAST_RATIO)
    if slower:
        sys.exit(f"below {LEAST_RATIO}: {'; '.join(slower)}")


if __name__ == "__main__":
    main()
