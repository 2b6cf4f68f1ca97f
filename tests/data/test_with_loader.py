"""Each kind of source, through the loader."""

import numpy as np
import pytest
from image_folders import write
from PIL import Image

import feedline as fl

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 32, 32, 3), np.uint8)


def from_cifar(folder):
    planes = PIXELS.transpose(0, 3, 1, 2).reshape(12, -1)
    (folder / "test_batch.bin").write_bytes(np.c_[np.uint8(range(12)) % 3, planes].tobytes())
    return fl.open(folder)


def from_table(folder):
    for n, pixels in enumerate(PIXELS):
        Image.fromarray(pixels).save(folder / f"{n}.png")
    (folder / "t.csv").write_text("".join(f"{n}.png,{n % 3}\n" for n in range(12)))
    return fl.open(folder / "t.csv")


def from_items(folder):
    return fl.from_sequence([(Image.fromarray(pixels), n % 3) for n, pixels in enumerate(PIXELS)])


def from_all(folder):
    return from_cifar(folder)[:4] + from_table(folder)[4:8] + from_items(folder)[8:]


@pytest.mark.parametrize("make", [from_cifar, from_table, from_items, from_all])
def test_batches_hold_the_stored_samples(tmp_path, make):
    loader = fl.Loader(make(tmp_path), fl.Pipeline(fl.Decode()), batch_size=5, shuffle=True)
    batches = list(loader)
    assert sorted(np.concatenate([batch["index"] for batch in batches])) == list(range(12))
    for batch in batches:
        np.testing.assert_array_equal(batch["image"], PIXELS[batch["index"]])
        np.testing.assert_array_equal(batch["label"], batch["index"] % 3)


def test_masks_arrive_with_their_images(tmp_path):
    write(tmp_path, "images/1.jpg", "images/2.jpg")
    write(tmp_path, "masks/1.png", "masks/2.png", mode="L")
    data = fl.open(tmp_path, image="images", mask="masks")
    (batch,) = fl.Loader(data, fl.Pipeline(fl.Decode()), batch_size=2)
    np.testing.assert_array_equal(batch["mask"][1], Image.open(tmp_path / "masks/2.png"))


def test_data_stored_by_class_is_mixed_in_the_first_batch(tmp_path):
    records = np.zeros((20_000, 2), np.uint8)
    records[:, 0] = np.arange(20_000) // 1000
    (tmp_path / "by_class").write_bytes(records.tobytes())
    data = fl.open(tmp_path / "by_class", record=fl.RecordLayout((1, 1)))
    for shuffle, classes in ((False, 1), (True, 20)):
        assert len(set(fl.Loader(data, batch_size=256, shuffle=shuffle).peek()["label"])) == classes
