"""Tables with a row for each box, and metadata.jsonl with `objects`."""

import json

import pytest
from annotated import SCENES, assert_scenes, causes, write, write_images

import feedline as fl

#: A header, and a row with an object's values.
LAYOUTS = {
    "tensorflow": (
        "filename,width,height,class,xmin,ymin,xmax,ymax",
        "{file},80,40,{name},{x0},{y0},{x1},{y1}",
    ),
    "no sizes": ("image,label,x1,y1,x2,y2", "{file},{name},{x0},{y0},{x1},{y1}"),
    "sides": ("image_id,category,x,y,width,height", "{stem},{name},{x0},{y0},{w},{h}"),
    "makesense": (
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height",
        "{name},{x0},{y0},{w},{h},{file},80,40",
    ),
    "fractions": ("ImageID,LabelName,XMin,XMax,YMin,YMax", "{stem},{name},{u0},{u1},{v0},{v1}"),
    "cell of sides": (
        "image_id,width,height,bbox,class",
        '{stem},80,40,"[{x0}, {y0}, {w}, {h}]",{name}',
    ),
    "cell of corners": ("file,bbox,class", "{file},[{x0} {y0} {x1} {y1}],{name}"),
    "numbers and names": (
        "id,class_name,class_id,x_min,y_min,x_max,y_max",
        "{stem},{name},{number},{x0},{y0},{x1},{y1}",
    ),
}
WITH_OBJECTS = {name: objects for name, objects in SCENES.items() if objects}


def table(layout, scenes=SCENES):
    header, row = LAYOUTS[layout]
    rows = [
        row.format(
            **{
                "file": file,
                "stem": file[:-4],
                "name": name,
                "number": 2 + len(name) + (name == "dog"),
            },
            **{"x0": x0, "y0": y0, "x1": x1, "y1": y1, "w": x1 - x0, "h": y1 - y0},
            **{"u0": x0 / 80, "v0": y0 / 40, "u1": x1 / 80, "v1": y1 / 40},
        )
        for file, objects in scenes.items()
        for name, x0, y0, x1, y1 in objects
    ]
    return "\n".join([header, *rows, ""])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout(tmp_path, layout):
    write_images(tmp_path / "train")
    path = write(tmp_path / "train.csv", table(layout))
    for data in fl.open(tmp_path), fl.open(path), fl.open(tmp_path / "train"):
        assert data.format == "boxes"
        assert_scenes(data, WITH_OBJECTS)


def test_an_empty_row_is_an_image_without_objects(tmp_path):
    write_images(tmp_path)
    lines = table("tensorflow").splitlines()
    lines.insert(3, "b.jpg,80,40,No finding,,,,")
    assert_scenes(data := fl.open(write(tmp_path / "boxes.csv", "\n".join(lines))))
    assert data.classes == ["cat", "dog"]


def test_numbers_that_fit_two_formats_are_refused(tmp_path):
    write_images(tmp_path)
    path = write(tmp_path / "boxes.csv", 'file,bbox\na.jpg,"[2, 4, 10, 12]"\n')
    with pytest.raises(fl.FeedlineError, match=r'\[2, 4, 10, 12\].*box_format="xyxy"'):
        fl.open(path)
    assert_scenes(fl.open(path, box_format="xyxy"), {"a.jpg": [("object", 2, 4, 10, 12)]})
    assert_scenes(fl.open(path, box_format="xywh"), {"a.jpg": [("object", 2, 4, 12, 16)]})


def test_a_table_without_titles(tmp_path):
    write_images(tmp_path / "img")
    rows = [f"img/{n},{a},{b},{c},{d},{own}" for n in SCENES for own, a, b, c, d in SCENES[n]]
    rows.insert(2, "img/b.jpg,,,,,")
    assert_scenes(fl.open(write(tmp_path / "boxes.csv", "\n".join(rows)).parent))


def test_a_column_of_splits(tmp_path):
    write_images(tmp_path / "images")
    header, *rows = table("tensorflow").splitlines()
    rows = [f"{row},{'train' if row[0] == 'a' else 'val'}" for row in rows]
    write(tmp_path / "boxes.csv", "\n".join([f"{header},split", *rows]))
    assert_scenes(data := fl.open(tmp_path, "val"), {"c.jpg": SCENES["c.jpg"]})
    assert data.classes == ["cat", "dog"] and len(fl.open(tmp_path, "train")[0]["boxes"]) == 2
    with pytest.raises(fl.FeedlineError, match="Choose one with split="):
        fl.open(tmp_path)


def test_columns_by_name(tmp_path):
    write_images(tmp_path)
    text = table("no sizes").replace("image,label,x1,y1,x2,y2", "photo,kind,l,t,r,b")
    path = write(tmp_path / "boxes.csv", text)
    assert_scenes(fl.open(path, boxes=["l", "t", "r", "b"], label="kind"), WITH_OBJECTS)


def test_roboflows_splits_share_their_classes(tmp_path):
    dogs = {"a.jpg": SCENES["a.jpg"][:1] * 2}
    for split, scenes in {"train": SCENES, "test": dogs}.items():
        write_images(tmp_path / split)
        write(tmp_path / split / "_annotations.csv", table("tensorflow", scenes))
    for data in fl.open(tmp_path, "test"), fl.open(tmp_path / "test/_annotations.csv"):
        assert_scenes(data, dogs)
        assert data.classes == ["cat", "dog"]


def test_open_images(tmp_path):
    write_images(tmp_path / "validation")
    write(tmp_path / "class-descriptions-boxable.csv", "/m/0c,cat\n/m/0b,bird\n/m/0d,dog\n")
    header, *rows = table("fractions").replace("cat", "/m/0c").replace("dog", "/m/0d").splitlines()
    rows = [f"{row},0" for row in rows] + ["c,/m/0b,0,1,0,1,1"]
    write(tmp_path / "validation-annotations-bbox.csv", "\n".join([f"{header},IsGroupOf", *rows]))
    assert_scenes(fl.open(tmp_path, "val"), WITH_OBJECTS)
    sample = fl.open(tmp_path, "val", crowd=True)[1]
    assert sample["iscrowd"].tolist() == [0, 1] and sample["area"][1] == 3200


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("c.jpg,80,40,cat,50,22,30,38", "inverted"),
        ("c.jpg,80,40,cat,50,,70,38", "finite"),
        ("c.jpg,80,40,,50,22,70,38", "no class"),
    ],
)
def test_a_bad_row(tmp_path, row, cause):
    write_images(tmp_path)
    path = write(tmp_path / "boxes.csv", table("tensorflow") + row)
    ((index, text),) = causes(fl.open(path)).items()
    assert index == 1 and text.startswith(f"{path}, line 5: ") and cause in text


def metadata(form, corners=False):
    lines = []
    for file, objects in SCENES.items():
        boxes = [
            [x0, y0, x1, y1] if corners else [x0, y0, x1 - x0, y1 - y0]
            for _, x0, y0, x1, y1 in objects
        ]
        names = [own[0] for own in objects]
        forms = {
            "numbers": {
                "bbox": boxes,
                "categories": [["cat", "dog"].index(name) for name in names],
            },
            "names": {"bbox": boxes, "category": names},
            "list": [{"bbox": box, "label": name} for box, name in zip(boxes, names, strict=True)],
        }
        lines.append(json.dumps({"file_name": file, "objects": forms[form]}))
    return lines


@pytest.mark.parametrize("corners", [False, True])
@pytest.mark.parametrize("form", ["numbers", "names", "list"])
def test_objects_in_metadata(tmp_path, form, corners):
    for split in "train", "test":
        write_images(tmp_path / split)
        write(tmp_path / split / "metadata.jsonl", "\n".join(metadata(form, corners)))
    classes = ["cat", "dog"] if form == "numbers" else None
    assert_scenes(fl.open(tmp_path, "train", classes=classes))


@pytest.mark.parametrize("name", ["\\ud83d.jpg", "x\\u0000/c.jpg"])
def test_a_name_that_no_file_can_have_is_a_missing_image(tmp_path, name):
    write_images(tmp_path)
    write(tmp_path / "metadata.jsonl", "\n".join(metadata("names")).replace("c.jpg", name))
    assert "does not exist" in causes(fl.open(tmp_path / "metadata.jsonl"))[2]


def test_broken_lines_of_metadata(tmp_path):
    write_images(tmp_path)
    lines = metadata("names")
    lines[0], lines[2] = lines[0].replace(', "cat"', ""), lines[2][:-9]
    write(tmp_path / "metadata.jsonl", "\n".join(lines))
    found = causes(fl.open(tmp_path))
    assert (
        "line 1: it has 2 boxes and 1 classes" in found[0] and "line 3: it is not JSON" in found[2]
    )


def test_boxes_are_checked_in_parts_and_a_copy_of_the_table_is_ignored(tmp_path, monkeypatch):
    monkeypatch.setattr("feedline.formats.annotations.table._BOXES_AT_ONCE", 2)
    write_images(tmp_path)
    rows = "a.jpg,dog,8,4,40,20\n" * 2 + "b.jpg,dog,0,0,20,10\nc.jpg,dog,50,4,40,20\n"
    write(tmp_path / "boxes.csv", f"image,label,x1,y1,x2,y2\n{rows}")
    (tmp_path / "link.csv").symlink_to("boxes.csv")
    data = fl.open(tmp_path, extra=["x2"])
    assert data[1]["boxes"].tolist() == [[0, 0, 0.25, 0.25]] and data[1]["x2"].tolist() == [20]
    with pytest.raises(fl.SampleError, match=r"line 5: the box .* is inverted"):
        data[2]


def test_the_columns_of_a_box_can_name_its_image(tmp_path):
    write_images(tmp_path, ["a_1_2.jpg"])
    path = write(tmp_path / "boxes.csv", "id,x,y,w,h,label\na,1,2,10,10,dog\n")
    assert len(fl.open(path, image="{id}_{x}_{y}.jpg")) == 1
    with pytest.raises(fl.errors.ArgumentError, match="It has 'id', 'x', 'y'"):
        fl.open(path, image="{id}_{x}_{y}.jpg", label="typo")
