"""Which archives `open` takes for folders, and which for shards."""

import numpy as np
import pytest
from archive_files import tarred, zipped
from image_folders import picture, write
from layout_files import named, put
from scipy.io import loadmat, savemat

import feedline as fl
from feedline.errors import FormatError
from feedline.formats.known.matlab import read_variables

pytestmark = pytest.mark.filterwarnings("error::feedline.errors.DataWarning")

SYNSETS = {"n0144_1.JPEG": "n0144", "n0144_2.JPEG": "n0144", "n0931_1.JPEG": "n0931"}


def images(*names):
    return {name: picture(name) for name in names}


def class_tars():
    of_class = {own: [n for n in SYNSETS if SYNSETS[n] == own] for own in SYNSETS.values()}
    return {f"{own}.tar": tarred(images(*names)) for own, names in of_class.items()}


def save(root, files):
    root.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (root / name).write_bytes(content)
    return root


def test_a_tar_for_each_class(tmp_path):
    folder = save(tmp_path / "set/train", class_tars())
    write(tmp_path, "set/val/n0931/a.JPEG")
    save(tmp_path, {"whole.tar": tarred(class_tars())})
    for path in folder, f"{folder}/*.tar", tmp_path / "whole.tar":
        assert named(fl.open(path)) == SYNSETS
    assert named(fl.open(tmp_path / "set", "train")) == SYNSETS
    assert fl.open(tmp_path / "set", "val")[0]["label"] == 1


def test_imagenet_as_its_three_files(tmp_path):
    fields = [("ILSVRC2012_ID", "O"), ("WNID", "O"), ("num_children", "O")]
    synsets = np.array([(1, "n0931", 0), (2, "n0144", 0)], fields)
    savemat(tmp_path / "meta.mat", {"synsets": synsets}, do_compression=True)
    devkit = {"meta.mat": (tmp_path / "meta.mat").read_bytes()}
    devkit["ILSVRC2012_validation_ground_truth.txt"] = b"1\n"
    devkit = {f"ILSVRC2012_devkit_t12/data/{name}": own for name, own in devkit.items()}
    files = {
        "ILSVRC2012_img_train.tar": tarred(class_tars()),
        "ILSVRC2012_img_val.tar": tarred(images("ILSVRC2012_val_00000001.JPEG")),
        "ILSVRC2012_devkit_t12.tar.gz": tarred(devkit, "w:gz"),
    }
    root = save(tmp_path / "set", files)
    assert named(fl.open(root, "train")) == SYNSETS
    assert fl.open(root, "val")[0]["label"] == 1


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_archives_as_splits_and_beside_a_table(tmp_path, pack):
    suffix = "zip" if pack is zipped else "tar"
    train, val = pack(images("ant/1.jpg", "bee/2.jpg")), pack(images("bee/3.jpg", "ant/4.jpg"))
    root = save(tmp_path / "a", {f"train.{suffix}": train, f"val.{suffix}": val})
    assert (
        named(fl.open(root, "val"))
        == named(fl.open(root / f"val.{suffix}"))
        == {"3.jpg": "bee", "4.jpg": "ant"}
    )
    root = save(tmp_path / "b", {f"photos.{suffix}": pack(images("1.jpg", "2.jpg"))})
    put(root / "labels.csv", "id,label", "1,dog", "2,cat")
    assert named(fl.open(root)) == {"1.jpg": "dog", "2.jpg": "cat"}


def test_the_download_beside_its_files_is_left_alone(tmp_path):
    save(write(tmp_path, "cat/1.jpg", "dog/2.jpg"), {"pets.zip": b"PK cut short"})
    assert fl.open(tmp_path).classes == ["cat", "dog"]


@pytest.mark.parametrize("names", [("000.tar", "001.tar"), ("7f3a.tar", "c91e.tar")])
def test_shards_are_no_classes(tmp_path, names):
    save(tmp_path, {name: tarred(images(f"x{n}.jpg")) for n, name in enumerate(names)})
    assert (fl.open(tmp_path).format, fl.open(tmp_path).fields) == ("webdataset", ())


def test_class_folders_within_shards(tmp_path):
    shards = {f"set-{n:03}.tar": tarred(images(f"cat/{n}.jpg", f"dog/{n + 5}.jpg")) for n in (0, 1)}
    assert named(fl.open(save(tmp_path, shards))) == {
        "0.jpg": "cat",
        "1.jpg": "cat",
        "5.jpg": "dog",
        "6.jpg": "dog",
    }


def test_labels_that_follow_all_the_images(tmp_path):
    members = images(*(f"{n}.jpg" for n in range(40))) | {f"{n}.txt": b"a" for n in range(40)}
    assert fl.open(save(tmp_path, {"a.tar": tarred(members)}) / "a.tar").format == "webdataset"


@pytest.mark.parametrize("packed", [False, True])
def test_matlab_lists_equal_scipys_and_damage_is_an_error(tmp_path, packed):
    rows = np.array(
        [(7, "é.jpg", []), (300, "b", [1.5, 2])], [("n", "O"), ("file", "O"), ("more", "O")]
    )
    path = tmp_path / "a.mat"
    savemat(
        path, {"rows": rows, "names": np.array(["a", "long name"], object)}, do_compression=packed
    )
    ours, theirs = read_variables(str(path)), loadmat(path)
    assert ours["names"] == [cell.item() for cell in theirs["names"].flat]
    for row, own in zip(theirs["rows"].flat, ours["rows"], strict=True):
        assert own == {
            "n": row["n"].ravel().tolist(),
            "file": row["file"].item(),
            "more": row["more"].ravel().tolist(),
        }
    sound, refusals = path.read_bytes(), 0
    for at in range(128, len(sound)):
        path.write_bytes(sound[:at] + b"\xc8" + sound[at + 1 :])
        try:
            read_variables(str(path))
        except FormatError:
            refusals += 1
    assert refusals > 20


def test_a_folder_in_the_archive_of_a_split(tmp_path):
    train, val = (
        zipped(images("train/ant/1.jpg", "train/bee/2.jpg")),
        zipped(images("val/bee/3.jpg")),
    )
    save(tmp_path, {"train.zip": train, "val.zip": val})
    assert fl.open(tmp_path / "val.zip/val").classes == ["ant", "bee"]


def test_boxes_beside_their_images_in_a_tar(tmp_path):
    members = images("set/a.jpg") | {"set/a.txt": b"0 0.5 0.5 0.2 0.2\n"}
    assert "boxes" in fl.open(save(tmp_path, {"a.tar": tarred(members)}) / "a.tar").fields


def test_another_kind_of_archive(tmp_path):
    with pytest.raises(FormatError, match=r"unpack 'a\.7z' first"):
        fl.open(save(tmp_path, {"a.7z": b"7z\xbc\xaf\x27\x1c"}) / "a.7z")
