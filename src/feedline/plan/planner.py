"""Cuts a chain into a tree of segments: runs of native steps, with Python steps between them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from feedline.codecs import Conversion
from feedline.fields.schema import Schema
from feedline.ops.op import Op
from feedline.plan import buckets
from feedline.plan.chain import Chain, Link
from feedline.plan.check import spec_after, trial_ops
from feedline.plan.depth import Depth
from feedline.plan.scale import ScaleUse
from feedline.spec import DeepSpec, Spec
from feedline.steps.boxes import RecordGeometry
from feedline.steps.decode import Decode
from feedline.steps.geometry.mosaic import Mosaic
from feedline.steps.python import Map


class PythonStep(NamedTuple):
    link: Link
    #: The steps after it, and what they would make of floats that it returns.
    rest: Chain
    scale_use: ScaleUse


@dataclass(frozen=True)
class Segment:
    chain: Chain
    #: What it starts from, and how images that are not that yet are converted.
    start: Spec
    conversion: Conversion
    #: Whether what it hands to Python as "uint8" is float32, as the data has more than 8 bits.
    widens: bool
    #: Each native step with the spec that it takes, and the spec after the last.
    stages: list[tuple[Link, Spec]]
    spec: Spec
    #: How many of its last ops run inside the pass that writes the result.
    fused: int
    #: It ends by forking, or in a Python step and what follows that, or in a Mosaic and what
    #: follows that, or else in the batch.
    views: list["Segment"]
    call: PythonStep | None
    after_mosaic: "Segment | None"

    def is_native(self, any_size: bool) -> bool:
        """Whether the core takes it all the way to the batch, whose shape is known."""
        if self.after_mosaic:
            return self.after_mosaic.is_native(any_size)
        if self.views:
            return all(view.is_native(any_size) for view in self.views)
        return not self.call and None not in self.spec.shape[2 if any_size else 0 :]


@dataclass(eq=False)
class Plans:
    """The plan of a chain, and of what follows each Python step, for each input that turns up."""

    chain: Chain
    spec: Spec
    #: The fields that come in.
    schema: Schema
    #: The loader's `dtype`.
    dtype: str | None
    depth: Depth
    #: If not, every op runs on its own over the whole image.
    optimise: bool = True

    def __post_init__(self) -> None:
        #: The fields of the batch, as far as the steps state them.
        self.batch_schema = schema_after(self.chain, self.schema)
        self.has_function = any(isinstance(step, Map) for step in self.chain.every_step())
        self._by_size: dict[tuple[int, int], Plans] = {}
        #: What has been planned so far, by chain, input and image.
        self.segments: dict[tuple[Chain, Spec, str], Segment] = {}
        # With several images, steps go by the size of the smallest, which only the data tells.
        start = self.spec.of_any_size() if len(self.schema.images) > 1 else self.spec
        self.root = self.segment(self.chain, start, "the data")

    def segment(self, chain: Chain, spec: Spec, giver: str, image: str = "image") -> Segment:
        """Up to the first Python step. What follows one is planned from what it really gives."""
        if (key := (chain, spec, image)) not in self.segments:
            self.segments[key] = self._plan(chain, spec, giver)
        return self.segments[key]

    def of_rest(self, rest: Chain, spec: Spec) -> "Plans":
        """For samples that enter at a later step."""
        return replace(self, chain=rest, spec=spec)

    def for_buckets(self, sizes: tuple[tuple[int, int], ...]) -> "Plans":
        """Plans that can follow these sizes. They give the largest, so that memory suits all."""
        chain = buckets.following_buckets(self.chain, self.spec, sizes)
        return replace(self, chain=buckets.at_size(chain, max(sizes, key=math.prod)))

    def at_size(self, size: tuple[int, int] | None) -> "Plans":
        """For the batches of a bucket."""
        if size is None:
            return self
        if size not in self._by_size:
            self._by_size[size] = replace(self, chain=buckets.at_size(self.chain, size))
        return self._by_size[size]

    def _plan(self, chain: Chain, spec: Spec, giver: str) -> Segment:
        conversion = replace(conversion_of(chain), keeps_depth=self.depth.is_kept(spec))
        widens, start = self.depth.widens(spec), spec.as_levels()
        spec, stages, call, rest = start, [], None, None
        for place, link in enumerate(chain.links):
            after = spec_after(link, spec, giver)
            if isinstance(link.step, Map):
                use = self.depth.scale_uses.get((link.number, link.key), ScaleUse())
                call = PythonStep(link, replace(chain, links=chain.links[place + 1 :]), use)
                break
            stages.append((link, spec))
            spec, giver = after, link.label
            if isinstance(link.step, Mosaic):
                rest = replace(chain, links=chain.links[place + 1 :])
                break

        handed_on = DeepSpec(spec.shape) if widens and spec.dtype == "uint8" else spec
        after_mosaic = self._plan(rest, handed_on, giver) if rest else None
        fused, views = 0, []
        if chain.views and not call and not rest:
            views = [self._plan(view, handed_on, giver) for view in chain.views]
        elif self.optimise:
            ops = [op for link, own in stages for op in trial_ops(link.step, own)]
            in_memory = "uint8" if spec.dtype == "uint8" else "float32"
            dtype = in_memory if call or rest else self.dtype or spec.dtype
            fused = fused_count(
                ops[:-1] if rest else ops, dtype
            )  # A tile's last op only places it.
        return Segment(
            chain, start, conversion, widens, stages, spec, fused, views, call, after_mosaic
        )


def fused_count(ops: Sequence[Op], dtype: str) -> int:
    """How many of the last ops can run inside the pass that writes them as `dtype`."""
    for count, op in enumerate(reversed(ops)):
        # Writing rounds to the dtype, which can stand in for the very last op only.
        if not (op.fusable if count else op.fusable_into(dtype)):
            return count
        if op.starts_pass:
            return count + 1
    return len(ops)


def schema_after(chain: Chain, schema: Schema) -> Schema:
    for step in chain.every_step():
        if isinstance(step, Map) and step.kinds:
            schema = schema.with_kinds(dict(step.kinds))
        elif isinstance(step, RecordGeometry):
            schema = schema.with_kinds(dict.fromkeys(step.adds, "value"))
    return schema


def conversion_of(chain: Chain) -> Conversion:
    """How images are read: as the first step says, or that of the first view, if it is a Decode."""
    if not chain.links:
        shared = conversion_of(chain.views[0]) if chain.views else Conversion()
        return replace(shared, to_grey=False)  # Another view may need the colours.
    first = chain.links[0].step
    if not isinstance(first, Decode):
        return Conversion()
    return replace(first.conversion, to_grey=first.channels == 1)
