import json
import pickle
import shutil

import numpy as np
import pytest
from annotated import SCENES, assert_scenes, causes, coco_json, write, write_coco, write_images
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

import feedline as fl
from feedline.formats.annotations import coco_json as reader
from feedline.formats.annotations import coco_shapes

pytestmark = pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")


def one_by_one(data):
    return fl.Loader(data, [fl.Decode()], batch_size=1, threads=1)


def expected_boxes(objects, image):
    left, top, width, height = np.reshape([own["bbox"] for own in objects], (-1, 4)).T
    corners = np.column_stack([top, left, top + height, left + width])
    return (corners / ([image["height"], image["width"]] * 2)).clip(0, 1)


@pytest.mark.parametrize("crowd", [False, True])
def test_the_real_instances_equal_pycocotools(shared, crowd, monkeypatch):
    monkeypatch.setattr(reader, "_AT_ONCE", 100)
    data = fl.open(shared / "coco", split="train", targets=("boxes", "masks"), crowd=crowd)
    coco = COCO(shared / "coco/annotations/instances_train2017.json")
    assert data.column("image_id").tolist() == list(coco.imgs)
    assert all(data.classes[number] == own["name"] for number, own in coco.cats.items())
    assert data.fields == ("boxes", "box_labels", "masks", *("iscrowd", "area") * crowd, "image_id")
    for sample, batch, image in zip(data, one_by_one(data), coco.imgs.values(), strict=True):
        objects = [own for own in coco.imgToAnns[image["id"]] if crowd or not own["iscrowd"]]
        np.testing.assert_allclose(sample["boxes"], expected_boxes(objects, image), atol=1e-7)
        assert sample["box_labels"].tolist() == [own["category_id"] for own in objects]
        assert len(batch["masks"][0]) == len(objects)
        for mask, own in zip(batch["masks"][0], objects, strict=True):
            assert np.array_equal(mask, coco.annToMask(own))
        if crowd:
            assert sample["iscrowd"].tolist() == [own["iscrowd"] for own in objects]
            np.testing.assert_allclose(sample["area"], [own["area"] for own in objects], 1e-6)


def test_the_real_keypoints_equal_pycocotools(shared):
    data = fl.open(shared / "coco", targets=("boxes", "keypoints"))
    coco = COCO(shared / "coco/annotations/person_keypoints_train2017.json")
    assert data.schema["keypoints"].pairs == tuple((n, n + 1) for n in range(1, 17, 2))
    for sample, image in zip(data, coco.imgs.values(), strict=True):
        objects = [own for own in coco.imgToAnns[image["id"]] if not own["iscrowd"]]
        expected = np.reshape([own["keypoints"] for own in objects], (-1, 17, 3))
        pixels = sample["keypoints"] * [image["width"], image["height"], 1]
        np.testing.assert_allclose(pixels, expected, atol=1e-3)


def test_the_real_captions_open_by_name(shared):
    path = shared / "coco/annotations/captions_train2017.json"
    data, coco = fl.open(path), COCO()
    coco.dataset = {key: json.loads(path.read_text())[key] for key in ("images", "annotations")}
    coco.createIndex()
    expected = [[own["caption"] for own in coco.imgToAnns[number]] for number in coco.imgs]
    assert [sample["text"] for sample in data] == data.column("text") == expected
    assert data.schema["text"].kind == "text" and data.classes is None


@pytest.mark.parametrize("split", ["train", "test"])
def test_a_real_roboflow_export(shared, split):
    root = shared / "roboflow_coco"
    coco = COCO(root / split / "_annotations.coco.json")
    for data in fl.open(root, split), fl.open(root / split):
        assert data.classes == [own["name"] for own in coco.cats.values()]
        for sample, image in zip(data, coco.imgs.values(), strict=True):
            expected = expected_boxes(coco.imgToAnns[image["id"]], image)
            np.testing.assert_allclose(sample["boxes"], expected, atol=1e-7)
    with pytest.raises(fl.FeedlineError, match="has no masks"):
        fl.open(root, split, targets="masks")


@pytest.mark.parametrize(
    ("file", "images"),
    [
        ("annotations/instances_train2017.json", "train2017"),
        ("annotations/instances_train2017.json", "images/train2017"),
        ("annotations_trainval2017/annotations/instances_train2017.json", "train2017/train2017"),
        ("annotations/train.json", "images"),
        ("train_annotations.json", "train_images"),
        ("train/labels.json", "train/data"),
        ("train/_annotations.coco.json", "train"),
    ],
)
def test_the_images_are_found_from_the_root_and_from_the_file(tmp_path, file, images):
    path = write_coco(tmp_path / "set", file=file, images=images)
    for data in fl.open(tmp_path / "set", "train"), fl.open(tmp_path / "set"), fl.open(path):
        assert data.format == "coco" and data.classes == ["unused", "cat", "unused", "dog"]
        assert_scenes(data)


def test_splits_whose_images_have_the_same_names(tmp_path):
    for split in "train2017", "val2017":
        write_coco(tmp_path, file=f"annotations/instances_{split}.json", images=split)
    unlabelled = {key: own for key, own in coco_json().items() if key != "annotations"}
    for split in "test2017", "test-dev2017":
        write_coco(tmp_path, unlabelled, f"annotations/image_info_{split}.json", "test2017")
    for split in "train", "val", "test":
        assert f"/{split}2017/" in fl.open(tmp_path, split).locate(0)
    assert_scenes(fl.open(tmp_path, "test-dev2017"), dict.fromkeys(SCENES, ()))
    with pytest.raises(fl.FeedlineError, match="Choose one with split="):
        fl.open(tmp_path)


@pytest.mark.parametrize("start", ["images/", "C:\\Users\\kim\\images\\", "/data/upload/3/", "../"])
def test_paths_from_a_labelling_tool(tmp_path, start):
    content = coco_json({start + name: objects for name, objects in SCENES.items()})
    assert_scenes(fl.open(write_coco(tmp_path / "set", content, "result.json", "images").parent))


def test_images_elsewhere_need_their_folder(tmp_path):
    path = write_coco(tmp_path / "one", images="../two/pictures")
    with pytest.raises(fl.FeedlineError, match='image="path/to/images"'):
        fl.open(path)
    assert_scenes(fl.open(path, image=tmp_path / "two/pictures"))


def test_a_test_set_that_is_only_a_folder(tmp_path):
    write_coco(tmp_path, file="annotations/instances_train2017.json", images="train2017")
    for split in "val2017", "test2017":
        write_images(tmp_path / split, ["t.jpg"])
    assert fl.open(tmp_path, "test").locate(0).endswith("test2017/t.jpg")
    with pytest.raises(fl.FeedlineError, match="has no split 'val'"):
        fl.open(tmp_path, "val")


def test_lvis_takes_its_images_from_two_of_cocos_folders(tmp_path):
    content = coco_json()
    for image, folder in zip(content["images"], ["train2017", "val2017", "val2017"], strict=True):
        write_images(tmp_path / "coco" / folder, [name := image.pop("file_name")])
        image |= {"coco_url": f"http://images.example/{folder}/{name}", "neg_category_ids": [3]}
    write(tmp_path / "lvis/lvis_v1_val.json", json.dumps(content))
    assert_scenes(fl.open(tmp_path / "lvis", "val"))


def test_ids_as_text_and_numbers_in_quotes(tmp_path):
    content = coco_json()
    for image in content["images"]:
        image |= {"id": f"frame-{image['id']}", "width": str(image["width"])}
    for own in content["annotations"]:
        own |= {"image_id": f"frame-{own['image_id']}", "category_id": str(own["category_id"])}
        own["bbox"] = list(map(str, own["bbox"]))
    data = fl.open(write_coco(tmp_path, content))
    assert_scenes(data)
    batch = fl.Loader(data, [fl.Decode()], batch_size=3).peek()
    assert batch["image_id"] == ["frame-10", "frame-11", "frame-12"]


def test_objects_keep_the_files_order_though_images_alternate(tmp_path):
    content = coco_json()
    content["annotations"].insert(1, content["annotations"].pop())
    path = write_coco(tmp_path, content)
    write(path, b"\xef\xbb\xbf" + path.read_bytes())
    data = fl.open(path, targets="masks", extra=["id"])
    assert_scenes(pickle.loads(pickle.dumps(data)))
    assert [sample["id"].tolist() for sample in data] == [[700, 701], [], [702]]
    assert [mask.sum() for mask in next(iter(one_by_one(data)))["masks"][0]] == [32 * 12, 32 * 16]


def test_both_forms_of_rle(tmp_path):
    content, mask = coco_json(), np.random.default_rng(0).random((40, 80)) < 0.3
    text = coco_mask.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()
    changes = np.flatnonzero(np.diff(np.r_[0, mask.T.ravel()]))
    for own, counts in zip(
        content["annotations"], [text, np.diff([0, *changes, mask.size]).tolist()], strict=False
    ):
        own["segmentation"] = {"size": [40, 80], "counts": counts}
    batch = next(iter(one_by_one(fl.open(write_coco(tmp_path, content), targets="masks"))))
    assert np.array_equal(batch["masks"][0], [mask, mask])


@given(
    st.lists(
        st.lists(
            st.floats(allow_nan=False, allow_infinity=False)
            | st.floats(0, 700).map(lambda x: round(x, 2))
            | st.integers()
        )
    ),
    st.sampled_from([None, 1]),
)
def test_the_core_reads_polygons_as_python_does(polygons, indent):
    texts = [json.dumps(polygons, indent=indent).encode(), b"[[1, 2], [3, null]]", b"[[7]]"]
    counts, lengths, numbers = coco_shapes._polygons(texts)
    assert counts.tolist() == [len(polygons), -1, 1]
    assert lengths.tolist() == [*map(len, polygons), 1]
    assert numbers.tolist() == [*(float(number) for own in polygons for number in own), 7]


def test_classes_numbers_the_categories_by_their_names(tmp_path):
    path = write_coco(tmp_path)
    data = fl.open(path, classes=["dog", "cat"])
    assert_scenes(data)
    assert data[0]["box_labels"].tolist() == [0, 1]
    assert fl.open(path, classes=list("wxyz"))[0]["box_labels"].tolist() == [3, 1]
    with pytest.raises(fl.FeedlineError, match="not in the class list"):
        fl.open(path, classes=["ant", "bee"])


@pytest.mark.parametrize("caption", [b'"caf\xe9"', b"null", b"7"])
def test_a_caption_that_is_not_text_spoils_only_its_image(tmp_path, caption):
    content = coco_json()
    content["annotations"] = [{"image_id": 10 + n, "id": n, "caption": f"c{n}"} for n in range(3)]
    path = write_coco(tmp_path, content, "annotations/captions_train.json")
    write(path, path.read_bytes().replace(b'"c1"', caption))
    ((index, text),) = causes(data := fl.open(tmp_path)).items()
    assert index == 1 and "image 11" in text and data[2]["text"] == ["c2"]


def test_a_category_for_each_image_is_its_label(tmp_path):
    content = coco_json()
    content["annotations"] = [
        {"image_id": 10, "category_id": 3},
        {"image_id": 11, "category_id": 1},
    ]
    data = fl.open(write_coco(tmp_path, content))
    assert [data.classes[data[n]["label"]] for n in (0, 1)] == ["dog", "cat"]
    assert "no category for image 12" in causes(data)[2]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"bbox": [50, 20, -10, 5]}, "inverted"),
        ({"bbox": [float("nan"), 2, 3, 4]}, "finite"),
        ({"bbox": [1, 2, float("inf"), 4]}, "finite"),
        ({"bbox": [1, 2, 3]}, "finite"),
        ({"bbox": "wide"}, "bbox"),
        ({"bbox": [500, 200, 10, 10]}, "far outside"),
        ({"category_id": 2}, "category 2"),
        ({"segmentation": []}, "no segmentation"),
        ({"segmentation": [[1, 2, 3, 4, 5, 6, 7]]}, "odd"),
        ({"segmentation": [[1, 2, 3, 4, 5, 1e30]]}, "far outside"),
        ({"segmentation": [[1, 2, 3, 4, 5, float("nan")]]}, "broken"),
        ({"segmentation": {"size": [40, 80], "counts": [1, 2, 3]}}, "broken"),
        ({"segmentation": {"size": [40, 80], "counts": "\x01!~"}}, "broken"),
        ({"segmentation": {"size": [4, 8], "counts": [32]}}, "its size"),
    ],
    ids=str,
)
def test_a_bad_annotation_spoils_only_its_image(tmp_path, change, cause):
    content = coco_json()
    content["annotations"][2] |= change
    path = write_coco(tmp_path, content)
    ((index, text),) = causes(fl.open(path, targets="masks")).items()
    assert index == 2 and cause in text and f"annotation 702 of image 12 in {path}" in text


@pytest.mark.parametrize("box", [[5, 5, 0, 0], [-3, -2, 90, 45], [80, 10, 2, 5], [10, 10, 20, 150]])
def test_boxes_of_no_size_or_partly_outside_are_ordinary(tmp_path, box):
    content = coco_json()
    content["annotations"][2]["bbox"] = box
    data = fl.open(write_coco(tmp_path, content))
    assert ((data[2]["boxes"] >= 0) & (data[2]["boxes"] <= 1)).all()
    assert len(list(one_by_one(data))) == 3


def test_a_size_that_is_not_the_images_and_a_missing_image(tmp_path):
    content = coco_json()
    content["images"][0] |= {"height": 80, "width": 40}
    del content["images"][2]["width"]
    path = write_coco(tmp_path, content)
    (tmp_path / "train/b.jpg").unlink()
    data = fl.open(path)
    found = causes(data)
    assert f"it is 80x40, but {path} states 40x80 for image 10" in found[0]
    assert str(path) in found[1] and "11" in found[1] and data.locate(1).endswith("b.jpg")
    assert_scenes(data[2:], {"c.jpg": SCENES["c.jpg"]})
    with pytest.warns(fl.DataWarning, match="1 missing image"):
        assert fl.open(path, missing="skip").column("image_id").tolist() == [10, 12]
    write_images(tmp_path / "train")
    assert list(causes(fl.open(path))) == [0]


def test_annotations_of_unlisted_images_and_an_id_used_twice(tmp_path):
    content = coco_json()
    content["images"][2]["id"] = 11
    path = write_coco(tmp_path, content)
    for _ in range(2):
        with pytest.warns(
            fl.DataWarning, match="1 annotation of images that it does not list.*702"
        ):
            assert list(causes(fl.open(path))) == [1, 2]


@pytest.mark.parametrize(
    "end", ['[{"id": 1, "file_name": "a.jpg"', "[" * 100_000, "[]}", '[{"x": 1}]}'], ids=len
)
def test_a_broken_file_is_refused_by_name(tmp_path, end):
    path = write(tmp_path / "x.json", '{"categories": [], "images": ' + end)
    with pytest.raises(fl.errors.FormatError, match=r"x\.json"):
        fl.open(path)


def test_a_root_whose_file_is_empty_does_not_open_without_objects(tmp_path):
    write(write_coco(tmp_path), "")
    with pytest.raises(fl.errors.FormatError, match=r"instances_train\.json is not"):
        fl.open(tmp_path)


def test_the_file_is_parsed_once_until_it_changes(tmp_path, monkeypatch):
    path = write_coco(tmp_path / "here")
    first = fl.open(path).fingerprint()
    assert fl.open(shutil.copytree(tmp_path / "here", tmp_path / "there")).fingerprint() == first
    with monkeypatch.context() as patches:
        patches.setattr(reader, "parse_file", None)
        assert_scenes(fl.open(path))
    write(path, path.read_text().replace("[44, 24,", "[43, 24,"))
    assert fl.open(path).fingerprint() != first
