"""Keeps a fork from cutting through a worker, whose locks would stay held in the child for ever.

Those locks may be anyone's: Python's for imports, a library's, or one in a user's function. So a
fork waits until the workers are between slices.
"""

import os
import threading
from collections.abc import Callable

from feedline.errors import ForkError

PATIENCE_SECONDS = 3.0


class _Gate:
    """A worker takes no lock unless a fork is waiting. Each side shows itself before it looks for
    the other, so at least one of them sees the other."""

    def __init__(self) -> None:
        #: As `os.getpid()`, for checks that are made for every batch.
        self.process = os.getpid()
        self._working: set[int] = set()
        self._changed = threading.Condition()
        self._forks_waiting = 0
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
        self._was_quiet = self._changed.wait_for(self._is_quiet, PATIENCE_SECONDS)

    def in_parent(self) -> None:
        self._forks_waiting -= 1
        self._changed.notify_all()
        self._changed.release()

    def in_child(self) -> None:
        self.process = os.getpid()
        self._torn |= not (self._was_quiet or self._is_quiet())
        self._changed, self._working, self._forks_waiting = threading.Condition(), set(), 0

    def _is_quiet(self) -> bool:
        return self._working <= {threading.get_ident()}


gate = _Gate()
os.register_at_fork(
    before=gate.before_fork, after_in_parent=gate.in_parent, after_in_child=gate.in_child
)
