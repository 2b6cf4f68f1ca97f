"""Writes a store's shards on Ray actors, one shard a call."""

import contextlib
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


@dataclass
class ShardWork:
    """An actor's side. Each actor has a copy of its own."""

    writing: Writing
    folder: StoreFolder
    mark: bytes
    snapshot: data_check.Snapshot
    threads: int = 1
    is_closed: bool = False

    def open(self, size: Size) -> "ShardWork":
        data_check.require_same_data(self.writing.encoder.data, self.snapshot)
        self.require_mark()
        self.threads = size.threads
        return self

    def require_mark(self) -> None:
        try:
            if self.folder.mark() == self.mark:
                return
            cause = "another folder has that name there"
        except OSError as error:
            cause = (error.strerror or str(error)).rstrip(".")
        raise Unfit(
            f"cannot see the destination {self.folder.path}: {cause}. Choose a folder that every "
            "node shares under this path, or a URL that each may write to"
        )

    def write(self, number: int, name: str) -> list[Block]:
        with self.folder.sole_writer(name, self.writing.spans(number)) as writer:
            self.require_mark()  # The run may have ended while this waited for its turn.
            self.writing.fill([writer], self.threads, self._require_open)
        return writer.blocks

    def close(self) -> None:
        self.is_closed = True

    def _require_open(self, written: int) -> None:
        if self.is_closed:
            raise ClosedError("the store's writing was stopped")
