"""How speed goes with threads, with batch size, and with a cache for tiny PNGs.

The loaders of each comparison take short turns in this process. Each turn begins by using up what
was made ahead. The ceiling for two threads is two processes with one each, as cores share caches
and memory.
"""

import argparse
import contextlib
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import feedline as fl

DATA = Path(__file__).resolve().parents[2] / "shared/data"
SETTLING_SECONDS, TURN_SECONDS = 0.25, 1.0
EPOCH = 2048  # Short enough for a cache to fill in the first turn, which does not count.

Turn = Callable[[], float]


def turns_of(path: str | Path, pipeline: fl.Pipeline, split: str | None = None, **options) -> Turn:
    """A function that runs one loader for a turn, and gives its images a second."""
    data = fl.open(DATA / path, split=split)
    data = data.select(np.arange(EPOCH) % len(data))
    usual = {"batch_size": 64, "threads": 2, "shuffle": True, "epochs": None, "last": "drop"}
    batches = iter(fl.Loader(data, pipeline, **usual | options))

    def turn() -> float:
        speed(batches, SETTLING_SECONDS)
        found = speed(batches, TURN_SECONDS)
        time.sleep(SETTLING_SECONDS)  # What it makes ahead must not fall into the next one's turn.
        return found

    turn()
    return turn


def speed(batches: Iterator, seconds: float) -> float:
    started, images = time.perf_counter(), 0
    while (spent := time.perf_counter() - started) < seconds:
        images += len(next(batches)["index"])
    return images / spent


def w1(**options) -> Turn:
    return turns_of("imagenet500", fl.recipes.imagenet(), **options)


def serve(pipe) -> None:
    turn = w1(threads=1)
    with contextlib.suppress(EOFError):
        while pipe.recv():
            pipe.send(turn())


def two_processes() -> Turn:
    context, pipes = multiprocessing.get_context("spawn"), []
    for _ in range(2):
        ours, theirs = context.Pipe()
        context.Process(target=serve, args=(theirs,), daemon=True).start()
        pipes.append(ours)

    def turn() -> float:
        for pipe in pipes:
            pipe.send(True)
        return sum(pipe.recv() for pipe in pipes)

    turn()
    return turn


def compare(title: str, turns: dict[str, Turn], rounds: int) -> None:
    """Ratios are to the first, within each round."""
    speeds = np.array([[turn() for turn in turns.values()] for _ in range(rounds)])
    print(f"\n| {title} | Images a second | Ratio, median | Range |\n|---|--:|--:|--:|")
    for name, own in zip(turns, speeds.T, strict=True):
        ratios = own / speeds[:, 0]
        print(
            f"| {name} | {statistics.median(own):,.0f} | {statistics.median(ratios):.2f} "
            f"| {ratios.min():.2f} to {ratios.max():.2f} |",
            flush=True,
        )


def threads(rounds: int) -> None:
    turns = {"1 thread": w1(threads=1), "2 threads": w1(), "2 processes of 1": two_processes()}
    compare("W1", turns, 2 * rounds)


def sizes(rounds: int) -> None:
    compare("W1", {f"batches of {size}": w1(batch_size=size) for size in (128, 8, 1)}, rounds)


def pngs(rounds: int) -> None:
    cifar = ("tfds/cifar10_tfrecord", fl.recipes.cifar10(), "train")
    turns = {
        "1 thread": turns_of(*cifar, threads=1),
        "2 threads": turns_of(*cifar),
        '2 threads, cache="memory"': turns_of(*cifar, cache="memory"),
    }
    compare("TFDS's CIFAR-10", turns, rounds)


def cores(folder: Path, rounds: int) -> None:
    """It needs nothing from ../shared."""
    available = len(os.sched_getaffinity(0))
    turns = {
        f"{count} thread{'s' * (count > 1)}": turns_of(folder, fl.recipes.imagenet(), threads=count)
        for count in (1, 2, 4, 8, 16)
        if count <= available
    }
    compare(f"W1 on {available} cores", turns, rounds)


def main() -> None:
    parts = {part.__name__: part for part in (threads, sizes, pngs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--cores", type=Path, metavar="FOLDER", help="instead, 1 to 16 threads on these images"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FEEDLINE_CACHE_DIR"] = scratch
        if args.cores:
            return cores(args.cores.resolve(), args.rounds)
        for name in args.only:
            parts[name](args.rounds)


if __name__ == "__main__":
    main()
