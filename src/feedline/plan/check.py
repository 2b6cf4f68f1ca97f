"""Checks the steps against each other, and against the fields of the data."""

import itertools
from dataclasses import replace

import numpy as np

from feedline.errors import SpecError
from feedline.fields.schema import Schema
from feedline.ops.objects import TargetOp, mirrored
from feedline.ops.op import Op, Refuse, Sizes
from feedline.plan.chain import Chain, Link
from feedline.spec import ENCODED, Spec
from feedline.steps.batch.mix import mixes
from feedline.steps.batch.step import BatchStep
from feedline.steps.boxes import RecordGeometry
from feedline.steps.declared import allows, shapes_agree
from feedline.steps.decode import Decode
from feedline.steps.python import Map
from feedline.steps.step import Refusal, Step
from feedline.util.rng import Draws

# A mirror that is too rare to turn up in so many draws makes its sample a bad one.
_MIRROR_TRIALS = 1000
#: What to try where the real spec comes only with the data, or from a function.
_STAND_INS = (
    Spec([None, None, None], "uint8"),
    Spec([None, None, None], "float32"),
    Spec([None, None, None], "float32", (0, 1)),
    ENCODED,
)


def spec_after(link: Link, spec: Spec, giver: str) -> Spec:
    """What a step makes of the `spec` that `giver` hands it."""
    step, declared = link.step, link.step.declared
    try:
        if declared and declared.input and not allows(declared.input["image"], spec):
            raise Refusal(str(declared.input["image"]))
        if spec.is_encoded and not isinstance(step, Decode | Map):
            raise Refusal("pixels", "Put Decode() before it.")
        after = step.output(spec)
    except Refusal as refusal:
        raise link.refused(refusal, f", but {giver} gives {spec}") from None
    stated = declared and declared.output.get("image")
    if stated and not isinstance(step, Map) and not allows(stated, after):
        raise SpecError(f"{link.label} declares {stated} as its output, but {step} gives {after}.")
    return after


def check(chain: Chain, spec: Spec | None, giver: str = "the data") -> list[Spec | None]:
    """The spec of each view at the end; None where it depends on the data or on a function."""
    if spec is None:
        check(chain, stand_in(chain, giver), giver)
        return [None] * (len(chain.views) or 1)
    spec = spec.as_levels()
    for place, link in enumerate(chain.links):
        spec, giver = spec_after(link, spec, giver), link.label
        if isinstance(link.step, Map):
            return check(replace(chain, links=chain.links[place + 1 :]), None, giver)
    if not chain.views:
        return [spec]
    if spec.is_encoded:
        _check_one_decode(chain)
    ends = [end for view in chain.views for end in check(view, spec, giver)]
    if chain.stack:
        _check_stack(ends)
    return ends


def stand_in(chain: Chain, giver: str = "the data") -> Spec:
    """An input that the chain takes, up to its first function. Failing that, an error."""
    first = [*chain.links, *(link for view in chain.views for link in view.links)][:1]
    declared = first[0].step.declared if first else None
    candidates = list(_STAND_INS)
    if declared and declared.input:
        stated = declared.input["image"]
        candidates = [stated, Spec(stated.shape, stated.dtype, (0, 1))]
    elif first and isinstance(first[0].step, Decode):
        candidates = [ENCODED]
    elif any(isinstance(step, Decode) for step in chain.every_step()):
        candidates.insert(0, candidates.pop())
    for place, link in enumerate(chain.links):
        if isinstance(link.step, Map):
            chain = Chain(chain.links[: place + 1])
            break
    errors = []
    for spec in candidates:
        try:
            check(chain, spec, giver)
            return spec
        except SpecError as error:
            errors.append(error)
    raise errors[0]


def trial_ops(step: Step, spec: Spec | None = None, count: int = 1) -> list[Op]:
    """A step's ops for made-up samples. Their kinds and order are those for every sample."""
    spec = spec or stand_in(Chain((Link(step, "", ()),)))
    sizes = Sizes.of(*(np.full(count, size or 1) for size in spec.shape[:2] or (1, 1)))
    ops = step.ops(Draws.of_samples(0, 0, np.arange(count)), sizes, spec)
    return [op for op in ops if not isinstance(op, Refuse | TargetOp)]


def _check_one_decode(chain: Chain) -> None:
    firsts = [view.links[0].step if view.links else None for view in chain.views]
    ways = {s.conversion if isinstance(s, Decode) else None for s in firsts}
    if len(ways) > 1 or None in ways:
        raise SpecError(
            "the views share one decode. Put Decode() before Views, or start every view with "
            "a Decode of the same arguments, apart from 1 or 3 channels."
        )


def _check_stack(ends: list[Spec | None]) -> None:
    views = {end: view for view, end in enumerate(ends, 1) if end}
    for (one, first), (other, second) in itertools.combinations(views.items(), 2):
        if one.dtype != other.dtype or not shapes_agree(one, other):
            raise SpecError(
                f'stack="channels" needs views of one size and dtype, but view {first} ends as '
                f"{one} and view {second} as {other}. Leave stack out to get a list of batches."
            )


def check_fields(chain: Chain, schema: Schema) -> bool:
    """Checks the steps over whole batches, and says whether the batch's fields are known."""
    if any(isinstance(step, Map) and step.input == "sample" for step in chain.every_step()):
        return False
    for link in chain.batch_links:
        assert isinstance(link.step, BatchStep)
        try:
            link.step.check_data(schema)
        except Refusal as refusal:
            raise link.refused(refusal) from None
        if any(step.adds != () for step in link.step.parts()):
            return False
    return True


def require_kinds(chain: Chain, schema: Schema, remedy: str = "") -> None:
    """Refuses to move pixels away from a field that has no kind, or that cannot follow them.

    `remedy` says where `kinds=` goes, if not to the dataset.
    """
    for path in chain.paths():
        own = schema
        for link in path + chain.batch_links:
            if own.doubtful and _moves_pixels(link.step):
                own.refuse_doubtful(link.label, remedy)
            for field in own.objects:
                if field.why_not_mirrored and _may_mirror(link.step):
                    raise SpecError(f"{link.label} mirrors images, {field.why_not_mirrored}.")
            for name in link.step.adds if isinstance(link.step, RecordGeometry) else ():
                if name in own:
                    raise SpecError(f"{link.label} adds {name!r}, which the data has. Rename it.")
            if isinstance(link.step, Map):
                own = own.with_kinds(dict(link.step.kinds or ()))


def _moves_pixels(step: Step) -> bool:
    if isinstance(step, BatchStep):
        return mixes([step])
    if isinstance(step, Map):
        return step.input == "sample" and step.is_transform
    return any(op.for_mask() for op in trial_ops(step))


def _may_mirror(step: Step) -> bool:
    if isinstance(step, BatchStep | Map):
        return False
    return bool(mirrored(trial_ops(step, count=_MIRROR_TRIALS), _MIRROR_TRIALS).any())


def output_dtype(spec: Spec, wanted: str | None) -> str:
    """The dtype of the batch, for a pipeline that ends in `spec`."""
    if spec.is_encoded:
        raise SpecError("the pipeline ends in image files, and a batch needs pixels. Add Decode().")
    if wanted is not None and spec.dtype == "uint8":
        raise SpecError(
            f"dtype={wanted!r} does not say how to scale a pipeline that ends in uint8. "
            "End it with Normalize, Rescale or ToDtype."
        )
    return wanted or spec.dtype
