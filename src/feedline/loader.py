"""The public loader."""

import contextlib
import copy
import itertools
import os
import sys
import time
import weakref
from collections.abc import Generator, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Self

from feedline.cache.caching import Caching
from feedline.data.dataset import Dataset, require_samples
from feedline.engine.bad_samples import BadSamples
from feedline.engine.batches.tuples import as_given, check_tuple
from feedline.engine.costs import Costs
from feedline.engine.stats import summarise
from feedline.errors import ArgumentError, ClosedError
from feedline.executors.base import Executor, RunConfig
from feedline.executors.ray.settings import Ray, ray_settings
from feedline.executors.threads import ThreadExecutor
from feedline.handover import handover_for
from feedline.handover.base import Batches
from feedline.order import state as states
from feedline.order.agreement import Agreement
from feedline.order.bucketed import BucketedOrder
from feedline.order.buckets import AspectBuckets, BucketTable, aspect_buckets
from feedline.order.cores import thread_count
from feedline.order.epochs import IndexBatch, Order
from feedline.order.lightning import Sampler, fetches_ahead, interrupts_training
from feedline.order.position import Checkpoint, Position, Progress
from feedline.order.ranks import Shard
from feedline.order.sampling import Sampling
from feedline.order.shuffles import BlockShuffle
from feedline.pipeline import Pipeline
from feedline.plan.check import check, check_fields, output_dtype
from feedline.spec import dtype_name
from feedline.steps.batch.mix import mixes
from feedline.steps.decode import Decode
from feedline.store.repeats import refuse_repeats
from feedline.util.arguments import one_of, several, whole
from feedline.util.callers import call_stack
from feedline.util.forks import this_process


class Loader:
    """Iterates over batches of `data` put through `pipeline`. docs/guides/loader.md has more.

    Args:
        batch_size: Samples in a batch of this process.
        shuffle: Take a new global permutation each epoch. "blocks" keeps reads close together.
        seed: Decides order and augmentation. Give every rank the same one.
        last: What becomes of an epoch's short batch: "keep", "drop" or "pad".
        epochs: Epochs in one pass; None is endless.
        shard: This process's share: (rank, world), "auto" to ask the job, or False for all.
        repeats: Take each sample this many times in a row. An epoch keeps its length.
        weights: Draw samples in proportion to these numbers, or "balanced" for equal classes.
        order: The indices of an epoch over all ranks, or a function from the epoch to them.
        steps_per_epoch: Cut or extend each epoch to this many batches.
        buckets: Make each batch from images of about one aspect ratio. See `AspectBuckets`.
        threads: By default, this process's share of the cores. On Ray, those of all its actors.
        prefetch: Batches to make ahead. By default, enough to keep the threads busy.
        framework: Whose arrays a batch holds: "numpy", "torch", "jax" or "tensorflow".
        device: Where the framework puts them. A JAX Sharding also decides the shard.
        layout: "NHWC", "NCHW" (torch's default) or, for torch, "channels_last".
        dtype: "float32", "float16" or "bfloat16", instead of the pipeline's.
        fields: Yield tuples of these fields instead of dicts.
        on_error: "raise" at a bad sample, or "skip" it with a warning.
        max_errors: Raise after skipping more different samples than this. By default 100, or
            1% of the data if that is more.
        cache: "auto", "memory", "index" or a strategy from a profile. It changes no bit.
        cache_budget: The most that the cache may hold, in bytes or as text like "50GB".
        cache_dir: Instead of the user's cache folder.
        executor: "processes" makes the batches in a process for each thread, for slow Python
            steps. "ray" makes them on a Ray cluster, as does a `Ray` with settings.
    """

    #: Lightning reads it on every validation loader that has a `sampler`.
    batch_sampler = None

    def __init__(
        self,
        data: Dataset,
        pipeline: Pipeline | None = None,
        *,
        batch_size: int,
        shuffle: bool | str | BlockShuffle = False,
        seed: int = 0,
        last: str = "keep",
        epochs: int | None = 1,
        shard: Any = None,
        repeats: float = 1,
        weights: Any = None,
        order: Any = None,
        steps_per_epoch: int | None = None,
        buckets: AspectBuckets | None = None,
        threads: int | None = None,
        prefetch: int | None = None,
        framework: str = "numpy",
        device: Any = None,
        layout: str | None = None,
        dtype: Any = None,
        fields: Sequence[str] | None = None,
        on_error: str = "raise",
        max_errors: int | None = None,
        cache: Any = None,
        cache_budget: int | str | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        executor: str | Ray | None = None,
    ) -> None:
        # Copies, by `replace` or pickle, are built from the same arguments.
        self._arguments = {name: value for name, value in locals().items() if name != "self"}
        require_samples("Loader", data)
        if epochs == 0:
            raise ArgumentError(
                "epochs=0 would give no batch. For an endless loader, use epochs=None."
            )
        if pipeline is None:
            pipeline = Pipeline([Decode()] * data.spec.is_encoded)
        self.dataset = data
        self.pipeline = pipeline if isinstance(pipeline, Pipeline) else Pipeline(pipeline)
        refuse_repeats(data.notes, self.pipeline.steps)
        self.batch_size = whole("batch_size", batch_size, 1)
        self._threads = None if threads is None else thread_count(threads)
        self._epochs = None if epochs is None else whole("epochs", epochs, 1)
        self._last = one_of("last", last, ("keep", "drop", "pad"))
        self._handover = handover_for(framework, device, layout)
        self._dtype = (
            None
            if dtype is None
            else one_of("dtype", dtype_name(dtype), ("float32", "float16", "bfloat16"))
        )
        self._fields = None if fields is None else several(fields)
        self._bad = BadSamples(data, on_error, max_errors)
        self._sampling = Sampling(data, seed, shuffle, weights, order, repeats)
        caching = Caching(cache, cache_budget, cache_dir, self.threads)
        self._shard = Shard(self._handover.shard(shard))
        self._steps_per_epoch = (
            None if steps_per_epoch is None else whole("steps_per_epoch", steps_per_epoch, 1)
        )

        plans = self.pipeline.plans(data, self._dtype)
        if (buckets := aspect_buckets(buckets)) and buckets.sizes:
            plans = plans.for_buckets(buckets.sizes)
        self._handover.schema = plans.batch_schema
        ends = check(plans.chain, data.spec)
        for end in filter(None, ends):
            output_dtype(end, self._dtype)
        known = check_fields(plans.chain, data.schema) and None not in ends
        check_tuple(self._fields, plans.batch_schema if known else None, self._last)

        # The pipeline is checked first, as this may read every image's header.
        self._buckets = buckets and BucketTable(data, buckets, bool(plans.root.conversion.exif))
        # An order refuses what leaves no batch. "auto" waits, as its job may not exist yet.
        first = self._order_for(*((0, 1) if self._shard.automatic else self._shard.read()))
        self._handover.check_batches(first, self._last)

        host_plans = self._handover.host_plans(plans)
        caching.leave_to_device(plans.chain, host_plans.chain)
        config = RunConfig(
            data,
            host_plans,
            self._sampling.seed,
            self.batch_size,
            self._last,
            self._handover.layout == "NCHW",
            self._bad.skip,
            self.threads,
            None if prefetch is None else whole("prefetch", prefetch),
            self._sampling.block_window,
        )
        self._executor: Executor
        if isinstance(executor, str):
            one_of("executor", executor, ("threads", "processes", "ray"))
        if executor == "processes":
            from feedline.executors.processes.executor import ProcessExecutor

            self._executor = ProcessExecutor(config, self._handover, caching)
        elif settings := ray_settings(executor):
            from feedline.executors.ray.executor import RayExecutor

            self._executor = RayExecutor(
                config, self._handover, caching, settings, self._threads, self._shard
            )
        else:
            self._executor = ThreadExecutor(config, self._handover, caching)
        self._mixing = True
        self._place = Position()
        self._agreement = Agreement(self._shard.automatic)
        self._passes: weakref.WeakSet[Generator[Any, None, None]] = weakref.WeakSet()
        self._costs: Costs = Costs()

    def __len__(self) -> int:
        if self._epochs is None:
            raise ArgumentError("an endless loader (epochs=None) has no length")
        return self._order().steps() * self._epochs

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        """A pass. Nothing starts or changes until its first batch is asked for."""
        return self._pass()

    @property
    def mixup_enabled(self) -> bool:
        """Whether MixUp and CutMix mix. Switched off, they still give smoothed rows as labels."""
        return self._mixing and mixes(self._executor.config.plans.chain.every_step())

    @mixup_enabled.setter
    def mixup_enabled(self, enabled: bool) -> None:
        self._mixing = bool(enabled)

    @property
    def threads(self) -> int:
        """As given, or this process's share of the cores, as far as its job is known by now."""
        return thread_count(self._threads)

    @property
    def sampler(self) -> Sampler:
        """For trainers that call `sampler.set_epoch`."""
        return Sampler(self._place, lambda: self._order().steps())

    @property
    def cache_bytes(self) -> int:
        """The size of this loader's cache, as far as it is filled."""
        return self._executor.cache_bytes()

    @property
    def epoch(self) -> int:
        """The epoch in which the next pass starts."""
        return self._place.epoch

    @property
    def arguments(self) -> Mapping[str, Any]:
        """The arguments as they were given, with defaults for the rest."""
        return MappingProxyType(self._arguments)

    @property
    def shard(self) -> tuple[int, int]:
        """This process's rank and the world size."""
        return self._shard.read()

    @property
    def epoch_size(self) -> int:
        """The samples in an epoch over all ranks, before any are dropped or padded."""
        return self._order().length

    def skip(self, batches: int) -> None:
        """Start the next pass this many batches further on, without reading them."""
        order, extent = self._order(), self._place.extent(self._epochs)
        cursor, left = extent.start, whole("batches", batches)
        while left and cursor.epoch != extent.end_epoch:
            cursor, taken = order.after_steps(cursor, left)
            left -= taken
            # Past the pass's last batch nothing is left of it, yet the next has not begun.
            after = (cursor.epoch - 1, sys.maxsize) if cursor.epoch == extent.end_epoch else cursor
            self._place.restore(Checkpoint(*after, extent.first_epoch))

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of this epoch, unless an unused restored position lies in it."""
        self._place.set_epoch(epoch)

    def peek(self) -> Any:
        """The batch that comes next in a new pass, without using it up."""
        index_batches = self._order().index_batches(self._place.extent(None).start, None)
        (finished,) = self._finished_batches(itertools.islice(index_batches, 1), ahead=False)
        if not self._bad.skip:
            self._bad.report(finished.errors)
        return self.dataset.with_image_name(as_given(self._fields, finished))

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch delivered, as plain values. Every rank has the same."""
        identity, steps = self._identity(), self.pipeline.steps
        return states.save(self._place.reached, identity, steps, self._batching())

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> None:
        """Make the next pass go on from a state. `strict` refuses that of another loader."""
        checkpoint = states.read_checkpoint(state)
        sampling = states.sampling_for(state, self._sampling, self.dataset)
        if strict:
            states.require_match(state, self._identity(sampling), self.pipeline.steps, self.dataset)
            states.require_same_batching(checkpoint, states.batching_of(state), self._batching())
        self._sampling = sampling
        self._place.restore(checkpoint)

    def replace(self, *, pipeline: Pipeline | None = None, batch_size: int | None = None) -> Self:
        """A new loader that goes on after the last batch that this one delivered."""
        changes = {"pipeline": pipeline, "batch_size": batch_size}
        given = {name: value for name, value in changes.items() if value is not None}
        loader = type(self).__new__(type(self))
        loader.__setstate__(self.__getstate__() | {"arguments": self._arguments | given})
        states.require_same_batching(self._place.reached, self._batching(), loader._batching())
        loader._place.restore(self._place.reached)
        self._executor.release()
        return loader

    def __getstate__(self) -> dict[str, Any]:
        return {
            "arguments": self._arguments,
            "place": copy.copy(self._place),
            "mixing": self._mixing,
            "computed": self._sampling.computed,
        }

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        Loader.__init__(self, **pickled["arguments"])
        self._place, self.mixup_enabled = pickled["place"], pickled["mixing"]
        self._sampling = self._sampling.with_order(pickled.get("computed", False))

    def explain(self) -> str:
        """The plan, the SIMD level and how the work is spread."""
        plan = self.pipeline.explain(self.dataset.spec, self._dtype)
        self._executor.share_machine(self.threads)
        reading = [access.description for access in self.dataset.accesses]
        buckets = [self._buckets.explain()] if self._buckets else []
        workers, *notes = self._executor.explain()
        work = f"batches of {self.batch_size} in {self._handover.layout}, made on {workers}"
        return "\n".join([*self.dataset.notes, *reading, plan, *buckets, work, *notes])

    def stats(self) -> dict[str, Any]:
        """Counts and times since the loader was made, with advice on whether it keeps up."""
        executor, remote = self._executor, bool(self.dataset.accesses)
        own = summarise(
            self._costs,
            self._bad.skipped,
            executor.threads,
            remote,
            executor.shares_gil,
            self.dataset.runs_users_code,
        )
        return own | executor.stats()

    def close(self) -> None:
        """End every pass and its workers, and give back the loader's memory."""
        self._executor.close()
        for batches in list(self._passes):
            with contextlib.suppress(ValueError):  # Another thread is in it, and will find out.
                batches.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _identity(self, sampling: Sampling | None = None) -> states.State:
        buckets = self._buckets.description if self._buckets else ""
        return states.order_identity(self.dataset, sampling or self._sampling, buckets)

    def _batching(self) -> str:
        return self._order().batching() if self._buckets else ""

    def _order_for(self, rank: int, world: int) -> Order:
        cutting = self.batch_size, self._last == "drop", self._steps_per_epoch, rank, world
        if self._buckets:
            return BucketedOrder(self._sampling, *cutting, table=self._buckets)
        return Order(self._sampling, *cutting)

    def _order(self) -> Order:
        return self._order_for(*self._shard.read())

    def _pass(self) -> Generator[Any, None, None]:
        """Hands out the batches of one `for` loop, and keeps the books on each."""
        place, costs = self._place, self._costs
        nested = place.is_in_a_loop(call_stack()) or interrupts_training(place)
        order, extent = self._order(), place.extent(self._epochs, nested)
        progress = Progress(extent, nested, fetches_ahead())
        cursor, mixing, process = extent.start, None, None
        with (
            contextlib.ExitStack() as ending,
            self._agreement.checking(order, self._identity, cursor, nested) as compare_ranks,
        ):
            ending.callback(place.end, progress)
            making = ending.enter_context(contextlib.ExitStack())
            for step in itertools.count():
                if not (process and process.is_current):
                    process = this_process()
                    _refuse_dataloader_worker()
                if step.bit_count() <= 1:  # Seldom, as both take some microseconds.
                    progress.asked_at = call_stack()
                    self._require_shard((order.rank, order.world))
                if step and place.restored and not nested:
                    raise ClosedError("a state was loaded during this pass. Start a new one.")
                asked = time.perf_counter()
                self._executor.require_open()
                # Waiting batches are made again if mixing is switched, so that timing never shows.
                if mixing != self._mixing:
                    making.close()
                    mixing = self._mixing
                    batches = self._finished_batches(order.index_batches(cursor, extent.end_epoch))
                    making.callback(batches.close)
                finished = next(batches, None)
                self._executor.require_open()
                waited = time.perf_counter() - asked
                if finished:
                    compare_ranks()
                    self._bad.report(finished.errors)
                if not step:
                    place.begin(progress)
                if not finished:
                    return place.finish(progress)
                place.advance(progress, cursor := finished.after)
                # Some trainers count batches and never ask for one more, so the threads end now.
                if cursor.epoch == extent.end_epoch:
                    batches.close()
                costs.count(finished.costs, finished.samples, waited, first=not step)
                # No name here may keep the batch, or its memory could not be reused in time.
                ready = [self.dataset.with_image_name(as_given(self._fields, finished))]
                del finished
                left = time.perf_counter()
                yield ready.pop()
                costs["away"] += time.perf_counter() - left

    def _require_shard(self, began_with: tuple[int, int]) -> None:
        if self.shard != began_with:
            raise ClosedError(
                f"this pass began as shard {began_with}, but the job now makes it {self.shard}. "
                "Start a new pass once the process group and any device mesh exist. To look at a "
                "batch before that, use peek()."
            )

    def _finished_batches(self, index_batches: Iterator[IndexBatch], ahead: bool = True) -> Batches:
        self._executor.share_machine(self.threads)
        made = self._executor.batches(index_batches, self._mixing, ahead)
        self._passes.add(batches := self._handover.deliver(made, self._fields))
        return batches


def _refuse_dataloader_worker() -> None:
    worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    if worker_info and worker_info():
        raise ArgumentError(
            "a feedline Loader cannot run in a worker of torch's DataLoader: each worker has a "
            "copy of it, so samples would come once for each worker, and epochs and state would "
            'be lost. Iterate over the loader itself, with framework="torch": it has threads of '
            "its own. Where a DataLoader is required, give it num_workers=0 and batch_size=None."
        )
