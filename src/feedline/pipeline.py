"""The public pipeline."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from feedline import _native
from feedline.arguments import whole
from feedline.errors import NotFoundError, SampleError
from feedline.plan.chain import arrange
from feedline.plan.check import check, stand_in
from feedline.plan.explain import explain
from feedline.plan.planner import RULES, Plans
from feedline.plan.split import offline_count
from feedline.run.assemble import PerView
from feedline.run.buffers import BufferPool
from feedline.run.maker import Maker
from feedline.run.order import Cursor, Ticket
from feedline.sources.arrays import from_arrays
from feedline.sources.dataset import Dataset
from feedline.spec import Spec, ValueRange
from feedline.step_list import read_step_list
from feedline.steps.python import as_image
from feedline.steps.step import Step
from feedline.steps.views import flatten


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
        return (
            Pipeline(self._steps[:count], optimise=self._optimise),
            Pipeline(self._steps[count:], optimise=self._optimise),
        )

    def plans(self, spec: Spec, dtype: str | None = None) -> Plans:
        """For loaders: the checked plan for data of this spec."""
        return Plans(self._chain, spec, dtype, RULES if self._optimise else ())

    def explain(self, spec: Spec | None = None, dtype: str | None = None) -> str:
        """Each step with its result, what the planner made of them, and the SIMD level."""
        spec = spec or stand_in(self._chain)
        plan = explain(self.plans(spec, dtype).root, dtype)
        plan += [f"{link.label} -> runs on the whole batch" for link in self._chain.batch_links]
        return "\n".join([f"input: {spec}", *plan, f"SIMD level: {_native.level}"])

    def __call__(
        self, image: Any, seed: int = 0, *, value_range: ValueRange | None = None, **targets: Any
    ) -> Any:
        """Run one image: a file's bytes or path, an HWC array, a CHW tensor or a Pillow image.

        Returns an HWC array, or a list of them for Views: what a loader with this seed makes of
        its first sample in its first epoch. With a `mask`, `boxes` or other fields, returns a dict.
        """
        name = "the image"
        if isinstance(image, str | os.PathLike):
            name = os.fspath(image)
            if not os.path.isfile(name):
                raise NotFoundError(f"there is no file {name}")
            image = Path(name).read_bytes()
        columns: dict[str, Any] = {key: [value] for key, value in targets.items()}
        data = from_arrays([as_image(image)], value_range=value_range, **columns)
        maker = Maker(
            data, self.plans(data.spec), whole("seed", seed), 1, "keep", False, False, BufferPool(1)
        )
        job = maker.start([Ticket(0, np.zeros(1, np.int64), None, Cursor(1))])
        maker.fill(job, 0, 1)
        (made,) = maker.finish(job)
        if made.errors:
            raise SampleError(f"{name}: {made.errors[0]}")
        sample = {
            key: [view[0] for view in column] if isinstance(column, PerView) else column[0]
            for key, column in made.batch.items()
            if key != "index"
        }
        return sample if targets else sample["image"]
