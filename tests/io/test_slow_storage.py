"""From slow storage the core reads many files at once, and they arrive in any order."""

import numpy as np
from archive_files import PACKERS
from pictures import encoded
from record_files import SHARD_WRITERS, as_columns, picture, write, write_parquet
from slow_files import run_with_slow_files

import feedline as fl

COUNT = 48
SAME_BATCHES = """
import sys
from pathlib import Path
from chunking import frozen
import feedline as fl
from feedline.formats import fixed_records

fixed_records.MAX_RESIDENT_BYTES = 0

def batches(data):
    pipeline = fl.Pipeline(fl.Decode(), fl.Resize((8, 8)))
    return [*map(frozen, fl.Loader(data, pipeline, batch_size=24, shuffle=True, threads=2))]

datasets = {path.name: fl.open(path) for path in Path(sys.argv[1]).iterdir()}
expected = {name: batches(data) for name, data in datasets.items()}
slow_down(sys.argv[1])
for name, data in datasets.items():
    assert len(expected[name]) == 2 and batches(data) == expected[name], name
"""


def test_every_kind_of_dataset_gives_the_batches_of_a_quick_disk(tmp_path):
    root = tmp_path / "data"
    # Of one length, so that no check of sizes would notice two that changed places.
    images = [picture(seed).ljust(1500, b"\0") for seed in range(COUNT)]
    for n, image in enumerate(images):
        write(root / f"classes/{n % 4}/{n}.jpg", image)
        write(root / f"captions/{n}.jpg", image)
        write(root / f"captions/{n}.txt", b"picture number %02d" % n)
        write(root / f"masks/images/{n}.jpg", image)
        write(root / f"masks/masks/{n}.png", encoded(np.full((12, 16, 1), n % 5, np.uint8), "PNG"))
    for shard in range(4):
        own = range(shard, COUNT, 4)
        samples = [{"image": images[n], "label": n} for n in own]
        for name, write_shard in SHARD_WRITERS.items():
            write_shard(root / name / str(shard), samples)
        # Only uncompressed Parquet is read in place.
        write_parquet(root / f"plain/{shard}.parquet", as_columns(samples), compression="none")
        records = b"".join(bytes([n % 10]) + bytes([n]) * 3072 for n in own)
        write(root / f"cifar/data_batch_{shard + 1}.bin", records)
    for name in ("stored.zip", "deflated.zip"):
        write(root / name, PACKERS[name]({f"{n % 4}/{n}.jpg": own for n, own in enumerate(images)}))
    fl.prepare(fl.open(root / "classes"), fl.Pipeline(fl.Decode()), to=root / "store", shards=4)
    run_with_slow_files(tmp_path, SAME_BATCHES, root)
