"""One pass over a loader: hands out batches in order, and keeps the books on each."""

import contextlib
import itertools
import sys
import time
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from feedline.errors import ArgumentError, ClosedError
from feedline.run.bad_samples import BadSamples
from feedline.run.callers import call_stack
from feedline.run.costs import Costs
from feedline.run.forks import gate
from feedline.run.handover.base import Batches
from feedline.run.maker import Made, Maker
from feedline.run.order import Cursor
from feedline.run.place import Place, Progress


@dataclass
class Pass:
    progress: Progress
    place: Place
    bad: BadSamples
    costs: Costs
    #: Gives the loader's present maker, and raises once the loader is closed.
    maker: Callable[[], Maker]
    #: Raises if this process's share of the data is no longer the one that the pass began with.
    require_same_shard: Callable[[], None]
    #: Starts making the batches from a cursor to the span's end.
    make: Callable[[Cursor], Batches]
    #: Gives a batch the form that the caller gets.
    hand_over: Callable[[Made], Any]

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
                if mixing != self.maker().mixing:
                    making.close()
                    mixing = self.maker().mixing
                    batches = making.enter_context(contextlib.closing(self.make(cursor)))
                made = next(batches, None)
                self.maker()
                waited = time.perf_counter() - asked
                if made:
                    compare_ranks()
                    if made.errors:
                        self.bad.report(made.errors)
                if not step:
                    place.begin(progress)
                if not made:
                    return place.finish(progress)
                place.advance(progress, cursor := made.after)
                # Some trainers count batches and never ask for one more, so the threads end now.
                if cursor.epoch == progress.span.end_epoch:
                    batches.close()
                costs.count(made.costs, made.samples, waited, first=not step)
                # No name here may keep the batch, or its memory could not be reused in time.
                ready = [self.hand_over(made)]
                del made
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
