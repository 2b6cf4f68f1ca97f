"""Interruptions, rivals, other people's files, and stores that are out of date or damaged."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from pictures import encoded, noise, photo
from storing import TRAIN, assert_same, batches, contents, image_folder

import feedline as fl
from feedline import _native
from feedline.store import folder as store_folder
from feedline.store.shard_writer import ShardWriter

COUNT = 40
# Notes each sample that it works on, and kills its own process at the one in $DIE_AT.
SCRIPT = """
import os, signal, sys, time
import feedline as fl

def note(sample):
    if str(sample["index"]) == os.environ.get("DIE_AT"):
        time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGKILL)
    while not all(map(os.path.exists, os.environ.get("WAIT_FOR", "").split())):
        time.sleep(0.01)
    with open(os.environ["NOTES"], "a") as notes:
        print(sample["index"], file=notes)
    return {}

data = fl.open(sys.argv[1])
pipeline = fl.Pipeline(fl.Decode(), fl.Map(note, "sample", pure=True))
open(os.environ["NOTES"] + os.environ.get("RANK", ""), "a").close()
try:
    print(len(fl.prepare(data, pipeline, to=sys.argv[2], shards=2, threads=1)))
except fl.FeedlineError as error:
    sys.exit(f"errno {error.errno}: {error}")
"""


@pytest.fixture
def data(tmp_path):
    return image_folder(tmp_path / "photos", COUNT)


@pytest.fixture
def to(tmp_path):
    return tmp_path / "store"


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    """The photos, and the store that the script makes of them when nothing happens."""
    root = tmp_path_factory.mktemp("uninterrupted")
    image_folder(root / "photos", COUNT)
    assert start(root / "photos", root / "store", root / "notes").wait() == 0
    return root / "photos", contents(root / "store")


def start(photos, to, notes, before=(), **variables):
    return subprocess.Popen(
        [*before, sys.executable, "-c", SCRIPT, photos, to],
        env=os.environ | variables | {"NOTES": str(notes)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def noted(notes):
    return sorted(map(int, notes.read_text().split()))


def assert_unfinished(to):
    for options in ({}, {"format": "store"}):
        with pytest.raises(fl.FeedlineError, match=r"unfinished.*prepare.*again"):
            fl.open(to, **options)
    assert not list(to.glob("*.tfrecord"))


def test_it_resumes_after_kill_9(uninterrupted, to, tmp_path):
    photos, expected = uninterrupted
    assert start(photos, to, tmp_path / "first", DIE_AT="37").wait() == -signal.SIGKILL
    assert_unfinished(to)
    assert start(photos, to, tmp_path / "second").communicate()[0] == f"{COUNT}\n"
    assert noted(tmp_path / "second") == list(range(COUNT))  # Compared, or else made.
    assert contents(to) == expected


def test_it_resumes_after_a_full_disk(uninterrupted, tmp_path):
    photos, expected = uninterrupted
    (disk := tmp_path / "disk").mkdir()
    alone = ["unshare", "--map-root-user", "--mount"]
    probe = [*alone, "mount", "-t", "tmpfs", "none", disk]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("this system lets no process mount a small disk of its own")
    steps = """
        mount -t tmpfs -o size=360k none "$DISK"
        "$@"; cp -r "$DISK/store" "$DISK/../when-full"; rm "$NOTES"
        mount -o remount,size=4m "$DISK"
        "$@"; cp -r "$DISK/store" "$DISK/../afterwards"
    """
    shell = [*alone, "sh", "-c", steps, "sh"]
    process = start(photos, disk / "store", tmp_path / "notes", shell, DISK=str(disk))
    failure, success = process.communicate()[0].splitlines()
    assert failure.startswith(f"errno {errno.ENOSPC}:") and "Make room and run the same" in failure
    assert success == str(COUNT)
    assert_unfinished(tmp_path / "when-full")
    assert noted(tmp_path / "notes") == list(range(COUNT))  # Compared, or else made.
    assert contents(tmp_path / "afterwards") == expected


def test_two_processes_do_the_work_once(uninterrupted, to, tmp_path):
    photos, expected = uninterrupted
    notes = tmp_path / "notes"
    both = [start(photos, to, notes, RANK=rank, WAIT_FOR=f"{notes}a {notes}b") for rank in "ab"]
    assert [process.communicate()[0] for process in both] == [f"{COUNT}\n"] * 2
    assert noted(notes) == sorted([*range(COUNT)] * 2)  # One makes them, and one compares them.
    assert contents(to) == expected


class Stopped(BaseException):
    pass


def stop_at(monkeypatch, owner, name, count):
    calls, real = iter(range(count)), getattr(owner, name)

    def stopping(*arguments, **options):
        if next(calls, None) is None:
            raise Stopped
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, stopping)


@pytest.mark.parametrize("change", ["replace", "unlink"])
def test_a_stop_at_any_rename_or_deletion_is_safe(tmp_path, monkeypatch, change):
    old, new = (fl.from_arrays(noise(4, 12, 3, seed).reshape(4, 3, 4, 3)) for seed in (0, 1))
    fl.prepare(new, to=tmp_path / "expected", shards=2)
    for count in range(100):
        fl.prepare(old, to=(to := tmp_path / str(count)), shards=3)
        with monkeypatch.context() as patches:
            stop_at(patches, Path, change, count)
            try:
                fl.prepare(new, to=to, shards=2, overwrite=True)
                break
            except Stopped:
                pass
        served = np.array([sample["image"] for sample in fl.open(to)])
        assert any((served == [s["image"] for s in whole]).all() for whole in (old, new))
        fl.prepare(new, to=to, shards=2, overwrite=True)
        assert contents(to) == contents(tmp_path / "expected")
    assert 5 < count < 99


@pytest.mark.parametrize("harm", ["records", "short", "log", "source", "kernels"])
def test_resuming_trusts_nothing_that_has_changed(data, to, tmp_path, monkeypatch, harm):
    with monkeypatch.context() as patches, pytest.raises(Stopped):
        stop_at(patches, ShardWriter, "append", 3)
        if harm == "kernels":
            patches.setattr(_native, "KERNEL_VERSION", 0)
            patches.setattr(fl.Resize, "lower", lambda *_: [])
        fl.prepare(data, TRAIN, to=to)
    (part,), (log,) = to.rglob("*.part"), to.rglob("*.log")
    records = part.read_bytes()
    if harm == "records":
        part.write_bytes(records[:40_000] + bytes(99) + records[40_099:])
    elif harm == "short":
        part.write_bytes(records[:40_000])
    elif harm == "log":
        log.write_bytes(log.read_bytes()[:-1])
    elif harm == "source":
        Path(data.locate(9)).write_bytes(encoded(photo(50, 50, seed=99)))
    fl.prepare(data, TRAIN, to=to)
    fl.prepare(data, TRAIN, to=tmp_path / "expected")
    assert contents(to) == contents(tmp_path / "expected")


def test_a_current_store_is_only_compared_in_part_and_opened(to):
    calls, data = [], fl.from_arrays(noise(2000, 4).reshape(1000, 2, 4, 3))
    counted = fl.Pipeline(fl.Map(lambda image: calls.append(1) or image, pure=True))
    fl.prepare(data, counted, to=to)
    written = {path: path.stat().st_ctime_ns for path in to.iterdir()}
    fl.prepare(data, counted, to=to)
    assert 1100 < len(calls) < 1140
    assert {path: path.stat().st_ctime_ns for path in to.iterdir()} == written


def test_a_folder_of_other_files_is_left_alone(data, to):
    to.mkdir()
    (to / "data-00000-of-00001.tfrecord").write_text("mine")
    for target in (to, to / "data-00000-of-00001.tfrecord"):
        with pytest.raises(fl.FeedlineError, match=r"not a store|is a file"):
            fl.prepare(data, TRAIN, to=target, overwrite=True)
    (to / "feedline-store.json").write_text("{}")
    with pytest.raises(fl.FeedlineError, match="not a store's manifest"):
        fl.prepare(data, TRAIN, to=to, overwrite=True)
    assert [path.read_text() for path in sorted(to.iterdir())] == ["mine", "{}"]


def test_replacing_a_store_deletes_only_its_own_files(data, to):
    fl.prepare(data, TRAIN, to=to, shards=3)
    mine = ["notes.txt", ".feedline-unfinished/notes.txt", "data-00000-of-00002.tfrecord", "a/b"]
    for name in mine:
        (to / name).parent.mkdir(exist_ok=True)
        (to / name).write_text("mine")
    with pytest.raises(fl.FeedlineError, match="which feedline did not write"):
        fl.prepare(data, TRAIN, to=to, shards=2, overwrite=True)
    assert len(fl.open(to)) == COUNT
    assert len(fl.prepare(data[:5], to=to, overwrite=True)) == 5
    own = ["data-00000-of-00001.tfrecord", "feedline-store.index", "feedline-store.json"]
    assert sorted(contents(to)) == sorted(mine + own)


def test_a_store_is_not_replaced_by_one_made_from_it(data, to):
    store = fl.prepare(data, to=to)
    with pytest.raises(fl.FeedlineError, match="is read from"):
        fl.prepare(store[3:], TRAIN, to=to, overwrite=True)
    assert_same(list(fl.open(to)), list(data))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: {"data": data[1:]}, "other data"),
        (lambda data: {"data": data.with_label_offset(1)}, "other data"),
        (lambda data: {"pipeline": fl.Pipeline(fl.Decode(), fl.Resize(33))}, "other steps"),
        (lambda data: {"after": 1}, "other steps"),
        (lambda data: {"jpeg_quality": 80}, "lossy"),
        (lambda data: {"compression": "zlib"}, "compression"),
    ],
)
def test_another_store_is_refused_unless_it_may_be_replaced(data, to, tmp_path, change, message):
    fl.prepare(data, TRAIN, to=to)
    before, arguments = contents(to), {"data": data, "pipeline": TRAIN} | change(data)
    with pytest.raises(fl.FeedlineError, match=f"(?s){message}.*overwrite=True"):
        fl.prepare(**arguments, to=to)
    assert contents(to) == before
    fl.prepare(**arguments, to=to, overwrite=True)
    fl.prepare(**arguments, to=tmp_path / "expected")
    assert contents(to) == contents(tmp_path / "expected")


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("gone", ["folder", "files"])
def test_a_store_outlives_its_source(data, to, gone, on_error):
    fl.prepare(data, TRAIN, to=to)
    before, source = contents(to), Path(data.locate(0)).parents[1]
    for path in [source] if gone == "folder" else list(source.iterdir()):
        shutil.rmtree(path)
    with pytest.raises(fl.FeedlineError):
        fl.prepare(data, TRAIN, to=to, on_error=on_error)
    assert contents(to) == before


def test_a_store_outlives_a_replacement_that_cannot_start(data, to):
    fl.prepare(data, TRAIN, to=to)
    before, broken = contents(to), fl.Map(lambda image: image.misspelt, pure=True)
    with pytest.raises(fl.FeedlineError, match="misspelt"):
        fl.prepare(data, fl.Pipeline(fl.Decode(), broken), to=to, overwrite=True)
    assert contents(to) == before


def test_only_a_false_start_is_replaced_unasked(data, to, monkeypatch):
    Path(data.locate(30)).write_bytes(b"")
    with pytest.raises(fl.SampleError):
        fl.prepare(data, TRAIN, to=to)
    with monkeypatch.context() as patches, pytest.raises(fl.FeedlineError, match="other data"):
        patches.setattr(store_folder, "_FALSE_START_BYTES", 1000)
        fl.prepare(data[:30], TRAIN, to=to)
    assert len(fl.prepare(data[:30], TRAIN, to=to)) == 30


def assert_prepared_again(data, to, cause):
    with pytest.warns(fl.DataWarning, match=cause):
        store = fl.prepare(data, TRAIN, to=to)
    assert_same(batches(store, TRAIN.split()[1]), batches(data, TRAIN))


def test_a_changed_file_is_noticed_even_with_its_old_size_and_time(data, to):
    (path := Path(data.locate(7))).write_bytes(encoded(noise(9, 9), "BMP"))
    fl.prepare(data, TRAIN, to=to)
    then = path.stat()
    path.write_bytes(encoded(noise(9, 9, seed=1), "BMP"))
    os.utime(path, ns=(then.st_atime_ns, then.st_mtime_ns))
    assert_prepared_again(data, to, "the data has changed")


def test_a_changed_array_is_noticed(to):
    pixels = noise(200 * 4, 4).reshape(200, 4, 4, 3)
    fl.prepare(fl.from_arrays(pixels), TRAIN, to=to)
    pixels[101, 0, 0, 0] ^= 128
    assert_prepared_again(fl.from_arrays(pixels), to, "the data has changed")


@pytest.mark.parametrize("changed", ["mask", "column"])
def test_a_changed_mask_or_column_is_noticed(tmp_path, to, changed):
    def opened(mask_value, note):
        if changed == "mask" or mask_value == 1:
            (tmp_path / "m.png").write_bytes(encoded(np.full((9, 9, 1), mask_value, "u1"), "PNG"))
        (tmp_path / "t.csv").write_text(f"image,label,mask,note\na.png,0,m.png,{note}\n")
        return fl.open(tmp_path / "t.csv", mask="mask", extra="note")

    (tmp_path / "a.png").write_bytes(encoded(noise(9, 9), "PNG"))
    fl.prepare(opened(1, "old"), TRAIN, to=to)
    assert_prepared_again(opened(2, "old" if changed == "mask" else "new"), to, "has changed")


def test_other_kernels_outdate_pixels_but_not_packed_files(data, to, tmp_path, monkeypatch):
    fl.prepare(data, TRAIN, to=to)
    fl.prepare(data, to=tmp_path / "packed")
    monkeypatch.setattr(_native, "KERNEL_VERSION", _native.KERNEL_VERSION + 1)
    with pytest.warns(fl.DataWarning, match="Run prepare again"):
        fl.open(to)
    assert_prepared_again(data, to, "other pixels")
    with warnings.catch_warnings(action="error"):
        fl.open(to)
        fl.prepare(data, to=tmp_path / "packed")


def test_a_bad_sample_is_named_or_skipped(data, to):
    bad = Path(data.locate(13))
    bad.write_bytes(bad.read_bytes()[:700])
    with pytest.raises(fl.SampleError, match=r'(?s)sample 13 .*013.jpg.*on_error="skip"'):
        fl.prepare(data, TRAIN, to=to)
    assert_unfinished(to)
    with pytest.warns(fl.DataWarning, match=r"leaves out 1 of 40.*013.jpg"):
        store = fl.prepare(data, TRAIN, to=to, on_error="skip")
    good = data.select(np.arange(COUNT) != 13)
    assert store.column("name") == good.column("name")
    assert_same(batches(store, TRAIN.split()[1]), batches(good, TRAIN))
    (skipped,) = json.loads((to / "feedline-store.json").read_text())["skipped"]
    assert (skipped["index"], skipped["name"]) == (13, "ant/013.jpg")
    with pytest.raises(fl.SampleError, match="sample 13"):
        fl.prepare(data, TRAIN, to=to)


def test_shards_may_be_left_empty_but_not_the_store(to, tmp_path):
    data = fl.from_arrays([b"junk", encoded(photo(40, 40)), b"junk"], [4, 5, 6])
    with pytest.warns(fl.DataWarning):
        store = fl.prepare(data, TRAIN, to=to, shards=99, on_error="skip")
    assert [sample["label"] for sample in store] == [5]
    with pytest.raises(fl.SampleError, match="every sample is bad"):
        fl.prepare(data[:1], TRAIN, to=tmp_path / "empty", on_error="skip")


@pytest.mark.parametrize("name", ["data-00000-of-00001.tfrecord", "feedline-store.index"])
@pytest.mark.parametrize("harm", [Path.unlink, lambda path: os.truncate(path, 100)])
def test_a_damaged_store_is_refused_and_repaired(data, to, name, harm):
    fl.prepare(data, TRAIN, to=to)
    harm(to / name)
    with pytest.raises(fl.FeedlineError, match=f"damaged: {name}"):
        fl.open(to)
    assert_prepared_again(data, to, "missing or damaged")


@pytest.mark.parametrize("compression", [None, "zlib", "zstd"])
def test_a_damaged_record_is_one_bad_sample(to, compression):
    data = fl.from_arrays(
        [photo(20, 20, seed=n) for n in range(3)],
        [0.5, 1, 2],
        mask=noise(3, 20, 20),
        boxes=[[[0, 0, 1, 1]]] * 3,
        box_labels=[[7]] * 3,
        name=list("abc"),
    )
    store = fl.prepare(data, to=to, compression=compression)
    (shard,) = to.glob("*.tfrecord")
    damaged = bytearray(shard.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    shard.write_bytes(damaged)
    with pytest.raises(fl.SampleError, match=r"record 1, offset .* made from b.*checksum"):
        store[1]
    with pytest.warns(fl.DataWarning):
        (batch,) = fl.Loader(store, batch_size=3, on_error="skip")
    assert (batch["label"].tolist(), batch["box_labels"].tolist()) == ([0.5, 2], [[7], [7]])


def test_an_open_store_does_not_serve_its_replacement(to):
    old = fl.prepare(fl.from_arrays(np.zeros((2, 4, 4, 3), np.uint8)), to=to)
    fl.prepare(fl.from_arrays(np.ones((2, 4, 4, 3), np.uint8)), to=to, overwrite=True)
    with pytest.raises(fl.FeedlineError, match="prepared again since it was opened"):
        old[0]
