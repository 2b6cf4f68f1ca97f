"""How much of its speed a loader keeps when each open() and stat() takes 3 ms, as on NFS.

It builds slow_open.c, starts itself again with that loaded, and so needs Linux and a C compiler.
One loader runs on while the delay is switched on and off, so both speeds see the same machine.
"""

import argparse
import ctypes
import os
import shutil
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from formats import DATA, tfrecord_shard
from preloading import preloaded
from workloads import feedline_pipeline

import feedline as fl

BATCH, EPOCH, TARGET = 256, 100_000, 0.8
ROUNDS, SETTLING_SECONDS, TIMED_SECONDS = 3, 1.5, 2.5


def cases(folder: Path) -> dict[str, tuple]:
    """The data, the pipeline and the loader's other options."""
    photos, train = fl.open(shutil.copytree(DATA, folder / "photos")), feedline_pipeline("W1")
    (folder / "records").mkdir()
    for shard in range(10):
        samples = [sample | {"file_name": "photo.jpg"} for sample in photos[shard::10]]
        tfrecord_shard(folder / "records" / f"train-{shard}", samples)
    return {
        "W1, folder": (photos, train, {}),
        "W1, TFRecords": (fl.open(folder / "records"), train, {}),
        "W1, batches of 32": (photos, train, {"batch_size": 32}),
        "W1 with a `Map`": (photos, fl.Pipeline(train, fl.Map(np.fliplr)), {}),
    }


def speed(batches: Iterator[dict], seconds: float) -> float:
    started, images = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - started) < seconds:
        images += len(next(batches)["index"])
    return images / elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--milliseconds", type=float, default=3)
    parser.add_argument("--only", nargs="+", help="parts of the names of the cases to run")
    args = parser.parse_args()
    library_path = preloaded("slow_open.c")
    library, folder = ctypes.CDLL(library_path), Path(library_path).with_name("data")

    print(f"| Workload | No delay | {args.milliseconds:g} ms | Share kept |\n|---|--:|--:|--:|")
    short = []
    for name, (data, pipeline, options) in cases(folder).items():
        if not any(part in name for part in args.only or [""]):
            continue
        data = data.select(np.arange(EPOCH) % len(data))
        usual = {"batch_size": BATCH, "shuffle": True, "epochs": None}
        speeds: dict[float, list[float]] = {0: [], args.milliseconds: []}
        with fl.Loader(data, pipeline, **usual | options) as loader:
            batches = iter(loader)
            for milliseconds in [*speeds] * ROUNDS:
                library.delay_files_below(os.fsencode(folder), int(milliseconds * 1000))
                speed(batches, SETTLING_SECONDS)  # What was read ahead is used up.
                speeds[milliseconds].append(speed(batches, TIMED_SECONDS))
        library.delay_files_below(b"", 0)
        quick, slow = speeds.values()
        share = statistics.median(np.divide(slow, quick))
        medians = " | ".join(f"{statistics.median(own):,.0f}" for own in (quick, slow))
        print(f"| {name} | {medians} | {share:.0%} |", flush=True)
        short += [name] * bool(share < TARGET)
    if short:
        sys.exit(f"below {TARGET:.0%}: {'; '.join(short)}")


if __name__ == "__main__":
    main()
