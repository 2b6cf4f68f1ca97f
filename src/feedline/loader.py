"""The public loader."""

import contextlib
import dataclasses
import itertools
import math
import time
import warnings
import weakref
from collections.abc import Generator, Iterator, Sequence
from typing import Any, Self

from feedline.arguments import one_of, several, whole
from feedline.errors import ArgumentError, ClosedError, DataWarning, SampleError
from feedline.pipeline import Pipeline
from feedline.plan.check import check, check_fields, output_dtype
from feedline.run.assemble import PerView
from feedline.run.buffers import BufferPool
from feedline.run.cores import default_threads
from feedline.run.costs import Costs
from feedline.run.maker import Made, Maker
from feedline.run.order import Cursor, Order, Ticket
from feedline.run.pace import Pace, in_order
from feedline.run.threads import Threads
from feedline.sources.dataset import Dataset
from feedline.spec import dtype_name
from feedline.steps.decode import Decode
from feedline.steps.mix import mixes

_MAX_THREADS = 4096


class Loader:
    """Iterates over batches of `data` put through `pipeline`. docs/loader.md has the details.

    Args:
        batch_size: Samples in a batch of this process.
        shuffle: Take a new global permutation each epoch.
        seed: Decides order and augmentation. Give every rank the same one.
        last: What becomes of an epoch's short batch: "keep", "drop" or "pad".
        epochs: Epochs in one pass; None is endless.
        shard: (rank, world) for this process's share.
        threads: By default, this process's share of the cores.
        prefetch: Batches to make ahead. By default, enough to keep the threads busy.
        layout: "NHWC" or "NCHW".
        dtype: "float32", "float16" or "bfloat16", instead of the pipeline's.
        fields: Yield tuples of these fields instead of dicts.
        on_error: "raise" at a bad sample, or "skip" it with a warning.
        max_errors: Raise after skipping more different samples than this. By default 100, or
            1% of the data if that is more.
    """

    def __init__(
        self,
        data: Dataset,
        pipeline: Pipeline | None = None,
        *,
        batch_size: int,
        shuffle: bool = False,
        seed: int = 0,
        last: str = "keep",
        epochs: int | None = 1,
        shard: Any = None,
        threads: int | None = None,
        prefetch: int | None = None,
        layout: str | None = None,
        dtype: Any = None,
        fields: Sequence[str] | None = None,
        on_error: str = "raise",
        max_errors: int | None = None,
    ) -> None:
        if not isinstance(data, Dataset):
            raise ArgumentError(
                f"Loader takes a dataset, not {type(data).__name__}. "
                "Make one with open, from_arrays or from_sequence."
            )
        if not len(data):
            raise ArgumentError("the dataset has no samples")
        if epochs == 0:
            raise ArgumentError(
                "epochs=0 would give no batch. For an endless loader, use epochs=None."
            )
        if pipeline is None:
            pipeline = Pipeline([Decode()] * data.spec.is_encoded)
        self.dataset = data
        self.pipeline = pipeline if isinstance(pipeline, Pipeline) else Pipeline(pipeline)
        self.batch_size = whole("batch_size", batch_size, 1)
        self.threads = (
            default_threads() if threads is None else whole("threads", threads, 1, _MAX_THREADS)
        )
        self._epochs = None if epochs is None else whole("epochs", epochs, 1)
        self._last = one_of("last", last, ("keep", "drop", "pad"))
        self._layout = one_of("layout", layout or "NHWC", ("NHWC", "NCHW"))
        self._dtype = (
            None
            if dtype is None
            else one_of("dtype", dtype_name(dtype), ("float32", "float16", "bfloat16"))
        )
        self._fields = None if fields is None else several(fields)
        self._skip = one_of("on_error", on_error, ("raise", "skip")) == "skip"
        self._max_errors = (
            max(100, len(data) // 100) if max_errors is None else whole("max_errors", max_errors)
        )
        self._order = Order(
            len(data),
            self.batch_size,
            bool(shuffle),
            whole("seed", seed),
            last == "drop",
            *_shard(shard),
        )
        if not self._order.steps():
            raise ArgumentError(
                f'last="drop" leaves no batch: there are {len(data):,} samples, and a step takes '
                f"{self.batch_size * self._order.world:,}"
            )

        plans = self.pipeline.plans(data.spec, self._dtype)
        ends = check(plans.chain, data.spec)
        for end in filter(None, ends):
            output_dtype(end, self._dtype)
        self._check_fields(known=check_fields(plans.chain, data.fields) and None not in ends)
        self._pace = Pace.of(
            self.batch_size,
            self.threads,
            None if prefetch is None else whole("prefetch", prefetch),
            _image_values([data.spec, *ends]) if set(data.fields) <= {"label"} else None,
        )
        arrays = len(ends) * (1 + ("mask" in data.fields))
        pool = BufferPool((self._pace.jobs_ahead + 3) * arrays)
        self._maker: Maker | None = Maker(
            data,
            plans,
            self._order.seed,
            self.batch_size,
            self._last,
            self._layout == "NCHW",
            self._skip,
            pool,
        )
        self._next_pass = Cursor(0)
        self._passes: weakref.WeakSet[Generator[Any, None, None]] = weakref.WeakSet()
        self._skipped: dict[int, str] = {}
        self._costs: Costs = Costs()

    def __len__(self) -> int:
        if self._epochs is None:
            raise ArgumentError("an endless loader (epochs=None) has no length")
        return self._order.steps() * self._epochs

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Any]:
        """A pass. Nothing starts or changes until its first batch is asked for."""
        batches = self._pass()
        self._passes.add(batches)
        return batches

    @property
    def mixup_enabled(self) -> bool:
        """Whether MixUp and CutMix mix. Switched off, they still give smoothed rows as labels."""
        maker = self._open_maker()
        return maker.mixing and mixes(maker.plans.chain.every_step())

    @mixup_enabled.setter
    def mixup_enabled(self, enabled: bool) -> None:
        self._maker = dataclasses.replace(self._open_maker(), mixing=bool(enabled))

    def set_epoch(self, epoch: int) -> None:
        """Start the next pass at the beginning of this epoch."""
        self._next_pass = Cursor(whole("epoch", epoch))

    def peek(self) -> Any:
        """The batch that the next pass will start with, without using it up."""
        first = itertools.islice(self._tickets(self._next_pass), 1)
        (made,) = self._made(first, Pace(1, self.threads, 1))
        if made.errors and not self._skip:
            self._handle_errors(made)
        return self._hand_over(made)

    def explain(self) -> str:
        """The plan, the SIMD level and how the work is spread."""
        return (
            f"{self.pipeline.explain(self.dataset.spec, self._dtype)}\n"
            f"batches of {self.batch_size} in {self._layout}, made on {self.threads} threads, "
            f"up to {(self._pace.jobs_ahead - 1) * self._pace.batches_per_job} ahead"
        )

    def stats(self) -> dict[str, Any]:
        """Counts and seconds since the loader was made."""
        return {**self._costs, "samples": self._costs["samples"], "skipped": len(self._skipped)}

    def close(self) -> None:
        """End every pass and its threads, and give back the loader's memory."""
        self._maker = None
        for batches in list(self._passes):
            with contextlib.suppress(ValueError):  # Another thread is in it, and will find out.
                batches.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _pass(self) -> Generator[Any, None, None]:
        start = self._next_pass
        end = None if self._epochs is None else Cursor(start.epoch + self._epochs)
        with contextlib.closing(self._made(self._tickets(start), self._pace)) as batches:
            while True:
                asked = time.perf_counter()
                made = next(batches)
                self._open_maker()
                if made.errors:
                    self._handle_errors(made)
                self._costs.add(
                    **made.costs, samples=made.samples, wait=time.perf_counter() - asked
                )
                self._next_pass = Cursor(made.after.epoch + (made.after.position > 0))
                # Some trainers count batches and never ask for one more, so the threads end now.
                if finished := made.after == end:
                    batches.close()
                # No name here may keep the batch, or its memory could not be reused in time.
                ready = [self._hand_over(made)]
                del made
                yield ready.pop()
                if finished:
                    return

    def _tickets(self, start: Cursor) -> Iterator[Ticket]:
        later = map(Cursor, itertools.count(start.epoch + 1))
        for cursor in itertools.islice(itertools.chain([start], later), self._epochs):
            yield from self._order.tickets(cursor)

    def _made(self, tickets: Iterator[Ticket], pace: Pace) -> Generator[Made, None, None]:
        executor = Threads(self._open_maker(), self.threads, pace.slices_per_job)
        return in_order(executor, tickets, pace, self.batch_size)

    def _open_maker(self) -> Maker:
        if self._maker is None:
            raise ClosedError("the loader is closed")
        return self._maker

    def _handle_errors(self, made: Made) -> None:
        for index, cause in made.errors.items():
            message = f"{self._open_maker().name(index)}: {cause.rstrip('.')}."
            if not self._skip:
                raise SampleError(
                    f"{message}\n`feedline check DATA` lists every bad file; "
                    'Loader(on_error="skip") carries on without them.'
                )
            if index not in self._skipped:
                self._skipped[index] = message
                warnings.warn(f"skipped {message}", DataWarning, stacklevel=3)
            if len(self._skipped) > self._max_errors:
                raise SampleError(
                    f"over max_errors={self._max_errors} samples are bad. The last is {message}"
                )

    def _hand_over(self, made: Made) -> Any:
        batch = {
            name: list(value) if isinstance(value, PerView) else value
            for name, value in made.batch.items()
        }
        if self._fields is None:
            return batch
        return tuple(batch[one_of("each of fields", name, batch)] for name in self._fields)

    def _check_fields(self, known: bool) -> None:
        if self._fields is None:
            return
        if self._last == "pad" and "valid" not in self._fields:
            raise ArgumentError(
                'with last="pad", fields must include "valid" to tell the real rows'
            )
        names = ["image", *self.dataset.fields, "index"]
        names += ["boxes_valid"] * ("boxes" in names) + ["valid"] * (self._last == "pad")
        for name in self._fields if known else ():
            one_of("each of fields", name, names)


def _shard(shard: Any) -> tuple[int, int]:
    if shard is None or shard is False:
        return 0, 1
    if len(pair := several(shard)) != 2:
        raise ArgumentError(f"shard must be (rank, world), not {shard!r}")
    world = whole("the world size", pair[1], 1)
    return whole("the rank", pair[0], 0, world - 1), world


def _image_values(specs: list[Any]) -> int | None:
    """The values that one sample reads and writes, if that is known and nothing is decoded."""
    if any(spec is None or spec.is_encoded or None in spec.shape for spec in specs):
        return None
    return max(math.prod(specs[0].shape), sum(math.prod(spec.shape) for spec in specs[1:]))
