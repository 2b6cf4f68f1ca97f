"""Which cache to keep, given what each was measured to cost."""

from collections.abc import Sequence
from typing import NamedTuple

from feedline.util.sizes import shown

ONLINE, CONCATENATED, INDEXED = "fully-online", "concatenated", "indexed"
#: After the name of a strategy, this keeps its cache in the process's memory.
IN_MEMORY = ":memory"

# A larger cache must save this share of the time, as a quick measurement is no more exact.
_WORTHWHILE = 0.05
# What does not fit in memory is read from disk each epoch, taken to be an ordinary SSD.
_DISK_BYTES_PER_SECOND = 500e6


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


def after(steps: int) -> str:
    """The strategy that keeps the result of so many steps."""
    return f"after-{steps}" if steps else CONCATENATED


def choose(
    online: Trial, trials: Sequence[Trial], room: Room, forced: bool = False
) -> tuple[str, list[str]]:
    """The fastest strategy within the budget, and the reasons. `forced` rules out no cache."""

    def share(trial: Trial) -> float:
        return min(room.budget / max(trial.size * room.samples, 1), 1)

    def seconds(trial: Trial) -> float:
        on_disk = max(trial.size * share(trial) - room.memory / room.samples, 0)
        computing = share(trial) * trial.seconds + (1 - share(trial)) * online.seconds
        return max(computing, on_disk / _DISK_BYTES_PER_SECOND * room.threads)

    best, *larger = sorted(trials if forced and trials else [online, *trials], key=lambda t: t.size)
    for trial in larger:
        if seconds(trial) < seconds(best) * (1 - _WORTHWHILE):
            best = trial
    reasons = [f"{ONLINE}: {online.seconds * 1e6:,.0f} µs a sample"] + [
        f"{trial.strategy}: {seconds(trial) * 1e6:,.0f} µs a sample, "
        f"{shown(trial.size * room.samples)} in all, of which {share(trial):.0%} fits"
        for trial in trials
    ]
    return best.strategy, reasons
