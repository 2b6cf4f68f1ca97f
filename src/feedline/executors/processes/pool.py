"""The worker processes. Each has a thread here, which feeds it from one queue of jobs."""

import contextlib
import json
import os
import pickle
import selectors
import signal
import socket
import subprocess
import sys
import threading
import weakref
from concurrent.futures import Future
from queue import SimpleQueue
from typing import NamedTuple

from feedline.engine.batches.buffers import BufferPool
from feedline.engine.builder import FinishedBatch
from feedline.errors import ClosedError, ForkError, WorkerError
from feedline.executors.jobs import Failure
from feedline.executors.processes.channel import send
from feedline.executors.processes.setup import Setup
from feedline.executors.processes.shared_batches import MappedBlocks
from feedline.order.epochs import IndexBatch
from feedline.util.forks import Process, this_process

# A new interpreter: a fork is not safe once CUDA or threads have started, and multiprocessing's
# "spawn" runs the user's script again.
_PROGRAM = """\
import json, sys
(sys.path[:], arguments), sys.argv[:] = json.loads(sys.argv[1]), sys.argv[2:]
from feedline.executors.processes.worker import main
main(*arguments)
"""
# There is a worker for each core already.
_THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    "RAYON_NUM_THREADS",
)
_SENT_TO_JOBS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2
_CHECK_SECONDS, _END_SECONDS = 1.0, 10.0

Result = Future[list[FinishedBatch] | Failure]


class _Request(NamedTuple):
    job: list[IndexBatch]
    mixing: bool
    result: Result


class ProcessPool:
    """The processes end with it, as no thread refers to it."""

    def __init__(self, setup: Setup, copy_to: BufferPool | None) -> None:
        self.owner = this_process()
        self._requests: SimpleQueue[_Request | None] = SimpleQueue()
        self._workers: list[_Worker] = []
        self.close = weakref.finalize(self, _end, self.owner, self._workers, self._requests)
        with setup.written() as file:
            files = [file.fileno(), *([setup.cache.descriptor] if setup.cache else [])]
            for _ in range(setup.config.threads):
                self._workers.append(_Worker(self._requests, files, copy_to))

    @property
    def usable(self) -> bool:
        is_open = self.owner.is_current and self.close.alive
        return is_open and all(worker.process.poll() is None for worker in self._workers)

    def submit(self, job: list[IndexBatch], mixing: bool) -> Result:
        self._requests.put(request := _Request(job, mixing, Future()))
        self.require_open()
        return request.result

    def require_open(self) -> None:
        if not self.owner.is_current:
            raise ForkError(
                "this process was forked during a pass, whose workers belong to its parent. "
                "Start a new pass here."
            )
        if not self.close.alive:
            raise ClosedError("the pass was stopped")


class _Worker:
    def __init__(
        self, requests: "SimpleQueue[_Request | None]", files: list[int], copy_to: BufferPool | None
    ) -> None:
        self.is_stopped = False
        self._blocks, self._copy_to = MappedBlocks(), copy_to
        self._eligible: object = None
        started: Future[subprocess.Popen[bytes]] = Future()
        arguments = requests, files, started
        threading.Thread(None, self._serve, "feedline-process", arguments, daemon=True).start()
        self.process = started.result()

    def _serve(
        self,
        requests: "SimpleQueue[_Request | None]",
        files: list[int],
        started: "Future[subprocess.Popen[bytes]]",
    ) -> None:
        """The process starts here, since Linux ends it with the thread that started it."""
        try:
            channel, theirs = socket.socketpair()
            with theirs:
                started.set_result(_start(theirs.fileno(), files))
        except OSError as error:
            return started.set_exception(WorkerError(f"cannot start a worker process: {error}"))
        with channel:
            channel.setblocking(True)
            while self._answer(channel, requests.get()):
                pass

    def _answer(self, channel: socket.socket, request: _Request | None) -> bool:
        """In a function of its own, so that no name keeps a batch while the thread waits."""
        if request and request.result.set_running_or_notify_cancel():
            try:
                request.result.set_result(self._make(channel, request))
            except (EOFError, ConnectionError):
                request.result.set_exception(self._loss())
            except Exception as error:
                request.result.set_exception(error)
        return request is not None

    def _make(self, channel: socket.socket, request: _Request) -> list[FinishedBatch] | Failure:
        eligible, job = request.job[0].eligible, [b._replace(eligible=None) for b in request.job]
        new_eligible = [] if eligible is self._eligible else [eligible]
        self._eligible = eligible
        send(channel, pickle.dumps((job, request.mixing, self._blocks.returned(), *new_eligible)))
        # If a step has forked, the socket stays open after the worker's death.
        with selectors.PollSelector() as selector:
            selector.register(channel, selectors.EVENT_READ)
            while not selector.select(_CHECK_SECONDS):
                if self.process.poll() is not None:
                    raise EOFError
        made: list[FinishedBatch] | Failure = self._blocks.receive(channel, self._copy_to)
        return made

    def _loss(self) -> Exception:
        if self.is_stopped:
            return ClosedError("the pass was stopped")
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(_END_SECONDS)
        code, advice = self.process.poll(), "A function in the pipeline may have ended it."
        fate = "stopped answering" if code is None else f"exited with code {code}"
        if code and code < 0:
            names = {number.value: number.name for number in signal.Signals}
            fate = f"was killed by signal {names.get(-code, -code)}"
        if code == -signal.SIGKILL:
            advice = "If memory ran out, lower threads, prefetch or batch_size."
        return WorkerError(f"worker process {self.process.pid} {fate}. {advice}")


def _start(channel: int, files: list[int]) -> "subprocess.Popen[bytes]":
    # Ctrl-C, or a scheduler's warning to save a checkpoint, reaches the workers too, but is the
    # script's affair. They inherit this thread's mask, so none arrives before they can ignore it.
    signal.pthread_sigmask(signal.SIG_BLOCK, _SENT_TO_JOBS)
    context = json.dumps([sys.path, [os.getpid(), channel, files[0]]], default=str)
    return subprocess.Popen(
        [sys.executable, "-Pu", "-X", "faulthandler", "-c", _PROGRAM, context, *sys.argv],
        stdin=subprocess.DEVNULL,
        pass_fds=[channel, *files],
        env=os.environ | dict.fromkeys(_THREAD_LIMITS, "1"),
    )


def _end(owner: Process, workers: list[_Worker], requests: "SimpleQueue[_Request | None]") -> None:
    """Workers hold nothing that needs saving, and one may be stuck in a step."""
    if not owner.is_current:
        return
    for worker in workers:
        worker.is_stopped = True
        worker.process.kill()
        requests.put(None)
    for worker in workers:
        with contextlib.suppress(subprocess.TimeoutExpired):
            worker.process.wait(_END_SECONDS)
    workers.clear()
