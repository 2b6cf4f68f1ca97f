"""Compute, and decode, only the part of an image that a later crop keeps."""

from dataclasses import replace

from feedline.plan.segment import Mode, Ops, Setting


def push_crops(ops: Ops, setting: Setting) -> tuple[Ops, str | None]:
    pushed = tuple(
        replace(one, mode=one.mode | Mode.WINDOWED) if one.op.local else one for one in ops
    )
    crop = next((place for place, one in enumerate(ops) if one.op.crops), None)
    if crop is None:
        return pushed, None
    label = ops[crop].label
    if blockers := [one.label for one in ops[:crop] if not one.op.local]:
        return pushed, f"The crop of {label} is not pushed past {blockers[-1]}, which reads it all."
    if setting.decodes:
        return (
            pushed,
            f"The crop of {label} is pushed into decoding: only its blocks are transformed.",
        )
    return pushed, f"Only the pixels that the crop of {label} keeps are read."
