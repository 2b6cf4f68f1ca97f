"""How long the GIL is held, by any thread, for each image of a running loader.

It builds gil_clock.c, starts itself again with that loaded, and so needs Linux and a C compiler.
The photos are those that the native decoder takes, as Pillow's Python code is no native plan.
"""

import argparse
import ctypes
import sys
import time
from collections import deque
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from formats import DATA, tfrecord_shard
from preloading import preloaded
from workloads import feedline_pipeline

import feedline as fl
from feedline import _native

BATCH, TARGET_MICROSECONDS = 128, 2.5
# Chunks have their full length by then, and the batches that are timed make up at least one.
WARM_UP_BATCHES, BATCHES = 80, 64
EPOCH = 100_000


def cases(folder: Path) -> dict[str, tuple]:
    """The data, the workload and perhaps a cache."""
    photos = fl.open(DATA)
    photos = photos.select([_native.core.probe_jpeg(s["image"]) is not None for s in photos])
    tfrecord_shard(folder / "train", [sample | {"file_name": "photo.jpg"} for sample in photos])
    captions = [f"a photo of the class {label}" for label in photos.column("label")]
    table = {"image": [sample["image"] for sample in photos], "caption": captions}
    pq.write_table(pa.table(table), folder / "train.parquet", row_group_size=100)
    pixels = np.random.default_rng(0).integers(0, 256, (10_000, 32, 32, 3), np.uint8)
    return {
        "W1, folder": (photos, "W1"),
        "W1, TFRecords with boxes": (fl.open(folder / "train"), "W1"),
        "W1, TFRecords, boxes=False": (fl.open(folder / "train", boxes=False), "W1"),
        "W1, Parquet with captions": (fl.open(folder / "train.parquet", extra="caption"), "W1"),
        "W2": (photos, "W2"),
        "W3": (photos, "W3"),
        "W4": (fl.from_arrays(pixels, np.arange(len(pixels)) % 10), "W4"),
        'W1, `cache="index"`': (photos, "W1", "index"),
        'W1, `cache="after-1"`': (photos, "W1", "after-1"),
        "W1, stored at 256 px": (fl.prepare(photos, to=folder / "store", longest_side=256), "W1"),
    }


def microseconds(data: fl.Dataset, workload: str, clock, **options) -> tuple[float, float]:
    """With the GIL, and of CPU time in all, for each image."""
    count = BATCHES * (16 if workload == "W4" else 1)
    if options["cache"]:  # Copies of a sample would each be cached anew.
        options["order"] = np.arange(EPOCH) % len(data)
    else:
        data, options["shuffle"] = data.select(np.arange(EPOCH) % len(data)), True
    pipeline = feedline_pipeline(workload)
    with fl.Loader(data, pipeline, batch_size=BATCH, epochs=None, **options) as loader:
        batches = iter(loader)
        deque(islice(batches, WARM_UP_BATCHES), maxlen=0)
        before = np.array([clock.gil_seconds(), time.process_time()])
        for _ in range(count):
            next(batches)
        spent = np.array([clock.gil_seconds(), time.process_time()]) - before
    return tuple(spent / (count * BATCH) * 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--only", nargs="+", help="parts of the names of the cases to run")
    args = parser.parse_args()
    library_path = preloaded("gil_clock.c")
    clock = ctypes.PyDLL(library_path)
    clock.gil_seconds.restype = ctypes.c_double
    clock.start_gil_clock()

    print(f"| Batches of {BATCH} | µs an image with the GIL | CPU µs an image |\n|---|--:|--:|")
    over = []
    for name, (data, workload, *cache) in cases(Path(library_path).parent).items():
        if any(part in name for part in args.only or [""]):
            options = {"threads": args.threads, "cache": cache[0] if cache else None}
            held, total = microseconds(data, workload, clock, **options)
            print(f"| {name} | {held:.2f} | {total:,.1f} |", flush=True)
            over += [name] * bool(held > TARGET_MICROSECONDS)
    if over:
        sys.exit(f"above {TARGET_MICROSECONDS:g} µs: {'; '.join(over)}")


if __name__ == "__main__":
    main()
