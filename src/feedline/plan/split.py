"""The names of the places to split a pipeline, and which of them a user means by `after`."""

import itertools
from collections.abc import Sequence

from feedline.errors import ArgumentError
from feedline.plan.chain import Chain, arrange
from feedline.plan.cuts import cuts, looking_back, repeatable
from feedline.steps.boxes import TargetStep
from feedline.steps.python import Map
from feedline.steps.step import Step
from feedline.util.arguments import whole


def step_name(step: Step) -> str:
    if step.declared:
        return step.declared.name
    if isinstance(step, Map):
        return f"Map {getattr(step.fn, '__name__', type(step.fn).__name__)}"
    return type(step).__name__


def split_name(number: int, step: Step) -> str:
    """A profile's name for keeping the result of this step, such as "2-resize"."""
    return "-".join(f"{number} {step_name(step)}".lower().split())


def offline_count(steps: Sequence[Step], after: int | str | Step | None) -> int:
    """How many steps run once, if `after` is the last of them."""
    chain = arrange(tuple(steps))
    most = len(list(itertools.takewhile(lambda step: repeatable(step, chain), steps)))
    allowed = [len(cut.once) for cut in cuts(chain)[: most + 1] if not cut.separates_draft]
    if after is None:
        return allowed[-1]
    if after and not steps:
        raise ArgumentError(f"after={after!r} names a step, but there is no pipeline. Give one.")
    named = isinstance(after, str | Step)
    count = _number_of(steps, after) if named else whole("after", after, 0, len(steps))
    if count > most:
        raise ArgumentError(
            f"after={count} would store the result of step {most + 1} {steps[most]}, "
            f"{_objection(steps[most], chain)} The last that can be stored is after={allowed[-1]}."
        )
    if count not in allowed:
        raise ArgumentError(
            f"after={count} would store Decode(draft=True) without the resize that decides its "
            f"scale. Pass after={allowed[-1]}, or leave draft out."
        )
    return count


def _number_of(steps: Sequence[Step], wanted: object) -> int:
    numbered = list(enumerate(steps, 1))
    if isinstance(wanted, str):
        found = [n for n, step in numbered if _plain(wanted) in map(_plain, _names(n, step))]
    else:
        found = [n for n, step in numbered if step is wanted]
        found = found or [n for n, step in numbered if step == wanted]
    # One entry of a list given to from_steps may stand for several steps.
    if len({declared.label if (declared := steps[n - 1].declared) else n for n in found}) == 1:
        return found[-1]
    listed = ", ".join(f"{n} {step}" for n, step in numbered) or "none"
    trouble = "fits several steps; give a number" if found else "is not a step of the pipeline"
    raise ArgumentError(f"after={str(wanted)!r} {trouble}. The steps are: {listed}.")


def _names(number: int, step: Step) -> list[str]:
    own = [getattr(step.fn, "__name__", "")] if isinstance(step, Map) else []
    declared = step.declared.name if step.declared else ""
    names = (type(step).__name__, str(step), declared, split_name(number, step), *own)
    return [name for name in names if name]


def _plain(name: str) -> str:
    return name.lower().replace("_", "").replace(" ", "")


def _objection(step: Step, chain: Chain) -> str:
    if step.random:
        return "which is random: every epoch would see the same draw."
    if isinstance(step, TargetStep):
        return "which changes no pixel, and must run in the loader."
    if later := looking_back(chain):
        return f"but {later} must see how that moves the pixels."
    if isinstance(step, Map):
        return "which is not declared pure. If it always gives the same result, pass pure=True."
    return "which does not give one image for each sample."
