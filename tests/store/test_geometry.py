"""RecordGeometry and `min_visibility` on stores that were made without them."""

import json
import shutil

import numpy as np
import pytest
from frozen.cases import VERSION_1
from pictures import encoded, noise
from PIL import Image

import feedline as fl
from feedline import _native

#: The stored height and width, and the EXIF tag. Rounding would shrink one to a square.
PHOTOS = [(40, 60, 1), (40, 60, 6), (60, 40, 8), (40, 60, 3), (61, 60, 6), (30, 70, 5)]
BOX = np.array([5, 8, 20, 10])  # x, y, width and height.
LATER = [fl.Resize((24, 32)), fl.RandomHorizontalFlip(1), fl.RecordGeometry(crop=True)]
CACHED = {"cache": "memory", "epochs": 2}
RECORDED = "original_size", "transform", "crop_top_left"


def photo(height, width, tag):
    exif = Image.Exif()
    exif[274] = tag
    return encoded(noise(height, width), "JPEG", exif=exif)


def coco(root, upright):
    """A box on each photo, drawn on its stored or its upright pixels."""
    images, boxes = [], []
    for n, (height, width, tag) in enumerate(PHOTOS):
        (root / f"{n}.jpg").write_bytes(photo(height, width, tag))
        if upright and tag > 4:
            height, width = width, height
        images.append({"id": n, "file_name": f"{n}.jpg", "height": height, "width": width})
        boxes.append({"id": n, "image_id": n, "category_id": 0, "bbox": BOX.tolist()})
    content = {"images": images, "annotations": boxes, "categories": [{"id": 0, "name": "owl"}]}
    (root / "boxes.json").write_text(json.dumps(content))
    return fl.open(root / "boxes.json")


@pytest.fixture(params=["stored", "upright", "no stated size", "no boxes"])
def data(request, tmp_path_factory):
    if request.param in ("stored", "upright"):
        return coco(tmp_path_factory.mktemp("coco"), request.param == "upright")
    boxes = {} if request.param == "no boxes" else {"boxes": [[[0.2, 0.3, 0.6, 0.7]]] * 6}
    return fl.from_arrays([photo(*own) for own in PHOTOS], **boxes)


def last_batch(data, *steps, **options):
    *_, batch = fl.Loader(data, list(steps), batch_size=len(data), threads=1, **options)
    return batch


def assert_same_geometry(found, expected):
    for name in [*RECORDED, *{"boxes"} & expected.keys()]:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    "stored",
    [
        [],
        [fl.Resize((20, 50)), fl.CenterCrop((16, 40))],
        [fl.Map(np.invert, pure=True), fl.Letterbox(48)],
    ],
    ids=["decoded", "cropped", "padded"],
)
def test_a_store_gives_the_geometry_that_its_data_gives(data, stored, tmp_path):
    store = fl.prepare(data, [fl.Decode(), *stored], to=tmp_path)
    expected = last_batch(data, fl.Decode(), *stored, *LATER)
    assert_same_geometry(last_batch(store, *LATER), expected)
    assert_same_geometry(last_batch(data, fl.Decode(), *stored, *LATER, **CACHED), expected)


@pytest.mark.parametrize("upright", [False, True])
def test_boxes_go_back_to_where_they_were_annotated(upright, tmp_path):
    store = fl.prepare(coco(tmp_path, upright), [fl.Decode()], to=tmp_path.with_suffix(".store"))
    batch = last_batch(store, *LATER, fl.ConvertBoundingBoxFormat("xyxy"))
    assert batch["original_size"][1].tolist() == ([60, 40] if upright else [40, 60])
    back = fl.to_original(batch["boxes"], batch)
    np.testing.assert_allclose(back, [[[5, 8, 25, 18]]] * 6, atol=1e-4)


@pytest.mark.parametrize("stored", [[], [fl.Decode()], [fl.Map(bytes, pure=True)]], ids=str)
def test_shrunk_files_keep_their_original_sizes(data, stored, tmp_path):
    store = fl.prepare(data, stored, to=tmp_path, longest_side=20)
    expected = last_batch(data, fl.Decode(), *LATER)
    assert_same_geometry(last_batch(store, fl.Decode(), *LATER), expected)
    assert_same_geometry(last_batch(store, fl.Decode(), *LATER, **CACHED), expected)


def test_geometry_follows_stores_of_stores_views_caches_and_mosaics(tmp_path):
    (tmp_path / "coco").mkdir()
    data, order = coco(tmp_path / "coco", False), [4, 1, 2, 0]
    steps = fl.Decode(), fl.CenterCrop(28), fl.Resize(14)
    store = fl.prepare(data, steps[:2], to=tmp_path / "first")
    store = fl.prepare(store.select(order), to=tmp_path / "second")
    store = fl.prepare(store, steps[2:], to=tmp_path / "third")
    for later in LATER, [fl.Mosaic(32), *LATER]:
        expected = last_batch(data.select(order), *steps, *later)
        assert_same_geometry(last_batch(store[:1] + store[1:], *later), expected)
    cached = last_batch(store, fl.Grayscale(), *LATER, **CACHED)
    assert_same_geometry(cached, last_batch(store, *LATER))


def test_a_store_whose_moves_are_unknown_is_refused(tmp_path):
    data = fl.from_arrays([noise(20, 30)] * 2)
    moved = fl.prepare(data, [fl.Map(np.fliplr, pure=True)], to=tmp_path)
    for store in moved, fl.open(VERSION_1 / "store-of-pixels"):
        last_batch(store, *LATER[:2])
        with pytest.raises(fl.SpecError, match="Prepare a new store"):
            last_batch(store, *LATER)


@pytest.mark.parametrize(
    ("step", "is_known"),
    [("Decode()", True), ("Decode(exif=True)", False), ("CenterCrop(2)", False)],
)
def test_a_store_of_the_first_release_is_judged_by_its_steps(step, is_known, tmp_path):
    path = shutil.copytree(VERSION_1 / "store", tmp_path / "store") / "feedline-store.json"
    manifest = json.loads(path.read_text())
    manifest["job"]["steps"], manifest["kernel_version"] = [step], _native.KERNEL_VERSION
    path.write_text(json.dumps(manifest))
    if is_known:
        sizes = last_batch(fl.open(path), *LATER)["original_size"]
        assert sizes.tolist() == [[2, 3], [3, 2], [1, 4]]
    else:
        with pytest.raises(fl.SpecError, match="Prepare a new store"):
            last_batch(fl.open(path), *LATER)


def test_visibility_is_refused_only_where_the_store_has_cut_a_box(tmp_path):
    data = fl.from_arrays([noise(40, 40)], boxes=[[[0.2, 0.2, 0.4, 0.4], [0.5, 0.5, 0.5, 0.5]]])
    sanitize = fl.SanitizeBoundingBoxes(min_visibility=0.5)
    whole, cut = (fl.prepare(data, [fl.CenterCrop(n)], to=tmp_path / str(n)) for n in (30, 10))
    assert last_batch(whole, sanitize)["boxes_valid"].sum() == 1
    with pytest.raises(fl.SpecError, match=r"min_visibility.*Prepare a new store"):
        last_batch(cut, sanitize)
