"""All that feedline does about forks.

A child inherits its parent's locks and sockets, but not its threads, and must leave them alone.
"""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from feedline.errors import ForkError

T = TypeVar("T")

PATIENCE_SECONDS = 3.0


class Process(int):
    """A process's id. Keep `this_process()` to ask later whether there has been a fork."""

    @property
    def is_current(self) -> bool:
        return self == os.getpid()


def this_process() -> Process:
    return Process(os.getpid())


class PerProcess(Generic[T]):
    """A value that each process makes for itself when it first asks. A pickle leaves it out."""

    def __init__(self) -> None:
        self._values: dict[int, T] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return PerProcess, ()

    def get(self, make: Callable[[], T]) -> T:
        if (process := os.getpid()) not in self._values:
            self._values.setdefault(process, make())
        return self._values[process]


def after_fork(callback: Callable[[], None]) -> None:
    """Has every forked child call this first."""
    os.register_at_fork(after_in_child=callback)


#: A child never collects these, as that would close or write to its parent's sockets.
kept_in_children: "weakref.WeakSet[object]" = weakref.WeakSet()
_inherited: list[object] = []
after_fork(lambda: _inherited.extend(kept_in_children))


class _Gate:
    """Makes a fork wait until no worker is in a task, or its locks would stay held in the child.

    Those may be anyone's: Python's for imports, a library's, or one in a user's function. A worker
    takes no lock here unless a fork is waiting. Each side shows itself before it looks for the
    other, so at least one of them sees the other.
    """

    def __init__(self) -> None:
        self._working: set[int] = set()
        self._changed = threading.Condition()
        self._forks_waiting = 0
        #: How often this process has forked.
        self.forks = 0
        self._was_quiet, self._torn = True, False

    def run(self, task: Callable[[], None], thread: int) -> None:
        self._working.add(thread)
        if self._forks_waiting:
            with self._changed:
                self._working.discard(thread)
                self._changed.notify_all()
                self._changed.wait_for(lambda: not self._forks_waiting)
                self._working.add(thread)
        try:
            task()
        finally:
            self._working.discard(thread)
            if self._forks_waiting:
                with self._changed:
                    self._changed.notify_all()

    def require_clean_fork(self) -> None:
        if self._torn:
            raise ForkError(
                "this process was forked while a loader's thread was at work, and locks that the "
                "thread held can never be released here. Fork between passes, or start processes "
                'with multiprocessing\'s "spawn" method.'
            )

    def before_fork(self) -> None:
        self._changed.acquire()
        self._forks_waiting += 1
        self.forks += 1
        self._was_quiet = self._changed.wait_for(self._is_quiet, PATIENCE_SECONDS)

    def in_parent(self) -> None:
        self._forks_waiting -= 1
        self._changed.notify_all()
        self._changed.release()

    def in_child(self) -> None:
        self._torn |= not (self._was_quiet or self._is_quiet())
        self._changed, self._working, self._forks_waiting = threading.Condition(), set(), 0

    def _is_quiet(self) -> bool:
        return self._working <= {threading.get_ident()}


gate = _Gate()
os.register_at_fork(
    before=gate.before_fork, after_in_parent=gate.in_parent, after_in_child=gate.in_child
)
