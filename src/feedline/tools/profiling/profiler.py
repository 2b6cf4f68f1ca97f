"""`profile`: run every strategy on a sample of the data."""

import contextlib
import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from numbers import Integral
from pathlib import Path
from typing import Any, TypeVar

from feedline.cache.catalogue import PROFILE_PREFIX
from feedline.cache.choose import Ranking
from feedline.data.dataset import Dataset
from feedline.errors import ArgumentError, StorageError
from feedline.formats.store.compression import compression_name
from feedline.formats.store.manifest import MAX_SHARDS
from feedline.io.cache.folder import cache_folder
from feedline.loader import Loader
from feedline.order.cores import default_threads, free_memory, thread_count
from feedline.pipeline import Pipeline
from feedline.plan.chain import arrange
from feedline.steps.python import Map
from feedline.tools.profiling import sample as sampling
from feedline.tools.profiling.report import Profile
from feedline.tools.profiling.running import Bench
from feedline.tools.profiling.steps import step_times
from feedline.tools.profiling.strategies import READINGS, crossed, selected, splits, unsplit_note
from feedline.util.arguments import number, one_of, several, whole
from feedline.util.progress import progress
from feedline.util.wording import warn

T = TypeVar("T")

# The default length of a run is chosen so that all runs take about this long.
_SECONDS_FOR_RUNS, _SECONDS_A_RUN = 15.0, 0.5
_STEP_SECONDS, _STEP_SAMPLES = 0.05, 64


def profile(
    data: Dataset | Pipeline | None = None,
    pipeline: Pipeline | None = None,
    *,
    strategies: Any = None,
    samples: Any = None,
    runs: int = 3,
    seconds: float | None = None,
    threads: Any = None,
    shards: Any = None,
    compression: Any = "none",
    reading: Any = "warm",
    weights: Any = None,
    budget: int | str | None = None,
    epochs: int | None = None,
    batch_size: int = 64,
    prefetch: int | None = None,
    layout: str | None = None,
    dtype: Any = None,
    seed: int = 0,
    directory: str | os.PathLike[str] | None = None,
    tag: str = "",
) -> Profile:
    """Measure each way to split `pipeline` between once and every epoch, and rank them.

    `samples`, `threads`, `shards`, `compression` and `reading` each take one value or a list, and
    every combination is run. docs/guides/profiling.md has the details.

    Args:
        data: May be left out for a pipeline that has a `source`.
        strategies: Only these, by name or by their number of steps. By default, all.
        samples: A count, a fraction of the data, or "all". By default, what keeps it to a minute.
        runs: How often each is timed.
        seconds: About how long a run lasts. It covers the sample at least once.
        shards, compression: Measure stores from `prepare` with so many files, and with "gzip",
            "zlib" or "zstd", instead of the loader's own cache.
        reading: "warm" from the page cache, "cold" from the device, or from "memory".
        weights: Rank by a score with these weights for offline time, storage and throughput.
        budget: Rank those last that write more than this, in bytes or as text like "50GB".
        epochs: Rank by the total time for so many epochs.
        batch_size, prefetch, layout, dtype: As for the loader.
        directory: Where the strategies' files go for the time being. By default, the cache folder.
        tag: A note of your own, kept with each result.
    """
    data, pipeline = _inputs(data, pipeline)
    ranking, chain = Ranking.of(weights, budget, epochs), arrange(pipeline.steps)
    options = {"prefetch": prefetch, "layout": layout, "dtype": dtype, "seed": seed}
    # A loader refuses what does not fit together, and does so before anything is run.
    Loader(data, pipeline, batch_size=batch_size, shard=False, **options).close()
    runs = whole("runs", runs, 1)
    seconds = None if seconds is None else number("seconds", seconds, 0)
    counts = _each("samples", samples, lambda value: _sample_count(value, len(data)))
    threads = _each("threads", threads, thread_count) or [default_threads()]
    shards = _each("shards", shards, _shard_count) or [None]
    compression = _each("compression", compression, compression_name) or ["none"]
    reading = _each("reading", reading, lambda value: one_of("reading", value, READINGS))

    order = sampling.shuffled(data, seed)
    # A seek index serves JPEGs that go straight to the decoder.
    indexable = not any(isinstance(link.step, Map) for link in chain.links[:1])
    indexable = indexable and sampling.has_jpegs(data, order[:16])
    stamps = data.stamps(order[:1])
    found = splits(data, chain, indexable, can_cache=stamps is not None)
    found = found if strategies is None else selected(found, several(strategies))
    in_memory = stamps is not None and not stamps.all()
    todo = crossed(found, chain, in_memory, threads, shards, compression, reading or ["warm"])
    if seconds is None:
        seconds = min(_SECONDS_FOR_RUNS / len(found) / sampling.PASSES, _SECONDS_A_RUN)
    description = f"{data.format or 'data'}: {len(data):,} samples, from {data.locate(0)} on"
    about = {"data": description, "pipeline": repr(pipeline), "tag": str(tag)}

    results, notes = [], unsplit_note(chain)
    with (
        _scratch(directory) as folder,
        progress("Profiling", len(todo) * len(counts or [1])) as advance,
    ):
        bench = Bench(pipeline, folder / "strategy", int(batch_size), runs, seconds, options, about)
        if not counts:
            workers, once = min(*threads, default_threads()), [split.after for split in found]
            room = min(shutil.disk_usage(folder).free, free_memory()) / 4
            counts = [
                sampling.default_count(data, pipeline.plans(data), once, order, workers, room)
            ]
        for count in counts:
            sample = sampling.draw(data, pipeline, order, count, max(threads))
            notes += sample.notes
            for result in bench.results(todo, sample):
                results.append(result.extrapolated(len(data)))
                advance(1)
        slowest = max(result.cpu_us_per_image for result in results) / 1e6
        few = min(math.ceil(_STEP_SECONDS / max(slowest, 1e-9)), _STEP_SAMPLES)
        steps = step_times(sample.data.select(sampling.shuffled(sample.data, seed)[:few]), pipeline)
    made = Profile(results, ranking, bench.runs, bench.system, steps, notes)
    for warning in made.warnings:
        warn(warning)
    return made


def _inputs(data: Any, pipeline: Any) -> tuple[Dataset, Pipeline]:
    if isinstance(data, Pipeline) and pipeline is None:
        data, pipeline = None, data
    if pipeline is None:
        raise ArgumentError("profile needs a pipeline, such as recipes.imagenet(train=True)")
    pipeline = pipeline if isinstance(pipeline, Pipeline) else Pipeline(pipeline)
    data = pipeline.source if data is None else data
    if data is None:
        raise ArgumentError("profile needs a dataset, as this pipeline has no source of its own")
    if not isinstance(data, Dataset):
        raise ArgumentError(
            f"profile takes a dataset, not {type(data).__name__}. "
            "Make one with open, from_arrays or from_sequence."
        )
    return data, pipeline


def _each(name: str, values: Any, checked: Callable[[Any], T]) -> list[T]:
    """Empty for None."""
    if values is not None and not several(values):
        raise ArgumentError(f"{name} needs at least one value")
    return [] if values is None else list(dict.fromkeys(map(checked, several(values))))


def _sample_count(value: Any, available: int) -> int:
    if value == "all":
        return available
    if isinstance(value, float) and 0 < value <= 1:
        return max(round(value * available), 1)
    if isinstance(value, Integral) and int(value) > 0:
        return min(whole("samples", value), available)
    raise ArgumentError(f'samples must be a count, a fraction up to 1.0 or "all", not {value!r}')


def _shard_count(value: Any) -> int | None:
    return None if value is None else whole("shards", value, 1, MAX_SHARDS)


@contextlib.contextmanager
def _scratch(directory: str | os.PathLike[str] | None) -> Iterator[Path]:
    """Not the system's temporary folder, which may lie in memory or on another kind of disk."""
    parent = cache_folder() if directory is None else Path(directory).expanduser()
    try:
        parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=PROFILE_PREFIX, dir=parent)
    except OSError as error:
        raise StorageError(
            f"the profile cannot keep its files in {parent} ({error.strerror}). "
            "Name a folder that can be written with directory=."
        ) from None
    with scratch as folder:
        yield Path(folder).absolute()
