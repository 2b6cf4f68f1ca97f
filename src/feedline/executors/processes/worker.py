"""A worker process. It answers each request with a job's batches, made on one thread."""

import contextlib
import ctypes
import dataclasses
import os
import pickle
import signal
import socket
import threading
import time

import cloudpickle

from feedline.errors import WorkerError
from feedline.executors.jobs import Failure, JobRunner
from feedline.executors.processes.channel import receive
from feedline.executors.processes.setup import Setup
from feedline.executors.processes.shared_batches import SharedPool

_PR_SET_PDEATHSIG = 1
_PARENT_CHECK_SECONDS = 0.5


def main(parent: int, channel_descriptor: int, setup_descriptor: int) -> None:
    _end_with(parent)
    _ignore_blocked_signals()
    channel = socket.socket(fileno=channel_descriptor)
    channel.setblocking(True)
    channel.set_inheritable(False)
    with contextlib.suppress(EOFError, ConnectionError):
        try:
            runner, pool = _opened(setup_descriptor)
        except Exception as error:
            while receive(channel):
                SharedPool(0).send(channel, _failure_of(error))
        eligible = None
        while True:
            job, mixing, returned, *new_eligible = pickle.loads(receive(channel)[0])
            (eligible,) = new_eligible or [eligible]
            pool.take_back(returned)
            try:
                pool.send(channel, *runner.make([job], eligible, mixing))
            except Exception as error:  # As when a field cannot be pickled.
                pool.send(channel, _failure_of(error))


def _opened(setup_descriptor: int) -> tuple[JobRunner, SharedPool]:
    try:
        config, cache, jobs_kept = Setup.read(setup_descriptor)
    except Exception as error:
        raise WorkerError(
            f"a worker process cannot load the data or pipeline ({type(error).__name__}: {error}). "
            "It imports their modules anew, so those must be on sys.path."
        ) from error
    pool = SharedPool(jobs_kept * len(config.array_sizes(1)))
    builder = config.builder(pool)
    builder = dataclasses.replace(builder, reader=cache and cache.reader(builder, config.threads))
    return JobRunner(config, builder, 1, _failure_of), pool


def _failure_of(error: BaseException) -> Failure:
    return Failure.of(error, f"In worker process {os.getpid()}", cloudpickle.dumps)


def _ignore_blocked_signals() -> None:
    """With a handler, since programs that a step runs would inherit a mask or SIG_IGN."""
    for number in signal.pthread_sigmask(signal.SIG_BLOCK, []):
        signal.signal(number, lambda *_: None)
        signal.siginterrupt(number, False)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


def _end_with(parent: int) -> None:
    """The socket does not tell: a step may be running, or the parent's forks may hold it open."""
    with contextlib.suppress(AttributeError):  # Linux ends even a step that never frees the GIL.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_PARENT_CHECK_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
