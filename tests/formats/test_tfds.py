import json

import pytest
from record_files import labelled, outcomes, picture, write, write_tfds

import feedline as fl
from feedline.errors import ArgumentError, FormatError, NotFoundError, SplitError
from feedline.formats.tfds.splits import resolve

LENGTHS = {"train": [4, 3, 3], "test": [5]}
PREFIX = "tensorflow_datasets.core.features."


def prepare(folder, first_label=0, name="toy", **more):
    return write_tfds(folder, name, {"train": [labelled(1, first_label)]}, **more)


@pytest.mark.parametrize(
    ("split", "terms"),
    [
        ("train[:]", [("train", 0, 10)]),
        ("train[25%:35%]", [("train", 2, 4)]),  # Halves round to even.
        ("train[12.5%:]", [("train", 1, 10)]),
        ("train[10:50%]", [("train", 1, 5)]),
        ("train[-20%:-1%]+test", [("train", 8, 0), ("test", 0, 5)]),
        ("train[-3:] + test[:1_0%]", [("train", 7, 10), ("test", 0, 0)]),
        ("train[-1shard]", [("train", 7, 10)]),
        ("train[1shard:-1shard]", [("train", 4, 7)]),
        ("train[:9shard]", [("train", 0, 10)]),
        ("all", [("train", 0, 10), ("test", 0, 5)]),
    ],
)
def test_split_syntax(split, terms):
    assert resolve("toy", split, LENGTHS) == [(name, range(a, b)) for name, a, b in terms]


@pytest.mark.parametrize(
    ("split", "phrase"),
    [
        *(
            (s, "cannot be understood")
            for s in ("train[3]", "train[]", "train[1:5:2]", "train+", "")
        ),
        *((s, "cannot be understood") for s in ("train[1.5:]", "train[1shard:50%]", "train[:5")),
        *((s, "reaches past") for s in ("train[:11]", "train[-11:]", "train[:101%]")),
        *((s, "selects no samples") for s in ("train[5:2]", "train[3shard]")),
        ("all[:10%]", "cannot be sliced"),
        ("dev[:1]", "no split 'dev'. It has 'train', 'test'"),
    ],
)
def test_bad_splits(split, phrase):
    with pytest.raises(ArgumentError, match=phrase):
        resolve("toy", split, LENGTHS)


@pytest.mark.parametrize("format", ["tfrecord", "array_record", "parquet"])
def test_every_folder_on_the_way_opens(tmp_path, format):
    splits = {"train": [labelled(2), labelled(2, 2)], "test": [labelled(1, 9)]}
    folder = write_tfds(tmp_path / "toy/small/1.0.0", "toy", splits, format, configName="small")
    for path in (folder, *folder.parents[:3]):
        for name in (None, "toy/small:1.*.*"):
            assert outcomes(fl.open(path, "train[-3:]+test", name=name)) == [1, 2, 3, 9]
    with pytest.raises(SplitError, match="'train', 'test'"):
        fl.open(folder)


def test_versions_configs_and_the_data_dir_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    for label, place in enumerate(
        ["a/1.9.0", "a/1.10.0", "a/2.0.0", "b/1.0.0", "b/3.0.0.incompleteX1"]
    ):
        prepare(tmp_path / "toy" / place, label, configName=place[0])
    prepare(tmp_path / "other/1.0.0", 7, name="other")
    write(tmp_path / "downloads/extracted/a.jpg", picture(0))
    wanted = {"toy/a": 2, "toy/a:1.*.*": 1, "toy/a:1.9.0": 0, "toy/b": 3, "other": 7}
    assert {name: fl.open(name=name)[0]["label"] for name in wanted} == wanted
    with pytest.raises(ArgumentError, match=r"toy/a:2.0.0, toy/b:1.0.0. Choose one with name="):
        fl.open(name="toy")
    write(tmp_path / "toy/.config/metadata.json", b'{"default_config_name": "b"}')
    assert fl.open(name="toy")[0]["label"] == 3
    with pytest.raises(NotFoundError, match=r"toy/b:1.0.0"):
        fl.open(name="toy:2.*.*")
    with pytest.raises(ArgumentError, match="NAME"):
        fl.open(name="toy:1")


@pytest.mark.parametrize("exists", [False, True])
def test_a_missing_dataset_names_the_command_that_prepares_it(tmp_path, monkeypatch, exists):
    monkeypatch.setenv("TFDS_DATA_DIR", str(folder := tmp_path / "my data"))
    if exists:
        folder.mkdir()
    with pytest.raises(NotFoundError, match=f"tfds build voc/2012 --data_dir '{folder}'"):
        fl.open(name="voc/2012:4.*.*", split="train")


def test_broken_preparations(tmp_path):
    folder = prepare(tmp_path / "toy/1.0.0", fileFormat="riegeli")
    with pytest.raises(FormatError, match=r"riegeli.*--file_format"):
        fl.open(folder)
    prepare(folder, fileFormat="riegeli", alternativeFileFormats=["tfrecord"])
    assert len(fl.open(folder)) == 1
    next(folder.glob("toy-train*")).unlink()
    with pytest.raises(NotFoundError, match=r"toy-train.tfrecord-00000-of-00001 is missing"):
        fl.open(folder)
    write(folder / "dataset_info.json", b'{"splits": [{"shardLengths"')
    with pytest.raises(FormatError, match="not JSON"):
        fl.open(folder)


def node(form, type, member, content):
    if form == "proto":
        return {"pythonClassName": PREFIX + type, member: content}
    return {"type": PREFIX + type, "content": content}


@pytest.mark.parametrize("format", ["tfrecord", "array_record"])
@pytest.mark.parametrize("form", ["proto", "old"])
def test_the_description_names_image_label_and_boxes(tmp_path, form, format):
    def group(**children):
        content = {"features": children} if form == "proto" else children
        return node(form, "FeaturesDict", "featuresDict", content)

    count = {"numClasses": "3"} if form == "proto" else {"num_classes": 3}
    label, image = node(form, "ClassLabel", "classLabel", count), node(form, "Image", "image", {})
    objects = group(bbox=node(form, "BBoxFeature", "boundingBox", {}), label=label, area=label)
    features = group(
        photo=image,
        segmentation_mask=image,
        kind=label,
        about=group(colour=label),
        things=node(form, "Sequence", "sequence", {"feature": objects, "length": -1}),
    )
    sample = {
        "photo": picture(0),
        "segmentation_mask": picture(1, "PNG"),
        "kind": 2,
        "about/colour": 1,
    }
    sample |= {"things/bbox": [0.0, 0.25, 0.5, 1.0], "things/label": [1], "things/area": [9]}
    keys = {"input": "photo", "output": "kind"}
    folder = write_tfds(
        tmp_path / "1.0.0", "toy", {"train": [[sample]]}, format, features, supervisedKeys=keys
    )
    write(folder / "about-colour.labels.txt", b"red\n\n green \nblue\n")

    data = fl.open(folder, extra="things/area")
    assert data.classes == ["0", "1", "2"]
    assert {
        key: getattr(value, "tolist", lambda v=value: v)() for key, value in data[0].items()
    } == {
        "image": picture(0),
        "label": 2,
        "mask": picture(1, "PNG"),
        "boxes": [[0.0, 0.25, 0.5, 1.0]],
        "box_labels": [1],
        "things/area": [9],
    }
    assert fl.open(folder, label="about/colour").classes == ["red", "green", "blue"]


def test_a_file_name_template(tmp_path):
    folder = prepare(tmp_path / "1.0.0", 4)
    next(folder.glob("toy-train*")).rename(folder / "train.00000")
    info = json.loads((folder / "dataset_info.json").read_text())
    info["splits"][0]["filepathTemplate"] = "{SPLIT}.{SHARD_INDEX}"
    write(folder / "dataset_info.json", json.dumps(info).encode())
    assert outcomes(fl.open(folder)) == [4]
