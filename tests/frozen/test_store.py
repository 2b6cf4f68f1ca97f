"""Stores of format version 1 must keep opening."""

import json
import shutil

import numpy as np
import pytest
from frozen.cases import VERSION_1, drawn
from storing import assert_same, contents

import feedline as fl

#: `sample_data()`, with zlib, in 2 shards.
PINNED = VERSION_1 / "store"


def sample_data():
    shapes = [(2, 3), (3, 2), (1, 4)]
    return fl.from_arrays(
        [np.arange(h * w * 3, dtype=np.float32).reshape(h, w, 3) / 32 for h, w in shapes],
        ["owl", "cat", "owl"],
        value_range=(0, 1),
        mask=[np.arange(h * w, dtype=np.uint8).reshape(h, w) for h, w in shapes],
        boxes=[[], [[0, 0.25, 0.5, 1]], [[0, 0, 1, 1], [0.5, 0.5, 1, 1]]],
        box_labels=[[], [3], [4, 5]],
        weight=[0.1, 0.2, 0.3],
        caption=["one", "twö", None],
    )


def test_the_pinned_store_opens():
    store, data = fl.open(PINNED), sample_data()
    assert (store.spec, store.classes) == (data.spec, ["cat", "owl"])
    assert store.column("label").tolist() == [1, 0, 1]
    assert_same(list(store), list(data))


def test_a_pinned_store_of_files_opens():
    store, data = fl.open(VERSION_1 / "store-of-files"), fl.open(VERSION_1 / "data" / "folder")
    assert (store.classes, store.column("name")) == (data.classes, data.column("name"))
    assert_same(list(store), list(data))


def test_a_pinned_store_of_pixels_opens_and_is_not_prepared_again(tmp_path):
    folder = shutil.copytree(VERSION_1 / "store-of-pixels", tmp_path / "store")
    resize = fl.Pipeline(fl.Resize(6, "bicubic"))
    store = fl.prepare(drawn(), resize, to=folder)
    assert_same([sample["image"] for sample in store], [resize(s["image"]) for s in drawn()])
    assert contents(folder) == contents(VERSION_1 / "store-of-pixels")


def test_a_later_version_is_refused_and_kept(tmp_path):
    manifest = shutil.copytree(PINNED, tmp_path / "store") / "feedline-store.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 2}))
    with pytest.raises(fl.FeedlineError, match=r"version 2.*Upgrade"):
        fl.open(manifest.parent)
    with pytest.raises(fl.FeedlineError, match="version 2"):
        fl.prepare(sample_data(), to=manifest.parent, overwrite=True)


def test_fields_whose_names_have_since_got_a_kind_stay_values(tmp_path):
    columns = {
        "keypoints": np.arange(30.0, 42).reshape(3, 4),
        "masks": ["a.png", "b.png", "c.png"],
        "text": [["one", "two"], ["three"], ["four"]],
    }
    images = np.zeros((3, 4, 4, 3), np.uint8)
    data = fl.from_arrays(images, **columns, kinds=dict.fromkeys(columns, "value"))
    fl.prepare(data, to=tmp_path)
    path = tmp_path / "feedline-store.json"
    manifest = json.loads(path.read_text())
    first = json.loads((PINNED / path.name).read_text())
    manifest["job"] = {key: manifest["job"].get(key) for key in first["job"]}
    path.write_text(json.dumps(manifest))
    before = contents(tmp_path)
    for store in fl.open(tmp_path), fl.prepare(data, to=tmp_path):
        batch = fl.Loader(store, [fl.RandomHorizontalFlip(1)], batch_size=3).peek()
        assert_same({name: batch[name] for name in columns}, columns)
    assert contents(tmp_path) == before
