"""`prepare`: run a pipeline's first steps once, and store what they give."""

import errno
import math
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from feedline.codecs import Conversion
from feedline.data.dataset import Dataset, require_samples
from feedline.engine.bad_samples import error_limit
from feedline.engine.depth import require_known_scale
from feedline.errors import ArgumentError, FeedlineError, StorageError
from feedline.executors.ray.settings import Ray, ray_settings
from feedline.formats.discovery.opening import open as open_dataset
from feedline.formats.store.compression import compression_name
from feedline.formats.store.manifest import MAX_SHARDS
from feedline.io.urls.site import Url
from feedline.io.urls.typed import StorageOptions, options_for, place
from feedline.order.cores import thread_count
from feedline.pipeline import Pipeline
from feedline.plan.chain import arrange
from feedline.plan.check import check, require_kinds
from feedline.plan.depth import Depth
from feedline.plan.planner import conversion_of
from feedline.spec import Spec
from feedline.steps.step import Step
from feedline.store.blocks import BlockEncoder
from feedline.store.bucket_folder import BucketFolder
from feedline.store.folder import StoreFolder
from feedline.store.identity import steps_fingerprint
from feedline.store.lossy import Lossy, require_jpeg_pixels
from feedline.store.updating import Update
from feedline.store.writing import require_few_errors
from feedline.util.arguments import one_of, whole
from feedline.util.digest import digest
from feedline.util.outputs import require_place_for_store
from feedline.util.wording import some, warn

_SAMPLES_A_SHARD = 4096
_DEFAULT_QUALITY = 90


def prepare(
    data: Dataset | str | os.PathLike[str],
    pipeline: Pipeline | None = None,
    *,
    to: str | os.PathLike[str],
    after: int | str | Step | None = None,
    compression: str | None = None,
    shards: int | None = None,
    longest_side: int | None = None,
    jpeg_quality: int | None = None,
    on_error: str = "raise",
    overwrite: bool = False,
    threads: int | None = None,
    storage_options: StorageOptions | None = None,
    executor: str | Ray | None = None,
    max_errors: int | None = None,
) -> Dataset:
    """Store `data` as it is after a step of `pipeline`, and open the store.

    `Loader(store, pipeline.split(after)[1])` then gives the batches of `Loader(data, pipeline)`.
    A store that is up to date is only opened, and an unfinished one is finished. A finished store
    stays whole until its replacement is. docs/guides/stores.md has the details.

    Args:
        data: A dataset, or a path or URL that `open` takes with no other argument.
        to: A new or empty folder, or one that already holds this store. It may be a URL.
        after: A step, its name or its number from 1. 0 packs the images untouched. By default,
            the last step before any that is random.
        compression: "gzip", "zlib" or "zstd", of each record's image and mask.
        shards: The number of files. By default, one for every 4,096 samples.
        longest_side, jpeg_quality: Lossy: shrink larger images to this side, and re-encode all
            as JPEG at this quality, which is 90 where only the side is given.
        on_error: "raise" at a bad sample, or "skip" it with a warning.
        overwrite: Replace a store of other data, steps or options.
        threads: By default, this process's share of the cores. On Ray, those of all its actors.
        storage_options: For the fsspec file system behind `to`, and `data` if that is a URL.
        executor: "ray" writes the shards on a Ray cluster, as does a `Ray` with settings.
        max_errors: With "skip", fail above this many bad samples: by default 1%, or at least 100.
    """
    folder = _folder(to, options_for(str(to), storage_options, str(to)))
    if isinstance(data, str | os.PathLike):
        data = open_dataset(data, storage_options=options_for(str(data), storage_options, str(to)))
    require_samples("prepare", data)
    if data.source.shares:
        raise ArgumentError(
            "a store would lose the weights of this mixture. Prepare each of its datasets, and "
            "mix the stores."
        )
    pipeline = pipeline if isinstance(pipeline, Pipeline) else Pipeline(pipeline or ())
    chain = arrange(pipeline.steps)
    check(chain, data.spec)
    require_known_scale(chain, data)
    offline = pipeline.split(after)[0].steps
    lossy = _lossy(longest_side, jpeg_quality)
    (spec,) = check(arrange(offline), data.spec)
    if lossy and spec and not spec.is_encoded:
        require_jpeg_pixels(spec.dtype, spec.shape[2])
    compression = compression_name(compression)
    skip = one_of("on_error", on_error, ("raise", "skip")) == "skip"
    limit = error_limit(data, max_errors)
    threads = None if threads is None else thread_count(threads)
    ray = ray_settings(executor)
    if shards is None:
        shards = min(math.ceil(len(data) / _SAMPLES_A_SHARD), MAX_SHARDS)
    depth = Depth() if lossy or not offline else pipeline.depth_to_store(data)
    conversion = conversion_of(chain)
    samples = data.source.first_fingerprint()  # So that large stores of 0.1.0 stay current.
    job = {
        "data": digest(samples, len(data), data.spec, data.fields, data.classes),
        "source_notes": list(data.notes),
        "steps": [str(step) for step in offline],
        "steps_fingerprint": steps_fingerprint(offline),
        "keeps_depth": _keeps_depth(depth, data, spec),
        "lossy": lossy and asdict(lossy),
        "lossy_conversion": _lossy_conversion(conversion) if lossy and not offline else None,
        "compression": compression,
        "shards": min(whole("shards", shards, 1, MAX_SHARDS), len(data)),
    }
    encoder = BlockEncoder(data, arrange(offline).links, lossy, compression, depth, conversion)
    require_kinds(arrange(offline), data.schema)
    if longest_side:
        data.schema.refuse_doubtful("longest_side")
        if len(encoder.schema.images) > 1:
            raise ArgumentError(
                "longest_side would shrink only one of a sample's images. Store them after a "
                "Resize step instead, which changes them all."
            )
    if data.image_name:
        job["image_name"] = data.image_name
    if encoder.schema.stated:
        job["kinds"] = encoder.schema.stated
    update = Update(folder, job, encoder, ray, threads, limit if skip else None, bool(overwrite))
    try:
        if not folder.manifest():
            require_place_for_store(folder.path, data.folders, data.classes or ())
        manifest = update.run()
    except FeedlineError:
        raise
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Make room" if full else "Put that right"
        failure = StorageError(
            f"cannot write the store {folder.path}: {error.strerror or error}. {remedy} and run "
            "the same again; it carries on where it stopped."
        )
        failure.errno = error.errno
        raise failure from error
    if skipped := manifest["skipped"]:
        require_few_errors(data, [(s["index"], s["cause"]) for s in skipped], update.max_errors)
        causes = some([f"{sample['name']}: {sample['cause']}" for sample in skipped], 3)
        warn(
            f"the store {folder.path} leaves out {len(skipped):,} of {len(data):,} samples as bad: "
            f"{causes}. Its manifest lists them all."
        )
    stored = manifest["layouts"][0]["fields"]
    kinds = {name: kind for name, kind in encoder.schema.stated.items() if name in stored}
    return open_dataset(folder.path, format="store", kinds=kinds)


def _folder(to: Any, options: StorageOptions | None) -> StoreFolder:
    if not isinstance(to, str | os.PathLike) or not os.fspath(to):
        given = repr(to) if isinstance(to, str | None) else f"a {type(to).__name__}"
        raise ArgumentError(f"to= takes the path or URL of a folder, not {given}")
    folder = place(os.fspath(to), options)
    if isinstance(folder, Url):
        return BucketFolder(folder)
    return StoreFolder(str(Path(folder).absolute()))


def _lossy(longest_side: int | None, quality: int | None) -> Lossy | None:
    if longest_side is None and quality is None:
        return None
    return Lossy(
        None if longest_side is None else whole("longest_side", longest_side, 1),
        _DEFAULT_QUALITY if quality is None else whole("jpeg_quality", quality, 1, 100),
    )


def _keeps_depth(depth: Depth, data: Dataset, stored: Spec | None) -> bool:
    """False for 8-bit data, whose store serves pipelines that end in uint8 and in floats alike."""
    return depth.is_kept(data.spec) and not (stored and stored.is_encoded) and data.deep_share() > 0


def _lossy_conversion(conversion: Conversion) -> dict[str, Any]:
    """The arguments of `Decode` that shape a lossy store's JPEGs, though it is no stored step."""
    background = conversion.background
    return {"background": background and list(background), "white": conversion.white}
