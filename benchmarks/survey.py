"""Times the first and later opens of 1.28 million image files, here and with another feedline.

Name the Python of an environment that has the other one installed. Each open is a fresh process,
and the files are hard links. The target: the first open takes at most 1.2 times as long.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from scale import IMAGENET, build_folder

OPEN = """
import sys, time, feedline as fl
fl.open(sys.argv[2])  # A tiny folder, so that importing the formats is not timed.
started = time.process_time()
fl.open(sys.argv[1], "train")
print(time.process_time() - started)
"""


def build(root: Path, samples: int) -> dict[str, Path]:
    build_folder(root / "classes/train", samples)
    build_folder(root / "classes/val", samples // 25)
    (root / "classes/words.txt").write_text("".join(f"n{n:08}\tword\n" for n in range(1000)))
    for split in ("train", "val"):
        (flat := root / "flat" / split).mkdir(parents=True)
        for file in (root / "classes" / split).glob("*/*"):
            os.link(file, flat / file.name)
    return {"1,000 class folders": root / "classes", "one flat folder": root / "flat"}


def seconds(python: str, root: Path, tiny: Path, rounds: int) -> tuple[float, float]:
    """The least CPU time of a first open, and of a later one."""
    times = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as cache:
            own = os.environ | {"FEEDLINE_CACHE_DIR": cache}
            command = [python, "-c", OPEN, root, tiny]
            times.append([float(subprocess.check_output(command, env=own)) for _ in range(2)])
    first, later = map(min, zip(*times, strict=True))
    return first, later


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("--samples", type=int, default=IMAGENET)
    parser.add_argument("--rounds", type=int, default=1)
    args = parser.parse_args()
    print("| Layout | Open | This, s | The other, s | Ratio |\n|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        tiny = Path(scratch, "classes/val/n00000000")
        for layout, root in build(Path(scratch), args.samples).items():
            both = (
                seconds(python, root, tiny, args.rounds) for python in (sys.executable, args.python)
            )
            for which, ours, theirs in zip(("first", "later"), *both, strict=True):
                print(
                    f"| {layout} | {which} | {ours:.3f} | {theirs:.3f} | {ours / theirs:.2f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
