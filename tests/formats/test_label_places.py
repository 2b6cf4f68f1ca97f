"""Labels, masks and splits in the less usual places, and files as other tools save them."""

import gzip
import json

import numpy as np
import pytest
from image_folders import write
from layout_files import follow_hints, named, put
from PIL import Image

import feedline as fl
from feedline.errors import DataWarning

pytestmark = pytest.mark.filterwarnings("error::feedline.errors.DataWarning")

PETS = {"1.jpg": "dog", "2.jpg": "cat", "3.jpg": "dog", "4.jpg": "cat"}


def pets(root, folder="images"):
    write(root, *(f"{folder}/{name}" for name in PETS))
    return root / folder


def rows(form):
    return [
        form.format(file=file, n=file[0], pet=pet, first=int(file < "3"), last=file > "2.jpg")
        for file, pet in PETS.items()
    ]


@pytest.mark.parametrize("row", ["{file},{pet}", "images/{file},{pet}", "{n},{pet}"])
def test_a_folder_of_images_finds_the_table_beside_it(tmp_path, row):
    images = pets(tmp_path)
    put(tmp_path / "labels.csv", "image,label", *rows(row))
    assert named(fl.open(images)) == PETS
    assert fl.open(images, label=False).fields == ()
    write(images, "5.jpg")
    with pytest.warns(DataWarning, match="1 images that have no row"):
        assert named(fl.open(images)) == PETS


def test_a_folder_of_images_has_the_splits_of_the_tables_beside_it(tmp_path):
    images = pets(tmp_path)
    put(tmp_path / "train.csv", "file,label", *rows("{file},{pet}")[:2])
    put(tmp_path / "val.csv", "file,label", "3.jpg,dog")
    with pytest.raises(fl.FeedlineError, match="split="):
        fl.open(images)
    assert fl.open(images, "val").column("label").tolist() == [1]


@pytest.mark.parametrize(
    "lines",
    [
        ["file,label", *rows("other/{file},{pet}")],
        ["file,class,xmin,ymin,xmax,ymax", *rows("{file},{pet},1,1,3,3")],
        ["file,licence", *rows("{file},CC0")],
    ],
)
def test_a_folder_of_images_ignores_other_tables(tmp_path, lines):
    pets(tmp_path, "other")
    put(tmp_path / "labels.csv", *lines)
    assert fl.open(pets(tmp_path)).fields == ()


@pytest.mark.parametrize("row", ["{pet} {file}", "{pet} pics/{file}", "{pet}  ./pics/{file}"])
def test_a_list_with_the_label_first(tmp_path, row):
    pets(tmp_path, "pics")
    listed = put(tmp_path / "list.txt", *rows(row))
    assert named(fl.open(tmp_path)) == named(fl.open(listed)) == PETS


@pytest.mark.parametrize("row", ["{n} {pet}/{file}", "{first:032x}  {pet}/{file}"])
def test_row_numbers_and_checksums_are_no_labels(tmp_path, row):
    before = fl.open(write(tmp_path, *rows("{pet}/{file}"))).fingerprint()
    put(tmp_path / "images.txt", *rows(row))
    assert fl.open(tmp_path).fingerprint() == before


def test_names_with_spaces_are_no_labels(tmp_path):
    write(tmp_path, "a 1.jpg", "b 2.jpg", "1.jpg", "2.jpg")
    data = fl.open(put(tmp_path / "list.txt", "a 1.jpg", "b 2.jpg"))
    assert (data.fields, data.column("name")) == ((), ["a 1.jpg", "b 2.jpg"])


@pytest.mark.parametrize(
    "row",
    ["x{n},https://pets.invalid/a/{file}?w=9,{pet}", "{n},https://pets.invalid/x{file},{pet}"],
)
def test_a_table_of_urls_finds_the_downloads(tmp_path, row):
    pets(tmp_path, "pics")
    table = put(tmp_path / "data.csv", "id,url,label", *rows(row))
    assert named(fl.open(tmp_path)) == named(fl.open(table)) == PETS


def test_urls_that_share_a_name_give_no_labels(tmp_path):
    pets(tmp_path)
    table = put(tmp_path / "data.csv", "url,label", *rows("https://pets.invalid/{n}/1.jpg,{pet}"))
    assert [data.fields for data in follow_hints(tmp_path, "seems to hold labels")] == [()]
    with pytest.raises(fl.FeedlineError, match="another kind of storage"):
        fl.open(table)


@pytest.mark.parametrize("place", ["labels/{}.txt", "labels/{}.cls", "pics/{}.cls", "pics/{}.txt"])
def test_a_label_file_for_each_image(tmp_path, place):
    images = pets(tmp_path, "pics")
    for file, pet in PETS.items():
        put(tmp_path / place.format(file[0]), pet)
    assert named(fl.open(tmp_path)) == named(fl.open(images)) == PETS
    for file in PETS:
        put(tmp_path / place.format(file[0]), file[0] + "0")
    assert fl.open(tmp_path).column("label").tolist() == [10, 20, 30, 40]
    put(tmp_path / place.format(2), "")
    assert "label" not in follow_hints(tmp_path, "holds no single label")[0].fields


@pytest.mark.parametrize("form", ["{split}/{kind}", "{kind}/{split}"])
def test_label_files_give_all_splits_one_class_list(tmp_path, form):
    for split, file, pet in ("train", 1, "cat"), ("train", 2, "dog"), ("val", 3, "dog"):
        write(tmp_path, form.format(split=split, kind="images") + f"/{file}.jpg")
        put(tmp_path / form.format(split=split, kind="labels") / f"{file}.cls", pet)
    own = tmp_path / form.format(split="val", kind="images")
    for data in fl.open(tmp_path, "val"), fl.open(own):
        assert (data.classes, data[0]["label"]) == (["cat", "dog"], 1)


@pytest.mark.parametrize("folder", [".", "train", "data/all"])
@pytest.mark.parametrize("twin", ["mask", "photo", "drawing", "one mask"])
def test_a_png_beside_each_jpeg(tmp_path, folder, twin):
    (images := tmp_path / folder).mkdir(parents=True, exist_ok=True)
    mask = np.zeros((32, 32), np.uint8)
    mask[8:] = 1
    for n, photo in enumerate(np.random.default_rng(0).integers(0, 256, (4, 32, 32), np.uint8)):
        picture = Image.fromarray(255 * mask if twin == "drawing" else photo)
        picture.save(images / f"{n}.jpg")
        if twin != "one mask" or n == 0:
            (Image.fromarray(mask) if "mask" in twin else picture).save(images / f"{n}.png")
    data = fl.open(tmp_path)
    assert ("mask" in data.fields, len(data)) == (
        twin == "mask",
        {"mask": 4, "one mask": 5}.get(twin, 8),
    )
    if twin == "mask":
        assert data[2]["mask"] == (images / "2.png").read_bytes()
        assert len(fl.open(tmp_path, mask=False)) == 4


def test_coco_after_a_long_list_of_licences(tmp_path):
    pets(tmp_path)
    stored = {
        "licenses": [{"id": n, "name": "x" * 99} for n in range(2000)],
        "images": [{"id": 1, "file_name": "1.jpg", "width": 8, "height": 6}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [0, 0, 4, 3]}],
        "categories": [{"id": 1, "name": "dog"}],
    }
    put(tmp_path / "export.json", json.dumps(stored))
    assert fl.open(tmp_path)[0]["boxes"].tolist() == [[0, 0, 0.5, 0.5]]


@pytest.mark.parametrize(("title", "flag"), [("is_train", "{first}"), ("is_valid", "{last}")])
def test_a_column_of_flags_as_splits(tmp_path, title, flag):
    pets(tmp_path)
    table = put(tmp_path / "meta.csv", f"file,label,{title}", *rows("{file},{pet}," + flag))
    for path in tmp_path, table:
        assert named(fl.open(path, "train")) == {"1.jpg": "dog", "2.jpg": "cat"}
        assert named(fl.open(path, "val")) == {"3.jpg": "dog", "4.jpg": "cat"}
        assert named(fl.open(path)) == PETS


def test_split_folders_go_before_flags(tmp_path):
    files = [f"{split}/{pet}/1.jpg" for split in ("train", "val") for pet in ("dog", "cat")]
    before = fl.open(write(tmp_path, *files), "val").fingerprint()
    lines = (f"{file},{file.split('/')[1]},dog,{'val' in file}" for file in files)
    put(tmp_path / "noisy.csv", "path,noisy_labels_0,noisy_labels_50,is_valid", *lines)
    assert fl.open(tmp_path, "val").fingerprint() == before


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("id,label,age,site", "{n},{pet},7{n},{first}"),
        ("file,label", "{file},{pet}"),
        ("id,breed,,", "{n}.0,{pet},,"),
        ("", "{pet},"),
    ],
)
def test_untidy_labels_beside_an_array(tmp_path, header, row):
    np.save(tmp_path / "images.npy", np.zeros((4, 8, 8, 3), np.uint8))
    put(tmp_path / "labels.csv", header, *rows(row))
    assert fl.open(tmp_path).column("label").tolist() == [1, 0, 1, 0]
    put(tmp_path / "labels.csv", "file,label,age", *rows("{file},{pet},7")[::-1])
    with pytest.raises(fl.FeedlineError, match=r"in order.*label=False"):
        fl.open(tmp_path)
    assert fl.open(tmp_path, label=False).fields == ()


def test_pixels_in_a_gzipped_table(tmp_path):
    lines = [["label", *(f"pixel{n}" for n in range(64))], [3, *range(64)], [1, *range(1, 65)]]
    text = "\n".join(",".join(map(str, line)) for line in lines)
    (tmp_path / "train.csv.gz").write_bytes(gzip.compress(text.encode()))
    for data in fl.open(tmp_path), fl.open(tmp_path / "train.csv.gz"):
        assert data.column("label").tolist() == [3, 1]
        assert data[1]["image"].ravel().tolist() == list(range(1, 65))


@pytest.mark.parametrize(("encoding", "name"), [("GBK", "猫"), ("ISO-8859-1", "bébé")])
@pytest.mark.parametrize("is_declared", [True, False])
def test_voc_in_another_encoding(tmp_path, encoding, name, is_declared):
    box = "<xmin>1</xmin><ymin>1</ymin><xmax>4</xmax><ymax>3</ymax>"
    text = f'<?xml version="1.0" encoding="{encoding}"?>' * is_declared + (
        "<annotation><size><width>8</width><height>6</height></size>"
        f"<object><name>{name}</name><bndbox>{box}</bndbox></object></annotation>"
    )
    (write(tmp_path, "1.jpg") / "1.xml").write_bytes(text.encode(encoding))
    data = fl.open(tmp_path, **{} if is_declared else {"encoding": encoding})
    assert (data.classes, data[0]["boxes"].tolist()) == ([name], [[0, 0, 0.5, 0.5]])


def test_one_caption_that_is_not_utf8_is_a_bad_sample(tmp_path):
    pets(tmp_path)
    table = put(tmp_path / "data.csv", "file,caption", *rows("{file},pet {n} is a {pet}"))
    clean = table.read_bytes()
    table.write_bytes(clean.replace(b"pet 2", b"caf\xe9"))
    for data in fl.open(tmp_path), fl.open(table):
        assert (len(data), data[2]["text"]) == (4, "pet 3 is a dog")
        with pytest.raises(fl.FeedlineError, match="line 3, is not UTF-8"):
            data[1]
    table.write_bytes(clean.replace(b"pet", b"caf\xe9"))
    assert follow_hints(table, "not UTF-8")[0][1]["text"] == "café 2 is a cat"
