"""from_arrays and from_sequence."""

import errno
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from image_folders import images_by_row, labels, picture, write
from PIL import Image

import feedline as fl
from feedline.errors import SampleError, StorageError
from feedline.io.arena import Arena

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 5, 6, 3), np.uint8)


def test_arrays_are_used_in_place():
    data = fl.from_arrays(image=PIXELS, label=np.int8([3, 1, 2, 0]), note=list("wxyz"))
    fetched = data.fetch(np.array([2, 2, 0]), Arena())
    assert np.shares_memory(fetched.images[0].array, PIXELS)
    assert (fetched.fields["label"].dtype, fetched.fields["note"]) == (np.int64, ["y", "y", "w"])
    np.testing.assert_array_equal(data[2]["image"], PIXELS[2])


@pytest.mark.parametrize(
    ("image", "spec"),
    [
        (PIXELS[..., 0], fl.Spec([5, 6, 1], "uint8")),
        (PIXELS / 255, fl.Spec([5, 6, 3], "float32")),
        ([PIXELS[0], PIXELS[1, :2]], fl.Spec([None, 6, 3], "uint8")),
        ([b"a\0", b"bcd"], fl.Spec([], "bytes")),
    ],
)
def test_kinds_of_images(image, spec):
    data = fl.from_arrays(image)
    assert (data.spec, data.fields) == (spec, ())
    rows = images_by_row(data.fetch(np.array([1, 0]), Arena()))
    if spec.is_encoded:
        assert rows == {0: b"bcd", 1: b"a\0"}
    else:
        np.testing.assert_allclose(rows[0].squeeze(), image[1], rtol=1e-6)


def test_kinds_of_labels_and_targets():
    named = fl.from_arrays(PIXELS, np.array(["dog", "cat", "dog", "emu"]))
    assert (named.classes, labels(named)) == (["cat", "dog", "emu"], [1, 0, 1, 2])
    assert labels(fl.from_arrays(PIXELS, [0.5, 1, 2, 3])) == [0.5, 1, 2, 3]
    data = fl.from_arrays(PIXELS[:2], boxes=[[], [[0, 0, 1, 1]]], mask=PIXELS[:2, ..., 0])
    assert [data[n]["boxes"].shape for n in range(2)] == [(0, 4), (1, 4)]
    np.testing.assert_array_equal(data[1]["mask"], PIXELS[1, ..., 0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"image": PIXELS, "label": [1]}, "4 images, but label= has 1"),
        ({"image": PIXELS, "label": 1}, "one value for each"),
        ({"image": PIXELS, "index": range(4)}, "another name"),
        ({"image": PIXELS.transpose(0, 3, 1, 2)}, "channels first"),
        ({"image": PIXELS.astype(int)}, "int64"),
        ({"image": PIXELS.reshape(4, -1)}, r"\[N, H, W\]"),
        ({"image": ["a.jpg"]}, "open"),
    ],
)
def test_bad_arrays(arguments, message):
    with pytest.raises(ValueError, match=message):
        fl.from_arrays(**arguments)


def test_a_torchvision_dataset(tmp_path):
    from torchvision.datasets import ImageFolder
    from torchvision.transforms import v2

    write(tmp_path, "a/1.png", "b/1.png")
    expected = np.asarray(Image.open(tmp_path / "b/1.png"))
    for transform in (None, v2.PILToTensor()):
        data = pickle.loads(pickle.dumps(fl.from_sequence(ImageFolder(tmp_path, transform))))
        assert (data.classes, labels(data)) == (["a", "b"], [0, 1])
        np.testing.assert_array_equal(data[1]["image"], expected)


def test_kinds_of_items(tmp_path):
    path = write(tmp_path, "1.jpg") / "1.jpg"
    for item in (picture("1.jpg"), path, str(path), {"img": {"bytes": None, "path": path}}):
        assert list(fl.from_sequence([item])) == [{"image": picture("1.jpg")}]
    items = [{"photo": b"1", "kind": "dog", "age": 3}, {"photo": b"2", "kind": "cat", "age": 4}]
    data = fl.from_sequence(items, image="photo", label="kind")
    assert (data.classes, data[0]) == (["cat", "dog"], {"image": b"1", "label": 1, "age": 3})
    with pytest.raises(ValueError, match=r"no 'image'\. Set image="):
        fl.from_sequence(items)
    with pytest.raises(ValueError, match="__len__"):
        fl.from_sequence(iter(items))


def test_pillow_images_of_mixed_modes():
    colour = Image.fromarray(PIXELS[0])
    images = [colour.convert(mode) for mode in ("L", "P", "RGBA", "CMYK")]
    data = fl.from_sequence(images)
    for sample, image in zip(data, images, strict=True):
        np.testing.assert_array_equal(sample["image"], image.convert("RGB"))
    assert fl.from_sequence(images[:1]).spec == fl.Spec([None, None, 1], "uint8")


class Flaky:
    def __init__(self, error):
        self.error, self.inside, self.overlapped = error, False, False

    def __len__(self):
        return 20

    def __getitem__(self, index):
        if index == 1:
            raise self.error
        self.overlapped |= self.inside
        self.inside = True
        time.sleep(0.001)
        self.inside = False
        return PIXELS[0], index


def test_an_item_that_raises_is_a_bad_sample_unless_the_storage_failed():
    data = fl.from_sequence(Flaky(KeyError("lost")))
    fetched = data.fetch(np.arange(3), Arena())
    assert (sorted(images_by_row(fetched)), fetched.errors) == ([0, 2], {1: "KeyError: 'lost'"})
    with pytest.raises(SampleError, match="item 1 of the Flaky"):
        data[1]
    with pytest.raises(StorageError):
        fl.from_sequence(Flaky(OSError(errno.EIO, "disk")))[1]


@pytest.mark.parametrize("thread_safe", [False, True])
def test_threads_take_turns_unless_told_otherwise(thread_safe):
    items = Flaky(None)
    data = fl.from_sequence(items, thread_safe=thread_safe)
    with ThreadPoolExecutor(4) as pool:
        assert [s["label"] for s in pool.map(data.__getitem__, range(2, 20))] == list(range(2, 20))
    assert items.overlapped == thread_safe
