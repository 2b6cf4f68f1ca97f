"""Datasets that the `datasets` library has made: as objects, and saved to disk."""

import json
import pickle

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pytest
from record_files import outcomes, picture, write, write_samples

import feedline as fl
from feedline.errors import ArgumentError, FormatError, NotFoundError, SplitError

NAMES = ["owl", "cat", "dog"]


@pytest.fixture(scope="module")
def pets():
    images = [{"bytes": picture(n), "path": f"{n}.jpg"} for n in range(9)]
    columns = {"image": images, "label": [n % 3 for n in range(9)], "number": range(9)}
    features = {"image": datasets.Image(), "label": datasets.ClassLabel(names=NAMES)}
    features = datasets.Features(features | {"number": datasets.Value("int32")})
    return datasets.Dataset.from_dict({k: list(v) for k, v in columns.items()}, features)


def check(data, dataset):
    data, numbers = pickle.loads(pickle.dumps(data)), list(dataset["number"])
    assert [(s["image"], s["label"]) for s in data] == [(picture(n), n % 3) for n in numbers]
    assert data.classes == NAMES and data.column("number").tolist() == numbers
    assert data.column("name") == [f"{n}.jpg" for n in numbers]


@pytest.mark.parametrize("opener", [fl.open, fl.from_sequence])
def test_an_object_and_its_views(pets, opener):
    odd = pets.filter(lambda number: number % 2, input_columns="number")
    views = [
        pets,
        pets.select([7, 2, 2]),
        pets.select(range(2, 5)),
        pets.shuffle(0),
        odd.shuffle(1),
    ]
    for view in views:
        check(opener(view), view)
    assert len({opener(view).fingerprint() for view in views}) == len(views)
    batch = fl.Loader(opener(views[1]), fl.Decode(), batch_size=3).peek()
    assert np.array_equal(batch["image"], [np.asarray(item["image"]) for item in views[1]])


@pytest.mark.parametrize("steps", [[], [fl.Decode()]])
def test_a_state_from_when_items_were_taken_one_by_one(pets, steps):
    class Items:
        __len__, __getitem__ = pets.__len__, pets.__getitem__

    old = fl.Loader(fl.from_sequence(Items()), fl.Pipeline(steps), batch_size=4)
    new = fl.Loader(fl.from_sequence(pets), fl.Decode(), batch_size=4)
    next(iter(old))
    new.load_state_dict(old.state_dict())
    assert next(iter(new))["number"].tolist() == [4, 5, 6, 7]


def test_a_dict_of_splits(pets):
    splits = datasets.DatasetDict(train=pets, validation=pets.select([4]))
    check(fl.open(splits, "val"), splits["validation"])
    with pytest.raises(SplitError, match="'train', 'validation'"):
        fl.open(splits)


def test_a_transform_runs_or_is_refused(pets):
    grey = pets.with_transform(lambda b: b | {"image": [one.convert("L") for one in b["image"]]})
    data = fl.from_sequence(grey)
    assert data[0]["image"].shape == (12, 16, 1) and data.classes == NAMES
    with pytest.raises(ArgumentError, match="from_sequence"):
        fl.open(grey)
    with pytest.raises(ArgumentError, match="streaming"):
        fl.open(pets.to_iterable_dataset())


def test_images_that_are_only_paths(tmp_path):
    paths = [str(write(tmp_path / f"[{n}].jpg", picture(n))) for n in range(2)]
    dataset = datasets.Dataset.from_dict({"image": [*paths, "/gone.jpg"], "label": ["b", "a", "a"]})
    data = fl.open(dataset.cast_column("image", datasets.Image()))
    assert data[1] == {"image": picture(1), "label": 0} and "gone.jpg" in outcomes(data)[2]


def test_saved_to_disk(pets, tmp_path):
    splits = datasets.DatasetDict(train=pets.shuffle(0), holdout=pets.select([8, 1]))
    splits.save_to_disk(tmp_path, num_shards={"train": 3, "holdout": 1})
    loaded = datasets.load_from_disk(tmp_path)
    loaded["train"].shuffle(1)  # It leaves a cache file among the shards.
    for name, split in splits.items():
        for data in (fl.open(tmp_path, name), fl.open(tmp_path / name), fl.open(loaded[name])):
            check(data, split)
    assert picture(8) not in pickle.dumps(fl.open(loaded["holdout"]))
    with pytest.raises(SplitError, match="'train', 'holdout'"):
        fl.open(tmp_path)

    shard = tmp_path / "train" / "data-00001-of-00003.arrow"
    write(shard, shard.read_bytes()[:-300])
    with pytest.raises(FormatError, match=r"00003\.arrow is damaged or cut short"):
        fl.open(tmp_path, "train")
    shard.unlink()
    with pytest.raises(NotFoundError, match=r"00003\.arrow is missing"):
        fl.open(tmp_path, "train")
    state = {"_data_files": [{"filename": "../holdout/data-00000-of-00001.arrow"}]}
    write(tmp_path / "train" / "state.json", json.dumps(state).encode())
    with pytest.raises(FormatError, match="no files of its folder"):
        fl.open(tmp_path, "train")


def test_feather_files(tmp_path):
    table = pa.table({"image": pa.array([picture(0), None], pa.large_binary()), "label": [4, 5]})
    pyarrow.feather.write_feather(table, tmp_path / "a.feather", compression="uncompressed")
    found = outcomes(fl.open(tmp_path))
    assert found[0] == 4 and "no bytes" in found[1]


@pytest.mark.parametrize("compression", ["lz4", "zstd"])
def test_compressed_feather_files(tmp_path, compression):
    images = [picture(0), None, picture(2), picture(3), picture(4)]
    table = pa.table({"image": images, "label": range(5)})
    pyarrow.feather.write_feather(table, tmp_path / "0.feather", compression, chunksize=2)
    pyarrow.feather.write_feather(table, tmp_path / "1.feather", "uncompressed")
    data = pickle.loads(pickle.dumps(fl.open(tmp_path)))
    for index in 0, 2, 3, 4, 5, 9:
        assert (data[index]["image"], data[index]["label"]) == (images[index % 5], index % 5)
    assert "no bytes" in outcomes(data)[1]


def test_damage_gives_only_our_errors(tmp_path):
    columns = {"label": ["cat", "dog", "owl", "ant"], "text": list("abcd")}
    whole = write_samples(tmp_path / "a.arrow", columns).read_bytes()
    generator = np.random.default_rng(0)
    for number in range(40):
        damaged = bytearray(whole)
        damaged[generator.integers(900)] = generator.integers(256)
        try:
            outcomes(fl.open(write(tmp_path / str(number) / "a.arrow", damaged)))
        except fl.FeedlineError:
            continue


# Left, top, width and height, in pictures that are 16 wide and 12 high.
XYWH = [[[8, 6, 4, 3], [0, 3, 16, 6]], [], [[12, 9, 4, 3]]]
CATEGORIES = [[2, 0], [], [1]]
BOXES = [[[0.5, 0.5, 0.75, 0.75], [0.25, 0, 0.75, 1]], [], [[0.75, 0.75, 1, 1]]]


def with_objects(boxes=XYWH, as_dicts=False, sizes=False, **others):
    lists = {"bbox": boxes, "category": CATEGORIES, **others}
    types = {key: datasets.Value("float32") for key in others}
    types |= {
        "bbox": datasets.List(datasets.Value("float32")),
        "category": datasets.ClassLabel(names=NAMES),
    }
    rows = [{key: own[n] for key, own in lists.items()} for n in range(3)]
    if as_dicts:
        rows = [
            [dict(zip(row, own, strict=True)) for own in zip(*row.values(), strict=True)]
            for row in rows
        ]
    columns = {"image": [{"bytes": picture(n)} for n in range(3)], "objects": rows}
    columns |= {"width": [16] * 3, "height": [12] * 3, "image_id": [7, 8, 9]} if sizes else {}
    features = dict.fromkeys(columns, datasets.Value("int64")) | {"image": datasets.Image()}
    features["objects"] = datasets.List(types) if as_dicts else datasets.Sequence(types)
    return datasets.Dataset.from_dict(columns, datasets.Features(features))


def boxes_of(data):
    return [sample["boxes"].tolist() for sample in data]


@pytest.mark.parametrize("as_dicts", [False, True])
@pytest.mark.parametrize(("format", "sizes"), [("xywh", False), ("xyxy", False), ("xyxy", True)])
def test_objects(tmp_path, as_dicts, format, sizes):
    corners = [[[x, y, x + w, y + h] for x, y, w, h in own] for own in XYWH]
    dataset = with_objects(XYWH if format == "xywh" else corners, as_dicts, sizes)
    dataset.to_parquet(tmp_path / "a.parquet")
    dataset.save_to_disk(tmp_path / "saved")
    sources = (dataset, tmp_path / "a.parquet", tmp_path / "saved")
    for data in (*map(fl.open, sources), fl.from_sequence(dataset)):
        data = pickle.loads(pickle.dumps(data))
        assert boxes_of(data) == [own.tolist() for own in data.column("boxes")] == BOXES
        assert [sample["box_labels"].tolist() for sample in data] == CATEGORIES
        assert data.classes == NAMES and data[2]["image_id"] == (9 if sizes else 2)
    pipeline = fl.Pipeline(fl.Decode(), fl.RandomHorizontalFlip(1))
    batch = fl.Loader(fl.open(dataset.select([2, 0])), pipeline, batch_size=2).peek()
    assert batch["boxes"][0, 0].tolist() == [0.75, 0, 1, 0.25]
    assert batch["box_labels"][batch["boxes_valid"]].tolist() == [1, 2, 0]


def test_boxes_that_fit_both_formats():
    boxes = [[[2, 3, 4, 6], [0, 0, 8, 6]], [], [[4, 3, 8, 9]]]
    with pytest.raises(FormatError, match=r'box_format="xywh".*box_format="xyxy"'):
        fl.open(with_objects(boxes))
    by_format = {"xywh": ([[24, 48], [], [72]], [0.25, 0.25, 1, 0.75])}
    by_format["xyxy"] = [[6, 48], [], [24]], [0.25, 0.25, 0.75, 0.5]
    for format, (areas, last) in by_format.items():
        assert boxes_of(fl.from_sequence(with_objects(boxes), box_format=format))[2] == [last]
        assert boxes_of(fl.open(with_objects(boxes, area=areas)))[2] == [last]


def test_crowds_and_other_keys_of_objects():
    dataset = with_objects(iscrowd=[[1, 0], [], [0]], score=[[0.5, 0.25], [], [1]])
    data = fl.open(dataset, extra="score")
    assert boxes_of(data)[0] == BOXES[0][1:] and data[0]["score"].tolist() == [0.25]
    assert data.schema["score"].kind == "per_object"
    assert fl.open(dataset, crowd=True)[0]["iscrowd"].tolist() == [1, 0]
    assert fl.open(dataset, boxes=False).fields == ()


@pytest.mark.parametrize(
    ("bbox", "category", "cause"),
    [
        ([[8, 6, -4, 3]], ["cat"], "is inverted"),
        ([[8, 6, 4]], ["cat"], "not four finite numbers"),
        ([[8, 6, 4, 3]], ["cat", "dog"], "has no class"),
    ],
)
def test_a_bad_object_is_a_bad_sample(tmp_path, bbox, category, cause):
    rows = [
        {"bbox": [[8, 6, 4, 3]], "category": ["dog"]},
        None,
        {"bbox": bbox, "category": category},
    ]
    write_samples(tmp_path / "train.parquet", {"objects": rows})
    write_samples(tmp_path / "val.parquet", {"objects": [rows[0] | {"category": ["ant"]}]})
    data = fl.open(tmp_path, "train", box_format="xywh")
    assert data.classes[data[0]["box_labels"][0]] == "dog" and data.classes[0] == "ant"
    assert data[1]["boxes"].shape == (0, 4)
    with pytest.raises(fl.errors.SampleError, match=rf"train\.parquet, record 2.*{cause}"):
        data[2]
