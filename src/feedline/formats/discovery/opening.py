"""`open`: tell the format of stored data, and hand it to that format's module."""

import importlib
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, cast

from feedline.data.classes import ClassesArgument, class_names
from feedline.data.dataset import Dataset
from feedline.data.source import Source
from feedline.errors import ArgumentError, FeedlineError, FormatError, NotFoundError, StorageError
from feedline.fields.schema import Kinds, Schema, is_usual, stated_kinds
from feedline.formats.discovery.listing import has_image_suffix, unread_images
from feedline.formats.discovery.request import Format, Match, Request
from feedline.formats.discovery.splits import choose_split, split_kind
from feedline.formats.store.manifest import MANIFEST
from feedline.formats.tfds.lookup import INFO, require_data_dir
from feedline.io import fs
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
from feedline.util.arguments import several
from feedline.util.outputs import DataFolder
from feedline.util.sizes import byte_count
from feedline.util.wording import some

PathArgument = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

#: Each value of `format`, and its module in this package. See `request.Format`.
FORMATS = {
    "store": "store.source",
    "folder": "images.class_folders",
    "tfrecord": "tfrecord",
    "tfds": "tfds.source",
    "array_record": "array_records",
    "webdataset": "webdataset",
    "parquet": "parquet",
    "files": "images.file_lists",
    "pairs": "images.pairs",
    "csv": "tables.source",
    "cifar": "cifar",
    "mnist": "mnist",
    "records": "fixed_records",
}
_MAX_DESCENT = 4


def open(
    path: PathArgument | None = None,
    split: str | None = None,
    *,
    format: str | None = None,
    name: str | None = None,
    classes: ClassesArgument | None = None,
    image: str | None = None,
    label: str | Sequence[str] | bool | None = None,
    mask: str | None = None,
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
            over a pattern. With `name`, it defaults to TFDS's data folder.
        split: Needed where the data has several.
        format: One of `FORMATS`, where the content leaves it in doubt.
        name: A TFDS dataset, such as "imagenet2012:5.*.*".
        classes: The class names in label order: a list, a text file or a mapping to labels.
        image, label, mask: Keys, columns or folders, where the usual ones do not apply.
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
        classes = place(file, options_for(file, storage_options, typed[0]))
    more = f" and {len(patterns) - 1:,} more" if len(patterns) > 1 else ""
    where = shown_as_typed(patterns[0], typed[0]) + more
    extras = () if extra is None else several(extra)
    stated = stated_kinds(kinds)
    given = dict(options, name=name, image=image, label=label, mask=mask, extra=extras or None)

    def opened() -> Dataset:
        # Stores and TFDS datasets name their own files, so they need no listing.
        fs.assume_folder(patterns[0], bool(name), (MANIFEST, INFO))
        request = Request(
            where,
            tuple(expand_all(patterns)),
            split=split,
            classes=None if classes is None else class_names(classes),
            kinds=stated,
            options={key: value for key, value in given.items() if value is not None},
        )
        given_request = request
        chosen, request = choose_format(request, format)
        module = _module(chosen)
        if unknown := sorted(request.options.keys() - module.OPTIONS):
            raise ArgumentError(
                f"{request.where} is read as {chosen!r}, which does not take {some(unknown)}. "
                f"It takes {some(['split', 'classes', *sorted(module.OPTIONS)], 20)}."
            )
        source = _with_stated_fields(module, request)
        source.kinds = {**source.kinds, **stated}
        Schema(source.fields, source.kinds).require_consistent(stated)
        if chosen != "store":  # Its manifest names all that belongs to it.
            source.folders = _data_folders(chosen, given_request, request)
        return Dataset(source, chosen)

    try:
        return _learning_encodings(opened)
    except FeedlineError:
        raise
    except OSError as error:
        kind = NotFoundError if isinstance(error, FileNotFoundError) else StorageError
        raise kind(f"cannot read {error.filename or where}: {error.strerror or error}") from error
    finally:
        forget_listings(patterns[0])


def _with_stated_fields(module: Format, request: Request) -> Source:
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


def _data_folders(format: str, given: Request, found: Request) -> tuple[DataFolder, ...]:
    """`found` is where the format's files lie, which may be below the path that was `given`."""
    # A new entry could stop the step down into the only folder.
    is_direct = given.paths == found.paths
    by_name = is_direct and format in ("cifar", "mnist")
    # A loose image is only a weak sign of a folder of images, which a surer format beats.
    in_shards = is_direct and format in ("tfrecord", "array_record", "webdataset", "parquet")
    is_sure = in_shards and _module(format).recognises(found) > Match.MAYBE
    return tuple(
        DataFolder(path, by_name or (is_direct and format == "folder"), by_name or is_sure)
        for path in _folders(found if given.split else given)
    )


def _folders(request: Request) -> tuple[str, ...]:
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


def choose_format(request: Request, named: str | None) -> tuple[str, Request]:
    """The format, and the request moved down to the folder where that format's files lie."""
    if named is not None and named not in FORMATS:
        raise ArgumentError(f"format= is one of {some(FORMATS, 20)}, not {named!r}")
    current: Request | None = request
    for _ in range(_MAX_DESCENT):
        if current is None:
            break
        if candidates := _candidates(current, [named] if named else list(FORMATS)):
            if len(candidates) > 1:
                raise FormatError(
                    f"{current.where} can be read as {' or '.join(map(repr, candidates))}. "
                    "Choose with format=, or name the files."
                )
            return candidates[0], current
        current = _step_down(current)
    if named:
        return named, request
    if request.folder and (unread := unread_images(request.folder)):
        raise FormatError(f"{request.where} holds only {unread}")
    found = [*request.children.folders, *map(os.path.basename, request.files)]
    raise FormatError(
        f"{request.where} holds no images and no dataset that feedline knows "
        f"({f'it has {some(found)}' if found else 'it is empty'}). "
        f"The formats are {some(FORMATS, 20)}; format= shows why one does not fit."
    )


def _module(format: str) -> Format:
    return cast(Format, importlib.import_module(f"feedline.formats.{FORMATS[format]}"))


def _candidates(request: Request, formats: list[str]) -> list[str]:
    """The surest formats. One that takes every argument given beats one that does not."""
    scores = {}
    for format in formats:
        match = _module(format).recognises(request)
        if match is Match.CERTAIN:
            return [format]
        if match > Match.NO:
            scores[format] = (request.options.keys() <= _module(format).OPTIONS, match)
    return [format for format, score in scores.items() if score == max(scores.values())]


def _step_down(request: Request) -> Request | None:
    """Into the folder of the split asked for, or into the only folder, as archives unpack."""
    folders, split = request.children.folders, request.split
    splits = [folder for folder in folders if split_kind(folder) or folder == split]
    if len(splits) > 1 or (splits and len(folders) > 1):
        chosen, split = choose_split(request.where, splits, split), None
    elif len(folders) == 1:
        chosen = folders[0]
    else:
        return None
    where, path = (fs.join(parent, chosen) for parent in (request.where, request.paths[0]))
    return replace(request, where=where, paths=(path,), split=split)
