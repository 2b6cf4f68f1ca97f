"""Draws the plot of docs/reference/performance.md from the results that compare.py has saved."""

import argparse
import json
from pathlib import Path
from statistics import median

import matplotlib as mpl
from matplotlib.figure import Figure
from results import RESULTS, ranked, rows

AHEAD, BEHIND = "#2a6f97", "#c8553d"


def draw(results: dict) -> Figure:
    """Bars start at 1x on a logarithmic axis, so that a win and a loss of one size look alike."""
    found = list(rows(results))
    figure = Figure(figsize=(11, 0.9 + 0.27 * len(found)), layout="constrained")
    axes = figure.subplots()
    for place, row in enumerate(found):
        peer = ranked(row.peers)[0]
        ratios = row.ratios(peer)
        ratio = median(ratios)
        axes.barh(place, ratio - 1, 0.7, 1, color=AHEAD if ratio >= 1 else BEHIND)
        axes.hlines(place, min(ratios), max(ratios), "black", linewidth=1)
        axes.text(max(1, *ratios) * 1.05, place, f"{ratio:.2f}x {peer}", va="center", size=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    ticks = [0.5, 1, 2, 5, 10, 20, 50]
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.minorticks_off()
    axes.set_xlim(min(0.45, axes.dataLim.xmin * 0.9), axes.dataLim.xmax * 16)
    axes.set_yticks(range(len(found)), [row.title.replace("`", "") for row in found])
    axes.set_ylim(len(found) - 0.4, -0.6)
    axes.set_xlabel("feedline's speed over the fastest peer's. Lines span the three rounds.")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument(
        "--to", type=Path, default=RESULTS.parents[1] / "docs/reference/performance.svg"
    )
    args = parser.parse_args()
    # Text stays text, and the same results give the same bytes.
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "feedline"}):
        draw(json.loads(args.results.read_text())).savefig(args.to, metadata={"Date": None})


if __name__ == "__main__":
    main()
