"""A finished store stays whole until its replacement is, and no source is harmed."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from pictures import encoded, noise, photo
from storing import TRAIN, assert_same, contents, image_folder

import feedline as fl

pytestmark = pytest.mark.filterwarnings("ignore::feedline.DataWarning")

# Replaces the store, and sends itself a signal before its Nth change of a file's name or content.
SCRIPT = """
import os, sys, numpy as np, feedline as fl
from feedline.store import prepare
to, shards, signal = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
data = fl.from_arrays(np.full((6, 4, 4, 3), 2, np.uint8), np.full(6, 2))

def watch(event, arguments):
    global left
    if event in ("os.rename", "os.remove") or (event == "open" and arguments[1] in ("a", "w")):
        if not (left := left - 1):
            os.kill(os.getpid(), signal)

for line in sys.stdin:
    if not (child := os.fork()):
        left = int(line)
        sys.addaudithook(watch)
        try:
            fl.prepare(data, to=to, shards=shards, overwrite=True, threads=1)
        finally:
            os._exit(left <= 0)
    print(os.waitpid(child, 0)[1], flush=True)
"""


def filled(value, count=6, side=4):
    return fl.from_arrays(np.full((count, side, side, 3), value, np.uint8), np.full(count, value))


def values(data):
    return {int(v) for sample in data for v in (*sample["image"].flat, sample["label"])}


@pytest.fixture
def to(tmp_path):
    return tmp_path / "store"


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize("shards", [2, 3])
def test_a_signal_at_any_moment_leaves_one_whole_store(to, tmp_path, stop, shards):
    fl.prepare(filled(2), to=tmp_path / "expected", shards=shards)
    command, seen = [sys.executable, "-c", SCRIPT, to, str(shards), str(stop.value)], []
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as runs:
        for count in range(1, 200):
            shutil.rmtree(to, ignore_errors=True)
            fl.prepare(filled(1), to=to, shards=3)
            print(count, file=runs.stdin, flush=True)
            stopped = int(runs.stdout.readline())
            (value,) = values(store := fl.open(to))
            seen.append(value)
            fl.prepare(filled(2), to=to, shards=shards, overwrite=True)
            assert contents(to) == contents(tmp_path / "expected") and len(store) == 6
            assert value == 1 or values(store) == {2}  # Its shards may have moved meanwhile.
            if not stopped:
                break
    assert seen == sorted(seen) and min(seen.count(1), seen.count(2)) > 5 and not stopped


def test_a_replacement_that_fails_late_is_resumed(to, tmp_path):
    data = image_folder(tmp_path / "photos", 40)
    old, last = list(fl.prepare(data, TRAIN, to=to, shards=4)), Path(data.locate(39))
    last.write_bytes(b"")
    with pytest.raises(fl.SampleError):
        fl.prepare(data, TRAIN, to=to, shards=4)
    assert_same(list(fl.open(to)), old)
    waiting = (to / ".feedline-unfinished/data-00000-of-00004.tfrecord").stat()
    last.write_bytes(encoded(photo(50, 50)))
    fl.prepare(data, TRAIN, to=to, shards=4)
    assert (to / "data-00000-of-00004.tfrecord").stat().st_mtime_ns == waiting.st_mtime_ns
    fl.prepare(data, TRAIN, to=tmp_path / "expected", shards=4)
    assert contents(to) == contents(tmp_path / "expected")


def test_the_old_job_is_still_up_to_date_beside_a_failed_replacement(to):
    fl.prepare(filled(1), to=to)
    with pytest.raises(fl.SampleError):
        files = [encoded(noise(40, 40))] * 40
        fl.prepare(fl.from_arrays([*files, b"junk"]), TRAIN, to=to, overwrite=True)
    before = contents(to)
    assert values(fl.prepare(filled(1), to=to)) == {1} and contents(to) == before


def test_a_full_disk_leaves_the_old_store(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    alone = ["unshare", "--map-root-user", "--mount"]
    probe = [*alone, "mount", "-t", "tmpfs", "none", disk]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("this system lets no process mount a small disk of its own")
    script = """if True:
        import subprocess, numpy as np, feedline as fl
        subprocess.run("mount -t tmpfs -o size=64k none disk", shell=True, check=True)
        old, new = (fl.from_arrays(np.full((8, 40, 40, 3), v, np.uint8)) for v in (1, 2))
        fl.prepare(old, to="disk/store", shards=2)
        for size in range(64, 200, 4):
            subprocess.run(f"mount -o remount,size={size}k disk", shell=True, check=True)
            try:
                fl.prepare(new, to="disk/store", shards=2, overwrite=True)
                break
            except fl.errors.StorageError as error:
                assert "Make room" in str(error)
            finally:
                print(*np.unique([sample["image"] for sample in fl.open("disk/store")]), sep="")
    """
    done = subprocess.run([*alone, sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    seen = done.stdout.split()
    assert done.returncode == 0, done.stderr
    assert set(seen) == {b"1", b"2"} and seen == sorted(seen) and seen.count(b"1") > 5


def test_a_reader_gets_one_store_or_an_error_and_never_a_bad_sample(to):
    fl.prepare(filled(0), to=to, shards=3)

    def replace():
        for value in range(1, 30):
            fl.prepare(filled(value, side=3 + value % 2), to=to, shards=3, overwrite=True)

    (writer := threading.Thread(target=replace)).start()
    seen = set()
    while writer.is_alive():
        try:
            (value,) = values(fl.open(to))
            seen.add(value)
        except fl.errors.StorageError:
            pass
    assert len(seen) > 3


@pytest.mark.parametrize("shards", [1, 2])
def test_an_open_store_does_not_skip_or_list_its_replacement(to, shards):
    def captioned(side):
        return fl.from_arrays(np.zeros((4, side, side, 3), np.uint8), caption=[str(side)] * 4)

    old = fl.prepare(captioned(4), to=to)
    fl.prepare(captioned(5), to=to, shards=shards, overwrite=True).column("caption")
    with pytest.raises(fl.errors.StorageError, match="prepared again since it was opened"):
        list(fl.Loader(old, batch_size=2, on_error="skip"))
    with pytest.raises(fl.errors.StorageError, match="prepared again since it was opened"):
        old.column("caption")


class Wrapper:
    def __init__(self, path):
        self.path = path

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return fl.open(self.path)[index]


def linked_shards(to):
    (folder := to.with_name("links")).mkdir()
    for path in to.glob("[!.]*"):
        (folder / path.name).symlink_to(path)
    return fl.open(folder)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda to: fl.from_sequence(fl.open(to)),
        lambda to: fl.from_sequence(Wrapper(to)),
        lambda to: fl.from_sequence(fl.from_sequence(fl.open(to))[1:]),
        lambda to: fl.open(to).with_label_offset(1).split(0.5)[0],
        lambda to: filled(1, 600) + fl.open(to)[:1],
        lambda to: filled(1, 600) + fl.from_sequence(fl.open(to)[:1]),
        lambda to: fl.open(to / "*.tfrecord"),
        lambda to: fl.open(to.with_name("link").symlink_to(to) or to.with_name("link"))[1:],
        linked_shards,
    ],
)
def test_a_store_is_not_replaced_by_one_made_from_it(to, wrap):
    fl.prepare(filled(1), to=to)
    before = contents(to)
    to.with_name("alias").symlink_to(to)
    data = wrap(to)
    for name in (to, to.with_name("alias")):
        with pytest.raises(fl.FeedlineError, match="is read from"):
            fl.prepare(data, fl.Pipeline(fl.Decode()), to=name, overwrite=True)
    assert contents(to) == before


def test_a_store_is_not_replaced_by_a_function_that_reads_it(to):
    store = fl.prepare(filled(1), to=to)
    added = fl.Map(lambda image: image + store[0]["image"], pure=True)
    with pytest.raises(fl.FeedlineError, match="is read from"):
        fl.prepare(filled(2), fl.Pipeline(added), to=to, overwrite=True)


def test_a_store_may_be_replaced_by_one_made_from_its_copy(to, tmp_path):
    fl.prepare(filled(1), to=to)
    copy = fl.open(shutil.copytree(to, tmp_path / "store-copy"))
    assert len(fl.prepare(fl.from_sequence(copy[:2]), to=to, overwrite=True)) == 2


@pytest.mark.parametrize("inside", ["ant/store", "ant/deep/store", "../link/bee/store"])
def test_no_store_is_added_to_a_class(tmp_path, inside):
    data = image_folder(root := tmp_path / "photos", 4)
    (tmp_path / "link").symlink_to(root)
    before = sorted(root.rglob("*"))
    for source in (root, tmp_path / "link", data[1:] + data):
        with pytest.raises(fl.FeedlineError, match="lies in the dataset"):
            fl.prepare(source, to=root / inside)
    assert sorted(root.rglob("*")) == before


def test_a_store_may_lie_beside_its_split_or_its_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for split in ("train", "val"):
        image_folder(tmp_path / "photos" / split, 4)
    (tmp_path / "t.csv").write_text("file,label\nphotos/train/ant/000.jpg,a\n")
    fl.prepare(fl.open("t.csv"), to="store")
    fl.prepare(data := fl.open("photos", split="train"), to="photos/train-packed")
    assert fl.open("photos", split="train").fingerprint() == data.fingerprint()
    fl.prepare(fl.open("photos/val"), to="photos/val/.hidden")
    monkeypatch.chdir("photos/val")
    fl.prepare(".", to=f"memory://{tmp_path.name}")


def test_skipping_has_the_loaders_cap(to):
    good = encoded(noise(40, 40))
    data = fl.from_arrays([good, b"junk"] * 101)
    with pytest.raises(fl.SampleError, match=r"max_errors=100 .*sample 201"):
        fl.prepare(data, TRAIN, to=to, shards=5, on_error="skip")
    with pytest.raises(fl.SampleError, match="max_errors=100 "):  # Those of the first run count.
        fl.prepare(data, TRAIN, to=to, shards=5, on_error="skip")
    assert len(fl.prepare(data, TRAIN, to=to, shards=5, on_error="skip", max_errors=101)) == 101
    with pytest.raises(fl.SampleError, match="max_errors=3 "):
        fl.prepare(data, TRAIN, to=to, shards=5, on_error="skip", max_errors=3)


def test_a_source_that_is_mostly_gone_does_not_shrink_the_store(to, tmp_path):
    data = image_folder(tmp_path / "photos", 120)
    fl.prepare(data, to=to)
    for index in range(10, 120):
        os.remove(data.locate(index))
    with pytest.raises(fl.SampleError, match="max_errors"):
        fl.prepare(data, to=to, on_error="skip")
    assert len(list(fl.open(to))) == 120
