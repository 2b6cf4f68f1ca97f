"""executor="processes". Functions are local, since a worker cannot import a test module."""

import contextlib
import gc
import os
import resource
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest
from batch_kinds import CROP, KINDS, NORMALIZE, captioned, loader_for
from chunking import frozen, loader_of, outcome
from detections import FILES
from numbered import numbered
from pictures import noise

import feedline as fl
from feedline.errors import ArgumentError, ClosedError, StepError, WorkerError

WITH_PID = fl.Map(lambda sample: {"pid": os.getpid()}, input="sample")


def in_processes(data, steps, **options):
    return loader_of(data, steps, **{"executor": "processes", "prefetch": None} | options)


def pids_of(loader):
    return {pid for batch in loader for pid in batch["pid"].tolist()}


def have_ended(pids, seconds=20):
    def is_alive(pid):
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + seconds
    while any(map(is_alive, pids)) and time.monotonic() < deadline:
        time.sleep(0.02)
    return not any(map(is_alive, pids))


@pytest.mark.parametrize("kind", KINDS)
def test_processes_give_the_bits_of_threads(kind):
    expected = outcome(loader_for(kind))
    assert isinstance(expected[0][-1], str) == (kind == "errors")
    assert outcome(loader_for(kind, executor="processes")) == expected


def test_a_run_is_resumed_replaced_and_unmixed_as_on_threads():
    def run(executor):
        steps = [fl.Decode(), CROP, NORMALIZE, fl.MixUp(num_classes=3)]
        loader = loader_of(captioned(), steps, executor=executor)
        seen = [loader.peek(), next(iter(loader))]
        state, loader.mixup_enabled = loader.state_dict(), False
        loader.load_state_dict(state)
        seen.append(next(iter(loader)))
        return frozen(seen + list(loader.replace(batch_size=7)))

    assert run("processes") == run("threads")


def test_kept_batches_stay_intact_without_descriptors_and_dropped_ones_are_reused():
    def maps():
        return sum("memfd:feedline" in own.path for own in psutil.Process().memory_maps(False))

    data, options = numbered(200), {"batch_size": 1, "epochs": 1}
    steps = [fl.Resize(128), NORMALIZE]
    loader, before = in_processes(data, steps, **options), maps()
    assert max(maps() for _ in zip(loader, range(40), strict=False)) - before in range(2, 7)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    loader.set_epoch(0)
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 50, hard))
    try:
        kept = [batch["image"][0, ::2] for batch in loader]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    loader.close()
    assert frozen(kept) == frozen([b["image"][0, ::2] for b in loader_of(data, steps, **options)])
    assert kept[0].flags.writeable
    del kept
    gc.collect()
    assert maps() <= before


def test_a_forked_child_keeps_its_batch():
    batches = iter(in_processes(numbered(40), [fl.Resize(128), NORMALIZE], batch_size=1))
    image = next(batches)["image"]
    expected, (reading, writing) = image.copy(), os.pipe()
    if not (child := os.fork()):
        os.read(reading, 1)
        os._exit(int(not np.array_equal(image, expected)))
    del image
    for _ in batches:
        pass
    os.write(writing, b"!")
    assert os.waitpid(child, 0)[1] == 0


def test_workers_share_the_data_and_the_cache_and_last_until_close(tmp_path):
    np.save(tmp_path / "mapped.npy", noise(4, 4))
    mapped, large = np.load(tmp_path / "mapped.npy", mmap_mode="r"), noise(300, 300)

    def facts(sample):
        time.sleep(0.002)
        is_shared = mapped.filename is not None and not large.flags.owndata
        return {"pid": os.getpid(), "fine": is_shared and os.environ["MKL_NUM_THREADS"] == "1"}

    steps = [fl.Decode(), fl.Resize((9, 9)), fl.Map(facts, input="sample")]
    loader = in_processes(captioned(), steps, threads=2, cache="after-2", epochs=1, batch_size=2)
    assert all(batch["fine"].all() for batch in loader)
    pids = pids_of(loader)
    assert loader.stats()["cache_hits"] == len(FILES) and loader.cache_bytes > 9 * 9 * len(FILES)
    while len(pids) < 2:
        pids |= pids_of(loader)
    assert pids_of(loader) <= pids and "2 processes" in loader.explain()
    batches = iter(loader)
    next(batches)
    loader.close()
    assert have_ended(pids, 0)
    with pytest.raises(ClosedError):
        loader.peek()


def test_without_memfd_and_until_the_loader_is_dropped(monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import os\ndel os.memfd_create")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delattr(os, "memfd_create")
    loader = in_processes(numbered(9), [fl.Resize(128), WITH_PID])
    pids = pids_of(loader)
    del loader
    gc.collect()
    assert have_ended(pids, 0)


def test_an_exception_arrives_in_its_place_with_its_cause():
    class Mine(Exception):
        pass

    def fail(sample):
        if sample["index"] == 7:
            raise Mine("no")
        return {}

    batches = iter(in_processes(numbered(20), [fl.Map(fail, input="sample")], shuffle=False))
    assert next(batches)["index"].tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(StepError, match="sample 7") as raised:
        next(batches)
    assert (
        type(cause := raised.value.__cause__) is Mine and 'raise Mine("no")' in cause.__notes__[0]
    )


@pytest.mark.parametrize("fate", ["exited with code 3", "killed by signal SIGKILL"])
def test_a_dead_worker_is_reported_and_the_next_pass_has_new_ones(tmp_path, fate):
    def die(image):
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(3) if "code" in fate else os.kill(os.getpid(), signal.SIGKILL)
        return image

    loader = in_processes(numbered(9), [fl.Map(die)], epochs=1)
    with pytest.raises(WorkerError, match=fate):
        list(loader)
    assert len(list(loader)) == 2


def test_what_cannot_be_sent_or_loaded_is_named():
    lock = threading.Lock()
    with pytest.raises(ArgumentError, match=r"cannot be pickled.*lock"):
        in_processes(numbered(9), [fl.Map(lambda image: lock and image)]).peek()

    class Unloadable:
        def __call__(self, image):
            return image

        def __reduce__(self):
            return __import__, ("only_in_the_parent",)

    with pytest.raises(WorkerError, match="only_in_the_parent"):
        in_processes(numbered(9), [fl.Map(Unloadable())]).peek()


UNGUARDED = """
import ctypes, os, sys, numpy as np, feedline as fl

def step(image):
    print(os.getpid())
    if sys.argv[1] != "exit":
        ctypes.PyDLL(None).sleep(600)  # It keeps the GIL.
    return image

data = fl.from_arrays(np.zeros((1, 4, 4, 3), np.uint8))
loader = fl.Loader(data, [fl.Map(step)], batch_size=1, threads=1, executor="processes")
list(loader)
"""


@pytest.mark.parametrize("end", ["exit", "ctrl-c", "kill"])
def test_no_worker_outlives_its_script(tmp_path, end):
    (script := tmp_path / "train.py").write_text(UNGUARDED)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, script, end], process_group=0, **pipes) as parent:
        worker = int(parent.stdout.readline())
        if end == "ctrl-c":
            os.killpg(parent.pid, signal.SIGINT)
        elif end == "kill":
            parent.kill()
        assert have_ended([worker, parent.pid])
        assert parent.stderr.read().count("Traceback") == (end == "ctrl-c")


def test_workers_leave_a_schedulers_signal_to_the_script():
    def step(sample):
        os.kill(os.getpid(), signal.SIGTERM)
        return {"blocked": len(signal.pthread_sigmask(signal.SIG_BLOCK, []))}

    with in_processes(numbered(5), [fl.Map(step, input="sample")]) as loader:
        assert loader.peek()["blocked"].tolist() == [0] * 5
