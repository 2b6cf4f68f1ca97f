"""Runs the first steps of a pipeline on their own, for caches and stores."""

import functools
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline.data.dataset import Dataset
from feedline.data.fetched import BOX_FRAME
from feedline.data.origins import Origins, unmoved
from feedline.engine.bad_samples import sample_name
from feedline.engine.batches.arrays import BatchArrays
from feedline.engine.slices.slice import SHORT_SLICE, Slice
from feedline.engine.slices.targets import Targets
from feedline.fields.schema import MAIN
from feedline.io.arena import Arena
from feedline.plan.chain import Chain, Link
from feedline.plan.depth import Depth
from feedline.plan.planner import Plans
from feedline.spec import DeepSpec, Spec
from feedline.steps.foreign import Sample
from feedline.steps.python import Map
from feedline.util.rng import Draws, Ints


class _Keep(Map):
    raw = True  # Later steps must get what they would have got without a cut.


class Prepared(NamedTuple):
    #: By index, each good sample's fields. Its image is bytes, or uint8 or float32 HWC pixels.
    samples: dict[int, Sample]
    #: By index, the cause for each bad sample.
    errors: dict[int, str]
    #: The spec that the next step would have been given; None where that is unknown or varies.
    spec: Spec | None
    #: By index, how each sample's image came from the original, as an ORIGIN.
    origins: dict[int, Any]
    #: The indices of the samples whose image alone cannot stand in for them at later steps.
    not_by_image: Collection[int] = ()


def run_prefix(
    data: Dataset, links: Sequence[Link], depth: Depth, indices: Ints, arena: Arena
) -> Iterator[Prepared]:
    """The results of repeatable steps, at each image's own size, a few samples at a time."""
    samples: dict[int, Sample] = {}

    def keep(sample: Sample) -> dict[str, Any]:
        samples[sample["index"]] = sample
        return {}

    last = Link(_Keep(keep, "sample"), str(len(links) + 1), ())
    plans = Plans(Chain((*links, last)), data.spec, data.schema, None, depth)
    name = functools.partial(sample_name, data)
    while len(indices):
        fetched = data.fetch(indices[:SHORT_SLICE], arena)
        taken, indices = indices[: fetched.count], indices[fetched.count :]
        arrays, draws = BatchArrays(taken, np.empty, False), Draws.of_samples(0, 0, taken)
        work = Slice(plans, arrays, np.arange(len(taken)), draws, name, data.source.origins)
        work.keeps_captions = True
        errors = {int(taken[row]): cause for row, cause in work.run(fetched).errors.items()}
        specs = {
            DeepSpec(part.spec.shape) if part.widens and part.spec.dtype == "uint8" else part.spec
            for (_, _, image), part in plans.segments.items()
            if image == MAIN.name and part.call and part.call.link is last
        }
        # Targets and a store's origins turn with their image. Without steps, a Decode that comes
        # later has had no say.
        has_geometry = data.schema.targets or data.notes
        rows = work.converted if not links else work.turned if has_geometry else set()
        # The cache of data that is taken for 8-bit is shared with pipelines that differ in depth.
        if work.deep and not data.deep_share():
            rows = rows | work.deep
        spec = specs.pop() if len(specs) == 1 else None
        if spec and len(plans.batch_schema.images) > 1:  # It has the size of the smallest.
            spec = spec.of_any_size()
        for index, frame in zip(taken.tolist(), fetched.fields.get(BOX_FRAME, ()), strict=False):
            if index in samples and isinstance(samples[index][MAIN.name], bytes):
                samples[index][BOX_FRAME] = frame  # The Decode that is yet to come needs it.
        origins = _origins(work.last_targets, len(taken)) if samples else ()
        by_index = dict(zip(taken.tolist(), origins, strict=False))
        yield Prepared(samples, errors, spec, by_index, taken[list(rows)].tolist())
        samples = {}


def _origins(targets: Targets, count: int) -> Origins:
    geometry, objects = targets.geometry, targets.objects
    if not geometry.moves:  # Nothing has been decoded.
        return unmoved(count) if geometry.origins is None else geometry.origins
    origins = geometry.after_moves(targets.box_frames)
    if objects and (shares := objects.shares()).ndim == 2:
        origins["cut"] |= (shares < 1 - 1e-6).any(1)
    return origins
