"""Images and their masks, maps or further images in folders side by side, matched by name."""

import os
from collections.abc import Iterator

from feedline.data.image_files import ImageFiles
from feedline.data.source import Source
from feedline.errors import ArgumentError, FormatError, NotFoundError
from feedline.formats.discovery.listing import children, list_tree
from feedline.formats.discovery.request import Request
from feedline.formats.discovery.splits import choose_split, refuse_split, split_kind
from feedline.formats.discovery.survey import IMAGES, Proposal, Survey
from feedline.formats.images.layout import split_folders
from feedline.formats.images.mask_sizes import require_equal_sizes
from feedline.io import fs
from feedline.io.file_reader import FileTable
from feedline.util.texts import Texts
from feedline.util.wording import some

OPTIONS = frozenset({"image", "mask", "mask_suffix"})


def propose(survey: Survey) -> Iterator[Proposal]:
    if survey.folder is None or not (others := _others(survey)):
        return
    names = list(filter(None, [survey.options.get("image"), *others.values()]))
    # Either is enough, so that a misspelt one gets a message about folders.
    found = any(fs.is_dir(fs.join(survey.folder, name)) for name in names)
    if found or any(_splits_holding(survey.folder, name) for name in names):
        yield Proposal("folders of images and their partners", [IMAGES])


def _others(request: Request) -> dict[str, str]:
    """The folder of each field besides the image. One in `kinds` is named after its folder."""
    named = {key: request.options[key] for key in ("mask",) if key in request.options}
    return {name: name for name in request.dense} | named


def open_source(request: Request) -> Source:
    options, others = request.options, _others(request)
    if request.folder is None or "image" not in options or not others:
        raise ArgumentError('paired folders need a folder, with image="images" and mask="masks"')
    image_root = _folder(request, request.folder, "image", options["image"])
    tables, first = {}, None
    for key, name in others.items():
        root = _folder(request, request.folder, key, name)
        is_mask = key in options
        images, own = _paired(image_root, root, key, options.get("mask_suffix", "") * is_mask)
        if first is not None and images != first:
            raise FormatError(f"{root} lies among the images. Give each field a folder of its own.")
        first, files = images, FileTable.under(image_root, Texts.pack(images))
        tables[key] = FileTable.under(root, Texts.pack(own))
        if is_mask:
            require_equal_sizes(files, tables[key])
    return ImageFiles(files, {}, request.classes, tables)


def _paired(image_root: str, mask_root: str, key: str, suffix: str) -> tuple[list[str], list[str]]:
    """The names of the images, and in the same order those of their partners."""
    image_names, mask_names = (list_tree(root).names.tolist() for root in (image_root, mask_root))
    if image_root == mask_root:
        if not suffix:
            raise ArgumentError('images and masks in one folder need a mask_suffix, like "_mask"')
        mask_names = [name for name in mask_names if _stem(name).endswith(suffix)]
        image_names = [name for name in image_names if not _stem(name).endswith(suffix)]
    elif mask_root.startswith(image_root + os.sep):
        inner = mask_root[len(image_root) + 1 :] + os.sep
        image_names = [name for name in image_names if not name.startswith(inner)]
    if not image_names:
        raise FormatError(f"{image_root} holds no image files")

    images, masks = _by_stem(image_root, image_names, ""), _by_stem(mask_root, mask_names, suffix)
    orphans = [
        f"{len(names):,} {kind}: {some(names, 3)}"
        for kind, names in (
            (f"images without a {key}", [images[stem] for stem in images if stem not in masks]),
            (f"{key}s without an image", [masks[stem] for stem in masks if stem not in images]),
        )
        if names
    ]
    if orphans:
        raise FormatError(
            f"{image_root} and {mask_root} do not pair up. There are {', and '.join(orphans)}. "
            "Names must be equal up to the extension, apart from a mask_suffix=."
        )
    return list(images.values()), [masks[stem] for stem in images]


def _splits_holding(root: str, name: str) -> list[str]:
    splits = [folder for folder in children(root).folders if split_kind(folder)]
    return [split for split in splits if fs.is_dir(fs.join(root, split, name))]


def _folder(request: Request, root: str, key: str, given: str) -> str:
    """The folder of images or masks: `name`, `name/split` or `split/name`."""
    name, where = os.fspath(given), request.where
    if fs.is_dir(path := fs.resolve(root, name)):
        if splits := split_folders(path, request.split):
            return fs.join(path, choose_split(where, splits, request.split))
        refuse_split(where, request.split)
        return path
    if splits := _splits_holding(root, name):
        return fs.resolve(fs.join(root, choose_split(where, splits, request.split)), name)
    folders = some(request.children.folders)
    raise NotFoundError(f"{where} has no folder {name!r} for {key}=. It has {folders}.")


def _stem(name: str) -> str:
    return os.path.splitext(name)[0]


def _by_stem(root: str, names: list[str], suffix: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for name in names:
        if (first := found.setdefault(_stem(name).removesuffix(suffix), name)) != name:
            raise FormatError(f"{root} has both {first!r} and {name!r}, so their pair is in doubt")
    return found
