"""CIFAR, MNIST and fixed-length records."""

import gzip
import hashlib
import json
import os
import pickle
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from image_folders import images_by_row, labels

import feedline as fl
from feedline.formats import fixed_records
from feedline.io.arena import Arena

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 32, 32, 3), np.uint8)
PLANES = PIXELS.transpose(0, 3, 1, 2).reshape(5, -1)
LABELS = [7, 0, 9, 3, 3]


def all_pixels(data):
    rows = images_by_row(data.fetch(np.arange(len(data)), Arena()))
    return np.stack([rows[row] for row in range(len(data))])


def sha(array):
    return hashlib.sha256(array.tobytes()).hexdigest()


def records(*label_columns):
    return np.column_stack([*label_columns, PLANES]).astype(np.uint8).tobytes()


@pytest.mark.parametrize("name", ["cifar10_bin", "cifar10_py", "cifar100_bin", "cifar100_py"])
def test_cifar_matches_its_expected_answers(shared, name):
    expected = json.loads((shared / name / "expected.json").read_text())
    joined = {"train": [], "test": []}
    for file, facts in expected["files"].items():
        data = fl.open(next((shared / name).glob(f"*/{file}")))
        assert data.classes == expected.get("class_names", expected.get("fine_label_names"))
        assert data.spec == fl.Spec(facts["shape"], "uint8")
        assert labels(data) == facts.get("labels", facts.get("fine_labels"))
        assert sha(all_pixels(data)) == facts["sha256_all_pixels"]
        assert sha(data[1]["image"]) == facts["sha256_pixels_first_records"][1]
        if "filenames" in facts:
            assert data.column("name") == facts["filenames"]
        joined["test" if "test" in file else "train"].append(data)
    for split, parts in joined.items():
        data, reference = fl.open(shared / name, split), sum(parts[1:], parts[0])
        assert labels(data) == labels(reference)
        np.testing.assert_array_equal(all_pixels(data), all_pixels(reference))
    if "100" in name:
        coarse = fl.open(shared / name, "test", label="coarse_label", extra=["fine_label"])
        assert coarse.classes == expected["coarse_label_names"]
        facts = next(facts for file, facts in expected["files"].items() if "test" in file)
        assert labels(coarse) == facts["coarse_labels"]
        assert coarse.column("fine_label").tolist() == facts["fine_labels"]
    with pytest.raises(ValueError, match="split="):
        fl.open(shared / name)


def test_mnist_matches_its_expected_answers(shared):
    expected = json.loads((shared / "mnist/expected.json").read_text())
    for data in (fl.open(shared / "mnist"), fl.open(shared / "mnist", "test")):
        assert (labels(data), data[0]["image"].shape) == (expected["labels"], (28, 28, 1))
        assert sha(all_pixels(data)) == expected["sha256_all_pixels"]
    with pytest.raises(ValueError, match="no split 'train'"):
        fl.open(shared / "mnist", "train")


@pytest.fixture(scope="module", params=["in memory", "on disk"])
def either_way(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "on disk":
            patch.setattr(fixed_records, "MAX_RESIDENT_BYTES", 0)
        yield


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("columns", [[LABELS], [[19, 0, 1, 2, 3], LABELS]])
def test_a_cifar_file_under_any_name(tmp_path, columns):
    (tmp_path / "tmpx8f").write_bytes(records(*columns))
    data = fl.open(tmp_path / "tmpx8f")
    assert (labels(data), data.classes) == (LABELS, None)
    np.testing.assert_array_equal(all_pixels(data), PIXELS)
    np.testing.assert_array_equal(all_pixels(data.select([4, 0, 4])), PIXELS[[4, 0, 4]])


def test_a_file_that_shrinks_under_the_reader(tmp_path, monkeypatch):
    monkeypatch.setattr(fixed_records, "MAX_RESIDENT_BYTES", 0)
    (tmp_path / "test_batch.bin").write_bytes(records(LABELS))
    data = fl.open(tmp_path)
    os.truncate(tmp_path / "test_batch.bin", 3 * 3073 + 9)
    with pytest.raises(fl.errors.StorageError, match="has changed since"):
        data.fetch(np.array([2, 3, 0, 1]), Arena(3 * 3072))


def test_a_cut_off_cifar_file(tmp_path):
    (tmp_path / "data_batch_1.bin").write_bytes(records(LABELS)[:-100])
    with pytest.raises(ValueError, match=r"data_batch_1\.bin.*record 4, at offset 12,292"):
        fl.open(tmp_path)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_python_batches_in_every_protocol(tmp_path, protocol):
    batch = {"data": PLANES, "labels": [np.int64(label) for label in LABELS]}
    (tmp_path / "mine.pkl").write_bytes(pickle.dumps(batch, protocol))
    data = fl.open(tmp_path / "mine.pkl")
    assert labels(data) == LABELS
    np.testing.assert_array_equal(all_pixels(data), PIXELS)


def test_a_pickle_runs_nothing(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for batch, message in [
        (pickle.dumps({"data": MakesFolder()}), "mkdir, which is not allowed"),
        (pickle.dumps({"data": np.array([None])}), "not of numbers"),
        (pickle.dumps({"data": PLANES, "labels": LABELS})[:-50], "not a whole pickle"),
        (pickle.dumps({"data": PLANES, "labels": LABELS[1:]}), "lacks 'labels'"),
        (pickle.dumps({"data": PLANES, "labels": list("abcde")}), "lacks 'labels'"),
        (pickle.dumps({"labels": LABELS}), "lacks 'data'"),
    ]:
        (tmp_path / "data_batch_1").write_bytes(batch)
        with pytest.raises(fl.FeedlineError, match=message):
            fl.open(tmp_path)
    assert not (tmp_path / "made").exists()


@pytest.mark.usefixtures("either_way")
@settings(max_examples=25)
@given(
    axes=st.permutations("HWC").map("".join),
    shape=st.tuples(st.integers(1, 4), st.integers(1, 4), st.integers(1, 3)),
    label_bytes=st.sampled_from([1, 2, 4, 8]),
    order=st.sampled_from(["little", "big"]),
    label_first=st.booleans(),
    gaps=st.tuples(*[st.integers(0, 3)] * 3),
)
def test_any_record_layout(tmp_path_factory, axes, shape, label_bytes, order, label_first, gaps):
    pixels = PIXELS[:, : shape[0], : shape[1], : shape[2]]
    header, padding, footer = (bytes(gap) for gap in gaps)
    body = b""
    for image, label in zip(pixels, LABELS, strict=True):
        fields = [image.transpose(["HWC".index(axis) for axis in axes]).tobytes()]
        fields.insert(0 if label_first else 1, label.to_bytes(label_bytes, order))
        body += b"".join(fields) + padding
    path = tmp_path_factory.getbasetemp() / "records.dat"
    path.write_bytes(header + body + footer)
    layout = fl.RecordLayout(
        shape,
        axes,
        label_bytes,
        label_offset=0 if label_first else pixels[0].size,
        byte_order=order,
        record_bytes=len(body) // 5,
        header_bytes=len(header),
        footer_bytes=len(footer),
    )
    data = fl.open([path, path], record=layout)
    assert labels(data) == LABELS * 2
    np.testing.assert_array_equal(all_pixels(data), np.concatenate([pixels, pixels]))
    assert data.locate(6).endswith(f"record 1, offset {len(header) + len(body) // 5}")


@pytest.mark.parametrize(
    "arguments",
    [
        {"axes": "HW"},
        {"label_bytes": 3},
        {"record_bytes": 4},
        {"image_offset": 0},
        {"header_bytes": -1},
    ],
)
def test_impossible_layouts(arguments):
    with pytest.raises(fl.FeedlineError):
        fl.RecordLayout((2, 2), **arguments)


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


GREY = PIXELS[:, :28, :20, 0]


@pytest.mark.parametrize("suffixes", [[""], [".gz"], ["", ".gz"]])
def test_idx_plain_and_gzipped(tmp_path, suffixes):
    folder = tmp_path / "MNIST/raw"
    folder.mkdir(parents=True)
    for suffix in suffixes:
        pack = gzip.compress if suffix else bytes
        for split, count in (("train", 5), ("t10k", 2)):
            (folder / f"{split}-images-idx3-ubyte{suffix}").write_bytes(pack(idx(GREY[:count])))
            stored = idx(np.uint8(LABELS[:count]))
            (folder / f"{split}-labels-idx1-ubyte{suffix}").write_bytes(pack(stored))
    for data in (fl.open(tmp_path, "train"), fl.open(folder / f"train-images-idx3-ubyte{suffix}")):
        assert labels(data) == LABELS
        np.testing.assert_array_equal(all_pixels(data), GREY[..., None])
    assert len(fl.open(folder, "test")) == 2


@pytest.mark.parametrize(
    ("images", "count", "message"),
    [
        (idx(GREY), 4, "5 images, but .* 4 labels"),
        (idx(GREY)[:-560], 5, "4 images, but its header says 5"),
        (gzip.compress(idx(GREY))[:-20], 5, "cut-off gzip"),
        (gzip.compress(idx(GREY)[:-1]), 5, "holds only 2,799"),
        (gzip.compress(struct.pack(">4I", 0x803, 5, 1 << 20, 1 << 20)), 5, "at most"),
    ],
    ids=range(5),
)
def test_damaged_idx(tmp_path, images, count, message):
    (tmp_path / "train-images.idx3-ubyte").write_bytes(images)
    (tmp_path / "train-labels.idx1-ubyte").write_bytes(idx(np.uint8(LABELS[:count])))
    with pytest.raises(ValueError, match=message):
        fl.open(tmp_path)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_emnist_is_upright(tmp_path, pack):
    upright = np.arange(2 * 3 * 5, dtype=np.uint8).reshape(2, 3, 5, 1)
    stored = upright.swapaxes(1, 2)
    (file := tmp_path / "emnist-letters-test-images-idx3-ubyte").write_bytes(
        pack(idx(stored[..., 0]))
    )
    data, as_stored = fl.open(file), fl.open(file, transposed=False)
    assert np.array_equal(fl.Loader(data, batch_size=2).peek()["image"], upright)
    assert np.array_equal(all_pixels(as_stored), stored)
    assert data.fingerprint() == as_stored.fingerprint()
