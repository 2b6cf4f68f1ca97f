"""What a profile records: the rows of its tables."""

import json
import math
from dataclasses import dataclass, replace
from typing import Self

from feedline.cache.choose import CONCATENATED, IN_MEMORY, ONLINE
from feedline.tools.profiling.strategies import Strategy
from feedline.util.sizes import shown

_BUDGET_MARGIN, _MOST_OF_MEMORY = 1.25, 0.8


@dataclass(frozen=True, kw_only=True)
class Result(Strategy):
    """A strategy, and the means of its runs. Sizes and times are for `dataset_samples` samples."""

    samples: int
    dataset_samples: int
    runs: int
    images_per_s: float
    images_per_s_std: float
    images_per_s_min: float
    images_per_s_max: float
    offline_seconds: float
    #: All that an epoch reads from, which for fully online is the source.
    stored_bytes: int
    #: What the strategy writes beside the source.
    extra_bytes: int
    source_bytes: int
    #: What an epoch took from the storage device, and not from the system's memory.
    disk_read_bytes: int
    cpu_us_per_image: float
    #: The workers' time for an image, by stage.
    read_us: float
    native_us: float
    pillow_us: float
    python_us: float
    peak_memory_bytes: int
    free_memory_bytes: int
    batch_size: int
    #: Why the runs may not be what they claim to be.
    problem: str = ""
    #: Shared with its rows in the other tables.
    id: str = ""
    started: str = ""
    data: str = ""
    pipeline: str = ""
    tag: str = ""

    @property
    def epoch_seconds(self) -> float:
        return self.dataset_samples / self.images_per_s

    @property
    def relative_size(self) -> float:
        return self.stored_bytes / max(self.source_bytes, 1)

    @property
    def outgrows_memory(self) -> bool:
        """Whether the sample was read from memory that the whole will not fit in."""
        sample = self.stored_bytes * self.samples / self.dataset_samples
        return self.reading != "cold" and sample <= self.free_memory_bytes < self.stored_bytes

    def total_seconds(self, epochs: float) -> float:
        return self.offline_seconds + epochs * self.epoch_seconds

    def extrapolated(self, samples: int) -> Self:
        factor = samples / self.dataset_samples
        return replace(
            self,
            dataset_samples=samples,
            offline_seconds=self.offline_seconds * factor,
            stored_bytes=round(self.stored_bytes * factor),
            extra_bytes=round(self.extra_bytes * factor),
            source_bytes=round(self.source_bytes * factor),
            disk_read_bytes=round(self.disk_read_bytes * factor),
        )

    @property
    def code(self) -> str:
        """The line that applies this strategy to `data` and `pipeline`."""
        inputs = "data, pipeline"
        options = [f"batch_size={self.batch_size}", "shuffle=True", f"threads={self.threads}"]
        if self.shards:
            store = f'fl.prepare(data, pipeline, to="store", after={self.after}'
            store += f", shards={self.shards}" * (self.shards > 1)
            store += f", compression={json.dumps(self.compression)}" * (self.compression != "none")
            inputs = f"{store}), pipeline.split({self.after})[1]"
            options += [f'cache="{CONCATENATED}{IN_MEMORY}"'] * (self.reading == "memory")
        elif self.name != ONLINE:
            options.append(f"cache={json.dumps(self.cache)}")
            budget = math.ceil(self.extra_bytes * _BUDGET_MARGIN)
            if self.reading == "memory":  # More than there is would end the job.
                budget = min(budget, int(self.free_memory_bytes * _MOST_OF_MEMORY))
            # Left out, the budget would hold only a part of what was measured.
            if budget > self.free_memory_bytes / 2:
                options.append(f'cache_budget="{shown(budget)}"')
        return f"loader = fl.Loader({inputs}, {', '.join(options)})"


@dataclass(frozen=True)
class Run:
    """One timed run on the sample, as it was measured."""

    id: str
    name: str
    run: int
    images: int
    seconds: float
    images_per_s: float
    cpu_seconds: float
    read_bytes: int
    disk_read_bytes: int
    peak_memory_bytes: int
    sample_offline_seconds: float
    sample_stored_bytes: int


@dataclass(frozen=True)
class Moment:
    """The machine during one second of a run, or what was left of the run."""

    id: str
    run: int
    second: float
    cpu_user: float
    cpu_system: float
    cpu_idle: float
    cpu_wait: float
    disk_read_per_s: float
    disk_write_per_s: float
    network_read_per_s: float
    network_write_per_s: float
    interrupts_per_s: float
    context_switches_per_s: float
    #: These three are the profiling process's own.
    minor_faults_per_s: float
    major_faults_per_s: float
    open_files: int
    memory_used: int
    memory_free: int
    memory_buffers: int
    memory_cached: int
