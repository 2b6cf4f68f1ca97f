"""A plan in words."""

import itertools

from feedline.plan.check import stand_in
from feedline.plan.depth import Depth
from feedline.plan.planner import plan
from feedline.plan.segment import Segment


def explain(segment: Segment, dtype: str | None, depth: Depth) -> list[str]:
    specs = [spec for _, spec in segment.stages[1:]] + [segment.spec]
    lines = [
        f"{link.label} -> {spec}" for (link, _), spec in zip(segment.stages, specs, strict=False)
    ]
    lines += [f"* {note}" for note in segment.notes]
    if segment.call:
        link, rest, _ = segment.call
        spec = stand_in(rest)
        lines.append(f"{link.label} -> what the function returns, taken as {spec} below")
        lines += explain(plan(rest, spec, link.label, dtype, depth), dtype, depth)
    if segment.views:
        lines.append("* The views share one read, and one decode of the region that they need.")
    first = 1
    for text, alike in itertools.groupby(explain(view, dtype, depth) for view in segment.views):
        last = first + len(list(alike)) - 1
        lines.append(f"view {first}:" if first == last else f"views {first} to {last}:")
        lines += [f"  {line}" for line in text]
        first = last + 1
    return lines
