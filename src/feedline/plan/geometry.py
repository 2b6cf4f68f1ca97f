"""Refuses a pipeline that would move pixels away from a field that has no kind."""

from feedline.fields.schema import Schema
from feedline.plan.chain import Chain, Link
from feedline.plan.check import stand_in
from feedline.plan.planner import trial_ops
from feedline.steps.batch.mix import mixes
from feedline.steps.batch.step import BatchStep
from feedline.steps.python import Map


def require_kinds(chain: Chain, schema: Schema, remedy: str = "") -> None:
    """`remedy` says where `kinds=` goes, if not to the dataset."""
    for path in chain.paths() if schema.doubtful else ():
        own = schema
        for link in path + chain.batch_links:
            if _moves_pixels(link):
                own.refuse_doubtful(link.label, remedy)
            if isinstance(link.step, Map):
                own = own.with_kinds(dict(link.step.kinds or ()))


def _moves_pixels(link: Link) -> bool:
    if isinstance(link.step, BatchStep):
        return mixes([link.step])
    if isinstance(link.step, Map):
        return link.step.input == "sample" and link.step.is_transform
    return any(op.for_mask() for op in trial_ops(link.step, stand_in(Chain((link,)))))
