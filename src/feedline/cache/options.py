"""What each strategy would keep for one loader, and how that is fed to it."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from feedline import _native
from feedline.cache.blobs import Blobs
from feedline.cache.choose import INDEXED, after
from feedline.cache.samples import CachedReader
from feedline.cache.seek_indexes import SeekIndexReader, content_stamps
from feedline.engine.builder import BatchBuilder
from feedline.engine.reader import Reader
from feedline.engine.slices.prefix import run_prefix
from feedline.errors import ArgumentError
from feedline.io.arena import Arena, Stamps
from feedline.order.fingerprint import describe
from feedline.plan.cuts import Cut, cacheable
from feedline.spec import Spec
from feedline.util.digest import digest
from feedline.util.rng import Ints, sample

# The first of them that is not bad tells what the steps give.
_TRIED_SAMPLES = 64


class Option(NamedTuple):
    """One strategy for one loader."""

    keeps: str
    #: What decides the blobs, besides the data. None where that cannot be told across runs.
    identity: str | None
    reader_over: Callable[[Blobs], Reader]
    #: What the blobs of some samples must have been made from.
    stamps: Callable[[Ints], Stamps | None]


def option_for(builder: BatchBuilder, strategy: str) -> Option | None:
    """None where the strategy has nothing to keep."""
    if strategy == INDEXED:
        return index_option(builder)
    data, chain = builder.data, builder.plans.chain
    allowed = {after(len(cut.once)): cut for cut in cacheable(chain, data.spec, data.schema)}
    if strategy not in allowed:
        raise ArgumentError(
            f"cache={strategy!r} would keep a result that is random, comes from a function not "
            f"declared pure or from a draft Decode without its resize, or moves or changes other "
            f"fields than the image. This loader can keep: {', '.join(allowed)}."
        )
    cut = allowed[strategy]
    spec = _spec_at(builder, cut)
    if spec is None:
        return None
    steps = [link.step for link in cut.once]
    keeps = f"the result of {', '.join(map(str, steps))}" if steps else "the stored images"
    # Pipelines share a cache of 8-bit data, whether or not they would keep more.
    conversion = builder.plans.root.conversion
    conversion = replace(conversion, keeps_depth=conversion.keeps_depth and data.deep_share() > 0)
    # Users' code can be edited between runs without a trace, so its results are not kept on disk.
    identity = None if cut.has_users_code else digest(data.spec, conversion, describe(steps, None))
    return Option(
        keeps,
        identity,
        functools.partial(CachedReader, data, builder.plans, cut, spec),
        data.stamps,
    )


def index_option(builder: BatchBuilder) -> Option | None:
    """None unless the stored files go straight to the decoder."""
    data, first = builder.data, builder.plans.root
    if not data.spec.is_encoded or (first.call and first.spec.is_encoded):
        return None
    return Option(
        "a seek index for each baseline JPEG",
        f"seek index {_native.core.SEEK_INDEX_VERSION}",
        functools.partial(SeekIndexReader, data, builder.plans),
        functools.partial(content_stamps, data),
    )


def _spec_at(builder: BatchBuilder, cut: Cut) -> Spec | None:
    """Found by running the steps, since only that tells what a function returns."""
    some = sample(0, len(builder.data), _TRIED_SAMPLES, "trial")
    results = (
        next(run_prefix(builder.data, cut.once, builder.plans.depth, index, Arena(0)))
        for index in some[:, None]
    )
    return next((result.spec for result in results if result.samples), None)
