"""What a profile records, and what follows from its results."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, Self

from feedline.cache.choose import CONCATENATED, IN_MEMORY, ONLINE, Cost, Ranking, normalised
from feedline.errors import ArgumentError, FormatError
from feedline.tools.profiling.strategies import Strategy
from feedline.util.sizes import shown

_BUDGET_MARGIN, _MOST_OF_MEMORY = 1.25, 0.8
_NORMALISED = ("normalised_offline", "normalised_storage", "normalised_throughput")


@dataclass(frozen=True, kw_only=True)
class Result(Cost, Strategy):
    """A strategy, and the means of its runs. Sizes and times are for `dataset_samples` samples."""

    samples: int
    runs: int
    images_per_s_std: float
    images_per_s_min: float
    images_per_s_max: float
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
    def relative_size(self) -> float:
        return self.stored_bytes / max(self.source_bytes, 1)

    @property
    def outgrows_memory(self) -> bool:
        """Whether the sample was read from memory that the whole will not fit in."""
        sample = self.stored_bytes * self.samples / self.dataset_samples
        return self.reading != "cold" and sample <= self.free_memory_bytes < self.stored_bytes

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


class StepTime(NamedTuple):
    name: str
    microseconds: float


@dataclass(frozen=True, repr=False)
class Findings:
    #: Best first.
    results: Sequence[Result]
    ranking: Ranking = Ranking()  # noqa: RUF009
    runs: Sequence[Run] = ()
    system: Sequence[Moment] = ()
    steps: Sequence[StepTime] = ()
    notes: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not self.results:
            raise FormatError("the profile has no results")
        object.__setattr__(self, "results", self.ranking.best_first(self.results))

    @property
    def best(self) -> Result:
        if not self.ranking.fits(self.results[0]):
            least = min(result.extra_bytes for result in self.results)
            raise ArgumentError(f"no strategy fits the budget. The smallest takes {shown(least)}.")
        return self.results[0]

    @property
    def warnings(self) -> list[str]:
        found = [result.problem for result in self.results if result.problem]
        if large := [result for result in self.results if result.outgrows_memory]:
            names = ", ".join(dict.fromkeys(result.name for result in large))
            found.append(
                f"The sample fits in memory, but the whole of {names} will not "
                f"({shown(large[0].free_memory_bytes)} is free). Expect the speed of "
                'reading="cold" there.'
            )
        return list(dict.fromkeys([*found, *self.notes]))

    def speedup(self, result: Result) -> float | None:
        """Against fully online on the same sample and threads, and as cold or as warm."""

        def setting(of: Result) -> tuple[Any, ...]:
            return of.samples, of.threads, of.reading == "cold"

        online = (r for r in self.results if r.name == ONLINE and setting(r) == setting(result))
        return next((result.images_per_s / r.images_per_s for r in online), None)

    def summary(self) -> list[dict[str, Any]]:
        """A row of plain values for each result, best first. pandas.DataFrame takes it."""
        results, epochs = self.results, self.ranking.epochs
        ranked = zip(results, self.ranking.scores(results), normalised(results), strict=True)
        return [
            {
                "rank": rank,
                **asdict(result),
                "speedup": self.speedup(result),
                "relative_size": result.relative_size,
                "epoch_seconds": result.epoch_seconds,
                "total_seconds": result.total_seconds(epochs) if epochs else None,
                **dict(zip(_NORMALISED, measures, strict=True)),
                "score": score,
                "within_budget": self.ranking.fits(result),
                "code": result.code,
            }
            for rank, (result, score, measures) in enumerate(ranked, 1)
        ]
