"""Steps that decide, for each sample, which other steps run."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.errors import ArgumentError
from feedline.fields.schema import Schema
from feedline.ops.op import Op, Sizes
from feedline.spec import Spec, common_spec
from feedline.steps.batch.collate import Collate
from feedline.steps.batch.step import BatchStep, WholeBatch
from feedline.steps.decode import Decode
from feedline.steps.geometry.mosaic import Mosaic
from feedline.steps.python import Map
from feedline.steps.step import Params, Probability, Refusal, Step
from feedline.steps.views import flatten
from feedline.util.arguments import numbers
from feedline.util.rng import Draws

Branch = tuple[Step, ...]


@dataclass(frozen=True)
class RandomApply(Step):
    """Run all of `transforms` with probability `p`, and otherwise none of them."""

    transforms: Any
    p: Probability = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self.settle(transforms=_branch(self, self.transforms))
        if not self.transforms:
            raise ArgumentError("RandomApply needs at least one step")

    def output(self, spec: Spec) -> Spec:
        return _common(spec, [self.transforms, ()], [self.p, 1 - self.p])

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        return {"apply": rng.uniform() < self.p}

    def ops(self, rng: Draws, sizes: Sizes, spec: Spec) -> list[Op]:
        return _masked(self.transforms, self.draw(rng, sizes)["apply"], rng, sizes, spec)


@dataclass(frozen=True)
class RandomChoice(Step):
    """Run one of `transforms`, each a step or a list of steps. `p` holds their weights."""

    transforms: Any
    p: Any = None

    def __post_init__(self) -> None:
        items = self.transforms if isinstance(self.transforms, Iterable) else [self.transforms]
        self.settle(transforms=tuple(_branch(self, item) for item in items))
        if not self.transforms:
            raise ArgumentError("RandomChoice needs at least one step")
        if self.p is not None:
            self.settle(p=numbers("p", self.p, 0))
            if len(self.p) != len(self.transforms) or not any(self.p):
                raise ArgumentError(
                    f"p needs a weight for each of the {len(self.transforms)} choices, "
                    f"and one above zero, not {self.p}"
                )

    @property
    def weights(self) -> tuple[float, ...]:
        return self.p or (1.0,) * len(self.transforms)

    def output(self, spec: Spec) -> Spec:
        return _common(spec, self.transforms, self.weights)

    def draw(self, rng: Draws, sizes: Sizes) -> Params:
        ends = np.cumsum(self.weights)
        return {"choice": np.searchsorted(ends / ends[-1], rng.uniform(), "right")}

    def ops(self, rng: Draws, sizes: Sizes, spec: Spec) -> list[Op]:
        choice = self.draw(rng, sizes)["choice"]
        return [
            op
            for number, branch in enumerate(self.transforms)
            for op in _masked(branch, choice == number, rng.child("choice", number), sizes, spec)
        ]


@dataclass(frozen=True)
class _BatchChoice(BatchStep):
    """A RandomApply or RandomChoice of steps over a whole batch, which chooses once a batch."""

    chooser: RandomApply | RandomChoice
    branches: tuple[tuple[BatchStep, ...], ...]

    @property
    def random(self) -> bool:
        return True

    def parts(self) -> list[BatchStep]:
        return [part for branch in self.branches for step in branch for part in step.parts()]

    def check_data(self, schema: Schema) -> None:
        for part in self.parts():
            part.check_data(schema)

    def apply(self, batch: WholeBatch, rng: Draws) -> None:
        drawn = self.chooser.draw(rng, Sizes.of(1, 1))
        number = int(drawn["choice"][0] if "choice" in drawn else not drawn["apply"][0])
        for place, step in enumerate(self.branches[number]):
            step.apply(batch, rng.child("choice", number, place))
        if not self.branches[number]:
            self.skip(batch)

    def skip(self, batch: WholeBatch) -> None:
        for step in next(filter(None, self.branches)):
            step.skip(batch)

    def __str__(self) -> str:
        return str(self.chooser)


def for_batches(step: Step) -> Step:
    """The step itself, unless it chooses among steps over a whole batch."""
    if not isinstance(step, RandomApply | RandomChoice):
        return step
    given = (step.transforms, ()) if isinstance(step, RandomApply) else step.transforms
    branches: Any = tuple(tuple(map(for_batches, branch)) for branch in given)
    kinds = {isinstance(inner, BatchStep) for branch in branches for inner in branch}
    if len(kinds) > 1:
        raise ArgumentError(
            f"{step} holds steps that take one image and steps that take a whole batch. "
            "Give each kind a choice of its own."
        )
    return _BatchChoice(step, branches) if True in kinds else step


def _branch(owner: Step, items: Any) -> Branch:
    steps, name = flatten([items]), type(owner).__name__
    for step in steps:
        if isinstance(step, Map):
            raise ArgumentError(
                f"{name} cannot hold a Map. Make the choice in its function: "
                "Map(lambda image, rng: fn(image) if rng.random() < p else image, rng=True)"
            )
        if isinstance(step, Mosaic):
            raise ArgumentError(f"{name} cannot hold a Mosaic. Give it a probability: Mosaic(p=).")
        lowers = type(step).lower is not Step.lower or type(step).ops is not Step.ops
        if isinstance(step, Decode | Collate) or not (lowers or isinstance(step, BatchStep)):
            raise ArgumentError(f"{name} cannot hold {type(step).__name__}. Move it outside.")
    return steps


def _common(spec: Spec, branches: Iterable[Branch], weights: Iterable[float]) -> Spec:
    """The spec that holds whichever branch runs. Only sizes may differ."""
    ends = []
    for branch, weight in zip(branches, weights, strict=True):
        end = spec
        for step in branch:
            try:
                end = step.output(end)
            except Refusal as refusal:
                raise Refusal(f"{refusal.takes} for its {step}", refusal.remedy) from None
        ends += [end] if weight else []
    depths = {end.shape[2] for end in ends} - {None}
    if len(depths) > 1 or len({(end.dtype, end.range) for end in ends}) > 1:
        raise Refusal(
            "only steps that leave every sample with the same channels, dtype and range",
            "Move the step that changes them outside. For grey, use RandomGrayscale.",
        )
    return common_spec(ends)


def _masked(branch: Branch, chosen: Any, rng: Draws, sizes: Sizes, spec: Spec) -> list[Op]:
    """The ops of a branch, for the chosen samples only."""
    ops, random_before = [], 0
    for step in branch:
        for op in step.ops(rng.child("inside", random_before), sizes, spec):
            ops.append(replace(op, when=chosen if op.when is True else chosen & op.when))
            sizes = ops[-1].after(sizes)
        random_before += step.random
        spec = step.output(spec)
    return ops
