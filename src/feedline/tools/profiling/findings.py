"""A profile's results in ranked order, and what follows from them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from feedline.cache.choose import ONLINE
from feedline.errors import ArgumentError, FormatError
from feedline.tools.profiling.ranking import Ranking, normalised
from feedline.tools.profiling.results import Moment, Result, Run
from feedline.util.sizes import shown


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
                **{f"normalised_{name}": value for name, value in measures._asdict().items()},
                "score": score,
                "within_budget": self.ranking.fits(result),
                "code": result.code,
            }
            for rank, (result, score, measures) in enumerate(ranked, 1)
        ]
