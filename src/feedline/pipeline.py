"""The public pipeline."""

import os
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from feedline import _native
from feedline.data.arrays import from_arrays
from feedline.data.dataset import Dataset
from feedline.engine.builder import make_one
from feedline.engine.depth import decide_depth, require_known_scale
from feedline.errors import ArgumentError, NotFoundError
from feedline.fields.schema import Kinds, Schema
from feedline.plan.chain import arrange
from feedline.plan.check import check, require_kinds, stand_in
from feedline.plan.depth import Depth, ending
from feedline.plan.explain import explain
from feedline.plan.planner import Plans
from feedline.plan.split import offline_count
from feedline.spec import Spec, ValueRange
from feedline.step_list import read_step_list
from feedline.steps.step import Step
from feedline.steps.views import flatten
from feedline.util.arguments import whole


class Pipeline:
    """An immutable list of steps, checked against each other when it is built.

    Takes steps, other pipelines and lists of either. `optimise=False` runs every op on its own
    over the whole image: the same bits, more slowly.
    """

    def __init__(self, *steps: Any, optimise: bool = True) -> None:
        self._steps, self._optimise = flatten(steps), optimise
        self._chain = arrange(self._steps)
        check(self._chain, None)
        self._source: Dataset | None = None
        #: The pipeline that `split` took this one from, as its first part.
        self._whole: Pipeline | None = None

    @classmethod
    def from_steps(cls, steps: Iterable[Mapping[str, Any]]) -> Self:
        """From PRESTO's list of dicts with name, type, op, input_schema and output_schema.

        An op is a step or a Python function. The list may begin with a source, which becomes
        `source`, and a read step. Schemas are checked against each other now, and against every
        sample as it flows.
        """
        source, made = read_step_list(steps)
        pipeline = cls(made)
        pipeline._source = source
        return pipeline

    @property
    def source(self) -> Dataset | None:
        """The dataset that the list given to `from_steps` began with."""
        return self._source

    @property
    def steps(self) -> tuple[Step, ...]:
        return self._steps

    def __iter__(self) -> Iterator[Step]:
        return iter(self._steps)

    def __len__(self) -> int:
        return len(self._steps)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pipeline) and self._steps == other._steps

    def __hash__(self) -> int:
        return hash(self._steps)

    def __repr__(self) -> str:
        return f"Pipeline({', '.join(map(str, self._steps))})"

    def split(self, after: int | str | Step | None = None) -> tuple["Pipeline", "Pipeline"]:
        """The steps up to `after`, which `prepare` runs once, and those left for every epoch.

        `after` is a step, its name, or its number from 1. By default it is the last step before any
        that is random, or a Map not declared pure; it cannot lie beyond that.
        """
        count = offline_count(self._steps, after)
        first = Pipeline(self._steps[:count], optimise=self._optimise)
        first._whole = self._whole or self
        return first, Pipeline(self._steps[count:], optimise=self._optimise)

    def depth_to_store(self, data: Dataset) -> Depth:
        """For stores: what the whole pipeline decides, also by the steps after a split."""
        return decide_depth((self._whole or self)._chain, data)

    def plans(self, data: Dataset, dtype: str | None = None) -> Plans:
        """For loaders: the checked plan for this data."""
        check(self._chain, data.spec)
        require_known_scale(self._chain, data)
        require_kinds(self._chain, data.schema)
        depth = decide_depth(self._chain, data)
        return Plans(self._chain, data.spec, data.schema, dtype, depth, self._optimise)

    def explain(self, spec: Spec | None = None, dtype: str | None = None) -> str:
        """Each step with its result, what the planner made of them, and the SIMD level."""
        spec = spec or stand_in(self._chain)
        depth = Depth(bool(ending(self._chain, spec).in_floats))
        plans = Plans(self._chain, spec, Schema(), dtype, depth, self._optimise)
        plan = explain(plans, plans.root)
        plan += [f"{link.label} -> runs on the whole batch" for link in self._chain.batch_links]
        if depth.ends_in_floats and (spec.is_encoded or spec.is_deep):
            plan.append("* Images of more than 8 bits keep them, as float32 where this says uint8.")
        return "\n".join([f"input: {spec}", *plan, f"SIMD level: {_native.level}"])

    def as_transform(self) -> Callable[..., Any]:
        """For a torch `Dataset`: a function from an image to a CHW tensor. It can be pickled.

        With fields as keywords, such as `mask=`, it returns a dict. torch's generator seeds it.
        """
        from feedline.handover.transform import Transform

        return Transform(self)

    def __call__(
        self,
        image: Any,
        seed: int | None = None,
        *,
        value_range: ValueRange | None = None,
        layout: str | None = None,
        kinds: Kinds | None = None,
        **targets: Any,
    ) -> Any:
        """Run one image: a file's bytes or path, an HWC array, a CHW tensor or a Pillow image.

        Returns an HWC array, or a list of them for Views. With a `mask`, `boxes` or other fields,
        whose `kinds` are as in `from_arrays`, returns a dict. Each call draws anew, from Python's
        `random`, which torch seeds in its workers. With a `seed`, it gives what a loader with that
        seed makes of its first sample.
        """
        if mosaic := self._chain.mosaic:
            raise ArgumentError(
                f"{mosaic.label} takes its other images from a dataset, so this pipeline cannot "
                "run on one image. Give it to a Loader."
            )
        name = "the image"
        if isinstance(image, str | os.PathLike):
            name = os.fspath(image)
            if not os.path.isfile(name):
                raise NotFoundError(f"there is no file {name}")
            image = Path(name).read_bytes()
        columns: dict[str, Any] = {key: [value] for key, value in targets.items()}
        data = from_arrays([image], value_range=value_range, layout=layout, kinds=kinds, **columns)
        seed = random.getrandbits(64) if seed is None else whole("seed", seed)
        sample = make_one(data, self.plans(data), seed, 0, name)
        return sample if targets or len(sample) > 1 else sample["image"]
