"""Streams a million samples and abandons 1,000 passes. Memory, threads and handles must stay flat.

The files are small JPEGs, with some PNGs for Pillow and a bad one to skip. Passes are abandoned
in every way that programs do it. It reads /proc, so it needs Linux.
"""

import argparse
import contextlib
import gc
import itertools
import os
import sys
import tempfile
import time
import warnings
from pathlib import Path

from scale import anonymous_bytes

import feedline as fl

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from pictures import encoded, photo
from record_files import write

FILES, BATCH_SIZE, ROUNDS = 2000, 64, 10
#: From the end of the first round, which fills the pools, to the end of the last.
MOST_GROWTH_MB = 10
PIPELINE = fl.Pipeline(
    fl.Decode(),
    fl.RandomResizedCrop(32),
    fl.RandomHorizontalFlip(),
    fl.Normalize(fl.IMAGENET_MEAN, fl.IMAGENET_STD),
)


def build(root: Path) -> None:
    for number in range(FILES):
        pixels = photo(32 + number % 23, 32 + number % 31, seed=number)
        kind = "JPEG" if number % 100 else "PNG"
        write(root / f"class{number % 10}/{number}.{kind}", encoded(pixels, kind))
    write(root / "class0/cut.JPEG", encoded(pixels)[:700])


def by_break(loader: fl.Loader) -> None:
    for _ in loader:
        break


def by_interrupt(loader: fl.Loader) -> None:
    with contextlib.suppress(KeyboardInterrupt):
        for _ in loader:
            raise KeyboardInterrupt


def by_dropping_the_loader(loader: fl.Loader) -> None:
    next(iter(loader.replace(batch_size=BATCH_SIZE // 2)))


def by_closing(loader: fl.Loader) -> None:
    with loader.replace() as copy:
        batches = iter(copy)
        next(batches)


WAYS = (by_break, by_interrupt, by_dropping_the_loader, by_closing)


def usage() -> tuple[float, int, int]:
    gc.collect()
    time.sleep(0.1)  # The system lists a joined thread for a moment longer.
    threads, handles = (len(os.listdir(f"/proc/self/{kind}")) for kind in ("task", "fd"))
    return anonymous_bytes() / 1e6, threads, handles


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1_000_000)
    parser.add_argument("--passes", type=int, default=1000)
    args = parser.parse_args()
    warnings.simplefilter("ignore", fl.DataWarning)

    rows, samples, abandoned = [], 0, 0
    print("| Samples | Abandoned passes | Private memory, MB | Threads | Handles |")
    print("|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FEEDLINE_CACHE_DIR"] = f"{scratch}/cache"
        build(root := Path(scratch, "data"))
        loader = fl.Loader(
            fl.open(root), PIPELINE, batch_size=BATCH_SIZE, shuffle=True, on_error="skip"
        )
        ways = itertools.cycle(WAYS)
        for done in range(1, ROUNDS + 1):
            while samples < args.samples * done / ROUNDS:
                samples += sum(len(batch["index"]) for batch in loader)
            while abandoned < args.passes * done / ROUNDS:
                next(ways)(loader)
                abandoned += 1
            rows.append(usage())
            print("| {:,} | {:,} | {:.1f} | {} | {} |".format(samples, abandoned, *rows[-1]))

    memory, threads, handles = (last - first for first, last in zip(rows[0], rows[-1], strict=True))
    if memory > MOST_GROWTH_MB or threads > 0 or handles > 0:
        sys.exit(f"grew by {memory:.1f} MB, {threads} threads and {handles} handles")


if __name__ == "__main__":
    main()
