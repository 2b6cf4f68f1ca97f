"""Resumes in the middle of 1.28 million samples, in a fresh process, for each kind of order.

The time runs from building the loader to its first batch, and includes the data's fingerprint.
Opening the data is shown beside it.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from scale import BUILDERS, IMAGENET

import feedline as fl

MOST_SECONDS = 1
ORDERS = {
    "shuffle": {"shuffle": True},
    "blocks": {"shuffle": "blocks"},
    "repeats": {"shuffle": True, "repeats": 3},
    "balanced": {"weights": "balanced"},
}


def loader_for(data: fl.Dataset, order: str, batch_size: int = 256) -> fl.Loader:
    pipeline = fl.recipes.imagenet(train=True)
    return fl.Loader(data, pipeline, batch_size=batch_size, **ORDERS[order])


def probe(root: str, order: str) -> dict:
    state, started = json.load(sys.stdin), time.perf_counter()
    data = fl.open(root)
    opened = time.perf_counter()
    loader = loader_for(data, order)
    loader.load_state_dict(state)
    loaded = time.perf_counter()
    batch = next(iter(loader))
    return {
        "open": opened - started,
        "load": loaded - opened,
        "resume": time.perf_counter() - opened,
        "index": batch["index"].tolist(),
    }


def measure(root: Path, order: str) -> dict:
    data = fl.open(root)
    # Setting the position spares half an epoch of decoding.
    state = loader_for(data, order).state_dict() | {"epoch": 45, "position": len(data) // 2}
    command = [sys.executable, __file__, "--probe", root, order]
    result = json.loads(subprocess.check_output(command, input=json.dumps(state).encode()))
    earlier = loader_for(data, order, batch_size=300)
    earlier.load_state_dict(state | {"position": state["position"] - 44})
    if result["index"] != earlier.peek()["index"][44:].tolist():
        sys.exit(f"{root} did not resume at its position")
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layouts", nargs="+", choices=BUILDERS, default=["folder", "tfrecord"])
    parser.add_argument("--samples", type=int, default=IMAGENET)
    parser.add_argument("--keep", type=Path, help="build the files here, or reuse them; leave them")
    parser.add_argument("--probe", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.probe:
        return print(json.dumps(probe(*args.probe)))

    missed = []
    print("| Layout | Order | Open, s | State loaded, s | First batch, s |\n|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        os.environ["FEEDLINE_CACHE_DIR"] = f"{folder}/cache"
        for layout in args.layouts:
            if not (root := folder / f"{layout}-{args.samples}").exists():
                BUILDERS[layout](root, args.samples)
            for order in ORDERS:
                row = measure(root, order)
                times = " | ".join(f"{row[key]:.2f}" for key in ("open", "load", "resume"))
                print(f"| {layout} | {order} | {times} |", flush=True)
                missed += [f"{layout} with {order}"] * (row["resume"] >= MOST_SECONDS)
    if missed:
        sys.exit(f"over {MOST_SECONDS} s: {', '.join(missed)}")


if __name__ == "__main__":
    main()
