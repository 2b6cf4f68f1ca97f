"""A plan in words."""

import itertools
from collections.abc import Iterator

from feedline.ops.op import Op
from feedline.plan.check import stand_in, trial_ops
from feedline.plan.cuts import is_draft
from feedline.plan.planner import Plans, Segment


def explain(plans: Plans, segment: Segment, decodes: bool = False) -> list[str]:
    """`decodes` says that the decoder feeds it, with no op between that needs the whole image."""
    decodes = decodes or segment.start.is_encoded
    lines = [f"{link.label} -> {link.step.output(spec)}" for link, spec in segment.stages]
    ops = [(link.label, op) for link, spec in segment.stages for op in trial_ops(link.step, spec)]
    lines += [
        f"* {link.label} is approximate: a JPEG is decoded at 1/2, 1/4 or 1/8 of its size if "
        "the next resize shrinks it that much, and no step before that pads, warps or recolours."
        for link, spec in segment.stages
        if is_draft(link.step) and spec.is_encoded
    ]
    if segment.after_mosaic:
        lines.append("* The steps so far run on each of the mosaic's images.")
        decodes = decodes and all(op.local for _, op in ops)
        return lines + explain(plans, segment.after_mosaic, decodes)
    if plans.optimise:
        lines += [f"* {note}" for note in (*_on_crops(ops, decodes), *_on_fusion(ops, segment))]
    if segment.call:
        link, rest, _ = segment.call
        spec = stand_in(rest)
        lines.append(f"{link.label} -> what the function returns, taken as {spec} below")
        lines += explain(plans, plans.segment(rest, spec, link.label))
    if segment.views:
        lines.append("* The views share one read, and one decode of the region that they need.")
    first, decodes = 1, decodes and all(op.local for _, op in ops)
    for text, alike in itertools.groupby(explain(plans, view, decodes) for view in segment.views):
        last = first + len(list(alike)) - 1
        lines.append(f"view {first}:" if first == last else f"views {first} to {last}:")
        lines += [f"  {line}" for line in text]
        first = last + 1
    return lines


def _on_crops(ops: list[tuple[str, Op]], decodes: bool) -> Iterator[str]:
    crop = next((place for place, (_, op) in enumerate(ops) if op.crops), None)
    if crop is None:
        return
    label = ops[crop][0]
    if blockers := [own for own, op in ops[:crop] if not op.local]:
        yield f"The crop of {label} is not pushed past {blockers[-1]}, which reads it all."
    elif decodes:
        yield f"The crop of {label} is pushed into decoding: only its blocks are transformed."
    else:
        yield f"Only the pixels that the crop of {label} keeps are read."


def _on_fusion(ops: list[tuple[str, Op]], segment: Segment) -> Iterator[str]:
    if segment.call:
        yield (
            f"{segment.call.link.label} runs in Python, one image at a time. It blocks fusion with "
            "the steps after it, and no later crop is pushed past it."
        )
    elif segment.fused:
        labels = ", ".join(dict.fromkeys(label for label, _ in ops[-segment.fused :]))
        yield f"Fused with dtype and layout into one pass that writes the batch: {labels}."
    elif ops and not segment.views:
        yield f"Nothing is fused with the write: {ops[-1][0]} needs a pass of its own."
