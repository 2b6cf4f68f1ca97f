"""`prepare` on actors writes the bytes that it writes on threads."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from clusters import eventually
from pictures import jpegs
from storing import TRAIN, contents, image_folder

import feedline as fl
from feedline.errors import ClusterError, StepError

pytestmark = pytest.mark.usefixtures("warm_actors", "cluster")


@pytest.mark.parametrize(
    "options",
    [
        {"shards": 5},
        {"pipeline": TRAIN, "shards": 3, "compression": "gzip"},
        {"longest_side": 32},
    ],
    ids=["files", "pixels", "lossy"],
)
def test_the_same_bytes(photos, tmp_path, options):
    fl.prepare(photos, to=tmp_path / "local", **options)
    assert len(fl.prepare(photos, to=tmp_path / "ray", executor="ray", **options)) == len(photos)
    assert contents(tmp_path / "ray") == contents(tmp_path / "local")
    assert sorted(os.listdir(tmp_path / "ray")) == sorted(os.listdir(tmp_path / "local"))


@pytest.mark.filterwarnings("ignore::feedline.DataWarning")
def test_bad_samples(tmp_path):
    files = jpegs(20)
    files[7] = files[16] = b"no image"
    data, messages = fl.from_arrays(files, np.arange(20)), set()
    for executor in "threads", "ray":
        options = {"to": tmp_path / executor, "shards": 4, "executor": executor}
        with pytest.raises(fl.SampleError) as caught:
            fl.prepare(data, TRAIN, **options)
        messages.add(str(caught.value))
        fl.prepare(data, TRAIN, on_error="skip", **options)
    assert len(messages) == 1
    assert contents(tmp_path / "ray") == contents(tmp_path / "threads")


def test_the_cap_on_bad_samples_counts_all_shards(tmp_path):
    data = fl.from_arrays([*jpegs(4), b"no image"] * 4)
    options = {"on_error": "skip", "max_errors": 3, "shards": 4, "executor": "ray"}
    with pytest.raises(fl.SampleError, match="max_errors=3"):
        fl.prepare(data, TRAIN, to=tmp_path / "store", **options)


@pytest.mark.filterwarnings("ignore::feedline.DataWarning")
def test_an_edited_setting_is_neither_resumed_nor_served(tmp_path):
    data, setting = fl.from_arrays(np.ones((400, 2, 2, 3), np.uint8)), tmp_path / "setting"

    def gain(sample):
        value = int(setting.read_text())
        assert value != 2 or sample["index"] != 399
        return {"image": sample["image"] * value}

    def prepared(value, **more):
        setting.write_text(str(value))
        steps = [fl.Map(gain, "sample", pure=True)]
        return fl.prepare(data, steps, to=tmp_path / "store", shards=2, executor="ray", **more)

    prepared(1)
    with pytest.raises(fl.FeedlineError, match="another result"):
        prepared(2)
    with pytest.raises(StepError):
        prepared(2, overwrite=True)
    assert np.unique([s["image"] for s in fl.open(tmp_path / "store")]).tolist() == [1]
    assert np.unique([s["image"] for s in prepared(3, overwrite=True)]).tolist() == [3]


def watched(folder):
    """A pipeline that logs each sample, and fails or waits at those with a file that says so."""
    folder.mkdir()

    def watch(sample):
        with (folder / "log").open("a") as log:
            log.write(f"{sample['index']}\n")
        assert not (folder / f"fail-{sample['index']}").exists()
        while (folder / f"wait-{sample['index']}").exists():
            time.sleep(0.05)
        return sample

    def take_log():
        seen = [int(line) for line in (folder / "log").read_text().split()]
        (folder / "log").write_text("")
        return seen

    (folder / "log").touch()
    return [fl.Decode(), fl.Map(watch, "sample", pure=True)], take_log


@pytest.mark.parametrize(("first", "second"), [("ray", "ray"), ("ray", None), (None, "ray")])
def test_either_executor_finishes_what_the_other_began(tmp_path, first, second):
    data, (steps, take_log) = fl.from_arrays(jpegs(64)), watched(tmp_path / "watch")
    fl.prepare(data, steps, to=tmp_path / "whole", shards=2)
    (tmp_path / "watch/fail-60").touch()
    with pytest.raises(StepError, match="sample 60"):
        fl.prepare(data, steps, to=tmp_path / "store", shards=2, executor=first)
    (tmp_path / "watch/fail-60").unlink()
    take_log()
    fl.prepare(data, steps, to=tmp_path / "store", shards=2, executor=second)
    assert sorted(take_log()) == list(range(64))  # Compared here, or else made.
    assert contents(tmp_path / "store") == contents(tmp_path / "whole")


def test_workers_that_cannot_see_the_destination_leave_a_store_as_it_is(
    photos, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    to = "/proc/self/cwd/store"  # Each process's own working folder, as if each had its own disk.
    fl.prepare(photos, to=to)
    before = contents(tmp_path / "store")
    with pytest.raises(
        ClusterError, match=f"worker on .* cannot see the destination {to}: No such"
    ):
        fl.prepare(photos, to=to, shards=2, overwrite=True, executor="ray")
    assert contents(tmp_path / "store") == before


def test_workers_that_cannot_see_the_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image_folder(tmp_path / "here", 4)
    with pytest.raises(ClusterError, match="cannot see the data"):
        fl.prepare(fl.open("/proc/self/cwd/here"), to="store", on_error="skip", executor="ray")


def test_a_node_is_lost_in_the_middle_of_a_shard(tmp_path, cluster):
    data, (steps, take_log) = fl.from_arrays(jpegs(96)), watched(tmp_path / "watch")
    fl.prepare(data, steps, to=tmp_path / "whole", shards=2)
    take_log()
    gates = [tmp_path / f"watch/wait-{index}" for index in (20, 68)]
    for gate in gates:
        gate.touch()
    with ThreadPoolExecutor(1) as pool:
        try:
            done = pool.submit(
                fl.prepare, data, steps, to=tmp_path / "store", shards=2, executor="ray"
            )
            eventually(lambda: {"20", "68"} <= set((tmp_path / "watch/log").read_text().split()))
            cluster.kill("b")
        finally:
            for gate in gates:
                gate.unlink()
        done.result(timeout=120)
    seen = take_log()
    assert seen.count(20) + seen.count(68) == 3 and seen.count(0) == seen.count(48) == 1
    assert contents(tmp_path / "store") == contents(tmp_path / "whole")
