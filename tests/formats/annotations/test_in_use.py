"""What holds for every format: EXIF turns, other places than a disk, stores and the commands."""

import json
import shutil

import numpy as np
import pytest
from annotated import (
    SCENES,
    assert_scenes,
    causes,
    coco_json,
    turned_image,
    voc_xml,
    write,
    write_coco,
    write_images,
    write_voc,
    write_yolo,
    yolo_text,
)
from folder_servers import FolderServer, Web

import feedline as fl
from feedline.tools.inspection.checking import check_data
from feedline.tools.inspection.inspection import inspect_data


def write_set(format, root):
    """Its images are in train/."""
    if format == "coco":
        write_coco(root)
    elif format == "yolo":
        write_yolo(root / "train", root / "train")
        write(root / "data.yaml", "train: train\nnames: [cat, dog]\n")
    elif format == "voc":
        write_voc(root / "train", root / "train")
    else:
        write_images(root / "train")
        rows = [
            f"{file},{','.join(map(str, own))}"
            for file in SCENES
            for own in SCENES[file] or [[""] * 5]
        ]
        write(root / "train.csv", "\n".join(["filename,class,xmin,ymin,xmax,ymax", *rows]))
    return root


FORMATS = ["coco", "yolo", "voc", "boxes"]


def assert_box_is_on_the_patch(data, **options):
    for _ in range(2):
        batch = fl.Loader(data[2:], [fl.Decode()], batch_size=1, **options).peek()
        image = batch["image"][0]
        rows, columns = np.nonzero(image[..., 0] > 128)
        patch = [rows.min(), columns.min(), rows.max() + 1, columns.max() + 1]
        np.testing.assert_allclose(batch["boxes"][0, 0] * (image.shape[:2] * 2), patch, atol=1e-3)


@pytest.mark.parametrize("tag", [3, 6])
@pytest.mark.parametrize("format", ["coco", "voc", "boxes"])
def test_boxes_on_the_stored_pixels_turn_with_the_image(tmp_path, format, tag):
    root = write_set(format, tmp_path)
    write(root / "train/c.jpg", turned_image(tag))
    assert_box_is_on_the_patch(fl.open(root))


def test_a_stated_upright_size_keeps_the_boxes_as_they_are(tmp_path):
    root = write_set("voc", tmp_path / "set")
    write(root / "train/c.jpg", turned_image(6))
    xml = voc_xml("c.jpg", [("cat", 2, 50, 18, 70)])
    write(
        root / "train/c.xml",
        xml.replace("<width>80", "<width>40").replace("<height>40", "<height>80"),
    )
    assert_box_is_on_the_patch(data := fl.open(root))
    assert_box_is_on_the_patch(fl.prepare(data, to=tmp_path / "store"))


@pytest.mark.parametrize(("tag", "box"), [(3, (10, 2, 30, 18)), (6, (4, 25, 36, 35))])
def test_yolos_boxes_are_upright_under_any_tag(tmp_path, tag, box):
    root = write_set("yolo", tmp_path / "set")
    write(root / "train/c.jpg", turned_image(tag))
    write(root / "train/c.txt", yolo_text([("cat", *box)]))
    assert_box_is_on_the_patch(data := fl.open(root))
    assert_box_is_on_the_patch(fl.prepare(data, to=tmp_path / "store"))
    for cache in "concatenated", "after-1":
        with fl.Loader(data[2:], [fl.Decode()], batch_size=1, cache=cache) as loader:
            first, second = (next(iter(loader))["boxes"].copy() for _ in range(2))
        np.testing.assert_allclose(second, first)
        np.testing.assert_allclose(second[0], data[2]["boxes"], atol=1e-6)


@pytest.mark.parametrize("place", ["zip", "gztar", "url"])
@pytest.mark.parametrize("format", FORMATS)
def test_in_an_archive_or_at_a_url(tmp_path, format, place):
    root = tmp_path / "set"
    if format == "yolo":
        write_yolo(root / "images", root / "labels")
        write(root / "classes.txt", "cat\ndog\n")
    elif format == "voc":
        write_voc(root / "JPEGImages", root / "Annotations")
    else:
        write_set(format, root)
    if place == "url":
        import fsspec

        path = f"memory://{tmp_path.name}/set"
        fsspec.filesystem("memory").put(str(root), path, recursive=True)
    else:
        path = shutil.make_archive(tmp_path / "packed", place, tmp_path, "set")
    for _ in range(2):
        assert_scenes(data := fl.open(path))
        assert (data.format, data.fingerprint()) == (format, fl.open(root).fingerprint())


def test_cocos_own_zip_files(tmp_path):
    root = write_set("coco", tmp_path / "unpacked")
    for name, folder in {"annotations_trainval": "annotations", "train": "train"}.items():
        shutil.make_archive(tmp_path / "coco" / name, "zip", root, folder)
    assert_scenes(fl.open(tmp_path / "coco", "train"))


@pytest.mark.parametrize("file", ["annotations/instances_train.json", "data.yaml", "train.csv"])
def test_a_web_server_that_lists_no_folders(tmp_path, file):
    pytest.importorskip("aiohttp")
    for format in "coco", "boxes":
        write_set(format, tmp_path)
    write_yolo(tmp_path / "images", tmp_path / "labels")
    write(tmp_path / "train.txt", "".join(f"./images/{name}\n" for name in SCENES))
    write(tmp_path / "data.yaml", "train: train.txt\nnames: [cat, dog]\n")
    with FolderServer(tmp_path, Web) as server:
        server.lists = False
        assert_scenes(fl.open(f"{server.url}/{file}"))


def test_a_missing_image_at_a_url_is_one_bad_sample(tmp_path):
    import fsspec

    root = write_set("coco", tmp_path / "set")
    (root / "train/a.jpg").unlink()
    fsspec.filesystem("memory").put(str(root), url := f"memory://{tmp_path.name}", recursive=True)
    assert list(causes(fl.open(url))) == [0]


def test_a_store_keeps_every_field(tmp_path):
    data = fl.open(write_coco(tmp_path / "set"), targets="masks", crowd=True)
    store = fl.prepare(data, to=tmp_path / "store")
    assert store.classes == data.classes and repr(store.schema) == repr(data.schema)
    for own, stored in zip(data, store, strict=True):
        assert all(np.array_equal(own[name], stored[name]) for name in data.fields)


def spoiled(root):
    content = coco_json()
    content["annotations"][0]["bbox"][2] = -5
    content["annotations"][1]["category_id"] = 99
    content["annotations"][2]["segmentation"] = {"size": [40, 80], "counts": [7]}
    return write_coco(root, content)


def test_check_lists_every_bad_annotation(tmp_path):
    spoiled(tmp_path)
    (tmp_path / "train/b.jpg").unlink()
    bad = check_data([str(tmp_path)], {}, 1, 10**6)["bad"]
    assert [own["index"] for own in bad] == [0, 1, 2]
    assert all(f"annotation {number}" in json.dumps(bad) for number in (700, 701, 702))


def test_a_loader_raises_or_skips(tmp_path):
    data = fl.open(spoiled(tmp_path))
    with pytest.raises(fl.errors.SampleError, match=r"a\.jpg.*annotation 700 .*instances_train"):
        list(fl.Loader(data, [fl.Decode()], batch_size=3))
    with pytest.warns(fl.DataWarning, match="annotation 700"):
        (batch,) = fl.Loader(data, [fl.Decode()], batch_size=3, on_error="skip")
    assert set(batch["image_id"].tolist()) == {11, 12}


def test_inspect_counts_the_objects(tmp_path):
    (split,) = inspect_data([str(write_set("coco", tmp_path))], {}, 0)["splits"]
    objects = split["objects"]
    assert (objects["count"], objects["images_without"]) == (3, 1)
    assert {own["name"]: own["objects"] for own in objects["counts"]} == {"cat": 2, "dog": 1}
