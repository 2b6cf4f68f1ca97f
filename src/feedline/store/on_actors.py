"""Writes a store's shards on Ray actors, one shard a call."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass

from feedline.cluster import sight
from feedline.cluster.assignment import Assignment
from feedline.cluster.desk import Unfit
from feedline.cluster.errands import Errands
from feedline.cluster.settings import Ray
from feedline.cluster.sizing import Size, Want
from feedline.errors import ClosedError
from feedline.progress import progress
from feedline.run.costs import Costs
from feedline.sources.stored.manifest import shard_names
from feedline.store.chunks import Chunk
from feedline.store.folder import StoreFolder
from feedline.store.writing import Writing, require_few_errors

_REMEDY = "Choose a folder that every node shares under this path, or a URL that each may write to"


@contextlib.contextmanager
def shards_on_actors(
    settings: Ray, threads: int | None, writing: Writing, folder: StoreFolder
) -> Iterator[Callable[[], list[list[Chunk]]]]:
    """Gives the function that writes them, once an actor has seen the data and the folder."""
    with folder.marked() as mark, contextlib.ExitStack() as stack:
        work = ShardWork(writing, folder, mark, sight.first_look(writing.maker.data))
        assignment = Assignment(work, settings, Want(threads, 1, writing.shards), Costs())
        stack.callback(assignment.close)
        errands = Errands()
        stack.callback(errands.stop)
        assignment.call(errands.stopping, 1, "require_mark")
        yield lambda: _all_shards(assignment, errands, writing)


def _all_shards(assignment: Assignment, errands: Errands, writing: Writing) -> list[list[Chunk]]:
    waiting = deque(enumerate(shard_names(writing.shards)))
    pending: deque[Future[list[Chunk]]] = deque()
    shards: list[list[Chunk]] = []
    errors: list[tuple[int, str]] = []
    with progress("Preparing", len(writing.names)) as advance:
        while waiting or pending:
            while waiting and len(pending) < 2 * assignment.size.actors:
                call = (errands.stopping, 1, "write", *waiting.popleft())
                pending.append(errands.start(assignment.call, *call))
            shards.append(pending.popleft().result())
            errors += [error for chunk in shards[-1] for error in chunk.errors]
            require_few_errors(writing.maker.data, errors, writing.max_errors)
            advance(sum(chunk.end - chunk.start for chunk in shards[-1]))
    return shards


@dataclass(frozen=True)
class ShardWork:
    writing: Writing
    folder: StoreFolder
    mark: bytes
    sight: sight.Sight

    def open(self, size: Size) -> "ShardWriting":
        sight.require_sight(self.writing.maker.data, self.sight)
        opened = ShardWriting(self, size.threads)
        opened.require_mark()
        return opened


class ShardWriting:
    """An actor's side."""

    def __init__(self, work: ShardWork, threads: int) -> None:
        self._work, self._threads = work, threads
        self._closed = threading.Event()

    def require_mark(self) -> None:
        folder = self._work.folder
        try:
            if folder.mark() == self._work.mark:
                return
            cause = "another folder has that name there"
        except OSError as error:
            cause = (error.strerror or str(error)).rstrip(".")
        raise Unfit(f"cannot see the destination {folder.path}: {cause}. {_REMEDY}")

    def write(self, number: int, name: str) -> list[Chunk]:
        writing = self._work.writing
        with self._work.folder.sole_writer(name, writing.spans(number)) as writer:
            self.require_mark()  # The run may have ended while this waited for its turn.
            writing.fill([writer], self._threads, self._require_open)
        return writer.chunks

    def close(self) -> None:
        self._closed.set()

    def _require_open(self, written: int) -> None:
        if self._closed.is_set():
            raise ClosedError("the store's writing was stopped")
