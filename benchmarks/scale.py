"""Opens and reads 1.28 million tiny samples, and a tenth as many, as a folder and as shards.

Each measurement is a fresh process. Private memory is what that process gains in anonymous pages
from before the second open until a shuffled epoch is under way. It reads /proc, so it needs Linux.
The folder's files are hard links to one file for each class, which spares 5 GB of disk.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import feedline as fl

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from record_files import picture, write, write_tar, write_tfrecord

IMAGENET, CLASSES, SHARDS = 1_281_167, 1000, 1024
MOST_SECONDS, MOST_BYTES = 2, 100
#: Ten times the samples may take this many times as long: linear, with room for noise.
MOST_GROWTH = 15

JPEG = picture(0, size=(8, 8))
PIPELINE = fl.Pipeline(fl.Decode())


def shares(samples: int, parts: int) -> list[int]:
    return [samples // parts + (part < samples % parts) for part in range(parts)]


def build_folder(root: Path, samples: int) -> None:
    for label, count in enumerate(shares(samples, CLASSES)):
        stem = f"{root}/n{label:08}/n{label:08}_"
        first = write(Path(f"{stem}0.JPEG"), JPEG)
        for number in range(1, count):
            os.link(first, f"{stem}{number}.JPEG")


def build_shards(root: Path, samples: int, write_shard) -> None:
    counts = shares(samples, max(round(SHARDS * samples / IMAGENET), 1))
    made: dict[int, Path] = {}
    for number, count in enumerate(counts):
        path = root / f"train-{number:05}"
        if count in made:
            shutil.copyfile(made[count], path)
        else:
            made[count] = write_shard(path, [(f"n{n:08}_{n}", n % CLASSES) for n in range(count)])


def tfrecord_shard(path: Path, samples) -> Path:
    return write_tfrecord(path, ({"image": JPEG, "label": n, "file_name": k} for k, n in samples))


def tar_shard(path: Path, samples) -> Path:
    pairs = ([(f"{key}.cls", str(label)), (f"{key}.jpg", JPEG)] for key, label in samples)
    return write_tar(path, (member for pair in pairs for member in pair))


BUILDERS = {
    "folder": build_folder,
    "tfrecord": lambda root, samples: build_shards(root, samples, tfrecord_shard),
    "tar": lambda root, samples: build_shards(root, samples, tar_shard),
}


def anonymous_bytes() -> int:
    return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def probe(root: str, with_epoch: bool) -> dict[str, float]:
    before, started = anonymous_bytes(), time.perf_counter()
    data = fl.open(root)
    result = {"open": time.perf_counter() - started, "samples": len(data)}
    if with_epoch:
        started, seen = time.perf_counter(), 0
        for batch in fl.Loader(data, PIPELINE, batch_size=256, shuffle=True, threads=2):
            if seen <= len(data) // 2 < seen + len(batch["index"]):
                result["bytes"] = (anonymous_bytes() - before) / len(data)
            seen += len(batch["index"])
        result |= {"epoch": time.perf_counter() - started, "samples": seen}
    return result


def measure(root: Path, samples: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"FEEDLINE_CACHE_DIR": cache}
        command = [sys.executable, __file__, "--probe", root]
        first, second = (
            json.loads(subprocess.check_output(command + more, env=environment))
            for more in ([], ["--epoch"])
        )
    if not first["samples"] == second["samples"] == samples:
        sys.exit(f"{root} gave {second['samples']:,} samples, not {samples:,}")
    return second | {"first open": first["open"]}


def report(folder: Path, layouts: list[str], sizes: tuple[int, int]) -> list[str]:
    """Prints the table, and returns the targets that were missed."""
    missed = []
    print(
        "| Layout | Samples | First open, s | Second open, s | Epoch, s | Private bytes a sample |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    for layout in layouts:
        tenth, full = (measure(folder / f"{layout}-{size}", size) for size in sizes)
        for row in (tenth, full):
            times = " | ".join(f"{row[key]:.2f}" for key in ("first open", "open", "epoch"))
            print(f"| {layout} | {row['samples']:,} | {times} | {row['bytes']:.0f} |", flush=True)
        checks = {"second open": full["open"] < MOST_SECONDS, "memory": full["bytes"] <= MOST_BYTES}
        for key in ("first open", "open", "epoch"):
            checks[f"growth of {key}"] = full[key] < MOST_GROWTH * tenth[key]
        missed += [f"{layout}: {name}" for name, met in checks.items() if not met]
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layouts", nargs="+", choices=list(BUILDERS), default=list(BUILDERS))
    parser.add_argument("--samples", type=int, default=IMAGENET)
    parser.add_argument("--keep", type=Path, help="build the files here, or reuse them; leave them")
    parser.add_argument("--build-only", action="store_true")
    parser.add_argument("--probe", help=argparse.SUPPRESS)
    parser.add_argument("--epoch", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.probe:
        return print(json.dumps(probe(args.probe, args.epoch)))

    sizes = (args.samples // 10, args.samples)
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        for layout in args.layouts:
            for size in sizes:
                if not (root := folder / f"{layout}-{size}").exists():
                    BUILDERS[layout](root, size)
        os.sync()
        if not args.build_only and (missed := report(folder, args.layouts, sizes)):
            sys.exit(f"missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
