"""Finding the files, and the meaning of their keys."""

import gzip
import pickle
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from record_files import example, framed, labelled, outcomes, picture, write, write_tfrecord

import feedline as fl
from feedline.errors import ArgumentError, DataWarning, FormatError, SampleError, SplitError
from feedline.io.arena import Arena

JPEG, PNG = picture(0), picture(1, "PNG")
BOXES = {"ymin": [0.0, 0.25], "xmin": [0.125, 0.5], "ymax": [0.5, 1.0], "xmax": [0.25, 0.75]}
ROWS = [[0.0, 0.125, 0.5, 0.25], [0.25, 0.5, 1.0, 0.75]]


@pytest.fixture
def opened(tmp_path):
    return lambda samples, **options: fl.open(write_tfrecord(tmp_path / "a", samples), **options)


def boxes(prefix="image/object/bbox/", corners=BOXES):
    return {prefix + name: values for name, values in corners.items()}


def labels(data):
    return data.column("label").tolist()


def test_a_file_a_folder_a_list_and_a_glob(tmp_path):
    folder = tmp_path / "my [data]"
    second = write_tfrecord(folder / "train-00001-of-00002", labelled(2, 2))
    first = write_tfrecord(folder / "train-00000-of-00002", labelled(2))
    write_tfrecord(folder / "validation-00000-of-00001", labelled(1, 9))
    for clutter in ("train-00000-of-00002.idx", "labels.txt", "._train-00000-of-00002", "LICENSE"):
        write(folder / clutter, b"0 123\n")
    assert labels(fl.open(first)) == [0, 1]
    assert labels(fl.open([second, first])) == [2, 3, 0, 1]
    assert labels(fl.open(folder / "train-*")) == labels(fl.open(folder, "train")) == [0, 1, 2, 3]
    assert labels(fl.open(folder, "val")) == [9]
    with pytest.raises(SplitError, match="'train', 'validation'"):
        fl.open(folder)


def test_split_folders_and_lists_of_folders(tmp_path):
    write_tfrecord(tmp_path / "train" / "a.tfrecord", labelled(2))
    write_tfrecord(tmp_path / "valid" / "a.tfrecord", labelled(1, 5))
    assert labels(fl.open(tmp_path, "validation")) == [5]
    assert labels(fl.open([tmp_path / "valid", tmp_path / "train"])) == [5, 0, 1]


def test_compression_is_told_from_content_file_by_file(tmp_path):
    def in_two_members(data):
        return gzip.compress(data[:900]) + gzip.compress(data[900:]) + bytes(50)

    ways = [gzip.compress, bytes, zlib.compress, in_two_members]
    for number, compress in enumerate(ways):
        write_tfrecord(tmp_path / f"{number}.tfrecord", labelled(3, 3 * number), compress)
        write_tfrecord(tmp_path / f"{number}-empty.tfrecord", [], compress)
    write_tfrecord(tmp_path / "plain.tfrecord.gz", labelled(1, 12))
    assert list(fl.open(tmp_path)) == labelled(13)


@pytest.mark.parametrize("length", [0x9C78, 0x088B1F])
def test_a_length_that_looks_like_compression(opened, length):
    padding = length - 1000
    padding += length - len(example({"image": JPEG + bytes(padding)}))
    sample = {"image": JPEG + bytes(padding)}
    assert len(example(sample)) == length
    assert list(opened([sample])) == [sample]


def test_unusual_keys_are_listed_with_their_types(opened):
    samples = [{"photo": JPEG, "y": 3, "weights": [0.5, 1.5]}]
    listing = r"'photo' \(bytes\), 'weights' \(float\[2\]\), 'y' \(int64\)"
    with pytest.raises(FormatError, match=listing + ".*image="):
        opened(samples)
    for wrong in (
        {"image": "y"},
        {"image": "photo", "label": "z"},
        {"image": "photo", "extra": "z"},
    ):
        with pytest.raises(ArgumentError, match=listing):
            opened(samples, **wrong)
    assert list(opened(samples, image="photo", label="y")) == [{"image": JPEG, "label": 3}]
    assert list(opened(samples, image="photo")) == [{"image": JPEG}]


@pytest.mark.parametrize(
    ("prefix", "mask_key"),
    [
        ("image/object/bbox/", "image/segmentation/class/encoded"),
        ("label/object/bbox/", "label/segmentation/encoded"),
    ],
)
def test_voc_boxes_and_masks(opened, prefix, mask_key):
    stored = {
        "image/encoded": JPEG,
        "image/name": "2007_27",
        mask_key: PNG,
        prefix + "label": [4, 7],
    }
    data = opened([stored | boxes(prefix)])
    assert data.fields == ("mask", "boxes", "box_labels")
    assert (data[0]["mask"], data.column("name")) == (PNG, ["2007_27"])
    assert (data[0]["boxes"].tolist(), data[0]["box_labels"].tolist()) == (ROWS, [4, 7])
    assert opened([stored | boxes(prefix)], boxes=False, mask=False).fields == ()


def test_boxes_are_found_when_only_a_late_record_has_them(opened):
    data = opened([{"image": JPEG}] * 500 + [{"image": JPEG} | boxes()])
    assert data[0]["boxes"].shape == (0, 4)
    assert [len(found) for found in data.column("boxes")] == [0] * 500 + [2]


@pytest.mark.parametrize("number", [int, float])
def test_boxes_in_pixels_become_fractions(opened, number):
    sides = {"y": 40, "x": 80}
    pixels = {name: [number(v * sides[name[0]]) for v in values] for name, values in BOXES.items()}
    sample = {"image": JPEG} | boxes(corners=pixels)
    data = opened([sample | {"image/height": 40, "image/width": 80}, sample])
    assert data[0]["boxes"].tolist() == ROWS
    with pytest.raises(SampleError, match="in pixels"):
        data[1]


def test_uneven_boxes_spoil_their_own_row_only(opened):
    good = {"image": JPEG, "image/object/class/label": [1, 2]} | boxes()
    data = opened(
        [good | {"image/object/bbox/xmax": [0.5]}, good | {"image/object/class/label": 1}, good]
    )
    fetched = data.fetch(np.arange(3), Arena())
    assert "lack coordinates" in fetched.errors[0] and "one label for each" in fetched.errors[1]
    assert fetched.images[0].rows.tolist() == [2]
    assert fetched.fields["boxes"][2].tolist() == ROWS


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_raw_pixels_of_several_sizes(opened, dtype):
    generator = np.random.default_rng(0)
    images = [generator.integers(0, 255, (h, 5, 3)).astype(dtype) for h in (4, 7, 4)]
    masks = [generator.integers(0, 9, image.shape[:2], np.uint8) for image in images]
    samples = [
        {
            "image_raw": i.tobytes(),
            "mask_raw": m.tobytes(),
            "height": len(i),
            "width": 5,
            "depth": 3,
        }
        for i, m in zip(images, masks, strict=True)
    ]
    data = opened([*samples, samples[0] | {"height": 2**62 + 4}])
    assert data.spec == fl.Spec([None, 5, 3], dtype)
    fetched = data.fetch(np.arange(4), Arena())
    found = fetched.copied_images()
    assert sorted(found) == [0, 1, 2] and "bytes, not" in fetched.errors[3]
    for row, image in found.items():
        np.testing.assert_array_equal(image, images[row], strict=True)
        np.testing.assert_array_equal(fetched.fields["mask"][row], masks[row])


def test_image_raw_may_hold_a_file(opened):
    assert opened([{"image_raw": JPEG, "height": 12, "width": 16, "depth": 3}])[0]["image"] == JPEG


def test_raw_pixels_without_a_size(opened):
    samples = [{"image": bytes(range(12))}]
    with pytest.warns(DataWarning, match="shape="):
        opened(samples)
    assert (
        opened(samples, shape=(3, 4))[0]["image"].tolist()
        == np.arange(12).reshape(3, 4, 1).tolist()
    )
    assert opened([samples[0] | {"shape": [2, 2, 3]}])[0]["image"].shape == (2, 2, 3)
    with pytest.raises(ArgumentError, match="12 bytes"):
        opened(samples, shape=(5, 4))


def test_labels_come_as_stored(opened):
    def stored(*values):
        return opened([{"image": JPEG, "label": value} for value in values]).column("label")

    np.testing.assert_array_equal(stored(1, -1, 2**40), np.array([1, -1, 2**40]), strict=True)
    np.testing.assert_array_equal(stored(0.5, 2.0), np.float32([0.5, 2]), strict=True)
    assert stored([1, 0], [0, 1]).tolist() == [[1, 0], [0, 1]]
    assert [each.tolist() for each in stored([1, 5], [2])] == [[1, 5], [2]]


def test_class_names_are_numbered_over_all_splits(tmp_path):
    for split, names in {"train": ["dog", "éland", "cat"], "test": ["éland", "dog"]}.items():
        write_tfrecord(tmp_path / f"{split}.tfrecord", [{"image": JPEG, "label": n} for n in names])
    data = fl.open(tmp_path, "test")
    assert (data.classes, outcomes(data)) == (["cat", "dog", "éland"], [2, 1])
    assert labels(fl.open(tmp_path, "test", classes=["éland", "dog"])) == [0, 1]
    with pytest.raises(FormatError, match="not in the class list"):
        fl.open(tmp_path, "train", classes=["dog"])


def test_a_label_that_is_a_picture_is_the_mask(opened):
    assert list(opened([{"image": JPEG, "label": PNG}])) == [{"image": JPEG, "mask": PNG}]


def test_extra_gives_any_feature(opened):
    first = {"image": JPEG, "text": "é", "blob": b"\xff\0", "tags": ["a", "b"], "n": 1, "v": [0.5]}
    second = first | {"tags": ["c"], "n": 2, "v": [1.0, 2.0], "rare": 7}
    data = opened([first, second], extra=["text", "blob", "tags", "n", "v", "rare"])
    fields = data.fetch(np.arange(2), Arena()).fields
    assert (fields["text"], fields["blob"]) == (["é"] * 2, [b"\xff\0"] * 2)
    assert (fields["tags"], fields["n"].tolist()) == ([["a", "b"], ["c"]], [1, 2])
    assert [each.tolist() for each in fields["v"] + fields["rare"]] == [[0.5], [1, 2], [], [7]]
    assert data.column("tags") == data.column("tags") == fields["tags"]
    with pytest.raises(ArgumentError, match="replace"):
        opened([first | {"index": 1}], extra="index")


@given(st.lists(st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1), min_size=1, max_size=4))
def test_any_integers_come_back(tmp_path_factory, rows):
    samples = [{"image": JPEG, "n": row} for row in rows]
    data = fl.open(write_tfrecord(tmp_path_factory.mktemp("n") / "a", samples), extra="n")
    assert [np.reshape(sample["n"], -1).tolist() for sample in data] == rows


def test_records_that_are_no_examples(tmp_path):
    with pytest.raises(FormatError, match=r"record 0.*not a tf.train.Example"):
        fl.open(write(tmp_path / "a.tfrecord", framed(b"\xff\xff\xff")))


def test_a_fetch_keeps_to_the_arena(opened):
    data = opened(labelled(10))
    fetched = data.fetch(np.arange(10)[::-1].copy(), Arena(budget=4 * len(JPEG)))
    assert fetched.fields["label"].tolist() == [9, 8, 7] and fetched.count == 3


def test_pickling_and_moving_keep_the_fingerprint(tmp_path):
    here = fl.open(write_tfrecord(tmp_path / "here" / "a", labelled(3)))
    there = fl.open(write_tfrecord(tmp_path / "there" / "a", labelled(3), gzip.compress))
    assert list(pickle.loads(pickle.dumps(there))) == labelled(3)
    assert here.fingerprint() == there.fingerprint()
    assert (
        here.fingerprint() != fl.open(write_tfrecord(tmp_path / "a", labelled(3, 1))).fingerprint()
    )
    assert here.column("name") == ["a#0", "a#1", "a#2"]


@pytest.mark.parametrize("pixels", [[0.5] * 12, [5] * 12])
def test_pixels_in_a_list_of_numbers_are_named_as_the_cause(opened, pixels):
    with pytest.raises(FormatError, match="'image' is a list of numbers"):
        opened([{"image": pixels, "label": 1}], shape=(2, 2, 3))
