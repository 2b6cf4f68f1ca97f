import os
import shutil
import unicodedata

import numpy as np
import pytest
import record_files as files
from image_folders import labels, picture, write
from PIL import Image

import feedline as fl
from feedline.errors import DataWarning, FormatError, SplitError

pytestmark = pytest.mark.filterwarnings("error::feedline.errors.DataWarning")


def test_order_and_labels_are_those_of_image_folder(tmp_path):
    from torchvision.datasets import ImageFolder

    names = ["a/z.jpg", "a/B.JPG", "a/in/1.png", "a/in-x/1.png", "a/in/deep/2.Jpeg", "a b/1.jpg"]
    write(tmp_path, *names, "a-b/1.jpg", "Zebra/10.jpg", "Zebra/9.jpg", "größe 猫/ü.jpg")
    data, reference = fl.open(tmp_path), ImageFolder(tmp_path)
    assert data.classes == reference.classes
    assert [(data.locate(i), data[i]["label"]) for i in range(len(data))] == reference.samples


def test_imagenet500(shared):
    data = fl.open(shared / "imagenet500")
    files = sorted((shared / "imagenet500").glob("*/*"))
    assert data.column("name") == [f"{file.parent.name}/{file.name}" for file in files]
    assert labels(data) == list(range(500))
    assert data[-1]["image"] == files[-1].read_bytes()
    full = fl.open(shared / "imagenet500", classes=shared / "imagenet_classes.txt")
    assert (len(full.classes), labels(full)) == (1000, list(range(0, 1000, 2)))


def test_clutter_is_neither_class_nor_sample(tmp_path):
    root = write(tmp_path / "my [data] {1,2}", "cat/1.jpg", "dog/1.jpg")
    write(root, ".ipynb_checkpoints/1.jpg", "__MACOSX/cat/._1.jpg", "cat/._1.jpg", ".DS_Store")
    write(root, "cat/.ipynb_checkpoints/1.jpg", "cat/Thumbs.db", "dog/@eaDir/1.jpg")
    (root / "annotations").mkdir()
    for name in ("annotations/1.xml", "README", "cat/notes.txt", "cat/png"):
        (root / name).write_text("text")
    data = fl.open(root)
    assert (data.classes, data.column("name")) == (["cat", "dog"], ["cat/1.jpg", "dog/1.jpg"])


def test_files_without_a_suffix_are_told_by_content(tmp_path):
    assert len(fl.open(write(tmp_path, "0001", "0002"))) == 2


def test_a_name_that_is_not_utf8(tmp_path):
    name = os.fsdecode(b"caf\xe9/\xff.jpg")
    (tmp_path / name).parent.mkdir()
    (tmp_path / name).write_bytes(picture("x"))
    for _ in range(2):
        data = fl.open(tmp_path)
        assert (data.column("name"), data[0]["image"]) == ([name], picture("x"))


def test_links_are_followed_and_loops_are_not(tmp_path):
    root = write(tmp_path / "data", "train/a/real/1.jpg", "val/a/2.jpg") / "train"
    write(tmp_path, "elsewhere/b/1.jpg", "elsewhere/x.jpg")
    links = {"b": tmp_path / "elsewhere/b", "a/x.jpg": tmp_path / "elsewhere/x.jpg"}
    links |= {"a/up": "..", "a/far": "../..", "a/here": ".", "a/alias": "real", "a/self": "self"}
    for name, target in (links | {"again": "."}).items():
        (root / name).symlink_to(target)
    for split in ("train", "val"):
        assert fl.open(root.parent, split).classes == ["a", "b"]
    assert fl.open(root).column("name") == ["a/x.jpg", "a/real/1.jpg", "b/1.jpg"]


def test_a_flat_folder_has_no_labels(tmp_path):
    data = fl.open(write(tmp_path, "b.jpg", "a.png"))
    assert (data.classes, data[0]) == (None, {"image": picture("a.png")})
    with pytest.raises(ValueError, match="no column 'label'"):
        data.column("label")


def test_a_lone_images_folder_is_no_class(tmp_path):
    write(tmp_path, "images/1.jpg")
    assert fl.open(tmp_path).fields == ()
    (tmp_path / "labels.csv").write_text("id,label\n1,cat")
    assert fl.open(tmp_path).classes == ["cat"]


def test_images_beside_the_class_folders(tmp_path):
    write(tmp_path, "a/1.jpg", "b/1.jpg", "cover.jpg")
    with pytest.warns(DataWarning, match="cover.jpg"):
        assert fl.open(tmp_path)[0] == {"image": picture("a/1.jpg"), "label": 0}
    write(tmp_path, "2.jpg", "3.jpg")
    with pytest.raises(ValueError, match="label=False"):
        fl.open(tmp_path)
    assert len(fl.open(tmp_path, label=False)) == 5


@pytest.mark.parametrize(
    ("train", "val"),
    [
        ("train", "val"),
        ("Training", "Validation"),
        ("seg_train/seg_train", "seg_val/seg_val"),
        ("archive/train2017", "archive/val2017"),
    ],
)
@pytest.mark.parametrize("empty", [False, True])
def test_a_class_missing_from_a_split_shifts_no_label(tmp_path, train, val, empty):
    write(
        tmp_path, *(f"{train}/{name}/1.jpg" for name in "abc"), f"{val}/a/1.jpg", f"{val}/c/1.jpg"
    )
    if empty:
        (tmp_path / val / "b").mkdir()
    for data in (fl.open(tmp_path, "validation"), fl.open(tmp_path / val)):
        assert (data.classes, labels(data)) == (["a", "b", "c"], [0, 2])
    with pytest.raises(SplitError, match="split=") as error:
        fl.open(tmp_path)
    assert len(error.value.splits) == 2


def test_a_class_missing_from_training_is_pointed_out(tmp_path):
    write(tmp_path, "train/a/1.jpg", "train/c/1.jpg", "val/b/1.jpg", "val/c/1.jpg")
    for split, expected in (("train", [0, 2]), ("val", [1, 2])):
        with pytest.warns(DataWarning, match="'train' lacks: 'b'") as caught:
            assert labels(fl.open(tmp_path, split)) == expected
        assert caught[0].filename == __file__


def test_splits_without_the_classes(tmp_path):
    write(tmp_path, "train/a/1.jpg", "train/z/1.jpg", "test/unknown/1.jpg", "extra/1.jpg")
    write(tmp_path, "val/x/1.jpg", "val/y/1.jpg")
    assert fl.open(tmp_path, "train").classes == ["a", "z"]
    assert fl.open(tmp_path, "test").fields == fl.open(tmp_path, "extra").fields == ()
    with pytest.raises(ValueError, match="none of which is a class of 'train'"):
        fl.open(tmp_path, "val")
    with pytest.raises(ValueError, match="no split 'dev2'"):
        fl.open(tmp_path, "dev2")


def test_a_class_may_be_called_train(tmp_path):
    names = ["bus", "car", "plane", "test tube", "train"]
    write(tmp_path, *(f"{name}/1.jpg" for name in names))
    assert fl.open(tmp_path).classes == names
    with pytest.raises(ValueError, match="no splits"):
        fl.open(tmp_path, "train")


def test_given_classes_settle_what_the_folders_are(tmp_path):
    write(tmp_path, "train/x/1.jpg", "test/1.jpg")
    assert labels(fl.open(tmp_path, classes=["train", "test"])) == [1, 0]


def test_classes_as_list_mapping_or_file(tmp_path):
    accented = unicodedata.normalize("NFD", "é")
    root = write(tmp_path / "data", "a/1.jpg", f"{accented}/1.jpg")
    (tmp_path / "names.txt").write_bytes("\ufeffé \r\n\r\nb\r\na".encode())
    for classes in (["é", "b", "a"], {"a": 2, "b": 1, "é": 0}, tmp_path / "names.txt"):
        data = fl.open(root, classes=classes)
        assert (data.classes, labels(data)) == (["é", "b", "a"], [2, 0])


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        (["a"], "not in the class list: 'b'"),
        (["a", "b", "a"], "more than once"),
        ({"a", "b"}, "label order"),
        ({"a": 0, "b": 2}, "each label"),
        ([], "no names"),
        ("nowhere.txt", "no file"),
    ],
)
def test_bad_classes(tmp_path, classes, message):
    with pytest.raises(fl.FeedlineError, match=message):
        fl.open(write(tmp_path, "a/1.jpg", "b/1.jpg"), classes=classes)


def test_classes_that_are_whole_numbers_sort_as_numbers(tmp_path):
    write(tmp_path, *(f"{n}/1.jpg" for n in range(12)))
    for data in fl.open(tmp_path), fl.open(f"{tmp_path}/*/*.jpg"):
        assert data.classes == [str(n) for n in range(12)]
        assert labels(data) == [int(name.split("/")[0]) for name in data.column("name")]
    as_text = sorted(map(str, range(12)))
    assert labels(fl.open(tmp_path, classes=as_text)) == list(range(12))
    write(tmp_path, "other/1.jpg")
    assert fl.open(tmp_path).classes == [*as_text, "other"]
    named = fl.from_arrays(np.zeros((3, 2, 2), np.uint8), ["10", "-1", "9"])
    assert (named.classes, labels(named)) == (["-1", "9", "10"], [2, 0, 1])


def test_the_fingerprint_follows_the_data_and_not_its_place(tmp_path):
    first = write(tmp_path / "first", "a/1.jpg", "b/1.jpg")
    second = shutil.copytree(first, tmp_path / "second", copy_function=shutil.copyfile)
    assert fl.open(first).fingerprint() == fl.open(second).fingerprint()
    assert fl.open(first).fingerprint() != fl.open(first, classes=["b", "a"]).fingerprint()
    (second / "b/1.jpg").rename(second / "b/2.jpg")
    assert fl.open(first).fingerprint() != fl.open(second).fingerprint()


def test_a_relative_path_survives_a_change_of_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, "data/1.jpg"))
    data = fl.open("data")
    monkeypatch.chdir("/")
    assert data[0]["image"] == picture("data/1.jpg")


def test_what_open_refuses(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        fl.open(tmp_path / "nowhere")
    with pytest.raises(ValueError, match="it is empty"):
        fl.open(tmp_path)
    write(tmp_path, "a/1.jpg")
    for arguments, message in [
        ({"format": "zip"}, "'folder'"),
        ({"colour": 1}, "does not take 'colour'"),
        ({"label": "kind"}, "names nothing"),
        ({"split": 0.8}, "takes a name"),
    ]:
        with pytest.raises(ValueError, match=message):
            fl.open(tmp_path, **arguments)
    with pytest.raises(fl.FeedlineError, match="from_arrays"):
        fl.open(3)


@pytest.mark.parametrize("forms", [("NFC", "NFD"), ("NFD", "NFC")])
def test_splits_may_spell_an_accent_differently(tmp_path, forms):
    train, val = (unicodedata.normalize(form, "éclair") for form in forms)
    write(tmp_path, f"train/{train}/1.jpg", "train/flan/1.jpg", f"val/{val}/1.jpg")
    classes = sorted([train, "flan"])
    assert fl.open(tmp_path, "train").classes == fl.open(tmp_path, "val").classes == classes
    assert labels(fl.open(tmp_path, "val")) == [classes.index(train)]


def test_a_text_file_of_labels_is_used(tmp_path):
    write(tmp_path, "train/a/1.jpg", "train/b/1.jpg", "val/images/1.jpg")
    (tmp_path / "val/val_annotations.txt").write_text("1.jpg\tb\n")
    assert labels(fl.open(tmp_path, "val")) == [1]


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P"])
@pytest.mark.parametrize("rle", [False, True])
def test_a_listed_tga_decodes(tmp_path, mode, rle):
    image = Image.open(write(tmp_path, "a.png") / "a.png").convert(mode)
    image.save(tmp_path / "b.tga", rle=rle)
    pixels = fl.Pipeline(fl.Decode())(fl.open(tmp_path)[1]["image"])
    assert np.array_equal(pixels, image.convert("RGB"))


def test_a_listed_heic_is_named_as_one(tmp_path):
    (tmp_path / "a.HEIC").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(99))
    with pytest.raises(fl.FeedlineError, match=r"a\.HEIC.* is a HEIC file"):
        fl.Loader(fl.open(tmp_path), fl.Pipeline(fl.Decode()), batch_size=1).peek()


@pytest.mark.parametrize("heading", ["label", "Classes", "class_name"])
def test_a_heading_in_a_file_of_classes_never_shifts_the_labels(tmp_path, heading):
    root = write(tmp_path / "data", "cat/1.jpg", "dog/1.jpg")
    (tmp_path / "names.txt").write_text(f"{heading}\ncat\ndog\n")
    with pytest.raises(FormatError, match="may be a heading"):
        fl.open(root, classes=tmp_path / "names.txt")
    assert labels(fl.open(root, classes=[heading, "cat", "dog"])) == [1, 2]


def test_images_with_other_suffixes_are_mentioned(tmp_path):
    image = files.picture(0)
    for name, content in {"a/1.jxl": b"?", "b/2.DCM": b"?", "b/3.jpg_large": image}.items():
        files.write(tmp_path / name, content)
    files.write(tmp_path / "a/notes.txt", b"no image")
    with pytest.raises(fl.FeedlineError, match="holds only 3 images with a suffix"):
        fl.open(tmp_path)
    files.write(tmp_path / "a/0.jpg", image)
    for _ in ("scanned", "cached"):
        with pytest.warns(fl.errors.DataWarning, match=r"leaving out 3 images .* '\.jxl', "):
            assert len(fl.open(tmp_path)) == 1
