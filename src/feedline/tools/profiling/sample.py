"""Choosing the samples that stand for a dataset, and how many of them."""

import time
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from feedline.data.dataset import Dataset
from feedline.data.mixtures import unmixed
from feedline.data.raw_samples import raw_samples
from feedline.engine.bad_samples import sample_name
from feedline.engine.slices.prefix import run_prefix
from feedline.errors import DataWarning, SampleError
from feedline.io.arena import Arena
from feedline.loader import Loader
from feedline.pipeline import Pipeline
from feedline.plan.chain import Link
from feedline.plan.cuts import cuts
from feedline.plan.depth import Depth
from feedline.plan.planner import Plans
from feedline.util.rng import Ints, permutation

#: Three runs, a warm-up before each, and the pass that tells how long they must be.
PASSES = 7
_FEWEST, _MOST, _MOST_BYTES = 4, 1000, 1e9
_SECONDS_IN_ALL = 14.0
_PILOTS, _PILOT_SECONDS = 8, 0.15
_CANDIDATES_A_SAMPLE, _CANDIDATE_BYTES = 8, 500e6


class Sample(NamedTuple):
    data: Dataset
    source_bytes: int
    #: Bad samples that were drawn and left out.
    notes: list[str]


def shuffled(data: Dataset, seed: int) -> Ints:
    return permutation(seed, 0, len(data), "profile")


def has_jpegs(data: Dataset, indices: Ints) -> bool:
    images = (sample.image for sample in raw_samples(data, indices))
    return any(isinstance(image, bytes) and image[:2] == b"\xff\xd8" for image in images)


def _sizes(data: Dataset, indices: Ints) -> Ints:
    return np.array([sample.size for sample in raw_samples(data, indices)], np.int64)


def default_count(
    data: Dataset, plans: Plans, splits: list[int], order: Ints, workers: int, room: float
) -> int:
    """As many samples as time and room allow, were no strategy faster than fully online.

    `splits` has the number of steps that each strategy runs once.
    """
    paths = plans.chain.paths()  # Views count as that many times the first.
    online = _pilot(data, paths[0], plans.depth, order)[0] * len(paths)
    pilots = {n: _pilot(data, cuts(plans.chain)[n].once, plans.depth, order) for n in set(splits)}
    seconds = sum(pilots[n][0] + online * PASSES for n in splits) / workers
    size = max(1, *(size for _, size in pilots.values()))
    count = min(_SECONDS_IN_ALL / seconds, min(room, _MOST_BYTES) / size)
    return min(int(np.clip(count, _FEWEST, _MOST)), len(data))


def _pilot(data: Dataset, links: Sequence[Link], depth: Depth, order: Ints) -> tuple[float, float]:
    """Roughly one thread's seconds for these steps on a sample, and the size of their result."""
    sizes: list[int] = []
    arena = Arena()
    next(run_prefix(data, links, depth, order[:1], arena))  # The first also pays for imports.
    started = time.perf_counter()
    for index in order[: _PILOTS * 4, None]:
        for prepared in run_prefix(data, links, depth, index, arena):
            sizes += [memoryview(one["image"]).nbytes for one in prepared.samples.values()]
        if len(sizes) == _PILOTS or (sizes and time.perf_counter() - started > _PILOT_SECONDS):
            break
    count = max(len(sizes), 1)
    return (time.perf_counter() - started) / count, sum(sizes) / count


def draw(data: Dataset, pipeline: Pipeline, order: Ints, count: int, threads: int) -> Sample:
    """One sample from each of `count` equal groups of files, from the smallest to the largest.

    A few huge images hold much of a dataset's bytes, and a plain draw has too many or none.
    """
    usual = max(float(_sizes(data, order[:_PILOTS]).mean()), 1)
    most = max(min(count * _CANDIDATES_A_SAMPLE, int(_CANDIDATE_BYTES / usual)), count)
    candidates = order[: len(order) if most >= len(order) else most // count * count]
    sizes = _sizes(data, candidates)
    groups = np.array_split(np.argsort(sizes, kind="stable"), min(count, len(candidates)))
    typical = np.array([g[np.abs(sizes[g] - sizes[g].mean()).argmin()] for g in groups])
    typical = typical[np.argsort(candidates[typical])]
    bad = _bad_samples(data.select(candidates[typical]), pipeline, threads)
    good = np.delete(typical, list(bad))
    notes = []
    if bad:
        first = sample_name(data, int(candidates[typical[min(bad)]]))
        cause = f"{first}: {bad[min(bad)].partition('): ')[2]}"
        if not len(good):
            raise SampleError(f"every sample that was drawn is bad, such as {cause}")
        notes.append(
            f"{len(bad):,} of the {len(typical):,} samples drawn are bad and left out: {cause}"
        )
    return Sample(unmixed(data.select(candidates[good])), int(sizes[good].sum()), notes)


def _bad_samples(data: Dataset, pipeline: Pipeline, threads: int) -> dict[int, str]:
    options = {"on_error": "skip", "max_errors": len(data), "shard": False, "threads": threads}
    data = unmixed(data)
    with warnings.catch_warnings(), Loader(data, pipeline, batch_size=1, **options) as loader:  # type: ignore[arg-type]
        warnings.simplefilter("ignore", DataWarning)
        for _ in loader:
            pass
        return dict(loader.stats()["bad_samples"])
