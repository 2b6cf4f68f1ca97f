"""Time by step. A loader fuses steps, so each is timed as what it adds to an unfused run."""

import time

from feedline.data.dataset import Dataset
from feedline.errors import SpecError
from feedline.loader import Loader
from feedline.pipeline import Pipeline
from feedline.plan.split import step_name
from feedline.steps.batch.step import BatchStep
from feedline.steps.choice import for_batches
from feedline.steps.geometry.crop import CenterCrop
from feedline.tools.profiling.results import StepTime

_PASSES = 4
_SECONDS_IN_ALL = 6.0


def step_times(data: Dataset, pipeline: Pipeline) -> list[StepTime]:
    steps, names = pipeline.steps, []
    found: list[StepTime] = []
    before = 0.0
    for count, step in enumerate(steps, 1):
        names.append(step_name(step))
        # One pixel of the result is kept, as writing it all would be charged to the step.
        batched = isinstance(for_batches(step), BatchStep)
        try:
            start = Pipeline(steps[:count], [] if batched else CenterCrop(1), optimise=False)
            reading, work = _seconds(data, start, _SECONDS_IN_ALL / len(steps))
        except SpecError:  # It gives bytes, so it is timed together with the next.
            continue
        found = found or [StepTime("reading", round(reading * 1e6, 1))]
        found.append(StepTime(" + ".join(names), round(max(work - before, 0) * 1e6, 1)))
        names, before = [], max(work, before)
    return found


def _seconds(data: Dataset, pipeline: Pipeline, limit: float) -> tuple[float, float]:
    """The least time that reading a sample took, and the least CPU time of all the rest."""
    reading: list[float] = []
    work: list[float] = []
    with Loader(data, pipeline, batch_size=len(data), threads=1, shard=False) as loader:
        while len(work) < 2 or (len(work) < _PASSES and sum(work) < limit):
            started = time.process_time()
            for _ in loader:
                pass
            reading.append(loader.stats()["stage_seconds"]["fetch"] - sum(reading))
            work.append(time.process_time() - started)
    return min(reading) / len(data), max(min(work) - min(reading), 0) / len(data)
