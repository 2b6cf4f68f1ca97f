"""Small data and scripts under the names that the manual uses."""

import base64
import contextlib
import itertools
import json
import shutil
import sqlite3
from pathlib import Path

import pytest
from annotated import coco_json, write_coco
from pictures import encoded, jpegs, noise, photo
from record_files import write, write_parquet, write_tar, write_tfds, write_tfrecord

import feedline as fl

FILES = jpegs(16)
SCRIPTS = {
    "train.py": "pipeline = fl.Pipeline(fl.Decode(), fl.Resize(256), fl.RandomResizedCrop(224))",
    "mine.py": "segmentation = fl.Pipeline(fl.Decode(), fl.RandomCrop(32))",
}


@pytest.fixture
def workplace(tmp_path, monkeypatch, cache_folder):
    """The current folder is a user's, with a cache folder of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tensorflow_datasets"))
    _write_folders()
    _write_records()
    _write_pixels()
    _write_annotations()
    for name, line in SCRIPTS.items():
        Path(name).write_text(f"import feedline as fl\n{line}\n")
    fl.prepare(fl.open("photos/val"), to="imagenet-packed")
    return tmp_path


def _write_folders():
    write(Path("photo.jpg"), FILES[0])
    splits = {"train": FILES[:8], "val": FILES[8:]}
    for root, (split, files) in itertools.product(("photos", "pets"), splits.items()):
        for n, file in enumerate(files):
            write(Path(root, split, ("cat", "dog")[n % 2], f"{n}.jpg"), file)
    shutil.make_archive("pets", "zip", "pets/train")
    with contextlib.closing(sqlite3.connect("pets.db")) as database, database:
        database.execute("CREATE TABLE samples (name, class, image)")
        rows = [(str(f), f.parent.name, f.read_bytes()) for f in Path("pets/train").glob("*/*")]
        database.executemany("INSERT INTO samples VALUES (?, ?, ?)", rows)
    for split, count in ("train", 260), ("val", 8):  # The README shows a batch of 256.
        for n in range(count):
            write(Path("imagenet", split, f"n{n % 4:08}", f"{n}.JPEG"), FILES[n % 16])
    for root, n in itertools.product(("scenes", "roads"), range(8)):
        image = photo(40, 50, seed=n)
        write(Path(root, "images", f"{n}.jpg"), encoded(image))
        write(Path(root, "masks", f"{n}.png"), encoded(image[..., :1] // 64, "PNG"))
    for n, file in enumerate(FILES[:4]):
        write(Path("train", f"{n}.jpg"), file)
        write(Path("sr/HR", f"{n:04}.png"), encoded(photo(40, 48, seed=n), "PNG"))
        write(Path("sr/LR", f"{n:04}x2.png"), encoded(photo(40, 48, seed=n)[::2, ::2], "PNG"))
        write(Path("captioned", f"{n}.jpg"), file)
        write(Path("captioned", f"{n}.txt"), b"a photo of a cat")
    Path("train.csv").write_text("id,label\n0,cat\n1,dog\n2,cat\n3,dog\n")


def _write_records():
    classic = [{"image/encoded": f, "image/class/label": n + 1} for n, f in enumerate(FILES[:8])]
    for folder in "records", "imagenet-tfrecords":
        write_tfrecord(Path(folder, "train-00000-of-00001"), classic)
    write_tfrecord(Path("imagenet-tfrecords/validation-00000-of-00001"), classic)
    damaged = write_tfrecord(Path("damaged/train-00000-of-00001"), classic)
    damaged.write_bytes(damaged.read_bytes()[:-5] + bytes(5))
    text = base64.urlsafe_b64encode(noise(6, 8).tobytes())
    write_tfrecord(Path("recorded/train.tfrecord"), [{"image": text, "image_height": 6}] * 4)

    samples = [{"image": file, "label": n} for n, file in enumerate(FILES[:10])]
    write_tfds(Path("tensorflow_datasets/imagenet2012/5.1.0"), "imagenet2012", {"train": [samples]})
    for split in "train", "validation":
        columns = {"image": [{"bytes": file} for file in FILES[:2]], "label": [0, 1]}
        write_parquet(Path(f"imagenet-1k/data/{split}-00000-of-00001.parquet"), columns)
    for n in range(16):
        members = {"jpg": FILES[n], "cls": str(n % 2), "json": json.dumps({"n": n})}
        write_tar(Path(f"shards/train-{n:06}.tar"), [(f"{n}.{k}", v) for k, v in members.items()])


def _write_annotations():
    write_coco(Path("coco"), None, "annotations/instances_train2017.json", "train2017")
    captions = [{"image_id": 10, "caption": text} for text in ("A dog and a cat.", "Two pets.")]
    content = coco_json({"a.jpg": []}) | {"annotations": captions}
    write_coco(Path("coco"), content, "annotations/captions_train2017.json", "train2017")


def _write_pixels():
    write(Path("unlabeled_X.bin"), noise(2 * 96, 96).tobytes())
    batch = b"".join(bytes([n]) + noise(32, 32, seed=n).tobytes() for n in range(10))
    for name in ["test_batch", *(f"data_batch_{n}" for n in range(1, 6))]:
        write(Path("cifar-10-batches-bin", f"{name}.bin"), batch)
