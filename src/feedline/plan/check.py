"""The type check."""

from dataclasses import replace

from feedline.errors import SpecError
from feedline.plan.chain import Chain, Link
from feedline.spec import ENCODED, Spec
from feedline.steps.batch import BatchStep
from feedline.steps.decode import Decode
from feedline.steps.map_batch import MapBatch
from feedline.steps.python import Map
from feedline.steps.step import Refusal

_ANY_BYTES, _ANY_FLOATS = (Spec([None, None, None], dtype) for dtype in ("uint8", "float32"))


def spec_after(link: Link, spec: Spec, giver: str) -> Spec:
    """What a step makes of the `spec` that `giver` hands it."""
    step = link.step
    try:
        takes_files = isinstance(step, Decode) or (
            isinstance(step, Map) and step.input in ("numpy", "sample")
        )
        if spec.is_encoded and not takes_files:
            raise Refusal("pixels", "Put Decode() before it.")
        return step.output(spec)
    except Refusal as refusal:
        mismatch = f"{link.label} takes {refusal.takes}, but {giver} gives {spec}."
        raise SpecError(f"{mismatch} {refusal.remedy}".strip()) from None


def check(chain: Chain, spec: Spec | None, giver: str = "the data") -> list[Spec | None]:
    """The spec of each view at the end; None where it depends on the data or on a function."""
    if spec is None:
        stand_in(chain, giver)
        return [None] * (len(chain.views) or 1)
    for place, link in enumerate(chain.links):
        spec, giver = spec_after(link, spec, giver), link.label
        if isinstance(link.step, Map):
            return check(replace(chain, links=chain.links[place + 1 :]), None, giver)
    return [end for view in chain.views for end in check(view, spec, giver)] or [spec]


def stand_in(chain: Chain, giver: str = "the data") -> Spec:
    """A spec for input that comes only with the data: the likeliest that the chain takes."""
    first = chain.links or (chain.views[0].links if chain.views else ())
    if first and isinstance(first[0].step, Decode):
        check(chain, ENCODED, giver)
        return ENCODED
    try:
        check(chain, _ANY_BYTES, giver)
    except SpecError as refusal:
        try:
            check(chain, _ANY_FLOATS, giver)
        except SpecError:
            raise refusal from None
        return _ANY_FLOATS
    return _ANY_BYTES


def check_fields(chain: Chain, fields: tuple[str, ...]) -> bool:
    """Checks the steps over whole batches, and says whether the batch's fields are known."""
    if any(isinstance(step, Map) and step.input == "sample" for step in chain.every_step()):
        return False
    for link in chain.batch_links:
        assert isinstance(link.step, BatchStep)
        try:
            link.step.check_data(fields)
        except Refusal as refusal:
            raise SpecError(f"{link.label} takes {refusal.takes}. {refusal.remedy}") from None
        if any(isinstance(step, MapBatch) for step in link.step.parts()):
            return False
    return True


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
