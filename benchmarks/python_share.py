"""CPU time of a batch of 128 that is spent outside the native core, on one thread.

Small images leave Python's code and data in the processor's cache from one batch to the next.
Photos push them out. Both figures include handing work between threads.
"""

import time
import types

import numpy as np
from workloads import SHARED

import feedline as fl
from feedline import _native
from feedline.sources.dataset import Dataset

BATCHES = 40


def microseconds(data: Dataset, size: int) -> float:
    core, native_seconds = _native.core, []

    def timed(function):
        def call(*arguments):
            started = time.thread_time()
            result = function(*arguments)
            native_seconds.append(time.thread_time() - started)
            return result

        return call

    loops = {name: timed(getattr(core, name)) for name in ("read_files", "probe", "execute")}
    _native.core = types.SimpleNamespace(**vars(core) | loops)
    repeated = data.select(np.arange(128 * (BATCHES + 8)) % len(data))
    with fl.Loader(
        repeated,
        fl.recipes.imagenet(size=size),
        batch_size=128,
        shuffle=True,
        threads=1,
        prefetch=0,
    ) as loader:
        batches, spent = iter(loader), []
        for _ in range(BATCHES):
            native_seconds.clear()
            started = time.process_time()
            next(batches)
            spent.append(time.process_time() - started - sum(native_seconds))
    _native.core = core
    return float(np.median(spent)) * 1e6


def main() -> None:
    photos = fl.open(SHARED / "data/imagenet500")
    photos = photos.select(
        [_native.core.probe_jpeg(sample["image"]) is not None for sample in photos]
    )
    smallest = int(np.argmin([len(sample["image"]) for sample in photos]))
    print(f"small images: {microseconds(photos.select([smallest]), 8):.0f} µs a batch")
    print(f"photos: {microseconds(photos, 224):.0f} µs a batch")


if __name__ == "__main__":
    main()
