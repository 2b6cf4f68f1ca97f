"""The usual layouts, with the other names and stray files that people's own folders have."""

import json
import shutil

import numpy as np
import pytest
from image_folders import write
from layout_files import follow_hints, named, put
from scipy.io import savemat

import feedline as fl

pytestmark = pytest.mark.filterwarnings("error::feedline.errors.DataWarning")


@pytest.mark.parametrize("level", ["data", "photos", "Images"])
def test_a_folder_between_split_and_classes(tmp_path, level):
    write(tmp_path, *(f"train/{level}/{name}/1.jpg" for name in ("cat", "dog", "owl")))
    write(tmp_path, f"val/{level}/dog/2.jpg", f"val/{level}/owl/3.jpg")
    val = tmp_path / "val"
    for data in fl.open(tmp_path, "val"), fl.open(val), fl.open(val / level):
        assert data.column("label").tolist() == [1, 2]


def test_a_preview_beside_the_only_folder(tmp_path):
    write(tmp_path, "preview.png", "pets/cat/1.jpg", "pets/dog/2.jpg")
    assert named(fl.open(tmp_path)) == {"1.jpg": "cat", "2.jpg": "dog"}


@pytest.mark.parametrize("header", ["Image,Id", "sample,type"])
def test_unusual_titles(tmp_path, header):
    write(tmp_path, "train/a.jpg", "train/b.jpg", "train/c.jpg")
    put(tmp_path / "train.csv", header, "a,w_1", "b,w_2", "c,w_1")
    assert named(fl.open(tmp_path, "train")) == {"a.jpg": "w_1", "b.jpg": "w_2", "c.jpg": "w_1"}


@pytest.mark.parametrize(
    "names", [("7", "80"), ("7.0", "80.0"), ("007.jpg", "080.jpg"), ("007.dcm", "080.dcm")]
)
def test_names_that_lost_their_zeros_or_have_another_suffix(tmp_path, names):
    write(tmp_path, "images/007.JPG", "images/080.png")
    put(tmp_path / "data.csv", "id,label", f"{names[0]},dog", f"{names[1]},cat")
    assert named(fl.open(tmp_path)) == {"007.JPG": "dog", "080.png": "cat"}


@pytest.mark.parametrize(
    "rows", [("id,label", "0,cat", "1,dog"), ("animal,count", "cat,1", "dog,1")]
)
def test_a_table_about_the_classes_names_no_images(tmp_path, rows):
    files = [f"{pet}/{name}.png" for pet in ("cat", "dog") for name in ("000", "001", pet)]
    put(write(tmp_path, *files) / "about.csv", *rows)
    assert fl.open(tmp_path).column("label").tolist() == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize("table", ["data.csv", "labels.xlsx"])
def test_labels_that_cannot_be_matched_are_not_dropped(tmp_path, table):
    put(write(tmp_path, "pics/x1.jpg", "pics/x2.jpg") / table, "id,label", "1,dog", "2,cat")
    assert [data.fields for data in follow_hints(tmp_path, "seems to hold labels")] == [()]


@pytest.mark.parametrize("folder", ["train/train", "images/train"])
def test_a_nested_split_folder_finds_its_table(tmp_path, folder):
    write(
        tmp_path, f"{folder}/1.jpg", f"{folder}/2.jpg", f"{folder}/1.jpg".replace("train", "test")
    )
    put(tmp_path / "train.csv", "id,label", "1,dog", "2,cat")
    assert named(fl.open(tmp_path / folder)) == {"1.jpg": "dog", "2.jpg": "cat"}


def test_splits_whose_tables_have_other_titles(tmp_path):
    write(tmp_path, "train/1.jpg", "train/2.jpg", "val/3.jpg")
    put(tmp_path / "train.csv", "file,label", "1.jpg,cat", "2.jpg,dog")
    put(tmp_path / "val.csv", "Image,Class", "3.jpg,dog")
    assert fl.open(tmp_path, "val")[0]["label"] == 1


def test_a_split_column_called_usage(tmp_path):
    write(tmp_path, "1.jpg", "2.jpg")
    put(tmp_path / "all.csv", "file,label,Usage", "1.jpg,cat,Training", "2.jpg,dog,Test")
    assert named(fl.open(tmp_path, "test")) == {"2.jpg": "dog"}


def test_imagenette_keeps_its_folders_beside_its_noisy_labels(tmp_path):
    files = [f"{s}/{c}/{s}{c}{n}.jpg" for s in ("train", "val") for c in "xy" for n in (1, 2)]
    rows = [f"{f},{f.split('/')[1]},{'xy'[n % 2]},{'val' in f}" for n, f in enumerate(files)]
    header = "path,noisy_labels_0,noisy_labels_50,is_valid"
    put(write(tmp_path, *files) / "noisy_imagenette.csv", header, *rows)
    for data in fl.open(tmp_path, "val"), fl.open(tmp_path / "train"):
        assert data.column("label").tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("stored", "split", "right"),
    [
        ({"dog": ["1.jpg"], "cat": ["2.jpg"]}, None, {"1.jpg": "dog", "2.jpg": "cat"}),
        ({"labels": [["00000/1.jpg", 4], ["00000/2.jpg", 0]]}, None, {"1.jpg": 4, "2.jpg": 0}),
        ({"train": [["1.jpg", "dog"]], "val": [["2.jpg", "cat"]]}, "val", {"2.jpg": "cat"}),
    ],
)
def test_json_objects_of_lists(tmp_path, stored, split, right):
    put(write(tmp_path, "00000/1.jpg", "00000/2.jpg") / "dataset.json", json.dumps(stored))
    assert named(fl.open(tmp_path, split)) == right


def test_an_unpacked_split_has_the_classes_of_a_packed_one(tmp_path):
    root = write(tmp_path / "set", "val/dog/3.jpg")
    shutil.make_archive(root / "train", "zip", write(tmp_path / "x", "cat/1.jpg", "dog/2.jpg"))
    assert fl.open(root, "val")[0]["label"] == 1


def test_imagenet_validation_images_far_from_their_labels(tmp_path):
    image = "val/ILSVRC2012_val_00000001.JPEG"
    kaggle = write(tmp_path / "kaggle/ILSVRC/Data/CLS-LOC", image, "train/n01/a.JPEG")
    rows = "ImageId,PredictionString", "ILSVRC2012_val_00000001,n02 1 2 3 4"
    put(tmp_path / "kaggle/LOC_val_solution.csv", *rows)
    put(tmp_path / "kaggle/LOC_synset_mapping.txt", "n01 tench", "n02 goldfish")

    official = write(tmp_path / "official", image)
    truth = put(tmp_path / "devkit/data/ILSVRC2012_validation_ground_truth.txt", "1")
    fields = [("ILSVRC2012_ID", "O"), ("WNID", "O"), ("num_children", "O")]
    synsets = np.array([(1, "n02", 0), (2, "n01", 0)], fields)
    savemat(truth.parent / "meta.mat", {"synsets": synsets})
    shutil.make_archive(official / "ILSVRC2012_devkit_t12", "gztar", tmp_path, "devkit")
    for root in kaggle, official:
        for data in fl.open(root, "val"), fl.open(root / "val"):
            assert (data.classes, data[0]["label"]) == (["n01", "n02"], 1)


def test_masks_with_a_prefix_among_many_images(tmp_path):
    write(tmp_path, *(f"{start}_{n}.png" for start in ("image", "mask") for n in range(40)))
    data = fl.open(tmp_path, palette=[(0, 0, 0)], other_pixels=255)
    assert (len(data), data.fields) == (40, ("mask",))


def test_photos_of_people_in_masks_are_no_masks(tmp_path):
    write(tmp_path, "mask_1.png", "mask_2.png", "nomask_1.png", "nomask_2.png")
    assert len(fl.open(tmp_path)) == 4


def test_captions_beside_a_glob_and_beside_images_with_masks(tmp_path):
    write(tmp_path, "images/1.jpg", "images/2.jpg", "masks/1.png", "masks/2.png")
    put(tmp_path / "images/1.txt", "a dog")
    put(tmp_path / "images/2.txt", "two cats")
    pairs = {"image": "images", "mask": "masks", "palette": [(0, 0, 0)], "other_pixels": 255}
    for path, arguments in (tmp_path / "images/*.jpg", {}), (tmp_path, pairs):
        assert fl.open(path, **arguments).column("text") == ["a dog", "two cats"]
        assert "text" not in fl.open(path, text=False, **arguments).fields


def test_predictions_are_no_labels(tmp_path):
    write(tmp_path, "cat/a.jpg", "dog/b.jpg")
    put(tmp_path / "predictions.csv", "file,label", "a.jpg,cat", "b.jpg,cat")
    assert named(fl.open(tmp_path)) == {"a.jpg": "cat", "b.jpg": "dog"}


@pytest.mark.parametrize("train", ["train", "Training Data"])
def test_a_split_of_one_class_opened_by_its_folder(tmp_path, train):
    write(tmp_path, f"{train}/cat/a/1.jpg", f"{train}/dog/b/2.jpg", "val/dog/c/3.jpg")
    assert fl.open(tmp_path / "val")[0]["label"] == 1


def test_masks_beside_their_images_in_a_tar(tmp_path):
    root = write(tmp_path / "set", "1.jpg", "1_mask.png", "2.jpg", "2_mask.png")
    tar = shutil.make_archive(tmp_path / "set", "tar", root)
    data = fl.open(tar, palette=[(0, 0, 0)], other_pixels=255)
    assert (len(data), data.fields) == (2, ("mask",))
