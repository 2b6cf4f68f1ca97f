"""W1 from each record format, as a ratio to W1 from a folder of the same files.

Each run of a format lies between two runs of the folder, and is compared with their mean. All
formats hold the samples in one order, so all runs do the same crops of the same images.
"""

import argparse
import gzip
import os
import statistics
import sys
import tempfile
import time
import zipfile
from functools import partial
from itertools import islice
from pathlib import Path

import feedline as fl

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from record_files import write_parquet, write_tar, write_tfds, write_tfrecord

DATA = Path(__file__).resolve().parents[2] / "shared/data/imagenet500"
BATCH, SHARDS = 64, 4
# Chunks have their full length by then. Until that, a loader reads more than it delivers.
WARM_UP_BATCHES = 80
#: The formats that must come within a tenth of the folder.
HELD_TO_TARGET, TARGET = ("TFRecord", "TFDS tfrecord", "WebDataset", "Zip, stored"), 0.9

quick_gzip = partial(gzip.compress, compresslevel=1)


def classic(sample):
    """With the keys of the classic ImageNet records, one box included."""
    corners = {"ymin": 0.1, "xmin": 0.2, "ymax": 0.8, "xmax": 0.9, "label": sample["label"] + 1}
    return {
        "image/encoded": sample["image"],
        "image/filename": sample["file_name"],
        "image/format": "JPEG",
        "image/colorspace": "RGB",
        "image/channels": 3,
        "image/class/label": sample["label"] + 1,
    } | {f"image/object/bbox/{name}": value for name, value in corners.items()}


def tfrecord_shard(path, samples, compress=bytes):
    write_tfrecord(path, map(classic, samples), compress)


def tar_shard(path, samples, compress=bytes):
    pairs = (
        [(f"{n}.cls", str(s["label"])), (f"{n}.jpg", s["image"])] for n, s in enumerate(samples)
    )
    write_tar(path, (member for pair in pairs for member in pair), compress)


def parquet_shard(path, samples, **options):
    images = [{"bytes": sample["image"], "path": sample["file_name"]} for sample in samples]
    columns = {"image": images, "label": [sample["label"] for sample in samples]}
    write_parquet(path, columns, row_group_size=100, **options)


SHARD_WRITERS = {
    "TFRecord": tfrecord_shard,
    "TFRecord, GZIP": partial(tfrecord_shard, compress=quick_gzip),
    "WebDataset": tar_shard,
    "WebDataset, gzipped": partial(tar_shard, compress=quick_gzip),
    "Parquet, uncompressed": partial(parquet_shard, compression="none", use_dictionary=False),
    "Parquet, Snappy": parquet_shard,
}


def pack(data: fl.Dataset, folder: Path) -> dict[str, fl.Dataset]:
    samples = [s | {"file_name": name} for s, name in zip(data, data.column("name"), strict=True)]
    size = -(-len(samples) // SHARDS)
    shards = [samples[start : start + size] for start in range(0, len(samples), size)]
    for name, write_shard in SHARD_WRITERS.items():
        for number, shard in enumerate(shards):
            write_shard(folder / name / f"part-{number}", shard)
    for format in ("tfrecord", "array_record", "parquet"):
        write_tfds(folder / f"TFDS {format}" / "1.0.0", "photos", {"train": shards}, format)
    opened = {path.name: fl.open(path) for path in sorted(folder.iterdir())}
    for name, method in (
        ("Zip, stored", zipfile.ZIP_STORED),
        ("Zip, deflated", zipfile.ZIP_DEFLATED),
    ):
        with zipfile.ZipFile(path := folder / f"{name}.zip", "w", method) as archive:
            for sample in samples:
                archive.writestr(f"photos/{sample['file_name']}", sample["image"])
        opened[name] = fl.open(path / "photos")
    return opened


def images_per_second(data: fl.Dataset, batches: int, threads: int) -> float:
    options = {"shuffle": True, "last": "drop", "epochs": None, "threads": threads}
    with fl.Loader(data, fl.recipes.imagenet(train=True), batch_size=BATCH, **options) as loader:
        stream = iter(loader)
        sum(1 for _ in islice(stream, WARM_UP_BATCHES))
        started = time.perf_counter()
        images = sum(len(batch["image"]) for batch in islice(stream, batches))
        return images / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA, help="a folder of class folders")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--batches", type=int, default=64, help="timed in each run")
    args = parser.parse_args()
    run = partial(images_per_second, batches=args.batches, threads=args.threads)

    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FEEDLINE_CACHE_DIR"] = f"{scratch}/cache"
        folder = fl.open(args.data)
        formats = pack(folder, Path(scratch, "packed"))
        os.sync()  # Or the writing back would take its share of the first round.
        run(folder)
        folder_speeds, ratios = [run(folder)], {name: [] for name in formats}
        for _ in range(args.rounds):
            for name, data in formats.items():
                speed = run(data)
                folder_speeds.append(run(folder))
                ratios[name].append(speed / statistics.mean(folder_speeds[-2:]))

    print(f"From the folder: {statistics.median(folder_speeds):,.0f} images/s\n")
    print("| Format | Ratio to the folder, median | Range |\n|---|--:|--:|")
    for name, own in ratios.items():
        print(f"| {name} | {statistics.median(own):.2f} | {min(own):.2f} to {max(own):.2f} |")
    if slow := [name for name in HELD_TO_TARGET if statistics.median(ratios[name]) < TARGET]:
        sys.exit(f"below {TARGET} of the folder: {', '.join(slow)}")


if __name__ == "__main__":
    main()
