"""Whether images of more than 8 bits keep them. The whole pipeline decides, before it is cut.

The type check treats such images as uint8. If the depth is kept, they are really float32 on
0..255. Native ops take both dtypes in one batch, but a Python function gets one dtype for all.
"""

from collections.abc import Mapping
from typing import NamedTuple

from feedline.errors import SpecError
from feedline.plan.chain import Chain, Link
from feedline.plan.check import spec_after
from feedline.plan.scale import Place, ScaleUse
from feedline.spec import Spec
from feedline.steps.batch.map_batch import MapBatch
from feedline.steps.python import Map

_BYTES = Spec([None, None, None], "uint8")


class Depth(NamedTuple):
    ends_in_floats: bool = False
    #: Whether the data has more than 8 bits. Only looked into where a function gets its pixels.
    of_data: bool | None = None
    #: For each function, the scale that later steps expect of its floats. It comes from the whole
    #: pipeline, so it also holds where a cache or a store ends between the two.
    scale_uses: Mapping[Place, ScaleUse] = {}

    def is_kept(self, spec: Spec) -> bool:
        """For images that enter as `spec`."""
        return self.ends_in_floats and (spec.is_deep or self.of_data is not False)

    def widens(self, spec: Spec) -> bool:
        """Whether functions get all such images as float32, even those of 8 bits."""
        return self.ends_in_floats and (spec.is_deep or (spec.is_encoded and bool(self.of_data)))


class Ending(NamedTuple):
    """What a chain does with uint8 pixels, as far as can be told without calling its functions."""

    #: None where a function decides.
    in_floats: bool | None
    #: The functions that get pixels before any step has made floats of them.
    functions: tuple[Link, ...]


def ending(chain: Chain, spec: Spec) -> Ending:
    ends = [_ending(links + chain.batch_links, spec) for links in chain.paths()]
    answers = {end.in_floats for end in ends}
    in_floats = False if False in answers else None if None in answers else True
    return Ending(in_floats, tuple(link for end in ends for link in end.functions))


def _ending(links: tuple[Link, ...], spec: Spec) -> Ending:
    if any(link.step.needs_uint8 for link in links):
        return Ending(False, ())
    functions: list[Link] = []
    for place, link in enumerate(links):
        if not isinstance(link.step, Map | MapBatch):
            if _gives_floats(link):
                return Ending(True, tuple(functions))
        elif place or not spec.is_encoded:
            functions.append(link)
        if isinstance(link.step, Map) and link.step.promises_floats:
            return Ending(True, tuple(functions))
    return Ending(None if functions else False, tuple(functions))


def _gives_floats(link: Link) -> bool:
    try:
        return spec_after(link, _BYTES, "").dtype != "uint8"
    except SpecError:  # It takes only floats, which a function before it must have made.
        return link.step.declared is None or link.step.declared.gives_floats
