import gzip
import io
import json
import pickle
import subprocess
import tarfile

import numpy as np
import pytest
from archive_files import tarred
from record_files import labelled, outcomes, picture, write, write_tar

import feedline as fl
from feedline.errors import ArgumentError, DataWarning, FormatError, NotFoundError
from feedline.io.arena import Arena

JPEG, PNG = picture(0), picture(1, "PNG")


@pytest.fixture
def opened(tmp_path):
    return lambda members, **options: fl.open(write_tar(tmp_path / "a.tar", members), **options)


def members(count, start=0, prefix=""):
    numbers = range(start, start + count)
    return [
        m for i in numbers for m in [(f"{prefix}{i}.jpg", picture(i)), (f"{prefix}{i}.cls", str(i))]
    ]


def test_brace_patterns_and_gzip(tmp_path):
    for shard, compress in enumerate([bytes, gzip.compress, bytes]):
        write_tar(tmp_path / f"train-{shard:03}.tar", members(2, 2 * shard), compress)
    write_tar(tmp_path / "val-000.tar", members(1, 9))
    assert list(fl.open(tmp_path / "train-{000..002}.tar")) == labelled(6)
    assert outcomes(fl.open(tmp_path / "{val,train}-000.tar")) == [9, 0, 1]
    assert outcomes(fl.open(tmp_path, "validation")) == [9]
    with pytest.raises(NotFoundError, match="train-003"):
        fl.open(tmp_path / "train-{000..003}.tar")


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_and_non_ascii_names(tmp_path, format):
    prefix = "v1.0/" + "é" * 40 + "/" + "x" * 60
    data = fl.open(write_tar(tmp_path / "a", members(2, prefix=prefix), format=format))
    assert list(data) == labelled(2)
    assert data.column("name") == [prefix + "0", prefix + "1"]


def test_a_folder_as_tar_packs_it(tmp_path):
    clutter = [".DS_Store", "._0.jpg", "__MACOSX/0.jpg", "LICENSE", "__meta__/a.json", "Thumbs.db"]
    for name in clutter:
        write(tmp_path / "files" / name, b"clutter")
    for name, content in members(3):
        write(
            tmp_path / "files" / name.upper(),
            content if name.endswith("jpg") else f"{content}\r\n".encode(),
        )
    subprocess.run(
        ["tar", "--sort=name", "-czf", "a.tgz", "-C", "files", "."], cwd=tmp_path, check=True
    )
    assert list(fl.open(tmp_path / "a.tgz")) == labelled(3)


def test_concatenated_tars_are_read_to_the_end(tmp_path):
    parts = [write_tar(tmp_path / "a.tar", members(2, start)).read_bytes() for start in (0, 2)]
    assert list(fl.open(write(tmp_path / "a.tar", b"".join(parts)))) == labelled(4)


def test_members_may_lie_apart(opened):
    data = opened(members(3)[::2] + members(3)[:0:-2] + [("3.jpg", JPEG), ("4.cls", "4")])
    assert list(pickle.loads(pickle.dumps(data[:3]))) == labelled(3)
    assert data.column("name") == list("01234") and data.format == "webdataset"
    assert "no field 'cls': its members '3.jpg'" in outcomes(data)[3]
    assert "no field 'jpg'" in outcomes(data)[4]


@pytest.mark.parametrize(
    "keys",
    [
        ["scan.v2"],
        ["a.v2", "b.v2"],
        ["a", "scan.v2", "b"],
        ["a", "a.1", "b", "b.1.2"],
        ["frame.001", "frame.002"],
        ["p_jpg.rf.1f", "p_jpg.rf.2e", "v1.0/St. Louis"],
    ],
    ids=str,
)
@pytest.mark.parametrize("label", ["cls", "cls.txt"])
def test_names_may_hold_dots(opened, keys, label):
    parts = [{"jpg": picture(n), label: str(n), "mask.png": PNG} for n in range(len(keys))]
    stored = [(f"{k}.{f}", v) for k, own in zip(keys, parts, strict=True) for f, v in own.items()]
    for order in (stored, sorted(stored, key=lambda member: member[0].rpartition(".")[2] != "jpg")):
        data = opened(order)
        assert list(data) == [sample | {"mask": PNG} for sample in labelled(len(keys))]
        assert data.column("name") == keys


def test_several_images_of_a_sample_stay_its_fields(opened):
    stored = [(f"{n}.{side}.jpg", picture(n)) for n in range(2) for side in ("left", "right")]
    with pytest.raises(FormatError, match=r"give the fields 'left\.jpg', 'right\.jpg'.*image="):
        opened(stored)
    assert len(opened(stored, image="left.jpg")) == 2
    assert outcomes(
        opened([("a.v2.jpg", JPEG), ("a.v2.cls", "7")], image="v2.jpg", label="v2.cls")
    ) == [7]


def test_scattered_members_in_a_file_that_is_cut_short(tmp_path):
    whole = write_tar(tmp_path / "a.tar", members(3)[1::2] + members(3)[::2]).read_bytes()
    found = outcomes(fl.open(write(tmp_path / "a.tar", whole[: whole.index(picture(2)) + 9])))
    assert found[:2] == [0, 1] and "no field 'jpg'" in found[2] and "cut short" in found[3]


def test_a_sample_that_is_larger_than_the_arena(opened):
    data = opened(members(3)[::2] + members(3)[1::2])
    assert data.fetch(np.array([2, 0]), Arena(10)).copied_images()[0] == picture(2)


def test_mixed_encodings_masks_and_no_label(opened):
    data = opened([("a.jpg", JPEG), ("a.mask.png", PNG), ("b.png", PNG), ("b.mask.png", PNG)])
    assert list(data) == [{"image": JPEG, "mask": PNG}, {"image": PNG, "mask": PNG}]


@pytest.mark.parametrize(
    ("field", "stored", "labels", "classes"),
    [
        ("cls", ["dog\n", "cat"], [1, 0], ["cat", "dog"]),
        ("cls", ["1", "0.5"], [1.0, 0.5], None),
        ("json", ['{"label": 4}', '{"label": 2}'], [4, 2], None),
        ("json", ['{"label": "b"}', '{"label": "a"}'], [1, 0], ["a", "b"]),
        ("json", ['{"label": [1, 0]}', '{"label": [0, 1]}'], [[1, 0], [0, 1]], None),
    ],
)
def test_other_kinds_of_label(opened, field, stored, labels, classes):
    data = opened(
        [m for i, s in enumerate(stored) for m in [(f"{i}.jpg", JPEG), (f"{i}.{field}", s)]]
    )
    assert np.array(outcomes(data)).tolist() == data.column("label").tolist() == labels
    assert data.classes == classes


def test_a_bad_label_is_a_bad_sample(opened):
    found = outcomes(opened([*members(2), ("x.jpg", JPEG), ("x.cls", "?"), ("y.jpg", JPEG)]))
    assert found[:2] == [0, 1] and "not a whole number" in found[2] and "no field 'cls'" in found[3]
    texts = ['{"Info": {"id": 3}}', '{"Info": {}}', "{"]
    stored = [m for i, text in enumerate(texts) for m in [(f"{i}.jpg", JPEG), (f"{i}.json", text)]]
    found = outcomes(opened(stored, label="json.Info.id"))
    assert found[0] == 3 and "has no 'Info.id'" in found[1] and "cannot be read" in found[2]


def test_extra_fields_are_decoded_by_suffix(opened):
    np.save(array := io.BytesIO(), np.arange(3))
    notes = {"size": [1, 2]}
    stored = {
        "jpg": JPEG,
        "txt": "é",
        "json": json.dumps(notes),
        "npy": array.getvalue(),
        "bin": b"\0",
    }
    stored = [(f"a.{field}", value) for field, value in stored.items()]
    sample = opened(stored, extra=["txt", "json", "json.size", "npy", "bin"])[0]
    assert sample.pop("npy").tolist() == [0, 1, 2]
    assert sample == {"image": JPEG, "txt": "é", "json": notes, "json.size": [1, 2], "bin": b"\0"}
    with pytest.raises(ArgumentError, match="The fields are 'bin', 'jpg', 'json'"):
        opened(stored, extra="caption")


@pytest.mark.parametrize("unpacked", ["pets/cat/a.jpg", "cat/a.jpg"])
def test_the_archive_that_a_dataset_came_in_is_passed_over(tmp_path, unpacked):
    write_tar(tmp_path / "pets.tar.gz", [("pets/cat/a.jpg", PNG)], gzip.compress)
    write(tmp_path / unpacked, JPEG)
    assert list(fl.open(tmp_path)) == [{"image": JPEG, "label": 0}]


@pytest.mark.filterwarnings("error::feedline.errors.DataWarning")
def test_a_packed_folder_of_classes_has_labels_unless_it_is_read_as_webdataset(opened):
    packed = [("pets/cat/0.jpg", JPEG), ("pets/dog/0.jpg", JPEG)]
    with pytest.warns(DataWarning, match="'pets/cat', 'pets/dog', are not classes"):
        assert "label" not in opened(packed, format="webdataset").fields
    assert opened(packed).classes == opened(packed, format="folder").classes == ["cat", "dog"]
    assert len(opened(packed, label=False)) == 2
    assert len(opened([("all/0.jpg", JPEG), ("all/1.jpg", JPEG)])) == 2


def test_labels_in_a_folder_of_their_own(tmp_path):
    members = {f"images/{n}.jpg": picture(n) for n in range(3)}
    members |= {f"labels/{n}.cls": b"%d" % (n + 5) for n in (2, 0, 1)}
    data = fl.open(write(tmp_path / "a.tar", tarred(members)))
    assert [(s["image"], s["label"]) for s in data] == [(picture(n), n + 5) for n in range(3)]
