"""Images with masks, maps or further images in files of their own, matched by name."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from feedline.data.classes import in_label_order, labels_of, read_names
from feedline.data.image_files import ImageFiles, cached_files
from feedline.data.source import Source
from feedline.errors import ArgumentError, FormatError, NotFoundError, SplitError
from feedline.formats.discovery.listing import children, list_tree, unread_images
from feedline.formats.discovery.outline import image_splits
from feedline.formats.discovery.splits import (
    choose_split,
    is_plain_split_name,
    refuse_split,
    split_kind,
    split_word,
)
from feedline.formats.discovery.survey import IMAGES, MASKS, Proposal, Survey
from feedline.formats.images import palettes
from feedline.formats.images.captions import with_captions_beside
from feedline.formats.images.class_lists import class_lists
from feedline.formats.images.layout import (
    class_folders,
    classes_of_all_splits,
    split_folders,
    splits_beside,
    unwrapped,
)
from feedline.formats.images.mask_checks import number_masks, require_equal_sizes
from feedline.formats.images.mask_folders import Found, is_usual, mask_folders
from feedline.formats.images.partners import endings_after, matching_keys, stem
from feedline.io import fs
from feedline.io.cache.indexes import Watch
from feedline.io.file_reader import FileTable
from feedline.util.arguments import one_of
from feedline.util.texts import Texts
from feedline.util.wording import some

OPTIONS = frozenset({"image", "mask", "mask_suffix", "label", "text", "missing", *palettes.OPTIONS})


def propose(survey: Survey) -> Iterator[Proposal]:
    if (root := survey.folder) is None or not isinstance(survey.options.get("label", True), bool):
        return
    options, places = survey.options, _places(survey)
    if places.keys() - {"image"}:
        # One is enough, so that a misspelt one gets a message about folders.
        if isinstance(options.get("image"), Mapping) or any(
            "*" in name or fs.is_dir(fs.resolve(root, name)) or _splits_holding(root, name)
            for name in places.values()
        ):
            yield Proposal(f"the files in {some(places.values())}", [IMAGES, MASKS])
    elif not places and options.get("label") is not True:
        found = _of_split(survey)
        if found and (survey.split is None and len({own.split for own in found}) > 1):
            found = found[:1]  # Opening it asks for the split.
        for own in found:
            is_default = own is found[0] and (len(found) == 1 or is_usual(own))
            names = f"named like *{own.suffix}" if own.suffix else f"in {own.mask!r}"
            yield Proposal(
                f"images in {own.image!r}, and masks {names}",
                [IMAGES, MASKS],
                {} if is_default else _arguments(own),
                weak=is_usual(found[0]) and not is_default,
            )


def _of_split(survey: Survey) -> list[Found]:
    found, kind = survey.once(mask_folders), split_kind(survey.split or "")
    return [own for own in found if not survey.split or split_kind(own.image) in (kind, None)]


def _arguments(found: Found) -> dict[str, str]:
    suffix = {"mask_suffix": found.suffix} if found.suffix else {}
    return {"image": found.image, "mask": found.mask, **suffix}


def _places(survey: Survey) -> dict[str, str]:
    """The folder or pattern of each field. One in `kinds` is named after its folder."""
    image, mask = survey.options.get("image"), survey.options.get("mask")
    given = dict(image) if isinstance(image, Mapping) else {"image": image}
    places = {name: name for name in survey.dense} | given | {"mask": mask or given.get("mask")}
    if "mask" in survey.dense:
        places["mask"] = places["mask"] or "mask"
    for name, place in places.items():
        if not isinstance(name, str) or not isinstance(place, str | os.PathLike | None):
            raise ArgumentError(f"the place of {name!r} is a folder or a pattern, not {place!r}")
    return {name: os.fspath(own) for name in [*given, *places] if (own := places[name])}


def open_source(survey: Survey) -> Source:
    one_of("missing", survey.options.get("missing", "raise"), ("raise", "skip"))
    places = _places(survey)
    is_found = places.keys() <= {"mask"} and bool(_of_split(survey))
    if is_found:
        survey = _with_found_folders(survey)
        places = _places(survey)
    images = survey.options.get("image")
    if survey.folder is None or not images or (len(places) < 2 and not is_found):
        raise ArgumentError(
            'paired files need a folder, with image="images" and mask="masks", or with '
            'image={"left": "left", "right": "right"}'
        )
    main = "image" if "image" in places else next(iter(places))
    if (kind := survey.kinds.get(main, "image")) != "image":
        raise ArgumentError(f"image= must name an image first, and {main!r} has the kind {kind!r}")

    located: dict[str, _Place] = {}
    for name in dict.fromkeys([main, *places]):
        try:
            located[name] = _locate(survey, survey.folder, name, places[name])
        except SplitError:
            if not (is_found and located):  # A test split often comes without its masks.
                raise
    unwanted = []
    if is_found and survey.options["mask"] is False:
        with suppress(SplitError):
            unwanted.append(_locate(survey, survey.folder, "mask", _of_split(survey)[0].mask))

    def build(watch: Watch, warn: Callable[[str], None]) -> ImageFiles:
        return _Pairing(survey, is_found, watch, warn).source(located, unwanted)

    key = [[survey.folder], survey.split, survey.classes, [*located.items()], is_found]
    source = cached_files("pairs-2", [*key, survey.options_key], build)
    if "mask" in source.others and not isinstance(images, Mapping):
        require_equal_sizes(source.files, source.others["mask"])
    if isinstance(images, Mapping):
        source.kinds = {name: "image" for name in images if name not in (main, "mask")}
        source.image_name = None if main == "image" else main
    return with_captions_beside(source, survey.where, survey.options.get("text"))


def _with_found_folders(survey: Survey) -> Survey:
    found, split = _of_split(survey), survey.split
    if split is None:
        lists = [] if found[0].split else _split_lists(survey)
        named = [*image_splits(survey.outline), *lists]
        if len(names := {split_word(os.path.basename(path)) or "" for path in named}) > 1:
            choose_split(survey.where, sorted(names), None)
    given = survey.options.get("mask")
    own = next((own for own in found if own.mask == given), found[0])
    return replace(survey, options={**_arguments(own), **survey.options})


class _Place(NamedTuple):
    root: str
    #: What the files' paths below `root` must match.
    pattern: str | None
    #: Whether the split is yet to be picked out by a list.
    needs_list: bool = False


def _locate(survey: Survey, root: str, key: str, name: str) -> _Place:
    """A folder is `name`, `name/split` or `split/name`."""
    where, split, pattern = survey.where, survey.split, None
    if "*" in name and not fs.is_dir(fs.resolve(root, name)):
        folder = name.partition("*")[0].rpartition("/")[0]
        name, pattern = folder or ".", name[len(folder) :].lstrip("/")
    if fs.is_dir(path := fs.resolve(root, name)):
        if split and split_kind(name) and split_kind(name) == split_kind(split):
            return _Place(unwrapped(path), pattern)
        if splits := split_folders(path, split):
            return _Place(unwrapped(fs.join(path, choose_split(where, splits, split))), pattern)
        return _Place(path, pattern, split is not None)
    if splits := _splits_holding(root, name):
        return _Place(fs.resolve(fs.join(root, choose_split(where, splits, split)), name), pattern)
    folders = some(survey.children.folders)
    raise NotFoundError(f"{where} has no folder {name!r} for {key}=. It has {folders}.")


def _splits_holding(root: str, name: str) -> list[str]:
    splits = [folder for folder in children(root).folders if split_kind(folder)]
    return [split for split in splits if fs.is_dir(fs.join(root, split, name))]


def _split_lists(survey: Survey) -> list[str]:
    """Files such as VOC's ImageSets/Segmentation/val.txt. Those for masks win over the others."""
    lists = [path for path in survey.find(r".*\.txt") if split_kind(os.path.basename(path))]
    lists = [path for path in lists if "seg" in survey.relative(path).lower()] or lists
    return [path for path in lists if is_plain_split_name(stem(os.path.basename(path)))] or lists


class _Pairing:
    """Makes one dataset. Each field's files are a dict, from the stem to the name."""

    def __init__(
        self, survey: Survey, is_found: bool, watch: Watch, warn: Callable[[str], None]
    ) -> None:
        self.survey, self.options, self.is_found = survey, survey.options, is_found
        self.watch, self.warn = watch, warn

    def source(self, places: dict[str, _Place], unwanted: list[_Place]) -> ImageFiles:
        """`unwanted` has the masks that mask=False leaves out, which are no images either."""
        (_, place), *others = places.items()
        files = {name: self._files(own) for name, own in others}
        beside = [*(own for _, own in others), *unwanted]
        images = self._files(place, [own.root for own in beside])
        if (suffix := self.options.get("mask_suffix")) and "mask" in files:
            files["mask"] = _ending_in(files["mask"], suffix)
        if places.get("mask") == place or (suffix and "mask" not in files):
            if not suffix:
                raise ArgumentError(
                    'images and masks in one folder need a mask_suffix, like "_mask"'
                )
            images = {key: name for key, name in images.items() if not key.endswith(suffix)}
        for own in beside:
            if own.pattern and own.root == place.root:  # "*" matches their files too.
                taken = set(self._files(own).values())
                images = {key: name for key, name in images.items() if name not in taken}
        if not images:
            raise FormatError(f"{place.root} holds no image files")

        listed = self._listed(images) if place.needs_list else None
        names = [name for key, name in images.items() if listed is None or key in listed]
        partners = {}
        for field, own in others:
            partners[field] = self._partners(images, files[field], field, names, [place, own])
            names = [name for name in names if name in partners[field]]
        tables = {
            field: FileTable.under(own.root, Texts.pack(partners[field][name] for name in names))
            for field, own in others
        }
        source = ImageFiles(FileTable.under(place.root, Texts.pack(names)), {}, None, tables)
        if "mask" in tables:
            root, masks = self.survey.paths[0], tables["mask"].root
            source.classes = number_masks(source, self.survey, root, self.is_found, self.watch)
            if self.is_found and not source.trailers:
                source.classes = next(
                    class_lists([masks, fs.parent(masks), root], self.watch), None
                )
        has_classes = self.is_found and (place.pattern or suffix) and _are_in_classes(names)
        if self.options.get("label", has_classes):
            self._add_labels(source, names)
        source.classes = self.survey.classes or source.classes
        return source

    def _files(self, place: _Place, other_roots: Sequence[str] = ()) -> dict[str, str]:
        root, pattern, _ = place
        names = list_tree(root, self.watch).names.tolist()
        if unread := unread_images(root):
            self.warn(f"{root}: leaving out {unread}")
        inner = (own.removeprefix(f"{root}/") for own in other_roots if own.startswith(f"{root}/"))
        tops = tuple(f"{name}/" for name in inner)
        names = [name for name in names if not name.startswith(tops)]
        stems = [(stem(name), name) for name in names]
        if pattern:  # What the stars stand for tells the sample.
            wanted = re.compile(re.escape(pattern).replace(r"\*", "(.*)") + "(?:/(.*))?")
            matches = ((wanted.fullmatch(key) or wanted.fullmatch(n), n) for key, n in stems)
            stems = [(_key_of(found, name), name) for found, name in matches if found]
        found: dict[str, str] = {}
        for key, name in stems:
            if (first := found.setdefault(key, name)) != name:
                raise FormatError(
                    f"{root} has both {first!r} and {name!r}, so their pair is in doubt"
                )
        return found

    def _partners(
        self,
        images: dict[str, str],
        files: dict[str, str],
        field: str,
        wanted: list[str],
        places: list[_Place],
    ) -> dict[str, str]:
        """The name of each image's partner, by the image's name."""
        roots = " and ".join(dict.fromkeys(place.root for place in places))
        keys = matching_keys(list(images), list(files))
        if not keys and (endings := endings_after(list(images), list(files))):
            usual = next((ending for ending in endings if ending.endswith("labelIds")), None)
            if usual is None:  # That is the one of Cityscapes.
                ways = (f"mask_suffix={e!r}" if field == "mask" else f"'*{e}'" for e in endings)
                raise FormatError(
                    f"{places[1].root} has several files for each image. Choose the {field} with "
                    f"one of: {', '.join(ways)}."
                )
            files = _ending_in(files, usual)
            keys = matching_keys(list(images), list(files))
        ours, theirs = keys or (list(images), list(files))
        by_key = dict(zip(theirs, files.values(), strict=True))
        keyed = zip(ours, images.values(), strict=True)
        partners = {name: by_key.pop(key) for key, name in keyed if key in by_key}
        lone = {f"images without a {field}": [name for name in wanted if name not in partners]}
        if not places[0].needs_list:
            lone[f"{field}s without an image"] = list(by_key.values())
        counts = [f"{len(own):,} {kind}: {some(own, 3)}" for kind, own in lone.items() if own]
        if counts and not (self.options.get("missing") == "skip" and partners.keys() & set(wanted)):
            way_out = "Names must be equal up to an ending that all have, such as a mask_suffix=."
            way_out = 'missing="skip" leaves them out.' if partners else way_out
            raise FormatError(
                f"{roots} do not pair up. There are {', and '.join(counts)}. {way_out}"
            )
        if counts:
            self.warn(f"{roots}: leaving out {', and '.join(counts)}")
        return partners

    def _listed(self, images: dict[str, str]) -> set[str] | None:
        """The stems of the split's images. None where the whole folder is that split."""
        survey = self.survey
        lists = {stem(os.path.basename(path)): path for path in reversed(_split_lists(survey))}
        own = survey.find(re.escape(f"{survey.split}.txt"))
        if survey.split not in lists and own:
            lists[survey.split or ""] = own[0]
        if not lists:
            refuse_split(survey.where, survey.split)
            return None
        self.watch(path := lists[choose_split(survey.where, sorted(lists), survey.split)])
        # A line has an id or a path, and perhaps a label or the mask's path after it.
        by_name = {os.path.basename(key): key for key in images}
        found, lacking = set(), []
        for line in read_names(path):
            first = re.split(r"[\s,;]", line)[0]
            forms = (form for name in (line, first) for form in (name, stem(name)))
            keys = (k if k in images else by_name.get(os.path.basename(k)) for k in forms)
            if key := next(filter(None, keys), None):
                found.add(key)
            elif not line.startswith("#"):
                lacking.append(first)
        if lacking:
            message = f"{path} lists {len(lacking):,} images that do not exist: {some(lacking, 3)}"
            if self.options.get("missing") != "skip" or not found:
                raise NotFoundError(f'{message}. missing="skip" leaves them out.')
            self.warn(message)
        return found

    def _add_labels(self, source: ImageFiles, names: list[str]) -> None:
        root, where = source.files.root, self.survey.where
        if not all("/" in name for name in names):
            raise FormatError(f"{root} has no class folders to take labels from")
        folders = [name.partition("/")[0] for name in names]
        own = list(in_label_order(folders))
        source.classes = self.survey.classes or classes_of_all_splits(
            root, splits_beside(root), where, own, class_folders
        )
        if source.classes:
            source.add_column("label", np.array(labels_of(where, folders, source.classes)))
            source.label_origin = "the names of the folders"


def _ending_in(files: dict[str, str], ending: str) -> dict[str, str]:
    own = {key.removesuffix(ending): name for key, name in files.items() if key.endswith(ending)}
    return own or files


def _key_of(match: re.Match[str], name: str) -> str:
    key = "/".join(filter(None, match.groups()))
    return key.removesuffix(os.path.splitext(name)[1])


def _are_in_classes(names: list[str]) -> bool:
    """Folders of patients or scenes have numbers in their names."""
    folders = {name.partition("/")[0] if "/" in name else "0" for name in names}
    return len(folders) > 1 and not any(re.search(r"\d", folder) for folder in folders)
