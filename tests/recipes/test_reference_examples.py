"""The examples of the five reference pipelines, run as scripts and through their loaders."""

import itertools
import math
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from pictures import encoded, photo
from record_files import write_tfrecord

import feedline as fl

EXAMPLES = Path(__file__).parents[2] / "examples" / "reference"
IMAGENET, CIFAR = "tfds/imagenet2012_tfrecord", "tfds/cifar10_tfrecord"


def loader_of(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))["loader"]


@pytest.mark.parametrize(
    ("command", "printed"),
    [
        (f"supcon imagenet {IMAGENET}", "float32 (8, 224, 224, 6)"),
        (f"supcon cifar10 {CIFAR}", "bfloat16 (8, 32, 32, 6)"),
        ("inception imagenet tfrecord/imagenet_plain", "float32 (8, 299, 299, 3)"),
        ("inception voc tfrecord_found/roboflow_chess", "float32 (8, 300, 300, 3)"),
        ("resnet cifar10 cifar10_bin", "float32 (8, 32, 32, 3) (8, 10)"),
        ("resnet imagenet tfrecord/imagenet_plain", "float32 (8, 224, 224, 3) (8,)"),
        (f"saccader {IMAGENET}", "float32 (8, 224, 224, 3)"),
        ("presto imagenet500", "float32 (8, 224, 224, 3)"),
    ],
)
def test_the_script_runs(shared, monkeypatch, capsys, command, printed):
    name, *words, path = command.split()
    monkeypatch.setattr(sys, "argv", [name, *words, str(shared / path)])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert capsys.readouterr().out.startswith(printed)


def test_supcon_limits_shards_and_keeps_its_label_noise(shared):
    clean, labels, shards = fl.open(shared / CIFAR, "train").column("label"), {}, []
    for host in range(2):
        loader = loader_of("supcon")(shared / CIFAR, "cifar10", True, 5, 40, 0.5, (host, 2))
        batches = list(itertools.islice(loader, 12))
        shards += [index for batch in batches[:4] for index in batch["index"]]
        for batch in batches:
            for index, label in zip(batch["index"], batch["label"], strict=True):
                assert labels.setdefault(index, label) == label
    assert sorted(shards) == list(range(40))
    assert 8 < sum(label != clean[index] for index, label in labels.items()) < 30
    assert len(list(loader_of("supcon")(shared / CIFAR, "cifar10", False, 8))) == 2


@pytest.mark.parametrize(("padding", "rounded"), [("SAME", math.ceil), ("VALID", math.floor)])
def test_inception_same_and_valid(shared, padding, rounded):
    loader = loader_of("inception")(shared / "tfrecord/imagenet_plain", "", True, 5, 2, padding)
    assert len(loader.dataset) % 5
    assert len(list(loader)) == 2 * rounded(len(loader.dataset) / 5)


def test_voc_records_give_masks_and_padded_boxes(tmp_path):
    mask = np.zeros((40, 60, 1), np.uint8)
    mask[10:30, 15:45] = 7
    box = {"ymin": 0.25, "xmin": 0.25, "ymax": 0.75, "xmax": 0.75, "label": 7}
    records = [
        {"image/name": "a", "image/encoded": encoded(photo(40, 60))}
        | {"label/segmentation/encoded": encoded(mask, "PNG")}
        | {f"label/object/bbox/{key}": [value] * count for key, value in box.items()}
        for count in (2, 0, 1)
    ]
    write_tfrecord(tmp_path / "voc.tfrecord", records)
    (batch,) = loader_of("inception")(tmp_path, "voc", False, epochs=1)
    assert batch["boxes_valid"].sum(1).tolist() == [2, 0, 1]
    assert batch["boxes"][2, 0].tolist() == [0.25, 0.25, 0.75, 0.75]
    assert batch["box_labels"][0].tolist() == [7, 7]
    assert (batch["mask"][:, 75:225, 75:225] == 7).all() and batch["mask"][0].sum() == 7 * 150**2
    assert 0.4 < np.abs(batch["image"]).max() <= 0.5001


def test_saccader_has_a_background_class_and_pads(shared):
    loader = loader_of("saccader")(shared / IMAGENET, "validation", batch_size=4, size=331)
    (batch,) = loader
    stored = fl.open(shared / IMAGENET, "validation").column("label")
    assert len(loader.dataset.classes) == 1001
    assert batch["label"].tolist() == [*(stored + 1), 0]
    assert batch["valid"].tolist() == [True, True, True, False]
    assert batch["image"].shape == (4, 331, 331, 3) and not batch["image"][3].any()


def test_prestos_list_is_the_recipe(shared, tmp_path):
    shutil.copytree(min((shared / "imagenet500").glob("*/")), tmp_path / "class")
    short = fl.Loader(fl.open(tmp_path), fl.recipes.presto(), batch_size=1, seed=42)
    assert (loader_of("presto")(tmp_path).peek()["image"] == short.peek()["image"]).all()
