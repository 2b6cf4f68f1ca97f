"""Turns the JSON that compare.py saves into ratios and a table."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

RESULTS = Path(__file__).resolve().parents[1] / "build/compare.json"

Facts = dict[str, Any]


def speed(facts: Facts) -> float:
    return median(facts["images_per_s"])


def ranked(loaders: dict[str, Facts]) -> list[str]:
    return sorted(loaders, key=lambda name: -speed(loaders[name]))


class Row(NamedTuple):
    title: str
    ours: Facts
    peers: dict[str, Facts]

    def ratios(self, peer: str) -> list[float]:
        """One for each round."""
        pairs = zip(self.ours["images_per_s"], self.peers[peer]["images_per_s"], strict=True)
        return [ours / theirs for ours, theirs in pairs]

    def cells(self) -> list[str]:
        names = ranked(self.peers)
        ratios = self.ratios(names[0])
        torchvision = [name for name in names if name.startswith("torchvision")]
        return [
            self.title,
            f"{speed(self.ours):,.0f}",
            f"{names[0]} {speed(self.peers[names[0]]):,.0f}",
            f"**{median(ratios):.2f}x** ({min(ratios):.2f} to {max(ratios):.2f})",
            f"{median(self.ratios(torchvision[0])):.2f}x" if torchvision else "",
            f"{self.ours['cpu_us']:,.{int(self.ours['cpu_us'] < 100)}f}",
            f"{self.ours['mb']:.0f}",
            f"{self.ours['first_batch_s']:.2f}",
        ]


def rows(results: dict[str, Facts]) -> Iterator[Row]:
    for case in results.values():
        if case["peers"]:
            yield from (Row(title, ours, case["peers"]) for title, ours in case["ours"].items())


def table(results: dict[str, Facts]) -> str:
    lines = [
        "| Workload | feedline | Fastest peer | Ratio | Ratio to torchvision | CPU µs an image "
        "| MB | First batch, s |",
        "|---|--:|--:|--:|--:|--:|--:|--:|",
        *(f"| {' | '.join(row.cells())} |" for row in rows(results)),
        "",
        "| Workload | The other peers |",
        "|---|---|",
    ]
    for case in results.values():
        others = [f"{name} {speed(case['peers'][name]):,.0f}" for name in ranked(case["peers"])[1:]]
        others += [f"{name} did not run" for name in case["failed"]]
        if others:
            lines.append(f"| {case['title']} | {', '.join(others)} |")
    return "\n".join(lines)
