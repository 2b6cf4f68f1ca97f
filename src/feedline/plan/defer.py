"""Takes the last changes of scale out of a plan, for a device to apply to the uint8 batch."""

from dataclasses import astuple, replace
from typing import Any, NamedTuple

import numpy as np

from feedline.ops.op import Op
from feedline.ops.values import Linear, Round
from feedline.plan.chain import Link
from feedline.plan.check import trial_ops
from feedline.plan.planner import Plans, Segment
from feedline.steps.batch.collate import PadToLargest
from feedline.steps.batch.step import BatchStep
from feedline.steps.boxes import TargetStep
from feedline.util.rng import Ints


class Scaling(NamedTuple):
    """Linear and Round ops that are the same for every sample and view."""

    ops: tuple[Op, ...]
    dtype: str
    #: Whether PadToLargest has padded the images.
    padded: bool

    def clear_padding(self, images: Any, sizes: Ints, channels_first: bool) -> None:
        """Scaling has moved it away from zero. `images` is an array or a tensor."""
        channels = (slice(None),) * channels_first
        for row, (height, width) in enumerate(sizes.tolist()):
            images[row, *channels, height:] = 0
            images[row, *channels, :height, width:] = 0


class Route(NamedTuple):
    """Words for the batches' way, for where they are made, and for who takes them."""

    travel: str = "cross the bus"
    origin: str = "the host"
    taker: str = "the device"


_TO_A_DEVICE = Route()


def defer_scaling(plans: Plans, route: Route = _TO_A_DEVICE) -> tuple[Plans, Scaling | None, str]:
    """The plans for the host, what they leave to the device, and a sentence that says so."""
    finished, travel = f"Batches are finished on {route.origin}", f"Batches {route.travel}"
    last = plans.root.after_mosaic or plans.root
    ends = last.views or (last,)
    if any(end.call for end in ends):
        return plans, None, f"{finished}: a Python step decides their dtype."
    if len(plans.schema.images) > 1:
        return plans, None, f"{finished}: a sample has several images."
    for link in plans.chain.batch_links:
        # Whoever scales a padded batch sets its padding to zero again.
        is_zeros = isinstance(link.step, PadToLargest) and not any(link.step.fill.image)
        if isinstance(link.step, BatchStep) and link.step.reads_images and not is_zeros:
            return plans, None, f"{finished}: {link.label} takes them whole."
    if all(end.spec.dtype == "uint8" for end in ends):
        return plans, None, f"{travel} as uint8."
    tails = [_tail(end) for end in ends]
    if not all(links for links, _ in tails):
        reason = "the pipeline does not end by scaling uint8"
        return plans, None, f"{travel} as floats: {reason}."
    ways = {(*map(astuple, ops), end.spec.dtype) for (_, ops), end in zip(tails, ends, strict=True)}
    if len(ways) > 1:
        return plans, None, f"{travel} as floats: the views are scaled differently."

    chain = plans.chain
    kept = [
        replace(view, links=tuple(link for link in view.links if link not in links))
        for view, (links, _) in zip(chain.views or (chain,), tails, strict=True)
    ]
    host = replace(chain, views=tuple(kept)) if chain.views else kept[0]
    links, ops = tails[0]
    labels = ", ".join(link.label for link in links)
    return (
        replace(plans, chain=host, dtype=None),
        Scaling(ops, plans.dtype or ends[0].spec.dtype, bool(chain.collate)),
        f"{travel} as uint8, and {route.taker} runs {labels}.",
    )


def _tail(segment: Segment) -> tuple[tuple[Link, ...], tuple[Op, ...]]:
    """The last steps that only scale, back to one that takes uint8; none if there is no such."""
    links: tuple[Link, ...] = ()
    ops: tuple[Op, ...] = ()
    for link, spec in reversed(segment.stages):
        if isinstance(link.step, TargetStep):
            continue
        own = [] if link.step.random else trial_ops(link.step, spec)
        if not own or not all(_is_fixed_scale(op) for op in own):
            break
        links, ops = (link, *links), (*own, *ops)
        if spec.dtype == "uint8":
            return links, ops
    return (), ()


def _is_fixed_scale(op: Op) -> bool:
    per_sample = any(isinstance(value, np.ndarray) for value in vars(op).values())
    return type(op) in (Linear, Round) and op.when is True and not per_sample
