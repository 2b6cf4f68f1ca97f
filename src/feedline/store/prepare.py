"""`prepare`: run a pipeline's first steps once, and store what they give."""

import errno
import math
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from feedline.arguments import one_of, whole
from feedline.cluster.settings import Ray, ray_settings
from feedline.errors import ArgumentError, FeedlineError, FormatError, SampleError, StorageError
from feedline.pipeline import Pipeline
from feedline.plan.chain import arrange
from feedline.plan.check import check
from feedline.plan.depth import Depth
from feedline.plan.planner import conversion_of
from feedline.run.cores import thread_count
from feedline.sources.dataset import Dataset, require_samples
from feedline.sources.fetched import Arena
from feedline.sources.opening import open as open_dataset
from feedline.sources.source import digest
from feedline.sources.stored.compression import compression_name
from feedline.sources.stored.manifest import MAX_SHARDS, Manifest, read_index
from feedline.sources.texts import Texts
from feedline.sources.urls.site import Url
from feedline.sources.urls.typed import StorageOptions, options_for, place
from feedline.sources.wording import some, warn
from feedline.steps.python import Map
from feedline.steps.step import Step
from feedline.store.bucket_folder import BucketFolder
from feedline.store.chunks import Chunk, ChunkMaker
from feedline.store.folder import DiskFolder, StoreFolder
from feedline.store.identity import steps_digest
from feedline.store.lossy import Lossy, require_jpeg_pixels
from feedline.store.summary import summarise
from feedline.store.writing import Writing, bad_sample, rehearse, source_stamps

#: Gets ready, and gives the function that writes all shards.
Writers = Callable[[Writing, StoreFolder], AbstractContextManager[Callable[[], list[list[Chunk]]]]]

_SAMPLES_A_SHARD = 4096
_DEFAULT_QUALITY = 90
_DIFFERENCES = {
    "data": "other data",
    "steps_digest": "other steps",
    "lossy": "another lossy coding",
    "compression": "another compression",
    "shards": "another number of shards",
}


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
) -> Dataset:
    """Store `data` as it is after a step of `pipeline`, and open the store.

    `Loader(store, pipeline.split(after)[1])` then gives the batches of `Loader(data, pipeline)`.
    A store that is up to date is only opened, and an unfinished one is finished. docs/stores.md
    has the details.

    Args:
        data: A dataset, or a path or URL that `open` takes with no other argument.
        to: A new or empty folder, or that of this store. It may be a URL.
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
    """
    folder = _folder(to, options_for(str(to), storage_options, str(to)))
    if isinstance(data, str | os.PathLike):
        data = open_dataset(data, storage_options=options_for(str(data), storage_options, str(to)))
    require_samples("prepare", data)
    pipeline = pipeline if isinstance(pipeline, Pipeline) else Pipeline(pipeline or ())
    check(arrange(pipeline.steps), data.spec)
    offline = pipeline.split(after)[0].steps
    lossy = _lossy(longest_side, jpeg_quality)
    (spec,) = check(arrange(offline), data.spec)
    if lossy and spec and not spec.is_encoded:
        require_jpeg_pixels(spec.dtype, spec.shape[2])
    compression = compression_name(compression)
    skip = one_of("on_error", on_error, ("raise", "skip")) == "skip"
    writers = _writers(executor, threads)
    threads = thread_count(threads)
    if shards is None:
        shards = min(math.ceil(len(data) / _SAMPLES_A_SHARD), MAX_SHARDS)
    job = {
        "data": digest(data.fingerprint(), len(data), data.spec, data.fields, data.classes),
        "source_notes": list(data.notes),
        "steps": [str(step) for step in offline],
        "steps_digest": steps_digest(offline),
        "lossy": lossy and asdict(lossy),
        "compression": compression,
        "shards": min(whole("shards", shards, 1, MAX_SHARDS), len(data)),
    }
    depth = Depth() if lossy or not offline else pipeline.depth_to_store(data)
    conversion = conversion_of(arrange(pipeline.steps))
    maker = ChunkMaker(data, arrange(offline).links, lossy, compression, depth, conversion)
    try:
        manifest = _bring_up_to_date(folder, job, maker, writers, threads, skip, bool(overwrite))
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
        if not skip:
            raise bad_sample(data, skipped[0]["index"], skipped[0]["cause"])
        causes = some([f"{sample['name']}: {sample['cause']}" for sample in skipped], 3)
        warn(
            f"the store {folder.path} leaves out {len(skipped):,} of {len(data):,} samples as bad: "
            f"{causes}. Its manifest lists them all."
        )
    return open_dataset(folder.path, format="store")


def _folder(to: Any, options: StorageOptions | None) -> StoreFolder:
    if not isinstance(to, str | os.PathLike) or not os.fspath(to):
        given = repr(to) if isinstance(to, str | None) else f"a {type(to).__name__}"
        raise ArgumentError(f"to= takes the path or URL of a folder, not {given}")
    folder = place(os.fspath(to), options)
    return BucketFolder(folder) if isinstance(folder, Url) else DiskFolder(Path(folder).absolute())


def _writers(executor: Any, threads: int | None) -> Writers:
    count = thread_count(threads)
    if settings := ray_settings(executor):
        from feedline.store.on_actors import shards_on_actors

        return partial(shards_on_actors, settings, threads and count)
    return lambda writing, folder: nullcontext(partial(writing.all_shards, folder, count))


def _lossy(longest_side: int | None, quality: int | None) -> Lossy | None:
    if longest_side is None and quality is None:
        return None
    return Lossy(
        None if longest_side is None else whole("longest_side", longest_side, 1),
        _DEFAULT_QUALITY if quality is None else whole("jpeg_quality", quality, 1, 100),
    )


def _bring_up_to_date(
    folder: StoreFolder,
    job: dict[str, Any],
    maker: ChunkMaker,
    writers: Writers,
    threads: int,
    skip: bool,
    overwrite: bool,
) -> Manifest:
    data = maker.data
    found = _usable(folder, job, data, overwrite)
    stamps = source_stamps(data, threads)
    state = {"source_stamp": digest(stamps), "kernel_version": maker.version}
    # Without the lock, so that a finished store may lie on a read-only disk.
    if found and not _outdated(folder, found, job, state) and folder.is_tidy():
        return found
    with folder.locked():
        found = _usable(folder, job, data, overwrite)
        if found and not (cause := _outdated(folder, found, job, state)):
            folder.tidy()
            return found
        same_job = found is not None and not _differences(found, job)
        resume = same_job and found is not None and not found["complete"]
        names = [str(name) for name in data.column("name")]
        writing = Writing(maker, Texts.pack(names), stamps, job["shards"], skip)
        if found and found["complete"]:  # It may be the only copy of the data that is left.
            rehearse(maker, writing.names, skip)
        with writers(writing, folder) as write:
            if same_job and not resume:
                warn(f"preparing the store {folder.path} again: {cause}")
            folder.begin(job, found, resume)
            shards = write()
        if not any(chunk.length for shard in shards for chunk in shard):
            raise SampleError(f"every sample is bad. {bad_sample(data, *shards[0][0].errors[0])}")
        facts, index = summarise(shards, names)
        facts = state | facts | {"lists": _list_fields(maker), "classes": data.classes}
        folder.finish(job, facts, index)
        return facts


def _usable(
    folder: StoreFolder, job: dict[str, Any], data: Dataset, overwrite: bool
) -> Manifest | None:
    """The manifest at `to`, if any. Refuses what must not be replaced."""
    found = folder.manifest()
    if found and (differences := _differences(found, job)):
        if not overwrite and (found["complete"] or folder.holds_much_work()):
            raise ArgumentError(
                f"{folder.path} holds a store made with {' and '.join(differences)} "
                f"({found.get('description')}). Choose another folder, or replace it with "
                "overwrite=True (--overwrite)."
            )
        if _lies_in(data, folder.path):
            raise ArgumentError(f"the data is read from {folder.path}. Choose another folder.")
    return found


def _differences(found: Manifest, job: dict[str, Any]) -> list[str]:
    return [text for key, text in _DIFFERENCES.items() if found["job"].get(key) != job[key]]


def _outdated(
    folder: StoreFolder, found: Manifest, job: dict[str, Any], state: dict[str, Any]
) -> str | None:
    """Why the store cannot be served as it is."""
    if not found["complete"] or _differences(found, job):
        return "it is not the finished store that was asked for"
    if found.get("source_stamp") != state["source_stamp"]:
        return "the data has changed since it was made"
    if found.get("kernel_version") != state["kernel_version"]:
        return "this feedline's steps give other pixels"
    try:
        read_index(folder.path, found)
    except (FormatError, KeyError):
        return "some of its files are missing or damaged"
    return None


def _lies_in(data: Dataset, folder: str) -> bool:
    parents = {os.path.dirname(data.locate(i).split(", record ")[0]) for i in range(len(data))}
    if isinstance(folder, Url):
        return folder in parents
    return any(
        os.path.isabs(p) and os.path.realpath(p) == os.path.realpath(folder) for p in parents
    )


def _list_fields(maker: ChunkMaker) -> list[str]:
    """The fields that reach a batch as a list even where their values have one shape."""
    if any(isinstance(link.step, Map) and link.step.input == "sample" for link in maker.links):
        return []
    fields = maker.data.fetch(np.zeros(1, np.int64), Arena(0)).fields
    return [name for name, column in fields.items() if not isinstance(column, np.ndarray)]
