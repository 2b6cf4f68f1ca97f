"""Runs one strategy on a sample, through the same calls that apply it."""

import contextlib
import math
import os
import shutil
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from feedline.cache.blobs import HEADER_BYTES
from feedline.cache.choose import CONCATENATED, IN_MEMORY, ONLINE
from feedline.data.dataset import Dataset
from feedline.engine.costs import Costs
from feedline.loader import Loader
from feedline.order.cores import free_memory
from feedline.pipeline import Pipeline
from feedline.store.prepare import prepare
from feedline.tools.profiling import cold
from feedline.tools.profiling.monitor import Monitor
from feedline.tools.profiling.results import Moment, Result, Run
from feedline.tools.profiling.sample import Sample
from feedline.tools.profiling.strategies import Strategy

_ROUNDS_A_RUN = 3
# A pass is sized to fill a run, and is repeated only if it takes less than this share of one.
_LONG_ENOUGH = 0.6
# Opening a cache maps the pages around its table, and those cannot be evicted.
_MAPPED_AT_OPENING = 2 << 20
_NOT_COLD = (
    'Some files could not be evicted, so "cold" runs read them from memory. They may lie on a '
    "memory-backed or remote file system, or be mapped by another process."
)
_NOT_KEPT = "A part of the sample did not fit the disk or the memory, and ran uncached."


@dataclass
class Prepared:
    """What a loader is given under a strategy, and what the offline steps took."""

    strategy: Strategy
    data: Dataset
    pipeline: Pipeline
    cache: str
    folder: Path
    free_memory: int
    seconds: float = 0
    extra_bytes: int = 0
    #: A first guess at the speed of an epoch.
    images_per_s: float = 0
    complete: bool = True


@dataclass
class Bench:
    """What all strategies share, and the logs of their runs."""

    pipeline: Pipeline
    folder: Path
    batch_size: int
    run_count: int
    seconds: float
    loader_options: dict[str, Any]
    #: The fields of a result that say what was profiled.
    about: dict[str, Any]
    runs: list[Run] = field(default_factory=list)
    system: list[Moment] = field(default_factory=list)

    def results(self, strategies: list[Strategy], sample: Sample) -> Iterator[Result]:
        """For the sample alone. The strategies' files are gone afterwards.

        As many strategies as there is room for take turns, a run at a time. A machine's speed
        drifts within seconds, and would otherwise go straight into their ratios.
        """
        room = min(shutil.disk_usage(self.folder.parent).free, free_memory()) / 2
        waiting = list(strategies)
        while waiting:
            with contextlib.ExitStack() as cleanup:
                turns: list[Iterator[Result | None]] = []
                held = 0
                while waiting and held <= room:
                    folder = Path(f"{self.folder}-{len(turns)}")
                    cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
                    folder.mkdir()
                    prepared = self._prepared(waiting.pop(0), sample.data, folder)
                    held += prepared.extra_bytes
                    turns.append(self._measured(prepared, sample))
                for made in zip(*turns, strict=True):
                    yield from filter(None, made)

    def _measured(self, prepared: Prepared, sample: Sample) -> Iterator[Result | None]:
        """Pauses after each run, and ends with the result."""
        strategy = prepared.strategy
        id, started, count = os.urandom(3).hex(), datetime.now().astimezone(), len(sample.data)
        stored = prepared.extra_bytes + sample.source_bytes * strategy.reads_source
        stages, runs = Costs(), []
        for number in range(self.run_count):
            monitor = Monitor(id, number)
            with self._ready_loader(prepared) as loader:
                images = self._timed(loader, monitor, stages, once=strategy.reading == "cold")
            self.system += monitor.moments
            runs.append(
                Run(
                    id=id,
                    name=strategy.name,
                    run=number,
                    images=images,
                    seconds=monitor.seconds,
                    images_per_s=images / monitor.seconds,
                    cpu_seconds=monitor.cpu_seconds,
                    read_bytes=stored * images // count,
                    disk_read_bytes=monitor.disk_read_bytes,
                    peak_memory_bytes=monitor.peak_memory,
                    sample_offline_seconds=prepared.seconds,
                    sample_stored_bytes=stored,
                )
            )
            yield None
        self.runs += runs
        pinned = 0 if prepared.cache == ONLINE else min(prepared.extra_bytes, _MAPPED_AT_OPENING)
        stayed_warm = strategy.reading == "cold" and any(
            run.disk_read_bytes < (run.read_bytes - pinned) / 2 for run in runs
        )
        yield Result(
            **vars(strategy),
            **_means(runs, stages, count),
            **self.about,
            samples=count,
            dataset_samples=count,
            offline_seconds=prepared.seconds,
            stored_bytes=stored,
            extra_bytes=prepared.extra_bytes,
            source_bytes=sample.source_bytes,
            free_memory_bytes=prepared.free_memory,
            batch_size=self.batch_size,
            problem=_NOT_KEPT if not prepared.complete else _NOT_COLD if stayed_warm else "",
            id=id,
            started=started.isoformat(" ", "seconds"),
        )

    def _timed(self, loader: Loader, monitor: Monitor, stages: Costs, once: bool) -> int:
        """Makes one run, adds its times to `stages`, and gives the number of images."""
        before = loader.stats()
        with monitor:
            _drain(loader)
            while not once and monitor.elapsed() < self.seconds * _LONG_ENOUGH:
                _drain(loader)
        after = loader.stats()
        for stage, seconds in after["stage_seconds"].items():
            stages[stage] += seconds - before["stage_seconds"][stage]
        return int(after["samples"] - before["samples"])

    def _prepared(self, strategy: Strategy, data: Dataset, folder: Path) -> Prepared:
        made = Prepared(strategy, data, self.pipeline, strategy.cache, folder, free_memory())
        if strategy.reading == "cold":
            cold.evict(cold.source_files(data))
        if strategy.shards:
            started = time.perf_counter()
            made.data = prepare(
                data,
                self.pipeline,
                to=folder / "store",
                after=strategy.after,
                shards=strategy.shards,
                compression=strategy.compression,
                threads=strategy.threads,
            )
            made.seconds = time.perf_counter() - started
            made.extra_bytes = sum(file.stat().st_size for file in cold.files_under(folder))
            made.pipeline = self.pipeline.split(strategy.after)[1]
            made.cache = CONCATENATED + IN_MEMORY if strategy.reading == "memory" else ONLINE

        with self._loader(made, len(data)) as loader:
            first = epoch = _drain(loader)
            if made.cache != ONLINE:
                stages = loader.stats()["stage_seconds"]
                epoch = _drain(loader)
                # A cache fills during an epoch, as a part of fetching. Only the surplus is offline.
                made.seconds += max(first - epoch, first * stages["fetch"] / sum(stages.values()))
                made.complete = strategy.reads_source or loader.stats()["cache_hits"] >= len(data)
                # The header is the same for any number of samples, so it must not be extrapolated.
                made.extra_bytes = made.extra_bytes or max(loader.cache_bytes - HEADER_BYTES, 0)
        made.images_per_s = len(data) / epoch
        return made

    @contextlib.contextmanager
    def _ready_loader(self, prepared: Prepared) -> Iterator[Loader]:
        """A new one for each run: an open one would hold memory, and pages against eviction."""
        strategy, count = prepared.strategy, len(prepared.data)
        if strategy.reading == "cold":
            with self._loader(prepared, count) as loader:
                sources = cold.source_files(prepared.data) if strategy.reads_source else []
                cold.evict([*sources, *cold.files_under(prepared.folder)])
                yield loader
        else:
            images = max(round(prepared.images_per_s * self.seconds), count)
            with self._loader(prepared, images, whole_rounds=True) as loader:
                _drain(loader)
                yield loader

    @contextlib.contextmanager
    def _loader(
        self, prepared: Prepared, images: int, whole_rounds: bool = False
    ) -> Iterator[Loader]:
        """With its cache opened. Batches shrink where too few would leave threads idle."""
        threads, in_memory = prepared.strategy.threads, prepared.strategy.reading == "memory"
        budget = free_memory() // 2 if in_memory else shutil.disk_usage(prepared.folder).total
        batch_size = min(self.batch_size, math.ceil(images / (threads * _ROUNDS_A_RUN)))
        steps = math.ceil(images / batch_size / threads) * threads
        with Loader(
            prepared.data,
            prepared.pipeline,
            batch_size=batch_size,
            shuffle=True,
            shard=False,
            threads=threads,
            steps_per_epoch=steps if whole_rounds else None,
            cache=prepared.cache or False,
            cache_dir=prepared.folder,
            cache_budget=budget,
            **self.loader_options,
        ) as loader:
            loader.explain()
            yield loader


def _drain(loader: Loader) -> float:
    started = time.perf_counter()
    for _ in loader:
        pass
    return time.perf_counter() - started


def _means(runs: list[Run], stages: Costs, samples: int) -> dict[str, Any]:
    speeds, images = [run.images_per_s for run in runs], sum(run.images for run in runs)
    seconds = {
        "cpu_us_per_image": sum(run.cpu_seconds for run in runs),
        "read_us": stages["fetch"],
        "native_us": stages["probe"] + stages["execute"],
        "pillow_us": stages["pillow"],
        "python_us": stages["draw"] + stages["python"] + stages["batch_steps"],
    }
    return {
        "runs": len(runs),
        "images_per_s": statistics.fmean(speeds),
        "images_per_s_std": statistics.stdev(speeds) if len(speeds) > 1 else 0.0,
        "images_per_s_min": min(speeds),
        "images_per_s_max": max(speeds),
        "disk_read_bytes": sum(run.disk_read_bytes for run in runs) * samples // images,
        "peak_memory_bytes": max(run.peak_memory_bytes for run in runs),
        **{name: round(total / images * 1e6, 2) for name, total in seconds.items()},
    }
