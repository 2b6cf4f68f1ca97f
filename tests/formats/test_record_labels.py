"""Labels in records: under unusual names, in partitions, as tensors, and over all splits."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from record_files import (
    nested,
    outcomes,
    picture,
    varint,
    write,
    write_samples,
    write_tar,
    write_tfrecord,
)

import feedline as fl
from feedline.errors import FormatError, SplitError

SUFFIXES = ["tar", "tfrecord", "parquet", "arrow"]


@pytest.fixture(params=SUFFIXES)
def opened(request, tmp_path):
    def open_columns(columns, **options):
        return fl.open(write_samples(tmp_path / f"a.{request.param}", columns), **options)

    return open_columns


@pytest.mark.parametrize("name", ["class_id", "category", "Label", "label_idx"])
def test_a_name_like_a_label(opened, name):
    assert outcomes(opened({name: [3, 1], "width": [16, 16]})) == [3, 1]


def test_a_number_wins_over_its_name(opened):
    assert outcomes(opened({"class_name": ["a", "b"], "class_id": [3, 1]})) == [3, 1]


@pytest.mark.parametrize(
    "columns", [{"breed": ["pug", "chow"] * 2}, {"a_label": [1, 2, 3, 4], "b_label": [0, 1, 0, 1]}]
)
def test_what_may_be_labels_is_never_dropped_unasked(opened, columns):
    with pytest.raises(FormatError, match="may hold the labels") as refusal:
        opened(columns)
    name = str(refusal.value).split("label='")[1].partition("'")[0]
    assert outcomes(opened(columns, label=name)) in ([1, 0, 1, 0], [1, 2, 3, 4])
    assert opened(columns, label=False).fields == ()


def test_facts_about_the_file_are_no_labels(opened):
    columns = {"height": [1, 2] * 2, "format": ["a", "b"] * 2, "seed": [5, 6, 7, 8]}
    assert opened(columns).fields == ()


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("pattern", ["{split}-{n}", "{split}/part-{n}"])
def test_one_class_list_however_a_split_is_opened(tmp_path, suffix, pattern):
    shards = {("train", 0): ["owl", "cat"], ("train", 1): ["ant"], ("val", 0): ["owl", "dog"]}
    for (split, n), names in shards.items():
        write_samples(tmp_path / f"{pattern.format(split=split, n=n)}.{suffix}", {"label": names})
    val = tmp_path / f"{pattern.format(split='val', n=0)}.{suffix}"
    for data in (fl.open(tmp_path, "val"), fl.open(val), fl.open(str(val).replace("-0.", "-*."))):
        assert (data.classes, outcomes(data)) == (["ant", "cat", "dog", "owl"], [3, 2])


@pytest.mark.parametrize("names", [["sea lion", "cat", "a/b", "cat"], [10, 2, 0, 2]])
def test_hive_partitions(tmp_path, names):
    columns = {"split": ["train"] * 3 + ["test"], "label": names}
    table = pa.table({"image": [picture(n) for n in range(4)], **columns})
    pq.write_to_dataset(table, tmp_path, partition_cols=list(columns))
    write(tmp_path / "_SUCCESS", b"")

    def by_picture(data):
        return {s["image"]: data.classes[s["label"]] if data.classes else s["label"] for s in data}

    assert by_picture(fl.open(tmp_path, "train")) == {picture(n): names[n] for n in range(3)}
    for path in ("split=test", f"split=test/label={names[3]}", "split=test/*/*.parquet"):
        data = fl.open(tmp_path / path)
        assert by_picture(data) == {picture(3): names[3]}
        assert data.classes == fl.open(tmp_path, "train").classes
    with pytest.raises(SplitError, match="'test', 'train'"):
        fl.open(tmp_path)


def test_a_folder_that_only_looks_like_a_partition(tmp_path):
    for split in ("train", "test"):
        write_samples(tmp_path / "run=3" / f"{split}.parquet", {"label": [1]})
    with pytest.raises(SplitError):
        fl.open(tmp_path / "run=3")


def test_a_column_of_splits_and_lists_of_class_names(tmp_path):
    columns = {"labels": [["b", "a"], None, ["c"]], "split": ["train", "train", "test"]}
    data = fl.open(write_samples(tmp_path / "a.parquet", columns), "train")
    assert data.classes == list("abc") and np.array_equal(outcomes(data), [[1, 1, 0], [0, 0, 0]])
    assert data.column("label").shape == (2, 3)


def test_sidecars_that_keep_the_whole_name_of_the_image(tmp_path):
    members = [("a.jpg", picture(0)), ("a.jpg.cls", "4"), ("a.jpg.txt", "a cat")]
    data = fl.open(write_tar(tmp_path / "a.tar", members))
    assert list(data) == [{"image": picture(0), "label": 4, "text": "a cat"}]


def test_class_folders_with_sidecars_in_a_tar(tmp_path):
    parts = {"jpg": picture(0), "json": "{}"}
    members = [(f"{pet}/1.{key}", own) for pet in ("cat", "dog") for key, own in parts.items()]
    path = write_tar(tmp_path / "a.tar", members)
    with pytest.raises(FormatError, match=re.escape(f"fl.open('{path}/')")):
        fl.open(path)
    assert fl.open(f"{path}/").classes == ["cat", "dog"]
    assert len(fl.open(path, label=False)) == 2


def tensor(value):
    """As tf.io.serialize_tensor writes it."""
    if isinstance(value, bytes):
        return b"\x08\x07\x12\x00" + nested(8, value)
    types = {"float32": 1, "float64": 2, "int32": 3, "uint8": 4, "int64": 9, "uint16": 17}
    shape = b"".join(nested(2, b"\x08" + varint(side)) for side in value.shape)
    return b"\x08" + varint(types[value.dtype.name]) + nested(2, shape) + nested(4, value.tobytes())


@pytest.mark.parametrize(
    ("stored", "given"),
    [("uint8", "uint8"), ("uint16", "uint16"), ("int32", "uint8"), ("float64", "float32")],
)
def test_serialised_tensors(tmp_path, stored, given):
    images = [np.arange(h * 18).reshape(h, 6, 3).astype(stored) for h in (7, 9)]
    samples = [
        {"image": tensor(image), "label": tensor(np.int32(n)), "mask": tensor(image[..., 0] % 2)}
        for n, image in enumerate(images)
    ]
    samples.append(samples[0] | {"image": tensor(images[0])[:-1]})
    data = fl.open(write_tfrecord(tmp_path / "a.tfrecord", samples))
    for n, image in enumerate(images):
        assert data[n]["image"].dtype == given and np.array_equal(data[n]["image"], image)
        assert data[n]["label"] == n and np.array_equal(data[n]["mask"], image[..., 0] % 2)
    assert "not a whole serialised tensor" in outcomes(data)[2]
    batch = fl.Loader(data, fl.CenterCrop(4), batch_size=2).peek()
    assert batch["label"].dtype == np.int64 and batch["mask"].shape == (2, 4, 4)


def test_an_image_file_in_a_tensor(tmp_path):
    samples = [{"image": tensor(picture(0)), "label": tensor(np.float32([0, 1]))}]
    sample = fl.open(write_tfrecord(tmp_path / "a.tfrecord", samples))[0]
    assert sample["image"] == picture(0) and sample["label"].tolist() == [0, 1]
