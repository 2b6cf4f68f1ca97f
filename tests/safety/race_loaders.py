"""Runs loaders on several threads, with a core that was built for ThreadSanitizer.

python -m safety.race_loaders FOLDER_OF_THE_CORE RUNTIME_LIBRARY

It first makes sure that a race between two calls of the core is reported.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

REPORTED = 66  # The sanitizer's exit status.


def load_core(folder):
    """Ahead of feedline, which then finds these modules loaded."""
    for path in sorted(Path(folder).glob("_core_*.so")):
        name = f"feedline._native.{path.name.partition('.')[0]}"
        sys.modules[name] = importlib.util.module_from_spec(
            importlib.util.spec_from_file_location(name, path)
        )
        sys.modules[name].__spec__.loader.exec_module(sys.modules[name])
        # The installed feedline may have a higher level, which the sanitizer would not see.
        os.environ.setdefault("FEEDLINE_SIMD", name.rpartition("_")[2])


def at_once(*functions):
    with ThreadPoolExecutor(len(functions)) as pool:
        return [future.result() for future in [pool.submit(function) for function in functions]]


def race():
    from feedline._native import core

    batch, both = np.zeros((2, 256, 256, 3), np.float32), threading.Barrier(2)

    def mix():
        both.wait()
        for _ in range(200):
            core.mix(batch, np.array([1, 0]), 0.5)

    at_once(mix, mix)


def loaders():
    from safety.formats import FORMATS

    import feedline as fl
    from feedline.io import mapped

    def same_on_any_threads(data, steps, epochs=3, **options):
        def images(**more):
            pipeline = fl.Pipeline(fl.Decode(), *steps)
            loader = fl.Loader(data, pipeline, batch_size=8, shuffle=True, epochs=epochs, **more)
            return [np.array(batch["image"]) for batch in loader]

        options |= {"on_error": "skip", "seed": 1}
        first, second = at_once(*[lambda: images(threads=3, **options)] * 2)
        np.testing.assert_equal(first, second)
        assert len(first) == epochs * len(data) // 8

    mapped.LEAST_MAPPED_BYTES = 0
    warnings.simplefilter("ignore")
    train = [fl.RandomResizedCrop(16), fl.RandomHorizontalFlip(), fl.Normalize(0.5, 0.5)]
    with tempfile.TemporaryDirectory() as root:
        os.environ["FEEDLINE_CACHE_DIR"] = f"{root}/cache"
        names = ("folder", "tfrecord", "tar", "cifar", "store")
        data = {name: fl.open(FORMATS[name](Path(root, name))) for name in names}
        Path(root, "folder/images/a/0.jpg").write_bytes(b"no image")
        for name in names:  # Long passes take another way than short ones.
            same_on_any_threads(data[name], train, 24 if name in ("folder", "cifar") else 3)
        for cache in ("index", "after-1", "after-1:memory"):
            same_on_any_threads(data["tfrecord"], train, cache=cache)
        augment = [fl.RandAugment(), fl.ColorJitter(0.4, 0.4, 0.4, 0.1), fl.GaussianBlur(3)]
        same_on_any_threads(data["store"], [train[0], *augment, train[2], fl.MixUp(num_classes=2)])
        same_on_any_threads(data["tar"], [fl.Map(np.flipud), fl.Views(2, *train)])


def status_of(part, folder, runtime):
    settings = {"LD_PRELOAD": runtime, "TSAN_OPTIONS": "halt_on_error=1", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", __spec__.name, folder, runtime, part.__name__]
    errors = subprocess.DEVNULL if part is race else None
    return subprocess.run(command, env=os.environ | settings, stderr=errors).returncode


if __name__ == "__main__":
    folder, runtime, *part = sys.argv[1:]
    if part:
        load_core(folder)
        globals()[part[0]]()
    elif (status := status_of(race, folder, runtime)) != REPORTED:
        sys.exit(f"ThreadSanitizer missed a deliberate race: the status was {status}")
    else:
        sys.exit(status_of(loaders, folder, runtime))
