"""Time and memory of opening very many samples in tars, each in a fresh process. Needs Linux.

The shards are links to a few files, which spares the disk but no scan. The largest dataset is not
scanned: its index is written as if it had been, with all shards sharing one shard's rows. So its
first batch reads less of the index than a real one would, by about a page of 4 kB for each sample.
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
from dataclasses import replace
from pathlib import Path

import numpy as np

import feedline as fl
from feedline.formats.records.index.catalogue import Catalogue
from feedline.formats.records.index.places import FOLDER
from feedline.io.file_reader import FileTable
from feedline.io.mapped import index_bytes
from feedline.util.texts import Texts

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from record_files import picture, write_tar

SAMPLES_A_SHARD, LINKS_A_FILE = 10_000, 50_000


def write_shards(root: Path, shards: int, samples_each: int) -> list[str]:
    """Adds to those that are there, and gives the names of all."""
    image, names = picture(0, size=(8, 8)), [f"{number:07}.tar" for number in range(shards)]
    pairs = ([(f"{n:09}.jpg", image), (f"{n:09}.txt", f"photo {n}")] for n in range(samples_each))
    members = [member for pair in pairs for member in pair]
    for number, name in enumerate(names[len(list(root.glob("*.tar"))) :]):
        if number % LINKS_A_FILE == 0:
            original = write_tar(root / name, members)
        else:
            os.link(original, root / name)
    return names


def write_indexed_shards(root: Path, shards: int) -> None:
    write_shards(root, 1, SAMPLES_A_SHARD)
    fl.build_index(root)
    names = Texts.pack(write_shards(root, shards, SAMPLES_A_SHARD))
    one = Catalogue.parse(index_bytes(path := root / FOLDER / "tar-1"))
    whole = replace(one, names=names, table=one.table.repeat(shards, 0))
    whole.columns.stamp[:] = FileTable(str(root), names).stamps(np.arange(shards)).view(np.int64)
    with path.open("wb") as file:
        whole.write(file)


def probe(root: str, with_batch: bool) -> dict[str, float]:
    started = time.perf_counter()
    data = fl.open(root)
    result = {"samples": len(data), "open": time.perf_counter() - started}
    if with_batch:
        options = {"batch_size": 256, "shuffle": True, "shard": (5, 64), "threads": 2}
        next(iter(fl.Loader(data, fl.Pipeline(fl.Decode()), **options)))
    # getrusage would count the memory of the process that started this one.
    kilobytes = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    return result | {"all": time.perf_counter() - started, "MB": kilobytes / 1000}


def measure(title: str, root: Path, *flags: str, seconds=np.inf, megabytes=np.inf) -> bool:
    """Prints a row of the table, and tells whether the targets were met."""
    found = json.loads(subprocess.check_output([sys.executable, __file__, "--probe", root, *flags]))
    is_met = found["all"] <= seconds and found["MB"] <= megabytes
    cells = f"{found['samples']:,} | {found['open']:.2f} | {found['all']:.2f} | {found['MB']:.0f}"
    print(f"| {title} | {cells} |{'' if is_met else ' missed'}", flush=True)
    return is_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=10_000_000, help="for the first open")
    parser.add_argument("--shards", type=int, default=200_000, help="small ones, for later opens")
    parser.add_argument("--largest", type=int, default=2_000_000_000, help="for the first batch")
    parser.add_argument("--probe", help=argparse.SUPPRESS)
    parser.add_argument("--batch", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.probe:
        return print(json.dumps(probe(args.probe, args.batch)))

    print("| Case | Samples | Open, s | In all, s | Peak MB |\n|---|--:|--:|--:|--:|")
    met = []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FEEDLINE_CACHE_DIR"], root = f"{scratch}/cache", Path(scratch, "shards")
        if shards := args.samples // SAMPLES_A_SHARD:
            write_shards(root, shards, SAMPLES_A_SHARD)
            met.append(measure("First open", root, megabytes=300))
            write_shards(root, shards + 1, SAMPLES_A_SHARD)
            measure("With one more shard", root)
            shutil.rmtree(root)
        if args.shards:
            write_shards(root, args.shards, 2)
            measure(f"First open of {args.shards:,} shards", root)
            met.append(measure("A later open", root, seconds=2))
            shutil.rmtree(root)
        if shards := args.largest // SAMPLES_A_SHARD:
            write_indexed_shards(root, shards)
            measure("First batch on a new machine", root, "--batch")
            met.append(measure("First batch of a rank", root, "--batch", seconds=3, megabytes=500))
    if not all(met):
        sys.exit("a target was missed")


if __name__ == "__main__":
    main()
