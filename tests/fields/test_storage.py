"""Kinds in formats, stores, caches and previews."""

import numpy as np
import pytest
from pictures import noise
from record_files import write, write_parquet, write_tar, write_tfrecord
from typed_data import KINDS, PIPELINE, assert_same, columns, epoch, every_kind

import feedline as fl
from feedline.tools.preview.preview import preview

DENSE = {name: KINDS[name] for name in ("high", "cut", "depth")}


def only(batches, names):
    return [{name: batch[name] for name in ("image", *names)} for batch in batches]


def rows():
    return [dict(zip(columns(), row, strict=True)) for row in zip(*columns().values(), strict=True)]


def test_parquet_has_every_kind(tmp_path):
    path = write_parquet(tmp_path / "train.parquet", columns())
    data = fl.open(path, kinds=KINDS, extra="caption")
    assert data.schema == every_kind().schema
    assert_same(epoch(data), epoch(every_kind()))
    with pytest.raises(fl.SpecError, match=r'kinds={"high": "image"}'):
        epoch(fl.open(path, extra="high"))


def test_a_column_with_a_usual_name_is_read_once_it_is_in_kinds(tmp_path):
    own = {"image": columns()["image"], "boxes": columns()["found"], "label": columns()["label"]}
    path = write_parquet(tmp_path / "train.parquet", own)
    (batch, _) = epoch(fl.open(path, kinds={"boxes": "boxes", "label": "label"}))
    assert np.array_equal(batch["boxes"], epoch(every_kind())[0]["found"])


def test_records_have_every_kind(tmp_path):
    records = [row | {"found": np.ravel(row["found"]).tolist()} for row in rows()[1:3] * 2]
    data = fl.open(write_tfrecord(tmp_path / "train.tfrecord", records), kinds=KINDS)
    assert_same(only(epoch(data), KINDS), only(epoch(every_kind().select([1, 2] * 2)), KINDS))


def test_tars_folders_and_tables_have_dense_fields(tmp_path):
    names, members = ["image", *DENSE], []
    lines = [",".join(names)]
    for n, row in enumerate(rows()):
        for name in names:
            write(tmp_path / "folders" / name / f"{n}.png", row[name])
            members.append((f"{n}.{name}.png", row[name]))
        lines.append(",".join(f"folders/{name}/{n}.png" for name in names))
    (tmp_path / "table.csv").write_text("\n".join(lines))
    expected = only(epoch(every_kind()), DENSE)
    assert_same(only(epoch(fl.open(tmp_path / "table.csv", kinds=DENSE)), DENSE), expected)
    data = fl.open(tmp_path / "folders", image="image", kinds=DENSE)
    assert_same(only(epoch(data), DENSE), expected)
    kinds = {f"{name}.png": kind for name, kind in DENSE.items()}
    data = fl.open(write_tar(tmp_path / "a.tar", members), image="image.png", kinds=kinds)
    found = [{name.removesuffix(".png"): v for name, v in batch.items()} for batch in epoch(data)]
    assert_same(only(found, DENSE), expected)


@pytest.mark.parametrize("after", range(4))
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_store_gives_the_same_batches(tmp_path, after, compression):
    fl.prepare(every_kind(), PIPELINE, to=tmp_path, after=after, compression=compression)
    store = fl.open(tmp_path)
    assert store.schema == every_kind().schema
    assert_same(epoch(store, PIPELINE.split(after)[1]), epoch(every_kind()))


@pytest.mark.parametrize("after", [0, 1])
def test_a_store_keeps_the_depth_of_a_further_image(tmp_path, after):
    images = np.stack([noise(16, 20, seed=n) for n in range(4)])
    data = fl.from_arrays(images, raw=images.astype(np.uint16) * 250, kinds={"raw": "image"})
    pipeline = fl.Pipeline(fl.Resize((10, 12)), fl.RandomCrop(8), fl.Rescale(0, 1))
    store = fl.prepare(data, pipeline, to=tmp_path, after=after)
    (stored,), (direct,) = epoch(store, pipeline.split(after)[1]), epoch(data, pipeline)
    assert np.allclose(stored["raw"], direct["raw"], rtol=0, atol=2e-7)


def test_a_store_keeps_the_kinds_that_a_function_states(tmp_path):
    def add(sample):
        return {"weight": sample["image"][..., 0] / 3, "words": ["a"] * len(sample["found"])}

    kinds = {"weight": "map", "words": "per_object"}
    pipeline = fl.Pipeline(fl.Decode(), fl.Map(add, "sample", pure=True, kinds=kinds), PIPELINE)
    store = fl.prepare(every_kind(), pipeline, to=tmp_path, after=2)
    assert_same(epoch(store, pipeline.split(2)[1]), epoch(every_kind(), pipeline))


def test_a_store_of_other_kinds_is_not_served(tmp_path):
    fl.prepare(every_kind(), to=tmp_path)
    with pytest.raises(fl.FeedlineError, match="other kinds"):
        fl.prepare(fl.from_arrays(**columns(), kinds=KINDS | {"depth": "mask"}), to=tmp_path)


def test_a_store_is_served_once_a_field_is_stated_to_be_a_value(tmp_path):
    own = {"image": columns()["image"], "bboxes": columns()["found"]}
    fl.prepare(fl.from_arrays(**own), to=tmp_path)
    written = {file: file.stat().st_mtime_ns for file in tmp_path.glob("*.tfrecord")}
    data = fl.from_arrays(**own, kinds={"bboxes": "value"})
    assert epoch(fl.prepare(data, to=tmp_path))[0]["bboxes"] == own["bboxes"][:4]
    assert written == {file: file.stat().st_mtime_ns for file in tmp_path.glob("*.tfrecord")} != {}


def test_shrinking_takes_masks_and_maps_along_and_refuses_further_images(tmp_path):
    with pytest.raises(fl.errors.ArgumentError, match="only one of a sample's images"):
        fl.prepare(every_kind(), to=tmp_path, longest_side=10)
    data = fl.from_arrays(**columns(), kinds=KINDS | {"high": "value"})[:1]
    (shrunk,) = epoch(fl.prepare(data, to=tmp_path, longest_side=10), None)
    (resized,) = epoch(data, [fl.Decode(), fl.Resize((8, 10))])
    assert np.array_equal([shrunk["cut"], shrunk["depth"]], [resized["cut"], resized["depth"]])


@pytest.mark.parametrize("cache", ["memory", "auto"])
@pytest.mark.parametrize("high", ["image", "value"])
def test_a_cache_changes_no_batch(tmp_path, cache, high):
    path = write_parquet(tmp_path / "train.parquet", columns())
    data = fl.open(path, kinds=KINDS | {"high": high})
    assert_same(epoch(data, cache=cache, epochs=2), epoch(data, epochs=2))


def test_a_preview_has_a_column_for_each_image_and_map(tmp_path):
    shown = preview(every_kind(), fl.Pipeline(fl.Decode(), fl.Views(2)), tmp_path / "sheet.png")
    parts = ["", ", high", ", depth"]
    expected = [f"Decode{part}()" for part in parts]
    expected += [f"Views, view {view}{part}" for view in (1, 2) for part in parts]
    assert shown["columns"] == expected
