"""`open`: tell the format of stored data, and hand it to that format's module."""

import importlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

from feedline.data.classes import ClassesArgument, class_names
from feedline.data.dataset import Dataset
from feedline.data.source import Source
from feedline.errors import ArgumentError, FeedlineError, NotFoundError, StorageError
from feedline.fields.schema import Kinds, Schema, is_usual, stated_kinds
from feedline.formats.discovery.deciding import Candidate, decide, unknown_format
from feedline.formats.discovery.listing import has_image_suffix, listing_once
from feedline.formats.discovery.survey import Format, Proposal, Survey
from feedline.formats.store.manifest import MANIFEST
from feedline.formats.tfds.lookup import INFO, require_data_dir
from feedline.io import fs
from feedline.io.archives.folders import beside_archives, into_archives
from feedline.io.paths import expand_all
from feedline.io.remote.storage import UnexpectedEncoding
from feedline.io.urls.typed import (
    StorageOptions,
    cache_directory,
    forget_listings,
    keep_downloads,
    options_for,
    place,
    places,
    shown_as_typed,
)
from feedline.util.arguments import is_from, several
from feedline.util.outputs import DataFolder
from feedline.util.sizes import byte_count
from feedline.util.wording import some

PathArgument = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

#: Each value of `format`, and its module in this package. See `survey.Format`.
FORMATS = {
    "store": "store.source",
    "folder": "images.class_folders",
    "tfrecord": "tfrecord",
    "tfds": "tfds.source",
    "array_record": "array_records",
    "webdataset": "webdataset",
    "parquet": "parquet",
    "img2dataset": "img2dataset",
    "arrow": "arrow",
    "arrays": "arrays.opening",
    "files": "images.file_lists",
    "pairs": "images.pairs",
    "csv": "tables.source",
    "coco": "annotations.coco",
    "yolo": "annotations.yolo",
    "voc": "annotations.voc",
    "boxes": "annotations.box_table",
    "objects": "annotations.metadata",
    "cifar": "cifar",
    "mnist": "mnist",
    "records": "fixed_records",
    "celeba": "known.celeba",
    "cub": "known.cub",
    "imagenet": "known.imagenet",
    "oxford_flowers": "known.oxford_flowers",
    "oxford_pets": "known.oxford_pets",
    "stanford_cars": "known.stanford_cars",
    "stanford_dogs": "known.stanford_dogs",
}
#: Those that find nothing in a folder of nothing but images.
_NEED_OTHER_FILES = frozenset(
    {"store", "tfrecord", "tfds", "array_record", "webdataset", "parquet", "arrow", "arrays"}
    | {"cifar", "mnist", "records", "img2dataset"}
)


def open(
    path: PathArgument | None = None,
    split: str | None = None,
    *,
    format: str | None = None,
    name: str | None = None,
    classes: ClassesArgument | None = None,
    image: str | Mapping[str, str] | None = None,
    label: str | Sequence[str] | bool | None = None,
    mask: str | bool | None = None,
    extra: str | Sequence[str] | None = (),
    kinds: Kinds | None = None,
    storage_options: StorageOptions | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    cache_budget: int | str | None = None,
    **options: Any,
) -> Dataset:
    """Open stored data where it lies, as a random-access dataset.

    Args:
        path: A file, folder, URL, glob, brace pattern or list of these. A path that exists wins
            over a pattern. With `name`, it defaults to TFDS's data folder. A Hugging Face
            Dataset or DatasetDict may stand in its place.
        split: Needed where the data has several.
        format: One of `FORMATS`, where the content leaves it in doubt.
        name: A TFDS dataset, such as "imagenet2012:5.*.*".
        classes: The class names in label order: a list, a text file or a mapping to labels.
        image, label, mask: Keys, columns or folders, where the usual ones do not apply. For
            several images a sample, `image` maps names to folders: {"hr": "HR", "lr": "LR"}.
        extra: More keys or columns to put in the batch.
        kinds: The kinds of fields whose names do not imply them, such as {"depth": "map"}. A key,
            column or folder that is named here need not be in `extra`.
        storage_options: For the fsspec file system behind a URL: keys, an endpoint, a token.
        cache_dir, cache_budget: Either keeps the samples of a URL on a local disk: in this folder
            instead of the user's cache folder, and up to this size, such as "200GB".
        options: Arguments of one format; see docs/reference/dataset-rules.md.
    """
    if split is not None and not isinstance(split, str):
        raise ArgumentError(f'split= takes a name such as "train", not {split!r}')
    extras = () if extra is None else several(extra)
    stated = stated_kinds(kinds)
    image = os.fspath(image) if isinstance(image, os.PathLike) else image
    given = dict(options, name=name, image=image, label=label, mask=mask, extra=extras or None)
    if is_from(path, "datasets"):
        from feedline.formats.columnar.hugging_face import open_dataset

        return open_dataset(path, split, classes, stated, given)
    if path is None and name is not None:
        path = os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets"
    typed = _patterns(path)
    patterns = places(typed, options_for(typed[0], storage_options, typed[0]))
    budget = None if cache_budget is None else byte_count("cache_budget", cache_budget)
    keep_downloads(patterns[0], cache_directory(cache_dir), budget)
    if name is not None and len(patterns) == 1:
        require_data_dir(patterns[0], name)
    if isinstance(classes, str | os.PathLike):
        file = os.fspath(classes)
        classes = into_archives(place(file, options_for(file, storage_options, typed[0])))
    more = f" and {len(patterns) - 1:,} more" if len(patterns) > 1 else ""
    where = shown_as_typed(patterns[0], typed[0]) + more

    def opened(patterns: list[str]) -> Dataset:
        # Stores and TFDS datasets name their own files, so they need no listing.
        fs.assume_folder(patterns[0], bool(name), (MANIFEST, INFO))
        survey = Survey(
            where,
            tuple(expand_all(patterns)),
            split=split,
            classes=None if classes is None else class_names(classes),
            kinds=stated,
            options={key: value for key, value in given.items() if value is not None},
        )
        winner, *others = _candidates(survey, format)
        chosen, request = winner.format, winner.opening()
        module = _module(chosen)
        if unknown := sorted(request.options.keys() - module.OPTIONS):
            raise ArgumentError(
                f"{request.where} is read as {chosen!r}, which does not take {some(unknown)}. "
                f"It takes {some(['split', 'classes', *sorted(module.OPTIONS)], 20)}."
            )
        source = _with_stated_fields(module, request)
        of_fields = {name: kind for name, kind in stated.items() if name != source.image_name}
        source.kinds = {**source.kinds, **of_fields}
        Schema(source.fields, source.kinds).require_consistent(of_fields)
        if chosen != "store":  # Its manifest names all that belongs to it.
            source.folders = _data_folders(survey, winner)
        source.evidence = winner.proposal.evidence
        source.alternatives = tuple((c.call(survey), c.proposal.evidence) for c in others)
        return Dataset(source, chosen)

    try:
        with listing_once():
            try:
                return _learning_encodings(partial(opened, patterns))
            except NotFoundError:  # A table's images may lie in an archive beside it.
                if patterns[1:] or not (seen := beside_archives(into_archives(patterns[0]))):
                    raise
            return opened([seen])
    except FeedlineError:
        raise
    except OSError as error:
        kind = NotFoundError if isinstance(error, FileNotFoundError) else StorageError
        raise kind(f"cannot read {error.filename or where}: {error.strerror or error}") from error
    finally:
        forget_listings(patterns[0])


def _with_stated_fields(module: Format, request: Survey) -> Source:
    """Asks for the fields in `kinds` as extras, except those that the format finds by itself."""
    if "extra" not in module.OPTIONS:
        return module.open_source(request)

    def with_extras(names: Iterable[str]) -> Source:
        extras = tuple(dict.fromkeys([*request.options.get("extra", ()), *names]))
        options = {**request.options, "extra": extras} if extras else request.options
        return module.open_source(replace(request, options=options))

    unusual = [name for name in request.kinds if not is_usual(name)]
    source = with_extras(unusual)
    missing = [name for name in request.kinds if name not in source.fields]
    return with_extras([*unusual, *missing]) if missing else source


def _data_folders(given: Survey, winner: Candidate) -> tuple[DataFolder, ...]:
    format, found = winner.format, winner.survey
    # A new entry could stop the step down into the only folder.
    is_direct = given.paths == found.paths
    by_name = is_direct and format in ("cifar", "mnist")
    # A loose image is only a weak sign of a folder of images, which a surer format beats.
    in_shards = is_direct and format in ("tfrecord", "array_record", "webdataset", "parquet")
    is_sure = in_shards and not winner.proposal.weak
    return tuple(
        DataFolder(path, by_name or (is_direct and format == "folder"), by_name or is_sure)
        for path in _folders(found if given.split else given)
    )


def _folders(request: Survey) -> tuple[str, ...]:
    """A split that has a folder of its own is not changed by what lies beside that."""
    if request.split and request.split in request.children.folders:
        return (str(fs.join(request.paths[0], request.split)),)
    return tuple(str(p) for p in request.paths if not has_image_suffix(p) and fs.is_dir(p))


def _learning_encodings(opened: Callable[[], Dataset]) -> Dataset:
    """Starts again after each kind of object that only a read shows to be compressed."""
    suffixes = set()
    while True:
        try:
            return opened()
        except UnexpectedEncoding as error:
            if error.suffix in suffixes:
                raise
            suffixes.add(error.suffix)


def _patterns(path: PathArgument | None) -> list[str]:
    typed = [path] if isinstance(path, str | bytes) or not isinstance(path, Iterable) else path
    try:
        patterns = [os.fsdecode(cast(str, each)) for each in typed]
    except TypeError:
        raise ArgumentError(
            f"open() takes a path or a list of paths, not {type(path).__name__}. "
            "For data in memory, see from_arrays and from_sequence."
        ) from None
    if not patterns or not all(patterns):
        raise NotFoundError("open() was given an empty path, or an empty list of them")
    return patterns


def _candidates(survey: Survey, named: str | None) -> list[Candidate]:
    """The way to open the data, and after it the other ways."""
    if named is not None and named not in FORMATS:
        raise ArgumentError(f"format= is one of {some(FORMATS, 40)}, not {named!r}")
    asked = [named] if named else list(FORMATS)
    if not named and _has_only_images(survey):  # This spares their imports.
        asked = [name for name in asked if name not in _NEED_OTHER_FILES]
    if found := decide(survey, {name: _module(name) for name in asked}):
        return found
    if named is None:
        raise unknown_format(survey, list(FORMATS))
    return [Candidate(named, Proposal(f"format={named!r}", (), weak=True), survey)]


def _has_only_images(survey: Survey) -> bool:
    # A store at a URL must open without a listing.
    if not (survey.folder and fs.is_local(survey.folder)) or survey.options or survey.files:
        return False
    folders = survey.outline.values()
    return any(own.image_count for own in folders) and not any(own.files for own in folders)


def _module(format: str) -> Format:
    return cast(Format, importlib.import_module(f"feedline.formats.{FORMATS[format]}"))
