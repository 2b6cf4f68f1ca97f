"""The three ways to rank results: by weighted score, within a budget, or by total time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from feedline.errors import ArgumentError
from feedline.tools.profiling.results import Result
from feedline.util.arguments import numbers, several, whole
from feedline.util.sizes import byte_count, shown


class Normalised(NamedTuple):
    """Each measure from 0 for the least of all results to 1 for the most."""

    offline: float
    storage: float
    throughput: float


def normalised(results: Sequence[Result]) -> list[Normalised]:
    columns = zip(
        *((r.offline_seconds, r.stored_bytes, r.images_per_s) for r in results), strict=True
    )
    return [Normalised(*row) for row in zip(*map(_from_0_to_1, columns), strict=True)]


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
            text = f"the least total time for {self.epochs:,} epoch{'s' * (self.epochs > 1)}"
        elif self.weights:
            text = "the best score for offline time, storage and throughput at {:g} : {:g} : {:g}"
            text = text.format(*self.weights)
        return text if self.budget is None else f"{text}, within {shown(self.budget)} of new files"

    def fits(self, result: Result) -> bool:
        return self.budget is None or result.extra_bytes <= self.budget

    def scores(self, results: Sequence[Result]) -> list[float]:
        offline, storage, throughput = self.weights or (0, 0, 1)
        return [
            offline * (1 - n.offline) + storage * (1 - n.storage) + throughput * n.throughput
            for n in normalised(results)
        ]

    def best_first(self, results: Sequence[Result]) -> list[Result]:
        """Those over the budget come last. Among equals the faster leads, and then the smaller."""

        def place(pair: tuple[Result, float]) -> tuple[float, ...]:
            result, score = pair
            cost = result.total_seconds(self.epochs) if self.epochs else -score
            return not self.fits(result), cost, -result.images_per_s, result.extra_bytes

        pairs = zip(results, self.scores(results), strict=True)
        return [result for result, _ in sorted(pairs, key=place)]
