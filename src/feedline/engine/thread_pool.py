"""A pool of threads, which stay in native code for as long as their work lies there."""

import threading
import time
from collections import deque
from collections.abc import Callable

from feedline import _native
from feedline.util.forks import gate, this_process

# A thread that is stuck in storage or in a user's function must not hold up the program's end.
_STOP_SECONDS = 10.0
_THREAD_NAME = "feedline"

#: It must not raise.
Task = Callable[[], None]


class ThreadPool:
    """The standard pool works off its whole queue at exit, and refuses work once the main thread
    has ended, though another may still be training."""

    def __init__(self, size: int) -> None:
        self.size, self.process, self.core = size, this_process(), _native.core
        self.queue = self.core.WorkQueue()
        #: By job id, what to run when the queue says that a job needs finishing.
        self.finishers: dict[int, Task] = {}
        self._tasks: deque[Task] = deque()
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        while len(self._threads) < self.size:
            self._threads.append(threading.Thread(None, self._serve, _THREAD_NAME, daemon=True))
            self._threads[-1].start()

    def run(self, task: Task) -> None:
        self._tasks.append(task)
        self.queue.add_task()

    def stop(self) -> None:
        if not self.process.is_current:
            return
        self.queue.stop()
        await_end(self._threads)
        if not any(thread.is_alive() for thread in self._threads):
            # These refer to the pool again, and would keep their memory until a collection.
            self._tasks.clear()
            self.finishers.clear()

    def _serve(self) -> None:
        ident = threading.get_ident()
        while (job := self.queue.serve()) != self.core.STOP:
            gate.run(self._tasks.popleft() if job == self.core.TASK else self.finishers[job], ident)


def await_end(threads: list[threading.Thread]) -> None:
    # The garbage collector may close a pass from a thread like these, which may hold a lock.
    if all(thread.name != threading.current_thread().name for thread in threads):
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(deadline - time.monotonic())
