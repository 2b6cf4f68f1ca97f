"""`build_index`: scans shards once, and puts their index beside them."""

import contextlib
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from feedline.data.dataset import Dataset
from feedline.engine.costs import Costs
from feedline.errors import ArgumentError
from feedline.executors.ray.settings import Ray, ray_settings
from feedline.executors.ray.sizing import Size, Want
from feedline.formats.discovery import opening
from feedline.formats.records.index.places import publishing
from feedline.formats.records.index.scanning import Scanned, scan_shards
from feedline.formats.records.values import Framing
from feedline.util.progress import progress

# A call to an actor has this many shards, unless that would leave others without work.
_SHARDS_A_CALL = 16


def build_index(
    path: opening.PathArgument,
    split: str | None = None,
    *,
    executor: str | Ray | None = None,
    **options: Any,
) -> Dataset:
    """Index tar or TFRecord shards, and keep the index beside them for every machine to use.

    It goes into the folder `.feedline-index`. A later call scans only new and changed shards.

    Args:
        path, split, options: As for `open`.
        executor: "ray" scans the shards on a Ray cluster, as does a `Ray` with settings.

    Returns:
        The dataset, as `open` gives it.
    """
    settings = ray_settings(executor)
    token = publishing.set(partial(_scan_on_actors, settings) if settings else scan_shards)
    try:
        data = opening.open(path, split, **options)
    finally:
        publishing.reset(token)
    if data.format not in ("webdataset", "tfrecord", "tfds"):
        raise ArgumentError(
            f"only tar and TFRecord shards need an index built, and this data is {data.format!r}"
        )
    return data


def _scan_on_actors(settings: Ray, framing: Framing, paths: Sequence[str]) -> Iterator[Scanned]:
    from feedline.executors.ray.dispatcher import CallThreads, Dispatcher

    with contextlib.ExitStack() as stack:
        dispatcher = Dispatcher(_ScanWork(), settings, Want(None, 1, len(paths)), Costs())
        stack.callback(dispatcher.close)
        threads = CallThreads()
        stack.callback(threads.stop)
        advance = stack.enter_context(progress("Indexing", len(paths)))
        step = min(-(-len(paths) // dispatcher.size.actors), _SHARDS_A_CALL)
        waiting = deque(paths[start : start + step] for start in range(0, len(paths), step))
        pending: deque[Future[list[Scanned]]] = deque()
        while waiting or pending:
            while waiting and len(pending) < 2 * dispatcher.size.actors:
                call = (threads.stopping, 1, "scan", framing, waiting.popleft())
                pending.append(threads.start(dispatcher.call, *call))
            advance(len(results := pending.popleft().result()))
            yield from results


class _ScanWork:
    """An actor's side."""

    def open(self, size: Size) -> "_ScanWork":
        return self

    def scan(self, framing: Framing, paths: Sequence[str]) -> list[Scanned]:
        return list(scan_shards(framing, paths))

    def close(self) -> None:
        """It holds nothing."""
