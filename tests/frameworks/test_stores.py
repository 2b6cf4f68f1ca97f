"""TensorFlow reads a store, as docs/guides/stores.md says."""

import numpy as np
import pytest
from pictures import jpegs, photo

import feedline as fl

pytestmark = pytest.mark.frameworks


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow")


def parsed(tf, folder, features):
    records = tf.data.TFRecordDataset(sorted(map(str, folder.glob("*.tfrecord"))))
    return [tf.io.parse_single_example(record, features) for record in records]


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB", "ZSTD"])
def test_pixels_and_targets(tf, tmp_path, compression):
    images = [photo(20 + n, 30 - n, seed=n) for n in range(5)]
    data = fl.from_arrays(
        images,
        [-1, 0, 1, 2, 2**40],
        mask=[image[..., 0] // 32 for image in images],
        boxes=[[[0.1, 0.2, 0.5, 1]] * n for n in range(5)],
        box_labels=[range(n) for n in range(5)],
        weight=np.arange(5) / 4,
    )
    fl.prepare(data, to=tmp_path, shards=2, compression=compression.lower() or None)
    one, several = (lambda dtype: tf.io.FixedLenFeature([], dtype)), tf.io.VarLenFeature
    sides = ["image/height", "image/width", "image/channels"]
    features = {key: one(tf.int64) for key in ["label", *sides]} | {
        "image_raw": one(tf.string),
        "mask_raw": one(tf.string),
        "extra/weight": one(tf.float32),
        "image/object/bbox/xmin": several(tf.float32),
        "image/object/class/label": several(tf.int64),
    }
    for found, sample in zip(parsed(tf, tmp_path, features), data, strict=True):
        image, mask = (
            tf.io.decode_raw(tf.io.decode_compressed(found[key], compression), tf.uint8).numpy()
            for key in ("image_raw", "mask_raw")
        )
        shape = [int(found[key]) for key in sides]
        np.testing.assert_array_equal(image.reshape(shape), sample["image"])
        np.testing.assert_array_equal(mask.reshape(shape[:2]), sample["mask"])
        assert (found["label"], found["extra/weight"]) == (sample["label"], sample["weight"])
        np.testing.assert_array_equal(found["image/object/bbox/xmin"].values, sample["boxes"][:, 1])
        np.testing.assert_array_equal(
            found["image/object/class/label"].values, sample["box_labels"]
        )


def test_packed_files(tf, tmp_path):
    files = jpegs(3)
    fl.prepare(fl.from_arrays(files, name=["a", "b", "c"]), to=tmp_path)
    keys = ("image/encoded", "image/filename")
    found = parsed(tf, tmp_path, {key: tf.io.FixedLenFeature([], tf.string) for key in keys})
    assert [[record[key].numpy() for record in found] for key in keys] == [
        files,
        [b"a", b"b", b"c"],
    ]
