import numpy as np
import pytest
import yaml
from annotated import SCENES, assert_scenes, causes, write, write_images, write_yolo

import feedline as fl

NAMES = "names: [cat, dog]\n"


@pytest.fixture
def root(tmp_path):
    write_yolo(tmp_path / "set/images/train", tmp_path / "set/labels/train")
    write(tmp_path / "set/data.yaml", "train: images/train\n" + NAMES)
    return tmp_path / "set"


@pytest.mark.parametrize("name", ["yolo_boxes", "yolo_polygons"])
def test_the_real_sets(shared, name):
    names = yaml.safe_load((shared / name / "config.yaml").read_text())["names"]
    images = sorted((shared / name / "images/train2017").iterdir())
    for data in fl.open(shared / name), fl.open(shared / name / "config.yaml", "train"):
        assert all(data.classes[number] == own for number, own in names.items())
        assert data.column("image_id").tolist() == [int(image.stem) for image in images]
        for sample, image in zip(data, images, strict=True):
            label = shared / name / "labels/train2017" / f"{image.stem}.txt"
            rows = (
                [line.split() for line in label.read_text().splitlines()] if label.exists() else []
            )
            assert sample["box_labels"].tolist() == [int(row[0]) for row in rows]
            for box, row in zip(sample["boxes"], rows, strict=True):
                points = np.array(row[1:], float).reshape(-1, 2)[:, ::-1]
                if len(points) == 2:
                    points = points[0] + points[1] * [[-0.5], [0.5]]
                np.testing.assert_allclose(
                    box, np.r_[points.min(0), points.max(0)].clip(0, 1), atol=1e-6
                )
    with pytest.raises(fl.FeedlineError, match="'images/val2017' for val, which does not exist"):
        fl.open(shared / name, "val")


@pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")
def test_real_polygons_equal_those_of_pycocotools(shared):
    from pycocotools import mask as coco_mask

    data = fl.open(shared / "yolo_polygons", targets=("boxes", "masks"))
    for index, batch in enumerate(fl.Loader(data, [fl.Decode()], batch_size=1)):
        height, width = batch["image"].shape[1:3]
        with open(data.locate(index).replace("/images/", "/labels/")[:-3] + "txt") as file:
            for mask, line in zip(batch["masks"][0], file, strict=True):
                points = np.array(line.split()[1:], np.float32).reshape(-1, 2) * [width, height]
                runs = coco_mask.frPyObjects([points.ravel().tolist()], height, width)
                assert np.array_equal(mask, coco_mask.decode(runs)[..., 0])


@pytest.mark.parametrize(
    "paths",
    [
        "path: ../datasets/coco8\ntrain: images/train\nval:\n",
        "path: /content/gone\ntrain: [images/train]\ntest: null\n",
        "train: ../images/train/\n",
        "train: C:\\Users\\kim\\set\\images\\train\n",
        "train: list.txt\n",
        "train: images/train\ndownload: |\n  open('RAN', 'w')\n",
        "train: images/train\nx: !!python/object/apply:os.mkdir [RAN]\n",
    ],
)
def test_the_ways_in_which_a_yaml_file_names_images(root, paths, monkeypatch):
    monkeypatch.chdir(root)
    write(root / "list.txt", "".join(f"./images/train/{name}\r\n" for name in SCENES))
    write(root / "data.yaml", paths + "nc: 2\nnames:\n  0: cat\n  1: dog\n")
    assert_scenes(fl.open(root))
    assert not (root / "RAN").exists()


def test_a_roboflow_export_and_one_of_its_splits(tmp_path):
    for split in "train", "valid":
        write_yolo(tmp_path / split / "images", tmp_path / split / "labels")
    write(tmp_path / "data.yaml", "train: ../train/images\nval: ../valid/images\n" + NAMES)
    for data in fl.open(tmp_path, "valid"), fl.open(tmp_path, "val"), fl.open(tmp_path / "valid"):
        assert_scenes(data)
        assert "/valid/" in data.locate(0) and data.column("image_id") == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("images", "labels", "names", "split"),
    [
        ("images", "labels", "classes.txt", None),
        ("images/val", "labels/val", "labels/val/classes.txt", "val"),
        ("val/images", "val/labels", "classes.txt", "val"),
        (".", ".", "classes.txt", None),
        ("obj_train_data", "obj_train_data", "obj.names", None),
        ("val", "val", "val/_darknet.labels", "val"),
    ],
)
def test_without_a_yaml_file(tmp_path, images, labels, names, split):
    root = tmp_path / "set"
    write_yolo(root / images, root / labels)
    if split:
        write_yolo(root / images.replace("val", "train"), root / labels.replace("val", "train"))
    assert fl.open(root, split).classes is None
    write(root / names, "cat\ndog\n")
    assert_scenes(data := fl.open(root, split))
    assert data.format == "yolo"


def test_labels_beside_the_images_of_many_folders(tmp_path):
    for video in range(12):
        write_yolo(tmp_path / f"clip{video}", tmp_path / f"clip{video}")
    write_images(tmp_path / "logos")
    assert len(fl.open(tmp_path)) == 36


def test_darknets_lists_of_images(tmp_path):
    write_yolo(tmp_path / "data/obj", tmp_path / "data/obj")
    write(tmp_path / "data/obj.names", "cat\ndog\n")
    write(tmp_path / "data/train.txt", "data/obj/a.jpg\ndata/obj/b.jpg\n")
    write(tmp_path / "data/valid.txt", "/home/kim/darknet/data/obj/c.jpg\n")
    assert_scenes(fl.open(tmp_path, "val"), {"c.jpg": SCENES["c.jpg"]})
    assert len(fl.open(tmp_path / "data", "train")) == 2


def test_only_a_test_set_may_lack_all_labels(root):
    for split in "val", "test":
        write_images(root / "images" / split)
    write(root / "data.yaml", "val: images/val\ntest: images/test\n" + NAMES)
    assert_scenes(fl.open(root, "test"), dict.fromkeys(SCENES, ()))
    with pytest.raises(fl.FeedlineError, match=r"no image in .* has a label file"):
        fl.open(root, "val")


def test_class_folders_with_a_yaml_file_stay_class_folders(tmp_path):
    for name in "cat", "dog":
        write_images(tmp_path / "train" / name)
    write(tmp_path / "data.yaml", "train: train\n" + NAMES)
    assert fl.open(tmp_path, "train").fields == ("label",)


def test_a_folder_of_images_gives_its_objects_when_asked(root):
    assert fl.open(root / "images/train").fields == ()
    assert_scenes(fl.open(root / "images/train", targets="boxes"))


def test_names_stay_text(root):
    write(root / "data.yaml", "train: images/train\nnames: [no, 010]\n")
    assert fl.open(root).classes == ["no", "010"]


def test_a_label_file_as_editors_save_it(root):
    path = root / "labels/train/a.txt"
    first, second = path.read_text().splitlines()
    write(path, f"\ufeff{first}  \r\n\r\n{second.replace(' ', chr(9))}\r\n{first}")
    write(root / "labels/train/b.txt", "")
    assert_scenes(fl.open(root))


def test_an_edited_label_file_is_read_again(root):
    assert_scenes(fl.open(root))
    path = root / "labels/train/c.txt"
    path.write_text("1" + path.read_text()[1:])
    assert fl.open(root)[2]["box_labels"].tolist() == [1]


@pytest.mark.parametrize(
    ("shape", "points"),
    [
        ("[3, 3]", "0.2 0.3 2 0.4 0.5 1 0 0 0"),
        ("[3, 2]", "0.2 0.3 0.4 0.5 0 0"),
        (None, "0.2 0.3 2 0.4 0.5 1 0 0 0"),
    ],
)
def test_pose(root, shape, points):
    more = f"kpt_shape: {shape}\nflip_idx: [1, 0, 2]\n" if shape else ""
    write(root / "data.yaml", "train: images/train\n" + NAMES + more)
    for name in "ac":
        write(root / f"labels/train/{name}.txt", f"0 0.5 0.5 0.8 0.8 {points}\n")
    np.testing.assert_allclose(fl.open(root)[0]["boxes"], [[0.1, 0.1, 0.9, 0.9]], 1e-6)
    data = fl.open(root, targets=("boxes", "keypoints"))
    second = 2 if shape == "[3, 2]" else 1
    np.testing.assert_allclose(
        data[0]["keypoints"], [[[0.2, 0.3, 2], [0.4, 0.5, second], [0, 0, 0]]]
    )
    assert data[1]["keypoints"].shape == (0, 3, 3)
    assert data.schema["keypoints"].pairs == (((0, 1),) if shape else None)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("2 0.5 0.5 0.2 0.2", "class 2"),
        ("-1 0.5 0.5 0.2 0.2", "class -1"),
        ("0.5 0.5 0.5 0.2 0.2", "class 0.5"),
        ("0 0.5 0.5 -0.2 0.2", "inverted"),
        ("0 nan 0.5 0.2 0.2", "finite"),
        ("0 40 20 10 10", "far outside"),
        ("0 0.5 0.5 0.2", "3 numbers"),
        ("0", "0 numbers"),
        ("0 0,5 0,5 0,2 0,2", "not a class's number"),
    ],
)
def test_a_bad_line(root, line, cause):
    path = write(root / "labels/train/c.txt", f"0 0.5 0.5 1.02 0\n{line}\n")
    ((index, text),) = causes(fl.open(root)).items()
    assert index == 2 and text.startswith(f"{path}, line 2: ") and cause in text


def test_a_box_among_polygons_has_no_mask(root):
    write(root / "labels/train/a.txt", "0 0.1 0.1 0.9 0.1 0.5 0.8\n")
    assert not causes(fl.open(root))
    assert "no polygon" in causes(fl.open(root, targets="masks"))[2]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 80))


@pytest.mark.parametrize(
    "text",
    [
        BOMB + "train: images/train\nnames: *a79",
        BOMB + "train: *a79\n" + NAMES,
        BOMB + "train: images/train\nkpt_shape: *a79\n" + NAMES,
        "train: images/train\nnames: " + "[" * 600,
        "train: images/train\n" + NAMES + "# filler\n" * 100_000,
        "train: images/train\nnames: {99999999999: cat}",
        "train: images/train\nnames: [cat\n",
        "train: []\n" + NAMES,
        "train: images/train\nkpt_shape: [3, 3]\nflip_idx: [1, 2, 0]\n" + NAMES,
    ],
    ids=len,
)
def test_a_bad_yaml_file_is_refused(root, text):
    with pytest.raises(fl.errors.FormatError, match=r"data\.yaml"):
        fl.open(write(root / "data.yaml", text))
