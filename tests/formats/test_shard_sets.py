"""Which files are a split's shards, and that none of them is left out in silence."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from record_files import labelled, picture, write, write_parquet, write_tar, write_tfrecord

import feedline as fl
from feedline.errors import FormatError, SplitError
from feedline.formats.discovery.splits import files_of_split

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"
PAGE = b"\n<!DOCTYPE html><html><body>Sign in</body></html>"
WRITERS = {
    "tfrecord": lambda path, count: write_tfrecord(path, labelled(count)),
    "tar": lambda path, count: write_tar(path, [(f"{n}.jpg", picture(n)) for n in range(count)]),
    "parquet": lambda path, count: write_parquet(path, {"image": [picture(0)] * count}),
}
WORDS = ["train", "test", "val", "validation", "extra", "2017", "Easy", "other"]
HUB_NAMES = st.builds(
    str.join, st.sampled_from("_."), st.lists(st.sampled_from(WORDS), min_size=1, max_size=3)
)


@given(st.sets(HUB_NAMES, min_size=1, max_size=5), st.sampled_from(["", "-3fa2"]))
def test_the_hub_takes_any_name_for_a_split(names, tag):
    files = {
        name: [f"/set/data/{name}-{n:05}-of-00002{tag}.parquet" for n in range(2)] for name in names
    }
    everything = sorted(file for shards in files.values() for file in shards)
    assert {name: files_of_split("set", everything, name) for name in names} == files


@pytest.mark.parametrize("format", WRITERS)
def test_splits_that_share_a_word(format, tmp_path):
    counts = {"train": 1, "train_extra": 2, "holdout": 3, "validation_seen": 4}
    for name, count in counts.items():
        WRITERS[format](tmp_path / f"data/{name}-00000-of-00001.{format}", count)
    assert {name: len(fl.open(tmp_path, name)) for name in counts} == counts
    assert len(fl.open(tmp_path, "val")) == 4
    with pytest.raises(SplitError) as caught:
        fl.open(tmp_path)
    assert set(caught.value.splits) == set(counts)


@pytest.mark.parametrize(
    ("names", "wanted", "chosen"),
    [
        (["coco_train.record-0-of-1", "coco_val.record-0-of-1"], "train", [0]),
        (["train-00000-of-00001", "train_extra-00000-of-00001"], "train", [0]),
        (["a-train.tfrecord-0-of-1", "a-train_extra.tfrecord-0-of-1"], "a-train_extra", [1]),
        (["train_a.tfrecord", "train_b.tfrecord", "test.tfrecord"], "train", [0, 1]),
        (["train/a-00000-of-00001.tar", "train/b-00000-of-00001.tar"], "train", [0, 1]),
        (["data-00000-of-00001.tar", "more.tar"], None, [0, 1]),
        (["data/part-00000-of-00002.parquet", "data/part-00001-of-00002.parquet"], None, [0, 1]),
        (["cats-00000-of-00001.tfrecord", "dogs-00000-of-00001.tfrecord"], None, [0, 1]),
        (["cats-00000-of-00001.tfrecord", "dogs-00000-of-00001.tfrecord"], "dogs", [1]),
        (["cat_train.record-0-of-1", "dog_train.record-0-of-1", "val-0-of-1"], "train", [0, 1]),
        (["cat_train.record-0-of-1", "dog_train.record-0-of-1", "val-0-of-1"], "cat_train", [0]),
        (["a-train.tfrecord-0-of-1", "a-train_extra.tfrecord-0-of-1"], "train", [0]),
        (["train-00000-of-00001.tar", "extra_train-00000-of-00001.tar"], "train", [0]),
        (["train-00000-of-00001.tar", "holdout-00000-of-00001.tar"], "holdout", [1]),
        (["day1_train-0-of-1", "day11_train-0-of-1", "1_train-0-of-1"], "train", [0, 1, 2]),
        (["coco_train-00000-of-00001.parquet", "coco_train_b.parquet"], "train", [0, 1]),
        (["train/train_a-0-of-1.parquet", "train/train-0-of-1.parquet"], "train", [0, 1]),
    ],
)
def test_other_ways_to_name_shards(names, wanted, chosen):
    files = [f"/set/{name}" for name in names]
    assert files_of_split("set", files, wanted) == [files[n] for n in chosen]


@pytest.mark.parametrize("names", [("clean", "noisy"), ("train_a", "train_b"), ("other", "own")])
@pytest.mark.parametrize("wanted", [None, "train"])
def test_the_splits_of_the_hub_are_never_joined(names, wanted):
    with pytest.raises(SplitError) as caught:
        files_of_split("set", [f"/set/{name}-00000-of-00001.parquet" for name in names], wanted)
    assert caught.value.splits == names


def test_a_gap_among_numbered_shards_is_refused_with_the_call_that_opens_the_others(tmp_path):
    folder = tmp_path / "a[1]"
    write_tfrecord(folder / "train-00001-of-00003", labelled(1))
    write_tfrecord(folder / "test-00000-of-00001", labelled(2))
    assert len(fl.open(folder, "test")) == 2
    with pytest.raises(FormatError, match="only 1 of the 3 shards") as caught:
        fl.open(folder, "train")
    assert len(eval(str(caught.value).rpartition(" with ")[2].rstrip("."))) == 1


@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.parametrize(
    ("content", "cause"),
    [(POINTER, "Git LFS pointer"), (PAGE, "HTML"), (b'{"error": "Not found"}', "holds text")],
    ids=["pointer", "page", "json"],
)
def test_a_placeholder_for_a_shard(format, content, cause, tmp_path):
    WRITERS[format](tmp_path / f"train-0.{format}", 2)
    WRITERS[format](tmp_path / f"test-0.{format}", 3)
    write(tmp_path / f"train-1.{format}", content)
    for path, split in ((tmp_path, "train"), (tmp_path / "train-*", None)):
        with pytest.raises(FormatError, match=rf"train-1\.{format} .*{cause}"):
            fl.open(path, split)
    assert len(fl.open(tmp_path, "test")) == 3


def test_a_repository_cloned_without_its_large_files(tmp_path):
    write(tmp_path / "README.md", b"# Pets")
    for number in range(3):
        write(tmp_path / f"data/train-{number:05}-of-00003.parquet", POINTER)
    with pytest.raises(FormatError, match=r"git lfs pull.* 2 more files"):
        fl.open(tmp_path)


@pytest.mark.parametrize(
    ("shard", "other", "content"),
    [
        ("0.tar", "1.tar", b""),
        ("0.tar", "1.zip", b"PK\3\4"),
        ("s.0.tar", "s.1.tar.part", b"\0\1"),
        ("ants.tar", "bees.tar.zst", b"\x28\xb5\x2f\xfd\0"),
        ("xaa", "xab", PAGE),
        ("xaa", "xab", b"\0\1\2"),
        ("ants.bin", "bees.bin", POINTER),
    ],
)
def test_a_file_that_is_named_like_a_shard(shard, other, content, tmp_path):
    WRITERS["tar"](tmp_path / shard, 2)
    write(tmp_path / other, content)
    for path in (tmp_path, tmp_path / "*"):
        with pytest.raises(FormatError, match=f"{other} .* name the other files"):
            fl.open(path, format="webdataset")
    assert len(fl.open(tmp_path / shard)) == 2


@pytest.mark.filterwarnings("error")
def test_what_usually_lies_beside_shards(tmp_path):
    WRITERS["tar"](tmp_path / "00000.tar", 2)
    beside = {"00000.npy": b"\x93\0", "00000_stats.json": b"{}", "00000.tar.lock": b""}
    beside |= {"_SUCCESS": b"", "LICENSE": b"MIT", "index.html": PAGE, "demo.mp4": POINTER}
    for name, content in beside.items():
        write(tmp_path / name, content)
    assert len(fl.open(tmp_path)) == 2


@pytest.mark.parametrize(
    ("shard", "other"),
    [("train-00000-of-00001", "mean"), ("s-000.bin", "labels.bin"), ("s-000.tar", "meta.tar.zst")],
)
def test_a_file_without_a_number_beside_numbered_shards(shard, other, tmp_path):
    WRITERS["tar" if shard.endswith("tar") else "tfrecord"](tmp_path / shard, 2)
    write(tmp_path / other, b"\0\1\2")
    assert len(fl.open(tmp_path)) == 2
    with pytest.raises(FormatError, match=f"{other} is named like the shards"):
        fl.open([tmp_path / shard, tmp_path / other])
