"""How long `column()` of a metadata field takes on img2dataset's tars, beside reading their JSON.

python benchmarks/metadata.py [samples]
"""

import io
import json
import os
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import feedline as fl

SHARD = 10_000


def write_shard(folder: Path, shard: int, image: bytes) -> None:
    rows = [
        {"key": f"{shard:05}{n:04}", "caption": f"photo {n}", "similarity": n / SHARD}
        for n in range(SHARD)
    ]
    pq.write_table(pa.Table.from_pylist(rows), folder / f"{shard:05}.parquet")
    with tarfile.open(folder / f"{shard:05}.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
        for row in rows:
            members = {"jpg": image, "json": json.dumps(row).encode(), "txt": b"a photo"}
            for suffix, content in members.items():
                info = tarfile.TarInfo(f"{row['key']}.{suffix}")
                info.size = len(content)
                tar.addfile(info, io.BytesIO(content))


def with_tarfile(folder: Path) -> list[float]:
    """What a script does without an index, as the webdataset library would."""
    values = []
    for path in sorted(folder.glob("*.tar")):
        with tarfile.open(path) as tar:
            members = (member for member in tar if member.name.endswith(".json"))
            values += (json.load(tar.extractfile(member))["similarity"] for member in members)
    return values


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main(count: int) -> None:
    Image.effect_noise((128, 128), 60).save(image := io.BytesIO(), "JPEG")
    shards = max(count // SHARD, 1)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FEEDLINE_CACHE_DIR"] = f"{scratch}/cache"
        (folder := Path(scratch, "data")).mkdir()
        for shard in range(shards):
            write_shard(folder, shard, image.getvalue())
        peer = seconds(lambda: with_tarfile(folder))
        times = {"tarfile and json": peer}
        for origin in ("Parquet", "JSON"):
            for turn in ("first", "later"):
                data = fl.open(folder)
                times[f"from {origin}, {turn}"] = seconds(lambda d=data: d.column("similarity"))
            for file in folder.glob("*.parquet"):
                file.unlink()
    for name, taken in times.items():
        print(f"{name:22}{taken * 1e6 / (shards * SHARD):8.2f} s a million {peer / taken:8.1f}x")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 50_000)
