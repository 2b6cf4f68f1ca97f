"""Cuts a chain into segments for a known input, and runs the rules over each."""

from dataclasses import replace

import numpy as np

from feedline.codecs import Conversion
from feedline.fields.schema import Schema
from feedline.ops.op import Op, Refuse, Sizes
from feedline.plan.chain import Chain
from feedline.plan.check import spec_after
from feedline.plan.depth import Depth
from feedline.plan.fuse_write import fuse_write
from feedline.plan.push_crops import push_crops
from feedline.plan.scale import ScaleUse
from feedline.plan.segment import Ops, Planned, PythonStep, Rule, Segment, Setting
from feedline.spec import DeepSpec, Spec
from feedline.steps.decode import Decode
from feedline.steps.python import Map
from feedline.steps.step import Step
from feedline.util.rng import Draws

RULES: tuple[Rule, ...] = (push_crops, fuse_write)


def trial_ops(step: Step, spec: Spec) -> list[Op]:
    """A step's ops for one made-up sample. Their kinds and order are those for every sample."""
    sizes = Sizes.of(*(size or 1 for size in spec.shape[:2] or (1, 1)))
    ops = step.ops(Draws.of_samples(0, 0, np.zeros(1, np.int64)), sizes, spec)
    return [op for op in ops if not isinstance(op, Refuse)]


def plan(
    chain: Chain,
    spec: Spec,
    giver: str,
    dtype: str | None,
    depth: Depth,
    rules: tuple[Rule, ...] = RULES,
    decodes: bool = False,
) -> Segment:
    """Plans up to the first Python step; what follows one is planned from what it really gives."""
    decodes = decodes or spec.is_encoded
    conversion = replace(conversion_of(chain), keeps_depth=depth.is_kept(spec))
    widens, start = depth.widens(spec), spec.as_levels()
    spec, stages, call = start, [], None
    ops: Ops = ()
    for place, link in enumerate(chain.links):
        after = spec_after(link, spec, giver)
        if isinstance(link.step, Map):
            rest = replace(chain, links=chain.links[place + 1 :])
            call = PythonStep(link, rest, depth.scale_uses.get((link.number, link.key), ScaleUse()))
            break
        ops += tuple(Planned(op, link.label) for op in trial_ops(link.step, spec))
        stages.append((link, spec))
        spec, giver = after, link.label

    if call:
        setting = Setting(decodes, "uint8" if spec.dtype == "uint8" else "float32", call.link.label)
    else:
        setting = Setting(decodes, None if chain.views else dtype or spec.dtype, None)
    notes = []
    for rule in rules:
        ops, note = rule(ops, setting)
        notes += [note] if note else []
    decodes = decodes and all(one.op.local for one in ops)
    forked = DeepSpec(spec.shape) if widens and spec.dtype == "uint8" else spec
    views = tuple(
        plan(view, forked, giver, dtype, depth, rules, decodes) for view in chain.views if not call
    )
    modes = tuple(int(one.mode) for one in ops)
    return Segment(
        chain,
        start,
        conversion,
        widens,
        tuple(stages),
        spec,
        modes,
        tuple(notes),
        views,
        call,
        chain.view,
    )


def schema_after(chain: Chain, schema: Schema) -> Schema:
    for step in chain.every_step():
        if isinstance(step, Map) and step.kinds:
            schema = schema.with_kinds(dict(step.kinds))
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


class Plans:
    """The plan of a chain, and of what follows each Python step, for each input that turns up."""

    def __init__(
        self,
        chain: Chain,
        spec: Spec,
        schema: Schema,
        dtype: str | None,
        depth: Depth,
        rules: tuple[Rule, ...] = RULES,
    ) -> None:
        self.chain, self.spec, self.dtype, self.depth = chain, spec, dtype, depth
        #: The fields that come in, and those of the batch as far as the steps state them.
        self.schema, self.batch_schema = schema, schema_after(chain, schema)
        self._rules = rules
        # With several images, steps go by the size of the smallest, which only the data tells.
        start = spec.of_any_size() if len(schema.images) > 1 else spec
        self.root = plan(chain, start, "the data", dtype, depth, rules)
        self._later: dict[tuple[Chain, Spec], Segment] = {}
        self.has_function = any(isinstance(step, Map) for step in chain.every_step())
        self._beside: dict[tuple[Chain, Spec], Segment] = {}

    def after(self, call: PythonStep, spec: Spec) -> Segment:
        key = call.rest, spec
        if key not in self._later:
            giver = call.link.label
            self._later[key] = plan(call.rest, spec, giver, self.dtype, self.depth, self._rules)
        return self._later[key]

    def beside(self, main: Segment, name: str, spec: Spec) -> Segment:
        """The same steps for a further image."""
        key = main.chain, spec
        if key not in self._beside:
            giver = f"the field {name!r}"
            self._beside[key] = plan(main.chain, spec, giver, self.dtype, self.depth, self._rules)
        return self._beside[key]

    def segments(self) -> list[Segment]:
        """The root, and what has been planned after Python steps so far."""
        return [self.root, *self._later.values()]

    def of_bytes(self, start: Chain) -> "Plans":
        """For batches that stop at an earlier step, as uint8."""
        return Plans(start, self.spec, self.schema, None, self.depth, self._rules)

    def of_rest(self, rest: Chain, spec: Spec) -> "Plans":
        """For samples that enter at a later step."""
        return Plans(rest, spec, self.schema, self.dtype, self.depth, self._rules)
