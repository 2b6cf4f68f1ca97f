"""Which strategy to use, given what each costs. `cache="auto"` and a profile both choose here."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeVar

from feedline.errors import ArgumentError
from feedline.util.arguments import numbers, several, whole
from feedline.util.sizes import byte_count, shown
from feedline.util.wording import counted

ONLINE, CONCATENATED, INDEXED = "fully-online", "concatenated", "indexed"
#: After the name of a strategy, this keeps its cache in the process's memory.
IN_MEMORY = ":memory"

# A quick trial cannot tell speeds apart that differ by less than this share.
_TRIAL_ERROR = 0.05
# What does not fit in memory is read from disk each epoch, taken to be an ordinary SSD.
_DISK_BYTES_PER_SECOND = 500e6


def after(steps: int) -> str:
    """The strategy that keeps the result of so many steps."""
    return f"after-{steps}" if steps else CONCATENATED


@dataclass(frozen=True, kw_only=True)
class Cost:
    """What a strategy costs for a dataset of `dataset_samples` samples."""

    name: str
    dataset_samples: int
    images_per_s: float
    offline_seconds: float
    #: All that an epoch reads from, which for fully online is the source.
    stored_bytes: int
    #: What the strategy writes beside the source.
    extra_bytes: int

    @property
    def epoch_seconds(self) -> float:
        return self.dataset_samples / self.images_per_s

    def total_seconds(self, epochs: float) -> float:
        return self.offline_seconds + epochs * self.epoch_seconds


C = TypeVar("C", bound=Cost)


def normalised(costs: Sequence[Cost]) -> list[tuple[float, ...]]:
    """Offline time, storage and throughput, from 0 for the least of all to 1 for the most."""
    rows = [(cost.offline_seconds, cost.stored_bytes, cost.images_per_s) for cost in costs]
    return list(zip(*map(_from_0_to_1, zip(*rows, strict=True)), strict=True))


def _from_0_to_1(column: Sequence[float]) -> list[float]:
    low, high = min(column), max(column)
    return [(value - low) / (high - low) if high > low else 0.0 for value in column]


@dataclass(frozen=True)
class Ranking:
    """With neither weights nor epochs, the fastest wins. A budget goes with any of these."""

    weights: tuple[float, ...] | None = None
    budget: int | None = None
    epochs: int | None = None

    @classmethod
    def of(cls, weights: Any = None, budget: Any = None, epochs: Any = None) -> Self:
        if weights is not None and epochs is not None:
            raise ArgumentError("rank by weights or by epochs, not by both")
        if weights is not None and (
            len(several(weights)) != 3 or not any(numbers("each of weights", weights, 0))
        ):
            raise ArgumentError(
                "weights are three numbers, not all 0, for offline time, storage and throughput, "
                f"such as (1, 0, 1); not {weights!r}"
            )
        return cls(
            None if weights is None else numbers("each of weights", weights),
            None if budget is None else byte_count("budget", budget),
            None if epochs is None else whole("epochs", epochs, 1),
        )

    def __str__(self) -> str:
        text = "the fastest"
        if self.epochs:
            text = f"the least total time for {counted(self.epochs, 'epoch')}"
        elif self.weights:
            text = "the best score for offline time, storage and throughput at {:g} : {:g} : {:g}"
            text = text.format(*self.weights)
        return text if self.budget is None else f"{text}, within {shown(self.budget)} of new files"

    def fits(self, cost: Cost) -> bool:
        return self.budget is None or cost.extra_bytes <= self.budget

    def scores(self, costs: Sequence[Cost]) -> list[float]:
        for_time, for_size, for_speed = self.weights or (0, 0, 1)
        return [
            for_time * (1 - time) + for_size * (1 - size) + for_speed * speed
            for time, size, speed in normalised(costs)
        ]

    def best_first(self, costs: Sequence[C], error: float = 0) -> list[C]:
        """Those over the budget come last. Among equals the faster leads, and then the smaller.

        Speeds that are within the share `error` of the highest count as equal to it.
        """
        enough = max(cost.images_per_s for cost in costs) * (1 - error)
        costs_as_seen = [replace(c, images_per_s=min(c.images_per_s, enough)) for c in costs]
        places = [
            (
                not self.fits(cost),
                cost.total_seconds(self.epochs) if self.epochs else -score,
                -cost.images_per_s,
                cost.extra_bytes,
            )
            for cost, score in zip(costs_as_seen, self.scores(costs_as_seen), strict=True)
        ]
        return [costs[n] for n in sorted(range(len(costs)), key=places.__getitem__)]


class Trial(NamedTuple):
    """A strategy, and one sample's CPU seconds and stored bytes under it."""

    strategy: str
    seconds: float
    size: float


class Room(NamedTuple):
    samples: int
    budget: int
    memory: int
    threads: int


def choose(
    online: Trial, trials: Sequence[Trial], room: Room, forced: bool = False
) -> tuple[str, list[str]]:
    """The strategy for `cache="auto"`, and the reasons. `forced` rules out no cache."""
    costs, reasons = [], []
    for trial in online, *trials:
        # A cache holds as much as the budget allows, and the other samples run online.
        size = round(trial.size * room.samples)
        share = min(room.budget / max(size, 1), 1)
        on_disk = max(size * share - room.memory, 0) / room.samples
        computing = share * trial.seconds + (1 - share) * online.seconds
        seconds = max(computing, on_disk / _DISK_BYTES_PER_SECOND * room.threads)
        costs.append(
            Cost(
                name=trial.strategy,
                dataset_samples=room.samples,
                images_per_s=room.threads / seconds,
                offline_seconds=0,
                stored_bytes=size,
                extra_bytes=size,
            )
        )
        kept = f", {shown(size)} in all, of which {share:.0%} fits" * (trial is not online)
        reasons.append(f"{trial.strategy}: {seconds * 1e6:,.0f} µs a sample{kept}")
    allowed = costs[1:] if forced and trials else costs
    return Ranking().best_first(allowed, _TRIAL_ERROR)[0].name, reasons
