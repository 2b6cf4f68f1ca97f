"""Writes a store's shards on Ray actors, one shard a call."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass

from feedline.engine.costs import Costs
from feedline.errors import ClosedError
from feedline.executors.ray import data_check
from feedline.executors.ray.actor import Unfit
from feedline.executors.ray.dispatcher import CallThreads, Dispatcher
from feedline.executors.ray.settings import Ray
from feedline.executors.ray.sizing import Size, Want
from feedline.formats.store.manifest import shard_names
from feedline.store.blocks import Block
from feedline.store.folder import StoreFolder
from feedline.store.writing import Writing, require_few_errors
from feedline.util.progress import progress

_REMEDY = "Choose a folder that every node shares under this path, or a URL that each may write to"


@contextlib.contextmanager
def shards_on_actors(
    settings: Ray, threads: int | None, writing: Writing, folder: StoreFolder
) -> Iterator[Callable[[], list[list[Block]]]]:
    """Gives the function that writes them, once an actor has seen the data and the folder."""
    with folder.marked() as mark, contextlib.ExitStack() as stack:
        work = ShardWork(writing, folder, mark, data_check.first_look(writing.encoder.data))
        dispatcher = Dispatcher(work, settings, Want(threads, 1, writing.shards), Costs())
        stack.callback(dispatcher.close)
        call_threads = CallThreads()
        stack.callback(call_threads.stop)
        dispatcher.call(call_threads.stopping, 1, "require_mark")
        yield lambda: _all_shards(dispatcher, call_threads, writing)


def _all_shards(
    dispatcher: Dispatcher, call_threads: CallThreads, writing: Writing
) -> list[list[Block]]:
    waiting = deque(enumerate(shard_names(writing.shards)))
    pending: deque[Future[list[Block]]] = deque()
    shards: list[list[Block]] = []
    errors: list[tuple[int, str]] = []
    with progress("Preparing", len(writing.names)) as advance:
        while waiting or pending:
            while waiting and len(pending) < 2 * dispatcher.size.actors:
                call = (call_threads.stopping, 1, "write", *waiting.popleft())
                pending.append(call_threads.start(dispatcher.call, *call))
            shards.append(pending.popleft().result())
            errors += [error for block in shards[-1] for error in block.errors]
            require_few_errors(writing.encoder.data, errors, writing.max_errors)
            advance(sum(block.end - block.start for block in shards[-1]))
    return shards


@dataclass(frozen=True)
class ShardWork:
    writing: Writing
    folder: StoreFolder
    mark: bytes
    snapshot: data_check.Snapshot

    def open(self, size: Size) -> "ShardWriting":
        data_check.require_same_data(self.writing.encoder.data, self.snapshot)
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

    def write(self, number: int, name: str) -> list[Block]:
        writing = self._work.writing
        with self._work.folder.sole_writer(name, writing.spans(number)) as writer:
            self.require_mark()  # The run may have ended while this waited for its turn.
            writing.fill([writer], self._threads, self._require_open)
        return writer.blocks

    def close(self) -> None:
        self._closed.set()

    def _require_open(self, written: int) -> None:
        if self._closed.is_set():
            raise ClosedError("the store's writing was stopped")
