"""Annotations as converters, labelling tools and other systems leave them."""

import json

import numpy as np
import pytest
from annotated import (
    HEIGHT,
    SCENES,
    WIDTH,
    assert_scenes,
    causes,
    coco_json,
    voc_xml,
    write,
    write_coco,
    write_images,
    write_yolo,
)

import feedline as fl
from feedline.errors import DataWarning, FormatError

WITH_OBJECTS = {name: objects for name, objects in SCENES.items() if objects}


def changed_coco(section, key, change):
    content = coco_json()
    for entry in content[section]:
        entry[key] = change(entry)
    return content


@pytest.mark.parametrize(
    ("section", "key", "change"),
    [
        ("annotations", "area", lambda _: [5]),
        ("annotations", "area", lambda _: ""),
        ("annotations", "caption", lambda _: ["A pet."]),
        ("annotations", "bbox", lambda own: (np.array(own["bbox"]) / [80, 40, 80, 40]).tolist()),
        ("categories", "keypoints", lambda _: {}),
        ("images", "height", lambda _: ""),
        ("images", "filename", lambda own: own.pop("file_name")),
        ("images", "file_name", lambda own: own["file_name"].upper()),
    ],
)
def test_coco_from_a_converter(tmp_path, section, key, change):
    write_coco(tmp_path, changed_coco(section, key, change))
    assert_scenes(fl.open(tmp_path, crowd=True))


def test_coco_with_corners(tmp_path):
    polygon = lambda own: [own["segmentation"][0][n] for n in (0, 1, 4, 5)]  # noqa: E731
    write_coco(tmp_path, changed_coco("annotations", "bbox", polygon))
    assert_scenes(fl.open(tmp_path, box_format="xyxy"))


def test_coco_whose_annotations_fit_none_of_its_images(tmp_path):
    write_coco(tmp_path, changed_coco("annotations", "image_id", lambda _: "a.jpg"))
    with pytest.raises(FormatError, match='no annotation has an "image_id"'):
        fl.open(tmp_path)


def test_what_a_split_lacks_is_not_taken_from_another(tmp_path):
    write_coco(tmp_path)
    write(tmp_path / "annotations/instances_val.json", json.dumps(coco_json()))
    write_images(tmp_path / "val", ["a.jpg"])
    data = fl.open(tmp_path, "val")
    assert data.locate(0).endswith("val/a.jpg") and list(causes(data)) == [1, 2]


def test_yolo_from_label_studio(tmp_path):
    write_yolo(tmp_path / "images", tmp_path / "labels")
    write(tmp_path / "classes.txt", "cat\ndog\n")
    write(tmp_path / "notes.json", json.dumps({"categories": [{"id": 0, "name": "cat"}]}))
    assert_scenes(fl.open(tmp_path))


def test_yolo_label_files_that_are_spelled_otherwise_or_have_no_image(tmp_path):
    write_images(tmp_path / "images", ["a.jpg", "e\u0301.jpg"])
    for label, name in enumerate(["a.jpg.txt", "\xe9.txt", "lost.txt"]):
        write(tmp_path / "labels" / name, f"{label} 0.5 0.5 0.1 0.1")
    with pytest.warns(DataWarning, match=r"1 label file without an image: .*lost\.txt"):
        data = fl.open(tmp_path)
    assert [sample["box_labels"].tolist() for sample in data] == [[0], [1]]


@pytest.mark.parametrize(
    "changes",
    [
        {"<annotation>": '<annotation xmlns="urn:voc">'},
        {"</size>": "</size><objects>", "</annotation>": "</objects></annotation>"},
    ],
)
def test_voc_from_other_writers(tmp_path, changes):
    write_images(tmp_path)
    for name, objects in SCENES.items():
        text = voc_xml(name, objects)
        for old, new in changes.items():
            text = text.replace(old, new)
        write(tmp_path / name.replace("jpg", "xml"), text)
    assert_scenes(fl.open(tmp_path))


def test_voc_in_a_windows_code_page(tmp_path):
    write_images(tmp_path, ["a.jpg"])
    write(tmp_path / "a.xml", voc_xml("Jos\xe9.jpg", SCENES["a.jpg"]).encode("cp1252"))
    assert "UTF-8" in causes(fl.open(tmp_path))[0]


def write_table(root, header, row):
    write_images(root / "images")
    lines = [
        row.format(name, kind, *box, w=box[2] - box[0], h=box[3] - box[1])
        for name, objects in SCENES.items()
        for kind, *box in objects
    ]
    write(root / "boxes.csv", "\n".join([header, *lines]))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("image_names,cell_type,xmin,ymin,xmax,ymax", "{},{},{},{},{},{}"),
        ("image,Target,xmin,ymin,xmax,ymax", "{},{},{},{},{},{}"),
        ("image,label,xmin,ymin,xmax,ymax,width,height", "{},{},{},{},{},{},{w},{h}"),
        ("image,label,bbox", '{},{},"[np.int64({}), np.int64({}), np.int64({}), np.int64({})]"'),
    ],
)
def test_tables_of_boxes(tmp_path, header, row):
    write_table(tmp_path, header, row)
    assert_scenes(fl.open(tmp_path), WITH_OBJECTS)


def test_a_column_of_names_is_never_passed_over(tmp_path):
    write_table(tmp_path, "image,animal,xmin,ymin,xmax,ymax", "{},{},{},{},{},{}")
    with pytest.raises(FormatError, match="label='animal', or label=False"):
        fl.open(tmp_path)
    assert_scenes(fl.open(tmp_path, label="animal"), WITH_OBJECTS)
    assert list(fl.open(tmp_path, label=False).classes) == ["object"]


def test_seldom_used_columns_can_be_asked_for(tmp_path):
    header = "image,source,xmin,ymin,xmax,ymax,IsOccluded,image_width,image_height"
    write_table(tmp_path, header, f"{{}},{{}},{{}},{{}},{{}},{{}},1,{WIDTH},{HEIGHT}")
    assert list(fl.open(tmp_path).classes) == ["object"]
    data = fl.open(tmp_path, label="source", extra="IsOccluded")
    assert_scenes(data, WITH_OBJECTS)
    assert data[0]["IsOccluded"].tolist() == [1, 1]
