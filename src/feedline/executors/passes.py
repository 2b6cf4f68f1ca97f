"""One pass over a loader: hands out batches in order, and keeps the books on each."""

import contextlib
import itertools
import sys
import time
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from feedline.engine.bad_samples import BadSamples
from feedline.engine.builder import BatchBuilder, FinishedBatch
from feedline.engine.costs import Costs
from feedline.errors import ArgumentError, ClosedError
from feedline.handover.base import Batches
from feedline.order.epochs import Cursor
from feedline.order.position import Position, Progress
from feedline.util.callers import call_stack
from feedline.util.forks import gate


@dataclass
class Pass:
    progress: Progress
    place: Position
    bad: BadSamples
    costs: Costs
    #: Gives the loader's present builder, and raises once the loader is closed.
    builder: Callable[[], BatchBuilder]
    #: Raises if this process's share of the data is no longer the one that the pass began with.
    require_same_shard: Callable[[], None]
    #: Starts making the batches from a cursor to the span's end.
    make: Callable[[Cursor], Batches]
    #: Gives a batch the form that the caller gets.
    hand_over: Callable[[FinishedBatch], Any]

    def run(
        self, rank_check: AbstractContextManager[Callable[[], None]]
    ) -> Generator[Any, None, None]:
        place, progress, costs = self.place, self.progress, self.costs
        cursor, mixing, process = progress.span.start, None, None
        with contextlib.ExitStack() as ending, rank_check as compare_ranks:
            ending.callback(place.end, progress)
            making = ending.enter_context(contextlib.ExitStack())
            for step in itertools.count():
                if process != gate.process:
                    process = gate.process
                    _refuse_dataloader_worker()
                if step.bit_count() <= 1:  # Seldom, as both take some microseconds.
                    progress.asked_at = call_stack()
                    self.require_same_shard()
                if step and place.restored and not progress.nested:
                    raise ClosedError("a state was loaded during this pass. Start a new one.")
                asked = time.perf_counter()
                # Waiting batches are made again if mixing is switched, so that timing never shows.
                if mixing != self.builder().mixing:
                    making.close()
                    mixing = self.builder().mixing
                    batches = making.enter_context(contextlib.closing(self.make(cursor)))
                finished = next(batches, None)
                self.builder()
                waited = time.perf_counter() - asked
                if finished:
                    compare_ranks()
                    if finished.errors:
                        self.bad.report(finished.errors)
                if not step:
                    place.begin(progress)
                if not finished:
                    return place.finish(progress)
                place.advance(progress, cursor := finished.after)
                # Some trainers count batches and never ask for one more, so the threads end now.
                if cursor.epoch == progress.span.end_epoch:
                    batches.close()
                costs.count(finished.costs, finished.samples, waited, first=not step)
                # No name here may keep the batch, or its memory could not be reused in time.
                ready = [self.hand_over(finished)]
                del finished
                left = time.perf_counter()
                yield ready.pop()
                costs["away"] += time.perf_counter() - left


def _refuse_dataloader_worker() -> None:
    worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    if worker_info and worker_info():
        raise ArgumentError(
            "a feedline Loader cannot run in a worker of torch's DataLoader: each worker has a "
            "copy of it, so samples would come once for each worker, and epochs and state would "
            'be lost. Iterate over the loader itself, with framework="torch": it has threads of '
            "its own. Where a DataLoader is required, give it num_workers=0 and batch_size=None."
        )
