"""What making batches has cost."""


class Costs(dict[str, float]):
    """Sums by name: the seconds of each stage, and counts of samples."""

    def __missing__(self, name: str) -> float:
        return 0

    def add(self, **amounts: float) -> None:
        for name, amount in amounts.items():
            self[name] += amount

    def count(self, batch: "Costs", samples: int, waited: float, first: bool) -> None:
        """Adds a delivered batch."""
        for name, amount in batch.items():
            self[name] += amount
        self["samples"] += samples
        self["batches"] += 1
        self["wait"] += waited
        if first:
            self["start"] += waited
