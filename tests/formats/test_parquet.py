import pickle
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from record_files import outcomes, picture, write, write_parquet

import feedline as fl
from feedline.errors import ArgumentError, FormatError
from feedline.io.arena import Arena

JPEG, PNG = picture(0), picture(1, "PNG")
CLASS_LABEL = {"_type": "ClassLabel", "names": ["dog", "cat"]}


@pytest.fixture
def opened(tmp_path):
    def open_table(columns, features=None, **options):
        return fl.open(write_parquet(tmp_path / "a.parquet", columns, features), **options)

    return open_table


def cells(*images):
    return [{"bytes": image, "path": f"{number}.jpg"} for number, image in enumerate(images)]


def shuffled_epoch(data):
    images, arena = {}, Arena()
    for part in np.array_split(np.random.default_rng(0).permutation(len(data)), len(data) // 8):
        (group,) = data.fetch(part, arena).images
        for index, start, length in zip(part, group.starts, group.lengths, strict=True):
            images[index] = group.buffer[start : start + length].tobytes()
    return [images[index] for index in range(len(data))]


@pytest.mark.parametrize(
    ("options", "in_place"),
    [
        (
            {
                "compression": "none",
                "use_dictionary": False,
                "data_page_size": 5000,
                "write_batch_size": 4,
            },
            True,
        ),
        ({"compression": "none", "data_page_version": "2.0"}, True),
        ({"compression": "snappy"}, False),
        ({"compression": "zstd", "use_dictionary": False}, False),
    ],
)
def test_a_row_group_is_read_once_ever(tmp_path, monkeypatch, options, in_place):
    monkeypatch.setenv("FEEDLINE_CACHE_DIR", str(cache := tmp_path / "cache"))
    images = [picture(i, size=(30, 30)) for i in [*range(199), 190]]
    path = write_parquet(tmp_path / "a", {"image": cells(*images)}, row_group_size=50, **options)
    groups, iter_batches = [], pq.ParquetFile.iter_batches
    monkeypatch.setattr(
        pq.ParquetFile,
        "iter_batches",
        lambda file, size, numbers, *rest: (
            groups.extend(numbers) or iter_batches(file, size, numbers, *rest)
        ),
    )
    data = fl.open(path)
    assert data.column("name")[199] == "199.jpg" and groups == []
    for each in (data, data, fl.open(path), pickle.loads(pickle.dumps(data))):
        assert shuffled_epoch(each) == images
    assert sorted(groups) == [0, 1, 2, 3]
    copied = sum(file.stat().st_size for file in cache.rglob("*") if file.is_file())
    assert (copied < sum(map(len, images)) / 10) == in_place


def test_memory_does_not_grow_with_a_row_group(tmp_path):
    generator = np.random.default_rng(0)
    images = [generator.bytes(20_000) for _ in range(2000)]
    options = {"use_dictionary": False, "write_batch_size": 16}
    data = fl.open(write_parquet(tmp_path / "a", {"image": images}, **options))
    usual, pool = pa.default_memory_pool(), pa.proxy_memory_pool(pa.default_memory_pool())
    pa.set_memory_pool(pool)
    tracemalloc.start()
    try:
        assert data[1999]["image"] == images[1999]
        peak = tracemalloc.get_traced_memory()[1] + pool.max_memory()
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(usual)
    assert peak < 15e6


def test_class_labels_keep_their_stored_order(opened):
    data = opened({"img": cells(JPEG, PNG), "animal": [1, None]}, {"animal": CLASS_LABEL})
    assert list(data) == [{"image": JPEG, "label": 1}, {"image": PNG, "label": -1}]
    assert data.classes == ["dog", "cat"]


@pytest.mark.parametrize("feature", [[CLASS_LABEL], {"_type": "List", "feature": CLASS_LABEL}])
def test_several_labels_a_sample(opened, feature):
    data = opened({"image": cells(JPEG, PNG), "labels": [[0, 1], []]}, {"labels": feature})
    assert [labels.tolist() for labels in outcomes(data)] == [[0, 1], []]
    assert data.classes == ["dog", "cat"]


def test_a_repository_with_class_names_as_text(tmp_path):
    write(tmp_path / "assets" / "banner.png", PNG)
    write(tmp_path / "README.md", b"# Pets")
    for split, names in {"train": ["dog", "cat"], "test": ["dog"]}.items():
        columns = {"image": [JPEG] * len(names), "label": names}
        write_parquet(tmp_path / "data" / f"{split}-00000-of-00001-3fa2.parquet", columns)
    data = fl.open(tmp_path, "test", format="parquet")
    assert (data.classes, outcomes(data)) == (["cat", "dog"], [1])


def test_masks_floats_and_extras(opened):
    objects = {"bbox": [[1.0, 2.0, 3.0, 4.0]]}
    columns = {"image": cells(JPEG), "annotation": cells(PNG), "depth": [b"\1"], "age": [2.5]}
    data = opened(columns | {"objects": [objects]}, label="age", extra=["objects", "depth"])
    assert list(data) == [
        {"image": JPEG, "label": 2.5, "mask": PNG, "objects": objects, "depth": b"\1"}
    ]
    assert data.column("mask") == [PNG]


def test_unclear_columns_are_listed(opened):
    columns = {"left": [JPEG], "right": [PNG], "n": [1]}
    with pytest.raises(FormatError, match=r"'left' \(binary\), 'right' \(binary\), 'n' \(int64\)"):
        opened(columns)
    for wrong in ("n", "nothing"):
        with pytest.raises(ArgumentError, match="The columns are"):
            opened(columns, image=wrong)
    assert list(opened(columns, image="right")) == [{"image": PNG}]


def test_notes_beside_class_folders_are_not_the_dataset(tmp_path):
    write_parquet(tmp_path / "metadata.parquet", {"file_name": ["cat/a.jpg"]})
    write(tmp_path / "cat" / "a.jpg", JPEG)
    assert list(fl.open(tmp_path)) == [{"image": JPEG, "label": 0}]
