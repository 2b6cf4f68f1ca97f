"""The first batch and a resume of one rank of 64, on 2 billion synthetic samples.

The samples are made from their indices, so this measures the loader and its orders, and no index
of a format. Each measurement is a fresh process, and its memory is that process's peak. Buckets
need time for each sample, so they run on fewer, and the table gives their cost for a billion.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import feedline as fl

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from synthetic import synthetic

MOST_SECONDS, MOST_MEGABYTES = 3, 500
ORDERS = ("shuffle=True", "interleaved blocks", "mixture")


def loader_for(order: str, samples: int) -> fl.Loader:
    data, options = synthetic(samples), {"shuffle": True}
    if order == "interleaved blocks":
        options["shuffle"] = fl.BlockShuffle(window=1024, interleave=True)
    elif order == "mixture":
        data = fl.mix([data[: samples // 10], data[samples // 10 :]], [0.3, 0.7])
    elif order == "buckets":
        options["buckets"] = fl.AspectBuckets(32, step=2)  # As many as at 1024 with step 64.
    pipeline = fl.RandomResizedCrop(32)
    return fl.Loader(data, pipeline, batch_size=256, shard=(17, 64), threads=2, **options)


def probe(order: str, samples: int, resume: bool) -> dict[str, float]:
    started = time.perf_counter()
    loader = loader_for(order, samples)
    if resume:
        position = int(0.9 * samples) // (256 * 64) * (256 * 64)
        loader.load_state_dict(loader.state_dict() | {"epoch": 3, "position": position})
    batches = iter(loader)
    next(batches)
    seconds = time.perf_counter() - started
    for _ in range(100):
        next(batches, None)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {"seconds": seconds, "MB": peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)}


def measure(order: str, samples: int, resume: bool, cache: str) -> dict[str, float]:
    command = [sys.executable, __file__, "--probe", json.dumps([order, samples, resume])]
    environment = os.environ | {"FEEDLINE_CACHE_DIR": cache}
    return json.loads(subprocess.check_output(command, env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=2_000_000_000)
    parser.add_argument("--bucketed-samples", type=int, default=50_000_000)
    parser.add_argument("--probe", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.probe:
        return print(json.dumps(probe(*json.loads(args.probe))))

    missed = []
    print("| Order | Samples | First batch, s | Resume at 90%, s | Peak memory, MB |")
    print("|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as cache:
        table = measure("buckets", args.bucketed_samples, False, cache)  # It makes the table.
        for order in *ORDERS, "buckets":
            samples = args.bucketed_samples if order == "buckets" else args.samples
            first, resume = (measure(order, samples, resume, cache) for resume in (False, True))
            seconds, peak = (first["seconds"], resume["seconds"]), max(first["MB"], resume["MB"])
            print(f"| {order} | {samples:,} | {seconds[0]:.2f} | {seconds[1]:.2f} | {peak:.0f} |")
            if order in ORDERS and (max(seconds) > MOST_SECONDS or peak > MOST_MEGABYTES):
                missed.append(order)
    billions = args.bucketed_samples / 1e9
    print(
        "\nBuckets, extrapolated to a billion samples: "
        f"{(table['seconds'] - seconds[0]) / billions:.0f} s to make the table from known sizes, "
        f"and {(seconds[1] - seconds[0]) / 0.9 / billions:.0f} s to resume after that many."
    )
    if missed:
        sys.exit(f"missed {MOST_SECONDS} s or {MOST_MEGABYTES} MB: {', '.join(missed)}")


if __name__ == "__main__":
    main()
