"""Datasets written by the real tools give the answers that those tools give."""

import hashlib
import json
import subprocess
import sys

import numpy as np
import pytest

import feedline as fl
from feedline.errors import DataWarning

TFRECORDS = [
    *(f"tfrecord/{name}" for name in ("imagenet_plain", "imagenet_gzip", "imagenet_zlib")),
    "tfrecord/raw_pixels",
    *(f"tfrecord_found/{name}" for name in ("datumaro_detection", "inception_style")),
    *(f"tfrecord_found/{name}" for name in ("roboflow_chess", "tfx_cifar10")),
]
TFDS = [
    f"tfds/{name}_{format}"
    for name in ("cifar10", "imagenet2012")
    for format in ("tfrecord", "array_record", "parquet")
]


def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def assert_holds(data, records):
    assert len(data) == len(records)
    for sample, record in zip(data, records, strict=True):
        if "sha256_encoded" in record:
            assert sha256(sample["image"]) == record["sha256_encoded"]
        else:
            assert list(sample["image"].shape) == record["shape"]
            assert sha256(sample["image"]) == record["sha256_pixels"]
        assert sample.get("label") == record.get("label")
        if record.get("label_name"):
            assert data.classes[sample["label"]] == record["label_name"]
    if "label" in records[0]:
        assert data.column("label").tolist() == [record["label"] for record in records]


@pytest.mark.parametrize("name", TFRECORDS)
def test_tfrecords(shared, name, simd_level):
    for file, records in expected(shared / name)["files"].items():
        data = fl.open(shared / name / file)
        assert_holds(data, records)
        for sample, name_given, record in zip(data, data.column("name"), records, strict=True):
            stored = {key: next(iter(value.values())) for key, value in record["features"].items()}
            assert [name_given] == stored.get("image/filename", stored.get("id", [name_given]))
            corners = [
                stored.get(f"image/object/bbox/{c}") for c in ("ymin", "xmin", "ymax", "xmax")
            ]
            assert ("boxes" in sample) == (corners[0] is not None)
            if "boxes" in sample:
                assert sample["boxes"].dtype == np.float32
                assert sample["boxes"].tolist() == [list(box) for box in zip(*corners, strict=True)]
                labels = stored.get(
                    "image/object/class/label", stored.get("image/object/bbox/label")
                )
                assert sample["box_labels"].tolist() == labels


@pytest.mark.parametrize("name", TFRECORDS)
def test_tfrecord_folders(shared, name):
    files = expected(shared / name)["files"]
    splits = [split for split in ("train", "validation", "test") if any(split in f for f in files)]
    for split in splits if len(splits) > 1 else [None]:
        records = [record for file in files if (split or "") in file for record in files[file]]
        assert_holds(fl.open(shared / name, split), records)


def test_base64_pixels_ask_for_a_map(shared):
    folder = shared / "tfrecord_found/tfrecorder_gzip"
    (records,) = expected(folder)["files"].values()
    with pytest.warns(DataWarning, match="base64.*Map"):
        data = fl.open(folder, extra=("image_height", "split"))
    for sample, record in zip(data, records, strict=True):
        features = record["features"]
        assert sha256(sample["image"]) == features["image"]["bytes_list"][0]["sha256"]
        assert [sample["image_height"]] == features["image_height"]["int64_list"]
        assert (sample["label"], sample["split"]) == (record["label"], "VALIDATION")


def assert_matches_tfds(folder, name, answers):
    for split, content in answers["splits"].items():
        data = fl.open(folder, split, name=name)
        assert_holds(data, content["records"])
        assert data.column("name") == [record["id"] for record in content["records"]]
        assert len(data.classes) == answers["num_classes"]
    for split, ids in answers["selections"].items():
        if "error" in ids:
            with pytest.raises(ValueError, match="reaches past"):
                fl.open(folder, split, name=name)
        else:
            assert fl.open(folder, split, name=name).column("name") == ids, split


@pytest.mark.parametrize("name", TFDS)
def test_tfds(shared, name):
    answers = expected(shared / name)
    assert_matches_tfds(shared / name, answers["name"], answers)


def test_tfds_takes_the_numerically_highest_version(shared):
    folder = shared / "tfds/cifar10_two_versions"
    answers = expected(folder)
    for name in (None, "cifar10", "cifar10:3.*.*"):
        picked = answers["versions"][answers["version_tfds_picks_from_files"]]
        assert_matches_tfds(folder, name, picked)
    assert_matches_tfds(folder, "cifar10:3.0.2", answers["versions"]["3.0.2"])


@pytest.mark.parametrize("name", TFDS[:3])
def test_tfds_shards_open_without_their_description(shared, name):
    records = expected(shared / name)["splits"]["test"]["records"]
    data = fl.open(shared / name / "cifar10/3.0.2/*-test.*")
    assert_holds(data, [record | {"label_name": None} for record in records])


@pytest.mark.parametrize("name", ["webdataset", "webdataset_found"])
def test_webdatasets(shared, name):
    records = [record for file in expected(shared / name)["files"].values() for record in file]
    data = fl.open(shared / name)
    assert_holds(data, records)
    assert data.column("name") == [record["key"] for record in records]


@pytest.mark.parametrize("name", ["hf_parquet/imagenet", "hf_parquet/cifar10"])
def test_hugging_face_parquet(shared, name):
    answers = expected(shared / name)
    for file, records in answers["files"].items():
        split = file.removeprefix("data/").partition("-")[0]
        for data in (fl.open(shared / name / file), fl.open(shared / name, split)):
            assert_holds(data, records)
            assert len(data.classes) == answers["num_classes"]
            if records[0]["path"]:
                assert data.column("name") == [record["path"] for record in records]


def test_no_reader_imports_tensorflow(shared):
    names = ["tfrecord/imagenet_gzip", *TFDS[:3], "webdataset", "hf_parquet/imagenet"]
    script = (
        "import sys, feedline as fl\n"
        "for path in sys.argv[1:]: fl.open(path, 'train')[0]\n"
        "print([name for name in sys.modules if name.startswith(('tensorflow', 'webdataset'))])"
    )
    command = [sys.executable, "-c", script, *(shared / name for name in names)]
    assert subprocess.run(command, capture_output=True, check=True).stdout.strip() == b"[]"
