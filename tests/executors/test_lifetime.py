"""Batches' memory, threads, exits and forks."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from itertools import islice

import numpy as np
import pytest
from numbered import contents, loader_of

import feedline as fl
from feedline.errors import ClosedError, ForkError
from feedline.util import forks

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")


def workers():
    return [thread for thread in threading.enumerate() if thread.name == "feedline"]


@pytest.fixture(autouse=True)
def no_thread_is_left():
    gc.collect()
    gc.disable()  # Threads must end by reference counts alone.
    yield
    gc.enable()
    assert not workers()


def slowly(image):
    time.sleep(0.01)
    return image


def lease(array):
    return lease(array.base) if isinstance(array, np.ndarray) else memoryview(array)


@pytest.mark.parametrize("prefetch", [None, 0, 2])
def test_memory_is_reused_once_let_go(prefetch):
    loader = loader_of(8, epochs=100, prefetch=prefetch, threads=2)
    # Holding the memory itself keeps the system from handing the same address out again.
    blocks = [np.asarray(lease(batch["image"])) for batch in loader]
    assert len({block.ctypes.data for block in blocks}) <= 8


def test_large_batches_are_private_to_a_forked_child_and_outlive_the_loader():
    with loader_of(pipeline=fl.Resize((128, 128))) as loader:
        image = loader.peek()["image"]
    before = image.copy()
    in_a_fork(lambda: image.fill(0))
    assert image.ctypes.data % 64 == 0 and before.any() and np.array_equal(image, before)


def as_tensor(image):
    return pytest.importorskip("torch").from_numpy(image)[1:]


@pytest.mark.parametrize(
    "hold", [lambda x: x, lambda x: x[1:, ::2].T, memoryview, np.from_dlpack, as_tensor]
)
@pytest.mark.parametrize("prefetch", [None, 1])
def test_memory_is_not_reused_while_anything_refers_to_it(hold, prefetch):
    with loader_of(8, epochs=30, prefetch=prefetch, threads=2) as loader:
        held = [(hold(b["image"]), b["image"].copy()) for b in islice(loader, 0, None, 7)]
    assert all(np.array_equal(kept, hold(copy)) for kept, copy in held)


def test_writing_to_a_batch_changes_neither_the_data_nor_later_batches():
    loader = loader_of(pipeline=None, order=range(22), shuffle=False)
    expected = contents(loader)
    for batch in loader:
        for array in batch.values():
            array[...] = 0
    assert contents(loader) == expected


def test_threads_end_with_break_an_exception_or_the_last_batch():
    loader = loader_of(threads=3, prefetch=2)
    for _ in loader:
        assert workers()
        break
    assert not workers()
    with pytest.raises(KeyError):
        for batch in loader:
            batch["missing"]
    assert not workers()
    batches = iter(loader)
    list(islice(batches, len(loader)))
    assert not workers()


def test_dropping_a_loader_in_the_middle_of_a_pass_frees_it():
    loader = loader_of(epochs=None, threads=3)
    batches, alive = iter(loader), weakref.ref(loader)
    next(batches)
    del loader, batches
    assert alive() is None


def test_an_abandoned_pass_stops_within_its_slices():
    seen = []
    loader = loader_of(400, fl.Map(lambda image: seen.append(0) or slowly(image)), batch_size=50)
    next(iter(loader))
    assert len(seen) < 100


def test_a_closed_loader_refuses_batches_and_keeps_its_state():
    with loader_of(prefetch=1) as loader:
        batches = iter(loader)
        next(batches)
    assert not workers()
    loader.close()
    for use in (loader.peek, lambda: list(loader), lambda: list(batches)):
        with pytest.raises(ClosedError):
            use()
    assert loader.state_dict()["position"] == loader.stats()["samples"] == 4


def test_closing_from_another_thread_ends_the_loop():
    loader = loader_of(pipeline=fl.Map(slowly), epochs=None)
    threading.Timer(0.1, loader.close).start()
    with pytest.raises(ClosedError):
        for _ in loader:
            pass


def test_ctrl_c_while_waiting_leaves_a_loader_that_works():
    interrupts = [signal.SIGINT]

    def interrupt(image):
        slowly(image)
        if interrupts:
            signal.pthread_kill(threading.main_thread().ident, interrupts.pop())
        return image

    loader = loader_of(8, fl.Map(interrupt))
    with pytest.raises(KeyboardInterrupt) as traceback_is_kept:
        list(loader)
    assert traceback_is_kept and not workers()
    assert contents(loader) == contents(loader_of(8, None))


@pytest.mark.parametrize(
    "ending",
    [
        "batches = iter(loader); next(batches); print('done')",
        "threading.Timer(0.2, lambda: print(next(iter(loader)) and 'done')).start()",
    ],
    ids=["in a pass", "main thread first"],
)
def test_the_interpreter_exits_cleanly(ending):
    script = f"""
import threading, time, feedline as fl, numbered
slow = fl.Map(lambda image: time.sleep(0.02) or image)
loader = numbered.loader_of(pipeline=slow, epochs=None, prefetch=2000, threads=2)
{ending}"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    run = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, timeout=30
    )
    assert (run.returncode, run.stdout, run.stderr) == (0, b"done\n", b"")


def in_a_fork(function):
    """What the function returns or raises in a forked child."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def run():
        try:
            theirs.send(function())
        except Exception as error:
            theirs.send(error)

    child = context.Process(target=run, daemon=True)
    child.start()
    answered = ours.poll(20)
    result = ours.recv() if answered else None
    child.kill()
    child.join()
    assert answered, "the child hangs"
    return result


def test_a_used_loader_works_in_a_forked_child():
    loader = loader_of(threads=2)
    list(loader)
    assert in_a_fork(lambda: contents(loader)) == contents(loader)


def test_a_pass_goes_on_in_both_processes_though_its_workers_take_a_lock():
    lock = threading.Lock()

    def locked(image):
        with lock:
            return slowly(image)

    batches = iter(loader_of(pipeline=fl.Map(locked), threads=2, prefetch=3))
    next(batches)
    rest = contents(loader_of(pipeline=None))[1:]
    assert in_a_fork(lambda: contents(batches)) == contents(batches) == rest


def test_a_child_forked_from_under_a_stuck_worker_says_why_it_cannot_load(monkeypatch):
    monkeypatch.setattr(forks, "PATIENCE_SECONDS", 0.05)
    lock, stuck, go_on = threading.Lock(), threading.Event(), threading.Event()

    def stick(sample):
        with lock:
            if sample["index"] == 4:
                stuck.set()
                go_on.wait()
        return {}

    loader = loader_of(pipeline=fl.Map(stick, input="sample"), shuffle=False)
    batches = iter(loader)
    next(batches)
    assert stuck.wait(10)
    errors = [in_a_fork(lambda: list(loader)), in_a_fork(lambda: list(batches))]
    go_on.set()
    assert all(isinstance(error, ForkError) and "spawn" in str(error) for error in errors)
    assert len(list(batches)) == 5
