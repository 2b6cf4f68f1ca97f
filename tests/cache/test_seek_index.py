"""A seek index changes no bit, stays small, and is made again when damaged or stale."""

import io
import tarfile
from pathlib import Path

import numpy as np
import pytest
from pictures import encoded, noise, photo
from PIL import Image

import feedline as fl
from feedline.cache import seek_indexes
from feedline.cache.blobs import empty_size

pytestmark = pytest.mark.usefixtures("cache_folder")

TRAIN = fl.recipes.imagenet(size=24)
KINDS = [
    {"subsampling": "4:4:4"},
    {"subsampling": "4:2:2", "optimize": True},
    {"subsampling": "4:2:0"},
    {"subsampling": "4:4:4", "restart_marker_blocks": 3},
    {"subsampling": "4:2:0", "restart_marker_rows": 1},
]
INDEXED, COUNT = 6, 9


def jpeg(pixels, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=95, **options)
    return file.getvalue()


def grainy(seed):
    return photo(150, 200, seed=seed) // 2 + noise(150, 200, seed=seed) // 2


@pytest.fixture(scope="module")
def files():
    taken = [jpeg(grainy(n), **kind) for n, kind in enumerate(KINDS)] + [jpeg(grainy(5)[..., 0])]
    return [
        *taken,
        jpeg(grainy(6), progressive=True),
        jpeg(photo(9, 9)),
        encoded(photo(9, 9), "PNG"),
    ]


@pytest.fixture
def root(tmp_path, files):
    (tmp_path / "data").mkdir()
    for number, file in enumerate(files):
        (tmp_path / "data" / f"{number}.jpg").write_bytes(file)
    return tmp_path / "data"


def opened(source):
    return fl.open(source) if isinstance(source, Path) else fl.from_arrays(source)


def run(source, pipeline=TRAIN, **options):
    """The images of every batch, and the number of hits."""
    options = {"batch_size": 4, "shuffle": True, "epochs": 3, "last": "keep"} | options
    loader = fl.Loader(opened(source), pipeline, prefetch=0, **options)
    return [np.array(batch["image"]).tobytes() for batch in loader], loader.stats().get(
        "cache_hits"
    )


def cache_file(folder):
    (path,) = (path for path in (folder / "samples").iterdir() if not path.suffix)
    return path


@pytest.mark.parametrize(
    "pipeline",
    [
        TRAIN,
        fl.recipes.imagenet(train=False, size=24),
        fl.Pipeline(fl.Views([TRAIN, TRAIN])),
        fl.Pipeline(fl.Decode(), fl.RandomCrop(5), fl.Map(np.flipud)),
    ],
)
def test_an_index_gives_the_same_bits(root, pipeline):
    expected, _ = run(root, pipeline)
    assert run(root, pipeline, cache="index") == (expected, 2 * INDEXED)
    assert run(root, pipeline, cache="index") == (expected, 3 * INDEXED)


def test_files_in_memory_and_in_records_are_indexed(files, tmp_path):
    with tarfile.open(tmp_path / "shard.tar", "w") as shard:
        for number, file in enumerate(files):
            member = tarfile.TarInfo(f"{number}.jpg")
            member.size = len(file)
            shard.addfile(member, io.BytesIO(file))
    for source in (files, tmp_path / "shard.tar"):
        assert run(source, cache="index") == (run(source)[0], 2 * INDEXED)


def test_a_sequence_is_indexed_though_its_items_may_change(files):
    items = files[:INDEXED]

    def passes(cache):
        items[0] = files[0]
        loader = fl.Loader(
            fl.from_sequence(items), TRAIN, batch_size=INDEXED, prefetch=0, cache=cache
        )
        (first,) = (np.array(batch["image"]).tobytes() for batch in loader)
        items[0] = files[1]
        (second,) = (np.array(batch["image"]).tobytes() for batch in loader)
        return first, second, loader.stats().get("cache_hits")

    assert passes("index") == (*passes(None)[:2], INDEXED - 1)


def test_the_whole_cache_file_is_within_two_percent(root, files, cache_folder):
    for number in range(INDEXED, COUNT):
        (root / f"{number}.jpg").unlink()
    run(root, cache="index")
    size = cache_file(cache_folder).stat().st_size
    assert empty_size(INDEXED) < size <= 0.02 * sum(map(len, files[:INDEXED]))


def test_no_file_is_tried_twice(root, monkeypatch):
    tried, index_jpegs = [], seek_indexes.index_jpegs

    def counted(group, limits):
        tried.extend(group.lengths)
        return index_jpegs(group, limits)

    monkeypatch.setattr(seek_indexes, "index_jpegs", counted)
    run(root, cache="index")
    run(root, cache="index")
    assert len(tried) == COUNT


def test_a_damaged_index_is_made_again(root, cache_folder):
    expected, _ = run(root, cache="index")
    content = bytearray(cache_file(cache_folder).read_bytes())
    content[empty_size(COUNT) + 30] ^= 1
    cache_file(cache_folder).write_bytes(content)
    assert run(root, cache="index") == (expected, 3 * INDEXED - 1)


def test_a_file_changed_in_place_is_indexed_again(root, files):
    before, _ = run(root, cache="index")
    changed = bytearray(files[0])
    changed[files[0].index(b"\xff\xdb") + 5] += 1  # One quantisation step.
    (root / "0.jpg").write_bytes(changed)
    expected, _ = run(root)
    assert expected != before
    assert run(root, cache="index") == (expected, 3 * INDEXED - 1)


def test_a_cut_off_file_is_still_noticed(root, files):
    run(root, cache="index")
    (root / "0.jpg").write_bytes(files[0][:-200])
    with pytest.raises(fl.SampleError, match=r"0\.jpg"):
        run(root, cache="index")


def test_a_full_budget_leaves_the_rest_without(root):
    batches, hits = run(root, cache="index", cache_budget=empty_size(COUNT) + 900)
    assert batches == run(root)[0]
    assert 0 < hits < 2 * INDEXED


def test_explain_names_the_index_and_auto_weighs_it(root):
    def explain(source, cache):
        return fl.Loader(opened(source), TRAIN, batch_size=4, cache=cache).explain()

    assert "cache: indexed keeps a seek index" in explain(root, "index")
    assert "  indexed: " in explain(root, "auto")
    assert "  indexed: " not in explain(root, "memory")
    assert "cache: none" in explain(np.zeros((4, 30, 30, 3), np.uint8), "index")
