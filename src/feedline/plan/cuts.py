"""Where a chain can be cut into steps that run once and steps that run every epoch."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from feedline.fields.schema import Schema
from feedline.plan.chain import Chain, Link
from feedline.plan.check import stand_in, trial_ops
from feedline.spec import Spec
from feedline.steps.batch.step import BatchStep
from feedline.steps.boxes import TargetStep
from feedline.steps.decode import Decode
from feedline.steps.python import Map
from feedline.steps.step import Step
from feedline.steps.views import Views


@dataclass(frozen=True)
class Cut:
    once: tuple[Link, ...]
    #: Its steps keep their keys, so they draw what they would have drawn without the cut.
    rest: Chain
    #: Whether keeping this result could be the best choice, as far as can be told without data.
    promising: bool = False

    @property
    def has_users_code(self) -> bool:
        kinds = (type(link.step) for link in self.once)
        return any(kind is Map or not kind.__module__.startswith("feedline.") for kind in kinds)

    @property
    def separates_draft(self) -> bool:
        """Whether it lies between a draft Decode and the resize that decides its scale.

        The image would be decoded at full size then, so the cut would change the batches.
        """
        for link in reversed(self.once):
            if isinstance(link.step, Map):
                return False
            if is_draft(link.step):
                return all(map(reaches_resize, self.rest.paths()))
            if any(op.resizes and op.when is True for op in trial_ops(link.step)):
                return False
        return False


def is_draft(step: Step) -> bool:
    return isinstance(step, Decode) and step.draft


def reaches_resize(links: Sequence[Link]) -> bool:
    """Whether a resize comes before any Python step."""
    native = itertools.takewhile(lambda link: not isinstance(link.step, Map), links)
    return any(op.resizes for link in native for op in trial_ops(link.step))


def repeatable(step: Step, chain: Chain) -> bool:
    """Whether a step of `chain` gives one image the same result every time, which can be kept."""
    if step.random or isinstance(step, Views | BatchStep | TargetStep):
        return False
    if looking_back(chain):
        return not isinstance(step, Map) and not any(op.for_mask() for op in trial_ops(step))
    return not isinstance(step, Map) or step.pure


def looking_back(chain: Chain) -> Step | None:
    """A step that must see how every other one moves the pixels."""
    steps = chain.every_step()
    return next((one for one in steps if isinstance(one, TargetStep) and one.looks_back), None)


def cuts(chain: Chain) -> list[Cut]:
    """The cut before every step, and the one after each step while they are repeatable."""
    found = [Cut((), chain)]
    while shorter := _without_first(found[-1].rest):
        found.append(Cut((*found[-1].once, shorter[0]), shorter[1]))
    return found


def _without_first(chain: Chain) -> tuple[Link, Chain] | None:
    if chain.links:
        first, rest = chain.links[0], replace(chain, links=chain.links[1:])
    elif chain.views and all(view.links for view in chain.views):
        # A step that every view starts with can be done once for all of them.
        first = chain.views[0].links[0]
        if any(view.links[0].step != first.step for view in chain.views):
            return None
        rest = replace(chain, views=tuple(replace(v, links=v.links[1:]) for v in chain.views))
    else:
        return None
    return (first, rest) if repeatable(first.step, chain) and not first.as_written else None


def cacheable(chain: Chain, spec: Spec, schema: Schema) -> list[Cut]:
    """The cuts at which the image alone can stand in for the sample.

    One that only turns uint8 into floats and crops them is not promising. The planner moves a later
    crop ahead of such steps, so they cost less than reading four times the bytes would.
    """
    found = [Cut((), chain)]
    if len(schema.images) > 1:  # Every step changes them all, and only one would be kept.
        return found
    known: Spec | None = (spec := spec.as_levels())
    cheap = spec.dtype == "uint8"
    for cut in cuts(chain)[1:]:
        link = cut.once[-1]
        if isinstance(link.step, Map):
            if link.step.input == "sample":  # It may change fields, and only images are kept.
                break
            known = None
            found.append(replace(cut, promising=True))
            continue
        given = known or stand_in(Chain((link,)))
        ops = trial_ops(link.step, given)
        if schema.targets and any(op.for_mask() for op in ops):
            break
        result = link.step.output(given)
        known = known and result
        cheap = result.dtype == "uint8" or (
            cheap and all(op.crops or (op.local and not op.for_mask()) for op in ops)
        )
        found.append(replace(cut, promising=bool(ops) and (result.dtype == "uint8" or not cheap)))
    return [cut for cut in found if not cut.separates_draft]
