"""Datasets as they are published. Each test writes a small one and names its right labels."""

import json
import re

import numpy as np
import pytest
from image_folders import write
from layout_files import follow_hints, named, put
from scipy.io import savemat

import feedline as fl
from feedline.errors import DataWarning, FormatError, SplitError

pytestmark = pytest.mark.filterwarnings("error::feedline.errors.DataWarning")


def test_a_table_beside_the_parts_of_a_download(tmp_path):
    write(tmp_path, "images_part_1/A_1.jpg", "images_part_2/A_2.jpg", "images_part_2/A_3.jpg")
    assert fl.open(tmp_path).fields == ()
    rows = ["L1,A_3,nv,histo,45", "L1,A_1,mel,histo,50", "L2,A_2,nv,follow_up,20"]
    put(tmp_path / "meta.csv", "lesion_id,image_id,dx,dx_type,age", *rows)
    right = {"A_3.jpg": "nv", "A_1.jpg": "mel", "A_2.jpg": "nv"}
    assert named(fl.open(tmp_path)) == named(fl.open(tmp_path / "meta.csv")) == right
    assert named(fl.open(tmp_path, label="dx_type"))["A_2.jpg"] == "follow_up"
    assert fl.open(tmp_path, label=False).fields == ()


def test_classes_inside_the_parts(tmp_path):
    write(tmp_path, "part1/cat/1.jpg", "part1/dog/2.jpg", "part2/dog/3.jpg")
    assert named(fl.open(tmp_path)) == {"1.jpg": "cat", "2.jpg": "dog", "3.jpg": "dog"}
    assert fl.open(tmp_path, label=True).classes == ["part1", "part2"]


@pytest.mark.parametrize("folders", [("train", "test"), ("train_images", "test_images")])
@pytest.mark.parametrize("table", ["train.csv", "labels.csv"])
def test_a_kaggle_competition(tmp_path, folders, table):
    train, test = folders
    write(tmp_path, *(f"{train}/{n}.png" for n in (1, 2, 3)), f"{test}/1.png", f"{test}/2.png")
    put(tmp_path / table, "id_code,grade", "1,4", "2,0", "3,2")
    put(tmp_path / "sample_submission.csv", "id_code,grade", "1,0", "2,0")
    for data in fl.open(tmp_path, "train"), fl.open(tmp_path / train), fl.open(tmp_path / table):
        assert named(data) == {"1.png": 4, "2.png": 0, "3.png": 2}
        assert all(f"/{train}/" in data.locate(n) for n in range(3))
    assert fl.open(tmp_path, "test").fields == fl.open(tmp_path / test).fields == ()
    with pytest.raises(SplitError) as error:
        fl.open(tmp_path)
    assert len(error.value.splits) == 2


def test_a_file_that_train_lacks_is_not_taken_from_test(tmp_path):
    write(tmp_path, "train/1.jpg", "train/2.jpg", *(f"test/{n}.jpg" for n in (1, 2, 3)))
    put(tmp_path / "labels.csv", "id,label", "1,a", "2,b", "3,a")
    with pytest.raises(FileNotFoundError, match="line 4: the image '3' does not exist"):
        fl.open(tmp_path, "train")


def test_a_name_in_several_folders(tmp_path):
    write(tmp_path, "cat/1.jpg", "dog/1.jpg")
    data = fl.open(put(tmp_path / "t.csv", "file,label", "1.jpg,dog", "1.jpg,cat"))
    assert data.column("name") == ["dog/1.jpg", "cat/1.jpg"]
    table = put(tmp_path / "t.csv", "file,label", "1.jpg,3")
    assert [data.locate(0) for data in follow_hints(table)] == [str(tmp_path / "cat/1.jpg")]


def test_labels_in_file_names(tmp_path):
    write(tmp_path, "train/cat.0.jpg", "train/dog.0.jpg", "train/owl.1.jpg", "test1/1.jpg")
    assert named(fl.open(tmp_path, "train"))["dog.0.jpg"] == "dog"
    assert fl.open(tmp_path, "test").fields == ()
    pets = write(tmp_path / "train/.pets", "IMG_1.jpg", "great_dane_12.jpg")
    assert fl.open(pets).fields == ()
    assert fl.open(pets, label=True).classes == ["IMG", "great_dane"]


def test_partition_folders(tmp_path):
    write(tmp_path / "a", "label=10/year=1/1.jpg", "label=2/year=1/2.jpg")
    write(tmp_path / "b", "year=1/class=dog/1.jpg", "year=2/class=cat/2.jpg")
    assert named(fl.open(tmp_path / "a")) == {"1.jpg": 10, "2.jpg": 2}
    assert named(fl.open(tmp_path / "b")) == {"1.jpg": "dog", "2.jpg": "cat"}


TRAIN, VAL = {"1.jpg": "ant", "2.jpg": "bee", "3.jpg": "cow"}, {"4.jpg": "cow", "5.jpg": "bee"}


def put_split(root, split, labels, form):
    folders = {"folders": "{}/", "below images": "images/{}/"}.get(form, "")
    write(root / split, *(folders.format(label) + name for name, label in labels.items()))
    rows = [f"{name},{label}" for name, label in labels.items()]
    if form == "table inside":
        put(root / split / "labels.csv", "file,label", *rows)
    elif form == "table beside":
        put(root / f"{split}.csv", "file,label", *rows)
    elif form == "list":
        put(
            root / split / f"{split}_annotations.txt",
            *(f"{r},0,1,8,6".replace(",", "\t") for r in rows),
        )
    elif form == "json lines":
        lines = (json.dumps({"file_name": name, "label": own}) for name, own in labels.items())
        put(root / split / "metadata.jsonl", *lines)
    elif form == "parquet":
        import pyarrow as pa
        import pyarrow.parquet as pq

        columns = {"file_name": list(labels), "label": list(labels.values())}
        pq.write_table(pa.table(columns), root / split / "metadata.parquet")


FORMS = ["below images", "table inside", "table beside", "list", "json lines", "parquet"]


@pytest.mark.parametrize(
    ("train", "val"),
    [
        *((form, form) for form in FORMS),
        *(("folders", form) for form in FORMS),
        *((form, "folders") for form in ("table inside", "table beside")),
    ],
)
def test_one_class_list_however_a_split_is_opened(tmp_path, train, val):
    put_split(tmp_path, "train", TRAIN, train), put_split(tmp_path, "val", VAL, val)
    for split, right in (("train", TRAIN), ("val", VAL)):
        tables = [*tmp_path.glob(f"{split}.csv"), *tmp_path.glob(f"{split}/*.[cjpt][saxn]*")]
        ways = [fl.open(tmp_path, split), fl.open(tmp_path / split), *map(fl.open, tables)]
        for data in ways:
            assert (data.classes, named(data)) == (["ant", "bee", "cow"], right)


def test_numbers_in_a_table_follow_numbered_class_folders(tmp_path):
    write(tmp_path, "Train/01/a.png", "Train/02/b.png", "Test/c.png")
    put(tmp_path / "Test.csv", "Width,Height,Roi.X1,Roi.Y1,ClassId,Path", "8,6,1,1,2,Test/c.png")
    assert fl.open(tmp_path, "test")[0]["label"] == fl.open(tmp_path, "train")[1]["label"] == 1


@pytest.mark.parametrize("lists", [("train.txt", "test.txt"), ("train1.txt", "test1.txt")])
def test_lists_of_ids_over_class_folders(tmp_path, lists):
    write(tmp_path / "food/images", "pie/1.jpg", "pie/2.jpg", "soup/1.jpg", "tart/7.jpg")
    put(tmp_path / "food/meta" / lists[0], "pie/1", "tart/7")
    put(tmp_path / "food/meta" / lists[1], "soup/1", "pie/2")
    put(tmp_path / "food/meta/test2.txt", "pie/1")
    rows = "pie/1.jpg pie", "pie/2.jpg pie tart", "soup/1.jpg soup", "tart/7.jpg pie tart"
    put(tmp_path / "food/meta/labels_joint_anno.txt", *rows)
    put(tmp_path / "food/meta/classes.txt", "pie", "soup", "tart")
    data = fl.open(tmp_path, "test")
    assert (data.classes, named(data)) == (
        ["pie", "soup", "tart"],
        {"1.jpg": "soup", "2.jpg": "pie"},
    )
    assert len(fl.open(tmp_path, "test2")) == 1
    assert len(fl.open(tmp_path, format="folder")) == 4
    with pytest.raises(SplitError, match="'test', 'train'"):
        fl.open(tmp_path)


def test_places_with_its_lists_and_without(tmp_path):
    write(tmp_path / "data_256", "a/attic/1.jpg", "b/bar/2.jpg", "b/bakery/shop/3.jpg")
    write(tmp_path, "val_256/val_1.jpg")
    put(tmp_path / "categories_places365.txt", "/a/attic 0", "/b/bar 1", "/b/bakery/shop 2")
    rows = "/a/attic/1.jpg 0", "/b/bar/2.jpg 1", "/b/bakery/shop/3.jpg 2"
    put(tmp_path / "places365_train_standard.txt", *rows)
    put(tmp_path / "places365_val.txt", "val_1.jpg 2")
    for data in fl.open(tmp_path, "train"), fl.open(tmp_path / "data_256"):
        assert data.classes == ["attic", "bar", "bakery/shop"]
        assert named(data) == {"1.jpg": "attic", "2.jpg": "bar", "3.jpg": "bakery/shop"}
    assert named(fl.open(tmp_path, "val")) == {"val_1.jpg": "bakery/shop"}


def test_one_table_with_a_list_for_each_split(tmp_path):
    write(tmp_path, "images_001/images/a.png", "images_002/images/b.png", "images_002/images/c.png")
    rows = "a.png,Mass|Edema,58,M", "b.png,No Finding,3,F", "c.png,Mass,70,F"
    put(tmp_path / "Data_Entry.csv", "Image Index,Finding Labels,Patient Age,Gender", *rows)
    put(
        tmp_path / "BBox_List.csv", "Image Index,Finding Label,Bbox [x,y,w,h]", "c.png,Mass,1,1,2,2"
    )
    put(tmp_path / "train_val_list.txt", "b.png", "c.png"), put(tmp_path / "test_list.txt", "a.png")
    assert named(fl.open(tmp_path, "test")) == {"a.png": {"Edema", "Mass"}}
    assert named(fl.open(tmp_path, "trainval")) == {"b.png": {"No Finding"}, "c.png": {"Mass"}}


def test_tables_joined_by_id(tmp_path):
    write(tmp_path, "photos/x.jpg", "photos/y.jpg")
    put(tmp_path / "files.csv", "photo_id,file", "7,x.jpg", "9,y.jpg")
    put(tmp_path / "answers.csv", "photo_id,label", "9,cat", "7,dog")
    assert named(fl.open(tmp_path)) == {"x.jpg": "dog", "y.jpg": "cat"}


def test_a_table_in_each_of_many_folders(tmp_path):
    for site in "abcdefghij":
        write(tmp_path, f"site_{site}/{site}.jpg")
        put(tmp_path / f"site_{site}/labels.csv", "file,label", f"{site}.jpg,{int(site > 'c')}")
    assert fl.open(tmp_path).column("label").tolist() == [0] * 3 + [1] * 7


def test_attribute_columns(tmp_path):
    write(tmp_path, "train/1.jpg", "train/2.jpg", "valid/3.jpg")
    put(tmp_path / "train/_classes.csv", "filename, a, b, c", "1.jpg, 1, 0, 1", "2.jpg, 0, 1, 0")
    put(tmp_path / "valid/_classes.csv", "filename, c, b", "3.jpg, 1, 0")
    assert fl.open(tmp_path, "train").column("label").tolist() == [[1, 0, 1], [0, 1, 0]]
    assert fl.open(tmp_path, "val").column("label").tolist() == [[0, 0, 1]]


def test_the_truth_wins_over_other_tables(tmp_path):
    write(tmp_path, "ISIC_Training_Input/ISIC_1.jpg", "ISIC_Training_Input/ISIC_2.jpg")
    put(
        tmp_path / "ISIC_Training_GroundTruth.csv",
        "image,MEL,NV",
        "ISIC_1,0.0,1.0",
        "ISIC_2,1.0,0.0",
    )
    put(tmp_path / "ISIC_Training_Metadata.csv", "image,age,sex", "ISIC_1,55,f", "ISIC_2,30,m")
    assert named(fl.open(tmp_path)) == {"ISIC_1.jpg": {"NV"}, "ISIC_2.jpg": {"MEL"}}


def test_uncertain_findings_are_asked_about(tmp_path):
    write(tmp_path, "train/p1/s1/view1.jpg", "train/p2/s1/view1.jpg")
    rows = (
        "Chest-v1/train/p1/s1/view1.jpg,Male,60,1.0,",
        "Chest-v1/train/p2/s1/view1.jpg,Male,7,-1.0,0.0",
    )
    put(tmp_path / "train.csv", "Path,Sex,Age,Edema,Fracture", *rows)
    with pytest.warns(DataWarning, match="read as NaN"):
        findings, _ = follow_hints(tmp_path, split="train")
    np.testing.assert_array_equal(findings.column("label"), [[1, np.nan], [-1, 0]])


@pytest.mark.parametrize(
    ("title", "cells"),
    [
        ("EncodedPixels", ["1 3 10 5", ""]),
        ("label", ["12 40 80 90", "3 7 22 31"]),
        ("answer", ["5 2 19 4 33 1", "8 2"]),
        ("PredictionString", ["n01 1 2 30 40 n01 5 6 7 8", "n02 0 0 9 9"]),
    ],
)
def test_coordinates_and_run_lengths_are_no_classes(tmp_path, title, cells):
    write(tmp_path, "a.jpg", "b.jpg")
    put(tmp_path / "t.csv", f"file,{title}", f"a.jpg,{cells[0]}", f"b.jpg,{cells[1]}")
    for path in tmp_path, tmp_path / "t.csv":
        classes = [data.classes for data in follow_hints(path, "coordinates or run lengths")]
        assert classes == [["n01", "n02"], None][title != "PredictionString" :]


@pytest.mark.parametrize(
    "rows",
    [
        ("file,licence,source", "{path},CC-BY,album {n}"),
        ("file,label", "{path},{pet}"),
        ("path,noisy_5,noisy_0,is_valid", "{path},cat,{pet},False"),
        ("file,sharpness", "{path},0.{n}"),
    ],
)
def test_a_table_that_adds_nothing_leaves_the_class_folders(tmp_path, rows):
    pets = dict(enumerate(["cat", "dog"] * 3))
    before = fl.open(write(tmp_path, *(f"{pet}/{n}.jpg" for n, pet in pets.items())))
    lines = (rows[1].format(path=f"{pet}/{n}.jpg", pet=pet, n=n) for n, pet in pets.items())
    put(tmp_path / "notes.csv", rows[0], *lines)
    assert fl.open(tmp_path).fingerprint() == before.fingerprint()


def test_rival_labels_are_refused_with_a_call_for_each(tmp_path):
    write(tmp_path, *(f"{'ab'[n % 2]}/{n}.jpg" for n in range(6)))
    put(tmp_path / "t.csv", "file,kind", *(f"{n}.jpg,{'xy'[n // 3]}" for n in range(6)))
    assert [data.classes for data in follow_hints(tmp_path)] == [["a", "b"], ["x", "y"]]
    put(tmp_path / "t.csv", "file,label", *(f"{n}.jpg,{'xy'[n // 3]}" for n in range(6)))
    assert fl.open(tmp_path).classes == ["x", "y"]
    put(tmp_path / "u.csv", "file,label", *(f"{n}.jpg,{'pq'[n // 3]}" for n in range(6)))
    assert [data.classes for data in follow_hints(tmp_path)] == [["x", "y"], ["p", "q"]]


def test_a_table_that_cannot_be_read_is_not_passed_over(tmp_path):
    write(tmp_path, "1.jpg", "2.jpg")
    (tmp_path / "labels.csv").write_text("file,label\n1.jpg,é\n2.jpg,b\n", "utf-16")
    with pytest.raises(FormatError, match="encoding="):
        fl.open(tmp_path)
    assert fl.open(tmp_path, encoding="utf-16").classes == ["b", "é"]


def test_a_large_table_is_judged_by_rows_from_all_over(tmp_path):
    write(tmp_path, "cat/1.jpg", "dog/2.jpg")
    put(tmp_path / "t.csv", "file,label", *["cat/1.jpg,cat"] * 5000, *["dog/2.jpg,owl"] * 1000)
    assert fl.open(tmp_path).classes == ["cat", "owl"]


def test_a_table_that_appears_or_changes_is_seen(tmp_path):
    assert fl.open(write(tmp_path, "images/1.jpg", "images/2.jpg")).fields == ()
    for labels in "ab", "ba":
        put(tmp_path / "meta/labels.txt", *(f"{n + 1}.jpg {labels[n]}" for n in range(2)))
        assert list(named(fl.open(tmp_path)).values()) == list(labels)


def test_an_unknown_format_points_to_from_sequence(tmp_path):
    with pytest.raises(FormatError, match=re.escape("fl.from_sequence")):
        fl.open(put(tmp_path / "data.mdb", "?"))


def test_imagenet_from_kaggle_and_with_its_devkit(tmp_path):
    images = [
        "train/n01/a.JPEG",
        "train/n02/b.JPEG",
        "val/ILSVRC2012_val_00000001.JPEG",
        "test/c.JPEG",
    ]
    kaggle, official = tmp_path / "kaggle", write(tmp_path / "official", *images)
    write(kaggle / "ILSVRC/Data/CLS-LOC", *images)
    put(
        kaggle / "LOC_val_solution.csv",
        "ImageId,PredictionString",
        "ILSVRC2012_val_00000001,n02 1 2 3 4 ",
    )
    put(official / "devkit/data/ILSVRC2012_validation_ground_truth.txt", "1")
    fields = [("ILSVRC2012_ID", "O"), ("WNID", "O"), ("num_children", "O")]
    synsets = np.array([(1, "n02", 0), (2, "n01", 0), (3, "n00", 2)], fields)
    savemat(official / "devkit/data/meta.mat", {"synsets": synsets})
    for root in kaggle, official:
        train, val = fl.open(root, "train"), fl.open(root, "val")
        assert train.classes == val.classes == ["n01", "n02"]
        assert (len(train), val[0]["label"], fl.open(root, "test").fields) == (2, 1, ())


def test_cub(tmp_path):
    write(tmp_path / "CUB/images", "001.Auk/a.jpg", "002.Tern/b.jpg", "002.Tern/c.jpg")
    put(tmp_path / "CUB/images.txt", "1 001.Auk/a.jpg", "2 002.Tern/b.jpg", "3 002.Tern/c.jpg")
    put(tmp_path / "CUB/image_class_labels.txt", "1 1", "2 2", "3 2")
    put(tmp_path / "CUB/classes.txt", "1 001.Auk", "2 002.Tern")
    put(tmp_path / "CUB/train_test_split.txt", "3 0", "2 1", "1 1")
    data = fl.open(tmp_path, "test")
    assert (data[0]["label"], named(data)) == (1, {"c.jpg": "002.Tern"})
    put(tmp_path / "CUB/image_class_labels.txt", "1 1")
    with pytest.raises(FormatError, match="do not fit together"):
        fl.open(tmp_path, "test")


@pytest.mark.parametrize("suffix", ["txt", "csv"])
def test_celeba(tmp_path, suffix):
    write(
        tmp_path,
        *(f"Img/{own}/{n}.jpg" for own in ("img_align_celeba", "img_celeba") for n in (1, 2)),
    )
    rows = ["2", "Bald Hat ", "1.jpg -1  1", "2.jpg  1  1"]
    if suffix == "csv":
        rows = ["image_id,Bald,Hat", "1.jpg,-1,1", "2.jpg,1,1"]
    put(tmp_path / f"Anno/list_attr_celeba.{suffix}", *rows)
    put(tmp_path / "Anno/identity_CelebA.txt", "1.jpg 70", "2.jpg 9")
    put(tmp_path / "Eval/list_eval_partition.txt", "1.jpg 0", "2.jpg 2")
    data = fl.open(tmp_path, "train")
    assert named(data) == {"1.jpg": {"Hat"}} and "align" in data.locate(0)
    assert fl.open(tmp_path, "train", label="Bald")[0]["label"] == 0
    assert fl.open(tmp_path, "test", label="identity")[0]["label"] == 9


def test_oxford_pets(tmp_path):
    write(tmp_path, "images/Sphynx_1.jpg", "images/great_dane_2.jpg")
    write(tmp_path / "annotations/trimaps", "Sphynx_1.png", "great_dane_2.png", mode="L")
    put(tmp_path / "annotations/list.txt", "#Image CLASS-ID SPECIES BREED ID", "Sphynx_1 2 1 1")
    put(tmp_path / "annotations/trainval.txt", "Sphynx_1 2 1 1")
    put(tmp_path / "annotations/test.txt", "great_dane_2 1 2 1")
    data = fl.open(tmp_path, "trainval")
    assert (data.classes, named(data)) == (["great_dane", "Sphynx"], {"Sphynx_1.jpg": "Sphynx"})
    data = fl.open(tmp_path, "test", image="images", mask="annotations/trimaps")
    assert (data.column("name"), data.fields) == (["great_dane_2.jpg"], ("mask",))


def test_oxford_flowers(tmp_path):
    write(tmp_path / "jpg", *(f"image_{n:05}.jpg" for n in (1, 2, 3, 4)))
    savemat(tmp_path / "imagelabels.mat", {"labels": np.array([[77, 1, 102, 5]], np.uint8)})
    savemat(tmp_path / "setid.mat", {"trnid": [[3, 1]], "valid": [[2]], "tstid": [[4]]})
    assert named(fl.open(tmp_path, "train")) == {"image_00001.jpg": 76, "image_00003.jpg": 101}


def test_stanford_cars(tmp_path):
    write(tmp_path, "cars_train/00001.jpg", "cars_train/00002.jpg", "cars_test/00001.jpg")
    (devkit := tmp_path / "devkit").mkdir()
    savemat(devkit / "cars_meta.mat", {"class_names": np.array(["Van 2007", "Cab 2012"], object)})
    rows = np.array([(2, "00001.jpg"), (1, "00002.jpg")], [("class", "O"), ("fname", "O")])
    savemat(devkit / "cars_train_annos.mat", {"annotations": rows})
    savemat(
        devkit / "cars_test_annos.mat",
        {"annotations": np.array([("00001.jpg",)], [("fname", "O")])},
    )
    assert named(fl.open(tmp_path, "train")) == {"00001.jpg": "Cab 2012", "00002.jpg": "Van 2007"}
    with pytest.warns(DataWarning, match="has no labels"):
        assert fl.open(tmp_path, "test").fields == ()
    savemat(tmp_path / "cars_test_annos_withlabels.mat", {"annotations": rows[:1]})
    assert fl.open(tmp_path, "test")[0]["label"] == 1


def test_stanford_dogs(tmp_path):
    write(tmp_path / "Images", "n1-pug/a.jpg", "n1-pug/b.jpg", "n2-akita/c.jpg")
    lists = {"train": (["n1-pug/a.jpg", "n2-akita/c.jpg"], [1, 2]), "test": (["n1-pug/b.jpg"], [1])}
    for split, (names, labels) in lists.items():
        savemat(
            tmp_path / f"{split}_list.mat", {"file_list": np.array(names, object), "labels": labels}
        )
    data = fl.open(tmp_path, "test")
    assert (data.classes, named(data)) == (["n1-pug", "n2-akita"], {"b.jpg": "n1-pug"})


@pytest.mark.parametrize(
    ("name", "lines"),
    [("labels.csv", ["id,label", "7,cat"]), ("metadata.jsonl", []), ("image_labels.xlsx", ["PK"])],
)
def test_labels_that_name_no_image_are_not_passed_over(tmp_path, name, lines):
    put(write(tmp_path, "images/img_0007.jpg") / name, *lines)
    assert [data.fields for data in follow_hints(tmp_path, "seems to hold labels")] == [()]
    if name == "labels.csv":
        assert fl.open(tmp_path, image="img_{id:04d}.jpg").classes == ["cat"]


def test_a_row_for_each_label(tmp_path):
    write(tmp_path, "a.jpg", "b.jpg")
    put(tmp_path / "t.csv", "file,label", "a.jpg,cat", "b.jpg,dog", "a.jpg,dog")
    (data,) = follow_hints(tmp_path, "different labels")
    assert named(data) == {"a.jpg": {"cat", "dog"}, "b.jpg": {"dog"}}


def test_a_list_of_ids_and_names_of_several_words(tmp_path):
    write(tmp_path, "images/0034.jpg", "images/0035.jpg")
    put(tmp_path / "variant_train.txt", "0034 707-320", "0035 Cessna 172")
    assert named(fl.open(tmp_path)) == {"0034.jpg": "707-320", "0035.jpg": "Cessna 172"}


def test_a_list_or_an_inner_folder_opened_by_itself(tmp_path):
    write(tmp_path, "images/pie/1.jpg", "images/soup/2.jpg", ".b/val/images/3.jpg")
    data = fl.open(put(tmp_path / "meta/test.txt", "soup/2"))
    assert (data.classes, data[0]["label"]) == (["pie", "soup"], 1)
    put(tmp_path / ".b/val/val_annotations.txt", "3.jpg\tpie")
    assert fl.open(tmp_path / ".b/val/images").classes == ["pie"]
